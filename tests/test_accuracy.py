"""Against rational arithmetic."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import exact
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import lsqkit
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended
from lsqkit.numerics.moments import accumulate
from lsqkit.numerics.rows import Rows

seeds = st.integers(0, 2**32 - 1)


def check(fit, truth, least):
    """The coefficients and errors have `least` digits, and `digits` neither overstates nor is useless."""
    actual = exact.digits(fit.coef, truth.coef, truth.std_error)
    assert exact.digits(fit.coef, truth.coef) >= least
    assert exact.digits(fit.std_error, truth.std_error) >= least
    assert min(actual, 12) - 1 <= fit.digits <= actual


@pytest.mark.parametrize("rows, columns", [(1, 1), (17, 3), (300, 9), (600, 21)])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_variant_sums_to_28_digits(variant, rows, columns, weighted):
    rng = np.random.default_rng(rows)
    X, weights = rng.standard_normal((rows, columns)), rng.uniform(0.1, 9, rows) if weighted else None
    X[:, 0] = 0.1 * rng.choice([-1, 3], rows)
    low = X * rng.uniform(-1e-17, 1e-17, X.shape)
    moments = accumulate(Rows(rows, (Extended(X[:, 1:], low[:, 1:]),), None, Extended(X[:, :1]), weights))[0]
    gram = moments.shifted_to(np.zeros(columns + 1)).gram

    Z = exact.matrix(np.c_[np.ones(rows), X[:, 1:], X[:, 0]]) + exact.matrix(
        np.c_[np.zeros(rows), low[:, 1:], np.zeros(rows)]
    )
    truth = Z.transpose() * (exact.matrix(np.diag(weights)) * Z if weighted else Z)
    norms = np.sqrt(exact.floats(truth).diagonal())
    error = exact.floats(exact.matrix(gram.hi) + exact.matrix(gram.low) - truth)
    assert np.abs(error / np.outer(norms, norms)).max() < 1e-28


def test_each_variant_fits_factors_weights_and_robust_errors(variant):
    rng = np.random.default_rng(0)
    x, g, w = (
        rng.uniform(1990, 2020, 150),
        rng.integers(0, 70, 150) % np.arange(1, 151),
        rng.uniform(1, 3, 150),
    )
    y, levels = rng.standard_normal(150), np.unique(g)
    design = [
        row + [int(k == level) for level in levels[1:]] for row, k in zip(exact.powers(x, 3), g, strict=True)
    ]
    truth = exact.solve(design, y, w)
    fit = lsqkit.fit("y ~ poly(x, 3, raw=True) + C(g)", {"x": x, "g": g, "y": y}, weights=w, se="hc0")
    assert exact.digits(fit.coef, truth.coef) >= 14.5
    # A level whose weight is nearly all in one row has no robust error.
    known = ~np.isnan(fit.std_error)
    assert known.sum() > 40 and exact.digits(fit.std_error[known], truth.robust_error(0)[known]) >= 11


def test_each_variant_factors_across_panels(variant):
    rng = np.random.default_rng(0)
    X = rng.integers(-64, 64, (400, 150)) / 32
    X[:, 100] = X[:, 3] - X[:, 70]
    moments = accumulate(Rows(400, (Extended(X),), None, Extended(X[:, :1])))[0]
    factor = factorize(moments)
    assert np.flatnonzero(~factor.kept).tolist() == [101]
    assert not np.tril(factor.root.hi[:, factor.kept], -1).any()
    assert np.abs((factor.root.T @ factor.root - moments.gram[:151, :151]).hi[factor.kept]).max() < 1e-26
    assert np.abs((factor.whitener @ factor.root.T - np.eye(150)).hi).max() < 1e-28
    np.testing.assert_allclose(factor.null.hi[0], np.eye(151)[[4, 71, 101]].T @ [-1, 1, 1], atol=1e-15)


@given(seeds, st.floats(0, 11), st.integers(2, 9), st.booleans())
def test_condition_numbers(seed, decades, columns, intercept):
    rng = np.random.default_rng(seed)
    X = exact.conditioned(rng, 60, columns, 10**decades)
    y = X @ rng.standard_normal(columns) + 10.0 ** rng.uniform(-12, 0) * rng.standard_normal(60)
    truth = exact.solve(exact.with_intercept(X) if intercept else X, y)
    check(lsqkit.fit_arrays(X, y, intercept), truth, 14 if decades <= 6 else 12)


@given(seeds, st.lists(st.integers(-150, 150), min_size=4, max_size=4), st.booleans())
def test_units(seed, exponents, intercept):
    rng = np.random.default_rng(seed)
    data = (rng.standard_normal((40, 4)) + rng.choice([0, 100], 4)) * 10.0 ** np.array(exponents)
    X, y = data[:, 1:], data[:, 0]
    check(lsqkit.fit_arrays(X, y, intercept), exact.solve(exact.with_intercept(X) if intercept else X, y), 14)


@given(seeds, st.booleans())
def test_offsets(seed, intercept):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((300, 3)) + np.array([1e12, -1e12, 0])
    y = X @ rng.standard_normal(3) + rng.standard_normal(300)
    check(lsqkit.fit_arrays(X, y, intercept), exact.solve(exact.with_intercept(X) if intercept else X, y), 14)


@given(seeds, st.lists(st.integers(1, 119), max_size=8, unique=True), st.sampled_from([1e-150, 1.0, 1e150]))
def test_any_split_gives_one_answer(seed, cuts, unit):
    rng = np.random.default_rng(seed)
    X = (exact.conditioned(rng, 120, 4, 1e4) + np.array([1e6, 0, 0, 1])) * unit
    y = rng.standard_normal(120) + 1e9
    first, *others = np.split(np.arange(120), sorted(cuts))
    fit = lsqkit.fit_arrays(X[first], y[first])
    for rows in others:
        fit = fit.update(X[rows], y[rows])
    check(fit, exact.solve(exact.with_intercept(X), y), 14)


def test_threads_do_not_change_a_bit(small_batches):
    rng = np.random.default_rng(1)
    X, y = exact.conditioned(rng, 900, 5, 1e10) + np.array([1e-2, 0, 0, 0, 0]), rng.standard_normal(900)
    fits = [lsqkit.fit_arrays(X, y, executor=ThreadPoolExecutor(threads)) for threads in (1, 2, 7)]
    check(fits[0], exact.solve(exact.with_intercept(X), y), 13)
    assert all(np.array_equal(fit.coef, fits[0].coef) for fit in fits)


def test_a_value_that_the_shift_did_not_foresee_loses_nothing():
    rng = np.random.default_rng(2)
    x, y = 1e12 + rng.standard_normal(1000), rng.standard_normal(1000)
    x[501] = 1e-3
    check(lsqkit.fit_arrays(x, y), exact.solve(exact.with_intercept(x), y), 14)


@pytest.mark.parametrize(
    "x, degree",
    [
        (np.linspace(1990, 2020, 31), 6),
        (1.7e12 + 1e3 * np.arange(40), 4),
        (np.linspace(0, 1, 20), 15),
        (np.linspace(-9, -3, 82), 10),
    ],
)
def test_powers_are_not_rounded(x, degree):
    y = np.random.default_rng(3).standard_normal(len(x))
    truth = exact.solve(exact.powers(x, degree), y)
    written_out = " + ".join(f"x^{k}" if k > 1 else "x" for k in range(1, degree + 1))
    for terms in (f"poly(x, {degree}, raw=True)", written_out):
        check(lsqkit.fit(f"y ~ {terms}", {"x": x, "y": y}), truth, 13)


def test_a_gap_in_the_powers_is_another_model():
    x, y = np.linspace(1990, 2020, 31), np.random.default_rng(4).standard_normal(31)
    truth = exact.solve([[row[0], row[1], row[3]] for row in exact.powers(x, 3)], y)
    check(lsqkit.fit("y ~ x + I(x^3)", {"x": x, "y": y}), truth, 14)


@pytest.mark.parametrize("ratio", [1e12, 1e24, 1e32, 1e40])
def test_stiff_weights(ratio):
    rng = np.random.default_rng(5)
    X, y, w = rng.standard_normal((50, 4)), rng.standard_normal(50), np.r_[ratio, ratio, np.ones(48)]
    fit, truth = lsqkit.fit_arrays(X, y, weights=w), exact.solve(exact.with_intercept(X), y, w)
    assert exact.digits(fit.coef, truth.coef) >= 11
    assert 7 <= fit.digits <= exact.digits(fit.coef, truth.coef, truth.std_error)


def test_weights_too_stiff_are_refused():
    rng = np.random.default_rng(5)
    with pytest.raises(lsqkit.SolveError, match="weights"):
        lsqkit.fit_arrays(
            rng.standard_normal((50, 4)), rng.standard_normal(50), weights=np.r_[1e80, np.ones(49)]
        )


@pytest.mark.parametrize("size", [1e14, 1e18])
def test_one_outsized_row(size):
    rng = np.random.default_rng(6)
    X, y = rng.standard_normal((50, 3)), rng.standard_normal(50)
    X[7] *= size
    assert exact.digits(lsqkit.fit_arrays(X, y).coef, exact.solve(exact.with_intercept(X), y).coef) >= 11


def test_tiny_noise_keeps_its_digits():
    rng = np.random.default_rng(7)
    X = rng.standard_normal((80, 3))
    y = X @ [1, 2, 3] + 4 + 1e-13 * rng.standard_normal(80)
    check(lsqkit.fit_arrays(X, y), exact.solve(exact.with_intercept(X), y), 13)


def test_a_perfect_fit_says_so():
    x = np.arange(1.0, 12.0)
    fit = lsqkit.fit("y ~ x + I(x^2)", {"x": x, "y": 3 * x})
    assert fit.coef.tolist() == [0, 3, 0] and not fit.std_error.any()
    assert fit.digits == 15
    assert "perfect to rounding" in fit.notes[0]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    "masked": np.ma.masked_invalid,
    "list": np.ndarray.tolist,
    "sparse": sparse.coo_matrix,
    **{
        name: lambda X, name=name: X.astype(name)
        for name in ("float32", "float16", "longdouble", "uint8", "int64")
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_and_type(layout):
    rng = np.random.default_rng(8)
    X, y = rng.integers(0, 9, (70, 19)).astype(float), rng.standard_normal(70)
    check(lsqkit.fit_arrays(LAYOUTS[layout](X), y), exact.solve(exact.with_intercept(X), y), 14)


def test_integers_past_2_to_the_53_are_exact():
    x, y = (
        1_700_000_000_000_000_001 + 1_000_003 * np.arange(30) ** 2,
        np.random.default_rng(9).standard_normal(30),
    )
    check(lsqkit.fit_arrays(x, y), exact.solve([[1, int(value)] for value in x], y), 14)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_input_is_not_copied_or_kept(dtype):
    X = np.random.default_rng(10).random((400_000, 40), dtype)
    y = X[:, 0] ** 2
    tracemalloc.start()
    fit = lsqkit.fit_arrays(X, y, executor=ThreadPoolExecutor(2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert len(pickle.dumps(fit)) < 200_000
