"""What the estimators share: scikit-learn's checks of the input, its fitted attributes, and predictions."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted, validate_data

from lsqkit.errors import DataError, OptionError
from lsqkit.fitting import fit_model
from lsqkit.inputs.datasets import from_arrays
from lsqkit.numerics.extended import Floats
from lsqkit.passes.dataset import Dataset
from lsqkit.predict import direct
from lsqkit.result import Fit, model_of
from lsqkit.spec import Spec


def refuse_masked(**given: Any) -> None:
    """scikit-learn's checks drop a mask, and would keep the values under it."""
    for name, values in given.items():
        if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
            raise DataError(f"{name} has masked values. Drop those rows, or fill them in.")


def sample_weights(weights: Any, rows: int) -> Floats | None:
    if weights is None:
        return None
    refuse_masked(sample_weight=weights)
    values = np.asarray(weights, float)
    if np.isnan(values).any():
        raise OptionError("sample_weight contains NaN.")
    if values.shape not in ((), (rows,)):
        raise OptionError(f"sample_weight has the shape {values.shape}, but X has {rows:,} rows.")
    return np.broadcast_to(values, rows)


def routed(estimator: Any, weights: Any, metadata: dict[str, Any]) -> Any:
    """What the splitter and the scorer asked for, or None unless scikit-learn's metadata routing is on."""
    if get_config()["enable_metadata_routing"]:
        return process_routing(estimator, "fit", sample_weight=weights, **metadata)
    if metadata:
        raise OptionError(f"fit() takes {next(iter(metadata))}= only with enable_metadata_routing=True.")
    return None


class Linear(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`coef_` and `intercept_` may be set by hand, and then decide the predictions."""

    fit_intercept: bool
    coef_: Any
    intercept_: Any
    # scikit-learn's penalised estimators drop the axis of a single output, and LinearRegression does not.
    _keeps_single_output = False

    def predict(self, X: Any) -> Floats:
        """In extended precision, as `Fit.predict`."""
        plain = type(X) is np.ndarray and X.dtype.char in "df" and not hasattr(self, "feature_names_in_")
        fitted = getattr(self, "_fitted", None)
        unedited = fitted is not None and all(map(np.array_equal, fitted, (self.coef_, self.intercept_)))
        # The kernel notices a value that is not finite, so a plain array needs no pass to look for one.
        quick = unedited and plain and X.size and X.shape[1:] == (self.n_features_in_,)
        found = direct.of_numbers(model_of(self.fit_), [X], ranges=False) if quick else None
        if found is None:
            check_is_fitted(self)
            refuse_masked(X=X)
            X = validate_data(self, X, accept_sparse="csr", reset=False)
            if not unedited:
                return np.asarray(X @ np.asarray(self.coef_).T + self.intercept_)
            found = direct.predict(model_of(self.fit_), X, {}, ranges=False)
        dtype = np.float32 if X.dtype == self.coef_.dtype == np.float32 else np.float64
        return found.reshape(X.shape[0], *self.coef_.shape[:-1]).astype(dtype, copy=False)

    def _checked(self, X: Any, y: Any, weights: Any, **checks: Any) -> tuple[Any, Any, Floats | None]:
        refuse_masked(X=X, y=y)
        checks = {"multi_output": self.__sklearn_tags__().target_tags.multi_output} | checks
        X, y = validate_data(self, X, y, accept_sparse=("csr", "csc"), y_numeric=True, **checks)
        return X, y, sample_weights(weights, X.shape[0])

    def _options(self, weights: Floats | None, **penalties: Any) -> dict[str, Any]:
        """Without a penalty or bounds, dependent columns get the coefficients of least norm."""
        if getattr(self, "positive", False):
            return {"weights": weights, "bounds": (0, None), **penalties}
        penalised = any(map(np.any, penalties.values()))
        return {"weights": weights, **(penalties if penalised else {"aliased": "min_norm"})}

    def _asked(self, X: Any, y: Any, options: dict[str, Any]) -> tuple[Dataset, Spec]:
        names = getattr(self, "feature_names_in_", None)
        dataset, spec = from_arrays(X, y, self.fit_intercept, options, names)
        return dataset, replace(spec, coefficients_only=True)

    def _solve(self, X: Any, y: Any, weights: Floats | None, **penalties: Any) -> Self:
        return self._adopt(Fit(fit_model(*self._asked(X, y, self._options(weights, **penalties)))))

    def _adopt(self, fit: Fit, dtype: Any = np.float64) -> Self:
        self.fit_ = fit
        self._set_coefficients(np.where(np.isnan(fit.coef), 0.0, fit.coef).T.astype(dtype, copy=False))
        self._fitted = self.coef_.copy("K"), np.copy(self.intercept_)
        return self

    def _set_coefficients(self, coef: Floats) -> None:
        """From (terms,), or (outputs, terms)."""
        self.intercept_ = coef[..., 0][()] if self.fit_intercept else 0.0
        self.coef_ = coef[..., int(self.fit_intercept) :]
        if coef.ndim == 2 and len(coef) == 1 and not self._keeps_single_output:
            self.coef_ = self.coef_[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags
