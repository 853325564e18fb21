"""What the iteration leaves in a model. The moments err by the square of the effects' error."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lsqkit.errors import SolveError, listing
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import Extended, Floats

_WANTED_DIGITS = 13
# The residuals may err by this share of their norm, whose own error is the square of that.
_RESIDUAL_ERROR = 1e-7
# Columns that are known no better than this cannot be called aliased.
_UNSURE = 1e-8
# From this ratio of weights on, what light rows know of a term may vanish in the heavy rows' rounding.
_UNEVEN = 1e3


def _bounds(model: Model) -> tuple[Floats, Floats]:
    """On the norms of the errors in the terms, and in the residuals."""
    assert model.absorption is not None
    of_terms = model.absorption.error[model.columns.layout.positions - 1]
    of_outputs = model.absorption.error[-len(model.outputs) :]
    return of_terms, of_outputs + of_terms @ np.abs(model.solution.working.hi)


def with_iteration_error(model: Model) -> Model:
    """The model, whose `digits` now count that."""
    columns, error = model.solution.working_columns, model.solution.error.copy()
    of_terms, of_residuals = _bounds(model)
    every = np.arange(len(model.outputs))
    whitenings = [(model.factorization.whitening, every)] if isinstance(model, Unbiased) else model.whitenings
    for whiten, outputs in whitenings:
        root = whiten.projection.matrix.hi[columns.layout.positions]
        reach = np.abs(columns.to_user(Extended(root)).hi @ (root.T * of_terms)).sum(axis=1)
        error[:, outputs] += reach[:, None] * of_residuals[outputs]
    if "bounds" in model.spec or "constraints" in model.spec:
        # A coefficient that they hold is exactly there.
        error[model.solution.error == 0] = 0.0
    return replace(model, solution=replace(model.solution, error=error))


def check_aliasing(model: Model, fit_evenly: Callable[[], Model]) -> None:
    """Weights cannot change the rank, so a fit without them can vouch for it."""
    if not isinstance(model, Unbiased) or (kept := model.factorization.cholesky.kept).all():
        return
    unsure = ~kept & (_bounds(model)[0] > _UNSURE * model.factorization.norms)
    if model.row_counts.heaviest > _UNEVEN * model.row_counts.lightest:
        even = fit_evenly()
        assert isinstance(even, Unbiased)
        unsure |= ~kept & even.factorization.cholesky.kept
    if unsure.any():
        names = listing(np.array(model.columns.names)[unsure])
        raise SolveError(f"The weights differ too much to tell whether {names} is aliased.")


def is_settled(model: Model) -> bool:
    """Whether closer effects could neither add digits that matter nor change what is aliased."""
    if not isinstance(model, Unbiased):
        return False
    factorization, norm = model.factorization, model.solution.residuals.norm
    if (
        factorization.norms[~factorization.cholesky.kept].any()
        or (_bounds(model)[1] > _RESIDUAL_ERROR * norm).any()
    ):
        return False
    errors = np.abs(factorization.sensitivity.hi).max(axis=1, initial=0.0)[:, None] * model.estimated_sd
    wanted = min(_WANTED_DIGITS, model.solution.digits(errors))
    return with_iteration_error(model).solution.digits(errors) >= wanted
