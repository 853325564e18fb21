"""The kernel's sparse products, against rational arithmetic."""

import exact
import numpy as np
import pytest
from scipy import sparse

from lsqkit.numerics.extended import Extended
from lsqkit.numerics.moments import accumulate, accumulate_rounded
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.summary import summary_of


def drawn(rng, shape, density, values=True):
    matrix = sparse.random_array(shape, density=density, format="csr", rng=rng)
    matrix.data = rng.standard_normal(matrix.nnz) if values else np.ones(matrix.nnz)
    given = Extended(matrix.data) if values else None
    return matrix, Sparse(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), given, shape[1])


def rational(array):
    return exact.matrix(array.hi) + exact.matrix(array.low)


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("shape, density", [((150, 9), 0.2), ((7, 150), 0.7), ((4, 3), 0.0)])
def test_products_keep_30_digits(shape, density, values, variant):
    rng = np.random.default_rng(0)
    matrix, rows = drawn(rng, shape, density, values)
    for add, dense in (rows.add_product, matrix.toarray()), (rows.add_transposed_product, matrix.toarray().T):
        factors, total = (Extended(rng.standard_normal((size, 2))) / 3.0 for size in dense.shape[::-1])
        expected = rational(total) + exact.matrix(dense) * rational(factors)
        terms = np.abs(total.hi) + np.abs(dense) @ np.abs(factors.hi)
        add(total, factors)
        assert (np.abs(exact.floats(rational(total) - expected)) <= 1e-30 * terms).all()


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize(
    "shape, density", [((2000, 40), 0.4), ((40, 140_000), 5e-5), ((3, 500), 0.1), ((5, 1), 0.5)]
)
def test_float64_products_agree_with_scipy(shape, density, values, variant, monkeypatch):
    monkeypatch.setattr("lsqkit.numerics.threads._WORTH_A_THREAD", 1000)
    rng = np.random.default_rng(1)
    matrix, rows = drawn(rng, shape, density, values)
    matrix, rows = matrix[1:], rows.take(slice(1, None))
    (weights, offset), vector = rng.uniform(1, 2, (2, shape[0] - 1)), rng.standard_normal(shape[1])

    fitted, total = offset.copy(), np.zeros(shape[1])
    rows.add_normal_product(total, vector, weights, fitted)
    np.testing.assert_allclose(total, matrix.T @ fitted, atol=1e-9)
    np.testing.assert_allclose(fitted, weights * (offset + matrix @ vector), atol=1e-13)

    dense = matrix.toarray()
    summary = [weights @ dense, weights @ dense**2, dense.min(axis=0), dense.max(axis=0)]
    np.testing.assert_allclose(
        summary_of(Rows(len(dense), (), rows, precision=weights))[:, 1:], summary, atol=1e-9
    )


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("width, per_row", [(1000, 12), (1001, 12), (1001, 4), (70, 30)])
def test_sums_agree_with_scipy_whichever_way_they_are_ordered(width, per_row, values, variant, monkeypatch):
    monkeypatch.setattr("lsqkit.numerics.threads._WORTH_A_THREAD", 1000)
    rng = np.random.default_rng(3)
    matrix, columns = drawn(rng, (400, width), per_row / width, values)
    weights, y = rng.uniform(1, 2, 400), rng.standard_normal((400, 1))
    rows, whole = Rows(400, (), columns, Extended(y), weights), np.c_[np.ones(400), matrix.toarray(), y]
    for moments, _ in accumulate(rows), accumulate_rounded(rows, np.zeros(2), True):
        np.testing.assert_allclose(moments.gram.hi, whole.T * weights @ whole, atol=1e-12)


def test_sums_of_more_entries_than_are_sorted_at_once():
    rng = np.random.default_rng(4)
    matrix, columns = drawn(rng, (110_000, 1100), 10 / 1100, False)
    moments = accumulate_rounded(
        Rows(110_000, (), columns, Extended(np.ones((110_000, 1)))), np.zeros(2), True
    )[0]
    assert (moments.gram.hi[1:-1, 1:-1] == (matrix.T @ matrix).toarray()).all()
