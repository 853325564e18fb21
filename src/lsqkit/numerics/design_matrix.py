"""All the rows of a design, held in memory, for the solvers that never form its moments."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from lsqkit.numerics.extended import Extended, Floats, Indices, column_norms
from lsqkit.numerics.moments import accumulate_rounded
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.summary import deviations, with_dense
from lsqkit.numerics.threads import Share, cross_products, in_parallel, matmul, part_of, runs
from lsqkit.numerics.working_columns import Layout, WorkingColumns

_CELLS_AT_ONCE = 1 << 18
# A column has an offset if centring would leave less than this share of its squares.
_OFFSET = 1 / 256


class ColumnBlock(NamedTuple):
    """Some columns in float64, as the rows of a dense matrix followed by the rows of a sparse one."""

    dense: Floats
    sparse: Any = None

    def scaled(self, divisors: Floats, row_factors: Floats) -> "ColumnBlock":
        """Each column over its divisor, and each row times its factor. Only what changes is copied."""
        dense, sparse = self
        if (divisors[: len(dense)] != 1).any():
            dense = dense / divisors[: len(dense), None]
        if (row_factors != 1).any():
            dense = dense * row_factors
        if sparse is not None:
            sparse = sparse.copy()
            sparse.data *= row_factors[sparse.indices] / divisors[len(dense) :].repeat(np.diff(sparse.indptr))
        return ColumnBlock(dense, sparse)

    def times(self, coef: Floats) -> Floats:
        product = matmul(self.dense.T, coef[: len(self.dense)])
        if self.sparse is not None:
            product += self.sparse.T @ coef[len(self.dense) :]
        return product

    def transposed_times(self, matrix: Floats) -> Floats:
        if self.sparse is None:
            return matmul(self.dense, matrix)
        product: Floats = self.sparse @ matrix
        return np.vstack([matmul(self.dense, matrix), product]) if len(self.dense) else product

    def densely(self) -> Floats:
        """(columns, rows)"""
        return self.dense if self.sparse is None else np.vstack([self.dense, self.sparse.toarray()])

    def row_products(self) -> Floats:
        """(rows, rows): the product of each row with each other, as a new matrix in Fortran order."""
        products = cross_products(self.dense)
        if self.sparse is not None:
            # The kernel adds into a dense matrix, which is much quicker than SciPy's sparse product.
            count = self.sparse.shape[0]
            transposed = Rows(count, (), Sparse.of(self.sparse), Extended(np.zeros((count, 1))))
            products += accumulate_rounded(transposed, np.zeros(2), False)[0].gram.hi[1:, 1:-1]
        return products.T


@dataclass(frozen=True)
class DesignMatrix:
    """The working columns Z, dense or sparse, with their weights and outputs.

    Terms are numbered as in `layout`. `centred` says that term 0 is a free intercept, which absorbs the
    columns' means. `rows` has its dense columns as one matrix, and `summary` is `summary_of(rows)`.
    """

    rows: Rows
    summary: Floats
    layout: Layout
    centred: bool

    @cached_property
    def weights(self) -> Floats:
        return np.ones(self.rows.size) if self.rows.weights is None else self.rows.weights

    @cached_property
    def working_columns(self) -> WorkingColumns:
        """A free intercept lets a dense column be shifted, if its offset dwarfs its spread."""
        shift = np.zeros(self.layout.width)
        sums, squares, least, greatest = self.summary[:, 1 : self.rows.leading]
        if self.centred:
            with np.errstate(over="ignore", invalid="ignore"):
                means = sums / self.summary[0, 0]
                has_offset = (sums * means > (1 - _OFFSET) * squares) | (least == greatest)
            shift[1 : self.rows.leading] = np.where(has_offset, means.clip(least, greatest), 0.0)
        return WorkingColumns(self.layout, shift)

    @cached_property
    def shift(self) -> Floats:
        """The shift of each term's column."""
        return np.asarray(self.working_columns.shift[self.layout.positions])

    @cached_property
    def _dense(self) -> Floats:
        """The dense working columns in float64, without the constant. It may be the user's own array."""
        given, shift = self.rows.dense[0], self.working_columns.shift[1 : self.rows.leading]
        shifted = given.hi - shift if shift.any() else given.hi
        shifted = shifted if given.lo is None else shifted + given.lo
        return shifted if shifted.flags.forc else shifted.copy()

    @cached_property
    def _sparse(self) -> list[Any]:
        """The transpose of the sparse columns, and of their low parts if they have any."""
        if (sparse := self.rows.sparse) is None:
            return []
        low = None if sparse.values is None else sparse.values.lo
        parts = [sparse] if low is None else [sparse, sparse.having(Extended(low))]
        return [part.rounded().T.tocsr() for part in parts]

    @cached_property
    def means_and_norms(self) -> tuple[Floats, Floats]:
        """Each working column's mean, or 0 unless `centred`, and its norm about that."""
        summary, total = self.summary, self.weights.sum()
        if self._dense is not self.rows.dense[0].hi:
            summary = with_dense(summary, self._dense, self.rows.weights)
        sums, squares, least, greatest = summary[:, self.layout.positions]
        with np.errstate(over="ignore", invalid="ignore"):
            means = sums / total if self.centred else np.zeros(len(sums))
            about_mean = squares - total * means**2
            norms = np.sqrt(about_mean)
        constant = (least == greatest) & (self.centred | (least == 0))
        norms[constant] = 0.0

        # Where the squares cancel, overflow or underflow, the norm is taken from the column itself.
        sound = (about_mean > _OFFSET * squares + 1e-200) & (squares < 1e200)
        doubtful = self.sorted(np.flatnonzero(~(sound | constant)))
        for some in runs(len(doubtful), _CELLS_AT_ONCE // self.rows.size + 1):
            values = self.columns(doubtful[some]).densely()
            if self.centred:
                values = values - values[:, :1]
                values -= (values @ self.weights / total)[:, None]
            norms[doubtful[some]] = column_norms((values * np.sqrt(self.weights)).T)
        return means, norms

    @cached_property
    def unshifted_sizes(self) -> Floats:
        """(3, terms): `means_and_norms` for the user's own columns, and then their norms about 0."""
        means, norms = self.means_and_norms
        means = means + self.shift
        return np.array([means, norms, np.hypot(norms, means * np.sqrt(self.weights.sum()))])

    def deviations(self) -> Extended:
        """Each term's weighted standard deviation, over n, in extended precision."""
        return deviations(self.rows)[self.layout.positions]

    def sorted(self, terms: Indices) -> Indices:
        """In the order that `columns` needs: the intercept, the dense terms, and then the sparse ones."""
        return terms[np.argsort(self.layout.positions[terms], kind="stable")]

    def _split(self, positions: Indices) -> tuple[Indices, Indices]:
        """Ascending positions, as places among the dense columns and among the sparse ones."""
        first, last = np.searchsorted(positions, [1, self.rows.leading])
        return positions[first:last] - 1, positions[last:] - self.rows.leading

    def columns(self, terms: Indices) -> ColumnBlock:
        """The working columns of some `sorted` terms, without weights."""
        dense, sparse = self._split(self.layout.positions[terms])
        values = self._dense.T if len(dense) == self._dense.shape[1] else self._dense.T[dense]
        if len(dense) + len(sparse) < len(terms):
            values = np.vstack([np.ones(self.rows.size), values])
        return ColumnBlock(values, self._sparse[0][sparse] if sparse.size else None)

    def select(self, terms: Indices) -> tuple[Rows, Layout]:
        """The exact rows of some terms, without the shifts."""
        positions = self.layout.positions[terms]
        kept = np.union1d(positions, [0])
        (dense, sparse), chosen = self._split(kept), None
        if sparse.size:
            parts = [by_column[sparse].T.tocsr() for by_column in self._sparse]
            chosen = replace(Sparse.of(parts[0]), values=Extended(*(part.data for part in parts)))
        rows = replace(self.rows, dense=(self.rows.dense[0][:, dense],), sparse=chosen)
        return rows, Layout(np.searchsorted(kept, positions), len(kept), self.layout.rounding[terms])

    def narrowed(self, terms: Indices) -> "DesignMatrix":
        """The design of some terms alone."""
        rows, layout = self.select(terms)
        return DesignMatrix(
            rows, self.summary[:, np.union1d(self.layout.positions[terms], [0])], layout, self.centred
        )

    def products(self, vectors: Floats) -> Floats:
        """(k, terms): vectors @ Z in float64."""
        parts = [vectors.sum(axis=1)[:, None], vectors @ self._dense]
        parts += [(by_column @ vectors.T).T for by_column in self._sparse[:1]]
        return np.concatenate(parts, axis=1)[:, self.layout.positions]

    def normal_product(self, coef: Floats, offset: Floats | None = None) -> Floats:
        """Z'W (offset + Z coef) in float64, in one pass over the sparse columns."""
        rows, dense, leading, weights = self.rows, self._dense, self.rows.leading, self.weights
        by_position = self.layout.spread(coef)

        def of(share: Share) -> Floats:
            at, total = part_of(rows.size, share), np.zeros(len(by_position))
            fitted = dense[at] @ by_position[1:leading] + by_position[0]
            if offset is not None:
                fitted += offset[at]
            if rows.sparse is None:
                fitted *= weights[at]
            else:
                rows.sparse.run(at).add_normal_product(
                    total[leading:], by_position[leading:], weights[at], fitted
                )
            total[0], total[1:leading] = fitted.sum(), fitted @ dense[at]
            return total

        stored = dense.size + (0 if rows.sparse is None else len(rows.sparse.indices))
        total: Floats = reduce(iadd, in_parallel(of, stored))
        return total[self.layout.positions]


def in_units(outputs: Extended) -> tuple[Extended, Floats]:
    """Each output of extreme size divided by a power of two near that size, and those divisors."""
    exponent = np.frexp(np.abs(outputs.hi).max(axis=0))[1].clip(-1000, 1000)
    exponent[np.abs(exponent) < 32] = 0
    return outputs.ldexp(-exponent) if exponent.any() else outputs, np.ldexp(1.0, exponent)


def output_norms(rows: Rows, intercept: bool) -> Floats:
    """The outputs' weighted norms, about their means if there is an intercept."""
    outputs, unit = in_units(rows.observed)
    values = outputs.hi
    if intercept:
        values = (outputs - outputs[:1]).hi
        values = values - np.average(values, axis=0, weights=rows.weights)
    return column_norms(rows.weighted(values)) * unit
