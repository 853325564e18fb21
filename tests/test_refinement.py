"""The refinement loop and the gradient that feeds it, against rational arithmetic."""

from dataclasses import replace

import exact
import numpy as np
import pytest
from scipy.sparse import random_array

from lsqkit.numerics.extended import PRODUCT_ERROR, Extended, product
from lsqkit.numerics.gradient import gradient
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.working_columns import Projection


def value(extended):
    return exact.matrix(extended.hi) + exact.matrix(extended.low)


@pytest.mark.parametrize("order", "CF")
def test_a_product_of_many_terms_and_outputs_keeps_its_bound(order, variant):
    rng = np.random.default_rng(0)
    units = 10 ** rng.uniform(-6, 6, 515)
    table = rng.uniform(-1, 1, (3, 515)) * units
    matrix = Extended(rng.normal(size=(515, 131))) / units[:, None]
    matrix = Extended(np.asarray(matrix.hi, order=order), np.asarray(matrix.lo, order=order))
    found = product([(table, None)], 3, matrix, units=units)
    error = exact.floats(value(found) - exact.matrix(table) * value(matrix))
    assert (np.abs(error) <= 1e-29 * (units @ np.abs(matrix.hi))).all()


@pytest.mark.parametrize(("n", "p", "m", "order"), [(1, 1, 1, "C"), (131, 19, 10, "C"), (70, 67, 1, "F")])
@pytest.mark.parametrize("mixed", [False, True])
def test_the_gradient_is_exact(n, p, m, order, mixed, variant):
    rng = np.random.default_rng(n)
    X, y, w = np.asarray(rng.normal(5, 1, (n, p)), order=order), rng.normal(size=(n, m)), rng.uniform(1, 2, n)
    rows, columns = Rows(n, (Extended(X),), None, Extended(y), w), np.c_[np.ones(n), X]
    shift = np.r_[0, rng.normal(5, 1, p)]
    if mixed:
        S = random_array((n, 4), density=0.5, format="csr", rng=rng)
        rows = replace(rows, sparse=Sparse(S.indptr.astype(np.int64), S.indices, Extended(S.data), 4))
        columns, shift = np.c_[columns, S.toarray()], np.r_[shift, np.zeros(4)]
    coef = Extended(rng.normal(size=(len(shift), m))) / 3.0
    found = gradient(Projection(coef, shift), rows)

    Z = exact.matrix(columns) - exact.matrix(np.tile(shift, (n, 1)))
    residuals = exact.matrix(y) - Z * value(coef)
    weighted = exact.matrix(np.diag(w)) * residuals
    terms = np.abs(y) + np.abs(columns - shift) @ np.abs(coef.hi)
    missed = exact.floats(value(found.cross) - Z.transpose() * weighted)
    assert (np.abs(missed) <= PRODUCT_ERROR * np.abs(columns - shift).T @ (w[:, None] * terms)).all()
    assert (found.squares.hi == exact.floats(residuals.transpose() * weighted).diagonal()).all()


def refined_by_float64(X, y, **options):
    rows, shift = Rows(len(X), (Extended(X),), None, Extended(y[:, None])), np.zeros(X.shape[1] + 1)
    Z = np.c_[np.ones(len(X)), X]
    inverse = np.linalg.inv(Z.T @ Z)
    return refine(
        Extended(inverse @ Z.T @ y[:, None]),
        lambda coef: gradient(Projection(coef, shift), rows),
        lambda measured: inverse @ measured.cross.hi,
        scale=np.linalg.norm(Z, axis=0),
        **options,
    )


@pytest.mark.parametrize("condition", [1, 1e2, 1e4, 1e6, 1e7])
def test_refinement_gives_every_digit_within_its_bound(condition):
    rng = np.random.default_rng(0)
    X, y = exact.conditioned(rng, 60, 8, condition), rng.normal(size=60)
    refined, truth = refined_by_float64(X, y), exact.solve(exact.with_intercept(X), y)
    assert refined.converged
    assert exact.digits(refined.solution.hi[:, 0], truth.coef) == 15
    assert (np.abs(exact.floats(value(refined.solution) - truth.beta)) <= refined.error).all()


@pytest.mark.parametrize("condition", [1e10, 1e14])
def test_refinement_says_when_its_solver_is_too_rough(condition):
    rng = np.random.default_rng(0)
    assert not refined_by_float64(exact.conditioned(rng, 60, 8, condition), rng.normal(size=60)).converged
