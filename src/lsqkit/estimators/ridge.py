"""Ridge: minimise Σ w r² + λ ‖scale · β‖², with a given λ or the one of least held-out error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from lsqkit import limits
from lsqkit.estimators import base, ordinary
from lsqkit.estimators.penalties import check_held_out_clusters, design_matrix
from lsqkit.estimators.ridge_path import RidgePath, moment_solver, ridge_fits, solver_for
from lsqkit.model.base import Model
from lsqkit.model.penalised import Penalised, cross_validated
from lsqkit.model.saved import saved_as
from lsqkit.numerics.design_matrix import output_norms
from lsqkit.numerics.extended import Floats, Indices, column_norms
from lsqkit.numerics.factorization import Whitening, beside_effects
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Solution
from lsqkit.numerics.working_columns import Projection
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.gather import Gathered, gather
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import Sums
from lsqkit.solvers import choice
from lsqkit.solvers.choice import Plan
from lsqkit.solvers.dual import DualSolver
from lsqkit.solvers.iterative import TOO_LARGE
from lsqkit.solvers.normal_equations import rank_of
from lsqkit.solvers.problem import squares_of
from lsqkit.solvers.ridge import by_penalty
from lsqkit.solvers.ridge_moments import MomentSolver
from lsqkit.solvers.ridge_variances import SquaresAt, design_root, unit_covariance
from lsqkit.solvers.spectrum import Spectrum
from lsqkit.solvers.updating import EarlierFit, anchored
from lsqkit.spec import Spec

_NO_ERRORS = f"With {TOO_LARGE}, there are no standard errors, degrees of freedom, leverages or intervals."
_NO_INTERVALS = "A row's leverage is 1 or unknown, so there are no prediction intervals."
_INTERPOLATES = (
    "The fit leaves under one degree of freedom, so the residual SD and the standard errors understate the "
    "noise. Raise the penalty, or give sigma=."
)
_UNKNOWN_ERRORS = (
    "Some standard errors are unknown: their columns are too nearly dependent for the old rows' sums. "
    "Fit all the rows afresh."
)


@dataclass(frozen=True, kw_only=True)
class Ridge(Penalised):
    """`unit_errors` (p, m) are the standard errors over σ, and `loo_rmse` is the held-out error.

    A new row has the prediction error `holdout_sd` · √(1/w + its leverage), or else the residuals stand in
    for `holdout_sd`. A `wide` fit needs its held-out errors, which include a typical leverage.
    """

    kind = "ridge"

    unit_errors: Floats | None = field(default=None, metadata=saved_as("p", "m"))
    df_left: Floats | None = field(default=None, metadata=saved_as("m"))
    wide: bool = field(default=False, metadata=saved_as(dtype=bool))
    loo_rmse: Floats | None = field(default=None, metadata=saved_as("m"))
    holdout_sd: Floats | None = field(default=None, metadata=saved_as("m"))

    @property
    def title(self) -> str:
        return "Ridge" if "ridge" in self.spec else "Least squares of least norm"

    def description(self) -> Iterator[str]:
        if self.spec.automatic:
            row_options = self.encoder.row_options
            clusters = f"whole clusters{row_options.origin('cluster')}"
            yield f"penalty chosen by leaving out {clusters if row_options.cluster else 'one row at a time'}"
        yield from super().description()

    def statistics(self) -> dict[str, Floats]:
        return cross_validated(self, self.loo_rmse, self.total)

    def path(self, dataset: Dataset) -> RidgePath:
        return ridge_fits(dataset, self.spec.having(ridge=Auto()))

    @cached_property
    def _solver(self) -> MomentSolver:
        """The moments are factored again for whatever is asked later."""
        assert self.moments is not None
        return _solver_of_sums(
            self.encoder, self.moments, self.row_counts, self.spec.having(ridge=self.ridge)
        )

    @cached_property
    def _rank(self) -> int | None:
        return None if self.moments is None else rank_of(self._solver.plain)

    def known_rank(self) -> int | None:
        return self._rank if self.rank is None else self.rank

    @cached_property
    def df_resid(self) -> Floats:
        """n − df would cancel in a fit that nearly passes through every row."""
        left = self.row_counts.n - self.df_model if self.df_left is None else self.df_left
        return np.maximum(left - self.encoder.absorbed_rank, 0.0)

    @property
    def std_error(self) -> Floats:
        return super().std_error if self.unit_errors is None else self.shown(self.unit_errors * self.noise_sd)

    def _unit_covariances(self) -> Iterator[tuple[Floats, Indices]]:
        for ridge, outputs in by_penalty(self.ridge):
            errors = np.nan if self.unit_errors is None else self.unit_errors[:, outputs[0]]
            yield unit_covariance(*self._solver.factorization(ridge), errors), outputs

    def coef_cov(self) -> Floats:
        if self.moments is None:
            return super().coef_cov()
        found = np.empty((len(self.outputs), len(self.scale), len(self.scale)))
        for covariance, outputs in self._unit_covariances():
            found[outputs] = covariance
        return found * self.noise_sd[:, None, None] ** 2

    @cached_property
    def whitenings(self) -> Sequence[tuple[Whitening, Indices]]:
        if self.wide or self.moments is None:
            return ()
        return [
            (self._solver.factorization(ridge)[1].whitening, some) for ridge, some in by_penalty(self.ridge)
        ]

    @cached_property
    def _spectrum(self) -> tuple[Spectrum, Whitening]:
        return self._solver.decomposed(float(self.ridge.min()))

    def leverages(self, rows: Rows) -> tuple[Floats, Floats]:
        if self.wide or self.moments is None or not self._solver.spectral:
            return super().leverages(rows)
        spectrum, whiten = self._spectrum
        left, shares = whiten(rows), spectrum.further_shares(self.ridge)
        leverage, remainder = whiten.leverage(rows, left)
        remainder[np.isnan(beside_effects(rows))] = np.nan
        removed = (left**2 if rows.precision is None else left**2 * rows.precision[:, None]) @ shares
        return leverage[:, None] - removed, remainder[:, None] + removed

    def held_out(self, dataset: Dataset) -> tuple[Floats, Floats] | None:
        """A wide fit keeps no factor, so its rows are factored afresh."""
        gathered = gather(dataset, lambda shape: shape.rows <= limits.WIDE_ROWS) if self.wide else None
        if gathered is None:
            return None
        return DualSolver(*design_matrix(gathered, self.spec), output_products=False).influence(self.ridge)

    @property
    def df_limits(self) -> Floats | float:
        """A wide fit has n leave-one-out errors to go on, however little freedom the fit itself leaves."""
        return self.row_counts.n - 1 if self.wide else self.df_resid

    def errors_at(self, rows: Rows) -> tuple[Floats, Floats]:
        leverage = self.leverages(replace(rows, precision=None))[0]
        relative_sd = np.hypot(0.0 if self.wide else np.sqrt(leverage.clip(0)), rows.relative_sd)
        if self.holdout_sd is not None:
            return leverage * np.nan, relative_sd * self.holdout_sd
        return leverage * np.nan, relative_sd * (np.nan if self.wide else 1.0) * self.estimated_sd

    def _old_squares(self, project: Projection, positions: Indices) -> Floats:
        """`squares_of` the rows that are gone, whose columns are now at `positions`. NaN if unknown."""
        assert self.moments is not None
        if any(np.isnan(covariance).any() for covariance, _ in self._unit_covariances()):
            return np.full(project.matrix.shape[1], np.nan)
        moments = self.moments.widened(positions, len(project.shift))
        moments = moments.shifted_to(np.append(project.shift, moments.shift[moments.width :]))
        return column_norms((design_root(moments) @ project.matrix).hi) ** 2

    def update(self, arriving: Dataset) -> Model:
        assert self.moments is not None
        gradient = self.solution.working * self._solver.penalty.ridge[:, None] * self.ridge
        encoder, sums = base.summed_with(self, anchored(self.moments, self.solution, gradient), arriving)
        if "ridge" not in self.spec:
            return ordinary.from_sums(encoder, sums, self.spec, dataset=None)
        positions = encoder.design.relocate(self.encoder.levels, encoder.levels)
        arriving = arriving.encoded_by(replace(arriving.encoder, levels=encoder.levels))

        def squares_at(project: Projection) -> Floats:
            old, is_more = self._old_squares(project, positions), sums.row_counts.n > self.row_counts.n
            return old + arriving.total(partial(squares_of, project)) if is_more else old

        updated = from_sums(encoder, sums, self.spec, squares_at)
        return replace(updated, solution=self._with_rounding(updated.solution, updated._solver, positions))

    def _with_rounding(self, solution: Solution, solver: MomentSolver, positions: Indices) -> Solution:
        """An updated solution, with the error that float64 sums of the old rows give it."""
        if self.moments is None or not self.moments.rounded:
            return solution
        before, after = (each.factorization(self.ridge[0])[1] for each in (self._solver, solver))
        solution = EarlierFit(self.moments, before, self.solution, positions).with_rounding(solution, after)
        if not self.spec["standardize"]:
            return solution
        # Without the rows, the deviations in the penalty are only as good as the sums.
        centred, squares = self.moments.centred_norms() ** 2, self.moments.squares.hi
        share = self.moments.error * np.max(squares[centred > 0] / centred[centred > 0], initial=1.0)
        moved = share * np.sqrt(self.ridge * (solver.penalty.ridge.hi @ solution.working.hi**2))
        return replace(solution, error=solution.error + np.outer(after.unit_errors, moved))


def _solver_of_sums(encoder: Encoder, moments: Moments, row_counts: RowCounts, spec: Spec) -> MomentSolver:
    plan = choice.choose_solver(base.shape_of(encoder, row_counts), spec)
    return moment_solver(encoder, moments, row_counts, spec, plan, dataset=None)


def from_sums(encoder: Encoder, sums: Sums, spec: Spec, squares_at: SquaresAt | None = None) -> Ridge:
    """At given penalties, where the rows cannot be read again. `squares_at` may stand in for them."""
    solver = _solver_of_sums(encoder, sums.moments, sums.row_counts, spec)
    solver.squares_at = squares_at
    found = solver.solve(spec["ridge"], variances=True)
    assert found.unit_errors is not None
    return Ridge(
        encoder=encoder,
        spec=spec,
        row_counts=sums.row_counts,
        solution=found.solution,
        rank=None,
        notes=(_UNKNOWN_ERRORS,) if np.isnan(found.unit_errors).any() else (),
        ridge=spec["ridge"],
        lasso=np.zeros_like(spec["ridge"]),
        df=found.df,
        df_left=found.df_left,
        total=sums.moments.total_norms(encoder.columns.layout.intercept),
        scale=solver.penalty.scale.hi,
        moments=sums.moments,
        wide=base.shape_of(encoder, sums.row_counts).has_few_rows,
        unit_errors=found.unit_errors,
    )


def fit(dataset: Dataset, spec: Spec) -> Ridge:
    check_held_out_clusters(dataset, spec)
    return base.solved(dataset, spec, partial(finish, spec))


def finish(spec: Spec, data: base.Summed | Gathered, plan: Plan) -> Ridge:
    """With no ridge=, this is the fit of least norm. What the model keeps does not depend on the plan."""
    solver, shape, intercept = solver_for(data, spec, plan), data.shape, data.encoder.columns.layout.intercept
    ridges = spec["ridge"] if "ridge" in spec else np.zeros(shape.outputs)
    loo_rmse, notes = None, tuple[str, ...]()
    if isinstance(ridges, Auto):
        ridges, loo_rmse, notes = RidgePath.of(data, solver, spec).choose(ridges)

    wide = shape.is_wide
    variances = not (spec.coefficients_only and (wide or shape.sparse))
    found = solver.solve(ridges, variances)
    if variances and found.df is None:
        notes += (_NO_ERRORS,)
    if loo_rmse is None:
        loo_rmse = found.loo_rmse
    if "ridge" in spec and loo_rmse is not None and np.isnan(loo_rmse).any():
        notes += (_NO_INTERVALS,)
    estimates_noise = "ridge" in spec and data.encoder.row_options.sigma is None
    if estimates_noise and found.df_left is not None and found.df_left.min() < 1:
        notes += (_INTERPOLATES,)

    if isinstance(data, Gathered):
        total = output_norms(data.rows, intercept)
        moments = accumulate(data.rows, spec.output_products)[0] if spec["updatable"] else None
    else:
        total, moments = data.sums.moments.total_norms(intercept), data.sums.moments
    rank = found.rank
    if spec.coefficients_only:
        rank, moments = None if "ridge" in spec else rank, None
    elif isinstance(solver, MomentSolver) and solver.plain.moments.rounded and found.df is not None:
        # Float64 sums need the rows to tell the rank, unless the penalty is too slight to hide aliasing.
        terms = len(solver.penalty.factor)
        rank = terms if found.df[0] > terms - 0.5 else rank_of(solver.plain, solver.revisit)
    return Ridge(
        encoder=data.encoder,
        spec=spec,
        row_counts=data.row_counts.with_rough_extent() if moments is None else data.row_counts,
        solution=found.solution,
        rank=rank,
        notes=notes,
        ridge=ridges,
        lasso=np.zeros_like(ridges),
        df=found.df,
        df_left=found.df_left,
        total=total,
        scale=solver.penalty.scale.hi,
        moments=moments,
        wide=wide,
        unit_errors=found.unit_errors,
        loo_rmse=loo_rmse,
        holdout_sd=loo_rmse if wide or data.encoder.row_options.cluster else None,
    )


ESTIMATOR = base.Estimator(
    accepts=base.WEIGHTS | base.PENALTY_FORM | {"cluster", "penalty_factor", "updatable"},
    fit=fit,
    models=(Ridge,),
)
