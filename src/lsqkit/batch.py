"""The rows that pass from a source to a design: plain NumPy columns, a bounded number at a time."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit.keys import (
    Codes,
    KeyIndex,
    Keys,
    as_keys,
    combined_keys,
    example_rows,
    joint_codes,
    keys_of,
    numbered,
    spelt,
)

# What a model wants of a column: numbers or times, labels, or whatever the column holds.
# In a file, 4 and 4.0 are one "label", but two if they are wanted "verbatim".
# A "key" is a label that may have millions of values, so they are never made Python strings.
Role: TypeAlias = Literal["number", "label", "verbatim", "key", "any"]
LABEL_ROLES = ("label", "verbatim", "key")
# How levels sort: as text, as the numbers that they spell, or as the column's type lists them.
# Those of a "time" sort as text.
LevelOrder: TypeAlias = Literal["text", "number", "given", "time"]
_ORDERS: dict[str, LevelOrder] = {"i": "number", "u": "number", "f": "number", "M": "time"}

# A batch of in-memory rows has about this many cells, enough to hide the cost of a task.
BATCH_CELLS = 1 << 22


def joint_roles(wishes: Iterable[tuple[str, Role]]) -> dict[str, Role]:
    """A column that is wanted in two ways is read as whatever it holds."""
    wishes = list(wishes)
    roles = dict(wishes)
    if len(roles) < len(wishes):
        roles |= {name: "any" for name, role in wishes if role != roles[name]}
    return roles


def even_step(rows: int, most: int) -> int:
    """The size of equal batches, of which an even number keeps the cores busy to the end."""
    pieces = -(-rows // most)
    return max(-(-rows // (pieces + pieces % 2 if pieces > 1 else 1)), 1)


def level_name(value: object) -> str:
    """The one spelling of a level, so that 4 in one table is 4.0 or "4" in another."""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return str(value)


@dataclass(frozen=True)
class Labels:
    """A categorical column. Code -1 is a missing value. The values are distinct, and some may be unused."""

    codes: Codes
    values: tuple[str, ...] | Keys
    order: LevelOrder = "text"

    @staticmethod
    def of(column: "Column") -> "Labels":
        """Label any column by its values."""
        if isinstance(column, Labels):
            return column
        if column.dtype.kind in "fMm" and (missing := np.isnan(column)).any():
            return Labels.of(column[~missing]).among(~missing)
        if column.dtype.kind == "f":
            # Keys are compared as bytes, so -0.0 must become 0.0, and a long double lose its padding.
            column = (column.astype(np.float64) if column.itemsize > 8 else column) + 0
        codes, distinct = numbered(column)
        return Labels(codes, as_keys(distinct), _ORDERS.get(column.dtype.kind, "text"))

    @staticmethod
    def combined(columns: "Sequence[Column]") -> "Labels":
        """One label for each combination in use. It is missing if any part is."""
        parts = [Labels.of(column) for column in columns]
        if len(parts) == 1:
            return parts[0]
        if any(part.codes.min(initial=0) < 0 for part in parts):
            present = np.logical_and.reduce([part.codes >= 0 for part in parts])
            return Labels.combined([part[present] for part in parts]).among(present)
        codes = joint_codes([part.codes for part in parts])
        rows = example_rows(codes)
        return Labels(codes, combined_keys([part.keys[part.codes[rows]] for part in parts]))

    @staticmethod
    def joined(parts: "Sequence[Labels]") -> "Labels":
        """One part's rows after another's."""
        first = parts[0]
        if all(part.values is first.values for part in parts):
            return replace(first, codes=np.concatenate([part.codes for part in parts]))
        index = KeyIndex()
        codes = np.concatenate([np.append(index.add(part.keys), np.int32(-1))[part.codes] for part in parts])
        return Labels(codes, tuple(spelt(index.keys)) if first.order == "given" else index.keys, first.order)

    @cached_property
    def keys(self) -> Keys:
        return keys_of(self.values)

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The values as text, which is slow for a column of identifiers."""
        return self.values if isinstance(self.values, tuple) else tuple(spelt(self.values))

    def among(self, present: NDArray[np.bool_]) -> "Labels":
        """These rows where `present` is true, and missing values between them."""
        codes = np.full(len(present), -1, np.int32)
        codes[present] = self.codes
        return replace(self, codes=codes)

    def compact(self) -> "Labels":
        """Without the unused values."""
        index = KeyIndex(np.array([-1]))
        codes = index.add(self.codes) - 1
        used = index.keys[1:]
        values = self.values
        kept = tuple(values[code] for code in used) if isinstance(values, tuple) else values[used]
        return Labels(codes, kept, self.order)

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice of a column of identifiers would otherwise take them all to its worker.
        sent = self.compact() if self.order != "given" and len(self.values) > len(self) else self
        return type(self), (sent.codes, sent.values, sent.order)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Labels":
        return Labels(self.codes[rows], self.values, self.order)

    def __len__(self) -> int:
        return len(self.codes)


# Numbers keep their own dtype, with NaN for a missing value. Times are datetime64 or timedelta64, with NaT.
Column: TypeAlias = NDArray[Any] | Labels


def joined(parts: Sequence[Any]) -> Column:
    return Labels.joined(parts) if isinstance(parts[0], Labels) else np.concatenate(parts)


@dataclass(frozen=True)
class RowNames:
    """Names the rows of a batch for a message."""

    start: int = 0
    within: str = ""

    def __call__(self, row: int) -> str:
        return f"row {self.start + row} of {self.within}" if self.within else f"row {self.start + row}"


class Stacked(NamedTuple):
    """Vectors of float64, as the rows of one matrix."""

    names: tuple[str, ...]
    matrix: NDArray[np.float64]

    @staticmethod
    def suits(rows: int, columns: int) -> bool:
        """Many short columns do, since each step on a column costs as much as copying thousands of rows."""
        return columns >= 24 and rows <= min(6000, 2 * BATCH_CELLS // columns)

    def columns(self) -> dict[str, NDArray[np.float64]]:
        return dict(zip(self.names, self.matrix, strict=True))


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. `locate(i)` names row i for a message: "row 7" or "line 9 of a.csv"."""

    columns: Mapping[str, Column]
    size: int
    locate: Callable[[int], str]
    notes: tuple[str, ...] = ()
    file: str = ""  # the title of the file that the rows come from

    @cached_property
    def _stacked(self) -> Stacked | None:
        if not Stacked.suits(self.size, len(self.columns)):
            return None
        floats = {name: column for name, column in self.vectors("f") if column.itemsize == 8}
        return Stacked(tuple(floats), np.array(list(floats.values()), float)) if floats else None

    def holding(self, stacked: Stacked | None) -> "Batch":
        """Says that these columns of it are stacked already."""
        if stacked:
            vars(self)["_stacked"] = stacked
        return self

    def matrix(self, names: tuple[str, ...]) -> NDArray[np.float64] | None:
        """Those columns side by side, if they are held so."""
        if (stacked := self._stacked) and stacked.names[: len(names)] == names:
            return stacked.matrix[: len(names)].T
        return None

    @cached_property
    @np.errstate(all="ignore")
    def totals(self) -> Mapping[str, float]:
        """The sum of each vector of floats. It is finite only if every value is."""
        totals: dict[str, float] = {}
        if stacked := self._stacked:
            totals.update(zip(stacked.names, stacked.matrix.sum(axis=1).tolist(), strict=True))
        if len(totals) < len(self.columns):
            others = self.vectors("f")
            totals |= {name: float(np.add.reduce(x, 0, float)) for name, x in others if name not in totals}
        return totals

    def vectors(self, kinds: str) -> Iterator[tuple[str, NDArray[Any]]]:
        """The columns with one value a row, of those kinds of dtype, with their names."""
        for name, column in self.columns.items():
            if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in kinds:
                yield name, column

    def read(self) -> "Batch":
        """A batch is a partition that has been read already."""
        return self

    @staticmethod
    def joined(batches: "Sequence[Batch]") -> "Batch":
        """One batch's rows after another's."""
        if len(batches) == 1:
            return batches[0]
        columns = {name: joined([batch.columns[name] for batch in batches]) for name in batches[0].columns}
        starts = np.cumsum([0, *(batch.size for batch in batches)])
        names = [batch.locate for batch in batches]

        def locate(row: int) -> str:
            part = int(np.searchsorted(starts, row, "right")) - 1
            return names[part](row - int(starts[part]))

        notes = tuple(dict.fromkeys(note for batch in batches for note in batch.notes))
        return Batch(columns, int(starts[-1]), locate, notes)

    def take(self, rows: NDArray[np.intp]) -> "Batch":
        stacked = self._stacked and self._stacked._replace(matrix=self._stacked.matrix.take(rows, axis=1))
        held = stacked.columns() if stacked else {}
        columns = {
            name: held[name] if name in held else column[rows] for name, column in self.columns.items()
        }
        taken = replace(self, columns=columns, size=len(rows), locate=lambda row: self.locate(int(rows[row])))
        return taken.holding(stacked)

    def pieces(self, rows: int) -> Iterator["Batch"]:
        """At least one, of at most that many rows each."""
        if self.size <= rows:
            return iter([self])
        return map(self.take, np.split(np.arange(self.size), range(rows, self.size, rows)))

    def having(self, columns: Mapping[str, Column], without: Container[str] = ()) -> "Batch":
        kept = {name: column for name, column in self.columns.items() if name not in without}
        return replace(self, columns={**kept, **columns})


class Partition(Protocol):
    """One batch that has not been read yet. It pickles, so any worker can read it."""

    @property
    def size(self) -> int | None:
        """The number of rows, where that is known without reading."""

    def read(self) -> Batch: ...


class Part(NamedTuple):
    """A partition that `read` reads."""

    read: Callable[[], Batch]
    size: int | None


def read_with(partition: Partition, change: Callable[[Batch], Batch]) -> Part:
    """The same rows, with their columns changed once they are read."""
    return Part(partial(_changed, partition, change), partition.size)


def _changed(partition: Partition, change: Callable[[Batch], Batch]) -> Batch:
    return change(partition.read())


class Scan(Protocol):
    """Chosen columns of a source, which can be passed over any number of times."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What was inferred or skipped."""

    @property
    def count(self) -> int | None:
        """About how many partitions there are, for a progress bar."""

    def partitions(self) -> Iterator[Partition]:
        """The same partitions at each call, in row order."""


def batches_of(scan: Scan) -> Iterator[Batch]:
    """Read here, one after another."""
    return (partition.read() for partition in scan.partitions())
