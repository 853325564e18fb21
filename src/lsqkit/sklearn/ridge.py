"""`Ridge` and `RidgeCV`"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from lsqkit.api import fit_arrays
from lsqkit.errors import LimitError, OptionError, warn
from lsqkit.estimators.ridge import Ridge as RidgeModel
from lsqkit.estimators.ridge_path import RidgePath, ridge_fits
from lsqkit.fitting import fit_model
from lsqkit.inputs.arrays import numbers
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.threads import each_in_parallel
from lsqkit.numerics.working_columns import WorkingColumns
from lsqkit.options.values import Auto, penalties
from lsqkit.passes.dataset import Dataset
from lsqkit.result import model_of
from lsqkit.sklearn.base import Linear, routed
from lsqkit.solvers.holdout import squared_errors
from lsqkit.solvers.spectrum import Spectrum
from lsqkit.spec import Spec

_CELLS_AT_ONCE = 1 << 22
# Scores from the mean squared errors and the outputs' variances. A constant output's R² is 0 or 1.
_BY_SQUARES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "r2": lambda errors, variances: (
        1 - np.divide(errors, variances, out=np.sign(errors), where=variances > 0)
    ),
    "neg_mean_squared_error": lambda errors, variances: -errors,
    "neg_root_mean_squared_error": lambda errors, variances: -np.sqrt(errors),
}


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


class Scoring:
    """The scorer and the splitter of an estimator that chooses its alpha."""

    scoring: Any
    cv: Any
    _default_scoring = "r2"

    def get_metadata_routing(self) -> Any:
        """Where the metadata of `fit` goes."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(scorer=self._scorer(), method_mapping=MethodMapping().add(caller="fit", callee="score"))
        return router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))

    def _scorer(self) -> Any:
        scorer = check_scoring(Ridge(), self.scoring or self._default_scoring)
        if self.scoring is None and get_config()["enable_metadata_routing"]:
            scorer.set_score_request(sample_weight=True)
        return scorer

    def _routes(self, weights: Floats | None, metadata: dict[str, Any]) -> tuple[Any, Any]:
        """What the scorer is given, and what the splitter is given."""
        if routes := routed(self, weights, metadata):
            return routes.scorer.score, routes.splitter.split
        if weights is not None and not _takes_weights(self._scorer()):
            warn(f"scoring={self.scoring!r} takes no sample_weight, so it judges every held-out row equally.")
            return {}, {}
        return {} if weights is None else {"sample_weight": weights}, {}


@dataclass(eq=False, repr=False)
class RidgeCV(Scoring, Linear):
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
        checked = self._checked(X, y, sample_weight, ensure_min_samples=2)
        return self._choose(X, *checked, *self._routes(checked[2], metadata))

    def _choose(
        self, table: Any, X: Any, y: Floats, weights: Floats | None, for_scorer: Any, for_splitter: Any
    ) -> Self:
        if self.store_cv_results and self.cv is not None:
            raise OptionError("store_cv_results= needs leave-one-out, so cv= must be None.")
        alphas = penalties(self.alphas, "alphas")
        apart = self.alpha_per_target and y[0].size > 1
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
                folds = _Folds(self, table, X, y, weights, alphas, apart, for_scorer)
                splits = list(check_cv(self.cv).split(X, y, **for_splitter))
                work = X.size * len(alphas) // len(splits)
                scores = np.mean(each_in_parallel(folds.scores, splits, work), axis=0)
            alpha, score = alphas[np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)], scores.max(axis=0)
            self._solve(X, y, weights, ridge=alpha)
        self.alpha_ = alpha if apart else float(alpha[0])
        self.best_score_ = score if apart else float(score.mean())
        return self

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


@dataclass
class _Folds:
    """The score of each alpha on a split. All the rows are decomposed once, and each split takes some out.

    The scorer sees the user's own `table`, and the `metadata`. If `apart`, each output has its own score.
    """

    owner: RidgeCV
    table: Any
    X: Any
    y: Floats
    weights: Floats | None
    alphas: Floats
    apart: bool
    metadata: dict[str, Any]

    def __post_init__(self) -> None:
        self.used = np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)
        self.whole = self._path(slice(None))

    def _asked(self, rows: Any, ridge: Any) -> tuple[Dataset, Spec]:
        weights = None if self.weights is None else self.weights[rows]
        return self.owner._asked(self.X[rows], self.y[rows], {"weights": weights, "ridge": ridge})

    def _path(self, rows: Any) -> RidgePath | None:
        """None if X is too large to decompose."""
        try:
            return ridge_fits(*self._asked(rows, Auto(self.alphas)))
        except LimitError:
            return None

    def _left_out(self, places: Indices) -> Iterator[tuple[Rows, Indices]]:
        """The rows at these places among those that have a weight, a few at a time."""
        step = _CELLS_AT_ONCE // (self.X.shape[1] + self.y[0].size) + 1
        for first in range(0, len(places), step):
            dataset = self._asked(self.used[places[first : first + step]], None)[0]
            rows = Rows.joined(list(dataset.each(lambda rows, batch: rows, "Cross-validating")))
            yield rows, places[first : first + step]

    def _training(self, fitted: Indices) -> tuple[WorkingColumns, Spectrum] | None:
        copies = np.bincount(np.arange(len(self.y))[fitted], minlength=len(self.y))[self.used]
        left_out = self._left_out(np.flatnonzero(copies == 0))
        if self.whole and copies.max() <= 1 and (rest := self.whole.without(left_out)):
            return self.whole.working_columns, rest
        own = self._path(fitted)
        return None if own is None else (own.working_columns, own.spectrum)

    def scores(self, split: tuple[Indices, Indices]) -> Floats:
        """(alphas, outputs) if the outputs are judged apart, else (alphas, 1)."""
        fitted, held_out = split
        metadata = {
            name: _safe_indexing(each, held_out) if np.ndim(each) else each
            for name, each in self.metadata.items()
        }
        scoring = self.owner.scoring or "r2"
        if (training := self._training(fitted)) is None:
            along = (fit_model(*self._asked(fitted, alpha)).coef for alpha in self.alphas)
        elif scoring in _BY_SQUARES and metadata.keys() <= {"sample_weight"} and len(held_out) > 1:
            return self._by_squares(*training, held_out, scoring, metadata.get("sample_weight"))
        else:
            columns, spectrum = training
            along = (
                columns.to_user(Extended(spectrum.coefficients(alpha[None]))).hi for alpha in self.alphas
            )

        scorer, y = self.owner._scorer(), self.y[held_out]
        unseen = _safe_indexing(indexable(self.table)[0], held_out)
        scores = []
        for alpha, coef in zip(self.alphas, along, strict=True):
            pairs = zip(coef.T, y.T, strict=True) if self.apart else [(coef.T.reshape(*y.shape[1:], -1), y)]
            scores.append(
                [scorer(self._ridge(alpha, own), unseen, wanted, **metadata) for own, wanted in pairs]
            )
        return np.array(scores)

    def _by_squares(
        self, columns: WorkingColumns, spectrum: Spectrum, held_out: Indices, scoring: str, weights: Any
    ) -> Floats:
        """The scores that follow from the squared errors, for all the outputs at once."""
        y, errors = self.y[held_out].reshape(len(held_out), -1), np.zeros(1)
        weights = np.broadcast_to(1.0 if weights is None else weights, len(y))
        shares = weights / weights.sum()
        roots = np.sqrt(shares)[:, None]
        project = columns.projection(Extended(spectrum.combine(np.eye(len(spectrum.values)))))
        step = _CELLS_AT_ONCE // len(spectrum.values) + 1
        for first in range(0, len(y), step):
            at = slice(first, first + step)
            X = self.X[held_out[at]]
            if sparse.issparse(X):
                rows = Rows(X.shape[0], (), Sparse.of(numbers("X", X)))
            else:
                rows = Rows(len(X), (Extended.of(X),))
            loadings = project(rows, exact=False).hi * roots[at]
            errors = errors + squared_errors(y[at] * roots[at], loadings, spectrum, self.alphas)
        scores = _BY_SQUARES[scoring](errors, shares @ (y - shares @ y) ** 2)
        return np.asarray(scores if self.apart else scores.mean(axis=1, keepdims=True))

    def _ridge(self, alpha: float, coef: Floats) -> Ridge:
        ridge = Ridge(alpha, fit_intercept=self.owner.fit_intercept)
        ridge._set_coefficients(coef)
        for name in vars(self.owner).keys() & {"n_features_in_", "feature_names_in_"}:
            setattr(ridge, name, getattr(self.owner, name))
        return ridge
