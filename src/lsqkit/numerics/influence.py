"""What a second pass computes from each batch of rows, given the fit."""

from dataclasses import dataclass, replace

import numpy as np

from lsqkit import _kernel
from lsqkit.batch.keys import Codes
from lsqkit.numerics.extended import ROUNDING, Floats, side_by_side
from lsqkit.numerics.factorization import Factorization, Whitening
from lsqkit.numerics.levels import level_totals
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Solution
from lsqkit.numerics.working_columns import Projection

# Residuals this large beside the terms of the predictions keep 13 digits in float64.
_MILD_CANCELLING = 1e-3


@dataclass(frozen=True)
class Influence:
    """A row has the orthonormal coordinates q, the residual e, the weight w, and so the score w e q.

    Each output's residuals are divided by its `unit`, so that their squares cannot overflow. Where float64
    will do for both, `joint` gives q and the predictions in one product. `rounding` is their relative error.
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
        """(n, m), from predictions in extended precision."""
        return (rows.observed - self.predict(rows)).hi / self.unit

    def measured(self, rows: Rows) -> tuple[Floats, Floats]:
        """q as (n, r), and e as (n, m)."""
        if self.joint is None:
            return self.whiten(rows), self.residuals(rows)
        both, rank = self.joint(rows, exact=False).hi, self.whiten.rank
        return both[:, :rank], (rows.observed.hi - both[:, rank:]) / self.unit

    def to_square(self, rows: Rows) -> tuple[Floats, Floats]:
        """As `measured`, for a caller that needs only each row's e²."""
        return self.measured(rows)

    def summed_scores(self, rows: Rows, groups: Codes, count: int) -> tuple[Floats, Floats]:
        """Over all copies of each group's rows: Σ w e q as (m, count, r), and the leverage Σ w q'q."""
        total, squares = np.zeros((len(self.unit), count, self.whiten.rank)), np.empty(rows.size)
        for at, piece in rows.pieces(self.whiten.rank):
            whitened, residuals = self.measured(piece)
            np.einsum("ij,ij->i", whitened, whitened, out=squares[at])
            weighted = residuals if piece.weights is None else residuals * piece.weights[:, None]
            for sums, factors in zip(total, weighted.T, strict=True):
                _kernel.add_by_code([(whitened, None)], groups[at], np.ascontiguousarray(factors), sums)
        return total, level_totals(squares if rows.weights is None else squares * rows.weights, groups, count)

    def weighted_rows(self, rows: Rows) -> Floats:
        """√w [q, e]"""
        both = np.vstack([part.T for part in self.measured(rows)]).T
        return both if rows.weights is None else both * np.sqrt(rows.weights)[:, None]
