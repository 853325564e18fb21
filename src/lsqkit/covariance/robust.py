"""Errors that hold whatever each row's variance is (White, 1980; MacKinnon and White, 1985).

    meat = Σᵢ sᵢ sᵢ' / (1 − hᵢ)^power

for the scores s and the leverages h. HC1 is HC0 times n / df_resid.

The meat is the moments of the rows under other weights. So sparse rows are summed as they stand, in extended
precision and at the cost of their non-zeros, and the sums are whitened once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from lsqkit.covariance.sandwich import Meat, PerFit, over
from lsqkit.model import Regression
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.factorization import NEAR_ONE, Whitening
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.moments import Moments, accumulate, design_moments
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions

POWERS = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}
# What is left of a score that is exactly 0, beside the norm of them all, over the error of the moments.
NOISE = 1e3
# A bound on the leverages that is under this serves the guard as well as they do.
_SLIGHT = 0.01
# The root of exact moments with this condition number keeps 14 digits.
_MOST_CONDITION = 1e6


def meat(regression: Regression, dataset: Dataset) -> Meat:
    influence, power = regression.influence, POWERS[regression.spec["se"]]
    dataset = dataset.encoded_by(dataset.encoder.for_sums)
    total = dataset.total(partial(_summed, influence, power), "Robust errors")
    products = np.asarray(total.products)
    if total.moments:
        products = products + np.array([_whitened(each, influence.whiten) for each in total.moments])
    return replace(
        described(products, regression, dataset.encoder.row_options),
        roots=partial(_precise_roots, dataset, influence, power, bool(total.moments)),
        # Dividing by 1 − h makes up for all that the leverages take.
        leverage=0.0 if power else total.leverage,
    )


def described(products: Floats, regression: Regression, row_options: RowOptions) -> Meat:
    se, df_resid = regression.spec["se"], regression.df_resid
    correction, df = scaling(se, regression.n, df_resid, row_options)
    return Meat(
        products=products,
        correction=float(correction),
        df=float(df),
        label=f"robust {se.upper()} errors",
        notes=(about_undefined(se),) if df_resid and np.isnan(products).any() else (),
        noise=NOISE * regression.factorization.error,
        groups=0,
    )


def scaling(se: str, n: PerFit, df_resid: PerFit, row_options: RowOptions) -> tuple[PerFit, PerFit]:
    """The correction, and the degrees of freedom of t."""
    df = df_resid if row_options.sigma is None else df_resid + np.inf
    return over(n, df_resid) if se == "hc1" else 1.0, df


def about_undefined(se: str) -> str:
    return (
        f"A row has leverage 1 (it alone determines a coefficient), so the {se} errors are NaN. "
        'se="hc1" does not divide by 1 − h.'
    )


@dataclass(frozen=True)
class _Total:
    """The meat of some rows, and the greatest leverage that the terms give one of them.

    Rows that were whitened are in the `products`, and the others in each output's `moments`.
    """

    leverage: float
    products: Floats | float = 0.0
    moments: Sequence[Moments] = ()

    def __add__(self, other: "_Total") -> "_Total":
        moments = list(map(add, self.moments, other.moments)) or self.moments or other.moments
        return _Total(max(self.leverage, other.leverage), self.products + other.products, moments)


def _summed(influence: Influence, power: int, rows: Rows) -> _Total:
    if influence.whiten.should_sum_first(rows):
        return _as_they_stand(influence, power, rows)

    def of(piece: Rows) -> _Total:
        whitened, residuals = influence.measured(piece)
        leverage = 0.0 if power else _greatest(np.einsum("ij,ij->i", whitened, whitened), piece)
        remainder = influence.whiten.leverage(piece, whitened)[1] if power else None
        factors = _factors(influence, piece, influence.to_square(piece, residuals), remainder, power).T
        room = whitened if len(factors) == 1 else None  # One output's scores need no copy.
        scores = (np.multiply(whitened, each[:, None], out=room) for each in factors)
        return _Total(leverage, np.array([each.T @ each for each in scores]))

    return reduce(add, (of(piece) for _, piece in rows.pieces(influence.whiten.rank)))


def _as_they_stand(influence: Influence, power: int, rows: Rows) -> _Total:
    """For sparse rows, which are not whitened."""
    whiten, pieces = influence.whiten, rows.pieces(len(influence.unit), 1 << 21)
    parts = [influence.to_square(piece, influence.quick_residuals(piece)) for _, piece in pieces]
    residuals = parts[0] if len(parts) == 1 else np.concatenate(parts)
    squares = _factors(influence, rows, residuals, whiten.remainders(rows) if power else None, power).T ** 2
    if np.isnan(squares).any():
        return _Total(0.0, np.full((len(squares), whiten.rank, whiten.rank), np.nan))
    design = Rows(rows.size, rows.dense, rows.sparse, rows.observed[:, :0])
    moments, extents = zip(*(accumulate(replace(design, precision=each)) for each in squares), strict=True)
    if power:
        return _Total(0.0, moments=moments)
    bound = _greatest(np.square([whiten.norm_bound(rows, extents[0])]), rows)
    return _Total(bound if bound < _SLIGHT else _greatest(whiten.squares(rows), rows), moments=moments)


def _greatest(squares: Floats, rows: Rows) -> float:
    return float((squares if rows.precision is None else squares * rows.precision).max())


def _whitened(moments: Moments, whiten: Whitening) -> Floats:
    shifted = moments.shifted_to(whiten.projection.shift)
    matrix = whiten.projection.matrix.ldexp(shifted.exponent[:, None])
    return (matrix.T @ (shifted.gram @ matrix)).hi


def _factors(
    influence: Influence, rows: Rows, residuals: Floats, remainder: Floats | None, power: int
) -> Floats:
    if remainder is not None and (close := np.flatnonzero(remainder < NEAR_ONE)).size:
        residuals[close] = influence.residuals(rows.take(close))
    return score_factors(rows, residuals, remainder, power)


def score_factors(rows: Rows, residuals: Floats, remainder: Floats | None, power: int) -> Floats:
    """(n, m): w e √(copies / (1 − h)^power) in place of the residuals e, and NaN if that divides by 0."""
    factors = residuals
    if remainder is not None:
        remainder[remainder <= 0] = np.nan
        factors /= (remainder if power == 2 else np.sqrt(remainder))[:, None]
    if rows.precision is not None:
        factors *= rows.precision[:, None]
    if rows.counts is not None:
        factors *= np.sqrt(rows.counts)[:, None]
    return factors


def _precise_roots(dataset: Dataset, influence: Influence, power: int, sparse: bool) -> list[Extended]:
    """A meat that a few rows dominate is summed again, and factored, in extended precision."""
    if sparse and (found := _sparse_roots(dataset, influence, power)):
        return found
    rank, roots = influence.whiten.rank, []
    for moments in dataset.total(partial(_precisely_summed, influence, power), "Robust errors"):
        cholesky = factorize(moments)
        roots.append(Extended.zeros(rank, rank))
        roots[-1][: cholesky.rank] = cholesky.root
    return roots


def _sparse_roots(dataset: Dataset, influence: Influence, power: int) -> list[Extended] | None:
    """From rows that are not whitened, unless their moments are too ill-conditioned to keep the digits."""
    projection, rank = influence.whiten.projection, influence.whiten.rank
    used = np.flatnonzero(projection.matrix.hi.any(axis=1))
    if len(used) > rank:
        return None
    total = dataset.total(partial(_summed, replace(influence, is_mild=False), power), "Robust errors")
    roots = []
    for moments in total.moments:
        chosen = moments.shifted_to(projection.shift).select(used)
        cholesky = factorize(chosen)
        condition = np.abs(cholesky.whitener.hi * chosen.norms).max(initial=0)
        if np.any(total.products) or condition > _MOST_CONDITION:
            return None
        roots.append(Extended.zeros(rank, rank))
        roots[-1][: cholesky.rank] = cholesky.root @ projection.matrix[used]
    return roots


def _precisely_summed(influence: Influence, power: int, rows: Rows) -> NDArray[np.object_]:
    """The `Moments` of the scores, for each output."""

    def of(piece: Rows) -> NDArray[np.object_]:
        whitened = influence.whiten.projection(piece)
        remainder = influence.whiten.leverage(piece, whitened.hi)[1] if power else None
        factors = score_factors(piece, influence.residuals(piece), remainder, power).T
        return np.array([design_moments(whitened * factor[:, None]) for factor in factors])

    return reduce(add, (of(piece) for _, piece in rows.pieces(influence.whiten.rank)))
