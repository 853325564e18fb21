"""Lags, and errors that allow dependence over time, against direct sums over pairs of rows."""

import numpy as np
import polars as pl
import pytest
from samples import close, noted, same_fit

import lsqkit
from lsqkit.covariance import serial


def panel(seed=0, firms=7, years=15, keep=0.85, gap=1):
    """Shuffled, and with years missing."""
    rng = np.random.default_rng(seed)
    firm, step = np.divmod(rng.permutation(firms * years)[: round(keep * firms * years)], years)
    x, z, noise = rng.standard_normal((3, len(firm)))
    columns = {"firm": [f"f{k}" for k in firm], "step": step, "year": 1950 + gap * step, "x": x, "z": z}
    columns |= {"y": x + noise + np.sin(step), "y2": z - noise, "w": rng.uniform(0.5, 3, len(firm))}
    return pl.DataFrame(columns | {"g": rng.choice(list("abc"), len(firm))})


def shifted(data, name, lag, alias):
    earlier = data.select("firm", pl.col("step") + lag, pl.col(name).alias(alias))
    return data.join(earlier, ["firm", "step"], "left", maintain_order="left")


def direct_errors(data, output, pair_weights, periods):
    X, w = np.column_stack([np.ones(len(data)), data["x"], data["z"]]), data["w"].to_numpy()
    bread = np.linalg.inv(X.T @ (X * w[:, None]))
    y = data[output].to_numpy()
    scores = X * (w * (y - X @ bread @ X.T @ (w * y)))[:, None]
    scale = periods / (periods - 1) * (len(X) - 1) / (len(X) - 3)
    return np.sqrt(scale * np.diag(bread @ scores.T @ pair_weights @ scores @ bread))


def bartlett(steps, lags):
    return np.maximum(1 - np.abs(steps[:, None] - steps) / (lags + 1), 0)


@pytest.mark.parametrize("lags", [0, 1, 4, 40])
@pytest.mark.parametrize("se", ["hac", "driscoll_kraay"])
def test_errors_equal_the_sum_over_pairs(se, lags, small_batches, monkeypatch):
    monkeypatch.setattr(serial, "_PIECE_ROWS", 9)
    data = panel(lags, gap=5).filter(pl.col("step") != 6)
    fit = lsqkit.fit("y + y2 ~ x + z", data, se=se, lags=lags, time="year", unit="firm", weights="w")
    firm = data["firm"].to_numpy()
    pairs = bartlett(data["step"].to_numpy(), lags) * ((firm[:, None] == firm) | (se != "hac"))
    close(fit.std_error.T, [direct_errors(data, output, pairs, 14) for output in fit.outputs])
    assert fit.test("x = 0")["df_den"][0] == 13


def test_without_time_the_rows_keep_their_order(small_batches):
    data = panel(firms=3, years=70)
    fit = lsqkit.fit("y ~ x + z", data, se="hac", weights="w")
    assert "4 lags" in str(fit)
    close(fit.std_error, direct_errors(data, "y", bartlett(np.arange(len(data)), 4), len(data)))

    within = data.select(pl.int_range(pl.len()).over("firm")).to_series().to_numpy()
    firm = data["firm"].to_numpy()
    pairs = bartlett(within, 2) * (firm[:, None] == firm)
    fit = lsqkit.fit("y ~ x + z", data, se="hac", weights="w", unit="firm", lags=2)
    close(fit.std_error, direct_errors(data, "y", pairs, within.max() + 1))
    with pytest.raises(lsqkit.OptionError, match="no order"):
        lsqkit.fit("y ~ x", data.lazy().unique("x"), se="hac")


def test_scores_too_large_for_memory_go_to_disk(monkeypatch):
    data, options = panel(), {"se": "hac", "lags": 2, "time": "year", "unit": "firm", "weights": "w"}
    held = lsqkit.fit("y ~ x + z", data, **options)
    monkeypatch.setattr(lsqkit.limits, "HELD_BYTES", 0)
    same_fit(lsqkit.fit("y ~ x + z", data, **options), held)
    arrays = {name: data[column] for name, column in options.items() if column in data.columns}
    close(lsqkit.fit_arrays(data["x", "z"], data["y"], **options | arrays).std_error, held.std_error)


@pytest.mark.parametrize(
    "time",
    [
        1950 + 5 * pl.col("step"),
        (2001 + pl.col("step") / 12).round(3),
        pl.date(2000 + pl.col("step") // 12, 1 + pl.col("step") % 12, 1),
    ],
)
def test_lags_follow_the_times_not_the_rows(time, small_batches, tmp_path):
    data = panel().with_columns(when=time, x=pl.when(pl.col("z") < 1.5).then("x"))
    for k in range(3):
        data[k::3].write_csv(tmp_path / f"{k}.csv")
    formula = "diff(y) ~ lag(y) + lead(exp(x), 2) + diff(z, k=3) + lag(g) + lag(diff(w))"
    fit = lsqkit.fit(formula, tmp_path / "*.csv", time="when", unit="firm")
    for column in (
        ("y", 1, "y1"),
        ("x", -2, "x2"),
        ("z", 3, "z3"),
        ("g", 1, "g1"),
        ("w", 1, "w1"),
        ("w", 2, "w2"),
    ):
        data = shifted(data, *column)
    expected = lsqkit.fit("I(y - y1) ~ y1 + exp(x2) + I(z - z3) + g1 + I(w1 - w2)", data)
    assert fit.terms[:4] == ["Intercept", "lag(y)", "lead(exp(x), 2)", "diff(z, k=3)"]
    assert (fit.outputs, fit.n) == (["diff(y)"], expected.n)
    assert noted(fit, "steps by", "holes")
    close(fit.coef, expected.coef)
    close(fit.test("lag(y) = 0")["f"], expected.test("y1 = 0")["f"])

    fit.save(tmp_path / "fit.json")
    with pytest.warns(lsqkit.LsqkitWarning, match="y at t − 1"):
        found = lsqkit.load(tmp_path / "fit.json").predict(data.drop("y1"))
    with pytest.warns(lsqkit.LsqkitWarning):
        close(found, expected.predict(data))


def test_new_rows_keep_the_gap_of_the_fit():
    data = panel(keep=1)
    fit = lsqkit.fit("y ~ lag(x) + C(year)", data, time="year", unit="firm")
    with pytest.warns(lsqkit.LsqkitWarning):
        assert np.isnan(fit.predict(data.filter(pl.col("year") % 2 == 0))).all()


def test_a_column_called_pi_is_lagged():
    data = shifted(panel().rename({"z": "pi"}), "pi", 1, "before")
    fit = lsqkit.fit("y ~ lag(2 * pi)", data, time="year", unit="firm")
    close(fit.coef, lsqkit.fit("y ~ I(2 * before)", data).coef)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "need time="),
        ("y ~ lag(x)", {"time": "year"}, "Two rows have the time 19.*unit="),
        ("y ~ x", {"time": "year", "unit": "g", "se": "hac"}, "Two rows have the unit '.' and the time 19"),
        ("y ~ lag(x, 0.5)", {"time": "year"}, "whole number"),
        ("y ~ lag(g) + g", {"time": "g"}, "numbers or dates"),
        ("y ~ x", {"se": "driscoll_kraay"}, "needs time="),
        ("y ~ x", {"lags": 2}, "lags= has no meaning"),
        ("y ~ x", {"se": "hac", "lags": -1}, "whole number"),
        ("y ~ x", {"se": "hac", "counts": "step"}, "counts= cannot"),
        ("y ~ x", {"se": "hac", "cluster": "firm"}, "cluster="),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(lsqkit.LsqkitError, match=message):
        lsqkit.fit(formula, panel(), **options)


def test_update_refuses_lags():
    with pytest.raises(lsqkit.OptionError, match="lags"):
        lsqkit.fit("y ~ lag(x)", panel(), time="year", unit="firm").update(panel(1))
