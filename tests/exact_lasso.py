"""The lasso in rational arithmetic, as the oracle."""

import exact
import numpy as np
from flint import fmpq, fmpq_mat


def normal_equations(X, y, weights=None, ridges=None):
    X = exact.matrix(X)
    weights = np.ones(X.nrows()) if weights is None else weights
    rows = zip(map(exact.rational, weights), X.tolist(), strict=True)
    weighted = fmpq_mat([[w * value for value in row] for w, row in rows]).transpose()
    gram = weighted * X
    for j, ridge in enumerate([] if ridges is None else ridges):
        gram[j, j] += exact.rational(ridge)
    return gram, weighted * exact.matrix(y)


def minimise(gram, cross, costs, guess):
    """Of ½ β'Gβ − c'β + Σ costs |β|. It ends only where every optimality condition holds exactly.

    The guess saves steps. The columns in use must stay independent.
    """
    costs, coef = [exact.rational(cost) for cost in costs], [exact.rational(value) for value in guess]
    signs = {j: 1 if value > 0 else -1 for j, value in enumerate(coef) if value or not costs[j]}
    while True:
        pulls = fmpq_mat(len(signs), 1, [cross[j, 0] - costs[j] * sign for j, sign in signs.items()])
        block = fmpq_mat(len(signs), len(signs), [gram[i, j] for i in signs for j in signs])
        target = dict(zip(signs, block.solve(pulls).entries(), strict=True))
        crossing = [j for j in signs if costs[j] and target[j] * signs[j] < 0]
        step, leaving = min(((coef[j] / (coef[j] - target[j]), j) for j in crossing), default=(fmpq(1), None))
        for j in signs:
            coef[j] += step * (target[j] - coef[j])
        if leaving is not None:
            del signs[leaving]
            continue
        gradient = (cross - gram * exact.matrix(coef)).entries()
        excess, entering = max((abs(gradient[j]) - costs[j], j) for j in range(len(coef)))
        if excess <= 0:
            return exact.floats(exact.matrix(coef))[:, 0]
        signs[entering] = 1 if gradient[entering] > 0 else -1


def solve(X, y, lasso, guess, weights=None, ridge=0.0, intercept=True):
    penalised = np.r_[[0.0] * intercept, np.ones(X.shape[1])]
    design = exact.with_intercept(X) if intercept else X
    return minimise(*normal_equations(design, y, weights, ridge * penalised), lasso * penalised, guess)


def digits(found, expected):
    """A coefficient that should be 0 has none unless it is."""
    return exact.digits(found, expected, floor=np.where(expected == 0, np.abs(found) + 1e-300, 0.0))
