"""Exact held-out errors of a ridge, for any penalties at once, by rows or by whole clusters.

Leaving out the rows g turns their residuals r into (I − H_gg)⁻¹ r, for their block of the hat matrix H. For
one row that is r / (1 − h) (Allen, 1974). With the U of `spectrum.py`, and the share of each component that a
penalty removes, both parts are sums of terms that do not cancel:

    I − H = (I − H₀) + U diag(shares) U'        r = r₀ + U diag(shares) c

where H₀ and r₀ are those of the base penalty.
"""

from dataclasses import dataclass, replace

import numpy as np

from lsqkit.numerics.extended import Floats, Indices, column_norms
from lsqkit.numerics.factorization import NEAR_ONE, Factorization, Whitening
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Solution
from lsqkit.numerics.threads import each_in_parallel
from lsqkit.numerics.working_columns import Projection
from lsqkit.solvers.spectrum import Spectrum

_CELLS = 1 << 17
_FEWEST_TRIALS_AT_ONCE = 256
# Residuals this large beside the predictions, of a design this well conditioned, keep about 10 digits.
_MILD_CANCELLING, _MILD_CONDITION = 1e-3, 1e4


@dataclass(frozen=True)
class Trials:
    """Trial t is of the output `outputs[t]`, with the column `penalties[t]` of `shares`."""

    shares: Floats
    effects: Floats
    penalties: Indices
    outputs: Indices

    @staticmethod
    def of(spectrum: Spectrum, ridges: Floats, outputs: Indices) -> "Trials":
        """Of each output at the penalty beside it."""
        distinct, penalties = np.unique(ridges, return_inverse=True)
        return Trials(spectrum.further_shares(distinct), spectrum.penalised_effects, penalties, outputs)


@dataclass(frozen=True)
class Components:
    """Rows in a spectrum's terms, one copy of each, times the root of its precision.

    `left` (n, r) are their rows of U. At the base penalty, `residuals` (n, m) are their residuals and
    `remainder` (n,) is 1 − h.
    """

    left: Floats
    residuals: Floats
    remainder: Floats
    counts: Floats | None

    @staticmethod
    def of_square(left: Floats, residuals: Floats, rows: Rows) -> "Components":
        """Where U has as many columns as rows, and each of its rows stands for all that row's copies."""
        copies = np.ones(rows.size) if rows.counts is None else rows.counts
        remainder = 1 - 1 / copies
        if rows.absorbed is not None:
            remainder -= rows.absorbed * (1.0 if rows.precision is None else rows.precision)
        scaled = left if rows.counts is None else left / np.sqrt(copies)[:, None]
        return Components(scaled, residuals, remainder, rows.counts)


@dataclass(frozen=True)
class Rotation:
    """From rows to their components. Only `unrotated` is orthonormal enough to tell a leverage from 1.

    U @ `effects` gives the predictions in `unit`s. It is None if float64 would leave too few digits.
    """

    whiten: Whitening
    unrotated: Whitening
    predict: Projection
    unit: Floats
    effects: Floats | None

    @staticmethod
    def of(
        factorization: Factorization, solution: Solution, spectrum: Spectrum, whiten: Whitening
    ) -> "Rotation":
        """From the fit at the base penalty."""
        mild = (solution.residuals.norm > _MILD_CANCELLING * column_norms(spectrum.effects)).all()
        effects = (
            spectrum.effects / spectrum.unit if mild and factorization.condition < _MILD_CONDITION else None
        )
        return Rotation(whiten, factorization.whitening, solution.predict, spectrum.unit, effects)

    def _residuals(self, rows: Rows) -> Floats:
        return np.asarray((rows.observed - self.predict(rows)).hi / self.unit)

    def components(self, rows: Rows, outputs: Indices) -> Components:
        """For some outputs. Rows of leverage near 1 need extended precision, as their residuals vanish."""
        left = self.whiten(rows)
        if self.effects is None:
            residuals = self._residuals(rows)[:, outputs]
        else:
            residuals = (self.effects.T[outputs] @ -left.T).T
            residuals += rows.observed.hi[:, outputs] / self.unit[outputs]
        remainder = self.unrotated.leverage(rows, left)[1]
        if (close := np.flatnonzero(remainder < NEAR_ONE)).size:
            left[close] = self.whiten.projection(rows.take(close)).hi
            residuals[close] = self._residuals(rows.take(close))[:, outputs]
        if rows.precision is not None:
            left, residuals = (part * np.sqrt(rows.precision)[:, None] for part in (left, residuals))
        return Components(left, residuals, remainder, rows.counts)

    def weighted_rows(self, rows: Rows) -> Floats:
        """As `cluster_errors` takes them."""
        both = np.hstack([self.whiten(rows), self._residuals(rows)])
        return both if rows.weights is None else both * np.sqrt(rows.weights)[:, None]

    def errors(self, trials: Trials, rows: Rows) -> Floats:
        """The `row_errors` of a batch."""
        outputs, places = np.unique(trials.outputs, return_inverse=True)
        own = replace(trials, effects=np.asfortranarray(trials.effects[:, outputs]), outputs=places)
        width = max(self.whiten.rank, min(len(places), _FEWEST_TRIALS_AT_ONCE))
        pieces = [piece for _, piece in rows.pieces(width)]
        products = pieces[0].size * self.whiten.rank * (self.whiten.rank + len(places)) // 8
        parts = each_in_parallel(
            lambda piece: row_errors(self.components(piece, outputs), own), pieces, products
        )
        return np.asarray(np.sum(parts, axis=0))


def row_errors(rows: Components, trials: Trials) -> Floats:
    """For each trial, Σ e² for the leave-one-out errors e = r / (1 − h). NaN if a row has no such error."""
    sums, squares = np.empty(len(trials.outputs)), rows.left**2
    residuals, step = (
        np.ascontiguousarray(rows.residuals.T),
        max(_CELLS // len(squares), _FEWEST_TRIALS_AT_ONCE),
    )
    order = np.argsort(trials.penalties, kind="stable")
    for some in np.array_split(order, -(-len(order) // step)):
        penalties, which = np.unique(trials.penalties[some], return_inverse=True)
        shares, outputs = trials.shares.T[penalties], trials.outputs[some]
        remainder = shares @ squares.T + rows.remainder
        if not remainder.min() > 0:
            remainder[remainder <= 0] = np.nan
        errors = (trials.effects.T[outputs] * shares[which]) @ rows.left.T
        errors += residuals if len(residuals) == 1 else residuals[outputs]
        errors /= remainder if len(remainder) == len(errors) else remainder[which]
        sums[some] = np.vecdot(errors, errors if rows.counts is None else errors * rows.counts)
    return sums


def _by_size(groups: Indices) -> list[Indices]:
    """The rows of each group, as one (groups, size) array for each size."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes[sizes > 0])]


def compressed(rows: Floats, groups: Indices) -> tuple[Floats, Indices]:
    """Replace each group that has more rows than columns by its QR factor, which has the same products."""
    parts, labels, width = [], [], rows.shape[1]
    for members in _by_size(groups):
        block = (
            np.asarray(np.linalg.qr(rows[members], mode="r")) if members.shape[1] > width else rows[members]
        )
        parts.append(block.reshape(-1, width))
        labels.append(np.repeat(groups[members[:, 0]], block.shape[1]))
    return np.concatenate(parts), np.concatenate(labels)


def cluster_errors(rows: Floats, groups: Indices, trials: Trials) -> Floats:
    """As `row_errors`, holding out each group in turn: e = (I − H)⁻¹ r on the group's block of H.

    `rows` is [U, unpenalised residuals], times the roots of the whole weights.
    """
    shares, effects, rank = trials.shares, trials.effects, len(trials.shares)
    sums = np.zeros((shares.shape[1], effects.shape[1]))
    for members in _by_size(groups):
        size = members.shape[1]
        for chunk in np.array_split(members, -(-members.size * rows.shape[1] // (8 * _CELLS))):
            left, residuals = rows[chunk, :rank], rows[chunk, rank:]
            # Directions that a group alone determines have an eigenvalue of exactly 0, not of 1e-16.
            values, vectors = np.linalg.eigh(np.eye(size) - left @ left.mT)
            seen = values > 1e-12
            left, residuals = vectors.mT @ left, vectors.mT @ residuals * seen[..., None]
            for k, share in enumerate(shares.T):
                system = (left * share) @ left.mT + np.eye(size) * (values * seen)[:, None]
                try:
                    errors = np.linalg.solve(system, residuals + left @ (share[:, None] * effects))
                except np.linalg.LinAlgError:
                    errors = np.full_like(residuals, np.nan)
                sums[k] += (errors**2).sum(axis=(0, 1))
    return np.asarray(sums[trials.penalties, trials.outputs])
