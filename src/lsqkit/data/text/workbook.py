"""A worksheet as a block, so that its titles, typos and totals are treated as in any text file."""

import datetime as dt
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import polars as pl
import python_calamine as calamine

from lsqkit.batch import level_name
from lsqkit.data.options import ReadOptions
from lsqkit.data.paths import File
from lsqkit.data.text.blocks import Block
from lsqkit.data.text.header import SAMPLE_LINES
from lsqkit.data.text.records import UNSEPARATED, Layout, Record, is_rule
from lsqkit.data.text.regular import Columns
from lsqkit.errors import DataError, OptionError, listing

# Excel stores a time as days from here. One that passes 24 hours shows as a date in early 1900.
DAY_ZERO = dt.datetime(1899, 12, 31)


class Sheet:
    """It is read whole. `splits` has its first records."""

    unit = "row"

    def __init__(self, file: File, options: ReadOptions) -> None:
        with file.reading(calamine.CalamineError), file.path.open("rb") as stream:
            book = calamine.load_workbook(stream)
            chosen = _choose(book, options.sheet, file.title)
        others = [repr(name) for name in book.sheet_names if name != chosen.name]
        self.title = f"sheet {chosen.name!r} of {file.title}" if others else file.title
        self.notes = (
            [f"Read {self.title}. Pass sheet= for {listing(others)}."] if others and not options.sheet else []
        )
        self._file = replace(file, title=self.title)
        self._rows = _typed_rows(chosen)
        if not self._rows:
            raise DataError(f"{self.title} is empty.")
        # Among text such as 1,5, the stored number 2.125 must not pass for 2125.
        texts = " ".join(value for row in self._rows.values() for value in row if isinstance(value, str))
        self._decimal = options.decimal or ("." if re.search(r"\d,\d", texts) else None)
        top = self._block(Layout(UNSEPARATED, 0, ()), (options.skip_rows or 0) + 1)
        self.splits = [(UNSEPARATED, list(islice(top.records(), SAMPLE_LINES)))]

    def blocks(self, layout: Layout, line: int) -> tuple[Callable[[], Iterable[Block]], int]:
        return lambda: [self._block(layout, line)], 1

    def _block(self, layout: Layout, line: int) -> "_SheetBlock":
        rows = {number: row for number, row in self._rows.items() if number >= line}
        return _SheetBlock(self._file, layout, held=rows, decimal=self._decimal)


@dataclass(frozen=True, kw_only=True)
class _SheetBlock(Block):
    """Values are spelt as text only where they must be judged as text."""

    held: Mapping[int, Sequence[Any]]
    decimal: str | None

    def place(self, line: int) -> str:
        return f"row {line} of {self.file.title}"

    def records(self, tail: bool = False) -> Iterator[Record]:
        for line in list(self.held)[-SAMPLE_LINES if tail else 0 :]:
            yield Record(line, [_spell(value, self.decimal) for value in self.held[line]])

    def before(self, line: int) -> Self:
        return replace(self, held={number: row for number, row in self.held.items() if number < line})

    def columns(self, wanted: Collection[int], plain: Collection[int], notes: list[str]) -> Columns:
        if any(isinstance(row[0], str) and "#" in row[0] for row in self.held.values()):
            return super().columns(wanted, plain, notes)
        columns = {}
        for position in wanted:
            values = [row[position] for row in self.held.values()]
            if position not in plain or set(map(type, values)) != {float}:
                values = [_spell(value, self.decimal) for value in values]
            columns[position] = pl.Series(values, dtype=None if values else pl.String)
        return columns


def _choose(book: calamine.CalamineWorkbook, sheet: str | int | None, title: str) -> calamine.CalamineSheet:
    names = book.sheet_names
    if sheet is None:
        for each in book.sheets_metadata:
            loaded = book.get_sheet_by_name(each.name, load_merged_cells=True)
            if each.visible == calamine.SheetVisibleEnum.Visible and loaded.height:
                return loaded
    # A number typed on the command line arrives as text, so names are tried first.
    choices = {str(number): name for number, name in enumerate(names, 1)}
    if isinstance(sheet, str):
        choices |= {name.casefold(): name for name in names}
    name = choices.get("1" if sheet is None else str(sheet).casefold())
    if name is None:
        raise OptionError(f"sheet={sheet!r} is not in {title}, which has {listing(map(repr, names))}.")
    return book.get_sheet_by_name(name, load_merged_cells=True)


def _unmerged(sheet: calamine.CalamineSheet) -> dict[int, list[Any]]:
    """The rows by number, with a merged value in each of its cells. Text across columns is a heading."""
    rows: dict[int, list[Any]] = dict(enumerate(sheet.to_python(skip_empty_area=False)))
    merges = [(first, last) for first, last in sheet.merged_cell_ranges or () if first[0] in rows]
    # A row with no cell of its own only makes the one above taller.
    covered = {
        number for first, last in merges for number in range(first[0] + 1, min(last[0] + 1, len(rows)))
    }
    kept = {number: row for number, row in rows.items() if number not in covered or set(row) != {""}}
    for (top, left), (bottom, right) in merges:
        value = rows[top][left] if left < len(rows[top]) else ""
        span = slice(left, left + 1 if isinstance(value, str) else right + 1)
        for row in filter(None, map(kept.get, range(top, bottom + 1))):
            row[span] = [value] * len(row[span])
    return {number + 1: row[sheet.start[1] :] for number, row in kept.items()} if sheet.start else {}


def _typed_rows(sheet: calamine.CalamineSheet) -> dict[int, Sequence[Any]]:
    rows = _unmerged(sheet)
    columns = map(_with_elapsed, zip(*rows.values(), strict=True))
    numbered = zip(rows, zip(*columns, strict=True), strict=True)
    return {
        line: row for line, row in numbered if float in map(type, row) or not is_rule(list(map(str, row)))
    }


def _with_elapsed(column: Sequence[Any]) -> Sequence[Any]:
    latest = max((value.timetuple() for value in column if isinstance(value, dt.date)), default=None)
    if latest is None or latest[:2] > (1900, 2):
        return column
    return [
        dt.datetime.fromisoformat(str(value)) - DAY_ZERO if isinstance(value, dt.date) else value
        for value in column
    ]


def _spell(value: Any, decimal: str | None) -> str:
    if isinstance(value, float):
        text = level_name(value)
        return re.sub(r"(\.\d{3})$", r"\g<1>0", text).replace(".", decimal) if decimal else text
    if isinstance(value, dt.timedelta):
        hours, rest = divmod(abs(value), dt.timedelta(hours=1))
        return f"{'-' if value.days < 0 else ''}{hours}{str(rest).removeprefix('0')}"
    return str(value).lower() if isinstance(value, bool) else re.sub(r"[\r\n]+", " ", str(value))
