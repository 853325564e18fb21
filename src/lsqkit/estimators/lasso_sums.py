"""The lasso from the moments. Cross-validation takes one pass, which sums each fold by itself."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from lsqkit.estimators import base
from lsqkit.estimators.lasso_path import Fold, LassoPath
from lsqkit.estimators.penalties import penalty_for
from lsqkit.linalg.cholesky import Cholesky, factorize
from lsqkit.linalg.extended import Extended, Floats, Indices, side_by_side
from lsqkit.linalg.lasso import Lasso, Solved
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.solution import Residuals
from lsqkit.linalg.solve import data_error
from lsqkit.linalg.working_columns import WorkingColumns, working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.sums import Sums
from lsqkit.spec import Spec

# A training set whose columns each keep this share of their squares from the others is solved in float64.
_MILD = 1e-5


@dataclass(frozen=True, kw_only=True)
class SummedPath(LassoPath):
    """Without the dataset, the rows cannot be read again to refine a solution."""

    sums: Sums
    working: Moments
    working_columns: WorkingColumns
    dataset: Dataset | None

    @staticmethod
    def of(encoder: Encoder, sums: Sums, spec: Spec, dataset: Dataset | None) -> "SummedPath":
        """The sums may be split into folds."""
        moments, layout = sums.moments, encoder.columns.layout
        penalty = penalty_for(moments, encoder.columns, spec)
        working, working_columns = working_moments(moments, layout, bool(penalty.free[0]))
        return SummedPath(
            encoder=encoder,
            row_counts=sums.row_counts,
            penalty=penalty,
            ridges=spec["ridge"] if "ridge" in spec else np.zeros(moments.outputs),
            total=base.total_norms(moments, layout.intercept),
            sums=sums,
            working=working,
            working_columns=working_columns,
            dataset=dataset,
        )

    @cached_property
    def cholesky(self) -> Cholesky:
        """Of the problem without a penalty."""
        return factorize(self.working, data_error(self.working, self.working_columns))

    def _problem(self, ridge: float) -> Lasso:
        return Lasso(self.working, self.working_columns, self.penalty, ridge)

    def solve(self, outputs: Indices, lassos: Floats) -> Solved:
        revisit, ridges = self.dataset.total if self.dataset else None, self.ridges[outputs]
        if (ridges == ridges[0]).all():
            return self._problem(ridges[0]).solve(outputs, lassos, revisit)
        each = [self.solve(outputs[[k]], lassos[[k]]) for k in range(len(outputs))]
        coef = side_by_side([solved.coef for solved in each])
        moments = self.working.select(np.arange(self.working.width), outputs).unshifted()
        norms = np.concatenate([solved.residuals.norm for solved in each])
        return Solved(
            coef=coef,
            error=np.hstack([solved.error for solved in each]),
            residuals=replace(Residuals.at(moments, coef), norm=norms),
            df=np.concatenate([solved.df for solved in each]),
        )

    def largest(self, output: int) -> float:
        return self._problem(self.ridges[output]).largest(output)

    def lengths(self) -> Floats:
        centred = self.working_columns.layout.intercept and self.penalty.free[0]
        return (self.working.centred_norms() if centred else self.working.norms)[: self.working.width]

    def still_shrinks(self, output: int, lasso: float) -> bool:
        # An outsized row leaves the error level for many decades, before the other rows begin to count.
        if self.row_counts.n < 2 * self.cholesky.rank or np.isfinite(self.penalty.bounds).any():
            return False
        moments, ridge = _of_output(self.working, output), self.ridges[output]
        coef = self._problem(ridge).path(output, np.array([lasso, lasso * 1e-12]))
        here, further = Residuals.at(moments.select(np.arange(moments.width), np.zeros(2, int)), coef).norm
        return bool(here > 1.05 * further and here > 1e-12 * self.total[output])

    def folds(self, output: int) -> list[Fold]:
        shift = np.concatenate([self.working_columns.shift, self.working.shift[self.working.width :]])
        positions = self.working_columns.layout.positions
        parts = [self.sums.folds[number] for number in sorted(self.sums.folds)]
        weights = np.array([part.norms[0] for part in parts])
        weights = (weights / weights.max()) ** 2
        parts = [_of_output(part.shifted_to(shift).select(positions), output) for part in parts]

        def fold(k: int) -> Fold:
            share, start = np.delete(weights, k).sum() / weights.sum(), np.zeros(len(positions))

            def errors(lassos: Floats) -> Floats:
                training = reduce(add, parts[:k] + parts[k + 1 :])
                problem = Lasso(training, self.working_columns, self.penalty, self.ridges[output] * share)
                coef = problem.path(0, lassos * share, start, exact=not _is_mild(training))
                start[:] = np.nan_to_num(coef.hi[:, -1])
                combinations = Extended(np.vstack([-coef.hi, np.ones(len(lassos))]))
                return (parts[k].norms_of(combinations) / self.unit(output)) ** 2

            return errors

        return [fold(k) for k in range(len(parts))]


def _of_output(moments: Moments, output: int) -> Moments:
    return moments if moments.outputs == 1 else moments.select(np.arange(moments.width), np.array([output]))


def _is_mild(moments: Moments) -> bool:
    """Whether a training set is large enough for float64 to save time, and sound enough for it to serve."""
    p = moments.width
    if p < 100:
        return False
    try:
        root = np.linalg.cholesky(moments.gram.hi[:p, :p])
    except np.linalg.LinAlgError:
        return False
    return bool((root.diagonal() ** 2 > _MILD * moments.squares.hi[:p]).all())
