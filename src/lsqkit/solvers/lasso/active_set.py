"""The lasso, the elastic net and least squares within bounds, by an active set on the moments.

    minimise ½ β'Gβ − c'β + Σ cost_j |β_j|,  with lower ≤ β ≤ upper

This is Lawson and Hanson's (1974) method, with signs as in Osborne, Presnell and Turlach (2000). Each
coefficient either rests, at 0 or at a bound, or is active. A round solves for the active ones with their
signs fixed, and then frees the resting one that most violates the KKT condition |c − Gβ|_j ≤ cost_j.

Once the active set is known, the answer solves normal equations, and has their error bound (see
`normal_equations.py`). The kernel checks each KKT condition against the same bound on its gradient. Where
that leaves too few digits, refinement measures the gradient on the rows, and each step is again a lasso.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.errors import SolveError
from lsqkit.numerics.extended import PRODUCT_ERROR, ROUNDING, Extended, Floats, Indices
from lsqkit.numerics.gradient import Gradient, gradient
from lsqkit.numerics.moments import SUM_ERROR, Moments
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.solution import ENOUGH_DIGITS, Residuals, Solution, lacks_digits
from lsqkit.numerics.threads import Share, in_parallel, part_of
from lsqkit.numerics.working_columns import Layout, WorkingColumns
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.problem import Revisit, of_outputs

_ROUNDS_PER_COLUMN = 50
# An answer whose error is more than this share of ‖y‖ + Σ |β| ‖x‖ is refused.
_UNSOUND = 1e-4
# A coefficient within its error of 0 or a bound is taken to be there, if that error is under this share.
NEGLIGIBLE = 1e-24
# Dependent columns tie if the doubt in their gradient is no more than this share of their penalty.
TIE = 1e-18


class Outcome(IntEnum):
    """`UNRESOLVED` means that the errors in G decide the answer."""

    UNRESOLVED = 0
    SOLVED = 1
    UNBOUNDED = 2


@dataclass(frozen=True)
class Minima:
    """A row for each problem.

    `error` bounds what the errors in G and c can do to `coef`. `variance` is the diagonal of the inverse
    of G on the active columns. It is 0 for the others, or infinite if they tie with active columns that
    they depend on, so that the answer is one of many; `error` is then the doubt in their gradient.
    """

    coef: Extended
    error: Floats
    variance: Floats
    outcomes: NDArray[np.int8]


class Root:
    """The Cholesky factor of the active columns, for a search that goes on from where the last one ended."""

    def __init__(self, capacity: int, parts: int = 1) -> None:
        # Rows of an odd number of cache lines do not compete for places in the cache.
        self.values = np.zeros((parts, capacity + 2, (capacity // 16 + 1) * 16 + 8))
        self.order = np.full(capacity + 1, -1)


def minimise(
    gram: Extended,
    cross: Extended,
    output_norms: Floats,
    costs: Extended,
    *,
    bounds: Floats | None = None,
    start: Floats | None = None,
    path: bool = False,
    checked: bool = True,
    root: Root | None = None,
) -> Minima:
    """`cross` and `costs` have a row for each problem, or one for all. `bounds` is (2, p).

    The rows of `gram` are contiguous, and without low parts the arithmetic is float64. On a `path`, each
    problem starts from the last one's answer, and the first failure is the end. Unless `checked`, `error`
    and `variance` are left at 0.
    """
    count, width = np.broadcast_shapes(cross.shape, costs.shape)
    if bounds is None:
        bounds = np.full((2, width), [[-np.inf], [np.inf]])
    parts = 1 if gram.lo is None else 2
    coef = np.zeros((parts, count, width))
    coef[0] = np.clip(0.0 if start is None else start, *bounds)
    error, variance = np.zeros((2, count, width))
    outcomes = np.zeros(count, np.int8)
    norms, bounds = np.full(count, output_norms), np.ascontiguousarray(bounds)

    def of_share(share: Share) -> None:
        some = part_of(count, share)
        own_cross, own_costs = (each if len(each) == 1 else each[some] for each in (cross, costs))
        factor = root or Root(width, parts)
        _kernel.minimise(
            gram_hi=gram.hi,
            gram_lo=gram.lo,
            cross_hi=own_cross.hi,
            cross_lo=own_cross.lo,
            costs_hi=own_costs.hi,
            costs_lo=own_costs.lo,
            output_norms=norms[some],
            bounds=bounds,
            sum_error=8 * ROUNDING if gram.lo is None else SUM_ERROR,
            most_rounds=_ROUNDS_PER_COLUMN * (width + 1),
            path=path,
            root=factor.values,
            order=factor.order,
            coef=coef[:, some],
            error=error[some] if checked else None,
            variance=variance[some],
            outcomes=outcomes[some],
        )

    in_parallel(of_share, 0 if path else (count - 1) * (width + 20) * width**2)
    outcomes[~np.isfinite(coef[0]).all(axis=1)] = Outcome.UNRESOLVED
    return Minima(Extended(*coef), error, variance, outcomes)


def not_converged() -> SolveError:
    return SolveError(
        "The search for the coefficients did not converge: the columns are too nearly dependent, or the "
        "weights or the rows' sizes differ too much. A larger penalty, or a little ridge, may help."
    )


@dataclass(frozen=True)
class LassoSolution:
    """The user's coefficients and a bound on their error, with a column for each problem.

    `drift` bounds the norm of what that error does to the fitted values.
    """

    coef: Extended
    error: Floats
    residuals: Residuals
    df: Floats
    drift: Floats

    def solution(self, layout: Layout, method: str) -> Solution:
        """The low parts of the coefficients keep the digits of a prediction, so no shift is needed."""
        columns = WorkingColumns(layout, np.zeros(layout.width))
        error = self.error + 2 * ROUNDING * np.abs(self.coef.hi)
        return Solution(columns, self.coef, self.coef.hi, error, self.residuals, method)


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
        resting = replace(penalty, bounds=np.where(penalised, np.clip(0.0, *penalty.bounds), penalty.bounds))
        coef = replace(self, penalty=resting).path(output, np.zeros(1))[:, 0]
        slopes = penalty.steepest(self._ridged.gradient_at(coef, output))
        return float((slopes[penalised] / penalty.lasso.hi[penalised]).max(initial=0.0)) * (1 + 1e-15)

    def path(self, output: int, lassos: Floats, start: Floats | None = None, exact: bool = True) -> Extended:
        """(p, penalties): unchecked working coefficients of the shifted output, or NaN once they fail."""
        found = self._search(np.full(len(lassos), output), lassos, start, exact=exact, checked=False)
        found.coef.hi[found.outcomes != Outcome.SOLVED] = np.nan
        return found.coef.ldexp(-self._exponent).T

    def solve(
        self, outputs: Indices, lassos: Floats, revisit: Revisit | None = None, start: Floats | None = None
    ) -> LassoSolution:
        """Raises SolveError unless every optimality condition holds to within its own error bound."""
        found = self._search(outputs, lassos, start)
        if (found.outcomes != Outcome.SOLVED).any():
            raise not_converged()
        coef, error, variance, costs = found.coef, found.error, found.variance, self._costs(lassos)
        moments = self.moments.of_outputs(outputs)
        residuals = Residuals.at(moments, coef.ldexp(-self._exponent).T)
        sizes = moments.norms[moments.width :] + np.abs(coef.hi) @ self._norms

        undecided = np.isinf(variance) & (error > TIE * costs.hi) & ((costs.hi > 0) | bool(revisit))
        doubtful = np.asarray(undecided.any(axis=1))
        error[np.isinf(variance)] = 0.0
        user, user_error = self._to_user(moments, coef, error)
        wanting = np.flatnonzero(
            doubtful | residuals.have_cancelled(sizes) | lacks_digits(user_error, user.hi)
        )

        def measure(_: Extended) -> Gradient:
            assert revisit is not None
            working = moments.with_output_shift(coef.ldexp(-self._exponent).T)[:, wanting]
            task = partial(gradient, self.working_columns.projection(working))
            found: Gradient = of_outputs(revisit, outputs[wanting])(task)
            return found

        def correct(measured: Gradient) -> Floats:
            """A step may end exactly at 0 or at a bound, so it is taken here, in extended precision."""
            before = coef[wanting]
            is_finite = np.isfinite(measured.cross.hi).all() and measured.squares.hi.min() < np.inf
            for place, k in enumerate(wanting if is_finite else ()):
                one = Gradient(measured.cross[:, place], measured.squares[place : place + 1])
                coef[k], error[k], variance[k], residuals.norm[k], doubtful[k] = self._step(
                    coef[k], costs[k], one, sizes[k]
                )
            return (coef[wanting] - before).hi.T

        if revisit and wanting.size:
            at_zero = np.where(coef.hi[wanting].T == 0, np.inf, 0.0)
            scale = np.where(self._norms > 0, self._norms, 1.0)
            tolerance = 10.0**-ENOUGH_DIGITS
            refine(coef[wanting].T, measure, correct, scale=scale, negligible=at_zero, tolerance=tolerance)

        if doubtful.any() or not (error @ self._norms <= _UNSOUND * sizes).all():
            raise not_converged()
        user, user_error = self._snapped(*self._to_user(moments, coef, error), sizes)
        active = variance > 0
        drift = (error / np.sqrt(np.where(active, variance, np.inf))).max(axis=1)
        drift += (error * ~active) @ self._norms
        return LassoSolution(user, user_error, residuals, self._df(user.hi.T, lassos, variance), drift)

    def _to_user(self, moments: Moments, coef: Extended, error: Floats) -> tuple[Extended, Floats]:
        user = self.working_columns.to_user(moments.with_output_shift(coef.ldexp(-self._exponent).T))
        return user, self.working_columns.magnified(np.ldexp(error, -self._exponent).T)

    def _step(
        self, coef: Extended, costs: Extended, measured: Gradient, size: float
    ) -> tuple[Extended, Floats, Floats, float, bool]:
        """New coefficients, their error and variance, the residuals' norm, and whether a sign is in doubt.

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

        error = np.where(np.isinf(variance), 0.0, found.error[0] + PRODUCT_ERROR * size * np.sqrt(variance))
        curvature = (step[None] @ self._gram)[0] - ridges * step
        squares = measured.squares - ((cross + cross - curvature) * step)[:, None].sum()
        norm = float(np.sqrt(max(squares.hi[0], 0.0)))
        in_doubt = bool((stopped & (np.abs(step.hi) * self._norms > NEGLIGIBLE * size)).any())
        return moved, error, variance, norm if norm > 100 * PRODUCT_ERROR * size else 0.0, in_doubt

    def _snapped(self, coef: Extended, error: Floats, sizes: Floats) -> tuple[Extended, Floats]:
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
