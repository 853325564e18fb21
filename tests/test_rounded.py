"""The route through float64 sums, against rational arithmetic, and both sides of each switch to it."""

from concurrent.futures import ThreadPoolExecutor

import exact
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import close, forced, noted, same_fit, same_table, table

import lsqkit
from lsqkit.solvers import choice
from lsqkit.solvers.choice import Method, choose_solver

seeds = st.integers(0, 2**32 - 1)


def rounded(fit):
    return fit._model.moments.rounded


@pytest.fixture(scope="module", autouse=True)
def narrow_designs_too():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "choose_solver", forced(Method.FLOAT64_SUMS))
        yield


def exactly(call):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "choose_solver", forced(Method.EXACT_SUMS))
        return call()


def check(fit, truth, least=15):
    assert exact.digits(fit.coef, truth.coef, truth.std_error) >= fit.digits >= least
    close(fit.std_error, truth.std_error, 1e-10)


@given(seeds, st.floats(0, 14), st.sampled_from([0, 3, 1e6]), st.floats(-16, 1), st.booleans())
def test_digits_at_any_condition(seed, log_condition, offset, log_noise, weighted):
    rng = np.random.default_rng(seed)
    X = exact.conditioned(rng, 40, 7, 10**log_condition) + (offset if log_condition < 6 else 0)
    X *= 10 ** rng.uniform(-8, 8, 7)
    y = X @ (rng.standard_normal(7) / X.std(axis=0)) + 10**log_noise * rng.standard_normal(40)
    weights = rng.uniform(0.1, 10, 40) if weighted else None
    fit = lsqkit.fit_arrays(X, y, weights=weights)
    assert rounded(fit) or log_condition > 2
    assert not rounded(fit) or log_condition < 4
    if fit.rank == 8:
        # The intercept is about 0, so it is judged by a standard error that shrinks with the noise.
        sound = log_condition < 2 and not offset and log_noise > -10
        check(fit, exact.solve(exact.with_intercept(X), y, weights), 15 if sound else 11)


@pytest.mark.parametrize(
    ("columns", "outputs", "expected"), [(254, 1, False), (255, 1, True), (300, 75, True), (300, 76, False)]
)
def test_the_route_follows_the_shape(columns, outputs, expected, monkeypatch):
    monkeypatch.setattr(choice, "choose_solver", choose_solver)
    rng = np.random.default_rng(columns)
    # Each row comes twice, with opposite residuals, so the coefficients are known exactly.
    X, beta = rng.integers(-999, 999, (900, columns)) / 8, rng.integers(-99, 99, (columns, outputs))
    noise = rng.integers(-99, 99, (900, outputs))
    fit = lsqkit.fit_arrays(np.r_[X, X], np.r_[X @ beta + noise, X @ beta - noise] + 7)
    assert rounded(fit) == expected
    assert exact.digits(fit.coef, np.r_[[[7] * outputs], beta], fit.std_error) >= fit.digits == 15
    close(fit.residual_cov, 2 * noise.T @ noise / (1799 - columns), 1e-12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.usefixtures("variant")
def test_many_outputs_keep_every_digit(weighted):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((270, 11)) + 50 * (np.arange(11) > 7)
    Y = X @ rng.standard_normal((11, 9)) + rng.standard_normal((270, 9)) * np.logspace(-4, 4, 9)
    weights = 10 ** rng.uniform(-2, 2, 270) if weighted else None
    fit, truth = lsqkit.fit_arrays(X, Y, weights=weights), exact.solve(exact.with_intercept(X), Y, weights)
    assert rounded(fit) and exact.digits(fit.coef, exact.floats(truth.beta)) == fit.digits == 15
    residuals = np.reshape([float(value) for value in truth.residuals], Y.shape)
    close(fit.residual_cov, (residuals.T * (weights if weighted else 1)) @ residuals / 258, 1e-12)


def test_an_exact_fit_has_exact_zeros():
    X = np.random.default_rng(0).integers(-9, 9, (50, 6))
    fit = lsqkit.fit_arrays(X, X @ [3, 0, -1, 0, 2, 5])
    assert rounded(fit) and noted(fit, "perfect") and fit.digits == 15
    assert fit.coef.tolist() == [0, 3, 0, -1, 0, 2, 5] and not fit.std_error.any()


@pytest.mark.parametrize("trouble", ["aliased", "constant", "outlier", "huge", "tiny", "float32"])
def test_hard_problems_are_summed_exactly(trouble):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((60, 6)), rng.standard_normal(60)
    x = X[:, 0]
    X[:, 3] = {
        "aliased": x + X[:, 1],
        "constant": 0.1,
        "outlier": np.r_[1e9, x[:-1]],
        "huge": 1e170 * x**2,
        "tiny": 1e-170 * x**2,
        "float32": x + 1e7,
    }[trouble]
    X = X.astype(np.float32 if trouble == "float32" else float)
    fit = lsqkit.fit_arrays(X, y, se="hc3")
    assert not rounded(fit)
    same_fit(fit, exactly(lambda: lsqkit.fit_arrays(X, y, se="hc3")), 0)


FORMULA = "y + y2 ~ x + z + u + x:z + I(x^2) + sin(4 * u) + z:u + exp(z) + h"


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "counts": "c"}, {"sigma": "w"}, {"se": "hc3"}, {"cluster": "id"}]
)
@pytest.mark.parametrize("formula", [FORMULA, FORMULA.replace("~", "~ 0 +")])
@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_every_answer_is_that_of_exact_sums(formula, options, tmp_path, monkeypatch):
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 1500)
    data = table(rows=400).with_columns(z=pl.when(pl.col("u") < 0.9).then("z"))
    with ThreadPoolExecutor(2) as pool:
        lsqkit.fit(formula, data, executor=pool, **options).save(tmp_path / "model.json")
    fit, expected = (
        lsqkit.load(tmp_path / "model.json"),
        exactly(lambda: lsqkit.fit(formula, data, **options)),
    )
    assert rounded(fit) and fit.notes == expected.notes
    same_fit(fit, expected, 1e-10)
    close(fit.residual_corr, expected.residual_corr)
    rows = data.drop_nulls()
    for ask in (
        lambda f: f.anova(),
        lambda f: f.anova(1),
        lambda f: f.vif(),
        lambda f: f.test("x = z"),
        lambda f: f.intervals(rows),
        lambda f: f.diagnostics(rows),
    ):
        same_table(ask(fit), ask(expected), 1e-8)


def test_a_row_alone_in_its_level_has_leverage_one():
    data = table().with_columns(h=pl.when(pl.int_range(120) == 0).then(pl.lit("a")).otherwise(pl.lit("b")))
    fit = lsqkit.fit(FORMULA, data, se="hc3")
    assert rounded(fit) and noted(fit, "leverage 1")


@given(seeds, st.floats(-16, 0), st.booleans(), st.booleans())
def test_update_has_the_errors_of_one_fit(seed, log_noise, quick, intercept):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((60, 5)) + np.array([0, 5, 0, 100 * intercept, 0])
    y = 3 * intercept + X @ rng.standard_normal(5) + 10**log_noise * rng.standard_normal(60)
    weights = rng.uniform(0.5, 2, 60)

    def start():
        return lsqkit.fit_arrays(X[:30], y[:30], intercept, weights=weights[:30])

    fit = start() if quick else exactly(start)
    for rows in slice(30, 31), slice(31, 60):
        fit = fit.update(X[rows], y[rows], weights=weights[rows])
    truth = exact.solve(exact.with_intercept(X) if intercept else X, y, weights)
    assert rounded(fit) == quick
    assert exact.digits(fit.coef, truth.coef, truth.std_error) >= fit.digits >= 10
    close(fit.std_error, truth.std_error, 1e-10)


@pytest.mark.parametrize("noise", [1, 1e-13])
@pytest.mark.parametrize("first", ["p", "q"])
def test_update_with_a_new_level(first, noise):
    data = table().with_columns(y=pl.col("x") + (pl.col("h") == "q") + noise * pl.col("y"))
    formula, old = FORMULA, pl.col("h") == first
    ordered = data.with_columns(pl.col("h").cast(pl.Enum(sorted("pq", key=first.__ne__))))
    expected = exactly(lambda: lsqkit.fit(formula, ordered))
    fit = exactly(lambda: lsqkit.fit(formula, data.filter(old))).update(data.filter(~old))
    close(fit.std_error, expected.std_error, 1e-9)
    fit = lsqkit.fit(formula, data.filter(old))
    fit = fit.update(data.filter(~old))
    assert rounded(fit) and exact.digits(fit.coef, expected.coef, expected.std_error) >= fit.digits
    close(fit.std_error, expected.std_error, 1e-9)
    close(fit.residual_corr, expected.residual_corr, 1e-9)


@pytest.mark.parametrize("outputs", [5, 6])
@pytest.mark.parametrize("offset, weight, intercept", [(0, 1e40, False), (300, 1e-40, True), (1e5, 1, True)])
def test_either_side_of_the_switches_to_the_quick_gradient(outputs, offset, weight, intercept):
    rng = np.random.default_rng(1)
    X, weights = rng.standard_normal((600, 8)) + offset, weight * rng.uniform(1, 9, 600)
    Y = X @ rng.standard_normal((8, outputs)) + rng.standard_normal((600, outputs))
    fit = lsqkit.fit_arrays(X, Y, intercept, weights=weights)
    truth = exact.solve(exact.with_intercept(X) if intercept else X, Y, weights)
    assert rounded(fit) and exact.digits(fit.coef, exact.floats(truth.beta)) == fit.digits == 15
