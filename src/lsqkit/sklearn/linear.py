"""`LinearRegression`"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import linear_model

from lsqkit.errors import OptionError
from lsqkit.fitting import fit_model
from lsqkit.model.unbiased import Unbiased
from lsqkit.numerics.extended import Floats
from lsqkit.result import Fit, model_of
from lsqkit.sklearn.base import Linear


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegression(Linear, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares, with the coefficients of least norm where the columns are dependent.

    X is never written to, whatever `copy_X` says. `n_jobs` limits the threads. It derives from
    scikit-learn's own class only because `RANSACRegressor` asks for that.
    """

    fit_intercept: bool = True
    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    positive: bool = False

    _keeps_single_output = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """X is dense or sparse, and y has one column or several."""
        return self._start(X, y, sample_weight, updatable=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one fit on all the rows so far."""
        if not hasattr(self, "fit_"):
            return self._start(X, y, sample_weight, updatable=True)
        if model_of(self.fit_).need_of_old_rows():
            raise OptionError("This fit kept no sums of its rows. Use partial_fit from the start.")
        if sample_weight is None and model_of(self.fit_).encoder.row_options.weights is not None:
            sample_weight = 1.0
        X, y, weights = self._checked(X, y, sample_weight, reset=False)
        return self._adopt(self.fit_.update(X, y, weights=weights, executor=self._pool()))

    def _start(self, X: Any, y: Any, weights: Any, updatable: bool) -> Self:
        X, y, weights = self._checked(X, y, weights)
        options = self._options(weights) | {"executor": self._pool(), "updatable": updatable}
        self._adopt(Fit(fit_model(*self._asked(X, y, options))))
        self._singular = None
        if isinstance(X, np.ndarray) and not isinstance(model_of(self.fit_), Unbiased):
            # A fit of few rows keeps no factor, so the singular values cannot wait until they are asked for.
            centred = X - np.average(X, axis=0, weights=weights) * self.fit_intercept
            self._singular = np.linalg.svdvals(centred.T if weights is None else centred.T * np.sqrt(weights))
        return self

    @property
    def singular_(self) -> Floats:
        """The singular values of X, weighted, and centred if there is an intercept."""
        if isinstance(model := model_of(self.fit_), Unbiased):
            first = int(self.fit_intercept)
            values = np.linalg.svdvals(model.factorization.cholesky.root.hi[first:, first:])
            return np.pad(values, (0, min(model.row_counts.n, self.n_features_in_) - len(values)))
        if self._singular is None:
            raise AttributeError("singular_ is not found for sparse X with no more rows than columns.")
        return np.asarray(self._singular)

    def _pool(self) -> ThreadPoolExecutor | None:
        return ThreadPoolExecutor(self.n_jobs) if self.n_jobs and self.n_jobs > 0 else None

    def _adopt(self, fit: Fit, dtype: Any = np.float64) -> Self:
        self.rank_ = fit.rank and fit.rank - self.fit_intercept
        return super()._adopt(fit, dtype)
