"""Absorbed factors. An estimator is given the rows with the factors' effects removed, and need not know."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit import limits
from lsqkit.absorbed import rank
from lsqkit.absorbed.accuracy import check_aliasing, is_settled, with_iteration_error
from lsqkit.absorbed.factors import find_factors
from lsqkit.absorbed.leverage import leverages, smaller_levels
from lsqkit.absorbed.removal import Removal, changed, design_of
from lsqkit.batch import Batch
from lsqkit.batch.keys import KeyIndex, key_columns
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels, united
from lsqkit.design.within import Absorption, WithinDesign
from lsqkit.errors import DataError, OptionError
from lsqkit.model import Model
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.learning import learned
from lsqkit.passes.sums import check_width
from lsqkit.spec import Spec

# The first tolerance is enough unless columns are nearly alike. The second is all that float64 can do.
_CLOSE, _CLOSEST = 1e-13, 1e-15
# Leverages that no option asks for are worth this many products.
_SPARE_WORK = 10**9
# With fewer levels, one row has little part in its level's effect, and there are too few to fill the folds.
_LEVELS_TO_HOLD_OUT = 30


def fit_within(fit: Callable[[Dataset, Spec], Model], dataset: Dataset, spec: Spec) -> tuple[Model, Dataset]:
    """The model, and the rows that it was given."""
    if not _absorbs(dataset):
        return fit(dataset, spec), dataset
    removal = _prepared(dataset, spec)
    for tolerance in [_CLOSEST] if "ridge" in spec or "lasso" in spec else [_CLOSE, _CLOSEST]:
        rows = removal.rows(tolerance)
        model = fit(rows, spec)
        if is_settled(model):
            break
    check_aliasing(model, lambda: fit(_prepared(_evenly_weighted(dataset), spec).rows(_CLOSEST), spec))
    return with_iteration_error(model), rows


def within(dataset: Dataset, spec: Spec) -> Dataset:
    """The rows without the effects, for a path of penalties."""
    if not _absorbs(dataset):
        return dataset
    encoder = learned(dataset.encoder, dataset.passes, centre_powers=False)
    return _prepared(replace(dataset, encoder=encoder), spec).rows(_CLOSEST)


def with_leverages(dataset: Dataset) -> Dataset:
    """The rows of a fitted model, which know the factors' leverage if that is not costly to find."""
    design = dataset.encoder.design
    count = smaller_levels(design.absorption.factors) if isinstance(design, WithinDesign) else np.inf
    if count <= limits.LEVERAGE_LEVELS:
        # Rows that were not fitted may all be singletons, and have no leverage anyway.
        with suppress(DataError):
            factors, cells, _ = find_factors(dataset)
            if len(cells) * count <= _SPARE_WORK and smaller_levels(factors) == count:
                return changed(dataset, leverages=leverages(factors, cells))
    return dataset


def without_leverages(model: Model, dataset: Dataset) -> Model:
    """They grow with the rows, so a model does not keep them."""
    if not (model.absorption and model.absorption.leverages):
        return model
    return replace(model, encoder=changed(replace(dataset, encoder=model.encoder), leverages=None).encoder)


def _evenly_weighted(dataset: Dataset) -> Dataset:
    encoder = dataset.encoder
    return dataset.encoded_by(replace(encoder, row_options=replace(encoder.row_options, evenly=True)))


def _absorbs(dataset: Dataset) -> bool:
    design = dataset.encoder.design
    return isinstance(design, FormulaDesign) and bool(design.formula.absorbed)


def _prepared(dataset: Dataset, spec: Spec) -> Removal:
    design, clustered = dataset.encoder.design, dataset.encoder.row_options.cluster is not None
    assert isinstance(design, FormulaDesign)
    factors, cells, singletons = find_factors(dataset)
    shared, split = rank.overlaps(factors, cells)
    absorption = Absorption(
        factors=factors,
        split=split,
        rank=rank.rank_of(factors, shared, range(len(factors))),
        singletons=singletons,
    )
    dataset = replace(dataset, encoder=replace(dataset.encoder, design=WithinDesign.of(design, absorption)))
    if clustered:
        dataset = changed(dataset, clustered_rank=rank.clustered_rank(dataset, shared))
    elif isinstance(spec["lasso"], Auto):
        dataset = _holding_out_levels(dataset)

    if spec["se"] in ("hc2", "hc3") or (isinstance(spec["ridge"], Auto) and not clustered):
        if (count := smaller_levels(factors)) > limits.LEVERAGE_LEVELS:
            request = f"se={spec['se']!r}" if "se" in spec else 'ridge="auto" without cluster='
            raise OptionError(
                f"{request} needs each row's leverage. That has an exact method only if the absorbed factors "
                f"beside the largest have at most {limits.LEVERAGE_LEVELS:,} levels, not {count:,}."
            )
        dataset = changed(dataset, leverages=leverages(factors, cells))
    return Removal(_with_levels(dataset, design), cells)


def _holding_out_levels(dataset: Dataset) -> Dataset:
    """Folds must take whole levels: the other rows of a level would give a held-out row away."""
    factor = max(design_of(dataset).absorption.factors, key=lambda each: len(each.index))
    counts = [len(KeyIndex(keys)) for keys in key_columns(factor.index.keys)]
    key = factor.term.keys[int(np.argmax(counts))]
    if key.kind != "name" or max(counts) < _LEVELS_TO_HOLD_OUT:
        return dataset
    row_options = replace(dataset.encoder.row_options, cluster=key.text)
    return replace(dataset, encoder=replace(dataset.encoder, row_options=row_options))


def _with_levels(dataset: Dataset, plain: FormulaDesign) -> Dataset:
    """The levels of the terms' own factors fix the columns, and so must be known before any are summed."""
    if all(not variable.is_factor for variable in plain.structure.encoded_variables):
        return dataset
    levels = dataset.passes.reduce(partial(_levels, plain, dataset.encoder), "Finding levels", united) or {}
    # The rows are made dense, so batches must shrink where a few columns become many.
    width, passes = check_width(plain, levels), dataset.passes
    passes = passes.by_row(width // 4) if width > 3 * len(plain.kinds) + 4 else passes
    return changed(
        replace(dataset, encoder=replace(dataset.encoder, levels=levels), passes=passes), levels=levels
    )


def _levels(plain: FormulaDesign, encoder: Encoder, batch: Batch) -> Levels | None:
    used = encoder.sample(batch).batch
    return plain.levels_in(used) if used.size else None
