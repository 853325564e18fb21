"""A text file or a sheet as a table: settle how it is written, then hand out its blocks."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from lsqkit.batch import Partition, Role
from lsqkit.data.options import ReadOptions
from lsqkit.data.paths import File
from lsqkit.data.source import Selection, Source
from lsqkit.data.text.delimited import TextFile
from lsqkit.data.text.header import GLANCE, SEPARATORS, UNSEPARATED, find_head, splittings
from lsqkit.data.text.partition import Block, TextPartition, split_columns
from lsqkit.data.text.records import Layout, Record
from lsqkit.data.text.spelling import MISSING, is_value
from lsqkit.data.text.styles import Conventions, Style, infer_style
from lsqkit.errors import DataError

if TYPE_CHECKING:
    from lsqkit.data.text.workbook import Sheet


def open_text(file: File, options: ReadOptions, expected: Collection[str], every_row: bool) -> "TextTable":
    """A delimited file, whose header is the row with most of the `expected` names."""
    text = TextFile(file, options.encoding, options.skip_rows or 0)
    return TextTable(text, splittings(text.lines, options), options, expected, every_row)


class TextTable(Source):
    """`splits` has the first records of the `document`, under each separator that it may have."""

    def __init__(
        self,
        document: "TextFile | Sheet",
        splits: Mapping[str, list[Record]],
        options: ReadOptions,
        expected: Collection[str],
        every_row: bool,
    ) -> None:
        self._every_row = every_row
        head = find_head(splits, options, expected)
        if head is None:
            beyond = f" after the {options.skip_rows} that skip_rows= skips" if options.skip_rows else ""
            raise DataError(f"{document.title} has no rows{beyond}.")
        place = document.place(head.header.line)
        if head.looks_like_data and all(map(is_value, filter(None, head.names))):
            raise DataError(
                f"Found values instead of column names at {place}. Add a header, "
                f"or pass skip_rows={head.header.line - 1} if these are the names."
            )
        helps = "skip_rows= and separator=" if isinstance(document, TextFile) else "skip_rows="
        super().__init__(head.names, document.title, f" The header was taken from {place}; see {helps}.")
        self._document, self._head, self._options = document, head, options
        needed = max((position + 1 for position, name in enumerate(head.names) if name), default=1)
        rows = [row for row in head.sample if needed <= len(row.cells) <= head.width]
        # Where the first column is numbers or dates, a row that starts with # was commented out.
        firsts = [row.cells[0].strip() for row in rows[:GLANCE] if not row.is_comment]
        values = [is_value(cell) for cell in firsts if cell.lower() not in MISSING]
        numbered = 2 * sum(values) > len(values)
        self._sample = [row for row in rows if not (numbered and row.is_comment)]
        self._layout = Layout(head.separator, head.width, len(head.names), needed, skips_comments=numbered)
        self.notes = list(self._layout_notes())

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        layout, options = self._layout, self._options
        styles = {}
        for name, role in roles.items():
            position = self.position(name)
            styles[name] = infer_style([row.cells[position] for row in self._sample], position, role, options)
        # A remark in the first column rules a row out only if that column must give a value.
        if self._every_row and all(style.kind == "text" for style in styles.values() if style.position == 0):
            layout = replace(layout, skips_comments=False, keeps_rows=True)
        blocks, count = self._document.blocks(layout, self._head.body_line)
        self._look_further(styles, blocks())
        conventions = Conventions(self._head.header, self._sample, layout.separator, options)
        styles = {name: conventions.complete(style) for name, style in styles.items()}

        def split() -> Iterator[Partition]:
            return (TextPartition(block, styles, options) for block in blocks())

        kinds = {name: style.kind for name, style in styles.items() if style.kind}
        return Selection(split, count, (*self.notes, *self._style_notes(styles)), kinds)

    def _look_further(self, styles: dict[str, Style], blocks: Iterable[Block]) -> None:
        """Read on while some column has shown no value, or no date that settles day and month."""
        remaining = iter(blocks)
        while undecided := {name: style for name, style in styles.items() if style.undecided}:
            block = next(remaining, None)
            if block is None:
                return
            body = TextPartition(block, {}, self._options).body([])
            cells = split_columns(body, {style.position: False for style in undecided.values()}, set())
            for name, style in undecided.items():
                distinct = cells[style.position].drop_nulls().unique(maintain_order=True).to_list()
                found = infer_style(distinct, style.position, style.role, self._options)
                if style.holds == "nothing" or found.holds == "times":
                    styles[name] = found

    def _layout_notes(self) -> Iterator[str]:
        head = self._head
        if self._options.separator is None and head.separator not in (",", UNSEPARATED):
            yield f"Read {self.title} as separated by {SEPARATORS.get(head.separator, repr(head.separator))}."
        if self._options.skip_rows is None and head.header.line > 1:
            yield f"Skipped what is above the header at {self._document.place(head.header.line)}."
        for position, name in enumerate(head.names):
            if not name and any("".join(row.cells[position : position + 1]).strip() for row in head.sample):
                which = f"column {position + 1}" if position else "first column (an index)"
                yield f"The unnamed {which} of {self.title} was left out."

    def _style_notes(self, styles: Mapping[str, Style]) -> Iterator[str]:
        given = self._options.date_format
        if self._options.decimal is None and any(style.decimal == "," for style in styles.values()):
            yield f"Read the comma as the decimal mark in {self.title}."
        if given and styles and not any(given in style.formats for style in styles.values()):
            yield f"date_format= matches none of the columns used from {self.title}."
        for name, style in styles.items():
            for remark in style.remarks(given):
                yield f"In column {name!r} of {self.title}, {remark}."
