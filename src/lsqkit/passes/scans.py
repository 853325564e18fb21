"""Scans over arrays in memory, and wrappers that add to the scan of a file or table."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from lsqkit import batch as batches
from lsqkit.batch import Batch, Column, Labels, Part, Partition, RowNames, Scan, batches_of, read_with
from lsqkit.errors import OptionError

if TYPE_CHECKING:
    from lsqkit.data.store import Store


@dataclass(frozen=True)
class ArrayScan:
    """Slices of arrays of one length, among them a matrix "X"."""

    columns: Mapping[str, Any]
    notes: tuple[str, ...] = ()

    @property
    def _starts(self) -> range:
        matrix = self.columns["X"]
        rows, width = matrix.shape
        # Other types are converted a batch at a time, so their batches are smaller.
        cells = batches.BATCH_CELLS // (1 if matrix.dtype == np.float64 else 4)
        per_row = width if isinstance(matrix, np.ndarray) else matrix.nnz // max(rows, 1)
        # A batch holds several times as many values as its sums do.
        most = max(cells // (per_row + 2), 8 * width**2 // max(per_row, 1), 1)
        return range(0, rows, batches.even_step(rows, most))

    @property
    def count(self) -> int:
        return len(self._starts)

    def partitions(self) -> Iterator[Partition]:
        starts = self._starts
        for start in starts:
            columns = self.columns
            if len(starts) > 1:  # Slicing copies a sparse matrix.
                columns = {name: column[start : start + starts.step] for name, column in columns.items()}
            yield Batch(columns, min(starts.step, starts.stop - start), RowNames(start))


@dataclass(frozen=True)
class Wrapper:
    """A scan that changes the partitions of another."""

    scan: Scan

    @property
    def notes(self) -> tuple[str, ...]:
        return self.scan.notes

    @property
    def count(self) -> int | None:
        return self.scan.count

    def keep(self) -> None:
        keep_batches(self.scan)


def keep_batches(scan: Scan) -> None:
    """Say that more than one pass is to come, so that a scan which can keep its batches does so."""
    if hasattr(scan, "keep"):
        scan.keep()


@dataclass(frozen=True)
class Changed(Wrapper):
    """The same rows, with their columns changed once they are read."""

    change: Callable[[Batch], Batch]

    def partitions(self) -> Iterator[Partition]:
        return (read_with(partition, self.change) for partition in self.scan.partitions())


class Remembered(Wrapper):
    """Keeps the first batch, so that small data is read once however many passes there are.

    If told to `keep`, it does the same with later batches that were parsed from text or have labels. Binary
    numbers alone are decoded in less time than keeping them would take.
    """

    def __init__(self, scan: Scan, is_in_memory: bool) -> None:
        super().__init__(scan)
        self._is_in_memory = is_in_memory
        # The first pass goes on from the first batch, since a gzipped file must be decoded to get past it.
        self._begun: list[Iterator[Partition]] = []
        self._kept: dict[int, Partition] = {}
        self._keeps = False
        self._last: int | None = None

    def keep(self) -> None:
        self._keeps = not self._is_in_memory

    @cached_property
    def _head(self) -> list[Partition]:
        self._begun.append(partitions := self.scan.partitions())
        return [partition.read() for partition in islice(partitions, 1)]

    def partitions(self) -> Iterator[Partition]:
        yield from self._head
        if len(self._kept) == self._last:
            yield from (self._kept[number] for number in sorted(self._kept))
            return
        number = 0
        rest = self._begun.pop() if self._begun else islice(self.scan.partitions(), 1, None)
        for number, partition in enumerate(rest, 1):
            if self._keeps:
                read = partial(self._read, self._store, partition, number)
                yield self._kept.get(number) or Part(read, partition.size)
            else:
                yield partition
        self._last = number

    @cached_property
    def _store(self) -> "Store":
        from lsqkit.data.store import Store

        return Store()

    def _read(self, store: "Store", partition: Partition, number: int) -> Batch:
        batch = partition.read()
        was_slow = partition.size is None or any(isinstance(each, Labels) for each in batch.columns.values())
        if was_slow and store.has_room():
            # A batch's own `locate` may hold all of its text.
            load = store.add(replace(batch, locate=str), batch.size * len(batch.columns))
            self._kept[number] = Part(partial(_located, load, self.scan, number), partition.size)
        return batch


def _located(load: Callable[[], Batch], scan: Scan, number: int) -> Batch:
    def locate(row: int) -> str:
        return next(islice(scan.partitions(), number, None)).read().locate(row)

    return replace(load(), locate=locate)


@dataclass(frozen=True)
class Sliced(Wrapper):
    """Reads each batch here and hands it out `rows` at a time, for tasks whose results dwarf their input."""

    rows: int

    @property
    def count(self) -> int | None:
        first = next(self.scan.partitions(), None)
        size = 0 if first is None else first.read().size
        return self.scan.count and self.scan.count * max(-(-size // self.rows), 1)

    def partitions(self) -> Iterator[Partition]:
        return (piece for batch in batches_of(self.scan) for piece in batch.pieces(self.rows))


@dataclass(frozen=True)
class WithArrays(Wrapper):
    """Adds columns given as arrays. Partitions of unknown length are counted here, once, to line up."""

    arrays: Mapping[str, Column]
    sizes: list[int] = field(default_factory=list)
    without: Collection[str] = ()
    own_notes: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        return self.scan.notes + self.own_notes

    def partitions(self) -> Iterator[Partition]:
        start = 0
        for index, partition in enumerate(self.scan.partitions()):
            if index == len(self.sizes):
                self.sizes.append(partition.read().size if partition.size is None else partition.size)
            end = start + self.sizes[index]
            if all(len(array) >= end for array in self.arrays.values()):
                columns = {name: array[start:end] for name, array in self.arrays.items()}
                part = read_with(partition, partial(Batch.having, columns=columns, without=self.without))
                yield Part(part.read, end - start)
            start = end
        check_lengths(self.arrays, start)


def check_lengths(arrays: Mapping[str, Column], rows: int) -> None:
    for name, array in arrays.items():
        if len(array) != rows:
            raise OptionError(f"{name} has {len(array):,} values, but the data has {rows:,} rows.")
