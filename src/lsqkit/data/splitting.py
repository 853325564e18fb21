"""Split a block into columns: with polars if every line is a full row, otherwise record by record."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl

from lsqkit.data.blocks import NEWLINE, Record, Text, is_blank, paired_quotes, records
from lsqkit.data.layout import is_comment
from lsqkit.errors import DataError, counted


@dataclass(frozen=True)
class Grid:
    """Rows have `width` cells, of which the header covers `named`. Those past `needed` may be absent.

    `skips_comments` says that a full row is skipped if it starts with #, and `keeps_rows` that it is data
    whatever it looks like.
    """

    text: Text
    separator: str
    width: int
    named: int
    needed: int
    skips_comments: bool
    keeps_rows: bool = False

    def records(self, data: bytes, line: int) -> Iterator[Record]:
        return records(self.text.decode(data, line), self.separator, line, self.text)

    def rows(self, data: bytes, line: int, notes: list[str]) -> Iterator[Record]:
        """The records that are data, each checked for its number of cells."""
        skipped, hashed = set(), False
        for record in self.records(data, line):
            cells = record.cells
            if is_blank(cells):
                if self.width == 1:  # With one column, this is how a gap is written.
                    yield record._replace(cells=[""])
                elif len(cells) == self.width:  # With more, a row of gaps keeps its separators.
                    yield record
                else:
                    skipped.add("Blank rows")
            elif is_comment(cells) and (self.skips_comments or len(cells) != self.width):
                skipped.add("Lines that start with #")
            elif self.needed <= len(cells) <= self.width and is_blank(cells[self.named :]):
                hashed = hashed or is_comment(cells)
                yield record
            else:
                raise DataError(
                    f"Found {counted(len(cells), 'cell')} at {self.text.place(record.line)}, but the header "
                    f"has {self.named}. Correct the row, or see separator=, skip_rows= (for lines above the "
                    "header) and skip_footer= (for lines under the table)."
                )
        notes += [f"{what} in {self.text.title} were skipped." for what in sorted(skipped)]
        if hashed and not self.keeps_rows:
            notes.append(f"Full rows that start with # in {self.text.title} were read as data.")

    def split(
        self, data: bytes, line: int, floats: Mapping[int, bool], notes: list[str]
    ) -> tuple[dict[int, pl.Series], int]:
        """The columns at the keys of `floats`, as floats where allowed and possible, and the row count."""
        if quick := self._split_regular(data, floats):
            return quick
        columns = {position: pl.Series(dtype=pl.String) for position in floats}
        rows, height = self.rows(data, line, notes), 0
        # A few rows at a time, as Python strings take ten times the room.
        while some := [record.cells for record in islice(rows, 10_000)]:
            height += len(some)
            for position, column in columns.items():
                column.append(pl.Series([cells[position] for cells in some], dtype=pl.String))
        return columns, height

    def _split_regular(
        self, data: bytes, floats: Mapping[int, bool]
    ) -> tuple[dict[int, pl.Series], int] | None:
        if self.separator == " ":
            data = _single_spaced(data)
        quotes = paired_quotes(data, self.separator)
        if (
            quotes is None
            or len(quotes) % 2
            or not data
            or (b"#" in data and re.search(rb"(?m)^ *#(?!N/A)", data))
        ):
            return None
        wanted = dict(sorted({**floats, **dict.fromkeys(range(self.named, self.width), False)}.items())) or {
            0: False
        }
        frame = self._parse(data, wanted)
        if frame is None and any(wanted.values()):
            frame = self._parse(data, dict.fromkeys(wanted, False))
        if frame is None:
            return None
        columns = dict(zip(wanted, frame.get_columns(), strict=True))
        if any(columns[each].null_count() < frame.height for each in range(self.named, self.width)):
            return None
        # polars pads short rows with nulls, and sees long ones only when it reads every column.
        proven = len(wanted) == self.width and not columns[self.width - 1].has_nulls()
        if not proven and not self._has_even_rows(data, quotes, frame.height):
            return None
        return columns, frame.height

    def _parse(self, data: bytes, floats: Mapping[int, bool]) -> pl.DataFrame | None:
        number, text = pl.Float64(), pl.String()
        schema = {f"column_{each}": number if floats.get(each) else text for each in range(self.width)}
        columns = list(floats) if len(floats) < self.width else None
        gaps = (
            {f"column_{each}": "NA" for each, is_float in floats.items() if is_float}
            if b"N" in data
            else None
        )
        try:
            return pl.read_csv(
                data,
                has_header=False,
                separator=self.separator,
                schema=schema,
                columns=columns,
                null_values=gaps or None,
            )
        except (pl.exceptions.PolarsError, OSError):
            return None

    def _has_even_rows(self, data: bytes, quotes: np.ndarray, height: int) -> bool:
        codes = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero((codes == ord(self.separator)) | (codes == NEWLINE))
        if len(quotes):
            ends = ends[np.searchsorted(quotes, ends) % 2 == 0]
        return len(ends) == height * self.width and bool(
            (codes[ends[self.width - 1 :: self.width]] == NEWLINE).all()
        )


def _single_spaced(data: bytes) -> bytes:
    """One space between cells and none around a row, or nothing if that would alter quoted text."""
    tidy = data.replace(b"\t", b" ").replace(b"\r\n", b"\n")
    while b"  " in tidy:
        tidy = tidy.replace(b"  ", b" ")
    tidy = tidy.replace(b"\n ", b"\n").replace(b" \n", b"\n").lstrip(b" ")
    return tidy if b'"' not in data or tidy == data else b""
