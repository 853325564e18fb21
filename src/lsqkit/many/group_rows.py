"""Passes by group: those that gather a group's rows, and those in which each row meets its group's fit."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from lsqkit import batch as batches
from lsqkit.batch import Batch, Labels, Part, Partition, Scan, read_with
from lsqkit.batch.keys import Codes, numbered
from lsqkit.data.source import Selection
from lsqkit.inputs.labels import FittedLabels
from lsqkit.many.group_keys import GroupKeys
from lsqkit.many.group_model import Groups, StackedGroups
from lsqkit.many.problems import in_memory
from lsqkit.many.tallies import Tallies
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_options import SUBSET
from lsqkit.predict import prediction, streams
from lsqkit.predict.prediction import UNDETERMINED, encodable, place
from lsqkit.solvers.stack import StackRows, sorted_by_code

T = TypeVar("T")
_UNFITTED = "a group that has no fit"


@dataclass(frozen=True)
class Grouped:
    """Some rows, sorted into the model's groups. A row's group is groups[codes[row]]."""

    model: StackedGroups
    rows: Rows
    codes: Codes
    groups: Indices
    by_group: StackRows

    @staticmethod
    def of(model: StackedGroups, rows: Rows, groups: Codes) -> "Grouped":
        codes, present = numbered(groups)
        by_group = StackRows(
            model.stack.blocks(rows), rows.size, *sorted_by_code(codes, len(present)), rows.weights
        )
        return Grouped(model, rows, codes, present.astype(np.intp), by_group)

    def apply(self, **wanted: Extended | Floats) -> None:
        """Fill the arrays with what each group's fit says of its rows."""
        self.model.stack.solve(self.model.records, self.model.places[self.groups], self.by_group, **wanted)


def revisit(
    model: StackedGroups, passes: Passes, chosen: Mask, task: Callable[[Grouped, Batch], T], doing: str
) -> Iterator[T]:
    """What a task makes of the chosen groups' rows, some at a time, and of those rows as read."""
    for results in passes.map(partial(_revisit_batch, model, chosen, task), doing):
        yield from results


def _revisit_batch(
    model: StackedGroups, chosen: Mask, task: Callable[[Grouped, Batch], T], batch: Batch
) -> list[T]:
    wanted = np.append(chosen, False)[model.keys.groups_of(batch)]
    sample = model.encoder.sample(batch if wanted.all() else batch.take(np.flatnonzero(wanted)))
    results = []
    if sample.batch.size:
        groups, places = model.keys.groups_of(sample.batch), np.arange(sample.batch.size)
        for at, rows in model.encoder.rows(sample).pieces(model.stack.size, batches.BATCH_CELLS):
            results.append(task(Grouped.of(model, rows, groups[at]), sample.batch.take(places[at])))
    return results


def groups_in(keys: GroupKeys, batch: Batch) -> Codes:
    """The group of each row, in the subset or not, as a group's fit counts the rows that it leaves out."""
    return keys.groups_of(batch.having({}, without=[SUBSET]))


def each_group(
    keys: GroupKeys, tallies: Tallies, passes: Passes, groups: Indices, width: int
) -> Iterator[tuple[int, Passes]]:
    """The rows of each group. One pass gathers as many small groups as a few batches of that width hold."""
    room = 8 * batches.BATCH_CELLS // width
    sizes = tallies.sums["n"] - tallies.sums.get("copies", 0) + tallies.sums.get("unused", 0)
    large = sizes[groups] > room
    small = groups[~large]
    for group in groups[large]:
        chosen = np.arange(len(keys)) == group
        scan = Selection(partial(_partitions, passes.scan, keys, chosen), passes.scan.count)
        yield int(group), replace(passes, scan=scan)
    for bundle in np.split(small, np.flatnonzero(np.diff(sizes[small].cumsum() // room)) + 1):
        if bundle.size:
            task = partial(_gathered, keys, np.isin(np.arange(len(keys)), bundle), passes.executor is None)
            batch = Batch.joined(list(passes.map(task, "Gathering the groups")))
            begin, end, order = sorted_by_code(groups_in(keys, batch), len(keys))
            for group in bundle:
                yield int(group), in_memory(_trimmed(batch.take(order[begin[group] : end[group]])))


def _partitions(scan: Scan, keys: GroupKeys, chosen: Mask) -> Iterator[Partition]:
    """Only the rows of the chosen groups, whose number is not known until they are read."""
    for partition in scan.partitions():
        yield Part(read_with(partition, partial(_gathered, keys, chosen, True)).read, None)


def _gathered(keys: GroupKeys, chosen: Mask, is_local: bool, batch: Batch) -> Batch:
    """The rows keep their names where those need not be pickled. The names must not hold the whole batch."""
    rows = np.flatnonzero(np.append(chosen, False)[groups_in(keys, batch)])
    locate = batch.locate
    return replace(
        batch.take(rows), locate=(lambda row: locate(int(rows[row]))) if is_local else _unnamed, notes=()
    )


def _unnamed(row: int) -> str:
    return "a row of one of the groups"


def _trimmed(batch: Batch) -> Batch:
    """A group's fit must not go through the identifiers of all the groups."""
    labels = {name: own.trimmed() for name, own in batch.columns.items() if isinstance(own, Labels)}
    return batch.having(labels)


def predictions(model: Groups, dataset: Dataset, residuals: bool = False) -> Iterator[dict[str, Floats]]:
    """A batch at a time, under the name "fit"."""
    dataset.passes.check_order()
    each = partial(_results, model) if isinstance(model, StackedGroups) else partial(_separate_results, model)
    task = partial(each, dataset.encoder, residuals)
    return streams.warned(dataset.passes.by_row(len(model.outputs)).map(task, "Predicting"))


def _separate_results(model: Groups, encoder: Encoder, residuals: bool, batch: Batch) -> streams.Results:
    groups, values = model.keys.groups_of(batch), np.full((batch.size, len(model.outputs)), np.nan)
    begin, end, order = sorted_by_code(groups + 1, len(model.keys) + 1)
    faults = Counter[str]()
    for group in np.unique(groups).tolist():
        members = order[begin[group + 1] : end[group + 1]]
        if (own := model.alone.get(group)) is None:
            faults[_UNFITTED] += len(members)
            continue
        rows = FittedLabels.of(own.encoder, residuals).respelt(batch.take(members))
        placed = place(own, replace(own.encoder, row_options=encoder.row_options), rows, residuals)
        (found,) = (prediction.residuals if residuals else prediction.predictions)(own, placed).values()
        values[members] = placed.scattered(found)
        faults += placed.faults
    return streams.Results({"fit": values}, faults, batch.notes)


def _results(model: StackedGroups, encoder: Encoder, residuals: bool, batch: Batch) -> streams.Results:
    def finished(rows: Rows, fitted: Extended, offset: Extended) -> Floats:
        return (rows.observed - fitted if residuals else fitted + offset).hi

    placed, groups = encodable(encoder, batch, outputs=residuals), model.keys.groups_of(batch)
    has_fit = np.append(model.has_fit, False)
    placed = placed.without({_UNFITTED: ~has_fit[groups[placed.places]]})
    groups, values = groups[placed.places], np.empty((len(placed.places), len(model.outputs)))
    for at, rows in placed.rows.pieces(model.stack.size, batches.BATCH_CELLS):
        fitted = Extended.zeros(rows.size, len(model.outputs))
        Grouped.of(model, rows, groups[at]).apply(fitted=fitted)
        values[at] = finished(rows, fitted, placed.offset[at])
    if model.alone:
        begin, end, order = sorted_by_code(groups, len(model.n))
        for group, own in model.alone.items():
            if (members := order[begin[group] : end[group]]).size:
                own_encoder = replace(own.encoder, row_options=encoder.row_options)
                part = place(own, own_encoder, batch.take(placed.places[members]), residuals)
                fitted = own.solution.predict(part.rows)
                values[members] = part.scattered(finished(part.rows, fitted, part.offset))
    undetermined = np.isnan(values[:, 0])
    placed = placed.without({UNDETERMINED: undetermined})
    found = {"fit": placed.scattered(values[~undetermined])}
    return streams.Results(found, placed.faults, batch.notes)
