import tracemalloc

import numpy as np
import pytest
from samples import close
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import lsqkit
from lsqkit import sklearn as ours

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 8)) * (RNG.uniform(size=(60, 8)) < 0.6)
Y = X @ RNG.standard_normal((8, 3)) + RNG.standard_normal((60, 3)) * [0.3, 2, 6]
W = RNG.uniform(0.5, 2, 60)
ALPHAS = np.logspace(-2, 3, 11)


@pytest.mark.parametrize("estimator", [ours.LinearRegression(), ours.Ridge(), ours.RidgeCV()], ids=repr)
def test_the_estimator_contract(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 50
    assert [
        (result["check_name"], result["exception"]) for result in results if result["status"] == "failed"
    ] == []


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], Y], ids=["vector", "column", "matrix"])
@pytest.mark.parametrize(
    "name, parameters",
    [
        ("LinearRegression", {}),
        ("LinearRegression", {"fit_intercept": False}),
        ("Ridge", {"alpha": 3.0}),
        ("Ridge", {"alpha": 0.0, "fit_intercept": False}),
        ("RidgeCV", {"alphas": ALPHAS}),
        ("RidgeCV", {"alphas": ALPHAS, "alpha_per_target": True, "store_cv_results": True}),
        ("RidgeCV", {"alphas": ALPHAS, "scoring": "neg_mean_absolute_error"}),
        ("RidgeCV", {"alphas": ALPHAS[::2], "cv": 3}),
        ("RidgeCV", {"alphas": ALPHAS[::2], "cv": list(KFold(3, shuffle=True, random_state=0).split(X))}),
    ],
)
def test_values_and_shapes_match_scikit_learn(name, parameters, y):
    peer = getattr(linear_model, name)(**parameters).fit(X, y, W)
    for design in (X, sparse.csc_matrix(X)):
        model = getattr(ours, name)(**parameters).fit(design, y, W)
        assert isinstance(model.fit_, lsqkit.Fit)
        for attribute in ("coef_", "intercept_", "alpha_", "best_score_", "cv_results_", "rank_"):
            if hasattr(peer, attribute):
                found, expected = getattr(model, attribute), getattr(peer, attribute)
                # With one output, the shape of scikit-learn's score depends on other parameters.
                assert np.shape(found) == np.shape(expected) or attribute == "best_score_", attribute
                close(found, expected, 1e-8)
        assert model.predict(design).shape == peer.predict(X).shape
        close(model.predict(design), peer.predict(X), 1e-8, 1e-14)


def test_partial_fit_is_exact():
    model = ours.LinearRegression()
    for k, rows in enumerate(np.array_split(np.arange(60), 12)):
        model.partial_fit(X[rows], Y[rows], W[rows] if k % 2 else None)
    weights = np.where(np.arange(60) // 5 % 2, W, 1)
    close(model.coef_, linear_model.LinearRegression(tol=0).fit(X, Y, weights).coef_)


def test_pipelines_and_grid_search():
    found = [
        GridSearchCV(
            make_pipeline(StandardScaler(), module.Ridge()), {"ridge__alpha": ALPHAS[::3]}, cv=3
        ).fit(X, Y[:, 1])
        for module in (ours, linear_model)
    ]
    close(*(search.cv_results_["mean_test_score"] for search in found))
    for estimator in (ours.LinearRegression(), ours.RidgeCV()):
        search = GridSearchCV(
            make_pipeline(StandardScaler(), estimator), {"standardscaler__with_std": [True, False]}, cv=3
        )
        assert search.fit(X, Y[:, 0]).best_score_ > 0.9


@pytest.mark.parametrize("shape", [(200_000, 150), (300, 100_000)])
def test_sparse_input_is_never_made_dense(shape):
    design = sparse.random_array(shape, density=0.004, rng=0, format="csr")
    tracemalloc.start()
    model = ours.Ridge().fit(design, design.sum(axis=1))
    residuals = design.sum(axis=1) - model.predict(design)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(design.T @ residuals, model.coef_, 1e-7, 1e-12)
    assert peak < 8 * shape[0] * shape[1] / 3


def test_solver_settings_are_accepted_but_constraints_are_not():
    close(
        ours.Ridge(solver="lsqr", tol=0.1, random_state=0).fit(X, Y).coef_,
        linear_model.Ridge().fit(X, Y).coef_,
    )
    with pytest.raises(lsqkit.OptionError, match="positive"):
        ours.LinearRegression(positive=True).fit(X, Y)
