"""Correct a search's float64 coefficients with exact gradients, until they have every digit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lsqkit.numerics.extended import ROUNDING, Extended, Floats, column_norms
from lsqkit.numerics.gradient import GRADIENT_ERROR, gradient
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Layout, Projection, WorkingColumns
from lsqkit.solvers.lasso.from_moments import TIE, room_to_move
from lsqkit.solvers.lasso.search import Search
from lsqkit.solvers.lasso.solvers import Objective
from lsqkit.solvers.penalty import Penalty

_WANTED_ERROR = 1e-14
# Each correction is solved to this share of its size.
_STEP_TOLERANCE = 1e-7
# Descent leaves coefficients this small where columns tie. They are set to 0, and come back if they must.
_DUST = 1e-9


@dataclass(frozen=True)
class Found:
    """The working set's coefficients, with their error. `drift` bounds what that does to the fit's norm."""

    coef: Extended
    error: Floats
    drift: float
    df: float


@dataclass(frozen=True)
class _Measured:
    """`pull` is the gradient less the penalty's slope, and `costs` is what it takes to leave 0.

    They and the `room` to move are for centred columns of norm 1. `level` is the mean residual.
    """

    pull: Floats
    costs: Floats
    room: Floats
    level: float

    @property
    def gains(self) -> Floats:
        """How fast the objective would fall if each coefficient moved."""
        ways = np.where(self.room != 0, [-self.pull, self.pull], -np.inf)
        return np.asarray(ways.max(axis=0) - self.costs)


@dataclass(frozen=True)
class Correction:
    """The exact problem on a search's working set."""

    search: Search
    rows: Rows
    layout: Layout
    penalty: Penalty
    lasso: float
    ridge: float

    @cached_property
    def _summary(self) -> Floats:
        return self.search.held.summary[:, self.search.columns]

    @cached_property
    def _objective(self) -> Objective:
        return self.search.objective(self.lasso, self.ridge)

    @cached_property
    def _start(self) -> Floats:
        search = self.search
        dust = (np.abs(search.coef) < _DUST) & (self._objective.costs > 0) & search.solver.descends
        start = np.clip(np.where(dust, 0.0, search.user_coef), *self.penalty.bounds)
        for end, scaled in zip(self.penalty.bounds, self._objective.bounds, strict=True):
            start = np.where(search.coef == scaled, end, start)
        if search.held.centred:
            start[0] = (
                np.average(self.rows.observed.hi[:, 0], weights=search.weights) - self._summary[0] @ start
            )
        return start

    @cached_property
    def _noise(self) -> Floats:
        """The rounding in each column's scaled gradient."""
        sizes, observed = self._summary[2], self.rows.observed.hi * self.search.roots[:, None]
        terms = column_norms(observed) + np.abs(self._start) @ sizes
        return np.asarray(GRADIENT_ERROR * terms * sizes / self.search.norms)

    @cached_property
    def _scale(self) -> Floats:
        """The units in which steps are compared. A free intercept gathers the errors of the others."""
        means, norms, sizes = self._summary
        if not self.search.held.centred:
            return np.asarray(norms)
        return np.append(1 / (1 / sizes[0] + np.abs(means[1:]) @ (1 / norms[1:])), norms[1:])

    def found(self) -> Found | None:
        """None if float64 cannot follow the problem."""
        search, first, (_, norms, sizes) = self.search, int(self.search.held.centred), self._summary
        sound = (norms > 1e-10 * sizes) & (norms > 1e-100)
        if not (sound[first:].all() and 1e-100 < search.unit < 1e100):
            return None
        scale, costs = self._scale, self.lasso * self.penalty.lasso.hi
        ends = np.vstack([np.where(costs > 0, 0.0, np.inf), self.penalty.bounds])
        coef = Extended(self._start)
        # Only to tell a tie from a near one is there a reason to go past float64.
        for tolerance in (ROUNDING, 1e-26, 1e-26):
            negligible = np.where((coef.hi == ends).any(axis=0), np.inf, 0.0)[:, None]
            with np.errstate(over="ignore", invalid="ignore"):
                refined = refine(
                    coef[:, None],
                    self._measure,
                    self._correct,
                    scale=scale,
                    negligible=negligible,
                    tolerance=tolerance,
                )
            coef, error = refined.solution[:, 0], refined.error[:, 0] + self._noise / scale
            if not np.isfinite(error).all():
                break
            drift, still = float(error @ scale), (coef.hi == ends).any(axis=0) & (coef.low == 0)
            error[still] = 0.0
            doubt = drift + np.abs(refined.step[:, 0]) @ scale + self._noise
            undecided = still & (refined.measured.gains + doubt > 0) & (doubt * norms > TIE * costs)
            if refined.converged and (error <= _WANTED_ERROR * np.abs(coef.hi)).all() and not undecided.any():
                moving = np.flatnonzero(~still[first:]) + first
                return Found(
                    coef, error, drift, first + search.solver.block.df(moving, self._objective.ridges)
                )
            lost = (error > _WANTED_ERROR * np.abs(coef.hi)) & (np.abs(coef.hi) * scale < _DUST * search.unit)
            coef[lost & (costs > 0) & ~self.penalty.unavoidable] = 0.0
        return None

    def predictor(self, coef: Extended) -> Projection:
        """For coefficients of the working set."""
        return WorkingColumns(self.layout, np.zeros(self.layout.width)).projection(coef)

    def _measure(self, coef: Extended) -> _Measured:
        cross, norms = (
            gradient(self.predictor(coef), self.rows).cross[self.layout.positions, 0],
            self.search.norms,
        )
        coef, costs = coef[:, 0], self.penalty.lasso * self.lasso
        signs, _, room = room_to_move(coef, costs, self.penalty.bounds)
        pull = cross - cross[:1] * self._summary[0] - self.penalty.ridge * self.ridge * coef - costs * signs
        level = cross.hi[0] / self.search.weights.sum()
        return _Measured(pull.hi / norms, costs.hi * (signs == 0) / norms, room * norms, level)

    def _correct(self, measured: _Measured) -> Floats:
        search, resting = self.search, measured.costs > 0
        off = float(np.linalg.norm(measured.pull[~resting & measured.room.all(axis=0)]))
        # A column that only ties with those in use stays at 0.
        costs = measured.costs + resting * (2 * off + self._noise)
        posed = replace(self._objective, cross=measured.pull, costs=costs, bounds=measured.room, size=0.0)
        found = search.solver.minimise(posed, np.zeros(len(costs)), _STEP_TOLERANCE * off)
        step = np.full(len(costs), np.nan) if found is None else found / search.norms
        if search.held.centred:
            step[0] = measured.level - self._summary[0] @ step
        return step[:, None]
