"""Ridge through the dual, when there are fewer rows than columns."""

import numpy as np

from lsqkit.estimators.ridge_path import RidgePath
from lsqkit.linalg.dual_refinement import refined
from lsqkit.linalg.extended import ROUNDING, Extended, column_norms
from lsqkit.linalg.solution import Residuals, Solution, cosines
from lsqkit.model import Model, Penalty
from lsqkit.spec import Auto, Spec

# The dual's standard errors need a matrix as large as the design, so only small designs get them.
_DUAL_ERROR_CELLS = 1 << 22


def fit(path: RidgePath, spec: Spec) -> Model:
    assert path.dual is not None
    spectrum, working_columns, m = path.spectrum, path.working_columns, len(path.unit)
    notes: tuple[str, ...] = ()
    if isinstance(spec.ridge, Auto):
        ridges, holdout, notes = path.choose(spec.ridge)
        loo_rmse = holdout[0]
    else:
        ridges = np.zeros(m) if spec.ridge is None else spec.ridge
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

    spread = np.full(working.shape, np.nan)
    if len(working) * len(spectrum.values) <= _DUAL_ERROR_CELLS:
        loadings = working_columns.to_user(Extended(spectrum.combine(np.eye(len(spectrum.values))))).hi
        variance = loadings**2 @ spectrum.gains(ridges) ** 2
        variance[0] += spectrum.level_variance
        spread = np.sqrt(variance)
    else:
        notes += ("Standard errors are left out of so large a fit with more columns than rows.",)
    penalty = Penalty(
        ridges,
        np.zeros(m),
        spectrum.df(ridges),
        path.dual.wide.total,
        path.scale,
        spread,
        loo_rmse,
        loo_rmse,
    )
    rank = int((spectrum.values > 0).sum())
    return Model(path.encoder, spec, path.row_counts, None, solution, rank, penalty=penalty, notes=notes)
