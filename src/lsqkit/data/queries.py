"""Lazy polars and Dask frames. A query may give other rows, or another order, each time, so it runs once."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from typing import Any

import polars as pl

from lsqkit.batch import Labels, Role, RowNames
from lsqkit.data.columns import to_column
from lsqkit.data.source import Selection, Source
from lsqkit.data.store import Store, StoredPart
from lsqkit.data.tables import Wanted, rows_per_batch, to_batch
from lsqkit.errors import DataError

# Polars' expressions that draw at random, and those that list a column's values with no sort to follow.
_RANDOM = re.compile(r"\.(shuffle|sample)\(")
_LISTING = re.compile(r"SELECT .*\.(unique|mode|value_counts)\(\)(?!\.sort)")
# The steps of a plan after which the order of the rows may be left to chance.
_REORDERING = re.compile("JOIN|SORT|UNPIVOT|OPAQUE|AGGREGATE|maintain_order: false")
_DASK_REORDERING = re.compile("Merge$|Join|Shuffle|Rearrange|Duplicates|Unique|ValueCounts|GroupBy(?!Cum)")


@contextmanager
def running(what: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # The user's own code may raise anything.
        cause = str(error).partition(". Detail: Python exception")[0]  # pyarrow appends a traceback.
        raise DataError(f"Cannot compute {what}: {cause}") from error


class PolarsQuery(Source):
    """A polars LazyFrame."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        with running("the lazy frame"):
            super().__init__(frame.collect_schema())
        self._frame = frame

    def _select(self, names: Iterable[str]) -> pl.LazyFrame:
        return self._frame.select(pl.nth(sorted({self.position(name) for name in names}) or [0]))

    def keeps_order(self, names: Iterable[str]) -> bool:
        with running("the lazy frame"):
            printed = self._select(names).explain()
            if _RANDOM.search(printed) or _LISTING.search(printed.partition("SORT BY")[0]):
                return False
            if not _REORDERING.search(self._frame.explain(optimized=False)):
                return True
            # The printed plan does not say what order a join keeps, and the optimised plan varies with size.
            plan = self._frame._ldf.with_optimizations(pl.QueryOptFlags.none()._pyoptflags).visit()
            try:
                return self._is_ordered(plan, plan.get_node())
            except NotImplementedError:  # The rows themselves may vary, which no later sort can mend.
                return False

    def _is_ordered(self, plan: Any, node: int) -> bool:
        """Whether a step of the plan promises the order of its rows. Polars raises at a Python function."""
        plan.set_node(node)
        if not (inputs := plan.get_inputs()):
            return True
        step, ordered = plan.view_current_node(), list(map(partial(self._is_ordered, plan), inputs))
        match getattr(step, "function", [type(step).__name__])[0]:
            case "Sort":
                keys = {getattr(plan.view_expression(key.node), "name", "") for key in step.by_column}
                return (step.sort_options[0] and ordered[0]) or self._has_no_ties(keys & set(self.header))
            case "Join":
                kept = "left" if step.options[0][0] == "AsOf" else step.options[5]
                return kept != "none" and all(ordered[side == "right"] for side in kept.split("_"))
            case "Distinct":
                return bool(step.options[2] and ordered[0])
            case "unpivot":
                return False
            case "Slice" | "row_index" | "HConcat" if not all(ordered):
                raise NotImplementedError
        return getattr(step, "maintain_order", True) and all(ordered)

    def _has_no_ties(self, keys: set[str]) -> bool:
        tied = pl.struct(pl.nth(list(map(self.position, keys)))).n_unique() < pl.len()
        return bool(keys) and not self._frame.select(tied).collect().item()

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        wanted = {name: Wanted(self.resolve(name), role) for name, role in roles.items()}
        query = self._select(roles)
        store = Store(batches=4)  # A frame's trip through the file takes longer than its fit.
        parts: list[StoredPart] = []
        start = 0
        with running("the lazy frame"):
            for frame in query.collect_batches(chunk_size=rows_per_batch(len(roles))):
                convert = partial(to_batch, wanted, RowNames(start))
                parts.append(StoredPart(store.add(frame), convert, len(frame)))
                start += len(frame)
        return Selection(parts.__iter__, len(parts))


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
        @cache
        def is_ordered(name: str) -> bool:
            step = steps[name]
            kinds = [kind.__name__ for kind in type(step).__mro__]
            if kinds[0] not in ("SortValues", "SetIndex"):
                inputs = (is_ordered(each._name) for each in step.dependencies())
                return not any(map(_DASK_REORDERING.match, kinds)) and all(inputs)
            rows = self._frame if self._frame.index.name in self._frame.columns else self._frame.reset_index()
            keys = rows.columns.intersection(step.by if kinds[0] == "SortValues" else [step._meta.index.name])
            return len(keys) > 0 and len(rows[list(keys)].drop_duplicates()) == len(rows)

        steps = {step._name: step for step in self._frame.expr.walk()}
        with running("the Dask DataFrame"), self._client.as_current() if self._client else nullcontext():
            return is_ordered(self._frame.expr._name)

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        # Left to itself, Dask would join small partitions, and messages would then misnumber them.
        with import_module("dask.config").set({"optimization.tune.active": False}):
            chosen = self._select(roles)
            frames = self._on_cluster(chosen) if self._client else self._here(chosen)
        wanted = {name: self._wanted(name, role, frames) for name, role in roles.items()}
        parts = [
            StoredPart(frame, partial(to_batch, wanted, RowNames(0, f"partition {number}")))
            for number, frame in enumerate(frames)
        ]
        return Selection(parts.__iter__, len(parts))

    def _on_cluster(self, chosen: Any) -> Sequence[Any]:
        with running("the Dask DataFrame"), self._client.as_current():
            futures: list[Any] = self._client.compute(chosen.to_delayed())
        for number, future in enumerate(futures):
            with running(f"partition {number} of the Dask DataFrame"):
                if future.exception():
                    future.result()
        return futures

    def _here(self, chosen: Any) -> Sequence[Any]:
        dask = import_module("dask")
        pieces = chosen.to_delayed()
        try:
            with running("the Dask DataFrame"):
                return list(dask.compute(*map(dask.delayed(Store().add), pieces), scheduler="threads"))
        except DataError:
            for number, piece in enumerate(pieces):
                with running(f"partition {number} of the Dask DataFrame"):
                    piece.compute(scheduler="synchronous")
            raise

    def _wanted(self, name: str, role: Role, frames: Sequence[Any]) -> Wanted:
        key = self._frame.columns[self.position(name)]
        column = self._frame[key]
        if column.dtype.name == "category" and not column.cat.known:
            return Wanted(key, role, levels=())  # Each partition lists its own, so their order says nothing.
        if column.dtype == object and role == "any":  # The first values show what every partition must hold.
            loaders = (frame.result if self._client else frame for frame in frames)
            first: Any = next(filter(len, (load()[key].dropna() for load in loaders)), [])
            role = "label" if isinstance(to_column(first, role, name, RowNames()), Labels) else "number"
        return Wanted(key, role)
