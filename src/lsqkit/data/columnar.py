"""Parquet and Arrow files, read a range of rows at a time."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from lsqkit.batch import Batch, Part, Partition, Role, RowNames
from lsqkit.data.columns import is_dictionary, listed_levels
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
        unused = set(self.header) - set(self.names) - set(roles)
        notes = (f"The stored index of {self.title} was left out.",) if unused else ()
        if not self._by_polars:
            kinds = kinds_in(wanted, arrow_columns(self._empty, wanted))
            return Selection(partial(self._in_turn, wanted, step), None, notes, kinds)
        sizes = {start: min(step, self._height - start) for start in range(0, max(self._height, 1), step)}
        parts = [Part(partial(_read_range, self._file, wanted, *each), each[1]) for each in sizes.items()]
        return Selection(parts.__iter__, len(parts), notes, kinds_in(wanted, self._empty))

    def _wanted(self, position: int, role: Role) -> Wanted:
        key = self.header[position]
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


def _read_range(file: File, wanted: Mapping[str, Wanted], start: int, size: int) -> Batch:
    keys = list(dict.fromkeys(want.key for want in wanted.values()))
    # polars holds whole row groups of the columns it reads, so it is given a few columns at a time.
    step = max(1, len(keys) if size < 10_000 else len(keys) // 4)
    columns: dict[str, pl.Series] = {}
    with file.reading():
        rows = _query(file).slice(start, size)
        for at in range(0, len(keys), step):
            columns |= rows.select(pl.selectors.by_name(keys[at : at + step])).collect().rechunk().to_dict()
    return to_batch(wanted, RowNames(start, file.title), columns, size)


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
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else None
    except pa.ArrowNotImplementedError:
        return None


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
