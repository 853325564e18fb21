"""`fit_by`, from top to bottom."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit import batch as batches
from lsqkit.batch import Batch, Partition, Scan
from lsqkit.data.source import Selection
from lsqkit.errors import counted, listing
from lsqkit.many import sandwiches
from lsqkit.many.group_keys import GroupKeys, kind_of
from lsqkit.many.group_model import GroupModel
from lsqkit.many.group_passes import Grouped, revisit, rows_of, sum_groups
from lsqkit.many.problems import fit_alone, in_memory, stack_of, typical_sizes
from lsqkit.model import notes
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.executors import Passes
from lsqkit.solvers.stack import sorted_by_code
from lsqkit.spec import Spec


def fit_groups(dataset: Dataset, spec: Spec) -> GroupModel:
    encoder, passes, first = dataset.encoder, dataset.passes, dataset.passes.first()
    assert first is not None
    stack = replace(stack_of(encoder, spec, whole=True), typical=typical_sizes(encoder, first))
    sums, row_counts = sum_groups(dataset, stack)
    dataset.refuse_totals(row_counts)

    kinds = {name: kind_of(first.columns[name]) for name in encoder.row_options.by}
    places = GroupKeys(sums.keys, kinds).order()
    n, log_precision = sums.tallies[places].T
    solved = stack.solved(sums.records, places)
    solved.settle(n)
    solved.blank(n == 0)
    model = GroupModel(
        encoder=encoder,
        spec=spec,
        keys=GroupKeys(sums.keys[places], kinds),
        records=sums.records,
        places=places,
        n=n,
        log_precision=log_precision,
        extent=row_counts.extent,
        solved=solved,
    )

    # The rows are read again only for what the sums cannot give.
    unsound = stack.unsound(solved, n, row_counts.heaviest / row_counts.lightest) & (n > 0)
    if (cancelling := solved.cancels(n) & ~unsound).any():
        _measure_residuals(model, passes, cancelling)
    unsound |= solved.imprecise(n)
    if "se" in spec or encoder.row_options.cluster is not None:
        model = replace(model, sandwiches=sandwiches.estimate(model, passes, ~unsound))
    if unsound.any():
        model = _with_fits_alone(model, passes, np.flatnonzero(unsound))
    about_rows = notes.about_rows(row_counts, encoder.row_options)
    return replace(model, notes=(*passes.scan.notes, *about_rows, *_notes(model)))


def _measure_residuals(model: GroupModel, passes: Passes, chosen: Mask) -> None:
    squares = np.zeros(model.solved.residual.shape)
    for groups, part in revisit(model, passes, chosen, _squares, "Refining"):
        squares[groups] += part
    model.solved.residual[chosen] = np.sqrt(squares[chosen])
    model.solved.settle(model.n)


def _squares(grouped: Grouped, batch: Batch) -> tuple[Indices, Floats]:
    squares = np.empty((len(grouped.groups), grouped.model.stack.outputs))
    grouped.apply(squares=squares)
    return grouped.groups, squares


def _with_fits_alone(model: GroupModel, passes: Passes, groups: Indices) -> GroupModel:
    """A group that cannot be solved even alone is left as if it had no rows."""
    alone = {}
    for group, rows in _each_group(model, passes, groups):
        if own := fit_alone(model.encoder, rows, model.spec):
            alone[group] = own
        else:
            model.records[model.places[group]] = 0.0
            model.solved.blank(group)
    return replace(model, alone=alone)


@dataclass(frozen=True)
class _Chosen:
    """A partition's rows of some groups."""

    partition: Partition
    keys: GroupKeys
    chosen: Mask
    size = None

    def read(self) -> Batch:
        return rows_of(self.keys, self.chosen, self.partition.read())


def _partitions(scan: Scan, keys: GroupKeys, chosen: Mask) -> Iterator[Partition]:
    return (_Chosen(partition, keys, chosen) for partition in scan.partitions())


def _each_group(model: GroupModel, passes: Passes, groups: Indices) -> Iterator[tuple[int, Passes]]:
    """The rows of each group. One pass gathers as many small groups as a few batches hold."""
    room = 8 * batches.BATCH_CELLS // model.stack.size
    large = model.n[groups] > room
    small = groups[~large]
    for group in groups[large]:
        chosen = np.arange(len(model.n)) == group
        scan = Selection(partial(_partitions, passes.scan, model.keys, chosen), passes.scan.count)
        yield int(group), replace(passes, scan=scan)
    for bundle in np.split(small, np.flatnonzero(np.diff(model.n[small].cumsum() // room)) + 1):
        if bundle.size:
            chosen = np.isin(np.arange(len(model.n)), bundle)
            batch = Batch.joined(list(passes.map(partial(_gathered, model.keys, chosen), "Refining")))
            begin, end, order = sorted_by_code(model.keys.groups_of(batch), len(model.n))
            for group in bundle:
                yield int(group), in_memory(batch.take(order[begin[group] : end[group]]))


def _gathered(keys: GroupKeys, chosen: Mask, batch: Batch) -> Batch:
    return replace(rows_of(keys, chosen, batch), locate=str)


def _notes(model: GroupModel) -> Iterator[str]:
    aliased, df_resid = np.isnan(model.solved.coef[:, 0]), model.df_resid[:, 0]
    for group, own in model.alone.items():
        aliased[group], df_resid[group] = np.isnan(own.coef[:, 0]), own.df_resid[0]
    unfitted = aliased.all(axis=1)
    few = ~unfitted & (df_resid == 0)
    lacks_term = ~unfitted & ~few & aliased.any(axis=1)
    terms = listing(np.array(model.encoder.columns.names)[aliased[lacks_term].any(axis=0)])
    causes = {
        "with no fit at all": unfitted,
        "with too few rows": few,
        f"with a constant or aliased term ({terms})": lacks_term,
    }
    if found := [f"{groups.sum():,} {cause}" for cause, groups in causes.items() if groups.any()]:
        lacking = (unfitted | few | lacks_term).sum()
        yield f"Numbers are missing for {lacking:,} of {counted(len(model.n), 'group')}: {listing(found)}."
