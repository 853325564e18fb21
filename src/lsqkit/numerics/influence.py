"""What a second pass computes from each batch of rows, given the fit."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.batch.keys import Codes
from lsqkit.numerics.extended import ROUNDING, Floats, side_by_side
from lsqkit.numerics.factorization import NEAR_ONE, Factorization, Whitening
from lsqkit.numerics.moments import design_moments
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Solution
from lsqkit.numerics.working_columns import Projection

# Residuals this large beside the terms of the predictions keep 13 digits in float64.
_MILD_CANCELLING = 1e-3


@dataclass(frozen=True)
class Influence:
    """A linear fit as a second pass sees it. Residuals come in `unit`s, so that their squares are safe.

    Where float64 will do for both, `joint` gives the whitened rows and the predictions in one product.
    """

    whiten: Whitening
    predict: Projection
    unit: Floats
    joint: Projection | None = None
    rounding: float = 4 * ROUNDING

    @staticmethod
    def of(factorization: Factorization, solution: Solution, whiten: Whitening | None = None) -> "Influence":
        norm, whiten, predict = solution.residuals.norm, whiten or factorization.whitening, solution.predict
        unit, terms = np.where(norm > 0, norm, 1.0), factorization.norms @ np.abs(solution.working.hi)
        rounding = ROUNDING * (4 + whiten.condition * whiten.is_mild) + whiten.skew
        if not (whiten.is_mild and (norm > _MILD_CANCELLING * terms).all()):
            return Influence(whiten, predict, unit, rounding=rounding)
        joint = replace(predict, matrix=side_by_side([whiten.projection.matrix, predict.matrix]))
        return Influence(whiten, predict, unit, joint, rounding + ROUNDING * float((terms / unit).max()))

    def residuals(self, rows: Rows) -> Floats:
        return (rows.observed - self.predict(rows)).hi / self.unit

    def _measured(self, rows: Rows) -> tuple[Floats, Floats]:
        """The whitened rows and the residuals."""
        if self.joint is None:
            return self.whiten(rows), self.residuals(rows)
        both, rank = self.joint(rows, exact=False).hi, self.whiten.rank
        return both[:, :rank], (rows.observed.hi - both[:, rank:]) / self.unit

    def _factors(self, power: int, rows: Rows, whitened: Floats, residuals: Floats) -> Floats:
        """(n, m): w e √(copies / (1 − h)^power), and NaN if that divides by 0."""
        factors = residuals
        if power:
            remainder = self.whiten.leverage(rows, whitened)[1]
            if (close := np.flatnonzero(remainder < NEAR_ONE)).size:
                factors[close] = self.residuals(rows.take(close))
                remainder[remainder <= 0] = np.nan
            factors /= (remainder if power == 2 else np.sqrt(remainder))[:, None]
        if rows.precision is not None:
            factors *= rows.precision[:, None]
        if rows.counts is not None:
            factors *= np.sqrt(rows.counts)[:, None]
        return factors

    def meat(self, power: int, rows: Rows) -> Floats:
        """(m, r, r): Σ factor² q q'."""
        total = np.zeros((len(self.unit), self.whiten.rank, self.whiten.rank))
        for _, piece in rows.pieces(self.whiten.rank):
            whitened, residuals = self._measured(piece)
            for meat, factor in zip(total, self._factors(power, piece, whitened, residuals).T, strict=True):
                scores = np.multiply(whitened, factor[:, None], out=whitened if len(total) == 1 else None)
                meat += scores.T @ scores
        return total

    def precise_meat(self, power: int, rows: Rows) -> NDArray[np.object_]:
        """The same as `Moments`, one for each output."""

        def of(piece: Rows) -> NDArray[np.object_]:
            whitened = self.whiten.projection(piece)
            factors = self._factors(power, piece, whitened.hi, self.residuals(piece)).T
            return np.array([design_moments(whitened * factor[:, None]) for factor in factors])

        return reduce(add, (of(piece) for _, piece in rows.pieces(self.whiten.rank)))

    def summed_scores(self, rows: Rows, groups: Codes, count: int) -> Floats:
        """(m, count, r): Σ w e q over the rows of each group, and all their copies."""
        total = np.zeros((len(self.unit), count, self.whiten.rank))
        for at, piece in rows.pieces(self.whiten.rank):
            whitened, residuals = self._measured(piece)
            weighted = residuals if piece.weights is None else residuals * piece.weights[:, None]
            for sums, factors in zip(total, weighted.T, strict=True):
                _kernel.add_by_code([(whitened, None)], groups[at], factors, sums)
        return total

    def weighted_rows(self, rows: Rows) -> Floats:
        """The whitened rows beside the residuals, with the relative error `rounding`."""
        both = np.vstack([part.T for part in self._measured(rows)]).T
        return both if rows.weights is None else both * np.sqrt(rows.weights)[:, None]
