"""The step in time: what the times show, what step= overrides, and what a saved fit keeps."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import close, noted, same_fit

import lsqkit
from lsqkit.cli.commands import app
from lsqkit.passes import timeline

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
USES = [
    ("y ~ lag(x)", {}),
    ("y ~ x", {"se": "hac"}),
    ("y ~ x", {"se": "driscoll_kraay"}),
    ("y ~ x", {"correlation": "ar1"}),
]
K = np.arange(60)
HOLES = np.delete(K, [9, *range(30, 40)])


def series(times, **more):
    x, noise = (
        np.convolve(each, [1, 0.8], "same") for each in np.random.default_rng(0).normal(size=(2, len(times)))
    )
    return {"t": times, "x": x, "y": x + noise, **more}


def steps_as(times, plain, unit=None, **options):
    """Gives the fit with a lag."""
    fits = []
    for formula, errors in USES:
        fits.append(lsqkit.fit(formula, series(times), time="t", unit=unit, **options, **errors))
        same_fit(fits[-1], lsqkit.fit(formula, series(plain), time="t", unit=unit, step=1, **errors))
    return fits[0]


def days(offsets, start="2024-01-01"):
    return np.datetime64(start) + offsets


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (199001 + HOLES // 12 * 100 + HOLES % 12, "read as yyyymm, and steps by 1 month"),
        (19501 + HOLES // 4 * 10 + HOLES % 4, "read as yyyyq, and steps by 1 quarter"),
        (1_700_000_000 + 60 * HOLES + (HOLES == 20), "steps by 60."),
        (pd.Series(pd.period_range("1990Q1", periods=60, freq="Q")[HOLES]), "steps by 1 quarter"),
        (pd.Series(pd.period_range("1990-01-01", periods=60, freq="W")[HOLES]), "steps by 1 week"),
        (days(HOLES, "2024-01-01T00"), "steps by 1 hour"),
        (days(30 * HOLES), "steps by 30 days"),
        (days(HOLES, "1990").astype("M8[D]") - 1, "steps by 1 year"),
        (HOLES / 4, "steps by 0.25"),
    ],
)
def test_a_hole_is_a_hole_and_a_note_counts_them(times, words):
    assert noted(steps_as(times, HOLES), words, "11 holes")


@pytest.mark.parametrize(
    "times", [K, 1950 + 5 * K, days(K), days(K, "1990-01").astype("M8[D]"), 60 * K + (K == 20)]
)
@pytest.mark.parametrize(("formula", "errors"), USES)
def test_even_times_need_no_note(times, formula, errors):
    assert not noted(lsqkit.fit(formula, series(times), time="t", **errors), "Time")


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (np.busday_offset("2024-01-01", HOLES), "trading days"),
        (np.busday_offset("2024-01-01", HOLES, weekmask="Sun Mon Tue Wed Thu"), "trading days"),
        (np.busday_offset("2024-01-01", K[:49], weekmask="Mon Wed Fri"), "no grid"),
        (np.random.default_rng(0).exponential(size=49).cumsum(), "no grid"),
        (np.random.default_rng(0).integers(1, 600, 49).cumsum(), "no grid"),
        (days(np.random.default_rng(0).integers(3, 60, 49).cumsum()), "no grid"),
    ],
)
def test_trading_days_and_times_on_no_grid_follow_each_other(times, words):
    assert noted(steps_as(times, K[:49]), words)


@pytest.mark.parametrize(
    ("week", "spelling"), [("1111100", "M8[D]"), ("1111110", "M8[D]"), ("1111001", "M8[D]"), ("1111100", int)]
)
@pytest.mark.parametrize("absent", [18, 1000])
def test_a_long_absence_from_trading_is_a_hole(week, spelling, absent):
    plain = K + absent * (K >= 40)
    # A closure of ten working days is no hole.
    times = np.busday_offset("2024-01-01", plain + 10 * (K >= 50), weekmask=week).astype(spelling)
    assert noted(steps_as(times, plain), "trading days", f"{absent:,} holes")
    fit = lsqkit.fit("y ~ lag(x)", series(times), time="t")
    assert np.isnan(fit.predict(series(times[[0, 1, 39]]))).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("seen", "digits", "step", "in_a_year"),
    [(4, 100, "1mo", 12), (3, 100, None, 12), (3, 100, "1q", 4), (2, 10, "1q", 4), (4, 100, None, 4)],
)
def test_the_first_periods_of_each_year(seen, digits, step, in_a_year):
    year, period = np.divmod(K, seen)
    times, plain = (2000 + year) * digits + period + 1, in_a_year * year + period
    steps_as(times, plain, step=step)
    found = lsqkit.rolling("y ~ x", series(times), "24i", time="t", step=step, min_rows=3)
    assert found["n"].equals(lsqkit.rolling("y ~ x", series(plain), "24i", time="t", min_rows=3)["n"])


def test_units_with_times_of_their_own_follow_those():
    times, unit = np.random.default_rng(0).exponential(size=(3, 20)).cumsum(axis=1).ravel(), K // 20
    for formula, errors in *USES[:2], USES[3]:
        found, expected = (
            lsqkit.fit(formula, series(t), time="t", unit=unit, **errors) for t in (times, K % 20)
        )
        same_fit(found, expected)
    shared = times[:20][HOLES % 20]
    steps_as(shared, HOLES % 20, unit=HOLES // 20)


def test_a_firm_may_change_its_fiscal_year():
    years, firm = HOLES % 20, HOLES // 20
    months = np.where((firm == 2) & (years > 9), 5, 11)
    times = (np.datetime64("2000-01") + 12 * years + months + 1).astype("M8[D]") - 1
    assert noted(steps_as(times, years, unit=firm), "1 year", "1 gap")
    steps_as(times, years, unit=firm, step="1y")


def test_a_sample_of_the_units_shows_their_step(monkeypatch, small_batches):
    monkeypatch.setattr(timeline, "_SAMPLE_ROWS", 50)
    firm, years = np.divmod(np.random.default_rng(0).permutation(400), 10)
    times = np.datetime64("2000-01") + 12 * years + firm % 12
    steps_as(times.astype("M8[D]"), years, unit=firm)


@pytest.mark.parametrize(
    ("times", "step", "plain"),
    [
        (HOLES, "distinct", K[:49]),
        (days(HOLES), "distinct", K[:49]),
        (199001 + K // 12 * 100 + K % 12, 1, K // 12 * 100 + K % 12),
        (199001 + HOLES // 12 * 100 + HOLES % 12, "1mo", HOLES),
        (HOLES / 10, 0.1, HOLES),
        (3 * HOLES, "3i", HOLES),
        (np.busday_offset("2024-01-01", K), "1d", K // 5 * 7 + K % 5),
        (days(7 * HOLES), dt.timedelta(weeks=1), HOLES),
        (days(7 * HOLES), np.timedelta64(7, "D"), HOLES),
        (days(HOLES, "1990-01").astype("M8[D]") + HOLES * 11 % 28, "1mo", HOLES),
    ],
)
def test_step_overrides_what_the_times_show(times, step, plain):
    steps_as(times, plain, step=step)


@pytest.mark.parametrize(
    ("times", "options", "words"),
    [
        (K, {"step": 0}, "positive number"),
        (K, {"step": True}, "positive number"),
        (K, {"step": float("nan")}, "positive number"),
        (K, {"step": "monthly"}, "a duration such as"),
        (K, {"step": "1mo2d"}, "positive number"),
        (K, {"step": "1d"}, "holds plain numbers"),
        (days(K), {"step": 1}, "holds dates"),
        (K, {"step": 2}, "step= is 2, but these times do not"),
        (days(K), {"step": "1mo"}, "2024-01-01 and 2024-01-02, within one step"),
        (K, {"time": None, "step": 1}, "no meaning without time="),
        (np.append(K, np.inf), {}, "finite"),
        ([f"{k % 12 + 1}/{k // 12 + 1}/2024" for k in K], {}, "day-first or month-first"),
        (60 * K, {"step": 1}, "no two times within 3 lags: the nearest are 60 steps"),
        (60 * K, {"step": 1, "se": "driscoll_kraay"}, "no two times within"),
        (K, {"unit": K}, "each unit has only one"),
        (K, {"lags": 2**63}, "limit of 1,000,000,000"),
        (K, {"lags": 10**400}, "limit of 1,000,000,000"),
    ],
)
def test_refusals(times, options, words):
    with pytest.raises(lsqkit.LsqkitError, match=words):
        lsqkit.fit("y ~ x", series(times), **{"time": "t", "se": "hac"} | options)


def test_an_even_gap_cannot_show_a_negative_correlation():
    data = series(12 * K) | {"y": (-1.0) ** K + np.sin(K)}
    fit = lsqkit.fit("y ~ x", data, time="t", step=1, correlation="ar1")
    close(fit.coef, lsqkit.fit("y ~ x", data).coef)
    assert fit.digits > 9


def test_new_rows_take_the_step_of_the_fit():
    data = pl.DataFrame(series(days(K)))
    fit = lsqkit.fit("y ~ lag(x)", data, time="t")
    weekdays = data.filter(pl.col("t").dt.weekday() < 6)
    assert np.isnan(fit.predict(weekdays)).sum() == 9
    assert np.isnan(fit.predict(weekdays, step="distinct")).sum() == 1
    close(fit.predict(data.with_columns(pl.col("t").dt.strftime("%Y%m%d").cast(int))), fit.predict(data))
    with pytest.raises(lsqkit.DataError, match="step by 1 day, but these times do not"):
        fit.predict(series(days(K, "2024-01-01T00")))
    with pytest.raises(lsqkit.DataError, match="written as yyyymm"):
        lsqkit.fit("y ~ lag(x)", series(199001 + K[:12]), time="t").predict(series(199001 + K))


def test_the_command_takes_a_step(tmp_path, capsys):
    pl.DataFrame(series(days(HOLES))).write_csv(tmp_path / "d.csv")
    for step, n in ("1d", 46), ("distinct", 48):
        flags = ["--time", "t", "--step", step, "--json"]
        app(["fit", "y ~ lag(x)", str(tmp_path / "d.csv"), *flags], standalone_mode=False)
        assert json.loads(capsys.readouterr().out)["statistics"][0]["n"] == n


@pytest.mark.parametrize("time", ["code", "date", "tenths"])
def test_a_file_of_version_2_keeps_its_own_step(time):
    folder = Path(__file__).parent / "saved" / "steps"
    data = pl.read_csv(folder / "data.csv", try_parse_dates=True)
    close(lsqkit.load(folder / f"{time}.json").predict(data), data[f"fit by {time}"], 1e-14)


def test_the_difference_of_huge_integers_is_exact(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    steps = np.random.default_rng(0).integers(1, 50, 60)
    data = {"t": K, "k": 2**60 + steps.cumsum(), "y": 2.0 * steps}
    close(lsqkit.fit("y ~ diff(k)", data, time="t").coef, [0, 2], atol=1e-14)


def test_durbin_watson_pairs_no_rows_across_a_hole():
    data = series(HOLES)
    fit = lsqkit.fit("y ~ x", data, time="t")
    residuals = fit.residuals(data)
    expected = 48 * (np.diff(residuals)[np.diff(HOLES) == 1] ** 2).mean() / (residuals**2).sum()
    assert any(f"Durbin-Watson {expected:.2f}" in axes.get_title("left") for axes in fit.plot(data).axes)
