"""The dual for many outputs, refined against the exact products of the rows rather than the rows.

The multipliers a and the free coefficients f satisfy y − Ka − Ff − λa/w = 0 and F'a = 0, none of which is as
long as a row. One exact product, B'a, then gives the other coefficients.
"""

import numpy as np

from lsqkit.numerics.extended import CACHED_CELLS, ROUNDING, Extended, Floats, column_norms, product
from lsqkit.numerics.moments import SUM_ERROR
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.solution import SMALLEST
from lsqkit.numerics.threads import cores, each_in_parallel
from lsqkit.solvers.dual.base import Dual
from lsqkit.solvers.dual.columns import Wide
from lsqkit.solvers.dual.gram import ExactProducts

# A dual that is slower than this would magnify the error of the products too much.
_MILD_RATE = 1e-6


def from_products(dual: Dual, ridges: Floats) -> tuple[Extended, Floats, Floats] | None:
    """As `refined`, or None if the rows would serve better."""
    wide, problem = dual.wide, dual.wide.problem
    if dual.rate > _MILD_RATE or not ridges.all() or (exact := wide.exact) is None:
        return None
    n, m = wide.outputs.shape
    equations, error = _Equations(dual, exact), np.zeros(m)
    multipliers, free = Extended.zeros(n, m), Extended.zeros(len(wide.free), m)
    if problem.centred:
        free[0] = problem.rows.observed[0]

    def solve(outputs: slice) -> None:
        found = equations.solved(problem.rows.observed[:, outputs], free[:, outputs], ridges[outputs])
        multipliers[:, outputs], free[:, outputs], error[outputs] = found

    step = min(max(CACHED_CELLS // n, 128), -(-m // cores()))
    each_in_parallel(solve, [slice(first, first + step) for first in range(0, m, step)], n * n * step)

    coef = _coefficients(wide, exact, multipliers)
    coef[wide.free] = free

    # How far an error in the multipliers can move each coefficient.
    reach = np.zeros(len(coef))
    reach[wide.places] = wide.column_sizes / wide.scale[:, 0]
    reach[wide.free] = np.abs(wide.inverse_triangle).sum(axis=1) * equations.trace
    bound = np.outer(error, reach).T
    bound[wide.free] += SUM_ERROR * np.abs(free.hi)
    bound[(reach > 0) & (reach < 1e-100)] += SMALLEST * (error > 0)  # It may have underflowed.
    return coef, bound, multipliers.hi * ridges / wide.roots


def _coefficients(wide: Wide, exact: ExactProducts, multipliers: Extended) -> Extended:
    """Those of the penalised terms, and 0 for the others."""
    columns, terms = exact.penalised.T, len(wide.problem.positions)
    both, first = np.zeros((2, multipliers.shape[1], terms)), terms - len(columns)
    in_place = exact.scale is None and np.array_equal(wide.places, np.arange(first, terms))
    slopes = product(
        [(columns.hi, columns.lo)],
        len(columns),
        multipliers,
        units=1 / wide.roots[:, 0],
        out=both[:, :, first:] if in_place else None,
    ).T
    if not in_place:
        Extended(*both)[:, wide.places] = slopes if exact.scale is None else slopes / exact.scale
    return Extended(*both).T


class _Equations:
    def __init__(self, dual: Dual, exact: ExactProducts) -> None:
        self._dual, self._exact, roots = dual, exact, dual.wide.roots
        self._along_free = roots * (exact.gram.hi @ (roots * dual.wide.basis))
        self.trace = float(dual.wide.problem.weights @ exact.gram.hi.diagonal())
        # What the error of the products leaves unknown of the multipliers, at the condition in the rate.
        self._unknown = SUM_ERROR * len(roots) ** 0.5 * max(dual.rate / (100 * ROUNDING), 1.0)

    def solved(self, observed: Extended, free: Extended, ridges: Floats) -> tuple[Extended, Extended, Floats]:
        """The multipliers, the free coefficients, and a bound on the error of ‖a / W^½‖."""
        dual, exact, wide = self._dual, self._exact, self._dual.wide
        roots, gram, weights = wide.roots, exact.gram, wide.problem.rows.weights
        pull = Extended(ridges) if weights is None else Extended(ridges) / weights[:, None]

        def measure(multipliers: Extended) -> tuple[Floats, Floats]:
            fitted = product([(gram.hi, gram.lo)], len(gram), multipliers, units=1 / roots[:, 0])
            misfit = observed - exact.free @ free - fitted - multipliers * pull
            return misfit.hi * roots, (exact.free.T @ multipliers).hi

        def correct(measured: tuple[Floats, Floats]) -> Floats:
            nonlocal free
            misfit, along = measured[0], -wide.inverse_triangle.T @ measured[1]
            step = wide.basis @ along + dual.solve(misfit - self._along_free @ along, ridges)
            free = free + wide.inverse_triangle @ (
                wide.basis.T @ misfit - self._along_free.T @ step - ridges * along
            )
            return np.asarray(step * roots)

        start = correct(((observed - exact.free @ free).hi * roots, np.zeros(free.shape)))
        size = column_norms(start / roots)
        found = refine(
            Extended(start),
            measure,
            correct,
            scale=1 / roots[:, 0],
            rate=dual.rate,
            negligible=roots * size,
            tolerance=self._unknown,
        )
        return found.solution, free, (found.error / roots).max(axis=0) + self._unknown * size
