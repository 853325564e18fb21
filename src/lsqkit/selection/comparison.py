"""Several formulas side by side, on the rows that all of them can use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from lsqkit.errors import OptionError
from lsqkit.inference import tables
from lsqkit.inputs.datasets import formula_list, from_formulas
from lsqkit.inputs.lags import stored_roles
from lsqkit.inputs.sharing import Asked
from lsqkit.inputs.tables import opened
from lsqkit.many.each import fit_together
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.options import Comparing, Running, declared, with_options
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.predict import streams
from lsqkit.predict.new_data import new_rows
from lsqkit.predict.scores import SCORING, errors, score
from lsqkit.selection.held_out import held_out_mse
from lsqkit.spec import Spec


@with_options
def compare(
    formulas: str | Sequence[str], data: Any, test: Any = None, **options: Unpack[Comparing]
) -> pl.DataFrame:
    """model, n, rank, train_mse, loo_mse, aic, bic. The errors are Σ w e² / n, and leave-one-out is exact.

    With several outputs there is a row for each, named in a column `output`. Other rows in `test`
    add test_mse. `prior_sd` adds prior_sd and log_evidence, and leaves loo_mse null. With `cluster`, loo_mse
    leaves out each whole cluster.
    """
    formulas = formula_list(formulas)
    asked = from_formulas(formulas, opened(data, options), options)
    if len({dataset.encoder.design.outputs for dataset, _ in asked}) > 1:
        raise OptionError("The formulas have different outputs, so their errors cannot be compared.")
    parts, models = [], fit_together([_for_fitting(*each) for each in asked])
    for formula, model, (dataset, spec) in zip(formulas, models, asked, strict=True):
        loo_mse = held_out_mse(model, dataset.sized_for_design())
        columns = tables.statistics(model).with_columns(
            model=pl.lit(formula),
            train_mse=pl.col("rss") / model.row_counts.n,
            loo_mse=pl.Series(loo_mse, nan_to_null="prior_sd" in spec),
        )
        shown = ["model", "output", "n", "rank", "train_mse", "loo_mse", "aic", "bic"]
        parts.append(columns.select(*shown, *(("prior_sd", "log_evidence") if "prior_sd" in spec else ())))
    table = pl.concat(parts)
    if test is not None:
        table = table.with_columns(test_mse=_test_mse(list(map(_without_peers, models)), test, options))
    return table if len(table) > len(formulas) else table.drop("output")


def _for_fitting(dataset: Dataset, spec: Spec) -> Asked:
    """Only "auto" has a use for the clusters while it fits."""
    unclustered = replace(dataset.encoder, row_options=replace(dataset.encoder.row_options, cluster=None))
    return Asked(
        dataset if isinstance(spec["ridge"], Auto) else dataset.encoded_by(unclustered), spec, dataset.passes
    )


def _without_peers(model: Model) -> Model:
    """To predict, a model needs only its own formula's columns."""
    design = model.encoder.formula_design
    return replace(model, encoder=replace(model.encoder, design=replace(design, peers=())))


def _test_mse(models: Sequence[Model], test: Any, options: Mapping[str, Any]) -> Floats:
    """On the rows that every model can predict."""
    running = {name: value for name, value in options.items() if name in declared(Running)}
    source = opened(test, running)
    source.also_needed = [name for model in models for name in stored_roles(model.encoder.design.roles())]
    found = [
        streams.joined(model, errors(model, new_rows(model.encoder, source, None, running, SCORING)), ("y",))
        for model in models
    ]
    shared = np.logical_and.reduce([~np.isnan(each["y"][:, 0]) for each in found])
    parts = ({name: values[shared] for name, values in each.items()} for each in found)
    return np.concatenate([score(model, [part])["mse"] for model, part in zip(models, parts, strict=True)])
