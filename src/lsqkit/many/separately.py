"""`fit_by` for what the stacks cannot do: each group goes through `fit_model` by itself."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from lsqkit.batch import Batch
from lsqkit.batch.keys import Codes
from lsqkit.errors import DataError, LimitError, LsqkitError, OptionError, counted
from lsqkit.many.group_keys import GroupKeys
from lsqkit.many.group_model import Groups, with_baseless
from lsqkit.many.group_rows import each_group, groups_in
from lsqkit.many.grouping import about_missing_numbers, summed_groups
from lsqkit.many.problems import fit_with_levels, resting_terms
from lsqkit.model import Model, notes
from lsqkit.numerics.extended import Mask
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.spec import Spec

_MOST_NOTES = 10
# What the note on missing numbers counts already.
_COUNTED = re.compile("is aliased: |^Also aliased|^No degrees of freedom")


def fit_separately(dataset: Dataset, spec: Spec) -> Groups:
    """A group whose own rows cannot be fitted is left without a fit. A fault in the data stops them all."""
    encoder, passes = dataset.encoder, dataset.passes
    keys, _, _, tallies, about_rows = summed_groups(dataset, None)
    rests = resting_terms(encoder)[0]
    baselines = np.flatnonzero(rests.any(axis=1))
    spec = replace(spec, unclustered=())
    membership = _membership(dataset, spec, keys) if "row_cov" in spec else None

    alone, failures, empty = {}, {}, np.ones((len(keys), len(baselines)), bool)
    width = len(encoder.design.roles()) + 1
    for group, rows in each_group(keys, tallies, passes, np.arange(len(keys)), width):
        own_spec = spec
        if membership is not None:
            own_spec = spec.having(row_cov=spec["row_cov"][np.ix_(membership == group, membership == group)])
        try:
            alone[group] = model = fit_with_levels(encoder, rows, own_spec)
        except LsqkitError as error:
            if isinstance(error, LimitError | DataError) and not str(error).startswith("No rows are left"):
                raise
            failures[group] = error.with_traceback(None)
        else:
            if baselines.size:
                filled = Dataset(model.encoder, rows).reduce(partial(_filled, model.encoder), "Checking")
                empty[group] = ~filled[baselines]
    if not alone:
        raise failures[0]

    # A combination of levels that no group has is left to aliasing.
    unfitted = ~np.isin(np.arange(len(keys)), list(alone))
    baseless = (empty & ~empty.all(axis=0) & ~unfitted[:, None]) @ rests[baselines]
    groups = Groups(
        encoder=encoder, spec=Spec({}, spec.vector, False), keys=keys, alone=dict(sorted(alone.items()))
    )
    found = (
        *passes.scan.notes,
        *about_rows,
        *about_missing_numbers(groups, unfitted, np.zeros_like(baseless), np.ones(len(keys)), baseless),
        *islice(_shared_notes(groups, failures), _MOST_NOTES),
    )
    return replace(
        groups, alone={k: with_baseless(own, baseless[k]) for k, own in groups.alone.items()}, notes=found
    )


def _membership(dataset: Dataset, spec: Spec, keys: GroupKeys) -> Codes:
    """The group of each row, by which a group finds its own block of row_cov=."""
    dataset.passes.check_order("row_cov= is matched with the rows in their order")
    groups = np.concatenate(list(dataset.passes.map(partial(groups_in, keys), "Grouping")))
    if (size := len(spec["row_cov"])) != len(groups):
        raise OptionError(f"row_cov= has {size:,} rows, but the data has {len(groups):,}.")
    return groups


def _filled(encoder: Encoder, batch: Batch) -> Mask:
    """The factors' columns of `Rows` whose levels some row has."""
    design, levels = encoder.formula_design, encoder.levels
    values, (starts, width) = design.evaluator(encoder.sample(batch).batch), design.structure.starts(levels)
    codes = {
        k: v.codes(values.labels(v.node), levels)[0] for k, v in enumerate(design.variables) if v.is_factor
    }
    filled = np.zeros(width, bool)
    for term, start in zip(design.terms, starts, strict=False):
        filled[start + np.unique(term.first_cell(codes, levels))[:, None] + term.numeric_cells(levels)] = True
    return filled


def _shared_notes(groups: Groups, failures: Mapping[int, LsqkitError]) -> Iterator[str]:
    """The groups' own notes. Those that differ only in their numbers are shown once, for the first group."""
    said = [(group, f"There is no fit. {str(error).splitlines()[0]}") for group, error in failures.items()]
    said += [(group, note) for group, own in groups.alone.items() for note in _own_notes(own)]
    alike: dict[str, dict[int, str]] = {}
    for group, note in said:
        alike.setdefault(re.sub(r"\d[\d,.]*( \w+)?", "", note), {}).setdefault(group, note)
    for found in alike.values():
        group, note = next(iter(found.items()))
        key = ", ".join(map(str, groups.keys.table.row(group)))
        yield f"In {counted(len(found), 'group')}{', such as' if len(found) > 1 else ','} {key}: {note}"


def _own_notes(model: Model) -> list[str]:
    encoder = model.encoder
    common = {*notes.about_rows(model.row_counts, encoder.row_options), *notes.about_formula(encoder.design)}
    return [note for note in model.notes if note not in common and not _COUNTED.search(note)]
