from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from samples import close, same_table, table

import lsqkit

X = np.random.default_rng(0).uniform(-10, 10, 50)
DEGREES = [f"y ~ poly(x, {degree})" for degree in (1, 3, 10)]
TRUTH = "x^3 - 2*x"


def truth(x):
    return x**3 - 2 * x


def features(x, degree):
    return np.polynomial.legendre.legvander(x / 10, degree)


def test_compare_uses_the_rows_that_every_formula_can():
    data = table().with_columns(pl.when(pl.col("c") > 0).then("z"))
    formulas = ["y ~ x", "y ~ x + z", "y ~ x * g"]
    for formula, row in zip(formulas, lsqkit.compare(formulas, data).iter_rows(), strict=True):
        peer = smf.ols(formula, data.drop_nulls().to_pandas()).fit()
        loo = (peer.get_influence().resid_press ** 2).mean()
        assert row[:3] == (formula, peer.nobs, len(peer.params))
        close(row[3:], [peer.ssr / peer.nobs, loo, peer.aic + 2, peer.bic + np.log(peer.nobs)])
    with pytest.raises(lsqkit.OptionError, match="different outputs"):
        lsqkit.compare(["y ~ x", "y2 ~ x"], data)


def test_a_cubic_on_a_fixed_design():
    found = lsqkit.bias_variance(DEGREES, {"x": X}, truth=TRUTH, sigma=1)
    assert found.columns == ["model", "ridge", "bias2", "variance", "noise", "expected_error"]
    close(found["variance"], np.array([2, 4, 11]) / 50, 1e-13)
    assert found["bias2"][0] > 1e4 and found["bias2"][1:].max() < 1e-20
    fitted = lsqkit.fit("y ~ poly(x, 3)", {"x": X, "y": truth(X)})
    for other in (lambda rows: truth(rows["x"]), fitted):
        same_table(lsqkit.bias_variance(DEGREES, {"x": X}, truth=other, sigma=1), found)


@pytest.mark.parametrize("rows", [50, 5])
def test_all_three_columns_agree_with_a_simulation(rows):
    rng, x, at = np.random.default_rng(1), X[:rows] / 5, np.linspace(-1, 1, 9)
    ridges = [3.0, 0.0, 0.1] if rows > 7 else [3.0, 0.1]
    found = lsqkit.bias_variance("y ~ poly(x, 6, raw=True)", {"x": x}, TRUTH, 2.0, {"x": at}, ridges)
    Z, new = np.vander(x, 7, True), np.vander(at, 7, True)
    for ridge, row in zip(ridges, found.iter_rows(named=True), strict=True):
        smoother = new @ np.linalg.solve(Z.T @ Z + ridge * np.diag([0] + [1] * 6), Z.T)
        close(
            [row["bias2"], row["variance"]],
            [np.mean((smoother @ truth(x) - truth(at)) ** 2), 4 * (smoother**2).sum() / 9],
            1e-8,
            1e-20,
        )
        predictions = smoother @ (truth(x)[:, None] + 2 * rng.standard_normal((rows, 40_000)))
        close(row["bias2"], np.mean((predictions.mean(axis=1) - truth(at)) ** 2), 0.05, 2e-3)
        close(row["variance"], predictions.var(axis=1).mean(), 0.02)
        close(
            row["expected_error"],
            np.mean((predictions - truth(at)[:, None] - 2 * rng.standard_normal((9, 40_000))) ** 2),
            0.02,
        )


def test_drawn_designs_agree_with_a_simulation():
    rng, at = np.random.default_rng(2), np.linspace(-9, 9, 37)
    found = lsqkit.bias_variance(
        DEGREES[:2], lambda rng: {"x": rng.uniform(-10, 10, 50)}, TRUTH, 1, {"x": at}, draws=100
    )
    for degree, row in zip((1, 3), found.iter_rows(named=True), strict=True):
        x = rng.uniform(-10, 10, (3000, 50))
        errors = (
            features(at, degree)
            @ np.linalg.pinv(features(x, degree))
            @ (truth(x) + rng.standard_normal(x.shape))[..., None]
        )[..., 0] - truth(at)
        assert abs(row["expected_error"] - 1 - (errors**2).mean()) < 4 * row["mc_error"] + 0.003
        close(
            [row["bias2"], row["variance"]],
            [(errors.mean(axis=0) ** 2).mean(), errors.var(axis=0).mean()],
            0.3,
            1e-3,
        )


def test_the_richest_model_stands_in_and_its_noise_is_not_called_bias():
    y = truth(X) / 300 + np.random.default_rng(3).standard_normal(50)
    with pytest.warns(lsqkit.LsqkitWarning, match="estimates"):
        found = lsqkit.bias_variance(DEGREES, {"x": X, "y": y})
    rss = np.array([np.linalg.lstsq(features(X, degree), y)[1][0] for degree in (1, 3, 10)])
    noise = rss[-1] / 39
    close(found["noise"], [noise] * 3)
    close(found["bias2"], np.maximum(rss - rss[-1] - noise * np.array([9, 7, 0]), 0) / 50, atol=1e-14)
    assert found["estimated"].all()


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": -1},
        {"truth": 3},
        {"truth": "center(x)"},
        {"truth": "t^2"},
        {"ridge": -1},
        {"at": {"z": [1]}},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(lsqkit.LsqkitError, match=r"sigma=|truth=|ridge=|no column|cannot use"):
        lsqkit.bias_variance(DEGREES, {"x": X}, **({"truth": TRUTH, "sigma": 1} | options))


@pytest.mark.parametrize("form", [dict, pl.DataFrame, pd.DataFrame])
def test_a_function_sees_the_whole_table_once(form, small_batches):
    x = np.linspace(0, 1, 200)
    data = form({"x": x, "on": x > 0.5, "unused": np.where(x < 0.3, np.nan, 1)})
    found = lsqkit.bias_variance(
        "y ~ x", data, lambda rows: rows["x"] - rows["x"].mean() + 1.0 * rows["on"], 1
    )
    close(found.row(0)[2:4], [np.polyfit(x, x > 0.5, 1, full=True)[1][0] / 200, 2 / 200])


def test_the_noise_of_a_fit_that_is_the_truth():
    data = table()
    close(lsqkit.bias_variance("y ~ x", data, lsqkit.fit("y ~ x + z", data, sigma=5.0))["noise"], 25)
    with pytest.raises(lsqkit.OptionError, match="give sigma="):
        lsqkit.bias_variance("y ~ x", data, lsqkit.fit("y ~ x + z", data, weights="w"))


def weights_on_y(formula, x, at, **options):
    """(at, x): a linear fit's predictions of each unit vector."""
    outputs = {f"e{k}": row for k, row in enumerate(np.eye(len(x)))}
    return lsqkit.fit(formula.replace("y", " + ".join(outputs), 1), {"x": x} | outputs, **options).predict(
        {"x": at}
    )


@pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
@pytest.mark.parametrize("weights", [None, "1 / (1 + x^2)"])
@pytest.mark.parametrize("sigma", [3.0, "abs(x) / 2"])
@pytest.mark.parametrize(
    ("formula", "ridge"),
    [
        ("y ~ poly(x, 2)", None),
        ("y ~ s(x, penalty=0.3)", None),
        ("y ~ bs(x, 6)", 0.1),
        ("y ~ rbf(x, 30)", 0.1),
    ],
)
def test_weights_uneven_noise_and_smooths(formula, ridge, sigma, weights, small_batches):
    def variance(x):
        return x**2 / 4 if isinstance(sigma, str) else sigma**2 * (1 + x**2 * bool(weights))

    x, at = X[:24], np.linspace(-5, 5, 7)
    for rows, given in (x, None), (at, {"x": at}):
        linear = weights_on_y(formula, x, rows, weights=weights, ridge=ridge)
        parts = [(linear @ truth(x) - truth(rows)) ** 2, linear**2 @ variance(x), variance(rows)]
        found = lsqkit.bias_variance(formula, {"x": x}, TRUTH, sigma, given, ridge, weights=weights)
        close(found["bias2", "variance", "noise"].row(0), np.mean(parts, axis=1), 1e-9)
    drawn = lsqkit.bias_variance(
        formula, lambda rng: {"x": x}, TRUTH, sigma, given, ridge, draws=4, weights=weights
    )
    same_table(drawn.drop("mc_error"), found, 1e-8)


@pytest.mark.parametrize("richest", ["y ~ poly(x, 4)", "y ~ s(x, penalty=1)"])
def test_the_stand_in_has_its_own_variance_under_uneven_noise(richest):
    data = {"x": X, "y": truth(X)}
    rich, plain = (weights_on_y(each, X, X, weights="abs(x)") for each in (richest, "y ~ x"))
    with pytest.warns(lsqkit.LsqkitWarning, match="estimates"):
        found = lsqkit.bias_variance(["y ~ x", richest], data, sigma="x^2", weights="abs(x)")
    gap = plain @ rich - rich
    close(found["bias2"][0], np.mean((gap @ truth(X)) ** 2 - gap**2 @ X**4), 1e-9)


def test_a_stiff_smooth_does_not_stand_in_for_its_many_columns():
    with pytest.warns(lsqkit.LsqkitWarning, match=r"richest model, y ~ poly"):
        lsqkit.bias_variance(["y ~ s(x, penalty=1e6)", "y ~ poly(x, 3)"], {"x": X, "y": truth(X)}, sigma=1)


@pytest.mark.parametrize("weights", ["w", np.abs(X)], ids=["column", "array"])
def test_other_rows_need_weights_only_to_set_their_noise(weights):
    call = partial(lsqkit.bias_variance, "y ~ x", {"x": X, "w": np.abs(X)}, TRUTH, at={"x": [1.0, 2.0]})
    same_table(call("x^2", weights=weights), call("x^2", weights="abs(x)"))
    with pytest.raises(lsqkit.DataError, match="at= lacks the weights"):
        call(1, weights=weights)


def test_a_smooth_needs_its_penalty_and_noise_cannot_be_negative():
    with pytest.raises(lsqkit.FormulaError, match="penalty="):
        lsqkit.bias_variance("y ~ s(x)", {"x": X}, TRUTH, 1)
    with pytest.raises(lsqkit.OptionError, match="negative"):
        lsqkit.bias_variance("y ~ x", {"x": X}, TRUTH, "x")
