"""A fit for every group, and for every window."""

import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import polars_ds
from polars_ols import RollingKwargs, compute_rolling_least_squares

import lsqkit
from survey import Job, about


@cache
def _table(rows: int, columns: int, groups: int = 1) -> pl.DataFrame:
    rng = np.random.default_rng(rows)
    x = rng.standard_normal((columns, rows))
    table = {f"x{k}": column for k, column in enumerate(x)}
    keys = rng.permutation(np.arange(rows) % groups)
    return pl.DataFrame(table | {"y": 1 + x.sum(axis=0) + rng.standard_normal(rows), "g": keys})


@cache
def _file(*shape: int) -> Path:
    path = Path(_folder().name, "-".join(map(str, shape)) + ".parquet")
    _table(*shape).write_parquet(path)
    return path


_folder = cache(tempfile.TemporaryDirectory)


def _names(columns: int) -> list[str]:
    return [f"x{k}" for k in range(columns)]


def _groups(
    groups: int, rows: int, columns: int, must: float | None, goal: float, errors_in_goal: bool
) -> Iterator[Job]:
    shape, names = (groups * rows, columns, groups), _names(columns)
    formula, name = f"y ~ {' + '.join(names)}", f"{groups:,} groups of {rows:,} × {columns}"
    report = polars_ds.lin_reg_report(*names, target="y", add_bias=True)
    coefficients = polars_ds.lin_reg(*names, target="y", add_bias=True)

    def ours(data: object) -> pl.DataFrame:
        return lsqkit.fit_by(formula, data, "g").coefficients()

    peer = {"polars-ds lin_reg_report": lambda: _table(*shape).group_by("g").agg(report)}
    yield Job(f"{name}, with errors", "polars", lambda: ours(_table(*shape)), peer, must, goal)
    if not errors_in_goal:
        peer = {"polars-ds lin_reg": lambda: _table(*shape).group_by("g").agg(coefficients)}
        yield Job(
            f"{name}, against coefficients alone", "polars", lambda: ours(_table(*shape)), peer, None, goal
        )
    peer = {
        "polars-ds lin_reg_report": lambda: pl.scan_parquet(_file(*shape)).group_by("g").agg(report).collect()
    }
    yield Job(f"{name}, from a file", "Parquet", lambda: ours(_file(*shape)), peer)


def _windows(rows: int, columns: int, window: int, must: float | None, goal: float) -> Job:
    names = _names(columns)
    ds = polars_ds.rolling_lin_reg(*names, target="y", window_size=window, add_bias=True)
    ols = compute_rolling_least_squares(
        "y", *names, add_intercept=True, mode="coefficients", rolling_kwargs=RollingKwargs(window_size=window)
    )
    peers = {
        "polars-ds": lambda: _table(rows, columns).select(ds),
        "polars-ols": lambda: _table(rows, columns).select(ols),
    }

    def ours() -> pl.DataFrame:
        return lsqkit.rolling(f"y ~ {' + '.join(names)}", _table(rows, columns), window)

    return Job(f"{rows:,} windows of {window:,} × {columns}", "polars", ours, peers, must, goal)


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    yield from _groups(about(rng, 100_000), about(rng, 50), 3, 0.1, 0.1, errors_in_goal=False)
    yield from _groups(about(rng, 2000), about(rng, 2500), 10, 0.5, 0.25, errors_in_goal=True)
    yield from _groups(about(rng, 100), about(rng, 30), 3, None, 0.5, errors_in_goal=True)
    rows = about(rng, 1_000_000)
    for columns in 3, 10:
        yield _windows(rows, columns, about(rng, 250), 0.33, 0.1)
    yield _windows(rows, 3, about(rng, 10_000), 0.33, 0.1)
    yield _windows(about(rng, 5000), 3, about(rng, 60), None, 0.5)
