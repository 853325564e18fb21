"""Each way of solving a ridge, and both sides of each switch between them, against rational arithmetic."""

import pickle
from itertools import product

import exact
import numpy as np
import polars as pl
import pytest
from samples import close, noted
from scipy import sparse

import lsqkit
from lsqkit import limits
from lsqkit.options.values import Auto
from lsqkit.solvers.choice import Method

CONDITIONS = [1, 1e3, 1e7, 1e14]
SHAPES = {
    "exact sums": (30, 7),
    "rounded sums": (30, 8),
    "many penalties": (30, 7),
    "dual": (8, 13),
    "dual, many penalties": (8, 13),
    "sparse dual": (8, 13),
    "sparse sums": (40, 12),
    "iterated": (40, 12),
    "iterated, wide": (10, 16),
}


@pytest.fixture(params=SHAPES)
def way(request, force, monkeypatch):
    """Small problems take the solvers of large ones."""
    name = request.param
    if name == "rounded sums":
        force(Method.FLOAT64_SUMS)
    if name == "sparse dual":
        monkeypatch.setattr(limits, "HELD_BYTES", 0)
    if "iterated" in name:
        iterate(monkeypatch)
    return name


def iterate(monkeypatch):
    monkeypatch.setattr(limits, "COLUMNS", 8)
    monkeypatch.setattr(limits, "WIDE_ROWS", 8)
    monkeypatch.setattr("lsqkit.passes.sums.check_width.__defaults__", (8,))


def fitted(way, X, y, ridge, *arguments, **options):
    """The fit, with the coefficients and standard errors of the output y."""
    if "many" in way:
        y, ridge = np.outer(y, [1, 2, 3, 4, 5]), ridge * np.array([1, 3, 30, 1e3, 0.5])
    design = sparse.csr_array(X) if "sparse" in way or "iterated" in way else X
    fit = lsqkit.fit_arrays(design, y, *arguments, ridge=ridge, **options)
    return fit, *(np.reshape(each, (len(each), -1))[:, 0] for each in (fit.coef, fit.std_error))


def true_digits(coef, truth, errors):
    return exact.digits(coef, truth.coef, np.maximum(np.nan_to_num(errors), 1e-320))


def drawn(way, seed, condition=1):
    rng, (n, p) = np.random.default_rng(seed), SHAPES[way]
    X = exact.conditioned(rng, n, p, condition) if n > p else exact.conditioned(rng, p, n, condition).T
    return X, X @ rng.standard_normal(p) + 0.1 * rng.standard_normal(n) + 3, rng.uniform(0.2, 5, n)


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("ridge", [1e-1, 1e-7, 1e-15])
def test_digits_are_kept_and_never_overstated(way, condition, ridge):
    X, y, w = drawn(way, 0, condition)
    try:
        fit, coef, errors = fitted(way, X, y, ridge, weights=w)
    except lsqkit.SolveError:
        assert "iterated" in way and ridge < 1e-10
        return
    truth = exact.solve(exact.with_intercept(X), y, w, [0] + [ridge] * X.shape[1])
    assert fit.digits <= true_digits(coef, truth, errors)
    assert fit.digits >= (15 if ridge > 1e-10 else 6 if "iterated" in way else 10)
    rss = sum(weight * e * e for weight, e in zip(truth.weights, truth.residuals, strict=True))
    close(fit.statistics()["rss"][0], float(rss), 1e-9)


@pytest.mark.parametrize("intercept, penalized", [(True, False), (True, True), (False, False)])
@pytest.mark.parametrize("standardize", [False, True])
def test_penalty_factors_and_free_terms(way, intercept, penalized, standardize):
    X, y, w = drawn(way, 1, 10)
    X = X * np.geomspace(0.1, 30, X.shape[1]) + np.resize([0, 20, 0], X.shape[1])
    factors = np.r_[2, 0, 0.3, 1, 0, np.ones(X.shape[1] - 5)]
    options = {"penalize_intercept": penalized, "standardize": standardize, "penalty_factor": factors}
    fit, coef, errors = fitted(way, X, y, 0.3, intercept, weights=w, **options)

    penalties = [exact.rational(0.3) * exact.rational(factor) for factor in factors]
    if standardize:
        shares = exact.matrix(w).transpose() / sum(map(exact.rational, w))
        squares = exact.matrix([[exact.rational(x) ** 2 for x in row] for row in X])
        moments = zip((shares * squares).entries(), (shares * exact.matrix(X)).entries(), strict=True)
        penalties = [
            each * (square - mean**2) for each, (square, mean) in zip(penalties, moments, strict=True)
        ]
    design = exact.with_intercept(X) if intercept else X
    truth = exact.solve(design, y, w, [0.3 * penalized] * intercept + penalties)
    assert (12 if "iterated" in way else 14) <= fit.digits <= true_digits(coef, truth, errors)
    if "iterated" not in way:
        smoother = exact.floats(truth.inverse * truth.weighted.transpose())
        df_resid = len(y) - float(sum(truth.hat))
        close(np.ravel(fit.df_resid)[0], df_resid, 1e-9)
        close(errors, fit.statistics()["sigma"][0] * np.sqrt((smoother**2 / w).sum(axis=1)), 1e-8)


def test_free_terms_must_be_independent(way):
    X, y, _ = drawn(way, 2)
    X[:, 4] = 2 * X[:, 1] + 1
    with pytest.raises(lsqkit.OptionError, match="x4 without a penalty"):
        fitted(way, X, y, 1.0, penalty_factor={"x1": 0, "x4": 0})


@pytest.mark.parametrize(
    "x_unit, y_unit, ridge",
    [
        (1, 1e200, 1),
        (1, 1e-200, 1),
        (1e-100, 1e-20, 1e200),
        (1e-100, 1, 1e250),
        (1e-170, 1, 1),
        (1e100, 1, 1e200),
    ],
)
def test_extreme_units_and_coefficients_that_underflow(way, x_unit, y_unit, ridge):
    X, y, _ = drawn(way, 3)
    fit, coef, errors = fitted(way, X * x_unit, y * y_unit, ridge)
    truth = exact.solve(exact.with_intercept(X * x_unit), y * y_unit, ridge=[0] + [ridge] * X.shape[1])
    if x_unit * y_unit / ridge > 1e-290:
        assert 14 <= fit.digits <= true_digits(coef, truth, errors)
    else:
        assert fit.digits <= 4 and noted(fit, "vouches for only")


def test_offsets_constant_columns_and_a_constant_output(way):
    X, y, _ = drawn(way, 4)
    X[:, 0], X[:, 2], X[:, 3] = 0.0, 0.1, X[:, 3] + 1e5
    fit, coef, errors = fitted(way, X, y + 1e9, 0.5)
    truth = exact.solve(exact.with_intercept(X), y + 1e9, ridge=[0] + [0.5] * X.shape[1])
    assert 14 <= fit.digits <= true_digits(coef, truth, errors)
    fit, coef, _ = fitted(way, X, np.full(len(y), 7.0), 0.5)
    assert coef.tolist() == [7] + [0] * X.shape[1] and fit.digits == 15


def _outsized_row(X):
    X[2] *= 1e9


def _dependent_large_columns(X):
    X[:, 1:3] *= 1e7
    X[:, 3], X[:, 4] = X[:, 1], X[:, 1] + X[:, 2]


def _timestamps(X):
    X[:, 2] += 1.7e9


def _lone_value(X):
    X[1:, 2] = 0


def _graded_columns(X):
    X *= np.geomspace(1e-8, 1e8, X.shape[1])


@pytest.mark.parametrize(
    "spoil", [_outsized_row, _dependent_large_columns, _timestamps, _lone_value, _graded_columns]
)
def test_awkward_designs(way, spoil):
    X, y, _ = drawn(way, 11)
    spoil(X)
    if way == "sparse dual" and spoil is _outsized_row:
        with pytest.raises(lsqkit.SolveError, match="rows differ too much"):
            fitted(way, X, y, 0.05)
        return
    fit, coef, errors = fitted(way, X, y, 0.05)
    truth = exact.solve(exact.with_intercept(X), y, ridge=[0] + [0.05] * X.shape[1])
    assert fit.digits <= true_digits(coef, truth, errors)
    if "iterated" not in way:
        assert fit.digits >= 10
        close(np.ravel(fit.df_resid)[0], len(y) - float(sum(truth.hat)), 0, 1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_an_outsized_cell_costs_the_dual_no_digits(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((7, 13)), rng.standard_normal(7)
    X[3, 1] = 1e10
    fit, truth = (
        lsqkit.fit_arrays(X, y, ridge=1e-4),
        exact.solve(exact.with_intercept(X), y, ridge=[0] + [1e-4] * 13),
    )
    assert 15 <= fit.digits <= exact.digits(fit.coef, truth.coef, fit.std_error)


def test_the_least_norm_of_a_wide_fit_is_that_of_raw_powers():
    rng = np.random.default_rng(12)
    data = dict(zip("abcdey", rng.standard_normal((6, 5)), strict=True)) | {"x": rng.uniform(100, 101, 5)}
    fit = lsqkit.fit("y ~ poly(x, 2, raw=True) + a + b + c + d + e", data, aliased="min_norm")
    design = np.column_stack([data["x"], data["x"] ** 2, *(data[name] for name in "abcde")])
    close(
        fit.coef[1:],
        np.linalg.pinv(design - design.mean(axis=0), 1e-10) @ (data["y"] - data["y"].mean()),
        1e-8,
    )


@pytest.mark.parametrize("standardize", [False, True])
def test_saving_and_updating(way, standardize, tmp_path):
    X, y, _ = drawn(way, 5, 10)
    fit = fitted(way, X, y, 0.01, standardize=standardize)[0]
    fit.save(tmp_path / "model.json")
    for again in lsqkit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert again.intervals(X).equals(fit.intervals(X)) and str(again) == str(fit)
        assert again.coefficients().equals(fit.coefficients()) and again.statistics().equals(fit.statistics())
    if "dual" in way or "iterated" in way:
        return
    Y = np.outer(y, [1, 2, 3, 4, 5]) if "many" in way else y
    updated = fitted(way, X[:-6], y[:-6], 0.01, standardize=standardize)[0].update(X[-6:], Y[-6:])
    assert 11 <= updated.digits <= exact.digits(updated.coef, fit.coef, fit.std_error) + 0.5
    close(updated.std_error, fit.std_error)
    close(updated.intervals(X)["pred_low"], fit.intervals(X)["pred_low"])


def test_many_penalties_give_what_each_gives_alone():
    X, _, w = drawn("exact sums", 6, 1e3)
    Y, ridges = np.random.default_rng(6).standard_normal((len(X), 6)), np.geomspace(1e-6, 10, 6)
    fit = lsqkit.fit_arrays(X, Y, weights=w, ridge=ridges)
    for k, ridge in enumerate(ridges):
        alone, own = lsqkit.fit_arrays(X, Y[:, k], weights=w, ridge=ridge), pl.col("output") == f"y{k}"
        close(fit.coef_cov[k], alone.coef_cov)
        close(fit.intervals(X, weights=w).filter(own)["pred_low"], alone.intervals(X, weights=w)["pred_low"])
        found = fit.diagnostics(X, Y, weights=w).filter(own)["leverage", "loo_residual"]
        close(found, alone.diagnostics(X, Y[:, k], weights=w)["leverage", "loo_residual"])
    residuals = (Y - fit.predict(X)) * w[:, None] ** 0.5
    close(fit.residual_corr, np.corrcoef(np.vstack([residuals, -residuals]).T))


@pytest.mark.parametrize("seed", range(4))
def test_penalties_far_apart_on_mixed_units_need_no_factor_each(seed, monkeypatch):
    monkeypatch.delattr("lsqkit.solvers.ridge_moments.solve")
    rng, ridges = np.random.default_rng(seed), np.geomspace(1e-8, 1e19, 6)
    X, Y = rng.standard_normal((30, 7)) * 10 ** rng.uniform(-4, 6, 7), rng.standard_normal((30, 6))
    fit = lsqkit.fit_arrays(X, Y, ridge=ridges)
    for k, ridge in enumerate(ridges):
        truth = exact.solve(exact.with_intercept(X), Y[:, k], ridge=[0] + [ridge] * 7)
        assert fit.digits == 15 == exact.digits(fit.coef[:, k], truth.coef)


@pytest.mark.parametrize("shape", [(400, 30), (60, 200), (35, 30)])
@pytest.mark.parametrize("candidates", [None, np.geomspace(1e-2, 1e6, 20)])
def test_each_of_many_outputs_gets_the_penalty_that_it_gets_alone(shape, candidates):
    rng = np.random.default_rng(7)
    X = rng.standard_normal(shape) + rng.standard_normal((shape[0], 2)) @ rng.standard_normal((2, shape[1]))
    Y = X @ (rng.standard_normal((shape[1], 60)) * np.geomspace(1e-3, 10, 60))
    Y += rng.standard_t(2, Y.shape)
    alone = [lsqkit.fit_arrays(X, y, ridge=Auto(candidates)).ridge for y in Y.T[::3]]
    close(lsqkit.fit_arrays(X, Y, ridge=Auto(candidates)).ridge[::3], alone)


@pytest.mark.parametrize("seed", [132, 0, 1, 2])
def test_a_path_needs_no_sound_unpenalised_fit(seed):
    x = np.random.default_rng(seed).uniform(0, 1, 25)
    data, formula = {"x": x, "y": np.sin(2 * np.pi * x)}, "y ~ rbf(x, df=24)"
    fit = lsqkit.fit(formula, data, ridge=1)
    loo_mse = (fit.diagnostics(data)["loo_residual"] ** 2).mean()
    for ridges in [1], [1e-8, 1]:
        row = lsqkit.ridge_path(formula, data, ridges).row(-1)
        close(row[2:5], [25 - fit.df_resid, loo_mse, 25 * fit.statistics()["rss"][0] / fit.df_resid**2], 1e-8)
        close(row[5:], fit.coef, 1e-8)
    fits = [lsqkit.fit(formula, data, ridge=ridge) for ridge in ("auto", 1e-9, 1e-6, 1e-3, 1)]
    errors = [(fit.diagnostics(data)["loo_residual"] ** 2).mean() for fit in fits]
    assert errors[0] <= min(errors) * 1.0001


@pytest.mark.parametrize("shape", [(30, 7), (8, 19)])
def test_paths_with_free_terms(shape):
    rng = np.random.default_rng(8)
    X, y, form = (
        rng.standard_normal(shape),
        rng.standard_normal(shape[0]),
        {"penalty_factor": {"x2": 0, "x3": 4}},
    )
    data = {f"x{k}": column for k, column in enumerate(X.T)} | {"y": y}
    row, design = lsqkit.ridge_path("y ~ .", data, [2.0], **form), exact.with_intercept(X)
    truth = exact.solve(design, y, ridge=[0, 2, 2, 0, 8] + [2] * (shape[1] - 4))
    close(row.row(0)[5:], truth.coef)
    errors = [float(e / (1 - h)) for e, h in zip(truth.residuals, truth.hat, strict=True)]
    close(row["loo_mse"], np.mean(np.square(errors)))
    close(lsqkit.compare("y ~ .", data, ridge=2.0, **form)["loo_mse"], row["loo_mse"])


def test_a_factor_past_the_limit_in_a_later_batch(monkeypatch, small_batches):
    rng = np.random.default_rng(9)
    data = {"g": np.repeat(np.arange(30), 10), "x": rng.standard_normal(300), "y": rng.standard_normal(300)}
    expected = lsqkit.fit("y ~ C(g) + x", data, ridge=2, counts=np.full(300, 2))
    iterate(monkeypatch)
    fit = lsqkit.fit("y ~ C(g) + x", data, ridge=2, counts=np.full(300, 2))
    assert fit.rank is None
    close(fit.coef, expected.coef, 1e-15)


def test_a_sparse_fit_tells_what_a_dense_one_does():
    rng = np.random.default_rng(13)
    X, y = sparse.random_array((3000, 1200), density=0.003, format="csr", rng=rng), rng.standard_normal(3000)
    fit, expected = lsqkit.fit_arrays(X, y, ridge=20), lsqkit.fit_arrays(X.toarray(), y, ridge=20)
    X.data[:] = 0
    close(fit.coef, expected.coef, 1e-15)
    close(fit.std_error, expected.std_error)
    assert y.tobytes() not in pickle.dumps(fit)


def test_a_wide_sparse_fit_tells_what_a_dense_one_does(tmp_path):
    rng = np.random.default_rng(15)
    X, y = sparse.random_array((800, 5300), density=0.002, format="csr", rng=rng), rng.standard_normal(800)
    fit, expected = lsqkit.fit_arrays(X, y, ridge=20), lsqkit.fit_arrays(X.toarray(), y, ridge=20)
    assert fit.digits == 15 and fit.notes == expected.notes
    close(fit.std_error, expected.std_error)
    close(fit.diagnostics(X, y)["leverage"], expected.diagnostics(X, y)["leverage"])
    fit.save(tmp_path / "fit")
    for each in fit, lsqkit.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        close(each.coef, expected.coef, 1e-15)
        close(each.statistics()["rank", "df_resid"], expected.statistics()["rank", "df_resid"])
        close(each.intervals(X[:3])["pred_low"], expected.intervals(X[:3])["pred_low"])


def test_folds_choose_a_penalty_where_there_can_be_no_path(monkeypatch):
    from sklearn import linear_model

    from lsqkit.sklearn import RidgeCV

    X, y, _ = drawn("iterated", 14)
    expected = linear_model.RidgeCV([1e-3, 0.1, 10], cv=3).fit(X, y)
    iterate(monkeypatch)
    found = RidgeCV([1e-3, 0.1, 10], cv=3).fit(sparse.csr_array(X), y)
    assert found.fit_.rank is None
    close(
        [found.alpha_, found.best_score_, *found.coef_],
        [expected.alpha_, expected.best_score_, *expected.coef_],
    )


def test_what_cannot_exist_at_a_million_columns_is_null_or_refused():
    rng = np.random.default_rng(10)
    X = sparse.random_array((10_001, 100_000), density=3e-5, format="csr", rng=rng)
    y = rng.standard_normal(10_001)
    fit = lsqkit.fit_arrays(X, y, ridge=1.0)
    residuals = y - fit.predict(X)
    close(X.T @ residuals, fit.coef[1:], 0, 1e-14)
    assert fit.digits == 15 and np.isnan(fit.std_error).all() and noted(fit, "no standard errors")
    assert fit.statistics()["rank", "df_resid", "sigma", "aic"].null_count().row(0) == (1,) * 4
    close(fit.statistics()["r2"], 1 - residuals.var() / y.var())
    assert fit.intervals(X[:3])["pred_low"].is_null().all()
    with pytest.raises(lsqkit.LimitError, match='ridge="auto"'):
        lsqkit.fit_arrays(X, y, ridge="auto")
    with pytest.raises(lsqkit.OptionError, match="covariance"):
        _ = fit.coef_cov


@pytest.mark.parametrize("columns", [70, 140])
def test_many_outputs_agree_with_each_alone(columns):
    rng = np.random.default_rng(columns)
    units = 10 ** rng.uniform(-8, 8, columns)
    X = rng.standard_normal((100, columns)) * units
    Y = rng.standard_normal((100, 200)) * 10 ** rng.uniform(-20, 20, 200)
    options = {"ridge": 3.0, "standardize": True, "weights": rng.uniform(0.1, 10, 100)}
    together = lsqkit.fit_arrays(X, Y, **options)
    assert together.digits >= 14
    for k in 0, 77, 199:
        alone = lsqkit.fit_arrays(X, Y[:, k], **options)
        np.testing.assert_allclose(together.coef[:, k], alone.coef, rtol=1e-14)


def unit_errors(truth, weights=1.0):
    return np.sqrt((exact.floats(truth.inverse * truth.weighted.transpose()) ** 2 / weights).sum(axis=1))


def _tiny_columns(X):
    X[:, 1:3] *= [1e-4, 1e-5]


def _vanishing_column(X):
    X[:, 1] *= 1e-30


def _nearly_a_multiple(X):
    X[:, 1] = 0.01 * X[:, 2] + 1e-9 * X[:, 1]
    X[:, 2] *= 1e4


@pytest.mark.parametrize(
    "way, spoil",
    [
        *product(["exact sums", "rounded sums", "many penalties"], [_tiny_columns, _vanishing_column]),
        *product(["exact sums", "rounded sums"], [_nearly_a_multiple]),
    ],
    indirect=["way"],
)
def test_a_column_that_the_penalty_dwarfs_keeps_its_standard_error(way, spoil):
    X, y, _ = drawn(way, 16)
    spoil(X)
    fit, _, errors = fitted(way, X, y, 100.0)
    truth = exact.solve(exact.with_intercept(X), y, ridge=[0] + [100] * X.shape[1])
    close(errors, fit.statistics()["sigma"][0] * unit_errors(truth), 1e-9)


def _with_a_total(X, whole):
    X[:, :3] *= 1e7
    X[:, :3] = X[:, :3].round() if whole else X[:, :3]
    X[:, 3] = X[:, :3].sum(axis=1)


@pytest.mark.parametrize("way", [name for name in SHAPES if "iterated" not in name], indirect=True)
@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("ridge", [1e-4, 1.0])
def test_large_columns_and_their_total_keep_their_standard_errors(way, whole, ridge):
    X, y, w = drawn(way, 20)
    _with_a_total(X, whole)
    fit, _, errors = fitted(way, X, y, ridge, weights=w)
    truth = exact.solve(exact.with_intercept(X), y, w, [0] + [ridge] * X.shape[1])
    close(errors, fit.statistics()["sigma"][0] * unit_errors(truth, w), 1e-9)


def test_the_sums_alone_give_the_covariance_of_an_exact_total():
    X, y, _ = drawn("exact sums", 21)
    _with_a_total(X, whole=True)
    fit = lsqkit.fit_arrays(X[:20], y[:20], ridge=1e-4).update(X[20:], y[20:])
    truth = exact.solve(exact.with_intercept(X), y, ridge=[0] + [1e-4] * X.shape[1])
    smoother, sigma = truth.inverse * truth.weighted.transpose(), fit.statistics()["sigma"][0]
    close(fit.std_error, sigma * unit_errors(truth), 1e-9)
    close(fit.coef_cov, sigma**2 * exact.floats(smoother * smoother.transpose()), 1e-9)


def test_a_covariance_that_the_sums_cannot_tell_is_null():
    X, y, _ = drawn("exact sums", 21)
    _with_a_total(X, whole=False)
    unknown = np.isnan(lsqkit.fit_arrays(X, y, ridge=1e-4).coef_cov.diagonal())
    assert np.flatnonzero(unknown).tolist() == [1, 2, 3, 4]


def test_an_update_gives_no_standard_error_that_the_old_sums_cannot_tell(tmp_path):
    X, y, _ = drawn("exact sums", 21)
    _with_a_total(X, whole=False)
    fit = lsqkit.fit_arrays(X[:20], y[:20], ridge=1e-4).update(X[20:25], y[20:25])
    fit.save(tmp_path / "model.json")
    fit = lsqkit.load(tmp_path / "model.json").update(X[25:], y[25:])
    truth = exact.solve(exact.with_intercept(X), y, ridge=[0] + [1e-4] * X.shape[1])
    known = np.isfinite(fit.std_error)
    assert np.flatnonzero(~known).tolist() == [1, 2, 3, 4]
    close(fit.std_error[known], fit.statistics()["sigma"][0] * unit_errors(truth)[known], 1e-9)
    assert "standard errors are unknown" in " ".join(fit.notes)
    assert np.isnan(fit.coef_cov[1]).all()


def test_an_update_sees_a_rounded_total_among_its_new_rows_and_levels():
    X, y, _ = drawn("exact sums", 21)
    _with_a_total(X[:20], whole=True)
    _with_a_total(X[20:], whole=False)
    groups = np.array(["a", "c"] * 10 + ["b", "c"] * 5)
    table = pl.from_numpy(X, orient="row").with_columns(g=groups, y=y)
    fit = lsqkit.fit("y ~ .", table[:20], ridge=1e-4).update(table[20:])
    levels = [name[2] for name in fit.terms if name.startswith("g[")]
    design = exact.with_intercept(np.c_[X, groups[:, None] == levels])
    truth = exact.solve(design, y, ridge=[0] + [1e-4] * (len(fit.coef) - 1))
    close(fit.std_error, fit.statistics()["sigma"][0] * unit_errors(truth), 1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_digits_allow_for_a_column_beyond_extended_precision(seed):
    rng = np.random.default_rng(seed)
    X, y = 1e-30 * rng.standard_normal((6, 14)), rng.standard_normal(6)
    X[:, 2] = 0.1
    for ridge in 1e-36, 1e-39, 1e-42:
        try:
            fit = lsqkit.fit_arrays(X, y, False, ridge=ridge)
        except lsqkit.SolveError:
            # Whether the last is beyond reach depends on the rounding in BLAS.
            assert ridge == 1e-42
            continue
        truth = exact.solve(X, y, ridge=[ridge] * 14)
        assert fit.digits <= max(true_digits(fit.coef, truth, fit.std_error), 0)


def test_a_tiny_penalty_leaves_no_exact_zeros_beside_a_penalised_term():
    X, y = 1e-30 * np.random.default_rng(0).standard_normal((30, 4)), np.full(30, 2.5)
    fit = lsqkit.fit_arrays(X, y, ridge=1e-56, penalize_intercept=True)
    truth = exact.solve(exact.with_intercept(X), y, ridge=[1e-56] * 5)
    assert fit.digits <= max(true_digits(fit.coef, truth, fit.std_error), 0)


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("outputs", [3, 4])
@pytest.mark.parametrize("alike", [True, False])
def test_several_outputs_of_wide_rows(condition, outputs, alike):
    X, _, w = drawn("dual", 17, condition)
    X[:, 3], X[:, 5] = 0.5, X[:, 5] + 1e4
    Y = np.random.default_rng(17).standard_normal((len(X), outputs)) * 1e20 ** np.arange(outputs) + 5
    ridges = np.full(outputs, 1e-3) if alike else np.geomspace(1e-4, 1, outputs)
    fit = lsqkit.fit_arrays(X, Y, weights=w, ridge=ridges)
    for k, ridge in enumerate(ridges):
        truth = exact.solve(exact.with_intercept(X), Y[:, k], w, [0] + [ridge] * X.shape[1])
        assert 14 <= fit.digits <= true_digits(fit.coef[:, k], truth, fit.std_error[:, k])


@pytest.mark.parametrize("way", ["dual"], indirect=True)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "size, kind", [(1e2, "Cholesky"), (1e5, "CholeskyQR2"), (1e6, "CholeskyQR2"), (1e8, "SVD")]
)
def test_either_side_of_the_switches_to_a_second_factor_and_an_svd(way, intercept, size, kind):
    X, y, w = drawn(way, 22)
    X[:, :2] *= size
    fit = lsqkit.fit_arrays(X, y, intercept, weights=w, ridge=0.5)
    truth = exact.solve(exact.with_intercept(X) if intercept else X, y, w, [0] * intercept + [0.5] * 13)
    assert fit.solver == f"dual {kind}, refined"
    assert fit.digits == 15 == true_digits(fit.coef, truth, fit.std_error)
    assert fit.rank == len(X)
    close(fit.std_error, fit.statistics()["sigma"][0] * unit_errors(truth, w), 1e-9)
    close(fit.statistics()["df_resid"][0], len(X) - float(sum(truth.hat)), 1e-9)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 3), (9, 25), (130, 301)])
def test_wide_standard_errors_in_any_layout(shape, order):
    rng = np.random.default_rng(19)
    X = np.asarray(rng.standard_normal(shape) * 10 ** rng.uniform(-1, 1, shape[1]), order=order)
    fit = lsqkit.fit_arrays(X, rng.standard_normal(shape[0]), False, ridge=3.0)
    smoother = np.linalg.solve(X @ X.T + 3 * np.eye(len(X)), X)
    close(fit.std_error, fit.statistics()["sigma"][0] * np.linalg.norm(smoother, axis=0), 1e-11)
    assert fit.rank == shape[0]


@pytest.mark.parametrize("size", [1, 1e3])
def test_repeated_rows_lower_the_rank_of_a_large_wide_fit(size):
    X = np.random.default_rng(20).standard_normal((120, 200)) * size
    X[7] = X[3]
    assert lsqkit.fit_arrays(X, X[:, 0], ridge=50.0).rank == 119


def test_long_sums_of_a_repeated_value_keep_the_standard_errors(force):
    force(Method.FLOAT64_SUMS)
    rng, n = np.random.default_rng(21), 200_000
    levels = rng.integers(0, 3, n)
    X = sparse.csr_array((np.full(n, 0.1), levels, np.arange(n + 1)))
    fit = lsqkit.fit_arrays(X, levels + rng.standard_normal(n), ridge=0.01)
    counts = np.bincount(levels).astype(float)
    truth = exact.solve(exact.with_intercept(0.1 * np.eye(3)), np.zeros(3), counts, [0] + [0.01] * 3)
    close(fit.std_error, fit.statistics()["sigma"][0] * unit_errors(truth, counts), 1e-10)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("size", [1e-18, 1e4, 1e6, 3e6])
def test_groups_and_windows_keep_the_standard_errors_of_parts_and_their_total(size):
    rng = np.random.default_rng(23)
    X, y = rng.standard_normal((30, 5)) * [size, size, size, 0, 1], rng.standard_normal(30)
    X[:, 3] = X[:, :3].sum(axis=1)
    table = pl.from_numpy(X, list("abcde"), orient="row").with_columns(y=y, g=0)
    truth = exact.solve(exact.with_intercept(X), y, ridge=[0] + [1] * 5)
    expected = unit_errors(truth) * float(sum(e * e for e in truth.residuals) / (30 - sum(truth.hat))) ** 0.5
    formula = "y ~ a + b + c + d + e"
    close(lsqkit.fit_by(formula, table, by="g", ridge=1.0).coefficients()["std_error"], expected, 1e-9)
    window = lsqkit.rolling(formula, table, window=30, ridge=1.0)["std_error"][29]
    close(list(window.values()), expected, 1e-9)


@pytest.mark.parametrize("shape", [(8, 13), (9, 8)])
def test_a_fit_through_nearly_every_row_keeps_its_degrees_of_freedom(shape):
    rng = np.random.default_rng(24)
    X, y = 1e7 * rng.standard_normal(shape), rng.standard_normal(shape[0])
    fit, truth = (
        lsqkit.fit_arrays(X, y, ridge=1),
        exact.solve(exact.with_intercept(X), y, ridge=[0] + [1] * shape[1]),
    )
    close(fit.df_resid, float(len(y) - sum(truth.hat)), 1e-9)
    assert noted(fit, "understate")


@pytest.mark.parametrize("condition, size", [(1e2, 1), (1e4, 1), (1e5, 1), (1e8, 1), (1e2, 1e3), (1e4, 1e5)])
def test_a_wide_path_keeps_its_held_out_errors_on_smooth_columns(condition, size):
    """One row is `size` times the others, which gives it a leverage near 1."""
    X, y, _ = drawn("dual", 3, condition)
    X[0] *= size
    ridge, design = 0.1 / condition**2, exact.with_intercept(X)
    truth = exact.solve(design, y, None, [0] + [ridge] * X.shape[1])
    held_out = [float(e / (1 - h)) for e, h in zip(truth.residuals, truth.hat, strict=True)]
    path = lsqkit.ridge_path(X, y, ridges=[ridge, 1.0])
    close(path["loo_mse"][0], np.mean(np.square(held_out)), 1e-9)
