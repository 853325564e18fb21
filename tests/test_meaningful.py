"""A number that means nothing is never shown as a finding."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from samples import close, noted, same_table, table

import lsqkit

DATA = table()
DERIVED = ["leverage", "cooks_distance", "rstudent", "loo_residual"]


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ 0 + g", "y ~ g * x"])
def test_clusters_that_are_fitted_exactly_give_null_errors(formula):
    fit = lsqkit.fit(formula, DATA, cluster="g")
    found = fit.coefficients().select("std_error", "t", "p", "conf_low", "conf_high")
    assert found.null_count().row(0) == (len(fit.terms),) * 5
    assert noted(fit, "clusters cannot estimate") and fit.statistics()["f_statistic"][0] is None
    assert np.isnan(fit.coef_cov).all() and fit.intervals(DATA)["se_fit"].null_count() == len(DATA)
    with pytest.raises(lsqkit.OptionError, match="too few"):
        fit.test(f"{fit.terms[1]} = 0")


@pytest.mark.parametrize("options", [{"se": "hc0"}, {"se": "hc1"}, {"cluster": "id"}], ids=str)
def test_a_level_of_one_row_has_no_robust_error(options):
    data = DATA.with_columns(g=pl.Series(["z", *DATA["g"][1:]]))
    found = lsqkit.fit("y ~ 0 + g", data, **options).coefficients()
    assert found["std_error"].is_null().to_list() == [False, False, False, True]


def test_without_an_intercept_the_figures_are_labelled_uncentred():
    fit = lsqkit.fit("y ~ 0 + g + x", DATA)
    assert "Uncentred R²" in str(fit) and not fit.notes
    close(fit.statistics()["r2"], 1 - fit.statistics()["rss"] / (DATA["y"] ** 2).sum())
    with pytest.warns(lsqkit.LsqkitWarning, match="uncentred"):
        fit.vif()


@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}, {"weights": "w"}], ids=str)
@pytest.mark.parametrize("other", [table(1), DATA.head(50), DATA.with_columns(y=pl.col("y") + 1)])
def test_other_rows_get_fitted_values_and_residuals_only(other, options):
    fit = lsqkit.fit("y ~ x + z", DATA, **options)
    with pytest.warns(lsqkit.LsqkitWarning, match="not the rows that were fitted"):
        found = fit.diagnostics(other)
    design = np.c_[np.ones(len(other)), other["x", "z"].to_numpy()]
    close(found["residual"], other["y"].to_numpy() - design @ fit.coef, atol=1e-13)
    assert found[DERIVED].null_count().row(0) == (len(other),) * 4


@pytest.mark.filterwarnings("error")
def test_the_training_rows_are_known_in_any_order():
    fit = lsqkit.fit("y ~ x + g", DATA)
    peer = smf.ols("y ~ x + g", DATA.to_pandas()).fit().get_influence()
    close(fit.diagnostics(DATA.reverse())["cooks_distance"].reverse(), peer.cooks_distance[0])


def test_a_row_dropped_for_its_cluster_has_null_diagnostics(tmp_path):
    data = DATA.with_columns(x=pl.Series([1e3, *DATA["x"][1:]]))
    lsqkit.fit("y ~ x", data, cluster=pd.Series([None, *DATA["id"][1:]])).save(tmp_path / "m.json")
    found = lsqkit.load(tmp_path / "m.json").diagnostics(data)
    assert found.drop("output").row(0) == (None,) * 6
    same_table(found[1:], lsqkit.fit("y ~ x", data[1:]).diagnostics(data[1:]))


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
@pytest.mark.parametrize(
    "column",
    [
        [dt.datetime(2024, 1, day) for day in range(1, 6)],
        [dt.date(2024, 1, day) for day in range(1, 6)],
        [dt.timedelta(day) for day in range(5)],
        [1_700_000_000_000_000_000 + 1000 * k for k in range(5)],
    ],
)
def test_a_matrix_is_never_made_by_changing_a_column(column, convert):
    frame = convert(pl.DataFrame({"t": column, "x": [0.5, 2, 1, 7, 3]}))
    with pytest.raises(lsqkit.DataError, match=r"formula|real numbers"):
        lsqkit.fit_arrays(frame, np.arange(5.0))


def test_the_covariance_of_the_coefficients():
    frame = DATA.to_pandas()
    close(lsqkit.fit("y ~ x + z", DATA).coef_cov, smf.ols("y ~ x + z", frame).fit().cov_params())
    both = lsqkit.fit("y + y2 ~ x + z + I(2 * x)", DATA, se="hc3").coef_cov
    close(both[1, :3, :3], smf.ols("y2 ~ x + z", frame).fit(cov_type="HC3").cov_params())
    assert np.isnan(both[:, 3]).all() and np.isnan(both[:, :, 3]).all()

    ridge, X = lsqkit.fit("y ~ x + z", DATA, ridge=3.0), np.c_[np.ones(120), DATA["x", "z"].to_numpy()]
    smoother = np.linalg.solve(X.T @ X + np.diag([0, 3, 3]), X.T)
    close(ridge.coef_cov, smoother @ smoother.T * ridge.statistics()["sigma"][0] ** 2)


@pytest.mark.parametrize("options", [{}, {"lasso": 1.0, "standardize": True}, {"loss": "huber"}])
@pytest.mark.parametrize(("unit", "fault"), [(1e200, "too large"), (1e-200, "too small")])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_coefficient_beyond_float64_is_refused(options, unit, fault):
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    with pytest.raises(lsqkit.SolveError, match=f"{fault} for float64"):
        lsqkit.fit("y ~ x + g", {"x": x / unit, "y": y * unit, "g": list("abc") * 10}, **options)


def test_the_note_on_missing_values_names_and_counts_the_outputs():
    y = np.random.default_rng(0).standard_normal((120, 50))
    y[[3, 4, 5], [7, 7, 9]] = np.nan
    fit = lsqkit.fit_arrays(DATA["x"], y)
    assert noted(fit, "Dropped 3 rows", "y7 (2) and y9 (1)") and noted(fit, "2 of the 50 outputs")


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}], ids=str)
def test_a_fit_without_terms_refuses_what_needs_them(options):
    fit = lsqkit.fit("y ~ 1 | g", DATA, **options)
    for ask in lambda: fit.test("x = 0"), lambda: fit.estimate("x"), fit.plot_coefficients:
        with pytest.raises(lsqkit.LsqkitError, match="no term"):
            ask()
    with pytest.raises(lsqkit.FormulaError, match="no terms"):
        lsqkit.fit("y ~ 1 | g", DATA, ridge=1)
