"""Several formulas side by side, on the rows that all of them can use."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from lsqkit.errors import OptionError
from lsqkit.fitting import train
from lsqkit.inference import tables
from lsqkit.inputs.datasets import Job, formula_jobs, formula_list, opened
from lsqkit.linalg.extended import Floats
from lsqkit.linalg.influence import Influence
from lsqkit.model import Model
from lsqkit.options import Penalising, check_known
from lsqkit.passes.dataset import Dataset


def compare(
    formulas: str | Sequence[str],
    data: Any,
    *,
    ridge: ArrayLike | Literal["auto"] | None = None,
    **options: Unpack[Penalising],
) -> pl.DataFrame:
    """model, n, rank, train_mse, loo_mse, aic, bic. The errors are Σ w e² / n, and leave-one-out is exact.

    With several outputs there is a row for each, named in a column `output`.
    """
    check_known(options, Penalising.__annotations__.keys() - {"cluster"}, "compare")
    formulas = formula_list(formulas)
    jobs = formula_jobs(formulas, opened(data, options), {**options, "ridge": ridge})
    if len({job.encoder.design.outputs for job in jobs}) > 1:
        raise OptionError("The formulas have different outputs, so their errors cannot be compared.")
    parts = []
    for formula, job in zip(formulas, jobs, strict=True):
        model = train(job)
        columns = tables.statistics(model).with_columns(
            model=pl.lit(formula),
            train_mse=pl.col("rss") / model.row_counts.n,
            loo_mse=pl.Series(_loo_mse(model, job)),
        )
        output = ["output"] * (len(model.outputs) > 1)
        parts.append(columns.select("model", *output, "n", "rank", "train_mse", "loo_mse", "aic", "bic"))
    return pl.concat(parts)


def _loo_mse(model: Model, job: Job) -> Floats:
    if model.penalty is not None:
        return model.penalty.loo_rmse**2
    fitted, everything = (
        Influence.of(model.unbiased("leverage"), model.solution),
        np.arange(len(model.outputs)),
    )
    sums = Dataset(model.encoder, job.passes).total(
        partial(fitted.own_errors, everything), "Cross-validating"
    )
    return np.asarray(sums[0] * fitted.unit**2 / model.row_counts.n)
