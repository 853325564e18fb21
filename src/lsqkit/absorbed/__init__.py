"""Absorbed factors. Any estimator is given the rows with the factors' effects removed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lsqkit.absorbed.leverage import with_leverage
from lsqkit.absorbed.removal import prepared, without_effects
from lsqkit.design.formula import FormulaDesign
from lsqkit.linalg.extended import Extended, Floats
from lsqkit.model import Model, Unbiased
from lsqkit.passes.dataset import Dataset
from lsqkit.spec import Spec

# The moments err by the square of the effects' error, so the first is enough unless columns are nearly alike.
_CLOSE, _CLOSEST = 1e-13, 0.0
_WANTED_DIGITS = 13


def _absorbs(dataset: Dataset) -> bool:
    design = dataset.encoder.design
    return isinstance(design, FormulaDesign) and bool(design.formula.absorbed)


def _needs_leverage(dataset: Dataset, spec: Spec) -> str:
    """The option that does, if any."""
    if spec["se"] in ("hc2", "hc3"):
        return f"se={spec['se']!r}"
    leaves_one_out = spec.automatic and "lasso" not in spec and dataset.encoder.weighting.cluster is None
    return 'ridge="auto" without cluster=' if leaves_one_out else ""


def fit_within(fit: Callable[[Dataset, Spec], Model], dataset: Dataset, spec: Spec) -> tuple[Model, Dataset]:
    """The model, and the rows that it was fitted to."""
    if not _absorbs(dataset):
        return fit(dataset, spec), dataset
    dataset, cells = prepared(dataset)
    if option := _needs_leverage(dataset, spec):
        dataset = with_leverage(dataset, cells, option)
    penalised = "ridge" in spec or "lasso" in spec
    for within in without_effects(dataset, cells, [_CLOSEST] if penalised else [_CLOSE, _CLOSEST]):
        model = fit(within, spec)
        error, residual_error = _errors(model)
        exact, model = (
            model,
            replace(model, solution=replace(model.solution, error=model.solution.error + error)),
        )
        if isinstance(model, Unbiased) and _is_settled(model, exact, residual_error):
            break
    return model, within


def _errors(model: Model) -> tuple[Floats, Floats]:
    """Bounds on what the iteration leaves in the coefficients, and in the residuals."""
    assert model.absorption is not None
    solution, m = model.solution, len(model.outputs)
    columns, bounds = solution.working_columns, model.absorption.error
    of_terms = bounds[columns.layout.positions - 1]
    of_residuals = bounds[-m:] + of_terms @ np.abs(solution.working.hi)
    error = np.zeros_like(solution.error)
    whitenings = (
        [(model.factorization.whitening, np.arange(m))] if isinstance(model, Unbiased) else model.whitenings
    )
    for whiten, outputs in whitenings:
        root = whiten.projection.matrix.hi[columns.layout.positions]
        reach = np.abs(columns.to_user(Extended(root)).hi @ (root.T * of_terms)).sum(axis=1)
        error[:, outputs] = reach[:, None] * of_residuals[outputs]
    return error, of_residuals


def _is_settled(model: Unbiased, exact: Model, residual_error: Floats) -> bool:
    """Whether closer effects could change neither the digits nor what is aliased."""
    factorization, norm = model.factorization, model.solution.residuals.norm
    if factorization.norms[~factorization.cholesky.kept].any() or (residual_error > 1e-7 * norm).any():
        return False
    errors = np.abs(factorization.sensitivity.hi).max(axis=1, initial=0.0)[:, None] * model.estimated_sd
    return model.solution.digits(errors) >= min(_WANTED_DIGITS, exact.solution.digits(errors))
