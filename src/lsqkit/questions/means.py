"""Adjusted means (Searle, Speed and Milliken, 1980), and the comparisons between them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import polars as pl

from lsqkit import limits
from lsqkit.design.within import WithinDesign
from lsqkit.errors import LimitError, OptionError, counted
from lsqkit.inference.combinations import Combinations
from lsqkit.inference.distributions import t_tests
from lsqkit.inference.multiple_comparisons import adjusted_tests, checked_adjustment
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Extended, Floats, Indices, stacked
from lsqkit.options.values import count, listed
from lsqkit.questions.answers import answers, apart_from, tested_answers
from lsqkit.questions.grid import Grid
from lsqkit.questions.totals import combined

_DEGREES = ("linear", "quadratic", "cubic")


def means(model: Unbiased, factor: Any, by: Any, at: Mapping[str, Any] | None, level: float) -> pl.DataFrame:
    grid = Grid.of(model, "means()", [*_named(factor), *listed(by)], at)
    blocks = (_means_of(model, rows, level) for rows in grid.blocks())
    estimate, std_error, df, low, high = map(np.vstack, zip(*blocks, strict=True))
    advice = " That needs the absorbed factors as terms, with C()." if model.absorption else ""
    limits = {"conf_low": low, "conf_high": high}
    return answers(model, grid.labels(), estimate, std_error, df=df, tests=limits, advice=advice)


def _means_of(model: Unbiased, rows: Extended, level: float) -> tuple[Floats, ...]:
    """The estimates, their standard errors, their degrees of freedom and their limits."""
    if model.absorption is None:
        found = combined(model, rows)
        (estimate, std_error), df = found.estimates(), found.df
    else:
        estimate = _with_absorbed(model, rows)
        std_error = df = estimate * np.nan
    tests = t_tests(estimate, std_error, df, level)
    return estimate, std_error, df, tests["conf_low"], tests["conf_high"]


def pairwise(
    model: Unbiased,
    factor: Any,
    by: Any,
    at: Mapping[str, Any] | None,
    *,
    adjust: str | None,
    level: float,
    against: Any = None,
) -> pl.DataFrame:
    """The comparisons within one level of `by`, for one output, are a family."""
    adjust, compared = checked_adjustment(adjust, against is not None), _named(factor)
    grid = Grid.of(model, "pairwise()", [*compared, *listed(by)], at)
    size = grid.size(grid.shown[: len(compared)])
    families = np.arange(grid.size(grid.shown)).reshape(-1, size)
    if size < 2:
        raise OptionError("pairwise() needs at least 2 levels to compare.")
    if against is None and families.size * (size - 1) // 2 > limits.GRID_ROWS:
        raise LimitError(f"pairwise() would make more than the limit of {limits.GRID_ROWS:,} comparisons.")
    if adjust == "dunnett" and size > limits.DUNNETT_LEVELS:
        raise LimitError(
            f"adjust='dunnett' is limited to {limits.DUNNETT_LEVELS} levels, not {size:,}. Use adjust='holm'."
        )
    if against is None:
        sides = np.triu_indices(size, 1)
    elif len(listed(against)) == len(compared):
        control = grid.place_of(grid.shown[: len(compared)], listed(against))
        sides = np.delete(np.arange(size), control), np.full(size - 1, control)
    else:
        raise OptionError(f"against= takes one level of each factor that is compared, but is {against!r}.")

    def family(block: Combinations, members: Indices) -> dict[str, Floats]:
        pairs = members[sides[0]], members[sides[1]]
        estimate, std_error = (
            block.pairs(members) if against is None else block.differences(*pairs).estimates()
        )
        df = block.df_of_pairs(*pairs)

        def loadings(output: int) -> Floats:
            return model.covariance.loadings(block.differences(*pairs).directions, output)

        tests = adjusted_tests(estimate, std_error, df, loadings, adjust, level)
        return {"estimate": estimate, "std_error": std_error, "df": df, **tests}

    blocks = (combined(model, rows) for rows in grid.blocks(size))
    found = [family(block, members) for block in blocks for members in families[: len(block.values) // size]]
    columns = {name: np.vstack([each[name] for each in found]) for name in found[0]}
    estimate, std_error, df = map(columns.pop, ("estimate", "std_error", "df"))

    first, second = (families[:, side].ravel() for side in sides)
    labels = list(grid.labels().items())
    levels = pl.concat_str([column for _, column in labels[: len(compared)]], separator=" ")
    names = pl.select(levels).to_series()
    within = apart_from(["contrast"], {name: column[first] for name, column in labels[len(compared) :]})
    contrasts = {"contrast": names[first] + " - " + names[second], **within}
    return answers(model, contrasts, estimate, std_error, df=df, tests=columns)


def trends(
    model: Unbiased, factor: Any, by: Any, at: Mapping[str, Any] | None, *, degree: int | None, level: float
) -> pl.DataFrame:
    """Without a `degree`, up to the quadratic if the levels allow that."""
    if len(listed(factor)) != 1:
        raise OptionError("trends() takes one factor. Give others as by=.")
    grid = Grid.of(model, "trends()", [*listed(factor), *listed(by)], at)
    scores = grid.scores(grid.shown[0])
    size, distinct = len(scores), len(np.unique(scores))
    degree = min(2, distinct - 1) if degree is None else count("degree", degree, 1)
    if not 0 < degree < distinct:
        raise OptionError(
            f"degree= must be at least 1, and less than the {counted(distinct, 'level')} of "
            f"{grid.shown[0].title()}."
        )

    # By Gram-Schmidt, twice over, on the scores times the last polynomial (Forsythe, 1957).
    polynomials = np.full((1, size), size**-0.5)
    for _ in range(degree):
        own = (scores - scores.mean()) * polynomials[-1]
        for _ in range(2):
            own -= polynomials @ own @ polynomials
        polynomials = np.vstack([polynomials, own / np.linalg.norm(own)])

    # What the means share is taken off first, as the weights add up to 0 only to rounding.
    families = (rows[k : k + size] - rows[k] for rows in grid.blocks(size) for k in range(0, len(rows), size))
    found = combined(model, stacked([Extended(polynomials[1:]) @ rows for rows in families]))
    firsts = np.arange(0, grid.size(grid.shown), size)
    names = [_DEGREES[k] if k < len(_DEGREES) else f"degree {k + 1}" for k in range(degree)]
    within = {name: column[firsts.repeat(degree)] for name, column in list(grid.labels().items())[1:]}
    contrasts = {"contrast": names * len(firsts), **apart_from(["contrast"], within)}
    return tested_answers(contrasts, found, level)


def _with_absorbed(model: Unbiased, rows: Extended) -> Floats:
    """The levels of absorbed factors weigh equally too. The fit keeps their effects on every column."""
    design = model.encoder.design
    m = len(model.outputs)
    assert isinstance(design, WithinDesign)
    has_slopes = any(factor.slopes for factor in design.formula.absorbed)
    if design.absorption.split or design.absorption.null or has_slopes:
        return np.full((len(rows), m), np.nan)
    tables = (factor.effects[0] for factor in design.absorption.factors)
    effects = reduce(add, (table.sum() / len(table) for table in tables))
    on_terms = effects[model.columns.layout.positions - 1]
    # The effects also took up the constants of centred powers.
    for base, ladder in design.structure.ladders.items() if design.centres else ():
        for power, (term, column) in enumerate(ladder[1:], start=2):
            constant = Extended.of(-design.centres[base.label()]) ** power
            on_terms[model.columns.terms[term].columns[column]] -= constant
    rows[:, :-1] -= model.solution.working_columns.user_columns(on_terms[None])
    found = combined(model, rows)
    return replace(found, values=found.values + effects[-m:]).estimates()[0]


def _named(factor: Any) -> list[Any]:
    if not (names := listed(factor)):
        raise OptionError("Name a factor, or a list of them.")
    return names
