"""Weights as expressions, inverse prediction, lack of fit and detection limits."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

import lsqkit
from lsqkit import LsqkitWarning

_RNG = np.random.default_rng(0)
X = np.repeat([1.0, 2, 5, 10, 20, 50, 100], 3)
Y = 0.3 + 2 * X - 0.001 * X**2 + 0.04 * X * _RNG.normal(size=21)
STANDARDS = pl.DataFrame({"x": X, "y": Y, "g": ["a", "b", "c"] * 7})
# The worked example of DIN 32645: carbon in water, in mg/l, and the peak's area.
DIN = {"x": np.arange(1, 11) * 0.05, "y": [3060, 3522, 3707, 4280, 5058, 5510, 5703, 6205, 7156, 7178]}


def fieller(peer, y, variance):
    """Where (y − a − b x)² = t² (variance + Var(a + b x))."""
    (a, b), cov, t2 = peer.params, peer.cov_params(), stats.t.ppf(0.975, peer.df_resid) ** 2
    powers = [
        b**2 - t2 * cov[1, 1],
        -2 * (b * (y - a) + t2 * cov[0, 1]),
        (y - a) ** 2 - t2 * (variance + cov[0, 0]),
    ]
    return np.sort(np.roots(powers))


@pytest.mark.parametrize(
    "text, weights",
    [("1/x^2", X**-2), ("1 / Y", 1 / Y), ("ifelse(g == 'a', pi, 1)", np.tile([np.pi, 1, 1], 7))],
)
def test_weights_as_an_expression(text, weights, tmp_path):
    STANDARDS.write_csv(tmp_path / "s.csv")
    lsqkit.fit("y ~ . - g", tmp_path / "s.csv", weights=text).save(tmp_path / "m.json")
    fit, peer = lsqkit.load(tmp_path / "m.json"), sm.WLS(Y, sm.add_constant(X), weights).fit()
    assert_allclose([fit.coef, fit.std_error], [peer.params, peer.bse])
    assert f"weights from {text}" in fit.summary(width=200)
    expected = peer.get_prediction(sm.add_constant(X), weights=weights).conf_int(obs=True)
    assert_allclose(fit.intervals(STANDARDS).select("pred_low", "pred_high"), expected)
    first = lsqkit.fit("y ~ x", STANDARDS.head(9), weights=text)
    assert_allclose(first.update(STANDARDS.tail(12)).coef, peer.params)


def test_sigma_as_an_expression_of_a_factor_with_a_missing_value():
    data = STANDARDS.with_columns(x=pl.when(pl.int_range(21) > 0).then("x"))
    fit, sigma = lsqkit.fit("y ~ 0 + C(x)", data, sigma="0.1 + 0.02*x"), 0.1 + 0.02 * X[::3]
    assert_allclose(fit.std_error, sigma / np.sqrt([2, *[3] * 6]))


def test_a_column_wins_and_is_not_later_taken_for_an_expression():
    fit = lsqkit.fit("y ~ x", STANDARDS.with_columns(pl.lit(3.0).alias("1/x")), weights="1/x")
    assert_allclose(fit.coef, np.polyfit(X, Y, 1)[::-1])
    with pytest.raises(lsqkit.OptionError, match="need their own"):
        fit.invert(10.0)


@pytest.mark.parametrize(
    "text, words",
    [
        ("1/(x - 1)", "undefined or infinite at row 0"),
        ("x - 2", "not negative, but is -1 at row 0"),
        ("1/z^2", "no column 'z'"),
        ("my weights", "no column 'my weights'"),
        ("scale(x)", "other rows"),
    ],
)
def test_bad_expressions(text, words):
    with pytest.raises(lsqkit.LsqkitError, match=f"(?s)weights=.*{words}"):
        lsqkit.fit("y ~ x", STANDARDS, weights=text)


@pytest.mark.parametrize("new", [{}, {"w": [np.nan, 1.0]}])
def test_limits_for_the_mean_need_no_weight(new):
    fit = lsqkit.fit("y ~ x", STANDARDS.with_columns(w=X**-2), weights="w")
    with pytest.warns(LsqkitWarning, match="prediction limits are null"):
        found = fit.intervals({"x": [3.0, 4.0], **new})
    expected = sm.WLS(Y, sm.add_constant(X), X**-2).fit().get_prediction([[1, 3], [1, 4]], weights=1)
    assert_allclose(found.select("conf_low", "conf_high"), expected.conf_int())
    assert found["pred_low"].is_null().to_list() == [True, not new]


@pytest.mark.parametrize("replicates", [1, 3])
@pytest.mark.parametrize("sign", [1, -1])
def test_invert_takes_the_weight_at_the_x_that_it_finds(replicates, sign):
    fit = lsqkit.fit("y ~ x", {"x": X, "y": sign * Y}, weights="1/x^2")
    peer = sm.WLS(sign * Y, sm.add_constant(X), X**-2).fit()
    for y, x, *limits in fit.invert(sign * np.array([3.0, 40, 180]), replicates=replicates).rows():
        assert_allclose(x, (y - peer.params[0]) / peer.params[1], rtol=1e-12)
        assert_allclose(limits, fieller(peer, y, peer.scale * x**2 / replicates), rtol=1e-10)


def test_invert_with_each_readings_own_weight_after_arrays():
    fit, peer = lsqkit.fit_arrays(X, Y, weights=X**-2), sm.WLS(Y, sm.add_constant(X), X**-2).fit()
    found = fit.invert([20.0, 30.0], weights=[0.1, 0.2], replicates=[1, 2])
    expected = [fieller(peer, 20, peer.scale / 0.1), fieller(peer, 30, peer.scale / 0.4)]
    assert_allclose(found.select("conf_low", "conf_high"), expected)


def test_readings_without_one_answer_get_null_rows_and_one_warning():
    x = np.linspace(-1, 3, 30)
    fit = lsqkit.fit("y ~ x + x^2", {"x": x, "y": x**2 + 0.01 * np.sin(40 * x)})
    with pytest.warns(LsqkitWarning, match="null for 3 readings") as caught:
        found = fit.invert([4.0, -5.0, np.nan, 0.5])
    assert len(caught) == 1 and found.null_count().row(0) == (1, 3, 3, 3)
    assert_allclose(found["x"][0], np.roots(fit.coef[::-1] - [0, 0, 4]).max())


@pytest.mark.parametrize("formula, inverse", [("y ~ I(1/x)", np.reciprocal), ("y ~ log(x)", np.exp)])
def test_roots_between_the_data_and_a_pole(formula, inverse):
    y = (1 / X if "/" in formula else np.log(X)) + 1e-3 * np.sin(np.arange(21))
    fit, reading = lsqkit.fit(formula, {"x": X, "y": y}), 50.0 if "/" in formula else -9.0
    with pytest.warns(LsqkitWarning, match="Extrapolating"):
        assert_allclose(fit.invert(reading)["x"], inverse((reading - fit.coef[0]) / fit.coef[1]))


def test_a_slope_lost_in_the_noise_has_no_limits():
    data = {"x": [1, 2, 3, 4, 5], "y": [1.0, 3, 0, 2, 2]}
    assert lsqkit.fit("y ~ x", data).invert(1.6).row(0)[2:] == (-np.inf, np.inf)


def test_the_limits_of_din_32645():
    """The standard gives 0.07, 0.14 and 0.21, and its test data 0.0698 and 0.212."""
    found = lsqkit.fit("y ~ x", DIN).detection_limits(alpha=0.01, beta=0.01)
    assert found.columns == ["output", "decision", "detection", "quantification"]
    assert_allclose(found.row(0)[1:3], [0.0698, 2 * 0.0698], atol=5e-5)
    assert round(found["quantification"][0], 3) == 0.212
    falling = lsqkit.fit("y + I(-y) ~ x", DIN).detection_limits(0.01, 0.01)
    assert_allclose(falling.drop("output"), [found.row(0)[1:]] * 2)


@pytest.mark.parametrize("floor", [0, 2])
def test_detection_limits_where_the_noise_grows(floor, recwarn):
    peer = sm.WLS(Y, sm.add_constant(X), (floor + X) ** -2).fit()
    slope, cov, t = peer.params[1], peer.cov_params(), stats.t(19).isf

    def sd(x, at):
        return np.sqrt(peer.scale * (floor + x) ** 2 / 2 + [1, at] @ cov @ [1, at]) / slope

    decision = t(0.05) * sd(0, 0)
    detection = optimize.brentq(lambda x: x - decision - t(0.1) * sd(x, 0), 0, 9)
    quantification = optimize.brentq(lambda x: x - 3 * t(0.025) * sd(x, x), 0, 9)
    found = lsqkit.fit("y ~ x", STANDARDS, weights=f"1/({floor} + x)^2").detection_limits(
        beta=0.1, replicates=2
    )
    assert_allclose(found.row(0)[1:], [decision, detection, quantification], rtol=1e-9)
    assert len(recwarn) == (floor == 0)


@pytest.mark.parametrize("formula, words", [("y ~ log(x)", "blank"), ("y ~ x + g", "one numeric variable")])
def test_detection_limits_need_a_curve_through_the_blank(formula, words):
    with pytest.raises(lsqkit.OptionError, match=words):
        lsqkit.fit(formula, STANDARDS).detection_limits()


@pytest.mark.parametrize("terms, cells", [("x", "C(x)"), ("x + h", "C(x):h")])
def test_lack_of_fit_is_the_test_against_a_mean_for_each_cell(terms, cells, tmp_path):
    data = pl.concat([STANDARDS, STANDARDS.with_columns(pl.col("y") * 1.01)]).sample(
        fraction=1, shuffle=True, seed=0
    )
    data = data.with_columns(h=pl.col("g").replace("c", "b"), y2=pl.col("y") ** 2)
    for k, part in enumerate(data.iter_slices(10)):
        part.write_parquet(tmp_path / f"{k}.parquet")
    found = lsqkit.fit(f"y + y2 ~ {terms}", data, weights="1/x^2").lack_of_fit(tmp_path)
    for output, *test in found.rows():
        small, large = (
            smf.wls(f"{output} ~ {right}", data.to_pandas(), weights=data["x"].to_numpy() ** -2).fit()
            for right in (terms, cells)
        )
        f, p, df = large.compare_f_test(small)
        assert_allclose(test, [f, df, large.df_resid, p], rtol=1e-8)


def test_lack_of_fit_of_arrays_counts_copies_as_repeats():
    counts = np.arange(21) % 3
    x, y = np.repeat(X, counts), np.repeat(Y, counts)
    cells = sm.OLS(y, 1.0 * (x[:, None] == np.unique(x))).fit()
    f, p, df = cells.compare_f_test(sm.OLS(y, sm.add_constant(x)).fit())
    found = lsqkit.fit_arrays(X, Y, counts=counts).lack_of_fit(X, Y, counts=counts)
    assert_allclose(found.row(0)[1:], [f, df, cells.df_resid, p])


def test_lack_of_fit_refuses_what_it_cannot_test():
    for formula, data, other, words in [
        ("y ~ x", DIN, DIN, "needs repeats"),
        ("y ~ C(x)", STANDARDS, STANDARDS, "nothing to test"),
        ("y ~ x", STANDARDS, STANDARDS.with_columns(y=Y[::-1]), "rows that were fitted"),
    ]:
        with pytest.raises(lsqkit.LsqkitError, match=words):
            lsqkit.fit(formula, data).lack_of_fit(other)
