"""The covariance of the effects z = Q'Wy. Every standard error and test follows from it.

A combination of the coefficients is a direction among the effects. Directions are (k, r), for the k
combinations directions @ z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lsqkit.model.satterthwaite import Satterthwaite
from lsqkit.numerics.extended import Extended, Floats, Mask, column_norms
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.influence import Influence
from lsqkit.spec import Spec

# A sandwich is singular along a direction with less than this share of its largest deviation.
_SINGULAR = 1e-10
# A sandwich is blind along a direction where it is expected to show less than this share of the variance.
# Small designs can show just a tenth, which rounding must not decide.
LEAST_SHARE = 0.1 - 1e-9


@dataclass(frozen=True)
class Covariance:
    """Output k's effects are independent, with the deviation scale[k]. t and F have `df` degrees of freedom.

    `label` describes the covariance in a summary.
    """

    scale: Floats
    df: float
    label: str
    notes: tuple[str, ...] = ()

    def loadings(self, directions: Extended, output: int) -> Floats:
        """(k, r): L such that the combinations have the covariance L L'."""
        return np.asarray(directions.hi * self.scale[output])

    def std_error(self, directions: Extended) -> Floats:
        """(k, m)"""
        return column_norms(directions.hi.T)[:, None] * self.scale

    def df_along(self, directions: Extended) -> Floats:
        """(k, m): the degrees of freedom of each combination's t. A subclass may let them differ."""
        return np.full((len(directions), len(self.scale)), self.df, float)

    def blind(self, directions: Extended) -> Mask:
        """(k, m): the combinations whose variance the residuals cannot show."""
        return np.zeros((len(directions), len(self.scale)), bool)

    @property
    def is_ever_blind(self) -> bool:
        return False

    def f_statistic(self, directions: Floats, values: Floats, given: int = 0) -> Floats:
        """(m,): Wald's F that `values` (k, m), estimated along orthonormal directions, are 0.

        The first `given` values are conditioned on rather than tested. F is NaN if the covariance is
        singular or blind along any combination of the directions.
        """
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.asarray((self._whitened(directions, values / self.scale)[given:] ** 2).mean(axis=0))

    def f_test(self, directions: Floats, values: Floats, given: int = 0) -> tuple[Floats, Floats]:
        """(m,) each: the F of `f_statistic`'s hypothesis, and its second degrees of freedom."""
        return self.f_statistic(directions, values, given), self.df_along(Extended(directions[:1]))[0]

    def _whitened(self, directions: Floats, values: Floats) -> Floats:
        return values


@dataclass(frozen=True, kw_only=True)
class Sandwich(Covariance):
    """Output k's effects have the covariance scale[k]² · roots[k]' roots[k].

    No root has a rank above `most_restrictions`, and entries below `noise` may be rounding alone.
    `expected` (r, r) is what that covariance averages under independent noise of variance 1, where the
    truth is the identity. It is None if no direction is blind. With `satterthwaite`, each test has its own
    degrees of freedom, and `df` is only their greatest.
    """

    roots: list[Extended]
    noise: float
    most_restrictions: float = np.inf
    expected: Floats | None = None
    satterthwaite: Satterthwaite | None = None

    def _loadings(self, directions: Extended, output: int) -> Floats:
        # A root has low parts only if it needs them.
        root = self.roots[output]
        return directions.hi @ root.hi.T if root.lo is None else (directions @ root.T).hi

    def _deviations(self, directions: Extended) -> tuple[Floats, Mask]:
        each = [column_norms(self._loadings(directions, output).T) for output in range(len(self.roots))]
        deviations = np.column_stack(each)
        shares = 1.0 if self.expected is None else shares_shown(self.expected, directions.hi)[:, None]
        floor = self.noise * column_norms(directions.hi.T)[:, None]
        return deviations, is_blind(deviations, floor, self.scale, shares)

    def loadings(self, directions: Extended, output: int) -> Floats:
        return np.asarray(self._loadings(directions, output) * self.scale[output])

    def std_error(self, directions: Extended) -> Floats:
        deviations, blind = self._deviations(directions)
        return np.where(blind, np.nan, deviations * self.scale)

    def df_along(self, directions: Extended) -> Floats:
        if self.satterthwaite is None:
            return super().df_along(directions)
        df = self.satterthwaite.df(directions.hi[:, None])[:, None]
        return np.where(np.isnan(self.std_error(directions)), np.nan, df)

    def f_test(self, directions: Floats, values: Floats, given: int = 0) -> tuple[Floats, Floats]:
        """With `satterthwaite`, Wald's statistic is taken as Hotelling's T², which is clubSandwich's HTZ."""
        f, df = super().f_test(directions, values, given)
        if self.satterthwaite is None:
            return f, df
        count, known, df = len(values) - given, np.flatnonzero(~np.isnan(f)), df * np.nan
        if given and known.size:
            # The test is of the last values less their regression on the given ones, which differs by output.
            triangles = np.asarray(
                np.linalg.qr(np.array([self.roots[k].hi for k in known]) @ directions.T, "r")
            )
            df[known] = (
                self.satterthwaite.df(np.linalg.solve(triangles.mT, directions)[:, given:]) - count + 1
            )
        elif known.size:
            df[known] = self.satterthwaite.df(directions[None]) - count + 1
        df[df <= 0] = np.nan
        return f * df / (df + count - 1), df

    def blind(self, directions: Extended) -> Mask:
        return self._deviations(directions)[1]

    @property
    def is_ever_blind(self) -> bool:
        return self.expected is not None

    def _whitened(self, directions: Floats, values: Floats) -> Floats:
        roots = np.array([root.hi for root in self.roots])
        expected = None if self.expected is None else directions @ self.expected @ directions.T
        spare = self.most_restrictions - len(values)
        return whitened_values(
            roots @ directions.T, values.T, least_pivot(roots, self.noise), spare, expected
        ).T


# The functions below take any leading axes, so that `fit_by` can judge all its groups at once.


def is_blind(deviations: Floats, floor: Floats, scale: Floats, shares: Floats | float) -> Mask:
    """The deviations that may be rounding alone, or that are expected to show too small a share."""
    return np.asarray(((deviations < floor) & (scale > 0)) | (shares < LEAST_SHARE))


def shares_shown(expected: Floats, directions: Floats) -> Floats:
    """(…, k): the share of each combination's variance that a sandwich is expected to show. NaN for none."""
    with np.errstate(invalid="ignore"):
        scaled = directions / np.abs(directions).max(axis=-1, keepdims=True, initial=0)
        return np.asarray(np.vecdot(scaled @ expected, scaled) / np.vecdot(scaled, scaled))


def is_blind_somewhere(expected: Floats) -> Mask:
    return np.asarray(np.linalg.eigvalsh(expected).min(axis=-1, initial=1) < LEAST_SHARE)


def least_pivot(roots: Floats, noise: Floats | float) -> Floats:
    """The size below which a deviation makes a sandwich singular."""
    return np.asarray(np.maximum(_SINGULAR * np.abs(roots).max(axis=(-2, -1), initial=0), noise))


def whitened_values(
    loadings: Floats, values: Floats, floor: Floats, spare: Floats | float, expected: Floats | None
) -> Floats:
    """(…, k): independent values of variance 1, from values with the covariance L'L for (…, r, k) loadings L.

    They are NaN where L is singular to within `floor`, where the sandwich's greatest rank leaves less than
    nothing to `spare`, or where it is blind along some combination of them.
    """
    regular = np.isfinite(loadings).all(axis=(-2, -1)) & (spare >= 0)
    if expected is not None:
        regular &= ~is_blind_somewhere(expected)
    triangles = np.asarray(np.linalg.qr(np.nan_to_num(loadings), mode="r"))
    regular &= np.abs(triangles.diagonal(axis1=-2, axis2=-1)).min(axis=-1, initial=np.inf) > floor
    triangles[~regular] = np.eye(values.shape[-1])
    return np.where(regular[..., None], np.linalg.solve(triangles.mT, values[..., None])[..., 0], np.nan)


@dataclass(frozen=True, kw_only=True)
class Regression:
    """What a sandwich needs of a fit, or of the regression behind one of its tests.

    There are n rows, and `norm` is that of each output's weighted residuals.
    """

    spec: Spec
    n: int
    df_resid: float
    norm: Floats
    factorization: Factorization
    influence: Influence


SandwichMethod: TypeAlias = Callable[[Regression], Sandwich]
