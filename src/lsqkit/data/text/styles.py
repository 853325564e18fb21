"""Decide from a sample of its cells what a text column holds and how it is written."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from lsqkit.batch import LABEL_ROLES, Role
from lsqkit.data.options import ReadOptions
from lsqkit.data.text import dates, spelling
from lsqkit.data.text.header import GLANCE, Head
from lsqkit.data.text.spelling import MISSING, TRUTHS, UNIT, decimal_mark, is_number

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
    """What the column's own cells show."""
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
