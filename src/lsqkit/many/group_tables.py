"""The tables of a fit, for one group after another, and their summary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from lsqkit.errors import counted, listing
from lsqkit.inference import tables
from lsqkit.many import sandwiches
from lsqkit.many.group_model import Groups, StackedGroups
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.threads import Share, in_parallel
from lsqkit.predict.kept import unused
from lsqkit.report.summary import Section, Summary, number

# A p-value takes as long as this many products in extended precision.
_PRODUCTS_IN_A_TAIL = 200
_QUANTILES = {"Least": 0.0, "25%": 0.25, "Median": 0.5, "75%": 0.75, "Greatest": 1.0}
_MOST_OUTPUTS, _MOST_GROUPS, _MOST_TERMS = 4, 30, 4


def coefficients(model: Groups, level: float) -> pl.DataFrame:
    labels = {"output": model.outputs, "term": model.encoder.columns.names}
    of_one = partial(tables.coefficients, level=level)
    if not isinstance(model, StackedGroups):
        return _of_each(model, _rows(labels).with_columns(estimate=np.nan), of_one)
    solved = model.solved
    testable = np.full(solved.coef.shape, "ridge" not in model.spec)
    if model.meats:
        std_error, blind, df = sandwiches.std_errors(model, model.meats)
        testable = ~blind
    elif model.noise_is_known:
        std_error, df = solved.unit_error, np.full(solved.df.shape, np.inf)
    else:
        std_error, df = solved.unit_error * solved.sd(model.n)[..., None], model.df_resid
    coef, std_error = (np.where(model.baseless[:, None], np.nan, each) for each in (solved.coef, std_error))
    arrays: tuple[Any, ...] = coef, std_error, df[..., None], testable

    def tested(share: Share) -> pl.DataFrame:
        coef, error, own_df, shown = (np.array_split(each, share[1])[share[0]] for each in arrays)
        return tables.tested(coef, error, own_df, shown, level)

    table = pl.concat(in_parallel(tested, _PRODUCTS_IN_A_TAIL * testable.size))
    return _labelled(model, labels, table, of_one)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def statistics(model: Groups) -> pl.DataFrame:
    if not isinstance(model, StackedGroups):
        return _of_each(model, pl.DataFrame({"output": model.outputs, "n": 0}), tables.statistics)
    solved, intercept, n = model.solved, model.stack.intercept, model.n[:, None]
    sigma, penalised = solved.sd(model.n), "ridge" in model.spec
    known_sd = np.ones(1) if model.noise_is_known else None
    f, df_limits = np.full(sigma.shape, np.nan), model.df_resid if known_sd is None else np.inf
    if model.meats:
        f, df_limits = sandwiches.f_statistics(model, model.meats)
    elif not penalised:
        f = (solved.explained / (sigma if known_sd is None else known_sd)) ** 2 / (solved.df - intercept)
    log_precision = model.tallies.sums.get("log_precision", np.zeros(1))[:, None]
    columns = tables.measures(
        n=n,
        rank=_ranks(model) if penalised else solved.df,
        df_resid=model.df_resid,
        whole_df=not penalised,
        centred=intercept,
        sigma=sigma,
        residual=solved.residual,
        shares=solved.shares(),
        f_test=(f, solved.df - intercept, df_limits),
        loglik=tables.normal_loglik(solved.residual, n, log_precision, known_sd),
        known_sd=known_sd,
    )
    return _labelled(model, {"output": model.outputs}, pl.DataFrame(columns), tables.statistics)


def _ranks(model: StackedGroups) -> Floats:
    ranks = np.empty(model.solved.df.shape)
    replace(model.stack, ridges=None).solve(model.records, model.places, rank=ranks)
    return ranks


def _rows(labels: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    return pl.DataFrame(list(product(*labels.values())), dict.fromkeys(labels, pl.String), orient="row")


def _of_each(model: Groups, blank: pl.DataFrame, of_one: Callable[[Model], pl.DataFrame]) -> pl.DataFrame:
    """A group without a fit has the `blank` rows."""
    each = (of_one(model.alone[group]) if group in model.alone else blank for group in range(len(model.keys)))
    return pl.concat(each, how="diagonal_relaxed")


def _labelled(
    model: StackedGroups,
    labels: Mapping[str, Sequence[str]],
    table: pl.DataFrame,
    of_one: Callable[[Model], pl.DataFrame],
) -> pl.DataFrame:
    """Put each row's labels first. A group that was fitted alone has the rows of its own table."""
    rows = np.arange(len(table)).reshape(len(model.n), -1)
    each = _rows(labels)
    table = each[(rows % len(each)).ravel()].hstack(table)
    if not model.alone:
        return table
    rows[list(model.alone)] = len(table) + rows[: len(model.alone)]
    own_tables = (of_one(model.member(group)).select(table.columns) for group in model.alone)
    return pl.concat([table, *own_tables])[rows.ravel()]


def keyed(model: Groups, table: pl.DataFrame) -> pl.DataFrame:
    """Put each row's keys first. A column that has a key's name gains "_fit"."""
    keys = model.keys.table[np.arange(len(model.n)).repeat(len(table) // len(model.n))]
    return keys.hstack(table.rename(lambda name: unused(name, keys.columns)))


def summarise(model: Groups) -> Summary:
    estimates, measures = coefficients(model, 0.95), statistics(model)
    smooths = model.encoder.formula_design.structure.smooths
    bases = {model.encoder.columns.terms[place].columns for place in smooths}
    terms = [name for k, name in enumerate(model.encoder.columns.names) if not any(k in own for own in bases)]
    sections = []
    for output in model.outputs[:_MOST_OUTPUTS]:
        own, by_term = measures.filter(output=output), estimates.filter(output=output)
        columns = {term: by_term.filter(term=term)["estimate"] for term in terms}
        header, rows = _table(model, columns, own)
        sections.append(Section(output if len(model.outputs) > 1 else "", header, rows, []))
    method = (
        f"{model.title} in each of "
        f"{counted(len(model.n), 'group')} of {listing(model.keys.kinds)}, "
        f"on {counted(int(model.n.sum()), 'row')}"
    )
    if len(model.outputs) > _MOST_OUTPUTS:
        method += f"; the first {_MOST_OUTPUTS} of {len(model.outputs):,} outputs"
    return Summary(model.encoder.formula_design.text, method, sections, model.notes)


def _table(
    model: Groups, estimates: dict[str, pl.Series], statistics: pl.DataFrame
) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """A row for each of a few groups, or else for each term."""
    columns = [*estimates.items(), ("Resid. SD", statistics["sigma"]), ("R²", statistics["r2"])]
    if len(model.n) > _MOST_GROUPS or len(estimates) > _MOST_TERMS:
        return ("Term", *_QUANTILES), [_quantiles(*column) for column in columns]
    keys = (", ".join(map(str, key)) for key in model.keys.table.iter_rows())
    numbers = ([number(value, 4) for value in values] for _, values in columns)
    rows = list(zip(keys, (f"{n:,.0f}" for n in model.n), *numbers, strict=True))
    return (", ".join(model.keys.kinds), "n", *(name for name, _ in columns)), rows


def _quantiles(name: str, values: pl.Series) -> tuple[str, ...]:
    known = values.drop_nans()
    return name, *(number(known.quantile(share, "linear"), 4) for share in _QUANTILES.values())
