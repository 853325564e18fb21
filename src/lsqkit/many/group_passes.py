"""Passes over the rows of every group at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from lsqkit import batch as batches
from lsqkit.batch import Batch
from lsqkit.batch.keys import Codes, KeyIndex, Keys
from lsqkit.many.group_keys import GroupKeys, labels_of
from lsqkit.many.group_model import GroupModel
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.levels import level_totals
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import RowCounts, no_rows
from lsqkit.solvers.stack import Stack, StackRows, sorted_by_code

T = TypeVar("T")


@dataclass(frozen=True)
class GroupSums:
    """For each key: its record, and in `tallies` its count of rows and its sum of log precisions."""

    keys: Keys
    records: Floats
    tallies: Floats


def sum_groups(dataset: Dataset, stack: Stack) -> tuple[GroupSums, RowCounts]:
    """The main pass. Only one total is held, however many batches there are."""
    index, records, tallies, row_counts = KeyIndex(), np.zeros((0, stack.record_size)), np.zeros((0, 2)), None
    for part, counted in dataset.passes.map(partial(_sum_batch, dataset.encoder, stack), "Summing"):
        row_counts = counted if row_counts is None else row_counts + counted
        places = index.add(part.keys).astype(np.intp)
        for total in records, tallies:
            total.resize((len(index), total.shape[1]), refcheck=False)
        stack.add(part.records, places, records)
        tallies[places] += part.tallies
    if row_counts is None or not row_counts.n:
        raise no_rows(row_counts, dataset.encoder.row_options)
    return GroupSums(index.keys, records, tallies), row_counts


def _sum_batch(encoder: Encoder, stack: Stack, batch: Batch) -> tuple[GroupSums, RowCounts]:
    """A key whose rows are all unusable still names a group."""
    labels, sample = labels_of(batch, encoder.row_options.by).compact(), encoder.sample(batch)
    codes, count = labels.codes if sample.kept is None else labels.codes[sample.kept], len(labels.keys)
    records, extent = np.zeros((count, stack.record_size)), None
    if sample.batch.size:
        extent = encoder.design.extent(sample.batch)
        # A factor's columns are written out in full, so they go a piece at a time.
        for at, rows in encoder.rows(sample).pieces(stack.size, 2 * batches.BATCH_CELLS):
            stack.sum(
                StackRows(stack.blocks(rows), rows.size, *sorted_by_code(codes[at], count), rows.weights),
                records,
            )
    tallies = np.zeros((count, 2))
    tallies[:, 0] = level_totals(sample.counts, codes, count)
    if sample.precision is not None:
        tallies[:, 1] = level_totals(np.log(sample.precision) * sample.copies, codes, count)
    return GroupSums(labels.keys, records, tallies), RowCounts.of(batch, sample, extent)


@dataclass(frozen=True)
class Grouped:
    """Some rows, sorted into the model's groups. That of a row is groups[codes[row]]."""

    model: GroupModel
    rows: Rows
    codes: Codes
    groups: Indices
    by_group: StackRows

    @staticmethod
    def of(model: GroupModel, rows: Rows, groups: Codes) -> "Grouped":
        index = KeyIndex()
        codes = index.add(groups)
        by_group = StackRows(
            model.stack.blocks(rows), rows.size, *sorted_by_code(codes, len(index)), rows.weights
        )
        return Grouped(model, rows, codes, index.keys.astype(np.intp), by_group)

    def apply(self, **wanted: Extended | Floats) -> None:
        """Fill the arrays with what each group's fit says of its rows."""
        self.model.stack.solve(self.model.records, self.model.places[self.groups], self.by_group, **wanted)


def revisit(
    model: GroupModel, passes: Passes, chosen: Mask, task: Callable[[Grouped, Batch], T], doing: str
) -> Iterator[T]:
    """What a task makes of the chosen groups' rows, some at a time, and of those rows as read."""
    for results in passes.map(partial(_revisit_batch, model, chosen, task), doing):
        yield from results


def _revisit_batch(
    model: GroupModel, chosen: Mask, task: Callable[[Grouped, Batch], T], batch: Batch
) -> list[T]:
    sample, results = model.encoder.sample(rows_of(model.keys, chosen, batch)), []
    if sample.batch.size:
        groups, places = model.keys.groups_of(sample.batch), np.arange(sample.batch.size)
        for at, rows in model.encoder.rows(sample).pieces(model.stack.size, batches.BATCH_CELLS):
            results.append(task(Grouped.of(model, rows, groups[at]), sample.batch.take(places[at])))
    return results


def rows_of(keys: GroupKeys, chosen: Mask, batch: Batch) -> Batch:
    """The rows of the chosen groups."""
    wanted = np.append(chosen, False)[keys.groups_of(batch)]
    return batch if wanted.all() else batch.take(np.flatnonzero(wanted))
