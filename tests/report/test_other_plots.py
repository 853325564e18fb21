"""The plots of coefficients, paths, groups, and bias and variance."""

import datetime

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import lsqkit


def bars(axes):
    return np.array(axes.collections[0].get_segments())[:, :, 0]


def names(labels):
    return [label.get_text() for label in labels]


def test_intervals_at_a_level(data):
    (axes,) = lsqkit.fit("y ~ x + z", data).plot_coefficients(0.9).axes
    peer = sm.OLS(data["y"], sm.add_constant(np.column_stack([data["x"], data["z"]]))).fit()
    assert names(axes.get_yticklabels()) == ["x", "z"]
    assert_allclose(bars(axes), peer.conf_int(0.1)[1:])
    assert_allclose(axes.collections[1].get_offsets()[:, 0], peer.params[1:])


def test_mixed_units_get_a_scale_each(data):
    X = np.column_stack([data["x"], 1e6 * data["z"]])
    (axes,) = lsqkit.fit_arrays(X, data["y"]).plot_coefficients().axes
    limits = sm.OLS(data["y"], sm.add_constant(X)).fit().conf_int()[1:]
    assert_allclose(bars(axes), limits / np.abs(limits).max(axis=1, keepdims=True))
    assert axes.get_xlabel() == "Each row to its own scale"


def test_an_aliased_term_keeps_its_row_and_a_lone_intercept_is_shown(data):
    assert lsqkit.fit("y ~ x + I(2*x)", data).plot_coefficients().axes[0].texts[1].get_text() == "aliased"
    assert names(lsqkit.fit("y ~ 1", data).plot_coefficients().axes[0].get_yticklabels()) == ["Intercept"]


def test_a_standardised_lasso_is_drawn_per_standard_deviation(data):
    X = np.column_stack([data["x"], 1e6 * data["z"]])
    (axes,) = lsqkit.fit_arrays(X, data["y"], lasso=1e-9, standardize=True).plot_coefficients().axes
    slopes = sm.OLS(data["y"], sm.add_constant(X)).fit().params[1:]
    assert_allclose(axes.collections[1].get_offsets()[:, 0], slopes * X.std(axis=0), rtol=1e-6)


def test_a_lasso_shows_the_terms_that_it_kept():
    X = np.random.default_rng(0).normal(size=(50, 60))
    fit = lsqkit.fit_arrays(X, 3 * X[:, 55] - 2 * X[:, 4], lasso=20)
    assert names(fit.plot_coefficients().axes[0].get_yticklabels()) == ["x4", "x55"]
    assert "x55" in str(fit) and "x5 " not in str(fit) and "58 terms of 61" in str(fit)
    assert "x5 " in fit.summary(full=True)


@pytest.mark.parametrize("rest", ["+ d", "+ C(t) + C(unit)"])
def test_an_event_study_is_in_order_with_its_baseline_at_zero(rest):
    unit, t = np.divmod(np.arange(120), 12)
    d = 1.0 * (unit < 5)
    y = d * (t > 3) + np.random.default_rng(0).normal(size=120)
    fit = lsqkit.fit(f"y ~ 1 {rest} + d:C(t, ref=3)", {"y": y, "d": d, "t": t, "unit": unit})
    (axes,) = fit.plot_coefficients(terms="d:C(t)").axes
    means = y.reshape(2, 5, 12).mean(axis=1)
    effects = means[0] - means[1] * ("unit" in rest)
    assert names(axes.get_xticklabels()) == list(map(str, range(12)))
    assert_allclose(axes.collections[1].get_offsets()[:, 1], effects - effects[3], atol=1e-12)


def test_chosen_terms_keep_the_order_given(data):
    fit = lsqkit.fit("y ~ x + z + w", data)
    assert names(fit.plot_coefficients(terms=["w", "x"]).axes[0].get_yticklabels()) == ["w", "x"]
    with pytest.raises(lsqkit.OptionError, match="No term matches"):
        fit.plot_coefficients(terms="q")


def test_two_hundred_terms_are_ranked_by_t():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 200)) * np.logspace(-2, 2, 200), rng.normal(size=300)
    profile, listing = lsqkit.fit_arrays(X, y).plot_coefficients().axes
    t = sm.OLS(y, sm.add_constant(X)).fit().tvalues[1:]
    assert_allclose(profile.lines[1].get_ydata(), t, atol=1e-8)
    assert names(listing.get_yticklabels()) == [f"x{k}" for k in np.sort(np.argsort(np.abs(t))[-20:])]


def test_many_outputs_make_a_map():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(30, 3)), rng.normal(size=(30, 50))
    axes = lsqkit.fit_arrays(X, Y).plot_coefficients().axes[0]
    assert_allclose(axes.images[0].get_array(), np.linalg.lstsq(sm.add_constant(X), Y)[0][1:])


def test_a_map_of_outputs_in_mixed_units_keeps_the_largest_terms():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(20, 500)), rng.normal(size=(20, 5)) * np.logspace(0, 8, 5)
    figure = lsqkit.fit_arrays(X, Y, intercept=False, ridge=3).plot_coefficients()
    coef = X.T @ np.linalg.solve(X @ X.T + 3 * np.eye(20), Y)
    relative = coef / np.abs(coef).max(axis=0)
    kept = np.sort(np.argsort(np.abs(relative).max(axis=1))[-400:])
    assert_allclose(figure.axes[0].images[0].get_array(), relative[kept])
    assert "400 largest of 500" in figure.get_supxlabel()


def test_ridge_path_with_a_penalty_of_zero(data):
    ridges, X, y = np.array([0, 0.1, 10, 1000]), np.column_stack([data["x"], data["z"]]), data["y"]
    inverses = [np.linalg.solve(X.T @ X + ridge * np.eye(2), X.T) for ridge in ridges]
    errors = [np.mean(((y - X @ A @ y) / (1 - np.diag(X @ A))) ** 2) for A in inverses]
    left, right = lsqkit.plot_path(lsqkit.ridge_path("y ~ 0 + x + z", data, ridges[::-1])).axes
    assert_allclose([line.get_ydata() for line in left.lines[1:]], (np.array(inverses) @ y).T)
    assert_allclose(right.lines[1].get_data(), [ridges, errors])
    assert left.lines[0].get_xdata()[0] == right.lines[0].get_xdata()[0] == ridges[np.argmin(errors)]
    assert left.get_xlim()[0] <= 0


@pytest.mark.parametrize("path", [lsqkit.ridge_path, lsqkit.lasso_path])
def test_a_standardised_path_is_in_standardised_units(data, path):
    axes = lsqkit.plot_path(path("y ~ I(1000 * x)", data, [1e-9, 1], standardize=True)).axes[0]
    assert_allclose(axes.lines[1].get_ydata()[0], np.polyfit(data["x"], data["y"], 1)[0] * data["x"].std())
    assert axes.get_ylabel() == "Standardised coefficient"


def test_a_chosen_penalty_for_each_output(data):
    table = lsqkit.lasso_path("y + z ~ x", data, [0.1, 1, 10])
    figure = lsqkit.plot_path(table, chosen=[0.5, 7])
    assert [axes.lines[0].get_xdata()[0] for axes in figure.axes] == [0.5, 0.5, 7, 7]
    with pytest.raises(lsqkit.OptionError, match="3 values, but the path has 2 outputs"):
        lsqkit.plot_path(table, chosen=[1, 2, 3])


@pytest.mark.parametrize("plot", [lsqkit.plot_path, lsqkit.plot_bias_variance])
@pytest.mark.parametrize("table", [pl.DataFrame({"ridge": [1.0]}), None])
def test_another_table_is_refused(plot, table):
    with pytest.raises(lsqkit.DataError, match="needs a table from"):
        plot(table)


def test_bias_and_variance_over_models_reach_zero():
    x, degrees = np.linspace(-2, 2, 25), np.arange(1, 6)
    table = lsqkit.bias_variance([f"y ~ poly(x, {d})" for d in degrees], {"x": x}, truth="x^3", sigma=0.01)
    (axes,) = lsqkit.plot_bias_variance(table).axes
    bias2 = np.array([np.mean((np.polyval(np.polyfit(x, x**3, d), x) - x**3) ** 2) for d in degrees])
    variance = 1e-4 * (degrees + 1) / 25
    assert_allclose(
        [line.get_ydata() for line in axes.lines[:3]], [bias2, variance, bias2 + variance], atol=1e-14
    )
    assert axes.lines[-1].get_xdata()[0] == 2
    assert (axes.get_yscale(), axes.get_ylim()[0]) == ("symlog", 0)


def test_bias_and_variance_over_penalties():
    x, ridges = np.linspace(-2, 2, 25), np.array([0, 0.1, 10, 1000])
    table = lsqkit.bias_variance(["y ~ 0 + x", "y ~ x"], {"x": x}, truth="3*x", sigma=1, ridge=ridges)
    first, second = lsqkit.plot_bias_variance(table).axes
    kept = x @ x / (x @ x + ridges)
    assert_allclose(first.lines[0].get_data(), [ridges, 9 * np.mean(x**2) * (1 - kept) ** 2], atol=1e-14)
    assert_allclose(first.lines[1].get_ydata(), kept**2 / 25)
    assert first.get_ylim() == second.get_ylim()


MONTHS = [datetime.date(1990 + k // 12, k % 12 + 1, 1) for k in range(60)]


@pytest.mark.parametrize(
    ("keys", "places"),
    [
        (MONTHS, date2num(MONTHS)),
        ([f"{month:%b %Y}" for month in MONTHS], date2num(MONTHS)),
        ([int(f"{month:%Y%m}") for month in MONTHS], date2num(MONTHS)),
        (range(1950, 2010), range(1950, 2010)),
        (np.arange(60) ** 2 / 7, np.arange(60) ** 2 / 7),
    ],
)
def test_groups_in_time_are_drawn_in_its_order(keys, places):
    x, y = np.random.default_rng(0).normal(size=(2, 60, 2, 6))
    slopes = np.array([[np.polyfit(x[t, g], y[t, g], 1)[0] for g in (0, 1)] for t in range(60)])
    table = pl.DataFrame(
        {"t": pl.Series(list(keys)).gather(np.arange(720) // 12), "x": x.ravel(), "y": y.ravel()}
    )
    table = table.with_columns(g=np.resize(np.repeat(["a", "b"], 6), 720)).sample(720, shuffle=True, seed=0)
    fits = lsqkit.fit_by("y ~ x", table.filter(g="a"), "t")
    assert_allclose(fits.plot(which="x").axes[0].lines[0].get_data(), [places, slopes[:, 0]])
    assert_allclose(fits.plot(which="x", ranked=True).axes[0].lines[0].get_ydata(), np.sort(slopes[:, 0]))
    (axes,) = lsqkit.fit_by("y ~ x", table, ["g", "t"]).plot(which="x").axes
    assert_allclose([line.get_ydata() for line in axes.lines], slopes.T)
    assert names(axes.get_legend().get_texts()) == ["a", "b"]


@pytest.mark.parametrize("by", [["year", "firm"], ["firm", "year"], ["firm", "t"]])
def test_of_two_numeric_keys_time_is_the_years_or_the_last(by):
    x, y = np.random.default_rng(0).normal(size=(2, 120))
    t, firm = np.arange(120) % 4, np.arange(120) // 20
    fits = lsqkit.fit_by("y ~ x", {"x": x, "y": y, "t": t, "year": 2000 + t, "firm": firm}, by)
    assert {fits.plot(which="x").axes[0].get_xlabel()} == set(by) - {"firm"}


def test_every_plot_can_be_drawn_on_given_axes(data):
    data["g"] = np.resize(["a", "b"], 40)
    fit, path = lsqkit.fit("y ~ x + z", data), lsqkit.ridge_path("y ~ x", data)
    parts = lsqkit.bias_variance(["y ~ 1", "y ~ x"], data, truth="x", sigma=1)
    axes = Figure().subplots(6)
    figures = [
        fit.plot_coefficients(ax=axes[0]),
        fit.plot_added_variables(data, terms="z", ax=axes[1]),
        lsqkit.plot_path(path, which="error", ax=axes[2]),
        lsqkit.plot_bias_variance(parts, ax=axes[3]),
        lsqkit.fit_by("y ~ x", data, "g").plot(which="x", ax=axes[4]),
        lsqkit.plot_rolling(lsqkit.rolling("y ~ x", data, 10), which="Intercept", ax=axes[5]),
    ]
    titles = ["Coefficients", "z", "Held-out error", "Bias and variance", "x", "Intercept"]
    assert [each.get_title("left") for each in axes] == titles
    assert all(each.has_data() and each.figure is figure for each, figure in zip(axes, figures, strict=True))
