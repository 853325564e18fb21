"""Spelling the same times in another way changes nothing. The plain spelling is 0, 1, 2… with holes."""

import datetime as dt
import os

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lsqkit

CASES = int(os.environ.get("LSQKIT_CASES", "1"))
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")

K, UNIT, LATE = pl.col("k"), pl.col("unit"), pl.col("late")
MONTH = pl.date(1990 + K // 12, 1 + K % 12, 1)
QUARTER = pl.date(1950 + K // 4, 1 + 3 * (K % 4), 1)
WEEK = pl.date(2019, 11, 1) + pl.duration(weeks=K)
ISO_WEEK = pl.date(2014, 11, 7) + pl.duration(weeks=K)
DAY = pl.date(2024, 2, 20) + pl.duration(days=K)
HOUR = pl.datetime(2023, 12, 31) + pl.duration(hours=K)
FISCAL = pl.date(1960 + K, 12 - 3 * UNIT, 1).dt.month_end()
TRADING = pl.date(2023, 12, 4).dt.add_business_days(K, holidays=[dt.date(2023, 12, 25), dt.date(2024, 1, 1)])


def local(times, zone):
    return times.cast(pl.Datetime).dt.replace_time_zone(zone)


def digits(times, format):
    return times.dt.strftime(format).cast(pl.Int64)


def business(dates, roll):
    return dates.dt.add_business_days(0, roll=roll)


# Each spelling of step k, and a duration of 12 steps if it has one.
SPELLINGS = {
    "every five years": (1700 + 5 * K, "60i"),
    "small integers": ((K - 40).cast(pl.Int8), "12i"),
    "past 2⁶³": (K.cast(pl.UInt64) + pl.lit(2**63, pl.UInt64), "12i"),
    "tenths": (K * 0.1, None),
    "yyyymm": (digits(MONTH, "%Y%m"), "12mo"),
    "yyyymm, as floats": (digits(MONTH, "%Y%m").cast(float), "12i"),
    "yyyymm, of quarters": (digits(QUARTER, "%Y%m") + 2, "3y"),
    "yyyy.mm": (digits(MONTH, "%Y%m") / 100, "1y"),
    "yyyyq": (19501 + K // 4 * 10 + K % 4, "12i"),
    "yyyy.q": ((1950.1 + K // 4 + K % 4 / 10).cast(pl.Float32), "12q"),
    "yyyyqq": (195001 + K // 4 * 100 + K % 4, "3y"),
    "yyyyh": (19501 + K // 2 * 10 + K % 2, "6y"),
    "yyyyww": (201940 + K + 48 * ((K + 39) // 52), "12w"),
    "yyyyww, by ISO": (digits(WEEK, "%G%V"), "12i"),
    "yyyyddd": (digits(DAY - pl.duration(days=70), "%Y%j"), "12d"),
    "yyyymmdd": (digits(DAY, "%Y%m%d"), "12d"),
    "yyyymmdd, of month ends": (digits(MONTH.dt.month_end(), "%Y%m%d"), "12mo"),
    "yyyymmddhhmm": (digits(HOUR, "%Y%m%d%H%M"), "12h"),
    "a counter that looks like yyyymm": (199001 + K, None),
    "a counter that looks like yyyyq": (19501 + K, "12i"),
    "fifties that look like yyyyww": (200000 + 50 * K, "600i"),
    "fractional years": ((2001 + K / 12).round(2), None),
    "fractional years, of quarters": ((2001.001 + K / 4).round(1), None),
    "Stata's months": ((360 + K).cast(pl.Float32), "12i"),
    "Stata's days, of month ends": (MONTH.dt.month_end().cast(pl.Int32) + 3653, None),
    "epoch seconds, one late": (1_700_000_000 + 60 * K + (K == 7), None),
    "epoch seconds with jitter": (1_700_000_019 + 60 * K + LATE, None),
    "epoch nanoseconds": (1_700_000_000 * 10**9 + 100 * K, "1200i"),
    "timestamps with jitter": (HOUR + pl.duration(minutes=LATE), None),
    "elapsed times": (pl.duration(milliseconds=20 * K), "240ms"),
    "month starts": (MONTH, "12mo"),
    "month ends": (MONTH.dt.month_end(), "12mo"),
    "month starts in London": (local(MONTH, "Europe/London"), "1y"),
    "first business days": (business(MONTH, "forward"), "12mo"),
    "last business days": (business(MONTH.dt.month_end(), "backward"), "12mo"),
    "quarter ends": (QUARTER.dt.offset_by("2mo").dt.month_end(), "12q"),
    "weeks": (WEEK, "12w"),
    "weeks with a holiday": (WEEK - pl.duration(days=(K % 9 == 4).cast(int)), None),
    "days": (DAY, "12d"),
    "midnights in London": (local(DAY, "Europe/London"), "12d"),
    "evenings in New York": (local(DAY.cast(pl.Datetime) + pl.duration(hours=19), "America/New_York"), "12d"),
    "hours": (HOUR, "12h"),
    "fiscal years": (FISCAL, "12y"),
    "fiscal years, as yyyymm": (digits(FISCAL, "%Y%m"), "12y"),
    "text of dates": (DAY.dt.strftime("%Y-%m-%d"), "12d"),
    "text of American dates": (DAY.dt.strftime("%m/%d/%Y"), "12d"),
    "text of months": (MONTH.dt.strftime("%Y-%m"), "12mo"),
    "text of named months": (MONTH.dt.strftime("%b %Y"), "12mo"),
    "text of Stata's months": (pl.format("{}m{}", 1990 + K // 12, 1 + K % 12), "12mo"),
    "text of quarters": (pl.format("Q{} {}", 1 + K % 4, 1950 + K // 4), "12q"),
    "text of weeks": (ISO_WEEK.dt.strftime("%G-W%V"), "12w"),
    "labels of yyyymm": (MONTH.dt.strftime("%Y%m").cast(pl.Categorical), "12mo"),
    "trading days": (TRADING, None),
    "trading days in Tokyo": (local(TRADING, "Asia/Tokyo"), None),
    "trading days, as yyyymmdd": (digits(TRADING, "%Y%m%d"), None),
    "trading days, as epoch seconds": (TRADING.dt.epoch("s"), None),
    "trading days, as Stata's days": (TRADING.cast(pl.Int32) + 3653, None),
    "trading days with Saturdays": (pl.date(2024, 1, 1) + pl.duration(days=K + K // 6), None),
    "trading days that close at several hours": (
        TRADING.cast(pl.Datetime) + pl.duration(hours=15 + UNIT),
        None,
    ),
}
LAGGED = "y ~ lag(y) + diff(x, 2)"
FITS = [
    (LAGGED, {}),
    (LAGGED, {"ridge": "auto"}),
    (LAGGED, {"lasso": 0.5}),
    (LAGGED, {"loss": "huber"}),
    (LAGGED, {"prior_sd": 1.0}),
    (LAGGED, {"bounds": (0, None)}),
    (LAGGED, {"constraints": "lag(y) = 0.5"}),
    (LAGGED, {"aliased": "min_norm"}),
    ("y ~ lead(x) | unit", {}),
    ("y ~ 1 | x ~ lag(x)", {}),
]
DEPENDENT = [{"se": "hac"}, {"se": "driscoll_kraay", "lags": 3}, {"correlation": "ar1"}]


def panel(rng, name):
    """Shuffled rows with holes. Trading days have none that all the units share, as those are holidays."""
    units, steps = int(rng.choice([1, 3])), 70
    unit, k = np.divmod(np.arange(units * steps), steps)
    noise, x = (np.convolve(rng.standard_normal(len(k)), [1, 0.8, 0.5], "same") for _ in range(2))
    data = pl.DataFrame({"unit": unit, "k": k, "x": x, "y": x + noise, "late": rng.integers(-3, 4, len(k))})
    kept = (rng.random(len(k)) < 0.85) & ~np.isin(k, rng.integers(25, 45) + np.arange(rng.integers(12)))
    # Only week 53 itself shows that a year has one.
    kept |= (k == 61) & ("ISO" in name)
    kept |= (unit == 0) & name.startswith("trading")
    return data.filter(kept).sample(fraction=1, shuffle=True, seed=0)


@pytest.mark.parametrize("case", range(CASES))
@pytest.mark.parametrize("name", SPELLINGS)
def test_another_spelling_changes_nothing(name, case, tmp_path):
    rng = np.random.default_rng([case, *name.encode()])
    spelling, twelve = SPELLINGS[name]
    data = panel(rng, name).with_columns(time=spelling)

    def same(ask):
        assert_frame_equal(ask("time"), ask("k"), rel_tol=1e-9)

    formula, options = FITS[rng.integers(len(FITS))]
    same(lambda time: lsqkit.fit(formula, data, time=time, unit="unit", **options).coefficients())
    for errors in DEPENDENT:
        same(
            lambda time, errors=errors: lsqkit.fit(
                "y ~ x", data, time=time, unit="unit", **errors
            ).coefficients()
        )
    same(lambda time: lsqkit.fit_by(LAGGED, data, "unit", time=time).coefficients())
    same(lambda time: lsqkit.rolling(LAGGED, data, 15, time, "unit", 6))
    if twelve:
        same(lambda time: lsqkit.rolling("y ~ x", data, "12i" if time == "k" else twelve, time, "unit"))

    # Alone, every other time would show a step that is twice the fit's.
    new = data if name.startswith("trading") else data.filter(K % 2 == 0)

    def predicted(time):
        lsqkit.fit("y ~ lag(x, 2)", data, time=time, unit="unit").save(tmp_path / "fit.json")
        return pl.DataFrame(lsqkit.load(tmp_path / "fit.json").predict(new))

    same(predicted)
