"""Which rows each window covers, and how old they are."""

import datetime as dt
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import Batch
from lsqkit.batch.keys import Codes
from lsqkit.errors import DataError, OptionError
from lsqkit.many.group_keys import labels_of
from lsqkit.numerics.extended import Extended, Indices
from lsqkit.options.values import is_number
from lsqkit.passes.calendar import Times, distinct_times, times_of
from lsqkit.passes.row_options import RowOptions
from lsqkit.solvers.stack import sorted_by_code

# A number of rows, or a length of time.
Length: TypeAlias = float | str | dt.timedelta | None


@dataclass(frozen=True)
class Windows:
    """`batch` has the rows by group and time. `order` gives their places in the data, unless they came so.

    Each row has a window, [begin, end), which forecasts the rows [end, beyond). `clock` counts half-lives.
    """

    batch: Batch
    order: Indices | None
    begin: Indices
    end: Indices
    beyond: Indices
    clock: Extended | None


def check_length(name: str, length: Any, time: Any) -> None:
    if isinstance(length, str | dt.timedelta):
        if time is None:
            raise OptionError(f"{name}={length!r} is a duration, so it needs time=.")
    elif length is not None:
        whole = name == "window"
        if not (is_number(length) and 0 < length < np.inf) or (whole and length % 1):
            raise OptionError(
                f'{name}= must be a number of rows or a duration such as "30d", not {length!r}.'
            )


def windows_of(batch: Batch, row_options: RowOptions, window: Length, half_life: Length) -> Windows:
    """A row without a time or a key, or outside the subset, is left out."""
    times = None if row_options.time is None else times_of(batch.columns[row_options.time])
    groups = labels_of(batch, row_options.by).codes if row_options.by or row_options.subset else None
    order = _order(times, groups)
    if order is not None:
        batch = batch.take(order)
        times, groups = (None if each is None else each[order] for each in (times, groups))

    starts = np.zeros(1, np.intp) if groups is None else _changes(groups)
    first, end = starts.repeat(np.diff(starts, append=batch.size)), np.arange(1, batch.size + 1)
    if times is None or len(moments := _changes(first, times)) == batch.size:
        beyond = end + 1
    elif is_number(window) or is_number(half_life):
        tied = times[moments[np.diff(moments, append=batch.size).argmax()]]
        raise DataError(
            f"Two rows have the time {tied}, so they have no order to be counted in. "
            "Give by= if there are several series, or else a duration."
        )
    else:
        # Rows at one time share a window, and the last of them forecasts those at the next.
        ends = np.append(moments[1:], batch.size)
        end = ends.repeat(ends - moments)
        beyond = end.copy()
        beyond[ends[:-1] - 1] = ends[1:]
    beyond[starts - 1] = end[starts - 1]

    begin = first
    if isinstance(window, str | dt.timedelta):
        assert times is not None
        begin = _first_after(_earlier("window", times, window), times, first)
    elif window is not None:
        begin = np.maximum(first, end - int(min(window, batch.size)))
    return Windows(batch, order, begin, end, beyond, _clock(batch.size, times, half_life))


def _changes(*columns: NDArray[Any]) -> Indices:
    """Where each run of equal rows begins."""
    return np.flatnonzero(np.append(True, np.logical_or.reduce([each[1:] != each[:-1] for each in columns])))


def _order(times: Times | None, groups: Codes | None) -> Indices | None:
    order = None
    if times is not None and (np.isnan(times[:1]).any() or not (times[1:] >= times[:-1]).all()):
        known = np.flatnonzero(~np.isnan(times))
        comparable = times[known].view(np.int64) if times.dtype.kind in "mM" else times[known]
        order = known[np.argsort(comparable)]
    if groups is not None:
        codes = (groups if order is None else groups[order]) + 1
        begin, _, by_group = sorted_by_code(codes, groups.max(initial=0) + 2)
        order = by_group[begin[1] :] if order is None else order[by_group[begin[1] :]]
    return order


def _earlier(name: str, times: Times, length: str | dt.timedelta) -> Times:
    """Each time less a duration. That of numbers is written as "30i"."""
    text = length if isinstance(length, str) else f"{length // dt.timedelta(microseconds=1)}us"
    example = '"30d", "12h" or "1mo"' if times.dtype.kind in "mM" else '"30i", as time= holds numbers'
    refusal = OptionError(f"{name}= must be a duration such as {example}, not {length!r}.")
    if (times.dtype.kind in "mM") == text.endswith("i"):
        raise refusal
    try:
        if times.dtype.kind in "mM":
            earlier = pl.Series(_instants(times)).dt.offset_by(f"-{text}").to_numpy()
        else:
            earlier = times.astype(np.promote_types(times.dtype, np.int64)) - int(text[:-1])
    except (ValueError, pl.exceptions.PolarsError):
        raise refusal from None
    if not (earlier < _instants(times)).all():
        raise OptionError(f"{name}= must be longer than 0, not {length!r}.")
    return earlier


def _instants(times: Times) -> Times:
    """Dates and durations as instants, in a unit that polars has."""
    if times.dtype.kind not in "mM":
        return times
    instants = times + np.datetime64(0, "us") if times.dtype.kind == "m" else times
    return instants.astype(np.promote_types(instants.dtype, "M8[us]"), copy=False)


def _first_after(limits: Times, times: Times, first: Indices) -> Indices:
    """For each row, the first of its group whose time is past its limit."""
    times = _instants(times)
    if times.dtype.kind == "M":
        times, limits = times.view(np.int64), limits.view(np.int64)
    if not first.any():
        return np.searchsorted(times, limits, "right")
    # The groups follow one another on one line of ranks.
    distinct = distinct_times(times)
    line = first * (len(distinct) + 1)
    places = line + np.searchsorted(distinct, times)
    return np.searchsorted(places, line + np.searchsorted(distinct, limits, "right"))


def _clock(size: int, times: Times | None, half_life: Length) -> Extended | None:
    if not isinstance(half_life, str | dt.timedelta):
        return None if half_life is None else Extended.of(np.arange(size)) / float(half_life)
    assert times is not None
    if isinstance(half_life, str) and any(unit in half_life for unit in ("mo", "q", "y")):
        raise OptionError(f"half_life={half_life!r} varies in length. Give it in days.")
    times = _instants(times)
    ticks = (times[:1] - _earlier("half_life", times[:1], half_life)).astype(float)
    return Extended.of(times.view(np.int64) if times.dtype.kind == "M" else times) / ticks
