"""Convert a block's cells of text to a column, or say which cell is at fault."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import Column, Labels
from lsqkit.batch.spelling import BOOLEAN
from lsqkit.data.columns import as_factor, to_column
from lsqkit.data.labels import encode
from lsqkit.data.options import ReadOptions
from lsqkit.data.text import dates, spelling
from lsqkit.data.text.spelling import MISSING, MISSING_WORDS, decimal_mark, read_number
from lsqkit.data.text.styles import MANY_DIGITS, Style
from lsqkit.errors import DataError

_FIRST = {"%d": "day-first", "%m": "month-first", "%y": "year-first"}
_MISSING_AMONG = {"numbers": MISSING - {"none"}, "times": MISSING, "truths": MISSING}
_IF_MISSING = "If it marks a missing value, add it to na_values=."


def lost_digits(column: pl.Series, style: Style) -> bool:
    """Whether these floats may lack digits that matter: a whole number's, or those in which values differ."""
    if column.dtype != pl.Float64:
        return False
    floats = column.to_numpy()
    least, greatest = np.fmin.reduce(floats, initial=np.inf), np.fmax.reduce(floats, initial=-np.inf)
    size = max(greatest, -least)
    return bool(
        0 < size < 1e38 and (size >= 2**53 or (style.has_many_digits and greatest - least < 1e-3 * size))
    )


def _exact(digits: pl.Series, floats: pl.Series) -> pl.Series:
    """Integers or decimals, unless the digits are only those that a program prints of a float."""
    digits = digits.set(floats.fill_nan(None).is_null(), None)
    exact = digits.str.replace(r"\.0*$", "").cast(pl.Int128, strict=False)
    if exact.count() < digits.count():
        has_many = digits.str.replace(".", "", literal=True).str.contains(MANY_DIGITS).any()
        if digits.str.contains("[eE]").any() and not has_many:
            return floats
        whole_digits = len(str(int(np.nanmax(floats.abs().to_numpy()))))
        exact = digits.cast(pl.Decimal(38, max(37 - whole_digits, 0)), strict=False)
    return exact if exact.count() == digits.count() else floats


@dataclass(kw_only=True)
class Cells:
    """One column of one block. `advise(row)` names any option that would leave that row out."""

    cells: pl.Series
    name: str
    style: Style
    options: ReadOptions
    locate: Callable[[int], str]
    advise: Callable[[int], str]
    remarks: list[str] = field(default_factory=list)

    def convert(self) -> Column:
        if self.cells.dtype == pl.Float64:
            return self.cells.to_numpy()
        if self.style.role == "verbatim":
            return encode(self._without_missing(self.cells))
        if self.style.kind == "text" and self.style.formats in (("%Y-%m-%d",), (self.options.date_format,)):
            return self._dates_as_labels()
        if self.style.kind == "text":
            as_written = self.style.role == "key" and self.style.holds != "truths"
            return self._keys() if as_written else self._labels()
        self.cells = self.cells.str.strip_chars()
        if self.options.na_values:
            self.cells = self.cells.set(self.cells.is_in(self.options.na_values), None)
        if self.style.holds == "times":
            return self._times()
        if self.style.holds == "truths":
            truths = self.cells.str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None)
            self._require_missing(truths, "which is not true or false.")
            return truths.cast(pl.Float64).to_numpy()
        return self._numbers()

    def _fault(self, row: int, problem: str) -> DataError:
        found = f"Column {self.name!r} has {self.cells[row][:60]!r} at {self.locate(row)}"
        or_factor = f" If the column is categorical, write {as_factor(self.name)}."
        return DataError(
            f"{found}, {problem}{or_factor if self.style.role == 'any' else ''}{self.advise(row)}"
        )

    def _require_missing(self, values: pl.Series, problem: str) -> None:
        """Every cell that gave no value must spell a missing one."""
        if values.null_count() > self.cells.null_count():
            faults = (values.is_null() & ~self.cells.str.to_lowercase().is_in(list(MISSING))).arg_true()
            if len(faults):
                raise self._fault(faults[0], f"{problem} {_IF_MISSING}")

    def _times(self) -> NDArray[Any]:
        formats = self.style.formats
        times = dates.parse_times(self.cells, formats[0])
        if len(formats) > 1 and times.count():
            orders = " or ".join(_FIRST[each[:2].lower()] for each in formats)
            choice = " or ".join(f"date_format={each!r}" for each in formats)
            raise self._fault(times.is_not_null().arg_true()[0], f"which may be {orders}. Pass {choice}.")
        if formats == (dates.CLOCK,):
            self._require_missing(times, f"which is not a time of day, or an elapsed time as {dates.CLOCK}.")
            return times.to_numpy()
        self._require_missing(times, f"which is not a date like {formats[0]!r} (see date_format=).")
        guessed_century = "%y" in formats[0] and formats[0] != self.options.date_format
        if guessed_century and len(doubtful := (times.dt.year() >= 2040).arg_true()):
            advice = f"Write years in full, or pass date_format={formats[0]!r} to read them as 1969 to 2068."
            raise self._fault(doubtful[0], f"whose century is not clear. {advice}")
        timed = self.cells.str.contains(":", literal=True).any() or (times != times.dt.truncate("1d")).any()
        return times.to_numpy() if timed else times.to_numpy().astype("M8[D]")

    def _numbers(self) -> Column:
        decimal = self.style.decimal or self._decimal()
        digits = self.cells if decimal == "." else self.cells.str.replace_many([",", "."], [".", ","])
        floats = digits.cast(pl.Float64, strict=False)
        if self.style.unit == "%" and len(bare := (floats.fill_nan(0) != 0).arg_true()):
            raise self._fault(bare[0], "which lacks the % of the other rows.")
        if floats.count() < digits.count():
            rows = (floats.is_null() & digits.is_not_null()).arg_true()
            digits = digits.clone().scatter(rows, self._undressed(rows, decimal))
            floats = digits.cast(pl.Float64)
        if codes := [read_number(code, decimal) for code in self.options.na_values or ()]:
            floats = floats.set(floats.is_in(pl.Series(codes, dtype=pl.Float64).implode()), None)
        if lost_digits(floats, self.style):
            return to_column(_exact(digits, floats), "number", self.name, self.locate)
        return floats.to_numpy()

    def _undressed(self, rows: pl.Series, decimal: str) -> pl.Series:
        """Plain digits for cells with grouped ones, a Unicode minus or a unit mark; null for missing ones."""
        cells = self.cells.gather(rows)
        other = "," if decimal == "." else "."
        readable = cells.str.contains(spelling.NUMBER[decimal])
        faults = rows.filter(~readable & ~cells.str.to_lowercase().is_in(list(MISSING)))
        if len(faults) and spelling.is_number(self.cells[faults[0]]):
            raise self._fault(
                faults[0], f"but the decimal mark is {decimal!r}. Correct it, or pass decimal=."
            )
        if len(faults):
            raise self._fault(faults[0], f"which is not a number. {_IF_MISSING}")
        units = cells.str.extract(spelling.UNIT, 0)
        if len(strays := (units != self.style.unit).arg_true()):
            raise self._fault(rows[strays[0]], f"but the other rows are not in {units[strays[0]]}.")
        if len(marked := cells.filter(readable & cells.str.contains(other, literal=True))):
            # Among 2,5 and 6,1, the point of 4.250 is more likely a slip than a thousand.
            if not (self.style.grouped or spelling.shows_grouping(marked, decimal)):
                self._refuse_two_ways(self.cells.str.contains(other, literal=True).arg_true())
            self.remarks.append(f"{'commas' if other == ',' else 'points'} were read as thousands separators")
        bare = cells.set(~readable, None).str.replace_all(spelling.DRESSING[decimal], "")
        return bare.str.replace_many(["−", ","], ["-", "."])

    def _decimal(self) -> str:
        """The decimal mark, for a column whose first rows did not show it."""
        marked = self.cells.str.contains("[,.]" if self.style.doubts_points else ",").arg_true()
        if not len(marked):
            return "."
        mark = decimal_mark(self.cells.filter(self.cells.str.contains("[,.]")))
        if mark is None:
            self._refuse_two_ways(marked)
        if mark == ",":
            self.remarks.append("the comma was read as the decimal mark")
        return mark or "."

    def _refuse_two_ways(self, rows: Iterable[int]) -> None:
        for row in rows:
            point, comma = read_number(self.cells[row], "."), read_number(self.cells[row], ",")
            if point is not None and comma is not None:
                choice = f"Pass decimal='.' for {point:.15g} or decimal=',' for {comma:.15g}."
                raise self._fault(row, f"which can be read in two ways. {choice}")

    def _without_missing(self, cells: pl.Series) -> pl.Series:
        """Trimmed labels. Among words, NA may be Namibia, and a dose of None beside 10 and 20 is a level."""
        missing = _MISSING_AMONG.get(self.style.holds, {""})
        if self.style.bare_na_is_missing:
            cells = cells.set(cells == "NA", None)
        cells = cells.str.strip_chars()
        absent = cells.str.to_lowercase().is_in(list(missing)) | cells.is_in(self.options.na_values or [""])
        return cells.set(absent, None).str.replace_all("\r\n", "\n", literal=True).str.normalize("NFC")

    def _keys(self) -> Labels:
        """Identifiers, too many to respell one by one. pandas writes 17 as 17.0 if any is missing."""
        cells = self._without_missing(self.cells).str.replace(r"^(-?[0-9]+)\.0+$", "$1")
        whole = cells.cast(pl.Int64, strict=False)
        return encode(whole if whole.cast(pl.String).equals(cells) else cells)

    def _dates_as_labels(self) -> Labels:
        """Spelt as a typed column's are, since each program writes the same instant in its own way."""
        found = encode(self._without_missing(self.cells))
        times = dates.parse_times(pl.Series(found.levels, dtype=pl.String), self.style.formats[0])
        spelt = Labels.of(times.to_numpy())
        pairs = zip(spelt.codes, found.levels, strict=True)
        names = [spelt.levels[code] if code >= 0 else written for code, written in pairs]
        return Labels.named(found.codes, names, "text" if times.has_nulls() else "time")

    def _labels(self) -> Labels:
        style = self.style
        found = encode(self.cells)
        cells = self._without_missing(pl.Series(found.levels, dtype=pl.String))
        typed = style.holds not in ("text", "nothing")
        decimal = style.decimal or (decimal_mark(cells.drop_nulls()) if typed else None) or "."
        names: list[str | None] = []
        spellings: dict[str, str] = {}
        merged = ""
        numbers = 0
        for cell in cells:
            name, numeric = spelling.spell_level(cell or "", decimal)
            if cell is None or name in (self.options.na_values or ()):
                names.append(None)
                continue
            name = cell if style.verbatim else name
            names.append(name)
            numbers += numeric
            if spellings.setdefault(name, cell) != cell and style.role == "label":
                merged = merged or f"{spellings[name]!r} and {cell!r}"
            if cell.lower() in (MISSING if typed else MISSING_WORDS):
                self.remarks.append(
                    f"{cell!r} was kept as a level; if it is missing, pass na_values={cell!r}"
                )
        if merged:
            self.remarks.append(f"spellings such as {merged} were read as one level")
        count = len(names) - names.count(None)
        if style.role == "any":
            self._refuse_measurements(found, numbers > max(20, 0.9 * count))
        if style.holds == "truths" and set(names) <= {"False", "True", None}:
            return Labels.named(found.codes, names, "text", listed=BOOLEAN)
        by_value = numbers == count and style.role == "label" and not style.verbatim
        return Labels.named(found.codes, names, "number" if by_value else "text")

    def _refuse_measurements(self, found: Labels, mostly_numbers: bool) -> None:
        """Numbers are never made a factor unasked."""
        if mostly_numbers:
            row = self.cells.str.contains(r"^\s*[-+]?\d").arg_max() or 0
            advice = "If that text marks missing values, add it to na_values=."
            raise self._fault(row, f"and many more numbers, after rows of text. {advice}")
        if unit := spelling.shared_unit(found.levels, len(found)):
            row = self.cells.str.contains(unit, literal=True).arg_max() or 0
            raise self._fault(row, f"a number with its unit. Move {unit!r} from the cells to the header.")
