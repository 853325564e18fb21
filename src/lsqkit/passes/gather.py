"""Collect the rows themselves, where they take less room than their sums would."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from lsqkit import limits
from lsqkit.batch import batches_of
from lsqkit.batch.keys import KeyIndex, Keys
from lsqkit.design.levels import united
from lsqkit.design.matrix import MatrixDesign
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.numerics.moments import NotFinite
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.summary import summary_of
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import check_width, settled


@dataclass(frozen=True)
class Shape:
    """`stored` counts the values read, of a sparse matrix only its non-zeros. Factors are `sparse` too."""

    rows: int
    columns: int
    stored: int
    sparse: bool


def is_wide(shape: Shape) -> bool:
    """Whether a rows × rows matrix is the smaller one, and within its limit."""
    return shape.rows < shape.columns and shape.rows <= limits.WIDE_ROWS


@dataclass(frozen=True)
class Gathered:
    """The usable rows, which may share the user's memory, and the `summary_of` their columns.

    `clusters` has each row's place among `cluster_keys`.
    """

    encoder: Encoder
    row_counts: RowCounts
    rows: Rows
    summary: Floats
    clusters: Indices | None
    shape: Shape
    cluster_keys: Keys


def gather(encoder: Encoder, passes: Passes, worth: Callable[[Shape], bool] = is_wide) -> Gathered | None:
    """None as soon as what has been read is not `worth` keeping, which is usually in the first batch."""
    # The summary shows whether a matrix has missing values, which saves searching it.
    try:
        return _gathered(replace(encoder, trusting=True), passes, worth)
    except NotFinite:
        return _gathered(replace(encoder, trusting=False), passes, worth)


def _gathered(encoder: Encoder, passes: Passes, worth: Callable[[Shape], bool]) -> Gathered | None:
    design, trusting = encoder.design, encoder.trusting
    samples: list[Sample] = []
    counted_parts = []
    levels = None
    shape = Shape(rows=0, columns=0, stored=0, sparse=False)
    for batch in batches_of(passes.scan):
        sample = encoder.sample(batch)
        if sample.batch.size:
            found = design.levels_in(sample.batch)
            levels = found if levels is None else united(levels, found)
            columns, size = sample.batch.columns, sample.batch.size
            matrices: list[Any] = [columns["X"], columns["y"]] if isinstance(design, MatrixDesign) else []
            shape = Shape(
                rows=shape.rows + size,
                columns=check_width(design, levels, limits.WIDE_COLUMNS),
                stored=shape.stored
                + (len(columns) - len(matrices)) * size
                + sum(each.size for each in matrices),
                sparse=bool(levels) or any(hasattr(each, "nnz") for each in matrices),
            )
            if not worth(shape):
                return None
            samples.append(sample)
        extent = design.extent(sample.batch) if sample.batch.size and not design.is_plain else None
        counted_parts.append(RowCounts.of(batch, sample, extent))
    if levels is None or not samples:
        return None

    row_counts = reduce(add, counted_parts)
    encoder = settled(encoder, row_counts, levels)
    shape = replace(shape, rows=sum(each.batch.size for each in samples), columns=len(encoder.columns.names))
    if not worth(shape):
        return None
    clusters = None
    index = KeyIndex()
    if encoder.row_options.cluster is not None:
        labels = (encoder.row_options.held_out(sample.batch) for sample in samples)
        clusters = np.concatenate([index.add(part.keys)[part.codes] for part in labels], dtype=np.intp)
    rows = Rows.joined([encoder.rows(sample) for sample in samples])
    summary = summary_of(rows)
    if trusting and not (np.isfinite(summary[0]).all() and np.isfinite(rows.observed.hi).all()):
        raise NotFinite
    if design.is_plain:
        row_counts = replace(row_counts, extent=summary[2:, 1:].copy())
    return Gathered(
        encoder, row_counts, rows, summary, clusters=clusters, shape=shape, cluster_keys=index.keys
    )
