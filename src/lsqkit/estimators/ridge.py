"""Ridge at one penalty for each output, from the moments."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.estimators.ordinary import norm_scale
from lsqkit.estimators.ridge_path import tall_path
from lsqkit.linalg.cholesky import factorize
from lsqkit.linalg.extended import Extended, Floats, Indices, column_norms
from lsqkit.linalg.factorization import Factorization
from lsqkit.linalg.influence import Influence
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.solution import Residuals, Solution
from lsqkit.linalg.solve import Estimate, Problem, data_error, solve
from lsqkit.linalg.working_columns import WorkingColumns, working_moments
from lsqkit.model import Model, Penalty
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.sums import Sums
from lsqkit.spec import Auto, Spec


def by_penalty(ridges: Floats) -> Iterator[tuple[float, Indices]]:
    return ((float(ridge), np.flatnonzero(ridges == ridge)) for ridge in np.unique(ridges))


def total_norms(moments: Moments, intercept: bool) -> Floats:
    """Of the outputs, about their means if there is an intercept."""
    return (moments.centred_norms() if intercept else moments.unshifted().norms)[moments.width :]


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


def _df_and_spread(factorization: Factorization, roots: Extended | None) -> tuple[float, Floats]:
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


def fit(encoder: Encoder, sums: Sums, spec: Spec, dataset: Dataset | None) -> Model:
    moments, layout, n = sums.moments, encoder.columns.layout, sums.row_counts.n
    scale, total = norm_scale(moments, layout, spec), total_norms(moments, layout.intercept)
    working, working_columns = working_moments(moments, layout, not spec.penalize_intercept)
    ridges, holdout, notes = spec.ridge, None, tuple[str, ...]()
    if isinstance(ridges, Auto):
        assert dataset is not None
        ridges, holdout, notes = tall_path(dataset, sums, spec).choose(ridges)
    assert ridges is not None

    shape, unit = (len(scale), moments.outputs), np.where(total > 0, total, 1.0)
    coefficients, (coef, error, spread), df, fits = (
        Extended.zeros(*shape),
        np.empty((3, *shape)),
        np.empty(shape[1]),
        [],
    )
    for ridge, outputs in by_penalty(ridges):
        problem = _problem(working, working_columns, n, scale, ridge, outputs)
        estimate = _solve(problem, outputs, dataset)
        solution = estimate.solution
        coefficients[:, outputs], coef[:, outputs], error[:, outputs] = (
            solution.working,
            solution.coef,
            solution.error,
        )
        df[outputs], own_spread = _df_and_spread(estimate.factorization, problem.ridge_roots)
        spread[:, outputs] = own_spread[:, None]
        if holdout is None:
            fits.append(
                (Influence(estimate.factorization.whitening, solution.predict, unit[outputs]), outputs)
            )

    shifted = coefficients.copy()
    shifted[0] = shifted[0] - working.shift[working.width :]
    residuals = Residuals.at(working, shifted)
    if holdout is None and dataset:
        squares = dataset.total(partial(_own_errors, fits), "Cross-validating")
        holdout, residuals = (
            np.sqrt(squares[:2] / n) * unit,
            replace(residuals, norm=np.sqrt(squares[2]) * unit),
        )
    elif holdout is None:
        remainder = np.where(n > df, 1 - df / n, np.nan)
        holdout = residuals.norm / np.sqrt(n * np.array([remainder**2, remainder]))
        notes = ("Without the old rows, prediction intervals give each of them the average leverage.",)

    penalty = Penalty(ridges, np.zeros_like(ridges), df, total, scale, spread, *holdout)
    solution = Solution(working_columns, coefficients, coef, error, residuals)
    return Model(
        encoder,
        spec,
        sums.row_counts,
        moments,
        solution,
        rank_of(working, working_columns),
        penalty=penalty,
        notes=notes,
    )


def factorizations(model: Model) -> Iterator[tuple[Factorization, Indices]]:
    """The factor of X'WX + P² for each group of outputs with one penalty, which gives leverages."""
    penalty = model.penalty
    if penalty is not None and model.moments is not None and model.spec.lasso is None:
        working, working_columns = working_moments(
            model.moments, model.columns.layout, not model.spec.penalize_intercept
        )
        for ridge, outputs in by_penalty(penalty.ridge):
            moments = working.with_ridge(Extended.of(ridge).sqrt() * penalty.scale)
            cholesky = factorize(
                moments, data_error(moments, working_columns), np.full(moments.width, ridge > 0)
            )
            yield Factorization(working_columns, cholesky, moments.norms[: moments.width]), outputs
