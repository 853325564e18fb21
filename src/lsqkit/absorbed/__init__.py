"""Absorbed factors. An estimator is given the rows with the factors' effects removed, and need not know."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from lsqkit import limits
from lsqkit.absorbed.cells import factors_of, find_factors, read_cells
from lsqkit.absorbed.leverage import leverages, smaller_levels
from lsqkit.absorbed.rank import Rank, clustered_rank, rank_of
from lsqkit.absorbed.removal import CLOSE, CLOSEST, Removal, changed
from lsqkit.batch import Batch
from lsqkit.batch.keys import KeyIndex, key_columns
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels, united
from lsqkit.design.within import Absorption, WithinDesign, design_of
from lsqkit.errors import DataError, OptionError, counted, listing
from lsqkit.model import Model, Unbiased
from lsqkit.model.notes import about_perfect
from lsqkit.numerics.extended import ROUNDING, Indices
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.learning import learned
from lsqkit.passes.scans import keep_batches
from lsqkit.passes.sums import check_width
from lsqkit.spec import Spec

# Fewer levels cannot fill the folds of cross-validation.
_LEVELS_TO_HOLD_OUT = 10


class Removed(NamedTuple):
    """The effects, found to a `tolerance`, and the factors' rank."""

    removal: Removal
    rank: Rank
    tolerance: float

    def judged(self) -> "Removed":
        self.removal.judge(self.tolerance)
        return self

    def part(self, dataset: Dataset, levels: Levels, columns: Indices) -> "Removed":
        """For a design on the same rows, which has some of these `columns`."""
        plain, absorption = dataset.encoder.design, self.removal.absorption
        assert isinstance(plain, FormulaDesign)
        factors = [replace(factor, effects=()) for factor in absorption.factors]
        design = WithinDesign.of(plain, replace(absorption, factors=factors))
        dataset = dataset.encoded_by(Encoder(design, self.removal.rows.encoder.row_options))
        return self._replace(removal=self.removal.part(_laid_out(dataset, plain, levels), columns)).judged()


def fit_within(
    fit: Callable[[Dataset, Spec], Model], dataset: Dataset, spec: Spec, removed: Removed | None = None
) -> tuple[Model, Dataset]:
    """The model, and the rows that it was given. Their effects may have been `removed` already."""
    if not _absorbs(dataset):
        return fit(dataset, spec), dataset
    removal, rank, tolerance = removed or refined(dataset, spec).judged()
    model = fit(removal.rows, spec)
    if not (tolerance == CLOSEST or removal.is_settled(model)):
        removal.remove(CLOSEST)
        model = fit(removal.rows, spec)
    notes = (*_about_factors(removal.absorption, rank), *_about_columns(model, removal), *model.notes)
    return replace(removal.with_error(model), notes=notes), removal.rows


def within(dataset: Dataset, spec: Spec) -> Dataset:
    """The rows without the effects, for a path of penalties."""
    if not _absorbs(dataset):
        return dataset
    encoder = learned(dataset.encoder, dataset.passes, centre_powers=False)
    return refined(dataset.encoded_by(encoder), spec, is_penalised=True).judged().removal.rows


def with_leverages(dataset: Dataset) -> Dataset:
    """The rows of a fitted model, which know the factors' leverage unless the factors are past its limit."""
    design = dataset.encoder.design
    count = smaller_levels(design.absorption.factors) if isinstance(design, WithinDesign) else np.inf
    if count <= limits.LEVERAGE_LEVELS:
        # Rows that were not fitted may all be singletons, and have no leverage anyway.
        with suppress(DataError):
            factors, cells, _ = find_factors(dataset)
            if smaller_levels(factors) == count:
                return changed(dataset, leverages=leverages(factors, cells))
    return dataset


def without_leverages(model: Model, dataset: Dataset) -> Model:
    """They grow with the rows, so a model does not keep them."""
    if not (model.absorption and model.absorption.leverages):
        return model
    return replace(model, encoder=changed(replace(dataset, encoder=model.encoder), leverages=None).encoder)


def _absorbs(dataset: Dataset) -> bool:
    design = dataset.encoder.design
    return isinstance(design, FormulaDesign) and bool(design.formula.absorbed)


def refined(dataset: Dataset, spec: Spec, is_penalised: bool = False) -> Removed:
    """The effects on every column. What they leave of each has yet to be `judged`."""
    is_penalised |= "ridge" in spec or "lasso" in spec
    design, clustered = dataset.encoder.formula_design, dataset.encoder.row_options.cluster is not None
    keep_batches(dataset.passes.scan)
    indexes, cells, levels = read_cells(dataset)
    factors, cells, singletons = factors_of(dataset, indexes, cells)
    needs_leverages = spec["se"] in ("hc2", "hc3") or (isinstance(spec["ridge"], Auto) and not clustered)
    if needs_leverages and (count := smaller_levels(factors)) > limits.LEVERAGE_LEVELS:
        request = f"se={spec['se']!r}" if "se" in spec else 'ridge="auto" without cluster='
        raise OptionError(
            f"{request} needs each row's leverage. That has an exact method only if the absorbed factors "
            f"beside the largest have at most {limits.LEVERAGE_LEVELS:,} levels, not {count:,}."
        )
    absorption = Absorption(factors=factors, singletons=singletons)
    dataset = dataset.encoded_by(replace(dataset.encoder, design=WithinDesign.of(design, absorption)))
    if isinstance(spec["lasso"], Auto) and not clustered:
        dataset = _holding_out_levels(dataset)

    # A penalty gives almost no coefficient to a column of rounding alone, unless that column is scaled up.
    removal = Removal(_with_levels(dataset, design, levels), cells, not is_penalised or spec["standardize"])
    removal.refine(tolerance := CLOSEST if is_penalised else CLOSE)
    rank = rank_of(factors, cells, removal.schur)
    removal.change(rank=rank.count, split=rank.split, null=rank.null)
    if clustered:
        removal.change(clustered_rank=clustered_rank(removal.rows, cells))
    if needs_leverages:
        removal.change(leverages=leverages(factors, cells))
    return Removed(removal, rank, tolerance)


def _holding_out_levels(dataset: Dataset) -> Dataset:
    """Folds must take whole levels: the other rows of a level would give a held-out row away."""
    factor = max(design_of(dataset.encoder.design).absorption.factors, key=lambda each: len(each.index))
    counts = [len(KeyIndex(keys)) for keys in key_columns(factor.index.keys)]
    key = factor.term.keys[int(np.argmax(counts))]
    if key.kind != "name" or max(counts) < _LEVELS_TO_HOLD_OUT:
        return dataset
    row_options = replace(dataset.encoder.row_options, cluster=key.text)
    return replace(dataset, encoder=replace(dataset.encoder, row_options=row_options))


def _with_levels(dataset: Dataset, plain: FormulaDesign, levels: Levels) -> Dataset:
    """The levels of the terms' own factors fix the columns, and so must be known before any are summed."""
    if not levels:
        return dataset
    if design_of(dataset.encoder.design).absorption.singletons:  # They may have had levels to themselves.
        levels = (
            dataset.passes.reduce(partial(_levels, plain, dataset.encoder), "Finding levels", united) or {}
        )
    return _laid_out(dataset, plain, levels)


def _laid_out(dataset: Dataset, plain: FormulaDesign, levels: Levels) -> Dataset:
    """The rows are made dense, so batches must shrink where a few columns become many."""
    width, passes = check_width(plain, levels), dataset.passes
    passes = passes.by_row(width // 4) if levels and width > 3 * len(plain.kinds) + 4 else passes
    return changed(
        replace(dataset, encoder=replace(dataset.encoder, levels=levels), passes=passes), levels=levels
    )


def _levels(plain: FormulaDesign, encoder: Encoder, batch: Batch) -> Levels | None:
    used = encoder.sample(batch).batch
    return plain.levels_in(used) if used.size else None


def _about_factors(absorption: Absorption, rank: Rank) -> Iterator[str]:
    if absorption.singletons:
        dropped = counted(absorption.singletons, "row")
        yield f"Dropped {dropped} alone in a level of an absorbed factor (singletons)."
    for factor in absorption.factors:
        lacking = (factor.basis.inverse[:, 1:] == 0).sum(axis=0).tolist()
        for slope, count in compress(zip(factor.term.slopes, lacking, strict=True), lacking):
            yield (
                f"There is no slope along {slope.label()} in {counted(count, 'level')} of "
                f"{factor.term.name}, where that variable is constant or follows from the other slopes."
            )
    for pair in sorted(absorption.split, key=lambda pair: sorted(pair.factors)):
        both = listing(absorption.factors[k].term.name for k in sorted(pair.factors))
        yield (
            f"The levels of {both} fall into {pair.labels[0].max() + 1:,} connected sets. "
            "Their effects can be compared only within a set."
        )
    if absorption.null:
        yield "The absorbed factors overlap, so effects() is one of many choices that fit equally well."
    if not rank.is_exact:
        yield (
            f"The absorbed factors' rank of {rank.count:,} is an upper bound, so df_resid may be too low. "
            f"To find it exactly, those beside the largest may have {limits.RANK_LEVELS:,} levels in all."
        )


def _about_columns(model: Model, removal: Removal) -> Iterator[str]:
    """Only the removal knows how large the columns were."""
    if not isinstance(model, Unbiased):
        explained = removal.explained[model.columns.layout.positions - 1]
        if names := listing(compress(model.columns.names, explained)):
            yield f"The absorbed factors explain {names}, and so leave a coefficient of 0."
    elif model.df_resid.all():
        perfect = model.solution.residuals.norm <= 4 * ROUNDING * removal.whole[-len(model.outputs) :]
        yield from about_perfect(model.outputs, perfect)
