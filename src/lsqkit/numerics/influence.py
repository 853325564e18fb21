"""What a second pass computes from each batch of rows, given the fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lsqkit import _kernel
from lsqkit.batch.keys import Codes
from lsqkit.numerics.extended import CACHED_CELLS, ROUNDING, Floats, side_by_side
from lsqkit.numerics.factorization import Factorization, Whitening
from lsqkit.numerics.levels import level_sums, level_totals
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Solution
from lsqkit.numerics.working_columns import Projection

# Residuals this large beside the terms of the predictions keep 13 digits in float64.
_MILD_CANCELLING = 1e-3


@dataclass(frozen=True)
class Influence:
    """A row has the orthonormal coordinates q, the residual e, the weight w, and so the score w e q.

    Each output's residuals are divided by its `unit`, so that their squares cannot overflow. It `is_mild`
    if float64 will do for both q and the predictions. `rounding` is their relative error.
    """

    whiten: Whitening
    predict: Projection
    unit: Floats
    is_mild: bool = False
    rounding: float = 4 * ROUNDING

    @staticmethod
    def of(factorization: Factorization, solution: Solution, whiten: Whitening | None = None) -> "Influence":
        norm, whiten, predict = solution.residuals.norm, whiten or factorization.whitening, solution.predict
        unit, terms = np.where(norm > 0, norm, 1.0), factorization.norms @ np.abs(solution.working.hi)
        rounding = ROUNDING * (4 + whiten.condition * whiten.is_mild) + whiten.skew
        if not (whiten.is_mild and (norm > _MILD_CANCELLING * terms).all()):
            return Influence(whiten, predict, unit, rounding=rounding)
        return Influence(whiten, predict, unit, True, rounding + ROUNDING * float((terms / unit).max()))

    @cached_property
    def _joint(self) -> Projection:
        """Gives q and the predictions in one product."""
        return replace(
            self.predict, matrix=side_by_side([self.whiten.projection.matrix, self.predict.matrix])
        )

    def residuals(self, rows: Rows) -> Floats:
        """(n, m), from predictions in extended precision."""
        return (rows.observed - self.predict(rows)).hi / self.unit

    def measured(self, rows: Rows) -> tuple[Floats, Floats]:
        """q as (n, r), and e as (n, m)."""
        if not self.is_mild:
            return self.whiten(rows), self.residuals(rows)
        both, rank = self._joint(rows, exact=False).hi, self.whiten.rank
        return both[:, :rank], (rows.observed.hi - both[:, rank:]) / self.unit

    def quick_residuals(self, rows: Rows) -> Floats:
        """The e of `measured`, for a caller that needs no q."""
        if not self.is_mild:
            return self.residuals(rows)
        return (rows.observed.hi - self.predict(rows, exact=False).hi) / self.unit

    def to_square(self, rows: Rows, residuals: Floats) -> Floats:
        """What may stand for the residuals, for a caller that needs only each row's e²."""
        return residuals

    def summed_scores(self, rows: Rows, groups: Codes, count: int) -> tuple[Floats, Floats]:
        """Over all copies of each group's rows: Σ w e q as (m, count, r), and the leverage Σ w q'q."""
        projection, weights = self.whiten.projection, rows.weights
        cells = count * len(projection.matrix)
        if self.whiten.should_sum_first(rows) and cells <= rows.size:
            raw = np.zeros((count, len(projection.matrix), len(self.unit)))
            for at, piece in rows.pieces(len(self.unit), max(CACHED_CELLS * 4, 4 * raw.size)):
                factors = self.quick_residuals(piece) * (1.0 if weights is None else weights[at, None])
                raw += piece.sums_by(groups[at], count, factors, projection.shift)
            leverages = level_sums([self.whiten.squares(rows)], groups, count, weights)[:, 0]
            return raw.transpose(2, 0, 1) @ projection.matrix.hi, leverages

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
        rank = self.whiten.rank
        both = np.empty((rows.size, rank + len(self.unit)), order="F")
        for at, piece in rows.pieces(rank):
            both[at, :rank], both[at, rank:] = self.measured(piece)
        return rows.weighted(both)
