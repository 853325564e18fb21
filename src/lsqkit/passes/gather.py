"""Collect the rows themselves, for the solvers that hold them in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import starmap
from operator import add

import numpy as np

from lsqkit import limits
from lsqkit.batch import Batch, Scan, batches_of
from lsqkit.batch.keys import KeyIndex, Keys
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import united
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.numerics.moments import NotFinite
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.summary import summary_of
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import check_width, settled
from lsqkit.solvers.choice import Shape


@dataclass(frozen=True)
class Gathered:
    """The usable rows, which may share the user's memory, and the `summary_of` their columns.

    `clusters` has each row's place among `cluster_keys`.
    """

    encoder: Encoder
    row_counts: RowCounts
    shape: Shape
    rows: Rows
    summary: Floats
    clusters: Indices | None
    cluster_keys: Keys


def gather(dataset: Dataset, wanted: Callable[[Shape], bool]) -> Gathered | None:
    """None as soon as the shape that the batches so far suggest is not `wanted`. The first usually tells."""
    encoder = dataset.encoder
    if isinstance(encoder.design, FormulaDesign) and encoder.design.centres:
        # A penalty falls on the user's own coefficients, so no power may be centred.
        encoder = replace(encoder, design=replace(encoder.design, centres={}))
    # The summary shows whether a matrix has missing values, which saves searching it.
    try:
        return _gathered(replace(encoder, trusting=True), dataset.passes.scan, wanted)
    except NotFinite:
        return _gathered(replace(encoder, trusting=False), dataset.passes.scan, wanted)


def _gathered(encoder: Encoder, scan: Scan, wanted: Callable[[Shape], bool]) -> Gathered | None:
    design, trusting, expected = encoder.design, encoder.trusting, scan.count or 1
    samples: list[tuple[Batch, Sample]] = []
    levels, sizes = None, np.zeros(3)
    for batch in batches_of(scan):
        samples.append((batch, sample := encoder.sample(batch)))
        if sample.batch.size:
            found = design.levels_in(sample.batch)
            levels = found if levels is None else united(levels, found)
            sizes += _sizes(sample)
            rows, n, stored = sizes * max(expected / len(samples), 1)
            columns = check_width(design, levels, limits.WIDE_COLUMNS) - 1
            sparse = hasattr(batch.columns.get("X"), "nnz")
            shape = Shape(
                rows=rows, n=n, columns=columns, outputs=len(design.outputs), stored=stored, sparse=sparse
            )
            if not wanted(shape):
                return None
    if levels is None:
        return None

    def counted_rows(batch: Batch, sample: Sample) -> RowCounts:
        extent = design.extent(sample.batch) if sample.batch.size and not design.is_plain else None
        return RowCounts.of(batch, sample, extent, design.derived_outputs(sample.batch))

    row_counts = reduce(add, starmap(counted_rows, samples))
    encoder = settled(encoder, row_counts, levels)
    used = [sample for _, sample in samples if sample.batch.size]
    columns = len(encoder.columns.names) - encoder.columns.layout.intercept
    shape = replace(shape, rows=sizes[0], n=sizes[1], stored=sizes[2], columns=columns)
    if not wanted(shape):
        return None
    clusters, index = None, KeyIndex()
    if encoder.row_options.cluster is not None:
        labels = (encoder.row_options.held_out(sample.batch) for sample in used)
        clusters = np.concatenate([index.add(part.keys)[part.codes] for part in labels], dtype=np.intp)
    joined = Rows.joined([encoder.rows(sample) for sample in used])
    summary = summary_of(joined)
    if trusting and not (np.isfinite(summary[0]).all() and np.isfinite(joined.observed.hi).all()):
        raise NotFinite
    if design.is_plain:
        row_counts = replace(row_counts, extent=summary[2:, 1:].copy())
    return Gathered(encoder, row_counts, shape, joined, summary, clusters, index.keys)


def _sizes(sample: Sample) -> tuple[int, float, int]:
    """The rows, their copies, and the values read, which for a sparse matrix are its non-zeros."""
    size = sample.batch.size
    stored = sum(getattr(column, "size", size) for column in sample.batch.columns.values())
    return size, size if sample.counts is None else sample.counts.sum(), stored
