"""The ridge spectrum with fewer rows than columns. Time and memory follow the rows.

The rows × rows matrix X X' is the quick way, but its rounding buries small columns under large ones.
Where that could cost digits, the columns go through `graded_svd` instead: all of them if they are
dense, and only the outsized ones if they are sparse, which keeps the rest sparse.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.linalg.extended import ROUNDING, Extended, Floats, Indices, column_norms
from lsqkit.linalg.spectrum import Spectrum, graded_svd, polished
from lsqkit.linalg.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csc_array

# The condition of X X' + λI up to which its eigenvectors leave 10 digits.
_QUICK_CONDITION = 1e5
# Below this many multiplications the careful way takes milliseconds.
_SMALL = 1e8


@dataclass(frozen=True)
class Dual:
    """`left` (n, r) is U. Columns in `explicit` have their rows of V in `right`; the rest went through
    their own X X', whose largest eigenvalue is `bulk`."""

    wide: Wide
    left: Floats
    values: Floats
    explicit: Indices
    right: Floats
    bulk: float
    quick: bool = False

    @property
    def left_with_constant(self) -> Floats:
        return self.left if self.wide.constant is None else np.column_stack([self.wide.constant, self.left])

    def spectrum(self) -> Spectrum:
        free, outputs = int(self.wide.constant is not None), self.wide.outputs
        return Spectrum(
            np.concatenate([[np.inf] * free, self.values]),
            self.left_with_constant.T @ outputs,
            lambda amounts: self.wide.working(self.combine(amounts[free:])),
            self.wide.level,
            free / float(self.wide.weights.sum()),
            np.zeros(outputs.shape[1]),
        )

    def combine(self, amounts: Floats) -> Floats:
        """V S @ amounts"""
        coef = self.wide.transposed_times(self.left @ amounts)
        coef[self.explicit] = self.right @ (amounts * self.values[:, None])
        return coef

    def project(self, coef: Floats) -> Floats:
        """(V S)' @ coef"""
        bulk = coef.copy()
        bulk[self.explicit] = 0.0
        return np.asarray(
            self.values[:, None] * (self.right.T @ coef[self.explicit]) + self.left.T @ self.wide.times(bulk)
        )

    def quick_error(self, ridges: Floats, coef: Floats) -> Floats:
        """A bound on the error of working coefficients that came from X X' alone."""
        spectrum = self.spectrum()
        gains = spectrum.gains(ridges)
        lost = 8 * ROUNDING * (np.sqrt(len(coef)) + self.bulk * gains.max(axis=0, initial=0.0))
        bound = np.outer(self.wide.norms, lost * column_norms(spectrum.effects * gains))
        return self.wide.working(bound, errors=True) + 100 * ROUNDING * np.abs(coef)


def decompose(wide: Wide, least_ridge: float) -> Dual:
    """Accurate for penalties from `least_ridge` up."""
    n, dense_width = wide.dense.shape
    width = dense_width + wide.sparse.shape[1]
    if n * n * width < _SMALL:
        return _careful(wide, np.arange(width))
    squares, vectors, bulk = _eigen(wide, wide.dense, wide.sparse)
    if bulk <= _QUICK_CONDITION * (squares.min(initial=bulk) + least_ridge):
        return Dual(
            wide,
            wide.inflate(vectors),
            np.sqrt(squares),
            np.arange(0),
            np.empty((0, len(squares))),
            bulk,
            quick=True,
        )
    norms = wide.norms[dense_width:]
    outsized = np.flatnonzero(norms > 100 * np.median(norms[norms > 0])) if norms.any() else np.arange(0)
    return _careful(wide, np.concatenate([np.arange(dense_width), dense_width + outsized]))


def _eigen(wide: Wide, dense: Floats, sparse: "csc_array") -> tuple[Floats, Floats, float]:
    gram = dense @ dense.T + (sparse @ sparse.T).toarray()
    squares, vectors = np.linalg.eigh(wide.deflate(wide.deflate(gram).T))
    bulk = max(squares.max(initial=0.0), gram.diagonal().max())
    return np.where(squares > 16 * ROUNDING * bulk, squares, 0.0), vectors, bulk


def _careful(wide: Wide, explicit: Indices) -> Dual:
    dense_width, bulk = wide.dense.shape[1], 0.0
    chosen = np.isin(dense_width + np.arange(wide.sparse.shape[1]), explicit)
    whole = np.hstack([wide.dense, wide.sparse[:, chosen].toarray()])
    matrix = wide.deflate(whole)
    if not chosen.all():
        squares, vectors, bulk = _eigen(wide, wide.dense[:, :0], wide.sparse[:, ~chosen])
        matrix = np.hstack([matrix, vectors * np.sqrt(squares)])
    left, values, right = graded_svd(matrix)
    # A singular value within the rounding of the columns that make it is 0.
    sizes = column_norms(matrix)
    values = np.where(values > 64 * ROUNDING * (sizes @ np.abs(right)), values, 0.0)
    right[sizes == 0] = 0.0
    left = wide.inflate(left)
    if chosen.all() and values.size and values[0] > 1e3 * values[-1]:
        constant = [] if wide.constant is None else [wide.constant]
        left = polished(np.column_stack([*constant, left]), Extended(whole), len(constant)).hi[
            :, len(constant) :
        ]
    # Repeated rows give values of 0. Noise in their vectors would swamp the other rows' tiny residuals.
    null = values == 0
    left[np.ix_(column_norms(left[:, null].T) < 1e-11, null)] = 0.0
    return Dual(wide, left, values, explicit, right[: len(explicit)], bulk)
