"""The questions work on every kind of fit that has a covariance."""

import numpy as np
import polars as pl
import pytest
from samples import close, same_table, table

import lsqkit

DATA = table().with_row_index("t")
# The rows of the design for the means of g, in y ~ g + h + x.
MEANS = np.array([[1, g == "b", g == "c", 0.5, DATA["x"].mean()] for g in "abc"])


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ g + h + x", {"se": "hac", "time": "t"}),
        ("y ~ g + h + x", {"cluster": ["id", "t"]}),
        ("y ~ g + h + x", {"sigma": "w"}),
        ("y ~ g + h + x", {"constraints": "g[b] + x = 3"}),
        ("y ~ g + h + x", {"bounds": {"x": (0, None)}}),
        ("y ~ g + h | x ~ y3 + k", {"se": "hc1"}),
        ("y ~ g + h + x", {"loss": "huber"}),
        ("y ~ g + h + x", {"correlation": "ar1", "time": "t"}),
        ("y ~ g + h + x", {"row_cov": np.eye(120) + 0.1}),
        ("y ~ g + h + x", {"prior_sd": 0.5}),
    ],
)
def test_each_answer_follows_from_the_coefficients_and_their_covariance(formula, options):
    fit = lsqkit.fit(formula, DATA, **options)
    b = fit.coef
    ratio = np.array([[0, 1 / b[4], 0, 0, -b[1] / b[4] ** 2]])
    for found, weights, values in [
        (fit.means("g"), MEANS, MEANS @ b),
        (fit.pairwise("g"), MEANS[[0, 0, 1]] - MEANS[[1, 2, 2]], [-b[1], -b[2], b[1] - b[2]]),
        (fit.slopes(["g", "x"], DATA), np.eye(5)[[1, 2, 4]], b[[1, 2, 4]]),
        (fit.estimate("g[b] / x"), ratio, [b[1] / b[4]]),
    ]:
        close(found["estimate"], values)
        close(found["std_error"], np.sqrt(np.diag(weights @ fit.coef_cov @ weights.T)))
    close(fit.estimate("x")["p", "conf_low"], fit.coefficients()[4]["p", "conf_low"])
    if not options.keys() & {"constraints", "prior_sd"}:
        close(fit.anova(3)["f"][0], b[1:3] @ np.linalg.solve(fit.coef_cov[1:3, 1:3], b[1:3]) / 2)
    close(fit.residuals(DATA), DATA["y"] - fit.predict(DATA), atol=1e-14)
    assert f"{b[4]:.3f}" in str(lsqkit.table([fit]))


def test_an_active_bound_leaves_no_errors():
    fit = lsqkit.fit("y ~ g + h + x", DATA, bounds={"x": (None, 1)})
    with pytest.warns(lsqkit.LsqkitWarning, match="cannot give the standard error"):
        means = fit.means("g")
    close(means["estimate"], MEANS @ fit.coef)
    assert means["conf_low"].null_count() == 3


def test_a_value_that_the_constraints_fix_is_not_tested():
    found = lsqkit.fit("y ~ g + x", DATA, constraints="g[b] = g[c]").pairwise("g")
    assert found.row(2)[2:] == (pytest.approx(0), 0, None, None, None, None)


@pytest.mark.parametrize("terms", ["g * h + x + I(x^2)", "g * x + offset(z)"])
def test_absorbed_factors_answer_as_their_dummies_do(terms):
    absorbed, dummies = (lsqkit.fit(f"y ~ {terms} {rest}", DATA) for rest in ("| id + k", "+ C(id) + k"))
    same_table(absorbed.pairwise("g"), dummies.pairwise("g"), 1e-8)
    same_table(absorbed.slopes(["x", "g"], DATA), dummies.slopes(["x", "g"], DATA), 1e-8)
    same_table(absorbed.anova(3), dummies.anova(3).filter(~pl.col("term").is_in(["C(id)", "k"])), 1e-8)
    same_table(absorbed.score(DATA), dummies.score(DATA), 1e-8)
    with pytest.warns(lsqkit.LsqkitWarning, match="cannot give the standard error"):
        close(absorbed.means("g")["estimate"], dummies.means("g")["estimate"], 1e-8)


def test_nested_fits_and_a_table_with_absorbed_factors():
    small, large = (lsqkit.fit(f"y ~ {terms} | id", DATA) for terms in ("x", "x + g"))
    close(lsqkit.anova([small, large])["f"][1], large.test("g")["f"][0])
    rows = [row.split() for row in str(lsqkit.table([lsqkit.fit("y ~ x", DATA), large])).splitlines()]
    assert ["id", "absorbed", "no", "yes"] in rows


def test_what_is_absorbed_cannot_be_asked_about():
    fit = lsqkit.fit("y ~ g + x:z | k[x]", DATA)
    for ask in (lambda: fit.means("k"), lambda: fit.slopes("x", DATA)):
        with pytest.raises(lsqkit.OptionError, match="absorbed"):
            ask()
    with pytest.warns(lsqkit.LsqkitWarning, match="cannot determine"):
        assert fit.means("g")["estimate"].null_count() == 3


def test_a_lag_is_a_predictor():
    fit = lsqkit.fit("y ~ g + lag(x) + I(lag(x)^2)", DATA, time="t")
    with pytest.warns(lsqkit.LsqkitWarning, match="1 row"):
        found = fit.slopes("lag(x)", DATA)
    close(found["estimate"], fit.coef[3] + 2 * fit.coef[4] * DATA["x"][:-1].mean())
    close(fit.means("g", at={"lag(x)": 2})["estimate"][0], fit.coef @ [1, 0, 0, 2, 4])


def test_absorbed_factors_are_tested_as_their_dummies_are():
    absorbed = [lsqkit.fit(f"y ~ {terms}", DATA) for terms in ("x", "x | id", "x + z | id + k")]
    dummies = [lsqkit.fit(f"y ~ {terms}", DATA) for terms in ("x", "x + C(id)", "x + z + C(id) + k")]
    same_table(lsqkit.anova(*absorbed).drop("model"), lsqkit.anova(dummies).drop("model"))
    for other in lsqkit.fit("y ~ z | id", DATA), lsqkit.fit("y ~ x | id", table(seed=1)):
        with pytest.raises(lsqkit.OptionError, match="cannot compare"):
            lsqkit.anova([absorbed[0], other])
