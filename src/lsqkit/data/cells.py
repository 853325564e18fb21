"""Convert a block's cells of text to a column, or say which cell is at fault."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import Column, Labels
from lsqkit.data import dates
from lsqkit.data.columns import as_factor
from lsqkit.data.labels import encode, relabel
from lsqkit.data.spelling import (
    GAP_WORDS,
    GAPS,
    TRUTHS,
    decimal_mark,
    read_number,
    shared_unit,
    shows_grouping,
    spell_level,
    tidy_level,
)
from lsqkit.data.styles import Style
from lsqkit.errors import DataError

_FIRST = {"%d": "day-first", "%m": "month-first", "%y": "year-first"}


@dataclass(frozen=True)
class Reading:
    """One column of one block. `advise(row)` names any option that would leave that row out."""

    name: str
    title: str
    style: Style
    na_values: tuple[str, ...]
    # In a file with semicolons, 1.234 is as likely a thousand as it is one.
    point_is_usual: bool
    locate: Callable[[int], str]
    advise: Callable[[int], str]
    notes: list[str]

    def fault(self, cells: pl.Series, row: int, problem: str) -> DataError:
        found = f"Column {self.name!r} has {cells[row][:60]!r} at {self.locate(row)}"
        return DataError(f"{found}, {problem}{self.advise(row)}")

    def note(self, remark: str) -> None:
        self.notes.append(f"In column {self.name!r} of {self.title}, {remark}.")

    @property
    def or_factor(self) -> str:
        return (
            f" If the column is categorical, write {as_factor(self.name)}."
            if self.style.role == "any"
            else ""
        )


def convert(raw: pl.Series, reading: Reading) -> Column:
    style = reading.style
    if style.kind == "text":
        return _labels(raw, reading)
    cells = raw.str.strip_chars()
    if reading.na_values:
        cells = cells.set(cells.is_in(reading.na_values), None)
    if style.holds == "times":
        return _times(cells, reading)
    if style.holds == "truths":
        truths = cells.str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None)
        _require_gaps(cells, truths, reading, "which is not true or false.")
        return truths.cast(pl.Float64).to_numpy()
    return _numbers(cells, reading)


def _require_gaps(cells: pl.Series, values: pl.Series, reading: Reading, problem: str) -> None:
    """Every cell that gave no value must spell a gap."""
    if values.null_count() > cells.null_count():
        faults = (values.is_null() & ~cells.str.to_lowercase().is_in(list(GAPS))).arg_true()
        if len(faults):
            raise reading.fault(cells, faults[0], f"{problem} If it marks a gap, add it to na_values=.")


def _times(cells: pl.Series, reading: Reading) -> NDArray[Any]:
    format, *other = reading.style.formats
    times = dates.parse_times(cells, format)
    if other and times.null_count() < len(times):
        orders = " or ".join(_FIRST[each[:2]] for each in reading.style.formats)
        choice = " or ".join(f"date_format={each!r}" for each in reading.style.formats)
        problem = f"which may be {orders}. Pass {choice}.{reading.or_factor}"
        raise reading.fault(cells, times.is_not_null().arg_true()[0], problem)
    expected = (
        "a time of day" if format == dates.TIME_OF_DAY else f"a date like {format!r} (see date_format=)"
    )
    _require_gaps(cells, times, reading, f"which is not {expected}.{reading.or_factor}")
    timed = (
        times.dtype == pl.Duration
        or cells.str.contains(":", literal=True).any()
        or (times.dt.hour() > 0).any()
    )
    return times.to_numpy() if timed else times.to_numpy().astype("M8[D]")


def _decimal(cells: pl.Series, reading: Reading) -> str:
    """The decimal mark, for a column whose first rows did not show it."""
    marked = cells.str.contains("," if reading.point_is_usual else "[,.]").arg_true()
    if not len(marked):
        return "."
    if mark := decimal_mark(cells.filter(cells.str.contains("[,.]"))):
        if mark == ",":
            reading.note("the comma was read as the decimal mark")
        return mark
    _refuse_two_ways(cells, marked, reading)
    return "."


def _refuse_two_ways(cells: pl.Series, rows: Iterable[int], reading: Reading) -> None:
    for row in rows:
        point, comma = read_number(cells[row], "."), read_number(cells[row], ",")
        if point and comma:
            choice = f"Pass decimal='.' for {point[0]:.15g} or decimal=',' for {comma[0]:.15g}."
            raise reading.fault(cells, row, f"which can be read in two ways. {choice}")


def _numbers(cells: pl.Series, reading: Reading) -> NDArray[np.float64]:
    unit = reading.style.unit
    decimal = reading.style.decimal or _decimal(cells, reading)
    pointed = cells if decimal == "." else cells.str.replace_many([",", "."], [".", ","])
    plain = pointed.cast(pl.Float64, strict=False)
    values = plain.to_numpy(writable=True)
    if unit == "%" and (bare := np.flatnonzero(np.nan_to_num(values))).size:
        raise reading.fault(cells, int(bare[0]), "which lacks the % of the other rows.")
    if plain.null_count() > cells.null_count():
        rows = np.flatnonzero(np.isnan(values))
        known: dict[str | None, float] = {None: np.nan}
        odd = cells.gather(rows).to_list()
        for row, cell in zip(rows.tolist(), odd, strict=True):
            if cell not in known:
                known[cell] = np.nan if cell.lower() in GAPS else _dressed(cell, cells, row, decimal, reading)
        values[rows] = [known[cell] for cell in odd]
        other = "," if decimal == "." else "."
        if marked := [cell for cell in known if cell and cell.lower() not in GAPS and other in cell]:
            # Among 2,5 and 6,1, the point of 4.250 is more likely a slip than a thousand.
            if not (reading.style.grouped or shows_grouping(marked, decimal)):
                _refuse_two_ways(cells, cells.str.contains(other, literal=True).arg_true(), reading)
            reading.note(f"{'commas' if decimal == '.' else 'points'} were read as thousands separators")
    for gap in reading.na_values:
        if number := read_number(gap, decimal):
            values[values == number[0]] = np.nan
    return values


def _dressed(cell: str, cells: pl.Series, row: int, decimal: str, reading: Reading) -> float:
    """A number with grouped digits, a Unicode minus, or the column's currency or percent sign."""
    number = read_number(cell, decimal)
    if number and number[1] in ("", reading.style.unit):
        return number[0]
    if number:
        raise reading.fault(cells, row, f"but the other rows are not in {number[1]}.")
    if read_number(cell, "," if decimal == "." else "."):
        advice = f"Correct the cell, or pass decimal=.{reading.or_factor}"
        raise reading.fault(cells, row, f"but the decimal mark is {decimal!r}. {advice}")
    if cell.lower().lstrip("+-") == "nan":
        return np.nan
    advice = f"If it marks a gap, add it to na_values=.{reading.or_factor}"
    raise reading.fault(cells, row, f"which is not a number. {advice}")


def _labels(raw: pl.Series, reading: Reading) -> Labels:
    style, found = reading.style, encode(raw)
    typed = style.holds not in ("text", "nothing")
    decimal = style.decimal or (decimal_mark(map(str.strip, found.levels)) if typed else None) or "."
    names: list[str | None] = []
    numbers = 0
    # A dose of None beside 10 and 20 is a level.
    gaps = GAPS - {"none"} if style.holds == "numbers" else GAPS
    spellings: dict[str, str] = {}
    merged: tuple[str, str] | None = None
    for level in found.levels:
        cell = level.strip()
        gap = cell.lower() in gaps if typed else style.bare_na_is_gap and level == "NA"
        if gap or not cell or cell in reading.na_values:
            names.append(None)
            continue
        name, numeric = spell_level(cell, decimal)
        if name in reading.na_values:
            names.append(None)
            continue
        name = tidy_level(cell) if style.verbatim else name
        names.append(name)
        numbers += numeric
        if spellings.setdefault(name, cell) != cell:
            merged = merged or (spellings[name], cell)
        if cell.lower() in (GAPS if typed else GAP_WORDS):
            reading.note(f"{cell!r} was kept as a level; if it marks a gap, pass na_values={cell!r}")
    if merged and style.role == "label":
        reading.note(f"spellings such as {merged[0]!r} and {merged[1]!r} were read as one level")
    count = len(names) - names.count(None)
    if style.role == "any" and numbers > max(20, 0.9 * count):
        row = raw.str.contains(r"^\s*[-+]?\d").arg_max() or 0
        problem = "and many more numbers, after rows of text. If that text marks gaps, add it to na_values=."
        raise reading.fault(raw, row, problem + reading.or_factor)
    if style.role == "any" and (unit := shared_unit(found.levels, len(raw))):
        problem = f"a number with its unit. Move {unit!r} from the cells to the header.{reading.or_factor}"
        raise reading.fault(raw, raw.str.contains(unit, literal=True).arg_max() or 0, problem)
    by_value = numbers == count and style.role == "label" and not style.verbatim
    labels = relabel(found.codes, names, "number" if by_value else "text")
    if style.holds == "truths" and set(labels.levels) <= set(TRUTHS.values()):
        return relabel(
            np.where(labels.codes < 0, -1, labels.codes + 2), ["False", "True", *labels.levels], "text"
        )
    return labels
