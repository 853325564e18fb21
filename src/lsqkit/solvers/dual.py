"""Ridge with few rows, through its n × n dual (Saunders, Gammerman and Vovk, 1998), and refined.

With the multipliers a = W(y − Zβ)/λ, the normal equations become the augmented system

    y − Zβ − λ W⁻¹a = 0
    Z'a − penalty β = 0

which also holds for the fit of least norm, at λ = 0. Björck's (1967) refinement measures what the current β
and a leave of both lines in extended precision, and solves for the correction with a float64 factorization
from `dual_factors.py`. If λ = 0 and the rows depend on each other, no β may meet the first line. It then
gains a residual u, with the third line Z'Wu = 0.

The error bound has two parts. `refine` bounds the corrections still to come, from the last one and the
factorization's `rate`. The other part is what the measurement cannot see. The second line is known only to η
‖b‖ ‖a‖, for the largest column b and η = `PRODUCT_ERROR`. A correction cancels that in float64, which leaves
u times it in b's coefficient, and so uη ‖b‖² ‖a‖ in the fitted values. It cancels the imbalance g that was
last measured in the same way, which adds a few u ‖b‖ |g|. Every coefficient is allowed the share of its
natural size that these are of ‖y‖.

The coefficients are linear in y, so a standard error over σ is the norm of that coefficient over the n fits
of an output that is 1 in one weighted row and 0 in the others.
"""

from dataclasses import dataclass

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.design_matrix import DesignMatrix, in_units
from lsqkit.numerics.extended import (
    PRODUCT_ERROR,
    ROUNDING,
    Extended,
    Floats,
    Indices,
    column_norms,
    side_by_side,
)
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.solution import SMALLEST, Residuals
from lsqkit.numerics.threads import each_in_parallel, matmul, runs
from lsqkit.numerics.working_columns import WorkingColumns
from lsqkit.solvers.dual_factors import DualFactor, DualProblem, DualSVD, decomposed, factored
from lsqkit.solvers.holdout import Components, Trials, cluster_errors, compressed, row_errors
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.ridge import (
    RidgeFamily,
    RidgeSolution,
    check_range,
    constant_terms,
    natural_sizes,
    solution_in_units,
    starting_point,
)
from lsqkit.solvers.spectrum import Spectrum

_MOST_STARTS = 3
# So many outputs are refined together, and stay in the cache.
_OUTPUTS_AT_ONCE = 64
# So many coefficients are held at once while the standard errors are summed.
_CELLS_AT_ONCE = 1 << 23


@dataclass
class DualSolver:
    """`clusters` numbers the groups of rows that a `path` holds out together."""

    matrix: DesignMatrix
    penalty: Penalty
    output_products: bool
    clusters: Indices | None = None
    _svd: DualSVD | None = None

    def __post_init__(self) -> None:
        check_range(self.matrix, self.penalty)
        self._problem = DualProblem.of(self.matrix, self.penalty)
        self._outputs, self._unit = in_units(self.matrix.rows.observed)

    @property
    def working_columns(self) -> WorkingColumns:
        return self.matrix.working_columns

    def _factorization(self, ridges: Floats) -> DualFactor:
        least = float(ridges.min())
        return self._svd or (decomposed if least < ridges.max() else factored)(self._problem, least)

    def solve(self, ridges: Floats, variances: bool) -> RidgeSolution:
        dual, rows = self._factorization(ridges), self.matrix.rows
        working, error, residuals = self._refined(dual, self._outputs, ridges)
        summed = Residuals.of(residuals, self.output_products)
        method = f"{dual.name}, refined"
        solution = solution_in_units(self.working_columns, working, error, summed, self._unit, method)
        if not variances:
            return RidgeSolution(solution, rank=dual.rank)

        distinct, which = np.unique(ridges, return_inverse=True)
        remainder = self._remainder(dual, distinct)[:, which]
        held_out = residuals / np.where(remainder > 0, remainder, np.nan)
        n = rows.size if rows.counts is None else rows.counts.sum()
        removed = (np.einsum("ij,ij->j", dual.left, dual.left) @ dual.shares(distinct))[which]
        return RidgeSolution(
            solution,
            df=rows.size - removed,
            df_left=n - rows.size + removed,
            unit_errors=self._unit_errors(dual, distinct)[:, which],
            rank=dual.rank,
            loo_rmse=column_norms(held_out) * self._unit / n**0.5,
        )

    def influence(self, ridges: Floats) -> tuple[Floats, Floats]:
        """(n, m) each: 1 − h for one copy of each row, and the residuals, which y − Zβ would cancel."""
        dual = self._factorization(ridges)
        residuals = self._refined(dual, self._outputs, ridges)[2] * self._unit / self._problem.roots
        return self._remainder(dual, ridges), residuals

    def _remainder(self, dual: DualFactor, ridges: Floats) -> Floats:
        """(n, penalties): 1 − h for one copy of each row."""
        rows = Components.of_square(dual.left, np.empty(0), self.matrix.rows)
        return np.asarray(rows.remainder[:, None] + rows.left**2 @ dual.shares(ridges))

    def path(self, least: float) -> RidgeFamily:
        self._svd = decomposed(self._problem, least)
        spectrum, left = self._spectrum(self._svd), np.hstack([self._problem.basis, self._svd.left])
        no_residuals = np.zeros(self._outputs.shape)

        def holdout(ridges: Floats, outputs: Indices) -> Floats:
            trials = Trials.of(spectrum, ridges, outputs)
            if self.clusters is None:
                return row_errors(
                    Components.of_square(left, no_residuals[:, outputs], self.matrix.rows), trials
                )
            return cluster_errors(*compressed(np.hstack([left, no_residuals]), self.clusters), trials)

        return RidgeFamily(
            spectrum, holdout, lambda rows, places: np.hstack([left[places], no_residuals[places]])
        )

    def _spectrum(self, dual: DualSVD) -> Spectrum:
        """The SVD of the whole design, with the free terms as its first components."""
        problem, free = self._problem, len(self._problem.free)
        offset = starting_point(self.matrix, self._outputs)[:1]
        weighted = (self._outputs - offset).hi * problem.roots
        effects = np.vstack([problem.basis.T @ weighted, dual.left.T @ weighted])
        effects[:free] += problem.triangle[:, :1] * offset.hi if free else 0.0
        return Spectrum(
            values=np.pad(dual.values, (free, 0), constant_values=np.inf),
            effects=effects * self._unit,
            combine=lambda amounts: problem.working(dual.combine(amounts[free:]), amounts[:free]),
            floor=np.zeros(effects.shape[1]),
        )

    def _unit_errors(self, dual: DualFactor, ridges: Floats) -> Floats:
        """(p, penalties): the standard errors over σ, for distinct penalties."""
        if isinstance(dual, DualSVD) and len(ridges) > 1:
            errors = self._spectrum(dual).unit_errors(self.working_columns, ridges)
        else:
            errors = self._float64_errors(dual, ridges[0])[:, None]
        has_residuals = (ridges > 0) | (dual.rank < len(dual.left))
        for k in np.flatnonzero(has_residuals & dual.doubtful(ridges, errors)):
            errors[:, k] = self._refined_errors(dual, ridges[k])
        return errors

    def _float64_errors(self, dual: DualFactor, ridge: float) -> Floats:
        """Empty columns may be the most numerous, so the whole matrix of coefficients is never formed."""
        problem, shift, scale = self._problem, self.matrix.shift, self._problem.scale[:, 0]
        norms, gains = np.zeros(len(shift)), dual.gains(np.array([ridge]))
        for rows in runs(len(dual.left), max(_CELLS_AT_ONCE // (len(scale) + 1), 8)):
            slopes = dual.combine(gains * dual.left[rows].T)
            free = problem.free_coefficients(slopes, problem.basis[rows].T)
            if shift.any():
                free[0] -= shift[problem.free] @ free + (shift[problem.penalised] / scale) @ slopes
            norms[problem.penalised] = np.hypot(norms[problem.penalised], column_norms(slopes.T) / scale)
            norms[problem.free] = np.hypot(norms[problem.free], column_norms(free.T))
        return norms

    def _refined_errors(self, dual: DualFactor, ridge: float) -> Floats:
        norms, n = np.zeros(len(self.matrix.shift)), len(dual.left)
        for rows in runs(n, max(_CELLS_AT_ONCE // len(norms), 8)):
            roots = self._problem.roots[rows]
            outputs = Extended(np.eye(n, len(roots), -rows.start))
            working = self._refined(dual, outputs, np.full(len(roots), ridge))[0]
            norms = np.hypot(norms, column_norms(self.working_columns.to_user(working).hi.T / roots))
        return norms

    def _refined(
        self, dual: DualFactor, outputs: Extended, ridges: Floats
    ) -> tuple[Extended, Floats, Floats]:
        """The working coefficients, a bound on their error, and the residuals times W^½."""
        parts = each_in_parallel(
            lambda some: self._refined_together(dual, outputs[:, some], ridges[some]),
            runs(len(ridges), _OUTPUTS_AT_ONCE),
        )
        coef, error, residuals = zip(*parts, strict=True)
        return side_by_side(coef), np.hstack(error), np.hstack(residuals)

    @np.errstate(over="ignore", invalid="ignore")
    def _refined_together(
        self, dual: DualFactor, outputs: Extended, ridges: Floats
    ) -> tuple[Extended, Floats, Floats]:
        problem, matrix, columns, gains = self._problem, self.matrix, self.working_columns, dual.gains(ridges)
        penalty, multipliers = self.penalty.ridge[:, None], Extended.zeros(*outputs.shape)

        weights, unfitted = matrix.weights[:, None], Extended.zeros(*outputs.shape)
        disagree = (ridges == 0) & (dual.rank < len(dual.left))

        def products(vectors: Extended) -> Extended:
            return matrix.rows.transposed_times(vectors, columns.shift)[matrix.layout.positions]

        def in_span(gradient: Floats) -> tuple[Floats, Floats, Floats]:
            """For a gradient g: its free part as a vector along Q, the rest of it, and L'B @ that rest."""
            along_free = problem.inverse_triangle.T @ gradient[problem.free]
            rest = gradient[problem.penalised] / problem.scale - problem.overlap.T @ along_free
            return along_free, rest, dual.project(rest)

        def measure(coef: Extended) -> tuple[Floats, Floats]:
            nonlocal unfitted
            misfit = outputs - columns.projection(coef)(matrix.rows) - multipliers * ridges / weights
            if disagree.any():
                # u takes what is outside the columns' span, and gives back any part that is inside.
                outside = dual.left @ (
                    (gains == 0) * (dual.left.T @ ((misfit - unfitted).hi * problem.roots))
                )
                unfitted += outside * disagree / problem.roots
                along_free, _, amounts = in_span(products(unfitted * weights).hi)
                unfitted -= (problem.basis @ along_free + dual.left @ (gains * amounts)) / problem.roots
                misfit -= unfitted
            return misfit.hi * problem.roots, (products(multipliers) - coef * penalty).hi

        def correct(measured: tuple[Floats, Floats | None]) -> Floats:
            """The second line gives δβ = B'δa + imbalance, so (K + λI) δa = misfit − B imbalance."""
            nonlocal multipliers
            misfit, imbalance = measured
            along_free, rest, projected = np.zeros((3, 1, 1)) if imbalance is None else in_span(imbalance)
            amounts = gains * (matmul(dual.left.T, misfit) - projected)
            multipliers += problem.roots * matmul(dual.left, amounts)
            if imbalance is not None:
                multipliers -= problem.roots * (problem.basis @ along_free)
            return problem.working(
                dual.combine(amounts) + rest, problem.basis.T @ misfit + ridges * along_free
            )

        coef, constant = starting_point(matrix, outputs), constant_terms(matrix)[:, None]
        weighted = (outputs - coef[:1]).hi * problem.roots
        sizes = natural_sizes(matrix, (dual.least + float(np.median(ridges))) * self.penalty.ridge.hi)
        coef, negligible = coef + correct((weighted, None)), np.where(constant, np.inf, 0.0)
        # A huge column's step can overshoot, and the next, which takes that back, then looks like a stall.
        for _ in range(_MOST_STARTS):
            found = refine(coef, measure, correct, scale=1 / sizes, rate=dual.rate, negligible=negligible)
            coef = found.solution
            if found.converged:
                break
        step, whole = (column_norms(each / sizes[:, None]) for each in (found.step, coef.hi))
        if not (step <= 1e-6 * whole).all():
            raise SolveError(
                "The dual cannot be solved reliably: the penalty is too small for these columns."
            )

        largest, norms = problem.column_norms.max(initial=0.0), column_norms(weighted)
        unseen = ROUNDING * PRODUCT_ERROR * largest * (largest * column_norms(multipliers.hi / problem.roots))
        imbalance = np.abs(found.measured[1][problem.penalised]) / problem.scale
        unseen += 8 * ROUNDING * (problem.column_norms[:, None] * imbalance).max(axis=0, initial=0.0)
        error = found.error + np.outer(sizes, unseen / np.where(norms > 0, norms, 1.0) * whole)

        residuals = multipliers.hi * ridges / problem.roots + unfitted.hi * problem.roots
        # A step that has stalled is the size of what is left.
        error += 0.0 if found.converged else np.abs(found.step)
        return coef, np.where(constant | (norms == 0), 0.0, error + SMALLEST), residuals
