"""Sources that give Arrow tables one after another. They are read once, and the wanted columns are kept."""

import json
import re
import reprlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from lsqkit.batch import Batch, Role, RowNames
from lsqkit.data.columns import comes_from, is_dictionary
from lsqkit.data.queries import running
from lsqkit.data.source import Selection, Source, shared_kinds
from lsqkit.data.store import Store, StoredPart
from lsqkit.data.tables import Wanted, arrow_columns, kinds_in, rows_per_batch, stored_index, to_batch
from lsqkit.errors import DataError

_SPENT = "A stream can be read only once. Make it afresh for each call, or collect it in a table."
# By its id, each stream that has given rows. One that cannot be watched is held, so that the id is its own.
_BEGUN: dict[int, Any] = {}
# DuckDB's types that lose their meaning in Arrow, each with the cast that keeps it.
_CASTS = {"BIGNUM": "::HUGEINT", "BIT": "::VARCHAR", "TIMESTAMP_S": "::TIMESTAMP"}


def _once(stream: Any, tables: Iterable[Any]) -> Iterator[Any]:
    """A stream that an earlier call left half read would otherwise pass for a shorter one."""
    if id(stream) in _BEGUN:
        raise DataError(f"This stream has been read already. {_SPENT}")
    try:
        _BEGUN[id(stream)] = weakref.finalize(stream, _BEGUN.pop, id(stream), None)
    except TypeError:
        _BEGUN[id(stream)] = stream
    with running("the stream"):
        first = next(tables := iter(tables), None)
    if first is not None:
        yield from chain([first], tables)
    if _BEGUN[id(stream)] is stream:
        del _BEGUN[id(stream)]
    if first is None:
        raise DataError(f"The stream gave nothing: it is empty, or has been read already. {_SPENT}")


class Stream(Source):
    """`read` gives tables that have at least the columns of these names."""

    def __init__(self, schema: Any, read: Callable[[list[str]], Iterable[Any]], title: str) -> None:
        super().__init__(schema.names, title, index_names=stored_index(schema))
        self._read = read
        self._keys: list[str] = []
        self._parts: list[tuple[Callable[[], Any], RowNames, int]] = []
        # For each column, the types in which it had values, each with a table of no rows and a place.
        self._types: dict[str, dict[Any, tuple[Any, str]]] = {}

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        wanted = {name: Wanted(self.header[self.position(name)], role) for name, role in roles.items()}
        keys = [want.key for want in wanted.values()] or [self.header[0]]
        if not set(keys) <= set(self._keys):
            self._keep(list(dict.fromkeys([*keys, *map(self.resolve, self.also_needed)])))
        shared_kinds(
            (place, kinds_in({name: want}, arrow_columns(empty, {name: want})))
            for name, want in wanted.items()
            for empty, place in self._types[want.key].values()
        )
        types = {key: next(iter(found)) for key, found in self._types.items() if found}
        parts = [
            StoredPart(load, partial(_converted, wanted, types, rows), size)
            for load, rows, size in self._parts
        ]
        return Selection(parts.__iter__, len(parts))

    def _keep(self, keys: list[str]) -> None:
        self._parts, self._types = [], {key: {} for key in keys}
        store, start = Store(), 0
        with running(self.title):
            tables = self._checked(self._read(keys), keys)
            # Half a batch, since the reader holds tables of its own meanwhile.
            for written, size in _in_batches(tables, rows_per_batch(2 * len(keys))):
                self._parts.append((store.add(written, size * len(keys)), RowNames(start), size))
                start += size
        self._keys = keys

    def _checked(self, tables: Iterable[Any], keys: list[str]) -> Iterator[Any]:
        for number, table in enumerate(tables):
            place = f"table {number} of {self.title}"
            if lacking := [key for key in keys if table.schema.get_field_index(key) < 0]:
                raise DataError(f"There is no column {lacking[0]!r} in {place}.")
            chosen = table.select(keys)
            for key, column in zip(keys, chosen.columns, strict=True):
                if column.type not in self._types[key] and column.null_count < len(column):
                    self._types[key][column.type] = chosen.schema.empty_table(), place
            yield chosen


def _in_batches(tables: Iterable[Any], most: int) -> Iterator[tuple[Any, int]]:
    """Buffers in Arrow's format, with their numbers of rows. Small tables join, and large ones are cut."""
    for schema, alike in groupby(tables, lambda table: table.schema):
        pieces = (table.slice(start, most) for table in alike for start in range(0, len(table), most))
        for first in pieces:
            sink, size = pa.BufferOutputStream(), 0
            with pa.ipc.new_stream(sink, schema) as writer:
                for piece in chain([first], pieces):
                    writer.write(piece)
                    size += len(piece)
                    if 2 * size > most:
                        break
            yield sink.getvalue(), size


def _converted(wanted: Mapping[str, Wanted], types: Mapping[str, Any], rows: RowNames, written: Any) -> Batch:
    """A column without values takes the type that it has in the other tables."""
    table = pa.ipc.open_stream(written).read_all()
    for position, (key, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if column.null_count == len(column) and key in types:
            table = table.set_column(position, key, pa.nulls(len(table), types[key]))
    return to_batch(wanted, rows, arrow_columns(table, wanted), len(table))


class Relation(Stream):
    """A DuckDB relation."""

    def __init__(self, relation: Any) -> None:
        self._relation = relation
        with running("the DuckDB relation"):
            schema = pa.schema([(name, pa.null()) for name in relation.columns])
        super().__init__(schema, self._batches, "the DuckDB relation")

    def _columns(self, names: Iterable[str]) -> str:
        return ", ".join(f"#{self.position(name) + 1}" for name in names)

    def _batches(self, keys: list[str]) -> Iterator[Any]:
        casts = [_CASTS.get(str(each), "") for each in self._relation.types]
        columns = ", ".join(f"#{place + 1}{casts[place]}" for place in map(self.position, keys))
        reader = pa.RecordBatchReader.from_stream(self._relation.project(columns))
        # DuckDB does not tell Arrow that an ENUM's levels are in order.
        types = [
            pa.dictionary(each.index_type, each.value_type, ordered=True) if is_dictionary(each) else each
            for each in reader.schema.types
        ]
        schema = pa.schema(zip(keys, types, strict=True))
        return (pa.record_batch(batch.columns, names=keys).cast(schema) for batch in reader)

    def keeps_order(self, names: Iterable[str]) -> bool:
        with running(self.title):
            plan = self._relation.explain(format="json")
            is_random = re.search(r'"Sample Method"|_SAMPLE"|\brandom\(\)', plan)
            return not is_random and self._is_ordered(json.loads(plan)[0])

    def _is_ordered(self, step: Any) -> bool:
        relation, name, inputs = self._relation, step["name"], step["children"]
        if name in ("ORDER_BY", "TOP_N"):
            by = step["extra_info"]["Order By"]
            keys = {key.rpartition(" ")[0] for key in ([by] if isinstance(by, str) else by)}
            if keys & {"rowid", "file_row_number"}:  # DuckDB's own sort, which restores a table's order
                return True
            columns = self._columns(keys & set(self.header))
            return bool(
                columns and relation.aggregate(f"count(DISTINCT row({columns})) = count(*)").fetchall()[0][0]
            )
        if re.search("JOIN|GROUP_BY|DISTINCT|^WINDOW|PRODUCT|CTE_|_CTE", name):
            return False
        if inputs:
            return all(map(self._is_ordered, inputs[-1:] if name == "CTE" else inputs))
        setting = relation.limit(0).aggregate("count(*), current_setting('preserve_insertion_order')")
        return bool(setting.fetchall()[0][1])


def _as_arrow(table: Any, keys: Sequence[str] | None = None) -> Any:
    """One of an iterator's tables. Only the wanted columns of a pandas frame are converted."""
    if comes_from(table, "pandas") and table.ndim == 2:
        chosen = table.loc[:, table.columns.astype(str).isin(keys)] if keys else table[:0]
        return pa.Table.from_pandas(chosen.rename(columns=str), preserve_index=False)
    if isinstance(table, Mapping) and not any(map(np.isscalar, map(table.get, keys or ()))):
        chosen = {str(name): table[name] if keys else [] for name in table if not keys or str(name) in keys}
        return pa.table({name: pa.array(values, from_pandas=True) for name, values in chosen.items()})
    if not hasattr(table, "__arrow_c_stream__"):
        raise DataError(
            f"An iterator must give tables or dicts of whole columns, but one item is {reprlib.repr(table)}. "
            "Put paths or single rows in a list."
        )
    return table if isinstance(table, pa.Table | pa.RecordBatch) else pa.table(table)


def open_stream(data: Any) -> Source:
    if comes_from(data, "duckdb") or comes_from(data, "_duckdb"):
        return Relation(data)
    with running("the stream"):
        if hasattr(data, "scanner"):
            # With its threads, pyarrow reads ahead without limit.
            in_turn = partial(data.to_batches, fragment_readahead=1, batch_readahead=1, use_threads=False)
            return Stream(data.schema, in_turn, "the dataset")
        if hasattr(data, "projected_schema"):
            return Stream(data.projected_schema, lambda keys: data.to_batches(), "the scanner")
        if hasattr(data, "__arrow_c_stream__"):
            reader = pa.RecordBatchReader.from_stream(data)
            stream = data if isinstance(data, pa.RecordBatchReader | Iterator) else reader
            return Stream(reader.schema, lambda keys: _once(stream, reader), "the stream")
        # A frame that was made from no records has no columns either.
        tables = _once(data, (table for table in data if getattr(table, "shape", None) != (0, 0)))
        head = [next(tables)]
        schema = _as_arrow(head[0]).schema

    def read(keys: list[str]) -> Iterator[Any]:
        if not head:
            raise DataError(f"This stream has been read already. {_SPENT}")
        return (_as_arrow(table, keys) for table in chain([head.pop()], tables))

    return Stream(schema, read, "the stream")
