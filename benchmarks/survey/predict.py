"""Predictions from one row to a million, beside scikit-learn's."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.linear_model import Ridge

import lsqkit
import lsqkit.sklearn
from survey import Job, about

SHAPES = [(1, 10, 1), (1, 1000, 1), (100, 50, 1), (10_000, 50, 1), (1_000_000, 5, 1), (1_000_000, 50, 1)]
SHAPES += [(20_000, 1000, 1), (100_000, 50, 20)]


def _repeated(times: int, call: Callable[[Any], Any], data: Any) -> None:
    for _ in range(times):
        call(data)


def _shape(seed: int, rows: int, columns: int, outputs: int) -> Iterator[Job]:
    names, times = [f"x{k}" for k in range(columns)], 200 if rows <= 100 else 1

    @cache
    def calls(way_in: str) -> tuple[Callable[[], None], ...]:
        rng = np.random.default_rng(seed)
        X, new = rng.random((4 * columns + 500, columns)), rng.random((rows, columns))
        y = (X @ rng.standard_normal((columns, outputs)) + rng.standard_normal((len(X), outputs))).squeeze()
        if way_in == "formula":
            X, new = pl.DataFrame(X, names, orient="row"), pl.DataFrame(new, names, orient="row")
            ours = lsqkit.fit("y ~ .", X.with_columns(y=y))
        else:
            ours = (
                lsqkit.fit_arrays(X, y) if way_in == "arrays" else lsqkit.sklearn.LinearRegression().fit(X, y)
            )
        return tuple(partial(_repeated, times, model.predict, new) for model in (ours, Ridge().fit(X, y)))

    name = f"predict {rows:,} × {columns:,}" + (f", {outputs} outputs" if outputs > 1 else "")
    for way_in in ["arrays", "estimator", "formula"][: 3 if outputs == 1 else 2]:
        ours, theirs = (partial(lambda way_in, k: calls(way_in)[k](), way_in, k) for k in (0, 1))
        yield Job(name, way_in, ours, {"scikit-learn": theirs}, must=1.2, goal=0.7)
        calls.cache_clear()


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    warnings.filterwarnings("ignore", "Extrapolating")
    for rows, columns, outputs in SHAPES:
        yield from _shape(rng.integers(1 << 32), about(rng, rows), about(rng, columns), outputs)
