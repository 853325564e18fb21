"""Adjusted means, and the comparisons between them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import polars as pl

from lsqkit import limits
from lsqkit.design.within import WithinDesign
from lsqkit.errors import LimitError, OptionError
from lsqkit.inference.distributions import t_tests
from lsqkit.inference.multiple_comparisons import adjusted_tests, check_adjustment
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.options.values import listed
from lsqkit.questions.answers import answers, apart_from
from lsqkit.questions.grid import Grid
from lsqkit.questions.totals import combined


def means(model: Unbiased, factor: Any, by: Any, at: Mapping[str, Any] | None, level: float) -> pl.DataFrame:
    grid = Grid.of(model, "means()", [*_named(factor), *listed(by)], at)
    blocks = (_means_of(model, rows, level) for rows in grid.blocks())
    estimate, std_error, low, high = map(np.vstack, zip(*blocks, strict=True))
    return answers(model, grid.labels(), estimate, std_error, tests={"conf_low": low, "conf_high": high})


def _means_of(model: Unbiased, rows: Extended, level: float) -> tuple[Floats, Floats, Floats, Floats]:
    """The estimates, their standard errors and their limits."""
    if model.absorption is None:
        found = combined(model, rows)
        (estimate, std_error), df = found.estimates(), found.df
    else:
        estimate = _with_absorbed(model, rows)
        std_error = df = estimate * np.nan
    tests = t_tests(estimate, std_error, df, level)
    return estimate, std_error, tests["conf_low"], tests["conf_high"]


def pairwise(
    model: Unbiased, factor: Any, by: Any, at: Mapping[str, Any] | None, *, adjust: str, level: float
) -> pl.DataFrame:
    """The comparisons within one level of `by`, for one output, are a family."""
    check_adjustment(adjust)
    compared = _named(factor)
    grid = Grid.of(model, "pairwise()", [*compared, *listed(by)], at)
    size = grid.size(grid.shown[: len(compared)])
    families = np.arange(grid.size(grid.shown)).reshape(-1, size)
    if size < 2:
        raise OptionError("pairwise() needs at least 2 levels to compare.")
    if families.size * (size - 1) // 2 > limits.GRID_ROWS:
        raise LimitError(f"pairwise() would make more than the limit of {limits.GRID_ROWS:,} comparisons.")

    blocks = (combined(model, rows) for rows in grid.blocks(size))
    found = (block.pairs(family) for block in blocks for family in families[: len(block.values) // size])
    estimates, errors = zip(*found, strict=True)
    tests = [
        adjusted_tests(*each, model.covariance.df, adjust, level)
        for each in zip(estimates, errors, strict=True)
    ]

    first, second = (families[:, side].ravel() for side in np.triu_indices(size, 1))
    labels = list(grid.labels().items())
    levels = pl.concat_str([column for _, column in labels[: len(compared)]], separator=" ")
    names = pl.select(levels).to_series()
    within = apart_from(["contrast"], {name: column[first] for name, column in labels[len(compared) :]})
    return answers(
        model,
        {"contrast": names[first] + " - " + names[second], **within},
        np.vstack(estimates),
        np.vstack(errors),
        tests={name: np.vstack([family[name] for family in tests]) for name in tests[0]},
    )


def _with_absorbed(model: Unbiased, rows: Extended) -> Floats:
    """The levels of absorbed factors weigh equally too. The fit keeps their effects on every column."""
    design = model.encoder.design
    m = len(model.outputs)
    assert isinstance(design, WithinDesign)
    if (
        design.absorption.split
        or design.absorption.null
        or any(factor.slopes for factor in design.formula.absorbed)
    ):
        return np.full((len(rows), m), np.nan)
    tables = (factor.effects[0] for factor in design.absorption.factors)
    effects = reduce(add, (table.sum() / len(table) for table in tables))
    on_terms = effects[model.columns.layout.positions - 1]
    # The effects also took up the constants of centred powers.
    for base, ladder in design.structure.ladders.items() if design.centres else ():
        for power, (term, column) in enumerate(ladder[1:], start=2):
            on_terms[model.columns.terms[term].columns[column]] -= (
                Extended.of(-design.centres[base.label()]) ** power
            )
    rows[:, :-1] -= model.solution.working_columns.user_columns(on_terms[None])
    found = combined(model, rows)
    return replace(found, values=found.values + effects[-m:]).estimates()[0]


def _named(factor: Any) -> list[Any]:
    if not (names := listed(factor)):
        raise OptionError("Name a factor, or a list of them.")
    return names
