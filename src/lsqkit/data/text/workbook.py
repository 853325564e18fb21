"""A worksheet as a block, so that its titles, typos and totals are treated as in any text file."""

import datetime as dt
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self
from xml.etree.ElementTree import ParseError, fromstring
from zipfile import BadZipFile, ZipFile

import polars as pl
import python_calamine as calamine

from lsqkit.batch import level_name
from lsqkit.data.paths import File
from lsqkit.data.source import ReadOptions
from lsqkit.data.text.blocks import UNSEPARATED, Block, Columns, Layout, Record, is_rule
from lsqkit.data.text.header import SAMPLE_LINES
from lsqkit.errors import DataError, OptionError, listing

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ISO_DURATION = re.compile(r"(-?)PT(\d+)H(\d\d)M(\d\d(?:\.\d+)?)S")
Corner = tuple[int, int]


class Sheet:
    """A sheet is read whole. `splits` has its first records."""

    unit = "row"

    def __init__(self, file: File, options: ReadOptions) -> None:
        with file.reading(calamine.CalamineError, BadZipFile, ParseError), file.path.open("rb") as stream:
            book = calamine.load_workbook(stream)
            is_ods = b"opendocument" in _member(file.path, "mimetype")
            chosen = _choose(book, options.sheet, file.title, is_ods)
            cells = _with_elapsed(chosen, file.path)
            merges = _ods_merges(file.path, chosen.name) if is_ods else chosen.merged_cell_ranges
            rows = _unmerged(cells, merges, chosen.start[1] if chosen.start else 0)
        self._rows = {
            line: row
            for line, row in rows.items()
            if float in map(type, row) or not is_rule(list(map(str, row)))
        }
        others = [repr(name) for name in book.sheet_names if name != chosen.name]
        self.title = f"sheet {chosen.name!r} of {file.title}" if others else file.title
        self.notes = (
            [f"Read {self.title}. Pass sheet= for {listing(others)}."] if others and not options.sheet else []
        )
        self._file = replace(file, title=self.title)
        if not chosen.start or not self._rows:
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
            yield Record(line, [_spell(value, self.decimal or ".") for value in self.held[line]])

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


def _choose(
    book: calamine.CalamineWorkbook, sheet: str | int | None, title: str, is_ods: bool
) -> calamine.CalamineSheet:
    names = book.sheet_names
    load = partial(book.get_sheet_by_name, load_merged_cells=not is_ods)
    if sheet is None:
        for each in book.sheets_metadata:
            loaded = load(each.name)
            if each.visible == calamine.SheetVisibleEnum.Visible and loaded.height:
                return loaded
    # A number typed on the command line arrives as text, so names are tried first.
    choices = {str(number): name for number, name in enumerate(names, 1)}
    if isinstance(sheet, str):
        choices |= {name.casefold(): name for name in names}
    name = choices.get("1" if sheet is None else str(sheet).casefold())
    if name is None:
        raise OptionError(f"sheet={sheet!r} is not in {title}, which has {listing(map(repr, names))}.")
    return load(name)


def _unmerged(
    cells: Iterable[Sequence[Any]], ranges: Iterable[tuple[Corner, Corner]], left_edge: int
) -> dict[int, list[Any]]:
    """The rows by number, with a merged value in each of its cells. Text across columns is a heading."""
    rows: dict[int, list[Any]] = dict(enumerate(map(list, cells)))
    merges = [(first, last) for first, last in ranges if first[0] in rows]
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
    return {number + 1: row[left_edge:] for number, row in kept.items()}


def _member(path: Path, name: str) -> bytes:
    """One of the files that are zipped together in a workbook, or nothing."""
    with suppress(BadZipFile, KeyError), ZipFile(path) as archive:
        return archive.read(name)
    return b""


def _ods_merges(path: Path, sheet: str) -> Iterator[tuple[Corner, Corner]]:
    """The corners of each merged cell, which calamine does not give for an .ods file."""
    content = _member(path, "content.xml")
    tables = fromstring(content).iter(f"{_ODS}table") if b"-spanned" in content else ()
    rows = (
        row for each in tables if each.get(f"{_ODS}name") == sheet for row in each.iter(f"{_ODS}table-row")
    )
    top = 0
    for row in rows:
        left = 0
        for cell in row:
            down, across = (int(cell.get(f"{_ODS}number-{way}-spanned", 1)) for way in ("rows", "columns"))
            if down * across > 1:
                yield (top, left), (top + down - 1, left + across - 1)
            left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS}number-rows-repeated", 1))


def _with_elapsed(sheet: calamine.CalamineSheet, path: Path) -> Iterator[Sequence[Any]]:
    """The rows. Excel stores a time as days from an origin, so one past 24 hours shows as a date near it."""
    from_1904 = re.search(rb'date1904="(1|true)"', _member(path, "xl/workbook.xml"))
    columns: list[Sequence[Any]] = list(zip(*sheet.to_python(skip_empty_area=False), strict=True))
    stored = cache(partial(_unformatted, path, sheet.name))
    for k, column in enumerate(columns):
        if not {dt.date, dt.datetime, dt.time} & set(map(type, column)):
            continue
        times = [row for row, value in enumerate(column) if isinstance(value, dt.date | dt.time)]
        dates = (row for row in times if isinstance(column[row], dt.date))
        days = {row: dt.datetime.fromisoformat(str(column[row])) for row in dates}
        hints_at_1904 = len(times) > len(days) and any(day.year == 1904 for day in days.values())
        origin = dt.datetime(1904, 1, 1) if from_1904 or hints_at_1904 else dt.datetime(1899, 12, 31)
        if max(days.values(), default=origin) >= origin + dt.timedelta(days=60):
            continue
        elapsed = {row: day - origin for row, day in days.items()}
        if from_1904:  # Only such a workbook has negative times, whose sign calamine drops.
            elapsed = {row: dt.timedelta(milliseconds=round(stored()[row][k] * 86_400_000)) for row in times}
        columns[k] = [elapsed.get(row, value) for row, value in enumerate(column)]
    return zip(*columns, strict=True)


def _unformatted(path: Path, sheet: str) -> list[list[Any]]:
    """Without its styles, a workbook has plain numbers in place of times."""
    with ZipFile(path) as whole, ZipFile(copy := io.BytesIO(), "w") as bare:
        for name in whole.namelist():
            if "styles" not in name:
                bare.writestr(name, whole.read(name))
    copy.seek(0)
    return calamine.load_workbook(copy).get_sheet_by_name(sheet, load_merged_cells=False).to_python(False)


def _spell(value: Any, decimal: str | None) -> str:
    """Given a `decimal` mark, a stored 2.125 is written 2.1250, which can be read in only one way."""
    if isinstance(value, float):
        text = level_name(value)
        return re.sub(r"(\.\d{3})$", r"\g<1>0", text).replace(".", decimal) if decimal else text
    if isinstance(value, str) and (elapsed := _ISO_DURATION.fullmatch(value)):  # as an .ods file has it
        return elapsed.expand(r"\1\2:\3:\4")
    if isinstance(value, dt.timedelta):
        hours, rest = divmod(abs(value), dt.timedelta(hours=1))
        return f"{'-' if value.days < 0 else ''}{hours}{str(rest).removeprefix('0')}"
    return str(value).lower() if isinstance(value, bool) else re.sub(r"[\r\n]+", " ", str(value))
