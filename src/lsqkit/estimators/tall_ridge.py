"""Ridge from the sums of the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lsqkit.estimators import base
from lsqkit.estimators.ridge_model import Ridge
from lsqkit.estimators.ridge_path import tall_path
from lsqkit.estimators.ridge_problem import SummedProblem
from lsqkit.estimators.ridge_solve import FEW_PENALTIES, by_penalty, solved, spectrum_from
from lsqkit.estimators.route import fit_quickest
from lsqkit.model import Model, Saved
from lsqkit.model.saved import moments_fields
from lsqkit.numerics.extended import Floats, Indices, column_norms
from lsqkit.numerics.factorization import Factorization, Whitening
from lsqkit.numerics.moments import Moments
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Projection
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.sums import Sums
from lsqkit.solvers.problem import Problem
from lsqkit.solvers.row_problem import deviations_of, power_sums
from lsqkit.solvers.shrinkage import (
    SquaresAt,
    design_root,
    factorization_of,
    rank_of,
    squares_of,
    unit_covariance,
)
from lsqkit.solvers.spectrum import Spectrum
from lsqkit.solvers.updating import EarlierFit, anchored
from lsqkit.spec import Spec

_UNKNOWN_ERRORS = (
    "Some standard errors are unknown: their columns are too nearly dependent for the old rows' sums. "
    "Fit all the rows afresh."
)


@dataclass(frozen=True, kw_only=True)
class TallRidge(Ridge):
    """It keeps the moments, and factors them again for whatever is asked later."""

    kind = "ridge"
    moments: Moments

    @cached_property
    def _problem(self) -> SummedProblem:
        return SummedProblem.of(self.moments, self.row_counts.n, self.columns, self.spec)

    def _factorizations(self) -> Iterator[tuple[Problem, Factorization, Indices]]:
        """For each group of outputs that share a penalty."""
        for ridge, outputs in by_penalty(self.ridge):
            problem = self._problem.at(ridge, outputs[:1])
            yield problem, factorization_of(problem), outputs

    @cached_property
    def _rank(self) -> int:
        return rank_of(self._problem.plain)

    def known_rank(self) -> int:
        return self._rank if self.rank is None else self.rank

    @cached_property
    def whitenings(self) -> Sequence[tuple[Whitening, Indices]]:
        return [(factorization.whitening, outputs) for _, factorization, outputs in self._factorizations()]

    @cached_property
    def _spectrum(self) -> tuple[Spectrum, Whitening]:
        return spectrum_from(self._problem, float(self.ridge.min()))

    def leverages(self, rows: Rows) -> tuple[Floats, Floats]:
        if len(np.unique(self.ridge)) <= FEW_PENALTIES:
            return super().leverages(rows)
        spectrum, whiten = self._spectrum
        left, shares = whiten(rows), spectrum.further_shares(self.ridge)
        leverage, remainder = whiten.leverage(rows, left)
        squares = left**2 if rows.precision is None else left**2 * rows.precision[:, None]
        return leverage[:, None] - squares @ shares, remainder[:, None] + squares @ shares

    def _unit_covariances(self) -> Iterator[tuple[Floats, Indices]]:
        for problem, factorization, outputs in self._factorizations():
            errors = np.nan if self.unit_errors is None else self.unit_errors[:, outputs[0]]
            yield unit_covariance(problem, factorization, errors), outputs

    def coef_cov(self) -> Floats:
        found = np.empty((len(self.outputs), len(self.scale), len(self.scale)))
        for covariance, outputs in self._unit_covariances():
            found[outputs] = covariance
        return found * self.noise_sd[:, None, None] ** 2

    @cached_property
    def _sums_suffice(self) -> bool:
        """Whether they tell all that the rows did of the standard errors."""
        return not any(np.isnan(covariance).any() for covariance, _ in self._unit_covariances())

    def _own_squares(self, project: Projection, positions: Indices) -> Floats:
        """`squares_of` the rows that are gone, whose columns are now at those `positions`. NaN if unknown."""
        moments = self.moments.widened(positions, len(project.shift))
        moments = moments.shifted_to(np.append(project.shift, moments.shift[moments.width :]))
        squares = column_norms((design_root(moments) @ project.matrix).hi) ** 2
        return squares if self._sums_suffice else squares * np.nan

    def update(self, arriving: Dataset) -> Model:
        pull = self.solution.working * self._problem.penalty[:, None] * self.ridge
        encoder, sums = base.summed_with(self, anchored(self.moments, self.solution, pull), arriving)
        positions = encoder.design.relocate(self.encoder.levels, encoder.levels)
        arriving = arriving.encoded_by(replace(arriving.encoder, levels=encoder.levels))

        def squares_at(project: Projection) -> Floats:
            old, is_more = self._own_squares(project, positions), sums.row_counts.n > self.row_counts.n
            return old + _squares_in(arriving, project) if is_more else old

        updated = from_sums(encoder, sums, self.spec, dataset=None, squares_at=squares_at)
        if updated.unit_errors is not None and np.isnan(updated.unit_errors).any():
            updated = replace(updated, notes=(_UNKNOWN_ERRORS,))
        if not self.moments.rounded:
            return updated
        before, after = (next(model._factorizations())[1] for model in (self, updated))
        earlier = EarlierFit(self.moments, before, self.solution, positions)
        solution = earlier.with_rounding(updated.solution, after)
        if self.spec["standardize"]:
            # Without the rows, the deviations in the penalty are only as good as the sums.
            centred, squares = self.moments.centred_norms() ** 2, self.moments.squares.hi
            share = self.moments.error * np.max(squares[centred > 0] / centred[centred > 0], initial=1.0)
            moved = (
                share
                * np.sqrt(self.ridge)
                * column_norms(updated._problem.scale[:, None] * solution.working.hi)
            )
            solution = replace(
                solution, error=solution.error + np.outer(column_norms(after.sensitivity.hi.T), moved)
            )
        return replace(updated, solution=solution)

    def saved_fields(self) -> dict[str, Any]:
        return super().saved_fields() | moments_fields(self.moments)

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        return super().restored_fields(saved) | {"moments": saved.moments()}


def fit(dataset: Dataset, spec: Spec) -> TallRidge:
    """Only a single penalty that is given can do with rounded sums."""
    if not spec.automatic and np.ptp(spec["ridge"]) == 0:
        return fit_quickest(
            dataset, spec, lambda data, sums: from_sums(data.encoder, sums, spec, dataset=data)
        )
    dataset, sums = base.summed(dataset, spec)
    return from_sums(dataset.encoder, sums, spec, dataset=dataset)


def _squares_in(dataset: Dataset, project: Projection) -> Floats:
    return dataset.total(partial(squares_of, project))


def from_sums(
    encoder: Encoder, sums: Sums, spec: Spec, *, dataset: Dataset | None, squares_at: SquaresAt | None = None
) -> TallRidge:
    """Without the dataset, the rows cannot be read again to choose a penalty or to refine the solution."""
    problem = SummedProblem.of(sums.moments, sums.row_counts.n, encoder.columns, spec)
    if spec["standardize"] and sums.moments.rounded and dataset:
        # The rounding of such sums would pass into the penalty.
        exact = deviations_of(dataset.total(partial(power_sums, sums.moments.shift)))
        problem = replace(problem, form=problem.form.standardized(exact[encoder.columns.layout.positions]))
    ridges, loo_rmse, notes, spectrum = spec["ridge"], None, tuple[str, ...](), None
    if isinstance(ridges, Auto):
        assert dataset is not None
        path = tall_path(dataset, sums.row_counts, problem, ridges.least)
        (ridges, loo_rmse, notes), spectrum = path.choose(ridges), path.spectrum
    squares_at = partial(_squares_in, dataset) if dataset else squares_at
    solution, df, unit_errors = solved(
        problem, ridges, spectrum, sums.row_counts, dataset, squares_at=squares_at
    )
    return TallRidge(
        encoder=encoder,
        spec=spec,
        row_counts=sums.row_counts,
        solution=solution,
        rank=None,
        notes=notes,
        ridge=ridges,
        lasso=np.zeros_like(ridges),
        df=df,
        total=sums.moments.total_norms(encoder.columns.layout.intercept),
        scale=problem.form.scale.hi,
        unit_errors=unit_errors,
        loo_rmse=loo_rmse,
        holdout_sd=None if encoder.row_options.cluster is None else loo_rmse,
        moments=sums.moments,
    )
