"""Choose between exact sums, and rounded ones that are refined against the rows."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import TypeVar

import numpy as np

from lsqkit.estimators.base import summed
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.rounded import TooHard, central_shift
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.sums import Sums
from lsqkit.spec import Spec

T = TypeVar("T")

# From this many dense columns on, rounded sums save more than a second pass costs, or a second parse.
_FEWEST_COLUMNS, _FEWEST_IN_TEXT = 256, 1500
# Refining one output costs as much as this many more columns in the sums.
_COLUMNS_PER_OUTPUT = 4
_SAMPLE_ROWS = 128
# A row with this share of a column's squares has a leverage so near 1 that float64 cannot tell how near.
_DOMINANT = 1 - 1e-5


def fit_quickest(dataset: Dataset, spec: Spec, finish: Callable[[Dataset, Sums], T]) -> T:
    """Sum the rows and `finish`: in float64 where that pays, and exactly if that proves `TooHard`."""

    def attempt(shift: Floats | None) -> T:
        settled, sums = summed(dataset, spec, shift=shift)
        if sums.moments.rounded and _has_dominant_row(sums, spec):
            raise TooHard
        return finish(settled, sums)

    if (shift := _rounded_shift(dataset, spec)) is not None:
        with suppress(TooHard):
            return attempt(shift)
    return attempt(None)


def _has_dominant_row(sums: Sums, spec: Spec) -> bool:
    # A plain ridge adds to every column's squares, and so holds the leverages back from 1.
    plain = "ridge" in spec and not spec["standardize"] and "penalty_factor" not in spec
    dense_squares = sums.moments.squares.hi[1 : 1 + np.size(sums.peaks)]
    return bool(np.any(sums.peaks > _DOMINANT * (dense_squares + (spec["ridge"].min() if plain else 0))))


def _rounded_shift(dataset: Dataset, spec: Spec) -> Floats | None:
    """The shift for rounded sums, from a sample of the first batch. None where they would not pay."""
    encoder, design, scan = dataset.encoder, dataset.encoder.design, dataset.passes.scan
    dense = dataset.dense_width
    if dense < max(_FEWEST_COLUMNS, _COLUMNS_PER_OUTPUT * len(design.outputs)):
        return None
    head = list(islice(scan.partitions(), 2))
    is_long_text = len(head) == 2 and head[1].size is None
    if not head or (is_long_text and dense < _FEWEST_IN_TEXT):
        return None
    batch = head[0].read()
    if len(head) == 1 and batch.size <= dense and "ridge" not in spec:
        return None  # Some columns must be aliased.
    sample = encoder.sample(batch.take(np.arange(0, batch.size, batch.size // _SAMPLE_ROWS + 1)))
    if not sample.batch.size:
        return None
    shift = central_shift(encoder.rows(sample, design.levels_in(sample.batch)))
    return shift if design.intercept and not spec["penalize_intercept"] else np.zeros_like(shift)
