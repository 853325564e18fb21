"""A fit's rows, which can be read again for what their sums cannot give, such as robust errors."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from lsqkit.batch import Batch
from lsqkit.design.levels import LevelSet
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Mask
from lsqkit.numerics.rows import Rows
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.totals import is_total, refuse_totals

T = TypeVar("T")
# Past this, merging the sums of small batches would cost more than it saves.
_WIDEST_TO_CACHE = 256
# Batches sized for more columns than this are so short that Python's own time outweighs the cache's gain.
_COUNTED_COLUMNS = 32


@dataclass(frozen=True)
class Dataset:
    """The training rows, while they can still be passed over.

    Rows that have lost absorbed effects come with `sound_columns`, their own check of the rank.
    """

    encoder: Encoder
    passes: Passes
    may_have_totals: bool = False
    sound_columns: Callable[[], Mask] | None = None

    @property
    def dense_width(self) -> int:
        """The columns of the design's rows that involve no factor, which is known before any pass."""
        return self.encoder.design.width(defaultdict(lambda: LevelSet((), "text")))

    def encoded_by(self, encoder: Encoder) -> "Dataset":
        return Dataset(encoder, self.passes, self.may_have_totals, self.sound_columns)

    def sized_for_design(self) -> "Dataset":
        """In smaller batches, if bases make many columns of a few.

        Narrow rows come in batches that fit the cache, and the rest in batches with as many values as usual.
        """
        design, dense = self.encoder.design, self.dense_width
        if 2 * (len(design.measured) + 1) <= dense <= _WIDEST_TO_CACHE:
            return replace(self, passes=self.passes.by_row(min(dense, _COUNTED_COLUMNS)))
        # A row has values for one level of each factor.
        stored = design.width(defaultdict(lambda: LevelSet(("",), "text")))
        if design.is_plain or stored < 4 * len(design.roles()):
            return self
        return replace(self, passes=self.passes.by_row(min(stored // 8 + 1, _WIDEST_TO_CACHE // 4)))

    def total(self, task: Callable[[Rows], T], doing: str = "Refining") -> T:
        """The sum, over the batches, of what a task makes of their design rows."""
        return self.reduce(partial(self.encoder.apply, task), doing)

    def reduce(self, task: Callable[[Batch], T | None], doing: str) -> T:
        result = self.passes.reduce(task, doing)
        if result is None:
            raise DataError("The data changed between passes: it now has no usable rows.")
        return result

    def refuse_totals(self, counts: RowCounts) -> None:
        """Look for a row of totals, if an end row stood out or a predictor's extreme is half of its sum."""
        if not self.may_have_totals or counts.extent is None:
            return
        sums = counts.n * np.array([counts.means.get(name, np.nan) for name in self.encoder.design.measured])
        if counts.ends_stand_out or is_total(counts.extent, sums).any():
            refuse_totals(self.encoder, self.passes)

    def each(self, task: Callable[[Rows, Batch], T], doing: str) -> Iterator[T]:
        """In row order, what a task makes of each batch's design rows and of those rows as read."""
        results = self.passes.map(partial(_on_sample, self.encoder, task), doing)
        return (result for result in results if result is not None)


def _on_sample(encoder: Encoder, task: Callable[[Rows, Batch], T], batch: Batch) -> T | None:
    sample = encoder.sample(batch)
    return task(encoder.rows(sample), sample.batch) if sample.batch.size else None
