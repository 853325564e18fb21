"""Tell true aliasing from columns that only look alike in norm.

The sums allow each column the rounding of its largest rows. A few rows that dwarf the rest, by size or
by weight, can so hide what all the others show.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit.design.protocol import FLOAT32_ROUNDING
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Layout, working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_counts import RowCounts
from lsqkit.solvers.problem import Problem, data_error

_SAMPLE_ROWS = 500
# Past the median, so that a column of which half is rounded zeros is typified by the other half.
_TYPICAL = 0.6
# A column or a weight this far above the typical can hide a difference.
_OUTSIZED = 30.0
_MARGIN = 4.0
# Whole numbers whose rounding would be above this are large enough to be taken as exact.
_COARSE = 1e-3


def _magnitudes(rows: Rows, positions: Indices) -> Floats:
    """(n, k): the sizes of the values at some positions, none of them the intercept's."""
    dense = [column for part in rows.dense for column in np.atleast_2d(part.hi.T)]
    sizes = np.empty((len(positions), rows.size))
    is_dense = positions < rows.leading
    for k in np.flatnonzero(is_dense):
        sizes[k] = dense[positions[k] - 1]
    if rows.sparse is not None:
        sizes[~is_dense] = rows.sparse.rounded()[:, positions[~is_dense] - rows.leading].toarray().T
    return np.abs(sizes.T)


@dataclass(frozen=True)
class Survey:
    """The sizes of some columns' values, and of the rows' weights.

    `sampled` has four rows, estimated from a sample: the non-zeros, those times log₂ of a typical one, the
    values that are not whole, and the integers that float64 cannot hold. `smallest` is the least non-zero
    size, where a column is dense.
    """

    sampled: Floats
    smallest: Floats
    lightest: float
    heaviest: float
    weight: float

    @staticmethod
    def of(positions: Indices, rows: Rows) -> "Survey":
        sample = rows.take(slice(None, None, rows.size // _SAMPLE_ROWS + 1))
        sizes, is_dense = _magnitudes(sample, positions), positions < rows.leading
        count = np.count_nonzero(sizes, axis=0)
        place = len(sizes) - np.ceil((1 - _TYPICAL) * count).astype(int).clip(1)
        logs = count * np.log2(np.where(count, np.sort(sizes, axis=0)[place, np.arange(len(positions))], 1.0))
        sampled = np.array([count, logs, (sizes % 1 > 0).sum(axis=0), 0 * count])
        lows = (column.low for column in replace(sample, sparse=None).columns(positions[is_dense]))
        sampled[3, is_dense] = [np.count_nonzero(low) * (not (low % 1).any()) for low in lows]

        smallest = np.full(len(positions), np.inf)
        dense = _magnitudes(replace(rows, sparse=None), positions[is_dense])
        smallest[is_dense] = dense.min(axis=0, where=dense > 0, initial=np.inf)
        weights = np.ones(rows.size) if rows.weights is None else rows.weights
        return Survey(
            sampled * (rows.size / len(sizes)), smallest, weights.min(), weights.max(), weights.sum()
        )

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.sampled + other.sampled,
            np.minimum(self.smallest, other.smallest),
            min(self.lightest, other.lightest),
            max(self.heaviest, other.heaviest),
            self.weight + other.weight,
        )

    @property
    def typical(self) -> Floats:
        count, logs = self.sampled[:2]
        return np.where(count > 0, np.exp2(logs / count.clip(1)), np.inf)

    def may_hide(self, norms: Floats) -> Mask:
        """For columns with these norms, whether a few heavy or large rows might hide the others."""
        uneven = self.heaviest > _OUTSIZED**2 * self.lightest
        return np.asarray(uneven | (norms / np.sqrt(self.weight) > _OUTSIZED * self.typical))

    def closer_rounding(self, rounding: Floats, constant: Mask) -> Floats:
        """Large whole numbers have no rounding. A constant is stored as one value, so it may vary less."""
        typical, whole = self.typical, self.sampled[2] == 0
        exact_below = np.where(constant | (self.sampled[3] > 0), 2.0**64, 2.0**53)
        exact_below[rounding == FLOAT32_ROUNDING] = 2.0**24
        exact = whole & (typical < exact_below) & (rounding * typical.clip(max=2.0**64) > _COARSE)
        return np.where(exact, 0.0, np.where(constant, rounding / 2, rounding))


def balancing(positions: Indices, typical: Floats, rows: Rows) -> Floats:
    """Weights that bring outsized rows down to the typical size."""
    size = np.empty(rows.size)
    for at, piece in rows.pieces(len(positions)):
        size[at] = (_magnitudes(piece, positions) / typical).max(axis=1, initial=1.0)
    return np.asarray(size.clip(max=1e150) ** -2.0)


def _balanced(positions: Indices, typical: Floats, rows: Rows) -> Moments:
    weights = balancing(positions, typical, rows)
    return accumulate(replace(rows, precision=weights, counts=None), output_products=False)[0]


def _sound_columns(balanced: Moments, layout: Layout, kept: Mask) -> Mask:
    """The columns that are plainly independent of the earlier ones in the balanced rows."""
    moments, working_columns = working_moments(balanced, layout)
    cholesky = factorize(moments, data_error(moments, working_columns))
    distance = np.zeros(len(kept))
    distance[cholesky.kept] = cholesky.root.hi[:, cholesky.kept].diagonal()
    # Past a column that only these rows lose, the comparison is with a smaller span, and proves nothing.
    lost = kept & ~cholesky.kept & (moments.norms[: len(kept)] > 0)
    return np.asarray((distance > _MARGIN * cholesky.tolerance) & ~np.logical_or.accumulate(lost))


def rechecked(
    problem: Problem, factorization: Factorization, row_counts: RowCounts, dataset: Dataset
) -> Problem | None:
    """The problem to solve instead, if the rows show that some of the aliasing may not be real.

    Independence on some rows is independence on all, so the dataset need not hold them all.
    """
    layout = problem.working_columns.layout
    kept = factorization.cholesky.kept
    norms = factorization.norms
    uneven = row_counts.heaviest * row_counts.n > _OUTSIZED**2 * row_counts.lightest * row_counts.read
    if kept.all() or not (uneven or norms[~kept].any()):
        return None
    # Absorbing spreads a row's rounding over its level, so the balanced rows must be absorbed afresh.
    if dataset.encoder.absorbed_rank:
        sound = dataset.sound_columns()[layout.positions - 1] if dataset.sound_columns else kept
        return replace(problem, keep=sound) if (sound & ~kept).any() else None
    related = (factorization.relations.hi != 0) & (layout.positions > 0)[:, None]
    # A column that comes back must not be lost again in the rounding of another that is far from 0.
    is_far = layout.rounding * np.abs(problem.working_columns.shift[layout.positions]) > _COARSE
    columns = np.flatnonzero(related.any(axis=1) | is_far)
    positions = layout.positions[columns]
    survey = dataset.total(partial(Survey.of, positions), "Checking the rank")

    constant = related[columns][:, related.sum(axis=0) == 1].any(axis=1)
    rounding = layout.rounding.copy()
    rounding[columns] = survey.closer_rounding(rounding[columns], constant)
    closer = replace(layout, rounding=rounding)

    sound = np.zeros_like(kept)
    if uneven or survey.may_hide(norms[columns]).any():
        balanced = dataset.total(partial(_balanced, positions, survey.typical), "Checking the rank")
        sound = _sound_columns(balanced, closer, kept)
    doubted = (sound & ~kept) | (rounding < layout.rounding)
    if not doubted.any():
        return None
    # A column after the first restored one may depend on it, so only the check can vouch for it.
    keep = sound | (kept & ~np.logical_or.accumulate(doubted))
    return replace(
        problem,
        working_columns=replace(problem.working_columns, layout=closer),
        keep=keep if problem.keep is None else keep | problem.keep,
    )
