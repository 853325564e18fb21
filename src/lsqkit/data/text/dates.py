"""Dates, times of day and elapsed times that are written as text."""

import datetime as dt
import re
from collections.abc import Iterable
from typing import Literal

import polars as pl

from lsqkit.errors import OptionError

CLOCK = "h:mm:ss"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
TIME = re.compile(
    rf"(?:(?P<iso>\d{{4}}(?P<a>[-/.])\d\d?(?P=a)\d\d?)"
    rf"|(?P<first>\d\d?)(?P<b>[-/.])(?P<second>\d\d?|{_MONTH})(?P=b)(?P<year>\d{{4}}|\d\d)"
    rf"|(?P<dmy>\d\d? {_MONTH} \d{{4}})|(?P<mdy>{_MONTH} \d\d?, \d{{4}}))"
    rf"(?:[T ]{_CLOCK}(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?|(?P<clock>-?\d*{_CLOCK})",
    re.IGNORECASE,
)
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S%p", "%I:%M%p")
_ENDINGS = ("", *(f" {clock}" for clock in _CLOCKS), " %H:%M:%S%.f%#z", " %H:%M%#z")
# Past 24:00, only seconds show that the first number is hours.
_ELAPSED = r"^(-?)(\d{1,6}):([0-5]\d):([0-5]\d)(?:\.(\d+))?$"


def possible_formats(cells: Iterable[str]) -> tuple[str, ...]:
    """The format of the date part, or several if no cell shows whether day, month or year is first."""
    formats: tuple[str, ...] = ()
    for shape in filter(None, map(TIME.fullmatch, cells)):
        if shape["clock"]:
            return (CLOCK,)
        if shape["iso"]:
            return (shape["a"].join(("%Y", "%m", "%d")),)
        if not shape["first"]:
            return ("%d %B %Y" if shape["dmy"] else "%B %d, %Y",)
        join, year = shape["b"].join, "%Y" if len(shape["year"]) == 4 else "%y"
        if shape["second"].isalpha():
            return (join(("%d", "%B", year)),)
        first, second, last = int(shape["first"]), int(shape["second"]), int(shape["year"])
        fits = {
            join(("%d", "%m", year)): 0 < first <= 31 and second <= 12,
            join(("%m", "%d", year)): 0 < first <= 12,
        }
        if year == "%y" and len(shape["first"]) == 2:
            fits[join(("%y", "%m", "%d"))] = second <= 12 and 0 < last <= 31
        # A cell that fits none of them is reported when it is read.
        formats = formats or tuple(fits)
        formats = tuple(filter(fits.get, formats)) or formats
        if len(formats) == 1:
            break
    return formats


def parse_times(cells: pl.Series, format: str) -> pl.Series:
    """Instants in UTC, or durations for `CLOCK`; null where unreadable. A time may follow a date."""
    if format == CLOCK:
        return _durations(cells)
    # polars reads these directives in its own way, and needs a day.
    if re.search(r"(?<!\.)%f|%[ZcxX]", format) or not re.search("%[deDFs]", format):
        return cells.replace_strict(
            {cell: _strptime(cell, format) for cell in cells.drop_nulls().unique()},
            default=None,
            return_dtype=pl.Datetime("us"),
        )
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


def _strptime(cell: str, format: str) -> dt.datetime | None:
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
