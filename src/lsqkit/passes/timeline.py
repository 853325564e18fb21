"""Rows in order of time, one unit after another, with the steps between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch, Column, Labels, joined
from lsqkit.batch.keys import Codes, checksums, example_rows, key_columns, numbered, spelt
from lsqkit.batch.long_numbers import LongNumbers
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Indices, Mask
from lsqkit.passes.calendar import FAR, Calendar, Step, shown
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.times import Times, Whole, times_of
from lsqkit.solvers.stack import sorted_by_code

# About so many rows are enough to show the step within units.
_SAMPLE_ROWS = 1 << 19


@dataclass(frozen=True)
class Dated:
    """The units and times of some rows. Either is None if its option was not given."""

    size: int
    units: Labels | None
    times: Column | None

    @staticmethod
    def of(batch: Batch, row_options: RowOptions) -> "Dated":
        parts = [*(batch.columns[name] for name in row_options.by), *row_options.labels("unit", batch)]
        times = None if row_options.time is None else batch.columns[row_options.time]
        return Dated(batch.size, Labels.combined(parts) if parts else None, times)

    @staticmethod
    def joined(parts: Sequence["Dated"]) -> "Dated":
        units = [part.units for part in parts if part.units is not None]
        times = [part.times for part in parts if part.times is not None]
        size = sum(part.size for part in parts)
        return Dated(size, Labels.joined(units) if units else None, joined(times) if times else None)


@dataclass(frozen=True)
class Timeline:
    """`rows` are in order, and leave out any without a unit or a time. The other arrays follow that order.

    A row has the time calendar.times[ranks]. Two rows of a unit are as many steps apart as their `places`,
    and rows of different units are at least `FAR` apart.
    """

    rows: Indices
    ranks: Codes
    places: Whole
    units: Labels | None
    calendar: Calendar
    step: Step

    @staticmethod
    def of(dated: Dated, step: Step | None) -> "Timeline":
        """Without times, each unit's rows follow each other in their own order."""
        if dated.times is None:
            times, step = np.arange(dated.size), Step("own", given=True)
        else:
            times = times_of(dated.times)
        codes = None if dated.units is None else dated.units.codes
        distinct, rows, ranks = in_order(times, codes)
        follows = np.ones(max(len(rows) - 1, 0), bool) if codes is None else np.diff(codes[rows]) == 0
        advances = follows & (ranks[1:] > ranks[:-1])
        calendar = Calendar(distinct, ranks[:-1][advances], ranks[1:][advances])
        step = calendar.settled(step)
        gaps = np.where(follows, 0, FAR)
        gaps[advances] = calendar.steps(step)
        return Timeline(rows, ranks, np.append(0, gaps.cumsum())[: len(rows)], dated.units, calendar, step)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.calendar.notes(self.step, self.calendar.steps(self.step))

    @property
    def is_sorted(self) -> bool:
        return bool((self.rows[1:] > self.rows[:-1]).all())

    def earlier_rows(self, lag: int, size: int) -> Indices:
        """For each of `size` rows, the row of the same unit that many steps earlier, or −1."""
        found = np.full(size, -1)
        if len(self.rows) and abs(lag) < FAR:
            at = np.searchsorted(self.places[:-1], self.places - lag)
            found[self.rows] = np.where(self.places[at] == self.places - lag, self.rows[at], -1)
        return found

    def among(self, chosen: Mask) -> "Timeline":
        """Of the chosen rows alone, which are numbered afresh. The others leave holes."""
        if chosen.all():
            return self
        kept = chosen[self.rows]
        rows, units = (chosen.cumsum() - 1)[self.rows[kept]], self.units and self.units[chosen]
        return replace(self, rows=rows, ranks=self.ranks[kept], places=self.places[kept], units=units)

    def refuse_ties(self) -> None:
        if not (tied := np.flatnonzero(self.places[1:] == self.places[:-1])).size:
            return
        first, second = map(shown, self.calendar.times[self.ranks[tied[0] : tied[0] + 2]])
        time = f"the time {first}" if first == second else f"the times {first} and {second}, within one step"
        if self.units is None:
            raise DataError(f"Two rows have {time}. If there are several series, give unit=.")
        (unit,) = spelt(self.units.keys[self.units.codes[self.rows[tied[:1]]]])
        raise DataError(f"Two rows have the unit {unit!r} and {time}. A pair may occur only once.")


def in_order(times: Times, units: Codes | None) -> tuple[Times, Indices, Codes]:
    """The distinct times; the rows that have a unit and a time, sorted by both; and their times' ranks."""
    if isinstance(times, LongNumbers):
        present, ranks = ~np.isnan(times), np.full(len(times), -1, np.int32)
        distinct, ranks[present] = _ranked(_exactly(times)[present])
    elif not np.isnan(times[:1]).any() and (times[1:] > times[:-1]).all():
        distinct, ranks = times, np.arange(len(times), dtype=np.int32)
    else:
        distinct, ranks = _ranked(times)
    if distinct.dtype.kind == "f" and float(np.abs(distinct).max(initial=0)) > 1e100:
        raise DataError("time= must be finite, and less than 1e100 in size.")
    rows = np.arange(len(times))
    keys = [ranks] if units is None else [ranks, units]
    line = ranks if units is None else units * np.int64(len(distinct)) + ranks
    if min(key.min(initial=0) for key in keys) >= 0 and (line[1:] >= line[:-1]).all():
        return distinct, rows, ranks
    for key in keys:
        # The sort is stable, and puts the missing values first.
        begin, _, order = sorted_by_code(key[rows] + 1, int(key.max()) + 3)
        rows = rows[order[begin[1] :]]
    return distinct, rows, ranks[rows]


def _exactly(times: Times) -> Times:
    """Integers past 2⁵³ are held as two floats if some are missing."""
    return np.asarray(times.whole()) if isinstance(times, LongNumbers) else times


def _ranked(times: Times) -> tuple[Times, Codes]:
    """The distinct times in order, and the rank of each time among them, or −1 if it is missing."""
    if times.dtype.kind in "fb":
        times = times.astype(np.float64) + 0.0
    is_whole = times.dtype.kind in "iu"
    codes, keys = numbered(times if is_whole else times.view(np.int64))
    distinct = keys if is_whole else keys.view(times.dtype)
    known = np.flatnonzero(~np.isnan(distinct))
    order = known[np.argsort((distinct if times.dtype.kind == "f" else keys)[known])]
    ranks = np.full(len(distinct), -1, np.int32)
    ranks[order] = np.arange(len(order))
    return distinct[order], ranks[codes]


def timeline_of(dataset: Dataset, rows: int) -> Timeline:
    """Of the `rows` that the fit uses. The rows that it drops still help to show the step."""
    row_options = dataset.encoder.row_options
    if row_options.time is None:
        dataset.passes.check_order("Without time=, the rows are taken in their own order")
        if row_options.unit is None:
            return Timeline.of(Dated(rows, None, None), None)
    parts = list(dataset.passes.map(partial(_dated, dataset.encoder), "Reading the times"))
    timeline = Timeline.of(Dated.joined([dated for dated, _ in parts]), row_options.step)
    return timeline.among(np.concatenate([used for _, used in parts]))


def _dated(encoder: Encoder, batch: Batch) -> tuple[Dated, Mask]:
    sample = encoder.sample(batch)
    if encoder.row_options.time is None or sample.kept is None:
        return Dated.of(sample.batch, encoder.row_options), np.ones(sample.batch.size, bool)
    return Dated.of(batch, encoder.row_options), np.bincount(sample.kept, minlength=batch.size) > 0


def calendar_of(dataset: Dataset, rows: int) -> tuple[Calendar, Step, list[Indices]]:
    """One calendar for all the units, without holding every one of the fit's `rows`.

    With its step come, for each batch, the ranks of its `time_codes`.
    """
    row_options = dataset.encoder.row_options
    task = partial(_sampled, row_options, -(-rows // _SAMPLE_ROWS))
    parts, sizes = zip(*dataset.passes.map(task, "Reading the times"), strict=True)
    dated = Dated.joined(parts)
    assert dated.times is not None
    times = times_of(dated.times)
    timeline = Timeline.of(replace(dated, times=times), row_options.step)
    starts = np.cumsum([0, *(part.size for part in parts)])
    ranks = [
        np.searchsorted(timeline.calendar.times, _exactly(times[k : k + n]))
        for k, n in zip(starts, sizes, strict=False)
    ]
    return timeline.calendar, Step("distinct") if timeline.step.kind == "own" else timeline.step, ranks


def time_codes(batch: Batch, row_options: RowOptions) -> Codes:
    """0, 1, 2… for the times in a batch."""
    column = batch.columns[row_options.time or ""]
    column = Labels.of(column) if isinstance(column, LongNumbers) else column
    return numbered(column.codes if isinstance(column, Labels) else column.view(f"i{column.itemsize}"))[0]


def _sampled(row_options: RowOptions, stride: int, batch: Batch) -> tuple[Dated, int]:
    """A row without a unit for each time, and how many those are. Then the rows of one unit in `stride`."""
    dated, rows = Dated.of(batch, row_options), example_rows(time_codes(batch, row_options))
    assert dated.times is not None
    count, units = len(rows), dated.units and dated.units.compact()
    if units is not None:
        chosen = checksums(key_columns(units.keys)[-1]) % stride == 0
        rows = np.append(rows, np.flatnonzero(np.append(chosen, False)[units.codes]))
        units = units[rows[count:]].among(np.arange(len(rows)) >= count)
    return Dated(len(rows), units, dated.times[rows]), count
