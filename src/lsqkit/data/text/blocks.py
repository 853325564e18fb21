"""A run of whole records of a text file, which any worker can read."""

import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import polars as pl

from lsqkit.data.paths import File
from lsqkit.data.text.records import Layout, Record, split_records
from lsqkit.data.text.regular import Columns, count_lines, records_end, regular_columns
from lsqkit.errors import DataError, counted

# Footnotes and totals are looked for in this much of the end of a file.
TAIL_BYTES = 1 << 14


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
        if quick := regular_columns(self.data, self.layout, wanted, plain):
            return quick
        columns = {position: pl.Series(dtype=pl.String) for position in wanted}
        rows = self.rows(notes)
        # A few rows at a time, as Python strings take ten times the room.
        while some := [record.cells for record in islice(rows, 10_000)]:
            for position, column in columns.items():
                column.append(pl.Series([cells[position] for cells in some], dtype=pl.String))
        return columns
