"""The ways in which people write times and durations: as dates, as text, and as codes such as 199001."""

import datetime as dt
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Column, Labels
from lsqkit.batch.long_numbers import LongNumbers
from lsqkit.errors import OptionError

# Numbers or instants, with NaN or NaT where one is missing.
Times: TypeAlias = NDArray[Any]
Whole: TypeAlias = NDArray[np.int64]

SECOND = 10**9
DAY = 86_400 * SECOND
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_NANOSECONDS |= {"d": DAY, "w": 7 * DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_PART = re.compile(r"([0-9]{1,99})(ns|us|ms|mo|[smhdwqyi])")

ISO_WEEKS = "yyyyww by ISO 8601"
# Each code's digits after the year, and the unit of time that it counts.
CODES = {
    "yyyymmddhhmmss": (10, "s"),
    "yyyymmddhhmm": (8, "m"),
    "yyyymmddhh": (6, "h"),
    "yyyymmdd": (4, "D"),
    "yyyymm": (2, "M"),
    "yyyyqq": (2, "3M"),
    ISO_WEEKS: (2, "W"),
    "yyyyww": (2, "W"),
    "yyyyq": (1, "3M"),
    "yyyyh": (1, "6M"),
    "yyyyddd": (3, "D"),
}
_YEARS = range(1600, 2200)
_PERIOD = re.compile(r"(?:([0-9]{4})[-/ _:]?([a-z]?)([0-9]{1,2})|([a-z]?)([0-9]{1,2})[-/ _]([0-9]{4}))")
_PERIOD_CODES = {"": "yyyymm", "m": "yyyymm", "q": "yyyyq", "h": "yyyyh", "s": "yyyyh", "w": "yyyyww"}
_NAMED_MONTHS = ("%b %Y", "%B %Y", "%b-%Y", "%Y-%b", "%Y %b", "%b%Y", "%d%b%Y")


@dataclass(frozen=True)
class Duration:
    """A length of time. That of times which are numbers is a `count`, written as in "30i"."""

    months: int = 0
    nanoseconds: int = 0
    count: int = 0

    @staticmethod
    def of(name: str, value: Any) -> "Duration | None":
        """From text as polars has it, or from any library's timedelta. None for another kind of value."""
        if isinstance(value, dt.timedelta):
            found = _parsed(f"{value // dt.timedelta(microseconds=1)}us{getattr(value, 'nanoseconds', 0)}ns")
        elif isinstance(value, np.timedelta64):
            unit, multiple = np.datetime_data(value.dtype)
            found = _parsed(f"{int(value.view('i8')) * multiple}{'mo' if unit == 'M' else unit.lower()}")
        elif isinstance(value, str):
            found = _parsed(value)
        else:
            return None
        if found is None or (found.count and (found.months or found.nanoseconds)):
            raise OptionError(
                f'{name}= must be a number, or a duration such as "30d" or "1mo", not {value!r}.'
            )
        if max(found.months, found.nanoseconds, found.count) <= 0:
            raise OptionError(f"{name}= must be longer than 0, not {value!r}.")
        return found


def _parsed(text: str) -> Duration | None:
    if not text or _PART.sub("", text):
        return None
    parts = _PART.findall(text)
    totals = (
        sum(int(n) * units.get(unit, 0) for n, unit in parts) for units in (_MONTHS, _NANOSECONDS, {"i": 1})
    )
    return Duration(*totals)


def times_of(column: Column) -> Times:
    """Labels give their codes, or else the numbers or the dates that they spell."""
    if not isinstance(column, Labels):
        if isinstance(column, LongNumbers) and column.whole() is not None:
            return column
        is_too_fine = column.dtype.kind in "mM" and np.datetime_data(column.dtype)[0] in ("ps", "fs", "as")
        return instants(column) if is_too_fine else np.asarray(column)
    numbers: Times = column.numbers()
    if not np.isnan(numbers[column.codes >= 0]).any():
        return numbers
    used = column.compact()
    for times in _readings(used):
        return np.append(times, np.array("NaT", times.dtype))[used.codes]
    raise OptionError(f"time= must be numbers or dates, not text such as {used.levels[0]!r}.")


def _readings(labels: Labels) -> Iterator[Times]:
    """The dates that the labels spell, in each way that all of them can be read."""
    import polars as pl

    from lsqkit.data.text import dates

    cells = pl.Series(labels.levels).str.strip_chars()
    formats: tuple[str, ...] = _NAMED_MONTHS
    if dates.TIME.fullmatch(cells[0]):
        if len(formats := dates.possible_formats(cells)) > 1:
            raise OptionError(
                f"time= holds text such as {cells[0]!r}, which may be day-first or month-first."
            )
    elif (periods := _periods(cells.str.to_lowercase().to_list())) is not None:
        yield periods
    for each in formats:
        if not (times := dates.parse_times(cells, each)).has_nulls():
            yield times.to_numpy()


def _periods(cells: list[str]) -> Times | None:
    """From text such as 1990q1, 1990-W05, 1990-01 or Q1 1990."""
    letters, numbers = set(), []
    for found in map(_PERIOD.fullmatch, cells):
        if not found:
            return None
        year, letter, period = found.group(1, 2, 3) if found[1] else found.group(6, 4, 5)
        letters.add(letter)
        numbers.append((int(year), int(period)))
    code = _PERIOD_CODES.get(letters.pop())
    if not code or letters:
        return None
    dates = _dates(ISO_WEEKS, *np.array(numbers).T) if "-w" in cells[0] else None
    return _dates(code, *np.array(numbers).T) if dates is None else dates


def decoded(numbers: Times, code: str) -> Times | None:
    """The dates that increasing numbers stand for, if all of them are written in that code.

    Its unit is the dates' own, so that they count months, quarters or weeks. 1990.01 is read as 199001.
    """
    scale = 10 ** CODES[code][0]
    if numbers.dtype.kind == "f" and scale <= 100 and numbers[-1] < _YEARS.stop and (numbers % 1).all():
        numbers = numbers.astype(float) * scale
    if not _YEARS.start * scale <= float(numbers[0]) <= float(numbers[-1]) < _YEARS.stop * scale:
        return None
    whole = np.rint(numbers).astype(np.int64)
    # The allowance is for 1990.01 in float32.
    return _dates(code, *np.divmod(whole, scale)) if np.abs(numbers - whole).max() < 0.02 else None


def _dates(code: str, years: Whole, rest: Whole) -> Times | None:
    digits, unit = CODES[code]
    if unit == "W":
        return _weeks(years, rest, code == ISO_WEEKS) if rest.max() <= 53 else None
    # Each field counts its unit within the one before: months in a year, days in a month, and so on.
    units = ["M", "D", "h", "m", "s"][: digits // 2] if digits > 3 else [unit]
    dates = (years - 1970).astype("M8[Y]")
    for place, inner in enumerate(units):
        field = rest // 100 ** (len(units) - 1 - place) % 100 if digits > 3 else rest
        later = dates.astype(f"M8[{inner}]") + (field - (inner not in "hms"))
        if (later.astype(dates.dtype) != dates).any():
            return None
        dates = later
    return dates


def _weeks(years: Whole, weeks: Whole, by_iso: bool) -> Times | None:
    """Other years than ISO's have 52 weeks, and any week 0 or 53 that occurs."""
    codes = 100 * years + weeks
    extra = np.unique(codes[weeks % 53 == 0])
    if by_iso:
        long = [100 * year + 53 for year in _YEARS if dt.date(year, 12, 28).isocalendar().week == 53]
        if not np.isin(extra, long).all():
            return None
        extra = np.array(long)
    passed = np.searchsorted(extra, codes) + (weeks == 0) - np.searchsorted(extra, 197001)
    counted: Whole = 52 * (years - 1970) + weeks - 1 + passed
    return counted.astype("M8[W]")


def instants(times: Times) -> Times:
    """Dates and elapsed times as instants, in microseconds or nanoseconds."""
    times = times + np.datetime64(0, "Y") if times.dtype.kind == "m" else times
    return times.astype("M8[us]" if np.can_cast(times.dtype, "M8[us]") else "M8[ns]", copy=False)
