"""The lasso from the moments. Cross-validation takes one pass, which sums each fold by itself."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from lsqkit.estimators.lasso_path import Fold, LassoPath
from lsqkit.estimators.penalties import penalty_for
from lsqkit.numerics.extended import Extended, Floats, Indices, side_by_side
from lsqkit.numerics.moments import Moments
from lsqkit.numerics.solution import Residuals
from lsqkit.numerics.working_columns import WorkingColumns, working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.sums import Sums
from lsqkit.solvers.choice import Plan
from lsqkit.solvers.lasso.active_set import Lasso, LassoSolution, not_converged
from lsqkit.spec import Spec

# A training set whose columns each keep this share of their squares from the others is solved in float64.
_MILD = 1e-5


@dataclass(frozen=True, kw_only=True)
class SummedPath(LassoPath):
    """Without the dataset, the rows cannot be read again to refine a solution."""

    method = "active set in extended precision"

    sums: Sums
    working: Moments
    working_columns: WorkingColumns
    dataset: Dataset | None

    @staticmethod
    def of(encoder: Encoder, sums: Sums, spec: Spec, plan: Plan, dataset: Dataset | None) -> "SummedPath":
        """The sums may be split into folds."""
        moments, layout = sums.moments, encoder.columns.layout
        penalty = penalty_for(moments, encoder.columns, spec)
        working, working_columns = working_moments(moments, layout, bool(penalty.free[0]))
        return SummedPath(
            encoder=encoder,
            row_counts=sums.row_counts,
            penalty=penalty,
            spec=spec,
            plan=plan,
            total=moments.total_norms(layout.intercept),
            sums=sums,
            working=working,
            working_columns=working_columns,
            dataset=dataset,
        )

    def _problem(self, ridge: float) -> Lasso:
        return Lasso(self.working, self.working_columns, self.penalty, ridge)

    def moments(self) -> Moments:
        return self.sums.moments

    def solve(self, outputs: Indices, lassos: Floats, ridges: Floats, with_df: bool) -> LassoSolution:
        if (ridges == ridges[0]).all():
            return self._problem(ridges[0]).solve(
                outputs, lassos, self.dataset.total if self.dataset else None
            )
        each = [self.solve(outputs[[k]], lassos[[k]], ridges[[k]], with_df) for k in range(len(outputs))]
        coef = side_by_side([solved.coef for solved in each])
        moments = self.working.of_outputs(outputs).unshifted()
        norms = np.concatenate([solved.residuals.norm for solved in each])
        return LassoSolution(
            coef=coef,
            error=np.hstack([solved.error for solved in each]),
            residuals=replace(Residuals.at(moments, coef), norm=norms),
            df=np.concatenate([solved.df for solved in each]),
            drift=np.concatenate([solved.drift for solved in each]),
        )

    def approximate(self, output: int, lassos: Floats, ridges: Floats) -> Floats:
        moments = self.working.of_outputs([output])
        coef = self._along(moments, lassos, ridges, np.zeros(moments.width))
        if np.isnan(coef.hi).any():
            raise not_converged()
        return self.working_columns.to_user(moments.with_output_shift(coef)).hi

    def _along(self, moments: Moments, lassos: Floats, ridges: Floats, start: Floats) -> Extended:
        """Working coefficients for moments with one output. `start` becomes the last of them."""
        parts, exact = [], not (self.plan.float64_folds and _is_mild(moments))
        for run in np.split(np.arange(len(lassos)), np.flatnonzero(np.diff(ridges)) + 1):
            problem = Lasso(moments, self.working_columns, self.penalty, ridges[run[0]])
            parts.append(problem.path(0, lassos[run], start, exact))
            start[:] = np.nan_to_num(parts[-1].hi[:, -1])
        return side_by_side(parts)

    def largest(self, output: int) -> float:
        return self._problem(self.ridges[output]).largest(output)

    def lengths(self) -> Floats:
        centred = self.working_columns.layout.intercept and self.penalty.free[0]
        return (self.working.centred_norms() if centred else self.working.norms)[: self.working.width]

    def residual_norms(self, output: int, lassos: Floats) -> Floats:
        moments = self.working.of_outputs(np.full(len(lassos), output))
        return Residuals.at(moments, self._problem(self.ridges[output]).path(output, lassos)).norm

    def folds(self, output: int) -> tuple[list[Fold], Floats]:
        shift = np.concatenate([self.working_columns.shift, self.working.shift[self.working.width :]])
        positions = self.working_columns.layout.positions
        parts = [self.sums.folds[number] for number in sorted(self.sums.folds)]
        weights = np.array([part.norms[0] for part in parts])
        weights = (weights / weights.max()) ** 2
        parts = [part.shifted_to(shift).select(positions).of_outputs([output]) for part in parts]

        def fold(k: int) -> Fold:
            share, start = np.delete(weights, k).sum() / weights.sum(), np.zeros(len(positions))

            def errors(lassos: Floats, ridges: Floats) -> Floats:
                coef = self._along(
                    reduce(add, parts[:k] + parts[k + 1 :]), lassos * share, ridges * share, start
                )
                combinations = Extended(np.vstack([-coef.hi, np.ones(len(lassos))]))
                return (parts[k].norms_of(combinations) / self.unit(output)) ** 2

            return errors

        return [fold(k) for k in range(len(parts))], weights


def _is_mild(moments: Moments) -> bool:
    """Whether a training set is well enough conditioned for float64."""
    p = moments.width
    try:
        root = np.linalg.cholesky(moments.gram.hi[:p, :p])
    except np.linalg.LinAlgError:
        return False
    return bool((root.diagonal() ** 2 > _MILD * moments.squares.hi[:p]).all())
