"""Tables of many short columns."""

import numpy as np
import polars as pl
import pytest
from samples import close, noted

import lsqkit

NAMES = ["*", "^a.*$", "ab", *(f"v{k}" for k in range(27))]


def frame(rows=90):
    values = np.random.default_rng(0).standard_normal((rows, len(NAMES) + 1))
    values[5, 3] = np.nan
    return pl.DataFrame(dict(zip(["y", *NAMES], values.T, strict=True))).with_columns(
        pl.col("ab").fill_nan(None)
    )


def least_squares(table, names):
    values = np.array([table[name].to_numpy() for name in [*names, "y"]], float).T
    values = values[~np.isnan(values).any(axis=1)]
    return np.linalg.lstsq(np.c_[np.ones(len(values)), values[:, :-1]], values[:, -1])[0]


@pytest.mark.parametrize("rows", [90, 6001])
@pytest.mark.parametrize("convert", [lambda f: f, pl.DataFrame.to_pandas, pl.DataFrame.to_dict])
def test_any_container_gives_the_same_fit(convert, rows):
    table = frame(rows)
    fit = lsqkit.fit("y ~ .", convert(table))
    assert fit.terms == ["Intercept", *NAMES] and noted(fit, "in ab (1)")
    close(fit.coef, least_squares(table, NAMES), 1e-10)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float32])
def test_other_numbers_among_the_floats(dtype):
    table = frame().with_columns((pl.col("v3") * 10).cast(dtype))
    close(lsqkit.fit("y ~ .", table).coef, least_squares(table, NAMES), 1e-10)


def test_columns_in_another_order_and_left_out():
    names = ["v9", *(name for name in NAMES if name not in ("v9", "v2"))]
    fit = lsqkit.fit("y ~ v9 + . - v2", frame())
    assert fit.terms[1:] == names
    close(fit.coef, least_squares(frame(), names), 1e-10)


def test_an_infinite_value_is_named():
    table = frame()
    table[7, "v4"] = np.inf
    with pytest.raises(lsqkit.DataError, match="'v4' is infinite at row 7"):
        lsqkit.fit("y ~ .", table)


def test_a_repeated_name_is_refused():
    table = frame().to_pandas().rename(columns={"v1": "v0"})
    with pytest.raises(lsqkit.DataError, match=r"2 columns .* 'v0'"):
        lsqkit.fit("y ~ .", table)
