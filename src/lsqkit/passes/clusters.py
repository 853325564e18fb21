"""Passes that add up the rows of each cluster. Only one total is held, however many batches there are."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from lsqkit import _kernel
from lsqkit.batch import Batch, Labels
from lsqkit.keys import KeyIndex, Keys
from lsqkit.linalg.extended import Floats, Indices
from lsqkit.linalg.holdout import cluster_errors, compressed
from lsqkit.linalg.influence import Influence
from lsqkit.linalg.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder

T = TypeVar("T")


def cluster_scores(dataset: Dataset, influence: Influence) -> Floats:
    """(clusters, m, r): the scores, summed over each cluster."""
    index, shape = KeyIndex(), (len(influence.unit), influence.whiten.rank)
    total = np.zeros((0, shape[0] * shape[1]))
    for keys, sums in _each(dataset, partial(_scores, influence)):
        codes = index.add(keys)
        total.resize((len(index), total.shape[1]), refcheck=False)
        _kernel.add_by_code([(part, None) for part in sums], codes, None, total)
    return total.reshape(len(index), *shape)


def _scores(influence: Influence, rows: Rows, clusters: Labels) -> tuple[Keys, Floats]:
    return clusters.keys, influence.summed_scores(rows, clusters.codes, len(clusters.keys))


def held_out_errors(dataset: Dataset, influence: Influence, shares: Floats, effects: Floats) -> Floats:
    """As `row_errors`, holding out whole clusters."""
    index = KeyIndex()
    held: list[tuple[Floats, Indices]] = []
    for keys, rows, groups in _each(dataset, partial(_compressed, influence)):
        held = [_joined([*held, (rows, index.add(keys)[groups].astype(np.intp))])]
    return cluster_errors(*held[0], shares, effects)


def _compressed(influence: Influence, rows: Rows, clusters: Labels) -> tuple[Keys, Floats, Indices]:
    pieces = rows.pieces(influence.whiten.rank, 1 << 20)
    parts = [
        compressed(influence.weighted_rows(piece), clusters.codes[at].astype(np.intp)) for at, piece in pieces
    ]
    return clusters.keys, *_joined(parts)


def _joined(parts: list[tuple[Floats, Indices]]) -> tuple[Floats, Indices]:
    rows, groups = zip(*parts, strict=True)
    return compressed(np.concatenate(rows), np.concatenate(groups))


def _each(dataset: Dataset, task: Callable[[Rows, Labels], T]) -> Iterator[T]:
    results = dataset.passes.map(partial(_apply, dataset.encoder, task), "Summing clusters")
    return (result for result in results if result is not None)


def _apply(encoder: Encoder, task: Callable[[Rows, Labels], T], batch: Batch) -> T | None:
    sample = encoder.sample(batch)
    return task(encoder.rows(sample), encoder.clusters(sample).compact()) if sample.batch.size else None
