"""The one owner of threads: a pool that every fit shares, and the limit on BLAS's own threads.

Work that is already on a worker is not shared again. While the pool runs tasks that may call BLAS, BLAS is
held to one thread, since its own would compete for the same cores.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache, reduce
from operator import iadd
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

S = TypeVar("S")
T = TypeVar("T")
# Which part of a job, of how many.
Share: TypeAlias = tuple[int, int]

# The products in extended precision that pay for waking a thread. Reading a number costs about 3.
_WORTH_A_THREAD = 1 << 19
_this_thread = threading.local()
_lock = threading.RLock()
# For each holder of the BLAS limit, its thread. For each BLAS library, its controller and former limit.
_holders: dict[object, int] = {}
_former_limits: dict[str, tuple[Any, int]] = {}


def cores() -> int:
    """How many this process is allowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(task: Callable[[Share], T], products: int, fewest: int = 1) -> list[T]:
    """Run each share of a kernel's task: one for each core that it is worth, or more to reach `fewest`."""
    count = products // _WORTH_A_THREAD
    threads = 1 if count < 2 or is_worker() else min(count, cores())
    count = -(-fewest // threads) * threads
    return _shared(task, [(index, count) for index in range(count)], threads)


def each_in_parallel(task: Callable[[S], T], items: Sequence[S], products: int = _WORTH_A_THREAD) -> list[T]:
    """The results for the items in order, where one item takes about that many `products`."""
    if products < _WORTH_A_THREAD or len(items) < 2 or is_worker():
        return list(map(task, items))
    with one_blas_thread():
        return _shared(task, items, min(len(items), cores()))


def matmul(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """a @ b, shared among the pool while BLAS is held to one thread. Each of its columns is contiguous."""
    product = np.empty((b.shape[1], len(a)))

    def fill(share: Share) -> None:
        rows = part_of(len(a), share)
        np.matmul(b.T, a[rows].T, out=product[:, rows])

    in_parallel(fill, a.size * (b.shape[1] + 4) // 16 if _holders else 0)
    return product.T


def cross_products(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """matrix' @ matrix, shared among the pool while BLAS is held to one thread."""

    def of(share: Share) -> NDArray[np.float64]:
        rows = matrix[part_of(len(matrix), share)]
        return rows.T @ rows

    return reduce(iadd, in_parallel(of, matrix.size * matrix.shape[1] // 64 if _holders else 0))


def part_of(count: int, share: Share) -> slice:
    """The items, out of `count`, that fall to one share."""
    index, shares = share
    return slice(count * index // shares, count * (index + 1) // shares)


def runs(count: int, length: int) -> list[slice]:
    """That many items, in runs of this length but for the last."""
    return [slice(first, first + length) for first in range(0, count, length)]


def is_worker() -> bool:
    """Whether this thread is running one of several tasks, and so has no spare core to share work with."""
    return getattr(_this_thread, "is_worker", False)


def as_worker(task: Callable[..., T], *arguments: Any) -> T:
    """Run one of several tasks, on a thread of any pool."""
    before, _this_thread.is_worker = is_worker(), True
    try:
        _limit_blas()
        return task(*arguments)
    finally:
        _this_thread.is_worker = before


def pool(spare: int = 0) -> ThreadPoolExecutor:
    """A thread for each core, and `spare` more. Submit tasks to it through `as_worker`."""
    return _pool(os.getpid(), cores() + spare)


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes longer than many tasks do. A forked process needs its own."""
    return ThreadPoolExecutor(threads, "lsqkit")


def _shared(task: Callable[[S], T], items: Sequence[S], threads: int) -> list[T]:
    """This thread and its helpers each take the next item, until none is left or one has failed."""
    if threads < 2:
        return list(map(task, items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    waiting = enumerate(items)

    def work() -> None:
        try:
            for index, item in waiting:
                results[index] = task(item)
        except Exception as error:
            errors[index] = error
        finally:
            deque(waiting, maxlen=0)

    helpers = [pool().submit(as_worker, work) for _ in range(threads - 1)]
    as_worker(work)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    return results


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Fits may overlap in the user's threads, and the limit of some BLAS libraries is a thread's own.

    So a thread restores the limits when its last holder ends, and every task sets them again while any
    holder remains.
    """
    holder = object()
    with _lock:
        _holders[holder] = threading.get_ident()
        _limit_blas()
    try:
        yield
    finally:
        with _lock:
            if _holders.pop(holder) not in _holders.values():
                for library, limit in _former_limits.values():
                    library.set_num_threads(limit)
            if not _holders:
                _former_limits.clear()


def _limit_blas() -> None:
    with _lock:
        for library in _blas_libraries(len(sys.modules)) if _holders else ():
            _former_limits.setdefault(library.filepath, (library, library.num_threads))
            library.set_num_threads(1)


@lru_cache(maxsize=1)
def _blas_libraries(modules: int) -> list[Any]:
    """The search is slow, so it is repeated only after an import, which may have loaded another BLAS."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
