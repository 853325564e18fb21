"""The lasso, the elastic net and ridge within bounds, from the moments or the rows, as their shape suits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lsqkit.errors import OptionError, listing
from lsqkit.estimators import base
from lsqkit.estimators.lasso_path import FOLDS, LassoPath
from lsqkit.estimators.lasso_rows import HeldPath, suits
from lsqkit.estimators.lasso_sums import SummedPath
from lsqkit.inputs.datasets import from_arrays
from lsqkit.model import Model, Penalised, Saved
from lsqkit.model.saved import moments_fields, root_fields
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.moments import Moments
from lsqkit.numerics.working_columns import working_moments
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import gather
from lsqkit.passes.learning import learned
from lsqkit.solvers.later_moments import LaterMoments
from lsqkit.solvers.problem import Problem
from lsqkit.solvers.shrinkage import rank_of
from lsqkit.spec import Spec

# Past this many columns, the rank would cost far more than the fit.
_MOST_RANKED = 2000


@dataclass(frozen=True, kw_only=True)
class LassoModel(Penalised):
    """`cv_mse` is each output's cross-validated error at the penalty that "auto" chose.

    `sums` is None if there would be too many.
    """

    kind = "lasso"
    cv_mse: Floats | None
    sums: Moments | LaterMoments | None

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
        yield from super().description()

    def statistics(self) -> dict[str, Floats]:
        return {} if self.cv_mse is None else {"cv_mse": self.cv_mse}

    def figures(self) -> dict[str, Floats]:
        return super().figures() | ({} if self.cv_mse is None else {"Cross-validated MSE": self.cv_mse})

    def _moments(self) -> Moments | None:
        return self.sums.summed() if isinstance(self.sums, LaterMoments) else self.sums

    @cached_property
    def _rank(self) -> int | None:
        if len(self.scale) > _MOST_RANKED or (moments := self._moments()) is None:
            return None
        return rank_of(Problem(*working_moments(moments, self.columns.layout), self.row_counts.n))

    def known_rank(self) -> int | None:
        return self._rank if self.rank is None else self.rank

    def update(self, arriving: Dataset) -> Model:
        if (moments := self._moments()) is None:
            return super().update(arriving)
        encoder, sums = base.summed_with(self, moments, arriving)
        return _model(SummedPath.of(encoder, sums, self.spec, dataset=None))

    def saved_fields(self) -> dict[str, Any]:
        kept = self.sums.portable() if isinstance(self.sums, LaterMoments) else self.sums
        fields = super().saved_fields() | {"cv_mse": self.cv_mse, "moments": None}
        if kept is None:
            return fields
        return fields | (root_fields(kept) if isinstance(kept, Extended) else moments_fields(kept))

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        sums = saved.fields["moments"] and saved.moments()
        if "root" in saved.fields:
            sums = LaterMoments(saved.root(), saved.m, saved.output_products)
        return super().restored_fields(saved) | {"cv_mse": saved.optional("cv_mse", saved.m), "sums": sums}


def fit(dataset: Dataset, spec: Spec) -> LassoModel:
    path = _path(dataset, spec)
    return _model(path)


def lasso_fits(dataset: Dataset, spec: Spec) -> LassoPath:
    """Every lasso fit of a design whose bases are still to be learned."""
    return _path(
        replace(dataset, encoder=learned(dataset.encoder, dataset.passes, centre_powers=False)), spec
    )


def coefficients_along(
    X: Any, y: Any, lassos: Floats, ridges: Floats, intercept: bool, **options: Any
) -> Floats:
    """(penalties, terms, outputs): each pair of penalties starts from the last, so they are best falling.

    The answers are not refined, and are meant for comparing penalties. `options` are those of `fit_arrays`.
    """
    path = _path(*from_arrays(X, y, intercept, options | {"lasso": 1.0}))
    return np.dstack([path.approximate(output, lassos, ridges).T for output in range(len(path.total))])


def _path(dataset: Dataset, spec: Spec) -> LassoPath:
    base.check_held_out_clusters(dataset, spec)
    if "lasso" in spec and isinstance(spec["ridge"], Auto):
        raise OptionError('ridge="auto" cannot be used with lasso=. Give ridge a number.')
    if gathered := gather(dataset.encoder, dataset.passes, partial(suits, spec)):
        base.check_terms(gathered.encoder, spec)
        return HeldPath.of(gathered, spec)
    dataset, sums = base.summed(dataset, spec, FOLDS if spec.automatic else 1)
    return SummedPath.of(dataset.encoder, sums, spec, dataset)


def _model(path: LassoPath) -> LassoModel:
    spec, outputs, columns = path.spec, np.arange(len(path.total)), path.encoder.columns
    varied, cv_mse = spec[path.varied], None
    if spec.automatic:
        varied, cv_mse = np.array([path.choose(output) for output in outputs.tolist()]).T
    lassos, ridges = path.pairs(outputs, varied)
    solved = path.solve(outputs, lassos, ridges)
    held = np.flatnonzero((solved.coef.hi == path.penalty.bounds[:, :, None]).any(axis=(0, 2)))
    return LassoModel(
        encoder=path.encoder,
        spec=spec,
        row_counts=path.row_counts,
        solution=solved.solution(columns.layout),
        rank=None,
        notes=(f"At a bound: {listing(columns.names[k] for k in held.tolist())}.",) if held.size else (),
        ridge=ridges,
        lasso=lassos,
        df=None if np.isnan(solved.df).any() else solved.df,
        total=path.total,
        scale=path.penalty.scale.hi,
        cv_mse=cv_mse,
        sums=path.kept_sums(),
    )


ESTIMATOR = base.Estimator(
    accepts=base.WEIGHTS | base.PENALTY_FORM | {"cluster", "ridge", "penalty_factor", "bounds"},
    fit=fit,
    models=(LassoModel,),
)
