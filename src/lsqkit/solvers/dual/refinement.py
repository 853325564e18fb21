"""Iterative refinement of the dual's coefficients, with residuals in extended precision.

The solution β and the multipliers a = W(y − Zβ)/λ satisfy y − Zβ − λa/w = 0 and Z'a − penalty β = 0. What
the current pair leaves of those two is exact; the dual only has to solve roughly for the step.
"""

from dataclasses import replace

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, column_norms
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.solution import SMALLEST
from lsqkit.solvers.dual.base import Dual
from lsqkit.solvers.dual.outputs import from_products
from lsqkit.solvers.problem import PRODUCT_ERROR

_MOST_STARTS = 3
_WANTED_DIGITS = 13


def refined(dual: Dual, ridges: Floats) -> tuple[Extended, Floats, Floats]:
    """The working coefficients, a bound on their error, and the residuals times W^½."""
    if (found := from_products(dual, ridges)) is None:
        return _against_rows(dual, ridges)
    coef, error, residuals = found
    if (lacking := np.flatnonzero(~(error <= 10.0**-_WANTED_DIGITS * np.abs(coef.hi)).all(axis=0))).size:
        again = _for_outputs(dual, dual.wide.problem.rows.observed[:, lacking], ridges[lacking])
        coef[:, lacking], error[:, lacking], residuals[:, lacking] = again
    return found


def sound_errors(dual: Dual, ridges: Floats) -> Floats:
    """The `unit_errors`. Doubtful ones come from the fits of outputs that are 1 in one row and else 0."""
    errors, wide, n = dual.unit_errors(ridges), dual.wide, len(dual.left)
    has_residuals = (ridges > 0) | (dual.rank < n)
    for ridge in np.unique(ridges[has_residuals & dual.doubtful(ridges, errors)]):
        working = _for_outputs(dual, Extended(np.eye(n)), np.full(n, ridge))[0]
        coef = wide.problem.working_columns.to_user(working)
        errors[:, ridges == ridge] = column_norms(coef.hi.T / wide.roots)[:, None]
    return errors


def _for_outputs(dual: Dual, outputs: Extended, ridges: Floats) -> tuple[Extended, Floats, Floats]:
    return _against_rows(replace(dual, wide=dual.wide.with_outputs(outputs)), ridges)


@np.errstate(over="ignore", invalid="ignore")
def _against_rows(dual: Dual, ridges: Floats) -> tuple[Extended, Floats, Floats]:
    wide, problem, gains = dual.wide, dual.wide.problem, dual.gains(ridges)
    multipliers = Extended.zeros(*wide.outputs.shape)

    def measure(coef: Extended) -> tuple[Floats, Floats]:
        misfit = problem.residuals(coef) - multipliers * ridges / problem.weights[:, None]
        imbalance = problem.transposed_times(multipliers) - coef * problem.penalty[:, None]
        return misfit.hi * wide.roots, imbalance.hi

    def correct(measured: tuple[Floats, Floats | None]) -> Floats:
        nonlocal multipliers
        misfit, imbalance = measured
        amounts, along_free = np.matmul(dual.left.T, misfit), np.zeros((len(wide.free), len(ridges)))
        if imbalance is not None:
            along_free -= wide.inverse_triangle.T @ imbalance[wide.free]
            imbalance = imbalance[wide.places] / wide.scale + wide.overlap.T @ along_free
            amounts -= dual.project(imbalance)
        amounts *= gains
        multipliers += wide.roots * (wide.basis @ along_free + np.matmul(dual.left, amounts))
        step = dual.combine(amounts)
        if imbalance is not None:
            step += imbalance
        return wide.working(step, wide.basis.T @ misfit - ridges * along_free)

    constant, middle = problem.constant, float(np.sort(ridges)[len(ridges) // 2])
    units = 1 / problem.natural_sizes(dual.least + middle)
    coef, negligible = problem.start() + correct((wide.outputs, None)), np.where(constant, np.inf, 0.0)
    # A huge column's step can overshoot, and the next, which takes that back, then looks like a stall.
    for _ in range(_MOST_STARTS):
        found = refine(coef, measure, correct, scale=units, rate=dual.rate, negligible=negligible)
        coef = found.solution
        if found.converged:
            break
    step, whole = (column_norms(each * units[:, None]) for each in (found.step, found.solution.hi))
    if not (step <= 1e-6 * whole).all():
        raise SolveError("The dual cannot be solved reliably: the penalty is too small for these columns.")

    # A huge column's imbalance is lost in the rounding of its terms, and a step cancels that only in float64.
    largest, norms = wide.column_sizes.max(initial=0.0), column_norms(wide.outputs)
    lost = ROUNDING * PRODUCT_ERROR * largest * (largest * column_norms(multipliers.hi / wide.roots))
    error = found.error + np.outer(1 / units, lost / np.where(norms > 0, norms, 1.0) * whole)

    residuals = multipliers.hi * ridges / wide.roots
    if not ridges.all():
        # Without a penalty, all that is left is where repeated rows disagree.
        unfitted = dual.left @ (dual.shares(ridges) * (dual.left.T @ wide.outputs))
        residuals = np.where(ridges > 0, residuals, unfitted)
    is_exact = constant | ~wide.outputs.any(axis=0)
    return found.solution, np.where(is_exact, 0.0, error + SMALLEST), residuals
