"""Each window's numbers are those of `fit` on its rows."""

import datetime as dt
import signal
import threading
import time
import warnings
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from flint import fmpq, fmpq_mat
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from samples import close, table
from scipy import stats

import lsqkit
from lsqkit import DataError, LsqkitWarning, OptionError
from lsqkit.batch import Batch
from lsqkit.cli.commands import app
from lsqkit.data.columns import to_column
from lsqkit.many import window_repairs
from lsqkit.result import model_of

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def under_decay(fit, rows, options):
    """σ and the errors over σ, from A = X'DWX + P and B = X'D²WX in rational arithmetic."""
    encoder, decay = model_of(fit).encoder, rows["fade"].to_numpy()
    w = rows[options["weights"]].to_numpy() if "weights" in options else np.ones(len(rows))
    kept = ~np.isnan(fit.coef)
    design = replace(encoder.design, centres={})
    batch = Batch(
        {name: to_column(rows[name], role, name, str) for name, role in design.roles().items()},
        len(rows),
        str,
    )
    columns = design.encode(batch, encoder.levels).rows.columns(encoder.columns.layout.positions[kept])
    X = np.array(
        [[Fraction(hi) + Fraction(lo) for hi, lo in zip(x.hi, x.low, strict=True)] for x in columns]
    ).T
    d, w = (np.array(list(map(Fraction, each))) for each in (decay, w))
    A, B = X.T * (d * w) @ X, X.T * (d * d * w) @ X
    for j in range(1, len(A)):
        variance = A[j, j] / A[0, 0] - (A[0, j] / A[0, 0]) ** 2
        A[j, j] += Fraction(options.get("ridge", 0)) * (variance if options.get("standardize") else 1)
    A, B = (fmpq_mat([[fmpq(*each.as_integer_ratio()) for each in row] for row in M]) for M in (A, B))
    used, covariance = A.solve(B), A.solve(A.solve(B).transpose())
    left = fmpq(*d.sum().as_integer_ratio()) - sum(used[j, j] for j in range(kept.sum()))
    errors = np.full(len(kept), np.nan)
    errors[kept] = [float(covariance[j, j]) ** 0.5 for j in range(kept.sum())]
    return (fit.statistics()["rss"][0] / float(left)) ** 0.5, errors


def same_as_fit(found, formula, rows, rtol=1e-12, **options):
    """`found` is one row of the result. A column `fade` is the rows' decay. Gives the fit."""
    if "fade" in rows.columns:
        rows = rows.drop_nulls("y")
        weights = rows["fade"] * (rows[options["weights"]] if "weights" in options else 1)
        fit = lsqkit.fit(formula, rows, **options | {"weights": weights})
        sigma, errors = under_decay(fit, rows, options)
        errors *= sigma
    else:
        fit = lsqkit.fit(formula, rows, **options)
        sigma, errors = fit.statistics()["sigma"][0], fit.std_error
    coef, error = (np.array(list(found[name].values()), float) for name in ("coef", "std_error"))
    assert np.array_equal(np.isnan(coef), np.isnan(fit.coef))
    assert not (np.abs(coef - fit.coef) > rtol * np.fmax(np.abs(fit.coef), fit.std_error)).any()
    close(error, errors, rtol)
    close([found["n"], found["sigma"], found["r2"]], [fit.n, sigma, fit.statistics()["r2"][0]], rtol, 1e-300)
    return fit


def check(formula, data, window, ends, rtol=1e-12, half_life=None, min_rows=None, **options):
    found = lsqkit.rolling(formula, data, window, half_life=half_life, min_rows=min_rows, **options)
    for end in ends:
        rows = data[max(end + 1 - (window or len(data)), 0) : end + 1]
        if half_life:
            rows = rows.with_columns(fade=0.5 ** (np.arange(len(rows))[::-1] / half_life))
        fit = same_as_fit(found.row(end, named=True), formula, rows, rtol, **options)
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
        ("y ~ x + I(x^2) + g", {"half_life": 12, "weights": "w"}),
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
            same_as_fit(found.row(place, named=True), "y ~ x", rows(now))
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
        ({"window": np.timedelta64(5), "time": "t"}, OptionError, "a duration such as"),
        ({"window": np.timedelta64("NaT", "D"), "time": "t"}, OptionError, "a duration such as"),
        ({"window": -dt.timedelta(1), "time": "t"}, OptionError, "window="),
        ({"window": "3i", "time": "t"}, OptionError, "holds dates"),
        ({"window": True}, OptionError, "window="),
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


@pytest.mark.parametrize(("half_life", "most"), [(2, 1), (10, 0.964), (30, 0.964)])
def test_limits_under_decay_cover_at_their_level(half_life, most):
    """With only a few rows' worth of weight, they may cover more."""
    groups, rows = 4000, 8 * half_life
    x, noise = np.random.default_rng(half_life).standard_normal((2, groups * rows))
    data = {"x": x, "y": 2 * x + noise, "k": np.arange(groups).repeat(rows)}
    last = lsqkit.rolling("y ~ x", data, None, by="k", half_life=half_life).gather_every(rows, rows - 1)
    margin = stats.t.ppf(0.975, last["df_resid"]) * last["std_error"].struct["x"]
    # Four standard errors of each mean.
    assert 0.936 < ((last["coef"].struct["x"] - 2).abs() < margin).mean() < most
    assert abs((last["sigma"] ** 2).mean() - 1) < 4 * (2 / last["df_resid"].mean() / groups) ** 0.5


def test_counts_under_decay_are_copies_of_a_row():
    data = table().with_columns(t=pl.int_range(120), c=pl.col("c") + 1)
    copied = data[np.arange(120).repeat(data["c"])]
    options = {"time": "t", "half_life": "9i", "min_rows": 1}
    expected = lsqkit.rolling("y ~ x", copied, None, **options).filter(copied["t"].is_last_distinct())
    found = lsqkit.rolling("y ~ x", data, None, counts="c", **options)
    assert_frame_equal(found[3:], expected[3:], rel_tol=1e-12)


def test_errors_of_an_event_that_has_long_faded():
    data = table(rows=700).with_columns(event=(pl.int_range(700) < 5).cast(float))
    check("y ~ x + event", data, None, [50, 300, 500, 699], half_life=1)


def test_errors_under_decay_where_the_sums_lack_digits():
    t = np.arange(3000.0)
    data = pl.DataFrame({"t": t + 1e7, "x": np.cos(t), "y": np.sin(t / 9) + np.cos(t * t)})
    check("y ~ x * t + I(t^2):x", data, 25, [24, 500, 2999], half_life=10)


@pytest.mark.parametrize("scale", [1e4, 1e9])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + v + total", {"ridge": 1.0}),
        ("y ~ x + v + total", {"ridge": 1e-9, "standardize": True}),
        ("y ~ x + v + total", {"ridge": 1.0, "penalize_intercept": True, "weights": "w"}),
        ("y ~ 0 + x + v + total", {"ridge": 1.0}),
        ("y ~ x + v + total", {"ridge": 1.0, "half_life": 100}),
        ("total ~ x + v", {"ridge": 100.0}),
    ],
)
def test_an_expanding_ridge_on_dependent_columns_fits_no_window_alone(formula, options, scale, monkeypatch):
    monkeypatch.setattr(window_repairs, "fit_alone", None)
    data = table(rows=1500).with_columns(x=(pl.col("x") * scale).round(), v=(pl.col("z") * scale).round())
    check(formula, data.with_columns(total=pl.col("x") + pl.col("v")), None, [9, 700, 1499], 1e-10, **options)


def test_terms_measured_from_an_absent_baseline_are_null():
    data = table(rows=90).with_columns(g=pl.Series([*"abc" * 10, *"bc" * 30]))
    with pytest.warns(LsqkitWarning, match=r"baseline level.*\(Intercept, g\[b\] and g\[c\]\)"):
        found = lsqkit.rolling("y ~ x + g", data, 20)
    fit = lsqkit.fit("y ~ x + g", data[60:80])
    for name, values in ("coef", fit.coef), ("std_error", fit.std_error):
        close(list(found[name][79].values()), [np.nan, values[1], np.nan, np.nan])
    close(found["forecast"][80], fit.predict(data[80]))


def test_a_level_that_comes_late_is_not_the_baseline():
    data = table(rows=90).with_columns(g=pl.Series([*"bc" * 15, *"abc" * 20]))
    with pytest.warns(LsqkitWarning, match="baseline of g is 'b'"):
        found = lsqkit.rolling("y ~ g", data, None)
    close(list(found["coef"][89].values()), lsqkit.fit("y ~ C(g, ref='b')", data).coef)


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("ns(x, df=3)", "knots="),
        ("bs(x, knots=c(2, 3))", "boundary_knots="),
        ("scale(x)", "standardize=True"),
        ("exp(center(x))", "I\\(x - 10\\)"),
        ("poly(x, 2)", "raw=TRUE"),
        ("rbf(x, 3)", "centers="),
        ("fourier(x, 1)", "period="),
        ("cut(x, 3)", "breaks"),
        ("as.numeric(factor(g))", "in the data"),
        ("lead(x)", "lag"),
    ],
)
def test_a_term_that_would_see_later_rows_is_refused(term, advice):
    with pytest.raises(OptionError, match=f"later.*{advice}"):
        lsqkit.rolling(f"y ~ {term}", table().with_row_index("t"), 30, time="t")


@pytest.mark.parametrize(
    ("window", "same"),
    [
        (np.timedelta64(5, "D"), "5d"),
        (np.timedelta64(60 * 3600 * 10**9, "ns"), "2d12h"),
        (np.timedelta64(1, "M"), "1mo"),
        ("99999999999999999999d", None),
        ("99999999999999999999y", None),
        (dt.timedelta.max, None),
    ],
)
def test_odd_durations(window, same):
    found, expected = (lsqkit.rolling("y ~ x", dated(), each, time="t") for each in (window, same))
    assert_frame_equal(found, expected)


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Float32])
def test_windows_longer_than_any_number(dtype):
    data = table().with_columns(t=pl.int_range(120).cast(dtype))
    expected = lsqkit.rolling("y ~ x", data, None, min_rows=3)
    for window in "99999999999999999999i", 10**400, 1e300:
        assert_frame_equal(lsqkit.rolling("y ~ x", data, window, time="t", min_rows=3), expected)
    found = lsqkit.rolling("y ~ x", data, None, half_life=10**400).drop("df_resid")
    assert_frame_equal(found, expected, rel_tol=1e-9)


@pytest.mark.parametrize("name", ["x", "y", "w"])
@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}, {"half_life": 5}])
def test_the_largest_numbers_bring_no_message_from_numpy(name, options):
    data = table().with_columns(
        pl.when(pl.int_range(120).is_in([50, 51])).then(1e308).otherwise(name).alias(name)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        found = lsqkit.rolling("y ~ x + z", data, 10, weights="w", **options)
    clean = lsqkit.rolling("y ~ x + z", table(), 10, weights="w", **options)
    assert_frame_equal(found[62:], clean[62:], rel_tol=1e-11)


def test_an_interrupt_is_heard_at_once(request):
    # A process that a shell starts in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    columns = np.random.default_rng(0).standard_normal((201, 20_000))
    data = {f"x{k}": column for k, column in enumerate(columns)}
    timer = threading.Timer(1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    start = time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        lsqkit.rolling("x0 ~ .", data, 1000, half_life=500)
    check("y ~ x", table(), 10, [20])
    spent = time.process_time()
    time.sleep(0.5)
    assert time.monotonic() - start < 5 and time.process_time() - spent < 0.4


def test_the_first_bands_do_not_flatten_the_plot():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    found = lsqkit.rolling("y ~ x", {"x": x, "y": x + noise}, None)
    slopes, errors = (found[name].struct["x"].drop_nulls() for name in ("coef", "std_error"))
    low, high = lsqkit.plot_rolling(found, which="x").axes[0].get_ylim()
    assert low < slopes.min() and slopes.max() < high
    assert high - low < slopes.max() - slopes.min() + 25 * errors.median() < 25 * errors[0]
