"""Least squares by Cholesky of the normal equations in extended precision, and CholeskyQR2 if need be.

    (Z'WZ) β = Z'Wy,  with the inverse C

The sums and their factorization err by at most ε ‖z_j‖ ‖z_k‖ in entry j, k, where ε is `SUM_ERROR` and y
counts as a column. An error E moves β by C (E_y − Eβ) to first order (Higham, 2002, §20.4), so

    |δβ_j| ≤ ε (Σ_k |C_jk| ‖z_k‖) (‖y‖ + Σ_k |β_k| ‖z_k‖)

For the condition number κ of the columns at unit length, that is about εκ². If it leaves too few digits, the
rows are read again, multiplied by the inverse of the factor, and summed. This is CholeskyQR2 (Yamamoto,
Nakatsukasa, Yanagisawa and Fukaya, 2015). The new moments are near the identity, so what remains is the
rounding η of those products, `PRODUCT_ERROR`, as in a QR factorization (Björck, 1996, §1.4):

    |δβ_j| ≤ η √C_jj (‖y‖ + Σ_k |β_k| ‖z_k‖ + κ ‖r‖)

The factor improves likewise, and with it the standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.cholesky import Cholesky, factorize
from lsqkit.numerics.extended import PRODUCT_ERROR, Extended, Floats, column_norms, side_by_side
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import SUM_ERROR, Moments, NotFinite, accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import ENOUGH_DIGITS, Residuals, Solution
from lsqkit.numerics.working_columns import Projection
from lsqkit.solvers.choice import INVERTED_COLUMNS
from lsqkit.solvers.float64_cholesky import float64_rank, solve_in_float64
from lsqkit.solvers.problem import (
    MILD_CONDITION,
    RESIDUAL_NOISE,
    Estimate,
    Iterate,
    Problem,
    Revisit,
    data_error,
    finish,
)

_MOST_FACTORS = 5
# The relative error of the factor past which an answer is refused.
_UNSOUND = 1e-6
# Below this condition number, even a loose bound leaves every digit.
_WELL_CONDITIONED = 1e3


def solve(
    problem: Problem,
    revisit: Revisit | None = None,
    residuals_at: Callable[[Projection], Residuals] | None = None,
) -> Estimate:
    """Where the rows cannot be revisited, `residuals_at` may still measure what a solution leaves of them.

    Raises SolveError if the columns are too nearly dependent, or the answer overflows.
    """
    if revisit and problem.moments.rounded:
        return solve_in_float64(problem, revisit)
    iterate = _from_moments(problem)
    estimate = finish(problem, iterate)
    for _ in range(_MOST_FACTORS):
        if not (revisit and iterate.improvable) or _has_enough_digits(problem, iterate, estimate):
            break
        iterate = _factored_again(problem, iterate, revisit)
        estimate = finish(problem, iterate)

    has_residuals = problem.ridge_roots is None and problem.n > iterate.factorization.cholesky.rank
    if revisit:
        residuals_at = partial(_revisited_residuals, problem, revisit)
    have_cancelled = has_residuals and iterate.residuals.have_cancelled(estimate.size).any()
    if residuals_at and iterate.improvable and have_cancelled:
        iterate = replace(iterate, residuals=residuals_at(problem.predictor(iterate.working)), measured=True)
        estimate = finish(problem, iterate if revisit else _less_own_error(iterate, estimate.size))

    if not iterate.factor_error < _UNSOUND:
        cause = "the weights or the rows' sizes differ too much, or the columns are too nearly dependent"
        remedy = "" if revisit else " from sums alone; fit all the rows afresh"
        raise SolveError(f"The problem cannot be solved reliably{remedy}: {cause}.")
    if not np.isfinite(estimate.solution.coef).all():
        raise NotFinite
    return estimate


def _from_moments(problem: Problem) -> Iterate:
    moments, p, keep = problem.moments, problem.moments.width, problem.keep
    if (roots := problem.ridge_roots) is not None:
        moments, keep = moments.with_ridge(roots), np.ones(p, bool) if roots.hi.ndim == 1 else keep
    norms = moments.norms
    cholesky = factorize(moments, data_error(problem.moments, problem.working_columns), keep)
    working = cholesky.whitener.T @ cholesky.effects
    residuals = Residuals.beyond(moments, cholesky.effects)

    factorization = Factorization(
        problem.working_columns, cholesky, norms[:p], problem.norm_scale, moments.error
    )
    error = _amplification(factorization, problem.norms[:p])[:, None] * (SUM_ERROR * problem.size(working))
    return Iterate(
        factorization, working, residuals, error, SUM_ERROR * factorization.condition**2, Solution.method
    )


def _amplification(factorization: Factorization, norms: Floats) -> Floats:
    """Σ |C_jk| ‖z_k‖ for the inverse C. Where digits are plenty, a bound saves the cost of forming C."""
    sensitivity, whitener = factorization.sensitivity.hi, factorization.cholesky.whitener.hi
    if len(norms) > INVERTED_COLUMNS and factorization.condition < _WELL_CONDITIONED:
        # |C_jk| ≤ √(C_jj C_kk) is far too loose for a column that a ridge dwarfs.
        is_dwarfed = (norms > 0) & (norms * _WELL_CONDITIONED < factorization.norms)
        if not is_dwarfed.any():
            return np.asarray(factorization.unit_errors * (column_norms(whitener) @ norms))
    return np.asarray(np.abs(sensitivity @ (whitener * norms)).sum(axis=1))


def _revisited_residuals(problem: Problem, revisit: Revisit, predict: Projection) -> Residuals:
    found: Residuals = revisit(partial(Residuals.of_rows, predict, problem.moments.has_output_products))
    return found


def _less_own_error(iterate: Iterate, size: Floats) -> Iterate:
    """Coefficients that were not refined leave residuals of their own, even where the fit is exact."""
    condition, norm = iterate.factorization.condition, iterate.residuals.norm
    own = RESIDUAL_NOISE * condition * size
    if condition > MILD_CONDITION and (norm < 1e3 * own).any():
        raise SolveError("The residuals are too small to find from sums alone. Fit all the rows afresh.")
    residuals = replace(iterate.residuals, norm=np.where(norm > own, norm, 0.0))
    return replace(iterate, residuals=residuals, improvable=bool((norm > own).all()))


def _has_enough_digits(problem: Problem, iterate: Iterate, estimate: Estimate) -> bool:
    """In the factor, and in each coefficient against the larger of its size and its standard error."""
    solution, factorization = estimate.solution, estimate.factorization
    if not iterate.factor_error < 10.0**-ENOUGH_DIGITS:
        return False
    if solution.least_digits >= ENOUGH_DIGITS:
        return True
    sigma = solution.residuals.norm / np.sqrt(max(problem.n - factorization.cholesky.rank, 1))
    return solution.digits(factorization.unit_errors[:, None] * sigma) >= ENOUGH_DIGITS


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
        return accumulate(rows, self.output_products)[0].unshifted()


def _whitened_moments(problem: Problem, matrix: Extended, rank: int, revisit: Revisit) -> Moments:
    moments = problem.moments
    project = problem.working_columns.projection(matrix)
    task = _Whitened(project, rank, moments.shift[moments.width :], moments.has_output_products)
    whitened: Moments = revisit(task)
    if (roots := problem.ridge_roots) is not None:
        whitened += task.of(matrix * roots[:, None] if roots.hi.ndim == 1 else roots @ matrix, None)
    return whitened.select(np.arange(1, rank + 1))


def _factored_again(problem: Problem, iterate: Iterate, revisit: Revisit) -> Iterate:
    """One round of CholeskyQR2, which also corrects the coefficients and the aliasing relations."""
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

    outputs = moments.of_outputs(np.arange(m))
    residuals = Residuals.beyond(outputs, second.effects[:, :m])

    second_error = SUM_ERROR * float(np.sum((second.whitener.hi * moments.norms[: old.rank]) ** 2))
    from_sums = second_error * outputs.norms[old.rank :]
    size = problem.size(working)
    from_rows = PRODUCT_ERROR * (size + factorization.condition * residuals.norm)
    error = factorization.unit_errors[:, None] * (from_sums + from_rows)
    cancelled = outputs.norms[old.rank :] > np.maximum(1e6 * residuals.norm, RESIDUAL_NOISE * size)
    improvable = second_error > 1e-18 or bool(cancelled.any() and problem.n > old.rank)
    factor_error = second_error + PRODUCT_ERROR * factorization.condition
    method = "CholeskyQR2 in extended precision"
    return Iterate(factorization, working, residuals, error, factor_error, method, improvable, measured=True)


def rank_of(problem: Problem, revisit: Revisit | None = None) -> int:
    """Of the design itself, whatever the penalty."""
    if problem.moments.rounded:
        return float64_rank(problem, revisit)
    moments = problem.moments.of_outputs([0])
    return factorize(moments, data_error(moments, problem.working_columns)).rank
