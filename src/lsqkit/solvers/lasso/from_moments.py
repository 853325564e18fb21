"""The lasso, the elastic net and least squares within bounds, from the moments.

The kernel's active set solves the problem that the moments state. Where their error leaves too few
digits, the gradient is measured on the rows, and the same search finds the step that it still calls for.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask
from lsqkit.numerics.gradient import GRADIENT_ERROR, Gradient, gradient
from lsqkit.numerics.moments import SUM_ERROR, Moments
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Residuals, Solution
from lsqkit.numerics.working_columns import Layout, Projection, WorkingColumns
from lsqkit.solvers.lasso.active_set import Minima, Outcome, minimise
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.problem import Revisit

_WANTED_ERROR = 1e-12
_MOST_REFINEMENTS = 10
# The rest are shares of ‖y‖ + Σ |β| ‖x‖. An answer whose error is larger than this is refused.
_UNSOUND = 1e-4
# A coefficient within its error of 0 or a bound is taken to be there, if that error is smaller than this.
NEGLIGIBLE = 1e-24
# Dependent columns tie if the doubt in their gradient is no more than this share of their penalty.
TIE = 1e-18


def not_converged() -> SolveError:
    return SolveError(
        "The search for the coefficients did not converge: the columns are too nearly dependent, or the "
        "weights or the rows' sizes differ too much. A larger penalty, or a little ridge, may help."
    )


@dataclass(frozen=True)
class Solved:
    """The user's coefficients and a bound on their error, with a column for each problem.

    `drift` bounds the norm of what that error does to the fitted values.
    """

    coef: Extended
    error: Floats
    residuals: Residuals
    df: Floats
    drift: Floats

    def solution(self, layout: Layout) -> Solution:
        """The low parts of the coefficients keep the digits of a prediction, so no shift is needed."""
        columns = WorkingColumns(layout, np.zeros(layout.width))
        error = self.error + 2 * ROUNDING * np.abs(self.coef.hi)
        return Solution(columns, self.coef, self.coef.hi, error, self.residuals)


@dataclass(frozen=True)
class Lasso:
    """Problems that share working moments and a ridge. Each has its own output and lasso penalty.

    Inside, coefficients are in rows, and are those of the shifted output on the scaled moments' columns.
    """

    moments: Moments
    working_columns: WorkingColumns
    penalty: Penalty
    ridge: float = 0.0

    @cached_property
    def _ridged(self) -> Moments:
        if not self.ridge:
            return self.moments
        return self.moments.with_ridge(self.penalty.ridge.sqrt() * Extended.of(self.ridge).sqrt())

    @cached_property
    def _exponent(self) -> Indices:
        return self._ridged.exponent[: self.moments.width]

    @cached_property
    def _gram(self) -> Extended:
        gram, p = self._ridged.gram, self.moments.width
        return Extended(np.ascontiguousarray(gram.hi[:p, :p]), np.ascontiguousarray(gram.low[:p, :p]))

    @cached_property
    def _norms(self) -> Floats:
        return np.asarray(np.sqrt(np.abs(self._gram.hi.diagonal())))

    @cached_property
    def _bounds(self) -> Floats:
        return np.ldexp(self.penalty.bounds, self._exponent)

    def _costs(self, lassos: Floats) -> Extended:
        return Extended(lassos[:, None]) * self.penalty.lasso.ldexp(-self._exponent)

    def _search(
        self,
        outputs: Indices,
        lassos: Floats,
        start: Floats | None,
        *,
        exact: bool = True,
        checked: bool = True,
    ) -> Minima:
        moments, p = self._ridged, self.moments.width
        return minimise(
            self._gram if exact else Extended(self._gram.hi),
            moments.gram[:p, p + outputs].ldexp(moments.exponent[p + outputs]).T,
            moments.norms[p + outputs],
            self._costs(lassos),
            bounds=self._bounds,
            start=None if start is None else np.ldexp(start, self._exponent),
            path=bool((outputs == outputs[0]).all()),
            checked=checked,
        )

    def largest(self, output: int) -> float:
        """The least penalty at which every penalised coefficient is as near to 0 as its bounds allow."""
        penalty, penalised = self.penalty, self.penalty.factor > 0
        held = replace(penalty, bounds=np.where(penalised, np.clip(0.0, *penalty.bounds), penalty.bounds))
        coef = replace(self, penalty=held).path(output, np.zeros(1))[:, 0]
        pull = penalty.pull(self._ridged.gradient_at(coef, output))
        return float((pull[penalised] / penalty.lasso.hi[penalised]).max(initial=0.0)) * (1 + 1e-15)

    def path(self, output: int, lassos: Floats, start: Floats | None = None, exact: bool = True) -> Extended:
        """(p, penalties): unchecked working coefficients of the shifted output, or NaN once they fail."""
        found = self._search(np.full(len(lassos), output), lassos, start, exact=exact, checked=False)
        found.coef.hi[found.outcomes != Outcome.SOLVED] = np.nan
        return found.coef.ldexp(-self._exponent).T

    def solve(
        self, outputs: Indices, lassos: Floats, revisit: Revisit | None = None, start: Floats | None = None
    ) -> Solved:
        """Raises SolveError unless every optimality condition holds to within its own error bound."""
        found = self._search(outputs, lassos, start)
        if (found.outcomes != Outcome.SOLVED).any():
            raise not_converged()
        coef, error, variance, costs = found.coef, found.error, found.variance, self._costs(lassos)
        moments = self.moments.select(np.arange(self.moments.width), outputs)
        residuals = Residuals.at(moments, coef.ldexp(-self._exponent).T)
        sizes = moments.norms[moments.width :] + np.abs(coef.hi) @ self._norms

        undecided = np.isinf(variance) & (error > TIE * costs.hi) & ((costs.hi > 0) | bool(revisit))
        doubtful = np.asarray(undecided.any(axis=1))
        error[np.isinf(variance)] = 0.0
        cancelled = residuals.norm < np.sqrt(SUM_ERROR / _WANTED_ERROR) * sizes
        wanting = np.flatnonzero(doubtful | cancelled | self._lacks_digits(moments, coef, error))
        for _ in range(_MOST_REFINEMENTS if revisit else 0):
            if not (revisit and wanting.size):
                break
            working = moments.with_output_shift(coef.ldexp(-self._exponent).T)[:, wanting]
            measured = revisit(partial(_gradient, self.working_columns.projection(working), outputs[wanting]))
            if not (np.isfinite(measured.cross.hi).all() and measured.squares.hi.min() < np.inf):
                break
            before = error @ self._norms
            for place, k in enumerate(wanting):
                one = Gradient(measured.cross[:, place], measured.squares[place : place + 1])
                step = self._step(coef[k], costs[k], one, sizes[k])
                coef[k], error[k], variance[k], residuals.norm[k], doubtful[k] = step
            improving = error @ self._norms < before / 10
            wanting = np.flatnonzero(doubtful | (improving & self._lacks_digits(moments, coef, error)))

        if doubtful.any() or not (error @ self._norms <= _UNSOUND * sizes).all():
            raise not_converged()
        user, user_error = self._settled(*self._to_user(moments, coef, error), sizes)
        active = variance > 0
        drift = (error / np.sqrt(np.where(active, variance, np.inf))).max(axis=1) + (
            error * ~active
        ) @ self._norms
        return Solved(user, user_error, residuals, self._df(user.hi.T, lassos, variance), drift)

    def _to_user(self, moments: Moments, coef: Extended, error: Floats) -> tuple[Extended, Floats]:
        user = self.working_columns.to_user(moments.with_output_shift(coef.ldexp(-self._exponent).T))
        return user, self.working_columns.magnified(np.ldexp(error, -self._exponent).T)

    def _lacks_digits(self, moments: Moments, coef: Extended, error: Floats) -> Mask:
        user, user_error = self._to_user(moments, coef, error)
        return np.asarray((user_error > _WANTED_ERROR * np.abs(user.hi)).any(axis=0))

    def _step(
        self, coef: Extended, costs: Extended, measured: Gradient, size: float
    ) -> tuple[Extended, Floats, Floats, float, bool]:
        """New coefficients, their error and variance, the residuals' norm, and whether to step again.

        The step is itself a lasso: a coefficient that is not 0 pays a fixed slope, and may not cross 0.
        """
        ridges = (self.penalty.ridge * self.ridge).ldexp(-2 * self._exponent)
        cross = measured.cross[self.working_columns.layout.positions].ldexp(-self._exponent)
        signs, ends, room = room_to_move(coef, costs, self._bounds)
        found = minimise(
            self._gram,
            (cross - ridges * coef - costs * signs)[None],
            np.sqrt(measured.squares.hi + ridges.hi @ coef.hi**2),
            (costs * (1.0 - np.abs(signs)))[None],
            bounds=room,
        )
        if found.outcomes[0] != Outcome.SOLVED:
            raise not_converged()
        step, variance = found.coef[0], found.variance[0]
        moved, stopped = coef + step, (step.hi == room) & (room != 0)
        for end, there in zip(ends, stopped, strict=True):
            moved[there] = end[there]

        error = np.where(np.isinf(variance), 0.0, found.error[0] + GRADIENT_ERROR * size * np.sqrt(variance))
        curvature = (step[None] @ self._gram)[0] - ridges * step
        squares = measured.squares - ((cross + cross - curvature) * step)[:, None].sum()
        norm = float(np.sqrt(max(squares.hi[0], 0.0)))
        return (
            moved,
            error,
            variance,
            norm if norm > 100 * GRADIENT_ERROR * size else 0.0,
            bool((stopped & (np.abs(step.hi) * self._norms > NEGLIGIBLE * size)).any()),
        )

    def _settled(self, coef: Extended, error: Floats, sizes: Floats) -> tuple[Extended, Floats]:
        """A coefficient that ties with 0 or a bound would otherwise read 1e-31, with no digits."""
        negligible = error * np.ldexp(self._norms, self._exponent)[:, None] <= NEGLIGIBLE * sizes
        for end in (np.zeros(len(coef)), *self.penalty.bounds):
            rows, problems = np.nonzero(negligible & (np.abs(coef.hi - end[:, None]) <= error))
            coef[rows, problems], error[rows, problems] = end[rows], 0.0
        return coef, error

    def _df(self, coef: Floats, lassos: Floats, variance: Floats) -> Floats:
        """The trace of the hat matrix of the coefficients that are free to move."""
        lower, upper = self.penalty.bounds
        at_zero = (coef == 0) & (lassos[:, None] * self.penalty.factor > 0)
        moving = (coef > lower) & (coef < upper) & ~at_zero & np.isfinite(variance)
        ridges = np.ldexp(self.ridge * self.penalty.ridge.hi, -2 * self._exponent)
        return np.asarray((moving * (1 - ridges * np.where(moving, variance, 0.0))).sum(axis=1))


def room_to_move(coef: Extended, costs: Extended, bounds: Floats) -> tuple[Floats, Floats, Floats]:
    """The signs of the penalised coefficients, the ends that keep those signs, and the steps to the ends."""
    signs, (lower, upper) = np.sign(coef.hi) * (costs.hi > 0), bounds
    ends = np.array(
        [np.where(signs > 0, lower.clip(0), lower), np.where(signs < 0, upper.clip(max=0), upper)]
    )
    return signs, ends, ends - coef.hi - coef.low


def _gradient(predict: Projection, outputs: Indices, rows: Rows) -> Gradient:
    return gradient(predict, replace(rows, outputs=rows.observed[:, outputs]))
