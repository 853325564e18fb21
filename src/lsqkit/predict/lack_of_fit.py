"""The test of a model's shape: its residuals against the scatter among rows with the same predictors."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Labels
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import Design
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError, OptionError
from lsqkit.inference.distributions import f_tail
from lsqkit.inference.tables import table
from lsqkit.model import Model, Sandwich, Unbiased
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.predict.kept import as_text
from lsqkit.predict.prediction import place

# A group of rows is its `key` columns, its copies and weight, and its residuals' `mean` and `scatter`.
_KEYS, _MEANS, _SCATTERS = (pl.col(f"^{name} .*$") for name in ("key", "mean", "scatter"))
_OTHER_ROWS = "lack_of_fit() needs the rows that were fitted, with their weights, and these are others."


def lack_of_fit(model: Model, dataset: Dataset) -> pl.DataFrame:
    if isinstance(Unbiased.of(model, "lack_of_fit()").covariance, Sandwich):
        raise OptionError("lack_of_fit() assumes classical errors. Fit without se= or cluster=.")
    groups = dataset.passes.reduce(partial(_groups, model, dataset.encoder), "Finding repeats", _merged)
    if groups is None:
        raise DataError(_OTHER_ROWS)
    n, pure = model.row_counts.n, groups.select(_SCATTERS.sum()).to_numpy()[0]
    lack = groups["weight"].to_numpy() @ groups.select(_MEANS).to_numpy() ** 2
    if groups["copies"].sum() != n or (np.abs(pure + lack - 1) > 1e-4).any():
        raise DataError(_OTHER_ROWS)
    df_den = n - groups.height
    df_num = int(model.df_resid[0]) - df_den
    if not df_den:
        raise OptionError("lack_of_fit() needs repeats, but no two rows have the same predictors.")
    if df_num <= 0:
        raise OptionError("lack_of_fit() has nothing to test: the model has a term for each distinct row.")
    with np.errstate(divide="ignore", invalid="ignore"):
        f = (lack / df_num) / (pure / df_den)
    m = len(model.outputs)
    tests = {"f": f, "df_num": [df_num] * m, "df_den": [df_den] * m, "p": f_tail(f, df_num, df_den)}
    return table({"output": model.outputs, **tests})


def _groups(model: Model, encoder: Encoder, batch: Batch) -> pl.DataFrame | None:
    """Residuals are in units of their norm, so that their weighted squares add up to 1."""
    placed = place(model, encoder, batch, outputs=True)
    rows = placed.rows
    precision, copies = (column[:, 0] for column in placed.weights.values())
    with np.errstate(divide="ignore", invalid="ignore"):
        residuals = (rows.observed - model.solution.predict(rows)).hi / model.solution.residuals.norm
    columns: dict[str, Any] = {"copies": copies, "weight": copies * precision}
    keys = list(_keys(encoder.design, batch.take(placed.places))) or [np.ones(rows.size)]
    columns |= {f"key {k}": key for k, key in enumerate(keys)}
    for k, residual in enumerate(residuals.T):
        columns |= {f"mean {k}": residual, f"scatter {k}": 0.0}
    return _pooled(pl.DataFrame(columns).filter(pl.col("weight") > 0)) if rows.size else None


def _keys(design: Design, batch: Batch) -> Iterator[Any]:
    """The predictors, in types that are the same in every batch."""
    for name in design.roles(outputs=False):
        column: Any = batch.columns[name]
        if isinstance(column, Labels):
            yield as_text(column)
        elif isinstance(design, FormulaDesign):
            values = design.evaluator(batch).number(Node("name", name))
            yield from (values.hi, np.broadcast_to(values.low, batch.size))
        else:
            yield from np.asarray(column if isinstance(column, np.ndarray) else column.toarray(), float).T


def _merged(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return _pooled(pl.concat([first, second]))


def _pooled(groups: pl.DataFrame) -> pl.DataFrame:
    """Join the groups that have one key. The scatter gains that of their means about the joint mean."""
    weight, totals = pl.col("weight"), [pl.col("copies", "weight").sum()]
    for k in range(groups.select(_MEANS).width):
        own = pl.col(f"mean {k}")
        mean = (own * weight).sum() / weight.sum()
        totals += [mean, (pl.col(f"scatter {k}") + weight * (own - mean) ** 2).sum()]
    return groups.group_by(_KEYS).agg(totals)
