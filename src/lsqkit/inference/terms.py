"""What each term adds to a model, as directions among the effects: ANOVA, MANOVA and VIF."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lsqkit.inference.distributions import f_tail
from lsqkit.numerics.cholesky import orthonormalise
from lsqkit.numerics.extended import Extended, Floats, Indices, side_by_side
from lsqkit.numerics.factorization import Factorization


@dataclass(frozen=True)
class Contribution:
    """Orthonormal directions (k, r) and the effects along them (k, m).

    The first `given` belong to terms that contain this one; the rest are what it adds.
    """

    directions: Floats
    values: Floats
    given: int = 0

    @property
    def df(self) -> int:
        return len(self.values) - self.given

    @property
    def own(self) -> Floats:
        return self.values[self.given :]


def sequential(factorization: Factorization, columns: range) -> Contribution:
    """Type 1: what the columns add to those before them."""
    kept = factorization.cholesky.kept
    first, count = int(kept[: columns.start].sum()), int(kept[columns.start : columns.stop].sum())
    return Contribution(
        np.eye(count, factorization.cholesky.rank, first),
        factorization.cholesky.effects.hi[first : first + count],
    )


def marginal(factorization: Factorization, columns: range, containing: Sequence[range]) -> Contribution:
    """Type 2: what the columns add to every term but those that contain theirs."""
    outer = np.array([column for term in containing for column in term], np.intp)
    both = np.concatenate([outer, np.array(columns, np.intp)])
    p = len(factorization.cholesky.kept)
    if not columns or (not containing and columns.stop == p):
        return sequential(factorization, columns)
    if factorization.cholesky.kept.all():
        others = np.delete(np.arange(p), both)
        if not containing and len(others) < len(columns):
            return _beyond(factorization, others)
        if len(others) + len(columns) < len(both):
            return _beyond(factorization, others, then=columns)
        return along(factorization, factorization.sensitivity[both], len(outer))
    given, whole = _lost_without(factorization, outer), _lost_without(factorization, both)
    # The second set of combinations spans the first, so take only what it has beyond that.
    given = np.pad(given, ((0, 0), (0, len(columns))))
    extra = np.linalg.svd(whole - whole @ given.T @ given)[2][: len(whole) - len(given)]
    rows = factorization.sensitivity[both] * factorization.user_norms[both, None]
    return along(factorization, Extended(np.vstack([given, extra])) @ rows, len(given))


def _beyond(factorization: Factorization, others: Indices, then: Sequence[int] = ()) -> Contribution:
    """As `marginal`, from the columns that are not tested, which is quicker where those are few.

    It is all that the `others` do not span. If `then` names columns, all but what they add is given.
    """
    root, effects = factorization.cholesky.root, factorization.cholesky.effects
    basis = orthonormalise(factorization.working_columns.user_columns(root)[:, [*others, *then]].T)[0]
    explained = basis @ effects
    rest = complement(basis.hi.T)
    values = rest @ (effects - basis.T @ explained).hi
    if not then:
        return Contribution(rest, values)
    own = slice(len(others), None)
    return Contribution(np.vstack([rest, basis.hi[own]]), np.vstack([values, explained.hi[own]]), len(rest))


def complement(basis: Floats) -> Floats:
    """Orthonormal rows that are at right angles to these orthonormal columns."""
    return np.asarray(np.linalg.qr(basis, mode="complete").Q[:, basis.shape[1] :].T)


def along(factorization: Factorization, rows: Extended, given: int = 0) -> Contribution:
    """The hypothesis that the effects are 0 along these directions, which must be independent."""
    directions = orthonormalise(rows)[0]
    return Contribution(directions.hi, (directions @ factorization.cholesky.effects).hi, given)


def _lost_without(factorization: Factorization, columns: Indices) -> Floats:
    """Orthonormal combinations of these columns' scaled coefficients that the other columns cannot mimic.

    They are the combinations that no aliasing relation can change.
    """
    left, values, _ = np.linalg.svd(factorization.relation_shares[columns])
    return np.asarray(left[:, int((values > 1e-10).sum()) :].T)


def inflation_factors(factorization: Factorization, terms: Sequence[range]) -> Iterator[float]:
    """Fox and Monette's (1992) GVIF, det(X_t'X_t) det(C_tt), with the columns centred by any intercept."""
    root = factorization.working_columns.user_columns(factorization.cholesky.root)
    centred = root[int(factorization.working_columns.layout.intercept) :].T
    for columns in terms:
        at = slice(columns.start, columns.stop)
        lengths = orthonormalise(centred[at])[1] * orthonormalise(factorization.sensitivity[at])[1]
        yield float(np.prod(lengths) ** 2)


def multivariate_tests(roots: Floats, outputs: int, df: int, df_resid: float) -> dict[str, tuple[float, ...]]:
    """Statistic, F, its two degrees of freedom and p, from the eigenvalues of E⁻¹H, with R's approximations.

    With a known covariance for E, and so infinite `df_resid`, their sum is χ² and is the one test.
    """
    if np.isinf(df_resid):
        f = float(roots.sum()) / (outputs * df)
        return {"wald": (roots.sum(), f, outputs * df, df_resid, float(f_tail(f, outputs * df, df_resid)))}
    s = min(outputs, df)
    m = (abs(outputs - df) - 1) / 2
    n = (df_resid - outputs - 1) / 2
    pillai = (roots / (1 + roots)).sum()
    trace = roots.sum()
    largest = roots.max()
    unexplained = (1 / (1 + roots)).sum()
    log_wilks = -np.log1p(roots).sum()
    denominator = outputs**2 + df**2 - 5
    power = np.sqrt(((outputs * df) ** 2 - 4) / denominator) if denominator > 0 else 1.0
    wilks_df = (df_resid - (outputs - df + 1) / 2) * power - (outputs * df - 2) / 2
    greater = max(outputs, df)
    ratios: dict[str, tuple[float, float, float, float]] = {
        "pillai": (pillai, pillai / unexplained, s * (2 * m + s + 1), s * (2 * n + s + 1)),
        "wilks": (np.exp(log_wilks), np.expm1(-log_wilks / power), outputs * df, wilks_df),
        "hotelling_lawley": (trace, trace / s, s * (2 * m + s + 1), 2 * (s * n + 1)),
        "roy": (largest, largest, greater, df_resid - greater + df),
    }
    tests = {}
    for name, (statistic, ratio, df_num, df_den) in ratios.items():
        f = ratio * df_den / df_num if df_den > 0 else np.nan
        tests[name] = tuple(map(float, (statistic, f, df_num, df_den, float(f_tail(f, df_num, df_den)))))
    return tests


def restricted(directions: Extended, excess: Extended) -> Contribution:
    """The hypothesis about independent combinations, whose estimates miss it by `excess`, (k, m)."""
    rank = directions.shape[1]
    rows = orthonormalise(side_by_side([directions, excess]), rank)[0].hi
    return Contribution(rows[:, :rank], rows[:, rank:])
