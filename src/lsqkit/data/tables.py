"""Tables that are in memory, and the batch that any frame of typed columns makes."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lsqkit import batch
from lsqkit.batch import LABEL_ROLES, Batch, Column, Labels, Part, Partition, Role, RowNames
from lsqkit.data.columns import is_dictionary, listed_levels, to_column, to_factor
from lsqkit.data.source import Selection, Source
from lsqkit.errors import DataError, counted, listing
from lsqkit.numerics.threads import each_in_parallel


def rows_per_batch(columns: int) -> int:
    """A batch has several times as many rows as columns, so that it outweighs its sums."""
    return max(batch.BATCH_CELLS // max(columns, 1), 8 * columns)


class Wanted(NamedTuple):
    """A column of a frame. `levels` is None unless a file declares it a factor, and empty if in no order."""

    key: Any
    role: Role
    levels: Sequence[object] | None = None


def to_batch(wanted: Mapping[str, Wanted], locate: RowNames, frame: Any, size: int | None = None) -> Batch:
    """The wanted columns of a polars, pandas or Arrow frame, or of a dict of `size` rows."""
    columns = {}
    for name, (key, role, levels) in wanted.items():
        values = frame[key] if levels is None else to_factor(frame[key], levels, name)
        columns[name] = to_column(values, role, name, locate)
    return Batch(columns, len(frame) if size is None else size, locate, file=locate.within)


def kinds_in(wanted: Mapping[str, Wanted], empty: Any) -> dict[str, str]:
    """What the columns hold, as a message would say it, from a frame with their types and no rows."""
    kinds = {"M": "dates", "m": "durations"}
    return {
        name: "text" if isinstance(column, Labels) else kinds.get(column.dtype.kind, "numbers")
        for name, column in to_batch(wanted, RowNames(), empty, 0).columns.items()
        if getattr(empty[wanted[name].key], "dtype", None) != pl.Null
    }


class Table(Source):
    """Columns in memory. Text becomes codes once in each scan, and partitions are slices.

    `column` fetches one by its position, since a fit may use few of them.
    """

    is_in_memory = True

    def __init__(self, header: Any, column: Callable[[int], Any], height: int, index_names: Any = ()) -> None:
        super().__init__(header, index_names=index_names)
        self._column = column
        self._height = height

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        step = batch.even_step(self._height, rows_per_batch(len(roles)))
        starts = range(0, max(self._height, 1), step)
        wanted = {name: Wanted(name, role) for name, role in roles.items()}
        prepared = each_in_parallel(lambda each: self._prepared(*each), list(roles.items()), self._height)
        whole = dict(zip(roles, prepared, strict=True))

        def part(start: int) -> Partition:
            size = min(step, self._height - start)
            rows = {name: each[start : start + size] for name, each in whole.items()} if starts[1:] else whole
            return Part(partial(to_batch, wanted, RowNames(start), rows, size), size)

        return Selection(lambda: map(part, starts), len(starts))

    def _prepared(self, name: str, role: Role) -> Column | pl.Series:
        values = self._column(self.position(name))
        if isinstance(values, pl.Series) and role not in LABEL_ROLES and (dtype := values.dtype).is_numeric():
            # A Series that NumPy cannot view is copied a batch at a time.
            is_view = isinstance(dtype, pl.Float64) and values.n_chunks() == 1 and not values.null_count()
            return values.to_numpy() if is_view else values
        return to_column(values, role, name, RowNames())


def from_pandas(frame: Any) -> Table:
    # Making a Series costs more than copying a short column does.
    is_small = len(frame) < 10_000 and frame.size < 2 * batch.BATCH_CELLS
    if is_small and all(dtype == np.float64 for dtype in frame.dtypes.tolist()):
        columns = list(np.ascontiguousarray(frame.to_numpy().T))
    else:
        columns = [column for _, column in frame.items()]
    table = Table(frame.columns.tolist(), columns.__getitem__, len(frame), frame.index.names)
    table.index = frame.index
    return table


def from_arrow(table: Any) -> Table:
    return Table(
        table.column_names, partial(_arrow_column, table), table.num_rows, stored_index(table.schema)
    )


def stored_index(schema: Any) -> list[str]:
    """The columns of an Arrow schema in which pandas or Dask saved a frame's index."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]


def arrow_columns(table: Any, wanted: Mapping[str, Wanted]) -> dict[str, Any]:
    return {key: _arrow_column(table, table.schema.get_field_index(key)) for key, _, _ in wanted.values()}


def _arrow_column(table: Any, position: int) -> Any:
    """A column of an Arrow table or record batch, with what only the schema says of it."""
    field, values = table.schema.field(position), table.column(position)
    if b"ARROW:extension:name" in (field.metadata or {}):
        return pl.DataFrame(table.select([position])).to_series()
    return (
        to_factor(values, listed_levels(values), field.name)
        if has_level_order(table.schema, position)
        else values
    )


def has_level_order(schema: Any, position: int) -> bool:
    """Whether someone chose the order of an Arrow dictionary, rather than let it follow the rows."""
    field = schema.field(position)
    if not is_dictionary(field.type):
        return False
    described = (schema.pandas_metadata or {}).get("columns", ())
    categorical = [each.get("field_name") for each in described if each["pandas_type"] == "categorical"]
    return bool(field.type.ordered) or field.name in categorical


def from_records(records: Sequence[Mapping[Any, Any]]) -> Table:
    """A key that some records lack is a missing value in them."""
    names = dict.fromkeys(name for record in records for name in record)
    return from_mapping({name: [record.get(name) for record in records] for name in names})


def from_mapping(given: Mapping[Any, Any]) -> Table:
    """A single value stands for every row, so a mapping of single values is one row."""
    columns = {name: values for name, values in given.items() if not _is_single(values)}
    lengths: dict[int, list[str]] = {}
    for name, values in columns.items():
        if isinstance(values, Mapping | set | frozenset) or not isinstance(values, Sized):
            raise DataError(f"Column {name!r} must be a list or an array, not {type(values).__name__}.")
        lengths.setdefault(len(values), []).append(repr(name))
    if len(lengths) > 1:
        found = "; ".join(f"{counted(size, 'value')} in {listing(names)}" for size, names in lengths.items())
        raise DataError(f"The columns differ in length: {found}.")
    height = next(iter(lengths), 1)
    filled = [values if name in columns else np.full(height, values) for name, values in given.items()]
    table = Table(given, filled.__getitem__, height)
    series = [name for name, values in columns.items() if hasattr(values, "iloc")]
    table.index = columns[series[0]].index if series else None
    if others := [name for name in series if not columns[name].index.equals(table.index)]:
        raise DataError(
            f"The Series {series[0]!r} and {others[0]!r} have different indexes, so their rows may not "
            "correspond. Put them in one DataFrame, or pass their values as arrays."
        )
    return table


def _is_single(value: Any) -> bool:
    return np.isscalar(value) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0
