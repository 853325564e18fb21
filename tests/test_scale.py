"""Partitions, executors and a real Dask cluster give the in-memory answer."""

import logging
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask.dataframe
import polars as pl
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from samples import close, same_fit, table
from threadpoolctl import threadpool_info, threadpool_limits

import lsqkit
from lsqkit.passes import progress

# Sorted, so that each level is missing from some of the partitions.
DATA = table(rows=2400).sort("g", "x", descending=True)
FORMULA = "y ~ poly(x, 3) + g * z + ns(u, 3)"
EXPECTED = lsqkit.fit(FORMULA, DATA, se="hc3")


@pytest.fixture
def parts(tmp_path):
    for k, part in enumerate(DATA.iter_slices(200)):
        part.write_parquet(tmp_path / f"part{k:02}.parquet")
    return tmp_path / "*.parquet"


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_files_lazy_frames_and_dask_frames(parts):
    for data in (parts, pl.scan_parquet(parts), dask.dataframe.from_pandas(DATA.to_pandas(), 5)):
        same_fit(lsqkit.fit(FORMULA, data, se="hc3"), EXPECTED)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is the default only on Linux")
def test_a_pool_of_forked_processes(tmp_path):
    """In a process of its own, so that a deadlock is a failure rather than a hang."""
    (tmp_path / "a.csv").write_text("x,y\n1,3\n2,5\n4,9\n")
    script = """
import concurrent.futures, multiprocessing, lsqkit
with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
    print(lsqkit.fit("y ~ x", ["a.csv"] * 3, executor=pool).coef)
    lsqkit.fit("y ~ log(x - 2)", "a.csv", executor=pool)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "[1. 2.]\n" and "line 2 of a.csv" in done.stderr


def test_a_process_pool(tmp_path):
    DATA.write_csv(tmp_path / "data.csv")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for options in (
            {"cluster": "id", "weights": DATA["w"]},
            {"ridge": "auto"},
            {"ridge": 1.0},
            {"lasso": "auto"},
        ):
            fit = lsqkit.fit(FORMULA, tmp_path / "data.csv", executor=pool, **options)
            same_fit(fit, lsqkit.fit(FORMULA, DATA, **options))
        close(fit.predict(DATA, executor=pool), fit.predict(DATA))


@pytest.mark.parametrize(
    "formula, options, passes",
    [
        ("y ~ x * g + x^2", {}, 1),
        ("y ~ x", {"lasso": "auto"}, 1),
        ("y ~ x", {"se": "hc3"}, 2),
        ("y ~ x", {"ridge": "auto"}, 2),
        ("y ~ poly(x, 3) + bs(z, 5) + scale(u)", {}, 2),
    ],
)
def test_no_more_passes_than_the_model_needs(parts, formula, options, passes):
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *task):
            self.tasks += 1
            return super().submit(*task)

    with Counting() as executor:
        lsqkit.fit(formula, parts, executor=executor, **options)
    assert executor.tasks == 12 * passes


def test_a_cluster_agrees_with_memory(client, parts):
    for data in (parts, dask.dataframe.read_parquet(parts)):
        fit = lsqkit.fit(FORMULA, data, se="hc3", executor=client)
        same_fit(fit, EXPECTED)
    close(fit.predict(parts, executor=client), EXPECTED.predict(DATA))


@pytest.mark.parametrize("step", ["persist", "merge", "shuffle"])
def test_dask_frames_that_live_on_the_cluster(client, step):
    frame = dask.dataframe.from_pandas(DATA.with_row_index("row").to_pandas(), 4)
    frame = {
        "persist": frame.persist,
        "merge": lambda: frame.drop(columns="y").merge(frame[["row", "y"]], on="row"),
        "shuffle": lambda: frame.shuffle("row"),
    }[step]()
    for executor in (None, client):
        same_fit(lsqkit.fit(FORMULA, frame, se="hc3", executor=executor), EXPECTED)


def test_the_command_uses_a_scheduler(client, parts, monkeypatch, capfd):
    from lsqkit.cli.commands import app

    app(
        ["fit", FORMULA, str(parts), "--se", "hc3", "--scheduler", client.scheduler.address],
        standalone_mode=False,
    )
    assert capfd.readouterr().out.split() == str(EXPECTED).split()


def test_a_worker_killed_midway_changes_nothing(client, parts, tmp_path):
    class DiesOnce(WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **details):
            self.started += finish == "executing"
            if self.started == 9 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)

    client.register_plugin(DiesOnce(), name="dies")
    same_fit(lsqkit.fit(FORMULA, parts, se="hc3", executor=client), EXPECTED)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("damage", ["truncated", "overwritten inside"])
def test_a_corrupt_partition_fails_the_fit_and_is_named(client, parts, damage):
    broken = parts.with_name("part07.parquet")
    content = broken.read_bytes()
    broken.write_bytes(
        content[:500] if damage == "truncated" else content[:4] + b"\xff" * 2000 + content[2004:]
    )
    for executor in (None, client):
        with pytest.raises(lsqkit.DataError, match=r"part07\.parquet"):
            lsqkit.fit(FORMULA, parts, executor=executor)
        with pytest.raises(lsqkit.DataError, match="partition 7"):
            lsqkit.fit(FORMULA, dask.dataframe.read_parquet(parts), executor=executor)


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_progress_only_on_a_terminal(monkeypatch, capsys, terminal):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", -1)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert list(progress.tracked(iter(range(5)), 5, "Summing")) == list(range(5))
    printed = capsys.readouterr()
    assert ("Summing" in printed.err) == terminal and not printed.out


def test_blas_gets_its_threads_back(parts):
    lsqkit.fit(FORMULA, parts, ridge="auto")
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        lsqkit.fit(FORMULA, parts, ridge="auto")
        assert threadpool_info() == before


def test_the_blas_limit_reaches_a_library_that_is_loaded_later():
    script = """
from threadpoolctl import threadpool_info
from lsqkit.numerics.threads import one_blas_thread
def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
with one_blas_thread():
    import scipy.linalg
before = threads()
with one_blas_thread():
    assert threads() <= {1}
assert threads() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_absorbed_factors_on_a_cluster(client, parts, monkeypatch):
    monkeypatch.setattr("lsqkit.passes.executors._LARGE_TASK", 5000)
    formula, ways = "y ~ x + h | id[u] + g:k", ["id", "c"]
    for data in parts, dask.dataframe.from_pandas(DATA.to_pandas(), 3):
        same_fit(
            lsqkit.fit(formula, data, cluster=ways, executor=client), lsqkit.fit(formula, DATA, cluster=ways)
        )
