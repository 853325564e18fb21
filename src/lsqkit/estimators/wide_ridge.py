"""Ridge from the rows themselves: through the dual if they are few, and else by conjugate gradients."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsqkit.errors import LimitError
from lsqkit.estimators.postponed import Postponed
from lsqkit.estimators.ridge_model import Ridge, user_coefficients
from lsqkit.estimators.ridge_path import TOO_LARGE, decomposed, wide_path
from lsqkit.estimators.ridge_problem import row_problem
from lsqkit.numerics.extended import Extended, Floats, column_norms
from lsqkit.numerics.solution import SMALLEST, Residuals, Solution
from lsqkit.numerics.threads import one_blas_thread
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import Gathered, Shape, gather
from lsqkit.solvers.dual import Dual, Factored, Wide, dual_at, refined, sound_errors
from lsqkit.solvers.holdout import Components
from lsqkit.solvers.iterative import iterated
from lsqkit.solvers.row_problem import RowProblem, total_norms
from lsqkit.spec import Spec

_ERROR_CELLS = 1 << 22
# A design of so few values starts no threads.
_UNTHREADED = 100_000
# With fewer rows, BLAS's threads save the factor less than their spinning costs the next step.
_SMALL_FACTOR = 900
NO_ERRORS = "Standard errors are left out of so large a fit with more columns than rows."


@dataclass(frozen=True, kw_only=True)
class WideRidge(Ridge):
    """It keeps no sums, and so knows no leverage of a new row."""

    kind = "wide ridge"

    @property
    def df_limits(self) -> float:
        """There are n leave-one-out errors to go on, however little freedom the fit itself leaves."""
        return self.row_counts.n - 1

    def held_out(self, dataset: Dataset) -> tuple[Floats, Floats] | None:
        """1 − h and the residuals of the training rows. No factor is kept, so they are found afresh."""
        gathered = gather(dataset.encoder, dataset.passes)
        if gathered is None:
            return None
        problem = row_problem(gathered, self.spec)
        dual = dual_at(Wide.of(problem), self.ridge)
        residuals = refined(dual, self.ridge)[2] * problem.unit / dual.wide.roots
        return _remainder(dual, self.ridge), residuals


def fit(dataset: Dataset, spec: Spec, gathered: Gathered | None = None) -> Ridge:
    """For rows that are known to be few, and may have been gathered already."""
    gathered = gathered or gather(dataset.encoder, dataset.passes)
    assert gathered is not None
    can_wait = spec.mainly_coefficients and not spec.automatic and has_errors(gathered.shape)
    model = through_dual(gathered, spec, with_errors=not can_wait)
    return Postponed.of(model, dataset, fit, has_errors=True) if can_wait else model


def has_errors(shape: Shape) -> bool:
    """The dual's standard errors take as long as the fit, so only small designs get them."""
    return shape.rows * shape.columns <= _ERROR_CELLS


def through_dual(gathered: Gathered, spec: Spec, with_errors: bool = True) -> WideRidge:
    """With no ridge=, this is the fit of least norm."""
    with_errors &= has_errors(gathered.shape)
    if isinstance(auto := spec["ridge"], Auto):
        spectral = decomposed(gathered, spec)
        with one_blas_thread():
            ridges, loo_rmse, notes = wide_path(gathered, spectral).choose(auto)
            errors = sound_errors(spectral, ridges) if with_errors else None
            return _from_dual(gathered, spec, spectral, ridges, errors, loo_rmse=loo_rmse, notes=notes)

    ridges = spec["ridge"] if "ridge" in spec else np.zeros(len(gathered.encoder.design.outputs))
    threaded = gathered.shape.stored > _UNTHREADED
    with one_blas_thread() if threaded and gathered.shape.rows < _SMALL_FACTOR else nullcontext():
        dual = dual_at(Wide.of(row_problem(gathered, spec)), ridges, with_errors)
        # NumPy and SciPy each have their own BLAS, whose threads would compete. A factor uses only SciPy's.
        with nullcontext() if isinstance(dual, Factored) else one_blas_thread():
            errors = sound_errors(dual, ridges) if with_errors else None
    with one_blas_thread() if threaded else nullcontext():
        return _from_dual(gathered, spec, dual, ridges, errors)


def _from_dual(
    gathered: Gathered,
    spec: Spec,
    dual: Dual,
    ridges: Floats,
    unit_errors: Floats | None,
    *,
    loo_rmse: Floats | None = None,
    notes: tuple[str, ...] = (),
) -> WideRidge:
    problem, n = dual.wide.problem, gathered.row_counts.n
    working, error, residuals = refined(dual, ridges)
    if loo_rmse is None:
        remainder = _remainder(dual, ridges)
        held_out = residuals / np.where(remainder > 0, remainder, np.nan)
        loo_rmse = column_norms(held_out) * problem.unit / n**0.5
        if "ridge" in spec and np.isnan(loo_rmse).any():
            notes = ("A row's leverage is 1 or unknown, so there are no prediction intervals.",)
    return WideRidge(
        **_fields(gathered, spec, problem, ridges, working, error, residuals),
        rank=dual.rank,
        df=np.resize(dual.df(_distinct(ridges)), len(ridges)),
        loo_rmse=loo_rmse,
        holdout_sd=loo_rmse,
        unit_errors=unit_errors,
        notes=notes if has_errors(gathered.shape) else (*notes, NO_ERRORS),
    )


def by_iteration(gathered: Gathered, spec: Spec, most_iterations: int = 20_000) -> WideRidge:
    """For sparse rows too many for the dual, with columns too many for the sums."""
    ridges = spec["ridge"]
    if isinstance(ridges, Auto):
        raise LimitError(
            f'ridge="auto" needs leverages, which cannot be found with {TOO_LARGE}. '
            "Give ridge= a number, and compare a few with score() on rows that you hold out."
        )
    if not ridges.all():
        raise LimitError(f"With {TOO_LARGE}, ridge= must be positive for every output.")
    with one_blas_thread():
        problem = row_problem(gathered, spec)
        working, error = iterated(problem, ridges, most_iterations)
        residuals = problem.residuals(working).hi * np.sqrt(problem.weights)[:, None]
    note = f"With {TOO_LARGE}, there are no standard errors, degrees of freedom, leverages or intervals."
    return WideRidge(
        **_fields(gathered, spec, problem, ridges, working, error, residuals),
        rank=None,
        df=None,
        notes=(note,),
    )


def _distinct(ridges: Floats) -> Floats:
    """One penalty stands for all, if they are alike."""
    return ridges if ridges.min() < ridges.max() else ridges[:1]


def _remainder(dual: Dual, ridges: Floats) -> Floats:
    """(n, m): 1 − h for one copy of each row."""
    rows = Components.of_square(dual.left, dual.wide.outputs, dual.wide.problem.rows)
    shares = dual.shares(_distinct(ridges))
    return np.broadcast_to(rows.remainder[:, None] + rows.left**2 @ shares, dual.wide.outputs.shape)


def _fields(
    gathered: Gathered,
    spec: Spec,
    problem: RowProblem,
    ridges: Floats,
    working: Extended,
    error: Floats,
    residuals: Floats,
) -> dict[str, Any]:
    """What both routes give a model, in the outputs' own units."""
    columns, unit = problem.working_columns, problem.unit
    if (unit != 1).any():
        working = Extended(working.hi * unit, working.low * unit)
        error = np.maximum(error * unit, SMALLEST * (error > 0))
    # Near the least float64, each term of a coefficient can lose a whole unit.
    np.maximum(error, SMALLEST * len(error) * (1 + unit), out=error, where=error > 0)
    found = Residuals.of(residuals * unit, spec.output_products)
    return {
        "encoder": gathered.encoder,
        "spec": spec,
        "row_counts": gathered.row_counts,
        "solution": Solution(columns, working, *user_coefficients(columns, working, error), found),
        "ridge": ridges,
        "lasso": np.zeros_like(ridges),
        "total": total_norms(gathered.rows, columns.layout.intercept),
        "scale": problem.form.scale.hi,
    }
