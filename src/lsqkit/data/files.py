"""One or more files, of any formats, as a single source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Column, Partition, Role, read_with
from lsqkit.data.columnar import ColumnarFile
from lsqkit.data.columns import as_factor, to_column
from lsqkit.data.labelled import LabelledFile
from lsqkit.data.options import ReadOptions
from lsqkit.data.paths import File
from lsqkit.data.source import Selection, Source
from lsqkit.data.text.delimited import TextFile
from lsqkit.data.text.table import TextTable
from lsqkit.data.text.workbook import Sheet
from lsqkit.errors import DataError

_CELL_OPTIONS = ("decimal", "skip_rows", "date_format", "na_values", "skip_footer", "units_row")
OPTIONS = {"text": (*_CELL_OPTIONS, "encoding", "separator"), "workbook": (*_CELL_OPTIONS, "sheet")}
# A thousand files that all use semicolons should not give a thousand notes.
MOST_NOTES = 20
_MISSING_TIMES = {"dates": np.array([None], "M8[D]"), "durations": np.array([None], "m8[ns]")}


class Files(Source):
    """The names are the first file's, and then those of folders such as year=2024."""

    def __init__(self, files: Sequence[File], notes: Sequence[str], options: ReadOptions) -> None:
        allowed = {name for file in files for name in OPTIONS.get(file.format, ())}
        options.allow_only(allowed, f"the {files[0].format} file {files[0].title}")
        self._files = files
        self._notes = notes
        self._options = options
        self._folders = _folder_columns(files)
        self.expect(())

    def expect(self, names: Iterable[str], every_row: bool = False) -> None:
        self._expected = frozenset(names)
        self._every_row = every_row

    @cached_property
    def _first(self) -> Source:
        return self._open(self._files[0])

    @cached_property
    def names(self) -> tuple[str, ...]:
        varying = [name for name, values in self._folders.items() if values.n_unique() > 1]
        return tuple(dict.fromkeys([*self._first.names, *varying]))

    def resolve(self, name: str) -> str:
        return name if name in self._folders else self._first.resolve(name)

    def _open(self, file: File) -> Source:
        if file.format in ("text", "workbook"):
            document = (TextFile if file.format == "text" else Sheet)(file, self._options)
            return TextTable(document, self._options, self._expected, self._every_row)
        return LabelledFile(file) if file.format == "labelled" else ColumnarFile(file)

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        from_folders = {
            name: to_column(self._folders[name], role, name, lambda number: self._files[number].title)
            for name, role in roles.items()
            if name in self._folders and name not in self._first.header
        }
        stored = {name: role for name, role in roles.items() if name not in from_folders}
        scans = [(self._open(file) if k else self._first).scan(stored) for k, file in enumerate(self._files)]
        kinds = self._shared_kinds(scans)
        self.marks = {name: kind.partition(" in ")[2] for name, kind in kinds.items()}

        # A column that is empty in one file takes the kind that it has in the others.
        for k, scan in enumerate(scans):
            if text := [name for name in kinds if kinds[name] == "text" and name not in scan.kinds]:
                scans[k] = self._open(self._files[k]).scan(stored | dict.fromkeys(text, "label"))
        times = {name: _MISSING_TIMES[kind] for name, kind in kinds.items() if kind in _MISSING_TIMES}

        def split() -> Iterator[Partition]:
            for k, scan in enumerate(scans):
                constants = {name: column[k : k + 1] for name, column in from_folders.items()}
                constants |= {name: missing for name, missing in times.items() if name not in scan.kinds}
                for part in scan.partitions():
                    yield read_with(part, partial(_with_constants, constants))

        notes = [*self._notes, *(note for scan in scans for note in scan.notes)]
        if len(notes) > MOST_NOTES + 1 and len(scans) > 1:
            notes[MOST_NOTES:] = [f"{len(notes) - MOST_NOTES:,} more notes on the files are not shown."]
        counts = [scan.count for scan in scans if scan.count is not None]
        return Selection(split, sum(counts) if len(counts) == len(scans) else None, tuple(notes))

    def _shared_kinds(self, scans: Sequence[Selection]) -> dict[str, str]:
        first: dict[str, tuple[str, str]] = {}
        for file, scan in zip(self._files, scans, strict=True):
            for name, kind in scan.kinds.items():
                expected, title = first.setdefault(name, (kind, file.title))
                if kind != expected:
                    raise DataError(
                        f"Column {name!r} holds {expected} in {title} but {kind} in {file.title}. "
                        f"Correct it, or write {as_factor(name)} if it is categorical."
                    )
        return {name: kind for name, (kind, _) in first.items()}


def _with_constants(constants: Mapping[str, Column], batch: Batch) -> Batch:
    return batch.having({name: value[np.zeros(batch.size, np.intp)] for name, value in constants.items()})


def _folder_columns(files: Sequence[File]) -> dict[str, pl.Series]:
    """What folders named as in year=2024 say of each file."""
    folders = [map(unquote, Path(file.title).parent.parts) for file in files]
    rows = [dict(name.split("=", 1) for name in names if "=" in name) for names in folders]
    if not any(rows):
        return {}
    text = pl.DataFrame(rows, infer_schema_length=None).write_csv().encode()
    missing = "__HIVE_DEFAULT_PARTITION__"
    return pl.read_csv(text, infer_schema_length=None, try_parse_dates=True, null_values=missing).to_dict()
