"""Scores on new rows, tests between nested fits, and tables of several fits."""

import re

import numpy as np
import polars as pl
import pytest
from samples import close, table
from scipy import stats

import lsqkit

DATA, NEW = table(), table(seed=1, rows=60)
pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")


def test_residuals_and_scores_of_any_rows(tmp_path):
    from sklearn import metrics

    fit = lsqkit.fit("y + y2 ~ x + g + offset(z)", DATA, ridge=1)
    y, predicted = NEW["y", "y2"].to_numpy(), fit.predict(NEW)
    close(fit.residuals(NEW), y - predicted)
    NEW[:25].write_csv(tmp_path / "a.csv")
    NEW[25:].write_csv(tmp_path / "b.csv")
    score = fit.score(tmp_path / "*.csv")
    assert score.columns == ["output", "n", "mse", "rmse", "mae", "r2"] and score["n"][0] == 60
    peers = (
        metrics.mean_squared_error,
        metrics.root_mean_squared_error,
        metrics.mean_absolute_error,
        metrics.r2_score,
    )
    close(score[:, 2:].to_numpy().T, [peer(y, predicted, multioutput="raw_values") for peer in peers])


def test_the_score_of_the_training_rows_is_the_fits_own():
    fit = lsqkit.fit("y ~ x + g", DATA, weights="w", counts="c")
    score, own = fit.score(DATA), fit.statistics()
    close(score["n", "mse", "r2"].row(0), [fit.n, own["rss"][0] / fit.n, own["r2"][0]])


def test_rows_that_cannot_be_scored():
    fit, rows = lsqkit.fit("y ~ g", DATA), {"y": [1.0, None, 2.0, 4.0], "g": ["a", "a", "new", "a"]}
    with pytest.warns(lsqkit.LsqkitWarning, match="2 rows"):
        assert np.isnan(fit.residuals(rows)).tolist() == [False, True, True, False]
    with pytest.warns(lsqkit.LsqkitWarning, match="2 rows"):
        close(fit.score(rows)["mae"], np.abs(np.array([1, 4]) - fit.coef[0]).mean())


def test_arrays_and_a_test_set():
    X, y = DATA["x", "z"].to_numpy(), DATA["y"].to_numpy()
    fit = lsqkit.fit_arrays(X, y)
    close(fit.residuals(X, y), y - fit.predict(X))
    formulas = ["y ~ x", "y ~ x + z"]
    expected = [((NEW["y"] - lsqkit.fit(formula, DATA).predict(NEW)) ** 2).mean() for formula in formulas]
    close(lsqkit.compare(formulas, DATA, test=NEW)["test_mse"], expected)


def test_a_test_set_is_shared_by_the_formulas():
    holes = NEW.with_columns(z=pl.when(pl.col("u") > 0).then("z"))
    with pytest.warns(lsqkit.LsqkitWarning):
        found = lsqkit.compare(["y ~ x", "y ~ x + z"], DATA, test=holes)
    close(found["test_mse"][0], lsqkit.fit("y ~ x", DATA).score(holes.drop_nulls())["mse"][0])


@pytest.mark.parametrize(
    "chain",
    [
        ("1", "x", "z + x + g"),
        ("x", "poly(x, 2)", "ns(z, 3) + bs(x, 5)"),
        ("offset(z)", "offset(z) + I(x + u)", "x + z + u"),
        ("id", "C(id)", "0 + C(id, ref=3) + g"),
        ("x + z + I(x + z)", "x + z + I(x + z) + g"),
    ],
)
def test_nested_fits(chain):
    fits = [lsqkit.fit(f"y ~ {formula}", DATA, weights="w") for formula in chain]
    rss, df = (np.array([fit.statistics()[name][0] for fit in fits]) for name in ("rss", "df_resid"))
    f = np.diff(rss) / np.diff(df) / (rss[-1] / df[-1])
    found = lsqkit.anova(fits)
    assert found.columns == ["model", "df_resid", "rss", "df", "sum_sq", "f", "p"]
    assert found.row(0) == (f"y ~ {chain[0]}", df[0], rss[0], None, None, None, None)
    close(
        found[1:, 3:].to_numpy().T,
        [-np.diff(df), -np.diff(rss), f, stats.f.sf(f, -np.diff(df), df[-1])],
        1e-9,
    )


def test_a_classical_pair_takes_sigma_from_a_largest_fit_with_robust_errors():
    fits = [lsqkit.fit("y ~ 1", DATA), lsqkit.fit("y ~ x", DATA), lsqkit.fit("y ~ x + z", DATA, se="hc1")]
    rss = [fit.statistics()["rss"][0] for fit in fits]
    close(lsqkit.anova(fits)["f"][1], (rss[0] - rss[1]) / (rss[2] / fits[2].df_resid), 1e-9)


def test_nested_fits_use_the_larger_ones_robust_errors():
    small, large = (
        lsqkit.fit(f"y + y2 ~ {terms}", DATA, cluster="id") for terms in ("I(x + z)", "x + z + g")
    )
    close(lsqkit.anova([small, large])[2:]["f", "p"], large.test("x = z", "g")["f", "p"], 1e-9)


@pytest.mark.parametrize(
    "formula, data, options",
    [
        ("y ~ z + g", DATA, {}),
        ("y ~ log(x) + g", DATA, {}),
        ("y2 ~ x + g", DATA, {}),
        ("y ~ x + g", DATA[1:], {}),
        ("y ~ x + g", table(seed=1), {}),
        ("y ~ x + g", DATA.with_columns(pl.col("y") + pl.col("u") / 1000), {}),
        ("y ~ x + g", DATA, {"weights": "w"}),
        ("y ~ x + g", DATA, {"ridge": 1}),
    ],
)
def test_fits_that_are_not_nested(formula, data, options):
    with pytest.raises(lsqkit.OptionError):
        lsqkit.anova([lsqkit.fit("y ~ x", DATA), lsqkit.fit(formula, data, **options)])


def test_a_table_of_fits():
    line = {"x": [1, 2, 3, 4], "y": [2, 4, 5, 9]}
    shown = str(lsqkit.table({"Mean": lsqkit.fit("y ~ 1", line), "Line": lsqkit.fit("y ~ x", line)}))
    cells = [row.split() for row in shown.splitlines()]
    assert cells[0] == ["Mean", "Line"]
    # The slope is 11/5, with the variance 0.9/5.
    assert cells[3:7] == [
        ["Intercept", "5.000*", "-0.500"],
        ["(1.472)", "(1.162)"],
        ["x", "2.200*"],
        ["(0.424)"],
    ]
    assert ["Rows", "4", "4"] in cells and ["R²", "0.000", "0.931"] in cells


def test_the_terms_that_a_table_keeps():
    data = DATA.rename({"z": "x2", "u": "<b>"})
    fits = [lsqkit.fit("y + y2 ~ x + x2 + g + `<b>`", data), lsqkit.fit("y ~ x + g", data, lasso=1)]

    def terms(**choice):
        rows = str(lsqkit.table(fits, **choice)).partition("\nRows")[0].splitlines()[2:]
        return [row.split()[0] for row in rows if row[:1].strip()]

    assert terms(keep=["g", "x"]) == ["g[b]", "g[c]", "x"]
    assert terms(drop=["^x", "g[b]", "Intercept"]) == ["g[c]", "<b>"]
    assert "&lt;b&gt;" in lsqkit.table(fits)._repr_html_()
    with pytest.raises(lsqkit.OptionError, match="No term matches 'w'"):
        terms(keep="w")


def test_maketables():
    import maketables

    fits = [lsqkit.fit("y ~ x", DATA), lsqkit.fit("y ~ x + g", DATA, cluster="id")]
    latex = maketables.ETable(fits, model_stats=["N", "r2", "se_type"], coef_fmt="b:.4f (se:.4f)").make("tex")
    assert f"{fits[1].coef[1]:.4f} ({fits[1].std_error[1]:.4f})" in latex
    assert "120" in latex and "12 clusters" in latex


def test_maketables_keeps_text_as_text():
    import maketables

    levels = DATA["g"].replace({"a": "0 or less", "b": "0-10% & up", "c": r"d_1\input{x}"})
    table = DATA.with_columns(levels.alias("pay_band"), y_1="y", firm_id="id", size_2="h")
    fit = lsqkit.fit("y_1 ~ I(x^2) + pay_band + C(size_2):x | firm_id", table, cluster="firm_id")
    made = maketables.ETable([fit], model_stats=["se_type"])
    latex = made.make("tex")
    assert r"0-10\% \& up" in latex and r"d\_1\textbackslash{}input\{x\}" in latex
    assert not re.search(r"(?<!\\)[_^]|\u2060", latex)
    assert "0-10% &amp; up" in made.make("gt").as_raw_html()
    assert "pay_band=0-10% & up" in [row.cells[0].text for row in made.make("docx").tables[0].rows]
    named = maketables.ETable([fit], labels={"pay_band": "Pay"}, keep="pay_band").make("tex")
    assert r"Pay=0-10\% \& up" in named
