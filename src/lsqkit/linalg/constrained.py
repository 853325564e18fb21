"""Least squares under equalities, by a change of coordinates, and under inequalities, as bounds on those.

Only p restrictions can be coordinates at once. When the answer breaks one of the others, that one takes
the place of a coordinate whose bound is not needed. The squared error can only rise, so this ends.
"""

from dataclasses import dataclass, replace

import numpy as np

from lsqkit.linalg.extended import ROUNDING, Extended, Floats, Indices, Mask
from lsqkit.linalg.factorization import Factorization
from lsqkit.linalg.lasso.from_moments import Lasso, Solved, not_converged
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.penalty import Penalty
from lsqkit.linalg.problem import Revisit
from lsqkit.linalg.restrictions import AS_WRITTEN, Basis
from lsqkit.linalg.solution import Residuals, Solution
from lsqkit.linalg.solve import Problem, solve
from lsqkit.linalg.substitution import Substitution
from lsqkit.linalg.working_columns import WorkingColumns

_EXCHANGES_PER_RESTRICTION = 20


@dataclass(frozen=True)
class Restricted:
    """Working moments, and the rows behind them. The intercept must be free if the columns are shifted."""

    moments: Moments
    columns: WorkingColumns
    revisit: Revisit | None

    def _substituted(self, basis: Basis) -> Substitution:
        matrix = basis.matrix[: self.moments.width]
        origin = matrix @ basis.fixed_values[:, None]
        return Substitution.of(self.moments, self.columns, matrix * ~basis.fixed, origin, self.revisit)

    def _solution(self, working: Extended, error: Floats, residuals: Residuals) -> Solution:
        coef = self.columns.to_user(working).hi.copy()
        return Solution(self.columns, working, coef, error + 2 * ROUNDING * np.abs(coef), residuals)

    def under_equalities(self, basis: Basis, n: int) -> tuple[Solution, Factorization]:
        """To the factorization, a coefficient that an equality replaced is aliased, by a relation of 0."""
        new = self._substituted(basis)
        estimate = solve(Problem(new.moments, new.columns, n), new.revisit)
        found, cholesky = estimate.solution, estimate.factorization.cholesky
        unrounded = np.maximum(found.error - 2 * ROUNDING * np.abs(found.coef), 0.0)
        working, error = new.working(found.working * (found.coef != 0), unrounded)
        whitener, null = ((new.matrix @ part.T).T for part in (cholesky.whitener, cholesky.null))
        root = whitener @ _unscaled_products(self.moments)
        cholesky = replace(cholesky, root=root, whitener=whitener, null=null)
        factorization = Factorization(self.columns, cholesky, self.moments.norms[: self.moments.width])
        return self._solution(working, self.columns.magnified(error), found.residuals), factorization

    def under_inequalities(self, basis: Basis, relaxed: Solution, outputs: Indices) -> tuple[Solution, Mask]:
        """Solve these outputs again. The mask (restrictions, outputs) is of those that are at an end."""
        p, restrictions = self.moments.width, basis.restrictions
        user = self.columns.to_user(relaxed.working).copy()
        error, norm = relaxed.error.copy(), relaxed.residuals.norm.copy()
        active = np.zeros((len(basis.matrix), self.moments.outputs), bool)
        basis, tried = basis.with_inequalities(), {output: set[frozenset[int]]() for output in outputs}
        pending = {frozenset(basis.chosen): (basis, list(outputs))}
        while pending:
            key = max(pending, key=lambda key: len(pending[key][1]))
            basis, some = pending.pop(key)
            found = self._within_bounds(basis, np.array(some))
            user[:, some], error[:, some], norm[some] = found.values[:p], found.error[:p], found.norm
            active[:, some] = (found.values.hi == restrictions.ends[:, :, None]).any(axis=0)
            for k in np.flatnonzero(found.broken.any(axis=0)):
                tried[some[k]].add(key)
                coordinate, place = found.exchange(k, tried[some[k]])
                after = key - {basis.chosen[coordinate]} | {place}
                if after not in pending:
                    pending[after] = basis.exchanged(coordinate, place), []
                pending[after][1].append(some[k])

        working = WorkingColumns(self.columns.layout, -self.columns.shift).to_user(user)
        residuals = replace(relaxed.residuals, norm=norm)
        if self.moments.outputs > 1 and self.moments.has_output_products:
            shifted = self.moments.with_output_shift(working, -1.0)
            residuals = replace(Residuals.at(self.moments, shifted), norm=norm)
        active[restrictions.equalities] = False
        error[:, outputs] += 2 * ROUNDING * np.abs(user.hi[:, outputs])
        return Solution(self.columns, working, user.hi, error, residuals), active

    def _within_bounds(self, basis: Basis, outputs: Indices) -> "_Trial":
        """The fit that heeds only the bounds of the coordinates."""
        p, ends = self.moments.width, basis.restrictions.ends[:, :, None]
        bounds, lassos = Penalty(Extended(np.ones(p)), np.zeros(p), basis.ends), np.zeros(len(outputs))
        if len(basis.matrix) == p:
            solved = Lasso(self.moments, self.columns, bounds).solve(outputs, lassos, self.revisit)
            return _Trial(basis, outputs, self.moments, solved, solved.coef, solved.error)

        new = self._substituted(basis)
        solved = Lasso(new.moments, new.columns, bounds).solve(outputs, lassos, new.revisit)
        working, error = replace(new, origin=new.origin[:, outputs]).working(solved.coef, solved.error)
        values, errors = basis.matrix @ solved.coef, np.abs(basis.matrix.hi) @ (new.excess * solved.error)
        values[:p], errors[:p] = self.columns.to_user(working), self.columns.magnified(error)

        # What is as near to an end as the arithmetic or the decimals can tell, is at it.
        held = (solved.coef.hi == basis.ends[:, :, None]).any(axis=0)
        slack = errors + np.abs(basis.matrix.hi) @ (
            np.abs(solved.coef.hi) * np.where(held, AS_WRITTEN, 1e-30)
        )
        slack[basis.chosen] = 0.0
        for end in np.broadcast_to(ends, (2, *values.shape)):
            there = np.abs(values.hi - end) <= slack
            values[there], errors[there & (errors < 1e-24 * np.abs(values.hi).max(axis=0))] = end[there], 0.0
        return _Trial(basis, outputs, new.moments, solved, values, errors)


@dataclass(frozen=True)
class _Trial:
    """The answer in one basis, with the value of every restriction and its error."""

    basis: Basis
    outputs: Indices
    moments: Moments
    solved: Solved
    values: Extended
    error: Floats

    @property
    def norm(self) -> Floats:
        return self.solved.residuals.norm

    @property
    def broken(self) -> Floats:
        """How far each restriction is past an end."""
        return np.asarray(self.values.hi - np.clip(self.values.hi, *self.basis.restrictions.ends[:, :, None]))

    def exchange(self, k: int, tried: set[frozenset[int]]) -> tuple[int, int]:
        """For problem k: the coordinate to give up, and the broken restriction to take its place."""
        basis, coef = self.basis, self.solved.coef[:, k]
        excess = self.values.hi[:, k] - np.clip(self.values.hi[:, k], *basis.restrictions.ends)
        place = int(np.abs(excess).argmax())
        row, (lower, upper) = basis.matrix.hi[place], basis.ends
        options = basis.ranked(place, (coef.hi > lower) & (coef.hi < upper))
        if not options.size:
            # Every bound is needed. Of those that stand in the way, the one that is needed least goes.
            options = basis.ranked(place, np.where(row * excess[place] < 0, coef.hi < upper, coef.hi > lower))
            if not options.size:
                raise basis.restrictions.contradiction([place, *basis.chosen[row != 0]])
            products = _unscaled_products(self.moments, self.outputs[k])
            pull = (products[:, -1:] - products[:, :-1] @ coef[:, None]).hi[options, 0]
            options = options[np.argsort(np.abs(pull / row[options]), kind="stable")]
        for coordinate in options if len(tried) <= _EXCHANGES_PER_RESTRICTION * len(basis.matrix) else ():
            if frozenset(basis.chosen) - {basis.chosen[coordinate]} | {place} not in tried:
                return coordinate, place
        raise not_converged()


def _unscaled_products(moments: Moments, *outputs: int) -> Extended:
    """Z'WZ, followed by Z'Wy for each of the outputs."""
    p = moments.width
    columns = np.array([*range(p), *(p + output for output in outputs)])
    return moments.gram[:p, columns].ldexp(moments.exponent[:p, None] + moments.exponent[columns])
