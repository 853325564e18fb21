"""Exact least-squares solutions, found without lsqkit."""

import numpy as np
from flint import fmpq, fmpq_mat, fmpz_mat

# Values below 8 on this grid split into three 14-bit integers, whose products float64 sums exactly.
GRID = 2.0**-39


def _floats(matrix: fmpq_mat) -> np.ndarray:
    return np.array([int(value.p) / int(value.q) for value in matrix.entries()])


def _rational(array: np.ndarray) -> fmpq_mat:
    return fmpq_mat(
        [[fmpq(*value.as_integer_ratio()) for value in row] for row in array.reshape(len(array), -1).tolist()]
    )


def small(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    design = _rational(np.c_[np.ones(len(y)), X])
    return _floats((design.transpose() * design).solve(design.transpose() * _rational(y)))


def gridded(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For well-conditioned data on the grid: exact integer cross products, then refinement against them."""
    size, step = X.shape[1] + 2, 20_000_000 // X.shape[1]
    products = np.zeros((3 * size, 3 * size))
    for start in range(0, len(y), step):
        rows = slice(start, start + step)
        whole = (np.c_[np.ones(len(y[rows])), X[rows], y[rows]] / GRID).astype(np.int64)
        slices = np.hstack([whole & 16383, (whole >> 14) & 16383, whole >> 28]).astype(float)
        products += slices.T @ slices
    blocks = products.astype(np.int64).astype(object).reshape(3, size, 3, size)
    gram = sum(blocks[a, :, b] * 2 ** (14 * (a + b)) for a in range(3) for b in range(3))
    left, right = fmpq_mat(fmpz_mat(gram[:-1, :-1].tolist())), fmpq_mat(fmpz_mat(gram[:-1, -1:].tolist()))
    solution = fmpq_mat(size - 1, 1)
    for _ in range(4):
        solution += _rational(np.linalg.solve(gram[:-1, :-1].astype(float), _floats(right - left * solution)))
    return _floats(solution)


def digits(found: np.ndarray, exact: np.ndarray) -> float:
    """−log10 of the worst coefficient's relative error, from 0 to 15."""
    error = np.nan_to_num(np.abs(found / exact - 1), nan=1.0).max()
    return abs(float(np.log10(np.clip(error, 1e-15, 1))))


def gaussian(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    y = (X @ rng.standard_normal(columns) / columns**0.5 + rng.standard_normal(rows)) / 3
    for values in (X, y):
        np.multiply(np.rint(values / GRID), GRID, out=values)
    return X, y
