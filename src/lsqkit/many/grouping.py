"""`fit_by`, from top to bottom."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit import batch as batches
from lsqkit.batch import Batch, Labels, Partition, Scan
from lsqkit.batch.keys import KeyIndex, Keys
from lsqkit.data.source import Selection
from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import counted, listing
from lsqkit.many import sandwiches
from lsqkit.many.group_keys import GroupKeys, kind_of
from lsqkit.many.group_model import GroupModel
from lsqkit.many.group_rows import Grouped, revisit, rows_of
from lsqkit.many.problems import fit_alone, in_memory, resting_terms, stack_of, typical_sizes
from lsqkit.many.tallies import Tallies
from lsqkit.model import notes
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import RowCounts, no_rows
from lsqkit.solvers.stack import Stack, StackRows, sorted_by_code
from lsqkit.spec import Spec


def fit_groups(dataset: Dataset, spec: Spec) -> GroupModel:
    encoder, passes, first = dataset.encoder, dataset.passes, dataset.passes.first()
    assert first is not None
    stack = replace(stack_of(encoder, spec, whole=True), typical=typical_sizes(encoder, first))
    keys, records, tallies, row_counts = _sum_groups(dataset, stack)
    dataset.refuse_totals(row_counts)

    kinds = {name: kind_of(first.columns[name]) for name in encoder.row_options.by}
    places = GroupKeys(keys, kinds).order()
    if "excluded" in tallies.sums:
        # A key whose rows are all unusable still names a group, unless they are all outside the subset.
        chosen = tallies.sums["n"] + tallies.sums["unused"] - tallies.sums["excluded"]
        places = places[chosen[places] > 0]
    tallies = tallies.take(places).blurred()
    n, solved = tallies.sums["n"], stack.solved(records, places)
    solved.settle(n)
    solved.blank(n == 0)
    model = GroupModel(
        encoder=encoder,
        spec=spec,
        keys=GroupKeys(keys[places], kinds),
        records=records,
        places=places,
        tallies=tallies,
        solved=solved,
        baseless=_baseless(encoder, stack, records)[places] & (n > 0)[:, None],
    )

    # The rows are read again only for what the sums cannot give.
    unsound = stack.unsound(solved, n, tallies.weight_ratio) & (n > 0)
    if (cancelling := solved.cancels(n) & ~unsound).any():
        _measure_residuals(model, passes, cancelling)
    unsound |= solved.imprecise(n)
    if "se" in spec or encoder.row_options.cluster is not None:
        meats = sandwiches.estimate(model, passes, ~unsound)
        model = replace(model, meats=meats)
        unsound |= sandwiches.unsound(model, meats) & (n > 0)
    if unsound.any():
        model = _with_fits_alone(model, passes, np.flatnonzero(unsound))
    about_rows = notes.about_rows(row_counts, encoder.row_options)
    about_errors = sandwiches.notes_on(model, model.meats) if model.meats else ()
    return replace(model, notes=(*passes.scan.notes, *about_rows, *_notes(model), *about_errors))


def _sum_groups(dataset: Dataset, stack: Stack) -> tuple[Keys, Floats, Tallies, RowCounts]:
    """The main pass. It holds one record for each key, however many batches there are."""
    index, records, tallies, row_counts = KeyIndex(), np.zeros((0, stack.record_size)), Tallies(), None
    task = partial(_sum_batch, dataset.encoder, stack)
    for keys, own_records, own_tallies, own_counts in dataset.passes.map(task, "Summing"):
        row_counts = own_counts if row_counts is None else row_counts + own_counts
        places = index.add(keys).astype(np.intp)
        records.resize((len(index), stack.record_size), refcheck=False)
        stack.add(own_records, places, records)
        tallies.add(own_tallies, places, len(index))
    if row_counts is None or not row_counts.n:
        raise no_rows(row_counts, dataset.encoder.row_options)
    return index.keys, records, tallies, row_counts


def _sum_batch(encoder: Encoder, stack: Stack, batch: Batch) -> tuple[Keys, Floats, Tallies, RowCounts]:
    assert isinstance(encoder.design, FormulaDesign)
    labels = Labels.combined([batch.columns[name] for name in encoder.row_options.by]).compact()
    sample, count = encoder.sample(batch), len(labels.keys)
    codes = labels.codes if sample.kept is None else labels.codes[sample.kept]
    records, tallies = (
        np.zeros((count, stack.record_size)),
        Tallies.of(encoder.design, batch, sample, labels.codes, count),
    )
    extent = None
    if sample.batch.size:
        extent = tallies.extent(encoder.design)
        # A factor's columns are written out in full, so they go a piece at a time.
        for at, rows in encoder.rows(sample).pieces(stack.size, 2 * batches.BATCH_CELLS):
            by_group = sorted_by_code(codes[at], count)
            stack.sum(StackRows(stack.blocks(rows), rows.size, *by_group, rows.weights), records)
    return labels.keys, records, tallies, RowCounts.of(batch, sample, extent)


def _baseless(encoder: Encoder, stack: Stack, records: Floats) -> Mask:
    """(groups, terms). A combination of levels that no group has is left to aliasing."""
    rests = resting_terms(encoder)[0][stack.columns]
    baselines = np.flatnonzero(rests.any(axis=1))
    empty = stack.are_zero(records, baselines)
    return np.asarray((empty & ~empty.all(axis=0)) @ rests[baselines])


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
    baseless = ~unfitted & model.baseless.any(axis=1)
    aliased &= ~model.baseless
    lacks_term, names = ~unfitted & ~few & aliased.any(axis=1), np.array(model.encoder.columns.names)
    terms, resting = (listing(names[each.any(axis=0)]) for each in (aliased[lacks_term], model.baseless))
    causes = {
        "with no fit at all": unfitted,
        "with too few rows": few,
        f"with a constant or aliased term ({terms})": lacks_term,
        f"with no row at a baseline level, from which {resting} would be measured": baseless,
    }
    if found := [f"{groups.sum():,} {cause}" for cause, groups in causes.items() if groups.any()]:
        lacking = (unfitted | few | lacks_term | baseless).sum()
        yield f"Numbers are missing for {lacking:,} of {counted(len(model.n), 'group')}: {listing(found)}."
