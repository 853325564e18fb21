"""Dense least squares with its standard errors: hundreds or thousands of columns, tall data, polynomials."""

import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from sklearn.linear_model import Ridge

import lsqkit
import lsqkit.sklearn
from survey import Job, about

# Rows, columns, outputs, and the correlation between any two columns.
SHAPES = {
    "small": (1500, 320, 1, 0.0),
    "middling": (5000, 1000, 1, 0.0),
    "correlated": (5000, 1000, 1, 0.9),
    "long": (100_000, 320, 1, 0.5),
    "large": (20_000, 1500, 1, 0.0),
    "nearly square": (6500, 4000, 1, 0.0),
    "tens of outputs": (5000, 1000, 20, 0.0),
    "a hundred outputs": (5000, 1000, 100, 0.0),
    "hundreds of outputs": (5000, 500, 400, 0.0),
}
_PEER_SCRIPT = """import sys, polars, sklearn.linear_model
table = polars.read_parquet(sys.argv[1])
sklearn.linear_model.Ridge(0).fit(table.drop("y"), table["y"])"""


def _shape(title: str, seed: int, rows: int, columns: int, outputs: int, correlation: float) -> Iterator[Job]:
    @cache
    def arrays() -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        X = rng.random((rows, columns))
        X += (correlation / (1 - correlation)) ** 0.5 * rng.random((rows, 1))
        return X, (
            X @ rng.standard_normal((columns, outputs)) + rng.standard_normal((rows, outputs))
        ).squeeze()

    @cache
    def frame() -> pl.DataFrame:
        return pl.DataFrame(arrays()[0], orient="row").with_columns(y=arrays()[1])

    @cache
    def file() -> str:
        frame().write_parquet(path := Path(folder) / "data.parquet")
        return str(path)

    def run(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments, file()], check=True, capture_output=True)

    def on_arrays() -> Ridge:
        return Ridge(0).fit(*arrays())

    ways = {"arrays": (lambda: lsqkit.fit_arrays(*arrays()).std_error, on_arrays)}
    if title in ("small", "middling", "long"):
        ways["estimator"] = lambda: lsqkit.sklearn.LinearRegression().fit(*arrays()), on_arrays
        ways["formula"] = (
            lambda: lsqkit.fit("y ~ .", frame()).std_error,
            lambda: Ridge(0).fit(frame().drop("y"), frame()["y"]),
        )
    if title == "middling":
        ways["command"] = lambda: run("-m", "lsqkit", "fit", "y ~ ."), lambda: run("-c", _PEER_SCRIPT)
    name = f"{title}: {rows:,} × {columns:,}" + (f", {outputs} outputs" if outputs > 1 else "")
    with TemporaryDirectory() as folder:
        for way_in, (ours, theirs) in ways.items():
            yield Job(name, way_in, ours, {"scikit-learn Ridge": theirs}, must=1.1, goal=0.7)


def _narrow(rng: np.random.Generator) -> Iterator[Job]:
    rows = about(rng, 2_000_000)
    points = cache(lambda: {"x": (x := rng.random(rows)), "y": np.sin(6 * x) + rng.standard_normal(rows)})
    numpy = {"Polynomial.fit": lambda: np.polynomial.Polynomial.fit(*points().values(), 10)}
    for term in "poly(x, 10)", "poly(x, 10, raw=TRUE)":
        name = f"{term} on {rows:,} rows"
        yield Job(name, "formula", lambda term=term: lsqkit.fit(f"y ~ {term}", points()), numpy, must=1.0)

    for name, shape, times in ("tall", (rows // 2, 50), 1), ("tiny", (100, 5), 100):
        data = cache(lambda shape=shape: (rng.standard_normal(shape), rng.standard_normal(shape[0])))

        def repeated(fit, data=data, times=times):
            return lambda: [fit(*data()) for _ in range(times)]

        peers = {"scikit-learn Ridge": repeated(Ridge(0).fit)}
        yield Job(f"{name}: {shape[0]:,} × {shape[1]}", "arrays", repeated(lsqkit.fit_arrays), peers)


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    for title, (rows, columns, outputs, correlation) in SHAPES.items():
        scale = about(rng, 1000) / 1000
        sizes = round(rows * scale), round(columns * scale)
        yield from _shape(title, rng.integers(1 << 32), *sizes, outputs, correlation)
    yield from _narrow(rng)
