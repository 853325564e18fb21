"""`RidgeClassifier` and `RidgeClassifierCV`: a ridge on a target of ±1 for each class."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import check_cv
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from lsqkit.numerics.extended import Floats
from lsqkit.sklearn.base import refuse_masked, sample_weights
from lsqkit.sklearn.ridge import Ridge, RidgeCV, Scoring


class _Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts the class whose target is predicted highest, or with several labels each that is above 0."""

    class_weight: Any
    _binarizer: LabelBinarizer

    def decision_function(self, X: Any) -> Floats:
        """The predicted targets: a column for each class, or for two classes a vector for the second."""
        check_is_fitted(self)
        refuse_masked(X=X)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        scores = np.asarray(X @ np.atleast_2d(self.coef_).T + self.intercept_)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        """The class of each row."""
        scores = self.decision_function(X)
        return self._binarizer.inverse_transform(scores.reshape(len(scores), -1), threshold=0)

    def _targets(self, X: Any, y: Any, weights: Any) -> tuple[Any, Floats, Floats | None]:
        """The labels, their targets, and the weights times those of the classes."""
        refuse_masked(X=X, y=y)
        X, y = validate_data(self, X, y, accept_sparse=("csr", "csc"), multi_output=True)
        self._binarizer = LabelBinarizer(neg_label=-1)
        targets, weights = self._binarizer.fit_transform(y), sample_weights(weights, X.shape[0])
        self.classes_ = self._binarizer.classes_
        if not self._binarizer.y_type_.startswith("multilabel"):
            y = column_or_1d(y, warn=True)
        if self.class_weight:
            weights = compute_sample_weight(self.class_weight, y) * (1.0 if weights is None else weights)
        return y, targets.astype(float), weights

    def _adopt(self, ridge: Ridge | RidgeCV) -> Self:
        for name in filter(lambda name: name.endswith("_"), vars(ridge)):
            setattr(self, name, getattr(ridge, name))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.classifier_tags.multi_label = True
        return tags


@dataclass(eq=False, repr=False)
class RidgeClassifier(_Classifier):
    """`Ridge` on the targets. `class_weight` maps classes to weights, or is "balanced"."""

    alpha: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    class_weight: Any = None
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """X is dense or sparse. y has a class for each row, or a column of 0 and 1 for each label."""
        ridge = Ridge(self.alpha, fit_intercept=self.fit_intercept, positive=self.positive)
        return self._adopt(ridge.fit(X, *self._targets(X, y, sample_weight)[1:]))


class _Judged(_Classifier):
    """Lets a scorer judge a regressor of the targets as a classifier."""

    def __init__(self, regressor: Any, binarizer: LabelBinarizer) -> None:
        self.regressor, self._binarizer, self.classes_ = regressor, binarizer, binarizer.classes_

    def decision_function(self, X: Any) -> Floats:
        scores = np.asarray(self.regressor.predict(X))
        return scores.ravel() if scores.size == len(scores) else scores


@dataclass(eq=False, repr=False)
class RidgeClassifierCV(Scoring, _Classifier):
    """`RidgeCV` on the targets.

    By default leave-one-out is judged by its squared error and splits by accuracy, as in scikit-learn.
    """

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    class_weight: Any = None
    store_cv_results: bool = False

    _default_scoring = "accuracy"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> Self:
        """With metadata routing on, `metadata` such as groups goes to the splitter and the scorer."""
        y, targets, weights = self._targets(X, y, sample_weight)
        (for_scorer, for_splitter), scorer = self._routes(weights, metadata), self._scorer()

        def judge(regressor: Any, rows: Any, targets: Floats, **metadata: Any) -> Any:
            labels = self._binarizer.inverse_transform(targets)
            return scorer(_Judged(regressor, self._binarizer), rows, labels, **metadata)

        splits = None
        if self.cv is not None:
            splits = list(check_cv(self.cv, y, classifier=True).split(X, y, **for_splitter))
        ridge = RidgeCV(
            self.alphas,
            fit_intercept=self.fit_intercept,
            scoring=None if self.cv is None and self.scoring is None else judge,
            cv=splits,
            store_cv_results=self.store_cv_results,
        )
        checked = ridge._checked(X, targets, weights, ensure_min_samples=2)
        return self._adopt(ridge._choose(X, *checked, for_scorer, {}))
