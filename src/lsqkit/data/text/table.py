"""A text file or a sheet as a table: settle how it is written, then hand out its blocks."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile

from lsqkit.batch import Batch, Partition, Role
from lsqkit.data.source import ReadOptions, Selection, Source
from lsqkit.data.text.blocks import Block, Record
from lsqkit.data.text.cells import Cells, Style, fits_date_format, infer_style, lost_digits, with_conventions
from lsqkit.data.text.delimited import TextFile
from lsqkit.data.text.footer import refuse_subtotals, without_footer
from lsqkit.data.text.header import GLANCE, find_head
from lsqkit.data.text.spelling import MISSING, is_value
from lsqkit.data.text.workbook import Sheet
from lsqkit.errors import DataError


class TextTable(Source):
    """Its header is the row with most of the `expected` names. See `Source.expect` for `every_row`."""

    def __init__(
        self, document: TextFile | Sheet, options: ReadOptions, expected: Collection[str], every_row: bool
    ) -> None:
        head = find_head(document.splits, options, expected)
        if head is None:
            beyond = f" after the {options.skip_rows} that skip_rows= skips" if options.skip_rows else ""
            raise DataError(f"{document.title} has no rows{beyond}.")
        layout = head.layout
        place = f"{document.unit} {head.header.line} of {document.title}"
        if options.skip_rows is None and all(map(is_value, filter(None, layout.names))):
            raise DataError(
                f"Found values instead of column names at {place}. Add a header, "
                f"or pass skip_rows={head.header.line - 1} if these are the names."
            )
        helps = "skip_rows= and separator=" if isinstance(document, TextFile) else "skip_rows= and sheet="
        super().__init__(layout.names, document.title, f" The header was taken from {place}; see {helps}.")
        self._document = document
        self._options = options
        self._every_row = every_row
        rows = [row for row in head.sample if layout.needed <= len(row.cells) <= layout.width]
        # Where the first column is numbers or dates, a row that starts with # was commented out.
        firsts = [row.cells[0].strip() for row in rows[:GLANCE] if not row.is_comment]
        values = [is_value(cell) for cell in firsts if cell.lower() not in MISSING]
        numbered = 2 * sum(values) > len(values)
        sample = [row for row in rows if not (numbered and row.is_comment)]
        self._head = replace(head, layout=replace(layout, skips_comments=numbered), sample=sample)

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        head = self._head
        options = self._options
        styles = {}
        for name, role in roles.items():
            position = self.position(name)
            styles[name] = infer_style([row.cells[position] for row in head.sample], position, role, options)
        layout = head.layout
        # A remark in the first column rules a row out only if that column must give a value.
        if self._every_row and all(style.kind == "text" for style in styles.values() if style.position == 0):
            layout = replace(layout, skips_comments=False, keeps_rows=True)
        blocks, count = self._document.blocks(layout, head.body_line)
        self._look_further(styles, blocks())
        styles = with_conventions(styles, head, options)

        def split() -> Iterator[Partition]:
            return (TextPartition(block, styles, options) for block in blocks())

        kinds = {name: style.kind for name, style in styles.items() if style.kind}
        notes = (*self._document.notes, *self._notes(styles))
        return Selection(split, count, notes, kinds, fits_date_format=self._fits_date_format(styles))

    def _fits_date_format(self, styles: Mapping[str, Style]) -> bool:
        """Whether date_format= fits any column, used or not, or may be meant for one that is empty here."""
        if not (format := self._options.date_format):
            return False
        if any(format in style.formats or style.holds == "nothing" for style in styles.values()):
            return True
        columns = zip(*(row.cells for row in self._head.sample), strict=False)
        return any(fits_date_format(column, self._options) for column in columns)

    def _look_further(self, styles: dict[str, Style], blocks: Iterable[Block]) -> None:
        """Read on while some column has shown no value, or no date that settles day and month."""
        for block in blocks if any(style.undecided for style in styles.values()) else ():
            undecided = {name: style for name, style in styles.items() if style.undecided}
            if not undecided:
                return
            body = TextPartition(block, {}, self._options).body([])
            cells = body.columns([style.position for style in undecided.values()], [], [])
            for name, style in undecided.items():
                distinct = cells[style.position].drop_nulls().unique(maintain_order=True).to_list()
                found = infer_style(distinct, style.position, style.role, self._options)
                if style.holds == "nothing" or found.holds == "times":
                    styles[name] = found

    def _notes(self, styles: Mapping[str, Style]) -> Iterator[str]:
        options = self._options
        line = self._head.header.line
        if options.skip_rows is None and line > 1:
            yield f"Skipped what is above the header at {self._document.unit} {line} of {self.title}."
        # An unnamed first column is the index that R and pandas write, which nobody misses.
        for position, name in enumerate(self.header[1:], 1):
            cells = (cell for row in self._head.sample for cell in row.cells[position : position + 1])
            if not name and any(map(str.strip, cells)):
                yield f"The unnamed column {position + 1} of {self.title} was left out."
        if options.decimal is None and any(style.decimal == "," for style in styles.values()):
            yield f"Read the comma as the decimal mark in {self.title}."
        if options.date_format and all(options.date_format not in style.formats for style in styles.values()):
            yield f"date_format= matches none of the columns used from {self.title}."
        for name, style in styles.items():
            for remark in style.remarks(options.date_format):
                yield f"In column {name!r} of {self.title}, {remark}."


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
        """Name a row of a batch of `size`. If each row is one line, they need not be parsed again."""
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
