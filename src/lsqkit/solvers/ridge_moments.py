"""Ridge from the moments G = Z'WZ, at each output's own penalty.

    (G + λ diag(penalty)) β = Z'Wy

The penalty is the same as further rows, so one λ is an ordinary least-squares problem, and has the bound of
`normal_equations.py`.

Many different λ share one SVD instead, whose float64 solutions are refined against the exact moments. The
bound is then that of `refine`, plus the first-order effect of the moments' own error, in which each entry
of the inverse C is bounded by |C_jk| ≤ √(C_jj C_kk). An output that this leaves too few digits, or a doubtful
standard error, gets a factor of its own.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import CACHED_CELLS, ROUNDING, Extended, Floats, Indices, Mask
from lsqkit.numerics.factorization import Factorization, Whitening
from lsqkit.numerics.moments import SUM_ERROR, Moments, TooHard
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.solution import Residuals, Solution, lacks_digits
from lsqkit.numerics.threads import each_in_parallel, runs
from lsqkit.numerics.working_columns import Projection, WorkingColumns
from lsqkit.solvers.float64_cholesky import float64_factorization
from lsqkit.solvers.holdout import Rotation, Trials
from lsqkit.solvers.normal_equations import solve
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.problem import (
    MILD_CONDITION,
    Estimate,
    Problem,
    Revisit,
    data_error,
    of_outputs,
    squares_of,
)
from lsqkit.solvers.ridge import RidgeFamily, RidgeSolution, by_penalty, user_coefficients
from lsqkit.solvers.ridge_variances import SquaresAt, shrinkage_and_errors
from lsqkit.solvers.spectrum import Spectrum, spectrum_of_factor

# An SVD's values are found less its base penalty, so the base is only this share of the least penalty.
_BASE = 1e-10
# An aliased column is left out of a path only if it is known to be this near the others, for its size.
_TRULY_ALIASED = 1e-10


@dataclass
class MomentSolver:
    """`plain` is the problem without a penalty, and `unpenalised` solves it and checks any aliasing.

    `revisit` is None if some rows are gone, and `squares_at` then stands in for them. A `path` holds out
    single rows, unless `by_cluster` finds the errors of whole clusters. The `constant` terms have
    coefficients of exactly 0, which the sums of a sparse column show only to rounding.
    """

    plain: Problem
    penalty: Penalty
    spectral: bool
    constant: Mask
    unpenalised: Callable[[Problem], Estimate]
    revisit: Revisit | None = None
    squares_at: SquaresAt | None = None
    by_cluster: Callable[[Rotation, Trials], Floats] | None = None
    _spectrum: Spectrum | None = None

    @property
    def working_columns(self) -> WorkingColumns:
        return self.plain.working_columns

    @cached_property
    def _roots(self) -> Extended:
        """What multiplies each coefficient before it is squared."""
        return self.penalty.ridge.sqrt()

    def at(self, ridge: float, outputs: Indices | None = None) -> Problem:
        """For some or all outputs. Without a penalty, aliased terms take the least norm."""
        moments = self.plain.moments
        if outputs is not None and len(outputs) < moments.outputs:
            moments = moments.of_outputs(outputs)
        if not ridge:
            return replace(self.plain, moments=moments, norm_scale=self._roots.hi)
        return replace(self.plain, moments=moments, ridge_roots=Extended.of(ridge).sqrt() * self._roots)

    def solve(self, ridges: Floats, variances: bool) -> RidgeSolution:
        moments, revisit = self.plain.moments, self.revisit
        p, m = moments.width, len(ridges)
        is_plain = not (moments.rounded or moments.exponent.any())
        if self.spectral and np.ptp(ridges) and ridges.all() and is_plain:
            spectrum = self._full_spectrum(float(ridges.min()))
            working, error = _refined(moments, spectrum, self.penalty.ridge, ridges)
            working = moments.with_output_shift(working)
            coef, error = user_coefficients(self.working_columns, working, error)
            removed = spectrum.df_left(ridges, p)
            unit_errors = spectrum.unit_errors(self.working_columns, ridges)
            pending = spectrum.doubtful(moments.norms[:p], ridges, unit_errors) | lacks_digits(error, coef)
            method = "SVD of the Cholesky factor, refined"
        else:
            working, (coef, error, unit_errors) = Extended.zeros(p, m), np.empty((3, p, m))
            removed, pending, method = np.zeros(m), None, ""

        own: slice | Indices
        for ridge, outputs in by_penalty(ridges, pending):
            if ridge:
                problem, own = self.at(ridge, outputs), slice(None)
                estimate = solve(problem, revisit and of_outputs(revisit, outputs))
            else:
                problem, own = self.at(0.0), outputs
                estimate = self.unpenalised(problem)
            solution, at = estimate.solution, outputs if len(outputs) < m else slice(None)
            working[:, at] = solution.working[:, own]
            coef[:, at] = solution.coef[:, own]
            error[:, at] = solution.error[:, own]
            method = method or solution.method
            if variances:
                removed[at], unit_errors[:, at] = shrinkage_and_errors(
                    problem, estimate.factorization, self.squares_at or self._squares_in_rows
                )

        # Refinement in float64 has one penalty, and has measured its residuals.
        residuals = solution.residuals if moments.rounded and revisit else self._residuals(working, ridges)
        coef[self.constant] = error[self.constant] = unit_errors[self.constant] = 0.0
        found = Solution(self.working_columns, working, coef, error, residuals, method)
        if not variances:
            return RidgeSolution(found)
        return RidgeSolution(found, p - removed, self.plain.n - p + removed, unit_errors)

    def _squares_in_rows(self, project: Projection) -> Floats:
        unknown = np.full(project.matrix.shape[1], np.nan)
        return self.revisit(partial(squares_of, project)) if self.revisit else unknown

    def _residuals(self, working: Extended, ridges: Floats) -> Residuals:
        """At the solution, R'WR is Y'WY − B'(Z'WY + P²B). If that cancels, the rows tell, or it is NaN."""
        moments, p, exponent = self.plain.moments, self.plain.moments.width, self.plain.moments.exponent
        coef = moments.with_output_shift(working, sign=-1)
        size, shrinkage = self.plain.size(coef), coef * self.penalty.ridge[:, None] * ridges
        if exponent.any():
            coef = coef.ldexp(exponent[:p, None] - exponent[p:])
            shrinkage = shrinkage.ldexp(-exponent[:p, None] - exponent[p:])
        residuals = Residuals.left_by(moments, coef, moments.gram[:p, p:] + shrinkage)
        if self.revisit is None:
            return replace(
                residuals, norm=np.where(residuals.norm < 10 * SUM_ERROR**0.5 * size, np.nan, residuals.norm)
            )
        if residuals.have_cancelled(size).any():
            predict = self.working_columns.projection(working)
            residuals = self.revisit(partial(Residuals.of_rows, predict, moments.has_output_products))
        return residuals

    def _full_spectrum(self, least: float) -> Spectrum:
        """One with a component for every term. That of an earlier `path` serves, unless terms are aliased."""
        if self._spectrum is None or len(self._spectrum.values) < self.plain.moments.width:
            return self.decomposed(least)[0]
        return self._spectrum

    def factorization(self, ridge: float) -> tuple[Problem, Factorization]:
        """One output's problem and its factor, from the moments alone."""
        problem = self.at(ridge, np.array([0]))
        moments, roots, columns = problem.moments, problem.ridge_roots, problem.working_columns
        if moments.rounded and roots is not None:
            with suppress(TooHard):
                return problem, float64_factorization(problem, (roots**2).hi)
        moments = moments if roots is None else moments.with_ridge(roots)
        cholesky = factorize(moments, data_error(moments, columns), np.full(moments.width, roots is not None))
        return problem, Factorization(columns, cholesky, moments.norms[: moments.width], problem.norm_scale)

    def decomposed(self, least: float) -> tuple[Spectrum, Whitening]:
        """The SVD for penalties from `least` up, from the moments alone."""
        base, factorization = _BASE * least, self.factorization(_BASE * least)[1]
        if not factorization.condition < MILD_CONDITION:
            base = min(least, 4 * base * (factorization.condition / MILD_CONDITION) ** 2)
            factorization = self.factorization(base)[1]
        return spectrum_of_factor(factorization, self._roots.hi, np.zeros(1), base)

    def path(self, least: float) -> RidgeFamily:
        revisit, (base, estimate) = self.revisit, self._least_penalised(least)
        assert revisit is not None
        solution = estimate.solution
        if base:
            ridges = np.full(len(solution.residuals.norm), base)
            solution = replace(solution, residuals=self._residuals(solution.working, ridges))
        spectrum, whitening = spectrum_of_factor(
            estimate.factorization, self._roots.hi, solution.residuals.norm, base
        )
        rotation = Rotation(
            whitening, solution.predict, spectrum.unit, unrotated=estimate.factorization.whitening
        )
        self._spectrum = spectrum

        def holdout(ridges: Floats, outputs: Indices) -> Floats:
            trials = Trials.of(spectrum, ridges, outputs)
            if self.by_cluster:
                return self.by_cluster(rotation, trials)
            return np.asarray(revisit(partial(rotation.errors, trials)))

        return RidgeFamily(spectrum, holdout, lambda rows, places: rotation.weighted_rows(rows))

    def _least_penalised(self, least: float) -> tuple[float, Estimate]:
        """The fit that a path starts from. It has no penalty, unless the columns are too alike for that."""
        roots = self._roots.hi
        norms = self.plain.moments.norms[: len(roots)]
        with suppress(SolveError):
            estimate = self.unpenalised(self.plain)
            cholesky = estimate.factorization.cholesky
            if (cholesky.kept | (norms == 0) | (cholesky.tolerance <= _TRULY_ALIASED * norms)).all():
                return 0.0, estimate
        sizes = (norms[roots > 0] / roots[roots > 0]) ** 2
        ends = sizes[sizes > 0].min(initial=1.0), sizes.max(initial=1.0)
        *bases, last = [least] if least else 1e-20 * np.geomspace(*ends, 4)
        for base in bases:
            with suppress(SolveError):
                return base, solve(self.at(base), self.revisit)
        return last, solve(self.at(last), self.revisit)


def _refined(
    moments: Moments, spectrum: Spectrum, penalty: Extended, ridges: Floats
) -> tuple[Extended, Floats]:
    """The working coefficients of the shifted outputs, and a bound on their error."""
    p, m = moments.width, moments.outputs
    gram, norms, output_norms = moments.gram[:p, :p], *np.split(moments.norms, [p])
    # A column of zeros has a coefficient of exactly 0.
    zero, step = (norms == 0)[:, None], max(CACHED_CELLS // p, 16)

    # For output k, the inverse C is nearly vectors diag(gains[:, k]) vectors'.
    penalised, gains = np.isfinite(spectrum.values), spectrum.gains(ridges)
    vectors = np.where(zero, 0.0, spectrum.directions)
    largest = spectrum.values[penalised].max(initial=0.0) ** 2 + spectrum.base
    condition = max(gains[penalised].max(initial=0.0) * largest, 1.0)
    squares, coef, error = vectors**2, Extended.zeros(p, m), np.empty((p, m))

    def solve_some(outputs: slice) -> None:
        cross, diagonal = moments.gram[:p, p:][:, outputs].copy(), penalty[:, None] * ridges[outputs]
        # For k ≠ j, a term that the penalty dwarfs has the tighter bound √C_kk ‖z_j‖ / (λ penalty_j).
        deviations = np.sqrt(squares @ gains[:, outputs])
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            sizes = np.fmin(deviations, norms[:, None] / diagonal.hi)

        def correct(gradient: Floats) -> Floats:
            return np.asarray(vectors @ (gains[:, outputs] * (vectors.T @ gradient)))

        found = refine(
            Extended(correct(cross.hi)),
            lambda coef: (cross - (coef.T @ gram).T - coef * diagonal).hi,
            correct,
            scale=1 / np.where(sizes > 0, sizes, 1.0),
            rate=min(100 * ROUNDING * p * condition, 0.5),
            negligible=np.where(zero, np.inf, 0.0),
        )
        stalled = 0.0 if found.converged else np.abs(found.step)
        size = output_norms[outputs] + norms @ np.abs(found.solution.hi)
        # Σ |C_jk| ‖z_k‖, in which the 1 stands for k = j.
        amplification = sizes * (1 + norms @ deviations)
        coef[:, outputs] = found.solution
        error[:, outputs] = np.where(zero, 0.0, found.error + stalled + amplification * (SUM_ERROR * size))

    each_in_parallel(solve_some, runs(m, step), p * p * step)
    return coef, error
