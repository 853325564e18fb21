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
    m, rank = len(influence.unit), influence.whiten.rank
    # Each place has its scores, then its leverage and its count of rows.
    index, sums = KeyIndex(), np.zeros((0, m * rank + 2))
    for places, parts in dataset.each(partial(_of_batch, influence, row_options), "Places"):
        codes = index.add(places)
        sums.resize((len(index), sums.shape[1]), refcheck=False)
        _kernel.add_by_code([(part, None) for part in parts], codes, None, sums)

    latitude, longitude = map(np.radians, key_columns(index.keys))
    points = np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    tree = cKDTree(points, _LEAF)
    points, sums = points[tree.indices], sums[tree.indices]
    search = _Search(points, sums, np.zeros_like(sums), 2 * np.sin(min(cutoff / _EARTH_KM, np.pi) / 2))
    search.visit(tree.tree, np.arange(len(points)), np.zeros(sums.shape[1]))

    share = sums[:, -1] @ search.near[:, -1] / regression.n**2
    reach = f"cutoff={cutoff:g} takes in {share:.0%} of all pairs of rows"
    if share > _MOST_PAIRS:
        raise OptionError(
            f"{reach}, which leaves nothing to estimate the errors from. It is in km: give a smaller one."
        )
    scores, near = (each[:, :-2].reshape(len(each), m, rank).swapaxes(0, 1) for each in (sums, search.near))
    products = scores.mT @ near
    correction, df = robust.scaling("hc1", regression.n, regression.df_resid, row_options)
    note = f"The cutoff takes in {share:.0%} of all pairs of rows, so Conley's errors may be too small."
    return Meat(
        products=(products + products.mT) / 2,
        correction=float(correction),
        df=float(df),
        label=f"Conley errors{row_options.origin('location')} (within {cutoff:g} km)",
        notes=(note,) if share > 1 / FEW_CLUSTERS + 1 / regression.n else (),
        groups=2 * len(sums),
        leverage=search.near[:, -2].max(),
    )


def _of_batch(
    influence: Influence, row_options: RowOptions, rows: Rows, batch: Batch
) -> tuple[Keys, list[Floats]]:
    codes, places = numbered(combined_keys(row_options.places(batch)))
    scores, leverages = influence.summed_scores(rows, codes, len(places))
    return places, [*scores, leverages, level_totals(rows.counts, codes, len(places))]


@dataclass(frozen=True)
class _Search:
    """Fills `near` with the total of the `sums` within the `chord` of each point, in the tree's order."""

    points: Floats
    sums: Floats
    near: Floats
    chord: float

    def visit(self, branch: Any, doubtful: Indices, total: Floats) -> None:
        """`total` is of the places that reach the whole branch. The `doubtful` may reach a part of it."""
        own = slice(branch.start_idx, branch.end_idx)
        points, others = self.points[own], self.points.take(doubtful, axis=0)
        centre = points.mean(axis=0, keepdims=True)
        radius, distances = cdist(centre, points).max() + 1e-15, cdist(centre, others)[0]
        inside = distances < self.chord - radius
        total = total + self.sums.take(doubtful[inside], axis=0).sum(axis=0)
        doubtful = doubtful[~inside & (distances <= self.chord + radius)]
        if branch.lesser is not None and len(points) * len(doubtful) > _PAIRS_AT_ONCE:
            each_in_parallel(
                partial(self.visit, doubtful=doubtful, total=total), [branch.lesser, branch.greater]
            )
            return
        for run in runs(len(doubtful), _PAIRS_AT_ONCE // len(points) + 1):
            some = doubtful[run]
            pairs = cdist(points, self.points.take(some, axis=0), "sqeuclidean")
            total = total + np.less_equal(pairs, self.chord**2, out=pairs) @ self.sums.take(some, axis=0)
        self.near[own] = total
