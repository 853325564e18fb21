"""Ridge at one penalty for each output, from the moments."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.engine.recipe import Recipe
from lsqkit.engine.revisits import Training
from lsqkit.engine.tally import Tally
from lsqkit.linalg.basis import Basis, working_moments
from lsqkit.linalg.extended import Extended, Floats, Indices, column_norms
from lsqkit.linalg.factor import factorise
from lsqkit.linalg.fitted import Fitted
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.solution import Residuals, Solution
from lsqkit.linalg.solve import Problem, Solved, data_error, solve
from lsqkit.linalg.span import Span
from lsqkit.model.families import tall_family
from lsqkit.model.ordinary import norm_scale
from lsqkit.model.settings import Auto, Settings
from lsqkit.model.state import Model, Penalty


def by_penalty(ridges: Floats) -> Iterator[tuple[float, Indices]]:
    return ((float(ridge), np.flatnonzero(ridges == ridge)) for ridge in np.unique(ridges))


def total_norms(moments: Moments, intercept: bool) -> Floats:
    """Of the outputs, about their means if there is an intercept."""
    return (moments.spread() if intercept else moments.unshifted().norms)[moments.width :]


def rank_of(working: Moments, basis: Basis) -> int:
    return factorise(working, data_error(working, basis)).rank


def _problem(
    working: Moments, basis: Basis, n: int, scale: Floats, ridge: float, outputs: Indices
) -> Problem:
    moments = working.select(np.arange(working.width), outputs)
    if not ridge:
        return Problem(moments, basis, n, norm_scale=scale)
    return Problem(moments, basis, n, ridge_roots=Extended.of(ridge).sqrt() * scale)


def _of_outputs(task: Callable[[Rows], Moments], outputs: Indices, rows: Rows) -> Moments:
    return task(replace(rows, outputs=rows.observed[:, outputs]))


def _solve(problem: Problem, outputs: Indices, training: Training | None) -> Solved:
    return solve(
        problem, (lambda task: training.total(partial(_of_outputs, task, outputs))) if training else None
    )


def _df_and_spread(span: Span, roots: Extended | None) -> tuple[float, Floats]:
    """With A = X'WX + P², df is tr(I − A⁻¹P²) and the covariance over σ² is A⁻¹ − A⁻¹P²A⁻¹."""
    lengths = column_norms(span.sensitivity.hi.T)
    if roots is None:
        return span.factor.rank, lengths
    penalty, unit = span.factor.whitener * roots, span.sensitivity / lengths[:, None]
    shrunk = unit @ penalty
    variance = ((unit * unit).T.sum() - (shrunk * shrunk).T.sum()).hi
    df = -((penalty * penalty).sum()[:, None].sum() - float(len(lengths))).hi[0]
    return max(float(df), 0.0), lengths * np.sqrt(np.maximum(variance, 0.0))


def _own_errors(fits: list[tuple[Fitted, Indices]], rows: Rows) -> Floats:
    errors = np.empty((3, rows.observed.shape[1]))
    for fitted, outputs in fits:
        errors[:, outputs] = fitted.own_errors(outputs, rows)
    return errors


def fit(recipe: Recipe, tally: Tally, settings: Settings, training: Training | None) -> Model:
    moments, layout, n = tally.moments, recipe.columns.layout, tally.census.n
    scale, total = norm_scale(moments, layout, settings), total_norms(moments, layout.intercept)
    working, basis = working_moments(moments, layout, not settings.penalize_intercept)
    ridges, holdout, notes = settings.ridge, None, tuple[str, ...]()
    if isinstance(ridges, Auto):
        assert training is not None
        ridges, holdout, notes = tall_family(training, tally, settings).choose(ridges)
    assert ridges is not None

    shape, unit = (len(scale), moments.outputs), np.where(total > 0, total, 1.0)
    coefficients, (coef, error, spread), df, fits = (
        Extended.zeros(*shape),
        np.empty((3, *shape)),
        np.empty(shape[1]),
        [],
    )
    for ridge, outputs in by_penalty(ridges):
        problem = _problem(working, basis, n, scale, ridge, outputs)
        solved = _solve(problem, outputs, training)
        solution = solved.solution
        coefficients[:, outputs], coef[:, outputs], error[:, outputs] = (
            solution.working,
            solution.coef,
            solution.error,
        )
        df[outputs], own_spread = _df_and_spread(solved.span, problem.ridge_roots)
        spread[:, outputs] = own_spread[:, None]
        if holdout is None:
            fits.append((Fitted(solved.span.whitening, solution.predict, unit[outputs]), outputs))

    shifted = coefficients.copy()
    shifted[0] = shifted[0] - working.shift[working.width :]
    residuals = Residuals.at(working, shifted)
    if holdout is None and training:
        sums = training.total(partial(_own_errors, fits), "Cross-validating")
        holdout, residuals = np.sqrt(sums[:2] / n) * unit, replace(residuals, norm=np.sqrt(sums[2]) * unit)
    elif holdout is None:
        remainder = np.where(n > df, 1 - df / n, np.nan)
        holdout = residuals.norm / np.sqrt(n * np.array([remainder**2, remainder]))
        notes = ("Without the old rows, prediction intervals give each of them the average leverage.",)

    penalty = Penalty(ridges, np.zeros_like(ridges), df, total, scale, spread, *holdout)
    solution = Solution(basis, coefficients, coef, error, residuals)
    return Model(
        recipe,
        settings,
        tally.census,
        moments,
        solution,
        rank_of(working, basis),
        penalty=penalty,
        notes=notes,
    )


def spans(model: Model) -> Iterator[tuple[Span, Indices]]:
    """The factor of X'WX + P² for each group of outputs with one penalty, which gives leverages."""
    penalty = model.penalty
    if penalty is not None and model.moments is not None and model.settings.lasso is None:
        working, basis = working_moments(
            model.moments, model.columns.layout, not model.settings.penalize_intercept
        )
        for ridge, outputs in by_penalty(penalty.ridge):
            moments = working.with_ridge(Extended.of(ridge).sqrt() * penalty.scale)
            factor = factorise(moments, data_error(moments, basis), np.full(moments.width, ridge > 0))
            yield Span(basis, factor, moments.norms[: moments.width]), outputs
