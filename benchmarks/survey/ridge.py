"""Ridge at every shape, beside scikit-learn. Our times include the standard errors wherever we give them."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import linear_model

import lsqkit
import lsqkit.sklearn
from survey import Job, about

Data = Callable[[], tuple[Any, Any]]
ALPHAS = np.logspace(-2, 6, 20)


def dense(seed: int, rows: int, columns: int, outputs: int = 1, correlated: bool = False) -> tuple[Any, Any]:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns))
    if correlated:
        X += rng.standard_normal((rows, 10)) @ rng.standard_normal((10, columns)) / 2 + 3
    signal = rng.standard_normal((columns, outputs)) * 10 ** rng.uniform(-1, 1, outputs) / columns**0.5
    return X, (X @ signal + rng.standard_normal((rows, outputs))).squeeze()


def spectra(seed: int, rows: int, columns: int) -> tuple[Any, Any]:
    """Each column is nearly its neighbour, so the dual is ill-conditioned."""
    X, y = dense(seed, rows, columns)
    return X.cumsum(axis=1), y


def scattered(
    seed: int, rows: int, columns: int, skewed: bool = False, indicators: bool = False
) -> tuple[Any, Any]:
    """20 values in a row. Skewed columns are as unequally common as words. Indicators code 20 factors."""
    rng = np.random.default_rng(seed)
    shares = rng.uniform(size=20 * rows)
    if indicators:
        shares = (shares + np.tile(np.arange(20), rows)) / 20
    places = (columns**shares - 1 if skewed else columns * shares).astype(np.int32)
    values = rng.uniform(size=len(places)) if skewed else rng.standard_normal(len(places))
    X = sparse.csr_array((values, places, np.arange(rows + 1, dtype=np.int32) * 20), shape=(rows, columns))
    X.sum_duplicates()
    if indicators:
        X.data[:] = 1.0
    return X, X @ rng.standard_normal(columns) + rng.standard_normal(rows)


def through_arrays(
    name: str, data: Data, must: float | None, goal: float, auto: bool = False
) -> Iterator[Job]:
    def peer() -> Any:
        model = linear_model.RidgeCV(ALPHAS, alpha_per_target=True) if auto else linear_model.Ridge(tol=1e-8)
        return model.fit(*data())

    def estimator() -> Any:
        model = lsqkit.sklearn.RidgeCV(ALPHAS, alpha_per_target=True) if auto else lsqkit.sklearn.Ridge()
        return model.fit(*data())

    def arrays() -> Any:
        return lsqkit.fit_arrays(*data(), ridge="auto" if auto else 1.0).std_error

    for way_in, ours in ("arrays", arrays), ("estimator", estimator):
        yield Job(name, way_in, ours, {"RidgeCV" if auto else "Ridge": peer}, must, goal)


def through_tables(name: str, data: Data) -> Iterator[Job]:
    @cache
    def frame() -> pl.DataFrame:
        X, y = data()
        return pl.from_numpy(X, orient="row").with_columns(y=y)

    def peer() -> Any:
        return linear_model.Ridge().fit(frame().drop("y"), frame()["y"])

    yield Job(
        name, "formula", lambda: lsqkit.fit("y ~ .", frame(), ridge=1.0).std_error, {"Ridge": peer}, 1.5, 0.7
    )

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")

        def run(*arguments: str) -> None:
            if not path.exists():
                frame().write_parquet(path)
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

        script = (
            f"import polars, sklearn.linear_model; t = polars.read_parquet({str(path)!r}); "
            "sklearn.linear_model.Ridge().fit(t.drop('y'), t['y'])"
        )
        ours = partial(run, "-m", "lsqkit", "fit", "y ~ .", str(path), "--ridge", "1")
        yield Job(name, "command", ours, {"Ridge": partial(run, "-c", script)}, 1.5, 0.7)


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    def drawn(maker: Callable[..., Any], *sizes: int, **options: bool) -> tuple[str, Data]:
        shape = [about(rng, size) for size in sizes]
        name = " × ".join(f"{size:,}" for size in shape) + "".join(f", {word}" for word in options)
        return name, cache(partial(maker, int(rng.integers(2**32)), *shape, **options))

    for kind, sizes in {"small": (300, 20), "tall": (5000, 1000), "long": (200_000, 100)}.items():
        name, data = drawn(dense, *sizes)
        yield from through_arrays(f"Ridge, {kind}, {name}", data, 1.5, 0.7)
        yield from through_tables(f"Ridge, {kind}, {name}", data)
    for kind, sizes, options in [
        ("tall", (2000, 150), {}),
        ("tall", (5000, 1000), {"correlated": True}),
        ("square", (3000, 2000), {}),
        ("square", (2000, 3000), {"correlated": True}),
        ("wide", (50, 500), {}),
        ("wide", (170, 17_000), {}),
        ("wide", (800, 3500), {"correlated": True}),
        ("wide", (1000, 20_000), {}),
    ]:
        name, data = drawn(dense, *sizes, **options)
        yield from through_arrays(f"Ridge, {kind}, {name}", data, 1.5, 0.7)
    name, data = drawn(dense, 200, 5000)
    yield from through_tables(f"Ridge, wide, {name}", data)

    for options in {}, {"correlated": True}:
        name, data = drawn(dense, 3000, 500, 5000, **options)
        yield from through_arrays(f"Ridge, outputs, {name}", data, 2, 1)
        yield from through_arrays(f"Ridge auto, outputs, {name}", data, 0.5, 0.25, auto=True)
    for sizes, must in ((170, 17_000, 50), 1.5), ((500, 2000, 2000), 2):
        name, data = drawn(dense, *sizes)
        yield from through_arrays(f"Ridge, wide with outputs, {name}", data, must, 1)
    for kind, sizes, goal in ("tall", (5000, 1000), 0.5), ("wide", (1000, 20_000, 100), 1 / 8):
        name, data = drawn(dense, *sizes)
        yield from through_arrays(f"Ridge auto, {kind}, {name}", data, None, goal, auto=True)

    for columns, must, goal in (3000, 3, 1), (60_000, 1, 0.5), (1_000_000, 1, 0.5):
        for options in {}, {"skewed": True}:
            name, data = drawn(scattered, 20_000 if options else 300_000, columns, **options)
            yield from through_arrays(f"Ridge, sparse, {name}", data, must, goal)
    for sizes, options in ((300_000, 60_000), {"indicators": True}), ((7000, 60_000), {}):
        name, data = drawn(scattered, *sizes, **options)
        yield from through_arrays(f"Ridge, sparse, {name}", data, 1, 0.5)
    name, data = drawn(spectra, 1000, 6000)
    yield from through_arrays(f"Ridge, wide spectra, {name}", data, 1.5, 0.7)
