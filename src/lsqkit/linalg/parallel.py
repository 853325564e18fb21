"""Share one piece of arithmetic among this machine's cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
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


def cores() -> int:
    """How many this process is allowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(task: Callable[[Share], T], products: int, fewest: int = 1) -> list[T]:
    """Run each share of a task: one for each core that it is worth, or a multiple to reach the `fewest`.

    Only the main thread shares its work, since any other is likely one of a pool.
    """
    count = products // _WORTH_A_THREAD
    alone = count < 2 or threading.current_thread() is not threading.main_thread() or _is_sharing()
    threads = 1 if alone else min(count, cores())
    count = -(-fewest // threads) * threads
    return _shared(task, [(index, count) for index in range(count)], threads)


def each_in_parallel(task: Callable[[S], T], items: Sequence[S], products: int) -> list[T]:
    """The results for the items in order, where one item takes about that many `products`."""
    alone = products < _WORTH_A_THREAD or _is_sharing()
    return _shared(task, items, 1 if alone else min(len(items), cores()))


def _is_sharing() -> bool:
    return getattr(_this_thread, "is_sharing", False)


def _shared(task: Callable[[S], T], items: Sequence[S], threads: int) -> list[T]:
    """This thread and its helpers each take the next item, until none is left or one has failed."""
    if threads < 2:
        return list(map(task, items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    waiting = enumerate(items)

    def work() -> None:
        _this_thread.is_sharing = True
        try:
            for index, item in waiting:
                results[index] = task(item)
        except Exception as error:
            errors[index] = error
        finally:
            _this_thread.is_sharing = False
            deque(waiting, maxlen=0)

    helpers = [_helpers(os.getpid()).submit(work) for _ in range(threads - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    return results


def part_of(count: int, share: Share) -> slice:
    """A share's run of that many items."""
    index, shares = share
    return slice(count * index // shares, count * (index + 1) // shares)


def matmul(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """a @ b in float64, for use while BLAS is held to one thread. Each of its columns is contiguous."""
    product = np.empty((b.shape[1], len(a)))

    def fill(share: Share) -> None:
        rows = part_of(len(a), share)
        np.matmul(b.T, a[rows].T, out=product[:, rows])

    in_parallel(fill, a.size * (b.shape[1] + 4) // 16)
    return product.T


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes longer than many tasks do. A forked process needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), "lsqkit")
