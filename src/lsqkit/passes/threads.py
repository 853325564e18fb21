"""This machine's threads."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_holders: set[object] = set()
_blas_limit = ExitStack()


def cores() -> int:
    """How many this process is allowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS threads spin for a while after each call, on the cores that our own threads need."""
    holder = object()
    with _lock:
        if not _holders:
            _blas_limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _holders.add(holder)
    try:
        yield
    finally:
        with _lock:
            _holders.remove(holder)
            if not _holders:
                _blas_limit.close()


@contextmanager
def thread_pool(spare: int = 0) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(cores() + spare, "lsqkit")
    try:
        with one_blas_thread():
            yield pool
    finally:
        pool.shutdown(wait=False)
