"""Coefficients and held-out error along a range of penalties."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from lsqkit.estimators.lasso import LassoPath
from lsqkit.fitting import ridge_fits, summed
from lsqkit.inputs.datasets import formula_jobs, opened
from lsqkit.linalg.extended import Floats, Indices
from lsqkit.options import Penalising, check_known
from lsqkit.passes.learning import learned
from lsqkit.spec import Auto, penalties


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
    path = ridge_fits(formula_jobs([formula], opened(data, options), {**options, "ridge": Auto(given)})[0])
    spectrum, n = path.spectrum, path.row_counts.n
    ridges = spectrum.grid() if given is None else given
    loo_mse = path.loo_mse(ridges)
    df_resid = n - len(spectrum.values) + spectrum.shares(ridges).sum(axis=0)
    gcv = n * spectrum.rss(ridges) / np.where(df_resid > 0, df_resid, np.nan)[:, None] ** 2

    tables = []
    for k, output in enumerate(path.encoder.design.outputs):
        coef = path.coefficients(k, ridges)
        leading = {"ridge": ridges, "df": spectrum.df(ridges), "loo_mse": loo_mse[:, k], "gcv": gcv[:, k]}
        tables.append(_table(output, leading, path.encoder.columns.names, coef))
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
    dataset, sums = summed(replace(job, encoder=learned(job.encoder, job.passes, centre_powers=False)))
    path, tables = LassoPath.of(dataset.encoder, sums, job.spec), []
    for k, output in enumerate(dataset.encoder.design.outputs):
        grid = path.grid(k) if given is None else given
        coef = path.coefficients(k, grid)
        df = ((coef != 0) | (path.scale == 0)[:, None]).sum(axis=0)
        leading = {"lasso": grid, "df": df, "cv_mse": path.cv_mse(k, grid)}
        tables.append(_table(output, leading, dataset.encoder.columns.names, coef))
    return pl.concat(tables)
