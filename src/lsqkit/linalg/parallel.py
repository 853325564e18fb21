"""Share one piece of arithmetic among this machine's cores."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

S = TypeVar("S")
T = TypeVar("T")
# Which thread, of how many.
Share: TypeAlias = tuple[int, int]

# The products in extended precision that pay for waking a thread. Reading a number costs about 3.
_WORTH_A_THREAD = 1 << 19


def cores() -> int:
    """How many this process is allowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(task: Callable[[Share], T], products: int) -> list[T]:
    """Run each share of a task. Only the main thread shares its work: any other is likely one of a pool."""
    count = products // _WORTH_A_THREAD
    if count < 2 or threading.current_thread() is not threading.main_thread():
        return [task((0, 1))]
    count = min(count, cores())
    others = [_helpers(os.getpid()).submit(task, (index, count)) for index in range(1, count)]
    return [task((0, count)), *(other.result() for other in others)]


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


def each_in_parallel(task: Callable[[S], T], items: Sequence[S], products: int) -> list[T]:
    """The results for the items in order, where one item takes about that many `products`."""
    if len(items) < 2 or products < _WORTH_A_THREAD:
        return list(map(task, items))
    with ThreadPoolExecutor(cores(), "lsqkit") as pool:
        return list(pool.map(task, items))


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes longer than many tasks do. A forked process needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), "lsqkit")
