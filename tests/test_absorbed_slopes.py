"""Slopes of absorbed factors along a variable that is far from 0, against exact arithmetic."""

from pathlib import Path

import exact
import numpy as np
import polars as pl
import pytest
from samples import close

import lsqkit

K = np.arange(60)
A, B, T = K % 3, K // 30, np.random.default_rng(0).integers(0, 20, 60)
X = np.sin(K) + (T - 10) ** 2 / 20
Y = X + A * (T - 10) ** 2 / 10 + np.cos(K**2)
FAR = [1e6, 1.7e9]


def data(offset):
    return {"y": Y, "x": X, "a": A, "b": B, "t": T + offset}


@pytest.mark.parametrize("offset", FAR)
@pytest.mark.parametrize(
    ("factors", "powers_by_b"),
    [
        ("a[t] + a[I(t^2)]", 0),
        ("a[I(t^2)] + a + a[t] + a[t]", 0),
        ("a[t] + b[t] + a[I(t^2)]", 2),
        ("a[t, I(t^2)] + b[t, I(t^2)]", 3),
    ],
)
def test_the_origin_and_the_spelling_change_nothing(factors, powers_by_b, offset, tmp_path):
    columns = [
        X,
        *((k == A) * T**p for k in range(3) for p in range(3)),
        *(B * T**p for p in range(powers_by_b)),
    ]
    expected = exact.solve(np.column_stack(columns), Y)
    fit = lsqkit.fit(f"y ~ x | {factors}", data(offset))
    close(fit.coef, np.ravel(expected.coef)[:1], 1e-14)
    assert fit.df_resid == 60 - len(columns)
    fit.save(tmp_path / "fit.json")
    close(lsqkit.load(tmp_path / "fit.json").predict(data(offset)), fit.predict(data(offset)))


@pytest.mark.parametrize("offset", FAR)
@pytest.mark.parametrize("factors", ["a[t] + b[I(t^2)]", "a[t] + a:b[I(t^2)]", "a[I(t^3)] + b[I(t^2)]"])
def test_powers_that_different_factors_cannot_tell_apart(factors, offset):
    with pytest.raises(lsqkit.SolveError, match="t is too far from 0"):
        lsqkit.fit(f"y ~ x | {factors}", data(offset))
    assert lsqkit.fit(f"y ~ x | {factors}", data(2000)).n == 60


def test_a_file_of_version_2_keeps_its_factors_apart():
    folder = Path(__file__).parent / "saved" / "slopes"
    rows = pl.read_csv(folder / "data.csv")
    close(lsqkit.load(folder / "apart.json").predict(rows), rows["fit"], 1e-13)
