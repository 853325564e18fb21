"""The exact error of predicting each row, or each cluster, from the fit of all the others."""

from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.absorbed import with_leverages
from lsqkit.errors import OptionError
from lsqkit.estimators.ridge import Ridge
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.rows import Rows
from lsqkit.passes.clusters import held_out_errors
from lsqkit.passes.dataset import Dataset
from lsqkit.solvers.holdout import Rotation, Trials
from lsqkit.solvers.spectrum import Spectrum


def held_out_mse(model: Model, dataset: Dataset) -> Floats:
    """For each output, with the penalties as they are. The dataset's clusters, if any, are held out whole."""
    row_options, n = dataset.encoder.row_options, model.row_counts.n
    dataset = Dataset(replace(model.encoder, row_options=row_options), dataset.passes)
    is_same = row_options.cluster == model.encoder.row_options.cluster
    if isinstance(model, Ridge) and model.loo_rmse is not None and is_same:
        return model.loo_rmse**2
    if row_options.cluster is None:
        return with_leverages(dataset).total(partial(_loo_squares, model), "Cross-validating") / n

    for factor in model.absorption.factors if model.absorption else ():
        if row_options.cluster not in [key.title() for key in factor.term.keys]:
            raise OptionError(f"cluster= cannot be held out exactly with {factor.term.name} absorbed.")
    if isinstance(model, Ridge):
        return model.path(dataset).rmse(model.ridge) ** 2
    squares = np.full(len(model.outputs), np.nan)
    for whiten, outputs in model.whitenings:
        # Any penalty is in the whitening already, so every component is free.
        rank, unit = whiten.rank, np.ones(len(squares))
        spectrum = Spectrum(np.full(rank, np.inf), np.zeros((rank, len(unit))), np.asarray, unit)
        rotation = Rotation(whiten, model.solution.predict, unit, unrotated=whiten)
        squares[outputs] = held_out_errors(dataset, rotation, Trials.of(spectrum, np.ones(1), outputs))[0]
    return np.asarray(squares / n)


def _loo_squares(model: Model, rows: Rows) -> Floats:
    remainder = model.leverages(rows)[1]
    errors = (rows.observed - model.solution.predict(rows)).hi / np.where(remainder > 0, remainder, np.nan)
    return np.asarray((np.ones(rows.size) if rows.weights is None else rows.weights) @ errors**2)
