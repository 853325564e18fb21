"""Dates and times of day that are written as text."""

import re
from collections.abc import Iterable

import polars as pl

from lsqkit.errors import OptionError

TIME_OF_DAY = "time of day"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_SHAPE = re.compile(
    rf"(?:(?P<iso>\d{{4}}(?P<a>[-/.])\d\d?(?P=a)\d\d?)"
    rf"|(?P<first>\d\d?)(?P<b>[-/.])(?P<second>\d\d?|{_MONTH})(?P=b)(?P<year>\d{{4}}|\d\d)"
    rf"|(?P<dmy>\d\d? {_MONTH} \d{{4}})|(?P<mdy>{_MONTH} \d\d?, \d{{4}}))"
    rf"(?:[T ]{_CLOCK}(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?|(?P<clock>{_CLOCK})",
    re.IGNORECASE,
)
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_ENDINGS = ("", *(f" {clock}" for clock in _CLOCKS), " %H:%M:%S%.f%#z", " %H:%M%#z")


def looks_like_time(cell: str) -> bool:
    return _SHAPE.fullmatch(cell) is not None


def possible_formats(cells: Iterable[str]) -> tuple[str, ...]:
    """The format of the date part, or several if no cell shows whether day, month or year is first."""
    formats: tuple[str, ...] = ()
    for shape in filter(None, map(_SHAPE.fullmatch, cells)):
        if shape["clock"]:
            return (TIME_OF_DAY,)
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
    """Instants in UTC, or durations since midnight; null where unreadable. A time may follow a date."""
    if format == TIME_OF_DAY:
        clocks = pl.select(
            pl.coalesce(cells.str.to_time(clock, strict=False) for clock in _CLOCKS)
        ).to_series()
        return clocks.cast(pl.Int64).cast(pl.Duration("ns"))
    format = format.replace(".%f", "%.f")
    timed = re.search("%[HITRs]", format)
    if not timed:
        cells = cells.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?UTC$", "Z")
    times = pl.Series(dtype=pl.Datetime("us")).extend_constant(None, len(cells))
    for ending in _ENDINGS[: 1 if timed else None]:
        if times.null_count() > cells.null_count():
            try:
                parsed = cells.str.to_datetime(format + ending, time_unit="us", strict=False)
            except pl.exceptions.PolarsError as error:
                raise OptionError(f"Cannot use date_format={format!r}: {error}") from error
            times = times.fill_null(parsed.dt.replace_time_zone(None))
    # %Y also accepts the year 24, which nobody means.
    return times.set(times.dt.year() < 100, None) if "%Y" in format else times
