"""A batch of design rows, laid out as [1, dense columns, sparse columns], with outputs and weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.batch.keys import Codes
from lsqkit.numerics.extended import CACHED_CELLS, Extended, Floats, Indices, product, side_by_side, stacked
from lsqkit.numerics.levels import level_sums
from lsqkit.numerics.threads import Share, in_parallel, part_of, runs

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CONSTANT = np.ones(1)


@dataclass(frozen=True)
class Sparse:
    """Compressed sparse rows, each with its columns in ascending order. Values of None are all 1."""

    starts: NDArray[np.int64]
    indices: NDArray[np.int32]
    values: Extended | None
    width: int

    @staticmethod
    def of(matrix: "csr_array") -> "Sparse":
        """From SciPy's compressed rows of any real type."""
        starts, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
        all_ones = (matrix.data[:100] == 1).all() and (matrix.data == 1).all()
        return Sparse(starts, indices, None if all_ones else Extended.of(matrix.data), matrix.shape[1])

    @staticmethod
    def of_table(columns: NDArray[np.int32], values: Extended | None, width: int) -> "Sparse":
        """From (rows, k) columns and values."""
        if values is not None:
            values = Extended(values.hi.ravel(), None if values.lo is None else values.lo.ravel())
        return Sparse(np.arange(len(columns) + 1) * columns.shape[1], columns.ravel(), values, width)

    @staticmethod
    def joined(parts: Sequence["Sparse"]) -> "Sparse":
        """One under another."""
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        values = None
        if any(part.values is not None for part in parts):
            values = stacked([part.entries for part in parts])
        return Sparse(starts, np.concatenate([part.indices for part in parts]), values, parts[0].width)

    @property
    def entries(self) -> Extended:
        """The `values`, written out even if they are all 1."""
        return Extended(np.ones(len(self.indices))) if self.values is None else self.values

    def take(self, rows: slice | Indices) -> "Sparse":
        """Some of the rows. A run of consecutive ones is not copied."""
        first, lengths = self.starts[:-1][rows], self.starts[1:][rows] - self.starts[:-1][rows]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries: slice | Indices
        if isinstance(rows, slice) and rows.step is None and first.size:
            entries = slice(first[0], first[0] + starts[-1])
        else:
            entries = np.repeat(first - starts[:-1], lengths) + np.arange(starts[-1])
        values = None if self.values is None else self.values[entries]
        return Sparse(starts, self.indices[entries], values, self.width)

    def having(self, values: Extended) -> "Sparse":
        return Sparse(self.starts, self.indices, values, self.width)

    def run(self, rows: slice) -> "Sparse":
        """Consecutive rows without a copy. Only the kernel can read them, as `starts` does not begin at 0."""
        return Sparse(self.starts[rows.start : rows.stop + 1], self.indices, self.values, self.width)

    def rounded(self) -> "csr_array":
        """As a SciPy array, without the low parts."""
        from scipy.sparse import csr_array

        values = self.entries.hi
        # SciPy would widen all the indices to the type of the starts.
        starts = self.starts.astype(np.int32) if len(values) < 2**31 else self.starts
        return csr_array((values, self.indices, starts), shape=(len(starts) - 1, self.width))

    def densely(self) -> Extended:
        """As a matrix, with its zeros."""
        lo = None if self.values is None else self.values.lo
        low = None if lo is None else self.having(Extended(lo)).rounded().toarray()
        return Extended(self.rounded().toarray(), low)

    @property
    def entries_per_row(self) -> float:
        """The entries that a product reads for each row."""
        return len(self.indices) / max(len(self.starts) - 1, 1)

    def times(self, matrix: Floats) -> Floats:
        """self @ matrix, in float64."""
        return np.asarray(self.rounded() @ matrix)

    def greatest_product(self, sizes: Floats) -> float:
        """A bound on |s| @ sizes, for every row s."""
        return float((abs(self.rounded()) @ sizes).max())

    def quadratic(self, form: Floats) -> Floats:
        """s' form s for each row s, in float64."""
        found = np.empty(len(self.starts) - 1)
        _kernel.sparse_quadratic(self.arrays, form, found)
        return found

    def sums_by(self, groups: Codes, count: int, factors: Floats) -> Floats:
        """(count, width, m): each group's sum of its rows times each of the (n, m) `factors`, in float64."""
        from scipy.sparse import csc_array

        matrix = self.rounded()
        places = matrix.indices + (groups * np.int64(self.width)).repeat(np.diff(matrix.indptr))
        spread = csc_array((matrix.data, places, matrix.indptr), shape=(count * self.width, len(groups)))
        return np.asarray(spread @ factors).reshape(count, self.width, -1)

    def add_product(self, total: Extended, matrix: Extended) -> None:
        """total += self @ matrix, in extended precision. `total` must have low parts."""

        def add(share: Share) -> None:
            at = part_of(len(total), share)
            arrays = self.starts[at.start : at.stop + 1], *self.arrays[1:]
            _kernel.sparse_multiply(
                arrays, matrix.hi, matrix.lo, total.hi[at], total.low[at], transposed=False
            )

        in_parallel(add, len(self.indices) * matrix.shape[1])

    def add_transposed_product(self, total: Extended, matrix: Extended) -> None:
        """total += self' @ matrix, in extended precision."""
        _kernel.sparse_multiply(self.arrays, matrix.hi, matrix.lo, total.hi, total.lo, transposed=True)

    def add_normal_product(self, total: Floats, vector: Floats, weights: Floats, fitted: Floats) -> None:
        """In one pass in float64: fitted = W (fitted + self @ vector), then total += self' @ fitted."""
        _kernel.sparse_normal(self.arrays, weights, vector, fitted, total, np.empty((self.width, 2)))

    @cached_property
    def arrays(self) -> "_kernel.SparseArrays":
        """As the kernel takes them."""
        parts = (None, None) if self.values is None else (self.values.hi, self.values.lo)
        hi, lo = (None if part is None else np.ascontiguousarray(part) for part in parts)
        return self.starts, np.ascontiguousarray(self.indices), hi, lo, self.width


class Repeated(Sparse):
    """Rows that share their levels, and so their columns. Each is written out only if some step needs that.

    Row i is the row `codes[i]` of the `cells`, which are all of one length. Its entry k is multiplied by the
    row's own value of `numbers[sources[k] − 1]`, unless that source is 0.
    """

    def __init__(self, cells: Sparse, codes: Codes, sources: Codes, numbers: Sequence[Extended] = ()) -> None:
        self.cells, self.codes, self.sources, self.numbers = cells, codes, sources, numbers
        object.__setattr__(self, "width", cells.width)

    @staticmethod
    def of_entries(
        columns: NDArray[np.int32], entries: Sequence[Extended | None], width: int, codes: Codes | None
    ) -> Sparse:
        """From each cell's columns, and each entry's values by row, or None for 1.

        Without `codes`, each row is its own cell, and the result is a plain `Sparse`.
        """
        numbers = list(dict.fromkeys(each for each in entries if each is not None))
        if codes is None:
            return Sparse.of_table(columns, _multipliers(entries, len(columns)) if numbers else None, width)
        sources = np.array([[None, *numbers].index(each) for each in entries], np.int32)
        return Repeated(Sparse.of_table(columns, None, width), codes, sources, numbers)

    def _of_rows(self, entries: NDArray[Any]) -> NDArray[Any]:
        return entries.reshape(-1, len(self.sources)).take(self.codes, axis=0)

    @cached_property
    def _written(self) -> Sparse:
        values = own = self.cells.values
        if own is not None:
            values = Extended(self._of_rows(own.hi), None if own.lo is None else self._of_rows(own.lo))
        if self.numbers:
            numbers = _multipliers([[None, *self.numbers][k] for k in self.sources], len(self.codes))
            values = numbers if values is None else values * numbers
        return Sparse.of_table(self._of_rows(self.cells.indices), values, self.width)

    starts = property(lambda self: self._written.starts)
    indices = property(lambda self: self._written.indices)
    values = property(
        lambda self: self._written.values if self.numbers or self.cells.values is not None else None
    )
    entries_per_row = property(lambda self: 1 + len(self.numbers))

    def take(self, rows: slice | Indices) -> Sparse:
        codes = np.ascontiguousarray(self.codes[rows])
        some = Repeated(self.cells, codes, self.sources, [each[rows] for each in self.numbers])
        return some if len(codes) >= len(self.cells.indices) else some._written

    def _cells_times(self, factors: NDArray[Any]) -> Sparse:
        """The cells, with entry k of each multiplied by factors[k]."""
        own = np.tile(factors.astype(float), len(self.cells.starts) - 1)
        return self.cells.having(Extended(own if self.cells.values is None else own * self.cells.values.hi))

    def times(self, matrix: Floats) -> Floats:
        total = self._cells_times(self.sources == 0).times(matrix).take(self.codes, axis=0)
        for source, number in enumerate(self.numbers, 1):
            part = self._cells_times(self.sources == source).times(matrix).take(self.codes, axis=0)
            total += part * number.hi[:, None]
        return total

    def greatest_product(self, sizes: Floats) -> float:
        most = np.array([1.0, *(np.abs(each.hi).max() for each in self.numbers)])
        return self._cells_times(most[self.sources]).greatest_product(sizes)

    def quadratic(self, form: Floats) -> Floats:
        return super().quadratic(form) if self.numbers else self.cells.quadratic(form).take(self.codes)

    def sums_by(self, groups: Codes, count: int, factors: Floats) -> Floats:
        """The rows of each cell and group are summed first, so that no row is written out."""
        cells = len(self.cells.starts) - 1
        if self.numbers or cells * count > len(groups):
            return super().sums_by(groups, count, factors)
        totals = level_sums([factors], self.codes * count + groups, cells * count).reshape(cells, -1)
        return np.asarray(self.cells.rounded().T @ totals).reshape(self.width, count, -1).swapaxes(0, 1)


def _multipliers(entries: Sequence[Extended | None], size: int) -> Extended:
    return side_by_side([Extended(np.broadcast_to(1.0, size)) if each is None else each for each in entries])


@dataclass(frozen=True)
class Rows:
    """`dense` holds vectors and matrices. Row i has variance σ²/precision[i] and occurs counts[i] times.

    `absorbed` is the leverage that absorbed factors give a row of weight 1, or NaN if that is not known.
    """

    size: int
    dense: tuple[Extended, ...]
    sparse: Sparse | None = None
    outputs: Extended | None = None
    precision: Floats | None = None
    counts: Floats | None = None
    absorbed: Floats | None = None

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """One batch, with its dense columns as one matrix. Nothing is copied if that is so already."""
        dense = [side_by_side(part.dense or [Extended(np.empty((part.size, 0)))]) for part in parts]
        if len(parts) == 1:
            return replace(parts[0], dense=(dense[0],))
        sparse = [part.sparse for part in parts if part.sparse is not None]
        vectors = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("precision", "counts", "absorbed")
            if getattr(parts[0], name) is not None
        }
        return Rows(
            sum(part.size for part in parts),
            (stacked(dense),),
            Sparse.joined(sparse) if sparse else None,
            stacked([part.observed for part in parts]),
            **vectors,
        )

    @property
    def leading(self) -> int:
        """The number of columns before the sparse ones."""
        return 1 + sum(part.hi.shape[1] if part.hi.ndim == 2 else 1 for part in self.dense)

    @property
    def weights(self) -> Floats | None:
        if self.precision is None or self.counts is None:
            return self.counts if self.precision is None else self.precision
        return self.precision * self.counts

    @property
    def relative_sd(self) -> Floats:
        """(size, 1): each row's standard deviation over σ."""
        with np.errstate(divide="ignore"):
            return np.ones((self.size, 1)) if self.precision is None else self.precision[:, None] ** -0.5

    @property
    def observed(self) -> Extended:
        assert self.outputs is not None
        return self.outputs

    def weighted(self, values: Floats) -> Floats:
        """W^½ @ values"""
        weights = self.weights
        return values if weights is None else values * np.sqrt(weights)[:, None]

    def blocks(self) -> list[tuple[Floats, Floats | None]]:
        return [(_CONSTANT, None), *((part.hi, part.lo) for part in self.dense)]

    def columns(self, positions: Indices) -> list[Extended]:
        """The vectors at these positions, with the sparse ones written out."""
        found = [Extended(np.broadcast_to(1.0, self.size))]
        for part in self.dense:
            found += [part] if part.hi.ndim == 1 else [part[:, k] for k in range(part.shape[1])]
        if (sparse := self.sparse) is not None:
            full = Extended(np.zeros((sparse.width, self.size)))
            cells = sparse.indices, np.arange(self.size).repeat(np.diff(sparse.starts))
            full.hi[cells] = 1.0 if sparse.values is None else sparse.values.hi
            if sparse.values is not None and sparse.values.lo is not None:
                full[cells] = sparse.values
            found += [full[k] for k in range(sparse.width)]
        return [found[position] for position in positions]

    def take(self, rows: slice | Indices) -> "Rows":
        return Rows(
            len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows),
            tuple(part[rows] for part in self.dense),
            None if self.sparse is None else self.sparse.take(rows),
            None if self.outputs is None else self.outputs[rows],
            None if self.precision is None else self.precision[rows],
            None if self.counts is None else self.counts[rows],
            None if self.absorbed is None else self.absorbed[rows],
        )

    def pieces(self, width: int, cells: int = 2 * CACHED_CELLS) -> Iterator[tuple[slice, "Rows"]]:
        """Runs of rows short enough that `width` numbers for each stay in the cache."""
        step = max(cells // max(width, 1) // 64, 8) * 64
        for some in runs(self.size, step):
            yield some, self.take(some)

    def times(
        self, matrix: Extended, shift: Floats | None, exact: bool = True, units: Floats | None = None
    ) -> Extended:
        """(rows − shift) @ matrix, as a `product`. Only dense columns may have a shift."""
        leading = self.leading
        units = None if units is None else units[:leading]
        total = product(self.blocks(), self.size, matrix[:leading], shift, exact, units)
        if self.sparse is not None and exact:
            self.sparse.add_product(total, matrix[leading:])
        elif self.sparse is not None:
            total.hi += self.sparse.times(matrix.hi[leading:])
        return total

    def quadratic(self, form: Floats, shift: Floats) -> Floats:
        """z' form z for each row z less the shift, in float64, at the cost of the pairs of its non-zeros."""
        leading = self.leading
        doubled = np.concatenate([form[:leading, :leading], 2 * form[leading:, :leading]])
        products = self.times(Extended(doubled), shift, exact=False).hi
        total = products[:, 0]
        if self.dense:
            total += np.einsum("ij,ij->i", self._shifted(shift), products[:, 1:])
        return total if self.sparse is None else total + self.sparse.quadratic(form[leading:, leading:])

    def _shifted(self, shift: Floats) -> Floats:
        """The dense columns less their shift, rounded."""
        dense = side_by_side(self.dense)
        shifted = dense.hi - shift[1 : self.leading]
        return shifted if dense.lo is None else shifted + dense.lo

    def sums_by(self, groups: Codes, count: int, factors: Floats, shift: Floats) -> Floats:
        """(count, width, m): each group's sum of its rows less the shift, times each of (n, m) `factors`."""
        dense = [np.ones(1), *(self._shifted(shift).T if self.dense else ())]
        sums = [
            level_sums([factors], groups, count, own if k else None)[:, None] for k, own in enumerate(dense)
        ]
        if self.sparse is not None:
            sums.append(self.sparse.sums_by(groups, count, factors))
        return np.concatenate(sums, axis=1)

    def transposed_times(self, matrix: Extended, shift: Floats, quick: bool = False) -> Extended:
        """(rows − shift)' @ matrix. If `quick`, the `product` has the rows' deviations for units."""
        units = None
        if quick:
            units = np.ones(self.size) if self.weights is None else self.weights**-0.5
        products = [matrix.sum()[None]]
        if self.dense:
            dense = side_by_side(self.dense).T
            products.append(product([(dense.hi, dense.lo)], len(dense), matrix, units=units))
        if (shifted := shift[1 : self.leading].nonzero()[0]).size:
            products[1][shifted] = products[1][shifted] - products[0] * shift[1 + shifted, None]
        if self.sparse is not None:
            products.append(Extended.zeros(self.sparse.width, matrix.shape[1]))
            self.sparse.add_transposed_product(products[-1], matrix)
        return stacked(products)
