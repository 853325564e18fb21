"""The lasso and the elastic net, with K-fold cross-validation from the folds' moments."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from lsqkit.engine.recipe import Recipe
from lsqkit.engine.tally import Tally
from lsqkit.errors import OptionError
from lsqkit.linalg.basis import Basis, working_moments
from lsqkit.linalg.extended import ROUNDING, Extended, Floats
from lsqkit.linalg.lasso import Lasso
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.solution import Residuals, Solution
from lsqkit.model.ordinary import norm_scale
from lsqkit.model.ridge import rank_of, total_norms
from lsqkit.model.settings import Auto, Settings
from lsqkit.model.state import Model, Penalty

FOLDS = 10


@dataclass(frozen=True)
class LassoFamily:
    tally: Tally
    working: Moments
    basis: Basis
    scale: Floats
    ridges: Floats

    @staticmethod
    def of(recipe: Recipe, tally: Tally, settings: Settings) -> "LassoFamily":
        assert not isinstance(settings.ridge, Auto)
        moments, layout = tally.moments, recipe.columns.layout
        working, basis = working_moments(moments, layout, not settings.penalize_intercept)
        ridges = np.zeros(moments.outputs) if settings.ridge is None else settings.ridge
        return LassoFamily(tally, working, basis, norm_scale(moments, layout, settings), ridges)

    def problem(self, output: int) -> Lasso:
        return Lasso.of(self._one(self.working, output), self.scale, self.ridges[output])

    def _one(self, working: Moments, output: int) -> Moments:
        return working.select(np.arange(working.width), np.array([output]))

    def grid(self, output: int) -> Floats:
        """Down from the penalty that leaves nothing, far enough for the smallest column to enter."""
        problem = self.problem(output)
        sizes = (problem.unit / self.scale[problem.free :])[np.isfinite(problem.unit)]
        decades = np.log10(sizes.max() / sizes.min()) if sizes.size else 0.0
        decades = min(decades + (4 if self.tally.census.n > len(self.scale) else 2), 40)
        return (problem.largest() or 1.0) * np.logspace(0, -decades, int(np.clip(15 * decades, 50, 200)))

    def cv_mse(self, output: int, lassos: Floats) -> Floats:
        """Each training set's penalties shrink with its share of the weight, as its squared errors do."""
        if len(self.tally.folds) < 2:
            raise OptionError(
                "Cross-validating the lasso needs at least 2 rows, or clusters in at least 2 folds."
            )
        folds = [self.tally.folds[number] for number in sorted(self.tally.folds)]
        shift = np.concatenate([self.basis.shift, self.working.shift[self.working.width :]])
        weights = np.array([fold.norms[0] for fold in folds]) ** 2
        folds = [
            self._one(fold.shifted_to(shift).select(self.basis.layout.positions), output) for fold in folds
        ]
        squares = np.zeros(len(lassos))
        for k, held_out in enumerate(folds):
            share = np.delete(weights, k).sum() / weights.sum()
            others = reduce(add, folds[:k] + folds[k + 1 :])
            coef = Lasso.of(others, self.scale, self.ridges[output] * share).path(lassos * share)
            squares += held_out.norms_of(Extended(np.vstack([-coef, np.ones(len(lassos))]))) ** 2
        return squares / self.tally.census.n

    def coefficients(self, output: int, lassos: Floats) -> Floats:
        """(p, penalties), the user's."""
        shifted = Extended(self.problem(output).path(lassos))
        return self.basis.to_user(self.unshifted(shifted, slice(output, output + 1))).hi

    def unshifted(self, coefficients: Extended, outputs: slice) -> Extended:
        working = coefficients.copy()
        working[0] = working[0] + self.working.shift[self.working.width :][outputs]
        return working


def fit(recipe: Recipe, tally: Tally, settings: Settings) -> Model:
    family, moments = LassoFamily.of(recipe, tally, settings), tally.moments
    basis, shape = family.basis, (len(family.scale), moments.outputs)
    shifted, error, (lassos, df) = Extended.zeros(*shape), np.empty(shape), np.empty((2, shape[1]))
    for output in range(moments.outputs):
        if isinstance(settings.lasso, np.ndarray):
            lassos[output] = settings.lasso[output]
        else:
            grid = family.grid(output)
            lassos[output] = grid[family.cv_mse(output, grid).argmin()]
        shifted[:, output], error[:, output], df[output] = family.problem(output).exact(lassos[output])

    working = family.unshifted(shifted, slice(None))
    coef = basis.to_user(working).hi
    error = basis.magnified(error) + 2 * ROUNDING * np.abs(coef)
    solution = Solution(basis, working, coef, error, Residuals.at(family.working, shifted))
    total, unknown = total_norms(moments, basis.layout.intercept), np.full(shape, np.nan)
    penalty = Penalty(family.ridges, lassos, df, total, family.scale, unknown, unknown[0], unknown[0])
    return Model(
        recipe, settings, tally.census, moments, solution, rank_of(family.working, basis), penalty=penalty
    )
