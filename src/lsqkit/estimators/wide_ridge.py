"""Ridge through the dual, when there are fewer rows than columns."""

from dataclasses import dataclass

import numpy as np

from lsqkit.estimators.ridge_model import Ridge, holdout_notes
from lsqkit.estimators.ridge_path import RidgePath, wide_path
from lsqkit.linalg.dual_refinement import refined
from lsqkit.linalg.extended import ROUNDING, Extended, Floats, column_norms
from lsqkit.linalg.solution import Residuals, Solution, cosines
from lsqkit.option_values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import gather
from lsqkit.spec import Spec

# The dual's standard errors need a matrix as large as the design, so only small designs get them.
_DUAL_ERROR_CELLS = 1 << 22


@dataclass(frozen=True, kw_only=True)
class WideRidge(Ridge):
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
        path = wide_path(gathered, self.spec.having(ridge=self.ridge))
        shares, rows = path.spectrum.shares(self.ridge), path.rows
        assert rows is not None
        relative_sd = np.concatenate([part.relative_sd for part in gathered.parts])
        residuals = rows.left @ (shares * path.spectrum.effects) * relative_sd
        return rows.remainder[:, None] + rows.left**2 @ shares, residuals


def fit(path: RidgePath, spec: Spec) -> WideRidge:
    assert path.dual is not None
    spectrum, working_columns, m = path.spectrum, path.working_columns, len(path.unit)
    notes: tuple[str, ...] = ()
    if isinstance(spec["ridge"], Auto):
        ridges, holdout, notes = path.choose(spec["ridge"])
        loo_rmse = holdout[0]
    else:
        ridges = np.zeros(m) if spec["ridge"] is None else spec["ridge"]
        distinct, which = np.unique(ridges, return_inverse=True)
        loo_rmse = np.sqrt(path.holdout(distinct)[0, which, np.arange(m)] / path.row_counts.n) * path.unit

    if path.dual.quick:
        working = Extended(spectrum.coefficients(ridges))
        error = path.dual.quick_error(ridges, working.hi)
    else:
        working, error = refined(path.dual, working_columns, ridges)
    coef = working_columns.to_user(working).hi
    error = working_columns.magnified(error) + 2 * ROUNDING * np.abs(coef)
    left_over = spectrum.effects * spectrum.shares(ridges) / path.unit
    norm = column_norms(left_over)
    residuals = Residuals(
        norm * path.unit, cosines(left_over.T @ left_over if spec.output_products else None, norm)
    )
    solution = Solution(working_columns, working, coef, error, residuals)

    unit_errors = np.full(working.shape, np.nan)
    if len(working) * len(spectrum.values) <= _DUAL_ERROR_CELLS:
        loadings = working_columns.to_user(Extended(spectrum.combine(np.eye(len(spectrum.values))))).hi
        variance = loadings**2 @ spectrum.gains(ridges) ** 2
        variance[0] += spectrum.level_variance
        unit_errors = np.sqrt(variance)
    else:
        notes += ("Standard errors are left out of so large a fit with more columns than rows.",)
    return WideRidge(
        encoder=path.encoder,
        spec=spec,
        row_counts=path.row_counts,
        solution=solution,
        rank=int((spectrum.values > 0).sum()),
        notes=notes + holdout_notes(loo_rmse) if "ridge" in spec else notes,
        ridge=ridges,
        lasso=np.zeros(m),
        df=spectrum.df(ridges),
        total=path.dual.wide.total,
        scale=path.scale,
        unit_errors=unit_errors,
        loo_rmse=loo_rmse,
        holdout_sd=loo_rmse,
    )
