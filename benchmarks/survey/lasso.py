"""The lasso and the elastic net, beside scikit-learn (the musts) and skglm (the goals)."""

import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import skglm
from scipy import sparse
from sklearn import linear_model

import lsqkit
import lsqkit.sklearn
from survey import Job, about

# Rows, columns, the correlation of neighbouring columns, and the share of the entries that are stored.
SHAPES = {
    "500 × 5,000": (500, 5_000, 0, 1),
    "500 × 5,000, correlated": (500, 5_000, 0.8, 1),
    "200 × 20,000": (200, 20_000, 0, 1),
    "200 × 100,000": (200, 100_000, 0, 1),
    "5,000 × 1,000": (5_000, 1_000, 0, 1),
    "5,000 × 1,000, correlated": (5_000, 1_000, 0.8, 1),
    "100,000 × 50": (100_000, 50, 0.5, 1),
    "200 × 20": (200, 20, 0.5, 1),
    "sparse 20,000 × 100,000": (20_000, 100_000, 0, 5e-4),
}
_PEER_SCRIPT = """import sys, polars, sklearn.linear_model
table = polars.read_parquet(sys.argv[1])
sklearn.linear_model.LassoCV(cv=10).fit(table.drop("y"), table["y"])"""


class Problem:
    """The data is drawn when it is first used. `lasso` is a twentieth of the penalty that leaves nothing."""

    def __init__(self, rng: np.random.Generator, shape: tuple[Any, ...], outputs: int = 1) -> None:
        rows, columns, correlation, density = shape
        self.drawn = cache(
            partial(
                _drawn, rng.spawn(1)[0], about(rng, rows), about(rng, columns), correlation, density, outputs
            )
        )

    def ours(self, ridge: float = 0.0, **options: Any) -> Any:
        X, y, lasso = self.drawn()
        return lsqkit.fit_arrays(X, y, **{"lasso": lasso, "ridge": ridge * lasso} | options)

    def by(self, library: Any, ridge: float = 0.0) -> Any:
        X, y, lasso = self.drawn()
        alpha, options = lasso * (1 + ridge) / len(y), {"tol": 1e-8, "max_iter": 100_000}
        if library is lsqkit.sklearn:
            options = {}
        if ridge:
            return library.ElasticNet(alpha, l1_ratio=1 / (1 + ridge), **options).fit(X, y)
        return library.Lasso(alpha, **options).fit(X, y)

    def cross_validated(self) -> Any:
        return linear_model.LassoCV(cv=10).fit(*self.drawn()[:2])


def _drawn(rng: np.random.Generator, n: int, p: int, correlation: float, density: float, outputs: int) -> Any:
    if density < 1:
        X = sparse.random_array((n, p), density=density, rng=rng, format="csr")
    else:
        X = rng.standard_normal((n, p))
        for k in range(1, p if correlation else 0):
            X[:, k] = correlation * X[:, k - 1] + (1 - correlation**2) ** 0.5 * X[:, k]
    used = rng.choice(p, min(20 if density == 1 else 1000, p // 2), replace=False)
    signal = X[:, used] @ rng.standard_normal((len(used), outputs))
    y = (signal + 0.25 * signal.std() * rng.standard_normal(signal.shape)).squeeze()
    return X, y, np.abs(X.T @ (y - y.mean(axis=0))).max() / 20


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    for name, shape in SHAPES.items():
        problem, wide = Problem(rng, shape), shape[0] < shape[1] and shape[3] == 1
        for kind, ridge in ("lasso", 0.0), ("elastic net", 1.0):
            ours, must = partial(problem.ours, ridge), 1 if wide else None
            yield Job(
                f"{kind}, {name}",
                "arrays",
                ours,
                {"scikit-learn": partial(problem.by, linear_model, ridge)},
                must,
            )
            if wide:
                yield Job(
                    f"{kind} beside skglm, {name}",
                    "arrays",
                    ours,
                    {"skglm": partial(problem.by, skglm, ridge)},
                )
        peers = {"scikit-learn": partial(problem.by, linear_model)}
        yield Job(f"lasso, {name}", "estimator", partial(problem.by, lsqkit.sklearn), peers, must)
        if shape[3] == 1:
            auto, peers = partial(problem.ours, lasso="auto"), {"LassoCV": problem.cross_validated}
            yield Job(
                f"auto, {name}", "arrays", auto, peers, 0.25 if wide else None, goal=0.1 if wide else 0.5
            )

    several = Problem(rng, (300, 3_000, 0.5, 1), outputs=20)
    yield Job(
        "lasso, 300 × 3,000, 20 outputs",
        "arrays",
        several.ours,
        {"scikit-learn": partial(several.by, linear_model)},
    )

    problem = Problem(rng, (2_000, 300, 0.5, 1))

    @cache
    def frame() -> pl.DataFrame:
        X, y, _ = problem.drawn()
        return pl.DataFrame(X).with_columns(y=y)

    peers = {"scikit-learn": partial(problem.by, linear_model)}
    yield Job(
        "lasso, 2,000 × 300", "formula", lambda: lsqkit.fit("y ~ .", frame(), lasso=problem.drawn()[2]), peers
    )

    @cache
    def file() -> Path:
        frame().write_parquet(path := Path(folder) / "data.parquet")
        return path

    def run(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments, file()], check=True, capture_output=True)

    with TemporaryDirectory() as folder:
        ours = partial(run, "-m", "lsqkit", "fit", "y ~ .", "--lasso", "auto")
        yield Job("auto, 2,000 × 300", "command", ours, {"LassoCV": partial(run, "-c", _PEER_SCRIPT)})
