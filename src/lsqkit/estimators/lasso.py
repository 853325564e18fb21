"""The lasso and the elastic net, with K-fold cross-validation from the folds' moments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from lsqkit.errors import OptionError
from lsqkit.estimators import base
from lsqkit.estimators.ridge import rank_of
from lsqkit.linalg.extended import ROUNDING, Extended, Floats
from lsqkit.linalg.lasso import Lasso
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.solution import Residuals, Solution
from lsqkit.linalg.working_columns import WorkingColumns, working_moments
from lsqkit.model import Model, Penalised, Saved
from lsqkit.model.penalised import Trace
from lsqkit.model.saved import moments_fields
from lsqkit.option_values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.learning import learned
from lsqkit.passes.sums import Sums
from lsqkit.spec import Spec

FOLDS = 10


@dataclass(frozen=True)
class LassoPath:
    encoder: Encoder
    sums: Sums
    working: Moments
    working_columns: WorkingColumns
    scale: Floats
    ridges: Floats

    @staticmethod
    def of(encoder: Encoder, sums: Sums, spec: Spec) -> "LassoPath":
        moments, layout = sums.moments, encoder.columns.layout
        working, working_columns = working_moments(moments, layout, not spec["penalize_intercept"])
        ridges = np.zeros(moments.outputs) if spec["ridge"] is None else spec["ridge"]
        return LassoPath(
            encoder, sums, working, working_columns, base.penalty_scale(moments, layout, spec), ridges
        )

    def problem(self, output: int) -> Lasso:
        return Lasso.of(self._one(self.working, output), self.scale, self.ridges[output])

    def _one(self, working: Moments, output: int) -> Moments:
        return working.select(np.arange(working.width), np.array([output]))

    def grid(self, output: int) -> Floats:
        """Down from the penalty that leaves nothing, far enough for the smallest column to enter."""
        problem = self.problem(output)
        sizes = (problem.unit / self.scale[problem.free :])[np.isfinite(problem.unit)]
        decades = np.log10(sizes.max() / sizes.min()) if sizes.size else 0.0
        decades = min(decades + (4 if self.sums.row_counts.n > len(self.scale) else 2), 40)
        return (problem.largest() or 1.0) * np.logspace(0, -decades, int(np.clip(15 * decades, 50, 200)))

    def cv_mse(self, output: int, lassos: Floats) -> Floats:
        """Each training set's penalties shrink with its share of the weight, as its squared errors do."""
        if len(self.sums.folds) < 2:
            raise OptionError(
                "Cross-validating the lasso needs at least 2 rows, or clusters in at least 2 folds."
            )
        folds = [self.sums.folds[number] for number in sorted(self.sums.folds)]
        shift = np.concatenate([self.working_columns.shift, self.working.shift[self.working.width :]])
        weights = np.array([fold.norms[0] for fold in folds]) ** 2
        folds = [
            self._one(fold.shifted_to(shift).select(self.working_columns.layout.positions), output)
            for fold in folds
        ]
        squares = np.zeros(len(lassos))
        for k, held_out in enumerate(folds):
            share = np.delete(weights, k).sum() / weights.sum()
            others = reduce(add, folds[:k] + folds[k + 1 :])
            coef = Lasso.of(others, self.scale, self.ridges[output] * share).path(lassos * share)
            squares += held_out.norms_of(Extended(np.vstack([-coef, np.ones(len(lassos))]))) ** 2
        return squares / self.sums.row_counts.n

    def traces(self, outputs: Sequence[int], given: Floats | None, also: Floats) -> Iterator[Trace]:
        for k in outputs:
            lassos = np.union1d(self.grid(k), also)[::-1] if given is None else given
            working = self._one(self.working, k).with_output_shift(Extended(self.problem(k).path(lassos)))
            coef = self.working_columns.to_user(working).hi
            df = ((coef != 0) | (self.scale == 0)[:, None]).sum(axis=0)
            columns = {"lasso": lassos, "df": df, "cv_mse": self.cv_mse(k, lassos)}
            yield Trace(self.encoder.design.outputs[k], columns, self.encoder.columns.names, coef)


def lasso_fits(dataset: Dataset, spec: Spec) -> LassoPath:
    _check(dataset, spec)
    encoder = learned(dataset.encoder, dataset.passes, centre_powers=False)
    dataset, sums = base.summed(replace(dataset, encoder=encoder), spec, FOLDS)
    return LassoPath.of(dataset.encoder, sums, spec)


@dataclass(frozen=True, kw_only=True)
class LassoModel(Penalised):
    kind = "lasso"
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

    def update(self, arriving: Dataset) -> Model:
        return _from_sums(*base.summed_with(self, self.moments, arriving), self.spec)

    def saved_fields(self) -> dict[str, Any]:
        return super().saved_fields() | moments_fields(self.moments)

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        return super().restored_fields(saved) | {"moments": saved.moments()}


def _check(dataset: Dataset, spec: Spec) -> None:
    base.check_held_out_clusters(dataset, spec)
    if isinstance(spec["ridge"], Auto):
        raise OptionError('ridge="auto" cannot be used with lasso=. Give ridge a number.')


def fit(dataset: Dataset, spec: Spec) -> LassoModel:
    _check(dataset, spec)
    dataset, sums = base.summed(dataset, spec, FOLDS if spec.automatic else 1)
    with base.blas_threads_for(sums.row_counts, sums.moments.width):
        return _from_sums(dataset.encoder, sums, spec)


def _from_sums(encoder: Encoder, sums: Sums, spec: Spec) -> LassoModel:
    path, moments = LassoPath.of(encoder, sums, spec), sums.moments
    working_columns, shape = path.working_columns, (len(path.scale), moments.outputs)
    shifted, error = Extended.zeros(*shape), np.empty(shape)
    lassos, df = np.empty((2, moments.outputs))
    for output in range(moments.outputs):
        if spec.automatic:
            grid = path.grid(output)
            lassos[output] = grid[path.cv_mse(output, grid).argmin()]
        else:
            lassos[output] = spec["lasso"][output]
        shifted[:, output], error[:, output], df[output] = path.problem(output).exact(lassos[output])

    working = path.working.with_output_shift(shifted)
    coef = working_columns.to_user(working).hi
    error = working_columns.magnified(error) + 2 * ROUNDING * np.abs(coef)
    return LassoModel(
        encoder=encoder,
        spec=spec,
        row_counts=sums.row_counts,
        solution=Solution(working_columns, working, coef, error, Residuals.at(path.working, shifted)),
        rank=rank_of(path.working, working_columns),
        ridge=path.ridges,
        lasso=lassos,
        df=df,
        total=base.total_norms(moments, working_columns.layout.intercept),
        scale=path.scale,
        moments=moments,
    )


ESTIMATOR = base.Estimator(
    option="lasso",
    accepts=base.WEIGHTS | base.PENALTY_FORM | {"cluster", "ridge"},
    fit=fit,
    models=(LassoModel,),
)
