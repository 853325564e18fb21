"""Tables that are in memory, or that another library produces a piece at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lsqkit import batch
from lsqkit.batch import LABEL_ROLES, Batch, Column, Labels, Partition, Role, Scan
from lsqkit.data.columns import comes_from, kind_of, to_column
from lsqkit.data.labels import relabel
from lsqkit.data.source import Selection, Source
from lsqkit.errors import DataError, LsqkitError, counted, listing


def rows_per_batch(columns: int) -> int:
    return max(batch.BATCH_CELLS // max(columns, 1), 8 * columns)


@dataclass(frozen=True)
class RowNames:
    start: int = 0
    suffix: str = ""

    def __call__(self, row: int) -> str:
        return f"row {self.start + row}{self.suffix}"


@dataclass(frozen=True)
class Rows:
    """A partition that holds its rows. Numbers in a Series wait for `read`, as gaps or chunks need a copy."""

    columns: Mapping[str, Column | pl.Series]
    size: int
    locate: RowNames

    def read(self) -> Batch:
        columns = {
            name: to_column(held, "number", name, self.locate) if isinstance(held, pl.Series) else held
            for name, held in self.columns.items()
        }
        return Batch(columns, self.size, self.locate)


def convert(columns: Mapping[str, Any], roles: Mapping[str, Role], size: int, locate: RowNames) -> Rows:
    def prepared(name: str, values: Any) -> Column | pl.Series:
        if isinstance(values, pl.Series) and roles[name] not in LABEL_ROLES and values.dtype.is_numeric():
            return values
        return to_column(values, roles[name], name, locate)

    return Rows({name: prepared(name, values) for name, values in columns.items()}, size, locate)


def _cut(column: Column | pl.Series, start: int, stop: int) -> Column | pl.Series:
    part = column[start:stop]
    if isinstance(part, Labels) and part.order != "given" and len(part.levels) > len(part):
        # A column of identifiers would otherwise bring all its levels to every partition.
        used, codes = np.unique(part.codes, return_inverse=True)
        return relabel(codes, [part.levels[code] if code >= 0 else None for code in used], part.order)
    return part


class Table(Source):
    """Columns in memory. Text becomes codes once per scan, and partitions are slices."""

    def __init__(self, header: Iterable[object], column: Callable[[int], Any], height: int) -> None:
        super().__init__(header)
        self._column, self._height = column, height

    def scan(self, roles: Mapping[str, Role]) -> Scan:
        chosen = {name: self._column(self.position(name)) for name in roles}
        whole = convert(chosen, roles, self._height, RowNames())
        step = rows_per_batch(len(roles))
        if whole.size <= step:
            return Selection((), 1, lambda: [whole])

        def split() -> Iterator[Partition]:
            for start in range(0, whole.size, step):
                columns = {name: _cut(held, start, start + step) for name, held in whole.columns.items()}
                yield Rows(columns, min(step, whole.size - start), RowNames(start))

        return Selection((), -(-whole.size // step), split)


def from_pandas(frame: Any) -> Table:
    columns = [column for _, column in frame.items()]
    table = Table(frame.columns, columns.__getitem__, len(frame))
    table.index = frame.index
    return table


def from_mapping(columns: Mapping[Any, Any]) -> Table:
    lengths: dict[int, list[str]] = {}
    for name, values in columns.items():
        unordered = isinstance(values, str | bytes | Mapping | set | frozenset)
        if unordered or not isinstance(values, Sized) or getattr(values, "ndim", 1) == 0:
            raise DataError(f"Column {name!r} must be a list or an array, not {type(values).__name__}.")
        lengths.setdefault(len(values), []).append(repr(name))
    if len(lengths) > 1:
        found = "; ".join(f"{counted(size, 'value')} in {listing(names)}" for size, names in lengths.items())
        raise DataError(f"The columns differ in length: {found}.")
    series = [
        (name, each) for name, each in columns.items() if hasattr(each, "iloc") and comes_from(each, "pandas")
    ]
    for name, values in series[1:]:
        if not values.index.equals(series[0][1].index):
            raise DataError(
                f"The Series {series[0][0]!r} and {name!r} have different indexes, so their rows may not "
                "correspond. Put them in one DataFrame, or pass their values as arrays."
            )
    table = Table(columns, list(columns.values()).__getitem__, next(iter(lengths), 0))
    table.index = series[0][1].index if series else None
    return table


class LazyTable(Source):
    """A polars query, run again for each pass."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        try:
            super().__init__(frame.collect_schema())
        except (pl.exceptions.PolarsError, OSError) as error:
            raise DataError(f"Cannot run the lazy frame: {error}") from error
        self._frame = frame

    def scan(self, roles: Mapping[str, Role]) -> Scan:
        actual = {name: self.resolve(name) for name in roles}
        query = self._frame.select(pl.nth(sorted({self.position(name) for name in roles}) or [0]))

        def rows(frame: pl.DataFrame, start: int) -> Rows:
            return convert({name: frame[actual[name]] for name in roles}, roles, len(frame), RowNames(start))

        def split() -> Iterator[Partition]:
            start = 0
            try:
                for frame in query.collect_batches(chunk_size=rows_per_batch(len(roles))):
                    yield rows(frame, start)
                    start += len(frame)
            except (pl.exceptions.PolarsError, OSError) as error:
                raise DataError(f"Cannot run the lazy frame: {error}") from error
            if not start:
                yield rows(pl.DataFrame(schema=query.collect_schema()), 0)

        return Selection((), None, split)


@contextmanager
def _reading_partition(number: int) -> Iterator[None]:
    try:
        yield
    except LsqkitError:
        raise
    except Exception as error:  # The graph runs the user's own code, which may raise anything.
        raise DataError(f"Cannot read partition {number} of the Dask DataFrame: {error}") from error


@dataclass(frozen=True)
class DaskPartition:
    """`delayed` evaluates to a partition that holds its rows. Whoever computes it does so in `reading()`."""

    delayed: Any
    number: int
    size: None = None

    def reading(self) -> AbstractContextManager[None]:
        return _reading_partition(self.number)

    def read(self) -> Batch:
        with self.reading():
            rows: Rows = self.delayed.compute(scheduler="synchronous")
        return rows.read()


def _dask_rows(frame: Any, wanted: Mapping[str, tuple[Any, Role, str | None]], number: int) -> Rows:
    locate = RowNames(0, f" of partition {number}")
    columns = {}
    for name, (key, role, kind) in wanted.items():
        values = frame[key]
        if kind == "unknown categories":
            # Each partition lists its own categories, so their order says nothing.
            values, role = values.astype(object), "number" if role == "number" else "label"
        elif kind == "text" and values.isna().all():
            role = "label"
        columns[name] = to_column(values, role, name, locate)
        if kind not in (None, "unknown categories", kind_of(columns[name])):
            found = f"{kind_of(columns[name])} in partition {number}"
            raise DataError(f"Column {name!r} holds {found}, but {kind} elsewhere. Give it one type.")
    return Rows(columns, len(frame), locate)


class DaskTable(Source):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns)
        self._frame = frame

    def scan(self, roles: Mapping[str, Role]) -> Scan:
        from dask.delayed import delayed

        keys = {name: self._frame.columns[self.position(name)] for name in roles}
        wanted = {name: (keys[name], role, self._kind(keys[name], role)) for name, role in roles.items()}
        chosen = self._frame[list(dict.fromkeys(keys.values()))]
        pieces = chosen.to_delayed()
        if len(pieces) != self._frame.npartitions:
            # Dask joins small partitions when it reads few columns, and messages would then misnumber them.
            pieces = [piece for part in chosen.partitions for piece in part.to_delayed()]
        partitions = [
            DaskPartition(delayed(_dask_rows, pure=False)(piece, wanted, number), number)
            for number, piece in enumerate(pieces)
        ]
        return Selection((), len(partitions), lambda: partitions)

    def _kind(self, key: Any, role: Role) -> str | None:
        """What each partition must hold, where the declared type leaves that open."""
        column = self._frame[key]
        if column.dtype.name == "category" and not column.cat.known:
            return "unknown categories"
        if column.dtype != object or role in LABEL_ROLES:
            return None
        first: Any = []
        for number, piece in enumerate(column.to_delayed()):
            with _reading_partition(number):
                first = piece.compute().dropna()
            if len(first):
                break
        return kind_of(to_column(first if len(first) else [], role, str(key), RowNames()))
