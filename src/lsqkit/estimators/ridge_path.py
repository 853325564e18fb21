"""All the ridge fits of one design: its spectrum, and its leave-one-out errors at any penalties."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit import limits
from lsqkit.errors import LimitError, OptionError, SolveError
from lsqkit.estimators.base import summed
from lsqkit.estimators.ordinary import unpenalised
from lsqkit.estimators.ridge_problem import SummedProblem, row_problem
from lsqkit.model.penalised import Trace
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.threads import one_blas_thread
from lsqkit.numerics.working_columns import WorkingColumns
from lsqkit.options.values import Auto
from lsqkit.passes.clusters import held_out_errors
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.gather import Gathered, gather
from lsqkit.passes.learning import learned
from lsqkit.passes.row_counts import RowCounts
from lsqkit.solvers import search
from lsqkit.solvers.dual import Decomposed, Wide, decompose
from lsqkit.solvers.holdout import Components, Rotation, Trials, cluster_errors, compressed, row_errors
from lsqkit.solvers.shrinkage import residuals_of
from lsqkit.solvers.solve import Estimate, solve
from lsqkit.solvers.spectrum import Spectrum, tall_spectrum
from lsqkit.spec import Spec

TOO_LARGE = f"more than {limits.WIDE_ROWS:,} rows and {limits.COLUMNS:,} columns"
# From this many outputs and products on, only the promising penalties are tried for each output.
_MANY_OUTPUTS, _MANY_PRODUCTS = 16, 1e9
# An aliased column is left out of a path only if it is known to be this near the others, for its size.
_TRULY_ALIASED = 1e-10


@dataclass(frozen=True)
class RidgePath:
    """`holdout` gives Σ w e² for the held-out errors e, in squares of the spectrum's `unit`.

    `scale` is 1 for each term, or under standardize= its standard deviation.
    """

    encoder: Encoder
    row_counts: RowCounts
    working_columns: WorkingColumns
    scale: Floats
    spectrum: Spectrum
    holdout: search.Holdout

    def traces(self, outputs: Sequence[int], given: Floats | None, also: Floats) -> Iterator[Trace]:
        """At the penalties `given`, or else on the spectrum's grid and at `also`."""
        spectrum = self.spectrum
        ridges = np.union1d(spectrum.grid(), also) if given is None else given
        per_row = spectrum.unit**2 / self.row_counts.n
        loo, gcv = search.errors_at(ridges, np.array(outputs), self.holdout).T, self._gcv(ridges) * per_row
        for k, errors in zip(outputs, loo, strict=True):
            columns = {
                "ridge": ridges,
                "df": spectrum.df(ridges),
                "loo_mse": errors * per_row[k],
                "gcv": gcv[:, k],
            }
            coef = self.working_columns.to_user(Extended(spectrum.path(k, ridges))).hi
            yield Trace(self.encoder.design.outputs[k], columns, self.encoder.columns.names, coef)

    def _gcv(self, ridges: Floats) -> Floats:
        """(penalties, m): what `holdout` would be if every row had the mean leverage."""
        spectrum, n = self.spectrum, self.row_counts.n
        df_resid = n - self.encoder.absorbed_rank - len(spectrum.values) + spectrum.shares(ridges).sum(axis=0)
        return spectrum.rss(ridges) * (n / np.where(df_resid > 0, df_resid, np.nan))[:, None] ** 2

    def choose(self, auto: Auto) -> tuple[Floats, Floats, tuple[str, ...]]:
        """Each output's best penalty, the root mean held-out error there, and any notes."""
        unit, clustered = self.spectrum.unit, self.encoder.row_options.cluster is not None
        ridges = self.spectrum.grid() if auto.candidates is None else np.unique(auto.candidates)
        outputs, guess = np.arange(len(unit)), self._gcv(ridges)
        products = guess.size * self.row_counts.read * len(self.spectrum.values)
        if clustered or auto.shared or len(unit) < _MANY_OUTPUTS or products < _MANY_PRODUCTS:
            errors = search.errors_at(ridges, outputs, self.holdout)
        else:
            errors = search.errors_near_dips(ridges, guess, self.holdout)

        if auto.candidates is None:
            chosen, least = search.lowest(ridges, search.filled(errors, guess), self.holdout)
        else:
            scores = (errors @ (unit / unit.max()) ** 2)[:, None] if auto.shared else errors
            best = np.broadcast_to(np.nan_to_num(scores, nan=np.inf).argmin(axis=0), len(unit))
            chosen, least = ridges[best], errors[best, outputs]
        if np.isnan(least).any():
            raise OptionError(
                f'ridge="auto" needs at least 2 {"clusters" if clustered else "rows"} to hold out, '
                "and none of them may alone decide an unpenalised term."
            )
        flat = auto.candidates is None and (chosen == ridges[-1]).any()
        notes = ("The largest penalty tried did best: the terms do not help to predict.",) if flat else ()
        return chosen, np.sqrt(least / self.row_counts.n) * unit, notes


def ridge_fits(dataset: Dataset, spec: Spec) -> RidgePath:
    """By whichever route suits the design's shape."""
    encoder = learned(dataset.encoder, dataset.passes, centre_powers=False)
    if gathered := gather(encoder, dataset.passes):
        return wide_path(gathered, decomposed(gathered, spec))
    try:
        dataset, sums = summed(replace(dataset, encoder=encoder), spec)
    except LimitError as error:
        raise LimitError(f"A ridge path needs leverages, which cannot be found with {TOO_LARGE}.") from error
    problem = SummedProblem.of(sums.moments, sums.row_counts.n, dataset.encoder.columns, spec)
    return tall_path(dataset, sums.row_counts, problem, spec["ridge"].least)


def tall_path(dataset: Dataset, row_counts: RowCounts, problem: SummedProblem, least: float) -> RidgePath:
    """For penalties from `least` up."""
    base, estimate = _least_penalised(dataset, row_counts, problem, least)
    solution = estimate.solution
    if base:
        ridges = np.full(len(solution.residuals.norm), base)
        residuals = residuals_of(problem.plain, solution.working, problem.penalty, ridges, dataset.total)
        solution = replace(solution, residuals=residuals)
    spectrum, whitening = tall_spectrum(estimate.factorization, problem.scale, solution.residuals.norm, base)
    rotation = Rotation.of(estimate.factorization, solution, spectrum, whitening)

    def holdout(ridges: Floats, outputs: Indices) -> Floats:
        trials = Trials.of(spectrum, ridges, outputs)
        if dataset.encoder.row_options.cluster is None:
            with one_blas_thread():
                return dataset.total(partial(rotation.errors, trials), "Cross-validating")
        return held_out_errors(dataset, rotation, trials)

    return RidgePath(
        dataset.encoder, row_counts, problem.plain.working_columns, problem.form.scale.hi, spectrum, holdout
    )


def _least_penalised(
    dataset: Dataset, row_counts: RowCounts, problem: SummedProblem, least: float
) -> tuple[float, Estimate]:
    """The fit that a path starts from. It has no penalty, unless the columns are too alike for that."""
    norms, scale = problem.plain.moments.norms[: len(problem.scale)], problem.scale
    with suppress(SolveError):
        estimate = unpenalised(problem.plain, row_counts, dataset)
        cholesky = estimate.factorization.cholesky
        if (cholesky.kept | (norms == 0) | (cholesky.tolerance <= _TRULY_ALIASED * norms)).all():
            return 0.0, estimate
    sizes = (norms[scale > 0] / scale[scale > 0]) ** 2
    bases = (
        [least]
        if least
        else 1e-20 * np.geomspace(sizes[sizes > 0].min(initial=1.0), sizes.max(initial=1.0), 4)
    )
    for base in bases[:-1]:
        with suppress(SolveError):
            return base, solve(problem.at(base), dataset.total)
    return bases[-1], solve(problem.at(bases[-1]), dataset.total)


def decomposed(gathered: Gathered, spec: Spec) -> Decomposed:
    """For the penalties that "auto" may choose."""
    return decompose(Wide.of(row_problem(gathered, spec)), spec["ridge"].least)


def wide_path(gathered: Gathered, dual: Decomposed) -> RidgePath:
    """The held-out errors need no further pass."""
    spectrum, problem = dual.spectrum(), dual.wide.problem
    left, no_residuals = np.hstack([dual.wide.basis, dual.left]), np.zeros_like(dual.wide.outputs)

    def holdout(ridges: Floats, outputs: Indices) -> Floats:
        trials = Trials.of(spectrum, ridges, outputs)
        if gathered.clusters is None:
            return row_errors(Components.of_square(left, no_residuals, problem.rows), trials)
        return cluster_errors(*compressed(np.hstack([left, no_residuals]), gathered.clusters), trials)

    return RidgePath(
        gathered.encoder,
        gathered.row_counts,
        problem.working_columns,
        problem.form.scale.hi,
        spectrum,
        holdout,
    )
