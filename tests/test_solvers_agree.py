"""Every solver, on both sides of every threshold, gives the same fields, refusals, notes and saved files."""

import json
import pickle
import re

import numpy as np
import polars as pl
import pytest
from samples import close
from scipy import sparse

import lsqkit
import lsqkit.sklearn
from lsqkit.solvers.choice import Method

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
EXACT, FLOAT64 = {"method": Method.EXACT_SUMS}, {"method": Method.FLOAT64_SUMS}
LASSO_PLANS = [
    EXACT | {"float64_folds": False},
    EXACT | {"float64_folds": True},
    {"method": Method.WORKING_SET},
    {"method": Method.WORKING_SET, "descent_columns": 0},
    {"method": Method.WORKING_SET, "factored_columns": 0},
]
SEVERAL = [{"spectral": False}, {"spectral": True}]
TALL, WIDE = (90, 8), (12, 20)


def problem(shape, outputs=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal(shape) * (rng.random(shape) < 0.7)
    signal = X[:, :3] @ rng.standard_normal((3, outputs))
    return X, (signal + rng.standard_normal((shape[0], outputs)) + 2).squeeze()


def answers(fit, X, y):
    """For each question, its numbers or the kind and the words of its refusal."""
    questions = {
        "scalars": lambda: np.hstack([fit.n, fit.rank, fit.df_resid, fit.ridge, fit.lasso]),
        "coefficients": fit.coefficients,
        "statistics": fit.statistics,
        "coef_cov": lambda: fit.coef_cov,
        "predict": lambda: fit.predict(X[:5]),
        "intervals": lambda: fit.intervals(X[:5]),
        "diagnostics": lambda: fit.diagnostics(X, y),
        "test": lambda: fit.test("x0 = 0"),
        "update": lambda: fit.update(X[:5], y[:5]).coefficients(),
    }
    found = {"notes": " ".join(fit.notes)}
    for name, question in questions.items():
        try:
            answer = question()
        except lsqkit.LsqkitError as error:
            found[name] = repr(error)
            continue
        is_table = isinstance(answer, pl.DataFrame)
        found[name] = np.array(answer.select(pl.selectors.numeric()) if is_table else answer, float)
    return found


def everything(fit, X, y, folder):
    fit.save(folder / "fit.json")
    saved = json.loads((folder / "fit.json").read_text())["model"]
    found = {"saved": " ".join(name for name, value in saved.items() if value is not None or name == "rank")}
    for way, each in enumerate([fit, lsqkit.load(folder / "fit.json"), pickle.loads(pickle.dumps(fit))]):
        assert each.solver == fit.solver
        found |= {(way, name): answer for name, answer in answers(each, X, y).items()}
    return found


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, answer in expected.items():
        if isinstance(answer, str):
            assert found[name] == answer, name
        else:
            np.testing.assert_allclose(found[name], answer, 1e-8, 1e-10, err_msg=str(name))


@pytest.mark.parametrize(
    "shape, outputs, options, plans",
    [
        (TALL, 1, {}, [EXACT, FLOAT64]),
        (TALL, 2, {"se": "hc3"}, [EXACT, FLOAT64]),
        (TALL, 1, {"aliased": "min_norm"}, [EXACT, FLOAT64]),
        (TALL, 2, {"ridge": 2.0, "standardize": True}, [EXACT, FLOAT64]),
        (TALL, 3, {"ridge": [0.1, 2.0, 50.0]}, SEVERAL),
        (TALL, 3, {"ridge": "auto"}, SEVERAL),
        (WIDE, 3, {"ridge": "auto"}, SEVERAL),
        (WIDE, 1, {"ridge": 2.0}, [{}]),
        (WIDE, 1, {"aliased": "min_norm"}, [{}]),
        (WIDE, 1, {"ridge": 2.0, "updatable": True}, [{}]),
        *(
            (shape, 1, options, LASSO_PLANS)
            for shape in (TALL, WIDE)
            for options in (
                {"lasso": 2.0},
                {"lasso": "auto"},
                {"lasso": "1se", "weights": 1 + np.arange(shape[0]) % 3},
                {"lasso": 1.0, "ridge": 1.0, "updatable": True},
                {"ridge": 1.0, "bounds": (0, None)},
            )
        ),
    ],
)
def test_every_solver_tells_the_same(shape, outputs, options, plans, force, tmp_path):
    X, y = problem(shape, outputs)
    expected = everything(lsqkit.fit_arrays(X, y, **options), X, y, tmp_path)
    for plan in plans:
        force(**plan)
        for rows in X, sparse.csr_array(X):
            assert_same(everything(lsqkit.fit_arrays(rows, y, **options), X, y, tmp_path), expected)


@pytest.mark.parametrize("shape, factored", [(TALL, Method.EXACT_SUMS), (WIDE, Method.DUAL)])
def test_an_estimator_tells_the_same_whether_it_iterates_or_factors(shape, factored, force, tmp_path):
    X, y = problem(shape)
    found = []
    for method in Method.CONJUGATE_GRADIENTS, factored:
        force(method)
        fit = lsqkit.sklearn.Ridge().fit(sparse.csr_array(X), y).fit_
        assert ("conjugate" in fit.solver) == (method is Method.CONJUGATE_GRADIENTS)
        found.append(everything(fit, X, y, tmp_path))
    assert_same(*found)


def test_conjugate_gradients_that_take_too_long_give_way_to_a_factor(force):
    X, y = problem(TALL)
    force(Method.CONJUGATE_GRADIENTS, fallback=Method.EXACT_SUMS, most_steps=2)
    fit = lsqkit.sklearn.Ridge().fit(sparse.csr_array(X), y).fit_
    assert "Cholesky" in fit.solver
    close(fit.coef, lsqkit.fit_arrays(X, y, ridge=1).coef, 1e-15)


def outline(found):
    """What is there and what is refused, without the numbers."""
    return {
        name: re.sub(r"\d+", "", answer)
        if isinstance(answer, str)
        else (np.isnan(answer).any(), np.isnan(answer).all())
        for name, answer in found.items()
    }


@pytest.mark.parametrize(
    "options, sides",
    [
        ({}, [((600, 254), 1), ((600, 255), 1)]),
        ({"ridge": 1.0}, [((600, 254), 1), ((600, 255), 1)]),
        ({"ridge": 1.0}, [((300, 255), 64), ((300, 255), 65)]),
        ({"ridge": "auto"}, [(TALL, 3), (TALL, 4)]),
        ({"lasso": 9.0}, [((300, 199), 1), ((300, 200), 1)]),
        ({"lasso": 9.0}, [((30, 199), 1), ((30, 200), 1)]),
    ],
)
def test_a_threshold_changes_only_the_solver(options, sides, tmp_path):
    problems = [problem(*side) for side in sides]
    fits = [lsqkit.fit_arrays(X, y, **options) for X, y in problems]
    assert fits[0].solver != fits[1].solver
    first, second = (everything(fit, *rows, tmp_path) for fit, rows in zip(fits, problems, strict=True))
    assert outline(first) == outline(second)


@pytest.mark.parametrize("method", [Method.EXACT_SUMS, Method.FLOAT64_SUMS])
@pytest.mark.parametrize("apart, rank", [(0, 8), (1e-9, 9)])
def test_a_ridge_has_one_rank_whatever_its_sums(method, apart, rank, force):
    X, y = problem(TALL)
    X[:, 7] = X[:, 0] - X[:, 1] + apart * X[:, 7]
    force(method)
    assert lsqkit.fit_arrays(X, y, ridge=1.0).rank == rank


@pytest.mark.parametrize("options", [{"ridge": 1.0}, {"aliased": "min_norm"}])
def test_levels_in_later_batches_make_a_fit_wide_as_they_would_in_the_first(options, monkeypatch):
    data = {"g": np.r_[[0] * 20, 1:21], "x": np.sin(np.arange(40)), "y": np.cos(np.arange(40))}
    expected = lsqkit.fit("y ~ C(g) * x", data, **options)
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 30)
    fit = lsqkit.fit("y ~ C(g) * x", data, **options)
    assert fit.solver == expected.solver and "dual" in fit.solver
    close(fit.std_error, expected.std_error)


def test_the_least_norm_of_more_indicators_than_the_limit_on_columns():
    rng = np.random.default_rng(0)
    data = {f"g{k}": rng.permutation(400).astype(str) for k in range(26)} | {"y": rng.standard_normal(400)}
    fit = lsqkit.fit("y ~ .", data, aliased="min_norm")
    assert len(fit.terms) > 10_000
    close(fit.predict(data), data["y"])


@pytest.mark.parametrize(
    "options, words",
    [
        ({"lasso": "auto", "updatable": True}, "auto"),
        ({"loss": "huber", "updatable": True}, "loss="),
        ({"aliased": "min_norm", "se": "hc1"}, "updatable=True"),
    ],
)
def test_refusals_about_the_sums(options, words):
    with pytest.raises(lsqkit.OptionError, match=words):
        lsqkit.fit_arrays(*problem(WIDE), **options)


@pytest.mark.parametrize("option", ["ridge", "lasso"])
def test_no_sums_are_kept_past_the_limit_on_columns(option):
    with pytest.raises(lsqkit.LimitError, match="updatable"):
        lsqkit.fit_arrays(*problem((5, 10_001)), updatable=True, **{option: 1.0})


def test_rounded_data_has_the_same_rank_in_float64_sums(force):
    X, y = problem(TALL)
    X = (X + 1000).astype(np.float32)
    X[:, 2] = X[:, 0] + X[:, 1]
    force(Method.FLOAT64_SUMS)
    assert lsqkit.fit_arrays(X, y, ridge=1.0).rank == 8


def test_a_column_too_large_to_iterate_on_is_summed(force):
    X, y = problem(TALL)
    X[:, 0] *= 1e160
    force(Method.CONJUGATE_GRADIENTS, fallback=Method.EXACT_SUMS)
    close(lsqkit.sklearn.Ridge().fit(sparse.csr_array(X), y).fit_.coef, lsqkit.fit_arrays(X, y, ridge=1).coef)


def test_keeping_the_sums_changes_no_answer_of_a_wide_ridge():
    X, y = problem(WIDE)
    plain, kept = (lsqkit.fit_arrays(X, y, ridge=0.01, updatable=each) for each in (False, True))
    assert kept.intervals(X).equals(plain.intervals(X)) and kept.coefficients().equals(plain.coefficients())
    updated = lsqkit.fit_arrays(X[:9], y[:9], ridge=0.01, updatable=True).update(X[9:], y[9:])
    close(updated.std_error, plain.std_error, 1e-9)
    assert updated.intervals(X)["pred_low"].is_null().all()
