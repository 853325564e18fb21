"""Held-out errors of large clusters and of any splitter, against fits without those rows."""

import numpy as np
import polars as pl
import pytest
from samples import close
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import lsqkit
from lsqkit.sklearn import RidgeCV


def problem(shape, noise=1.0, decades=0):
    rng = np.random.default_rng(shape[0])
    X = rng.standard_normal(shape)
    Y = X @ (rng.standard_normal((shape[1], 3)) * [0.03, 0.3, 3]) + noise * rng.standard_normal((shape[0], 3))
    return X * np.logspace(0, decades, shape[1]) + 2, Y + 100, rng.uniform(0.5, 2, shape[0])


@pytest.mark.parametrize("free", [{}, {"x1": 0}])
@pytest.mark.parametrize(
    "shape, noise, decades", [((400, 60), 1, 0), ((400, 60), 1e-7, 0), ((400, 60), 1, 6), ((120, 200), 1, 0)]
)
def test_the_errors_of_large_clusters(shape, noise, decades, free, small_batches):
    X, Y, w = problem(shape, noise, decades)
    groups, ridges = np.arange(len(X)) * 7 // len(X) // 2, np.geomspace(1e-3, 1e5, 60)
    X[groups > 0, 0] = 0
    form = {"penalty_factor": free} if free else {}
    table = lsqkit.ridge_path(X, Y, ridges, weights=w, cluster=groups, **form)
    for k in 0, 23, 59:
        errors = np.empty_like(Y)
        for out in groups == np.arange(4)[:, None]:
            fit = lsqkit.fit_arrays(X[~out], Y[~out], weights=w[~out], ridge=ridges[k], **form)
            errors[out] = fit.residuals(X[out], Y[out])
        close(table["loo_mse"][k::60], w @ errors**2 / len(X), 1e-8)


def panel(shape):
    X, Y, _ = problem(shape)
    rows = np.arange(len(X))
    return pl.DataFrame(X).with_columns(y=Y[:, 1], a=rows % 7, b=np.array(list("pqr"))[rows % 3])


@pytest.mark.parametrize("shape", [(120, 4), (42, 60)])
def test_the_lasso_holds_out_combinations_as_it_does_their_names(shape):
    data = panel(shape)
    formula = f"y ~ {' + '.join(data.columns[: shape[1]])}"
    named = data.with_columns(both=pl.format("{}:{}", "a", "b"))
    expected = lsqkit.fit(formula, named, lasso="auto", cluster="both")
    close(lsqkit.fit(formula, data, lasso="auto", cluster="a^b").coef, expected.coef)


@pytest.mark.parametrize("table", [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_any_table_may_hold_the_clusters(table):
    data = panel((120, 4))
    expected = lsqkit.fit("y ~ column_0", data, cluster=["a", "b"])
    close(lsqkit.fit("y ~ column_0", data, cluster=table(data["a", "b"])).std_error, expected.std_error)


SPLITS = [KFold(4), ShuffleSplit(3, train_size=0.5, random_state=0), TimeSeriesSplit(3)]
REPEATED = [(np.r_[:30, :10], np.r_[30:50])]


@pytest.mark.parametrize("cv", [*SPLITS, REPEATED])
@pytest.mark.parametrize("scoring", [None, "neg_root_mean_squared_error", "neg_mean_absolute_error"])
@pytest.mark.parametrize(
    "shape, container", [((150, 12), np.array), ((150, 12), sparse.csr_array), ((50, 70), np.array)]
)
def test_a_penalty_for_each_output_by_any_splitter(cv, scoring, shape, container):
    (X, Y, w), alphas = problem(shape), np.geomspace(0.1, 1e4, 6)
    w[::9] = 0
    found = RidgeCV(alphas, cv=cv, scoring=scoring, alpha_per_target=True).fit(container(X), Y, w)
    for k, y in enumerate(Y.T):
        expected = linear_model.RidgeCV(alphas, cv=cv, scoring=scoring).fit(X, y, w)
        close([found.alpha_[k], found.best_score_[k]], [expected.alpha_, expected.best_score_], 1e-8)
