import exact
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from samples import close, noted, table
from scipy.sparse import csr_array, random_array

import lsqkit

DATA = table().with_columns(total=pl.col("x") + pl.col("z"))
pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")


@pytest.mark.parametrize("rows", [20, 1000, 100_000])
def test_everyday_dependences_are_found(rows):
    rng = np.random.default_rng(rows)
    a, b = rng.integers(0, 10**5, (2, rows))
    start = 1.7e9 + rng.uniform(0, 1e6, rows)
    wait, parts = rng.uniform(0, 60, rows), rng.uniform(size=(rows, 3))
    cases = {
        "sum of decimals": np.c_[a / 100, b / 100, (a + b) / 100],
        "two temperature scales": np.c_[wait, wait * 1.8 + 32],
        "a difference of times": np.c_[start, start + wait, wait],
        "shares": parts / parts.sum(axis=1, keepdims=True),
        "dummies": np.eye(3)[np.arange(rows) % 3],
        "float32": np.c_[parts[:, :2], parts[:, 0] + parts[:, 1]].astype(np.float32),
        "a constant": np.c_[wait, np.full(rows, 0.1)],
    }
    for name, X in cases.items():
        assert np.isnan(lsqkit.fit_arrays(X, rng.standard_normal(rows)).coef).tolist() == [False] * X.shape[
            1
        ] + [True], name


def test_an_aliased_term_is_named_and_gets_no_p_value():
    fit = lsqkit.fit("y ~ x + u + z + total", DATA)
    assert noted(fit, "total is aliased", "of x and z")
    assert np.isnan(fit.coefficients().row(-1)[2:]).all()
    close(
        fit.coef[:-1],
        sm.OLS(DATA["y"].to_numpy(), sm.add_constant(DATA["x", "u", "z"].to_numpy())).fit().params,
    )


def test_a_dependence_rounded_to_10_digits_is_near_collinearity():
    fit = lsqkit.fit("y ~ x + z + total", DATA.with_columns(pl.col("total").round(10)))
    assert fit.rank == 4 and noted(fit, "total is nearly collinear with x and z")


def test_centred_powers_with_an_aliased_rung():
    data = DATA.with_columns(double=2 * pl.col("x"), year=pl.col("c") + 2000)
    close(
        lsqkit.fit("y ~ double + x + x^2", data).coef[[0, 1, 3]] * [1, 2, 1],
        np.polyfit(data["x"], data["y"], 2)[::-1],
    )
    fit = lsqkit.fit("y ~ poly(year, 5, raw=True)", data)
    close(fit.coef[:4], lsqkit.fit("y ~ poly(year, 3, raw=True)", data).coef, 1e-14)
    assert np.isnan(fit.coef[4:]).all()


def test_only_determined_rows_are_predicted():
    fit = lsqkit.fit("y ~ x + z + total", DATA)
    new = {"x": [2.1, 2.1], "z": [0.2, 0.2], "total": [2.3, 2.4]}
    with pytest.warns(lsqkit.LsqkitWarning, match="1 row.*cannot determine"):
        close(fit.predict(new), [fit.coef[:3] @ [1, 2.1, 0.2], np.nan])
    holed = lsqkit.fit("y ~ g * h", DATA.filter((pl.col("g") != "a") | (pl.col("h") != "q")))
    with pytest.warns(lsqkit.LsqkitWarning, match="cannot determine"):
        assert np.isnan(holed.predict({"g": ["a", "b"], "h": ["q", "q"]})).tolist() == [True, False]


@pytest.mark.parametrize("shape", [(40, 6), (5, 12), (20, 1100)])
def test_minimum_norm_is_the_pseudoinverse(shape):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal(shape) + 3, rng.standard_normal(shape[0])
    X[:, -1] = 2 * X[:, 0] + 1
    ones = np.c_[np.ones(len(y)), X]
    close(
        lsqkit.fit_arrays(X, y, aliased="min_norm", penalize_intercept=True).coef,
        np.linalg.pinv(ones, 1e-12) @ y,
        1e-8,
    )
    fit, slopes = lsqkit.fit_arrays(X, y, aliased="min_norm"), np.linalg.pinv(X - X.mean(axis=0), 1e-12) @ y
    close(fit.coef[1:], slopes, 1e-8)
    close(fit.predict(X[:3] ** 2), y.mean() + (X[:3] ** 2 - X.mean(axis=0)) @ slopes, 1e-8)


def test_more_columns_than_rows_suggests_ridge():
    rng = np.random.default_rng(0)
    fit = lsqkit.fit_arrays(rng.standard_normal((8, 30)), rng.standard_normal(8))
    assert (fit.rank, fit.df_resid) == (8, 0) and noted(fit, "ridge")
    assert "aliased" in str(fit)


@given(st.integers(0, 2**32 - 1), st.integers(1, 5))
def test_linear_feature_maps(seed, rank):
    rng = np.random.default_rng(seed)
    X, y, new = rng.standard_normal((30, 5)), rng.standard_normal(30), rng.standard_normal((4, 5))
    A = np.linalg.qr(rng.standard_normal((5, 5))).Q[:, :rank] @ rng.standard_normal((rank, 5))
    plain, mapped = lsqkit.fit_arrays(X, y), lsqkit.fit_arrays(X @ A, y)
    if rank == 5:
        close(mapped.predict(new @ A), plain.predict(new), atol=1e-9)
    else:
        assert mapped.rank == 1 + rank
        assert mapped.statistics()["rss"][0] >= plain.statistics()["rss"][0]


def dwarfed_by_one_row():
    X = np.random.default_rng(0).standard_normal((30_000, 2)).astype(np.float32)
    X[:21_000, 1], X[-1] = 0, 2**31
    return X, X.astype(float) @ [1, 2]


@pytest.mark.parametrize("options", [{}, {"ridge": 0}, {"aliased": "min_norm"}])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_aliasing_must_hold_in_every_row(options, order, monkeypatch):
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 1 << 16)
    X, y = (part[order] for part in dwarfed_by_one_row())
    close(lsqkit.fit_arrays(X, y, **options).coef[1:], [1, 2], 1e-14)
    close(lsqkit.fit("y ~ a + b", {"a": X[:, 0], "b": X[:, 1], "y": y}, **options).coef[1:], [1, 2], 1e-14)


@pytest.mark.parametrize(
    ("start", "step"),
    [(np.float32(16e6), 1), (np.float32(1e6), 1 / 16), (9e15, 1), (1e14, 1 / 8), (17 * 10**17, 1)],
)
def test_a_column_that_varies_in_its_last_digits_is_not_constant(start, step):
    y = np.arange(12)
    close(lsqkit.fit_arrays((start + step * y).astype(type(start)), y).coef[1], 1 / step, 1e-14)


@pytest.mark.parametrize("span", [1e12, 1e24, 1e28, 1e34])
@pytest.mark.parametrize("heavy", [1, 2, 10])
def test_light_rows_still_count(span, heavy):
    rng = np.random.default_rng(heavy)
    X, y = rng.standard_normal((30, 3)), rng.standard_normal(30)
    weights = np.where(np.arange(30) < heavy, span, 1.0)
    fit, truth = lsqkit.fit_arrays(X, y, weights=weights), exact.solve(exact.with_intercept(X), y, weights)
    assert exact.digits(fit.coef, truth.coef, truth.std_error) >= fit.digits >= 11
    close(fit.std_error, truth.std_error, 1e-10)


@pytest.mark.parametrize("split", [1, 21_000, 29_999])
def test_update_does_not_alias_what_the_rows_determine(split):
    X, y = dwarfed_by_one_row()
    for old, new in (slice(split), slice(split, None)), (slice(-1, None), slice(-1)):
        close(lsqkit.fit_arrays(X[old], y[old]).update(X[new], y[new]).coef, [0, 1, 2], 1e-14)


@pytest.mark.parametrize("more", [3, 30])
@pytest.mark.parametrize("sparse", [False, True])
def test_minimum_norm_of_few_rows_updates_on_request(more, sparse, tmp_path):
    rng = np.random.default_rng(0)
    X, y, w = (
        rng.standard_normal((7 + more, 13)) + 3,
        rng.standard_normal(7 + more),
        rng.random(7 + more),
    )
    rows = csr_array(X) if sparse else X
    lsqkit.fit_arrays(rows[:7], y[:7], weights=w[:7], aliased="min_norm", updatable=True).save(
        tmp_path / "model.json"
    )
    fit = lsqkit.load(tmp_path / "model.json").update(rows[7:], y[7:], weights=w[7:])
    centred = (X - np.average(X, axis=0, weights=w)) * np.sqrt(w)[:, None]
    close(fit.coef[1:], np.linalg.pinv(centred, 1e-12) @ (y * np.sqrt(w)), 1e-11)


@pytest.mark.parametrize("absorbed", ["", "| g"])
def test_nanosecond_times_that_differ_a_little_are_not_aliased(absorbed):
    start = 17 * 10**17 + pl.int_range(120) * 10**9 + pl.col("id")
    data = DATA.with_columns(start=start, end=start + pl.col("c"), again=start + 7)
    fit = lsqkit.fit(f"y ~ start + end + again {absorbed}", data)
    near = lsqkit.fit(f"y ~ I(start - 1.7e18) + c {absorbed}", data)
    close(fit.coef[-2:], [near.coef[-1], np.nan], 1e-6)


def test_a_term_of_the_light_rows_alone_is_never_taken_as_zero():
    X, y = np.array([[0.3, 0], [1.1, 0], [0.7, 1], [0.2, 2]]), np.array([0.4, 1.3, 2.2, -1.7])
    with pytest.raises(lsqkit.SolveError, match="weights differ too much"):
        lsqkit.fit_arrays(X, y, weights=[1e40, 2e40, 1e-40, 1e-40])


@pytest.mark.parametrize("seed", range(25))
def test_the_least_norm_of_few_rows_that_depend_on_each_other(seed):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 9)
    X = rng.integers(-9, 9, (10, rank)) @ rng.integers(-9, 9, (rank, 12)) * 2.0 ** rng.integers(-20, 20, 12)
    y, w = rng.standard_normal(10), rng.uniform(0.1, 9, 10)
    fit, truth = (
        lsqkit.fit_arrays(X, y, weights=w, aliased="min_norm"),
        exact.solve(exact.with_intercept(X), y, w, [0] + [1e-200] * 12),
    )
    assert fit.rank == rank + 1 and 10 <= fit.digits <= exact.digits(
        fit.coef, truth.coef, fit.std_error + 1e-300
    )


def test_the_least_norm_of_a_square_sparse_matrix_with_an_empty_column():
    rng = np.random.default_rng(60)
    X, y = random_array((rng.choice([40, 150, 600]), 40), density=0.1, rng=rng), rng.standard_normal(40)
    dense = X.toarray() - X.toarray().mean(axis=0)
    close(lsqkit.fit_arrays(X, y, aliased="min_norm").coef[1:], np.linalg.pinv(dense, 1e-10) @ y, 1e-9, 1e-11)


def test_columns_with_one_cause_share_a_note():
    rng = np.random.default_rng(0)
    zeros = np.zeros(40)
    others = {f"m{k}": rng.standard_normal(40) for k in range(8)}
    data = {"y": rng.standard_normal(40), "a": zeros, "b": zeros, "c": zeros} | others
    assert lsqkit.fit("y ~ .", data).notes == [
        "Each of a, b and c is aliased: it is 0 in every row, so it has no coefficient."
    ]
    twins = {f"twin_{name}": 2 * column for name, column in others.items()}
    notes = lsqkit.fit("y ~ .", data | twins).notes
    assert len(notes) == 6 and notes[-1] == "Also aliased: twin_m4, twin_m5, twin_m6 and twin_m7."
