"""scikit-learn estimators: thin wrappers that expose the `Fit` as `fit_`.

Parameters that choose or tune a solver are accepted, so that existing code runs. The exact solution
satisfies any of them.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.metrics import check_scoring
    from sklearn.model_selection import check_cv
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("lsqkit.sklearn needs scikit-learn. Install lsqkit with its sklearn extra.") from error

from lsqkit.errors import OptionError
from lsqkit.estimators import ordinary
from lsqkit.estimators.ridge_model import Ridge as RidgeModel
from lsqkit.estimators.ridge_path import ridge_fits
from lsqkit.fitting import fit_model
from lsqkit.inputs.datasets import from_arrays
from lsqkit.linalg.extended import Extended, Floats
from lsqkit.option_values import Auto, penalties
from lsqkit.passes.dataset import Dataset
from lsqkit.predict import streams
from lsqkit.predict.new_data import PREDICTING, new_rows
from lsqkit.result import Fit
from lsqkit.spec import Spec

__all__ = ["LinearRegression", "Ridge", "RidgeCV"]


def _sample_weights(weights: Any) -> Any:
    values = None if weights is None else np.asarray(weights, float)[()]
    if values is not None and np.isnan(values).any():
        raise OptionError("sample_weight contains NaN.")
    return values


class _Linear(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool
    # scikit-learn's ridge estimators drop the axis of a single output, and its LinearRegression does not.
    _keeps_single_output = False

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        X, model = validate_data(self, X, accept_sparse="csr", reset=False), self.fit_._model
        parts = streams.predictions(model, new_rows(model.encoder, X, None, {}, PREDICTING), ranges=False)
        return streams.joined(model, parts, ("fit",))["fit"].reshape(X.shape[0], *self.coef_.shape[:-1])

    def _checked(self, X: Any, y: Any, **checks: Any) -> tuple[Any, Any]:
        return validate_data(self, X, y, accept_sparse="csr", multi_output=True, y_numeric=True, **checks)  # type: ignore[no-any-return]

    def _asked(self, X: Any, y: Any, weights: Any, **options: Any) -> tuple[Dataset, Spec]:
        if getattr(self, "positive", False):
            raise OptionError("positive=True is not supported: lsqkit has no constrained least squares.")
        weights = _sample_weights(weights)
        names = getattr(self, "feature_names_in_", None)
        return from_arrays(X, y, self.fit_intercept, {"weights": weights, **options}, names)

    def _adopt(self, fit: Fit) -> Self:
        coef, first = fit.coef.T.copy(), int(self.fit_intercept)
        self.fit_ = fit
        self.intercept_ = coef[..., 0][()] if first else 0.0
        self.coef_ = coef[..., first:]
        if len(fit.outputs) == 1 and not self._keeps_single_output:
            self.coef_ = self.coef_.ravel()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegression(_Linear):
    """Least squares, with the coefficients of least norm where the columns are dependent.

    X is never written to, whatever `copy_X` says. `n_jobs` limits the threads.
    """

    _keeps_single_output = True

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._start(X, y, sample_weight, dual=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one fit on all the rows so far."""
        if not hasattr(self, "fit_"):
            return self._start(X, y, sample_weight, dual=False)
        if sample_weight is None and self.fit_._model.encoder.weighting.weights is not None:
            sample_weight = 1.0
        return self._adopt(
            self.fit_.update(
                *self._checked(X, y, reset=False),
                weights=_sample_weights(sample_weight),
                executor=self._pool(),
            )
        )

    def _start(self, X: Any, y: Any, weights: Any, dual: bool) -> Self:
        asked = self._asked(*self._checked(X, y), weights, aliased="min_norm", executor=self._pool())
        return self._adopt(Fit(fit_model(*asked, estimator=None if dual else ordinary.ESTIMATOR)))

    def _pool(self) -> ThreadPoolExecutor | None:
        return ThreadPoolExecutor(self.n_jobs) if self.n_jobs and self.n_jobs > 0 else None

    def _adopt(self, fit: Fit) -> Self:
        self.rank_ = fit.rank - self.fit_intercept
        return super()._adopt(fit)


class Ridge(_Linear):
    """Minimises Σ w r² + alpha ‖β‖², with a free intercept. `alpha` is a number, or one for each output."""

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        asked = self._asked(*self._checked(X, y), sample_weight, **_penalised(self.alpha))
        self.n_iter_ = 1
        return self._adopt(Fit(fit_model(*asked)))


def _penalised(alpha: Any) -> dict[str, Any]:
    return {"ridge": alpha, "aliased": "drop" if penalties(alpha, "alpha").any() else "min_norm"}


class _Predicted(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge predictions that are already made."""

    def predict(self, X: Floats) -> Floats:
        return X


class RidgeCV(_Linear):
    """Ridge with the best of `alphas`, by exact leave-one-out or by the splits of `cv`.

    By default leave-one-out is judged by its squared error and splits by R², as in scikit-learn.
    """

    alpha_: float | Floats
    best_score_: float | Floats

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        (X, y), alphas = self._checked(X, y, ensure_min_samples=2), penalties(self.alphas, "alphas")
        weights = _sample_weights(sample_weight)
        apart = self.alpha_per_target and y.ndim == 2 and y.shape[1] > 1
        if self.store_cv_results and self.cv is not None:
            raise OptionError("store_cv_results= needs leave-one-out, so cv= must be None.")
        if self.store_cv_results or (self.scoring is not None and self.cv is None):
            errors = np.stack([self._loo_errors(X, y, weights, alpha) for alpha in alphas], axis=-1)
            if self.store_cv_results:
                squares = (errors.T**2 * (1.0 if weights is None else weights)).T
                self.cv_results_ = squares if self.scoring is None else y[..., None] - errors

        if self.cv is None and self.scoring is None:
            model = fit_model(*self._asked(X, y, weights, ridge=Auto(alphas, shared=not apart)))
            assert isinstance(model, RidgeModel)
            alpha, score = model.ridge, -(model.loo_rmse**2) * model.row_counts.n / len(y)
        else:
            if self.cv is None:
                scores = self._scores(y, y[..., None] - errors, weights, apart)
            else:
                scores = np.mean(
                    [
                        self._split(X, y, weights, alphas, apart, *rows)
                        for rows in check_cv(self.cv).split(X, y)
                    ],
                    axis=0,
                )
            alpha, score = alphas[np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)], scores.max(axis=0)
            model = fit_model(*self._asked(X, y, weights, **_penalised(alpha)))
        self.alpha_, self.best_score_ = (alpha, score) if apart else (float(alpha[0]), float(score.mean()))
        return self._adopt(Fit(model))

    def _loo_errors(self, X: Any, y: Floats, weights: Any, alpha: float) -> Floats:
        table = Fit(fit_model(*self._asked(X, y, weights, **_penalised(alpha)))).diagnostics(
            X, y, weights=weights
        )
        unweighted = y.ravel() - table["fitted"].to_numpy()
        return np.where(table["loo_residual"].is_null(), unweighted, table["loo_residual"]).reshape(y.shape)

    def _split(
        self, X: Any, y: Floats, weights: Any, alphas: Floats, apart: bool, fitted: Any, held_out: Any
    ) -> Floats:
        own, other = (
            (None, None) if weights is None or not weights.ndim else (weights[fitted], weights[held_out])
        )
        path = ridge_fits(
            *self._asked(X[fitted], y[fitted], weights if own is None else own, ridge=Auto(alphas))
        )
        predictions = []
        for alpha in alphas:
            coef = path.working_columns.to_user(Extended(path.spectrum.coefficients(np.array([alpha])))).hi
            predictions.append(X[held_out] @ coef[1:] + coef[0] if self.fit_intercept else X[held_out] @ coef)
        return self._scores(y[held_out], np.stack(predictions, axis=-1), other, apart)

    def _scores(self, y: Floats, predictions: Floats, weights: Any, apart: bool) -> Floats:
        """(alphas, outputs) if they are judged apart, else (alphas, 1)."""
        scorer, extra = (
            check_scoring(self, self.scoring),
            {} if weights is None else {"sample_weight": weights},
        )
        outputs = range(y.shape[1]) if apart else [...]
        by_alpha = (predictions[..., k].reshape(y.shape) for k in range(predictions.shape[-1]))
        return np.array(
            [[scorer(_Predicted(), made[:, j], y[:, j], **extra) for j in outputs] for made in by_alpha]
        )
