"""Read one block of a text file into a batch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import polars as pl

from lsqkit.batch import LABEL_ROLES, Batch, Column, Labels
from lsqkit.data.blocks import Block, is_blank, records_end
from lsqkit.data.cells import Reading, convert
from lsqkit.data.footer import ends_with_sums, footer_start, totals_error
from lsqkit.data.options import ReadOptions
from lsqkit.data.splitting import Grid
from lsqkit.data.styles import Style
from lsqkit.data.subtotals import first_subtotal, labelled_rows
from lsqkit.errors import DataError, OptionError

# Footnotes and totals are looked for in this much of the end of a file.
TAIL_BYTES = 1 << 14


@dataclass(frozen=True)
class TextPartition:
    """`wanted` gives each column's position and style."""

    grid: Grid
    block: Block
    wanted: Mapping[str, tuple[int, Style]]
    options: ReadOptions
    size: None = None

    def read(self) -> Batch:
        notes: list[str] = []
        floats: dict[int, bool] = {}
        for position, style in self.wanted.values():
            floats[position] = floats.get(position, True) and self._is_plain(style)
        body = self.body(notes)
        cells, size = self.grid.split(body, self.block.line, floats, notes)
        doubts_totals = self.block.first and self.options.skip_footer != 0
        labelled = labelled_rows(body, self.grid.rows(body, self.block.line, [])) if doubts_totals else []
        del body

        @cache
        def lines() -> list[int]:
            return [record.line for record in self.grid.rows(self.body([]), self.block.line, [])]

        def locate(row: int) -> str:
            return self.grid.text.place(lines()[row])

        def advise(row: int) -> str:
            if self.block.first and row == 0 and not self.options.units_row:
                return " If that row gives units, pass units_row=True."
            return (
                " If that row is not data, see skip_footer=." if self.block.last and row == size - 1 else ""
            )

        columns: dict[str, Column] = {}
        for name, (position, style) in self.wanted.items():
            if cells[position].dtype == pl.Float64:
                columns[name] = cells[position].to_numpy()
            else:
                extra, point = tuple(self.options.na_values or ()), self.grid.separator != ";"
                reading = Reading(name, self.grid.text.title, style, extra, point, locate, advise, notes)
                columns[name] = convert(cells[position], reading)
        numbers = [
            each for each in columns.values() if not isinstance(each, Labels) and each.dtype.kind == "f"
        ]
        whole = self.block.first and self.block.last
        if whole and self.options.skip_footer is None and ends_with_sums(numbers):
            below = self.grid.records(self.block.read(self.grid.text.file), self.block.line)
            rows = sum(record.line >= lines()[-1] and not is_blank(record.cells) for record in below)
            raise totals_error(locate(size - 1), rows)
        if (row := first_subtotal(labelled, numbers, self.block.last)) is not None:
            raise DataError(
                f"The row at {locate(row)} looks like a total of the rows beside it. "
                "Remove the totals from the table, or pass skip_footer=0 if every row is data."
            )
        return Batch(columns, size, locate, tuple(dict.fromkeys(notes)))

    def _is_plain(self, style: Style) -> bool:
        """Whether whatever polars accepts as a float in this column is read rightly."""
        point = style.decimal == "." or (style.decimal is None and self.grid.separator != ";")
        numbers = style.holds == "numbers" and style.role not in LABEL_ROLES
        return numbers and point and not style.unit and not self.options.na_values

    def body(self, notes: list[str]) -> bytes:
        """The block's bytes, without any footer."""
        data = self.block.read(self.grid.text.file)
        if self.block.last:
            data = self._without_footer(data if data.endswith(b"\n") or not data else data + b"\n", notes)
        if any(style.bare_na_is_gap for _, style in self.wanted.values()):
            # Parsing drops the quotes. A space, trimmed later, keeps the text "NA" apart from R's gap.
            data = re.sub(rb'"NA"(?<!""NA")(?!")', b'"NA "', data)
        return data

    def _without_footer(self, data: bytes, notes: list[str]) -> bytes:
        grid, skip = self.grid, self.options.skip_footer
        unpadded = len(data.rstrip(b' \t\r\n"' + grid.separator.encode()))
        start = 0 if skip else records_end(data[: max(unpadded - TAIL_BYTES, 0)], grid.separator)
        line = self.block.line + data.count(b"\n", 0, start)
        rows = list(grid.records(data[start:], line))
        filled = [number for number, row in enumerate(rows) if not is_blank(row.cells)]
        if skip is None:
            end = footer_start(rows, grid, whole=self.block.first and not start)
            if remarks := [number for number in filled if number >= end]:
                notes.append(
                    f"Skipped the text under the table, from {grid.text.place(rows[remarks[0]].line)}."
                )
        elif skip > len(filled):
            raise OptionError(f"skip_footer={skip} is more rows than can be left off {grid.text.title}.")
        else:
            end = filled[-skip - 1] + 1 if skip < len(filled) else 0
        if grid.width == 1 and not skip:
            # A quoted empty cell is a gap even at the end, where blank lines are only padding.
            end = max((number + 1 for number, row in enumerate(rows) if row.cells), default=0)
            if end < len(rows):
                notes.append(f"Blank lines at the end of {grid.text.title} were skipped.")
        elif not skip and any(len(row.cells) == grid.width and is_blank(row.cells) for row in rows[end:]):
            notes.append(f"Blank rows at the end of {grid.text.title} were skipped.")
        if end == len(rows):
            return data
        return data[:start] + b"".join(data[start:].splitlines(keepends=True)[: rows[end].line - line])
