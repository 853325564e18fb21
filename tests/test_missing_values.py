"""is.na() and the like. A row is dropped only if a term's own value is missing, as in R."""

import datetime as dt

import numpy as np
import polars as pl
import pyreadstat
import pytest
from samples import close, noted, same_table, table

import lsqkit

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")
ROW = pl.int_range(120)
DATA = table().with_columns(
    pl.when(ROW % 5 > 0, ROW > 20).then("x"),
    pl.when(ROW % 7 > 0).then("g"),
    day=pl.when(ROW % 9 > 0).then(pl.lit(dt.date(2020, 1, 1)) + pl.duration(days=ROW)),
    t=ROW,
)
X, G = pl.col("x"), pl.col("g")
FILLED = "y ~ h + is.na(x) + ifelse(is.na(x), 0, x)"
BY_HAND = DATA.with_columns(gap=X.is_null(), filled=X.fill_null(0))


@pytest.mark.parametrize("rest", ["", "| id"])
@pytest.mark.parametrize(
    "term, by_hand",
    [
        ("is.na(x)", X.is_null()),
        ("I(!is.na(g))", G.is_not_null()),
        ("is.na(log(x) + z)", X.is_null()),
        ("is.na(day)", pl.col("day").is_null()),
        ("ifelse(is.na(x), 0, log(x))", X.log().fill_null(0)),
        ("ifelse(is.na(x), 0, scale(x))", ((X - X.mean()) / X.std()).fill_null(0)),
        ("ifelse(is.na(g), 'none', g)", G.fill_null("none")),
        ("ifelse(is.na(day), 0, day - 18000)", (pl.col("day").cast(int) - 18000).fill_null(0)),
        ("ifelse(z > 0, x, u)", pl.when(pl.col("z") > 0).then(X).otherwise("u")),
        ("ifelse(x > 3, z, u)", pl.when(X > 3).then("z").when(X <= 3).then("u")),
        ("I(is.na(x) | x > 3)", X.is_null() | (X > 3)),
        ("I(z > 0 & g == 'a')", (pl.col("z") > 0) & (G == "a")),
        ("is.na(lag(x))", X.shift().is_null()),
    ],
)
def test_a_term_is_its_column_made_by_hand(tmp_path, small_batches, term, by_hand, rest):
    data = DATA.with_columns(made=by_hand)
    lsqkit.fit(f"y ~ {term} {rest}", data, time="t").save(tmp_path / "m.json")
    fit, expected = lsqkit.load(tmp_path / "m.json"), lsqkit.fit(f"y ~ made {rest}", data)
    close(fit.coef, expected.coef)
    assert (fit.used(data) == expected.used(data)).all()
    used = expected.used(data)
    with pytest.warns(lsqkit.LsqkitWarning) if not used.all() else np.errstate():
        close(fit.predict(data), expected.predict(data))


def test_another_use_of_the_column_still_needs_it():
    assert lsqkit.fit("y ~ is.na(x) + x", DATA).n == lsqkit.fit("y ~ is.na(x)", DATA, weights="x").n == 80
    assert lsqkit.fit("y ~ is.na(g)", DATA, cluster="g").n == DATA["g"].count()
    assert noted(lsqkit.fit("y ~ is.na(x) + g", DATA), "missing value, in g (18).")
    assert (
        lsqkit.compare(["y ~ z", "y ~ is.na(x)", "y ~ cut(u, c(0, 0.5, 1))"], DATA)["n"].to_list()
        == [(DATA["u"] > 0).sum()] * 3
    )
    assert lsqkit.compare(["y ~ x", "y ~ is.na(x)"], DATA)["n"].to_list() == [80, 80]


def test_formulas_side_by_side_have_the_same_rows():
    formulas, n = ["y ~ z", "y ~ is.na(x)", "y ~ cut(u, c(0, 0.5, 1))"], (DATA["u"] > 0).sum()
    found = lsqkit.compare(formulas, DATA, test=DATA.filter(pl.col("u") > 0))
    close(found["test_mse"], found["train_mse"])
    # Least squares with p terms on n rows has the mean variance σ² p / n.
    close(lsqkit.bias_variance(formulas, DATA, truth="z", sigma=1.0)["variance"], [2 / n] * 3)
    close(lsqkit.bias_variance("y ~ is.na(x) + z", DATA, truth="x", sigma=1.0)["variance"], [2 / 80])
    noisy = lsqkit.bias_variance("y ~ is.na(x) + z", DATA, truth="z", sigma="x")
    close(noisy["noise"], [(DATA["x"] ** 2).mean()])


def test_in_options():
    assert lsqkit.fit("y ~ z", DATA, subset="!is.na(x)").n == 80
    assert lsqkit.fit("y ~ z", DATA, subset="is.na(g) | g == 'a'").n == len(
        DATA.filter(G.fill_null("a") == "a")
    )
    expected = lsqkit.fit("y ~ z", DATA, weights=DATA["x"].fill_null(1))
    close(lsqkit.fit("y ~ z", DATA, weights="ifelse(is.na(x), 1, x)").coef, expected.coef)


def test_one_new_row_without_the_value():
    fit = lsqkit.fit(FILLED + " + ifelse(is.na(g), 'a', g)", DATA)
    close(fit.predict({"h": "p", "x": [None], "g": [None]}), [fit.coef[0] + fit.coef[2]])


def test_slopes_and_means_are_of_the_rows_that_have_the_value(tmp_path, small_batches):
    lsqkit.fit(FILLED, DATA[:70]).save(tmp_path / "m.json")
    expected = lsqkit.fit("y ~ h + gap + filled", BY_HAND)
    at = {"gap": False, "filled": DATA["x"].mean()}
    in_groups = lsqkit.fit_by(FILLED, DATA.with_columns(one=1), "one")[1]
    for fit in lsqkit.fit(FILLED, DATA), lsqkit.load(tmp_path / "m.json").update(DATA[70:]), in_groups:
        close(fit.slopes("x", DATA)["estimate"], expected.coef[-1:])
        same_table(fit.means("h"), expected.means("h", at=at))
        with pytest.warns(lsqkit.LsqkitWarning, match="Extrapolating"):
            fit.predict({"h": "p", "x": 9.0})


def test_in_windows_and_plots():
    found, expected = lsqkit.rolling(FILLED, DATA, 60), lsqkit.rolling("y ~ h + gap + filled", BY_HAND, 60)
    close(found["forecast"], expected["forecast"])
    for formula in FILLED, "y ~ is.na(x) + ifelse(is.na(x), 0, x)":
        assert lsqkit.fit(formula, DATA).plot(DATA).axes


def test_a_labelled_column(tmp_path):
    path, data = str(tmp_path / "d.dta"), DATA.select("y", c=pl.when(ROW % 4 > 0).then("c"))
    pyreadstat.write_dta(data.to_pandas(), path, variable_value_labels={"c": dict(enumerate("abcd"))})
    formula = "y ~ is.na(c) + ifelse(is.na(c), 0, c)"
    fit = lsqkit.fit(formula, path)
    close(fit.coef, lsqkit.fit(formula, data).coef)
    close(fit.predict(data), fit.predict(path))
    assert fit.n == lsqkit.fit("y ~ ifelse(is.na(c), 'none', c)", path).n == 120
