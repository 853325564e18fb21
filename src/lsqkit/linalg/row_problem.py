"""A ridge problem whose rows are all in memory, with its products in extended precision."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.linalg.extended import Extended, Floats, Indices, Mask, column_norms, product, side_by_side
from lsqkit.linalg.penalty import Penalty
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.summary import column_summary
from lsqkit.linalg.working_columns import Layout, WorkingColumns

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SAMPLE_ROWS, _COLUMNS_AT_ONCE = 32, 2048
# A sum of squares below this may have lost terms to underflow.
_TINY = 1e-280


@dataclass(frozen=True)
class RowProblem:
    """Minimise ‖W^½ (y − Zβ)‖² + λ Σ penalty β², for working columns Z.

    The rows' dense columns are one matrix. The outputs in them have been divided by `unit`.
    """

    rows: Rows
    working_columns: WorkingColumns
    form: Penalty
    unit: Floats

    @staticmethod
    def of(rows: Rows, layout: Layout, form: Penalty) -> "RowProblem":
        """Under a free intercept, a dense column whose offset dwarfs its spread is shifted."""
        shift = np.zeros(layout.width)
        if layout.intercept and not form.factor[0]:
            sample = rows.dense[0].hi[:: rows.size // _SAMPLE_ROWS + 1]
            low, high = sample.min(axis=0), sample.max(axis=0)
            shift[1 : rows.leading] = np.where(high - low <= np.abs(low) / 4, low + (high - low) / 2, 0.0)
        exponent = np.frexp(np.abs(rows.observed.hi).max(axis=0))[1].clip(-1000, 1000)
        scaled = replace(rows, outputs=rows.observed.ldexp(-exponent))
        return RowProblem(scaled, WorkingColumns(layout, shift), form, np.ldexp(1.0, exponent))

    @property
    def penalty(self) -> Extended:
        """What multiplies each squared coefficient under a λ of 1."""
        return self.form.ridge

    @property
    def positions(self) -> Indices:
        """Of the terms among the columns of the rows."""
        return self.working_columns.layout.positions

    @property
    def centred(self) -> bool:
        """Whether there is a free intercept."""
        return self.working_columns.layout.intercept and not self.penalty.hi[0]

    @cached_property
    def weights(self) -> Floats:
        """One for each row."""
        return np.ones(self.rows.size) if self.rows.weights is None else self.rows.weights

    @cached_property
    def dense(self) -> Floats:
        """The dense working columns in float64, without the constant. It may be the user's own array."""
        given, shift = self.rows.dense[0], self.working_columns.shift[1 : self.rows.leading]
        shifted = given.hi - shift if shift.any() else given.hi
        shifted = shifted if given.lo is None else shifted + given.lo
        return shifted if shifted.flags.forc else shifted.copy()

    @cached_property
    def means_and_norms(self) -> tuple[Floats, Floats]:
        """Of the terms, in float64. Norms are about the means, which are 0 unless the problem is centred.

        Only a term whose coefficient must be 0, as it is constant, has a norm of 0.
        """
        rows, total = self.rows, self.weights.sum()
        # The constant gets a range, since its coefficient is not 0.
        parts = [np.array([[total], [total], [0.0], [1.0]]), column_summary(self.dense, rows.weights)]
        parts += [] if rows.sparse is None else [rows.sparse.summary(rows.weights)]
        means, whole, least, greatest = np.hstack(parts).take(self.positions, axis=1)
        spread = greatest - least if self.centred else np.maximum(greatest, -least)
        means *= self.centred / total
        means[:1] = 0.0
        norms = np.sqrt(np.maximum(whole - total * means**2, 1e-15 * whole))
        return means, np.where((whole < _TINY) | (spread == 0), spread * total**0.5, norms)

    def in_row_order(self, terms: Indices) -> Indices:
        """Sorted as the columns of the rows are: the dense ones first."""
        return terms[np.argsort(self.positions[terms], kind="stable")]

    def columns(self, terms: Indices, scale: Floats) -> tuple[Floats, "csr_array | None"]:
        """W^½ Z / scale for some terms, which are in the order of the rows' columns."""
        rows, positions, roots = self.rows, self.positions[terms], np.sqrt(self.weights)[:, None]
        first, last = np.searchsorted(positions, [1, rows.leading])
        dense = self.dense if last - first == rows.leading - 1 else self.dense[:, positions[first:last] - 1]
        if first:
            dense = np.hstack([np.ones_like(roots), dense])
        if (scale[:last] != 1).any():
            dense = dense / scale[:last]
        if rows.weights is not None:
            dense = dense * roots
        if rows.sparse is None or last == len(terms):
            return dense, None
        sparse = rows.sparse.rounded()[:, positions[last:] - rows.leading]
        sparse.data *= np.repeat(roots, np.diff(sparse.indptr)) / scale[last:][sparse.indices]
        return dense, sparse

    def deviations(self) -> Extended:
        """The terms' weighted standard deviations, over n."""
        origin = np.concatenate([[0.0], self.rows.dense[0].hi[0]])
        return deviations_of(power_sums(origin, self.rows))[self.positions]

    def total_norms(self) -> Floats:
        """Of the outputs, about their means if there is an intercept."""
        outputs, weights = self.rows.observed.hi, self.weights
        if self.working_columns.layout.intercept:
            outputs = (self.rows.observed - self.rows.observed[:1]).hi
            outputs = outputs - weights @ outputs / weights.sum()
        return column_norms(outputs * np.sqrt(weights)[:, None]) * self.unit

    def start(self) -> Extended:
        """Coefficients of 0, but for a free intercept, which takes the outputs' offset."""
        coef = Extended.zeros(len(self.positions), len(self.unit))
        if self.centred:
            coef[0] = self.rows.observed[0]
        return coef

    def residuals(self, coef: Extended, quick: bool = False) -> Extended:
        """y − Zβ. If `quick`, the `product` has the columns' norms for units."""
        rows, predict = self.rows, self.working_columns.projection(coef)
        residuals = (rows.observed - predict.matrix[0]).copy()
        norms = np.full(len(predict.shift), _TINY)
        norms[self.positions] += self.means_and_norms[1]
        # The kernel copies runs of whole rows, which would not fit in the cache.
        for first in range(1, rows.leading, _COLUMNS_AT_ONCE):
            at = slice(first, min(first + _COLUMNS_AT_ONCE, rows.leading))
            part = rows.dense[0][:, at.start - 1 : at.stop - 1]
            blocks, units = [(part.hi, part.lo)], norms[at] if quick else None
            residuals -= product(blocks, rows.size, predict.matrix[at], predict.shift[at], units=units)
        if rows.sparse is not None:
            rows.sparse.add_product(residuals, -predict.matrix[rows.leading :])
        return residuals

    def transposed_times(self, matrix: Extended, quick: bool = False) -> Extended:
        """Z' @ matrix, likewise."""
        units = self.weights**-0.5 if quick else None
        return self.rows.transposed_times(matrix, self.working_columns.shift, units)[self.positions]

    @property
    def constant(self) -> Mask:
        """(p, 1): the terms whose coefficients are exactly 0."""
        return np.asarray(self.means_and_norms[1] == 0)[:, None]

    def natural_sizes(self, damping: float) -> Floats:
        """How large each coefficient tends to be, up to a common factor, under a penalty of `damping`."""
        means, norms = self.means_and_norms
        sizes = norms / np.where(norms > 0, norms**2 + damping * self.penalty.hi, 1.0)
        sizes[0] += column_norms((means * sizes)[:, None])[0]
        return np.maximum(sizes, _TINY)


def power_sums(origin: Floats, rows: Rows) -> Extended:
    """(columns, 2): Σ w z and Σ w z² in extended precision, with the dense columns less their `origin`."""
    dense = (side_by_side(rows.dense) - origin[1 : rows.leading],) if rows.dense else ()
    squared = replace(rows, dense=tuple(part**2 for part in dense))
    if rows.sparse is not None and rows.sparse.values is not None:
        squared = replace(squared, sparse=replace(rows.sparse, values=rows.sparse.values**2))
    weights = Extended(np.ones((rows.size, 1)) if rows.weights is None else rows.weights[:, None])
    both = replace(rows, dense=dense), squared
    return side_by_side([each.transposed_times(weights, np.zeros(rows.leading)) for each in both])


def deviations_of(sums: Extended) -> Extended:
    """The columns' standard deviations, from their `power_sums`."""
    mean, square = (sums[:, k] / sums[0, :1] for k in (0, 1))
    variance = square - mean**2
    return (variance * (variance.hi > 1e-27 * square.hi)).sqrt()
