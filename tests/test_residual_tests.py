"""The tests of residuals, against statsmodels and against the fit on scaled rows and dummies."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from samples import close, on_dummies, same_table, table
from scipy import stats
from statsmodels.stats import diagnostic

import lsqkit

DATA = table(4).with_columns(firm=pl.int_range(120) // 20, year=pl.int_range(120) % 20)
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning", "ignore:acorr_breusch_godfrey")


def test_statsmodels_agrees():
    found = lsqkit.fit("y + y3 ~ x + z + g", DATA).residual_tests(DATA, lags=3)
    assert found.columns == ["output", "test", "statistic", "df", "p"]
    for output in "y", "y3":
        peer = sm.OLS(DATA[output].to_numpy(), on_dummies(DATA, "")[0]).fit()
        reset = diagnostic.linear_reset(peer, 3, use_f=True)
        expected = [
            diagnostic.het_breuschpagan(peer.resid, peer.model.exog)[:2],
            (reset.fvalue, reset.pvalue),
            diagnostic.acorr_breusch_godfrey(peer, 3)[:2],
            (sm.stats.durbin_watson(peer.resid), np.nan),
            stats.shapiro(peer.resid),
        ]
        close(found.filter(output=output)["statistic", "p"], expected, 1e-8)
    assert found["df"].to_list() == [4, 2, 3, None, None] * 2


@pytest.mark.parametrize("absorbed", ["", "k", "firm + k[u]"])
def test_weights_scale_the_rows_and_absorbed_factors_are_dummies(absorbed, small_batches):
    data = DATA.with_columns(c=1)
    X, y = on_dummies(data, absorbed, weighted=True)[0], (data["y3"] * data["w"].sqrt()).rename("y3")
    fit = lsqkit.fit("y3 ~ x + z + g" + (f" | {absorbed}" if absorbed else ""), data, weights="w")
    scaled = lsqkit.fit_arrays(X, y, intercept=False)
    same_table(fit.residual_tests(data, lags=2), scaled.residual_tests(X, y, lags=2), 1e-8)
    close(
        fit.residual_tests(data)["statistic"][0],
        120 * lsqkit.fit_arrays(X, scaled.residuals(X, y) ** 2).statistics()["r2"],
        1e-8,
    )


def test_lags_stay_within_a_unit_and_skip_a_missing_year():
    data = DATA.filter(pl.col("year") != 7).sample(fraction=1, shuffle=True, seed=0)
    panel = {"unit": "firm", "time": "year"}
    fit = lsqkit.fit("y ~ x + z", data, **panel)
    found, data = fit.residual_tests(data), data.with_columns(e=fit.residuals(data))
    data = data.join(data.select("firm", pl.col("year") + 1, before="e"), ["firm", "year"], "left")
    close(
        found["statistic"][2],
        len(data) * lsqkit.fit("e ~ x + z + before", data.fill_null(0)).statistics()["r2"],
    )
    pairs = len(data) - data["firm"].n_unique()
    close(found["statistic"][3], pairs * ((data["e"] - data["before"]) ** 2).mean() / (data["e"] ** 2).sum())
    same_table(lsqkit.fit("y ~ x + z", data).residual_tests(data, **panel), found)
    with pytest.raises(lsqkit.DataError, match="give unit="):
        lsqkit.fit("y ~ x + z", data).residual_tests(data, time="year")


def test_holes_in_time_do_not_read_as_autocorrelation():
    rng = np.random.default_rng(0)
    data = {"t": np.flatnonzero(rng.random(6000) > 1 / 3)}
    data["y"] = rng.standard_normal(len(data["t"]))
    found = lsqkit.fit("y ~ t", data, time="t").residual_tests(data).filter(test="durbin_watson")
    close(found["statistic"], 2, 0.05)


def test_counts_are_repeated_rows_without_an_order():
    repeated = DATA[np.arange(120).repeat(DATA["c"])]
    with pytest.warns(lsqkit.LsqkitWarning, match="no order"):
        found = lsqkit.fit("y ~ x | k", DATA, counts="c", weights="w").residual_tests(DATA)
    same_table(
        found[[0, 1, 4]],
        lsqkit.fit("y ~ x | k", repeated, weights="w").residual_tests(repeated)[[0, 1, 4]],
        1e-8,
    )
    assert found["statistic"][2:4].null_count() == 2


def test_offsets_and_units_change_nothing():
    whole = DATA.with_columns((pl.col("x", "y") * 64).round())
    far = whole.with_columns(pl.col("x") + 1e12, (pl.col("y") + 1e10) * 2.0**500)
    same_table(*(lsqkit.fit("y ~ x + z", data).residual_tests(data) for data in (whole, far)), 1e-6)


def test_what_has_no_meaning_is_null():
    def nulls(formula, data=DATA):
        return (
            lsqkit.fit(formula, data)
            .residual_tests(data)
            .filter(pl.col("statistic").is_null())["test"]
            .to_list()
        )

    assert nulls("y ~ g") == ["reset"] and nulls("y ~ 1") == ["breusch_pagan", "reset"]
    assert len(nulls("I(x / 3) ~ x + z")) == 5 and nulls("y ~ x", table(0, 5001)) == ["shapiro_wilk"]


def test_refusals():
    fit = lsqkit.fit("y ~ x", DATA, subset="z > -1")
    same_table(fit.residual_tests(DATA), fit.residual_tests(DATA.filter(pl.col("z") > -1)))
    with pytest.raises(lsqkit.DataError, match="rows that were fitted"):
        fit.residual_tests(DATA.with_columns(y="y2"))
    with pytest.raises(lsqkit.OptionError, match="lags="):
        fit.residual_tests(DATA, lags=0)
    for options in {"ridge": 1.0}, {"correlation": "ar1"}:
        with pytest.raises(lsqkit.OptionError, match="residual_tests"):
            lsqkit.fit("y ~ x", DATA, **options).residual_tests(DATA)
