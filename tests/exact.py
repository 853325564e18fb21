"""Least squares in rational arithmetic, as the oracle."""

import math
from dataclasses import dataclass

import numpy as np
from flint import fmpq, fmpq_mat


def rational(value):
    if isinstance(value, fmpq):
        return value
    return fmpq(int(value)) if isinstance(value, int | np.integer) else fmpq(*value.as_integer_ratio())


def matrix(rows):
    rows = [list(row) if np.ndim(row) else [row] for row in rows]
    return fmpq_mat([[rational(value) for value in row] for row in rows])


def floats(exact):
    return np.array([[int(value.p) / int(value.q) for value in row] for row in exact.tolist()])


def root(value):
    """√value as a float, even where value itself would overflow."""
    half = (int(value.p).bit_length() - int(value.q).bit_length()) // 2
    scaled = value / fmpq(4) ** half
    return math.ldexp(math.sqrt(int(scaled.p) / int(scaled.q)), half)


def powers(x, degree):
    return [[rational(value) ** k for k in range(degree + 1)] for value in x]


def with_intercept(X):
    return [[1, *row] for row in np.asarray(X).reshape(len(X), -1)]


@dataclass
class Exact:
    X: fmpq_mat
    weighted: fmpq_mat
    weights: list
    inverse: fmpq_mat
    beta: fmpq_mat
    residuals: list

    @property
    def coef(self):
        return floats(self.beta)[:, 0]

    @property
    def variance(self):
        rss = sum(w * e * e for w, e in zip(self.weights, self.residuals, strict=True))
        return rss / (self.X.nrows() - self.X.ncols())

    @property
    def std_error(self):
        return np.array([root(self.variance * self.inverse[j, j]) for j in range(self.X.ncols())])

    @property
    def hat(self):
        pairs = zip((self.X * self.inverse).tolist(), self.weighted.tolist(), strict=True)
        return [sum(a * b for a, b in zip(*pair, strict=True)) for pair in pairs]

    def robust_error(self, power):
        influence = (self.inverse * self.weighted.transpose()).tolist()
        terms = [e * e / (1 - h) ** power for e, h in zip(self.residuals, self.hat, strict=True)]
        return np.array(
            [math.sqrt(sum(float(a * a * t) for a, t in zip(row, terms, strict=True))) for row in influence]
        )


def solve(X, y, weights=None, ridge=None):
    """(X'WX + diag(ridge))⁻¹ X'Wy"""
    X, y = matrix(X), matrix(y)
    weights = [fmpq(1)] * X.nrows() if weights is None else [rational(w) for w in weights]
    weighted = fmpq_mat([[w * value for value in row] for w, row in zip(weights, X.tolist(), strict=True)])
    gram = weighted.transpose() * X
    for j, penalty in enumerate([] if ridge is None else ridge):
        gram[j, j] += rational(penalty)
    inverse = gram.inv()
    beta = inverse * (weighted.transpose() * y)
    return Exact(X, weighted, weights, inverse, beta, (y - X * beta).entries())


def digits(found, expected, floor=0.0):
    """Of the worst entry, at most 15, relative to the larger of its size and `floor`."""
    error = np.abs(np.asarray(found) - expected) / np.maximum(np.abs(expected), floor)
    return -np.log10(np.maximum(error.max(), 1e-15))


def conditioned(rng, rows, columns, condition):
    left = np.linalg.qr(rng.standard_normal((rows, columns))).Q
    right = np.linalg.qr(rng.standard_normal((columns, columns))).Q
    return left * np.geomspace(1, 1 / condition, columns) @ right
