import exact
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import close, noted, table
from scipy import special
from statsmodels.multivariate.manova import MANOVA
from statsmodels.stats.outliers_influence import variance_inflation_factor

import lsqkit

DATA = table()
FRAME = DATA.to_pandas()
ERRORS = [
    ({}, {}),
    *(({"se": f"hc{k}"}, {"cov_type": f"HC{k}"}) for k in range(4)),
    ({"cluster": "id"}, {"cov_type": "cluster", "cov_kwds": {"groups": FRAME.id}}),
]


@pytest.mark.parametrize("ours, theirs", ERRORS, ids=lambda options: str(options)[:20])
def test_every_test_and_interval_uses_the_chosen_errors(ours, theirs, small_batches):
    fit = lsqkit.fit("y2 + y ~ g + x + z", DATA, weights="w", **ours)
    peer = smf.wls("y ~ g + x + z", FRAME, weights=FRAME.w).fit(use_t=True, **theirs)
    close(
        fit.coefficients().filter(output="y").drop("output", "term"),
        np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()],
        1e-8,
    )
    row = fit.statistics().row(1, named=True)
    close(
        [row[key] for key in ("r2", "adj_r2", "f_statistic", "f_pvalue", "loglik")],
        [peer.rsquared, peer.rsquared_adj, peer.fvalue, peer.f_pvalue, peer.llf],
        1e-8,
    )
    joint = peer.f_test("g[T.b] = g[T.c], x + 2*z = 0.5")
    close(
        fit.test("g[b] = g[c]", "x/2 + z = .25").row(1)[1:],
        [joint.fvalue, 2, joint.df_denom, joint.pvalue],
        1e-8,
    )
    close(fit.anova().filter(output="y", term="g")["p"], peer.f_test("g[T.b] = 0, g[T.c] = 0").pvalue, 1e-8)
    close(
        fit.intervals(DATA).filter(output="y")["conf_low"],
        peer.predict() - peer.get_prediction().se_mean * -special.stdtrit(joint.df_denom, 0.025),
        1e-8,
    )


@pytest.mark.parametrize("type, se", [(1, None), (2, None), (2, "hc3")])
def test_anova_matches_statsmodels(type, se):
    formula = "y ~ g + h + g:h + x + g:x"
    ours = lsqkit.fit(formula, DATA, se=se).anova(type).to_pandas().set_index("term")
    theirs = sm.stats.anova_lm(smf.ols(formula, FRAME).fit(), typ=type, robust=se).rename(
        {"Residual": "Residuals"}
    )
    if type == 1:
        # statsmodels puts factors first, so only the terms in the same place compare.
        theirs = theirs.loc[["g", "h", "g:x", "Residuals"]]
    columns = {"df": "df", "F": "f", "PR(>F)": "p"} | ({} if se else {"sum_sq": "sum_sq"})
    columns |= {"mean_sq": "mean_sq"} if type == 1 else {}
    close(ours.loc[theirs.index, list(columns.values())], theirs[list(columns)], 1e-8)


@pytest.mark.parametrize(("ours", "theirs"), [("x + g", "x + g"), ("0 + x", "0 + x"), ("x | g", "x + g")])
def test_r2_and_sigma_match_statsmodels(ours, theirs):
    peers = [smf.wls(f"{y} ~ {theirs}", FRAME, weights=FRAME.w).fit() for y in ("y", "y2")]
    one, both = (lsqkit.fit(f"{y} ~ {ours}", DATA, weights="w") for y in ("y", "y + y2"))
    assert type(one.r2) is type(one.sigma) is float
    close([one.r2, one.sigma**2], [peers[0].rsquared, peers[0].scale])
    close([both.r2, both.sigma**2], np.transpose([(peer.rsquared, peer.scale) for peer in peers]))


def test_r2_and_sigma_of_a_constant_output():
    fit = lsqkit.fit("y ~ x", {"x": [1, 2, 3], "y": [2, 2, 2]})
    assert np.isnan(fit.r2) and fit.sigma == 0


@pytest.mark.parametrize("aliased", ["drop", "min_norm"])
def test_type_2_with_an_empty_cell_compares_models(aliased):
    frame = FRAME[(FRAME.g != "a") | (FRAME.k != "s")]
    rss = {terms: smf.ols(f"y ~ x + {terms}", frame).fit().ssr for terms in ("g", "k", "g + k", "C(g + k)")}
    found = lsqkit.fit("y ~ x + g * k", frame, aliased=aliased).anova()[1:4]
    assert found["df"].to_list() == [2, 2, 3]
    close(
        found["sum_sq"],
        [rss["k"] - rss["g + k"], rss["g"] - rss["g + k"], rss["g + k"] - rss["C(g + k)"]],
        1e-8,
    )


def test_manova_matches_statsmodels():
    ours = lsqkit.fit("y + y2 + y3 ~ g + x", DATA).manova().filter(term="g")
    theirs = (
        MANOVA.from_formula("y + y2 + y3 ~ g + x", FRAME).mv_test().results["g"]["stat"].iloc[[1, 0, 2, 3]]
    )
    close(ours["statistic"], theirs["Value"])
    # For Hotelling and Lawley's trace, statsmodels uses another approximation than R.
    close(
        ours[[0, 1, 3], ["f", "df_num", "df_den", "p"]],
        theirs.iloc[[0, 1, 3]][["F Value", "Num DF", "Den DF", "Pr > F"]],
    )


def test_vif_matches_statsmodels():
    data = DATA.with_columns(pl.col("x") + 10)
    X = np.c_[np.ones(120), data["x"], data["x"] ** 2, data["y2"]]
    close(
        lsqkit.fit("y ~ x + x^2 + y2", data).vif()["gvif"],
        [variance_inflation_factor(X, k) for k in (1, 2, 3)],
        1e-8,
    )


def test_diagnostics_match_statsmodels_and_are_null_where_unused():
    data = pl.concat([DATA.head(1).with_columns(y=None), DATA], how="vertical_relaxed")
    found = lsqkit.fit("y ~ x * g", data).diagnostics(data).drop("output")
    peer = smf.ols("y ~ x * g", FRAME).fit()
    rows = peer.get_influence()
    assert found.row(0) == (None,) * 6
    close(
        found[1:],
        np.c_[
            peer.fittedvalues,
            peer.resid,
            rows.hat_matrix_diag,
            rows.cooks_distance[0],
            rows.resid_studentized_external,
            rows.resid_press,
        ],
        1e-8,
    )


def check_robust_errors(data, formula, design):
    truth = exact.solve(design, data["y"])
    for se, power in ("hc0", 0), ("hc2", 1), ("hc3", 2):
        close(lsqkit.fit(formula, data, se=se).std_error, truth.robust_error(power), 1e-11)
    close(lsqkit.fit(formula, data).diagnostics(data)["leverage"], [float(h) for h in truth.hat], 1e-11)


@pytest.mark.parametrize("formula", ["y ~ poly(x, 3, raw=True)", "y ~ x + square + cube"])
def test_robust_errors_on_a_cubic_in_years(formula):
    x = np.arange(1990.0, 2024)
    data = {
        "x": x,
        "square": x**2,
        "cube": x**3,
        "y": np.random.default_rng(0).standard_normal(34) * (x - 1980),
    }
    check_robust_errors(data, formula, exact.powers(x, 3))


def test_robust_errors_at_degree_10_away_from_zero():
    x, y = -2 - 1.5 * DATA["x"].to_numpy()[:30], DATA["y"].to_numpy()[:30]
    check_robust_errors({"x": x, "y": y}, "y ~ poly(x, 10, raw=True)", exact.powers(x, 10))


def test_a_leverage_close_to_1_keeps_its_digits():
    x, y = np.r_[DATA["x"][:30], 1e8], DATA["y"].to_numpy()[:31]
    truth = exact.solve(exact.with_intercept(x), y)
    close(lsqkit.fit_arrays(x, y, se="hc3").std_error, truth.robust_error(2))
    close(
        lsqkit.fit_arrays(x, y).diagnostics(x, y)["loo_residual"][-1],
        float(truth.residuals[-1] / (1 - truth.hat[-1])),
    )


def test_a_leverage_of_1_gives_nan_and_a_note():
    data = DATA.with_columns(lone=pl.int_range(120) == 0)
    fit = lsqkit.fit("y ~ x + lone", data, se="hc3")
    assert np.isnan(fit.std_error).all() and noted(fit, "leverage 1")
    assert fit.diagnostics(data)["leverage"][0] == 1 and np.isnan(fit.diagnostics(data)["loo_residual"][0])


def test_tiny_p_values_keep_their_digits():
    fit = lsqkit.fit("I(y + 100 * x) ~ x", DATA)
    t, p = fit.coefficients().row(1)[4:6]
    assert p < 1e-200
    close([p, fit.statistics()["f_pvalue"][0]], special.betainc(59, 0.5, 118 / (118 + t * t)))


def test_few_clusters():
    fit = lsqkit.fit("y ~ x + z + u", DATA, cluster="g")
    assert noted(fit, "few clusters (3)") and fit.statistics()["f_statistic"][0] is None
    assert fit.test("x = z = u")["df_den"][0] == 2
    with pytest.raises(lsqkit.OptionError, match="too few"):
        fit.test("x", "z", "u")


@pytest.mark.parametrize(
    "hypotheses, words",
    [
        (["xx = 0"], "Did you mean 'x'"),
        (["x * z = 0"], "linear"),
        (["x = 0", "2 * x = 1"], "contradict"),
        (["x ="], "Expected"),
        (["x = 1 2"], "Expected"),
        (["1 = 1"], "involve a term"),
        (["I(2 * x) = 0"], "aliased"),
        ([], "one or more"),
    ],
)
def test_bad_hypotheses(hypotheses, words):
    with pytest.raises(lsqkit.LsqkitError, match=words):
        lsqkit.fit("y ~ x + z + I(2 * x)", DATA).test(*hypotheses)


def test_type_2_on_raw_powers_of_years_is_the_square_of_t():
    x = np.arange(1990.0, 2024)
    y = np.random.default_rng(0).standard_normal(34)
    truth = exact.solve(exact.powers(x, 7), y)
    fit = lsqkit.fit("y ~ x + x^2 + x^3 + x^4 + x^5 + x^6 + x^7", {"x": x, "y": y})
    close(fit.anova()["f"][:-1], (truth.coef / truth.std_error)[1:] ** 2)
    close(fit.test(*fit.terms[1:])["f"], fit.statistics()["f_statistic"])


@pytest.mark.parametrize("offset, noise", [(0, 1), (1e12, 1), (0, 1e-11)])
def test_robust_errors_where_the_residuals_cancel(offset, noise):
    x = DATA["x"].to_numpy()[:40]
    check_robust_errors(
        {"x": x, "y": offset + 3 * x + noise * DATA["z"].to_numpy()[:40]}, "y ~ x", exact.powers(x, 1)
    )
