"""Ordinary and weighted least squares."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit.errors import SolveError, listing
from lsqkit.estimators import base
from lsqkit.estimators.base import ERRORS, WEIGHTS, Estimator, Summed, summed_with
from lsqkit.estimators.penalties import penalty_for
from lsqkit.model import Model, Unbiased
from lsqkit.model.notes import about_perfect
from lsqkit.numerics.solution import Residuals
from lsqkit.numerics.working_columns import Projection, working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.gather import Gathered
from lsqkit.passes.rank_check import rechecked
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import Sums
from lsqkit.solvers.choice import Plan
from lsqkit.solvers.normal_equations import solve
from lsqkit.solvers.problem import Estimate, Problem
from lsqkit.solvers.updating import EarlierFit, anchored
from lsqkit.spec import Spec

# From this ratio of weights on, light rows can vanish from the sums.
_STIFF = 1e24


@dataclass(frozen=True, kw_only=True)
class Ordinary(Unbiased):
    kind = "ordinary"

    @property
    def title(self) -> str:
        return "Least squares"

    def update(self, arriving: Dataset) -> Model:
        encoder, sums = summed_with(self, anchored(self.moments, self.solution), arriving)
        positions = encoder.design.relocate(self.encoder.levels, encoder.levels)
        earlier = EarlierFit(self.moments, self.factorization, self.solution, positions)
        arriving = replace(arriving, encoder=replace(arriving.encoder, levels=encoder.levels))
        new_rows = arriving if sums.row_counts.n > self.row_counts.n else None

        def residuals_at(predict: Projection) -> Residuals:
            task = partial(Residuals.of_rows, predict, self.moments.has_output_products)
            old = earlier.residuals_at(predict)
            return old if new_rows is None else old + new_rows.total(task)

        problem = _problem(encoder, sums, self.spec)
        if encoder.columns.names == self.columns.names:
            problem = replace(problem, keep=self.factorization.cholesky.kept)
        estimate = unpenalised(problem, sums.row_counts, new_rows, residuals_at)
        if self.moments.rounded:
            estimate = replace(
                estimate, solution=earlier.with_rounding(estimate.solution, estimate.factorization)
            )
        return _model(encoder, sums, self.spec, estimate)


def fit(dataset: Dataset, spec: Spec) -> Ordinary:
    def finish(data: Summed | Gathered, plan: Plan) -> Ordinary:
        assert isinstance(data, Summed)
        return from_sums(data.encoder, data.sums, spec, dataset=data.dataset)

    return base.solved(dataset, spec, finish)


def from_sums(encoder: Encoder, sums: Sums, spec: Spec, *, dataset: Dataset | None = None) -> Ordinary:
    """Without the dataset, the rows cannot be read again to refine the solution."""
    return _model(encoder, sums, spec, unpenalised(_problem(encoder, sums, spec), sums.row_counts, dataset))


def _problem(encoder: Encoder, sums: Sums, spec: Spec) -> Problem:
    scale = penalty_for(sums.moments, encoder.columns, spec).ridge.sqrt().hi if "aliased" in spec else None
    return Problem(
        *working_moments(sums.moments, encoder.columns.layout), sums.row_counts.n, norm_scale=scale
    )


def _model(encoder: Encoder, sums: Sums, spec: Spec, estimate: Estimate) -> Ordinary:
    rank = estimate.factorization.cholesky.rank
    return Ordinary(
        encoder=encoder,
        spec=spec,
        row_counts=sums.row_counts,
        solution=estimate.solution,
        rank=rank,
        notes=about_perfect(encoder.design.outputs, estimate.perfect & (sums.row_counts.n > rank)),
        moments=sums.moments,
        factorization=estimate.factorization,
    )


def unpenalised(
    problem: Problem,
    row_counts: RowCounts,
    dataset: Dataset | None,
    residuals_at: Callable[[Projection], Residuals] | None = None,
) -> Estimate:
    """Solve, and make sure that whatever looks aliased really is.

    Given `residuals_at`, the dataset holds only some of the rows, and so cannot refine the solution.
    """
    revisit = None if dataset is None or residuals_at else dataset.total
    estimate = solve(problem, revisit, residuals_at)
    kept, is_stiff = estimate.factorization.cholesky.kept, row_counts.heaviest > _STIFF * row_counts.lightest
    if is_stiff and (estimate.solution.coef[kept][:, estimate.perfect] == 0).any():
        # A perfect fit's coefficient is taken as 0 if the heavy rows' rounding hides it.
        raise SolveError("The weights differ too much: the light rows vanish in the others' rounding.")
    if kept.all():
        return estimate
    if revisit is None and is_stiff:
        raise SolveError(
            "The weights differ too much to judge the rank from sums alone. Fit all the rows afresh."
        )
    if dataset is None or not (closer := rechecked(problem, estimate.factorization, row_counts, dataset)):
        return estimate
    estimate = solve(closer, revisit, residuals_at)
    assert closer.keep is not None
    if (lost := np.flatnonzero(closer.keep & ~estimate.factorization.cholesky.kept)).size:
        names = listing(dataset.encoder.columns.names[column] for column in lost.tolist())
        raise SolveError(
            f"The weights differ too much: the rows that determine {names} vanish beside the others."
        )
    return estimate


ESTIMATOR = Estimator(
    accepts=WEIGHTS | ERRORS | {"updatable"}, fit=fit, models=(Ordinary,), centres_powers=True
)
