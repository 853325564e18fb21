"""One singular value decomposition that serves every ridge penalty and output.

With X = U S V' (centred, if the intercept is free) and c = U'y, a penalty λ takes the share
λ / (s² + λ) of each component out of the fit. Residuals and 1 − h are then sums of such shares
on top of their unpenalised values, so nothing cancels.

Where there is no sound unpenalised fit to start from, X gains the rows of a small `base` penalty.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lsqkit.linalg.extended import Extended, Floats, column_norms
from lsqkit.linalg.factorization import Factorization, Whitening
from lsqkit.linalg.moments import design_moments
from lsqkit.linalg.orthonormal import orthonormalise

_PER_DECADE = 6
_FEWEST, _MOST = 50, 300


@dataclass(frozen=True)
class Spectrum:
    """`values` (r,) are the s, infinite for a free intercept, and `effects` (r, m) the c.

    `combine(A)` gives V S A as working coefficients, leaving out the outputs' mean; `level` (m,) is
    that mean, with the variance `level_variance` · σ². `floor` (m,) is the residual norm at the `base`
    penalty, whose rows count in U, S and c but not in `values`.
    """

    values: Floats
    effects: Floats
    combine: Callable[[Floats], Floats]
    level: Floats
    level_variance: float
    floor: Floats
    base: float = 0.0

    def shares(self, ridges: Floats) -> Floats:
        """(r, penalties): how much of each component a penalty removes."""
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            shares: Floats = 1 / (1 + (self.values[:, None] / np.sqrt(ridges)) ** 2)
        return np.nan_to_num(shares, nan=1.0)

    def further_shares(self, ridges: Floats) -> Floats:
        """(r, penalties): how much a penalty removes of what the base penalty leaves."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.shares(ridges) * (1 - self.base / ridges) if self.base else self.shares(ridges)

    def gains(self, ridges: Floats) -> Floats:
        """(r, penalties): 1 / (s² + λ), or 0 where both vanish."""
        with np.errstate(over="ignore"):
            total = self.values[:, None] ** 2 + ridges
        return np.divide(1, total, out=np.zeros_like(total), where=total > 0)

    def variances(self, ridges: Floats) -> Floats:
        """(r, penalties): the variance over σ² of each amount that `combine` is given."""
        return self.gains(ridges) ** 2 * (1 - self._base_shares)

    @property
    def _base_shares(self) -> Floats:
        return self.shares(np.array([self.base])) if self.base else np.zeros((1, 1))

    def coefficients(self, ridges: Floats) -> Floats:
        """(p, m) working coefficients, for one penalty per output."""
        coef = self.combine(self.effects * self.gains(ridges))
        coef[:1] += self.level
        return coef

    def path(self, output: int, ridges: Floats) -> Floats:
        """(p, penalties) working coefficients of one output."""
        return replace(self, effects=self.effects[:, [output]], level=self.level[[output]]).coefficients(
            ridges
        )

    def df(self, ridges: Floats) -> Floats:
        return np.asarray((1 - self.shares(ridges)).sum(axis=0))

    def rss(self, ridges: Floats) -> Floats:
        """(penalties, m)"""
        growth = self.further_shares(ridges) * (self.shares(ridges) + self._base_shares)
        return np.asarray(self.floor**2 + growth.T @ self.effects**2)

    def grid(self, most: int = _MOST) -> Floats:
        """Penalties from too small to matter up to large enough to flatten the fit."""
        values = self.values[np.isfinite(self.values) & (self.values > 0)]
        low, high = 2 * np.log10([values.min(), values.max()]) if values.size else (0.0, 0.0)
        low, high = np.clip([low - 4, high + 4], np.log10(max(self.base, 1e-305)), 305)
        return np.logspace(low, high, int(np.clip((high - low) * _PER_DECADE, _FEWEST, most)))


def graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, s, V of a matrix with no more rows than columns, right even if its columns differ by 1e±10.

    The usual drivers lose the small singular values there. Sorting the columns by size, a pivoted QR
    of the transpose and QR iteration on its factor keep them.
    """
    from scipy import linalg

    sizes = column_norms(matrix)
    if not sizes.any() or sizes.max() < 100 * sizes[sizes > 0].min():
        left, values, right = np.linalg.svd(matrix.T, full_matrices=False)
        return right.T, values, left
    order = np.argsort(-sizes, kind="stable")
    orthogonal, triangle, pivots = linalg.qr(matrix.T[order], mode="economic", pivoting=True)
    left, values, right = linalg.svd(triangle.T, lapack_driver="gesvd")
    return left[np.argsort(pivots)], values, (orthogonal @ right.T)[np.argsort(order)]


def polished(left: Floats, matrix: Extended, fixed: int = 0) -> Extended:
    """U orthonormal in extended precision, and right in its tiny entries. The first `fixed` columns stay.

    The residual of a row with leverage near 1 is made of such entries. One first-order rotation clears
    what float64 left between singular values that are well apart.
    """
    vectors = orthonormalise(Extended(left.T))[0].copy()
    if len(vectors) - fixed < 2:
        return vectors.T
    moments = design_moments((vectors[fixed:] @ matrix).T)
    exponent = moments.exponent[:-1] - moments.exponent[:-1].max()
    products = np.ldexp(moments.gram.hi[:-1, :-1], exponent + exponent[:, None])
    squares = products.diagonal()
    gaps = squares[:, None] - squares
    apart = np.abs(gaps) > np.maximum(squares[:, None], squares) / 2
    turn = np.divide(products, gaps, out=np.zeros_like(gaps), where=apart)
    vectors[fixed:] = vectors[fixed:] + np.where(np.abs(turn) < 1e-10, turn, 0.0) @ vectors.hi[fixed:]
    return orthonormalise(vectors)[0].T


def tall_spectrum(
    factorization: Factorization, scale: Floats, floor: Floats, base: float = 0.0
) -> tuple[Spectrum, Whitening]:
    """From the factor at the base penalty, with the map from rows to U. The penalty is λ ‖scale · β‖².

    A scale of 0, for the first column only, marks a free intercept. Powers must not be centred.
    """
    cholesky, free = factorization.cholesky, int(scale[0] == 0)
    left, values, right = graded_svd(cholesky.root.hi[free:, free:] / scale[free:])
    rotation = Extended(np.eye(cholesky.rank))
    rotation[free:, free:] = polished(left, cholesky.root[free:, free:] / scale[free:])
    effects = (rotation.T @ cholesky.effects).hi
    means = cholesky.root.hi[0, 1:] / cholesky.root.hi[0, 0] if free else None
    level = effects[0] / cholesky.root.hi[0, 0] if free else np.zeros(effects.shape[1])
    loadings = right * values / scale[free:, None]

    def combine(amounts: Floats) -> Floats:
        slopes = loadings @ amounts[free:]
        return slopes if means is None else np.vstack([-means @ slopes, slopes])

    level_variance = float(cholesky.root.hi[0, 0] ** -2) if free else 0.0
    if base:
        values = np.sqrt(np.maximum(values - base**0.5, 0.0)) * np.sqrt(values + base**0.5)
    values = np.pad(values, (free, 0), constant_values=np.inf)
    spectrum = Spectrum(values, effects, combine, level, level_variance, floor, base)
    return spectrum, factorization.whitening_by(cholesky.whitener.T @ rotation)
