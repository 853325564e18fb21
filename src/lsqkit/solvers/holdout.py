"""Exact held-out errors of a ridge, for any penalties at once, by rows or by whole clusters.

Leaving out the rows g turns their residuals r into (I − H_gg)⁻¹ r, for their block of the hat matrix H. For
one row that is r / (1 − h) (Allen, 1974). With the U of `spectrum.py`, and the share of each component that a
penalty removes, both parts are sums of terms that do not cancel:

    I − H = (I − H₀) + U diag(shares) U'        r = r₀ + U diag(shares) c

where H₀ and r₀ are those of the base penalty.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lsqkit.numerics.extended import ROUNDING, Floats, Indices
from lsqkit.numerics.factorization import NEAR_ONE, Whitening, beside_effects
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.levels import by_size
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import each_in_parallel, runs
from lsqkit.solvers.choice import decomposes_cluster
from lsqkit.solvers.spectrum import GRADED, Spectrum

_CELLS_AT_ONCE = 1 << 20
# So many combinations of the components go into one matrix product.
_PRODUCTS_AT_ONCE = 1024
# Predictions from a few combinations of the components may be off by this share of the outputs.
_TRUNCATED = 1e-12
# Squared errors under this share of the outputs' squares would then lack digits.
_RESOLVED = 1e-8


@dataclass(frozen=True)
class Trials:
    """Some `outputs` at some penalties. The spectrum has only their effects, each over its `unit`."""

    spectrum: Spectrum
    ridges: Floats
    outputs: Indices

    @staticmethod
    def of(spectrum: Spectrum, ridges: Floats, outputs: Indices) -> "Trials":
        """The spectrum loses its `combine`, which is large, and could not be sent to a worker."""
        effects = np.asfortranarray(spectrum.penalised_effects[:, outputs])
        return Trials(replace(spectrum, effects=effects, combine=np.asarray), ridges, outputs)

    @cached_property
    def shares(self) -> Floats:
        return self.spectrum.further_shares(self.ridges)

    @cached_property
    def factored_shares(self) -> tuple[Floats, Floats]:
        """Two matrices whose product is `shares`. A row of leverage 1 needs the digits of the least share."""
        shares = self.shares[np.isfinite(self.spectrum.values)]
        peaks = shares.max(axis=0, initial=0.0)
        if not (shares.min(axis=0, initial=1.0) > peaks / GRADED**2).all() or not peaks.all():
            return self.shares, np.eye(len(peaks))
        basis, mix = _low_rank(self.shares / peaks, 100 * ROUNDING * len(shares) ** 0.5)
        return basis, mix * peaks

    @property
    def effects(self) -> Floats:
        return self.spectrum.effects


def _low_rank(matrix: Floats, error: float) -> tuple[Floats, Floats]:
    """Shares are smooth in the penalty, so a few columns span them all, and cost less than one for each."""
    basis, values, mix = np.linalg.svd(matrix, full_matrices=False)
    return (basis * values)[:, values > error], mix[values > error]


def _along(basis: Floats, effects: Floats, loadings: Floats) -> Floats:
    """(outputs, q, rows): loadings @ diag(b) @ effects for each of the q columns b of the basis."""
    amounts = np.multiply(effects.T[:, None], basis.T, order="C")
    return (amounts.reshape(-1, len(basis)) @ loadings.T).reshape(*amounts.shape[:2], len(loadings))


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
        remainder = beside_effects(rows) - 1 / copies
        scaled = left if rows.counts is None else left / np.sqrt(copies)[:, None]
        return Components(scaled, residuals, remainder, rows.counts)


@dataclass(frozen=True, kw_only=True)
class Rotation(Influence):
    """The fit at the base penalty, whose `whiten` gives the rows of U.

    Only the `unrotated` whitening is orthonormal enough to tell a leverage from 1.
    """

    unrotated: Whitening

    def components(self, rows: Rows) -> Components:
        """Rows of leverage near 1 need U in extended precision, as their residuals vanish."""
        left, residuals = self.measured(rows)
        remainder = self.unrotated.leverage(rows, left)[1]
        if (close := np.flatnonzero(remainder < NEAR_ONE)).size:
            left[close] = self.whiten.projection(rows.take(close)).hi
        if rows.precision is not None:
            left, residuals = left / rows.relative_sd, residuals / rows.relative_sd
        remainder[np.isnan(beside_effects(rows))] = np.nan
        return Components(left, residuals, remainder, rows.counts)

    def errors(self, trials: Trials, rows: Rows) -> Floats:
        """The `row_errors` of a batch."""
        rank, count, outputs = self.whiten.rank, len(trials.ridges), trials.outputs
        predict = replace(self.predict, matrix=self.predict.matrix[:, outputs])
        chosen = replace(self, predict=predict, unit=self.unit[outputs])

        def of(piece: Rows) -> Floats:
            return row_errors(chosen.components(replace(piece, outputs=piece.observed[:, outputs])), trials)

        pieces = [piece for _, piece in rows.pieces(max(rank, count))]
        products = pieces[0].size * rank * (rank + count * len(outputs)) // 8
        return np.asarray(np.sum(each_in_parallel(of, pieces, products), axis=0))


def row_errors(rows: Components, trials: Trials) -> Floats:
    """(penalties, outputs): Σ e² for the leave-one-out errors e = r / (1 − h). NaN if a row has none."""
    remainder = trials.shares.T @ (rows.left**2).T + rows.remainder
    roots = 1.0 if rows.counts is None else np.sqrt(rows.counts)
    factors = roots / np.where(remainder > 0, remainder, np.nan)
    (basis, mix), sums = trials.factored_shares, np.empty((len(trials.outputs), len(remainder)))
    for some in runs(len(sums), _PRODUCTS_AT_ONCE // (len(mix) + 1) + 1):
        for output, change in enumerate(_along(basis, trials.effects[:, some], rows.left), some.start):
            errors = mix.T @ change
            errors += rows.residuals[:, output]
            errors *= factors
            sums[output] = np.vecdot(errors, errors)
    return sums.T


def compressed(rows: Floats, groups: Indices) -> tuple[Floats, Indices]:
    """Replace each group that has more rows than columns by its QR factor, which has the same products."""
    parts, labels, width = [], [], rows.shape[1]
    for members in by_size(groups):
        block = rows[members]
        if members.shape[1] > width:
            block = np.asarray(np.linalg.qr(block, mode="r"))
        parts.append(block.reshape(-1, width))
        labels.append(np.repeat(groups[members[:, 0]], block.shape[1]))
    return np.concatenate(parts), np.concatenate(labels)


def cluster_errors(rows: Floats, groups: Indices, trials: Trials) -> Floats:
    """As `row_errors`, holding out each group. `rows` is [U, r₀], times the roots of the whole weights."""
    rank = len(trials.effects)
    rows = rows[:, np.r_[:rank, rank + trials.outputs]]
    sums = np.zeros((len(trials.ridges), trials.effects.shape[1]))
    for members in by_size(groups):
        size = members.shape[1]
        if decomposes_cluster(size, rank, len(trials.ridges)):
            found = each_in_parallel(lambda own: _by_spectrum(rows[own], trials), list(members))
            sums += sum(each for each in found if each is not None)
            members = members[[each is None for each in found]]
        for some in runs(len(members), _CELLS_AT_ONCE // (size * rows.shape[1]) + 1):
            sums += _by_solving(rows[members[some]], trials)
    return sums


def _by_solving(groups: Floats, trials: Trials) -> Floats:
    """(penalties, m), summed over a stack of groups of one size."""
    shares, effects, identity = trials.shares, trials.effects, np.eye(groups.shape[1])
    left, residuals = np.split(groups, [len(shares)], axis=2)
    # Directions that a group alone determines have an eigenvalue of exactly 0, not of 1e-16.
    values, vectors = np.linalg.eigh(identity - left @ left.mT)
    seen = values > 1e-12
    left, residuals = vectors.mT @ left, vectors.mT @ residuals * seen[..., None]
    sums = np.full((shares.shape[1], effects.shape[1]), np.nan)
    for k, share in enumerate(shares.T):
        system = (left * share) @ left.mT + identity * (values * seen)[:, None]
        with suppress(np.linalg.LinAlgError):
            errors = np.linalg.solve(system, residuals + left @ (share[:, None] * effects))
            sums[k] = (errors**2).sum(axis=(0, 1))
    return sums


def _by_spectrum(group: Floats, trials: Trials) -> Floats | None:
    """(penalties, m) for one group, or None if float64 would leave its errors too few digits."""
    left, residuals = np.split(group, [len(trials.effects)], axis=1)
    if (training := trials.spectrum.without(left.T @ left, left.T @ residuals)) is None:
        return None
    observed, loadings = residuals + left @ trials.effects, left @ training.combine(np.eye(left.shape[1]))
    sums = squared_errors(observed, loadings, training, trials.ridges)
    return sums if (sums >= _RESOLVED * np.vecdot(observed.T, observed.T)).all() else None


def squared_errors(observed: Floats, loadings: Floats, spectrum: Spectrum, ridges: Floats) -> Floats:
    """(penalties, m): Σ (observed − predicted)², where `loadings` is the rows @ `combine`."""
    gains = spectrum.gains(ridges)
    # In these units a gain is the share of its component that the fit keeps.
    units = np.where(np.isinf(spectrum.values), 1.0, spectrum.values**2 + ridges.min())[:, None]
    kept = gains * units
    # Errors are measured from those of the middle penalty, so that a good fit's squares do not cancel.
    middle = kept[:, [len(ridges) // 2]]
    basis, mix = _low_rank(kept - middle, _TRUNCATED)
    basis = np.hstack([middle, basis]) / np.where(units > 0, units, np.inf)
    mix = np.vstack([np.ones(len(ridges)), mix])

    sums = np.empty((len(ridges), observed.shape[1]))
    for some in runs(sums.shape[1], _PRODUCTS_AT_ONCE // len(mix) + 1):
        parts = _along(basis, spectrum.effects[:, some], loadings)
        parts[:, 0] -= observed.T[some]
        sums[:, some] = np.sum(parts @ parts.mT @ mix * mix, axis=1).T
    return sums
