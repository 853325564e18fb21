"""One or more files, of any formats, as a single source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

from lsqkit.batch import Partition, Role, Scan
from lsqkit.data.columnar import ColumnarFile
from lsqkit.data.columns import as_factor
from lsqkit.data.options import ReadOptions
from lsqkit.data.paths import File, Format
from lsqkit.data.source import FileScan, Selection, Source
from lsqkit.data.text.table import TextTable, open_text
from lsqkit.data.text.workbook import open_sheet
from lsqkit.errors import DataError

_CELL_OPTIONS = ("decimal", "skip_rows", "date_format", "na_values", "skip_footer", "units_row")
_TEXT_OPTIONS = (*_CELL_OPTIONS, "encoding", "separator")
OPTIONS: dict[Format, tuple[str, ...]] = {
    "text": _TEXT_OPTIONS,
    "gzip": _TEXT_OPTIONS,
    "workbook": (*_CELL_OPTIONS, "sheet"),
}
# A thousand files that all use semicolons should not give a thousand notes.
MOST_NOTES = 20


class Files(Source):
    """The names are the first file's. Each file finds the requested columns in its own header."""

    def __init__(self, files: Sequence[File], notes: Sequence[str], options: ReadOptions) -> None:
        allowed = {name for file in files for name in OPTIONS.get(file.format, ())}
        options.allow_only(allowed, f"the {files[0].format} file {files[0].title}")
        self._files, self._options = files, options
        self.notes = tuple(notes)
        self.expect(())

    def expect(self, names: Iterable[str], every_row: bool = False) -> None:
        self._expected, self._every_row = frozenset(names), every_row

    @cached_property
    def _first(self) -> TextTable | ColumnarFile:
        return self._open(self._files[0])

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self._first.names

    def position(self, name: str) -> int:
        return self._first.position(name)

    def resolve(self, name: str) -> str:
        return self._first.resolve(name)

    def _open(self, file: File) -> TextTable | ColumnarFile:
        if file.format == "workbook":
            return open_sheet(file, self._options, self._expected)
        if file.format in ("text", "gzip"):
            return open_text(file, self._options, self._expected)
        return ColumnarFile(file)

    def scan(self, roles: Mapping[str, Role]) -> Scan:
        scans = [
            each.scan(roles, self._every_row) if isinstance(each, TextTable) else each.scan(roles)
            for each in chain([self._first], map(self._open, self._files[1:]))
        ]
        kinds = self._shared_kinds(scans)
        notes = [*self.notes, *(note for scan in scans for note in scan.notes)]
        if len(notes) > MOST_NOTES + 1 and len(scans) > 1:
            notes[MOST_NOTES:] = [
                f"{len(notes) - MOST_NOTES:,} more notes on reading the files are not shown."
            ]

        def split() -> Iterator[Partition]:
            for file, scan in zip(self._files, scans, strict=True):
                with file.reading():
                    yield from scan.partitions(kinds)

        counts = [scan.count for scan in scans if scan.count is not None]
        return Selection(tuple(notes), sum(counts) if len(counts) == len(scans) else None, split)

    def _shared_kinds(self, scans: Sequence[FileScan]) -> dict[str, str]:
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
