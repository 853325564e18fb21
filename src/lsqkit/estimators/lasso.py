"""The lasso and the elastic net, with K-fold cross-validation from the folds' moments."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from lsqkit.errors import OptionError
from lsqkit.estimators.ordinary import norm_scale
from lsqkit.estimators.ridge import rank_of, total_norms
from lsqkit.linalg.extended import ROUNDING, Extended, Floats
from lsqkit.linalg.lasso import Lasso
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.solution import Residuals, Solution
from lsqkit.linalg.working_columns import WorkingColumns, working_moments
from lsqkit.model import Model, Penalty
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.sums import Sums
from lsqkit.spec import Auto, Spec

FOLDS = 10


@dataclass(frozen=True)
class LassoPath:
    sums: Sums
    working: Moments
    working_columns: WorkingColumns
    scale: Floats
    ridges: Floats

    @staticmethod
    def of(encoder: Encoder, sums: Sums, spec: Spec) -> "LassoPath":
        assert not isinstance(spec.ridge, Auto)
        moments, layout = sums.moments, encoder.columns.layout
        working, working_columns = working_moments(moments, layout, not spec.penalize_intercept)
        ridges = np.zeros(moments.outputs) if spec.ridge is None else spec.ridge
        return LassoPath(sums, working, working_columns, norm_scale(moments, layout, spec), ridges)

    def problem(self, output: int) -> Lasso:
        return Lasso.of(self._one(self.working, output), self.scale, self.ridges[output])

    def _one(self, working: Moments, output: int) -> Moments:
        return working.select(np.arange(working.width), np.array([output]))

    def grid(self, output: int) -> Floats:
        """Down from the penalty that leaves nothing, far enough for the smallest column to enter."""
        problem = self.problem(output)
        sizes = (problem.unit / self.scale[problem.free :])[np.isfinite(problem.unit)]
        decades = np.log10(sizes.max() / sizes.min()) if sizes.size else 0.0
        decades = min(decades + (4 if self.sums.row_counts.n > len(self.scale) else 2), 40)
        return (problem.largest() or 1.0) * np.logspace(0, -decades, int(np.clip(15 * decades, 50, 200)))

    def cv_mse(self, output: int, lassos: Floats) -> Floats:
        """Each training set's penalties shrink with its share of the weight, as its squared errors do."""
        if len(self.sums.folds) < 2:
            raise OptionError(
                "Cross-validating the lasso needs at least 2 rows, or clusters in at least 2 folds."
            )
        folds = [self.sums.folds[number] for number in sorted(self.sums.folds)]
        shift = np.concatenate([self.working_columns.shift, self.working.shift[self.working.width :]])
        weights = np.array([fold.norms[0] for fold in folds]) ** 2
        folds = [
            self._one(fold.shifted_to(shift).select(self.working_columns.layout.positions), output)
            for fold in folds
        ]
        squares = np.zeros(len(lassos))
        for k, held_out in enumerate(folds):
            share = np.delete(weights, k).sum() / weights.sum()
            others = reduce(add, folds[:k] + folds[k + 1 :])
            coef = Lasso.of(others, self.scale, self.ridges[output] * share).path(lassos * share)
            squares += held_out.norms_of(Extended(np.vstack([-coef, np.ones(len(lassos))]))) ** 2
        return squares / self.sums.row_counts.n

    def coefficients(self, output: int, lassos: Floats) -> Floats:
        """(p, penalties), the user's."""
        shifted = Extended(self.problem(output).path(lassos))
        return self.working_columns.to_user(self.unshifted(shifted, slice(output, output + 1))).hi

    def unshifted(self, coefficients: Extended, outputs: slice) -> Extended:
        working = coefficients.copy()
        working[0] = working[0] + self.working.shift[self.working.width :][outputs]
        return working


def fit(encoder: Encoder, sums: Sums, spec: Spec) -> Model:
    path, moments = LassoPath.of(encoder, sums, spec), sums.moments
    working_columns, shape = path.working_columns, (len(path.scale), moments.outputs)
    shifted, error, (lassos, df) = Extended.zeros(*shape), np.empty(shape), np.empty((2, shape[1]))
    for output in range(moments.outputs):
        if isinstance(spec.lasso, np.ndarray):
            lassos[output] = spec.lasso[output]
        else:
            grid = path.grid(output)
            lassos[output] = grid[path.cv_mse(output, grid).argmin()]
        shifted[:, output], error[:, output], df[output] = path.problem(output).exact(lassos[output])

    working = path.unshifted(shifted, slice(None))
    coef = working_columns.to_user(working).hi
    error = working_columns.magnified(error) + 2 * ROUNDING * np.abs(coef)
    solution = Solution(working_columns, working, coef, error, Residuals.at(path.working, shifted))
    total, unknown = total_norms(moments, working_columns.layout.intercept), np.full(shape, np.nan)
    penalty = Penalty(path.ridges, lassos, df, total, path.scale, unknown, unknown[0], unknown[0])
    return Model(
        encoder,
        spec,
        sums.row_counts,
        moments,
        solution,
        rank_of(path.working, working_columns),
        penalty=penalty,
    )
