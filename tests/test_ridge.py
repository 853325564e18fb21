import tracemalloc

import exact
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import close, forced, noted, table
from scipy import optimize, sparse

import lsqkit
from lsqkit.solvers.choice import Method

DATA = table()
seeds = st.integers(0, 2**32 - 1)
shapes = st.sampled_from([(25, 6), (12, 11), (8, 20)])


def problem(seed, shape, decades=0):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal(shape) + rng.integers(0, 3, shape[1])) * 10 ** rng.uniform(
        -decades, decades, shape[1]
    )
    return X, rng.standard_normal(shape[0]) + 5, rng.uniform(0.2, 5, shape[0])


def as_table(X, y, **more):
    return {f"x{k}": column for k, column in enumerate(X.T)} | {"y": y, **more}


@given(seeds, shapes, st.sampled_from([0, 10]), st.floats(-4, 4), st.booleans(), st.booleans())
def test_ridge_is_exact(seed, shape, decades, log_ridge, intercept, penalized):
    (X, y, w), ridge = problem(seed, shape, decades), 10**log_ridge
    fit = lsqkit.fit_arrays(
        X, y, intercept, weights=w, ridge=ridge, penalize_intercept=penalized and intercept
    )
    design = exact.with_intercept(X) if intercept else X
    truth = exact.solve(design, y, w, [ridge * penalized] * intercept + [ridge] * shape[1])
    assert exact.digits(fit.coef, truth.coef) >= 14
    assert 11 <= fit.digits <= exact.digits(fit.coef, truth.coef, np.nan_to_num(fit.std_error))


def test_ridge_on_raw_powers_of_timestamps():
    x, y = 1.7e9 + 1e4 * np.arange(40), DATA["y"].to_numpy()[:40]
    fit = lsqkit.fit("y ~ poly(x, 4, raw=True)", {"x": x, "y": y}, ridge=1e-3)
    truth = exact.solve(exact.powers(x, 4), y, ridge=[0] + [1e-3] * 4)
    close(fit.coef, truth.coef)
    close(fit.statistics()["rss"], float(sum(e * e for e in truth.residuals)))


@given(seeds, shapes, st.floats(-6, 6))
@settings(max_examples=15)
def test_added_rows_and_rescaling(seed, shape, log_factor):
    (X, y, _), a = problem(seed, shape), 10**log_factor
    fit = lsqkit.fit_arrays(X, y, False, ridge=4.0)
    close(
        fit.coef,
        lsqkit.fit_arrays(np.vstack([X, 2 * np.eye(shape[1])]), np.r_[y, np.zeros(shape[1])], False).coef,
    )
    scaled = lsqkit.fit_arrays(a * X, y, False, ridge=4.0 * a * a)
    close(scaled.coef, fit.coef / a)
    close(scaled.predict(a * X), fit.predict(X))


@given(seeds, st.sampled_from([0, 10]), st.booleans())
@settings(max_examples=15)
def test_the_wide_and_the_tall_route_agree(seed, decades, standardize):
    X, y, w = problem(seed, (9, 28), decades)
    wide = lsqkit.fit_arrays(X, y, weights=w, counts=np.full(9, 3), ridge=0.7, standardize=standardize)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lsqkit.solvers.choice.choose_solver", forced(Method.EXACT_SUMS))
        tall = lsqkit.fit_arrays(
            np.repeat(X, 3, 0), np.repeat(y, 3), weights=np.repeat(w, 3), ridge=0.7, standardize=standardize
        )
    assert "dual" in wide.solver and "dual" not in tall.solver
    close(wide.coef, tall.coef, 1e-8)
    close(wide.df_resid, tall.df_resid)
    close(
        wide.diagnostics(X, y, weights=w, counts=np.full(9, 3))["leverage"],
        tall.diagnostics(np.repeat(X, 3, 0), np.repeat(y, 3), weights=np.repeat(w, 3))["leverage"][::3],
        1e-8,
    )


def refitted_errors(X, y, w, ridge, groups):
    design, errors = exact.with_intercept(X), np.empty(len(y))
    for group in np.unique(groups):
        out, kept = np.flatnonzero(groups == group), np.flatnonzero(groups != group)
        beta = exact.solve([design[i] for i in kept], y[kept], w[kept], [0] + [ridge] * X.shape[1]).beta
        errors[out] = exact.floats(exact.matrix(y[out]) - exact.matrix([design[i] for i in out]) * beta)[:, 0]
    return errors


@given(seeds, st.sampled_from([(14, 5), (9, 8), (7, 12)]), st.sampled_from([0, 10]), st.floats(-3, 3))
@settings(max_examples=25)
def test_leave_one_out_equals_real_refits(seed, shape, decades, log_ridge):
    (X, y, w), ridge = problem(seed, shape, decades), 10**log_ridge
    errors = refitted_errors(X, y, w, ridge, np.arange(len(y)))
    row = lsqkit.ridge_path("y ~ .", as_table(X, y, w=w), [ridge], weights="w")
    fit = lsqkit.fit_arrays(X, y, weights=w, ridge=ridge)
    close(row["loo_mse"], np.mean(w * errors**2), 1e-8)
    close(fit.diagnostics(X, y, weights=w)["loo_residual"], errors, 1e-8)
    close(row.row(0)[5:], fit.coef, 1e-8)


@pytest.mark.parametrize("shape, groups", [((40, 3), 4), ((24, 6), 9), ((10, 14), 4)])
def test_clusters_are_held_out_whole(shape, groups, small_batches):
    X, y, w = problem(1, shape)
    ids = np.random.default_rng(1).integers(0, groups, len(y))
    path = lsqkit.ridge_path("y ~ .", as_table(X, y, w=w, id=ids), [1e-3, 5.0], weights="w", cluster="id")
    close(
        path["loo_mse"],
        [np.mean(w * refitted_errors(X, y, w, ridge, ids) ** 2) for ridge in (1e-3, 5.0)],
        1e-8,
    )


@pytest.mark.parametrize("rows, columns", [(60, 12), (10, 12), (700, 140), (90, 140)])
def test_df_gcv_errors_and_standardize(rows, columns):
    X, y, _ = problem(2, (rows, columns), 1)
    Z = np.c_[np.ones(rows), X]
    smoother = np.linalg.solve(Z.T @ Z + 3 * np.diag(np.r_[0, X.var(axis=0)]), Z.T)
    df, rss = np.trace(Z @ smoother), ((y - Z @ smoother @ y) ** 2).sum()
    for design in (X, sparse.csr_array(X)):
        fit = lsqkit.fit_arrays(design, y, ridge=3, standardize=True)
        close(fit.coef, smoother @ y, 1e-8)
        close(fit.df_resid, rows - df)
        close(fit.std_error, np.sqrt(rss / (rows - df) * (smoother**2).sum(axis=1)), 1e-8)
        close(fit.statistics()["r2"], 1 - rss / y.var() / rows)
    path = lsqkit.ridge_path("y ~ .", as_table(X, y), 3, standardize=True)
    loo = np.mean(((y - Z @ smoother @ y) / (1 - (Z @ smoother).diagonal())) ** 2)
    close(path["df", "gcv", "loo_mse"].row(0), [df, rows * rss / (rows - df) ** 2, loo])
    assert fit.coefficients()["t", "p", "conf_low", "conf_high"].null_count().row(0) == (columns + 1,) * 4


@pytest.mark.parametrize("rows", [80, 25])
def test_auto_finds_each_outputs_minimum_between_grid_points(rows):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((rows, 5)) @ rng.standard_normal((5, 30)) + 0.3 * rng.standard_normal((rows, 30))
    Y = X @ rng.standard_normal((30, 2)) + rng.standard_normal((rows, 2)) * [4, 12]
    Z = np.c_[np.ones(rows), X]

    def loo(log_ridge, y):
        hat = Z @ np.linalg.solve(Z.T @ Z + np.exp(log_ridge) * np.diag([0] + [1] * 30), Z.T)
        return np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2)

    for ridge, y in zip(lsqkit.fit_arrays(X, Y, ridge="auto").ridge, Y.T, strict=True):
        assert loo(np.log(ridge), y) <= min(loo(at, y) for at in np.linspace(-8, 12, 41))
        close(
            ridge,
            np.exp(optimize.minimize_scalar(loo, np.log(ridge) + np.array([-0.1, 0.1]), args=(y,)).x),
            0.01,
        )


@pytest.mark.filterwarnings("ignore:Extrapolating")
@pytest.mark.parametrize("rows, columns", [(300, 40), (300, 600)])
def test_prediction_intervals_cover(rows, columns):
    rng = np.random.default_rng(4)
    X, w = rng.standard_normal((rows + 2000, columns)), rng.uniform(0.5, 2, rows + 2000)
    Y = (
        X @ rng.standard_normal((columns, 5)) / columns**0.5
        + rng.standard_normal((len(X), 5)) / w[:, None] ** 0.5
    )
    found = lsqkit.fit_arrays(X[:rows], Y[:rows], weights=w[:rows], ridge="auto").intervals(
        X[rows:], weights=w[rows:]
    )
    new = pl.Series(Y[rows:].ravel())
    assert abs(((found["pred_low"] < new) & (new < found["pred_high"])).mean() - 0.95) < 0.02
    assert found["conf_low"].is_null().all()


@pytest.mark.parametrize("kind", ["dense", "mixed", "sparse", "sparse and mixed"])
def test_large_wide_designs(kind):
    rng = np.random.default_rng(5)
    X = rng.standard_normal((120, 8000)) * (rng.uniform(size=(120, 8000)) < 0.05)
    y, ridge = rng.standard_normal(120), 2.0
    if "mixed" in kind:
        X[:, 0] = 1e9 * rng.standard_normal(120)
    fit = lsqkit.fit_arrays(sparse.csr_array(X) if "sparse" in kind else X, y, ridge=ridge)
    # A column 1e9 times the others is as good as unpenalised, so both it and the intercept project out.
    free = np.c_[np.ones(120), X[:, : int("mixed" in kind)] / 1e9]
    rest, project = X[:, free.shape[1] - 1 :], np.eye(120) - free @ np.linalg.pinv(free)
    slopes = (
        rest.T
        @ project
        @ np.linalg.solve(project @ rest @ rest.T @ project + ridge * np.eye(120), project @ y)
    )
    close(fit.coef[free.shape[1] :], slopes, 1e-8, 1e-15)
    close(fit.predict(X), rest @ slopes + free @ np.linalg.pinv(free) @ (y - rest @ slopes), 1e-8)


def test_20_000_columns_need_no_square_matrix():
    X, y, _ = problem(6, (30, 20_000))
    data = pl.DataFrame(as_table(X, y))
    tracemalloc.start()
    fit = lsqkit.fit("y ~ .", data, ridge=10.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    centred = X - X.mean(axis=0)
    close(
        fit.coef[1:],
        centred.T @ np.linalg.solve(centred @ centred.T + 10 * np.eye(30), y - y.mean()),
        1e-8,
        1e-16,
    )
    assert peak < 200e6
    with pytest.raises(lsqkit.OptionError, match="old rows"):
        fit.update(data)


def test_the_intercept_is_free():
    assert lsqkit.fit("y ~ x", {"x": [1, 2, 3], "y": [101, 102, 103]}, ridge=2).coef.tolist() == [101, 0.5]


def test_one_penalty_for_each_output():
    fit = lsqkit.fit("y + y2 ~ x + g", DATA, ridge=[0, 5])
    close(fit.coef.T, [lsqkit.fit("y ~ x + g", DATA).coef, lsqkit.fit("y2 ~ x + g", DATA, ridge=5).coef])
    residuals = DATA["y", "y2"].to_numpy() - fit.predict(DATA)
    close(fit.residual_corr, np.corrcoef(residuals.T))


@pytest.mark.parametrize(
    "options, words",
    [
        ({"ridge": -1}, "not negative"),
        ({"ridge": np.nan}, "finite"),
        ({"lasso": np.inf}, "finite"),
        ({"ridge": [1, 2, 3]}, "3 values"),
        ({"ridge": "best"}, "auto"),
        ({"ridge": 1, "se": "hc3"}, "se="),
        ({"ridge": 1, "cluster": "id"}, "cluster="),
        ({"lasso": 1, "aliased": "min_norm"}, "aliased="),
        ({"lasso": 1, "ridge": "auto"}, "lasso="),
    ],
)
def test_bad_penalties(options, words):
    with pytest.raises(lsqkit.OptionError, match=words):
        lsqkit.fit("y + y2 ~ x", DATA, **options)


@pytest.mark.parametrize("request_", ["anova", "manova", "vif", "test"])
def test_a_penalised_fit_has_no_tests(request_):
    with pytest.raises(lsqkit.OptionError, match="biased"):
        getattr(lsqkit.fit("y ~ x", DATA, ridge=1), request_)()


@pytest.mark.parametrize("shape", [(30, 6), (6, 30)])
def test_a_constant_column_costs_no_digits(shape):
    X, y, w = problem(7, shape)
    X[:, 0], X[:, 3] = 0.0, 0.1
    fit = lsqkit.fit_arrays(X, y, weights=w, ridge=1.0)
    assert fit.coef[[1, 4]].tolist() == [0, 0] and fit.digits >= 14


def extreme_cell(size, seed=0):
    X, y, _ = problem(seed, (30, 3))
    X[0, 1] = size
    return X, y


def saturated(size):
    X, y, _ = problem(1, (10, 9))
    return X * size, y


def repeated_row(size):
    X, y, _ = problem(2, (8, 14))
    return X[[0, 0, *range(2, 8)]] * size, y


def extreme_row(size):
    X, y, _ = problem(3, (20, 6))
    X[0] = size
    return X, y


def lone_value(size, shape=(12, 4)):
    X, y, _ = problem(4, shape)
    X[:, 0] = size * np.eye(len(y))[2]
    return X, y


def lone_value_when_wide(size):
    return lone_value(size, (7, 12))


@pytest.mark.parametrize(
    "design", [lone_value, lone_value_when_wide, extreme_cell, saturated, repeated_row, extreme_row]
)
@pytest.mark.parametrize("size", [1e6, 1e9])
def test_leave_one_out_where_leverage_is_nearly_1(design, size):
    X, y = design(size)
    expected = np.mean(refitted_errors(X, y, np.ones(len(y)), 1.0, np.arange(len(y))) ** 2)
    close(lsqkit.ridge_path("y ~ .", as_table(X, y), [1.0])["loo_mse"], expected, 1e-8)
    close(lsqkit.compare("y ~ .", as_table(X, y), ridge=1.0)["loo_mse"], expected, 1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_auto_finds_a_narrow_dip(seed):
    X, y = extreme_cell(999, seed)
    data = as_table(X, y + X[:, 0])
    chosen = lsqkit.fit("y ~ .", data, ridge="auto").ridge
    errors = lsqkit.ridge_path("y ~ .", data, np.r_[chosen, np.logspace(-2, 9, 3000)])["loo_mse"]
    assert errors[0] <= errors.min() * 1.001


def test_the_note_on_useless_terms_counts_its_outputs():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((80, 3))
    noise = rng.standard_normal((80, 6))
    noise[:, 4:] -= np.c_[np.ones(80), X] @ np.linalg.lstsq(np.c_[np.ones(80), X], noise[:, 4:])[0]
    fit = lsqkit.fit_arrays(X, X @ np.ones((3, 6)) * (np.arange(6) < 4) + noise / 10, ridge="auto")
    assert noted(fit, "do not help to predict 2 of the 6 outputs (y4 and y5)")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ridge", [1.0, "auto"])
def test_a_wide_matrix_of_zeros_is_fitted_in_silence(ridge, capfd):
    y = np.arange(5.0)
    close(lsqkit.fit_arrays(np.zeros((5, 300)), y, ridge=ridge).coef, np.r_[2, np.zeros(300)])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("columns", [20, 120])
def test_columns_that_the_penalty_dwarfs_keep_their_digits(columns):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((500, columns)), rng.standard_normal(500)
    X[:, :3] *= 1e-20
    fit = lsqkit.fit_arrays(X, y, ridge=1.0)
    assert fit.digits >= 14
    close(fit.coef[1:4], X[:, :3].T @ fit.residuals(X, y), 1e-10)
