"""A ridge problem whose rows are all in memory, with its products in extended precision."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.numerics.extended import Extended, Floats, Indices, Mask, column_norms, side_by_side
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.summary import with_dense
from lsqkit.numerics.working_columns import Layout, WorkingColumns
from lsqkit.solvers.penalty import Penalty

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A column is shifted if centring would leave less than this share of its squares.
_OFFSET = 1 / 256
# A sum of squares below this may have lost terms to underflow.
_TINY = 1e-280


@dataclass(frozen=True)
class RowProblem:
    """Minimise ‖W^½ (y − Zβ)‖² + λ Σ penalty β², for working columns Z.

    The rows' dense columns are one matrix. The outputs in them have been divided by `unit`.
    `summary` is the `summary_of` the rows as they are, before any shift.
    """

    rows: Rows
    summary: Floats
    working_columns: WorkingColumns
    form: Penalty
    unit: Floats

    @staticmethod
    def of(rows: Rows, summary: Floats, layout: Layout, form: Penalty) -> "RowProblem":
        """Under a free intercept, a dense column whose offset dwarfs its spread is shifted."""
        shift, dense = np.zeros(layout.width), slice(1, rows.leading)
        if layout.intercept and not form.factor[0]:
            with np.errstate(over="ignore", invalid="ignore"):
                means, squares = summary[:2, dense] / summary[0, 0]
                is_offset = (means**2 > (1 - _OFFSET) * squares) | (summary[2, dense] == summary[3, dense])
            shift[dense] = np.where(is_offset, means.clip(*summary[2:, dense]), 0.0)
        outputs, unit = _in_units(rows.observed)
        return RowProblem(replace(rows, outputs=outputs), summary, WorkingColumns(layout, shift), form, unit)

    def without_empty_columns(self) -> tuple["RowProblem", Indices]:
        """The same problem without the sparse columns that have no entries, and the terms that are left."""
        sparse, leading, layout = self.rows.sparse, self.rows.leading, self.working_columns.layout
        assert sparse is not None
        used = np.ones(layout.width, bool)
        used[leading:] = False
        used[leading:][sparse.indices] = True
        numbers, columns = np.cumsum(used, dtype=np.int32) - 1, np.flatnonzero(used)
        terms = np.flatnonzero(used[layout.places])
        sparse = replace(
            sparse, indices=numbers[leading:][sparse.indices] - leading, width=len(columns) - leading
        )
        layout = Layout(numbers[self.positions[terms]].astype(np.intp), len(columns), layout.rounding[terms])
        smaller = RowProblem(
            replace(self.rows, sparse=sparse),
            self.summary[:, columns],
            WorkingColumns(layout, self.working_columns.shift[columns]),
            self.form.take(terms),
            self.unit,
        )
        return smaller, terms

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
        summary, total, columns = self.summary, self.weights.sum(), self.working_columns
        if columns.shift[: self.rows.leading].any() or self.rows.dense[0].lo is not None:
            summary = with_dense(summary, self.dense, self.rows.weights)
        sums, whole, least, greatest = summary[:, columns.layout.places]
        spread = greatest - least if self.centred else np.maximum(greatest, -least)
        means = sums * (self.centred / total)
        if self.centred:
            # The intercept is not centred itself.
            means[0], spread[0] = 0.0, 1.0
        norms = np.sqrt(np.maximum(whole - total * means**2, 1e-15 * whole))
        faint = np.flatnonzero((whole < _TINY) | (spread == 0))
        norms[faint] = spread[faint] * total**0.5
        return means, norms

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

    def start(self) -> Extended:
        """Coefficients of 0, but for a free intercept, which takes the outputs' offset."""
        coef = Extended.zeros(len(self.positions), len(self.unit))
        if self.centred:
            coef[0] = self.rows.observed[0]
        return coef

    def exact_columns(self, terms: Indices) -> Extended:
        """Some dense working columns, in the order of the rows' columns."""
        positions, shift = self.positions[terms], self.working_columns.shift[1 : self.rows.leading]
        others = positions[positions > 0] - 1
        columns = self.rows.dense[0] if len(others) == len(shift) else self.rows.dense[0][:, others]
        if shift[others].any():
            columns = columns - shift[others]
        return (
            side_by_side([Extended(np.ones(self.rows.size)), columns])
            if len(others) < len(terms)
            else columns
        )

    def residuals(self, coef: Extended) -> Extended:
        """y − Zβ"""
        return self.rows.observed - self.working_columns.projection(coef)(self.rows)

    def transposed_times(self, matrix: Extended) -> Extended:
        """Z' @ matrix"""
        columns = self.working_columns
        return self.rows.transposed_times(matrix, columns.shift)[columns.layout.places]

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


def _in_units(outputs: Extended) -> tuple[Extended, Floats]:
    """Each of extreme size divided by a power of two near that, and those units."""
    exponent = np.frexp(np.abs(outputs.hi).max(axis=0))[1].clip(-1000, 1000)
    exponent[np.abs(exponent) < 32] = 0
    return outputs.ldexp(-exponent) if exponent.any() else outputs, np.ldexp(1.0, exponent)


def total_norms(rows: Rows, intercept: bool) -> Floats:
    """Of the outputs, about their means if there is an intercept."""
    (scaled, unit), weights = (
        _in_units(rows.observed),
        np.ones(rows.size) if rows.weights is None else rows.weights,
    )
    outputs = scaled.hi
    if intercept:
        outputs = (scaled - scaled[:1]).hi
        outputs = outputs - weights @ outputs / weights.sum()
    return column_norms(outputs * np.sqrt(weights)[:, None]) * unit


def deviations(rows: Rows) -> Extended:
    """The weighted standard deviation, over n, of each column of rows with one dense matrix."""
    return deviations_of(power_sums(np.concatenate([[0.0], rows.dense[0].hi[0]]), rows))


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
