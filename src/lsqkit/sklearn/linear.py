"""`LinearRegression`"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lsqkit.estimators import ordinary
from lsqkit.fitting import fit_model
from lsqkit.result import Fit, model_of
from lsqkit.sklearn.base import Linear


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegression(Linear):
    """Least squares, with the coefficients of least norm where the columns are dependent.

    X is never written to, whatever `copy_X` says. `n_jobs` limits the threads.
    """

    fit_intercept: bool = True
    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    positive: bool = False

    _keeps_single_output = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """X is dense or sparse, and y has one column or several."""
        return self._start(X, y, sample_weight, keeps_sums=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one fit on all the rows so far."""
        if not hasattr(self, "fit_"):
            return self._start(X, y, sample_weight, keeps_sums=not self.positive)
        if sample_weight is None and model_of(self.fit_).encoder.row_options.weights is not None:
            sample_weight = 1.0
        X, y, weights = self._checked(X, y, sample_weight, reset=False)
        return self._adopt(self.fit_.update(X, y, weights=weights, executor=self._pool()))

    def _start(self, X: Any, y: Any, weights: Any, keeps_sums: bool) -> Self:
        X, y, weights = self._checked(X, y, weights)
        asked = self._asked(X, y, self._options(weights) | {"executor": self._pool()})
        return self._adopt(Fit(fit_model(*asked, estimator=ordinary.ESTIMATOR if keeps_sums else None)))

    def _pool(self) -> ThreadPoolExecutor | None:
        return ThreadPoolExecutor(self.n_jobs) if self.n_jobs and self.n_jobs > 0 else None

    def _adopt(self, fit: Fit, dtype: Any = np.float64) -> Self:
        self.rank_ = fit.rank and fit.rank - self.fit_intercept
        return super()._adopt(fit, dtype)
