"""Refuse a row that holds the sums of the others, in any source and at any size.

The main pass only notices that there may be one. A further pass then settles it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Batch
from lsqkit.errors import DataError
from lsqkit.linalg.extended import Floats
from lsqkit.passes.encoder import Encoder

_MOST_COLUMNS = 6
# In a series that doubles, the last value is close to the sum of the rest. A total stands out further.
_OUTSIZE = 2.1
# A total that stands out this far needs no second column to confirm it.
_OBVIOUS = 10
# The cells may be rounded.
_TOLERANCE = 1e-3


def _numbers(batch: Batch) -> list[NDArray[Any]]:
    arrays = [column for column in batch.columns.values() if isinstance(column, np.ndarray)]
    return [column for column in arrays if column.ndim == 1 and column.dtype.kind in "iuf"][:_MOST_COLUMNS]


def ends_stand_out(batch: Batch) -> bool:
    """Whether the first or the last row dwarfs all the others in some column."""
    for column in _numbers(batch) if batch.size else ():
        for end, others in (column[0], column[1:]), (column[-1], column[:-1]):
            # A few rows are nearly always enough to say no.
            parts = (others[:100], others)
            if all(abs(float(end)) > _OUTSIZE * float(np.abs(part).max(initial=0)) for part in parts):
                return True
    return False


def is_total(value: Floats | float, total: Floats | float) -> NDArray[np.bool_]:
    """Whether a value is half of a total that includes it, or a third, as it is among subtotals."""
    error = np.minimum(np.abs(total - 2 * value), np.abs(total - 3 * value))
    return np.asarray(error < _TOLERANCE * np.abs(value))


@dataclass(frozen=True)
class _Outlier:
    """`ratios` compares each of its values with the largest in the rest of its batch."""

    file: str
    place: str
    values: Floats
    ratios: Floats


@dataclass(frozen=True)
class ColumnSums:
    """The sums of the numeric columns in each file, and the rows that stand out."""

    by_file: dict[str, Floats]
    outliers: tuple[_Outlier, ...] = ()

    @staticmethod
    def of(encoder: Encoder, batch: Batch) -> "ColumnSums":
        """A row that is not fitted counts in the sums, but does no harm if it is a total."""
        used = encoder.sample(batch).batch
        sums = {batch.file: np.array([np.nansum(column, dtype=float) for column in _numbers(batch)])}
        if not (used.size and _numbers(used)):
            return ColumnSums(sums)
        values = np.column_stack(_numbers(used)).astype(float)
        sizes, outliers = np.abs(values), []
        for row in np.unique(sizes.argmax(axis=0)):
            with np.errstate(all="ignore"):
                ratios = sizes[row] / np.delete(sizes, row, axis=0).max(axis=0, initial=0)
            if (ratios > _OUTSIZE).any():
                outliers.append(_Outlier(batch.file, used.locate(row), values[row], ratios))
        return ColumnSums(sums, tuple(outliers))

    def __add__(self, other: "ColumnSums") -> "ColumnSums":
        added = {file: self.by_file.get(file, 0) + sums for file, sums in other.by_file.items()}
        return ColumnSums(self.by_file | added, self.outliers + other.outliers)

    def refuse_totals(self) -> None:
        """Raise if a row holds the sums of its own file, or of all the files."""
        overall = np.sum(list(self.by_file.values()), axis=0)
        for outlier in self.outliers:
            for sums in self.by_file[outlier.file], overall:
                ratios = outlier.ratios[is_total(outlier.values, sums)]
                if ratios.max(initial=0) > (_OUTSIZE if len(ratios) > 1 else _OBVIOUS):
                    raise DataError(
                        f"The values at {outlier.place} look like totals of the other rows. Remove that row "
                        "(skip_footer=1 does so at the end of a text file or a sheet), or pass skip_footer=0 "
                        "if it is data."
                    )
