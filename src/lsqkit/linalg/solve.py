"""Least squares from the moments, revisiting the rows when the moments alone leave too few digits.

Refinement is a second Cholesky, of the rows whitened by the first. Their moments are close to the
identity, so the error falls from about cond² × 1e-27 to cond × 1e-30, in the factor as well as in β.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.linalg.basis import Basis, Projection
from lsqkit.linalg.extended import ROUNDING, Extended, Floats, Mask, column_norms, side_by_side
from lsqkit.linalg.factor import Factor, factorise
from lsqkit.linalg.moments import SUM_ERROR, Moments, accumulate
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.solution import Residuals, Solution
from lsqkit.linalg.span import Span

# Sums the moments that a function makes of each batch of the training rows.
Revisit: TypeAlias = Callable[[Callable[[Rows], Moments]], Moments]

_WANTED_DIGITS = 12
_PRODUCT_ERROR = 1e-30
_RESIDUAL_NOISE = 1e-28
_MOST_REFINEMENTS = 5
# Moments alone cannot tell residuals this small, relative to their terms, from none.
_UNRESOLVED = 1e-13
# The relative error of the factor past which an answer is refused.
_UNSOUND = 1e-6


@dataclass(frozen=True)
class Problem:
    """Minimise ‖W^½ (y − Zβ)‖² + ‖ridge_roots · β‖², given the working moments of n rows.

    `keep` marks columns known not to be aliased, and `norm_scale` is that of `Span`.
    """

    moments: Moments
    basis: Basis
    n: float
    ridge_roots: Extended | None = None
    keep: Mask | None = None
    norm_scale: Floats | None = None


@dataclass(frozen=True)
class Solved:
    """`perfect` marks outputs whose residuals are no larger than the rounding of their values."""

    solution: Solution
    span: Span
    perfect: Mask


@dataclass(frozen=True)
class _Estimate:
    span: Span
    working: Extended
    residuals: Residuals
    error: Floats  # in the user's coefficients
    factor_error: float
    improvable: bool = True
    measured: bool = False  # whether the residuals were summed themselves


def solve(problem: Problem, revisit: Revisit | None = None) -> Solved:
    """Raises SolveError if the columns are too nearly dependent, or the answer overflows."""
    estimate = _from_moments(problem)
    solved = _finish(problem, estimate)
    for _ in range(_MOST_REFINEMENTS if revisit else 0):
        assert revisit is not None
        trusted = estimate.factor_error < 10.0**-_WANTED_DIGITS and _digits(problem, solved) >= _WANTED_DIGITS
        if trusted or not estimate.improvable:
            break
        estimate = _refined(problem, estimate, revisit)
        solved = _finish(problem, estimate)

    unrefined = estimate.improvable and problem.ridge_roots is None and problem.n > estimate.span.factor.rank
    if revisit and unrefined and _residuals_cancel(problem, estimate):
        estimate = replace(estimate, residuals=_measured_residuals(problem, estimate, revisit), measured=True)
        solved = _finish(problem, estimate)

    if not estimate.factor_error < _UNSOUND:
        cause = "the weights or the rows' sizes differ too much, or the columns are too nearly dependent"
        remedy = "" if revisit else " from sums alone; fit all the rows afresh"
        raise SolveError(f"The problem cannot be solved reliably{remedy}: {cause}.")
    if not np.isfinite(solved.solution.coef).all():
        raise SolveError("A coefficient is too large for float64. Rescale the columns.")
    return solved


def data_error(moments: Moments, basis: Basis) -> Floats:
    """How far rounding in the data can have moved each column, which depends on its unshifted size."""
    norms = moments.norms[: moments.width]
    return np.asarray(basis.layout.rounding * (norms + np.abs(moments.shift[: moments.width]) * norms[:1]))


def _from_moments(problem: Problem) -> _Estimate:
    moments, p, keep = problem.moments, problem.moments.width, problem.keep
    if problem.ridge_roots is not None:
        moments, keep = moments.with_ridge(problem.ridge_roots), np.ones(p, bool)
    norms = moments.norms
    factor = factorise(moments, data_error(moments, problem.basis), keep)
    working = factor.whitener.T @ factor.effects
    effects = factor.effects.ldexp(-moments.exponent[p:]) if moments.exponent.any() else factor.effects
    residuals = Residuals.left_by(moments, effects, effects)

    span = Span(problem.basis, factor, norms[:p], problem.norm_scale)
    reach = np.abs(span.sensitivity.hi @ (factor.whitener.hi * problem.moments.norms[:p])).sum(axis=1)
    error = reach[:, None] * (SUM_ERROR * _size(problem, working))
    return _Estimate(span, working, residuals, error, SUM_ERROR * span.condition**2)


def _size(problem: Problem, working: Extended) -> Floats:
    """‖y‖ + Σ |β| ‖z‖: how large the terms are that cancel in a residual."""
    norms, p = problem.moments.norms, problem.moments.width
    return np.asarray(norms[p:] + norms[:p] @ np.abs(working.hi))


def _residuals_cancel(problem: Problem, estimate: _Estimate) -> bool:
    floor = (SUM_ERROR * 10.0**_WANTED_DIGITS) ** 0.5 * _size(problem, estimate.working)
    return bool((estimate.residuals.norm < floor).any())


def _digits(problem: Problem, solved: Solved) -> float:
    if solved.solution.digits(np.zeros(1)) >= _WANTED_DIGITS:
        return _WANTED_DIGITS
    sigma = solved.solution.residuals.norm / np.sqrt(max(problem.n - solved.span.factor.rank, 1))
    return solved.solution.digits(column_norms(solved.span.sensitivity.hi.T)[:, None] * sigma)


def _finish(problem: Problem, estimate: _Estimate) -> Solved:
    """Give the outputs back their shifts, and the coefficients the user's columns."""
    span, working, residuals = estimate.span, estimate.working, estimate.residuals
    moments, factor = problem.moments, estimate.span.factor
    shift = moments.shift[moments.width :]
    rounding = 4 * ROUNDING * (moments.norms[moments.width :] + np.abs(shift) * span.norms[:1].sum())
    size = _size(problem, working)
    if not estimate.measured:
        rounding = np.maximum(rounding, _UNRESOLVED * size)
    if shift.any():
        working, effects = working.copy(), factor.effects.copy()
        working[0], effects[0] = working[0] + shift, effects[0] + factor.root[0, :1] * shift
        span = replace(span, factor=replace(factor, effects=effects))
    if problem.n <= factor.rank and problem.ridge_roots is None:
        residuals = replace(residuals, norm=np.zeros_like(residuals.norm))

    terms = span.basis.magnified(np.abs(working.hi))
    working, user = span.settle(working)
    coef = user.hi.copy()
    error = estimate.error + _PRODUCT_ERROR * terms + 2 * ROUNDING * np.abs(coef)
    if span.norm_scale is None:
        coef[~factor.kept] = error[~factor.kept] = 0.0
    if problem.ridge_roots is not None:
        # A column of zeros has a coefficient of exactly 0.
        error[(moments.norms[: moments.width, None] == 0) & (coef == 0)] = 0.0
    perfect = residuals.norm <= rounding
    if perfect.any() and span.condition < 1e8:
        # With no noise to compare them with, exact zeros would otherwise read 1e-31, with no digits.
        zero = perfect & (np.abs(coef) <= error) & (not estimate.improvable or problem.n <= factor.rank)
        coef[zero] = error[zero] = 0.0
        exact = residuals.norm <= _RESIDUAL_NOISE * size
        residuals = replace(residuals, norm=np.where(exact, 0.0, residuals.norm))
    return Solved(Solution(span.basis, working, coef, error, residuals), span, perfect)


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
        problem.basis.spread(matrix), rank, moments.shift[moments.width :], moments.has_output_products
    )
    whitened = revisit(task)
    if problem.ridge_roots is not None:
        whitened += task.of(matrix * problem.ridge_roots[:, None], None)
    return whitened.select(np.arange(1, rank + 1))


def _measured_residuals(problem: Problem, estimate: _Estimate, revisit: Revisit) -> Residuals:
    moments = _whitened_moments(problem, -estimate.working, 0, revisit)
    nothing = Extended.zeros(0, moments.outputs)
    return Residuals.left_by(moments, nothing, nothing)


def _refined(problem: Problem, estimate: _Estimate, revisit: Revisit) -> _Estimate:
    old, m = estimate.span.factor, problem.moments.outputs
    matrix = side_by_side([old.whitener.T, -estimate.working, old.null.T])
    moments = _whitened_moments(problem, matrix, old.rank, revisit)
    second = factorise(moments, keep=np.ones(old.rank, bool))
    if second.rank < old.rank:
        return replace(estimate, factor_error=np.inf, improvable=False)

    whitener, root = (second.whitener @ old.whitener).copy(), (second.root @ old.root).copy()
    step = whitener.T @ second.effects
    working, null = estimate.working + step[:, :m], old.null - step[:, m:].T
    root[:, ~old.kept] = -(root[:, old.kept] @ null[:, old.kept].T)
    factor = Factor(old.kept, root, whitener, null, root @ working, old.tolerance)
    span = replace(estimate.span, factor=factor)

    outputs = moments.select(np.arange(old.rank), np.arange(m))
    effects = second.effects[:, :m].ldexp(-outputs.exponent[old.rank :])
    residuals = Residuals.left_by(outputs, effects, effects)

    second_error = SUM_ERROR * float(np.sum((second.whitener.hi * moments.norms[: old.rank]) ** 2))
    from_sums = second_error * outputs.norms[old.rank :]
    size = _size(problem, working)
    from_rows = _PRODUCT_ERROR * (size + span.condition * residuals.norm)
    error = column_norms(span.sensitivity.hi.T)[:, None] * (from_sums + from_rows)
    before = outputs.norms[old.rank :]
    cancelled = before > np.maximum(1e6 * residuals.norm, _RESIDUAL_NOISE * size)
    improvable = second_error > 1e-18 or bool(cancelled.any() and problem.n > old.rank)
    factor_error = second_error + _PRODUCT_ERROR * span.condition
    return _Estimate(span, working, residuals, error, factor_error, improvable, measured=True)
