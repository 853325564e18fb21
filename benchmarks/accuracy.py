"""Correct digits in the worst coefficient, against rational arithmetic, on hard but ordinary problems."""

from collections.abc import Iterator

import numpy as np
import truth
from measure import table
from peers import TOOLS


def problems() -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((500, 6))
    left, right = np.linalg.qr(normal).Q, np.linalg.qr(rng.standard_normal((6, 6))).Q
    yield "Gaussian columns", normal
    yield "Units from 1e-6 to 1e9", normal * np.logspace(-6, 9, 6)
    yield "Timestamps in milliseconds", np.c_[1.7e12 + 1000 * np.arange(500), normal[:, 0]]
    yield "A cubic in calendar years", rng.integers(1990, 2025, (500, 1)) ** np.arange(1.0, 4)
    for decades in (6, 11):
        yield f"Condition number 1e{decades}", left * np.logspace(0, -decades, 6) @ right


def run() -> None:
    rng, rows = np.random.default_rng(1), []
    for name, X in problems():
        y = (X - X.mean(axis=0)) / X.std(axis=0) @ rng.standard_normal(X.shape[1]) + rng.standard_normal(
            len(X)
        )
        exact = truth.small(X, y)
        rows.append([name, *(f"{truth.digits(tool(X, y)(), exact):.1f}" for tool in TOOLS.values())])
    table(["500 rows", *TOOLS], rows)
