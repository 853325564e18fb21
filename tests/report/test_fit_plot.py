"""What `Fit.plot` draws, against statsmodels and NumPy."""

import pickle

import matplotlib.dates
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.linear_model import Ridge

import lsqkit


def dots(axes, layer=0):
    return np.asarray(axes.collections[layer].get_offsets()).T


def edges(band):
    """x, and the lower and upper edges there."""
    x, y = band.get_paths()[0].vertices.T
    grid = np.unique(x)
    return grid, np.array([(y[x == at].min(), y[x == at].max()) for at in grid])


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def whitened(data):
    root = np.sqrt(data["w"])
    return sm.OLS(data["y"] * root, sm.add_constant(data["x"]) * root[:, None]).fit()


def test_weighted_residual_panels(data, panel):
    figure = lsqkit.fit("y ~ x", data, weights="w").plot(data)
    peer = whitened(data)
    influence, fitted = peer.get_influence(), sm.add_constant(data["x"]) @ peer.params
    standard = influence.resid_studentized_internal
    assert_allclose(dots(panel(figure, "fitted values")), [fitted, peer.resid])
    assert_allclose(dots(panel(figure, "Scale")), [fitted, np.sqrt(np.abs(standard))])
    assert_allclose(dots(panel(figure, "leverage")), [influence.hat_matrix_diag, standard])
    assert_allclose(
        dots(panel(figure, "quantiles")), [stats.norm.ppf(np.arange(0.5, 40) / 40), np.sort(standard)]
    )


def test_known_sigma_is_not_rescaled(data, panel):
    sigma, peer = data["w"] ** -0.5, whitened(data)
    figure = lsqkit.fit("y ~ x", data, sigma=sigma).plot(data, sigma=sigma)
    expected = peer.resid / np.sqrt(1 - peer.get_influence().hat_matrix_diag)
    assert_allclose(dots(panel(figure, "leverage"))[1], expected)
    assert legend(panel(figure, "Data")) == ["Fit", "95% confidence"]


@pytest.mark.parametrize("equal", [False, True])
def test_a_prediction_band_is_drawn_only_where_a_new_row_has_a_known_weight(data, panel, equal):
    weights = np.full(len(data["w"]), 4.0) if equal else data["w"]
    axes = panel(lsqkit.fit("y ~ x", data, weights=weights).plot(data, weights=weights), "Data")
    (grid, confidence), *prediction = map(edges, axes.collections[1:])
    peer = sm.WLS(data["y"], sm.add_constant(data["x"]), weights).fit()
    expected = peer.get_prediction(sm.add_constant(grid), weights=4.0)
    assert_allclose(dots(axes), [data["x"], data["y"]])
    assert_allclose(axes.lines[0].get_ydata(), expected.predicted_mean)
    assert_allclose(confidence, expected.conf_int())
    assert legend(axes)[2:] == (["95% prediction at weight 4"] if equal else [])
    if equal:
        assert_allclose(prediction[0][1], expected.conf_int(obs=True))


def test_weights_that_follow_x_give_each_x_its_own_prediction_band(data, panel):
    grid, band = edges(panel(lsqkit.fit("y ~ x", data, weights="1/x^2").plot(data), "Data").collections[2])
    peer = sm.WLS(data["y"], sm.add_constant(data["x"]), data["x"] ** -2).fit()
    assert_allclose(band, peer.get_prediction(sm.add_constant(grid), weights=grid**-2).conf_int(obs=True))


def test_outliers_are_labelled_by_their_line_or_their_id(data, panel, tmp_path):
    data["y"][7] += 50
    table = pl.DataFrame(data).with_columns(id=pl.int_range(40).cast(pl.String).str.zfill(3))
    (tmp_path / "a.csv").write_text("# Run 4\n" + table.write_csv())
    fit = lsqkit.fit("y ~ x", table)
    by_line, by_id = fit.plot(tmp_path / "a.csv"), fit.plot(tmp_path / "a.csv", label="id")
    assert [panel(figure, "fitted values").texts[0].get_text() for figure in (by_line, by_id)] == [
        "10",
        "007",
    ]
    assert "are lines of a.csv" in by_line.get_supxlabel()
    with pytest.raises(lsqkit.OptionError, match="39 values"):
        fit.plot(table, label=range(39))


@pytest.mark.parametrize("units", [1, 4])
def test_residuals_in_time_with_durbin_watson(data, panel, units):
    table = pl.DataFrame(data | {"t": np.arange(40) % (40 // units), "u": np.arange(40) // (40 // units)})
    peer = sm.OLS(data["y"], sm.add_constant(data["x"])).fit()
    expected = (np.diff(peer.resid.reshape(units, -1)) ** 2).sum() / peer.ssr
    shuffled = table.sample(fraction=1, shuffle=True, seed=0)
    axes = panel(lsqkit.fit("y ~ x", shuffled, time="t", unit="u").plot(shuffled), "in time")
    assert f"Durbin-Watson {expected:.2f}" in axes.get_title("left")
    assert_allclose(dots(axes)[0], shuffled["t"])


def test_factors_get_their_means_and_interactions(data, panel):
    table = pl.DataFrame(data | {"a": ["p", "q", "r", "s"] * 10, "b": ["u"] * 17 + ["v"] * 23})
    cells = table.group_by("b", "a").agg(pl.col("y").mean()).sort("b", "a")["y"].to_numpy().reshape(2, 4)
    axes = panel(lsqkit.fit("y ~ a * b", table).plot(table), "Means")
    assert_allclose([line.get_ydata() for line in axes.lines], cells)
    assert legend(axes) == ["b = u", "b = v"]


@pytest.mark.parametrize("rows", [40, 30_000])
def test_each_level_has_its_own_dots_and_a_line_over_them_only(rows):
    rng = np.random.default_rng(0)
    is_rare = np.arange(rows) < 8
    x, y = rng.normal(size=rows) + 3 * is_rare, rng.normal(size=rows)
    table = {"x": x, "y": y, "g": np.where(is_rare, "rare", "usual")}
    (axes,) = lsqkit.fit("y ~ x * g", table).plot(table, which="x:g").axes
    for line, own in zip(axes.lines, [is_rare, ~is_rare], strict=True):
        assert_allclose(line.get_xdata()[[0, -1]], [x[own].min(), x[own].max()])
        assert_allclose(line.get_ydata(), np.polyval(np.polyfit(x[own], y[own], 1), line.get_xdata()))
    if rows == 40:
        assert_allclose(np.hstack([dots(axes, 0), dots(axes, 2)]), [x, y])


@pytest.mark.parametrize("unit", ["m8[us]", "M8[us]"])
def test_lines_can_run_along_times(data, unit):
    table = data | {"t": (np.arange(40) * 86400 * 10**6).astype(unit), "g": np.resize(["a", "b"], 40)}
    (axes,) = lsqkit.fit("y ~ t * g", table).plot(table, which="t:g").axes
    assert_allclose(dots(axes), [np.arange(0, 40, 2) * (86400 if unit == "m8[us]" else 1), data["y"][::2]])


def test_ten_levels_have_a_colour_each(data):
    data["g"] = np.resize(list("abcdefghij"), 40)
    (axes,) = lsqkit.fit("y ~ x * g", data).plot(data, which="x:g").axes
    assert legend(axes) == list("abcdefghij") and len({line.get_color() for line in axes.lines}) == 10
    assert_allclose(dots(axes, 18), [data["x"][9::10], data["y"][9::10]])


def test_other_terms_are_taken_out_of_the_dots_around_the_lines(data):
    data["g"] = np.resize(["a", "b"], 40)
    (axes,) = lsqkit.fit("y ~ x * g + z", data).plot(data, which="x:g").axes
    b, x, z = 1.0 * (data["g"] == "b"), data["x"], data["z"]
    slope = np.linalg.lstsq(np.column_stack([z, b, 1 - b, x, x * b]), data["y"])[0][0]
    assert_allclose(dots(axes), [x[::2], (data["y"] - slope * (z - z.mean()))[::2]])
    assert axes.get_ylabel() == "y, adjusted"


def test_the_curves_of_one_smooth_share_a_scale():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(0, 6, 200), np.resize(["a", "b"], 200)
    table = {"x": x, "g": g, "y": np.sin(x) * np.where(g == "a", 1, 9) + rng.normal(size=200)}
    low, tall = lsqkit.fit("y ~ g + s(x, by=g)", table).plot(table).axes[:2]
    assert_allclose(low.get_ylim(), tall.get_ylim(), rtol=0.05)


@pytest.mark.parametrize("formula", ["y ~ x + z + g + I(2 * x)", "y ~ x + z | g"])
def test_added_variables_are_residuals_on_the_other_terms(data, formula):
    data["g"] = np.resize(["a", "b"], 40)
    figure = lsqkit.fit(formula, data, weights="w").plot_added_variables(data, terms=["z", "x"])
    for axes, own, other in zip(figure.axes, "zx", "xz", strict=True):
        others = sm.add_constant(np.column_stack([data[other], data["g"] == "b"]))
        x, y = (sm.WLS(data[name], others, data["w"]).fit().resid for name in (own, "y"))
        assert_allclose(dots(axes), [x, y])
        ends, heights = axes.lines[-1].get_data()
        assert_allclose(heights, ends * sm.WLS(y, x, data["w"]).fit().params[0])


def test_added_variables_reach_any_term_but_need_least_squares():
    X = np.random.default_rng(0).normal(size=(50, 21))
    X, y = X[:, :20], X[:, 20]
    (axes,) = lsqkit.fit_arrays(X, y).plot_added_variables(X, y, which="x19").axes
    assert_allclose(dots(axes)[0], sm.OLS(X[:, 19], sm.add_constant(X[:, :19])).fit().resid)
    with pytest.raises(lsqkit.OptionError, match="least-squares fit"):
        lsqkit.fit_arrays(X, y, ridge=1).plot_added_variables(X, y)


@pytest.mark.parametrize(("columns", "ridge"), [(3, 0), (3, 2), (40, 2)])
@pytest.mark.parametrize("fitted", [True, False])
def test_many_outputs_have_a_histogram_of_held_out_r2(columns, ridge, fitted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, columns))
    Y = X @ rng.normal(size=(columns, 9)) + rng.normal(size=(40, 9))

    def errors(train, test):
        peer = Ridge(ridge).fit(X[train], Y[train])
        return Y[test] - peer.predict(X[test])

    train, test = np.arange(20), np.arange(20) + (0 if fitted else 20)
    each = [errors(np.delete(train, k), [k]) for k in train] if fitted else [errors(train, test)]
    r2 = 1 - (np.vstack(each) ** 2).mean(axis=0) / Y[test].var(axis=0)
    fit = lsqkit.fit_arrays(X[train], Y[train], ridge=ridge or None)
    (axes,) = fit.plot(X[test], Y[test], which="r2").axes
    limits = [-np.inf, *(bar.get_x() for bar in axes.patches[1:]), np.inf]
    assert_array_equal([bar.get_height() for bar in axes.patches], np.histogram(r2, limits)[0])
    assert_allclose(axes.lines[0].get_xdata()[0], np.median(r2))
    assert "Held-out" in axes.get_title("left")


def test_r2_is_not_called_held_out_where_no_row_was():
    X, Y = np.random.default_rng(0).normal(size=(2, 20, 6))
    (axes,) = lsqkit.fit_arrays(X, Y, lasso=1).plot(X, Y, which="r2").axes
    assert axes.get_title("left") == "R² of 6 outputs"


def test_which_picks_panels_and_ax_takes_one(data):
    fit, own = lsqkit.fit("y + z ~ x", data), Figure()
    titles = [axes.get_title("left") for axes in fit.plot(data, which=["qq", "z: fit"]).axes]
    assert titles == ["y\nNormal quantiles", "z\nNormal quantiles", "z\nData and fit"]
    left, right = own.subplots(1, 2)
    assert fit.plot(data, which="z: fit", ax=right) is own
    assert_allclose(dots(right), [data["x"], data["z"]])
    with pytest.raises(lsqkit.OptionError, match="which=, from 'y: qq' and 'z: qq'"):
        fit.plot(data, which="qq", ax=left)
    with pytest.raises(lsqkit.OptionError, match="Did you mean 'residuals'"):
        fit.plot(data, which="residual")
    with pytest.raises(lsqkit.OptionError, match="one matplotlib Axes"):
        fit.plot(data, which="z: fit", ax=own)
    assert not left.has_data() and len(own.axes) == 2


def test_robust_confidence_band_of_sparse_arrays(data, panel):
    X = sparse.csr_array(data["x"][:, None])
    axes = panel(lsqkit.fit_arrays(X, data["y"], se="hc3").plot(X, data["y"]), "Data")
    grid, confidence = edges(axes.collections[1])
    peer = sm.OLS(data["y"], sm.add_constant(data["x"])).fit(cov_type="HC3", use_t=True)
    assert_allclose(confidence, peer.get_prediction(sm.add_constant(grid)).conf_int())


def test_cooks_contours_and_the_row_beyond_them(data, panel):
    data["x"][7], data["y"][3] = 15, np.nan
    axes = panel(lsqkit.fit("y ~ x", data).plot(data), "leverage")
    for line, distance in zip(axes.lines[1:], [0.5, 0.5, 1, 1], strict=True):
        h, r = line.get_data()
        assert_allclose(r**2 * h / (1 - h) / 2, distance)
    assert axes.texts[0].get_text() == "7"
    assert dots(axes).shape == (2, 39)


@pytest.mark.parametrize("factor", [1, 500])
def test_quantiles_under_counts_are_those_of_the_repeated_rows(data, panel, factor):
    data["copies"] *= factor
    x, y = (np.repeat(data[name], data["copies"]) for name in "xy")
    expected = np.sort(sm.OLS(y, sm.add_constant(x)).fit().get_influence().resid_studentized_internal)
    scores, values = dots(panel(lsqkit.fit("y ~ x", data, counts="copies").plot(data), "quantiles"))
    ranks = np.rint(stats.norm.cdf(scores) * len(x) - 0.5).astype(int)
    assert (ranks[0], ranks[-1]) == (0, len(x) - 1)
    assert_allclose(values, expected[ranks])


def test_many_rows_keep_their_tails_and_extremes_however_they_are_split(panel, tmp_path):
    rng, n = np.random.default_rng(1), 60_000
    x = rng.normal(size=n)
    y = x + rng.standard_t(4, n)
    x[41_234] = 30
    for k, part in enumerate(pl.DataFrame({"x": x, "y": y}).iter_slices(17_000)):
        part.write_parquet(tmp_path / f"{k}.parquet")
    fit = lsqkit.fit("y ~ x", {"x": x, "y": y})
    whole, split = fit.plot({"x": x, "y": y}), fit.plot(str(tmp_path / "*.parquet"))
    influence = sm.OLS(y, sm.add_constant(x)).fit().get_influence()
    standard = influence.resid_studentized_internal

    scores, values = dots(panel(split, "quantiles"))
    ranks = np.rint(stats.norm.cdf(scores) * n - 0.5).astype(int)
    assert_allclose(values, np.sort(standard)[ranks], atol=1e-9)
    assert {0, 1, 2, n - 3, n - 2, n - 1} <= set(ranks) and len(ranks) < 5000

    axes = panel(split, "leverage")
    sample, extremes = dots(axes), dots(axes, 1)
    assert sample.shape == (2, 4000) and extremes.shape[1] < 260
    drawn = np.append(sample[1], extremes[1])
    for size in np.abs(standard), influence.cooks_distance[0]:
        assert all(np.abs(drawn - standard[row]).min() < 1e-9 for row in np.argsort(size)[-100:])
    assert axes.texts[0].get_text() == "2.parquet:7234"
    assert_allclose(sample, dots(panel(whole, "leverage")))
    assert "sample of 4,000 of the 60,000 rows" in split.get_supxlabel()


@pytest.mark.parametrize("columns", [3, 50])
def test_ridge_uses_its_own_leverages(panel, columns):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(20, columns)), rng.normal(size=20)
    hat = X @ np.linalg.solve(X.T @ X + 9 * np.eye(columns), X.T)
    residual, h = y - hat @ y, hat.diagonal()
    sd = np.sqrt(residual @ residual / (20 - h.sum()))
    axes = panel(lsqkit.fit_arrays(X, y, intercept=False, ridge=9).plot(X, y), "leverage")
    assert_allclose(dots(axes), [h, residual / sd / np.sqrt(1 - h)])
    assert axes.get_legend() is None


def test_lasso_has_row_order_in_place_of_leverage(data, panel):
    figure = lsqkit.fit("y ~ x", data, lasso=1e9).plot(data)
    assert_allclose(dots(panel(figure, "row order")), [np.arange(40), stats.zscore(data["y"], ddof=1)])
    assert legend(panel(figure, "Data")) == ["Fit"]


def test_dates_and_a_logged_output(data, panel):
    days = np.datetime64("2024-03-01") + np.arange(40)
    table = {"day": days, "y": data["y"]}
    axes = panel(lsqkit.fit("log(y) ~ day", table).plot(table), "Data")
    assert_allclose(dots(axes), [matplotlib.dates.date2num(days), np.log(data["y"])])
    line = np.polyfit(np.arange(40), np.log(data["y"]), 1)
    assert_allclose(axes.lines[0].get_ydata()[[0, -1]], np.polyval(line, [0, 39]))
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("day", "log(y)")


def test_an_offset_is_in_the_fitted_values_and_aliased_terms_do_no_harm(data, panel):
    figure = lsqkit.fit("y ~ x + I(2 * x) + offset(z)", data).plot(data)
    peer = sm.OLS(data["y"] - data["z"], sm.add_constant(data["x"])).fit()
    assert len(figure.axes) == 4
    assert_allclose(dots(panel(figure, "fitted values")), [peer.fittedvalues + data["z"], peer.resid])


def test_intercept_only(data, panel):
    figure = lsqkit.fit("y ~ 1", data).plot(data)
    assert_allclose(dots(panel(figure, "leverage")), [np.full(40, 1 / 40), stats.zscore(data["y"])])


@pytest.mark.parametrize("y", [[3.0, 5, 7, 9], [0.0, 0, 0, 0], [1.0, 4], [2.0]])
def test_an_exact_fit_says_so(panel, y):
    table = {"x": np.arange(len(y)), "y": y}
    figure = lsqkit.fit("y ~ x", table).plot(table)
    assert "passes through every row" in panel(figure, "quantiles").texts[0].get_text()
    assert_allclose(dots(panel(figure, "Data"))[1], y)


def test_a_row_of_leverage_one_is_left_out_and_said_to_be(data, panel):
    data["group"] = ["lone", *["rest"] * 39]
    figure = lsqkit.fit("y ~ x + group", data).plot(data)
    peer = sm.OLS(data["y"][1:], sm.add_constant(data["x"][1:])).fit().get_influence()
    assert_allclose(dots(panel(figure, "quantiles"))[1], np.sort(peer.resid_studentized_internal))
    assert "leverage 1" in " ".join(figure.get_supxlabel().split())


def test_of_many_outputs_the_worst_median_and_best_are_shown(panel):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(30, 2))
    Y = X @ rng.normal(size=(2, 50)) + rng.normal(size=(30, 50))
    peers = [sm.OLS(y, sm.add_constant(X)).fit() for y in Y.T]
    figure = lsqkit.fit_arrays(X, Y).plot(X, Y)
    assert len(figure.axes) == 13
    for k in np.argsort([peer.rsquared for peer in peers])[[0, 25, 49]]:
        assert_allclose(dots(panel(figure, f"y{k}\nResiduals and fitted"))[1], peers[k].resid)
    assert_allclose(
        dots(lsqkit.fit_arrays(X, Y).plot(X, Y, which="y7: residuals").axes[0])[1], peers[7].resid
    )


def test_other_rows_than_those_fitted_have_no_leverages(data, panel):
    fit, other = lsqkit.fit("y ~ x", data), data | {"x": data["x"] + 5}
    figure, residuals = fit.plot(other), data["y"] - fit.predict(data) - 5 * fit.coef[1]
    assert "not the rows that were fitted" in figure.get_supxlabel()
    assert not any("leverage" in axes.get_title("left") for axes in figure.axes)
    assert_allclose(dots(panel(figure, "row order"))[1], residuals / fit.statistics()["sigma"][0])
    with pytest.raises(lsqkit.DataError, match="no rows to plot"):
        fit.plot({"x": [1.0, np.nan], "y": [np.nan, 1.0]})


def test_a_figure_shows_in_a_notebook_and_pickles(data, panel):
    settings = repr(matplotlib.rcParams.copy())
    figure = lsqkit.fit("y ~ x", data).plot(data)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert repr(matplotlib.rcParams.copy()) == settings
    assert_array_equal(dots(panel(pickle.loads(pickle.dumps(figure)), "Data"))[0], data["x"])


def test_the_sample_is_unrelated_to_data_from_a_common_seed():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=40_000)
    y = x + rng.standard_normal(40_000)
    dots = max(
        lsqkit.fit_arrays(x, y).plot(x, y).axes[0].collections, key=lambda drawn: len(drawn.get_offsets())
    )
    assert abs(dots.get_offsets()[:, 0].mean() - 0.5) < 0.02
