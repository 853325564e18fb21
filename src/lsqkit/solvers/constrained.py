"""Least squares under equalities, by a change of coordinates, and under inequalities, as bounds on those.

Only p restrictions can be coordinates at once. When the answer breaks one of the others, that one takes
the place of a coordinate whose bound is not needed. The squared error can only rise, so this ends.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from lsqkit.numerics.extended import PRODUCT_ERROR, ROUNDING, Extended, Floats, Indices, Mask
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import Moments
from lsqkit.numerics.solution import Residuals, Solution
from lsqkit.numerics.working_columns import WorkingColumns
from lsqkit.solvers.lasso.active_set import NEGLIGIBLE, Lasso, LassoSolution, not_converged
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.problem import Estimate, Revisit
from lsqkit.solvers.restrictions import AS_WRITTEN, Basis
from lsqkit.solvers.substitution import Substitution

_EXCHANGES_PER_RESTRICTION = 20


@dataclass(frozen=True)
class Restricted:
    """Working moments, and the rows behind them. The intercept must be free if the columns are shifted."""

    moments: Moments
    columns: WorkingColumns
    revisit: Revisit | None

    def substituted(self, basis: Basis) -> Substitution:
        """The problem in a basis's coordinates, where the equalities have columns of 0."""
        matrix = basis.matrix[: self.moments.width]
        origin = matrix @ basis.fixed_values[:, None]
        return Substitution.of(self.moments, self.columns, matrix * ~basis.fixed, origin, self.revisit)

    def restored(self, new: Substitution, estimate: Estimate) -> tuple[Solution, Factorization]:
        """That problem's estimate, in the working columns. Each equality is aliased, by a relation of 0."""
        found, cholesky = estimate.solution, estimate.factorization.cholesky
        unrounded = np.maximum(found.error - 2 * ROUNDING * np.abs(found.coef), 0.0)
        working, error = new.working(found.working * (found.coef != 0), unrounded)
        coef = self.columns.to_user(working).hi
        error = self.columns.magnified(error) + 2 * ROUNDING * np.abs(coef)

        whitener, null = (part @ new.matrix.T for part in (cholesky.whitener, cholesky.null))
        p, exponent = self.moments.width, self.moments.exponent
        root = (whitener.ldexp(exponent[:p]) @ self.moments.gram[:p, :p]).ldexp(exponent[:p])
        cholesky = replace(cholesky, root=root, whitener=whitener, null=null)
        factorization = Factorization(self.columns, cholesky, self.moments.norms[:p])
        return Solution(self.columns, working, coef, error, found.residuals), factorization

    def under_inequalities(self, basis: Basis, relaxed: Solution, outputs: Indices) -> tuple[Solution, Mask]:
        """Solve these outputs again. The mask (restrictions, outputs) is of those that are at an end."""
        p, restrictions = self.moments.width, basis.restrictions
        user = self.columns.to_user(relaxed.working).copy()
        error, norm = relaxed.error.copy(), relaxed.residuals.norm.copy()
        active = np.zeros((len(basis.matrix), self.moments.outputs), bool)

        # Outputs that need the same basis are solved together.
        basis, tried = basis.with_inequalities(), defaultdict[int, set[frozenset[int]]](set)
        pending = {frozenset(basis.chosen): (basis, list(outputs))}
        while pending:
            key = max(pending, key=lambda key: len(pending[key][1]))
            basis, some = pending.pop(key)
            trial = self._within_bounds(basis, np.array(some))
            user[:, some], error[:, some] = trial.values[:p], trial.error[:p]
            norm[some] = trial.solved.residuals.norm
            active[:, some] = (trial.values.hi == restrictions.ends[:, :, None]).any(axis=0)
            excess = trial.values.hi - np.clip(trial.values.hi, *restrictions.ends[:, :, None])
            for k in np.flatnonzero(excess.any(axis=0)):
                output, place = some[k], int(np.abs(excess[:, k]).argmax())
                tried[output].add(key)
                options = trial.replaceable(int(k), place, excess[place, k])
                keys = ((key - {basis.chosen[each]} | {place}, each) for each in options)
                after, coordinate = next((pair for pair in keys if pair[0] not in tried[output]), (key, -1))
                if after == key or len(tried[output]) > _EXCHANGES_PER_RESTRICTION * len(basis.matrix):
                    raise not_converged()
                if after not in pending:
                    pending[after] = basis.exchanged(coordinate, place), []
                pending[after][1].append(output)

        working = WorkingColumns(self.columns.layout, -self.columns.shift).to_user(user)
        residuals = relaxed.residuals
        if self.moments.outputs > 1 and self.moments.has_output_products:
            residuals = Residuals.at(self.moments, self.moments.with_output_shift(working, -1.0))
        active[restrictions.equalities] = False
        error[:, outputs] += 2 * ROUNDING * np.abs(user.hi[:, outputs])
        return Solution(self.columns, working, user.hi, error, replace(residuals, norm=norm)), active

    def _within_bounds(self, basis: Basis, outputs: Indices) -> "_Trial":
        """The fit that heeds only the bounds of the coordinates."""
        p, sizes = self.moments.width, np.abs(basis.matrix.hi)
        bounds, lassos = Penalty(Extended(np.ones(p)), np.zeros(p), basis.ends), np.zeros(len(outputs))
        if len(basis.matrix) == p:
            solved = Lasso(self.moments, self.columns, bounds).solve(outputs, lassos, self.revisit)
            return _Trial(basis, outputs, self.moments, solved, solved.coef, solved.error)

        new = self.substituted(basis)
        solved = Lasso(new.moments, new.columns, bounds).solve(outputs, lassos, new.revisit)
        working, error = replace(new, origin=new.origin[:, outputs]).working(solved.coef, solved.error)
        values, errors = basis.matrix @ solved.coef, sizes @ (new.excess * solved.error)
        values[:p], errors[:p] = self.columns.to_user(working), self.columns.magnified(error)

        # What is as near to an end as the arithmetic or the decimals can tell, is at it.
        held = (solved.coef.hi == basis.ends[:, :, None]).any(axis=0)
        slack = errors + sizes @ (np.abs(solved.coef.hi) * np.where(held, AS_WRITTEN, PRODUCT_ERROR))
        slack[basis.chosen] = 0.0
        negligible = errors < NEGLIGIBLE * np.abs(values.hi).max(axis=0)
        for end in np.broadcast_to(basis.restrictions.ends[:, :, None], (2, *values.shape)):
            there = np.abs(values.hi - end) <= slack
            values[there], errors[there & negligible] = end[there], 0.0
        return _Trial(basis, outputs, new.moments, solved, values, errors)


@dataclass(frozen=True)
class _Trial:
    """The answer in one basis, with the value of every restriction and its error."""

    basis: Basis
    outputs: Indices
    moments: Moments
    solved: LassoSolution
    values: Extended
    error: Floats

    def replaceable(self, k: int, place: int, excess: float) -> Indices:
        """For problem k: the coordinates that could give way to a broken restriction, best first."""
        basis, coef = self.basis, self.solved.coef[:, k]
        row, (lower, upper) = basis.matrix.hi[place], basis.ends
        if (free := basis.ranked(place, (coef.hi > lower) & (coef.hi < upper))).size:
            return free
        # Every bound is needed. Of those that stand in the way, the one that is needed least goes.
        options = basis.ranked(place, np.where(row * excess < 0, coef.hi < upper, coef.hi > lower))
        if not options.size:
            raise basis.restrictions.contradiction([place, *basis.chosen[row != 0]])
        gradient = self.moments.gradient_at(coef, self.outputs[k])[options]
        return options[np.argsort(np.abs(gradient / row[options]), kind="stable")]
