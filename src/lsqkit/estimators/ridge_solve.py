"""Solve a ridge from its sums at each output's penalty: one penalty at a time, or all together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from lsqkit.estimators.ordinary import unpenalised
from lsqkit.estimators.ridge_model import user_coefficients
from lsqkit.estimators.ridge_problem import SummedProblem
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.factorization import Whitening
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Solution
from lsqkit.numerics.threads import one_blas_thread
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_counts import RowCounts
from lsqkit.solvers.many_outputs import solve_alike, solve_each
from lsqkit.solvers.problem import MILD_CONDITION
from lsqkit.solvers.shrinkage import SquaresAt, df_and_errors, factorization_of, residuals_of
from lsqkit.solvers.solve import solve
from lsqkit.solvers.spectrum import Spectrum, tall_spectrum

T = TypeVar("T")

# Up to this many penalties get a factor each. More share one spectrum.
FEW_PENALTIES = 3
# From this many outputs on, it is quicker to multiply by the inverse.
_MANY_OUTPUTS = 200
_WANTED_DIGITS = 13
# A spectrum's values are found less its base penalty, so that is only this share of the least one.
_BASE = 1e-10


def by_penalty(ridges: Floats, among: Floats | None = None) -> Iterator[tuple[float, Indices]]:
    """Each distinct penalty, or each `among` some of them, with the outputs that have it."""
    distinct = sorted(set((ridges if among is None else among).tolist()))
    return ((ridge, np.flatnonzero(ridges == ridge)) for ridge in distinct)


def spectrum_from(problem: SummedProblem, ridge: float) -> tuple[Spectrum, Whitening]:
    """For penalties from this one up, from the moments alone."""
    base, factorization = _BASE * ridge, factorization_of(problem.at(_BASE * ridge, np.arange(1)))
    if not factorization.condition < MILD_CONDITION:
        base = min(ridge, 4 * base * (factorization.condition / MILD_CONDITION) ** 2)
        factorization = factorization_of(problem.at(base, np.arange(1)))
    return tall_spectrum(factorization, problem.scale, np.zeros(1), base)


def solved(
    problem: SummedProblem,
    ridges: Floats,
    spectrum: Spectrum | None,
    row_counts: RowCounts,
    dataset: Dataset | None,
    *,
    squares_at: SquaresAt | None,
) -> tuple[Solution, Floats, Floats]:
    """The solution, the effective degrees of freedom, and the standard errors over σ."""
    moments, distinct = problem.plain.moments, len(set(ridges.tolist()))
    revisit = dataset.total if dataset else None
    many = distinct > FEW_PENALTIES or (distinct == 1 and len(ridges) >= _MANY_OUTPUTS)
    if many and ridges.all() and not (moments.rounded or moments.exponent.any()):
        found, lacking = _together(problem, ridges, spectrum, squares_at)
        lacking |= ~(found.error <= 10.0**-_WANTED_DIGITS * np.abs(found.coef)).all(axis=0)
        groups = by_penalty(ridges, ridges[lacking])
    else:
        groups, shape = by_penalty(ridges), (moments.width, len(ridges))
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
        found.df[at], found.unit_errors[:, at] = df_and_errors(
            own, estimate.factorization, revisit, squares_at
        )

    if moments.rounded and dataset:
        residuals = solution.residuals
    else:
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


def _together(
    problem: SummedProblem, ridges: Floats, spectrum: Spectrum | None, squares_at: SquaresAt | None
) -> tuple[_Found, Mask]:
    """From one factor, or one spectrum if the penalties differ. It marks doubtful standard errors."""
    moments, columns = problem.plain.moments, problem.plain.working_columns
    if np.ptp(ridges):
        if spectrum is None or len(spectrum.values) < moments.width:
            spectrum = spectrum_from(problem, float(ridges.min()))[0]
        with one_blas_thread():
            working, error = solve_each(moments, spectrum, problem.penalty, ridges)
        df, unit_errors = spectrum.df(ridges), spectrum.unit_errors(columns, ridges)
        doubtful = spectrum.doubtful(moments.norms[: moments.width], ridges, unit_errors)
    else:
        shared = problem.at(ridges[0], np.arange(1))
        factorization = factorization_of(shared)
        working, error = solve_alike(moments, factorization)
        own_df, errors = df_and_errors(shared, factorization, None, squares_at)
        df, unit_errors = np.full(len(ridges), own_df), np.tile(errors, len(ridges))
        doubtful = np.zeros(len(ridges), bool)
    working[0] = working[0] + moments.shift[moments.width :]
    return _Found(working, *user_coefficients(columns, working, error), unit_errors, df), doubtful


@dataclass(frozen=True, kw_only=True)
class _Outputs(Dataset):
    """The same rows with only some of their outputs."""

    outputs: Indices

    def total(self, task: Callable[[Rows], T], doing: str = "Refining") -> T:
        return super().total(partial(_of_outputs, task, self.outputs), doing)


def _of_outputs(task: Callable[[Rows], T], outputs: Indices, rows: Rows) -> T:
    return task(replace(rows, outputs=rows.observed[:, outputs]))
