"""Appending later rows changes no earlier window, or else `rolling` refuses them and says why."""

import os

import numpy as np
import polars as pl
import pytest
from samples import close

import lsqkit

CASES = int(os.environ.get("LSQKIT_CASES", "1"))
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")

TERMS = [
    "z",
    "I(x^2) + I(x^3)",
    "poly(z, 2, raw=TRUE)",
    "ns(z, knots=c(0), boundary_knots=c(-2, 2))",
    "bs(z, knots=c(0), degree=1, boundary_knots=c(-2, 2))",
    "rbf(z, centers=c(-1, 1), width=1)",
    "fourier(z, 1, period=5)",
    "cut(z, c(-Inf, -8, 0, 8, Inf))",
    "g",
    "x:g",
    "g * h",
    "0 + h + g",
    "C(number)",
    "relevel(g, 2)",
    "C(g, ref='c')",
    "I(z < -8)",
    "lag(y) + diff(z, 2)",
    "lag(g)",
    "offset(z)",
]
OPTIONS = [
    {},
    {"weights": "w"},
    {"sigma": "w"},
    {"counts": "c"},
    {"subset": "w > 0.5"},
    {"ridge": 2.0},
    {"ridge": 2.0, "standardize": True},
    {"ridge": 2.0, "penalize_intercept": True},
    {"half_life": "9i"},
    {"half_life": "9i", "ridge": 1.0, "weights": "w"},
    {"min_rows": 12},
]
EARLY, ALL = 45, 90


def rows(rng, series):
    """The later rows are larger, and bring levels that sort first, between the others and last."""
    t, key = np.divmod(np.arange(ALL * series), series)
    late = t >= EARLY - 1
    x, z, noise = rng.standard_normal((3, len(t))) * np.where(t >= EARLY, 30, 1)
    level = np.where(late, rng.integers(5, size=len(t)), 1 + 2 * rng.integers(2, size=len(t)))
    columns = {
        "t": t,
        "key": key,
        "x": x,
        "z": z,
        "g": np.array(["a", "b", "bb", "c", "d"])[level],
        "number": level,
    }
    columns |= {
        "h": rng.choice(["p", "q"], len(t)),
        "w": rng.uniform(0.3, 3, len(t)),
        "c": rng.integers(1, 4, len(t)),
    }
    # The last early rows are still to be observed, and have only a forecast.
    columns["y"] = np.where((rng.random(len(t)) < 0.03) | (t == EARLY - 1), np.nan, x + level + noise)
    return pl.DataFrame(columns).filter((rng.random(len(t)) < 0.93) | (t < 3))


def same_windows(early, whole):
    for name in early.columns:
        fields = early[name].struct.fields if early[name].dtype == pl.Struct else [None]
        for field in fields:
            before, after = (each[name].struct[field] if field else each[name] for each in (early, whole))
            close(after.to_numpy(), before.to_numpy(), 1e-9, 1e-11)


@pytest.mark.parametrize("case", range(4 * CASES))
@pytest.mark.parametrize("term", TERMS)
def test_later_rows_change_no_window(term, case):
    rng = np.random.default_rng([case, *term.encode()])
    layout = [{}, {"by": "key"}, {"unit": "key"}][rng.integers(3)]
    data = rows(rng, 3 if layout else 1).sample(fraction=1, shuffle=True, seed=0)
    window = [None, "20i", 20][rng.integers(2 if "unit" in layout else 3)]
    options = {"time": "t", **layout, **OPTIONS[rng.integers(len(OPTIONS))]}
    if term.startswith("0"):
        options.pop("penalize_intercept", None)
    is_early = data["t"] < EARLY
    early, whole = (
        lsqkit.rolling(f"y ~ x + {term}", each, window, **options) for each in (data.filter(is_early), data)
    )
    same_windows(early, whole.filter(is_early))


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (np.append(np.arange(0, 2 * EARLY, 2), 2 * EARLY + np.arange(EARLY)), "distinct"),
        (
            np.append(
                np.busday_offset("2024-01-01", range(EARLY)), np.datetime64("2024-06-01") + range(EARLY)
            ),
            "1d",
        ),
        (np.append([199001 + k // 12 * 100 + k % 12 for k in range(EARLY)], 199401 + np.arange(EARLY)), 1),
    ],
)
def test_later_times_that_change_the_step_are_refused(times, step):
    x, y = np.random.default_rng(0).standard_normal((2, ALL))
    data = pl.DataFrame({"t": times, "x": x, "y": y})
    with pytest.raises(lsqkit.OptionError, match=r"later rows\. Give step="):
        lsqkit.rolling("y ~ lag(x)", data, 10, "t")
    early, whole = (
        lsqkit.rolling("y ~ lag(x)", each, 10, "t", min_rows=4, step=step) for each in (data[:EARLY], data)
    )
    same_windows(early, whole[:EARLY])
