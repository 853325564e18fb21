"""A delimited text file: settle how it is written, then hand out its blocks."""

import codecs
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from lsqkit.batch import LABEL_ROLES, Partition, Role
from lsqkit.data import blocks
from lsqkit.data.blocks import Block, Text
from lsqkit.data.dates import TIME_OF_DAY, looks_like_time
from lsqkit.data.layout import GLANCE, find_layout, is_comment
from lsqkit.data.options import ReadOptions
from lsqkit.data.source import FileScan, Header
from lsqkit.data.spelling import GAPS, decimal_mark, is_number
from lsqkit.data.splitting import Grid
from lsqkit.data.styles import Style, infer_style
from lsqkit.data.text_partition import TextPartition
from lsqkit.errors import DataError

SAMPLE_LINES = 500
SAMPLE_BYTES = 1 << 20
# The decimal mark that goes with a separator.
USUAL_MARKS = {",": ".", ";": ","}


def _head(text: Text, skip: int) -> list[bytes]:
    """The first lines: fewer if they are long, and more if they are comments."""
    head, lines, comments = bytearray(), 0, 0
    for chunk in text.chunks(1 << 16):
        head += chunk
        lines += chunk.count(b"\n") or chunk.count(b"\r")
        comments += chunk.count(b"\n#")
        enough = lines - skip - comments > (5 if len(head) > SAMPLE_BYTES else SAMPLE_LINES)
        if enough or b"\0" in chunk or len(head) > blocks.LONGEST_RECORD:
            whole = bytes(head).splitlines(keepends=True)[:-1]
            return whole[: skip + comments + SAMPLE_LINES] or [bytes(head)]
    return bytes(head).splitlines(keepends=True)


def _grid_for(grid: Grid, block: Block) -> Grid:
    return replace(grid, text=replace(grid.text, origin=block.origin))


class TextFile(Header):
    def __init__(
        self, text: Text, options: ReadOptions, expected: Collection[str], notes: tuple[str, ...] = ()
    ) -> None:
        head = _head(text, options.skip_rows or 0)
        if 2 * sum(line.endswith(b"\r") for line in head) > len(head) + 1:
            text = replace(text, bare_returns=True)
            head = _head(text, options.skip_rows or 0)
        if not head:
            raise DataError(f"{text.title} is empty.")
        if any(b"\0" in line for line in head):
            raise text.not_text(text.title)
        self._lines = [text.decode(line, number) for number, line in enumerate(head, 1)]
        self._lines[0] = self._lines[0].removeprefix(codecs.BOM_UTF8.decode())
        layout, found = find_layout(self._lines, text, options, expected)
        advice = f" The header was taken from {text.unit} {layout.header_line}; see skip_rows="
        super().__init__(
            layout.names, text.title, advice + (" and separator=." if text.unit == "line" else ".")
        )
        self._text, self._options, self._notes = text, options, (*notes, *found)
        self._body = sum(map(len, head[: layout.body_line - 1])), layout.body_line
        needed = max((position + 1 for position, name in enumerate(layout.names) if name), default=1)
        self._sample = [row.cells for row in layout.sample if needed <= len(row.cells) <= layout.width]
        firsts = [row[0].strip() for row in self._sample[:GLANCE] if not is_comment(row)]
        # Where the first column is numbers or dates, a row that starts with # was commented out.
        values = [is_number(cell) or looks_like_time(cell) for cell in firsts if cell.lower() not in GAPS]
        numbered = 2 * sum(values) > len(values)
        if numbered:
            self._sample = [row for row in self._sample if not is_comment(row)]
        self._grid = Grid(
            replace(text, content=None), layout.separator, layout.width, len(layout.names), needed, numbered
        )

    def scan(self, roles: Mapping[str, Role], every_row: bool) -> FileScan:
        grid, options = self._grid, self._options
        # Narrow files have more rows per byte, and very wide ones pay for each column in each block.
        size = blocks.BLOCK_BYTES * min(grid.width, 8) // 8 * (1 + grid.width // 4000)
        cuts = _Cuts(self._text, grid.separator, *self._body, size)
        positions = {name: self.position(name) for name in roles}
        styles = {
            name: infer_style([row[positions[name]] for row in self._sample], role, options)
            for name, role in roles.items()
        }
        # A remark in the first column rules a row out only if that column must give a value.
        if every_row and all(styles[name].kind == "text" for name in roles if positions[name] == 0):
            grid = replace(grid, skips_comments=False, keeps_rows=True)
        self._look_further(grid, styles, positions, cuts)
        wanted = {
            name: (positions[name], self._in_context(style, positions[name]))
            for name, style in styles.items()
        }

        def partitions(kinds: Mapping[str, str]) -> Iterator[Partition]:
            filled = {name: (at, style.borrowing(kinds.get(name))) for name, (at, style) in wanted.items()}
            return (TextPartition(_grid_for(grid, block), block, filled, options) for block in cuts)

        count = None if grid.text.file.format == "gzip" else max(1, grid.text.file.size // size)
        kinds = {name: style.kind for name, style in styles.items() if style.kind}
        notes = (*self._notes, *self._style_notes({name: style for name, (_, style) in wanted.items()}))
        return FileScan(notes, count, kinds, partitions)

    def _look_further(
        self, whole: Grid, styles: dict[str, Style], positions: Mapping[str, int], cuts: "_Cuts"
    ) -> None:
        """Read on while some column has shown no value, or no date that settles day and month."""
        undecided = [name for name, style in styles.items() if style.undecided]
        for block in cuts if undecided else ():
            grid = _grid_for(whole, block)
            data = TextPartition(grid, block, {}, self._options).body([])
            cells, _ = grid.split(data, block.line, {positions[name]: False for name in undecided}, [])
            for name in undecided:
                distinct = cells[positions[name]].drop_nulls().unique(maintain_order=True).to_list()
                style = infer_style(distinct, styles[name].role, self._options)
                if styles[name].holds == "nothing" or style.holds == "times":
                    styles[name] = style
            undecided = [name for name in undecided if styles[name].undecided]
            if not undecided:
                return

    def _in_context(self, style: Style, position: int) -> Style:
        """Add what the rest of the file says about a column."""
        if self._options.decimal:
            style = replace(style, grouped=True)
        elif style.holds == "numbers":
            usual = USUAL_MARKS.get(self._grid.separator) if self._text.unit == "line" else None
            if style.decimal is None:
                # Another column's 1.1 may be a plot's name, so alone it cannot make thousands of 2,125.
                return replace(style, decimal=self._decimal, grouped=bool(usual) and self._decimal == usual)
            if style.decimal == "," and usual == "." and "." in self._marks:
                return replace(style, decimal=".", grouped=False)  # "20,22" is a list or a slip.
        if style.holds in ("text", "nothing") and self._quoted:
            # Only a value that needs no quotes shows that the writer quotes all text, as R does.
            cells = {row[position] for row in self._sample} - {"NA"}
            plain = {cell for cell in cells if re.fullmatch(r"[\w .-]+", cell)} or {self.header[position]}
            return replace(style, bare_na_is_gap=plain <= self._quoted)
        return style

    @cached_property
    def _quoted(self) -> set[str]:
        return set(re.findall(r'"([^"]*)"', "".join(self._lines)))

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the file's columns show."""
        columns = zip(*(row[:200] for row in self._sample[:100]), strict=False)
        return {mark for column in columns if (mark := decimal_mark(map(str.strip, column)))}

    @property
    def _decimal(self) -> str | None:
        # Between commas, a quoted 1,2 is as likely a list, which says nothing about other columns.
        agreed = len(self._marks) == 1 and self._grid.separator not in self._marks
        return min(self._marks) if agreed else None

    def _style_notes(self, styles: Mapping[str, Style]) -> Iterator[str]:
        given = self._options.date_format
        if self._options.decimal is None and any(style.decimal == "," for style in styles.values()):
            yield f"Read the comma as the decimal mark in {self.title}."
        if given and styles and not any(given in style.formats for style in styles.values()):
            yield f"date_format= matches none of the columns used from {self.title}."
        for name, style in styles.items():
            if style.role in LABEL_ROLES:
                continue
            column = f"In column {name!r} of {self.title}"
            if style.unit:
                yield f"{column}, the sign {style.unit} was dropped and the numbers were kept as written."
            if len(style.formats) == 1 and style.formats[0] not in ("%Y-%m-%d", TIME_OF_DAY, given):
                yield f"{column}, dates were read as {style.formats[0]}."


class _Cuts:
    """A file's blocks. Byte ranges are remembered after the first pass, but held bytes are not."""

    def __init__(self, text: Text, separator: str, start: int, line: int, size: int) -> None:
        self._arguments = text, separator, start, line, size
        self._known = blocks.unquoted_blocks(text, start, line, size) or []

    def __iter__(self) -> Iterator[Block]:
        if self._known:
            yield from self._known
            return
        found = []
        for block in blocks.blocks(*self._arguments):
            if block.held is None:
                found.append(block)
            yield block
        self._known = found
