"""Coefficients and held-out error along a range of penalties."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from lsqkit.absorbed import within
from lsqkit.errors import OptionError
from lsqkit.estimators.lasso import lasso_fits
from lsqkit.estimators.ridge_path import ridge_fits
from lsqkit.inputs.datasets import from_arrays, from_formulas
from lsqkit.inputs.tables import opened
from lsqkit.model.penalised import PenaltyPath
from lsqkit.numerics.extended import Floats
from lsqkit.options import LassoPaths, Penalising, with_options
from lsqkit.options.values import Auto, penalties
from lsqkit.passes.dataset import Dataset
from lsqkit.spec import Spec


class PathTable(pl.DataFrame):
    """`scale` lets `plot_path` draw a standardised path in standardised units."""

    scale: Floats | None = None


def _rows(formula: Any, data: Any, intercept: bool, options: Mapping[str, Any]) -> tuple[Dataset, Spec]:
    if not isinstance(formula, str):
        return from_arrays(formula, data, intercept, options)
    if intercept is not True:
        raise OptionError("intercept= is for arrays. In a formula, write y ~ 0 + x.")
    ((dataset, spec),) = from_formulas([formula], opened(data, options), options)
    if dataset.encoder.has_smooths:
        raise OptionError("s() has a penalty of its own, so it cannot be used in a path. Use ns() or bs().")
    return dataset.sized_for_design(), spec


def _table(path: PenaltyPath, dataset: Dataset, given: Floats | None, standardised: bool) -> pl.DataFrame:
    """A term that shares its name with one of the leading columns is written in backticks."""
    dataset.refuse_totals(path.row_counts)
    parts = []
    for trace in path.traces(range(len(dataset.encoder.design.outputs)), given, also=np.empty(0)):
        head = pl.DataFrame({"output": [trace.output] * trace.coef.shape[1], **trace.columns})
        names = [f"`{term}`" if term in head.columns else term for term in trace.terms]
        parts.append(head.hstack(pl.from_numpy(trace.coef.T, names, orient="row")))
    table = PathTable(pl.concat(parts))
    table.scale = path.scale if standardised else None
    return table


@with_options
def ridge_path(
    formula: Any,
    data: Any,
    ridges: ArrayLike | None = None,
    *,
    intercept: bool = True,
    **options: Unpack[Penalising],
) -> pl.DataFrame:
    """output, ridge, df, loo_mse, gcv and the coefficients, from one decomposition and one more pass.

    `loo_mse` is exact: Σ w e² / n for the leave-one-out errors e, or with `cluster` for the errors of
    leaving out each whole cluster. By default the penalties span the design's spectrum.
    A matrix X and outputs y may stand for the formula and the data, as in `fit_arrays`.
    """
    given = None if ridges is None else penalties(ridges, "ridges")
    dataset, spec = _rows(formula, data, intercept, {**options, "ridge": Auto(given)})
    return _table(ridge_fits(within(dataset, spec), spec), dataset, given, spec["standardize"])


@with_options
def lasso_path(
    formula: Any,
    data: Any,
    lassos: ArrayLike | None = None,
    *,
    intercept: bool = True,
    **options: Unpack[LassoPaths],
) -> pl.DataFrame:
    """output, lasso, df, cv_mse and the coefficients, from one pass. With `ridge` it is the elastic net.

    `df` counts the coefficients that are not 0. `cv_mse` is from 10 folds that take the rows in turn.
    A matrix X and outputs y may stand for the formula and the data, as in `fit_arrays`.
    """
    given = None if lassos is None else penalties(lassos, "lassos")
    dataset, spec = _rows(formula, data, intercept, {**options, "lasso": Auto()})
    return _table(lasso_fits(within(dataset, spec), spec), dataset, given, spec["standardize"])
