"""Read one block of a text file or a sheet into a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, takewhile
from typing import TYPE_CHECKING, TypeAlias

import polars as pl

from lsqkit.batch import Batch, Column
from lsqkit.data.options import ReadOptions
from lsqkit.data.text.cells import Cells, is_long
from lsqkit.data.text.footer import footer_line, refuse_subtotals
from lsqkit.data.text.records import Record
from lsqkit.data.text.styles import Style

if TYPE_CHECKING:
    from lsqkit.data.text.delimited import TextBlock
    from lsqkit.data.text.workbook import Sheet

Block: TypeAlias = "TextBlock | Sheet"


@dataclass(frozen=True)
class TextPartition:
    """`styles` says where each wanted column is and how it is written."""

    block: Block
    styles: Mapping[str, Style]
    options: ReadOptions
    size: None = None

    def read(self) -> Batch:
        notes: list[str] = []
        remarks: set[str] = set()
        floats: dict[int, bool] = {}
        for style in self.styles.values():
            plain = style.is_plain and not self.options.na_values
            floats[style.position] = plain and floats.get(style.position, True)
        body = self.body(notes)
        cells = split_columns(body, floats or {0: False}, remarks)
        # Past 2^53, float64 does not hold every whole number, so such a column is read again as text.
        if long := {at: False for at, column in cells.items() if is_long(column)}:
            cells |= split_columns(body, long, remarks)
        size = len(next(iter(cells.values())))

        @cache
        def lines() -> list[int]:
            return [record.line for record in self._rows()]

        def locate(row: int) -> str:
            return self.block.place(lines()[row])

        advise = partial(self._advice, size)
        columns: dict[str, Column] = {}
        for name, style in self.styles.items():
            column = Cells(
                cells[style.position],
                name=name,
                style=style,
                options=self.options,
                locate=locate,
                advise=advise,
            )
            columns[name] = column.convert()
            notes += [f"In column {name!r} of {body.title}, {remark}." for remark in column.remarks]
        if self.options.skip_footer != 0:
            refuse_subtotals(body, columns.values(), self.block)
        notes += [remark.format(body.title) for remark in sorted(remarks)]
        return Batch(columns, size, locate, tuple(dict.fromkeys(notes)), body.title)

    def body(self, notes: list[str]) -> Block:
        """The block, loaded and without any footer."""
        block = self.block.load(any(style.bare_na_is_missing for style in self.styles.values()))
        line = footer_line(block, self.options.skip_footer, notes) if block.last else None
        return block if line is None else block.before(line)

    def _rows(self) -> list[Record]:
        return list(self.block.layout.rows(self.body([]).records(), self.block.place, set()))

    def _advice(self, size: int, row: int) -> str:
        """The option that would leave a faulty row out."""
        if self.block.first and row == 0:
            labels = len(list(takewhile(lambda record: not any(record.values), self._rows()[:5])))
            count = (self.options.units_row or 0) + max(labels, 1)
            if count == 1:
                return " If that row gives units, pass units_row=True."
            return f" If the {count} rows under the header give units or labels, pass units_row={count}."
        return " If that row is not data, see skip_footer=." if self.block.last and row == size - 1 else ""


def split_columns(block: Block, floats: Mapping[int, bool], remarks: set[str]) -> dict[int, pl.Series]:
    """The columns at the keys of `floats`: as floats where it allows that and they all parse, or as text."""
    if quick := block.quick_columns(floats):
        return quick
    columns = {position: pl.Series(dtype=pl.String) for position in floats}
    rows = block.layout.rows(block.records(), block.place, remarks)
    # A few rows at a time, as Python strings take ten times the room.
    while some := [record.cells for record in islice(rows, 10_000)]:
        for position, column in columns.items():
            column.append(pl.Series([cells[position] for cells in some], dtype=pl.String))
    return columns
