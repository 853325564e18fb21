"""Ridge from the rows themselves: through the dual if they are few, and else by conjugate gradients."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lsqkit.errors import LimitError
from lsqkit.estimators.ridge_model import Ridge, user_coefficients
from lsqkit.estimators.ridge_path import TOO_LARGE, decomposed, wide_path
from lsqkit.estimators.ridge_problem import row_problem
from lsqkit.linalg.conjugate_gradients import iterated
from lsqkit.linalg.dual import Dual, dual_at
from lsqkit.linalg.dual_refinement import refined
from lsqkit.linalg.extended import Extended, Floats, column_norms
from lsqkit.linalg.holdout import Components
from lsqkit.linalg.row_problem import RowProblem
from lsqkit.linalg.solution import SMALLEST, Residuals, Solution
from lsqkit.linalg.wide import Wide
from lsqkit.option_values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import Gathered, gather
from lsqkit.passes.threads import one_blas_thread
from lsqkit.spec import Spec

# The dual's standard errors need a matrix as large as the design, so only small designs get them.
DUAL_ERROR_CELLS = 1 << 22
NO_ERRORS = "Standard errors are left out of so large a fit with more columns than rows."
# From this many multiplications on, they wait until they are asked for.
_DEFERRED_WORK = 2e8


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


@dataclass(frozen=True, kw_only=True)
class _Deferred(WideRidge):
    """It keeps a copy of the rows in its `dual`, to find the standard errors when they are asked for."""

    dual: Dual

    @cached_property
    def _whole(self) -> WideRidge:
        found = {field.name: getattr(self, field.name) for field in fields(WideRidge)}
        with one_blas_thread():
            return replace(WideRidge(**found), unit_errors=self.dual.unit_errors(self.ridge))

    @property
    def std_error(self) -> Floats:
        return self._whole.std_error

    def saved_fields(self) -> dict[str, Any]:
        return self._whole.saved_fields()

    def __reduce__(self) -> tuple[Callable[[Any], WideRidge], tuple[WideRidge]]:
        """A pickle never holds the rows."""
        return replace, (self._whole,)


def through_dual(gathered: Gathered, spec: Spec) -> WideRidge:
    """With no ridge=, this is the fit of least norm."""
    if isinstance(auto := spec["ridge"], Auto):
        spectral = decomposed(gathered, spec)
        with one_blas_thread():
            return _from_dual(gathered, spec, spectral, *wide_path(gathered, spectral).choose(auto))
    ridges = spec["ridge"] if "ridge" in spec else np.zeros(len(gathered.encoder.design.outputs))
    dual = dual_at(Wide.of(row_problem(gathered, spec)), ridges)
    # NumPy and SciPy each have their own BLAS, and the threads of both would compete.
    with one_blas_thread():
        return _from_dual(gathered, spec, dual, ridges, None, ())


def _from_dual(
    gathered: Gathered,
    spec: Spec,
    dual: Dual,
    ridges: Floats,
    loo_rmse: Floats | None,
    notes: tuple[str, ...],
) -> WideRidge:
    problem, n = dual.wide.problem, gathered.row_counts.n
    working, error, residuals = refined(dual, ridges)
    if loo_rmse is None:
        remainder = _remainder(dual, ridges)
        loo_rmse = (
            column_norms(residuals / np.where(remainder > 0, remainder, np.nan)) * problem.unit / n**0.5
        )
        if "ridge" in spec and np.isnan(loo_rmse).any():
            notes = ("A row's leverage is 1 or unknown, so there are no prediction intervals.",)
    model: Callable[..., WideRidge] = WideRidge
    if (cells := len(working) * problem.rows.size) > DUAL_ERROR_CELLS:
        notes += (NO_ERRORS,)
    elif cells * problem.rows.size < _DEFERRED_WORK or "ridge" not in spec:
        model = partial(WideRidge, unit_errors=dual.unit_errors(ridges))
    else:
        model = partial(_Deferred, dual=replace(dual, wide=deepcopy(dual.wide)))
    return model(
        **_fields(gathered, spec, problem, ridges, working, error, residuals),
        rank=dual.rank,
        df=dual.df(ridges),
        loo_rmse=loo_rmse,
        holdout_sd=loo_rmse,
        notes=notes,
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


def _remainder(dual: Dual, ridges: Floats) -> Floats:
    """(n, m): 1 − h for one copy of each row."""
    rows = Components.of_square(dual.left, dual.wide.outputs, dual.wide.problem.rows)
    return np.asarray(rows.remainder[:, None] + rows.left**2 @ dual.shares(ridges))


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
    # Near the least float64, each term of a coefficient can lose a whole unit.
    error = np.where(error > 0, np.maximum(error * unit, SMALLEST * len(error) * (1 + unit)), 0.0)
    working = Extended(working.hi * unit, working.low * unit)
    found = Residuals.of(residuals * unit, spec.output_products)
    return {
        "encoder": gathered.encoder,
        "spec": spec,
        "row_counts": gathered.row_counts,
        "solution": Solution(columns, working, *user_coefficients(columns, working, error), found),
        "ridge": ridges,
        "lasso": np.zeros_like(ridges),
        "total": problem.total_norms(),
        "scale": problem.form.scale.hi,
    }
