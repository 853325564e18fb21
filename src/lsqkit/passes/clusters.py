"""Passes that add up the rows of each cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Batch
from lsqkit.linalg.extended import Floats, Indices
from lsqkit.linalg.holdout import cluster_errors, compressed
from lsqkit.linalg.influence import Influence
from lsqkit.linalg.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder


@dataclass(frozen=True)
class Grouped:
    """Rows of numbers, each belonging to a named cluster. `shrink` reduces the rows of each cluster."""

    names: NDArray[Any]
    groups: Indices
    values: Floats
    shrink: Callable[[Floats, Indices], tuple[Floats, Indices]]

    def __add__(self, other: "Grouped") -> "Grouped":
        names, index = np.unique(np.concatenate([self.names, other.names]), return_inverse=True)
        groups = np.concatenate([index[self.groups], index[len(self.names) + other.groups]])
        values, groups = self.shrink(np.concatenate([self.values, other.values]), groups)
        return Grouped(names, groups, values, self.shrink)


def _summed(values: Floats, groups: Indices) -> tuple[Floats, Indices]:
    from scipy.sparse import csc_array

    present, index = np.unique(groups, return_inverse=True)
    return csc_array((np.ones(len(index)), index, np.arange(len(index) + 1))) @ values, present


def cluster_scores(dataset: Dataset, influence: Influence) -> Floats:
    """(clusters, m, r)"""
    shape = len(influence.unit), influence.whiten.rank
    task = partial(_grouped, dataset.encoder, influence.scores, _summed, shape[0] * shape[1])
    values = dataset.reduce(task, "Summing clusters").values
    return values.reshape(len(values), *shape)


def held_out_errors(dataset: Dataset, influence: Influence, shares: Floats, effects: Floats) -> Floats:
    """As `row_errors`, holding out whole clusters."""
    task = partial(_grouped, dataset.encoder, influence.weighted_rows, compressed, len(shares))
    grouped = dataset.reduce(task, "Summing clusters")
    return cluster_errors(grouped.values, grouped.groups, shares, effects)


def _grouped(
    encoder: Encoder,
    task: Callable[[Rows], Floats],
    shrink: Callable[[Floats, Indices], tuple[Floats, Indices]],
    width: int,
    batch: Batch,
) -> Grouped | None:
    sample = encoder.sample(batch)
    if not sample.batch.size:
        return None
    clusters = encoder.clusters(sample)
    used, groups = np.unique(clusters.codes, return_inverse=True)
    spelt = np.array([clusters.levels[code] for code in used], np.dtypes.StringDType())
    names, order = np.unique(spelt, return_inverse=True)
    groups = order[groups]
    parts = [shrink(task(piece), groups[at]) for at, piece in encoder.rows(sample).pieces(width, 1 << 20)]
    values, groups = shrink(
        np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    )
    return Grouped(names, groups, values, shrink)
