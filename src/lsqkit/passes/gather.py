"""Collect the rows themselves, when there are fewer of them than columns."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from lsqkit import limits
from lsqkit.design.levels import united
from lsqkit.linalg.extended import Indices
from lsqkit.linalg.rows import Rows
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import check_width, settled


@dataclass(frozen=True)
class Gathered:
    encoder: Encoder
    row_counts: RowCounts
    parts: list[Rows]
    clusters: Indices | None


def gather(encoder: Encoder, passes: Passes) -> Gathered | None:
    """None as soon as the rows are seen to outnumber the columns, which is usually in the first batch."""
    design, checked = encoder.design, replace(encoder, trusting=False)
    samples: list[Sample] = []
    counted_parts, levels, size = [], None, 0
    for partition in passes.scan.partitions():
        batch = partition.read()
        sample = checked.sample(batch)
        size += sample.batch.size
        if size > limits.WIDE_ROWS:
            return None
        if sample.batch.size:
            found = design.levels_in(sample.batch)
            levels = found if levels is None else united(levels, found)
            if size >= check_width(design, levels, limits.WIDE_COLUMNS):
                return None
            samples.append(sample)
        counted_parts.append(
            RowCounts.of(batch, sample, design.extent(sample.batch) if sample.batch.size else None)
        )
    if levels is None:
        return None

    row_counts = reduce(add, counted_parts)
    encoder = settled(encoder, row_counts, levels)
    if size >= len(encoder.columns.names):
        return None
    clusters = None
    if encoder.weighting.cluster is not None:
        names = [np.array(labels.levels)[labels.codes] for labels in map(encoder.clusters, samples)]
        clusters = np.unique(np.concatenate(names), return_inverse=True)[1]
    return Gathered(encoder, row_counts, [encoder.rows(sample) for sample in samples], clusters)
