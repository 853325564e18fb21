"""The lasso (Tibshirani, 1996), the elastic net (Zou and Hastie, 2005) and ridge within bounds.

minimise ½ Σ w r² + ½ ridge ‖β‖² + lasso ‖β‖₁
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from lsqkit.errors import OptionError, listing
from lsqkit.estimators import base
from lsqkit.estimators.lasso_path import FOLDS, LassoPath
from lsqkit.estimators.lasso_rows import RowsPath
from lsqkit.estimators.lasso_sums import SummedPath
from lsqkit.estimators.penalties import check_held_out_clusters
from lsqkit.inputs.datasets import from_arrays
from lsqkit.model import Model, Penalised
from lsqkit.model.penalised import cross_validated
from lsqkit.model.saved import saved_as
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.working_columns import working_moments
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import Gathered
from lsqkit.passes.learning import learned
from lsqkit.passes.sums import check_width
from lsqkit.solvers import choice
from lsqkit.solvers.choice import Plan
from lsqkit.solvers.normal_equations import rank_of
from lsqkit.solvers.problem import Problem
from lsqkit.spec import Spec

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class LassoModel(Penalised):
    """`cv_rmse` is each output's root mean cross-validated error at the penalty that "auto" chose.

    The rank would cost far more than the fit. Only a model that release 0.2 or earlier saved is `ranked`.
    """

    kind = "lasso"
    cv_rmse: Floats | None = field(default=None, metadata=saved_as("m"))
    ranked: bool = field(default=False, metadata=saved_as(dtype=bool))

    @property
    def title(self) -> str:
        if "lasso" not in self.spec:
            return "Bounded ridge"
        return "Elastic net" if "ridge" in self.spec else "Lasso"

    def path(self, dataset: Dataset) -> LassoPath:
        varied = "lasso" if "lasso" in self.spec else "ridge"
        return lasso_fits(dataset, self.spec.having(**{varied: Auto()}))

    def description(self) -> Iterator[str]:
        if self.spec.automatic:
            row_options = self.encoder.row_options
            held_out = f" on whole clusters{row_options.origin('cluster')}" if row_options.cluster else ""
            yield f"penalty chosen by {FOLDS}-fold cross-validation{held_out}"
            if self.spec["lasso"] is not None and self.spec["lasso"].one_se:
                yield "the largest within one standard error of the best"
        yield from super().description()

    def statistics(self) -> dict[str, Floats]:
        return cross_validated(self, self.cv_rmse, self.total)

    def known_rank(self) -> int | None:
        if not self.ranked or self.moments is None:
            return self.rank
        return rank_of(Problem(*working_moments(self.moments, self.columns.layout), self.row_counts.n))

    def update(self, arriving: Dataset) -> Model:
        assert self.moments is not None
        encoder, sums = base.summed_with(self, self.moments, arriving)
        plan = choice.choose_solver(base.shape_of(encoder, sums.row_counts), self.spec)
        return _model(SummedPath.of(encoder, sums, self.spec, plan, dataset=None), keeps_sums=True)


def fit(dataset: Dataset, spec: Spec) -> LassoModel:
    return _with_path(dataset, spec, _finish)


def _finish(path: LassoPath) -> LassoModel:
    spec, shape = path.spec, base.shape_of(path.encoder, path.row_counts)
    if spec["updatable"]:
        check_width(path.encoder.design, path.encoder.levels)
    is_tall_ridge = "lasso" not in spec and not shape.is_wide
    return _model(
        path, spec["updatable"] or (is_tall_ridge and not (spec.automatic or spec.coefficients_only))
    )


def lasso_fits(dataset: Dataset, spec: Spec) -> LassoPath:
    """Every lasso fit of a design whose bases are still to be learned."""
    return _path(dataset.encoded_by(learned(dataset.encoder, dataset.passes, centre_powers=False)), spec)


def coefficients_along(
    X: Any, y: Any, lassos: Floats, ridges: Floats, intercept: bool, **options: Any
) -> Floats:
    """(penalties, terms, outputs): each pair of penalties starts from the last, so they are best falling.

    The answers are not refined, and are meant for comparing penalties. `options` are those of `fit_arrays`.
    """
    path = _path(*from_arrays(X, y, intercept, options | {"lasso": 1.0}))
    return np.dstack([path.approximate(output, lassos, ridges).T for output in range(len(path.total))])


def _path(dataset: Dataset, spec: Spec) -> LassoPath:
    return _with_path(dataset, spec, lambda path: path)


def _with_path(dataset: Dataset, spec: Spec, use: Callable[[LassoPath], T]) -> T:
    check_held_out_clusters(dataset, spec)
    if "lasso" in spec and isinstance(spec["ridge"], Auto):
        raise OptionError('ridge="auto" cannot be used with lasso=. Give ridge a number.')

    def path_of(data: base.Summed | Gathered, plan: Plan) -> T:
        if isinstance(data, Gathered):
            return use(RowsPath.of(data, spec, plan))
        return use(SummedPath.of(data.encoder, data.sums, spec, plan, data.dataset))

    return base.solved(dataset, spec, path_of, FOLDS if spec.automatic else 1)


def _model(path: LassoPath, keeps_sums: bool) -> LassoModel:
    spec, outputs, columns = path.spec, np.arange(len(path.total)), path.encoder.columns
    varied, cv_rmse = spec[path.varied], None
    if spec.automatic:
        varied, cv_rmse = np.array([path.choose(output) for output in outputs.tolist()]).T
    lassos, ridges = path.pairs(outputs, varied)
    # With a ridge, the degrees of freedom take an inverse.
    with_df = not (spec.coefficients_only and ridges.any())
    solved = path.solve(outputs, lassos, ridges, with_df)
    at_bound = (solved.coef.hi == path.penalty.bounds[:, :, None]).any(axis=(0, 2))
    bounded = listing(columns.names[k] for k in np.flatnonzero(at_bound).tolist())
    is_rough = not keeps_sums and (
        spec.coefficients_only or base.shape_of(path.encoder, path.row_counts).has_few_rows
    )
    return LassoModel(
        encoder=path.encoder,
        spec=spec,
        row_counts=path.row_counts.with_rough_extent() if is_rough else path.row_counts,
        solution=solved.solution(columns.layout, path.method),
        rank=None,
        notes=(f"At a bound: {bounded}.",) if bounded else (),
        ridge=ridges,
        lasso=lassos,
        df=solved.df if with_df and not np.isnan(solved.df).any() else None,
        total=path.total,
        scale=path.penalty.scale.hi,
        cv_rmse=cv_rmse,
        moments=path.moments() if keeps_sums else None,
    )


ESTIMATOR = base.Estimator(
    accepts=base.WEIGHTS | base.PENALTY_FORM | {"cluster", "ridge", "penalty_factor", "bounds", "updatable"},
    fit=fit,
    models=(LassoModel,),
)
