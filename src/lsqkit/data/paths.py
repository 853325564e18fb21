"""From what the user typed to a list of local files."""

import glob
import gzip
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import polars as pl

from lsqkit.errors import DataError, listing

Format = Literal["text", "gzip", "parquet", "arrow", "arrow stream", "workbook"]

SIGNATURES: dict[bytes, Format] = {
    b"\x1f\x8b": "gzip",
    b"PAR1\x15": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}
EXTENSIONS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".gz"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow"),
    ".xlsx": "workbook",
}


@dataclass(frozen=True)
class File:
    """`path` is absolute, so that workers find it. `title` is what the user called it."""

    path: Path
    title: str
    format: Format
    size: int

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Give any failure to read the name of this file."""
        try:
            if self.path.stat().st_size != self.size:
                raise DataError(f"{self.title} changed while it was being read.")
            yield
        except (
            OSError,
            EOFError,
            zlib.error,
            pl.exceptions.PolarsError,
            pl.exceptions.PanicException,
        ) as error:
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise DataError(f"Cannot read {self.title}: {cause}.") from error

    def open(self) -> IO[bytes] | gzip.GzipFile:
        return gzip.open(self.path) if self.format == "gzip" else self.path.open("rb")


def find_files(paths: Sequence[str | os.PathLike[str]]) -> tuple[list[File], list[str]]:
    """The files in order, and notes on any that a folder holds but that are not data."""
    if not paths:
        raise DataError("The list of files is empty.")
    files: list[File] = []
    notes: list[str] = []
    for typed in (os.fspath(path) for path in paths):
        if re.match(r"[a-zA-Z][\w+.-]+://", typed):
            raise DataError(f"{typed} is a URL, and only local files are read. Download it first.")
        try:
            if typed == "-":
                files.append(_spool(sys.stdin.buffer, "standard input"))
            else:
                files += [_file(path) for match in _matches(typed) for path in _contents(match, notes)]
        except OSError as error:
            raise DataError(f"Cannot read {error.filename or typed}: {error.strerror or error}.") from error
    return files, notes


def _matches(typed: str) -> list[Path]:
    path = Path(typed).expanduser()
    if typed and "\0" not in typed:
        if path.exists():
            return [path]
        # Brackets are first taken as part of a name, as in "run [1]/*.csv".
        for pattern in (str(path).replace("[", "[[]"), str(path)):
            if found := glob.glob(pattern, recursive=True):  # noqa: PTH207
                matches = [Path(each) for each in found if not each.endswith("_SUCCESS")]
                # ** matches a folder and also its contents, which must not be read twice.
                return sorted((each for each in matches if "**" not in typed or each.is_file()), key=_natural)
    raise DataError(f"No file matches {typed}." if "*" in typed else f"There is no file {typed!r}.")


def _natural(path: Path) -> list[str | int]:
    """Sort part-2 before part-10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _contents(path: Path, notes: list[str]) -> list[Path]:
    if not path.is_dir():
        return [path]
    visible = [
        each
        for each in sorted(path.rglob("*"), key=_natural)
        if each.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in each.relative_to(path).parts)
    ]
    if others := [each.name for each in visible if each.suffix.lower() not in EXTENSIONS]:
        notes.append(f"Left out of the folder {path}: {listing(others)}.")
    if len(others) == len(visible):
        raise DataError(
            f"The folder {path} has no data files ({', '.join(EXTENSIONS)}). Name them with a glob."
        )
    return [each for each in visible if each.suffix.lower() in EXTENSIONS]


def _file(path: Path) -> File:
    if path.resolve().is_file():
        return _identify(path.resolve(), str(path))
    with path.open("rb") as pipe:
        return _spool(pipe, str(path))


def _identify(path: Path, title: str) -> File:
    with path.open("rb") as stream:
        start = stream.read(8)
    if not start:
        raise DataError(f"{title} is empty.")
    signed = (format for signature, format in SIGNATURES.items() if start.startswith(signature))
    return File(path, title, next(signed, EXTENSIONS.get(path.suffix.lower(), "text")), path.stat().st_size)


def _spool(pipe: IO[bytes], title: str) -> File:
    """Copy a pipe to disk, since a model may need several passes. The copy lives as long as the `File`."""
    descriptor, name = tempfile.mkstemp(prefix="lsqkit-")
    path = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
        file = _identify(path, title)
    except BaseException:
        path.unlink()
        raise
    weakref.finalize(file, path.unlink, missing_ok=True)
    return file
