"""Iterative refinement (Wilkinson, 1963): solve cheaply, measure exactly what is left, correct, and repeat.

The digits come from the measurement. The solver only has to shrink the error at each step. If a step leaves
at most the share ρ of the error, the steps still to come sum to at most ρ / (1 − ρ) times the last one, which
bounds the error. ρ is the larger of the solver's own bound and the ratio of the last two steps. It is
taken as at most 0.9, since slower steps have stalled, and are reported as not converged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from lsqkit.numerics.extended import ROUNDING, Extended, Floats, column_norms

Measured = TypeVar("Measured")

_MOST_STEPS = 30
# A solver that leaves more than this share of the error has stopped helping.
_SLOWEST_RATE = 0.5
# Corrections this small beside the solution are the measurement's own rounding.
_NOISE = 1e-27


@dataclass(frozen=True)
class Refined(Generic[Measured]):
    """A solution, (unknowns, outputs), with a bound on the error of each entry.

    `measured` was taken just before the last `step`. If `converged` is false, the corrections stopped
    shrinking too early, `error` is only a guess, and the caller needs a better solver.
    """

    solution: Extended
    error: Floats
    converged: bool
    measured: Measured
    step: Floats


def refine(
    start: Extended,
    measure: Callable[[Extended], Measured],
    correct: Callable[[Measured], Floats],
    *,
    scale: Floats,
    rate: float = _SLOWEST_RATE,
    negligible: Floats | float = 0.0,
    tolerance: float = ROUNDING,
) -> Refined[Measured]:
    """Correct `start` until each entry is within `tolerance` of the larger of its size and `negligible`.

    measure  what a solution leaves of the equations, such as the gradient, in extended precision
    correct  the approximate solver, which turns that into a step
    scale    a positive unit for each unknown or entry, such as its column's norm, in which steps are compared
    rate     a bound, if one is known, on the share of the error that a step leaves; it saves a pass

    The bound leaves out the rounding in `measure`, which only the caller can know.
    """
    units, solution = scale.reshape(len(scale), -1), start
    previous = np.full(start.shape[1], np.inf)
    for _ in range(_MOST_STEPS):
        measured = measure(solution)
        step = correct(measured)
        solution = solution + step
        size, whole = column_norms(step * units), column_norms(solution.hi * units)
        seen = size / np.where(previous > 0, previous, np.inf)
        stalled = ~(seen <= _SLOWEST_RATE)
        share = np.minimum(np.maximum(rate, seen), 0.9)
        error = size * share / (1 - share) / units
        enough = (error <= tolerance * np.maximum(np.abs(solution.hi), negligible)).all(axis=0)
        if (enough | stalled | (size <= _NOISE * whole)).all():
            break
        previous = size
    converged = np.isfinite(whole) & (enough | (size <= tolerance * whole))
    return Refined(solution, error, bool(converged.all()), measured, step)
