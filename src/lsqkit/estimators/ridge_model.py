"""What a ridge fit keeps, by whichever route it was solved."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.estimators.ridge_path import RidgePath, ridge_fits
from lsqkit.model import Penalised, Saved
from lsqkit.numerics.extended import ROUNDING, Extended, Floats
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import WorkingColumns
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.solvers.problem import PRODUCT_ERROR


@dataclass(frozen=True, kw_only=True)
class Ridge(Penalised):
    """`unit_errors` (p, m) are the standard errors per unit of σ, and `loo_rmse` is the held-out error.

    A new row has the prediction error `holdout_sd` · √(1/w + its leverage), where the leverage is known.
    Each of the three is None if the fit did not find it. For `holdout_sd`, the residuals then stand in.
    """

    unit_errors: Floats | None = None
    loo_rmse: Floats | None = None
    holdout_sd: Floats | None = None

    @property
    def title(self) -> str:
        return "Ridge" if "ridge" in self.spec else "Least squares of least norm"

    @property
    def std_error(self) -> Floats:
        return super().std_error if self.unit_errors is None else self.unit_errors * self.noise_sd

    @property
    def prediction_sd(self) -> Floats:
        """(m,): of a new row of weight 1 and no leverage. NaN if it is unknown."""
        return self.estimated_sd if self.holdout_sd is None else self.holdout_sd

    def errors_at(self, rows: Rows) -> tuple[Floats, Floats]:
        leverage = np.nan_to_num(self.leverages(replace(rows, precision=None))[0])
        return leverage * np.nan, self.prediction_sd * np.hypot(np.sqrt(leverage.clip(0)), rows.relative_sd)

    def path(self, dataset: Dataset) -> RidgePath:
        return ridge_fits(dataset, self.spec.having(ridge=Auto()))

    def description(self) -> Iterator[str]:
        if self.spec.automatic:
            row_options = self.encoder.row_options
            held_out = (
                f"whole clusters{row_options.origin('cluster')}"
                if row_options.cluster
                else "one row at a time"
            )
            yield f"penalty chosen by leaving out {held_out}"
        yield from super().description()

    def saved_fields(self) -> dict[str, Any]:
        own = {"unit_errors": self.unit_errors, "loo_rmse": self.loo_rmse, "holdout_sd": self.holdout_sd}
        return super().saved_fields() | own

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        own = {name: saved.optional(name, saved.m) for name in ("loo_rmse", "holdout_sd")}
        return (
            super().restored_fields(saved)
            | own
            | {"unit_errors": saved.optional("unit_errors", saved.p, saved.m)}
        )


def user_coefficients(columns: WorkingColumns, working: Extended, error: Floats) -> tuple[Floats, Floats]:
    """With a bound on their error, given that of the working coefficients."""
    coef, shifted = working.hi, columns.shift.any() or columns.layout.centring is not None
    if shifted:
        coef, error = columns.to_user(working).hi, columns.magnified(error + PRODUCT_ERROR * np.abs(coef))
    if not np.isfinite(coef).all():
        raise SolveError("A coefficient is too large for float64. Rescale the columns.")
    bound = np.abs(coef)
    bound *= 2 * ROUNDING
    bound += error
    return coef, bound
