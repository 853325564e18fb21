"""A ridge's errors when whole clusters are held out. Each cluster is compressed as its rows arrive."""

from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.batch.keys import KeyIndex, Keys
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions
from lsqkit.solvers.holdout import Rotation, Trials, cluster_errors, compressed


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
