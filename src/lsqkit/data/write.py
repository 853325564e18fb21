"""Write a table that arrives a frame at a time."""

import gzip
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import polars as pl

from lsqkit.atomic import replacing
from lsqkit.data.paths import EXTENSIONS
from lsqkit.errors import OptionError

_FORMATS = {
    "": ",",
    ".csv": ",",
    ".tsv": "\t",
    **{extension: format for extension, format in EXTENSIONS.items() if format in ("parquet", "arrow")},
}
SIGNED_NUMBER = r"^[+-][0-9.,]+([eE][+-]?[0-9]+)?%?$"
FORMULA_START = r"^[=+\-@\t\r]"


def write_table(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str] | None) -> None:
    """Write CSV to standard output, or a whole file or none in the format of the path's extension."""
    if path is None:
        sys.stdout.flush()
        # UTF-8 whatever the locale, except in a notebook, whose output takes only text.
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.writelines(_delimited(frames, ","))
        else:
            sys.stdout.writelines(text.decode() for text in _delimited(frames, ","))
        sys.stdout.flush()
        return
    format, zipped = table_format(path)
    with replacing(path) as draft, draft.open("wb") as raw:
        if format in ("parquet", "arrow"):
            _write_columnar(iter(frames), raw, parquet=format == "parquet")
            return
        with gzip.GzipFile("", "wb", 6, raw, mtime=0) if zipped else raw as stream:
            stream.writelines(_delimited(frames, format))


def table_format(path: str | os.PathLike[str]) -> tuple[str, bool]:
    """The separator or the columnar format that a name asks for, and whether it asks for gzip."""
    name = Path(path).name.lower()
    zipped = name.endswith(".gz")
    format = _FORMATS.get(Path(name.removesuffix(".gz")).suffix)
    if format is None or (zipped and format in ("parquet", "arrow")):
        raise OptionError(f"Cannot write {os.fspath(path)}. Use .csv, .tsv, .csv.gz, .parquet or .arrow.")
    return format, zipped


def _delimited(frames: Iterable[pl.DataFrame], separator: str) -> Iterator[bytes]:
    for number, frame in enumerate(frames):
        text = pl.DataFrame(map(_inert, _flat(frame))).write_csv(
            separator=separator, include_header=not number
        )
        yield text.encode()


def _flat(columns: Iterable[pl.Series]) -> Iterator[pl.Series]:
    """The field x of a struct coef becomes the column coef.x."""
    for column in columns:
        if column.dtype == pl.Struct:
            yield from _flat(field.alias(f"{column.name}.{field.name}") for field in column.struct.unnest())
        else:
            yield column


def _inert(column: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if column.dtype == pl.Duration:
        column = column.dt.to_string()
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = column.cast(pl.String)
        column = text.zip_with(text.str.contains(SIGNED_NUMBER), text.str.replace(FORMULA_START, "'$0"))
    return column.alias("'" + column.name) if re.match(FORMULA_START, column.name) else column


def _write_columnar(frames: Iterator[pl.DataFrame], stream: IO[bytes], parquet: bool) -> None:
    from pyarrow.ipc import new_file
    from pyarrow.parquet import ParquetWriter

    first = next(frames, pl.DataFrame()).to_arrow()
    with (ParquetWriter if parquet else new_file)(stream, first.schema) as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(frame.to_arrow())
