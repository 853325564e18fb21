"""Rows that were fitted earlier and are gone: what their moments and their fit still say of them.

Adding rows adds their moments, so an update is an ordinary solve. Two things need the earlier fit too:

- Its residuals are orthogonal to the columns. So the old rows' squared residuals under new coefficients are
  the old sum plus ‖Z Δβ‖², and nothing cancels in a near-perfect fit.
- Float64 moments err by E, which would move the new solution by C E β. Their cross products are therefore
  recomputed to agree with the refined β, and the error is then only C E Δβ.
"""

from dataclasses import dataclass, replace

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.extended import Extended, Indices, column_norms
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import Moments
from lsqkit.numerics.solution import Residuals, Solution
from lsqkit.numerics.working_columns import Projection


def anchored(moments: Moments, solution: Solution, gradient: Extended | None = None) -> Moments:
    """Rounded moments made to agree with their refined solution, so that they err only as it moves.

    `gradient` is Z'Wr at the solution: P²β under a ridge, and otherwise 0.
    """
    if not moments.rounded or moments.gram.lo is not None:
        return moments
    p, positions = moments.width, solution.working_columns.layout.positions
    coef = moments.with_output_shift(solution.predict.matrix, sign=-1)
    cross, coef = (moments.gram[:p, :p] @ coef)[positions], coef[positions]
    gradient = Extended.zeros(*coef.shape) if gradient is None else gradient
    cross, norm = cross + gradient, solution.residuals.norm

    gram, squares = moments.gram.copy(), moments.squares.copy()
    gram[positions, p:] = cross
    squares[p:] = (coef * (cross + gradient)).sum() + norm**2
    if moments.has_output_products and (correlation := solution.residuals.correlation) is not None:
        gram[p:, positions] = cross.T
        gram[p:, p:] = coef.T @ cross + gradient.T @ coef + correlation * np.outer(norm, norm)
    return replace(moments, gram=gram, squares=squares)


@dataclass(frozen=True)
class EarlierFit:
    """`positions` says where its columns of `Rows` are, now that levels were added."""

    moments: Moments
    factorization: Factorization
    solution: Solution
    positions: Indices

    def _move(self, predict: Projection) -> Extended:
        """The change in the coefficients, on the earlier shifted columns."""
        before, after = self.solution.predict, predict.matrix[self.positions]
        move = after - before.matrix
        move[0] = move[0] + ((Extended(before.shift) - predict.shift[self.positions])[None] @ after)[0]
        return move

    def residuals_at(self, predict: Projection) -> Residuals:
        """The old residuals are orthogonal to any change in the fit, so their squares add."""
        p, columns = self.moments.width, self.factorization.working_columns
        moments = self.moments.shifted_to(np.concatenate([columns.shift, self.moments.shift[p:]]))
        exponent, used = moments.exponent[:p], columns.layout.positions
        products = moments.gram[used, :p] @ self._move(predict).ldexp(exponent[:, None])
        effects = self.factorization.cholesky.whitener.ldexp(exponent[used]) @ products
        return self.solution.residuals + Residuals.of(effects.hi, moments.has_output_products)

    def with_rounding(self, solution: Solution, factorization: Factorization) -> Solution:
        """A later solution, with the error that the earlier rounded moments give it."""
        before, lengths = self.factorization.unit_errors[:, None], factorization.unit_errors[:, None]
        inherited = np.min(self.solution.error / before, axis=0, where=before > 0, initial=np.inf)
        move = self._move(solution.predict).hi * self.moments.norms[: self.moments.width, None]
        # More rows never make the old columns harder to solve for, but more columns may.
        same_columns = len(self.positions) == len(solution.predict.shift)
        condition = (self.factorization if same_columns else factorization).condition
        added = self.moments.error * condition * column_norms(move)
        blurred = (added > 1e-3 * solution.residuals.norm).any()
        if not same_columns and (blurred or condition > 1e3 * self.factorization.condition):
            raise SolveError("The old sums have too few digits for the new levels. Fit all the rows afresh.")
        return replace(solution, error=solution.error + lengths * (inherited + added))
