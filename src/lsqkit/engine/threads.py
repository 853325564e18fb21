"""This machine's threads."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_pools: set[ThreadPoolExecutor] = set()
_blas_limit = ExitStack()


def cores() -> int:
    """How many this process is allowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def thread_pool(spare: int = 0) -> Iterator[ThreadPoolExecutor]:
    """A thread for each core. BLAS keeps to one thread meanwhile, as its own would fight these."""
    pool = ThreadPoolExecutor(cores() + spare, "lsqkit")
    with _lock:
        if not _pools:
            _blas_limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _pools.add(pool)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False)
        with _lock:
            _pools.remove(pool)
            if not _pools:
                _blas_limit.close()
