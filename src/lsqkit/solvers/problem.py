"""A least-squares problem stated by its moments, and the last step that both ways of solving it share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lsqkit.numerics.extended import PRODUCT_ERROR, ROUNDING, Extended, Floats, Indices, Mask, column_norms
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import Moments
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import SMALLEST, Residuals, Solution
from lsqkit.numerics.working_columns import Projection, WorkingColumns

T = TypeVar("T")
# Adds up what a function makes of each batch of the training rows.
Revisit: TypeAlias = Callable[[Callable[[Rows], Any]], Any]

# The error of a residual, relative to the sizes of its terms.
RESIDUAL_NOISE = 1e-28
# Below this condition number, what is lost in extended precision may safely be called 0.
MILD_CONDITION = 1e8
# Moments alone cannot tell residuals this small, relative to their terms, from none.
UNRESOLVED = 1e-13


@dataclass(frozen=True)
class Problem:
    """Minimise ‖W^½ (y − Zβ)‖² + ‖Pβ‖², given the working moments of n rows.

    `ridge_roots` is the matrix P, or else its diagonal, which leaves no column aliased.
    `keep` marks columns known not to be aliased, and `norm_scale` is that of `Factorization`.
    """

    moments: Moments
    working_columns: WorkingColumns
    n: float
    ridge_roots: Extended | None = None
    keep: Mask | None = None
    norm_scale: Floats | None = None

    @cached_property
    def norms(self) -> Floats:
        """Of the columns and the outputs. The rows of P count, unless it is diagonal and cannot cancel."""
        if self.ridge_roots is None or self.ridge_roots.hi.ndim == 1:
            return self.moments.norms
        return np.hypot(
            self.moments.norms, np.pad(column_norms(self.ridge_roots.hi), (0, self.moments.outputs))
        )

    def size(self, working: Extended) -> Floats:
        """‖y‖ + Σ |β| ‖z‖: how large the terms are that cancel in a residual."""
        norms, p = self.norms, self.moments.width
        return np.asarray(norms[p:] + norms[:p] @ np.abs(working.hi))

    def predictor(self, working: Extended) -> Projection:
        """From rows to fitted values, given coefficients of the shifted outputs."""
        return self.working_columns.projection(self.moments.with_output_shift(working))


@dataclass(frozen=True)
class Estimate:
    """`perfect` marks outputs whose residuals are no larger than the rounding of their values.

    `size` is ‖y‖ + Σ |β| ‖z‖ for each output: how large the terms are that cancel in its residuals.
    """

    solution: Solution
    factorization: Factorization
    perfect: Mask
    size: Floats


@dataclass(frozen=True)
class Iterate:
    """A solution for the shifted outputs, on its way to an `Estimate`.

    `factor_error` is the relative error of the factor, and so of the standard errors. `improvable` says that
    another pass over the rows would help.
    """

    factorization: Factorization
    working: Extended
    residuals: Residuals
    error: Floats  # in the user's coefficients
    factor_error: float
    method: str
    improvable: bool = True
    measured: bool = False  # whether the residuals come from the rows


def data_error(moments: Moments, working_columns: WorkingColumns) -> Floats:
    """How far rounding in the data can have moved each column, which depends on its unshifted size."""
    norms = moments.norms[: moments.width]
    return np.asarray(
        working_columns.layout.rounding * (norms + np.abs(moments.shift[: moments.width]) * norms[:1])
    )


def finish(problem: Problem, iterate: Iterate) -> Estimate:
    """Give the outputs back their shifts, and the coefficients the user's columns."""
    factorization, working, residuals = iterate.factorization, iterate.working, iterate.residuals
    moments, cholesky = problem.moments, iterate.factorization.cholesky
    shift = moments.shift[moments.width :]
    rounding = 4 * ROUNDING * moments.norms[moments.width :]
    if shifted := np.count_nonzero(shift):
        rounding += 4 * ROUNDING * np.abs(shift) * factorization.norms[0]
    size = problem.size(working)
    if not iterate.measured:
        rounding = np.maximum(rounding, UNRESOLVED * size)
    working = moments.with_output_shift(working)
    if shifted and len(cholesky.root):
        effects = cholesky.effects.copy()
        effects[0] = effects[0] + cholesky.root[0, :1] * shift
        factorization = replace(factorization, cholesky=replace(cholesky, effects=effects))
    if problem.n <= cholesky.rank and problem.ridge_roots is None:
        residuals = replace(residuals, norm=np.zeros_like(residuals.norm))

    carried = PRODUCT_ERROR * np.abs(working.hi)
    if problem.ridge_roots is not None or np.count_nonzero(moments.exponent):
        # Near the least float64, each term of a coefficient can lose a whole unit.
        gain = factorization.condition / np.where(cholesky.kept, factorization.norms, np.inf)
        carried += SMALLEST * len(working) * (1 + gain[:, None]) * (size > 0)
    carried = factorization.working_columns.magnified(carried)
    working, user = factorization.resolve_aliasing(working)
    coef = user.hi.copy()
    error = iterate.error + carried + 2 * ROUNDING * np.abs(coef)
    if factorization.norm_scale is None and cholesky.rank < len(coef):
        coef[~cholesky.kept] = error[~cholesky.kept] = 0.0
    if problem.ridge_roots is not None:
        # A column of zeros has a coefficient of exactly 0.
        error[(moments.norms[: moments.width, None] == 0) & (coef == 0)] = 0.0
    perfect = residuals.norm <= rounding
    if np.count_nonzero(perfect) and factorization.condition < MILD_CONDITION:
        # With no noise to compare them with, exact zeros would otherwise read 1e-31, with no digits.
        zero = perfect & (np.abs(coef) <= error) & (not iterate.improvable or problem.n <= cholesky.rank)
        if problem.ridge_roots is not None:
            # A penalised term that is in use leaves a residual, however small, to the others.
            zero &= zero[np.atleast_2d(problem.ridge_roots.hi).any(axis=0)].all(axis=0)
        coef[zero] = error[zero] = 0.0
        exact = residuals.norm <= RESIDUAL_NOISE * size
        residuals = replace(residuals, norm=np.where(exact, 0.0, residuals.norm))
    solution = Solution(factorization.working_columns, working, coef, error, residuals, iterate.method)
    return Estimate(solution, factorization, perfect, size)


def of_outputs(revisit: Revisit, outputs: Indices) -> Revisit:
    """The same rows, with only some of their outputs."""
    return lambda task: revisit(partial(_on_outputs, task, outputs))


def _on_outputs(task: Callable[[Rows], T], outputs: Indices, rows: Rows) -> T:
    return task(replace(rows, outputs=rows.observed[:, outputs]))


def squares_of(project: Projection, rows: Rows) -> Floats:
    """The weighted sum of squares of each combination of the columns."""
    total = np.zeros(project.matrix.shape[1])
    for _, piece in rows.pieces(len(total)):
        squares = project(piece).hi ** 2
        total += squares.sum(axis=0) if piece.weights is None else piece.weights @ squares
    return total
