"""Lazy polars and Dask frames. A query may give other rows, or another order, each time, so it runs once."""

import pickle
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any

import polars as pl

from lsqkit.batch import LABEL_ROLES, Batch, Role, Scan
from lsqkit.data.columns import content_of, to_column
from lsqkit.data.source import Selection, Source
from lsqkit.data.tables import RowNames, TablePart, rows_per_batch
from lsqkit.errors import DataError

_MOST_IN_MEMORY = 64 << 20
# The steps of a plan after which the order of the rows may be left to chance.
_REORDERING = re.compile(
    "(?i)join|merge|unique|duplicates|aggregate|groupby|shuffle|sample|sort|setindex|python"
)


class _Store:
    """Frames, kept in memory while they are small and then in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, prefix="lsqkit-")  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, frame: Any) -> "_Stored":
        with self._lock:
            start = self._file.seek(0, 2)
            pickle.dump(frame, self._file, protocol=5)
        return _Stored(partial(self._load, start))

    def _load(self, start: int) -> Any:
        with self._lock:
            self._file.seek(start)
            return pickle.load(self._file)


@dataclass(frozen=True)
class _Stored:
    result: Callable[[], Any]


@dataclass(frozen=True)
class QueryPart:
    """One frame of a query's result. `frame` is in a store here, or is a future on a Dask cluster."""

    frame: Any
    convert: Callable[[Any], Batch]
    size: int | None = None

    def read(self) -> Batch:
        return self.convert(self.frame.result())

    def is_on(self, client: Any) -> bool:
        """Whether that Dask client's workers hold the frame."""
        return getattr(self.frame, "client", None) is client

    def __reduce__(self) -> tuple[Any, ...]:
        batch = self.read()
        return TablePart, (batch.columns, batch.size, batch.locate)


@dataclass(frozen=True)
class _Wanted:
    """`content` is what each partition must hold, where the column's type leaves that open."""

    key: Any
    role: Role
    content: str | None = None


def _to_batch(wanted: Mapping[str, _Wanted], locate: RowNames, frame: Any) -> Batch:
    columns = {}
    for name, want in wanted.items():
        values, role = frame[want.key], want.role
        if want.content == "unknown categories":
            # Each partition lists its own categories, so their order says nothing.
            values, role = values.astype(object), "number" if role == "number" else "label"
        elif want.content == "text" and values.isna().all():
            role = "label"
        columns[name] = to_column(values, role, name, locate)
        if want.content not in (None, "unknown categories", content_of(columns[name])):
            found = f"{content_of(columns[name])} from {locate(0)}"
            raise DataError(f"Column {name!r} holds {found}, but {want.content} elsewhere. Give it one type.")
    return Batch(columns, len(frame), locate)


@contextmanager
def _running(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, pl.exceptions.PanicException) as error:  # The user's own code may raise anything.
        raise DataError(f"Cannot compute {what}: {error}") from error


class PolarsQuery(Source):
    """A polars LazyFrame."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        with _running("the lazy frame"):
            super().__init__(frame.collect_schema())
        self._frame = frame

    def _select(self, names: Iterable[str]) -> pl.LazyFrame:
        return self._frame.select(pl.nth(sorted({self.position(name) for name in names}) or [0]))

    def keeps_order(self, names: Iterable[str]) -> bool:
        query = self._select(names)
        checksum = (
            query.select(row=pl.struct(pl.all())).with_row_index().select(pl.struct(pl.all()).hash().sum())
        )
        with _running("the lazy frame"):
            return not _REORDERING.search(query.explain()) or checksum.collect().equals(checksum.collect())

    def scan(self, roles: Mapping[str, Role]) -> Scan:
        wanted = {name: _Wanted(self.resolve(name), role) for name, role in roles.items()}
        query, store = self._select(roles), _Store()
        parts: list[QueryPart] = []
        start = 0
        with _running("the lazy frame"):
            frames = query.collect_batches(chunk_size=rows_per_batch(len(roles)))
            for frame in chain([next(frames, pl.DataFrame(schema=query.collect_schema()))], frames):
                convert = partial(_to_batch, wanted, RowNames(start))
                parts.append(QueryPart(store.add(frame), convert, len(frame)))
                start += len(frame)
        return Selection((), len(parts), lambda: parts)


class DaskQuery(Source):
    """A Dask DataFrame. It is computed and kept on a cluster if there is one, and otherwise here."""

    def __init__(self, frame: Any, executor: Any) -> None:
        super().__init__(frame.columns, index_names=[frame.index.name])
        self._frame = frame
        clients = (executor, getattr(import_module("dask.base").get_scheduler(), "__self__", None))
        self._client: Any = next((each for each in clients if hasattr(each, "as_current")), None)

    def _select(self, names: Iterable[str]) -> Any:
        return self._frame[list(self._frame.columns[sorted({self.position(name) for name in names})])]

    def keeps_order(self, names: Iterable[str]) -> bool:
        from pandas.util import hash_pandas_object

        def checksum(part: Any) -> int:
            return int(hash_pandas_object(part.reset_index(drop=True)).sum())

        chosen = self._select(names)
        if not _REORDERING.search(chosen.expr.tree_repr()):
            return True
        checksums = chosen.map_partitions(checksum, meta=(None, object))
        with _running("the Dask DataFrame"), self._client.as_current() if self._client else nullcontext():
            return list(checksums.compute()) == list(checksums.compute())

    def scan(self, roles: Mapping[str, Role]) -> Scan:
        import dask

        # Left to itself, Dask would join small partitions, and messages would then misnumber them.
        with dask.config.set({"optimization.tune.active": False}):
            chosen = self._select(roles)
            frames = self._on_cluster(chosen) if self._client else self._here(chosen)
        wanted = {name: self._wanted(name, role, frames) for name, role in roles.items()}
        parts = [
            QueryPart(frame, partial(_to_batch, wanted, RowNames(0, f" of partition {number}")))
            for number, frame in enumerate(frames)
        ]
        return Selection((), len(parts), lambda: parts)

    def _on_cluster(self, chosen: Any) -> Sequence[Any]:
        with _running("the Dask DataFrame"), self._client.as_current():
            futures: list[Any] = self._client.compute(chosen.to_delayed())
        for number, future in enumerate(futures):
            with _running(f"partition {number} of the Dask DataFrame"):
                if future.exception():
                    future.result()
        return futures

    def _here(self, chosen: Any) -> Sequence[Any]:
        dask = import_module("dask")
        store, pieces = _Store(), chosen.to_delayed()
        stored: dict[int, _Stored] = {}

        def keep(number: int, frame: Any) -> None:
            stored[number] = store.add(frame)

        try:
            with _running("the Dask DataFrame"):
                kept = [dask.delayed(keep)(number, piece) for number, piece in enumerate(pieces)]
                dask.compute(*kept, scheduler="threads")
        except DataError:
            for number in sorted(set(range(len(pieces))) - set(stored)):
                with _running(f"partition {number} of the Dask DataFrame"):
                    pieces[number].compute(scheduler="synchronous")
            raise
        return [stored[number] for number in range(len(pieces))]

    def _wanted(self, name: str, role: Role, frames: Sequence[Any]) -> _Wanted:
        key = self._frame.columns[self.position(name)]
        column = self._frame[key]
        if column.dtype.name == "category" and not column.cat.known:
            return _Wanted(key, role, "unknown categories")
        if column.dtype != object or role in LABEL_ROLES:
            return _Wanted(key, role)
        present = (frame.result()[key].dropna() for frame in frames)
        return _Wanted(
            key, role, content_of(to_column(next(filter(len, present), []), role, name, RowNames()))
        )
