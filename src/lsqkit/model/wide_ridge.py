"""Ridge through the dual, when there are fewer rows than columns."""

import numpy as np

from lsqkit.linalg.dual_refinement import refined
from lsqkit.linalg.extended import ROUNDING, Extended, column_norms
from lsqkit.linalg.solution import Residuals, Solution, cosines
from lsqkit.model.families import RidgeFamily
from lsqkit.model.settings import Auto, Settings
from lsqkit.model.state import Model, Penalty

# The dual's standard errors need a matrix as large as the design, so only small designs get them.
_DUAL_ERROR_CELLS = 1 << 22


def fit(family: RidgeFamily, settings: Settings) -> Model:
    assert family.dual is not None
    spectrum, basis, m = family.spectrum, family.basis, len(family.unit)
    notes: tuple[str, ...] = ()
    if isinstance(settings.ridge, Auto):
        ridges, holdout, notes = family.choose(settings.ridge)
        loo_rmse = holdout[0]
    else:
        ridges = np.zeros(m) if settings.ridge is None else settings.ridge
        distinct, which = np.unique(ridges, return_inverse=True)
        loo_rmse = np.sqrt(family.holdout(distinct)[0, which, np.arange(m)] / family.census.n) * family.unit

    if family.dual.quick:
        working = Extended(spectrum.coefficients(ridges))
        error = family.dual.quick_error(ridges, working.hi)
    else:
        working, error = refined(family.dual, basis, ridges)
    coef = basis.to_user(working).hi
    error = basis.magnified(error) + 2 * ROUNDING * np.abs(coef)
    left_over = spectrum.effects * spectrum.shares(ridges) / family.unit
    norm = column_norms(left_over)
    residuals = Residuals(
        norm * family.unit, cosines(left_over.T @ left_over if settings.output_products else None, norm)
    )
    solution = Solution(basis, working, coef, error, residuals)

    spread = np.full(working.shape, np.nan)
    if len(working) * len(spectrum.values) <= _DUAL_ERROR_CELLS:
        loadings = basis.to_user(Extended(spectrum.combine(np.eye(len(spectrum.values))))).hi
        variance = loadings**2 @ spectrum.gains(ridges) ** 2
        variance[0] += spectrum.level_variance
        spread = np.sqrt(variance)
    else:
        notes += ("Standard errors are left out of so large a fit with more columns than rows.",)
    penalty = Penalty(
        ridges,
        np.zeros(m),
        spectrum.df(ridges),
        family.dual.wide.total,
        family.scale,
        spread,
        loo_rmse,
        loo_rmse,
    )
    rank = int((spectrum.values > 0).sum())
    return Model(family.recipe, settings, family.census, None, solution, rank, penalty=penalty, notes=notes)
