"""Which rows each window covers, and how old they are."""

import datetime as dt
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import Batch
from lsqkit.errors import DataError, OptionError
from lsqkit.many import look_ahead
from lsqkit.many.group_keys import labels_of
from lsqkit.numerics.extended import Extended, Indices
from lsqkit.options.values import is_number
from lsqkit.passes.calendar import Calendar, Step, shown
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.timeline import in_order
from lsqkit.passes.times import DAY, Duration, Times, instants, times_of

# A number of rows, or a length of time.
Length: TypeAlias = float | str | dt.timedelta | np.timedelta64 | None
_MONTH_IN_DAYS = 365.2425 / 12


@dataclass(frozen=True)
class Windows:
    """`batch` has the rows by group and time. `order` gives their places in the data, unless they came so.

    Each row's group starts at `first`. Its window is [begin, end), and forecasts the rows [end, beyond).
    `clock` counts half-lives.
    """

    batch: Batch
    order: Indices | None
    first: Indices
    begin: Indices
    end: Indices
    beyond: Indices
    clock: Extended | None


def length_of(name: str, length: Any, time: Any) -> Duration | float | None:
    """A window's number of rows is an int."""
    if duration := Duration.of(name, length):
        if time is None:
            raise OptionError(f"{name}={length!r} is a duration, so it needs time=.")
        if name == "half_life" and duration.months:
            raise OptionError(f"half_life={length!r} varies in length. Give it in days.")
        return duration
    if length is None:
        return None
    if not (is_number(length) and 0 < length < np.inf) or (name == "window" and length % 1):
        raise OptionError(f'{name}= must be a number of rows or a duration such as "30d", not {length!r}.')
    # No count of rows reaches the upper bound, and below the lower one only the newest row has any weight.
    length = min(max(length, 1e-9), 2**62)
    return int(length) if name == "window" else float(length)


def windows_of(
    batch: Batch, row_options: RowOptions, window: Duration | float | None, half_life: Duration | float | None
) -> Windows:
    """A row without a time or a key, or outside the subset, is left out."""
    times = np.arange(batch.size) if row_options.time is None else times_of(batch.columns[row_options.time])
    groups = labels_of(batch, row_options.by).codes if row_options.by or row_options.subset else None
    times, rows, ranks = in_order(times, groups)
    order = None if len(rows) == batch.size and (rows[1:] > rows[:-1]).all() else rows
    batch = batch if order is None else batch.take(order)

    starts = np.zeros(1, np.intp) if groups is None else _changes(groups[rows])
    first, end = starts.repeat(np.diff(starts, append=batch.size)), np.arange(1, batch.size + 1)
    if row_options.time is None or len(moments := _changes(first, ranks)) == batch.size:
        beyond = end + 1
    elif is_number(window) or is_number(half_life):
        tied = times[ranks[moments[np.diff(moments, append=batch.size).argmax()]]]
        raise DataError(
            f"Two rows have the time {shown(tied)}, so they have no order to be counted in. "
            "Give by= if there are several series, or else a duration."
        )
    else:
        # Rows at one time share a window, and the last of them forecasts those at the next.
        ends = np.append(moments[1:], batch.size)
        end = ends.repeat(ends - moments)
        beyond = end.copy()
        beyond[ends[:-1] - 1] = ends[1:]
    beyond[starts - 1] = end[starts - 1]

    begin, clock = first, None
    if isinstance(window, Duration):
        earliest = _earliest(_measured("window", window, times, row_options.step), window, ranks, first)
        # The groups follow one another on one line of ranks.
        line = first * (len(times) + 1)
        begin = np.searchsorted(line + ranks, line + earliest)
    elif window is not None:
        begin = np.maximum(first, end - int(window))
    if isinstance(half_life, Duration):
        own = _measured("half_life", half_life, times, row_options.step)
        ticks = half_life.count or half_life.nanoseconds / _nanoseconds(own)
        clock = Extended.of(own if half_life.count else own.view(np.int64))[ranks] / float(ticks)
    elif half_life is not None:
        clock = Extended.of(np.arange(batch.size)) / half_life
    return Windows(batch, order, first, begin, end, beyond, clock)


def _changes(*columns: NDArray[Any]) -> Indices:
    """Where each run of equal rows begins."""
    return np.flatnonzero(np.append(True, np.logical_or.reduce([each[1:] != each[:-1] for each in columns])))


def _measured(name: str, length: Duration, times: Times, step: Step | None) -> Times:
    """The distinct times as numbers for a length such as "30i", and otherwise as instants.

    Numbers in a code such as yyyymm are dates, and "30i" counts the code's own periods.
    """
    if times.dtype.kind in "mM":
        if length.count:
            raise OptionError(
                f'{name}= must be a duration such as "30d", "12h" or "1mo", as time= holds dates.'
            )
        return instants(times)
    calendar, is_plain = Calendar.of(times), step is not None and step.given and step.kind == "number"

    def counts(own: Calendar) -> Times:
        is_coded = not is_plain and own.settled(None).kind != "number"
        dates = own.read_as(own.code(step)) if is_coded else None
        return own.times if dates is None or dates is own else dates.times.view(np.int64)

    if length.count:
        look_ahead.check_step(calendar, lambda own: np.diff(counts(own)))
        return counts(calendar)
    if is_plain or (dates := calendar.read_as(calendar.code(step))) is calendar or dates is None:
        raise OptionError(f'{name}= must be a duration such as "30i", as time= holds numbers.')
    return instants(dates.times)


def _nanoseconds(times: Times) -> int:
    """In one tick of these instants."""
    return 1 if times.dtype == "M8[ns]" else 1000


def _earliest(times: Times, window: Duration, ranks: NDArray[np.int32], first: Indices) -> Indices:
    """For each row, the rank of the earliest of the distinct times that its window covers."""
    if times.dtype.kind == "f":
        earliest = np.searchsorted(times, times.astype(float) - float(window.count), "right")
        return np.asarray(np.minimum(earliest[ranks], ranks), np.intp)
    tick = 1 if window.count else _nanoseconds(times)
    ticks = times if window.count else times.view(np.int64)
    # Unsigned, so that neither the times' span nor a window cut down to it can overflow.
    elapsed = ticks.astype(np.uint64) - ticks[:1].astype(np.uint64)
    span = int(elapsed[-1])
    reach = np.full(len(times), min(window.count or -(-window.nanoseconds // tick), span + 1), np.uint64)
    if window.months:
        months = min(window.months, span * tick // (28 * DAY) + 2)
        coarse = times.astype("M8[us]")
        back = coarse - pl.Series(coarse).dt.offset_by(f"-{months}mo").to_numpy()
        reach += back.astype(np.uint64) * np.uint64(1000 // tick)
    reach, now = reach[ranks], elapsed[ranks]
    if not window.count and not window.nanoseconds % DAY:
        # Month ends drift by days, and midnights by an hour of daylight saving. Where a series has so far
        # kept to whole months or days, a window of those must not catch one time too many.
        unit, drift = (_MONTH_IN_DAYS, 5) if window.months and not window.nanoseconds else (1, 1.01 / 24)
        apart = np.diff(now.astype(float), prepend=0) * (tick / DAY)
        uneven = (np.abs(apart - (apart / unit).round().clip(1) * unit) > drift) & (apart != 0)
        broken = uneven.cumsum()
        reach -= np.where(broken == broken[first], np.minimum(reach - 1, np.uint64(unit / 2 * DAY / tick)), 0)
    return np.where(reach > now, 0, np.searchsorted(elapsed, now - reach, "right"))
