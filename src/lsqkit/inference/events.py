"""The averages of an event study (Sun and Abraham, 2021), and the rows that a summary shows of any fit.

Each term of sunab() is the effect on one cohort in one period. An average weighs those terms by the rows in
their cells. As in fixest, the weights are taken as known.
"""

from typing import Any

import numpy as np
import polars as pl

from lsqkit.design.cohorts import cohort_and_period, reference_periods
from lsqkit.design.hypotheses import TermNames
from lsqkit.errors import OptionError
from lsqkit.inference import tables
from lsqkit.inference.combinations import Combinations
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import Extended, Floats


def is_event_study(model: Model) -> bool:
    return isinstance(model, Unbiased) and bool(model.cell_weights)


def _cells(model: Model) -> tuple[range, dict[int, str], list[float]]:
    """The columns of sunab(), the suffix of each by the place of its level, and the periods without terms."""
    design = model.encoder.formula_design
    assert design.staggered
    place = [term.variables for term in design.terms].index((design.staggered,))
    (suffixes,) = design.terms[place].chosen(model.encoder.levels)
    return model.columns.terms[place].columns, suffixes, reference_periods(design.staggered.node)


def omitted_periods(model: Model) -> list[int]:
    """The periods from which the others are measured."""
    return list(map(int, _cells(model)[2]))


def periods(model: Model) -> list[int]:
    """All the periods of an event study in order, with those that have no terms."""
    if not is_event_study(model):
        return []
    _, suffixes, omitted = _cells(model)
    return sorted({*map(int, omitted), *(cohort_and_period(each[1:-1])[1] for each in suffixes.values())})


def _shares(model: Unbiased, by: str, weights: Floats | None = None) -> dict[Any, Floats]:
    """For each average, the weight of the rows in every term's cell."""
    columns, suffixes, _ = _cells(model)
    weights = np.array(model.cell_weights) if weights is None else weights
    shares: dict[Any, Floats] = {}
    for column, (place, suffix) in zip(columns, suffixes.items(), strict=True):
        cohort, period = cohort_and_period(suffix[1:-1])
        if weights[place] and (by == "period" or period >= 0):
            key = {"period": period, "cohort": cohort}.get(by, by)
            shares.setdefault(key, np.zeros(len(model.columns.names)))[column] = weights[place]
    return shares


def averages(model: Unbiased, by: str, weights: Floats | None = None) -> tuple[list[Any], Combinations]:
    """The periods, the cohorts or "all", and the average for each. `weights` replace the fit's own."""
    if not (shares := _shares(model, by, weights)):
        raise OptionError("event_study() has nothing to average: none of these rows is treated.")
    keys = sorted(shares) if by == "period" else list(shares)
    matrix = np.array([shares[key] for key in keys])
    return keys, Combinations.of(model, Extended(matrix) / matrix.sum(axis=1, keepdims=True))


def period_term(period: int) -> str:
    return f"period[{period}]"


def term_names(model: Unbiased) -> TermNames:
    """What a hypothesis may name: the terms, and the periods' averages that a summary shows."""
    names = model.columns.names
    if not is_event_study(model):
        return TermNames(names)
    shares = dict.fromkeys(omitted_periods(model), np.zeros(len(names)))
    shares |= {period: each / each.sum() for period, each in _shares(model, "period").items()}
    return TermNames(names, {period_term(period): shares[period] for period in sorted(shares)})


def reported(model: Model, level: float = 0.95) -> pl.DataFrame:
    """The coefficients that mean something alone. The periods' averages stand in for the terms of sunab()."""
    m, place = len(model.outputs), np.arange(len(model.columns.names))
    table, shown = tables.coefficients(model, level), model.listed
    if not (isinstance(model, Unbiased) and is_event_study(model)):
        return table if shown.all() else table.filter(np.tile(shown, m))
    columns, suffixes, _ = _cells(model)
    shown = shown & ~np.isin(place, columns)
    table = table.with_columns(place=np.tile(place, m)).filter(np.tile(shown, m))
    if any(model.cell_weights[level] for level in suffixes):
        keys, found = averages(model, "period")
        estimate, std_error = found.estimates()
        testable = ~model.covariance.blind(found.directions)
        numbers = tables.tested(estimate.T, std_error.T, found.df.T, testable.T, level, model.df_differ)
        labels = tables.table(tables.by_output(model, list(map(period_term, keys))))
        table = pl.concat(
            [table, labels.hstack(numbers).with_columns(place=columns.start)], how="diagonal_relaxed"
        )
    output_order = pl.col("output").cast(pl.Enum(model.outputs))
    return table.sort(output_order, "place", maintain_order=True).drop("place")
