"""Slopes average over the rows that the fit used, with their weights, and an update keeps every baseline."""

import numpy as np
import polars as pl
import pytest
from samples import close

import lsqkit

pytestmark = pytest.mark.filterwarnings("error::lsqkit.LsqkitWarning")
RNG = np.random.default_rng(0)
POOR, T, AGE = np.arange(400) % 2, RNG.standard_normal(400), RNG.integers(18, 70, 400)
DATA = pl.DataFrame(
    {
        "y": T * (1 + 4 * POOR) + AGE * T / 20 + RNG.standard_normal(400),
        "t": T,
        "poor": POOR,
        "age": AGE,
        "w": np.where(POOR, 1.0, 9.0),
        "c": RNG.integers(1, 4, 400),
        "firm": np.r_[np.arange(380) % 19, 100 + np.arange(20)],
        "z": T + RNG.standard_normal(400),
    }
)
FORMULA, OLD = "y ~ t * poor + t * age", AGE > 60


def mean_slope(fit, weights):
    b = dict(zip(fit.terms, fit.coef, strict=True))
    return np.average(b["t"] + b["t:poor"] * POOR + b["t:age"] * AGE, weights=weights)


def without_old(column):
    return DATA.with_columns(pl.when(pl.col("age") <= 60).then(column))


@pytest.mark.parametrize(
    "data, options, weights",
    [
        (DATA, {"weights": "w"}, DATA["w"]),
        (DATA, {"weights": "1 / age", "counts": "c"}, DATA["c"] / AGE),
        (DATA, {"sigma": "w"}, 1 / DATA["w"] ** 2),
        (DATA, {"subset": "age < 30"}, AGE < 30),
        (DATA, {"weights": "w", "loss": "huber"}, DATA["w"]),
        (without_old("y"), {}, ~OLD),
        (without_old("w"), {"weights": "w"}, DATA["w"] * ~OLD),
        (without_old("firm"), {"cluster": "firm"}, ~OLD),
        (DATA, {"cluster": without_old("firm")["firm"]}, ~OLD),
    ],
)
def test_slopes_weigh_the_rows_as_the_fit_did(data, options, weights, small_batches, tmp_path):
    lsqkit.fit(FORMULA, data, **options).save(tmp_path / "fit.json")
    fit = lsqkit.load(tmp_path / "fit.json")
    close(fit.slopes("t", data)["estimate"], mean_slope(fit, weights))
    plain = (np.asarray(weights) > 0) * (DATA["c"].to_numpy() if "counts" in options else 1)
    close(fit.slopes("t", data, weights=1)["estimate"], mean_slope(fit, plain))


def test_slopes_leave_out_singletons_and_rows_without_an_instrument():
    fit = lsqkit.fit(f"{FORMULA} | firm", DATA)
    close(fit.slopes("t", DATA)["estimate"], mean_slope(fit, DATA["firm"] < 100))
    data = without_old("z")
    fit = lsqkit.fit("y ~ age + age^2 | t ~ z", data)
    close(fit.slopes("age", data)["estimate"], fit.coef[1] + 2 * fit.coef[2] * AGE[~OLD].mean())


def test_other_rows_and_other_weights():
    fit = lsqkit.fit(FORMULA, DATA, weights="w")
    close(fit.slopes("t", DATA, weights="age")["estimate"], mean_slope(fit, AGE))
    close(fit.slopes("t", DATA["t", "poor", "age"])["estimate"], mean_slope(fit, None))


@pytest.mark.parametrize("option, values", [("weights", AGE), ("counts", AGE), ("subset", OLD)])
def test_an_option_that_was_an_array_is_asked_for(option, values):
    fit = lsqkit.fit(FORMULA, DATA, **{option: values})
    with pytest.raises(lsqkit.OptionError, match=f"{option}="):
        fit.slopes("t", DATA)
    close(fit.slopes("t", DATA, **{option: values})["estimate"], mean_slope(fit, values))


@pytest.mark.parametrize("new", ["a", "e", "z"])
@pytest.mark.parametrize(
    "formula", ["y ~ t + g", "y ~ t * g", "y ~ relevel(g, ref=2)", "y ~ C(g, ref='f')", "y ~ g:C(poor)"]
)
def test_a_new_level_leaves_the_old_coefficients_their_meaning(formula, new, tmp_path):
    old = DATA.with_columns(g=np.array([*"dfh"])[np.arange(400) % 3])
    fit = lsqkit.fit(formula, old)
    more = old.head(2 if formula != "y ~ t + g" else 1).with_columns(g=pl.lit(new))
    fit.update(more).save(tmp_path / "fit.json")
    updated = lsqkit.load(tmp_path / "fit.json").update(more)
    close(updated.coef[[updated.terms.index(term) for term in fit.terms]], fit.coef)
