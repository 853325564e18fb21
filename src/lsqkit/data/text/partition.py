"""Read one block of a text file or a sheet into a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile

from lsqkit.batch import Batch
from lsqkit.data.options import ReadOptions
from lsqkit.data.text.blocks import Block
from lsqkit.data.text.cells import Cells, lost_digits
from lsqkit.data.text.footer import refuse_subtotals, without_footer
from lsqkit.data.text.records import Record
from lsqkit.data.text.styles import Style


@dataclass(frozen=True)
class TextPartition:
    """`styles` says where each wanted column is and how it is written."""

    block: Block
    styles: Mapping[str, Style]
    options: ReadOptions
    size: None = None

    def read(self) -> Batch:
        notes: list[str] = []
        body = self.body(notes)
        styles = self.styles.values()
        positions = {style.position for style in styles} or {0}
        as_text = {style.position for style in styles if self.options.na_values or not style.is_plain}
        cells = body.columns(positions, positions - as_text, notes)
        # A column with more digits than float64 holds is read again as text.
        if long := {style.position for style in styles if lost_digits(cells[style.position], style)}:
            cells |= body.columns(long, [], notes)
        size = len(cells[min(positions)])
        columns = {}
        locate = partial(self.locate, size)
        for name, style in self.styles.items():
            column = Cells(
                cells=cells[style.position],
                name=name,
                style=style,
                options=self.options,
                locate=locate,
                advise=self._advice,
            )
            columns[name] = column.convert()
            notes += [f"In column {name!r} of {body.file.title}, {remark}." for remark in column.remarks]
        if self.options.skip_footer != 0:
            refuse_subtotals(body, columns.values(), self.block)
        return Batch(columns, size, locate, notes=tuple(dict.fromkeys(notes)), file=body.file.title)

    def body(self, notes: list[str]) -> Block:
        """The block, loaded and without any footer."""
        block = self.block.load(any(style.bare_na_is_missing for style in self.styles.values()))
        return without_footer(block, self.options.skip_footer, notes) if block.last else block

    @cached_property
    def _rows(self) -> list[Record]:
        return list(self.body([]).rows([]))

    def locate(self, size: int, row: int) -> str:
        """Among `size` rows. If each is one line, there is no need to parse them again."""
        body = self.body([])
        return body.place(body.line + row if body.data.count(b"\n") == size else self._rows[row].line)

    def _advice(self, row: int) -> str:
        """The option that would leave a faulty row out."""
        if self.block.first and row == 0:
            labels = len(list(takewhile(lambda record: not record.has_values, self._rows[:5])))
            count = (self.options.units_row or 0) + max(labels, 1)
            rows = f"the {count} rows under the header give" if count > 1 else "that row gives"
            return f" If {rows} units or labels, pass units_row={count}."
        is_last = self.block.last and row == len(self._rows) - 1
        return " If that row is not data, see skip_footer=." if is_last else ""
