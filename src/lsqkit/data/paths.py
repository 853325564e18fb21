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
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import IO, Literal

from polars.exceptions import PanicException, PolarsError

from lsqkit.errors import DataError, OptionError, listing

Format = Literal[
    "text", "parquet", "arrow", "arrow stream", "workbook", "Stata", "SPSS", "SAS", "SAS transport"
]

SIGNATURES: dict[bytes, Format] = {
    b"\x1f\x8b": "text",
    b"PAR1\x15": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"<stata_dta>": "Stata",
    b"$FL2@(#)": "SPSS",
    b"$FL3@(#)": "SPSS",
    bytes(12) + b"\xc2\xea\x81\x60": "SAS",
    b"HEADER RECORD*******LIB": "SAS transport",
}
# How some files that cannot be read begin, and what to do about them.
_FOREIGN = {
    rb"SQLite format 3\0": "a SQLite database. Pass a table, such as one from polars.read_database",
    rb"(?s).{8}DUCK[^ -~]": "a DuckDB database. Pass a table, or copy one to Parquet",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, but not by gzip. Unpack it first",
    rb"\x89HDF|CDF[\x01\x02]|\x93NUMPY|\x80[\x02-\x05]|%PDF-|Obj\x01|MATLAB 5|RD[AX]\d\n|X\n\0\0": (
        "a binary file of a format that lsqkit does not read. Save the table as CSV or Parquet"
    ),
}
EXTENSIONS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".gz"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".sav", ".zsav"), "SPSS"),
    ".dta": "Stata",
    ".sas7bdat": "SAS",
    ".xpt": "SAS transport",
}
# What marks the folder of a table whose log says which of its files are live, and how to read that table.
LOGGED_TABLES = {
    "_delta_log": "a Delta table. Pass polars.scan_delta(folder)",
    "metadata/*.metadata.json": "an Iceberg table. Pass polars.scan_iceberg(table)",
    ".hoodie": "a Hudi table. Pass a frame that a Hudi reader has made",
}
# Files and folders that Spark, Hadoop and Dask leave beside the data. Some hold its rows again.
_BOOKKEEPING = {"_SUCCESS", "_temporary", "_metadata", "_common_metadata"}
_HIDDEN = re.compile(r"(^|/)([._]|~\$)")
_FAILURES: tuple[type[BaseException], ...] = (OSError, EOFError, zlib.error, PolarsError, PanicException)


@dataclass(frozen=True)
class File:
    """`path` is absolute, so that workers find it. `title` is what the user called it."""

    path: Path
    title: str
    format: Format
    zipped: bool
    status: os.stat_result
    machine: str = field(default_factory=platform.node)

    @property
    def is_text(self) -> bool:
        """Whether the kind of a column must be told from how its cells are spelt."""
        return self.format in ("text", "workbook")

    @contextmanager
    def reading(self, *failures: type[Exception]) -> Iterator[None]:
        """Name this file in any failure to read it, and refuse what was read if it has changed."""
        try:
            self._check_unchanged()
            yield
            self._check_unchanged()
        except UnicodeError as error:
            cause = str(error)
            if isinstance(error, UnicodeDecodeError):
                near = error.object[max(error.start - 20, 0) : error.end + 20].decode(errors="replace")
                cause = f"it is not {error.encoding.upper()} near {near!r}"
            raise DataError(
                f"Cannot read {self.title} as text: {cause}. Name its encoding with encoding=, such as "
                "'cp1252' or 'utf-16'. If it is a binary file of another format, save it as CSV or Parquet."
            ) from error
        except _FAILURES + failures as error:
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise DataError(f"Cannot read {self.title}: {cause}.") from error

    def _check_unchanged(self) -> None:
        # Another machine may have a copy of its own, of which only the size can be compared.
        marks = ["st_size", "st_mtime_ns", "st_ctime_ns"] if self.machine == platform.node() else ["st_size"]
        now = self.path.stat()
        if any(getattr(now, mark) != getattr(self.status, mark) for mark in marks):
            raise DataError(f"{self.title} changed while it was being read.")

    def open(self) -> IO[bytes] | gzip.GzipFile:
        return gzip.open(self.path) if self.zipped else self.path.open("rb")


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
        for file in found:
            if file.path in files or (file.status.st_dev, file.status.st_ino) in earlier:
                repeated.append(file.title)
            else:
                files[file.path] = file
        # Within one glob or folder, hard links are files in their own right, as copies would be.
        earlier.update((file.status.st_dev, file.status.st_ino) for file in found if file.status.st_ino)
    if repeated:
        notes.append(f"Named more than once, and read once: {listing(dict.fromkeys(repeated))}.")
    if len(paths) > 1 or not Path(paths[0]).expanduser().is_file():
        _refuse_logged_tables(files.values())
    return list(files.values()), notes


def _files_named(typed: str, notes: list[str]) -> list[File]:
    if re.match(r"[a-zA-Z][\w+.-]+://", typed):
        raise DataError(
            f"{typed} is a URL, and only local files are read. Pass polars.scan_parquet(url), or download it."
        )
    try:
        if typed == "-":
            return [_spool(sys.stdin.buffer, "standard input")]
        paths = _expand(typed, notes)
        _refuse_copies(paths)
        return list(map(_file, paths))
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or typed}: {error.strerror or error}.") from error


def _refuse_copies(paths: Iterable[Path]) -> None:
    """Of a.csv, a.csv.gz and a.parquet in one folder, each was most likely made from another."""
    seen: dict[Path, Path] = {}
    for path in paths:
        stem = path
        while stem.suffix.lower() in EXTENSIONS:
            stem = stem.with_suffix("")
        if (first := seen.setdefault(stem, path)) != path:
            raise DataError(
                f"{first} and {path} look like two copies of one table, whose rows would count twice. "
                "Choose one with a glob such as *.csv, or list the files if they differ."
            )


def _refuse_logged_tables(files: Iterable[File]) -> None:
    folders = {folder for file in files if file.format == "parquet" for folder in file.path.parents}
    for folder, (mark, table) in product(folders, LOGGED_TABLES.items()):
        if glob.glob(mark, root_dir=folder):  # noqa: PTH207
            raise DataError(f"{folder} is {table} instead: its files also hold rows that were deleted.")


def check_not_input(target: Path, inputs: Sequence[str]) -> None:
    """Refuse to write over a file that is named, by any link, or feeds standard input. No pipe is read."""
    if target.expanduser().is_file():
        statuses = [path.stat() for typed in inputs if typed != "-" for path in _expand(typed, [])]
        statuses += [os.fstat(0)] if "-" in inputs else []
        if any(os.path.samestat(target.expanduser().stat(), status) for status in statuses):
            raise OptionError(f"{target} is an input, and would be overwritten.")


def _expand(typed: str, notes: list[str]) -> list[Path]:
    """The files that a path, a folder or a glob stands for."""
    path = str(Path(typed).expanduser())
    # Brackets are first taken as part of a name, as in "run [1]/*.csv".
    patterns = (glob.escape(path), path.replace("[", "[[]"), path) if typed and "\0" not in typed else ()
    found = next(filter(None, map(partial(glob.glob, recursive=True), patterns)), [])
    # ** matches a folder and also its contents, which must not be read twice.
    matches = (each for each in map(Path, found) if "**" not in path or each.is_file())
    kept = [each for each in matches if all(part in path for part in _BOOKKEEPING.intersection(each.parts))]
    if not kept:
        cause = f"No file matches {typed}." if "*" in typed else f"There is no file {typed!r}."
        raise DataError(f"{cause} Is that a formula in the data's place?" if "~" in typed[1:] else cause)
    return [file for each in sorted(kept, key=_natural) for file in _contents(each, notes)]


def _natural(path: Path) -> list[str | int]:
    """Sort part-2 before part-10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _contents(folder: Path, notes: list[str]) -> list[Path]:
    if not folder.is_dir():
        return [folder]
    found = sorted(filter(Path.is_file, folder.rglob("*")), key=_natural)
    visible = [each for each in found if not _HIDDEN.search(each.relative_to(folder).as_posix())]
    if others := [each.name for each in visible if each.suffix.lower() not in EXTENSIONS]:
        notes.append(f"Left out of the folder {folder}: {listing(others)}.")
    if len(others) == len(visible):
        raise DataError(f"The folder {folder} has no data files ({', '.join(EXTENSIONS)}). Use a glob.")
    return [each for each in visible if each.suffix.lower() in EXTENSIONS]


def _file(path: Path) -> File:
    if path.resolve().is_file():
        return _identify(path.resolve(), str(path))
    with path.open("rb") as pipe:
        return _spool(pipe, str(path))


def _identify(path: Path, title: str) -> File:
    """Its format is told by its first bytes, or else by the extension of its name or of its link's target."""
    with path.open("rb") as stream:
        start = stream.read(32)
    if not start:
        raise DataError(f"{title} is empty.")
    signed = (format for signature, format in SIGNATURES.items() if start.startswith(signature))
    named = EXTENSIONS.get(Path(title).suffix.lower()) or EXTENSIONS.get(path.suffix.lower(), "text")
    file = File(path, title, next(signed, named), zipped=start.startswith(b"\x1f\x8b"), status=path.stat())
    with file.reading(), file.open() as stream:
        start = stream.read(32)
    for beginning, what in _FOREIGN.items():
        if re.match(beginning, start):
            raise DataError(f"{title} is {what}.")
    return file


def _spool(pipe: IO[bytes], title: str) -> File:
    """Copy a pipe to disk, since a model may need several passes. The copy lives as long as the `File`."""
    with ExitStack() as cleanup:
        path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lsqkit-")), "copy")
        with path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        file = _identify(path, title)
        weakref.finalize(file, cleanup.pop_all().close)
        return file
