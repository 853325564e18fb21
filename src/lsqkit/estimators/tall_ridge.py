"""Ridge from the sums of the rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lsqkit.estimators import base
from lsqkit.estimators.ordinary import unpenalised
from lsqkit.estimators.ridge_model import Ridge, user_coefficients
from lsqkit.estimators.ridge_path import tall_path
from lsqkit.estimators.ridge_problem import SummedProblem
from lsqkit.estimators.route import fit_quickest
from lsqkit.linalg.extended import Extended, Floats, Indices
from lsqkit.linalg.factorization import Factorization, Whitening
from lsqkit.linalg.many_outputs import solve_alike, solve_each
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.problem import Problem
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.shrinkage import df_and_errors, factorization_of, rank_of, residuals_of
from lsqkit.linalg.solution import Solution
from lsqkit.linalg.solve import solve
from lsqkit.linalg.spectrum import Spectrum, tall_spectrum
from lsqkit.linalg.updating import EarlierFit, anchored
from lsqkit.model import Model, Saved
from lsqkit.model.saved import moments_fields
from lsqkit.option_values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import Sums
from lsqkit.passes.threads import one_blas_thread
from lsqkit.spec import Spec

T = TypeVar("T")

# Up to this many penalties get a factor each. More share one spectrum.
_FEW_PENALTIES = 3
# From this many outputs on, it is quicker to multiply by the inverse.
_MANY_OUTPUTS = 200
_WANTED_DIGITS = 13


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
        for ridge, outputs in _by_penalty(self.ridge):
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
        return _spectrum_from(self._problem, float(self.ridge.min()))

    def leverages(self, rows: Rows) -> tuple[Floats, Floats]:
        if len(np.unique(self.ridge)) <= _FEW_PENALTIES:
            return super().leverages(rows)
        spectrum, whiten = self._spectrum
        left, shares = whiten(rows), spectrum.further_shares(self.ridge)
        leverage, remainder = whiten.leverage(rows, left)
        squares = left**2 if rows.precision is None else left**2 * rows.precision[:, None]
        return leverage[:, None] - squares @ shares, remainder[:, None] + squares @ shares

    def coef_cov(self) -> Floats:
        found = np.empty((len(self.outputs), len(self.scale), len(self.scale)))
        for problem, factorization, outputs in self._factorizations():
            whole = factorization.sensitivity
            covariance = whole @ whole.T
            if problem.ridge_roots is not None:
                shrunk = whole @ (factorization.cholesky.whitener * problem.ridge_roots)
                covariance -= shrunk @ shrunk.T
            found[outputs] = covariance.hi
        return found * self.noise_sd[:, None, None] ** 2

    def update(self, arriving: Dataset) -> Model:
        pull = self.solution.working * self._problem.penalty[:, None] * self.ridge
        encoder, sums = base.summed_with(self, anchored(self.moments, self.solution, pull), arriving)
        updated = from_sums(encoder, sums, self.spec, dataset=None)
        if not self.moments.rounded:
            return updated
        before, after = (next(model._factorizations())[1] for model in (self, updated))
        positions = encoder.design.relocate(self.encoder.levels, encoder.levels)
        earlier = EarlierFit(self.moments, before, self.solution, positions)
        return replace(updated, solution=earlier.with_rounding(updated.solution, after))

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
    with base.blas_threads_for(sums.row_counts, sums.moments.width):
        return from_sums(dataset.encoder, sums, spec, dataset=dataset)


def from_sums(encoder: Encoder, sums: Sums, spec: Spec, *, dataset: Dataset | None) -> TallRidge:
    """Without the dataset, the rows cannot be read again to choose a penalty or to refine the solution."""
    problem = SummedProblem.of(sums.moments, sums.row_counts.n, encoder.columns, spec)
    ridges, loo_rmse, notes, spectrum = spec["ridge"], None, tuple[str, ...](), None
    if isinstance(ridges, Auto):
        assert dataset is not None
        path = tall_path(dataset, sums.row_counts, problem, ridges.least)
        (ridges, loo_rmse, notes), spectrum = path.choose(ridges), path.spectrum
    solution, df, unit_errors = _solved(problem, ridges, spectrum, sums.row_counts, dataset)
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
        total=base.total_norms(sums.moments, encoder.columns.layout.intercept),
        scale=problem.form.scale.hi,
        unit_errors=unit_errors,
        loo_rmse=loo_rmse,
        holdout_sd=None if encoder.row_options.cluster is None else loo_rmse,
        moments=sums.moments,
    )


def _by_penalty(ridges: Floats) -> Iterator[tuple[float, Indices]]:
    return ((float(ridge), np.flatnonzero(ridges == ridge)) for ridge in np.unique(ridges))


def _spectrum_from(problem: SummedProblem, ridge: float) -> tuple[Spectrum, Whitening]:
    factorization = factorization_of(problem.at(ridge, np.arange(1)))
    return tall_spectrum(factorization, problem.scale, np.zeros(1), ridge)


def _solved(
    problem: SummedProblem,
    ridges: Floats,
    spectrum: Spectrum | None,
    row_counts: RowCounts,
    dataset: Dataset | None,
) -> tuple[Solution, Floats, Floats]:
    """The solution, the effective degrees of freedom, and the standard errors over σ."""
    moments, groups = problem.plain.moments, list(_by_penalty(ridges))
    many = len(groups) > _FEW_PENALTIES or (len(groups) == 1 and len(ridges) >= _MANY_OUTPUTS)
    if many and ridges.all() and not (moments.rounded or moments.exponent.any()):
        found = _together(problem, ridges, spectrum)
        lacking = ~np.asarray((found.error <= 10.0**-_WANTED_DIGITS * np.abs(found.coef)).all(axis=0))
        groups = [(ridge, outputs) for ridge, outputs in groups if lacking[outputs].any()]
    else:
        shape = moments.width, len(ridges)
        coef, error, unit_errors = np.empty((3, *shape))
        found = _Found(Extended.zeros(*shape), coef, error, unit_errors, np.empty(len(ridges)))

    for ridge, outputs in groups:
        own = problem.at(ridge, outputs)
        rows = dataset and _Outputs(dataset.encoder, dataset.passes, outputs=outputs)
        estimate = solve(own, rows.total if rows else None) if ridge else unpenalised(own, row_counts, rows)
        solution, at = estimate.solution, outputs if len(outputs) < len(ridges) else slice(None)
        found.working[:, at] = solution.working
        found.coef[:, at] = solution.coef
        found.error[:, at] = solution.error
        found.df[at], found.unit_errors[:, at] = df_and_errors(own, estimate.factorization)

    if moments.rounded and dataset:
        residuals = solution.residuals
    else:
        revisit = dataset.total if dataset else None
        residuals = residuals_of(problem.plain, found.working, problem.penalty, ridges, revisit)
    columns = problem.plain.working_columns
    return Solution(columns, found.working, found.coef, found.error, residuals), found.df, found.unit_errors


class _Found(NamedTuple):
    """A column or an entry for each output."""

    working: Extended
    coef: Floats
    error: Floats
    unit_errors: Floats
    df: Floats


def _together(problem: SummedProblem, ridges: Floats, spectrum: Spectrum | None) -> _Found:
    """All the outputs from one factor, or from one spectrum if their penalties differ."""
    moments, columns = problem.plain.moments, problem.plain.working_columns
    if np.ptp(ridges):
        if spectrum is None or len(spectrum.values) < moments.width:
            spectrum = _spectrum_from(problem, float(ridges.min()))[0]
        with one_blas_thread():
            working, error = solve_each(moments, spectrum, problem.penalty, ridges)
        df, unit_errors = spectrum.df(ridges), spectrum.unit_errors(columns, ridges)
    else:
        shared = problem.at(ridges[0], np.arange(1))
        factorization = factorization_of(shared)
        working, error = solve_alike(moments, factorization)
        own_df, errors = df_and_errors(shared, factorization)
        df, unit_errors = np.full(len(ridges), own_df), np.tile(errors, len(ridges))
    working[0] = working[0] + moments.shift[moments.width :]
    return _Found(working, *user_coefficients(columns, working, error), unit_errors, df)


@dataclass(frozen=True, kw_only=True)
class _Outputs(Dataset):
    """The same rows with only some of their outputs."""

    outputs: Indices

    def total(self, task: Callable[[Rows], T], doing: str = "Refining") -> T:
        return super().total(partial(_of_outputs, task, self.outputs), doing)


def _of_outputs(task: Callable[[Rows], T], outputs: Indices, rows: Rows) -> T:
    return task(replace(rows, outputs=rows.observed[:, outputs]))
