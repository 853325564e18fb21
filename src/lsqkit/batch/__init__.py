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


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. `locate(i)` names row i for a message: "row 7" or "line 9 of a.csv"."""

    columns: Mapping[str, Column]
    size: int
    locate: Callable[[int], str]
    notes: tuple[str, ...] = ()
    file: str = ""  # the title of the file that the rows come from

    @cached_property
    @np.errstate(all="ignore")
    def totals(self) -> Mapping[str, float]:
        """The sum of each vector of floats. It is finite only if every value is."""
        return {name: float(np.add.reduce(column, 0, float)) for name, column in self.vectors("f")}

    def vectors(self, kinds: str) -> Iterator[tuple[str, NDArray[Any]]]:
        """The columns with one value a row, whose dtype is of one of the `kinds`, with their names."""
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
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, size=len(rows), locate=lambda row: self.locate(int(rows[row])))

    def pieces(self, rows: int) -> Iterator["Batch"]:
        """At least one batch, of at most `rows` rows each."""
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
    """The partitions, read in this thread one after another."""
    return (partition.read() for partition in scan.partitions())
