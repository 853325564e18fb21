"""From a search's float64 lasso to one with every digit, on rows in memory.

The gradient of the working set is measured in extended precision, and each correction is the float64 lasso
that this gradient still calls for. The error bound is that of `refine`, plus the rounding of the gradient.
Where the corrections do not shrink, the working set is solved from its exact moments instead.

Every other column must then meet its KKT condition with room to spare. A float64 product z'r errs by at most
(n + 8) u ‖z‖ ‖r‖, and the error d of the fitted values adds ‖z‖ ‖d‖. A column in doubt joins the working set.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lsqkit import limits
from lsqkit.numerics.extended import PRODUCT_ERROR, ROUNDING, Extended, Floats, Indices, column_norms
from lsqkit.numerics.gradient import gradient
from lsqkit.numerics.moments import accumulate
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import lacks_digits
from lsqkit.numerics.summary import deviations
from lsqkit.numerics.working_columns import Layout, Projection, WorkingColumns, working_moments
from lsqkit.solvers.lasso.active_set import TIE, Lasso, not_converged, room_to_move
from lsqkit.solvers.lasso.subproblem import Objective
from lsqkit.solvers.lasso.working_set import Search
from lsqkit.solvers.penalty import Penalty

# Each correction is solved to this share of its size.
_STEP_TOLERANCE = 1e-7
# Descent leaves coefficients this small where columns tie. They are set to 0, and come back if they must.
_SPURIOUS = 1e-9


@dataclass(frozen=True)
class WorkingSolution:
    """The working set's coefficients, with their error. `drift` bounds what that does to the fit's norm.

    `df` gives the effective degrees of freedom, which may cost more than the fit did.
    """

    coef: Extended
    error: Floats
    drift: float
    df: Callable[[], float]


@dataclass(frozen=True)
class _Measured:
    """`excess` is the gradient less the penalty's slope, and `costs` is what it takes to leave 0.

    They and the `room` to move are for centred columns of norm 1. `level` is the mean residual.
    """

    excess: Floats
    costs: Floats
    room: Floats
    level: float

    @property
    def gains(self) -> Floats:
        """How fast the objective would fall if each coefficient moved."""
        ways = np.where(self.room != 0, [-self.excess, self.excess], -np.inf)
        return np.asarray(ways.max(axis=0) - self.costs)


@dataclass(frozen=True)
class ExactProblem:
    """The exact problem on a search's working set."""

    search: Search
    rows: Rows
    layout: Layout
    penalty: Penalty
    lasso: float
    ridge: float

    @cached_property
    def _summary(self) -> Floats:
        """The columns' means, their norms about those means, and their norms about 0."""
        return self.search.matrix.unshifted_sizes[:, self.search.columns]

    @cached_property
    def _objective(self) -> Objective:
        return self.search.objective(self.lasso, self.ridge)

    @cached_property
    def _start(self) -> Floats:
        """The search's answer in the user's units, and exactly at any bound that it reached."""
        search = self.search
        is_tiny = np.abs(search.coef) < _SPURIOUS
        spurious = is_tiny & (self._objective.costs > 0) & search.subproblem.descends
        start = np.clip(np.where(spurious, 0.0, search.user_coef), *self.penalty.bounds)
        for end, scaled in zip(self.penalty.bounds, self._objective.bounds, strict=True):
            start = np.where(search.coef == scaled, end, start)
        if search.matrix.centred:
            mean = np.average(self.rows.observed.hi[:, 0], weights=search.weights)
            start[0] = mean - self._summary[0] @ start
        return start

    @cached_property
    def _noise(self) -> Floats:
        """The rounding in each column's scaled gradient."""
        sizes, observed = self._summary[2], self.rows.observed.hi * self.search.roots[:, None]
        terms = column_norms(observed) + np.abs(self._start) @ sizes
        return np.asarray(PRODUCT_ERROR * terms * sizes / self.search.norms)

    @cached_property
    def _scale(self) -> Floats:
        """The units in which steps are compared. A free intercept gathers the errors of the others."""
        means, norms, sizes = self._summary
        if not self.search.matrix.centred:
            return np.asarray(norms)
        return np.append(1 / (1 / sizes[0] + np.abs(means[1:]) @ (1 / norms[1:])), norms[1:])

    def solution(self) -> WorkingSolution | None:
        """None if float64 cannot follow the problem."""
        search, first, (_, norms, sizes) = self.search, int(self.search.matrix.centred), self._summary
        sound = (norms > 1e-10 * sizes) & (norms > 1e-100)
        if not (sound[first:].all() and 1e-100 < search.unit < 1e100):
            return None
        scale, costs = self._scale, self.lasso * self.penalty.lasso.hi
        ends = np.vstack([np.where(costs > 0, 0.0, np.inf), self.penalty.bounds])
        coef = Extended(self._start)
        # Only to tell a tie from a near one is there a reason to go past float64.
        for tolerance in (ROUNDING, 1e-26, 1e-26):
            at_end = np.where((coef.hi == ends).any(axis=0), np.inf, 0.0)[:, None]
            with np.errstate(over="ignore", invalid="ignore"):
                refined = refine(
                    coef[:, None],
                    self._measure,
                    self._correct,
                    scale=scale,
                    negligible=at_end,
                    tolerance=tolerance,
                )
            coef, error = refined.solution[:, 0], refined.error[:, 0] + self._noise / scale
            if not np.isfinite(error).all():
                break
            drift, still = float(error @ scale), (coef.hi == ends).any(axis=0) & (coef.low == 0)
            error[still] = 0.0
            doubt = drift + np.abs(refined.step[:, 0]) @ scale + self._noise
            undecided = still & (refined.measured.gains + doubt > 0) & (doubt * norms > TIE * costs)
            lacking = lacks_digits(error[None], coef.hi[None])
            if refined.converged and not (lacking.any() or undecided.any()):
                moving = np.flatnonzero(~still[first:]) + first
                return WorkingSolution(coef, error, drift, partial(self._df, moving))
            lost = lacking & (np.abs(coef.hi) * scale < _SPURIOUS * search.unit)
            coef[lost & (costs > 0) & ~self.penalty.unavoidable] = 0.0
        return None

    def _df(self, moving: Indices) -> float:
        return self.search.matrix.centred + self.search.subproblem.block.df(moving, self._objective.ridges)

    def predictor(self, coef: Extended) -> Projection:
        """For coefficients of the working set."""
        return WorkingColumns(self.layout, np.zeros(self.layout.width)).projection(coef)

    def _measure(self, coef: Extended) -> _Measured:
        cross = gradient(self.predictor(coef), self.rows).cross[self.layout.positions, 0]
        norms = self.search.norms
        coef, costs = coef[:, 0], self.penalty.lasso * self.lasso
        signs, _, room = room_to_move(coef, costs, self.penalty.bounds)
        excess = cross - cross[:1] * self._summary[0] - self.penalty.ridge * self.ridge * coef - costs * signs
        level = cross.hi[0] / self.search.weights.sum()
        return _Measured(excess.hi / norms, costs.hi * (signs == 0) / norms, room * norms, level)

    def _correct(self, measured: _Measured) -> Floats:
        search, resting = self.search, measured.costs > 0
        off = float(np.linalg.norm(measured.excess[~resting & measured.room.all(axis=0)]))
        # A column that only ties with those in use stays at 0.
        costs = measured.costs + resting * (2 * off + self._noise)
        posed = replace(self._objective, cross=measured.excess, costs=costs, bounds=measured.room, size=0.0)
        found = search.subproblem.minimise(posed, np.zeros(len(costs)), _STEP_TOLERANCE * off)
        step = np.full(len(costs), np.nan) if found is None else found / search.norms
        if search.matrix.centred:
            step[0] = measured.level - self._summary[0] @ step
        return step[:, None]


@dataclass(frozen=True)
class SupportSolution:
    """The other columns' coefficients are 0. The residuals are multiplied by the roots of the weights."""

    columns: Indices
    solution: WorkingSolution
    residuals: Floats


def solve_exactly(
    search: Search, lasso: float, ridge: float, standardize: bool
) -> Generator[Floats, Floats, SupportSolution]:
    """If `standardize`, the search's scale is an approximation to the deviations, which are found here."""
    _, norms, sizes = search.matrix.unshifted_sizes
    reached = yield from search.approach(lasso, ridge)
    while True:
        rows, layout = search.matrix.select(search.columns)
        rows = Rows(rows.size, rows.dense, rows.sparse, rows.observed[:, [search.output]], search.weights)
        penalty = search.penalty.take(search.columns)
        if standardize:
            penalty = penalty.standardized(deviations(rows)[layout.positions])
        problem = ExactProblem(search, rows, layout, penalty, lasso, ridge)
        found = (reached and problem.solution()) or _from_moments(problem)
        residuals = (rows.observed - problem.predictor(found.coef[:, None])(rows)).hi[:, 0] * search.roots
        exact = SupportSolution(search.columns, found, residuals)

        scaled = residuals / search.unit
        rounding = (rows.size + 8) * ROUNDING * np.linalg.norm(scaled)
        doubt = rounding * sizes + found.drift / search.unit * norms
        search.residuals, search.gradient = scaled, (yield search.roots * scaled)
        doubtful = search.best(search.thresholds(doubt), lasso)
        if not doubtful.size:
            return exact
        search.coef = found.coef.hi * (norms[search.columns] / search.unit)
        search.admit(doubtful)
        reached = search.solve(lasso, ridge)


def _from_moments(problem: ExactProblem) -> WorkingSolution:
    rows, search = problem.rows, problem.search
    if len(search.columns) > limits.COLUMNS + 1:
        raise not_converged()
    moments, columns = working_moments(accumulate(rows)[0], problem.layout, search.matrix.centred)
    solved = Lasso(moments, columns, problem.penalty, problem.ridge).solve(
        np.zeros(1, np.intp), np.array([problem.lasso]), lambda task: task(rows), search.user_coef
    )
    return WorkingSolution(solved.coef[:, 0], solved.error[:, 0], solved.drift[0], lambda: solved.df[0])
