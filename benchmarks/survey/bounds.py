"""Non-negative least squares, and shares that add up to 1."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import nnls

import lsqkit
from survey import Job, about

# Rows, columns, outputs, and the most that our time may be of SciPy's.
SHAPES = {
    "100,000 × 80": (100_000, 80, 1, 0.2),
    "200 × 20, 1,000 outputs": (200, 20, 1_000, 1),
    "2,000 × 500": (2_000, 500, 1, None),
    "200 × 20": (200, 20, 1, None),
}


def _drawn(rng: np.random.Generator, n: int, p: int, outputs: int, correlated: bool) -> tuple[Any, Any]:
    """About half the true coefficients are 0. Correlated columns are positive, as spectra are."""
    X = rng.uniform(size=(n, p)) if correlated else rng.standard_normal((n, p))
    shares = rng.standard_normal((p, outputs)).clip(0)
    return X, X @ (shares / shares.sum(axis=0)) + 0.02 * rng.standard_normal((n, outputs))


def _ours(drawn: Any, **options: Any) -> Any:
    return lsqkit.fit_arrays(*drawn(), intercept=False, bounds=(0, None), **options)


def _scipy(drawn: Any, heavy_row: bool = False) -> Any:
    """SciPy has no equalities, so its users add a heavy row."""
    X, Y = drawn()
    if heavy_row:
        X, Y = (np.pad(each, ((0, 1), (0, 0)), constant_values=1e5) for each in (X, Y))
    return [nnls(X, y) for y in Y.T]


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    for name, (rows, columns, outputs, must) in SHAPES.items():
        for correlated in (False, True):
            p = about(rng, columns)
            drawn = cache(partial(_drawn, rng.spawn(1)[0], about(rng, rows), p, outputs, correlated))
            title = f"non-negative, {name}{', correlated' if correlated else ''}"
            yield Job(
                title,
                "arrays",
                partial(_ours, drawn),
                {"nnls": partial(_scipy, drawn)},
                must,
                (must or 1) / 2,
            )
        total = " + ".join(f"x{k}" for k in range(p)) + " = 1"
        peers = {"nnls": partial(_scipy, drawn, heavy_row=True)}
        yield Job(f"shares, {name}", "arrays", partial(_ours, drawn, constraints=total), peers)

    drawn = cache(partial(_drawn, rng.spawn(1)[0], about(rng, 100_000), 80, 1, True))
    frame = cache(lambda: pl.DataFrame(drawn()[0]).with_columns(y=drawn()[1][:, 0]))
    ours = lambda: lsqkit.fit("y ~ 0 + .", frame(), bounds=(0, None))  # noqa: E731
    yield Job("non-negative, 100,000 × 80", "formula", ours, {"nnls": partial(_scipy, drawn)}, 0.2, 0.1)
