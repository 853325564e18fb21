"""Least squares from the moments, revisiting the rows when the moments alone leave too few digits.

Refinement is a second Cholesky, of the rows whitened by the first. Their moments are close to the
identity, so the error falls from about cond² × 1e-27 to cond × 1e-30, in the factor as well as in β.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.linalg.cholesky import Cholesky, factorize
from lsqkit.linalg.extended import ROUNDING, Extended, Floats, Mask, column_norms, side_by_side
from lsqkit.linalg.factorization import Factorization
from lsqkit.linalg.moments import SUM_ERROR, Moments, accumulate
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.solution import SMALLEST, Residuals, Solution
from lsqkit.linalg.working_columns import Projection, WorkingColumns

# Sums the moments that a function makes of each batch of the training rows.
Revisit: TypeAlias = Callable[[Callable[[Rows], Moments]], Moments]

WANTED_DIGITS = 12
_PRODUCT_ERROR = 1e-30
RESIDUAL_NOISE = 1e-28
_MOST_REFINEMENTS = 5
# Moments alone cannot tell residuals this small, relative to their terms, from none.
_UNRESOLVED = 1e-13
# The relative error of the factor past which an answer is refused.
_UNSOUND = 1e-6


@dataclass(frozen=True)
class Problem:
    """Minimise ‖W^½ (y − Zβ)‖² + ‖ridge_roots · β‖², given the working moments of n rows.

    `keep` marks columns known not to be aliased, and `norm_scale` is that of `Factorization`.
    """

    moments: Moments
    working_columns: WorkingColumns
    n: float
    ridge_roots: Extended | None = None
    keep: Mask | None = None
    norm_scale: Floats | None = None


@dataclass(frozen=True)
class Estimate:
    """`perfect` marks outputs whose residuals are no larger than the rounding of their values.

    `size` is ‖y‖ + Σ |β| ‖z‖ for each output: how large the terms are that cancel in its residuals.
    """

    solution: Solution
    factorization: Factorization
    perfect: Mask
    size: Floats

    def residuals_lack(self, digits: float) -> Mask:
        """The outputs whose residual norms would have fewer digits than this, from the moments alone."""
        return np.asarray(self.solution.residuals.norm < (SUM_ERROR * 10.0**digits) ** 0.5 * self.size)


@dataclass(frozen=True)
class _Iterate:
    factorization: Factorization
    working: Extended
    residuals: Residuals
    error: Floats  # in the user's coefficients
    factor_error: float
    improvable: bool = True
    measured: bool = False  # whether the residuals were summed themselves


def solve(problem: Problem, revisit: Revisit | None = None) -> Estimate:
    """Raises SolveError if the columns are too nearly dependent, or the answer overflows."""
    iterate = _from_moments(problem)
    estimate = _finish(problem, iterate)
    for _ in range(_MOST_REFINEMENTS if revisit else 0):
        assert revisit is not None
        trusted = iterate.factor_error < 10.0**-WANTED_DIGITS and _digits(problem, estimate) >= WANTED_DIGITS
        if trusted or not iterate.improvable:
            break
        iterate = _refined(problem, iterate, revisit)
        estimate = _finish(problem, iterate)

    unrefined = (
        iterate.improvable and problem.ridge_roots is None and problem.n > iterate.factorization.cholesky.rank
    )
    if revisit and unrefined and estimate.residuals_lack(WANTED_DIGITS).any():
        iterate = replace(iterate, residuals=_measured_residuals(problem, iterate, revisit), measured=True)
        estimate = _finish(problem, iterate)

    if not iterate.factor_error < _UNSOUND:
        cause = "the weights or the rows' sizes differ too much, or the columns are too nearly dependent"
        remedy = "" if revisit else " from sums alone; fit all the rows afresh"
        raise SolveError(f"The problem cannot be solved reliably{remedy}: {cause}.")
    if not np.isfinite(estimate.solution.coef).all():
        raise SolveError("A coefficient is too large for float64. Rescale the columns.")
    return estimate


def data_error(moments: Moments, working_columns: WorkingColumns) -> Floats:
    """How far rounding in the data can have moved each column, which depends on its unshifted size."""
    norms = moments.norms[: moments.width]
    return np.asarray(
        working_columns.layout.rounding * (norms + np.abs(moments.shift[: moments.width]) * norms[:1])
    )


def _from_moments(problem: Problem) -> _Iterate:
    moments, p, keep = problem.moments, problem.moments.width, problem.keep
    if problem.ridge_roots is not None:
        moments, keep = moments.with_ridge(problem.ridge_roots), np.ones(p, bool)
    norms = moments.norms
    cholesky = factorize(moments, data_error(moments, problem.working_columns), keep)
    working = cholesky.whitener.T @ cholesky.effects
    effects = cholesky.effects.ldexp(-moments.exponent[p:]) if moments.exponent.any() else cholesky.effects
    residuals = Residuals.left_by(moments, effects, effects)

    factorization = Factorization(problem.working_columns, cholesky, norms[:p], problem.norm_scale)
    reach = np.abs(factorization.sensitivity.hi @ (cholesky.whitener.hi * problem.moments.norms[:p])).sum(
        axis=1
    )
    error = reach[:, None] * (SUM_ERROR * _size(problem, working))
    return _Iterate(factorization, working, residuals, error, SUM_ERROR * factorization.condition**2)


def _size(problem: Problem, working: Extended) -> Floats:
    """‖y‖ + Σ |β| ‖z‖: how large the terms are that cancel in a residual."""
    norms, p = problem.moments.norms, problem.moments.width
    return np.asarray(norms[p:] + norms[:p] @ np.abs(working.hi))


def _digits(problem: Problem, estimate: Estimate) -> float:
    if estimate.solution.digits(np.zeros(1)) >= WANTED_DIGITS:
        return WANTED_DIGITS
    sigma = estimate.solution.residuals.norm / np.sqrt(
        max(problem.n - estimate.factorization.cholesky.rank, 1)
    )
    return estimate.solution.digits(column_norms(estimate.factorization.sensitivity.hi.T)[:, None] * sigma)


def _finish(problem: Problem, iterate: _Iterate) -> Estimate:
    """Give the outputs back their shifts, and the coefficients the user's columns."""
    factorization, working, residuals = iterate.factorization, iterate.working, iterate.residuals
    moments, cholesky = problem.moments, iterate.factorization.cholesky
    shift = moments.shift[moments.width :]
    rounding = 4 * ROUNDING * (moments.norms[moments.width :] + np.abs(shift) * factorization.norms[:1].sum())
    size = _size(problem, working)
    if not iterate.measured:
        rounding = np.maximum(rounding, _UNRESOLVED * size)
    if shift.any():
        working, effects = working.copy(), cholesky.effects.copy()
        working[0], effects[0] = working[0] + shift, effects[0] + cholesky.root[0, :1] * shift
        factorization = replace(factorization, cholesky=replace(cholesky, effects=effects))
    if problem.n <= cholesky.rank and problem.ridge_roots is None:
        residuals = replace(residuals, norm=np.zeros_like(residuals.norm))

    # Near the least float64, each term of a coefficient can lose a whole unit.
    underflow = SMALLEST * (len(working) + np.abs(cholesky.whitener.hi).sum(axis=0))[:, None] * (size > 0)
    carried = factorization.working_columns.magnified(_PRODUCT_ERROR * np.abs(working.hi) + underflow)
    working, user = factorization.settle(working)
    coef = user.hi.copy()
    error = iterate.error + carried + 2 * ROUNDING * np.abs(coef)
    if factorization.norm_scale is None:
        coef[~cholesky.kept] = error[~cholesky.kept] = 0.0
    if problem.ridge_roots is not None:
        # A column of zeros has a coefficient of exactly 0.
        error[(moments.norms[: moments.width, None] == 0) & (coef == 0)] = 0.0
    perfect = residuals.norm <= rounding
    if perfect.any() and factorization.condition < 1e8:
        # With no noise to compare them with, exact zeros would otherwise read 1e-31, with no digits.
        zero = perfect & (np.abs(coef) <= error) & (not iterate.improvable or problem.n <= cholesky.rank)
        coef[zero] = error[zero] = 0.0
        exact = residuals.norm <= RESIDUAL_NOISE * size
        residuals = replace(residuals, norm=np.where(exact, 0.0, residuals.norm))
    solution = Solution(factorization.working_columns, working, coef, error, residuals)
    return Estimate(solution, factorization, perfect, size)


@dataclass(frozen=True)
class _Whitened:
    """The moments of [whitened rows, residuals, misses of the aliasing relations]."""

    project: Projection
    rank: int
    output_shift: Floats
    output_products: bool

    def __call__(self, rows: Rows) -> Moments:
        parts = (self._moments(piece) for _, piece in rows.pieces(self.project.matrix.shape[1], 1 << 19))
        return sum(parts, next(parts))

    def _moments(self, rows: Rows) -> Moments:
        projected = self.project(rows)
        fitted = slice(self.rank, self.rank + len(self.output_shift))
        projected[:, fitted] = projected[:, fitted] + (rows.observed - self.output_shift)
        return self.of(projected, rows.weights)

    def of(self, projected: Extended, weights: Floats | None) -> Moments:
        rows = Rows(len(projected), (projected[:, : self.rank],), None, projected[:, self.rank :], weights)
        moments = accumulate(rows, self.output_products)[0]
        return moments.unshifted()


def _whitened_moments(problem: Problem, matrix: Extended, rank: int, revisit: Revisit) -> Moments:
    moments = problem.moments
    task = _Whitened(
        problem.working_columns.projection(matrix),
        rank,
        moments.shift[moments.width :],
        moments.has_output_products,
    )
    whitened = revisit(task)
    if problem.ridge_roots is not None:
        whitened += task.of(matrix * problem.ridge_roots[:, None], None)
    return whitened.select(np.arange(1, rank + 1))


def _measured_residuals(problem: Problem, iterate: _Iterate, revisit: Revisit) -> Residuals:
    moments = _whitened_moments(problem, -iterate.working, 0, revisit)
    nothing = Extended.zeros(0, moments.outputs)
    return Residuals.left_by(moments, nothing, nothing)


def _refined(problem: Problem, iterate: _Iterate, revisit: Revisit) -> _Iterate:
    old, m = iterate.factorization.cholesky, problem.moments.outputs
    matrix = side_by_side([old.whitener.T, -iterate.working, old.null.T])
    moments = _whitened_moments(problem, matrix, old.rank, revisit)
    second = factorize(moments, keep=np.ones(old.rank, bool))
    if second.rank < old.rank:
        return replace(iterate, factor_error=np.inf, improvable=False)

    whitener, root = (second.whitener @ old.whitener).copy(), (second.root @ old.root).copy()
    step = whitener.T @ second.effects
    working, null = iterate.working + step[:, :m], old.null - step[:, m:].T
    root[:, ~old.kept] = -(root[:, old.kept] @ null[:, old.kept].T)
    cholesky = Cholesky(old.kept, root, whitener, null, root @ working, old.tolerance)
    factorization = replace(iterate.factorization, cholesky=cholesky)

    outputs = moments.select(np.arange(old.rank), np.arange(m))
    effects = second.effects[:, :m].ldexp(-outputs.exponent[old.rank :])
    residuals = Residuals.left_by(outputs, effects, effects)

    second_error = SUM_ERROR * float(np.sum((second.whitener.hi * moments.norms[: old.rank]) ** 2))
    from_sums = second_error * outputs.norms[old.rank :]
    size = _size(problem, working)
    from_rows = _PRODUCT_ERROR * (size + factorization.condition * residuals.norm)
    error = column_norms(factorization.sensitivity.hi.T)[:, None] * (from_sums + from_rows)
    before = outputs.norms[old.rank :]
    cancelled = before > np.maximum(1e6 * residuals.norm, RESIDUAL_NOISE * size)
    improvable = second_error > 1e-18 or bool(cancelled.any() and problem.n > old.rank)
    factor_error = second_error + _PRODUCT_ERROR * factorization.condition
    return _Iterate(factorization, working, residuals, error, factor_error, improvable, measured=True)
