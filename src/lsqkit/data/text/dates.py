"""Dates, times of day and elapsed times that are written as text."""

import datetime as dt
import re
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Literal

import polars as pl

from lsqkit.errors import OptionError

CLOCK = "h:mm:ss"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](?:\d\d?|{_MONTH})[-/.](?:\d{{4}}|\d\d)"
    rf"|\d\d? {_MONTH} \d{{4}}|{_MONTH} \d\d?, \d{{4}}"
)
TIME = re.compile(rf"(?i)({_DATE})(?:[T ]{_CLOCK}(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?|-?\d*{_CLOCK}")
_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%d %B %Y", "%d %B %y")
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S%p", "%I:%M%p")
_ENDINGS = ("", *(f" {clock}" for clock in _CLOCKS), " %H:%M:%S%.f%#z", " %H:%M%#z")
# Past 24:00, only seconds show that the first number is hours.
_ELAPSED = r"^(-?)(\d{1,6}):([0-5]\d):([0-5]\d)(?:\.(\d+))?$"


def possible_formats(cells: Iterable[str]) -> tuple[str, ...]:
    """The format of the date part, or several if no cell shows whether day, month or year is first."""
    dates = pl.Series([shape[1] for shape in map(TIME.fullmatch, cells) if shape], dtype=pl.String)
    if dates[0] is None or dates[0][0].isalpha():
        return (CLOCK if dates[0] is None else "%B %d, %Y",)
    mark = dates[0].lstrip("0123456789")[0]
    formats = [order.replace(" ", mark) for order in _ORDERS if order[1] != "y" or dates[0][:2].isdigit()]
    # %Y also accepts the year 24. A cell that fits no format is reported when it is read.
    fits = {each: (dates.str.to_date(each, strict=False).dt.year() >= 100).sum() for each in formats}
    return tuple(each for each in fits if fits[each] == len(dates)) or (max(fits, key=fits.__getitem__),)


def parse_times(cells: pl.Series, format: str) -> pl.Series:
    """Instants in UTC, or durations for `CLOCK`; null where unreadable. A time may follow a date."""
    if format == CLOCK:
        return _durations(cells)
    # polars needs a day, and differs from strptime on %f, %Z, %c, %x and %X.
    if re.search(r"(?<!\.)%f|%[ZcxX]", format) or not re.search("%[deDFs]", format):
        return cells.map_elements(partial(_strptime, format), pl.Datetime("us"))
    times = _instants(cells, format.replace(".%f", "%.f"))
    if times.null_count() > cells.null_count():
        midnights = _instants(cells.str.extract(r"^(.*)[T ]24:00(?::00)?$"), re.split("[T ]%H", format)[0])
        times = times.fill_null(midnights.dt.offset_by("1d"))
    if "%y" in format:  # polars starts the century in 1970, a year later than strptime does.
        return times.dt.offset_by("-100y").zip_with(times.dt.year() == 2069, times)
    # %Y also accepts the year 24, which nobody means.
    return times.set(times.dt.year() < 100, None)


def _instants(cells: pl.Series, format: str) -> pl.Series:
    timed = re.search("%[HITRs]", format)
    if not timed:
        cells = cells.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?UTC$", "Z")
    unit: Literal["ns", "us"] = "ns" if cells.str.contains(r":\d\d\.\d{6}0*[1-9]").any() else "us"
    times = pl.Series(dtype=pl.Datetime(unit)).extend_constant(None, len(cells))
    for ending in ("",) if timed else _ENDINGS:
        if times.null_count() > cells.null_count():
            try:
                parsed = cells.str.to_datetime(format + ending, time_unit=unit, strict=False)
            except pl.exceptions.PolarsError as error:
                raise OptionError(f"Cannot use date_format={format!r}: {error}") from error
            times = times.fill_null(parsed.dt.replace_time_zone(None))
    return times


@lru_cache(maxsize=1 << 12)
def _strptime(format: str, cell: str) -> dt.datetime | None:
    try:
        moment = dt.datetime.strptime(cell, format)
    except (ValueError, re.error):
        return None
    return moment.replace(tzinfo=None) - (moment.utcoffset() or dt.timedelta())


def _durations(cells: pl.Series) -> pl.Series:
    clocks = pl.select(pl.coalesce(cells.str.to_time(clock, strict=False) for clock in _CLOCKS)).to_series()
    ticks = clocks.cast(pl.Int64)
    if ticks.null_count() > cells.null_count():
        groups = cells.str.replace("^24:00$", "24:00:00").str.extract_groups(_ELAPSED)
        sign, hours, minutes, seconds, fraction = groups.struct.unnest()
        whole = (hours.cast(pl.Int64) * 60 + minutes.cast(pl.Int64)) * 60 + seconds.cast(pl.Int64)
        elapsed = whole * 10**9 + fraction.fill_null("").str.pad_end(9, "0").str.head(9).cast(pl.Int64)
        ticks = ticks.fill_null((-elapsed).zip_with(sign == "-", elapsed))
    return ticks.cast(pl.Duration("ns"))
