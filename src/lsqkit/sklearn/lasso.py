"""The lasso and the elastic net, in scikit-learn's scaling.

They minimise Σ w r² / (2 Σ w) + alpha · l1_ratio ‖β‖₁ + alpha (1 − l1_ratio) ‖β‖² / 2. As in scikit-learn,
float32 input gives float32 coefficients and predictions. `fit_` keeps every digit.
"""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from lsqkit.errors import OptionError
from lsqkit.estimators.lasso import coefficients_along
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.threads import each_in_parallel
from lsqkit.options.values import penalties
from lsqkit.sklearn.base import Linear, routed


def _ratios(l1_ratio: Any) -> Floats:
    ratios = penalties(l1_ratio, "l1_ratios")
    if (ratios > 1).any():
        raise OptionError(f"l1_ratio= must lie between 0 and 1, but is {ratios.max():g}.")
    return ratios


def _penalties(alphas: Floats, l1_ratio: float, weights: Floats | None, rows: int) -> dict[str, Floats]:
    total = alphas * (rows if weights is None else weights.sum())
    return {"lasso": total * l1_ratio, "ridge": total * (1 - l1_ratio)}


@dataclass(kw_only=True, eq=False, repr=False)
class _Sparse(Linear):
    fit_intercept: bool = True
    precompute: Any = False
    max_iter: int = 1000
    copy_X: bool = True
    tol: float = 1e-4
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse matrix."""
        return sparse.csr_matrix(np.atleast_2d(self.coef_))

    def _fit_at(self, X: Any, y: Any, weights: Floats | None, alpha: Any, l1_ratio: float) -> Self:
        self._solve(X, y, weights, **_penalties(penalties(alpha, "alpha"), l1_ratio, weights, X.shape[0]))
        self._adopt(self.fit_, np.float32 if X.dtype == np.float32 else np.float64)
        # The optimality conditions have been checked in extended precision, so no gap is left.
        outputs = self.coef_.shape[:-1]
        self.n_iter_, self.dual_gap_ = np.ones(outputs, int).tolist(), np.zeros(outputs, self.coef_.dtype)[()]
        return self


@dataclass(eq=False, repr=False)
class Lasso(_Sparse):
    """Minimises Σ w r² / (2 Σ w) + alpha ‖β‖₁, with a free intercept."""

    alpha: Any = 1.0
    _: KW_ONLY
    warm_start: bool = False

    l1_ratio: ClassVar[float] = 1.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """X is dense or sparse, and y has one column or several."""
        (l1_ratio,) = _ratios(self.l1_ratio)
        return self._fit_at(*self._checked(X, y, sample_weight), self.alpha, l1_ratio)


@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNet(Lasso):
    """The share `l1_ratio` of alpha penalises ‖β‖₁, and the rest ‖β‖² / 2."""

    l1_ratio: float = 0.5  # type: ignore[misc]


@dataclass(kw_only=True, eq=False, repr=False)
class LassoCV(_Sparse):
    """The lasso with the alpha of least squared error on the splits of `cv`.

    `alphas` is a list, or how many to try, from the least that leaves no term down to `eps` times that.
    """

    eps: float = 1e-3
    alphas: Any = 100
    precompute: Any = "auto"
    cv: Any = None
    verbose: bool | int = False
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **metadata: Any) -> Self:
        """y has one column. With metadata routing on, `metadata` such as groups goes to the splitter."""
        X, y, weights = self._checked(X, y, sample_weight, ensure_min_samples=2)
        ratios, routes = _ratios(getattr(self, "l1_ratio", 1.0)), routed(self, sample_weight, metadata)
        splits = list(check_cv(self.cv).split(X, y, **(routes.splitter.split if routes else {})))
        grids = np.array([self._grid(X, y, weights, ratio) for ratio in ratios])
        errors = np.stack(each_in_parallel(partial(self._errors, X, y, weights, grids, ratios), splits), -1)

        best_ratio, best_alpha = np.unravel_index(np.nanargmin(errors.mean(axis=-1)), grids.shape)
        self.mse_path_, self.alpha_ = errors.squeeze(), grids[best_ratio, best_alpha]
        self.alphas_ = grids if isinstance(self.alphas, Integral) and len(grids) > 1 else grids[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[best_ratio]
        return self._fit_at(X, y, weights, self.alpha_, ratios[best_ratio])

    def get_metadata_routing(self) -> Any:
        """Where the metadata of `fit` goes."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))

    def _grid(self, X: Any, y: Floats, weights: Floats | None, l1_ratio: float) -> Floats:
        if not isinstance(self.alphas, Integral):
            return np.sort(penalties(self.alphas, "alphas"))[::-1]
        if not l1_ratio:
            raise OptionError("At l1_ratio=0 no alpha leaves every term out, so alphas= must be a list.")
        shares = np.ones(len(y)) if weights is None else weights
        if not shares.any():
            raise OptionError("sample_weight is zero in every row.")
        shares = shares / shares.sum()
        residuals = shares * (y - shares @ y * self.fit_intercept)
        covariances = X.T @ residuals - (X.T @ shares) * residuals.sum() * self.fit_intercept
        largest = (covariances if self.positive else np.abs(covariances)).max() / l1_ratio
        return np.geomspace(1, self.eps, int(self.alphas)) * (largest if largest > 0 else 1e-15)

    def _errors(
        self, X: Any, y: Floats, weights: Floats | None, grids: Floats, ratios: Floats, split: Any
    ) -> Floats:
        """(ratios, alphas): the mean squared errors of the held-out rows."""
        X_train, X_test = (X[rows] for rows in split)
        y_train, y_test = (y[rows] for rows in split)
        w_train, w_test = (None if weights is None else weights[rows] for rows in split)
        options: dict[str, Any] = {"weights": w_train, "bounds": (0, None) if self.positive else None}
        errors = []
        for alphas, ratio in zip(grids, ratios, strict=True):
            lassos, ridges = _penalties(alphas, ratio, w_train, len(y_train)).values()
            path = coefficients_along(X_train, y_train, lassos, ridges, self.fit_intercept, **options)
            coef = path[..., 0].T
            predictions = X_test @ coef[1:] + coef[0] if self.fit_intercept else X_test @ coef
            errors.append(np.average((predictions - y_test[:, None]) ** 2, axis=0, weights=w_test))
        return np.array(errors)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class ElasticNetCV(LassoCV):
    """As `LassoCV`, for the elastic net. `l1_ratio` may be a list, of which the best is chosen too."""

    l1_ratio: Any = 0.5
