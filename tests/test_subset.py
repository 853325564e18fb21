"""subset= gives the answer of the chosen rows, from every call that takes a formula."""

import numpy as np
import polars as pl
import pytest
from samples import close, noted, same_fit, same_table, table

import lsqkit

DATA = table()
CONDITION = "id > 2 & g != 'b'"
CHOSEN = DATA.select((pl.col("id") > 2) & (pl.col("g") != "b")).to_series()
ROWS = DATA.filter(CHOSEN)


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ .", {}),
        ("y + y2 ~ ns(x, 3) + g + C(id)", {"weights": "1 / x", "counts": "c"}),
        ("y ~ x + h", {"cluster": "id"}),
        ("y ~ x | id + h", {"cluster": ["id", "k"]}),
        ("y ~ x + z", {"bounds": (0, None)}),
        ("y ~ h | x ~ y3", {}),
        ("y ~ x + h", {"loss": "huber"}),
        ("y ~ x + h", {"correlation": "ar1"}),
        ("y ~ x + h", {"prior_sd": "auto"}),
        ("y ~ x + h", {"se": "hac"}),
        ("y ~ x + z + g", {"ridge": "auto"}),
        ("y ~ x + z + g", {"lasso": "auto"}),
    ],
)
def test_a_fit_is_that_of_the_chosen_rows(formula, options, tmp_path):
    DATA[:50].write_csv(tmp_path / "a.csv")
    DATA[50:].write_csv(tmp_path / "b.csv")
    expected = lsqkit.fit(formula, ROWS, **options)
    same_fit(lsqkit.fit(formula, tmp_path / "*.csv", subset=CONDITION, **options), expected, 1e-6)
    same_fit(lsqkit.fit(formula, DATA, subset=CHOSEN, **options), expected, 1e-6)


@pytest.mark.parametrize(
    "call, options",
    [
        (lsqkit.compare, {}),
        (lsqkit.ridge_path, {"ridges": [1]}),
        (lsqkit.lasso_path, {"lassos": [1]}),
        (lsqkit.bias_variance, {"truth": "x^2", "sigma": 1}),
    ],
)
def test_the_other_calls(call, options):
    same_table(call("y ~ x + g", DATA, subset=CONDITION, **options), call("y ~ x + g", ROWS, **options))


def test_a_covariance_between_rows_is_given_for_all_of_them():
    V = np.diag(DATA["w"]) + 0.1
    expected = lsqkit.fit("y ~ x", ROWS, row_cov=V[np.ix_(CHOSEN, CHOSEN)])
    same_fit(lsqkit.fit("y ~ x", DATA, row_cov=V, subset=CONDITION), expected)


def test_arrays():
    X, y = DATA["x", "z"].to_numpy(), DATA["y"].to_numpy()
    same_fit(lsqkit.fit_arrays(X, y, subset=CHOSEN), lsqkit.fit_arrays(X[CHOSEN], y[CHOSEN]))
    with pytest.raises(lsqkit.OptionError, match="takes an array"):
        lsqkit.fit_arrays(X, y, subset="x0 > 1")


def test_the_fit_remembers_its_condition(tmp_path):
    lsqkit.fit("y ~ x", DATA[:60], subset=CONDITION).save(tmp_path / "m.json")
    fit, expected = lsqkit.load(tmp_path / "m.json").update(DATA[60:]), lsqkit.fit("y ~ x", ROWS)
    same_fit(fit, expected)
    assert noted(fit, f"{120 - len(ROWS)} rows of 120", CONDITION)
    found = fit.diagnostics(DATA)
    same_table(found.filter(CHOSEN), expected.diagnostics(ROWS))
    assert found.filter(~CHOSEN)["residual"].is_null().all()
    close(fit.predict({"x": [2.0]}), fit.coef @ [1, 2])


@pytest.mark.parametrize(
    "condition, rows",
    [
        ("a > 1", [2, 3, 4]),
        ("!(a > 1)", [0, 5]),
        ("a > 1 | g == 'p'", [0, 1, 2, 3, 4]),
        ("!(a > 1 & g == 'q')", [0, 1, 3, 5]),
        ("!(g %in% c('p'))", [2, 4, 5]),
        ("log(a) < 1", [0, 2]),
        ("flag", [1, 2]),
    ],
)
def test_missing_values_are_as_in_r(condition, rows):
    data = {
        "a": [1, None, 2, 3, 4, -1],
        "g": ["p", "p", "q", "p", None, "q"],
        "flag": [False, True, True, None, False, False],
        "y": 2.0 ** np.arange(6),
    }
    fit = lsqkit.fit("y ~ 1", data, subset=condition)
    close(fit.coef * fit.n, data["y"][rows].sum())


def test_rows_that_are_left_out_are_not_checked():
    data = {"x": [1, 2, np.inf, 0, 3], "y": [1, 3, 0, 0, 2], "w": [1, 1, 1, -99, 1]}
    assert lsqkit.fit("y ~ log(x)", data, weights="w", subset="x < Inf & w > 0").n == 3


def test_a_lag_reaches_rows_that_are_left_out():
    data = DATA.with_row_index("t")
    fit = lsqkit.fit("y ~ lag(x)", data, time="t", subset="t >= 100")
    close(fit.coef, lsqkit.fit("y ~ x", data.with_columns(pl.col("x").shift())[100:]).coef)


@pytest.mark.parametrize(
    "subset, message",
    [
        ("x > 9", "holds in none"),
        ("x", "not true or false"),
        ("idd > 2", "Did you mean 'id'"),
        ("g > 2", "holds text"),
        ("", "subset="),
        ("1 > 0", "must name a column"),
        ("scale(x) > 0", "other rows"),
        (np.arange(120), "True or False"),
    ],
)
def test_refusals(subset, message):
    with pytest.raises(lsqkit.LsqkitError, match=message):
        lsqkit.fit("y ~ x", DATA, subset=subset)


@pytest.mark.filterwarnings("ignore:Left out")
def test_groups_and_windows():
    found = lsqkit.fit_by("y ~ x", DATA, "h", subset=CONDITION)
    same_table(found.coefficients(), lsqkit.fit_by("y ~ x", ROWS, "h").coefficients())
    rolled = lsqkit.rolling("y ~ x", DATA, None, subset=CONDITION).filter(CHOSEN)
    same_table(rolled.select("n", "r2"), lsqkit.rolling("y ~ x", ROWS, None).select("n", "r2"))
