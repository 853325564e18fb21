"""The lasso on held rows: against rational arithmetic, the moments and scikit-learn."""

import pickle
import tracemalloc

import exact_lasso
import numpy as np
import pytest
from samples import close, same_table, table
from scipy import sparse
from sklearn.linear_model import ElasticNet
from test_lasso_accuracy import KINDS, check, scaled_problem

import lsqkit
from lsqkit.estimators.lasso import coefficients_along
from lsqkit.solvers.choice import Method


@pytest.fixture(params=["factored", "descent"])
def hold_rows(request, force, monkeypatch):
    """Once called, even a small problem is solved on its rows, from a small working set."""

    def start():
        force(Method.WORKING_SET)
        monkeypatch.setattr("lsqkit.solvers.lasso.working_set._FEWEST_ADMITTED", 2)
        if request.param == "descent":
            force(Method.WORKING_SET, factored_columns=0)
            monkeypatch.setattr("lsqkit.solvers.lasso.subproblem._MOST_SWEEPS", 150)

    return start


def problem(seed, rows, columns, density=None):
    rng = np.random.default_rng(seed)
    if density:
        X = sparse.random_array((rows, columns), density=density, rng=rng, format="csr")
    else:
        X = rng.standard_normal((rows, columns)) + rng.standard_normal((rows, 1))
    return X, 3 + X[:, :40] @ rng.standard_normal(40) + 0.3 * rng.standard_normal(rows)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("decades", [0, 4, 8, 12, 14])
def test_the_answer_is_exact_or_refused(kind, decades, hold_rows):
    hold_rows()
    rng = np.random.default_rng([KINDS.index(kind), decades])
    for shape in (30, 10), (8, 24):
        X, y, weights = scaled_problem(rng, kind, 10.0**decades, shape)
        lasso, ridge = 10 ** rng.uniform(-3, 1), rng.choice([0, 0, 0.1])
        try:
            fit = check(X, y, weights, lasso, ridge, intercept=rng.uniform() < 0.7)
        except lsqkit.SolveError:
            assert decades > 9
        else:
            assert fit.digits >= 12 or decades > 6


@pytest.mark.parametrize("columns", [199, 200])
def test_both_sides_of_the_switch_are_exact(columns):
    X, y = problem(0, 15, columns)
    fit = lsqkit.fit_arrays(X, y, lasso=2)
    assert exact_lasso.digits(fit.coef, exact_lasso.solve(X, y, 2, fit.coef)) == fit.digits == 15


@pytest.mark.parametrize(
    "options",
    [
        {"lasso": [4, 9], "ridge": [0, 3], "standardize": True, "weights": "w"},
        {"lasso": 3, "penalize_intercept": True, "counts": "c", "penalty_factor": {"g": 0, "x": 2.5}},
        {"lasso": 2, "bounds": {"x": (2.5, 3), "z": (0, None), "g": (None, 0), "Intercept": (0, 0.1)}},
        {"ridge": 2, "bounds": (0, None)},
    ],
)
def test_the_rows_and_the_moments_give_one_fit(options, hold_rows, small_batches):
    formula, data = "cbind(y, y3) ~ x + z + u + g + h + z:k", table()
    expected = lsqkit.fit(formula, data, **options)
    hold_rows()
    fit = lsqkit.fit(formula, data, **options)
    close(fit.coef, expected.coef, 1e-15)
    close(fit.residual_corr, expected.residual_corr)
    same_table(fit.statistics(), expected.statistics(), 1e-7)
    assert fit.notes == expected.notes


@pytest.mark.parametrize("hold_rows", ["factored"], indirect=True)
@pytest.mark.parametrize("options", [{"counts": "c", "standardize": True}, {"cluster": "id", "ridge": 1}])
def test_the_rows_and_the_moments_choose_one_penalty(options, hold_rows, small_batches):
    expected = lsqkit.fit("y ~ x + z + u + g", table(), lasso="auto", **options)
    hold_rows()
    fit = lsqkit.fit("y ~ x + z + u + g", table(), lasso="auto", **options)
    same_table(fit.statistics().drop("rank"), expected.statistics().drop("rank"), 1e-9)


def test_the_rows_and_the_moments_give_one_path(hold_rows):
    formula, lassos = "y ~ x + z + u + g", [1, 100, 0, 10]
    expected = lsqkit.lasso_path(formula, table(), lassos)
    hold_rows()
    same_table(lsqkit.lasso_path(formula, table(), lassos), expected, 1e-8)


@pytest.mark.parametrize("columns", [50, 300])
def test_a_list_of_penalties_gives_each_one_its_fit(columns):
    (X, y), lassos, ridges = problem(6, 60, columns), np.array([30, 9, 3, 3]), np.array([1, 1, 2, 0])
    found = coefficients_along(X, y, lassos, ridges, True, bounds=(0, None))[:, :, 0]
    for coef, lasso, ridge in zip(found, lassos, ridges, strict=True):
        close(coef, lsqkit.fit_arrays(X, y, lasso=lasso, ridge=ridge, bounds=(0, None)).coef, 1e-9)


@pytest.mark.parametrize(
    "shape, lasso, ridge", [((25, 10_100), 20, 0), ((40, 1000), 1, 300), ((900, 12_000, 0.004), 0.3, 0.1)]
)
def test_agrees_with_scikit_learn_past_the_limit_of_the_moments(shape, lasso, ridge):
    X, y = problem(1, *shape)
    peer = ElasticNet((lasso + ridge) / len(y), l1_ratio=lasso / (lasso + ridge), tol=1e-12, max_iter=10**5)
    peer.set_params(selection="random", random_state=0)
    fit = lsqkit.fit_arrays(X, y, lasso=lasso, ridge=ridge)
    close(fit.coef[1:], peer.fit(X, y).coef_, 1e-6, 1e-8)
    used = X[:, fit.coef[1:] != 0]
    used = used.toarray() if sparse.issparse(used) else used
    values = np.linalg.svdvals(used - used.mean(axis=0)) ** 2
    close(fit.df_resid, len(y) - 1 - (values / (values + ridge)).sum(), 1e-9)
    assert fit.digits == 15


def test_twin_columns_and_empty_ones_do_not_stop_the_search(hold_rows):
    hold_rows()
    X, y = problem(2, 60, 40, 0.2)
    fit, once = (lsqkit.fit_arrays(each, y, lasso=0.5) for each in (sparse.hstack([X, X, 0 * X]), X))
    close(fit.coef[1:41] + fit.coef[41:81], once.coef[1:], 1e-14)


@pytest.mark.parametrize("binary", [True, False])
def test_descent_settles_the_many_parallel_columns_of_very_sparse_data(binary, force, monkeypatch):
    X, y = problem(8, 300, 5000, 0.004)
    X.data = np.ceil(X.data) if binary else X.data
    expected = lsqkit.fit_arrays(X, y, lasso=0.1).predict(X)
    force(factored_columns=0)
    monkeypatch.setattr("lsqkit.solvers.lasso.refinement._from_moments", None)
    close(lsqkit.fit_arrays(X, y, lasso=0.1).predict(X), expected, 1e-14)


@pytest.mark.parametrize("columns", [300, 2100])
def test_more_rows_can_be_added_on_request(columns, tmp_path):
    X, y = problem(3, 50, columns)
    first = X[:30].copy()
    fit, whole = lsqkit.fit_arrays(first, y[:30], lasso=5, updatable=True), lsqkit.fit_arrays(X, y, lasso=5)
    first[:] = 0
    pickled = pickle.dumps(fit)
    assert X[1, :4].tobytes() not in pickled
    fit.save(tmp_path / "fit.json")
    for each in (fit, pickle.loads(pickled), lsqkit.load(tmp_path / "fit.json")):
        close(each.update(X[30:], y[30:]).coef, whole.coef, 1e-14)


def test_a_wide_estimator_is_saved_without_its_sums(tmp_path):
    from lsqkit.sklearn import Lasso

    X, y = problem(4, 20, 3000)
    (fit := Lasso(0.45).fit(X, y).fit_).save(tmp_path / "fit.json")
    loaded = lsqkit.load(tmp_path / "fit.json")
    same_table(loaded.intervals(X), fit.intervals(X))
    assert loaded.summary() == fit.summary() and (tmp_path / "fit.json").stat().st_size < 1e6
    with pytest.raises(lsqkit.OptionError, match="afresh"):
        loaded.update(X, y)


def test_auto_takes_little_more_memory_than_the_data():
    X, y = problem(5, 50, 20_000)
    tracemalloc.start()
    lsqkit.fit_arrays(X, y, lasso="auto")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


def test_auto_sees_the_digits_of_integers_beyond_float64():
    X, y = problem(7, 20, 210)
    whole = np.round(100 * X).astype(np.int64)
    found, expected = (lsqkit.fit_arrays(each, y, lasso="auto") for each in (whole + 2**60, whole))
    close([found.lasso, *found.coef[1:]], [expected.lasso, *expected.coef[1:]], 1e-9)
