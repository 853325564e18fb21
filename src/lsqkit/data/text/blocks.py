"""A run of whole records of a text file, which any worker can read.

polars parses a block in which every line is a full row. It cannot skip titles, comments or footnotes, or
name a faulty line, so the few other blocks are split into records here.
"""

import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.data.paths import File
from lsqkit.data.text.spelling import is_value
from lsqkit.errors import DataError, counted

# One column has no separator, and nor has a sheet, so they are given one that text never holds.
UNSEPARATED = "\x1f"
# Footnotes and totals are looked for in this much of the end of a file.
TAIL_BYTES = 1 << 14
NEWLINE, RETURN, QUOTE = b'\n\r"'
Columns = dict[int, pl.Series]


class Record(NamedTuple):
    """`text` is the record as a text file writes it, which may take several lines from `line` on."""

    line: int
    cells: list[str]
    text: str = ""

    @property
    def next_line(self) -> int:
        return self.line + max(self.text.count("\n"), 1)

    @property
    def is_blank(self) -> bool:
        return not self.filled()

    @property
    def is_comment(self) -> bool:
        """Whether it starts with #, other than with a spreadsheet's error value such as #N/A or #DIV/0!."""
        first = self.cells[0].strip()
        return first.startswith("#") and not re.fullmatch(r"#(N/?A|[A-Z/0]+[!?]|#+)", first)

    @property
    def has_values(self) -> bool:
        """Whether it has numbers, times or missing values. 30 cells are enough to tell data from names."""
        return any(map(is_value, self.cells[:30]))

    def filled(self, start: int = 0) -> int:
        return sum(map(bool, map(str.strip, self.cells[start:])))


def record_pattern(separator: str) -> str:
    """A whole record. A quote counts only where it opens a cell, so 5" is plain text."""
    mark = r" \t" if separator == " " else re.escape(separator)
    cell = rf' *+(?:"(?:[^"]++|"")*+"|(?!"))[^{mark}\n]*+'
    return rf'(?:[^"\n]*+|{cell}(?:[{mark}]{cell})*+)\n'


def split_records(content: str, separator: str, line: int, place: Callable[[int], str]) -> Iterator[Record]:
    """For any spacing and quoting. The csv module would refuse a cell of over 128 KB."""
    whole = re.compile(record_pattern(separator))
    mark, padding = (r" \t", " \t\n") if separator == " " else (re.escape(separator), "\n")
    cell = re.compile(rf'[{padding[:-1]} ]*+(?:"((?:[^"]++|"")*+)")?([^{mark}\n]*+)[{mark}\n]')
    at = 0
    while at < len(content):
        match = whole.match(content, at)
        if match is None:
            raise DataError(f"A quote opens at {place(line)} and never closes.")
        text = match[0].strip(padding)
        if '"' in text or separator == " ":
            cells = [quoted.replace('""', '"') + rest for quoted, rest in cell.findall(text + "\n")]
        else:
            cells = text.split(separator)
        if not is_rule(cells):
            yield Record(line, cells, match[0])
        at = match.end()
        line += match[0].count("\n")


def is_rule(cells: list[str], dashes: int = 3) -> bool:
    """Whether this is a line drawn across the table."""
    text = "".join(cells)
    return not text.strip("-=+|: \t") and ("-" * dashes in text or "===" in text)


@dataclass(frozen=True)
class Layout:
    """Rows have `width` cells, counting trailing empty ones. `names` has "" for an unnamed column.

    `skips_comments` says that a full row is skipped if it starts with #, and `keeps_rows` that it is data
    whatever it looks like.
    """

    separator: str
    width: int
    names: tuple[str, ...]
    skips_comments: bool = False
    keeps_rows: bool = False

    @cached_property
    def needed(self) -> int:
        """How many cells a row must have."""
        return max((position + 1 for position, name in enumerate(self.names) if name), default=1)


@dataclass(frozen=True)
class Block:
    """Bytes `start` to `stop` of a file, or `data` if they are held. Its lines count on from `line`."""

    file: File
    layout: Layout
    first: bool = True
    last: bool = True
    start: int = 0
    stop: int = 0
    line: int = 1
    data: bytes = b""

    def place(self, line: int) -> str:
        # The lines before a range of bytes are counted only when a message needs them.
        with self.file.reading(), self.file.open() as stream:
            for at in range(0, self.start, 1 << 20):
                line += stream.read(min(1 << 20, self.start - at)).count(b"\n")
        return f"line {line} of {self.file.title}"

    def load(self, marks_quoted_na: bool = False) -> Self:
        data = self.data
        if self.stop:
            with self.file.reading(), self.file.open() as stream:
                stream.seek(self.start)
                data = stream.read(self.stop - self.start)
        if marks_quoted_na:
            # Parsing drops the quotes. A space, trimmed later, keeps the text "NA" apart from R's missing NA.
            data = re.sub(rb'"NA"(?<!""NA")(?!")', b'"NA "', data)
        return replace(self, data=data + b"\n" if data and not data.endswith(b"\n") else data)

    def records(self, tail: bool = False) -> Iterator[Record]:
        separator = self.layout.separator
        start = 0
        if tail:
            padding = b' \t\r\n"' + separator.encode()
            end = len(self.data if self.data[-1000:].strip(padding) else self.data.rstrip(padding))
            start = records_end(self.data, separator, max(end - TAIL_BYTES, 0))
        with self.file.reading():
            content = io.TextIOWrapper(io.BytesIO(self.data[start:]), "utf-8").read()
        return split_records(content, separator, self.line + count_lines(self.data, start), self.place)

    def before(self, line: int) -> Self:
        return replace(self, data=b"".join(self.data.splitlines(keepends=True)[: line - self.line]))

    def rows(self, notes: list[str]) -> Iterator[Record]:
        """The records that are data."""
        layout = self.layout
        title = self.file.title
        for number, record in enumerate(self.records()):
            size = len(record.cells)
            if record.is_comment and (layout.skips_comments or size != layout.width):
                notes.append(f"Lines that start with # in {title} were skipped.")
            elif size != layout.width and record.is_blank:  # With all its separators, it is missing values.
                notes.append(f"Blank rows in {title} were skipped.")
            elif layout.needed <= size <= layout.width and not record.filled(len(layout.names)):
                if record.is_comment and not layout.keeps_rows:
                    notes.append(f"Full rows that start with # in {title} were read as data.")
                yield record
            else:
                units = "units_row= (for units or labels under it), " if self.first and number < 3 else ""
                raise DataError(
                    f"Found {counted(size, 'cell')} at {self.place(record.line)}, but the header has "
                    f"{len(layout.names)}. Correct the row, or see {units}separator=, skip_rows= (for lines "
                    "above the header) and skip_footer= (for lines under the table)."
                )

    def columns(self, wanted: Collection[int], plain: Collection[int], notes: list[str]) -> Columns:
        """The cells at the `wanted` positions, as text. The `plain` ones are floats if they all parse."""
        if quick := _regular_columns(self.data, self.layout, wanted, plain):
            return quick
        columns = {position: pl.Series(dtype=pl.String) for position in wanted}
        rows = self.rows(notes)
        # A few rows at a time, as Python strings take ten times the room.
        while some := [record.cells for record in islice(rows, 10_000)]:
            for position, column in columns.items():
                column.append(pl.Series([cells[position] for cells in some], dtype=pl.String))
        return columns


def _regular_columns(data: bytes, layout: Layout, wanted: Collection[int], plain: Collection[int]) -> Columns:
    """The columns at the `wanted` positions, or none. The `plain` ones are floats if they all parse."""
    if layout.separator == " ":
        data = _single_spaced(data)
    quotes = _paired_quotes(data, layout.separator)
    has_comments = b"#" in data and re.search(rb"(?m)^ *#(?!N/A)", data)
    if not data or quotes is None or len(quotes) % 2 or has_comments:
        return {}
    unnamed = range(len(layout.names), layout.width)
    positions = sorted({*wanted, *unnamed})
    columns = _parse(data, layout, positions, plain) if plain else {}
    if not columns and b"---" not in data:
        columns = _parse(data, layout, positions, [])
    if not columns or any(columns[position].count() for position in unnamed):
        return {}
    # polars pads short rows with nulls, and sees long ones only when it reads every column.
    proven = len(positions) == layout.width and not columns[layout.width - 1].has_nulls()
    return columns if proven or _has_even_rows(data, layout, quotes, len(columns[positions[0]])) else {}


def count_lines(data: bytes, stop: int) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[:stop] == NEWLINE))


def records_end(data: bytes, separator: str, stop: int) -> int:
    """The end of the last whole record before `stop`: the last newline that is outside quotes."""
    quotes = _paired_quotes(data, separator)
    if quotes is None:
        whole = re.match(f"(?:{record_pattern(separator)})*+".encode(), data[:stop])
        return whole.end() if whole else 0
    end = data.rfind(b"\n", 0, stop)
    while (before := int(np.searchsorted(quotes, end))) % 2:
        end = data.rfind(b"\n", 0, int(quotes[before - 1]))
    return end + 1


def _parse(data: bytes, layout: Layout, positions: list[int], plain: Collection[int]) -> Columns:
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            separator=layout.separator,
            schema={str(k): pl.Float64 if k in plain else pl.String for k in range(layout.width)},
            columns=positions if len(positions) < layout.width else None,
            null_values=dict.fromkeys(map(str, plain), "NA") if plain and b"N" in data else None,
        )
    except (pl.exceptions.PolarsError, OSError):
        return {}
    return dict(zip(positions, frame.rechunk(), strict=True))


def _paired_quotes(data: bytes, separator: str) -> NDArray[np.intp] | None:
    """Where the quotes are, or None if some stand inside a cell, as in 5" or after a space."""
    if QUOTE not in data:
        return np.empty(0, np.intp)
    padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(padded == QUOTE)
    edge = np.zeros(256, bool)
    edge[[ord(separator), NEWLINE, RETURN, QUOTE]] = True
    paired = edge[padded[quotes[::2] - 1]].all() and edge[padded[quotes[1::2] + 1]].all()
    return quotes - 1 if paired else None


def _has_even_rows(data: bytes, layout: Layout, quotes: NDArray[np.intp], height: int) -> bool:
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero((codes == ord(layout.separator)) | (codes == NEWLINE))
    if len(quotes):
        ends = ends[np.searchsorted(quotes, ends) % 2 == 0]
    last_cells = ends[layout.width - 1 :: layout.width]
    return len(ends) == height * layout.width and bool((codes[last_cells] == NEWLINE).all())


def _single_spaced(data: bytes) -> bytes:
    """One space between cells and none around a row, or nothing if that would alter quoted text."""
    tidy = data.replace(b"\t", b" ").replace(b"\r\n", b"\n")
    while b"  " in tidy:
        tidy = tidy.replace(b"  ", b" ")
    tidy = tidy.replace(b"\n ", b"\n").replace(b" \n", b"\n").lstrip(b" ")
    return tidy if QUOTE not in data or tidy == data else b""
