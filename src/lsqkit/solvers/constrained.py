"""Least squares under linear restrictions, by direct elimination (Björck, 1996, §5.1).

    minimise ‖W^½ (y − Zβ)‖²,  with lower ≤ Aβ ≤ upper

Any p independent restrictions can serve as the coordinates θ, so that β = Tθ. An equality then fixes its
coordinate, which leaves an ordinary fit of the others, and an inequality is a plain bound for the active set.
When the answer breaks a restriction that is not a coordinate, it takes the place of one whose bound is not
needed, as in Goldfarb and Idnani's (1983) dual method. The squared error can only rise, so this ends.

The error bound is that of the problem in θ, carried back through |T|. The moments of ZT lose digits where its
columns cancel, so the bound grows by the square of that cancellation, or the rows are summed again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lsqkit.errors import OptionError, listing
from lsqkit.numerics.extended import PRODUCT_ERROR, ROUNDING, Extended, Floats, Indices, Mask, side_by_side
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import SUM_ERROR, Moments, accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Residuals, Solution
from lsqkit.numerics.working_columns import Layout, Projection, WorkingColumns
from lsqkit.solvers.lasso.active_set import NEGLIGIBLE, Lasso, LassoSolution, not_converged
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.problem import Estimate, Revisit, data_error

# Restrictions are written in decimals, so 0.1 + 0.2 = 0.3 to within this share of the terms.
AS_WRITTEN = 8 * ROUNDING
# New columns that are this much smaller than the terms that cancel in them are summed again from the rows.
_CANCELLED = 30
_EXCHANGES_PER_RESTRICTION = 20


@dataclass(frozen=True)
class Restrictions:
    """Each lies between the two rows of `ends`: first the p coefficients, then the rows of `weights` @ β."""

    weights: Floats
    ends: Floats
    labels: list[str]

    @cached_property
    def equalities(self) -> Indices:
        """The places of the equalities. A bound never counts as one."""
        p = self.weights.shape[1]
        return np.asarray(p + np.flatnonzero(self.ends[0, p:] == self.ends[1, p:]))

    @cached_property
    def inequalities(self) -> Indices:
        """The places of the inequalities and the bounds."""
        return np.setdiff1d(np.flatnonzero(np.isfinite(self.ends).any(axis=0)), self.equalities)

    def involve(self, column: int) -> bool:
        """Whether any restriction has a say in this coefficient."""
        return bool(np.isfinite(self.ends[:, column]).any() or self.weights[:, column].any())

    def contradiction(self, places: Iterable[int]) -> OptionError:
        """The error that names these restrictions, which cannot all hold."""
        labels = list(dict.fromkeys(self.labels[place] for place in sorted(places)))
        if len(labels) == 1:
            return OptionError(f"The constraint {labels[0]} contradicts itself.")
        return OptionError(f"No coefficients can meet {listing(labels)}: these contradict each other.")


@dataclass(frozen=True)
class Basis:
    """p independent restrictions, `chosen` to be the coordinates θ. All of them are `matrix` @ θ.

    `norms` estimates the size of each coordinate's column.
    """

    restrictions: Restrictions
    chosen: Indices
    matrix: Extended
    norms: Floats

    @staticmethod
    def of_equalities(restrictions: Restrictions, norms: Floats) -> "Basis":
        """Each equality that says something new takes the place of a coefficient."""
        p = len(norms)
        basis = Basis(
            restrictions, np.arange(p), Extended(np.vstack([np.eye(p), restrictions.weights])), norms
        )
        for place in restrictions.equalities:
            if (options := basis.ranked(place, ~basis.fixed)).size:
                basis = basis.exchanged(options[0], place)
                continue
            row, target = basis.matrix.hi[place], restrictions.ends[0, place]
            terms = np.append(row * basis.fixed_values, -target)
            if abs(terms.sum()) > AS_WRITTEN * np.abs(terms).sum():
                raise restrictions.contradiction([place, *basis.chosen[row != 0]])
        return basis

    def with_inequalities(self) -> "Basis":
        """Each inequality takes the place of a coordinate without bounds, while there is one."""
        basis = self
        for place in np.setdiff1d(self.restrictions.inequalities, self.chosen):
            unbounded = np.isinf(basis.ends[0]) & np.isinf(basis.ends[1])
            if (options := basis.ranked(place, unbounded)).size:
                basis = basis.exchanged(options[0], place)
        return basis

    @cached_property
    def ends(self) -> Floats:
        """(2, p): the bounds of the coordinates."""
        return self.restrictions.ends[:, self.chosen]

    @cached_property
    def fixed(self) -> Mask:
        """The coordinates that are equalities."""
        return np.isin(self.chosen, self.restrictions.equalities)

    @cached_property
    def fixed_values(self) -> Floats:
        """The values of the `fixed` coordinates, with 0 for the others."""
        return np.where(self.fixed, self.ends[0], 0.0)

    def ranked(self, place: int, allowed: Mask) -> Indices:
        """The coordinates that a restriction could replace. The first swamps the other columns least."""
        row = np.abs(self.matrix.hi[place])
        options = np.flatnonzero(allowed & (row > 0))[::-1]
        return options[np.argsort(self.norms[options] / row[options], kind="stable")]

    def exchanged(self, coordinate: int, place: int) -> "Basis":
        """With the restriction at `place` as that coordinate."""
        row, matrix = self.matrix[place], self.matrix.copy()
        touched = np.flatnonzero(matrix.hi[:, coordinate])
        column = matrix[touched, coordinate] / row[coordinate]
        left = matrix[touched] - column[:, None] * row
        left[np.abs(left.hi) <= AS_WRITTEN * np.abs(matrix.hi[touched])] = 0.0
        left[:, coordinate] = column
        matrix[touched] = left

        chosen, norm = self.chosen.copy(), self.norms[coordinate] / abs(row.hi[coordinate])
        norms = np.maximum(self.norms, norm * np.abs(row.hi))
        chosen[coordinate], norms[coordinate] = place, norm
        return replace(self, chosen=chosen, matrix=matrix, norms=norms)


@dataclass(frozen=True)
class Substitution:
    """The first three fields state the problem in θ. Its moments err by `excess` times what is usual."""

    moments: Moments
    columns: WorkingColumns
    revisit: Revisit | None
    matrix: Extended
    origin: Extended
    excess: float

    @staticmethod
    def of(
        moments: Moments, columns: WorkingColumns, matrix: Extended, origin: Extended, revisit: Revisit | None
    ) -> "Substitution":
        """`origin` is (p, 1). A column of `matrix` may be 0."""
        p, sizes = moments.width, np.abs(matrix.hi).T
        origins = moments.with_output_shift(origin[:, np.zeros(moments.outputs, int)])
        projection = columns.projection(side_by_side([matrix, origins]))
        anew = revisit and partial(_revisit_substituted, revisit, projection)

        terms = np.append(
            sizes @ moments.norms[:p], moments.norms[p:] + moments.norms[:p] @ np.abs(origin.hi)
        )
        new, noise = _combined(moments, matrix, origin), SUM_ERROR**0.5 * terms
        if anew and (terms > _CANCELLED * new.norms).any():
            new = anew(partial(_summed, moments.has_output_products)).select(np.arange(1, p + 1))
            noise, terms = 100 * PRODUCT_ERROR * terms, new.norms
        vanished = (new.norms <= noise)[:p] & sizes.any(axis=1)
        if vanished.any():
            inner = Substitution.of(moments, columns, matrix * ~vanished, origin, revisit)
            return replace(inner, matrix=matrix)

        norms = np.where(new.norms > noise, new.norms, np.inf)
        excess = max(float((terms / norms).max()), 1.0) ** 2
        rounding = sizes @ data_error(moments, columns) / norms[:p]
        layout = Layout(np.arange(1, p + 1), p + 1, rounding)
        return Substitution(new, WorkingColumns(layout, np.zeros(p + 1)), anew, matrix, origins, excess)

    def working(self, coef: Extended, error: Floats) -> tuple[Extended, Floats]:
        """The working coefficients and their error, from those of θ."""
        carried = self.excess * error + PRODUCT_ERROR * np.abs(coef.hi)
        return self.matrix @ coef + self.origin, np.abs(self.matrix.hi) @ carried


def _combined(moments: Moments, matrix: Extended, origin: Extended) -> Moments:
    """The moments of [Z @ matrix, y − Z @ origin]. Each column keeps the scale of the one it replaces."""
    p, exponent = moments.width, moments.exponent
    matrix = matrix.ldexp(exponent[:p, None] - exponent[:p])
    origin = origin.ldexp(exponent[:p, None] - exponent[p:])
    design, cross = moments.gram[:p, :p], moments.gram[:p, p:]
    left = cross - design @ origin
    gram, squares = moments.gram.copy(), moments.squares.copy()
    gram[:p] = (side_by_side([design @ matrix, left]).T @ matrix).T
    if moments.has_output_products:
        gram[p:] = side_by_side([gram[:p, p:].T, gram[p:, p:] - origin.T @ cross - left.T @ origin])
    squares[:p] = gram[np.diag_indices(p)]
    squares[p:] = squares[p:] - (origin * (cross + left)).sum()
    return Moments(gram, squares, np.zeros_like(moments.shift), exponent, moments.outputs)


def _revisit_substituted(revisit: Revisit, projection: Projection, task: Callable[[Rows], Any]) -> Any:
    return revisit(partial(_on_substituted, task, projection))


def _on_substituted(task: Callable[[Rows], Any], projection: Projection, rows: Rows) -> Any:
    both, m = projection(rows), rows.observed.shape[1]
    return task(replace(rows, dense=(both[:, :-m],), sparse=None, outputs=rows.observed - both[:, -m:]))


def _summed(output_products: bool, rows: Rows) -> Moments:
    return accumulate(rows, output_products)[0].unshifted()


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
        """The estimate of θ, in the working columns. Each equality is aliased, by a relation of 0."""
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
