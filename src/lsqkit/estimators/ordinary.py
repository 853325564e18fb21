"""Ordinary and weighted least squares."""

from dataclasses import dataclass

import numpy as np

from lsqkit.errors import SolveError, listing
from lsqkit.estimators.base import (
    ERRORS,
    WEIGHTS,
    Estimator,
    blas_threads_for,
    penalty_scale,
    summed,
    summed_with,
)
from lsqkit.linalg.solve import Estimate, Problem, solve
from lsqkit.linalg.working_columns import working_moments
from lsqkit.model import Model, Unbiased
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.rank_check import rechecked
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import Sums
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
        return from_sums(*summed_with(self, self.moments, arriving), self.spec, dataset=None)


def fit(dataset: Dataset, spec: Spec) -> Ordinary:
    dataset, sums = summed(dataset, spec)
    with blas_threads_for(sums.row_counts, sums.moments.width):
        return from_sums(dataset.encoder, sums, spec, dataset=dataset)


def from_sums(encoder: Encoder, sums: Sums, spec: Spec, *, dataset: Dataset | None) -> Ordinary:
    """Without the dataset, the rows cannot be read again to refine the solution."""
    moments, layout, n = sums.moments, encoder.columns.layout, sums.row_counts.n
    scale = penalty_scale(moments, encoder.columns, spec) if "aliased" in spec else None
    problem = Problem(*working_moments(moments, layout), n, norm_scale=scale)
    estimate = unpenalised(problem, sums.row_counts, dataset)
    rank = estimate.factorization.cholesky.rank
    perfect = listing(np.array(encoder.design.outputs)[estimate.perfect])
    note = f"The fit of {perfect} is perfect to rounding, so its standard errors and tests say little."
    return Ordinary(
        encoder=encoder,
        spec=spec,
        row_counts=sums.row_counts,
        solution=estimate.solution,
        rank=rank,
        notes=(note,) if perfect and n > rank else (),
        moments=moments,
        factorization=estimate.factorization,
    )


def unpenalised(problem: Problem, row_counts: RowCounts, dataset: Dataset | None) -> Estimate:
    """Solve, and make sure that whatever looks aliased really is."""
    estimate = solve(problem, dataset.total if dataset else None)
    if dataset is None:
        if (
            not estimate.factorization.cholesky.kept.all()
            and row_counts.heaviest > _STIFF * row_counts.lightest
        ):
            raise SolveError(
                "The weights differ too much to judge the rank from sums alone. Fit all the rows afresh."
            )
        return estimate
    closer = rechecked(problem, estimate.factorization, row_counts, dataset)
    if closer is None:
        return estimate
    estimate = solve(closer, dataset.total)
    if (lost := np.flatnonzero(closer.keep & ~estimate.factorization.cholesky.kept)).size:
        names = listing(dataset.encoder.columns.names[column] for column in lost)
        raise SolveError(
            f"The weights differ too much: the rows that determine {names} vanish beside the others."
        )
    return estimate


ESTIMATOR = Estimator(option="", accepts=WEIGHTS | ERRORS, fit=fit, models=(Ordinary,), centres_powers=True)
