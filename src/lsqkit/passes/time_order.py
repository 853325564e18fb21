"""Rows in order of time, one unit after another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lsqkit.batch import Batch, Labels
from lsqkit.batch.keys import spelt
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Indices
from lsqkit.passes.calendar import Calendar, Steps, Times, times_of
from lsqkit.passes.row_options import RowOptions


@dataclass(frozen=True)
class Dated:
    """The units and times of some rows. Either is None if its option was not given."""

    size: int
    units: Labels | None
    times: Times | None

    @staticmethod
    def of(batch: Batch, row_options: RowOptions) -> "Dated":
        parts = [*(batch.columns[name] for name in row_options.by), *row_options.labels("unit", batch)]
        units = Labels.combined(parts) if parts else None
        times = None if row_options.time is None else times_of(batch.columns[row_options.time])
        return Dated(batch.size, units, times)

    @staticmethod
    def joined(parts: Sequence["Dated"]) -> "Dated":
        units = [part.units for part in parts if part.units is not None]
        times = [part.times for part in parts if part.times is not None]
        size = sum(part.size for part in parts)
        return Dated(size, Labels.joined(units) if units else None, np.concatenate(times) if times else None)

    def take(self, rows: Indices) -> "Dated":
        units = None if self.units is None else self.units[rows]
        return Dated(len(rows), units, None if self.times is None else self.times[rows])

    def in_order(self, calendar: Calendar | None, apart: int) -> tuple[Indices | None, Steps]:
        """The order of the rows, or None if they have it, and in that order their places on one line.

        The units follow one another on that line, more than `apart` steps apart. Without times, a unit's
        rows keep their order.
        """
        if calendar is None or self.times is None:
            places = np.arange(self.size)
            length = self.size + apart
        else:
            places = calendar.steps_of(self.times)
            length = int(calendar.steps[-1]) + 1 + apart
        if self.units is not None:
            if length * len(self.units.values) >= 2**63:
                raise DataError("The times span too many steps. Number the periods 1, 2, 3 and so on.")
            places += self.units.codes * np.int64(length)

        order = None
        if not (places[1:] > places[:-1]).all():
            order = _sorting(places)
            places = places[order]
            if (repeated := np.flatnonzero(places[1:] == places[:-1])).size:
                raise self.repeated(int(order[repeated[0]]))
        if self.times is None:
            places = np.arange(self.size) + places // length * apart
        return order, places

    def repeated(self, row: int) -> DataError:
        assert self.times is not None
        time = f"{self.times[row]:.15g}" if self.times.dtype.kind == "f" else self.times[row]
        if self.units is None:
            return DataError(f"Two rows have the time {time}. If there are several series, give unit=.")
        (unit,) = spelt(self.units.keys[self.units.codes[row : row + 1]])
        return DataError(f"Two rows have the unit {unit!r} and the time {time}. A pair may occur only once.")


def _sorting(places: Steps) -> Indices:
    import polars as pl

    if (length := int(places.max()) + 1) <= 8 * len(places):
        # With few places left empty, putting each row in its own is quicker than sorting.
        rows = np.full(length, -1)
        rows[places] = np.arange(len(places))
        if len(order := rows[rows >= 0]) == len(places):
            return order
    return pl.Series(places).arg_sort().to_numpy().astype(np.intp)
