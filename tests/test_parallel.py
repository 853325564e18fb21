"""Work that is shared among threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import lsqkit
from lsqkit.numerics import threads

MUCH = 1 << 30


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 3)


def test_results_keep_their_order():
    assert threads.each_in_parallel(str, range(500), MUCH) == list(map(str, range(500)))
    assert threads.in_parallel(tuple, MUCH, fewest=4) == [(index, 6) for index in range(6)]


def test_shared_work_is_not_shared_again():
    def is_alone(_):
        return threads.in_parallel(lambda _: threading.get_ident(), MUCH) == [threading.get_ident()]

    assert all(threads.each_in_parallel(is_alone, range(9), MUCH))


def test_the_first_failure_is_the_one_raised():
    def task(item):
        if item >= 20:
            raise ValueError(item)

    with pytest.raises(ValueError, match=r"^20$"):
        threads.each_in_parallel(task, range(500), MUCH)


def test_fits_that_overlap_leave_blas_as_it_was(small_batches):
    X = np.random.default_rng(0).standard_normal((400, 4))
    lsqkit.fit_arrays(X[:, 1:], X[:, 0], se="hc1")
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        list(pool.map(lambda _: lsqkit.fit_arrays(X[:, 1:], X[:, 0], se="hc1"), range(12)))
        assert threadpool_info() == before
