"""Every pair of options either matches the textbook or is refused by name, as the reference says."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import polars as pl
import pytest
import textbook

import lsqkit
from lsqkit.options import OPTIONS, READING


def rows(count=72):
    rng = np.random.default_rng(0)
    x, z, z1, z2, u, noise = rng.standard_normal((6, count))
    firm, d = rng.permutation(np.arange(count) % 8), z1 + z2 + u
    columns = {"x": 3 * x + 1, "z": z, "d": d, "z1": z1, "z2": z2, "firm": firm, "row": np.arange(count)}
    columns |= {"y": 2 + 4 * x + z - d + u + noise + firm / 4, "year": rng.permutation(count + 9)[:count]}
    columns |= {"w": rng.uniform(0.5, 2, count), "c": rng.integers(1, 4, count)}
    return pl.DataFrame(columns | {"lat": 0.0, "lon": np.arange(count)})


ROWS = rows()
# Absorbed factors and instruments are written in the formula, but pair with the options as options do.
SETTINGS = [
    *{
        "absorbed": True,
        "instruments": True,
        "weights": "w",
        "sigma": "w",
        "counts": "c",
        "subset": "z > -1.2",
        "time": "year",
        "unit": "firm",
        "step": 1,
        "cluster": "firm",
        "lags": 2,
        "location": ["lat", "lon"],
        "cutoff": 150,
        "noise_cov": [[2.5]],
        "residual_cov": True,
        "updatable": True,
        "aliased": "min_norm",
        "ridge": 9.0,
        "lasso": 30.0,
        "standardize": True,
        "penalize_intercept": True,
        "penalty_factor": {"x": 0, "d": 2},
        "bounds": (-0.3, 1.2),
        "constraints": ["x = 2 * z"],
        "loss": "huber",
        "correlation": "ar1",
        "row_cov": 0.5 ** abs(np.arange(72)[:, None] - np.arange(72)),
        "prior_sd": 0.4,
        "executor": ThreadPoolExecutor(2),
    }.items(),
    *(("se", kind) for kind in ("hc0", "hc1", "hc2", "hc3", "cr2", "cr3", "hac", "driscoll_kraay", "conley")),
]


def fit(options):
    parts = ["y ~ x + z" + " + d" * ("instruments" not in options)]
    parts += ["firm"] * ("absorbed" in options) + ["d ~ z1 + z2"] * ("instruments" in options)
    return lsqkit.fit(" | ".join(parts), ROWS, **{name: options[name] for name in options.keys() & OPTIONS})


def test_every_option_takes_part():
    assert dict(SETTINGS).keys() >= OPTIONS.keys() - set(READING)


@pytest.mark.parametrize("setting", range(len(SETTINGS)), ids=lambda k: SETTINGS[k][0])
def test_each_pair_matches_or_is_refused(setting):
    for pair in (pair for pair in combinations(SETTINGS, 2) if pair[0] is SETTINGS[setting]):
        options = dict(pair)
        if options.get("se") == "driscoll_kraay":
            options["time"] = "year"
        elif options.get("se") in ("cr2", "cr3"):
            options["cluster"] = "firm"
        elif options.get("se") == "conley":
            options |= {"location": ["lat", "lon"], "cutoff": 150}
        try:
            found = fit(options)
        except lsqkit.OptionError as error:
            assert any(f"{name}=" in str(error) for name in options), (options, error)
            continue
        (coef, errors), at = textbook.answer(ROWS, options), [found.terms.index(t) for t in textbook.TERMS]
        np.testing.assert_allclose(found.coef[at], coef, 1e-6, 1e-9, err_msg=str(options))
        if errors is not None:
            np.testing.assert_allclose(found.std_error[at], errors, 1e-6, err_msg=str(options))
