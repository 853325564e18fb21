"""The path that a penalised fit lies on, found again from its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lsqkit.estimators.lasso import LassoPath
from lsqkit.fitting import ridge_fits, summed
from lsqkit.inputs.datasets import Job
from lsqkit.model import Model
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.report.plots.path import Trace
from lsqkit.spec import Auto

_RIDGES = 60


def traces(model: Model, encoder: Encoder, passes: Passes, outputs: Sequence[int]) -> Iterator[Trace]:
    """Each path passes through the fit's own penalty."""
    assert model.penalty is not None
    if model.spec.lasso is None:
        chosen = model.penalty.ridge
        ridge = ridge_fits(Job(encoder, passes, replace(model.spec, ridge=Auto())))
        grid = np.union1d(ridge.spectrum.grid(_RIDGES), chosen[list(outputs)])
        errors, terms = ridge.loo_mse(grid), ridge.encoder.columns.names
        for k in outputs:
            coef = ridge.coefficients(k, grid)
            yield Trace("ridge", model.outputs[k], grid, errors[:, k], terms, coef, float(chosen[k]))
    else:
        chosen, spec = model.penalty.lasso, replace(model.spec, lasso=Auto())
        dataset, sums = summed(Job(encoder, passes, spec))
        lasso, terms = LassoPath.of(dataset.encoder, sums, spec), dataset.encoder.columns.names
        for k in outputs:
            grid = np.union1d(lasso.grid(k), chosen[k])
            coef = lasso.coefficients(k, grid)
            yield Trace("lasso", model.outputs[k], grid, lasso.cv_mse(k, grid), terms, coef, float(chosen[k]))
