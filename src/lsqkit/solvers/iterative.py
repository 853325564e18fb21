"""Ridge by conjugate gradients on the normal equations (Hestenes and Stiefel, 1952), and refined.

    A β = Z'Wy,  with A = Z'WZ + λ diag(penalty)

No matrix is formed: a step is one pass over the non-zeros. A free intercept is eliminated by centring, and
the Jacobi preconditioner D scales the diagonal to about 1.

Each run in float64 leaves at most `_REDUCTION` of the gradient, and refinement then measures the gradient
again in extended precision. A gradient g leaves the error A⁻¹g, which in D's units is at most ‖g‖ / μ for the
least eigenvalue μ of DAD. The penalty alone gives μ ≥ min λ penalty D². So the bound adds `_REDUCTION` / μ
times the last gradient to that of `refine`. That ratio is also the rate, up to 0.1, that decides when to
stop.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit import limits
from lsqkit.errors import LimitError
from lsqkit.numerics.conjugate_gradients import conjugate_gradients
from lsqkit.numerics.design_matrix import DesignMatrix, in_units
from lsqkit.numerics.extended import PRODUCT_ERROR, Extended, Floats
from lsqkit.numerics.gradient import gradient
from lsqkit.numerics.moments import TooHard
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.solution import SMALLEST, Residuals
from lsqkit.numerics.threads import one_blas_thread
from lsqkit.numerics.working_columns import WorkingColumns
from lsqkit.solvers.choice import EMPTY_SHARE
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.ridge import (
    RidgeFamily,
    RidgeSolution,
    by_penalty,
    check_range,
    constant_terms,
    natural_sizes,
    solution_in_units,
    starting_point,
)

_REDUCTION = 1e-14
# The relative error that still leaves a coefficient 15 digits once it is rounded.
_TOLERANCE = 6e-16
# The penalty hardly touches a column if it is under this share of the diagonal.
_OUTSIZED = 1e-9
# Up to so many such columns are checked for dependence among themselves, which tightens the bound.
_MOST_OUTSIZED = 30
TOO_LARGE = f"more than {limits.WIDE_ROWS:,} rows and {limits.COLUMNS:,} columns"


@dataclass(frozen=True)
class IterativeSolver:
    """It finds nothing but the coefficients and the residuals. It raises `TooHard` past `most_steps`."""

    matrix: DesignMatrix
    penalty: Penalty
    output_products: bool
    most_steps: int

    @property
    def working_columns(self) -> WorkingColumns:
        return self.matrix.working_columns

    def path(self, least: float) -> RidgeFamily:
        raise LimitError(
            f'ridge="auto" and ridge_path() need leverages, which cannot be found with {TOO_LARGE}. '
            "Give ridge= a number, and compare a few with score() on rows that you hold out."
        )

    def solve(self, ridges: Floats, variances: bool) -> RidgeSolution:
        if not ridges.all():
            raise LimitError(f"With {TOO_LARGE}, ridge= must be positive for every output.")
        matrix, columns = self.matrix, self.working_columns
        check_range(matrix, self.penalty)
        outputs, unit = in_units(matrix.rows.observed)
        coef = starting_point(matrix, outputs)
        error = np.zeros(coef.shape)

        # Every step runs over all the terms, and most of a hashed design's columns may be empty.
        terms = np.flatnonzero(~constant_terms(matrix))
        if len(terms) > (1 - EMPTY_SHARE) * len(coef):
            terms = np.arange(len(coef))
        used = matrix if len(terms) == len(coef) else matrix.narrowed(terms)
        with one_blas_thread():
            for ridge, some in by_penalty(ridges):
                equations = _Equations(used, self.penalty.ridge[terms] * ridge, self.most_steps)
                for k in some:
                    found, bound = equations.refined(outputs[:, k : k + 1])
                    coef[terms, k], error[terms, k] = found[:, 0], bound[:, 0]

        residuals = (outputs - columns.projection(coef)(matrix.rows)).hi * np.sqrt(matrix.weights)[:, None]
        summed = Residuals.of(residuals, self.output_products)
        return RidgeSolution(
            solution_in_units(columns, coef, error, summed, unit, "conjugate gradients, refined")
        )


class _Equations:
    """`ridges` is the diagonal λ penalty, `scaling` is D, and `least` is the bound on μ."""

    def __init__(self, matrix: DesignMatrix, ridges: Extended, most_steps: int) -> None:
        self.matrix, self.ridges, self.most_steps = matrix, ridges, most_steps
        self.means, norms = matrix.means_and_norms
        self.varying, diagonal = norms > 0, ridges.hi

        # With fewer rows than columns there are only n eigenvalues to find, and scaling the light columns
        # apart would scatter them. So all but the heaviest n / 4 share one scale.
        squares = norms[diagonal > 0] ** 2 / diagonal[diagonal > 0]
        heavy = matrix.rows.size // 4 + 1
        light = len(squares) - heavy
        damping = diagonal * (1 + (np.partition(squares, light)[:light].sum() / heavy if light > 0 else 0.0))
        roots = np.sqrt(np.maximum(norms**2 + diagonal, damping))
        self.scaling = np.divide(1, roots, out=np.zeros_like(norms), where=self.varying)
        self.sizes = natural_sizes(matrix, damping)
        self._scratch = np.empty_like(norms)
        self.least = self._least_eigenvalue()

    def _least_eigenvalue(self) -> float:
        shrinkage = self.ridges.hi * self.scaling**2
        outsized = np.flatnonzero(self.varying & (shrinkage < _OUTSIZED))
        if 0 < len(outsized) <= _MOST_OUTSIZED:
            units = (self.scaling * (np.arange(len(shrinkage)) == term) for term in outsized)
            block = np.array([(self._product(unit) * self.scaling)[outsized] for unit in units])
            # The other columns can cancel what these leave of each other, but only at their own penalty.
            others = shrinkage[shrinkage >= _OUTSIZED].min(initial=1.0)
            shrinkage[outsized] += max(np.linalg.eigvalsh(block)[0] - 100 * _REDUCTION, 0.0) * others
        # Centring a sparse column with a large mean cancels, which costs each product as many digits.
        offset = np.max((self.means * self.scaling) ** 2) * self.matrix.weights.sum()
        return float(shrinkage[shrinkage > 0].min(initial=1.0) / max(offset, 1.0))

    def _centred(self, gradient: Floats) -> Floats:
        """A gradient, as that of the centred columns. A free intercept's entry becomes 0."""
        return np.asarray(gradient - self.means * gradient[0])

    def _with_intercept(self, slopes: Floats) -> Floats:
        """In place: a free intercept takes up the means, so that the columns act as if they were centred."""
        if self.matrix.centred:
            slopes[0] = -(self.means[1:] @ slopes[1:])
        return slopes

    def _product(self, slopes: Floats) -> Floats:
        """A @ slopes, for the centred columns."""
        product = self.matrix.normal_product(self._with_intercept(slopes))
        product -= np.multiply(self.means, product[0], out=self._scratch)
        product += np.multiply(self.ridges.hi, slopes, out=self._scratch)
        return product

    def _step(self, gradient: Floats, enough: float = 0.0) -> Floats:
        """(p, 1): about A⁻¹ @ gradient. It may leave entries as large as `enough` in the scaled gradient."""
        residual, inverse = self._centred(gradient), self.scaling**2
        size = np.abs(residual * self.scaling).max() or 1.0
        residual /= size
        goal, enough = (residual @ (residual * inverse)) * _REDUCTION**2, min(enough / size, 1e100) ** 2
        step = np.zeros_like(residual)
        steps = conjugate_gradients(
            self._product, partial(np.multiply, inverse), step, residual, flexible=False
        )
        for count, (squares, _) in enumerate(steps):
            if squares <= goal or (squares <= enough * len(step) and (residual**2 * inverse).max() <= enough):
                break
            if count == self.most_steps:
                raise _not_converged()
        step = self._with_intercept(step) * size
        step[0] += self.matrix.centred * gradient[0] / self.matrix.weights.sum()
        return step[:, None]

    def refined(self, output: Extended) -> tuple[Extended, Floats]:
        """(p, 1) each: the working coefficients of one output, and a bound on their error."""
        matrix, varying, sizes, least = self.matrix, self.varying, self.sizes, self.least
        rows, constant = replace(matrix.rows, outputs=output), constant_terms(matrix)[:, None]
        lengths = sizes[varying] / self.scaling[varying]  # of the scaled columns

        def measure(coef: Extended) -> tuple[Floats, Floats]:
            cross = gradient(matrix.working_columns.projection(coef), rows).cross[matrix.layout.positions]
            return coef.hi[:, 0], (cross - coef * self.ridges[:, None]).hi[:, 0]

        def finest(coef: Floats) -> float:
            """The error, in natural sizes, that leaves the smallest coefficient all its digits."""
            relative = np.abs(coef / sizes)[varying & (coef != 0)]
            return _TOLERANCE * float(relative.min()) if relative.size else 0.0

        def correct(measured: tuple[Floats, Floats]) -> Floats:
            coef, slope = measured
            return self._step(slope, finest(coef) * least * lengths.sum() / max(len(lengths), 1))

        start = starting_point(matrix, output)
        first = matrix.normal_product(np.zeros(len(sizes)), (output - start[:1]).hi[:, 0])
        found = refine(
            start + self._step(first),
            measure,
            correct,
            scale=1 / sizes,
            rate=_REDUCTION / max(least, 10 * _REDUCTION),
            negligible=np.where(constant, np.inf, 0.0),
            tolerance=_TOLERANCE,
        )
        if not found.converged:
            raise _not_converged()

        # What the last gradient and the last run could not see may lie along the least eigenvalue.
        coef, slope = found.solution.hi, found.measured[1]
        unseen = PRODUCT_ERROR * np.abs(coef[:, 0] / sizes)[varying].max(initial=0.0)
        scaled = (self._centred(slope) * self.scaling)[varying] / lengths
        unseen += _REDUCTION * np.abs(scaled).max(initial=0.0)
        error = np.maximum(found.error, finest(coef[:, 0]) * sizes[:, None]) + unseen / least * sizes[:, None]
        # A term that no row connects to the output is never touched.
        untouched = (coef == 0) & (slope == 0)[:, None]
        return found.solution, np.where(untouched | constant, 0.0, error + SMALLEST)


def _not_converged() -> TooHard:
    return TooHard(
        "Conjugate gradients did not converge: the penalty is too small for such dependent columns. "
        "Raise it, or use standardize=True."
    )
