"""This machine's threads."""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from lsqkit.linalg.parallel import cores

_lock = threading.Lock()
_holders: set[object] = set()
_blas_limit = ExitStack()


@lru_cache(maxsize=1)
def _libraries(modules: int) -> Any:
    """The search is slow, so it is repeated only after an import, which may have loaded another BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS threads spin for a while after each call, on the cores that our own threads need."""
    holder = object()
    with _lock:
        _blas_limit.enter_context(_libraries(len(sys.modules)).limit(limits=1, user_api="blas"))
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
