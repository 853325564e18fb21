"""Choosing among 50 penalties by leave-one-out, and fitting the best, beside scikit-learn's `RidgeCV`."""

import numpy as np
from measure import against, table, timed
from sklearn.linear_model import RidgeCV

import lsqkit.sklearn

ALPHAS = np.logspace(-2, 6, 50)


def measured(rows: int, columns: int, outputs: int, target: float) -> list[str]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    y = (
        X @ rng.standard_normal((columns, outputs)) / columns**0.5 + rng.standard_normal((rows, outputs))
    ).squeeze()
    ours, our_fit = timed(lambda: lsqkit.sklearn.RidgeCV(ALPHAS, alpha_per_target=True).fit(X, y))
    theirs, their_fit = timed(lambda: RidgeCV(ALPHAS, alpha_per_target=True).fit(X, y))
    np.testing.assert_allclose(our_fit.coef_, their_fit.coef_, rtol=1e-6, atol=1e-12)
    return [
        f"{rows:,} × {columns:,} × {outputs}",
        f"{ours:.3f}",
        f"{theirs:.3f}",
        against(theirs / ours, target, True),
    ]


def run() -> None:
    rows = [measured(200_000, 100, 1, 15), measured(1_000, 20_000, 100, 8)]
    table(["Rows × columns × outputs", "lsqkit", "`RidgeCV`", "Speed-up (target)"], rows)
