"""The rows that pass from a source to a design: plain NumPy columns, a bounded number at a time."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch.labels import Column as Column
from lsqkit.batch.labels import LabelIndex as LabelIndex
from lsqkit.batch.labels import Labels as Labels
from lsqkit.batch.labels import joined as joined
from lsqkit.batch.labels import taken as taken
from lsqkit.batch.spelling import level_name as level_name

# What a model wants of a column: numbers or times, labels, or whatever the column holds.
# In a file, 4 and 4.0 are one "label", but two if they are wanted "verbatim".
# A "key" is a label that may have millions of values, so they are never made Python strings.
Role: TypeAlias = Literal["number", "label", "verbatim", "key", "any"]
LABEL_ROLES = ("label", "verbatim", "key")

# A batch of in-memory rows has about this many cells, enough to hide the cost of a task.
BATCH_CELLS = 1 << 22


def joint_roles(wishes: Iterable[tuple[str, Role]]) -> dict[str, Role]:
    """A column that is wanted in two ways is read as whatever it holds."""
    wishes = list(wishes)
    roles = dict(wishes)
    if len(roles) < len(wishes):
        roles |= {name: "any" for name, role in wishes if role != roles[name]}
    return roles


def is_floats(column: object) -> bool:
    """Whether this is a vector of float64 and nothing more."""
    return type(column) is np.ndarray and column.dtype == np.float64 and column.ndim == 1


def even_step(rows: int, most: int) -> int:
    """The size of equal batches, of which an even number keeps the cores busy to the end."""
    pieces = -(-rows // most)
    return max(-(-rows // (pieces + pieces % 2 if pieces > 1 else 1)), 1)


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
        floats = {name: column for name, column in self.vectors("f") if is_floats(column)}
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
