"""Iterative refinement of the dual's coefficients, with residuals in extended precision.

The solution β and a = W(y − Zβ)/λ satisfy y − Zβ − λa/w = 0 and Z'a − scale² β = 0. What the
current pair leaves of those two is exact; the decomposition only has to solve roughly for the step.
"""

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.linalg.dual import Dual
from lsqkit.linalg.extended import ROUNDING, Extended, Floats, column_norms, side_by_side
from lsqkit.linalg.working_columns import WorkingColumns

_MOST_STEPS = 6


def refined(dual: Dual, working_columns: WorkingColumns, ridges: Floats) -> tuple[Extended, Floats]:
    """The working coefficients, and ten times the last step as their error."""
    wide, free = dual.wide, int(dual.wide.constant is not None)
    weights, scale = wide.weights[:, None], wide.scale[wide.places, None]
    gains = dual.spectrum().gains(ridges)[free:]
    coef, multipliers = Extended.zeros(len(wide.scale), len(ridges)), Extended.zeros(*wide.outputs.shape)
    misfit, imbalance = (
        side_by_side([part.observed.T for part in wide.parts]).T,
        np.zeros((len(scale), len(ridges))),
    )
    for _ in range(_MOST_STEPS):
        level = (misfit * weights).sum() / wide.weights.sum() * float(free)
        amounts = gains * (dual.left.T @ (np.sqrt(weights) * (misfit - level).hi) - dual.project(imbalance))
        step = wide.working(imbalance + dual.combine(amounts))
        coef, multipliers = coef + step, multipliers + np.sqrt(weights) * (dual.left @ amounts)
        if free:
            coef[0], step[0] = coef[0] + level, step[0] + level.hi
            multipliers = multipliers - multipliers.sum() / Extended(weights).sum() * weights
        if (np.abs(step) <= ROUNDING * np.abs(coef.hi)).all():
            break

        predict = working_columns.projection(coef)
        misfit = side_by_side([(part.observed - predict(part)).T for part in wide.parts]).T
        misfit = misfit - multipliers * ridges / weights
        pull, start = Extended.zeros(working_columns.layout.width, len(ridges)), 0
        for part in wide.parts:
            pull = pull + part.transposed_times(multipliers[start : start + part.size], working_columns.shift)
            start += part.size
        imbalance = (
            pull[working_columns.layout.positions[wide.places]] / scale - coef[wide.places] * scale
        ).hi
    if not (column_norms(step) <= 1e-6 * column_norms(coef.hi) + 1e-300).all():
        raise SolveError("The dual cannot be solved reliably: the penalty is too small for these columns.")
    return coef, 10 * np.abs(step)
