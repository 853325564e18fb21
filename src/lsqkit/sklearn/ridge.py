"""`Ridge` and `RidgeCV`"""

import inspect
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from lsqkit.api import fit_arrays
from lsqkit.errors import LimitError, OptionError, warn
from lsqkit.estimators.ridge import Ridge as RidgeModel
from lsqkit.estimators.ridge_path import ridge_fits
from lsqkit.fitting import fit_model
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.options.values import Auto, penalties
from lsqkit.result import model_of
from lsqkit.sklearn.base import Linear, routed


@dataclass(eq=False, repr=False)
class Ridge(Linear):
    """Minimises Σ w r² + alpha ‖β‖², with a free intercept. `alpha` is a number, or one for each output."""

    alpha: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """X is dense or sparse, and y has one column or several."""
        self._solve(*self._checked(X, y, sample_weight), ridge=penalties(self.alpha, "alpha"))
        self.n_iter_, self.solver_ = 1, self.fit_.solver
        return self


class _Predicted(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge predictions that are already made."""

    def predict(self, X: Floats) -> Floats:
        return X


def _takes_weights(scorer: Any) -> bool:
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


@dataclass(eq=False, repr=False)
class RidgeCV(Linear):
    """Ridge with the best of `alphas`, by exact leave-one-out or by the splits of `cv`.

    By default leave-one-out is judged by its squared error and splits by R², as in scikit-learn.
    """

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> Self:
        """With metadata routing on, `metadata` such as groups goes to the splitter and the scorer."""
        if self.store_cv_results and self.cv is not None:
            raise OptionError("store_cv_results= needs leave-one-out, so cv= must be None.")
        table, (X, y, weights) = X, self._checked(X, y, sample_weight, ensure_min_samples=2)
        alphas, apart = penalties(self.alphas, "alphas"), self.alpha_per_target and y[0].size > 1
        for_scorer, for_splitter = {} if weights is None else {"sample_weight": weights}, {}
        if routes := routed(self, sample_weight, metadata):
            for_scorer, for_splitter = routes.scorer.score, routes.splitter.split
        elif for_scorer and not _takes_weights(self._scorer()):
            warn(f"scoring={self.scoring!r} takes no sample_weight, so it judges every held-out row equally.")
            for_scorer = {}

        if self.store_cv_results or (self.scoring is not None and self.cv is None):
            errors = np.stack([self._loo_errors(X, y, weights, alpha) for alpha in alphas], axis=-1)
            if self.store_cv_results:
                squares = (errors.T**2 * (1.0 if weights is None else weights)).T
                self.cv_results_ = squares if self.scoring is None else y[..., None] - errors

        if self.cv is None and self.scoring is None:
            model = model_of(self._solve(X, y, weights, ridge=Auto(alphas, shared=not apart)).fit_)
            assert isinstance(model, RidgeModel) and model.loo_rmse is not None
            alpha, score = model.ridge, -(model.loo_rmse**2) * model.row_counts.n / len(y)
        else:
            if self.cv is None:
                scores = self._loo_scores(y, y[..., None] - errors, apart, for_scorer)
            else:
                splits = check_cv(self.cv).split(X, y, **for_splitter)
                asked = (table, X, y, weights, alphas, apart, for_scorer)
                scores = np.mean([self._split_scores(*asked, *rows) for rows in splits], axis=0)
            alpha, score = alphas[np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)], scores.max(axis=0)
            self._solve(X, y, weights, ridge=alpha)
        self.alpha_ = alpha if apart else float(alpha[0])
        self.best_score_ = score if apart else float(score.mean())
        return self

    def get_metadata_routing(self) -> Any:
        """Where the metadata of `fit` goes."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(scorer=self._scorer(), method_mapping=MethodMapping().add(caller="fit", callee="score"))
        return router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))

    def _scorer(self) -> Any:
        scorer = check_scoring(Ridge(), self.scoring or "r2")
        if self.scoring is None and get_config()["enable_metadata_routing"]:
            scorer.set_score_request(sample_weight=True)
        return scorer

    def _loo_errors(self, X: Any, y: Floats, weights: Floats | None, alpha: float) -> Floats:
        fit = fit_arrays(X, y, self.fit_intercept, **self._options(weights, ridge=alpha))
        table = fit.diagnostics(X, y, weights=weights)
        unweighted = y.ravel() - table["fitted"].to_numpy()
        return np.where(table["loo_residual"].is_null(), unweighted, table["loo_residual"]).reshape(y.shape)

    def _loo_scores(self, y: Floats, predictions: Floats, apart: bool, metadata: dict[str, Any]) -> Floats:
        """(alphas, outputs) if they are judged apart, else (alphas, 1)."""
        scorer, outputs = self._scorer(), range(y.shape[1]) if apart else [...]
        by_alpha = np.moveaxis(predictions, -1, 0)
        return np.array(
            [[scorer(_Predicted(), made[:, k], y[:, k], **metadata) for k in outputs] for made in by_alpha]
        )

    def _split_scores(
        self,
        table: Any,
        X: Any,
        y: Floats,
        weights: Floats | None,
        alphas: Floats,
        apart: bool,
        metadata: dict[str, Any],
        fitted: Any,
        held_out: Any,
    ) -> Floats:
        """As `_loo_scores`. The scorer sees the user's own `table`."""
        along = self._coefficients(X[fitted], y[fitted], None if weights is None else weights[fitted], alphas)
        scorer = self._scorer()
        unseen, y = _safe_indexing(indexable(table)[0], held_out), y[held_out]
        metadata = {
            name: _safe_indexing(each, held_out) if np.ndim(each) else each for name, each in metadata.items()
        }
        scores = []
        for alpha, coef in zip(alphas, along, strict=True):
            pairs = zip(coef, y.T, strict=True) if apart else [(coef.reshape(*y.shape[1:], -1), y)]
            scores.append(
                [scorer(self._ridge(alpha, own), unseen, wanted, **metadata) for own, wanted in pairs]
            )
        return np.array(scores)

    def _coefficients(self, X: Any, y: Floats, weights: Floats | None, alphas: Floats) -> list[Floats]:
        """(outputs, terms) for each alpha, from one decomposition unless X is too large for that."""
        try:
            path = ridge_fits(*self._asked(X, y, {"weights": weights, "ridge": Auto(alphas)}))
        except LimitError:
            asked = (self._asked(X, y, {"weights": weights, "ridge": alpha}) for alpha in alphas)
            return [fit_model(*each).coef.T for each in asked]
        working = (Extended(path.spectrum.coefficients(np.array([alpha]))) for alpha in alphas)
        return [path.working_columns.to_user(each).hi.T for each in working]

    def _ridge(self, alpha: float, coef: Floats) -> Ridge:
        ridge = Ridge(alpha, fit_intercept=self.fit_intercept)
        ridge._set_coefficients(coef)
        for name in vars(self).keys() & {"n_features_in_", "feature_names_in_"}:
            setattr(ridge, name, getattr(self, name))
        return ridge
