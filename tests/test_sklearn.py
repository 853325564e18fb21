import tracemalloc

import numpy as np
import pandas as pd
import pytest
from samples import close
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import lsqkit
from lsqkit import sklearn as ours

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 8)) * (RNG.uniform(size=(60, 8)) < 0.6)
Y = X @ RNG.standard_normal((8, 3)) + RNG.standard_normal((60, 3)) * [0.3, 2, 6]
W = RNG.uniform(0.5, 2, 60)
MODULES = ours, linear_model
ALPHAS = np.logspace(-2, 3, 11)


@pytest.mark.parametrize("name", ours.__all__)
def test_the_estimator_contract(name):
    estimator, peer = getattr(ours, name)(), getattr(linear_model, name)()
    assert estimator.get_params().keys() >= peer.get_params().keys() - {"n_alphas"}
    if name in ("LassoCV", "ElasticNetCV"):
        estimator.set_params(alphas=5, cv=3)
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 45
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


def test_partial_fit_cannot_follow_a_wide_fit():
    with pytest.raises(ValueError, match="partial_fit from the start"):
        ours.LinearRegression().fit(X[:2], Y[:2]).partial_fit(X, Y)


def test_pipelines_and_grid_search():
    found = [
        GridSearchCV(
            make_pipeline(StandardScaler(), module.Ridge()), {"ridge__alpha": ALPHAS[::3]}, cv=3
        ).fit(X, Y[:, 1])
        for module in (ours, linear_model)
    ]
    close(*(search.cv_results_["mean_test_score"] for search in found))
    for estimator in (ours.LinearRegression(), ours.RidgeCV(), ours.Lasso(0.01), ours.ElasticNetCV(alphas=5)):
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


def test_solver_settings_are_accepted():
    found = ours.Ridge(solver="lsqr", tol=0.1, random_state=0).fit(X, Y)
    close(found.coef_, linear_model.Ridge().fit(X, Y).coef_)


@pytest.mark.parametrize(
    "name, parameters, y",
    [
        ("Lasso", {"alpha": 0.1}, Y),
        ("Lasso", {"alpha": 0.05, "positive": True, "fit_intercept": False}, Y[:, :1]),
        ("ElasticNet", {"alpha": 0.1, "l1_ratio": 0.3}, Y[:, 1]),
        ("LassoCV", {"alphas": 12, "cv": 3}, Y[:, 1]),
        ("LassoCV", {"alphas": [0.01, 0.3, 0.1], "positive": True}, Y[:, 1]),
        ("ElasticNetCV", {"alphas": 8, "cv": 3, "l1_ratio": [0.2, 0.9]}, Y[:, 1]),
    ],
)
def test_the_lasso_matches_scikit_learn(name, parameters, y):
    peer = getattr(linear_model, name)(**parameters, tol=1e-15, max_iter=10_000).fit(X, y, W)
    for design in (X, sparse.csr_matrix(X)):
        model = getattr(ours, name)(**parameters).fit(design, y, W)
        for attribute in (name for name in vars(peer) if name.endswith("_")):
            found, expected = getattr(model, attribute), getattr(peer, attribute)
            assert np.shape(found) == np.shape(expected), attribute
            if attribute != "n_iter_":
                close(found, expected, 1e-8, 1e-12)
        close(model.predict(design), peer.predict(X), 1e-8, 1e-14)
    single = X.astype(np.float32)
    model.fit(single, y)
    assert model.coef_.dtype == model.predict(single).dtype == np.float32


def test_positive_coefficients():
    peer = linear_model.LinearRegression(positive=True).fit(X, Y, W)
    close(ours.LinearRegression(positive=True).fit(X, Y, W).coef_, peer.coef_, atol=1e-14)
    peer = linear_model.ElasticNet(3 / 60, l1_ratio=1e-300, positive=True, tol=1e-15).fit(X, Y[:, 0])
    close(ours.Ridge(3.0, positive=True).fit(X, Y[:, 0]).coef_, peer.coef_, 1e-8)


@pytest.mark.parametrize("name", ours.__all__)
def test_masked_values_are_refused(name):
    model, masked = getattr(ours, name)(), np.ma.masked_greater(X, 2)
    y = W.round()
    for arguments in (masked, y), (X, np.ma.masked_greater(y, 1)), (X, y, np.ma.masked_greater(W, 1)):
        with pytest.raises(lsqkit.DataError, match="masked"):
            model.fit(*arguments)
    with pytest.raises(lsqkit.DataError, match="masked"):
        model.fit(X, y).predict(masked)


def test_predictions_follow_coefficients_set_by_hand():
    model = ours.Ridge().fit(X, Y[:, 0])
    model.coef_[0] = 7.0
    close(model.predict(X), X @ model.coef_ + model.intercept_)
    model = ours.LinearRegression()
    model.coef_, model.intercept_ = np.arange(8.0), 1.0
    close(model.predict(X), X @ np.arange(8.0) + 1)


def test_scorers_see_the_rows_and_the_model():
    def scorer(model, rows, y):
        return -np.mean(rows["a"].abs() * (model.predict(rows) - y) ** 2) - np.abs(model.coef_).sum()

    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    found, peer = (module.RidgeCV(ALPHAS, cv=4, scoring=scorer).fit(frame, Y[:, 1]) for module in MODULES)
    close([found.alpha_, found.best_score_], [peer.alpha_, peer.best_score_])


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV"])
def test_groups_are_routed_to_the_splitter(name):
    with config_context(enable_metadata_routing=True):
        models = (getattr(module, name)(alphas=ALPHAS, cv=GroupKFold(3)) for module in MODULES)
        found, peer = (model.fit(X, Y[:, 1], W, groups=np.arange(60) % 7) for model in models)
    assert found.alpha_ == peer.alpha_
    close(getattr(found, "best_score_", 1), getattr(peer, "best_score_", 1))


def test_ransac_takes_the_estimator_as_it_does_scikit_learns():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((60, 2))
    y = x @ [1, 2] + rng.standard_normal(60) / 10 + 50 * (np.arange(60) < 5)
    found, expected = (
        linear_model.RANSACRegressor(each, random_state=0).fit(x, y).estimator_
        for each in (ours.LinearRegression(), linear_model.LinearRegression())
    )
    close(found.coef_, expected.coef_)


@pytest.mark.parametrize("shape", [(30, 4), (6, 9)])
@pytest.mark.parametrize("intercept", [True, False])
def test_singular_values_and_other_attributes(shape, intercept):
    rng = np.random.default_rng(1)
    rows = rng.standard_normal(shape) + 3, rng.standard_normal(shape[0]), rng.uniform(1, 2, shape[0])
    expected = linear_model.LinearRegression(fit_intercept=intercept).fit(*rows).singular_
    close(ours.LinearRegression(fit_intercept=intercept).fit(*rows).singular_, expected, 1e-10, 1e-13)
    assert "Cholesky" in ours.Ridge().fit(*rows).solver_ and ours.Lasso().l1_ratio == 1


@pytest.mark.filterwarnings("ignore:The scoring")
def test_a_scorer_without_weights_judges_rows_equally():
    asked = {"cv": 3, "scoring": "neg_max_error"}
    with pytest.warns(lsqkit.LsqkitWarning, match="sample_weight"):
        found = ours.RidgeCV(**asked).fit(X, Y[:, 0], W)
    close(found.best_score_, linear_model.RidgeCV(**asked).fit(X, Y[:, 0], W).best_score_)
