"""Coefficients and held-out error along a range of penalties."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from lsqkit.engine.learning import learned
from lsqkit.linalg.extended import Floats, Indices
from lsqkit.model.inputs import formula_jobs, opened
from lsqkit.model.lasso import LassoFamily
from lsqkit.model.options import Penalising, check_known
from lsqkit.model.settings import Auto, penalties
from lsqkit.model.training import ridge_family, summed


def _table(
    output: str, leading: Mapping[str, Floats | Indices], terms: Sequence[str], coef: Floats
) -> pl.DataFrame:
    """A term that shares its name with one of the leading columns is written in backticks."""
    names = [f"`{term}`" if term == "output" or term in leading else term for term in terms]
    head = pl.DataFrame({"output": [output] * coef.shape[1], **leading})
    return head.hstack(pl.from_numpy(coef.T, names, orient="row"))


def ridge_path(
    formula: str, data: Any, ridges: ArrayLike | None = None, **options: Unpack[Penalising]
) -> pl.DataFrame:
    """output, ridge, df, loo_mse, gcv and the coefficients, from one decomposition and one more pass.

    `loo_mse` is exact: Σ w e² / n for the leave-one-out errors e, or with `cluster` for the errors of
    leaving out each whole cluster. By default the penalties span the design's spectrum.
    """
    check_known(options, Penalising.__annotations__, "ridge_path")
    given = None if ridges is None else penalties(ridges, "ridges")
    family = ridge_family(
        formula_jobs([formula], opened(data, options), {**options, "ridge": Auto(given)})[0]
    )
    spectrum, n = family.spectrum, family.census.n
    ridges = spectrum.grid() if given is None else given
    loo_mse = family.loo_mse(ridges)
    df_resid = n - len(spectrum.values) + spectrum.shares(ridges).sum(axis=0)
    gcv = n * spectrum.rss(ridges) / np.where(df_resid > 0, df_resid, np.nan)[:, None] ** 2

    tables = []
    for k, output in enumerate(family.recipe.design.outputs):
        coef = family.coefficients(k, ridges)
        leading = {"ridge": ridges, "df": spectrum.df(ridges), "loo_mse": loo_mse[:, k], "gcv": gcv[:, k]}
        tables.append(_table(output, leading, family.recipe.columns.names, coef))
    return pl.concat(tables)


def lasso_path(
    formula: str,
    data: Any,
    lassos: ArrayLike | None = None,
    *,
    ridge: ArrayLike | None = None,
    **options: Unpack[Penalising],
) -> pl.DataFrame:
    """output, lasso, df, cv_mse and the coefficients, from one pass. With `ridge` it is the elastic net.

    `df` counts the coefficients that are not 0. `cv_mse` is from 10 folds that take the rows in turn.
    """
    check_known(options, Penalising.__annotations__, "lasso_path")
    given = None if lassos is None else penalties(lassos, "lassos")
    job = formula_jobs([formula], opened(data, options), {**options, "ridge": ridge, "lasso": Auto()})[0]
    training, tally = summed(replace(job, recipe=learned(job.recipe, job.passes, centre_powers=False)))
    family, tables = LassoFamily.of(training.recipe, tally, job.settings), []
    for k, output in enumerate(training.recipe.design.outputs):
        grid = family.grid(k) if given is None else given
        coef = family.coefficients(k, grid)
        df = ((coef != 0) | (family.scale == 0)[:, None]).sum(axis=0)
        leading = {"lasso": grid, "df": df, "cv_mse": family.cv_mse(k, grid)}
        tables.append(_table(output, leading, training.recipe.columns.names, coef))
    return pl.concat(tables)
