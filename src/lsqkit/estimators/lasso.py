"""The lasso and the elastic net, from the moments or from the rows, as their shape suits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lsqkit.errors import OptionError
from lsqkit.estimators import base
from lsqkit.estimators.lasso_path import FOLDS, LassoPath
from lsqkit.estimators.lasso_sums import SummedPath
from lsqkit.linalg.extended import Floats
from lsqkit.linalg.moments import Moments
from lsqkit.model import Model, Penalised, Saved
from lsqkit.model.saved import moments_fields
from lsqkit.option_values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.learning import learned
from lsqkit.spec import Spec


@dataclass(frozen=True, kw_only=True)
class LassoModel(Penalised):
    """`cv_mse` is each output's cross-validated error at the penalty that "auto" chose."""

    kind = "lasso"
    cv_mse: Floats | None
    moments: Moments

    @property
    def title(self) -> str:
        return "Elastic net" if "ridge" in self.spec else "Lasso"

    def path(self, dataset: Dataset) -> LassoPath:
        return lasso_fits(dataset, self.spec.having(lasso=Auto()))

    def description(self) -> Iterator[str]:
        if self.spec.automatic:
            weighting = self.encoder.weighting
            held_out = f" on whole clusters{weighting.origin('cluster')}" if weighting.cluster else ""
            yield f"penalty chosen by {FOLDS}-fold cross-validation{held_out}"
        yield from super().description()

    def statistics(self) -> dict[str, Floats]:
        return {} if self.cv_mse is None else {"cv_mse": self.cv_mse}

    def figures(self) -> dict[str, Floats]:
        return super().figures() | ({} if self.cv_mse is None else {"Cross-validated MSE": self.cv_mse})

    def update(self, arriving: Dataset) -> Model:
        encoder, sums = base.summed_with(self, self.moments, arriving)
        return _model(SummedPath.of(encoder, sums, self.spec, dataset=None), self.spec)

    def saved_fields(self) -> dict[str, Any]:
        return super().saved_fields() | {"cv_mse": self.cv_mse} | moments_fields(self.moments)

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        own = {"cv_mse": saved.optional("cv_mse", saved.m), "moments": saved.moments()}
        return super().restored_fields(saved) | own


def fit(dataset: Dataset, spec: Spec) -> LassoModel:
    path = _path(dataset, spec)
    with base.blas_threads_for(path.row_counts, len(path.penalty.factor)):
        return _model(path, spec)


def lasso_fits(dataset: Dataset, spec: Spec) -> LassoPath:
    """Every lasso fit of a design whose bases are still to be learned."""
    return _path(
        replace(dataset, encoder=learned(dataset.encoder, dataset.passes, centre_powers=False)), spec
    )


def _path(dataset: Dataset, spec: Spec) -> SummedPath:
    base.check_held_out_clusters(dataset, spec)
    if isinstance(spec["ridge"], Auto):
        raise OptionError('ridge="auto" cannot be used with lasso=. Give ridge a number.')
    dataset, sums = base.summed(dataset, spec, FOLDS if spec.automatic else 1)
    return SummedPath.of(dataset.encoder, sums, spec, dataset)


def _model(path: SummedPath, spec: Spec) -> LassoModel:
    outputs = np.arange(len(path.total))
    lassos, cv_mse = spec["lasso"], None
    if spec.automatic:
        lassos, cv_mse = np.array([path.choose(output) for output in outputs]).T
    solved = path.solve(outputs, lassos)
    return LassoModel(
        encoder=path.encoder,
        spec=spec,
        row_counts=path.row_counts,
        solution=solved.solution(path.encoder.columns.layout),
        rank=path.cholesky.rank,
        ridge=path.ridges,
        lasso=lassos,
        df=solved.df,
        total=path.total,
        scale=path.penalty.lasso.hi,
        cv_mse=cv_mse,
        moments=path.sums.moments,
    )


ESTIMATOR = base.Estimator(
    option="lasso",
    accepts=base.WEIGHTS | base.PENALTY_FORM | {"cluster", "ridge", "penalty_factor", "bounds"},
    fit=fit,
    models=(LassoModel,),
)
