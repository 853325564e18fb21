"""Each window's numbers are those of `fit` on its rows."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from samples import close, table

import lsqkit
from lsqkit import DataError, LsqkitWarning, OptionError
from lsqkit.cli.commands import app

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def same_as_fit(found, formula, rows, rtol=1e-12, **options):
    """`found` is one row of the result. Gives the fit."""
    fit = lsqkit.fit(formula, rows, **options)
    coef, error = (np.array(list(found[name].values()), float) for name in ("coef", "std_error"))
    assert np.array_equal(np.isnan(coef), np.isnan(fit.coef))
    assert not (np.abs(coef - fit.coef) > rtol * np.fmax(np.abs(fit.coef), fit.std_error)).any()
    close(error, fit.std_error, rtol)
    close(
        [found[name] for name in ("n", "sigma", "r2")],
        fit.statistics().select("n", "sigma", "r2").row(0),
        rtol,
        1e-300,
    )
    return fit


def check(formula, data, window, ends, rtol=1e-12, half_life=None, min_rows=None, **options):
    found = lsqkit.rolling(formula, data, window, half_life=half_life, min_rows=min_rows, **options)
    for end in ends:
        rows = data[max(end + 1 - (window or len(data)), 0) : end + 1]
        faded = {"weights": 0.5 ** (np.arange(len(rows))[::-1] / half_life)} if half_life else {}
        fit = same_as_fit(found.row(end, named=True), formula, rows, rtol, **options, **faded)
        if end + 1 < len(data):
            close([found["forecast"][end + 1]], fit.predict(data[end + 1]), 10 * rtol)
    return found


@pytest.mark.parametrize("window", [30, None])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ 0 + x + z", {}),
        ("y ~ x * g + offset(z)", {"weights": "w"}),
        ("y ~ x + I(x^2) + I(x^3)", {"sigma": "w"}),
        ("y ~ x + z", {"counts": "c", "min_rows": 10}),
        ("y ~ x + z", {"half_life": 4.5}),
        ("y ~ x + h", {"ridge": 3.0, "standardize": True, "half_life": 9}),
        ("y ~ x + z", {"ridge": 2.0, "penalize_intercept": True}),
    ],
)
def test_each_option_equals_the_single_fit(formula, options, window):
    check(formula, table(rows=300), window, [29, 30, 58, 59, 173, 299], **options)


@settings(max_examples=20)
@given(
    seed=st.integers(0, 10**6),
    offset=st.sampled_from([0.0, 1e9]),
    outlier=st.sampled_from(["", "x", "y", "xy", "xzy"]),
    formula=st.sampled_from(["y ~ x + z", "y ~ x + I(x^2)", "y ~ x * z", "y ~ 0 + x + z"]),
    window=st.integers(8, 60),
)
def test_twelve_digits_before_with_and_after_an_outlier(seed, offset, outlier, formula, window):
    x, z, noise = np.random.default_rng(seed).standard_normal((3, 200))
    columns = {"x": x + offset, "z": z - offset, "y": 1 + 2 * x - z + noise + offset}
    for name in outlier:
        columns[name][70] = 1e13
    check(formula, pl.DataFrame(columns), window, [69, 70, 75, 69 + window, 70 + window, 199])


def test_every_build_of_the_kernel(variant):
    check("y ~ x + z", table(rows=12_000), 700, [699, 5999, 6000, 11_999], half_life=100)


def test_local_polynomials_far_from_the_centre():
    t = np.arange(20_000.0)
    data = pl.DataFrame({"t": t, "y": np.sin(t / 9) + np.random.default_rng(0).normal(0, 0.1, len(t))})
    check("y ~ t + I(t^2) + I(t^3)", data, 25, [24, 500, 10_000, 19_999])


def test_exact_and_nearly_exact_fits():
    data = table(rows=3000).with_columns(
        exact=2 * pl.col("id"), close=1 + 2 * pl.col("x") + 1e-11 * pl.col("u")
    )
    check("close ~ x", data, None, [10, 11, 1500, 2999])
    found = lsqkit.rolling("exact ~ id + z", data, 20)[19:]
    assert found["coef"].unique().to_list() == [{"Intercept": 0, "id": 2, "z": 0}]
    assert (found["sigma"] == 0).all()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_units(scale):
    check("y ~ x + z", table().with_columns(pl.col("x", "y") * scale), 20, [19, 20, 60, 119])


def test_nulls_until_there_are_enough_rows():
    data = table(rows=12).with_columns(y=pl.when(pl.int_range(12) != 6).then("y"))
    with pytest.warns(LsqkitWarning, match="Dropped 1 row"):
        found = lsqkit.rolling("y ~ x", data, 4)
    assert found.columns == ["n", "sigma", "r2", "forecast", "coef", "std_error"]
    assert found["n"].to_list() == [1, 2, 3, 4, 4, 4, 3, 3, 3, 3, 4, 4]
    assert found["coef"].struct["x"].is_not_null().arg_true().to_list() == [3, 4, 5, 10, 11]
    # A row is forecast even without its output.
    assert found["forecast"].is_not_null().arg_true().to_list() == [4, 5, 6, 11]
    check("y ~ x", data, 5, [4, 6, 7, 10, 11], min_rows=4, half_life=2)
    assert lsqkit.rolling("y ~ x", data, None)["sigma"].null_count() == 2
    assert lsqkit.rolling("y ~ x", data, 50)["sigma"].null_count() == 12


def test_a_constant_term_is_null_and_forecasts_only_what_it_can():
    data = pl.DataFrame({"x": [1, 1, 1, 1, 2, 3], "y": [1, 2, 6, 4, 5, 9]})
    with pytest.warns(LsqkitWarning, match=r"2 windows.*\(x\)"):
        found = lsqkit.rolling("y ~ x", data, 3)
    assert found["coef"][2] == {"Intercept": 3, "x": None}
    assert found["forecast"].to_list() == [None, None, None, 3, None, 5]


def dated(rows=150):
    hours = np.random.default_rng(1).integers(0, 24 * 9, rows) // 12 * 12
    return table(rows=rows).with_columns(t=dt.datetime(2024, 3, 24) + pl.duration(hours=pl.Series(hours)))


@pytest.mark.parametrize("window", ["3d", dt.timedelta(hours=60), "1mo", None])
def test_windows_of_time_within_groups(window, small_batches):
    data = dated()
    found = lsqkit.rolling("y ~ x", data, window, time="t", by="h", half_life="2d")
    for place in range(0, 150, 13):
        now, own = data["t"][place], data.filter(h=data["h"][place])

        def rows(end, own=own):
            reach = (
                pl.lit(end).dt.offset_by(f"-{window or '1y'}")
                if not isinstance(window, dt.timedelta)
                else end - window
            )
            inside = own.filter(pl.col("t") > reach, pl.col("t") <= end)
            return inside.with_columns(fade=0.5 ** ((end - pl.col("t")).dt.total_hours() / 48))

        if len(rows(now)) > 2:
            same_as_fit(found.row(place, named=True), "y ~ x", rows(now), weights="fade")
        before = own.filter(pl.col("t") < now)["t"].max()
        if before and len(rows(before)) > 2:
            close(
                found["forecast"][place],
                lsqkit.fit("y ~ x", rows(before), weights="fade").predict(data[place]),
            )
        else:
            assert found["forecast"][place] is None


def test_months_cover_what_they_do_in_polars():
    times = pl.datetime_range(dt.datetime(2023, 2, 25), dt.datetime(2023, 4, 2), "5h", eager=True)
    data = table(rows=len(times)).with_columns(t=times)
    starts = times.dt.offset_by("-1mo")
    means = [
        data.filter(pl.col("t") > start, pl.col("t") <= end)["y"].mean()
        for start, end in zip(starts, times, strict=True)
    ]
    close(lsqkit.rolling("y ~ 1", data, "1mo", time="t", min_rows=1)["coef"].struct["Intercept"], means)


@pytest.mark.parametrize("window", [10, "20i"])
def test_row_order_does_not_matter_given_time(window):
    data = table().with_columns(t=2 * pl.int_range(pl.len()).over("k"))
    order = np.random.default_rng(0).permutation(120)
    found = lsqkit.rolling("y ~ x + lag(y)", data[order], window, time="t", by="k", min_rows=5)
    for key in "rst":
        own = data.filter(k=key).with_columns(before=pl.col("y").shift())
        expected = lsqkit.rolling("y ~ x + before", own, 10, min_rows=5).select("n", "sigma", "forecast")
        assert_frame_equal(
            found[order.argsort()].filter(data["k"] == key).select(expected.columns), expected, rel_tol=1e-13
        )


def test_a_row_without_a_time_or_key_gets_nulls():
    data = table(rows=8).with_columns(
        t=pl.Series([1, 2, None, 3, 4, 5, 6, 7]), k=pl.Series([1, 1, 1, 1, None, 1, 1, 1])
    )
    assert lsqkit.rolling("y ~ x", data, 3, time="t", by="k")["n"].to_list() == [1, 2, None, 3, None, 3, 3, 3]


def test_several_outputs_are_fields():
    data = table()
    both = lsqkit.rolling("y + y2 ~ x", data, 10)
    alone = lsqkit.rolling("y2 ~ x", data, 10)
    assert_frame_equal(
        both.select("n", *(pl.col(name).struct["y2"].alias(name) for name in alone.columns[1:])), alone
    )


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"window": 0}, OptionError, "window="),
        ({"window": 2.5}, OptionError, "window="),
        ({"window": "3d"}, OptionError, "needs time="),
        ({"window": "soon", "time": "t"}, OptionError, "a duration such as"),
        ({"window": "0d", "time": "t"}, OptionError, "longer than 0"),
        ({"window": "3d", "time": "x"}, OptionError, "30i"),
        ({"window": 5, "time": "t"}, DataError, "Two rows have the time"),
        ({"window": 5, "min_rows": 6}, OptionError, "min_rows="),
        ({"window": 5, "half_life": -1}, OptionError, "half_life="),
        ({"window": None, "time": "t", "half_life": "1mo"}, OptionError, "varies"),
        ({"window": 5, "se": "hc1"}, OptionError, "se="),
        ({"window": 5, "ridge": "auto"}, OptionError, "auto"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        lsqkit.rolling("y ~ x", dated(), **options)


def test_the_plot_follows_each_group_over_time():
    data = dated()
    found = lsqkit.rolling("y ~ x", data, "4d", time="t", by="h")
    intercept, slope = lsqkit.plot_rolling(found, data["t"], data["h"]).axes
    own = found.with_columns(data["t"]).filter(data["h"] == "q").sort("t")
    close(slope.lines[1].get_ydata()[::2], own["coef"].struct["x"].to_numpy())
    assert len(intercept.collections) == 2


def test_the_command_spreads_the_structs_in_a_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dated().write_csv("d.csv")
    flags = ["--window", "3d", "--time", "t", "--by", "h", "--half-life", "1d", "--min-rows", "4"]
    app(["rolling", "y ~ x", "d.csv", *flags, "-o", "r.csv"], standalone_mode=False)
    expected = lsqkit.rolling("y ~ x", dated(), "3d", "t", "h", min_rows=4, half_life="1d")
    close(pl.read_csv("r.csv")["coef.x"].to_numpy(), expected["coef"].struct["x"].to_numpy())


def test_rows_outside_the_subset_take_no_place_in_a_window():
    data = table()
    found, chosen = lsqkit.rolling("y ~ x", data, 10, subset="z > 0"), data["z"] > 0
    assert_frame_equal(found.filter(chosen), lsqkit.rolling("y ~ x", data.filter(chosen), 10))
    assert found.filter(~chosen)["n"].is_null().all()


def test_a_step_that_has_long_faded_still_sets_its_coefficient():
    rows = np.arange(1150)
    data = table(rows=1150).with_columns(step=pl.Series(np.where(rows < 1075, 0.1, 0.7)))
    found = lsqkit.rolling("y ~ step", data, None, half_life=0.25)["coef"].struct["step"]
    for end in 1080, 1100, 1120, 1140:
        own = data[: end + 1].with_columns(w=0.5 ** ((end - rows[: end + 1]) * 4.0))
        low, high = (np.average(part["y"], weights=part["w"]) for part in own.partition_by("step"))
        close(found[end], (high - low) / (0.7 - 0.1), 1e-12)


@pytest.mark.parametrize(("window", "half_life"), [(10, None), (10, 3), (600, None)])
def test_an_output_that_stands_still_for_a_while(window, half_life):
    data = table(rows=1500).with_columns(
        y=pl.when(pl.int_range(1500).is_between(700, 1400)).then(0.3).otherwise("y")
    )
    found = lsqkit.rolling("y ~ x", data, window, half_life=half_life)[699 + window : 1401]
    assert found.select("sigma", "r2", pl.col("coef").struct["x"]).unique().rows() == [(0, None, 0)]
    check(
        "y ~ x", data.with_columns(y=pl.col("y") + 1e-10 * pl.col("u")), window, [1399], half_life=half_life
    )
