"""Average slopes: the mean over some rows of the fit's derivative, or of its step between levels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Labels
from lsqkit.design.calls import data_nodes, factor_source
from lsqkit.design.coding import CodedTerm
from lsqkit.design.derivatives import column_slopes
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError, OptionError, counted, listing, warn
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Extended, Floats, stacked
from lsqkit.options.values import listed
from lsqkit.passes.encoder import Encoder
from lsqkit.predict.new_data import rows_as_fitted
from lsqkit.predict.prediction import place
from lsqkit.questions.answers import tested_answers
from lsqkit.questions.predictors import Predictors
from lsqkit.questions.totals import Totals, combined, design_rows


@dataclass(frozen=True)
class _Sums:
    """`rows` sums `design_rows` over rows of the total weights `n`, and `faults` counts those left out."""

    rows: Extended
    n: Floats
    faults: Counter[str]

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.rows + other.rows, self.n + other.n, self.faults + other.faults)


def slopes(model: Unbiased, names: Any, data: Any, options: Mapping[str, Any], level: float) -> pl.DataFrame:
    predictors = Predictors.of(model, "slopes()")
    asked = [predictors.sole_use(predictors.varied(name)) for name in listed(names)]
    if not asked:
        raise OptionError("Name a predictor, or a list of them.")
    labels = [label for node in asked for label in _labels(predictors, node)]
    if not labels:
        raise OptionError("slopes() needs at least 2 levels to compare.")

    dataset = rows_as_fitted(model, data, options)
    sums = dataset.passes.reduce(partial(_summed, model, asked, len(labels), dataset.encoder), "Slopes")
    if sums is None or not sums.n.all():
        raise DataError("slopes() needs at least one row that the fit can predict.")
    if sums.faults:
        reasons = (f"{counted(count, 'row')} with {reason}" for reason, count in sums.faults.most_common())
        warn(f"The slopes leave out {listing(reasons)}.")
    if not (finite := np.isfinite(sums.rows.hi).all(axis=1)).all():
        raise DataError(f"The slope along {labels[finite.argmin()]} is infinite in some of these rows.")
    return tested_answers({"term": labels}, combined(model, sums.rows / sums.n[:, None]), level)


def _labels(predictors: Predictors, node: Node) -> list[str]:
    if node in predictors.factors:
        variable = predictors.factors[node]
        levels = predictors.levels_of(node).names
        baseline = variable.place(variable.reference, predictors.encoder.levels)
        return [f"{variable.name}[{level}]" for k, level in enumerate(levels) if k != baseline]
    if predictors.design.kinds[node.text] == "label":
        raise OptionError(f"{node.text} enters the fit only through expressions. Name one of those instead.")
    return [node.title()]


def _summed(model: Unbiased, asked: list[Node], count: int, encoder: Encoder, batch: Batch) -> _Sums:
    """Over the rows that the fit would use and can predict. Only a fault in the predictors is counted."""
    sample, needed = encoder.sample(batch), encoder.design.roles(outputs=False)
    batch, placed = sample.batch, place(model, encoder, sample.batch)
    lacking = {
        f"a missing value in {name}": int(rows.sum())
        for name, rows in sample.missing.items()
        if name in needed
    }
    faults = placed.faults + Counter(lacking)
    predictors = Predictors.of(model, "slopes()")
    size, copies = placed.rows.size, placed.rows.weights
    if not size:
        return _Sums(Extended.zeros(count, len(encoder.columns.names) + 1), np.zeros(count), faults)
    values = predictors.supposing(batch if size == batch.size else batch.take(placed.places), {})
    totals = Totals(encoder.levels, values, groups=np.zeros(size, np.intp), count=1, copies=copies)
    parts = [
        (_steps if node in predictors.factors else _derivative)(predictors, node, totals) for node in asked
    ]
    rows = stacked(parts)
    # Where is.na() has let a row go without a numeric predictor, that row has no slope along it.
    known = (~values.is_missing(node) | (node in predictors.factors) for node in asked)
    n = [own.sum() if copies is None else copies @ own for own in known]
    return _Sums(rows, np.repeat(n, list(map(len, parts))).astype(float), faults)


def _derivative(predictors: Predictors, column: Node, totals: Totals) -> Extended:
    """By the product rule, a term has a part for each of its variables that the column enters."""
    design = predictors.design
    changes = {
        index: column_slopes(variable.node, column.text, totals.values)
        for index, variable in enumerate(design.variables)
        if not variable.is_factor and column.text in variable.node.names()
    }
    cells = {}
    for number, term in enumerate(design.terms):
        if parts := [totals.of_term(term, {k: changes[k]}) for k in term.indices if k in changes]:
            cells[number] = reduce(add, parts)
    offset = Extended.zeros(1, 1)
    for node in design.formula.offsets:
        offset += totals.of_column(column_slopes(node, column.text, totals.values)[0])
    return design_rows(predictors.encoder, cells, offset, constant=0.0)


def _steps(predictors: Predictors, factor: Node, totals: Totals) -> Extended:
    """Every row is given each level in turn, and the baseline's sums are taken from the others'."""
    levels = predictors.levels_of(factor).names

    def at(k: int) -> Totals:
        labels = Labels(np.zeros(totals.values.batch.size, np.int32), (levels[k],))
        return replace(totals, values=predictors.supposing(totals.values.batch, {factor: labels}))

    cells = {}
    offset = Extended.zeros(len(levels), 1)
    for number, term in enumerate(predictors.design.terms):
        uses = [variable for variable in term.variables if factor in data_nodes(variable.node)]
        if len(uses) == 1 and uses[0].is_factor and factor_source(uses[0].node) == factor:
            cells[number] = _at_every_level(at(0), term, term.variables.index(uses[0]))
        elif uses:
            cells[number] = stacked([at(k).of_term(term) for k in range(len(levels))])
    for node in predictors.design.formula.offsets:
        for k in range(len(levels) if factor in data_nodes(node) else 0):
            offset[k] += at(k).of_expression(node)[0]

    rows = design_rows(predictors.encoder, cells, offset, constant=0.0)
    variable = predictors.factors[factor]
    baseline = variable.place(variable.reference, totals.levels)
    return rows[np.arange(len(levels)) != baseline] - rows[baseline]


def _at_every_level(first_level: Totals, term: CodedTerm, position: int) -> Extended:
    """A factor that only picks a term's cell moves the same sums along, so one pass serves all its levels."""
    sizes = [variable.size(first_level.levels) for variable in term.variables]
    chosen = [range(1 if k == position else size) for k, size in enumerate(sizes)]
    used = term.cells(chosen, first_level.levels)
    level = np.arange(sizes[position])[:, None]
    stride = int(np.prod(sizes[:position]))
    cells = Extended.zeros(sizes[position], term.width(first_level.levels))
    cells[level, used + level * stride] = first_level.of_term(term)[:, used]
    return cells
