"""`fit_by` as a stack: sum every group in one pass, solve them together, and fit the doubtful ones alone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit import batch as batches
from lsqkit.batch import Batch, Labels
from lsqkit.batch.keys import KeyIndex, Keys
from lsqkit.errors import counted, listing
from lsqkit.many import sandwiches
from lsqkit.many.group_keys import GroupKeys, kind_of
from lsqkit.many.group_model import Groups, StackedGroups
from lsqkit.many.group_rows import Grouped, each_group, revisit
from lsqkit.many.problems import fit_alone, resting_terms, stack_of, typical_sizes
from lsqkit.many.tallies import Tallies
from lsqkit.model import notes
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import RowCounts, no_rows
from lsqkit.solvers.stack import Stack, StackRows, sorted_by_code
from lsqkit.spec import Spec


def fit_groups(dataset: Dataset, spec: Spec) -> StackedGroups:
    encoder, passes, first = dataset.encoder, dataset.passes, dataset.passes.first()
    assert first is not None
    stack = replace(stack_of(encoder, spec, whole=True), typical=typical_sizes(encoder, first))
    keys, records, places, tallies, about_rows = summed_groups(dataset, stack)
    n, solved = tallies.sums["n"], stack.solved(records, places)
    solved.settle(n)
    solved.blank(n == 0)
    model = StackedGroups(
        encoder=encoder,
        spec=spec,
        keys=keys,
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
    aliased, df_resid = np.isnan(model.solved.coef[:, 0]), model.df_resid[:, 0]
    unfitted = np.asarray(aliased.all(axis=1))
    about_gaps = about_missing_numbers(model, unfitted, aliased, df_resid, model.baseless)
    about_errors = sandwiches.notes_on(model, model.meats) if model.meats else ()
    return replace(model, notes=(*passes.scan.notes, *about_rows, *about_gaps, *about_errors))


def summed_groups(
    dataset: Dataset, stack: Stack | None
) -> tuple[GroupKeys, Floats, Indices, Tallies, list[str]]:
    """The groups in order, the records, each group's place among them, its tallies, and notes on the rows.

    The pass holds one record for each key, however many batches there are. Without a stack they are empty.
    """
    encoder, first, size = dataset.encoder, dataset.passes.first(), stack.record_size if stack else 0
    index, records, tallies, row_counts = KeyIndex(), np.zeros((0, size)), Tallies(), None
    task = partial(_sum_batch, dataset.encoder, stack)
    for keys, own_records, own_tallies, own_counts in dataset.passes.map(task, "Summing"):
        row_counts = own_counts if row_counts is None else row_counts + own_counts
        places = index.add(keys).astype(np.intp)
        if stack:
            records.resize((len(index), size), refcheck=False)
            stack.add(own_records, places, records)
        tallies.add(own_tallies, places, len(index))
    if first is None or row_counts is None or not row_counts.n:
        raise no_rows(row_counts, dataset.encoder.row_options)
    dataset.refuse_totals(row_counts)

    kinds = {name: kind_of(first.columns[name]) for name in encoder.row_options.by}
    places = GroupKeys(index.keys, kinds).order()
    if "excluded" in tallies.sums:
        # A key whose rows are all unusable still names a group, unless they are all outside the subset.
        chosen = tallies.sums["n"] + tallies.sums["unused"] - tallies.sums["excluded"]
        places = places[chosen[places] > 0]
    about_rows = [*notes.about_rows(row_counts, encoder.row_options), *notes.about_formula(encoder.design)]
    return GroupKeys(index.keys[places], kinds), records, places, tallies.take(places).blurred(), about_rows


def _sum_batch(
    encoder: Encoder, stack: Stack | None, batch: Batch
) -> tuple[Keys, Floats, Tallies, RowCounts]:
    labels = Labels.combined([batch.columns[name] for name in encoder.row_options.by]).compact()
    sample, count = encoder.sample(batch), len(labels.keys)
    codes = labels.codes if sample.kept is None else labels.codes[sample.kept]
    records = np.zeros((count, stack.record_size if stack else 0))
    tallies = Tallies.of(encoder.formula_design, batch, sample, labels.codes, count)
    extent = tallies.extent(encoder.formula_design) if sample.batch.size else None
    if sample.batch.size and stack:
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


def _measure_residuals(model: StackedGroups, passes: Passes, chosen: Mask) -> None:
    squares = np.zeros(model.solved.residual.shape)
    for groups, part in revisit(model, passes, chosen, _squares, "Refining"):
        squares[groups] += part
    model.solved.residual[chosen] = np.sqrt(squares[chosen])
    model.solved.settle(model.n)


def _squares(grouped: Grouped, batch: Batch) -> tuple[Indices, Floats]:
    squares = np.empty((len(grouped.groups), grouped.model.stack.outputs))
    grouped.apply(squares=squares)
    return grouped.groups, squares


def _with_fits_alone(model: StackedGroups, passes: Passes, groups: Indices) -> StackedGroups:
    """A group that cannot be solved even alone is left as if it had no rows."""
    alone = {}
    for group, rows in each_group(model.keys, model.tallies, passes, groups, model.stack.size):
        if own := fit_alone(model.encoder, rows, model.spec):
            alone[group] = own
        else:
            model.records[model.places[group]] = 0.0
            model.solved.blank(group)
    return replace(model, alone=alone)


def about_missing_numbers(
    model: Groups, unfitted: Mask, aliased: Mask, df_resid: Floats, baseless_terms: Mask
) -> Iterator[str]:
    """The arrays have a row for each group. The rows of groups that were fitted alone are filled in here."""
    for group, own in model.alone.items():
        unfitted[group], aliased[group], df_resid[group] = False, np.isnan(own.coef[:, 0]), own.df_resid[0]
    few = ~unfitted & (df_resid == 0)
    baseless = ~unfitted & baseless_terms.any(axis=1)
    aliased &= ~baseless_terms
    lacks_term, names = ~unfitted & ~few & aliased.any(axis=1), np.array(model.encoder.columns.names)
    terms, resting = (listing(names[each.any(axis=0)]) for each in (aliased[lacks_term], baseless_terms))
    causes = {
        "with no fit at all": unfitted,
        "with too few rows": few,
        f"with a constant or aliased term ({terms})": lacks_term,
        f"with no row at a baseline level, from which {resting} would be measured": baseless,
    }
    if found := [f"{groups.sum():,} {cause}" for cause, groups in causes.items() if groups.any()]:
        lacking = (unfitted | few | lacks_term | baseless).sum()
        yield f"Numbers are missing for {lacking:,} of {counted(len(model.n), 'group')}: {listing(found)}."
