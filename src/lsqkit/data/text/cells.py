"""Cells of text as a column. A sample settles their `Style`; `Cells` then converts them or names a fault."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import LABEL_ROLES, Column, Labels, Role
from lsqkit.batch.spelling import BOOLEAN
from lsqkit.data.columns import as_factor, to_column
from lsqkit.data.labels import encode
from lsqkit.data.source import ReadOptions
from lsqkit.data.text import dates, spelling
from lsqkit.data.text.header import GLANCE, Head
from lsqkit.data.text.spelling import (
    MISSING,
    MISSING_WORDS,
    TRUTHS,
    UNIT,
    decimal_mark,
    is_number,
    read_number,
)
from lsqkit.errors import DataError

_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]++(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]++)?+\n)++")
# Without its decimal mark, the shortest spelling of a float64 never has this many significant digits.
MANY_DIGITS = "[1-9][0-9]{17}"


@dataclass(frozen=True)
class Style:
    """`decimal` is None while no cell has shown it. Several `formats` leave the order of a date open."""

    position: int
    role: Role
    holds: Literal["nothing", "numbers", "truths", "times", "text"]
    decimal: str | None = None
    unit: str = ""
    formats: tuple[str, ...] = ()
    grouped: bool = False  # the mark that is not `decimal` is known to group thousands
    has_words: bool = False  # among numbers
    has_many_digits: bool = False
    bare_na_is_missing: bool = False
    doubts_points: bool = False  # between semicolons, 1.234 is as likely a thousand as it is one

    @property
    def verbatim(self) -> bool:
        """Whether 3.1 and 3.10 are different levels."""
        return self.holds == "text" or self.has_words

    @property
    def undecided(self) -> bool:
        return self.holds == "nothing" or (len(self.formats) > 1 and self.role not in LABEL_ROLES)

    @property
    def is_plain(self) -> bool:
        """Whether whatever polars accepts as a float in this column is read rightly."""
        point = self.decimal == "." or not (self.decimal or self.doubts_points)
        return point and self.kind == self.holds == "numbers"

    @property
    def kind(self) -> str | None:
        """What a batch will hold, as a message would say it. All files must agree on this."""
        if self.role in LABEL_ROLES or (self.role == "any" and self.holds in ("truths", "text")):
            return "text"
        if self.holds == "times":
            return "durations" if self.formats == (dates.CLOCK,) else "dates"
        if self.holds == "nothing":
            return None
        return f"numbers in {self.unit}" if self.unit else "numbers"

    def remarks(self, date_format: str | None) -> Iterator[str]:
        """What the user should know was assumed."""
        if self.role in LABEL_ROLES:
            return
        if self.unit:
            yield f"the sign {self.unit} was dropped and the numbers were kept as written"
        if len(self.formats) == 1 and self.formats[0] not in ("%Y-%m-%d", dates.CLOCK, date_format):
            yield f"dates were read as {self.formats[0]}"
        if any("%y" in format for format in self.formats):
            yield "years of two digits were read as 1969 to 2068"


def fits_date_format(cells: Iterable[str], options: ReadOptions) -> bool:
    """Whether date_format= reads most of the distinct values."""
    absent = {*MISSING, *map(str.lower, options.na_values or ())}
    values = pl.Series(
        [cell for cell in set(map(str.strip, cells)) if cell.lower() not in absent], dtype=pl.String
    )
    return 2 * dates.parse_times(values, str(options.date_format)).null_count() < len(values)


def infer_style(cells: Sequence[str], position: int, role: Role, options: ReadOptions) -> Style:
    """The style that a column's own cells show, before `with_conventions` looks at the other columns."""
    unmarked = "\n".join(cells[:GLANCE]).replace(".", "").replace(",", "")
    many_digits = re.search(MANY_DIGITS, unmarked) is not None
    style = Style(position, role, "numbers", options.decimal, has_many_digits=many_digits)
    if not (options.date_format or options.na_values) and _PLAIN_NUMBERS.fullmatch("\n".join(cells) + "\n"):
        return replace(style, decimal=options.decimal or decimal_mark(cells))
    counts = Counter(map(str.strip, cells))
    extra = options.na_values or ()
    values = {cell: n for cell, n in counts.items() if cell.lower() not in MISSING and cell not in extra}
    if not values:
        return replace(style, holds="nothing")
    if options.date_format and fits_date_format(values, options):
        return Style(position, role, "times", formats=(options.date_format,))
    if all(cell.lower() in TRUTHS for cell in values):
        return Style(position, role, "truths")
    if 2 * sum(bool(dates.TIME.fullmatch(cell)) for cell in values) > len(values):
        formats = dates.possible_formats(values)
        return Style(position, role, "times", formats=formats)
    if not spelling.mostly_numbers(values) and role != "number":
        return replace(style, holds="text")
    numbers = [cell for cell in values if is_number(cell)]
    # A vote, so that one slip in the first row is blamed rather than all the rows after it.
    marks = Counter(filter(None, (decimal_mark([cell]) for cell in numbers[:50])))
    decimal = options.decimal or (marks.most_common(1)[0][0] if marks else decimal_mark(numbers))
    units = Counter("".join(re.findall(UNIT, cell)) for cell in numbers[:50])
    unit = units.most_common(1)[0][0] if units else ""
    grouped = decimal is not None and spelling.shows_grouping(numbers, decimal)
    return replace(style, decimal=decimal, unit=unit, grouped=grouped, has_words=len(numbers) < len(values))


def with_conventions(styles: dict[str, Style], head: Head, options: ReadOptions) -> dict[str, Style]:
    """Settle what a column's own cells leave open from how the whole table is written."""
    separator = head.layout.separator
    usual = {",": ".", ";": ","}.get(separator)
    columns = zip(*(row.cells[:200] for row in head.sample[:100]), strict=False)
    marks = {mark for column in columns if (mark := decimal_mark(map(str.strip, column)))}

    def completed(style: Style) -> Style:
        style = replace(style, doubts_points=usual == ",", grouped=style.grouped or bool(options.decimal))
        if style.holds in ("text", "nothing"):
            return replace(style, bare_na_is_missing=_quotes_text(head, style.position))
        # A sheet has no separator to go by, and its stored numbers do not show how its text is written.
        cells = (row.cells[style.position] for row in head.sample)
        if not (head.header.text or style.decimal) and any("." in cell for cell in cells):
            return replace(style, doubts_points=True)
        # Between commas, a quoted 1,2 is as likely a list, which says nothing about other columns.
        if style.decimal is None and len(marks) == 1 and separator not in marks:
            # Another column's 1.1 may be a plot's name, so alone it cannot make thousands of 2,125.
            return replace(style, decimal=min(marks), grouped=usual in marks)
        if style.decimal == separator and "." in marks and not options.decimal:
            return replace(style, decimal=".", grouped=False)  # "20,22" is a list or a slip.
        return style

    return {name: completed(style) for name, style in styles.items()}


def _quotes_text(head: Head, position: int) -> bool:
    """Whether even text that needs no quotes has them, as R writes it."""
    rows = [row for row in head.sample if re.fullmatch(r"(?!NA$)[\w .-]+", row.cells[position])]
    if not rows:
        return head.header.text.startswith('"')
    return all(f'"{row.cells[position]}"' in row.text for row in rows)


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
            digits = digits.clone().scatter(rows, self._plain_digits(rows, decimal))
            floats = digits.cast(pl.Float64)
        if codes := [read_number(code, decimal) for code in self.options.na_values or ()]:
            floats = floats.set(floats.is_in(pl.Series(codes, dtype=pl.Float64).implode()), None)
        if lost_digits(floats, self.style):
            return to_column(_exact(digits, floats), "number", self.name, self.locate)
        return floats.to_numpy()

    def _plain_digits(self, rows: pl.Series, decimal: str) -> pl.Series:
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
        bare = cells.set(~readable, None).str.replace_all(spelling.UNIT_OR_GROUPING[decimal], "")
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
        return cells.set(absent, None).str.replace_many(["\r\n", "\xa0"], ["\n", " "]).str.normalize("NFC")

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
        """Refuse to make a factor, unasked, of what are really measurements."""
        if mostly_numbers:
            row = self.cells.str.contains(r"^\s*[-+]?\d").arg_max() or 0
            advice = "If that text marks missing values, add it to na_values=."
            raise self._fault(row, f"and many more numbers, after rows of text. {advice}")
        if unit := spelling.shared_unit(found.levels, len(found)):
            row = self.cells.str.contains(unit, literal=True).arg_max() or 0
            raise self._fault(row, f"a number with its unit. Move {unit!r} from the cells to the header.")
