"""Write a table that arrives a frame at a time."""

import gzip
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from lsqkit.atomic import replacing
from lsqkit.data.paths import EXTENSIONS, is_among
from lsqkit.errors import OptionError

OTHER_FORMATS = re.compile(
    r"\.(xls[xmb]?|ods|(nd)?jsonl?|orc|avro|h5|hdf5|dta|z?sav|sas7bdat|rds|pkl|np[yz]|zip|bz2|xz|zst)"
)
FORMULA_START = r"^[=+\-@\t\r]"


def check_not_input(path: str | os.PathLike[str], inputs: Sequence[str]) -> None:
    """Refuse to write over a file among these paths, globs and folders."""
    if is_among(Path(path).expanduser(), inputs):
        raise OptionError(f"{os.fspath(path)} is an input, and would be overwritten.")


def write_table(frames: Iterable[pl.DataFrame], path: str | os.PathLike[str] | None) -> None:
    """Write CSV to standard output, or a whole file or none in the format of the path's extension."""
    if path is None:
        _print(frames)
        return
    name = Path(path).name.lower()
    zipped, suffix = name.endswith(".gz"), Path(name.removesuffix(".gz")).suffix
    format = EXTENSIONS.get(suffix)
    columnar = format in ("arrow", "parquet")
    if OTHER_FORMATS.fullmatch(suffix) or (zipped and columnar):
        raise OptionError(f"Cannot write {os.fspath(path)}. Use .csv, .tsv, .csv.gz, .parquet or .arrow.")
    with replacing(path) as draft:
        if columnar:
            _write_columnar(frames, draft, format == "parquet")
            return
        with draft.open("wb") as raw, gzip.GzipFile("", "wb", 6, raw, mtime=0) if zipped else raw as stream:
            for text in _delimited(frames, "\t" if suffix == ".tsv" else ","):
                stream.write(text.encode())


def _print(frames: Iterable[pl.DataFrame]) -> None:
    sys.stdout.flush()
    for text in _delimited(frames, ","):
        # UTF-8 whatever the locale, except in a notebook, whose output takes only text.
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.write(text.encode())
        else:
            sys.stdout.write(text)
    sys.stdout.flush()


def _delimited(frames: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    for number, frame in enumerate(frames):
        yield pl.DataFrame(map(_inert, frame)).write_csv(separator=separator, include_header=number == 0)


def _inert(column: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if column.dtype == pl.Duration:
        column = column.dt.to_string()
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        column = column.cast(pl.String).str.replace(FORMULA_START, "'$0")
    return column.alias("'" + column.name) if re.match(FORMULA_START, column.name) else column


def _write_columnar(frames: Iterable[pl.DataFrame], draft: Path, parquet: bool) -> None:
    # polars cannot append to a file, and feeding its sink would run the iterator out of Ctrl-C's reach.
    with tempfile.TemporaryDirectory(prefix=".lsqkit-", dir=draft.parent) as folder:
        pieces: list[Path] = []
        for frame in frames:
            pieces.append(Path(folder, f"{len(pieces)}.arrow"))
            frame.write_ipc(pieces[-1])
        whole = pl.scan_ipc(pieces, glob=False, hive_partitioning=False) if pieces else pl.LazyFrame()
        with draft.open("wb") as stream:
            (whole.sink_parquet if parquet else whole.sink_ipc)(stream)
