"""Ridge on sparse rows, by conjugate gradients in float64 and refinement against exact gradients.

No matrix is formed. An iteration is one pass over the non-zeros, and the memory is a few vectors.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.linalg.extended import Extended, Floats
from lsqkit.linalg.gradient import GRADIENT_ERROR, gradient
from lsqkit.linalg.parallel import Share, in_parallel, part_of
from lsqkit.linalg.refinement import refine
from lsqkit.linalg.row_problem import RowProblem
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.solution import SMALLEST

# What one run of iterations leaves of the gradient. Float64 could not vouch for much less.
_REDUCTION = 1e-14
# The relative error that still leaves a coefficient 15 digits once it is rounded.
_TOLERANCE = 6e-16
_MOST_ITERATIONS = 20_000
_TOO_HARD = (
    "Conjugate gradients did not converge: the penalty is too small for such dependent columns. "
    "Raise it, or use standardize=True."
)


@dataclass(frozen=True)
class _Equations:
    """The normal equations of one output, preconditioned by centring and by their diagonal."""

    problem: RowProblem
    ridge: float

    @cached_property
    def damping(self) -> float:
        """The penalty, plus a floor under the columns' squared norms.

        With fewer rows than columns the system has only that many eigenvalues to find, and scaling the
        light columns apart would scatter them. So only about the heaviest n / 4 are scaled one by one.
        """
        norms, penalty = self.problem.means_and_norms[1], self.problem.penalty.hi
        squares, heavy = norms[penalty > 0] ** 2 / penalty[penalty > 0], self.problem.rows.size // 4 + 1
        light = len(squares) - heavy
        return self.ridge + (np.partition(squares, light)[:light].sum() / heavy if light > 0 else 0.0)

    @cached_property
    def scaling(self) -> Floats:
        """For each term. It is 0 for a constant one, such as a free intercept, which centring removes."""
        norms, penalty = self.problem.means_and_norms[1], self.problem.penalty.hi
        diagonal = np.maximum(norms**2 + self.ridge * penalty, self.damping * penalty)
        scaling = np.divide(1, np.sqrt(diagonal), out=np.zeros_like(norms), where=norms > 0)
        scaling[0] *= not self.problem.centred
        return scaling

    @cached_property
    def shrinkage(self) -> Floats:
        """The penalty's part of the diagonal. No eigenvalue is less than the least of these."""
        return self.ridge * self.problem.penalty.hi * self.scaling**2

    def _spread(self, values: Floats) -> Floats:
        """From the terms to the columns of the rows."""
        spread = np.zeros(self.problem.working_columns.layout.width)
        spread[self.problem.positions] = values
        return spread

    @cached_property
    def _vectors(self) -> tuple[Floats, ...]:
        own = self.scaling**2, self.ridge * self.problem.penalty.hi, self.problem.means_and_norms[0]
        return tuple(map(self._spread, own))

    @cached_property
    def _pieces(self) -> dict[Share, tuple[Floats, Rows]]:
        return {}

    def _add_product(self, coef: Floats, fitted: Floats, total: Floats, share: Share) -> Floats:
        """For a thread's rows, `fitted` becomes W (fitted + Z coef), and `total` gains Z' times that."""
        at = part_of(self.problem.rows.size, share)
        if share not in self._pieces:
            self._pieces[share] = self.problem.dense[at], self.problem.rows.take(at)
        (dense, rows), fitted = self._pieces[share], fitted[at]
        assert rows.sparse is not None
        fitted += dense @ coef[1 : rows.leading] + coef[0] if dense.size else coef[0]
        rows.sparse.add_normal_product(total[rows.leading :], coef[rows.leading :], rows.weights, fitted)
        total[0] += fitted.sum()
        total[1 : rows.leading] += fitted @ dense
        return total

    def _product(self, coef: Floats, fitted: Floats) -> Floats:
        """Z'W (fitted + Z coef) + λ penalty coef, in the columns of the rows."""
        sparse = self.problem.rows.sparse
        assert sparse is not None

        def of(share: Share) -> Floats:
            total = np.zeros(len(coef)) if share[0] else coef * self._vectors[1]
            return self._add_product(coef, fitted, total, share)

        parts = in_parallel(of, 4 * (self.problem.dense.size + len(sparse.indices)))
        return reduce(lambda total, part: np.add(total, part, out=total), parts)

    def first_gradient(self) -> Floats:
        """At `RowProblem.start`, in float64."""
        residuals = (self.problem.rows.observed - self.problem.start()[:1]).hi[:, 0]
        return self._product(np.zeros_like(self._vectors[0]), residuals)[self.problem.positions]

    def measure(self, coef: Extended) -> tuple[Floats, Floats]:
        """The coefficients and their gradient, which is found exactly and then rounded."""
        cross = gradient(self.problem.working_columns.projection(coef), self.problem.rows).cross
        pull = coef * (self.problem.penalty * self.ridge)[:, None]
        return coef.hi[:, 0], (cross[self.problem.positions] - pull).hi[:, 0]

    def centred(self, cross: Floats) -> Floats:
        """What a gradient would be if the columns were centred."""
        return np.asarray(cross - self.problem.means_and_norms[0] * cross[0])

    def step(self, cross: Floats, enough: float) -> Floats:
        """The change in the coefficients, to where the scaled gradient's norm is `enough` or much reduced."""
        from scipy.linalg.blas import daxpy

        problem, (inverse, _, means) = self.problem, self._vectors
        size = np.abs(self.centred(cross) * self.scaling).max() or 1.0
        residual = self._spread(self.centred(cross) / size)
        step, direction = np.zeros_like(residual), residual * inverse
        squares, spare = residual @ direction, np.empty_like(residual)
        goal = max(float(squares) * _REDUCTION**2, min(enough / size, 1e100) ** 2)
        for _ in range(_MOST_ITERATIONS):
            if squares <= goal:
                step = step[problem.positions] * size
                step[0] += problem.centred * cross[0] / problem.weights.sum()
                return step
            if problem.centred:
                direction[0] = -(means @ direction)
            product = self._product(direction, np.zeros(problem.rows.size))
            length = squares / (direction @ product)
            daxpy(direction, step, a=length)
            daxpy(product, residual, a=-length)
            daxpy(means, residual, a=length * product[0])
            before, squares = squares, residual @ np.multiply(residual, inverse, out=spare)
            direction, spare = daxpy(direction, spare, a=squares / before), direction
        raise SolveError(_TOO_HARD)


def iterated(problem: RowProblem, ridges: Floats) -> tuple[Extended, Floats]:
    """The working coefficients at a positive penalty for each output, and a bound on their error."""
    coef = problem.start()
    error = np.empty(coef.shape)
    for k, ridge in enumerate(ridges):
        rows = replace(problem.rows, outputs=problem.rows.observed[:, k : k + 1])
        one = problem if len(ridges) == 1 else replace(problem, rows=rows, unit=problem.unit[k : k + 1])
        coef[:, k : k + 1], error[:, k : k + 1] = _solved(_Equations(one, ridge))
    return coef, error


def _solved(equations: _Equations) -> tuple[Extended, Floats]:
    problem, varying = equations.problem, equations.scaling > 0
    sizes = problem.natural_sizes(equations.damping)
    # The least eigenvalue is far above its bound, unless the columns of the least bound depend on others.
    shrinkage = equations.shrinkage[equations.shrinkage > 0]
    least, typical = (shrinkage.min(), np.median(shrinkage)) if shrinkage.size else (0.0, 1.0)
    least = max(least, 10 * _REDUCTION)
    lengths = sizes[varying] / equations.scaling[varying]  # of the scaled columns

    def correct(measured: tuple[Floats, Floats]) -> Floats:
        # The last run stops as soon as the smallest coefficient has all its digits.
        coef, cross = measured
        scaled = np.abs(coef / sizes)[(coef != 0) & varying]
        enough = _TOLERANCE * min(least, typical) * scaled.min() * lengths.mean() if scaled.size else 0.0
        return equations.step(cross, enough)[:, None]

    refined = refine(
        problem.start() + equations.step(equations.first_gradient(), 0.0)[:, None],
        equations.measure,
        correct,
        scale=1 / sizes,
        rate=_REDUCTION / least,
        negligible=np.where(problem.constant, np.inf, 0.0),
        tolerance=_TOLERANCE,
    )
    if not refined.converged:
        raise SolveError(_TOO_HARD)
    coef, cross = refined.solution.hi, refined.measured[1]
    unseen = GRADIENT_ERROR * np.abs(coef[:, 0] / sizes)[varying].max(initial=0.0)
    unseen += _REDUCTION * np.abs((equations.centred(cross) * equations.scaling)[varying] / lengths).max(
        initial=0.0
    )
    error = np.maximum(refined.error, _TOLERANCE * np.abs(coef)) + unseen / typical * sizes[:, None]
    # A term that no row connects to the output is never touched.
    untouched = (coef == 0) & (cross == 0)[:, None]
    return refined.solution, np.where(untouched | problem.constant, 0.0, error + SMALLEST)
