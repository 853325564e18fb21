"""Run a task on every batch, here or on a cluster, and merge the results in a fixed tree."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from lsqkit.batch import Batch, Partition, Scan, batches_of
from lsqkit.errors import LsqkitError, OptionError
from lsqkit.numerics.threads import as_worker, cores, is_worker, one_blas_thread, pool
from lsqkit.passes.progress import tracked
from lsqkit.passes.scans import Sliced

T = TypeVar("T")
_RESULT_CELLS = 1 << 19
_LARGE_TASK = 1 << 20
# A task on more rows takes many small products, for which BLAS's threads cost more than they save.
_UNTHREADED_ROWS = 20_000


@dataclass(frozen=True)
class Passes:
    """`executor` is None for threads here, a `concurrent.futures.Executor`, or a Dask client.

    `keeps_order` says whether a source's rows come in one order. Asking may run a query.
    """

    scan: Scan
    executor: Any = None
    keeps_order: Callable[[], bool] | None = None

    def __post_init__(self) -> None:
        if not (self.executor is None or isinstance(self.executor, Executor) or self._on_dask):
            kind = type(self.executor).__name__
            raise OptionError(f"executor= takes a Dask Client or a concurrent.futures.Executor, not {kind}.")

    @property
    def _on_dask(self) -> bool:
        return hasattr(self.executor, "nthreads") and hasattr(self.executor, "submit")

    def check_order(self, reason: str = "The results must line up with the rows") -> None:
        if self.keeps_order and not self.keeps_order():
            raise OptionError(
                f"{reason}, but this query promises no order: collect it first, "
                "or sort it by columns that it keeps and that have no ties."
            )

    def by_row(self, results_per_row: int) -> "Passes":
        """On threads, the same passes in batches small enough for that many results a row."""
        rows = max(_RESULT_CELLS // results_per_row, 1)
        local = self.executor is None or isinstance(self.executor, ThreadPoolExecutor)
        return replace(self, scan=Sliced(self.scan, rows)) if local else self

    def first(self) -> Batch | None:
        return next(batches_of(self.scan), None)

    def map(self, task: Callable[[Batch], T], doing: str) -> Iterator[T]:
        """The results in row order. Only a few batches are under way at once."""
        if self._on_dask:
            return (future.result() for future in self._dask_futures(task, doing))
        partitions = self.scan.partitions()
        head = list(islice(partitions, 2))
        if self.executor is None and (len(head) < 2 or is_worker()):
            return (_run_here(task, partition.read()) for partition in chain(head, partitions))
        # Parsing text leaves a core idle now and then, which a spare thread takes up.
        spare = any(partition.size is None for partition in head)
        return tracked(self._results(task, chain(head, partitions), spare), self.scan.count, doing)

    def reduce(
        self, task: Callable[[Batch], T | None], doing: str, merge: Callable[[T, T], T] = operator.add
    ) -> T | None:
        """None stands for a batch with nothing to add. The tree depends only on the number of batches."""
        join = partial(_merged, merge)
        if not self._on_dask:
            return _fold(self.map(task, doing), join)
        future = _fold(self._dask_futures(task, doing), partial(self.executor.submit, join, pure=False))
        return None if future is None else future.result()

    def _results(
        self, task: Callable[[Batch], T], partitions: Iterable[Partition], spare: int
    ) -> Iterator[T]:
        executor = pool(spare) if self.executor is None else self.executor
        with one_blas_thread() if self.executor is None else nullcontext():
            pending: deque[tuple[Partition, Future[T]]] = deque()
            context = getattr(executor, "_mp_context", None)
            forks = context is not None and context.get_start_method() == "fork"

            def oldest() -> T:
                partition, future = pending.popleft()
                if forks and isinstance(future.exception(), LsqkitError):
                    return _run(task, partition)  # Again here, where the error can name its line.
                return future.result()

            try:
                for partition in partitions:
                    # polars deadlocks in a forked process, so such workers get rows that are already read.
                    sent = replace(partition.read(), locate=str) if forks else partition
                    pending.append((partition, executor.submit(_run, task, sent)))
                    if len(pending) >= getattr(executor, "_max_workers", cores()) + 2:
                        yield oldest()
                while pending:
                    yield oldest()
            finally:
                for _, future in pending:
                    future.cancel()

    def _dask_futures(self, task: Callable[[Batch], T], doing: str) -> Iterator[Any]:
        """Finished futures in row order. Their results stay on the workers."""
        import cloudpickle

        client: Any = self.executor
        # A large task, as with millions of absorbed effects, goes to each worker once.
        large = len(cloudpickle.dumps(task)) > _LARGE_TASK
        sent = client.scatter(task, broadcast=True, hash=False) if large else task

        def submit(partition: Any) -> Any:
            if hasattr(partition, "is_on") and partition.is_on(client):
                return client.submit(_run_on_frame, sent, partition.convert, partition.frame, pure=False)
            # A file may have changed since it was last read, so Dask must not reuse a result.
            return client.submit(partial(_run, partition=partition), sent, pure=False)

        def finished() -> Iterator[Any]:
            submitted = map(submit, self.scan.partitions())
            pending = deque(islice(submitted, 4 * max(sum(client.nthreads().values()), 8)))
            while pending:
                future = pending.popleft()
                if future.exception():
                    future.result()
                yield future
                pending.extend(islice(submitted, 1))

        return tracked(finished(), self.scan.count, doing)


def _run_here(task: Callable[[Batch], T], batch: Batch) -> T:
    with one_blas_thread() if batch.size > _UNTHREADED_ROWS and not is_worker() else nullcontext():
        return task(batch)


def _run(task: Callable[[Batch], T], partition: Partition) -> T:
    return as_worker(lambda: task(partition.read()))


def _run_on_frame(task: Callable[[Batch], T], convert: Callable[[Any], Batch], frame: Any) -> T:
    return as_worker(lambda: task(convert(frame)))


def _merged(merge: Callable[[T, T], T], first: T | None, second: T | None) -> T | None:
    if first is None:
        return second
    return first if second is None else merge(first, second)


def _fold(items: Iterable[T], merge: Callable[[T, T], T]) -> T | None:
    """Merge neighbours pairwise, as a binary counter carries, holding log₂(n) results at most."""
    stack: list[T] = []
    for count, item in enumerate(items, 1):
        while count % 2 == 0:
            item = merge(stack.pop(), item)
            count //= 2
        stack.append(item)
    while len(stack) > 1:
        last = stack.pop()
        stack.append(merge(stack.pop(), last))
    return stack[0] if stack else None
