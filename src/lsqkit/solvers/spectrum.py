"""One singular value decomposition that serves every ridge penalty and output (Hoerl and Kennard, 1970).

With X = U S V' (less what any free terms explain) and c = U'y, a penalty λ takes the share
λ / (s² + λ) of each component out of the fit. Residuals and 1 − h are then sums of such shares
on top of their unpenalised values, so nothing cancels.

Where there is no sound unpenalised fit to start from, X gains the rows of a small `base` penalty.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsqkit.numerics.cholesky import orthonormalise
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Mask, column_norms, side_by_side
from lsqkit.numerics.factorization import Factorization, Whitening
from lsqkit.numerics.moments import design_moments
from lsqkit.numerics.working_columns import WorkingColumns

_PER_DECADE = 6
_FEWEST, _MOST = 50, 300
# Where the singular values span more than this, float64 leaves too few digits in the small entries of U.
GRADED = 1e3
# A standard error that rounding might move by more than this share is found another way.
DOUBTFUL = 1e-7


@dataclass(frozen=True)
class Spectrum:
    """`values` (r,) are the s, and `effects` (r, m) the c. Free terms come first, with an infinite s.

    `combine(A)` gives V S A as working coefficients. `floor` (m,) is the residual norm at the `base`
    penalty, whose rows count in U, S and c but not in `values`.
    """

    values: Floats
    effects: Floats
    combine: Callable[[Floats], Floats]
    floor: Floats
    base: float = 0.0

    @cached_property
    def unit(self) -> Floats:
        """(m,): the residual norms under an infinite penalty, or 1. Errors are squared in these units."""
        norm = np.hypot(self.floor, column_norms(self.effects[np.isfinite(self.values)]))
        return np.where(norm > 0, norm, 1.0)

    @cached_property
    def penalised_effects(self) -> Floats:
        """The effects over `unit`, with 0 for the free terms."""
        return np.where(np.isfinite(self.values)[:, None], self.effects, 0.0) / self.unit

    def shares(self, ridges: Floats) -> Floats:
        """(r, penalties): the share of each component that a penalty removes, or 1 − its filter factor."""
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            shares: Floats = 1 / (1 + (self.values[:, None] / np.sqrt(ridges)) ** 2)
        return np.nan_to_num(shares, nan=1.0)

    def further_shares(self, ridges: Floats) -> Floats:
        """(r, penalties): how much a penalty removes of what the base penalty leaves."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.shares(ridges) * (1 - self.base / ridges) if self.base else self.shares(ridges)

    def gains(self, ridges: Floats) -> Floats:
        """(r, penalties): 1 / (s² + λ), or 0 where both vanish. For a free term it is 1."""
        with np.errstate(over="ignore"):
            total = self.values[:, None] ** 2 + ridges
        total[np.isinf(self.values)] = 1.0
        return np.divide(1, total, out=np.zeros_like(total), where=total > 0)

    def deviations(self, ridges: Floats) -> Floats:
        """(r, penalties): the standard deviation over σ of each amount that `combine` is given."""
        return np.asarray(self.gains(ridges) * np.sqrt(1 - self._base_shares))

    def unit_errors(self, columns: WorkingColumns, ridges: Floats) -> Floats:
        """(p, penalties): the standard errors over σ."""
        deviations = self.deviations(ridges)
        # The greatest go into the loadings, and those are normalised, so that no square leaves the range.
        greatest = deviations.max(axis=1, keepdims=True)
        loadings = columns.to_user(Extended(self.combine(np.diagflat(greatest)))).hi
        lengths = column_norms(loadings.T)[:, None]
        loadings /= np.where(lengths > 0, lengths, 1.0)
        return np.asarray(
            lengths * np.sqrt(loadings**2 @ (deviations / np.where(greatest > 0, greatest, 1)) ** 2)
        )

    @cached_property
    def directions(self) -> Floats:
        """(p, r): V. With a component for every term, the inverse is V diag(gains) V'."""
        lengths = np.where(np.isfinite(self.values), np.hypot(self.values, self.base**0.5), 1.0)
        return self.combine(np.diag(1 / lengths))

    def doubtful(self, norms: Floats, ridges: Floats, unit_errors: Floats) -> Mask:
        """The penalties at which `unit_errors` may be spoilt by rounding in the columns or the base.

        A relative error u in column j moves its standard error by about u ‖z_j‖ C_jj, for the inverse C.
        """
        used = norms > 0
        with np.errstate(all="ignore"):
            excess = self.directions[used] ** 2 @ self.gains(ridges) / unit_errors[used]
            excess *= norms[used, None] + self.base / ridges / unit_errors[used]
        return ~np.asarray((excess <= DOUBTFUL / ROUNDING).all(axis=0))

    @property
    def _base_shares(self) -> Floats:
        return self.shares(np.array([self.base])) if self.base else np.zeros((1, 1))

    def coefficients(self, ridges: Floats) -> Floats:
        """(p, m) working coefficients, for one penalty per output."""
        return self.combine(self.effects * self.gains(ridges))

    def path(self, output: int, ridges: Floats) -> Floats:
        """(p, penalties) working coefficients of one output."""
        return self.combine(self.effects[:, [output]] * self.gains(ridges))

    def df(self, ridges: Floats) -> Floats:
        """The effective degrees of freedom at each penalty."""
        return np.asarray((1 - self.shares(ridges)).sum(axis=0))

    def df_left(self, ridges: Floats, n: float) -> Floats:
        """n − `df`, without cancelling."""
        return np.asarray(n - len(self.values) + self.shares(ridges).sum(axis=0))

    def rss(self, ridges: Floats) -> Floats:
        """(penalties, m), in squared units."""
        growth = self.further_shares(ridges) * (self.shares(ridges) + self._base_shares)
        return np.asarray((self.floor / self.unit) ** 2 + growth.T @ self.penalised_effects**2)

    def without(self, products: Floats, gradient: Floats) -> "Spectrum | None":
        """The spectrum once some rows are taken out. Its `combine` gives a fit's coordinates along U.

        `products` is U'U and `gradient` is U'r, over the rows taken out, for the residuals r at the base
        penalty. With t² = s² + base, the coordinates θ of the fit then solve

            (I − products + (λ − base) / t²) θ = (I − products) c − gradient

        The free terms are eliminated, and one eigendecomposition serves every λ. It is in float64, so this is
        None if the t are too far apart for that, or if the rows taken out alone decide a free term.
        """
        free = int(np.isinf(self.values).sum())
        scale, gram = np.hypot(self.values[free:], self.base**0.5), np.eye(len(products)) - products
        cross = gram @ self.effects - gradient
        is_mild = scale.size and scale.max() < GRADED * scale.min()
        if not (is_mild and (np.linalg.eigvalsh(gram[:free, :free]) > GRADED**-2).all()):
            return None
        inverse = np.linalg.inv(gram[:free, :free])
        overlap = inverse @ gram[:free, free:]
        schur, relative = gram[free:, free:] - gram[free:, :free] @ overlap, scale / scale.max()
        squares, vectors = np.linalg.eigh(schur * relative * relative[:, None])
        # A direction that only the rows taken out determine has an eigenvalue of exactly 0.
        roots = np.sqrt(np.where(squares > 8 * len(squares) ** 0.5 * ROUNDING, squares, 0.0))
        vectors *= relative[:, None]
        effects = vectors.T @ (cross[free:] - overlap.T @ cross[:free])
        effects /= np.where(roots > 0, roots, np.inf)[:, None]
        loadings = vectors * (roots * scale.max() ** 2)

        def combine(amounts: Floats) -> Floats:
            penalised = loadings @ amounts[free:]
            return np.vstack([amounts[:free] - overlap @ penalised, penalised])

        values = np.sqrt(np.maximum((roots * scale.max()) ** 2 - self.base, 0.0))
        values = np.pad(values, (free, 0), constant_values=np.inf)
        return Spectrum(values, np.vstack([inverse @ cross[:free], effects]), combine, self.floor, self.base)

    def grid(self) -> Floats:
        """Penalties from too small to matter up to large enough to flatten the fit."""
        values = self.values[np.isfinite(self.values) & (self.values > 0)]
        low, high = 2 * np.log10([values.min(), values.max()]) if values.size else (0.0, 0.0)
        low, high = np.clip([low - 4, high + 4], np.log10(max(self.base, 1e-305)), 305)
        return np.logspace(low, high, int(np.clip((high - low) * _PER_DECADE, _FEWEST, _MOST)))


def are_alike(norms: Floats) -> bool:
    """Whether columns are so near in size that an error relative to the largest is small for each."""
    return bool(norms.max(initial=0.0) < 100 * norms[norms > 0].min(initial=np.inf))


def graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, s, V of a matrix with no more rows than columns, right even if its columns differ by 1e±10.

    The usual drivers lose the small singular values there. Sorting the columns by size, a pivoted QR
    of the transpose and QR iteration on its factor keep them (Demmel and others, 1999; Higham, 2000).
    """
    from scipy import linalg

    sizes = column_norms(matrix)
    if are_alike(sizes):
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


def spectrum_of_factor(
    factorization: Factorization, scale: Floats, floor: Floats, base: float
) -> tuple[Spectrum, Whitening]:
    """From the factor at the base penalty, with the map from rows to U. The penalty is λ ‖scale · β‖².

    A scale of 0 marks a free term. Those must be independent, and powers must not be centred.
    """
    cholesky, free = factorization.cholesky, scale == 0
    count, turn = int(free.sum()), _free_first(cholesky.root, free)
    root = cholesky.root if turn is None else turn @ cholesky.root
    penalised = root[count:, ~free] / scale[~free]
    left, values, right = graded_svd(penalised.hi)

    graded = not factorization.whitening.is_mild or (values.size > 0 and values[0] > GRADED * values[-1])
    rotation = Extended(np.eye(cholesky.rank))
    rotation[count:, count:] = polished(left, penalised) if graded else left
    rotation = rotation if turn is None else turn.T @ rotation
    if graded:
        effects, whitener = (rotation.T @ cholesky.effects).hi, cholesky.whitener.T @ rotation
    else:
        effects = rotation.hi.T @ cholesky.effects.hi
        whitener = Extended(cholesky.whitener.hi.T @ rotation.hi)
    loadings = right * values / scale[~free, None]
    triangle, overlap = root.hi[:count, free], root.hi[:count, ~free]

    def combine(amounts: Floats) -> Floats:
        coef = np.empty((len(scale), amounts.shape[1]))
        coef[~free] = slopes = loadings @ amounts[count:]
        coef[free] = np.linalg.solve(triangle, amounts[:count] - overlap @ slopes)
        return coef

    if base:
        values = np.sqrt(np.maximum(values - base**0.5, 0.0)) * np.sqrt(values + base**0.5)
    values = np.pad(values, (count, 0), constant_values=np.inf)
    return Spectrum(values, effects, combine, floor, base), factorization.whitening_by(whitener)


def _free_first(root: Extended, free: Mask) -> Extended | None:
    """A rotation of the effects after which the first of them span the free terms. None if they do."""
    if free[: free.sum()].all():
        return None
    others = np.linalg.qr(root.hi[:, free], mode="complete").Q[:, free.sum() :]
    return orthonormalise(side_by_side([root[:, free], Extended(others)]).T)[0]
