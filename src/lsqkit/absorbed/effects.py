"""The tables of the absorbed effects: by level, and by row."""

from functools import partial

import numpy as np
import polars as pl

from lsqkit.batch import Batch
from lsqkit.batch.keys import Codes, spelt
from lsqkit.design.within import Absorption, design_of, sets_between
from lsqkit.errors import OptionError
from lsqkit.model import Model
from lsqkit.numerics.extended import Extended, Floats, Indices, side_by_side
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder


def _tables(model: Model) -> tuple[Absorption, list[list[Extended]], list[Indices]]:
    """For each factor: the (levels, outputs) effects of its constant and slopes, and its levels' order."""
    absorption, m = model.absorption, len(model.outputs)
    if absorption is None:
        raise OptionError("effects() needs absorbed factors, as in y ~ x | firm.")
    # The fit keeps the effects on every column, and those on the outputs less the terms are wanted.
    residual = side_by_side([-model.solution.predict.matrix[1:].T, Extended(np.eye(m))]).T
    factors = absorption.factors
    tables = [own.basis.along_variables([table @ residual for table in own.effects]) for own in factors]
    orders = [np.argsort(factor.index.keys) for factor in factors]
    _set_baselines(absorption, tables, orders)
    return absorption, tables, orders


def effects(model: Model) -> pl.DataFrame:
    absorption, tables, orders = _tables(model)
    factors, parts = absorption.factors, []
    for factor, own, order, sets in zip(factors, tables, orders, _sets(absorption, orders), strict=True):
        term, levels = factor.term, pl.Series(spelt(factor.index.keys[order]), dtype=pl.String)
        names = [term.name, *(f"{term.name}[{slope.label()}]" for slope in term.slopes)]
        parts += [
            (name, levels, table.hi[order], sets[order]) for name, table in zip(names, own, strict=True)
        ]
    found = pl.concat(
        pl.select(output=pl.lit(output), factor=pl.lit(name), level=levels, estimate=values[:, j], set=sets)
        for j, output in enumerate(model.outputs)
        for name, levels, values, sets in parts
    )
    return found if len(factors) > 1 else found.drop("set")


def effects_by_row(model: Model, dataset: Dataset) -> pl.DataFrame:
    """A row for each output of each row, and a column for each factor, which counts its slopes too."""
    tables = _tables(model)[1]
    dataset.passes.check_order()
    names = ["output_" if name == "output" else name for name in dict.fromkeys(model.absorbed_names)]
    parts = dataset.passes.by_row(len(model.outputs)).map(
        partial(_of_rows, dataset.encoder, tables), "Effects"
    )
    found = np.concatenate([np.empty((0, len(names))), *parts])
    outputs = pl.Series("output", model.outputs).gather(np.arange(len(found)) % len(model.outputs))
    return pl.DataFrame(
        [outputs, *(pl.Series(*each, nan_to_null=True) for each in zip(names, found.T, strict=True))]
    )


def _of_rows(encoder: Encoder, tables: list[list[Extended]], batch: Batch) -> Floats:
    """NaN where the fit does not know a row's level, or its slope there."""
    design, found = design_of(encoder.design), dict[str, Floats]()
    for factor, (constants, *slopes) in zip(design.absorption.factors, tables, strict=True):
        values = design.evaluator(batch, strict=False)
        nodes = (*factor.term.keys, *factor.term.slopes)
        rows = np.flatnonzero(~np.logical_or.reduce(list(map(values.is_missing, nodes))))
        at = factor.locate(values := design.evaluator(batch.take(rows), strict=False))
        known = ~np.logical_or.reduce(
            [at.codes < 0, factor.basis.undetermined(*at), *values.undefined.values()]
        )
        total = sum(
            (table[at.codes] * x[:, None] for table, x in zip(slopes, at.slopes, strict=True)),
            constants[at.codes],
        )
        own = np.full((batch.size, total.shape[1]), np.nan)
        own[rows[known]] = total.hi[known]
        found[factor.term.name] = found.get(factor.term.name, 0.0) + own.ravel()
    return np.column_stack(list(found.values()))


def _set_baselines(absorption: Absorption, tables: list[list[Extended]], orders: list[Indices]) -> None:
    """In each later factor, the first level of a connected set becomes 0, and an earlier factor makes up."""
    for k in range(len(tables) - 1, 0, -1):
        pairs = [sets_between(absorption.split, list(map(len, orders)), k, other) for other in range(k)]
        other = int(np.argmax([own.max() for own, _ in pairs]))
        own, theirs = pairs[other]
        baselines = tables[k][0][orders[k][_first_places(own[orders[k]])]]
        tables[k][0], tables[other][0] = tables[k][0] - baselines[own], tables[other][0] + baselines[theirs]


def _first_places(labels: Codes) -> Indices:
    return np.unique(labels, return_index=True)[1]


def _sets(absorption: Absorption, orders: list[Indices]) -> list[Indices]:
    """For each factor, a number from 1 that its levels share if no pair of factors parts them.

    A pair's sets are numbered by their count of levels, the most first, and then by their first level.
    """
    numbers = [np.zeros(len(order), np.int64) for order in orders]
    for pair in sorted(absorption.split, key=lambda pair: sorted(pair.factors)):
        (first, own), (second, theirs) = sorted(zip(pair.factors, pair.labels, strict=True))
        sizes = np.bincount(own) + np.bincount(theirs)
        ranks = np.argsort(np.lexsort((_first_places(own[orders[first]]), -sizes)))
        for k, labels in (first, own), (second, theirs):
            numbers[k] = np.unique(numbers[k] * len(ranks) + ranks[labels], return_inverse=True)[1]
    return [own + 1 for own in numbers]
