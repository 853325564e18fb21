"""Coefficients with a bound on their error, and the residual sums that go with them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsqkit.numerics.extended import (
    Extended,
    Floats,
    Mask,
    column_norms,
    stacked,
)
from lsqkit.numerics.moments import SUM_ERROR, Moments
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Projection, WorkingColumns

MOST_DIGITS = 15.0
# A solver that leaves fewer digits reads the rows again, or turns to a more careful method, if it can.
ENOUGH_DIGITS = 13
SMALLEST = 5e-324


def lacks_digits(error: Floats, size: Floats) -> Mask:
    """The outputs, in columns, with an entry whose error leaves its size fewer than `ENOUGH_DIGITS`."""
    return ~np.asarray((error <= 10.0**-ENOUGH_DIGITS * np.abs(size)).all(axis=0))


@dataclass(frozen=True)
class Residuals:
    """R'WR as norms and cosines, since the squares themselves can overflow."""

    norm: Floats
    correlation: Floats | None

    @staticmethod
    def of(weighted: Floats, correlated: bool) -> "Residuals":
        """From the rows of W^½ R themselves."""
        norm = column_norms(weighted)
        if not correlated:
            return Residuals(norm, None)
        unit = weighted / np.where(norm > 0, norm, 1.0)
        return Residuals(norm, cosines(unit.T @ unit, np.sign(norm)))

    @staticmethod
    def of_rows(predict: Projection, correlated: bool, rows: Rows) -> "Residuals":
        """What the predictions leave of some rows."""
        return Residuals.of(rows.weighted((rows.observed - predict(rows)).hi), correlated)

    def have_cancelled(self, size: Floats) -> Mask:
        """The outputs whose norm would lack digits if it came from the moments, given ‖y‖ + Σ |β| ‖z‖."""
        return ~np.asarray(self.norm >= (SUM_ERROR * 10.0**ENOUGH_DIGITS) ** 0.5 * size)

    def __add__(self, other: "Residuals") -> "Residuals":
        """Of both sets of rows together."""
        norm = np.hypot(self.norm, other.norm)
        if self.correlation is None or other.correlation is None:
            return Residuals(norm, None)
        mine, theirs = np.array([self.norm, other.norm]) / np.where(norm > 0, norm, 1.0)
        products = self.correlation * np.outer(mine, mine) + other.correlation * np.outer(theirs, theirs)
        return Residuals(norm, cosines(products, np.sign(norm)))

    @staticmethod
    def left_by(moments: Moments, left: Extended, right: Extended) -> "Residuals":
        """Y'WY − left' right, where both are in the moments' scaled units."""
        p = moments.width
        if moments.outputs == 1 or moments.has_output_products:
            total = moments.gram[p:, p:] if moments.outputs > 1 else moments.squares[p:]
            products = (total - left.T @ right).hi
            norm = np.sqrt(np.maximum(products.diagonal(), 0.0))
        else:
            products = None
            norm = np.sqrt(np.maximum((moments.squares[p:] - (left * right).sum()).hi, 0.0))
        return Residuals(np.ldexp(norm, moments.exponent[p:]), cosines(products, norm))

    @staticmethod
    def beyond(moments: Moments, effects: Extended) -> "Residuals":
        """Of the least-squares fit that has these effects: Y'WY less the effects' own products."""
        if np.count_nonzero(moments.exponent):
            effects = effects.ldexp(-moments.exponent[moments.width :])
        return Residuals.left_by(moments, effects, effects)

    @staticmethod
    def at(moments: Moments, working: Extended) -> "Residuals":
        """For any coefficients of the shifted outputs: Y'Y − B'(X'Y − X'XB) − (X'Y)'B."""
        p, exponent = moments.width, moments.exponent
        coef, cross = working.ldexp(exponent[:p, None] - exponent[p:]), moments.gram[:p, p:]
        gradient = cross - moments.gram[:p, :p] @ coef
        return Residuals.left_by(moments, stacked([coef, cross]), stacked([gradient, coef]))


def cosines(products: Floats | None, norm: Floats) -> Floats | None:
    if products is None:
        return None
    if len(norm) == 1:
        return np.ones((1, 1))
    unit = np.where(norm > 0, norm, np.inf)
    correlation: Floats = np.clip((products + products.T) / 2 / unit / unit[:, None], -1.0, 1.0)
    np.fill_diagonal(correlation, 1.0)
    return correlation


@dataclass(frozen=True)
class Solution:
    """`working` keeps its low parts, as predictions cancel. `coef` and `error` are the user's, (p, m).

    `method` names the solver that found it.
    """

    working_columns: WorkingColumns
    working: Extended
    coef: Floats
    error: Floats
    residuals: Residuals
    method: str = "Cholesky in extended precision"

    @cached_property
    def predict(self) -> Projection:
        return self.working_columns.projection(self.working)

    @cached_property
    def unshifted(self) -> Extended:
        return self.predict.unshifted()

    @cached_property
    def least_digits(self) -> float:
        """`digits` without the standard errors, which cost time and can only raise it."""
        return self.digits(0.0)

    def digits(self, std_error: Floats | float) -> float:
        """Of the worst coefficient, against the larger of its size and its standard error."""
        size = np.abs(self.coef)
        if np.ndim(std_error) or std_error:
            size = np.fmax(size, std_error)
        if size.min(initial=1.0) > 1e-290:
            shares = np.divide(self.error, size, out=size)
        else:
            error = np.maximum(self.error, SMALLEST * (self.coef != 0))
            shares = error / np.maximum(size, np.maximum(error, SMALLEST))
        worst = float(shares.max(initial=10**-MOST_DIGITS))
        return math.floor(-10 * math.log10(worst)) / 10 if worst < 1 else 0.0
