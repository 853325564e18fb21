"""The tables of a fit, for one group after another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from lsqkit.inference import likelihood, tables
from lsqkit.many import sandwiches
from lsqkit.many.group_model import GroupModel
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.threads import Share, in_parallel
from lsqkit.predict.kept import unused

# A p-value takes as long as this many products in extended precision.
_PRODUCTS_IN_A_TAIL = 200


def coefficients(model: GroupModel, level: float) -> pl.DataFrame:
    solved, found = model.solved, model.sandwiches
    testable = np.full(solved.coef.shape, "ridge" not in model.spec)
    if found is not None:
        std_error, blind = sandwiches.std_errors(model, found)
        testable, df = ~blind, found.df
    elif model.noise_is_known:
        std_error, df = solved.unit_error, np.full(solved.df.shape, np.inf)
    else:
        std_error, df = solved.unit_error * solved.sd(model.n)[..., None], model.df_resid
    arrays = solved.coef, std_error, df[..., None], testable

    def tested(share: Share) -> pl.DataFrame:
        coef, error, own_df, shown = (np.array_split(each, share[1])[share[0]] for each in arrays)
        return tables.tested(coef, error, own_df, shown, level)

    table = pl.concat(in_parallel(tested, _PRODUCTS_IN_A_TAIL * testable.size))
    labels = {"output": model.outputs, "term": model.encoder.columns.names}
    return _labelled(model, labels, table, lambda own: tables.coefficients(own, level))


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def statistics(model: GroupModel) -> pl.DataFrame:
    solved, found, intercept, n = model.solved, model.sandwiches, model.stack.intercept, model.n[:, None]
    sigma, penalised = solved.sd(model.n), "ridge" in model.spec
    known_sd = np.ones(1) if model.noise_is_known else None
    f, df_limits = np.full(sigma.shape, np.nan), model.df_resid if known_sd is None else np.inf
    if found:
        f, df_limits = sandwiches.f_statistics(model, found), found.df
    elif not penalised:
        f = (solved.explained / (sigma if known_sd is None else known_sd)) ** 2 / (solved.df - intercept)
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
        loglik=likelihood.marginal(solved.residual, n, model.log_precision[:, None], known_sd),
        known_sd=known_sd,
    )
    return _labelled(model, {"output": model.outputs}, pl.DataFrame(columns), tables.statistics)


def _ranks(model: GroupModel) -> Floats:
    ranks = np.empty(model.solved.df.shape)
    replace(model.stack, ridges=None).solve(model.records, model.places, rank=ranks)
    return ranks


def _labelled(
    model: GroupModel,
    labels: Mapping[str, Sequence[str]],
    table: pl.DataFrame,
    of_one: Callable[[Model], pl.DataFrame],
) -> pl.DataFrame:
    """Put each row's labels first. A group that was fitted alone has the rows of its own table."""
    rows = np.arange(len(table)).reshape(len(model.n), -1)
    each = pl.DataFrame(list(product(*labels.values())), list(labels), orient="row")
    table = each[(rows % len(each)).ravel()].hstack(table)
    if not model.alone:
        return table
    rows[list(model.alone)] = len(table) + rows[: len(model.alone)]
    return pl.concat([table, *(of_one(own).select(table.columns) for own in model.alone.values())])[
        rows.ravel()
    ]


def keyed(model: GroupModel, table: pl.DataFrame) -> pl.DataFrame:
    """Put each row's keys first. A column that has a key's name gains "_fit"."""
    keys = model.keys.table[np.arange(len(model.n)).repeat(len(table) // len(model.n))]
    return keys.hstack(table.rename(lambda name: unused(name, keys.columns)))
