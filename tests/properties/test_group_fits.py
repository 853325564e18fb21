"""`fits[key]`, and that group's rows of the tables, tell what `fit` on the group's rows tells."""

import os
import warnings

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import close

import lsqkit
from lsqkit.result import model_of

CASES = int(os.environ.get("LSQKIT_CASES", "1"))
FORMULAS = [
    "y ~ x + z",
    "y ~ x * g",
    "y ~ 0 + x + lone",
    "y + y2 ~ x + I(x^2) + rare",
    "y ~ log(w) + day + g",
]
ERRORS = [{}, {"se": "hc0"}, {"se": "hc1"}, {"se": "hc2"}, {"se": "hc3"}, {"cluster": "id"}, {"ridge": 2.0}]
WEIGHTS = [{}, {"weights": "w"}, {"sigma": "w"}, {"counts": "c"}, {"subset": "z < 1"}]


def groups(rng):
    """Three groups that each have every level, a row alone in `lone`, and one cluster alone in `rare`."""
    parts = []
    for key in range(3):
        n = int(rng.integers(18, 70))
        x, z, noise, other = rng.standard_normal((4, n))
        z[:9], cluster = -(z[:9] ** 2), np.arange(n) % rng.choice([2, 5, 40])
        later = np.arange(n) >= 9
        columns = {
            "k": key,
            "x": x + 3 * key,
            "z": z,
            "g": np.resize(list("abc"), n),
            "y": np.where(later & (rng.random(n) < 0.1 * key), np.nan, x + noise),
            "y2": other,
            "w": rng.uniform(0.2, 5, n),
            "c": np.where(later, rng.integers(0, 4, n), 1),
            "id": cluster,
            "lone": 1.0 * (np.arange(n) == 0),
            "rare": 1.0 * (cluster == 1),
            "day": np.datetime64("2024-01-01") + rng.integers(0, 300, n),
        }
        parts.append(pl.DataFrame(columns))
    return pl.concat(parts).sample(fraction=1, shuffle=True, seed=0)


def told(fit, rows):
    """A fit's answers as tables, and its words."""
    tables, words = {}, [fit.notes, fit.summary().splitlines()[1]]
    questions = {
        "coefficients": fit.coefficients,
        "statistics": fit.statistics,
        "anova": fit.anova,
        "means": lambda: fit.means("g"),
        "intervals": lambda: fit.intervals(rows.with_columns(pl.col("x") + 2)),
        "diagnostics": lambda: fit.diagnostics(rows),
    }
    for name, question in questions.items():
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                tables[name] = question()
            except lsqkit.LsqkitError as error:
                words.append(str(error))
        words += filter(None, (str(each.message).partition("Extrapolating")[0].strip() for each in caught))
    return tables, words


@pytest.mark.parametrize("case", range(35 * CASES))
def test_a_group_tells_what_its_own_fit_tells(case, tmp_path):
    rng = np.random.default_rng(case)
    data, formula = groups(rng), FORMULAS[case % 5]
    options = ERRORS[case % 7] | WEIGHTS[rng.integers(5)] | {"skip_footer": 0}
    fits = lsqkit.fit_by(formula, data, "k", **options)
    if case % 2:
        fits.save(tmp_path / "fits.json")
        fits = lsqkit.load(tmp_path / "fits.json")
    for key in fits:
        rows = data.filter(k=key)
        alone = lsqkit.fit(formula, rows, **options)
        (found, words), (expected, own) = told(fits[key], rows), told(alone, rows)
        assert words == own
        # A group's ranges are rounded outwards, so they are compared here rather than by the warnings.
        rounded, exact = (model_of(each).row_counts.extent for each in (fits[key], alone))
        widening = (rounded - exact) * [[-1], [1]]
        assert ((widening >= 0) & (widening <= 0.005 * np.diff(exact, axis=0))).all()
        for name in "coefficients", "statistics":
            found[f"{name} of all"] = getattr(fits, name)().filter(k=key).drop("k")
            expected[f"{name} of all"] = expected[name]
        for name, table in expected.items():
            assert_frame_equal(found[name], table, rel_tol=1e-7, abs_tol=1e-11)
        for words in "few clusters", "cannot estimate", "leverage 1":
            assert not any(words in note for note in own[0]) or any(words in note for note in fits.notes)


@pytest.mark.parametrize("case", range(40 * CASES))
def test_extreme_weights_change_nothing(case):
    rng = np.random.default_rng(case)
    sizes = rng.integers(3, 25, 4)
    n, orders = sizes.sum(), rng.choice([8, 16, 30, 60, 150])
    x, z, noise = rng.standard_normal((3, n))
    x = [x, x.round(), x + 1e6][rng.integers(3)]
    light = [rng.random(n), rng.random(n) < 0.8, rng.random(n) < 0.2][rng.integers(3)]
    columns = {"x": x, "z": z, "d": 1.0 * (rng.random(n) < 0.4), "y": x - z + noise, "id": np.arange(n) // 2}
    data = pl.DataFrame(
        columns | {"k": np.arange(4).repeat(sizes), "w": 10.0 ** (orders * (rng.random() - light))}
    )
    formula = rng.choice(["y ~ x + z", "y ~ x + d", "y ~ x * d", "y ~ x + I(x^2)", "y ~ 0 + x + d"])
    options = {"weights": "w", "skip_footer": 0} | ERRORS[rng.integers(7)]
    fits = lsqkit.fit_by(formula, data, "k", **options)
    for key in fits:
        found = fits.coefficients().filter(k=key)
        try:
            alone = lsqkit.fit(formula, data.filter(k=key), **options)
        except lsqkit.SolveError:
            assert found["estimate"].is_nan().all()
            continue
        for coef, error in (
            found.select("estimate", "std_error").to_numpy().T,
            (fits[key].coef, fits[key].std_error),
        ):
            assert np.array_equal(np.isnan(coef), np.isnan(alone.coef))
            assert not (
                np.abs(coef - alone.coef) > 1e-10 * np.fmax(np.abs(alone.coef), alone.std_error)
            ).any()
            close(error, alone.std_error, 1e-8)
