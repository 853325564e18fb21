"""The main pass: the moments, and the levels that lay them out, found together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit import limits
from lsqkit.batch import Batch
from lsqkit.batch.keys import checksums
from lsqkit.design.levels import Levels, united
from lsqkit.design.protocol import Design
from lsqkit.errors import DataError, LimitError, SolveError
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.moments import Moments, NotFinite, TooHard, accumulate, accumulate_rounded
from lsqkit.numerics.rows import Rows
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import RowCounts, no_rows


@dataclass(frozen=True)
class Sums:
    """`folds` maps a fold's number to its moments. Without cross-validation there is one, numbered 0.

    For rounded moments, `peaks` has the most that one row adds to the squares of each dense column.
    """

    row_counts: RowCounts
    levels: Levels
    folds: dict[int, Moments]
    peaks: Floats | float = 0.0

    @cached_property
    def moments(self) -> Moments:
        return reduce(add, (self.folds[fold] for fold in sorted(self.folds)))


@dataclass(frozen=True, kw_only=True)
class SummedPasses(Passes):
    """Passes that can give the `sums` of one encoder's rows, as other formulas have summed those columns."""

    encoder: Encoder
    sums: Callable[[], Sums]


def check_width(design: Design, levels: Levels, most: int = limits.COLUMNS) -> int:
    width = design.width(levels)
    if width <= most + 1:
        return width
    message = f"The model needs {width - 1:,} columns or more, past the limit of {most:,}."
    name, largest = max(levels.items(), key=lambda item: len(item[1].names), default=("", None))
    if largest and len(largest.names) > 100:
        count = len(largest.names)
        raise LimitError(
            f"{message} {name} has at least {count:,} levels: is it an ID column, used as a factor?"
        )
    raise LimitError(f"{message} With ridge= or lasso=, and without updatable=, there can be more.")


@dataclass(frozen=True)
class Summing:
    """Copy i of the rows used goes to fold i mod `folds`. Clusters go to folds by their hash.

    Given a `shift` for the dense columns and the outputs, the moments are rounded to float64.
    """

    encoder: Encoder
    output_products: bool
    folds: int = 1
    shift: Floats | None = None

    def over(self, passes: Passes, earlier: Sums | None = None) -> Sums:
        is_plain = self.folds == 1 and self.shift is None
        if is_plain and isinstance(passes, SummedPasses) and passes.encoder is self.encoder:
            return _checked(passes.sums())
        sums = passes.reduce(self.batch, "Summing", self.merge)
        if earlier is not None:
            return earlier if sums is None else self.merge(earlier, sums)
        if sums is None or not sums.folds:
            raise no_rows(sums.row_counts if sums else None, self.encoder.row_options)
        return _checked(sums)

    def batch(self, batch: Batch) -> Sums:
        for trusting in (True, False):
            try:
                encoder = Encoder(self.encoder.design, self.encoder.row_options, trusting=trusting)
                return self._tally(batch, encoder.sample(batch))
            except NotFinite:
                continue
        if self.shift is not None:
            raise TooHard
        raise DataError(
            f"A product of columns or weights is too large for float64, from {batch.locate(0)} on."
        )

    def _tally(self, batch: Batch, sample: Sample) -> Sums:
        design = self.encoder.design
        if not sample.batch.size:
            return Sums(RowCounts.of(batch, sample, None), {}, {})
        levels = design.levels_in(sample.batch)
        check_width(design, levels)
        rows = (self.encoder.for_sums if self.shift is None else self.encoder).rows(sample, levels)
        outputs = design.derived_outputs(sample.batch, rows)
        if self.shift is not None:
            moments, extent = accumulate_rounded(rows, self.shift, self.output_products)
            row_counts = RowCounts.of(batch, sample, design.extent(sample.batch, extent[:2]), outputs)
            return Sums(row_counts, levels, {0: moments}, peaks=extent[2])
        if self.folds == 1:
            moments, dense_extent = accumulate(rows, self.output_products)
            folds = {0: moments}
        else:
            shares = self._shares(sample)
            folds = {k: self._sum(rows, share) for k, share in enumerate(shares) if share.any()}
            dense_extent = None
        row_counts = RowCounts.of(batch, sample, design.extent(sample.batch, dense_extent), outputs)
        return Sums(row_counts, levels, folds)

    def _shares(self, sample: Sample) -> Iterator[Floats]:
        if self.encoder.row_options.cluster is None:
            return fold_shares(sample.copies, None, self.folds)
        clusters = self.encoder.row_options.held_out(sample.batch)
        return fold_shares(sample.copies, checksums(clusters.keys)[clusters.codes], self.folds)

    def _sum(self, rows: Rows, copies: Floats) -> Moments:
        return accumulate(replace(rows, counts=copies).take(np.flatnonzero(copies)), self.output_products)[0]

    def merge(self, first: Sums, second: Sums) -> Sums:
        row_counts = first.row_counts + second.row_counts
        if not (first.folds and second.folds):
            return replace(first if first.folds else second, row_counts=row_counts)
        levels = united(first.levels, second.levels)
        width = check_width(self.encoder.design, levels)
        folds: dict[int, Moments] = {}
        # Each part numbered its rows from 0, so the later one's folds turn to carry on the count.
        for part, turn in (first, 0), (second, 0 if self.encoder.row_options.cluster else first.row_counts.n):
            positions = self.encoder.design.relocate(part.levels, levels)
            for number, moments in part.folds.items():
                fold = (number + turn) % self.folds
                moved = moments.widened(positions, width)
                folds[fold] = folds[fold] + moved if fold in folds else moved
        return Sums(row_counts, levels, folds, np.maximum(first.peaks, second.peaks))


def _checked(sums: Sums) -> Sums:
    """A coefficient is about an output's size over a column's. Below float64's range it would be 0."""
    if (moments := sums.moments).exponent.any():
        columns, outputs = np.split(moments.norms[1:], [moments.width - 1])
        if (outputs[outputs > 0] < np.finfo(float).tiny * columns.max(initial=0)).any():
            raise SolveError("A coefficient is too small for float64. Put the columns in less extreme units.")
    return sums


def fold_shares(copies: Floats, cluster_hashes: NDArray[Any] | None, folds: int) -> Iterator[Floats]:
    """For each fold, how many copies of each row are in it."""
    if cluster_hashes is None:
        ends = np.cumsum(copies) + (folds - 1)
        return (np.diff((ends - fold) // folds, prepend=0.0) for fold in range(folds))
    chosen = cluster_hashes % folds
    return (np.where(chosen == fold, copies, 0.0) for fold in range(folds))


def settled(encoder: Encoder, row_counts: RowCounts, levels: Levels) -> Encoder:
    """The encoder for later passes. Levels that a type lists but no row uses are forgotten."""
    used = {name: replace(found, listed=()) for name, found in levels.items()}
    return Encoder(encoder.design, encoder.row_options, used, trusting=not row_counts.incomplete)
