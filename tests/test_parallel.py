"""Work that is shared among threads."""

import threading

import pytest

from lsqkit.linalg import parallel

MUCH = 1 << 30


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 3)


def test_results_keep_their_order():
    assert parallel.each_in_parallel(str, range(500), MUCH) == list(map(str, range(500)))
    assert parallel.in_parallel(tuple, MUCH, fewest=4) == [(index, 6) for index in range(6)]


def test_shared_work_is_not_shared_again():
    def threads(_):
        return parallel.in_parallel(lambda _: threading.get_ident(), MUCH) == [threading.get_ident()]

    assert all(parallel.each_in_parallel(threads, range(9), MUCH))


def test_the_first_failure_is_the_one_raised():
    def task(item):
        if item >= 20:
            raise ValueError(item)

    with pytest.raises(ValueError, match=r"^20$"):
        parallel.each_in_parallel(task, range(500), MUCH)
