"""The dual at any penalty, by the eigenvectors of K.

Rounding in K buries small columns under large ones. Where that could cost digits, the columns go through
`graded_svd` instead: all of them if they are dense, and only the outsized ones if they are sparse.
"""

from dataclasses import dataclass

import numpy as np

from lsqkit import limits
from lsqkit.errors import SolveError
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask, column_norms
from lsqkit.solvers.dual.base import Dual, is_small, trusted_condition
from lsqkit.solvers.dual.columns import Wide, densely
from lsqkit.solvers.dual.gram import eigen, row_products
from lsqkit.solvers.spectrum import DOUBTFUL, GRADED, Spectrum, graded_svd, polished


@dataclass(frozen=True, kw_only=True)
class Decomposed(Dual):
    """For any penalty: B = U S V', and `left` is U. `right` has V for the `explicit` columns."""

    values: Floats
    explicit: Indices
    right: Floats

    def spectrum(self) -> Spectrum:
        """With the free terms as its first components."""
        wide, free = self.wide, len(self.wide.free)
        effects = np.vstack([wide.basis.T @ wide.outputs, self.left.T @ wide.outputs])
        effects[:free] += wide.triangle[:, :1] * wide.problem.start().hi[:1] if free else 0.0
        return Spectrum(
            values=np.pad(self.values, (free, 0), constant_values=np.inf),
            effects=effects * wide.problem.unit,
            combine=lambda amounts: wide.working(self.combine(amounts[free:]), amounts[:free]),
            floor=np.zeros(effects.shape[1]),
        )

    def gains(self, ridges: Floats) -> Floats:
        total = self.values[:, None] ** 2 + ridges
        return np.divide(1, total, out=np.zeros_like(total), where=total > 0)

    def unit_errors(self, ridges: Floats) -> Floats:
        return self.spectrum().unit_errors(self.wide.problem.working_columns, ridges)

    def doubtful(self, ridges: Floats, unit_errors: Floats) -> Mask:
        kept, squares = self.right**2 @ (1 - self.shares(ridges)), self.values**2
        # The columns that are not explicit were squared, in K.
        largest = min(np.sum(np.delete(self.wide.column_sizes, self.explicit) ** 2), squares.max(initial=0.0))
        buried: Mask = ROUNDING * largest > DOUBTFUL * (squares.min(initial=np.inf) + ridges)
        return buried | self.spoilt(self.explicit, kept, ridges, unit_errors)

    def combine(self, amounts: Floats) -> Floats:
        coef = super().combine(amounts)
        coef[self.explicit] = self.right @ (amounts * self.values[:, None])
        return coef

    def project(self, coef: Floats) -> Floats:
        if not self.explicit.size:
            return super().project(coef)
        others = coef.copy()
        others[self.explicit] = 0.0
        explicit: Floats = self.values[:, None] * (self.right.T @ coef[self.explicit])
        return explicit + super().project(others)


def decompose(wide: Wide, least_ridge: float) -> Decomposed:
    """Accurate for penalties from `least_ridge` up."""
    squares, vectors, largest = eigen(wide.basis, wide.gram)
    least = squares.min(initial=largest) + least_ridge
    if not (least and largest <= trusted_condition(wide) * least):
        return carefully_decomposed(wide)
    rate, right = 100 * ROUNDING * max(largest / least, 1.0), np.empty((0, len(squares)))
    return _decomposed(wide, vectors, np.sqrt(squares), np.arange(0), right, rate=rate)


def _explicit(wide: Wide) -> Mask:
    """The columns that are made dense. K can take the other sparse ones, unless a few rows dwarf the rest."""
    chosen, sparse = np.ones(len(wide.places), bool), wide.sparse
    if sparse is None or is_small(wide):
        return chosen
    squares = sparse.power(2)
    by_column = squares.sum(axis=0)
    outsized = by_column > 1e4 * np.median(by_column)
    by_row = squares @ ~outsized
    if by_row.max() <= trusted_condition(wide) * by_row[by_row > 0].min(initial=np.inf):
        chosen[wide.dense.shape[1] :] = outsized
    elif 8 * len(by_row) * len(chosen) > limits.HELD_BYTES:
        raise SolveError("The rows differ too much in size or weight for so wide a fit. Rescale the largest.")
    return chosen


def carefully_decomposed(wide: Wide) -> Decomposed:
    """From the columns themselves."""
    dense_width, sparse, chosen = wide.dense.shape[1], wide.sparse, _explicit(wide)
    whole = densely(wide.dense, None if sparse is None else sparse[:, chosen[dense_width:]])
    free = len(wide.free)
    others = np.linalg.qr(wide.basis, mode="complete").Q[:, free:]
    matrix = others.T @ whole
    if sparse is not None and not chosen.all():
        squares, vectors, _ = eigen(
            wide.basis, row_products(wide.dense[:, :0], sparse[:, ~chosen[dense_width:]])
        )
        matrix = np.hstack([matrix, others.T @ vectors * np.sqrt(squares)])
    # Without the constant columns, there may be fewer columns than rows.
    matrix = np.pad(matrix, ((0, 0), (0, max(len(matrix) - matrix.shape[1], 0))))
    left, values, right = graded_svd(matrix)
    # A singular value within the rounding of the columns that make it is 0.
    values = np.where(values > 64 * ROUNDING * (column_norms(matrix) @ np.abs(right)), values, 0.0)
    left = others @ left
    if chosen.all() and values.size and values[0] > GRADED * values[-1]:
        left = polished(np.hstack([wide.basis, left]), Extended(whole), free).hi[:, free:]
    # Repeated rows give values of 0. Noise in their vectors would swamp the other rows' tiny residuals.
    null = values == 0
    left[np.ix_(column_norms(left[:, null].T) < 1e-11, null)] = 0.0
    return _decomposed(wide, left, values, np.flatnonzero(chosen), right[: chosen.sum()], rate=0.5)


def _decomposed(
    wide: Wide, left: Floats, values: Floats, explicit: Indices, right: Floats, *, rate: float
) -> Decomposed:
    positive = values[values > 0]
    return Decomposed(
        wide=wide,
        left=left,
        rank=len(wide.free) + len(positive),
        least=float(positive.min()) ** 2 if positive.size else 1.0,
        rate=rate,
        values=values,
        explicit=explicit,
        right=right,
    )
