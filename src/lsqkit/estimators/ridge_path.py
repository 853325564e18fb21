"""All the ridge fits of one design: the solver for its rows, and the held-out errors at any penalties."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from lsqkit import limits
from lsqkit.design.protocol import Columns
from lsqkit.errors import LimitError, OptionError, listing
from lsqkit.estimators.base import Summed, solved
from lsqkit.estimators.ordinary import unpenalised
from lsqkit.estimators.penalties import design_matrix, penalty_for
from lsqkit.model.penalised import Trace
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.summary import deviations_of, power_sums
from lsqkit.numerics.working_columns import WorkingColumns, working_moments
from lsqkit.options.values import Auto
from lsqkit.passes.clusters import held_out_errors
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.gather import Gathered
from lsqkit.passes.learning import learned
from lsqkit.passes.row_counts import RowCounts
from lsqkit.solvers import penalty_search
from lsqkit.solvers.choice import Method, Plan
from lsqkit.solvers.dual import DualSolver
from lsqkit.solvers.iterative import IterativeSolver
from lsqkit.solvers.problem import Problem, data_error
from lsqkit.solvers.ridge import Holdout, Solver
from lsqkit.solvers.ridge_moments import MomentSolver
from lsqkit.solvers.spectrum import Spectrum
from lsqkit.spec import Spec

_OUTPUTS_AT_ONCE = 32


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
    holdout: Holdout
    components: Callable[[Rows, Indices], Floats]

    @staticmethod
    def of(data: Summed | Gathered, solver: Solver, spec: Spec) -> "RidgePath":
        family = solver.path(spec["ridge"].least)
        columns, scale = solver.working_columns, solver.penalty.scale.hi
        return RidgePath(data.encoder, data.row_counts, columns, scale, *family)

    def traces(self, outputs: Sequence[int], given: Floats | None, also: Floats) -> Iterator[Trace]:
        """At the penalties `given`, or else on the spectrum's grid and at `also`."""
        spectrum = self.spectrum
        ridges = np.union1d(spectrum.grid(), also) if given is None else given
        df, per_row = spectrum.df(ridges), spectrum.unit**2 / self.row_counts.n
        loo = self.holdout(ridges, np.array(outputs)).T
        gcv = self._gcv(ridges) * per_row
        for k, errors in zip(outputs, loo, strict=True):
            columns = {"ridge": ridges, "df": df, "loo_mse": errors * per_row[k], "gcv": gcv[:, k]}
            coef = self.working_columns.to_user(Extended(spectrum.path(k, ridges))).hi
            yield Trace(self.encoder.design.outputs[k], columns, self.encoder.columns.names, coef)

    def rmse(self, ridges: Floats) -> Floats:
        """Each output's root mean held-out error at its own penalty."""
        # A pass tries all its penalties on all its outputs, so each takes only a few.
        parts = np.array_split(np.arange(len(ridges)), len(ridges) // _OUTPUTS_AT_ONCE + 1)
        errors = np.concatenate([self.holdout(ridges[some], some).diagonal() for some in parts])
        return np.asarray(np.sqrt(errors / self.row_counts.n) * self.spectrum.unit)

    def without(self, parts: Iterable[tuple[Rows, Indices]]) -> Spectrum | None:
        """The spectrum of what is left without these rows, which come with their places among those fitted.

        None if it would lack digits, and the rows that are left must be fitted themselves.
        """
        whole, rank = self.spectrum, len(self.spectrum.values)
        products = np.zeros((rank, rank + len(whole.unit)))
        for rows, places in parts:
            components = self.components(rows, places)
            products += components[:, :rank].T @ components
        rest = whole.without(products[:, :rank], products[:, rank:] * whole.unit)
        if rest is None:
            return None
        gains = whole.gains(np.array([whole.base]))
        return replace(rest, combine=lambda amounts: whole.combine(rest.combine(amounts) * gains))

    def _gcv(self, ridges: Floats) -> Floats:
        """(penalties, m): `holdout` if every row had the mean leverage (Golub, Heath and Wahba, 1979)."""
        spectrum, n = self.spectrum, self.row_counts.n
        df_resid = spectrum.df_left(ridges, n - self.encoder.absorbed_rank)
        return spectrum.rss(ridges) * (n / np.where(df_resid > 0, df_resid, np.nan))[:, None] ** 2

    def choose(self, auto: Auto) -> tuple[Floats, Floats, tuple[str, ...]]:
        """Each output's best penalty, the root mean held-out error there, and any notes."""
        unit, clustered = self.spectrum.unit, self.encoder.row_options.cluster is not None
        ridges = self.spectrum.grid() if auto.candidates is None else np.unique(auto.candidates)
        outputs = np.arange(len(unit))
        errors = self.holdout(ridges, outputs)

        if auto.candidates is None:
            chosen, least = penalty_search.lowest(ridges, errors, self.holdout)
        else:
            scores = (errors @ (unit / unit.max()) ** 2)[:, None] if auto.shared else errors
            best = np.broadcast_to(np.nan_to_num(scores, nan=np.inf).argmin(axis=0), len(unit))
            chosen, least = ridges[best], errors[best, outputs]
        if np.isnan(least).any():
            raise OptionError(
                f'ridge="auto" needs at least 2 {"clusters" if clustered else "rows"} to hold out, '
                "and none of them may alone decide an unpenalised term or an absorbed effect."
            )
        names, notes = self.encoder.design.outputs, tuple[str, ...]()
        if auto.candidates is None and (flat := list(compress(names, chosen == ridges[-1]))):
            some = f" {len(flat):,} of the {len(names):,} outputs ({listing(flat)})"
            whose = some if len(names) > 1 else ""
            notes = (f"The largest penalty tried did best: the terms do not help to predict{whose}.",)
        return chosen, np.sqrt(least / self.row_counts.n) * unit, notes


def ridge_fits(dataset: Dataset, spec: Spec) -> RidgePath:
    """For a design whose bases are still to be learned."""
    dataset = dataset.encoded_by(learned(dataset.encoder, dataset.passes, centre_powers=False))
    return solved(dataset, spec, lambda data, plan: RidgePath.of(data, solver_for(data, spec, plan), spec))


def solver_for(data: Summed | Gathered, spec: Spec, plan: Plan) -> Solver:
    """Refuses unpenalised terms that depend on each other."""
    columns = data.encoder.columns
    if isinstance(data, Summed):
        dataset, moments = data.dataset, data.sums.moments
        solver = moment_solver(data.encoder, moments, data.row_counts, spec, plan, dataset)
        if spec["standardize"] and moments.rounded:
            # The rounding of float64 sums would pass into the penalty.
            exact = deviations_of(dataset.total(partial(power_sums, moments.shift)))
            solver.penalty = solver.penalty.standardized(exact[columns.layout.positions])
        return solver

    matrix, penalty = design_matrix(data, spec)
    free = np.flatnonzero(penalty.factor == 0)
    if len(free) > limits.COLUMNS:
        raise LimitError(
            f"penalty_factor= leaves {len(free):,} terms free, past the limit of {limits.COLUMNS:,}."
        )
    if len(free) > matrix.centred:
        rows, layout = matrix.select(free)
        moments, working_columns = working_moments(accumulate(rows, False)[0], layout, matrix.centred)
        _check_free(moments, data_error(moments, working_columns), free, columns)
    if plan.method is Method.DUAL:
        return DualSolver(matrix, penalty, spec.output_products, data.clusters)
    return IterativeSolver(matrix, penalty, spec.output_products, plan.most_steps)


def moment_solver(
    encoder: Encoder, moments: Moments, row_counts: RowCounts, spec: Spec, plan: Plan, dataset: Dataset | None
) -> MomentSolver:
    """Without the dataset, the rows cannot be read again to choose a penalty or to refine a solution."""
    columns, extent = encoder.columns, row_counts.extent
    working, working_columns = working_moments(moments, columns.layout, not spec["penalize_intercept"])
    penalty = penalty_for(moments, columns, spec)
    free = np.flatnonzero(penalty.factor == 0)
    if columns.layout.positions[free].any():
        _check_free(working.select(free), data_error(working, working_columns)[free], free, columns)
    constant = np.zeros(len(penalty.factor), bool)
    if encoder.design.is_plain and extent is not None and columns.layout.intercept and penalty.free[0]:
        constant[1:] = (extent[0] == extent[1]) & (np.abs(extent[0]) < 2**53)
    return MomentSolver(
        Problem(working, working_columns, row_counts.n),
        penalty,
        plan.spectral,
        constant,
        unpenalised=partial(unpenalised, row_counts=row_counts, dataset=dataset),
        revisit=dataset.total if dataset else None,
        by_cluster=partial(held_out_errors, dataset) if dataset and encoder.row_options.cluster else None,
    )


def _check_free(moments: Moments, rounding: Floats, free: Indices, columns: Columns) -> None:
    if not (kept := factorize(moments, rounding).kept).all():
        raise OptionError(
            f"penalty_factor= leaves {listing(columns.names[k] for k in free[~kept])} without a penalty, "
            "but the other free terms explain it, so nothing decides its coefficient. Penalise it."
        )
