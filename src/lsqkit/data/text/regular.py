"""The quick way through a block of text: polars parses it, if every line is a full row."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.data.text.records import Layout, record_pattern

NEWLINE, RETURN, QUOTE = b'\n\r"'
Columns = dict[int, pl.Series]


def regular_columns(data: bytes, layout: Layout, wanted: Collection[int], plain: Collection[int]) -> Columns:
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
