"""Bounds and linear constraints, against rational arithmetic and SciPy."""

import exact
import numpy as np
import polars as pl
import pytest
from exact_lasso import normal_equations
from flint import fmpq_mat
from samples import close, noted, same_fit, same_table, table
from scipy.optimize import nnls
from test_lasso_accuracy import KINDS, scaled_problem

import lsqkit


def spelled(row, symbol, target):
    return " + ".join(f"({weight})*x{k}" for k, weight in enumerate(row)) + f" {symbol} {target}"


def minimum(gram, cross, rows, targets, equalities, guess):
    """Subject to rows @ β ≥ targets. The guess says which are active, and the rest proves it right."""
    tight = np.abs(rows @ guess - targets) <= 1e-14 * (np.abs(rows) @ np.abs(guess))
    tight[:equalities] = True
    p, places = gram.nrows(), np.flatnonzero(tight)
    sides = exact.matrix(rows).tolist()
    system = [[*row, *(-sides[k][j] for k in places)] for j, row in enumerate(gram.tolist())]
    system += [sides[k] + [0] * len(places) for k in places]
    found = fmpq_mat(system).solve(exact.matrix([*cross.entries(), *targets[places]])).entries()
    assert all(multiplier >= 0 for multiplier in found[p + equalities :])
    assert all(
        gap >= 0 for gap in (exact.matrix(rows) * exact.matrix(found[:p]) - exact.matrix(targets)).entries()
    )
    return exact.floats(exact.matrix(found[:p]))[:, 0]


def check(X, y, weights, equalities, inequalities, lower=None, intercept=True):
    """Each constraint is a row of weights and then its target."""
    p, both = X.shape[1], np.array([*equalities, *inequalities], float).reshape(-1, X.shape[1] + 1)
    texts = [spelled(row[:-1], "=" if k < len(equalities) else ">=", row[-1]) for k, row in enumerate(both)]
    bounds = None if lower is None else (lower, None)
    fit = lsqkit.fit_arrays(X, y, intercept, weights=weights, constraints=texts, bounds=bounds)
    if lower is not None:
        both = np.vstack([both, np.column_stack([np.eye(p), np.full(p, lower)])])
    rows = np.pad(both[:, :-1], ((0, 0), (int(intercept), 0)))
    problem = normal_equations(exact.with_intercept(X) if intercept else X, y, weights)
    expected = minimum(*problem, rows, both[:, -1], len(equalities), fit.coef)
    floor = np.fmax(fit.std_error, 1e-300)
    assert exact.digits(fit.coef, expected, floor) >= fit.digits
    return fit


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("decades", [0, 4, 8, 12])
def test_the_optimality_conditions_hold_exactly(kind, decades):
    rng = np.random.default_rng([KINDS.index(kind), decades])
    X, y, weights = scaled_problem(rng, kind, 10.0**decades, (30, 5))
    # These all hold where every coefficient is 1.
    rows = rng.integers(-9, 10, (8, 5))
    tight, loose = (np.column_stack([rows, rows.sum(axis=1) - gap]) for gap in (0, rng.uniform(1, 2, 8)))
    for constraints in ([], [], 0), (tight[:2], []), ([[1] * 6], [], 0), (tight[:1], loose[1:], -1):
        try:
            fit = check(X, y, weights, *constraints, intercept=rng.uniform() < 0.7)
        except lsqkit.SolveError:
            assert decades > 8
        else:
            assert fit.digits >= 11 or decades > 4


@pytest.mark.parametrize("shape", [(40, 8), (8, 20)])
def test_non_negative_outputs_agree_with_scipy(shape):
    rng = np.random.default_rng(0)
    X, Y = rng.uniform(size=shape), rng.uniform(-1, 3, (shape[0], 30))
    fit = lsqkit.fit_arrays(X, Y, False, bounds=(0, None))
    close(fit.coef.T, [nnls(X, y)[0] for y in Y.T], 1e-9, 1e-13)
    residuals = Y - fit.predict(X)
    close(fit.residual_corr, (unit := residuals / np.linalg.norm(residuals, axis=0)).T @ unit, 1e-9)
    assert np.isfinite(fit.predict(np.median(X, axis=0, keepdims=True))).all()


@pytest.mark.parametrize("shape, noise", [((40, 6), 0.3), ((6, 25), 1), ((6, 25), 0), ((40, 6), 0)])
def test_shares_that_add_up_to_one(shape, noise):
    rng = np.random.default_rng(1)
    X, shares = rng.uniform(size=shape), rng.dirichlet(np.ones(shape[1]), 12).T
    shares[:, 0] = np.arange(shape[1]) == 2
    Y, total = X @ shares + noise * rng.standard_normal((shape[0], 12)), spelled([1] * shape[1], "=", 1)
    fit = lsqkit.fit_arrays(X, Y, False, bounds=(0, 1), constraints=total)
    assert (fit.coef >= 0).all()
    close(fit.coef.sum(axis=0), 1, 1e-15)
    # No share could grow at another's cost and do better.
    pull = X.T @ (Y - X @ fit.coef)
    close((pull - pull.max(axis=0))[fit.coef > 0], 0, atol=1e-13)


@pytest.mark.parametrize("errors", [{}, {"se": "hc3"}, {"cluster": "id"}, {"weights": "w", "counts": "c"}])
def test_an_equality_gives_the_inference_of_the_substituted_model(errors, small_batches, tmp_path):
    data = table()
    lsqkit.fit("y ~ x + z + u + g", data, constraints=["x + 2*z = 1"], **errors).save(tmp_path / "fit.json")
    fit = lsqkit.load(tmp_path / "fit.json")
    plain = lsqkit.fit("y ~ I(z - 2*x) + u + g + offset(x)", data, **errors)
    numbers = pl.exclude("term")
    same_table(
        fit.coefficients().filter(pl.col("term") != "x").select(numbers), plain.coefficients().select(numbers)
    )
    close([fit.coef[1], fit.std_error[1]], [1 - 2 * plain.coef[1], 2 * plain.std_error[1]])
    assert fit.df_resid == plain.df_resid and fit.notes == plain.notes
    same_table(fit.intervals(data[:9]), plain.intervals(data[:9]))
    same_table(fit.diagnostics(data).fill_nan(None), plain.diagnostics(data).fill_nan(None))
    same_table(fit.test("x = 2", "u = 0"), plain.test("I(z - 2*x) = -0.5", "u = 0"))
    same_table(fit.means("g"), plain.means("g"))


def test_equalities_can_settle_what_the_data_cannot():
    data = table().to_dummies("g")
    fit = lsqkit.fit("y ~ g_a + g_b + g_c", data, constraints="g_a + g_b + g_c = 0")
    means = table().group_by("g").agg(pl.col("y").mean()).sort("g")["y"].to_numpy()
    close(fit.coef, [means.mean(), *(means - means.mean())])
    assert not fit.notes and np.isfinite(fit.predict(data)).all()
    twins = lsqkit.fit("y ~ z + x + I(x/3 * 3)", data, constraints="x + I(x/3 * 3) = 1")
    assert noted(twins, "aliased")


def test_a_line_through_a_point_and_a_fixed_term():
    data = table()
    fit = lsqkit.fit("y ~ x + z", data, constraints=["Intercept + 3*x = 7", "z = -1"])
    plain = lsqkit.fit("I(y - 7 + z) ~ 0 + I(x - 3)", data)
    close([*fit.coef[1:], *fit.std_error[1:]], [*plain.coef, -1, *plain.std_error, 0])
    assert fit.coefficients()["t"].is_null().to_list() == [False, False, True]
    assert list(lsqkit.fit("y ~ x", data, constraints="Intercept = x = 2").coef) == [2, 2]
    with pytest.raises(lsqkit.OptionError, match="already decide"):
        fit.test("Intercept = 1", "x = 2")
    with pytest.raises(lsqkit.OptionError, match="equalities"):
        fit.anova()


@pytest.mark.parametrize("errors", [{}, {"se": "hc1"}])
def test_inference_is_null_only_while_an_inequality_is_active(errors, tmp_path):
    data = table()
    free = lsqkit.fit("y2 ~ x + z", data, **errors)
    same_fit(lsqkit.fit("y2 ~ x + z", data, bounds={"z": (0, 5)}, constraints="z >= x", **errors), free)
    lsqkit.fit("cbind(y, y2) ~ x + z", data, bounds={"z": (0, None)}, **errors).save(tmp_path / "fit.json")
    fit = lsqkit.load(tmp_path / "fit.json")
    assert noted(fit, "z ≥ 0", "(y)") and "z ≥ 0" in fit.summary()
    close(fit.coef[:, 0], [*lsqkit.fit("y ~ x", data).coef, 0])
    assert fit.coefficients()[:3].null_count().row(0) == (0, 0, 0, 3, 3, 3, 3, 3)
    same_table(fit.coefficients()[3:], free.coefficients())
    assert fit.intervals(data[:1]).null_count().row(0) == (0, 0, 1, 1, 1, 1, 1)
    with pytest.raises(lsqkit.OptionError, match="active"):
        fit.test("x = 0")


@pytest.mark.parametrize(
    "options",
    [{"bounds": (0, None)}, {"constraints": ["x = 2*u", "z >= u"]}, {"bounds": (-0.5, 1), "ridge": 3}],
)
def test_an_update_is_the_fit_of_all_the_rows(options):
    data, formula = table().sort("g"), "cbind(y, y3) ~ x + z + u + g"
    same_fit(
        lsqkit.fit(formula, data[:60], **options).update(data[60:]), lsqkit.fit(formula, data, **options)
    )


@pytest.mark.parametrize(
    "options, words",
    [
        (
            {"constraints": ["x + z = 1", "u = 0", "2*x + 2*z = 3"]},
            r"meet 'x \+ z = 1' and '2\*x \+ 2\*z = 3'",
        ),
        ({"constraints": ["x >= z + 1", "z >= u", "u >= x"]}, "contradict each other"),
        ({"constraints": "x + z = -1", "bounds": (0, None)}, r"meet x ≥ 0, z ≥ 0 and 'x \+ z = -1'"),
        ({"constraints": "2 <= x <= 1"}, "contradicts itself"),
        ({"constraints": "x > 0"}, "<= or >="),
        ({"constraints": "x*z = 1"}, "linear"),
        ({"constraints": "x - x = 1"}, "involve a term"),
        ({"constraints": "x = 1", "lasso": 1}, "cannot be used with lasso"),
        ({"bounds": (1, 0)}, "cannot be met"),
        ({"bounds": 0}, "lower and an upper"),
        ({"bounds": {"zz": (0, 1)}}, "no term"),
        ({"bounds": (0, 1), "ridge": 1, "se": "hc1"}, "cannot be used with ridge"),
        ({"penalty_factor": {"x": 0}}, "no meaning without"),
        ({"penalty_factor": {"x": -1}, "lasso": 1}, "not negative"),
    ],
)
def test_refusals_name_their_cause(options, words):
    with pytest.raises(lsqkit.LsqkitError, match=words):
        lsqkit.fit("y ~ x + z + u", table(), **options)


@pytest.mark.parametrize("symbols", [("=", "=", "="), (">=", ">=", "<=")])
def test_decimals_that_add_up_as_written_do_not_contradict(symbols):
    texts = ["x {} 0.1", "z {} 0.2", "x + z {} 0.3"]
    fit = lsqkit.fit("y ~ x + z", table(), constraints=list(map(str.format, texts, symbols)))
    close(fit.coef[1:], [0.1, 0.2], 1e-15)


def test_ridge_within_bounds_is_ridge_on_the_terms_that_are_left():
    data = table()
    fit = lsqkit.fit("y ~ x + z + g", data, bounds={"z": (0, None), "g": (-9, 9)}, ridge=5, standardize=True)
    plain = lsqkit.fit("y ~ x + g", data, ridge=5, standardize=True)
    close([*np.delete(fit.coef, 2), fit.df_resid], [*plain.coef, plain.df_resid])
    chosen = lsqkit.fit("y ~ x + z + g", data, bounds=(0, None), ridge="auto")
    close(chosen.coef, lsqkit.fit("y ~ x + z + g", data, bounds=(0, None), ridge=chosen.ridge).coef)
    assert (
        chosen.statistics()["cv_mse"][0] < 1.1 * lsqkit.fit("y ~ x + g", data).statistics()["sigma"][0] ** 2
    )


def test_an_outsized_row_does_not_make_terms_look_aliased():
    rng = np.random.default_rng(3)
    X = np.vstack([rng.standard_normal((40, 3)), 2.0**31 * np.array([3, 1, 2])]).astype(np.float32)
    fit = lsqkit.fit_arrays(X, X.astype(float) @ [0.25, 0.75, 2], constraints="x0 + x1 = 1")
    close(fit.coef[1:], [0.25, 0.75, 2], 1e-14)


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_extreme_units_change_nothing(unit):
    X, y = table()["x", "z", "u"].to_numpy(), table()["y"].to_numpy()
    fits = [
        lsqkit.fit_arrays(X * k, y, bounds=(0, None), constraints=f"x0 + x1 = {1 / k}") for k in (1, unit)
    ]
    close(fits[1].coef * [1, unit, unit, unit], fits[0].coef)


@pytest.mark.parametrize("options", [{"bounds": {"z": (0, None)}}, {"constraints": "x + z = 1"}])
def test_absorbed_factors_are_as_their_dummies(options):
    absorbed, plain = (lsqkit.fit(f"y ~ x + z + u {sign} g", table(), **options) for sign in "|+")
    close([absorbed.coef, absorbed.std_error], [plain.coef[1:4], plain.std_error[1:4]])
    assert absorbed.digits > 13


@pytest.mark.parametrize("columns", [6, 11, 30])
def test_only_free_terms_take_degrees_of_freedom(columns, tmp_path):
    rng = np.random.default_rng(columns)
    X, y = rng.uniform(size=(12, columns)), rng.standard_normal((12, 2)) * 5
    X[:, -1] = X[:, 0]
    fitted = lsqkit.fit_arrays(X, y, bounds=(0, None))
    fitted.save(tmp_path / "fit.json")
    free = [1 + np.linalg.matrix_rank(X * (coef > 0)) for coef in fitted.coef[1:].T]
    for fit in fitted, lsqkit.load(tmp_path / "fit.json"):
        found = fit.statistics()
        assert found["df_resid"].to_list() == [12 - count for count in free]
        close(found["sigma"] ** 2, found["rss"] / found["df_resid"])
        assert noted(fit, "passes through") == (12 in free)


def test_active_inequalities_count_as_equalities_do():
    data, rules = table(), ["x + z <= 0", "2*x + 2*z <= 0", "u >= -9", "x - u = 1"]
    assert lsqkit.fit("y ~ x + z + u", data, constraints=rules).df_resid == 118
