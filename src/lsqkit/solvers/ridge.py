"""What every solver of a ridge gives: minimise ‖W^½ (y − Zβ)‖² + λ Σ penalty β², with a λ for each output."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from lsqkit.numerics.design_matrix import DesignMatrix
from lsqkit.numerics.extended import PRODUCT_ERROR, ROUNDING, Extended, Floats, Indices, Mask, column_norms
from lsqkit.numerics.moments import NotFinite, TooHard
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import SMALLEST, Residuals, Solution
from lsqkit.numerics.working_columns import WorkingColumns
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.spectrum import Spectrum

# From penalties and the numbers of some outputs to their (penalties, outputs) held-out squared errors.
Holdout: TypeAlias = Callable[[Floats, Indices], Floats]
# Past this, the sum of the columns' squares could overflow.
_LARGEST_NORM = 1e150
# No coefficient is expected to be smaller, so that dividing by its size cannot overflow.
_TINY = 1e-280


class RidgeSolution(NamedTuple):
    """Each part after the first is None if it was not asked for, or if the solver cannot find it.

    `df` (m,) is the trace of the hat matrix, and `df_left` is n − df, found without cancelling.
    `unit_errors` (p, m) are the standard errors over σ. `loo_rmse` (m,) is the root mean leave-one-out error.
    """

    solution: Solution
    df: Floats | None = None
    df_left: Floats | None = None
    unit_errors: Floats | None = None
    rank: int | None = None
    loo_rmse: Floats | None = None


class RidgeFamily(NamedTuple):
    """`components` gives [U, r₀] of `holdout.py` for some of the rows that were fitted, and their places."""

    spectrum: Spectrum
    holdout: Holdout
    components: Callable[[Rows, Indices], Floats]


class Solver(Protocol):
    @property
    def working_columns(self) -> WorkingColumns: ...

    @property
    def penalty(self) -> Penalty: ...

    def solve(self, ridges: Floats, variances: bool) -> RidgeSolution:
        """A penalty of 0 gives the coefficients of least norm."""

    def path(self, least: float) -> RidgeFamily:
        """Every fit at a penalty from `least` up. A later `solve` may reuse the work."""


def by_penalty(ridges: Floats, among: Mask | None = None) -> Iterator[tuple[float, Indices]]:
    """Each distinct penalty, of all the outputs or `among` some, with the outputs that have it."""
    distinct = sorted(set((ridges if among is None else ridges[among]).tolist()))
    return ((ridge, np.flatnonzero(ridges == ridge)) for ridge in distinct)


def check_range(matrix: DesignMatrix, penalty: Penalty) -> None:
    if not ((matrix.means_and_norms[1] < _LARGEST_NORM).all() and np.isfinite(penalty.ridge.hi).all()):
        raise TooHard("A column is too large for so wide a fit: its squares overflow. Rescale it.")


def constant_terms(matrix: DesignMatrix) -> Mask:
    """The terms whose coefficients are exactly 0: zeros, and constants beside a free intercept."""
    constant = matrix.means_and_norms[1] == 0
    constant[0] &= not matrix.centred
    return np.asarray(constant)


def starting_point(matrix: DesignMatrix, outputs: Extended) -> Extended:
    """Coefficients of 0, but for a free intercept, which takes the outputs' offset."""
    coef = Extended.zeros(len(matrix.layout.positions), outputs.shape[1])
    if matrix.centred:
        coef[0] = outputs[0]
    return coef


def natural_sizes(matrix: DesignMatrix, diagonal: Floats) -> Floats:
    """How large each coefficient tends to be, up to a common factor, with `diagonal` added to Z'WZ.

    A column of norm z alone would get a coefficient of about z / (z² + diagonal) times the output's norm.
    """
    means, norms = matrix.means_and_norms
    sizes = norms / np.where(norms > 0, norms**2 + diagonal, 1.0)
    if matrix.centred:
        sizes[0] = matrix.weights.sum() ** -0.5 + column_norms((means * sizes)[:, None])[0]
    return np.maximum(sizes, _TINY)


def solution_in_units(
    columns: WorkingColumns, working: Extended, error: Floats, residuals: Residuals, unit: Floats, method: str
) -> Solution:
    """From the working coefficients, and a bound on their error, of outputs that were divided by `unit`."""
    inexact = error > 0
    if (unit != 1).any():
        working, error = Extended(working.hi * unit, working.low * unit), error * unit
    # Near the least float64, each term of a coefficient can lose a whole unit.
    np.maximum(error, SMALLEST * len(error) * (1 + unit), out=error, where=inexact)
    residuals = replace(residuals, norm=residuals.norm * unit)
    return Solution(columns, working, *user_coefficients(columns, working, error), residuals, method)


def user_coefficients(columns: WorkingColumns, working: Extended, error: Floats) -> tuple[Floats, Floats]:
    """With a bound on their error, given that of the working coefficients."""
    coef = working.hi
    if columns.shift.any():
        coef, error = columns.to_user(working).hi, columns.magnified(error + PRODUCT_ERROR * np.abs(coef))
    if not np.isfinite(coef).all():
        raise NotFinite
    return coef, error + 2 * ROUNDING * np.abs(coef)
