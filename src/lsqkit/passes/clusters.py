"""Passes that add up the rows of each cluster. Only one total is held, however many batches there are."""

from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit import _kernel
from lsqkit.batch import Batch, LabelIndex, Labels
from lsqkit.batch.keys import (
    Codes,
    KeyIndex,
    Keys,
    combined_keys,
    example_rows,
    in_use,
    joint_codes,
    key_columns,
)
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions
from lsqkit.solvers.holdout import Rotation, Trials, cluster_errors, compressed


def cluster_scores(dataset: Dataset, influence: Influence) -> tuple[Floats, list[Codes]]:
    """(m, groups, r): the scores, summed over the rows that share all their clusters.

    With them come the groups' clusters, in each way of clustering. A group without rows has none.
    """
    indexes: list[LabelIndex] = []
    groups = KeyIndex()
    shape = len(influence.unit), influence.whiten.rank
    total = np.zeros((0, shape[0] * shape[1]))
    used = np.zeros(0, bool)
    task = partial(_scores, influence, dataset.encoder.row_options)
    for ways, sums, present in dataset.each(task, "Clusters"):
        indexes = indexes or [LabelIndex(labels.values) for labels in ways]
        found = [index.add(labels) for index, labels in zip(indexes, ways, strict=True)]
        codes = found[0] if len(ways) == 1 else groups.add(combined_keys(found))
        count = len(groups) or len(indexes[0])
        total.resize((count, total.shape[1]), refcheck=False)
        used.resize(count, refcheck=False)
        used[codes[present]] = True
        _kernel.add_by_code([(part, None) for part in sums], codes, None, total)
    scores = total.reshape(len(total), *shape).transpose(1, 0, 2)
    if len(indexes) == 1:
        return scores, [np.flatnonzero(used).astype(np.int32)]
    return scores, list(map(np.ascontiguousarray, key_columns(groups.keys)))


def _scores(
    influence: Influence, row_options: RowOptions, rows: Rows, batch: Batch
) -> tuple[list[Labels], Floats, Mask]:
    ways = row_options.labels("cluster", batch)
    if len(ways) == 1:
        codes, clusters = in_use(ways[0].codes, len(ways[0].values))
        ways = [replace(ways[0], codes=clusters)]
    else:
        codes = joint_codes([labels.codes for labels in ways])
        examples = example_rows(codes)
        ways = [labels[examples] for labels in ways]
    present = np.zeros(len(ways[0]), bool)
    present[codes] = True
    return ways, influence.summed_scores(rows, codes, len(present)), present


def held_out_errors(dataset: Dataset, rotation: Rotation, trials: Trials) -> Floats:
    """As `row_errors`, holding out whole clusters."""
    index = KeyIndex()
    held: list[tuple[Floats, Indices]] = []
    task = partial(_compressed, rotation, dataset.encoder.row_options)
    for keys, rows, groups in dataset.each(task, "Clusters"):
        held = [_joined([*held, (rows, index.add(keys)[groups].astype(np.intp))])]
    return cluster_errors(*held[0], trials)


def _compressed(
    rotation: Rotation, row_options: RowOptions, rows: Rows, batch: Batch
) -> tuple[Keys, Floats, Indices]:
    clusters = row_options.held_out(batch)
    pieces = rows.pieces(rotation.whiten.rank, 1 << 20)
    parts = [
        compressed(rotation.weighted_rows(piece), clusters.codes[at].astype(np.intp)) for at, piece in pieces
    ]
    return clusters.keys, *_joined(parts)


def _joined(parts: list[tuple[Floats, Indices]]) -> tuple[Floats, Indices]:
    rows, groups = zip(*parts, strict=True)
    return compressed(np.concatenate(rows), np.concatenate(groups))
