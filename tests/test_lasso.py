import exact
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import close, same_table, table
from sklearn.linear_model import ElasticNet, LassoCV
from sklearn.model_selection import PredefinedSplit

import lsqkit


def problem(seed, shape):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal(shape) + rng.standard_normal((shape[0], 1))
    return X, 3 + X[:, :3] @ [2, -1, 0.5] + rng.standard_normal(shape[0]), rng.uniform(0.5, 2, shape[0])


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([(60, 10), (12, 40)]),
    st.floats(-4, 2),
    st.sampled_from([0, 0.5]),
    st.booleans(),
)
def test_optimality_conditions(seed, shape, log_lasso, ridge, awkward):
    (X, y, w), lasso = problem(seed, shape), 10**log_lasso
    if awkward:
        X[:, 3], X[:, 4], X[:, 5], X[:, 6] = X[:, 0], X[:, 1] + X[:, 2], 7.0, X[:, 6] * 1e4
    fit = lsqkit.fit_arrays(X, y, weights=w, lasso=lasso, ridge=ridge)
    slopes, weighted = fit.coef[1:], w * (y - fit.predict(X))
    pull, active = X.T @ weighted - ridge * slopes, slopes != 0
    close(weighted.sum(), 0, atol=1e-11)
    close(pull[active], lasso * np.sign(slopes[active]), 1e-7, 1e-9)
    assert (np.abs(pull[~active]) <= lasso * (1 + 1e-7) + 1e-9).all()


@pytest.mark.parametrize("shape", [(80, 15), (20, 50)])
@pytest.mark.parametrize("ridge, intercept", [(0, True), (6, True), (0, False)])
def test_agrees_with_scikit_learn(shape, ridge, intercept):
    X, y, w = problem(0, shape)
    peer = ElasticNet(
        (4 + ridge) / w.sum(), l1_ratio=4 / (4 + ridge), fit_intercept=intercept, tol=1e-14, max_iter=100_000
    )
    peer.fit(X, y, w)
    close(
        lsqkit.fit_arrays(X, y, intercept, weights=w, lasso=4, ridge=ridge).coef,
        np.r_[[peer.intercept_] * intercept, peer.coef_],
        1e-8,
    )


def test_the_path_and_its_folds_agree_with_scikit_learn(small_batches):
    X, y, _ = problem(1, (203, 6))
    data = {f"x{k}": column for k, column in enumerate(X.T)} | {"y": y}
    path = lsqkit.lasso_path("y ~ .", data)
    peer = LassoCV(
        alphas=path["lasso"] / 203, cv=PredefinedSplit(np.arange(203) % 10), tol=1e-13, max_iter=100_000
    ).fit(X, y)
    close(path["cv_mse"], peer.mse_path_ @ np.bincount(np.arange(203) % 10) / 203, 1e-8)
    assert path["df"][0] == 1 and path["df"][-1] == 7
    fit, best = lsqkit.fit("y ~ .", data, lasso="auto"), path.row(path["cv_mse"].arg_min())
    close([fit.lasso, *fit.coef], [best[1], *best[4:]])


def test_standardize_is_the_lasso_of_scaled_columns():
    X, y, _ = problem(2, (50, 5))
    X *= [1e-8, 1, 1e8, 1e3, 1]
    scaled = lsqkit.fit_arrays(X / X.std(axis=0), y, lasso=5)
    close(lsqkit.fit_arrays(X, y, lasso=5, standardize=True).coef, scaled.coef / np.r_[1, X.std(axis=0)])


def test_clusters_stay_in_one_fold():
    data = table(rows=30)[np.repeat(np.arange(30), 10)].with_columns(id=np.repeat(np.arange(30), 10))
    by_row, by_cluster = (
        lsqkit.lasso_path("y ~ (x + z + u + g)^2", data, [1e-3], cluster=name) for name in (None, "id")
    )
    assert by_cluster["cv_mse"][0] > 2 * by_row["cv_mse"][0]


def test_not_converging_is_an_error(monkeypatch):
    monkeypatch.setattr("lsqkit.solvers.lasso.active_set._ROUNDS_PER_COLUMN", 0)
    with pytest.raises(lsqkit.SolveError, match="converge"):
        lsqkit.fit_arrays(*problem(3, (30, 5))[:2], lasso=1)


def test_an_ill_conditioned_design():
    x = np.linspace(0, 10, 50)
    fit = lsqkit.fit("y ~ poly(x, 12, raw=True)", {"x": x, "y": np.sin(x)}, lasso="auto")
    assert np.abs(fit.predict({"x": x}) - np.sin(x)).max() < 0.02
    X, y, _ = problem(4, (20, 3))
    X += [1e9, 1e9, 0]
    coef = lsqkit.fit_arrays(X, y, False, lasso=1).coef
    design, signs = exact.matrix(X), exact.matrix(np.sign(coef))
    close(
        coef,
        exact.floats((design.transpose() * design).solve(design.transpose() * exact.matrix(y) - signs))[:, 0],
    )


def test_a_penalty_factor_is_a_change_of_units():
    X, y, _ = problem(5, (40, 4))
    fit = lsqkit.fit_arrays(X, y, lasso=6, penalty_factor={"x0": 4, "x2": 0.5})
    close(fit.coef * [1, 4, 1, 0.5, 1], lsqkit.fit_arrays(X / [4, 1, 0.5, 1], y, lasso=6).coef)
    free = lsqkit.fit_arrays(X, y, lasso=1e6, ridge=9, penalty_factor=[0, 1, 1, 1])
    close(free.coef, [*lsqkit.fit_arrays(X[:, 0], y).coef, 0, 0, 0])


@pytest.mark.parametrize("path", [lsqkit.ridge_path, lsqkit.lasso_path])
def test_a_path_takes_arrays(path):
    X, y, _ = problem(6, (30, 3))
    data = {f"x{k}": column for k, column in enumerate(X.T)} | {"y": y}
    same_table(path(X, y, [9, 1], intercept=False), path("y ~ 0 + .", data, [9, 1]))
