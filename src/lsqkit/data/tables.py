"""Tables that are in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lsqkit import batch
from lsqkit.batch import LABEL_ROLES, Batch, Column, Labels, Part, Partition, Role, RowNames, Stacked
from lsqkit.data import arrow
from lsqkit.data.columns import to_column, to_factor
from lsqkit.data.source import Selection, Source
from lsqkit.errors import DataError, counted, listing
from lsqkit.numerics.threads import each_in_parallel


def rows_per_batch(columns: int) -> int:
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
        for name, column in to_batch(wanted, RowNames(), empty).columns.items()
        if getattr(empty[wanted[name].key], "dtype", None) != pl.Null
    }


def in_turn(wanted: Mapping[str, Wanted], frames: Iterable[Any], title: str) -> Iterator[Partition]:
    """The partitions of a file that can only be read from its start."""
    start = 0
    for frame in frames:
        yield to_batch(wanted, RowNames(start, title), frame)
        start += len(frame)


class FloatColumns(NamedTuple):
    """Which columns of a table hold float64. `matrix` gives those at some positions side by side."""

    marked: Sequence[bool]
    matrix: Callable[[list[int]], Any]


class Table(Source):
    """Columns in memory. Text becomes codes once per scan, and partitions are slices."""

    def __init__(
        self,
        header: Any,
        column: Callable[[int], Any],
        height: int,
        *,
        index_names: Any = (),
        floats: FloatColumns | None = None,
    ) -> None:
        super().__init__(header, index_names=index_names)
        self._column = column
        self._height = height
        self._floats = floats

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        step = batch.even_step(self._height, rows_per_batch(len(roles)))
        starts = range(0, max(self._height, 1), step)
        stacked = self._stacked(roles) if len(starts) == 1 else None
        held = stacked.columns() if stacked else {}
        wanted = {name: Wanted(name, role) for name, role in roles.items() if name not in held}
        # Labelling is the slow part, and numbers cost nothing.
        labelled = sum(each.role in LABEL_ROLES for each in wanted.values())
        work = 8 * self._height if labelled > 1 else 0
        columns = each_in_parallel(lambda name: self._prepared(name, roles[name]), list(wanted), work)
        whole = dict(zip(wanted, columns, strict=True))

        def part(start: int) -> Partition:
            size = min(step, self._height - start)
            columns = whole
            if size < self._height:
                columns = {name: _rows_of(each, start, size) for name, each in whole.items()}
            read = Part(partial(to_batch, wanted, RowNames(start), columns, size), size)
            if not stacked:
                return read
            in_order: dict[str, Any] = {**roles, **held, **read.read().columns}
            return Batch(in_order, size, RowNames()).holding(stacked)

        return Selection(lambda: map(part, starts), len(starts))

    def _stacked(self, roles: Mapping[str, Role]) -> Stacked | None:
        if self._floats is None or not Stacked.suits(self._height, len(roles)):
            return None
        marked, position = self._floats.marked, self.position
        floats = {
            name: at
            for name, role in roles.items()
            if role not in LABEL_ROLES and marked[at := position(name)]
        }
        if not floats:
            return None
        return Stacked(tuple(floats), np.ascontiguousarray(self._floats.matrix(list(floats.values())).T))

    def _prepared(self, name: str, role: Role) -> Column | pl.Series:
        values = self._column(self.position(name))
        if isinstance(values, pl.Series) and role not in LABEL_ROLES and (dtype := values.dtype).is_numeric():
            # Any copy that it needs is made a batch at a time.
            is_view = isinstance(dtype, pl.Float64) and values.n_chunks() == 1 and not values.null_count()
            return values.to_numpy() if is_view else values
        return to_column(values, role, name, RowNames())


def _rows_of(held: Column | pl.Series, start: int, size: int) -> Column | pl.Series:
    # Indexing a Series by a slice is many times slower, which tells on a thousand columns.
    return held.slice(start, size) if isinstance(held, pl.Series) else held[start : start + size]


def from_polars(frame: pl.DataFrame) -> Table:
    names = frame.columns
    floats = FloatColumns(
        [type(dtype) is pl.Float64 for dtype in frame.dtypes],
        lambda positions: frame[[names[at] for at in positions]].to_numpy(),
    )
    return Table(names, frame.to_series, frame.height, floats=floats)


def from_pandas(frame: Any) -> Table:
    # Making a Series costs more than copying a short column does.
    is_small = len(frame) < 10_000 and frame.size < 2 * batch.BATCH_CELLS
    floats = None
    if is_small and all(dtype == np.float64 for dtype in frame.dtypes.tolist()):
        columns = frame.to_numpy().T
        floats = FloatColumns([True] * len(columns), lambda positions: columns[positions].T)
    else:
        columns = [column for _, column in frame.items()]
    header, index_names = frame.columns.tolist(), frame.index.names
    table = Table(header, columns.__getitem__, len(frame), index_names=index_names, floats=floats)
    table.index = frame.index
    return table


def from_arrow(table: Any) -> Table:
    def column(position: int) -> Any:
        values = table.column(position)
        if arrow.has_level_order(table.schema, position):
            return to_factor(values, arrow.listed_levels(values), table.column_names[position])
        return values

    return Table(table.column_names, column, table.num_rows, index_names=arrow.stored_index(table.schema))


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
