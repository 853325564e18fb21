"""Parquet and Arrow files, read a range of rows at a time."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Part, Partition, Role, RowNames
from lsqkit.data.columns import from_codes, is_dictionary, listed_levels
from lsqkit.data.paths import File
from lsqkit.data.source import Selection, Source
from lsqkit.data.tables import (
    Wanted,
    arrow_columns,
    has_level_order,
    kinds_in,
    rows_per_batch,
    stored_index,
    to_batch,
)
from lsqkit.errors import DataError

# The types that pyarrow and polars read alike.
_PLAIN = (pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.String, pl.Categorical)
_INTERVAL = "month_day_nano_interval"


class ColumnarFile(Source):
    """polars reads any range of rows. A file with a type that polars lacks is read in turn, by pyarrow."""

    def __init__(self, file: File) -> None:
        import pyarrow as pa

        with file.reading(pa.ArrowException):
            self._file = file
            self._schema = schema = _arrow_schema(file)
            self._by_polars = not schema or (file.format != "arrow stream" and _polars_reads(schema))
            self._empty = _query(file).clear().collect() if self._by_polars else schema.empty_table()
            self._height = _query(file).select(pl.len()).collect().item() if self._by_polars else 0
        names = schema.names if schema else self._empty.columns
        super().__init__(names, file.title, index_names=stored_index(schema) if schema else ())

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        wanted = {name: self._wanted(self.position(name), role) for name, role in roles.items()}
        step = rows_per_batch(len(roles))
        if not self._by_polars:
            kinds = kinds_in(wanted, arrow_columns(self._empty, wanted))
            return Selection(partial(self._in_turn, wanted, step), None, kinds=kinds)
        dtypes = {want.key: self._empty[want.key].dtype for want in wanted.values()}
        parts = [
            Part(partial(_read_range, self._file, wanted, dtypes, run), len(run.rows))
            for run in self._runs(step)
        ]
        return Selection(parts.__iter__, len(parts), kinds=kinds_in(wanted, self._empty))

    def _runs(self, step: int) -> Iterator["_Run"]:
        """Whole row groups where they are of about a batch or less, so that none is decoded twice."""
        groups = [self._height]
        # A small file is read in less time than pyarrow's reader takes to import.
        if by_group := self._file.format == "parquet" and 8 * self._height > step:
            from pyarrow.parquet import read_metadata

            with self._file.reading():
                about = read_metadata(self._file.path)
            groups = [about.row_group(k).num_rows for k in range(about.num_row_groups)]
        if not by_group or max(groups) > 2 * step:
            for start in range(0, max(self._height, 1), step):
                yield _Run(range(start, min(start + step, self._height)), range(0))
            return
        starts = np.cumsum([0, *groups])
        cuts = [*np.unique(starts[:-1] // step, return_index=True)[1].tolist(), len(groups)]
        yield from (_Run(range(starts[a], starts[b]), range(a, b)) for a, b in pairwise(cuts))

    def _wanted(self, position: int, role: Role) -> Wanted:
        key = self.header[position]
        if self._file.format == "parquet" and self._schema and str(self._schema[position].type) == _INTERVAL:
            raise DataError(f"Column {key!r} of {self.title} is an INTERVAL. Read the file through DuckDB.")
        is_enum = self._by_polars and self._empty[key].dtype == pl.Enum
        if is_enum or not self._schema or not is_dictionary(self._schema.field(position).type):
            return Wanted(key, role)
        ordered = has_level_order(self._schema, position)
        first = next(_record_batches(self._file, [key], 1), None) if ordered else None
        return Wanted(key, role, levels=listed_levels(first[key]) if first else ())

    def _in_turn(self, wanted: Mapping[str, Wanted], step: int) -> Iterator[Partition]:
        start = 0
        for rows in _record_batches(self._file, list({want.key for want in wanted.values()}), step):
            yield to_batch(wanted, RowNames(start, self.title), arrow_columns(rows, wanted), len(rows))
            start += len(rows)


def _polars_reads(schema: Any) -> bool:
    """Whether polars keeps the meaning of every column. One type that it lacks stops it opening a file."""
    import pyarrow as pa

    types = {str(each): each for each in schema.types}
    if any("decimal256" in name or "date64" in name for name in types):
        return False
    try:
        for each in types.values():
            pl.Series(pa.nulls(0, each))
    except pl.exceptions.PolarsError:
        return False
    return True


class _Run(NamedTuple):
    """Some `rows` of a file, and the row `groups` that they fill, if any."""

    rows: range
    groups: range


def _read_range(file: File, wanted: Mapping[str, Wanted], dtypes: Mapping[str, Any], run: _Run) -> Batch:
    start, size = run.rows.start, len(run.rows)
    plain = {key: dtype for key, dtype in dtypes.items() if run.groups and dtype in _PLAIN}
    columns = _of_groups(file, plain, run.groups) if plain else {}
    keys = [key for key in dtypes if key not in plain]
    # polars holds whole row groups of the columns it reads, so it is given a few columns at a time.
    step = max(1, len(keys) if size < 10_000 else len(keys) // 4)
    with file.reading():
        rows = _query(file).slice(start, size)
        for at in range(0, len(keys), step):
            columns |= rows.select(pl.selectors.by_name(keys[at : at + step])).collect().rechunk().to_dict()
    return to_batch(wanted, RowNames(start, file.title), columns, size)


def _of_groups(file: File, dtypes: Mapping[str, Any], groups: range) -> dict[str, Any]:
    """By pyarrow, which gives the codes that Parquet stores for text. polars would spell out each row."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile, read_metadata

    with file.reading(pa.ArrowException):
        about = read_metadata(file.path)
        first = about.row_group(groups[0])
        chunks = map(first.column, range(about.num_columns)) if pl.String in dtypes.values() else ()
        small = {each.path_in_schema for each in chunks if each.total_uncompressed_size < 4 * first.num_rows}
        coded = [key for key in small & dtypes.keys() if dtypes[key] == pl.String]
        with ParquetFile(file.path, metadata=about, read_dictionary=coded, pre_buffer=False) as reader:
            table = reader.read_row_groups(groups, list(dtypes), use_threads=False).combine_chunks()
    return {key: from_codes(table[key], key) if key in coded else table[key] for key in dtypes}


def _query(file: File) -> pl.LazyFrame:
    scan = pl.scan_parquet if file.format == "parquet" else pl.scan_ipc
    return scan(file.path, glob=False, hive_partitioning=False)


def _arrow_schema(file: File) -> Any:
    """The types as they were written. None if Parquet's own types say all, or if only polars knows them."""
    import pyarrow as pa

    if file.format == "arrow stream":
        return pa.ipc.open_stream(str(file.path)).schema
    try:
        if file.format == "arrow":
            return pa.ipc.open_file(str(file.path)).schema
        stored = pl.read_parquet_metadata(file.path).get("ARROW:schema")
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else _with_intervals(file)
    except pa.ArrowNotImplementedError:
        return None


def _with_intervals(file: File) -> Any:
    """The schema, if a column is a Parquet INTERVAL. polars panics at one, and pyarrow takes it for bytes."""
    import pyarrow as pa
    from pyarrow.parquet import read_metadata

    stored = read_metadata(file.path).schema
    names = {column.path.partition(".")[0] for column in stored if column.converted_type == "INTERVAL"}
    if not names:
        return None
    interval = pa.month_day_nano_interval()
    return pa.schema(
        each.with_type(interval) if each.name in names else each for each in stored.to_arrow_schema()
    )


def _record_batches(file: File, names: Sequence[str], rows: int) -> Iterator[Any]:
    """At least the named columns, from the start of the file, at most `rows` at a time."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with file.reading(pa.ArrowException), pa.OSFile(str(file.path)) as stream:
        if file.format == "parquet":
            batches = ParquetFile(stream).iter_batches(rows, columns=names)
        elif file.format == "arrow":
            reader = pa.ipc.open_file(stream)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(stream)
        for batch in batches:
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))
