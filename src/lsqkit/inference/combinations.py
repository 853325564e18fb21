"""Linear combinations of the coefficients, with their errors.

Means, contrasts and slopes are such combinations. By its Jacobian, so is any smooth function.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lsqkit.model import Sandwich, Unbiased
from lsqkit.model.covariance import LEAST_SHARE
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask, column_norms

# How far a combination may miss an aliasing relation, relative to the terms that cancel in it.
_SLACK = 1e-11
# A variance this small beside the two that it is the difference of has lost too many digits.
_CANCELLED = 1e-3
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Combinations:
    """k combinations: their (k, m) `values`, and their (k, r) `directions` among the effects.

    Adding an aliasing relation to the coefficients changes no fitted value. `shifts` (k, aliased) is what
    it does to each combination, and `slack` is how much of that may be rounding.
    """

    model: Unbiased
    values: Extended
    directions: Extended
    shifts: Extended
    slack: Floats

    @staticmethod
    def of(model: Unbiased, weights: Extended) -> "Combinations":
        """weights @ β"""
        factorization = model.factorization
        relations = model.factorization.user_relations
        # The kernel skips the zeros of its second factor, and a level's mean involves only a few terms.
        directions = (factorization.sensitivity.T @ weights.T).T
        # A combination of the training rows misses a relation by no more than they do.
        tolerance = factorization.cholesky.tolerance[~factorization.cholesky.kept]
        slack = 4 * np.outer(column_norms(directions.hi.T), tolerance)
        slack += _SLACK * np.abs(weights.hi) @ np.abs(relations.hi)
        values = weights @ coefficients(model)
        return Combinations(model, values, directions, shifts=weights @ relations, slack=slack)

    @property
    def determined(self) -> Mask:
        """(k,): whether every solution that fits equally well gives the same value."""
        return np.asarray((np.abs(self.shifts.hi) <= self.slack).all(axis=1))

    @property
    def df(self) -> Floats:
        return self.model.covariance.df_along(self.directions)

    def estimates(self) -> tuple[Floats, Floats]:
        """(k, m) each: the values and their standard errors, with NaN for what is not determined."""
        known = self.determined[:, None]
        errors = self.model.covariance.std_error(self.directions)
        return np.where(known, self.values.hi, np.nan), np.where(known, errors, np.nan)

    def differences(self, first: Indices, second: Indices) -> "Combinations":
        values, directions, shifts = (
            part[first] - part[second] for part in (self.values, self.directions, self.shifts)
        )
        slack = self.slack[first] + self.slack[second]
        return Combinations(self.model, values, directions, shifts=shifts, slack=slack)

    def df_of_pairs(self, first: Indices, second: Indices) -> Floats:
        """The `df` of these differences, without holding them all."""
        if not self.model.df_differ:
            return np.broadcast_to(self.model.df_limits, (len(first), len(self.model.outputs)))
        return np.vstack(
            [self.differences(first[at], second[at]).df for at in self._runs(np.arange(len(first)))]
        )

    def _runs(self, places: Indices) -> list[Indices]:
        step = _CELLS_AT_ONCE // len(self.model.columns.names) + 1
        return np.split(places, range(step, len(places), step))

    def pairs(self, members: Indices) -> tuple[Floats, Floats]:
        """The `estimates` of the differences between members, in the order 1 − 2, 1 − 3, 2 − 3.

        Their covariance gives most of the errors at once. Where that cancels, the pair is worked out alone.
        """
        first, second = np.triu_indices(len(members), 1)
        # What the members share is taken off first, by measuring each from the best known of them.
        anchor = members[column_norms(self.directions.hi[members].T).argmin()]
        relative = self.differences(members, np.full_like(members, anchor))
        values = (relative.values[first] - relative.values[second]).hi
        errors = np.empty_like(values)
        blind = self.model.covariance.blind(relative.directions).any(axis=1) | (members == anchor)
        determined = relative.determined[first] & relative.determined[second]
        doubtful = ~determined | blind[first] & blind[second]
        for output in range(values.shape[1]):
            loadings = self.model.covariance.loadings(relative.directions, output)
            unit = np.abs(loadings).max(initial=0) or 1.0
            loadings = loadings / unit
            variances, cancelled = _of_differences(loadings @ loadings.T, first, second)
            doubtful |= cancelled
            errors[:, output] = np.sqrt(np.maximum(variances, 0.0)) * unit

        covariance = self.model.covariance
        if isinstance(covariance, Sandwich) and covariance.expected is not None:
            directions = relative.directions.hi / (np.abs(relative.directions.hi).max() or 1.0)
            shown = _of_differences(directions @ covariance.expected @ directions.T, first, second)[0]
            true, unsure = _of_differences(directions @ directions.T, first, second)
            errors[shown < LEAST_SHARE * true] = np.nan
            doubtful = unsure | ~determined | doubtful & (shown >= LEAST_SHARE * true)

        for at in self._runs(np.flatnonzero(doubtful)):
            values[at], errors[at] = relative.differences(first[at], second[at]).estimates()
        return values, errors


def _of_differences(covariance: Floats, first: Indices, second: Indices) -> tuple[Floats, Mask]:
    """The variances of the differences between pairs, and which of those variances have lost digits."""
    apart = covariance.diagonal()[first] + covariance.diagonal()[second]
    variances = apart - 2 * covariance[first, second]
    return variances, variances < _CANCELLED * apart


def coefficients(model: Unbiased) -> Extended:
    """(p, m), with their low parts, since a combination may cancel. An aliased term has 0."""
    return model.factorization.resolve_aliasing(model.solution.working)[1]


def involves_aliased(model: Unbiased, columns: Sequence[int] | Mask) -> bool:
    """If not, a statement about these coefficients is about the fit without its aliased terms, as printed."""
    kept = model.factorization.cholesky.kept.copy()
    kept[list(model.baseless)] = False
    return "aliased" in model.spec or not kept[columns].all()
