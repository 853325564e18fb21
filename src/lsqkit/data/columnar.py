"""Parquet and Arrow files, read a range of rows at a time."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from lsqkit.batch import Batch, Column, Partition, Role
from lsqkit.data import arrow
from lsqkit.data.columns import all_missing, content_of, to_column, to_factor
from lsqkit.data.paths import File
from lsqkit.data.source import FileScan, Header
from lsqkit.data.tables import RowNames, TablePart, rows_per_batch
from lsqkit.errors import DataError


@dataclass(frozen=True)
class _Wanted:
    """`levels` is None unless the column is a factor, and empty if the file gives its levels no order."""

    position: int
    role: Role
    levels: Sequence[object] | None


def _convert(values: Any, name: str, want: _Wanted, locate: RowNames) -> Column:
    if want.levels is not None:
        values = to_factor(values, want.levels, name)
    return to_column(values, want.role, name, locate)


def _query(file: File) -> pl.LazyFrame:
    scan = pl.scan_parquet if file.format == "parquet" else pl.scan_ipc
    return scan(file.path, glob=False, hive_partitioning=False)


@dataclass(frozen=True)
class RowRange:
    """Rows that any worker can read, with polars."""

    file: File
    start: int
    size: int
    wanted: Mapping[str, _Wanted]
    borrowed: Mapping[str, str]  # what other files hold in the columns that have no type in this one

    def read(self) -> Batch:
        locate = RowNames(self.start, f" of {self.file.title}")
        positions = sorted({want.position for want in self.wanted.values()})
        series: dict[int, pl.Series] = {}
        # polars holds whole row groups of the columns it reads, so it is given a few at a time.
        step = max(1, len(positions) if self.size < 10_000 else len(positions) // 4)
        with self.file.reading():
            rows = _query(self.file).slice(self.start, self.size)
            for first in range(0, len(positions), step):
                some = positions[first : first + step]
                series.update(zip(some, rows.select(pl.nth(some)).collect().rechunk(), strict=True))
        columns = {
            name: _convert(series[want.position], name, want, locate) for name, want in self.wanted.items()
        }
        columns |= {name: all_missing(content, self.size) for name, content in self.borrowed.items()}
        return Batch(columns, self.size, locate)


@contextmanager
def _reading(file: File) -> Iterator[Any]:
    import pyarrow as pa

    try:
        with file.reading():
            yield pa
    except pa.ArrowException as error:
        raise DataError(f"Cannot read {file.title}: {error}") from error


def _arrow_schema(file: File) -> Any:
    """The types as they were written. None if Parquet's own types say all, or if only polars knows them."""
    with file.reading():
        stored = pl.read_parquet_metadata(file.path).get("ARROW:schema") if file.format == "parquet" else ""
    if stored is None:
        return None
    with _reading(file) as pa:
        try:
            if stored:
                return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
            return (pa.ipc.open_file if file.format == "arrow" else pa.ipc.open_stream)(str(file.path)).schema
        except pa.ArrowNotImplementedError:
            if file.format == "arrow stream":
                raise
            return None


def _record_batches(file: File, names: list[str], rows: int) -> Iterator[Any]:
    """At least the named columns, from the start of the file, at most `rows` at a time."""
    with _reading(file) as pa, pa.OSFile(str(file.path)) as stream:
        if file.format == "parquet":
            from pyarrow.parquet import ParquetFile

            batches = ParquetFile(stream).iter_batches(rows, columns=names)
        elif file.format == "arrow":
            reader = pa.ipc.open_file(stream)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(stream)
        for batch in batches:
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


class ColumnarFile(Header):
    """polars reads it where it can. Otherwise pyarrow does, in the calling process."""

    def __init__(self, file: File) -> None:
        schema = _arrow_schema(file)
        self._file, self._schema = file, schema
        by_polars = schema is None or (file.format != "arrow stream" and arrow.polars_reads(schema))
        with file.reading():
            self._dtypes = _query(file).collect_schema() if by_polars else None
            self._height: int = _query(file).select(pl.len()).collect().item() if by_polars else 0
        index_names = () if schema is None else arrow.stored_index(schema)
        super().__init__(
            self._dtypes if self._dtypes is not None else schema.names, file.title, index_names=index_names
        )

    def _empty(self, position: int) -> pl.Series:
        if self._dtypes is not None:
            return pl.Series(dtype=self._dtypes[self.header[position]])
        return arrow.readable(self._schema.empty_table()[position], self.header[position])

    def _levels(self, position: int) -> Sequence[object] | None:
        if self._schema is None or not arrow.is_dictionary(self._schema.field(position).type):
            return None
        if isinstance(dtype := self._empty(position).dtype, pl.Enum):
            return dtype.categories.to_list()
        if not arrow.has_level_order(self._schema, position):
            return ()
        first = next(_record_batches(self._file, [self.header[position]], 1), None)
        return () if first is None else arrow.listed_levels(first[self.header[position]])

    def scan(self, roles: Mapping[str, Role]) -> FileScan:
        """The columns that `roles` names."""
        positions = {name: self.position(name) for name in roles}
        wanted = {name: _Wanted(at, roles[name], self._levels(at)) for name, at in positions.items()}
        contents = {
            name: content_of(_convert(empty, name, want, RowNames()))
            for name, want in wanted.items()
            if (empty := self._empty(want.position)).dtype != pl.Null
        }
        step = rows_per_batch(len(roles))
        starts = range(0, max(self._height, 1), step)

        def partitions(shared: Mapping[str, str]) -> Iterator[Partition]:
            borrowed = {name: shared[name] for name in shared if name not in contents}
            if self._dtypes is None:
                return self._in_turn(wanted, borrowed, step)
            return (
                RowRange(self._file, start, min(step, self._height - start), wanted, borrowed)
                for start in starts
            )

        unused = set(self.header) - set(self.names) - set(roles)
        notes = (f"The stored index of {self.title} was left out.",) if unused else ()
        return FileScan(notes, None if self._dtypes is None else len(starts), contents, partitions)

    def _in_turn(
        self, wanted: Mapping[str, _Wanted], borrowed: Mapping[str, str], step: int
    ) -> Iterator[Partition]:
        stored = {name: self.header[want.position] for name, want in wanted.items()}
        start = 0
        for batch in _record_batches(self._file, list(set(stored.values())), step):
            locate = RowNames(start, f" of {self.title}")
            columns = {
                name: _convert(batch[stored[name]], name, want, locate) for name, want in wanted.items()
            }
            columns |= {name: all_missing(content, len(batch)) for name, content in borrowed.items()}
            yield TablePart(columns, len(batch), locate)
            start += len(batch)
