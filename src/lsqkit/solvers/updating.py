"""Rows that were fitted earlier and are gone: what their moments and their fit still say of them."""

from dataclasses import dataclass, replace

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.extended import Extended, Indices, column_norms, column_products, side_by_side
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.numerics.orthonormal import orthonormalise
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Residuals, Solution
from lsqkit.numerics.working_columns import Projection

_ROTATED_AT_ONCE = 32


def anchored(moments: Moments, solution: Solution, pull: Extended | None = None) -> Moments:
    """Rounded moments made to agree with their refined solution, so that they err only as it moves.

    `pull` is Z'Wr at the solution: P²β under a ridge, and otherwise 0.
    """
    if not moments.rounded or moments.gram.lo is not None:
        return moments
    p, positions = moments.width, solution.working_columns.layout.positions
    coef = moments.with_output_shift(solution.predict.matrix, sign=-1)
    cross, coef = (moments.gram[:p, :p] @ coef)[positions], coef[positions]
    pull = Extended.zeros(*coef.shape) if pull is None else pull
    cross, norm = cross + pull, solution.residuals.norm

    gram, squares = moments.gram.copy(), moments.squares.copy()
    gram[positions, p:] = cross
    squares[p:] = column_products(coef, cross + pull) + norm**2
    if moments.has_output_products and (correlation := solution.residuals.correlation) is not None:
        gram[p:, positions] = cross.T
        gram[p:, p:] = coef.T @ cross + pull.T @ coef + correlation * np.outer(norm, norm)
    return replace(moments, gram=gram, squares=squares)


def root_of_rows(whole: Rows) -> Extended:
    """F with F'F = Z'WZ for Z = [1, design, outputs]. Each run of rows is rotated, so none is kept."""
    rotated = []
    for run in np.array_split(np.arange(whole.size), -(-whole.size // _ROTATED_AT_ONCE)):
        rows = whole.take(run)
        columns = [Extended(np.ones(rows.size)), *rows.dense]
        if rows.sparse is not None:
            columns.append(Extended.zeros(rows.sparse.width, rows.size))
            rows.sparse.add_transposed_product(columns[-1], Extended(np.eye(rows.size)))
            columns[-1] = columns[-1].T
        values = side_by_side([*columns, rows.observed])
        rotation = orthonormalise(Extended(np.linalg.qr(values.hi[:, -rows.size :]).Q))[0].T
        if rows.weights is not None:
            rotation = rotation * Extended(rows.weights).sqrt()
        rotated.append(values.T @ rotation.T)
    return side_by_side(rotated).T


def moments_of_root(root: Extended, outputs: int, output_products: bool) -> Moments:
    """The moments that `root_of_rows` stands for."""
    moments = accumulate(Rows(len(root), (root[:, :-outputs],), None, root[:, -outputs:]), output_products)[0]
    return moments.unshifted().select(np.arange(1, moments.width))


@dataclass(frozen=True)
class EarlierFit:
    """An unpenalised fit. `positions` says where its columns of `Rows` are, now that levels were added."""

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
        before, lengths = (
            column_norms(f.sensitivity.hi.T)[:, None] for f in (self.factorization, factorization)
        )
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
