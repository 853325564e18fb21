"""The space that the design spans: coordinates in it, and what its null space leaves undecided."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsqkit.numerics.cholesky import Cholesky, orthonormalise
from lsqkit.numerics.extended import CACHED_CELLS, Extended, Floats, Mask, column_norms, side_by_side
from lsqkit.numerics.moments import SUM_ERROR
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Projection, WorkingColumns

# Up to this condition number, whitening in float64 leaves 12 digits.
_FLOAT64_CONDITION = 1e4
# A leverage this close to 1 is recomputed in extended precision.
NEAR_ONE = 1e-4
# A rounding error that grows by this much still leaves 14 digits.
_MOST_MAGNIFIED = 100
# The leverage of absorbed factors is found in float64.
_ABSORBED_ROUNDING = 1e-10
# How far a new row may miss an aliasing relation, relative to the training rows' terms in it.
RELATION_SLACK = 1e-8


@dataclass(frozen=True)
class Factorization:
    """`norms` are those of the working columns, and `error` is that of the moments that were factored.

    Of the coefficients that fit equally well, those with aliased entries of 0 are taken, or, given
    `norm_scale`, those with the least ‖norm_scale · β‖.
    """

    working_columns: WorkingColumns
    cholesky: Cholesky
    norms: Floats
    norm_scale: Floats | None = None
    error: float = SUM_ERROR

    @cached_property
    def inflation(self) -> Floats:
        """For each kept column, the size of the terms that cancel in its distance from earlier ones."""
        return column_norms((self.cholesky.whitener.hi * self.norms).T)

    @cached_property
    def condition(self) -> float:
        """Within a factor √p of the condition number of the working columns at unit length."""
        whitener = self.cholesky.whitener.hi
        # Its columns' norms give the same sum, and spare a large matrix a copy.
        scaled = (whitener if whitener.size < CACHED_CELLS else column_norms(whitener)) * self.norms
        return math.sqrt(np.vdot(scaled, scaled))

    @cached_property
    def relations(self) -> Extended:
        """(p, aliased): the vanishing combinations of working columns, less their rounding noise."""
        cholesky, null = self.cholesky, self.cholesky.null.copy()
        noise = np.abs(null.hi) * self.norms <= cholesky.tolerance[~cholesky.kept, None]
        null[noise & cholesky.kept] = 0.0
        return null.T

    @cached_property
    def user_relations(self) -> Extended:
        """The `relations` of the user's columns, each involving one aliased column only."""
        relations = self.working_columns.to_user(self.relations).copy()
        if self.working_columns.layout.centring is not None:
            aliased = np.flatnonzero(~self.cholesky.kept)
            for k in np.flatnonzero(np.isin(aliased, self.working_columns.layout.centring.columns)):
                later = relations[:, k + 1 :]
                relations[:, k + 1 :] = later - relations[:, k : k + 1] * later[aliased[k]]
        return relations

    @cached_property
    def user_norms(self) -> Floats:
        """The size of each of the user's columns, about its mean if there is an intercept. Never 0."""
        root = self.working_columns.user_columns(self.cholesky.root).hi
        norms = column_norms(root[int(self.working_columns.layout.intercept) :])
        whole = column_norms(root)
        return np.where(norms > 0, norms, np.where(whole > 0, whole, 1.0))

    @cached_property
    def relation_shares(self) -> Floats:
        """(p, aliased): each relation in units of `user_norms`, at length 1, and 0 where that is noise.

        The intercept takes no part, as it only absorbs the columns' means.
        """
        shares = self.user_relations.hi * self.user_norms[:, None]
        first = int(self.working_columns.layout.intercept)
        tolerance = self.cholesky.tolerance[~self.cholesky.kept]
        shares[:first] = 0.0
        own = np.arange(len(shares))[:, None] == np.flatnonzero(~self.cholesky.kept)
        noise = np.abs(shares) <= np.maximum(tolerance, 1e-10 * np.abs(shares).max(axis=0))
        shares[noise & ~own] = 0.0
        return shares / np.where(shares.any(axis=0), column_norms(shares), 1.0)

    @cached_property
    def _null_basis(self) -> Extended:
        """Rows of [scaled | user | working] relations, orthonormal in their first part."""
        assert self.norm_scale is not None
        user = self.working_columns.to_user(self.relations).T
        return orthonormalise(
            side_by_side([user * self.norm_scale, user, self.relations.T]), len(self.norms)
        )[0]

    def resolve_aliasing(self, working: Extended) -> tuple[Extended, Extended]:
        """The working and the user's coefficients, of the chosen one among the fits that are equally good."""
        user, p = self.working_columns.to_user(working), len(self.norms)
        if self.cholesky.rank == p:
            return working, user
        if self.norm_scale is None:
            return working, user - self.user_relations @ user[~self.cholesky.kept]
        excess = self._null_basis[:, p:].T @ (self._null_basis[:, :p] @ (user * self.norm_scale[:, None]))
        return working - excess[p:], user - excess[:p]

    @cached_property
    def _resolved_whitener(self) -> tuple[Extended, Extended]:
        return self.resolve_aliasing(self.cholesky.whitener.T)

    @property
    def sensitivity(self) -> Extended:
        """(p, r): the user's coefficients are this times the effects."""
        return self._resolved_whitener[1]

    @cached_property
    def unit_errors(self) -> Floats:
        """(p,): the standard errors over σ, which are the roots of the diagonal of the inverse."""
        return column_norms(self.sensitivity.hi.T)

    @cached_property
    def whitening(self) -> "Whitening":
        return self.whitening_by(self._resolved_whitener[0])

    def whitening_by(self, matrix: Extended) -> "Whitening":
        """For other orthonormal coordinates, Z @ matrix."""
        norms = self.working_columns.layout.spread(self.norms)
        return Whitening(self.working_columns.projection(matrix), norms, self.condition, self.error)

    def undetermined(self, rows: Rows, root_weight: float) -> Mask:
        """Which rows break a relation that every training row obeys. `root_weight` is √Σw."""
        if self.cholesky.kept.all() or self.norm_scale is not None:
            return np.zeros(rows.size, bool)
        terms = column_norms(self.relations.hi * self.norms[:, None])
        allowed = (RELATION_SLACK * terms + 4 * self.cholesky.tolerance[~self.cholesky.kept]) / root_weight
        project, broken = self.working_columns.projection(self.relations), np.empty(rows.size, bool)
        for at, piece in rows.pieces(len(allowed)):
            broken[at] = (np.abs(project(piece).hi) > allowed).any(axis=1)
        return broken


@dataclass(frozen=True)
class Whitening:
    """Rows in orthonormal coordinates, q = z R⁻¹, in which float64 statistics are safe."""

    projection: Projection
    norms: Floats
    condition: float
    error: float = SUM_ERROR

    @property
    def rank(self) -> int:
        return self.projection.matrix.shape[1]

    @property
    def skew(self) -> float:
        """How far from orthonormal the coordinates may be. Exact sums are refined if they leave more."""
        skew = self.error * self.condition**2
        return min(skew, 1e-12) if self.error == SUM_ERROR else skew

    @property
    def is_mild(self) -> bool:
        return self.condition <= _FLOAT64_CONDITION

    def __call__(self, rows: Rows) -> Floats:
        return self.projection(rows, exact=not self.is_mild).hi

    def should_sum_first(self, rows: Rows) -> bool:
        """Whether these rows are so sparse that they are better summed first, and the sums whitened."""
        sparse = rows.sparse
        is_sparse = sparse is not None and max(rows.leading, 2 * sparse.entries_per_row) <= sparse.width
        return is_sparse and self.is_mild

    @cached_property
    def _inverse(self) -> Floats:
        """(Z'WZ)⁻¹"""
        return self.projection.matrix.hi @ self.projection.matrix.hi.T

    def squares(self, rows: Rows) -> Floats:
        """‖q‖² without forming q. Its relative error is about the rounding times the condition squared."""
        return rows.quadratic(self._inverse, self.projection.shift)

    def norm_bound(self, rows: Rows, extent: Floats) -> float:
        """A bound on every ‖q‖, by the triangle inequality, from the `extent` of the dense columns."""
        sizes, leading = column_norms(self.projection.matrix.hi.T), rows.leading
        dense = sizes[0] + np.abs(extent - self.projection.shift[1:leading]).max(axis=0) @ sizes[1:leading]
        return float(dense + (rows.sparse.greatest_product(sizes[leading:]) if rows.sparse else 0.0))

    def remainders(self, rows: Rows) -> Floats:
        """1 − h, as `leverage` gives it. A row is whitened only if `squares` would leave too few digits."""
        own = self.squares(rows) * (1.0 if rows.precision is None else rows.precision)
        remainder = 1 - own - (0.0 if rows.absorbed is None else rows.absorbed / rows.relative_sd[:, 0] ** 2)
        rough = np.flatnonzero(
            (self.condition**2 * own > _MOST_MAGNIFIED * remainder) | (remainder < NEAR_ONE)
        )
        for at, piece in rows.take(rough).pieces(self.rank):
            remainder[rough[at]] = self.leverage(piece, self(piece))[1]
        return np.asarray(remainder)

    def leverage(self, rows: Rows, whitened: Floats) -> tuple[Floats, Floats]:
        """h = w ‖q‖² for one copy of each row, and 1 − h, which is 0 if it is lost in rounding."""
        leverage = np.einsum("ij,ij->i", whitened, whitened)
        if rows.absorbed is not None:
            leverage += rows.absorbed
        if rows.precision is not None:
            leverage *= rows.precision
        remainder = 1 - leverage
        close = np.flatnonzero(remainder < NEAR_ONE)
        if close.size and rows.absorbed is not None:
            remainder[remainder < _ABSORBED_ROUNDING] = 0.0
        elif close.size:
            exact = self.projection(rows.take(close))
            weighted = exact if rows.precision is None else exact * rows.precision[close, None]
            precise = -((weighted * exact).T.sum() - 1.0).hi
            # The sums' error reaches h through the row's influence; past 1e8 the factor has been refined.
            amplification = self.norms @ np.abs(self.projection.matrix.hi @ exact.hi.T)
            amplification *= 1.0 if rows.precision is None else np.sqrt(rows.precision[close])
            floor = self.error * np.minimum(amplification, 1e8) ** 2 + 1e-30 * self.condition
            remainder[close] = np.where(np.abs(precise) > floor, precise, 0.0)
            leverage[close] = 1 - remainder[close]
        return leverage, remainder


def beside_effects(rows: Rows) -> Floats:
    """1 less each row's absorbed leverage. NaN if the effects alone fit the row, as no penalty changes."""
    if rows.absorbed is None:
        return np.ones(rows.size)
    left = 1 - rows.absorbed * (1.0 if rows.precision is None else rows.precision)
    return np.where(left > _ABSORBED_ROUNDING, left, np.nan)
