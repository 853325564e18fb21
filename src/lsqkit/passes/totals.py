"""Refuse a row that holds the sums of the others, in any source and at any size.

The main pass only notices that there may be one. A further pass then settles it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Batch
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Floats
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes

_MOST_COLUMNS = 6
# In a series that doubles, the last value is close to the sum of the rest. A total stands out further.
_OUTSIZE = 2.1
# A total that stands out this far needs no second column to confirm it.
_OBVIOUS = 10
# The cells may be rounded.
_TOLERANCE = 1e-3


def _numbers(batch: Batch) -> list[NDArray[Any]]:
    return [column for _, column in islice(batch.vectors("iuf"), _MOST_COLUMNS)]


def ends_stand_out(batch: Batch) -> bool:
    """Whether the first or the last row dwarfs all the others in some column."""
    for column in _numbers(batch) if batch.size else ():
        for end, others in (column[0], column[1:]), (column[-1], column[:-1]):
            # A few rows are nearly always enough to say no.
            parts = (others[:100], others)
            if all(abs(float(end)) > _OUTSIZE * float(np.abs(part).max(initial=0)) for part in parts):
                return True
    return False


@np.errstate(over="ignore", invalid="ignore")
def is_total(
    value: Floats | float, total: Floats | float, parts: Sequence[int] = (2, 3)
) -> NDArray[np.bool_]:
    """Whether a value is half of a total that includes it, or a third, as it is among subtotals."""
    error = np.min([np.abs(total - each * value) for each in parts], axis=0)
    return np.asarray(error < _TOLERANCE * np.abs(value))


class _Row(NamedTuple):
    file: str
    number: int  # among the fitted rows of its batch
    values: Floats


class _Summary(NamedTuple):
    """Each column's sum, and the sizes of its two largest values, the second of them first."""

    sums: Floats
    largest: Floats

    def merged(self, other: "_Summary") -> "_Summary":
        return _Summary(self.sums + other.sums, _two_largest(np.vstack([self.largest, other.largest])))


def _values(batch: Batch) -> Floats:
    columns = _numbers(batch)
    return np.array(columns, float).reshape(len(columns), batch.size).T


def _two_largest(sizes: Floats) -> Floats:
    return np.partition(np.pad(sizes, ((2, 0), (0, 0))), -2, axis=0)[-2:]


@dataclass(frozen=True)
class _ColumnSums:
    """The numeric columns of each file, and the rows that stand out in their batches."""

    by_file: dict[str, _Summary]
    outliers: tuple[_Row, ...]

    @staticmethod
    def of(encoder: Encoder, batch: Batch) -> "_ColumnSums":
        """A row that is not fitted counts in the sums, but does no harm if it is a total."""
        sums = np.array([np.nansum(column, dtype=float) for column in _numbers(batch)])
        values = _values(encoder.sample(batch).batch)
        largest = _two_largest(np.abs(values))
        rows = np.flatnonzero((np.abs(values) > _OUTSIZE * largest[0]).any(axis=1))
        outliers = tuple(_Row(batch.file, row, values[row]) for row in rows.tolist())
        return _ColumnSums({batch.file: _Summary(sums, largest)}, outliers)

    def __add__(self, other: "_ColumnSums") -> "_ColumnSums":
        shared = self.by_file.keys() & other.by_file.keys()
        merged = {file: self.by_file[file].merged(other.by_file[file]) for file in shared}
        return _ColumnSums(self.by_file | other.by_file | merged, self.outliers + other.outliers)

    def total_row(self) -> _Row | None:
        """A row that holds the sums of its own file, or of all the files."""
        overall = reduce(_Summary.merged, self.by_file.values())
        for row in self.outliers:
            for (sums, largest), parts in product([self.by_file[row.file], overall], [2, 3]):
                # A dummy with two or three ones would match in each of their rows.
                matches = is_total(row.values, sums, [parts]) & ((row.values != 1) | (largest[0] != 1))
                margin = _OUTSIZE if matches.sum() > 1 else _OBVIOUS
                if (matches & (np.abs(row.values) > margin * largest[0])).any():
                    return row
        return None


def refuse_totals(encoder: Encoder, passes: Passes) -> None:
    sums = passes.reduce(partial(_ColumnSums.of, encoder), "Looking for totals")
    if sums and (row := sums.total_row()):
        # To name a line is to read the file up to it, so only the row that is refused gets a name.
        places = passes.map(partial(_place, encoder, row), "Looking for totals")
        raise DataError(
            f"The values at {next(filter(None, places))} look like totals of the other rows. Remove that row "
            "(skip_footer=1 does so at the end of a text file or a sheet), or pass skip_footer=0 "
            "if it is data."
        )


def _place(encoder: Encoder, row: _Row, batch: Batch) -> str | None:
    used = encoder.sample(batch).batch
    is_here = batch.file == row.file and row.number < used.size
    if is_here and np.array_equal(_values(used)[row.number], row.values, equal_nan=True):
        return used.locate(row.number)
    return None
