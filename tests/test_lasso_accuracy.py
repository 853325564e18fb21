"""The lasso against rational arithmetic, at scales from 1 to 1e12."""

import exact
import exact_lasso
import numpy as np
import pytest
from samples import close

import lsqkit

KINDS = ["columns", "row", "rows", "weights", "offsets", "condition"]


def scaled_problem(rng, kind, scale, shape):
    n, p = shape
    X, weights = rng.standard_normal(shape), np.ones(n)
    coef = rng.standard_normal(p) * (rng.uniform(size=p) < 0.6)
    if kind == "columns":
        X *= scale ** rng.uniform(size=p)
    elif kind == "row":
        X[rng.integers(n)] *= scale
    elif kind == "rows":
        X *= scale ** rng.uniform(size=(n, 1))
    elif kind == "weights":
        weights[rng.integers(n, size=2)] = scale
    elif kind == "offsets":
        X += scale * rng.uniform(-1, 1, p)
    else:
        X = exact.conditioned(rng, max(shape), min(shape), scale)
        X = X if n >= p else X.T
    return X, X @ coef + rng.standard_normal(n), weights


def check(X, y, weights, lasso, ridge=0.0, intercept=True):
    fit = lsqkit.fit_arrays(X, y, intercept, weights=weights, lasso=lasso, ridge=ridge)
    expected = exact_lasso.solve(X, y, lasso, fit.coef, weights, ridge, intercept)
    assert exact_lasso.digits(fit.coef, expected) >= max(fit.digits, 6)
    return fit


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("decades", [0, 3, 6, 9, 12])
def test_the_answer_is_exact_or_refused(kind, decades):
    rng = np.random.default_rng([KINDS.index(kind), decades])
    for shape in (30, 5), (30, 12), (8, 14):
        X, y, weights = scaled_problem(rng, kind, 10.0**decades, shape)
        lasso, ridge = 10 ** rng.uniform(-3, 1), rng.choice([0, 0, 0.1])
        try:
            fit = check(X, y, weights, lasso, ridge, intercept=rng.uniform() < 0.7)
        except lsqkit.SolveError:
            assert decades > 9
        else:
            assert fit.digits >= 20 - 2 * decades or fit.digits > 13


def test_one_outsized_row_does_not_hide_the_others(variant):
    X = np.vstack([np.random.default_rng(0).standard_normal((200, 2)), [1e9, 1e9]])
    fit = lsqkit.fit_arrays(X, X @ [1, 2], lasso=1)
    close(fit.coef[1:], exact_lasso.solve(X, X @ [1, 2], 1, fit.coef)[1:])
    path = lsqkit.lasso_path("y ~ a + b", {"a": X[:, 0], "b": X[:, 1], "y": X @ [1, 2]}, [1e12, 1])
    close(path.row(1)[-2:], fit.coef[1:])


def test_a_column_exactly_at_its_threshold_is_zero_with_every_digit():
    X = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    fit = lsqkit.fit_arrays(X, 5 + X @ [3, 1], lasso=4)
    assert list(fit.coef) == [5, 2, 0] and fit.digits == 15
