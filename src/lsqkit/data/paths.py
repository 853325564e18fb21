"""From what the user typed to a list of local files."""

import glob
import gzip
import os
import platform
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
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


# What marks the folder of a table whose log says which of its files are live, and how to read that table.
LOGGED_TABLES = {
    "_delta_log": "a Delta table. Pass polars.scan_delta(folder)",
    "metadata/*.metadata.json": "an Iceberg table. Pass polars.scan_iceberg(table)",
    ".hoodie": "a Hudi table. Pass a frame that a Hudi reader has made",
}


@dataclass(frozen=True)
class File:
    """`path` is absolute, so that workers find it. `title` is what the user called it."""

    path: Path
    title: str
    format: Format
    status: os.stat_result
    machine: str = field(default_factory=platform.node)

    @property
    def size(self) -> int:
        return self.status.st_size

    def check_unchanged(self) -> None:
        """Another machine may have a copy of its own, of which only the size can be compared."""
        marks = ["st_size", "st_mtime_ns", "st_ctime_ns"] if self.machine == platform.node() else ["st_size"]
        now = self.path.stat()
        if any(getattr(now, mark) != getattr(self.status, mark) for mark in marks):
            raise DataError(f"{self.title} changed while it was being read.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Name this file in any failure to read it, and refuse what was read if it has changed."""
        try:
            self.check_unchanged()
            yield
            self.check_unchanged()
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
    """The files in order, each once, and notes on any that were left out."""
    if not paths:
        raise DataError("The list of files is empty.")
    files: dict[Path, File] = {}
    notes: list[str] = []
    repeated: list[str] = []
    earlier: set[tuple[int, int]] = set()
    for typed in paths:
        found = _files_named(os.fspath(typed), notes)
        # Within one glob or folder, hard links are files in their own right, as copies would be.
        for file in found:
            if file.path in files or (
                file.status.st_ino and (file.status.st_dev, file.status.st_ino) in earlier
            ):
                repeated.append(file.title)
            else:
                files[file.path] = file
        earlier.update((file.status.st_dev, file.status.st_ino) for file in found)
    if repeated:
        notes.append(f"Named more than once, and read once: {listing(dict.fromkeys(repeated))}.")
    if [file.title for file in files.values()] != [str(Path(path).expanduser()) for path in paths[:1]]:
        _refuse_logged_tables(files.values())
    return list(files.values()), notes


def _files_named(typed: str, notes: list[str]) -> list[File]:
    if re.match(r"[a-zA-Z][\w+.-]+://", typed):
        raise DataError(f"{typed} is a URL, and only local files are read. Download it first.")
    try:
        if typed == "-":
            return [_spool(sys.stdin.buffer, "standard input")]
        return [_file(path) for match in _matches(typed) for path in _contents(match, notes)]
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or typed}: {error.strerror or error}.") from error


def _refuse_logged_tables(files: Iterable[File]) -> None:
    folders = {folder for file in files if file.format == "parquet" for folder in file.path.parents}
    for folder, (mark, table) in product(folders, LOGGED_TABLES.items()):
        if glob.glob(mark, root_dir=folder):  # noqa: PTH207
            raise DataError(f"{folder} is {table} instead: its files also hold rows that were deleted.")


def is_among(target: Path, paths: Sequence[str]) -> bool:
    """Whether a file is one of those named, by any link, or feeds standard input. No pipe is read."""
    if not target.is_file():
        return False
    named = [
        path for typed in paths if typed != "-" for match in _matches(typed) for path in _contents(match, [])
    ]
    statuses = [path.stat() for path in named] + ([os.fstat(0)] if "-" in paths else [])
    return any(os.path.samestat(target.stat(), status) for status in statuses)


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
    return File(path, title, next(signed, EXTENSIONS.get(path.suffix.lower(), "text")), path.stat())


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
