"""The rows that pass from a source to a design: plain NumPy columns, a bounded number at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

# What a model wants of a column: numbers or times, labels, or whatever the column holds.
# In a file, 4 and 4.0 are one "label", but two if they are wanted "verbatim".
Role: TypeAlias = Literal["number", "label", "verbatim", "any"]
LABEL_ROLES = ("label", "verbatim")
# How levels sort: as text, as the numbers that they spell, or as the column's type lists them.
LevelOrder: TypeAlias = Literal["text", "number", "given"]

# A batch of in-memory rows has about this many cells, enough to hide the cost of a task.
BATCH_CELLS = 1 << 22


def level_name(value: object) -> str:
    """The one spelling of a level, so that 4 in one table is 4.0 or "4" in another."""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return str(value)


@dataclass(frozen=True)
class Labels:
    """A categorical column. Code -1 is a gap. Levels are distinct, and some may be unused."""

    codes: NDArray[np.int32]
    levels: tuple[str, ...]
    order: LevelOrder = "text"

    @staticmethod
    def of(values: NDArray[Any]) -> "Labels":
        """Label numbers or times by their values."""
        present = values == values
        distinct, inverse = np.unique(values[present], return_inverse=True)
        codes = np.full(len(values), -1, np.int32)
        codes[present] = inverse
        order: LevelOrder = "number" if values.dtype.kind in "iuf" else "text"
        return Labels(codes, tuple(map(level_name, distinct)), order)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Labels":
        return Labels(self.codes[rows], self.levels, self.order)

    def __len__(self) -> int:
        return len(self.codes)


# Numbers keep their own dtype, with NaN for a gap. Times are datetime64 or timedelta64, with NaT.
Column: TypeAlias = NDArray[Any] | Labels


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. `locate(i)` names row i for a message: "row 7" or "line 9 of a.csv"."""

    columns: Mapping[str, Column]
    size: int
    locate: Callable[[int], str]
    notes: tuple[str, ...] = ()

    def take(self, rows: NDArray[np.intp]) -> "Batch":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Batch(columns, len(rows), lambda row: self.locate(int(rows[row])), self.notes)


class Partition(Protocol):
    """One batch that has not been read yet. It pickles, so any worker can read it."""

    @property
    def size(self) -> int | None:
        """The number of rows, where that is known without reading."""

    def read(self) -> Batch: ...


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
