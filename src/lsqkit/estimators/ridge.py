"""Ridge at one penalty for each output, from the moments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lsqkit.estimators import base, wide_ridge
from lsqkit.estimators.ridge_model import Ridge, holdout_notes
from lsqkit.estimators.ridge_path import tall_path, wide_path
from lsqkit.linalg.cholesky import factorize
from lsqkit.linalg.extended import Extended, Floats, Indices, column_norms
from lsqkit.linalg.factorization import Factorization, Whitening
from lsqkit.linalg.influence import Influence
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.solution import Residuals, Solution
from lsqkit.linalg.solve import Estimate, Problem, data_error, solve
from lsqkit.linalg.working_columns import WorkingColumns, working_moments
from lsqkit.model import Model, Saved
from lsqkit.model.saved import moments_fields
from lsqkit.option_values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.gather import gather
from lsqkit.passes.sums import Sums
from lsqkit.spec import Spec


@dataclass(frozen=True, kw_only=True)
class TallRidge(Ridge):
    kind = "ridge"
    moments: Moments

    def _factorizations(self) -> Iterator[tuple[Factorization, Extended, Indices]]:
        """Of X'WX + P², with P, for each group of outputs that share a penalty."""
        free_intercept = not self.spec["penalize_intercept"]
        working, columns = working_moments(self.moments, self.columns.layout, free_intercept)
        for ridge, outputs in by_penalty(self.ridge):
            roots = Extended.of(ridge).sqrt() * self.scale
            moments = working.with_ridge(roots)
            cholesky = factorize(moments, data_error(moments, columns), np.full(moments.width, ridge > 0))
            yield Factorization(columns, cholesky, moments.norms[: moments.width]), roots, outputs

    @cached_property
    def whitenings(self) -> Sequence[tuple[Whitening, Indices]]:
        return [(factorization.whitening, outputs) for factorization, _, outputs in self._factorizations()]

    def coef_cov(self) -> Floats:
        found = np.empty((len(self.outputs), len(self.scale), len(self.scale)))
        for factorization, roots, outputs in self._factorizations():
            whole = factorization.sensitivity
            shrunk = whole @ (factorization.cholesky.whitener * roots)
            found[outputs] = (whole @ whole.T - shrunk @ shrunk.T).hi
        return found * self.noise_sd[:, None, None] ** 2

    def update(self, arriving: Dataset) -> Model:
        return _from_sums(*base.summed_with(self, self.moments, arriving), self.spec, dataset=None)

    def saved_fields(self) -> dict[str, Any]:
        return super().saved_fields() | moments_fields(self.moments)

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        return super().restored_fields(saved) | {"moments": saved.moments()}


def fit(dataset: Dataset, spec: Spec) -> Ridge:
    base.check_held_out_clusters(dataset, spec)
    if gathered := gather(dataset.encoder, dataset.passes):
        return wide_ridge.fit(wide_path(gathered, spec), spec)
    dataset, sums = base.summed(dataset, spec)
    with base.blas_threads_for(sums.row_counts, sums.moments.width):
        return _from_sums(dataset.encoder, sums, spec, dataset=dataset)


def by_penalty(ridges: Floats) -> Iterator[tuple[float, Indices]]:
    return ((float(ridge), np.flatnonzero(ridges == ridge)) for ridge in np.unique(ridges))


def rank_of(working: Moments, working_columns: WorkingColumns) -> int:
    return factorize(working, data_error(working, working_columns)).rank


def _problem(
    working: Moments, working_columns: WorkingColumns, n: int, scale: Floats, ridge: float, outputs: Indices
) -> Problem:
    moments = working.select(np.arange(working.width), outputs)
    if not ridge:
        return Problem(moments, working_columns, n, norm_scale=scale)
    return Problem(moments, working_columns, n, ridge_roots=Extended.of(ridge).sqrt() * scale)


def _of_outputs(task: Callable[[Rows], Moments], outputs: Indices, rows: Rows) -> Moments:
    return task(replace(rows, outputs=rows.observed[:, outputs]))


def _solve(problem: Problem, outputs: Indices, dataset: Dataset | None) -> Estimate:
    return solve(
        problem, (lambda task: dataset.total(partial(_of_outputs, task, outputs))) if dataset else None
    )


def _df_and_errors(factorization: Factorization, roots: Extended | None) -> tuple[float, Floats]:
    """With A = X'WX + P², df is tr(I − A⁻¹P²) and the covariance over σ² is A⁻¹ − A⁻¹P²A⁻¹."""
    lengths = column_norms(factorization.sensitivity.hi.T)
    if roots is None:
        return factorization.cholesky.rank, lengths
    penalty, unit = factorization.cholesky.whitener * roots, factorization.sensitivity / lengths[:, None]
    shrunk = unit @ penalty
    variance = ((unit * unit).T.sum() - (shrunk * shrunk).T.sum()).hi
    df = -((penalty * penalty).sum()[:, None].sum() - float(len(lengths))).hi[0]
    return max(float(df), 0.0), lengths * np.sqrt(np.maximum(variance, 0.0))


def _own_errors(fits: list[tuple[Influence, Indices]], rows: Rows) -> Floats:
    errors = np.empty((3, rows.observed.shape[1]))
    for fitted, outputs in fits:
        errors[:, outputs] = fitted.own_errors(outputs, rows)
    return errors


def _from_sums(encoder: Encoder, sums: Sums, spec: Spec, *, dataset: Dataset | None) -> TallRidge:
    moments, layout, n = sums.moments, encoder.columns.layout, sums.row_counts.n
    scale, total = (
        base.penalty_scale(moments, encoder.columns, spec),
        base.total_norms(moments, layout.intercept),
    )
    working, working_columns = working_moments(moments, layout, not spec["penalize_intercept"])
    ridges, holdout, notes = spec["ridge"], None, tuple[str, ...]()
    if isinstance(ridges, Auto):
        assert dataset is not None
        ridges, holdout, notes = tall_path(dataset, sums, spec).choose(ridges)

    shape, unit = (len(scale), moments.outputs), np.where(total > 0, total, 1.0)
    coefficients, df, fits = Extended.zeros(*shape), np.empty(shape[1]), []
    coef, error, unit_errors = np.empty((3, *shape))
    for ridge, outputs in by_penalty(ridges):
        problem = _problem(working, working_columns, n, scale, ridge, outputs)
        estimate = _solve(problem, outputs, dataset)
        solution = estimate.solution
        coefficients[:, outputs] = solution.working
        coef[:, outputs], error[:, outputs] = solution.coef, solution.error
        df[outputs], own_errors = _df_and_errors(estimate.factorization, problem.ridge_roots)
        unit_errors[:, outputs] = own_errors[:, None]
        if holdout is None:
            fits.append(
                (Influence(estimate.factorization.whitening, solution.predict, unit[outputs]), outputs)
            )

    residuals = Residuals.at(working, working.with_output_shift(coefficients, sign=-1))
    if holdout is None and dataset:
        squares = dataset.total(partial(_own_errors, fits), "Cross-validating")
        holdout = np.sqrt(squares[:2] / n) * unit
        residuals = replace(residuals, norm=np.sqrt(squares[2]) * unit)
    elif holdout is None:
        remainder = np.where(n > df, 1 - df / n, np.nan)
        holdout = residuals.norm / np.sqrt(n * np.array([remainder**2, remainder]))
        notes = ("Without the old rows, prediction intervals give each of them the average leverage.",)

    return TallRidge(
        encoder=encoder,
        spec=spec,
        row_counts=sums.row_counts,
        solution=Solution(working_columns, coefficients, coef, error, residuals),
        rank=rank_of(working, working_columns),
        notes=holdout_notes(holdout[1]) + notes,
        ridge=ridges,
        lasso=np.zeros_like(ridges),
        df=df,
        total=total,
        scale=scale,
        unit_errors=unit_errors,
        loo_rmse=holdout[0],
        holdout_sd=holdout[1],
        moments=moments,
    )


ESTIMATOR = base.Estimator(
    option="ridge",
    accepts=base.WEIGHTS | base.PENALTY_FORM | {"cluster"},
    fit=fit,
    models=(TallRidge, wide_ridge.WideRidge),
)
