"""Errors that allow dependence between rows that lie near each other (Conley, 1999).

    meat = Σᵢⱼ sᵢ sⱼ' over the pairs within the cutoff,  with the correction n / df_resid

for the scores s, which are first summed at each place. Distances are along a sphere, so places are compared
by the chord between their unit vectors. The pairs are never listed. Going down a k-d tree, a place that is
within reach of a whole branch is added once for that branch, and one that is out of its reach is dropped.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from lsqkit import _kernel
from lsqkit.batch import Batch
from lsqkit.batch.keys import KeyIndex, Keys, combined_keys, key_columns, numbered
from lsqkit.covariance import robust
from lsqkit.covariance.clustered import FEW_CLUSTERS
from lsqkit.covariance.sandwich import Meat
from lsqkit.errors import OptionError
from lsqkit.model import Regression
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.levels import level_totals
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import each_in_parallel, one_blas_thread, runs
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions

_EARTH_KM = 6371.0
_LEAF, _PAIRS_AT_ONCE = 128, 1 << 16
# The scores add up to 0, so the meat vanishes as the cutoff comes to take in every pair.
_MOST_PAIRS = 0.9


@one_blas_thread()
def conley(regression: Regression, dataset: Dataset) -> Meat:
    influence = regression.influence
    row_options = dataset.encoder.row_options
    cutoff = regression.spec["cutoff"]
    points, sums = _places(dataset, influence)
    tree, chord = cKDTree(points, _LEAF), 2 * np.sin(min(cutoff / _EARTH_KM, np.pi) / 2)
    search = _Search(tree.indices, points[tree.indices], sums, chord, len(influence.unit))
    products, pairs, leverage = search.visit(tree.tree, np.arange(len(points)), np.zeros(sums.shape[1]))

    share = pairs / regression.n**2
    reach = f"cutoff={cutoff:g} takes in {share:.0%} of all pairs of rows"
    if share > _MOST_PAIRS:
        raise OptionError(
            f"{reach}, which leaves nothing to estimate the errors from. It is in km: give a smaller one."
        )
    correction, df = robust.scaling("hc1", regression.n, regression.df_resid, row_options)
    note = f"The cutoff takes in {share:.0%} of all pairs of rows, so Conley's errors may be too small."
    return Meat(
        products=(products + products.mT) / 2,
        correction=float(correction),
        df=float(df),
        label=f"Conley errors{row_options.origin('location')} (within {cutoff:g} km)",
        notes=(note,) if share > 1 / FEW_CLUSTERS + 1 / regression.n else (),
        groups=2 * len(sums),
        leverage=leverage,
    )


def _places(dataset: Dataset, influence: Influence) -> tuple[Floats, Floats]:
    """The unit vector of each place, and its sums: the scores, then the leverage and the count of rows."""
    index, sums = KeyIndex(), np.zeros((0, len(influence.unit) * influence.whiten.rank + 2))
    for places, parts in dataset.each(partial(_of_batch, influence, dataset.encoder.row_options), "Places"):
        codes = index.add(places)
        sums.resize((len(index), sums.shape[1]), refcheck=False)
        _kernel.add_by_code([(part, None) for part in parts], codes, None, sums)
    latitude, longitude = map(np.radians, key_columns(index.keys))
    across = np.cos(latitude)
    return np.column_stack([across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)]), sums


def _of_batch(
    influence: Influence, row_options: RowOptions, rows: Rows, batch: Batch
) -> tuple[Keys, list[Floats]]:
    codes, places = numbered(combined_keys(row_options.places(batch)))
    scores, leverages = influence.summed_scores(rows, codes, len(places))
    return places, [*scores, leverages, level_totals(rows.counts, codes, len(places))]


@dataclass(frozen=True)
class _Search:
    """The `points` are in the tree's order. The `sums` are too large to copy, so `order` has their rows."""

    order: Indices
    points: Floats
    sums: Floats
    chord: float
    outputs: int

    def visit(self, branch: Any, doubtful: Indices, total: Floats) -> tuple[Floats, float, float]:
        """A branch's part of the meat, its pairs of rows, and the greatest leverage near one of its places.

        `total` is of the places that reach the whole branch. The `doubtful` may reach a part of it.
        """
        own = slice(branch.start_idx, branch.end_idx)
        points = self.points[own]
        inside, doubtful = self._reaching(points, doubtful)
        for run in runs(len(inside), _PAIRS_AT_ONCE):
            total = total + self._sums_at(inside[run]).sum(axis=0)
        if branch.lesser is not None and len(points) * max(len(doubtful), _LEAF) > _PAIRS_AT_ONCE:
            visit = partial(self.visit, doubtful=doubtful, total=total)
            lesser, greater = each_in_parallel(visit, [branch.lesser, branch.greater])
            return lesser[0] + greater[0], lesser[1] + greater[1], max(lesser[2], greater[2])

        sums, near = self._sums_at(own), np.tile(total, (len(points), 1))
        for run in runs(len(doubtful), _PAIRS_AT_ONCE // len(points) + 1):
            pairs = cdist(points, self.points.take(doubtful[run], axis=0), "sqeuclidean")
            near += np.less_equal(pairs, self.chord**2, out=pairs) @ self._sums_at(doubtful[run])
        scores, near_scores = (
            each[:, :-2].reshape(len(points), self.outputs, -1).swapaxes(0, 1) for each in (sums, near)
        )
        return scores.mT @ near_scores, float(sums[:, -1] @ near[:, -1]), near[:, -2].max()

    def _reaching(self, points: Floats, others: Indices) -> tuple[Indices, Indices]:
        """The `others` that surely reach all the points, and the rest that may reach some."""
        centre = points.mean(axis=0, keepdims=True)
        radius = cdist(centre, points).max() + 1e-15
        distances = cdist(centre, self.points.take(others, axis=0))[0]
        inside = distances < self.chord - radius
        return others[inside], others[~inside & (distances <= self.chord + radius)]

    def _sums_at(self, places: Indices | slice) -> Floats:
        return self.sums.take(self.order[places], axis=0)
