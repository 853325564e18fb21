"""The path that a penalised fit lies on, found again from its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lsqkit.engine.executors import Passes
from lsqkit.engine.recipe import Recipe
from lsqkit.model.inputs import Job
from lsqkit.model.lasso import LassoFamily
from lsqkit.model.settings import Auto
from lsqkit.model.state import Model
from lsqkit.model.training import ridge_family, summed
from lsqkit.report.plots.path import Trace

_RIDGES = 60


def traces(model: Model, recipe: Recipe, passes: Passes, outputs: Sequence[int]) -> Iterator[Trace]:
    """Each path passes through the fit's own penalty."""
    assert model.penalty is not None
    if model.settings.lasso is None:
        chosen = model.penalty.ridge
        ridge = ridge_family(Job(recipe, passes, replace(model.settings, ridge=Auto())))
        grid = np.union1d(ridge.spectrum.grid(_RIDGES), chosen[list(outputs)])
        errors, terms = ridge.loo_mse(grid), ridge.recipe.columns.names
        for k in outputs:
            coef = ridge.coefficients(k, grid)
            yield Trace("ridge", model.outputs[k], grid, errors[:, k], terms, coef, float(chosen[k]))
    else:
        chosen, settings = model.penalty.lasso, replace(model.settings, lasso=Auto())
        training, tally = summed(Job(recipe, passes, settings))
        lasso, terms = LassoFamily.of(training.recipe, tally, settings), training.recipe.columns.names
        for k in outputs:
            grid = np.union1d(lasso.grid(k), chosen[k])
            coef = lasso.coefficients(k, grid)
            yield Trace("lasso", model.outputs[k], grid, lasso.cv_mse(k, grid), terms, coef, float(chosen[k]))
