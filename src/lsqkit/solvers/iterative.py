"""Ridge on sparse rows, by conjugate gradients in float64 and refinement against exact gradients.

No matrix is formed. An iteration is one pass over the non-zeros, and the memory is a few vectors.
"""

from dataclasses import replace

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.gradient import GRADIENT_ERROR, gradient
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.solution import SMALLEST
from lsqkit.numerics.threads import Share, in_parallel, part_of
from lsqkit.solvers.row_problem import RowProblem
from lsqkit.solvers.sparse_dual import SparseDual, iterate

# What one run of iterations leaves of the gradient. Float64 could not vouch for less.
_REDUCTION = 1e-14
# The relative error that still leaves a coefficient 15 digits once it is rounded.
_TOLERANCE = 6e-16
# Up to so many columns, which the penalty hardly touches, are checked for dependence among themselves.
_MOST_OUTSIZED, _OUTSIZED = 30, 1e-9
# The dual is slow if a column outweighs the rows by more than this, and inexact under a smaller eigenvalue.
_HEAVIEST_IN_DUAL, _LEAST_IN_DUAL = 10, 1e-7
# Past this share of empty columns, it pays to leave them out.
_MANY_EMPTY = 0.3
_TOO_HARD = (
    "Conjugate gradients did not converge: the penalty is too small for such dependent columns. "
    "Raise it, or use standardize=True."
)


def iterated(problem: RowProblem, ridges: Floats, most_iterations: int) -> tuple[Extended, Floats]:
    """The working coefficients at a positive penalty for each output, and a bound on their error."""
    if problem.constant.mean() < _MANY_EMPTY:
        return _iterated(problem, ridges, most_iterations)
    smaller, terms = problem.without_empty_columns()
    coef, error = problem.start(), np.zeros((len(problem.positions), len(ridges)))
    coef[terms], error[terms] = _iterated(smaller, ridges, most_iterations)
    return coef, error


def _iterated(problem: RowProblem, ridges: Floats, most_iterations: int) -> tuple[Extended, Floats]:
    coef = problem.start()
    error = np.empty(coef.shape)
    for ridge in np.unique(ridges):
        equations = _Equations(problem, ridge, most_iterations)
        for k in np.flatnonzero(ridges == ridge):
            output = slice(k, k + 1)
            coef[:, output], error[:, output] = _refined(equations, coef[:, output], output)
    return coef, error


class _Equations:
    """The normal equations, preconditioned by centring and by `scaling` their diagonal to about 1."""

    def __init__(self, problem: RowProblem, ridge: float, most_iterations: int) -> None:
        self.problem, self.ridge, self._most_iterations = problem, ridge, most_iterations
        self.means, norms = problem.means_and_norms
        penalty = problem.penalty.hi

        # With fewer rows than columns there are only that many eigenvalues to find, and scaling the light
        # columns apart would scatter them. So only about the heaviest n / 4 are scaled one by one.
        squares = norms[penalty > 0] ** 2 / penalty[penalty > 0]
        heavy = problem.rows.size // 4 + 1
        light = len(squares) - heavy
        damping = ridge + (np.partition(squares, light)[:light].sum() / heavy if light > 0 else 0.0)
        diagonal = np.maximum(norms**2 + ridge * penalty, damping * penalty)
        self.varying = norms > 0
        self.varying[0] &= not problem.centred
        self.scaling = np.divide(1, np.sqrt(diagonal), out=np.zeros_like(norms), where=self.varying)
        self.sizes = problem.natural_sizes(damping)

        assert problem.rows.sparse is not None
        self._sparse, self._layout = problem.rows.sparse, problem.working_columns.layout
        self._ridges = self._spread(ridge * penalty)
        self._means, self._inverse = self._spread(self.means), self._spread(self.scaling**2)
        self.least = self._least_eigenvalue()

        self._dual = None
        wide = problem.rows.size < self.varying.sum() and problem.rows.leading == 1 and not self._inverse[0]
        even = (norms**2 <= _HEAVIEST_IN_DUAL * damping * penalty)[self.varying].all()
        if wide and even and self.least >= _LEAST_IN_DUAL:
            ridges = np.where(self._inverse > 0, self._ridges, np.inf)[1:]
            self._dual = SparseDual(self._sparse, problem.weights, ridges, problem.centred)

    def _spread(self, values: Floats) -> Floats:
        """From the terms to the columns of the rows, on which the iterations work."""
        if len(values) == self._layout.width and isinstance(self._layout.places, slice):
            return values
        spread = np.zeros(self._layout.width)
        spread[self._layout.places] = values
        return spread

    def _by_term(self, values: Floats) -> Floats:
        """The other way."""
        return values[self._layout.places]

    def _least_eigenvalue(self) -> float:
        """A bound, from the penalty's part of the diagonal. It allows for what centring cancels too."""
        shrinkage = self.ridge * self.problem.penalty.hi * self.scaling**2
        outsized = np.flatnonzero(self.varying & (shrinkage < _OUTSIZED))
        if 0 < len(outsized) <= _MOST_OUTSIZED:
            block = np.empty((len(outsized), len(outsized)))
            for row, term in zip(block, outsized, strict=True):
                coef = self._spread(self.scaling * (np.arange(len(shrinkage)) == term))
                coef[0] -= self._means @ coef
                row[:] = self.scaled(self._by_term(self._product(coef)))[outsized]
            # The other columns can cancel what these leave of each other, but only at their own penalty.
            others = shrinkage[shrinkage >= _OUTSIZED].min(initial=1.0)
            shrinkage[outsized] += max(np.linalg.eigvalsh(block)[0] - 100 * _REDUCTION, 0.0) * others
        offset = np.max((self.means * self.scaling) ** 2) * self.problem.weights.sum()
        return float(shrinkage[shrinkage > 0].min(initial=1.0) / max(offset, 1.0))

    def _product(self, coef: Floats, offset: Floats | None = None) -> Floats:
        """Z'W (offset + Z coef) + λ penalty coef, for the columns of the rows."""
        rows, dense = self.problem.rows, self.problem.dense
        leading, sparse, weights = rows.leading, self._sparse, rows.weights

        def of(share: Share) -> Floats:
            at = part_of(rows.size, share)
            fitted = None if offset is None else offset[at].copy()
            if dense.size:
                fitted = dense[at] @ coef[1:leading] + (0.0 if fitted is None else fitted)
            total = np.zeros(len(coef)) if share[0] else coef * self._ridges
            total[0] += sparse.run(at).add_normal_product(
                total[leading:],
                coef[leading:],
                None if weights is None else weights[at],
                constant=coef[0],
                fitted=fitted,
            )
            if fitted is not None:
                total[1:leading] += fitted @ dense[at]
            return total

        total, *others = in_parallel(of, dense.size + len(sparse.indices))
        for other in others:
            total += other
        return total

    def rounded_gradient(self, residuals: Floats) -> Floats:
        """Z'W residuals, in float64."""
        return self._by_term(self._product(np.zeros_like(self._ridges), residuals))

    def scaled(self, cross: Floats) -> Floats:
        """A gradient, as that of the centred and scaled columns."""
        return np.asarray((cross - self.means * cross[0]) * self.scaling)

    def step(self, cross: Floats, enough: float = 0.0, checked: bool = True) -> Floats:
        """(p, 1): a change in the coefficients that leaves the `scaled` gradient small, or under `enough`.

        The dual does nearly all the work where it can, but only a `checked` step vouches for it.
        """
        problem, inverse, centred = self.problem, self._inverse, cross - self.means * cross[0]
        size = np.abs(centred * self.scaling).max() or 1.0
        residual = self._spread(centred / size)
        whole = float(residual @ (residual * inverse))
        goal, enough = whole * _REDUCTION**2, min(enough / size, 1e100) ** 2

        def done(squares: float) -> bool:
            near = squares <= enough * len(residual)
            return squares <= goal or (near and (residual * inverse * residual).max() <= enough)

        step = np.zeros_like(residual)
        if self._dual is not None and not done(whole):
            step[1:] = self._dual.solve(residual[1:], max(goal, enough * len(step) / 2000))
            step[0] = -(self._means @ step)
            residual = residual - self._centred_product(step) if checked else np.zeros_like(step)
        if not iterate(self._centred_product, inverse, step, residual, done, self._most_iterations):
            raise SolveError(_TOO_HARD)
        step = self._by_term(step) * size
        step[0] += problem.centred * cross[0] / problem.weights.sum()
        return step[:, None]

    def _centred_product(self, coef: Floats) -> Floats:
        """As `_product`, once a free intercept in `coef` has been set to take up the means."""
        from scipy.linalg.blas import daxpy

        if not self.problem.centred:
            return self._product(coef)
        coef[0] = -(self._means @ coef)
        product = self._product(coef)
        daxpy(self._means, product, a=-product[0])
        product[0] = 0.0
        return product


def _refined(equations: _Equations, start: Extended, output: slice) -> tuple[Extended, Floats]:
    problem, varying, sizes, least = equations.problem, equations.varying, equations.sizes, equations.least
    rows = replace(problem.rows, outputs=problem.rows.observed[:, output])
    penalty, places = problem.penalty[:, None] * equations.ridge, problem.working_columns.layout.places
    lengths = sizes[varying] / equations.scaling[varying]  # of the scaled columns

    def measure(coef: Extended) -> tuple[Floats, Floats]:
        cross = gradient(problem.working_columns.projection(coef), rows).cross[places]
        return coef.hi[:, 0], (cross - coef * penalty).hi[:, 0]

    def finest(coef: Floats) -> float:
        """The error, in natural sizes, that leaves the smallest coefficient all its digits."""
        relative = np.abs(coef / sizes)[varying & (coef != 0)]
        return _TOLERANCE * float(relative.min()) if relative.size else 0.0

    def correct(measured: tuple[Floats, Floats]) -> Floats:
        coef, cross = measured
        return equations.step(cross, finest(coef) * least * lengths.sum() / max(len(lengths), 1))

    first = equations.rounded_gradient((rows.observed - start[:1]).hi[:, 0])
    refined = refine(
        start + equations.step(first, checked=False),
        measure,
        correct,
        scale=1 / sizes,
        rate=_REDUCTION / max(least, 10 * _REDUCTION),
        negligible=np.where(problem.constant, np.inf, 0.0),
        tolerance=_TOLERANCE,
    )
    if not refined.converged:
        raise SolveError(_TOO_HARD)

    # What the last gradient and the last run could not see may lie along the least eigenvalue.
    coef, cross = refined.solution.hi, refined.measured[1]
    unseen = GRADIENT_ERROR * np.abs(coef[:, 0] / sizes)[varying].max(initial=0.0)
    unseen += _REDUCTION * np.abs(equations.scaled(cross)[varying] / lengths).max(initial=0.0)
    error = np.maximum(refined.error, finest(coef[:, 0]) * sizes[:, None]) + unseen / least * sizes[:, None]
    # A term that no row connects to the output is never touched.
    untouched = (coef == 0) & (cross == 0)[:, None]
    return refined.solution, np.where(untouched | problem.constant, 0.0, error + SMALLEST)
