"""One or more files, of any formats, as a single source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import polars as pl

from lsqkit.batch import LABEL_ROLES, Batch, Column, Labels, Partition, Role, read_with
from lsqkit.batch.labels import Codebook
from lsqkit.data.columnar import ColumnarFile
from lsqkit.data.labelled import READERS, LabelledFile
from lsqkit.data.paths import File
from lsqkit.data.source import ReadOptions, Selection, Source, shared_kinds
from lsqkit.data.store import Store
from lsqkit.data.text.cells import Cells, fits_date_format, infer_style
from lsqkit.data.text.delimited import TextFile
from lsqkit.data.text.table import TextTable
from lsqkit.data.text.workbook import Sheet
from lsqkit.errors import OptionError

_CELL_OPTIONS = ("decimal", "date_format", "na_values")
_LAYOUT_OPTIONS = (*_CELL_OPTIONS, "skip_rows", "skip_footer", "units_row")
OPTIONS = {
    "text": (*_LAYOUT_OPTIONS, "encoding", "separator"),
    "workbook": (*_LAYOUT_OPTIONS, "sheet"),
    **dict.fromkeys(READERS, ("encoding",)),
}
# A thousand files that all have a title should not give a thousand notes.
MOST_NOTES = 20
_MISSING_TIMES = {"dates": np.array([None], "M8[D]"), "durations": np.array([None], "m8[ns]")}


class Files(Source):
    """The columns are the first file's, and then those that folders such as year=2024 add."""

    def __init__(self, files: Sequence[File], notes: Sequence[str], options: ReadOptions) -> None:
        self._folders = _folder_columns(files)
        allowed = [name for file in files for name in OPTIONS.get(file.format, ())]
        options.allow_only(
            {*allowed, *(_CELL_OPTIONS if self._folders else ())},
            f"the {files[0].format} file {files[0].title}",
        )
        self._files = files
        self._notes = notes
        self._store = Store()
        self._options = options
        self.is_typed = not any(file.is_text for file in files)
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
        if file.is_text:
            document = (TextFile if file.format == "text" else Sheet)(file, self._options)
            return TextTable(document, self._options, self._expected, self._every_row)
        if file.format in READERS:
            return LabelledFile(file, self._options.encoding, self._store)
        return ColumnarFile(file)

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        notes = list(self._notes)
        in_folders = [name for name in roles if name in self._folders and name not in self._first.header]
        stored = {name: role for name, role in roles.items() if name not in in_folders}
        scans = [(self._open(file) if k else self._first).scan(stored) for k, file in enumerate(self._files)]
        codebooks = self._codebooks(scans, roles, notes)
        factors = [name for name, (book, *_) in codebooks.items() if book.complete and roles[name] == "any"]
        kinds = shared_kinds(
            (file.title, {name: kind for name, kind in scan.kinds.items() if name not in factors})
            for file, scan in zip(self._files, scans, strict=True)
        )
        self.variable_labels = self._first.variable_labels
        self.marks = {name: kind.partition(" in ")[2] for name, kind in kinds.items()}
        from_folders = {name: self._folder_column(name, roles[name], notes) for name in in_folders}
        self._check_date_format(scans)

        # A column that is empty in one file, or has no labels there, is read as it is in the others.
        for k, scan in enumerate(scans):
            text = [name for name in kinds if kinds[name] == "text" and name not in scan.kinds]
            if text := text + [name for name in factors if name not in scan.codebooks]:
                scans[k] = self._open(self._files[k]).scan(stored | dict.fromkeys(text, "label"))
        times = {name: _MISSING_TIMES[kind] for name, kind in kinds.items() if kind in _MISSING_TIMES}

        def split() -> Iterator[Partition]:
            for k, scan in enumerate(scans):
                constants = {name: column[k : k + 1] for name, column in from_folders.items()}
                constants |= {name: missing for name, missing in times.items() if name not in scan.kinds}
                books = {name: each[k] for name, each in codebooks.items()}
                complete = partial(_completed, constants, books, roles, not self._files[k].is_text)
                for part in scan.partitions():
                    yield read_with(part, complete)

        notes += [note for scan in scans for note in scan.notes]
        if len(notes) > MOST_NOTES + 1 and len(scans) > 1:
            notes[MOST_NOTES:] = [f"{len(notes) - MOST_NOTES:,} more notes on the files are not shown."]
        counts = [scan.count for scan in scans if scan.count is not None]
        return Selection(split, sum(counts) if len(counts) == len(scans) else None, tuple(notes))

    def _codebooks(
        self, scans: Sequence[Selection], roles: Mapping[str, Role], notes: list[str]
    ) -> dict[str, list[Codebook]]:
        """For each labelled column, the codebook of each file. They share one, unless theirs are at odds."""
        found, shared = {}, {}
        for name in dict.fromkeys(name for scan in scans for name in scan.codebooks):
            books = [scan.codebooks[name] for scan in scans if name in scan.codebooks]
            complete = all(book.complete for book in books)
            if roles[name] == "any" and not complete:
                title = self._files[[name in scan.codebooks for scan in scans].index(True)].title
                notes.append(
                    f"Only some values of {name!r} in {title} have labels, so it was read as numbers."
                )
            if joint := Codebook.joint(books):
                shared[name] = joint
            else:
                notes.append(f"The files label the codes of {name!r} differently. Each was read by its own.")
            unlabelled = Codebook({}, books[0].numeric, complete)
            found[name] = [
                joint or replace(s.codebooks.get(name, unlabelled), complete=complete) for s in scans
            ]
        self.codebooks = shared
        return found

    def _folder_column(self, name: str, role: Role, notes: list[str]) -> Column:
        """A value for each file, from what a text file would make of the same cells."""
        values = self._folders[name]
        style = infer_style(values.to_list(), 0, role, self._options)
        reader = Cells(
            # Doses such as "10 mg" are levels only if they recur, so the copies stand for a file's rows.
            cells=values.extend_constant(values[0], 24),
            name=name,
            style=style,
            options=self._options,
            locate=lambda row: self._files[row].title,
            advise=lambda row: "",
        )
        column = reader.convert()[: len(values)]
        remarks = (*style.remarks(self._options.date_format), *reader.remarks)
        notes += [f"In the folders' column {name!r}, {remark}." for remark in dict.fromkeys(remarks)]
        self.marks = {**self.marks, name: style.unit if role not in LABEL_ROLES else ""}
        return column

    def _check_date_format(self, scans: Sequence[Selection]) -> None:
        """A format that fits nothing is a slip, which would leave the dates to be read as text."""
        format = self._options.date_format
        in_folders = (fits_date_format(cells, self._options) for cells in self._folders.values())
        if format and not any(scan.fits_date_format for scan in scans) and not any(in_folders):
            raise OptionError(f"date_format={format!r} fits no column of {self._files[0].title}.")


def _completed(
    constants: Mapping[str, Column],
    codebooks: Mapping[str, Codebook],
    roles: Mapping[str, Role],
    typed: bool,
    batch: Batch,
) -> Batch:
    """With the columns that are the same in all of a file's rows, and with labels on its codes."""
    columns = {name: value[np.zeros(batch.size, np.intp)] for name, value in constants.items()}
    for name, book in codebooks.items():
        column = book.applied(batch.columns[name], name, typed)
        columns[name] = Labels.of(column) if book.complete and roles[name] == "any" else column
    return batch.having(columns)


def _folder_columns(files: Sequence[File]) -> dict[str, pl.Series]:
    """What folders named as in year=2024 say of each file, as text."""
    folders = [[part.partition("=") for part in Path(file.title).parent.parts] for file in files]
    rows = [{unquote(name): unquote(value) for name, sign, value in parts if sign} for parts in folders]
    return {
        name: pl.Series([row.get(name, "") for row in rows]).replace("__HIVE_DEFAULT_PARTITION__", "")
        for name in dict.fromkeys(name for row in rows for name in row)
    }
