"""The search for a lasso's support, in float64, on a working set (Johnson and Guestrin, 2015).

Solve on a few columns, check the KKT condition |z'Wr| ≤ cost of all the others, admit those that violate it
most, and repeat. Only the check reads the whole matrix, and several searches share each such product.
"""

from collections.abc import Generator, Sequence
from typing import TypeAlias

import numpy as np

from lsqkit.numerics.design_matrix import DesignMatrix
from lsqkit.numerics.extended import Floats, Indices, column_norms
from lsqkit.solvers.choice import Plan
from lsqkit.solvers.lasso.subproblem import Block, Objective, Subproblem
from lsqkit.solvers.penalty import Penalty

# Yields weighted residuals, and is sent their products with all the columns.
Steps: TypeAlias = Generator[Floats, Floats, None]

_FEWEST_ADMITTED = 48
# How far descent goes while columns are still being admitted, and after that.
_ROUGH, _CLOSE = 1e-4, 1e-10


def run_together(matrix: DesignMatrix, searches: Sequence[Steps]) -> None:
    """To their ends, with one product for all of them at each step."""
    waiting = {search: residuals for search in searches if (residuals := next(search, None)) is not None}
    while waiting:
        gradients = matrix.products(np.array(list(waiting.values())))
        for search, gradient in zip(list(waiting), gradients, strict=True):
            try:
                waiting[search] = search.send(gradient)
            except StopIteration:
                del waiting[search]


class Search:
    """For one output under one set of weights. The output and the columns are scaled to a norm of 1.

    `columns` is the working set, which always has column 0, and `coef` has its scaled coefficients.
    """

    def __init__(
        self, matrix: DesignMatrix, penalty: Penalty, plan: Plan, output: int, weights: Floats
    ) -> None:
        self.matrix, self.penalty, self.output, self.weights = matrix, penalty, output, weights
        observed = matrix.rows.observed.hi[:, output]
        if matrix.centred:
            observed = observed - np.average(observed, weights=weights)
            observed -= np.average(observed, weights=weights)  # what rounding left of a large mean
        self.roots = np.sqrt(weights)
        self.unit = float(column_norms((self.roots * observed)[:, None])[0]) or 1.0
        self.residuals = self._target = self.roots * observed / self.unit

        self.columns, self.coef, self.gradient = np.empty(0, np.intp), np.empty(0), np.empty(0)
        self.subproblem = Subproblem(len(penalty.factor), plan)
        self._table, self._thresholds = np.empty((6, 0)), np.empty(0)

    @property
    def norms(self) -> Floats:
        """The norms of the working set's columns, with 1 for a constant column."""
        return np.asarray(self._table[0])

    @property
    def user_coef(self) -> Floats:
        """The working set's coefficients in the user's units, with 0 for a free intercept."""
        return self.coef / self.norms * self.unit

    def objective(self, lasso: float, ridge: float) -> Objective:
        """The problem on the working set, at these penalties."""
        (_, cross, costs, ridges), bounds = self._table[:4], self._table[4:]
        with np.errstate(over="ignore"):
            costs, ridges = np.minimum([costs * lasso, ridges * ridge], 1e150)
        return Objective(cross, ridges, costs, bounds, size=1.0)

    def thresholds(self, doubt: Floats | None = None) -> Floats:
        """The lasso penalty, over `unit`, under which each column would enter. 0 for the working set."""
        thresholds = self.penalty.steepest(self.gradient, doubt)
        thresholds *= self.penalty.inverse_lasso
        thresholds[self.columns] = 0.0
        return thresholds

    def approach(self, lasso: float, ridge: float) -> Generator[Floats, Floats, bool]:
        """Go to the minimum at these penalties from the last one. Says whether it got there."""
        self.admit(self.best(self._thresholds, lasso), tidy=True)
        tolerance = _ROUGH
        while self.solve(lasso, ridge, tolerance):
            self.gradient = yield self.roots * self.residuals
            self._thresholds = self.thresholds()
            if (violators := self.best(self._thresholds, lasso)).size:
                self.admit(violators)
                tolerance = _ROUGH
            elif tolerance == _CLOSE or not self.subproblem.descends:
                return True
            else:
                tolerance = _CLOSE
        return False

    def best(self, thresholds: Floats, lasso: float) -> Indices:
        """Of the columns that would enter at this penalty, at most about as many as are in use."""
        found = np.flatnonzero(thresholds > lasso / self.unit)
        count = _FEWEST_ADMITTED + np.count_nonzero(self.coef)
        return found if len(found) <= count else found[np.argpartition(-thresholds[found], count)[:count]]

    def admit(self, more: Indices, tidy: bool = False) -> None:
        """If the solver has to start again, `tidy` lets columns that are not in use go."""
        if self.subproblem.has_room_for(len(more)):
            if more.size:
                more = self.matrix.sorted(more)
                block, table = self._read(more)
                self.subproblem.add(block)
                self.columns, self._table = np.append(self.columns, more), np.hstack([self._table, table])
                self.coef = np.append(self.coef, np.zeros(len(more)))
        else:
            self.subproblem.release()
            coef, wanted = np.zeros(len(self.penalty.factor)), self.penalty.unavoidable.copy()
            coef[self.columns] = self.coef
            staying = self.columns[self.coef != 0] if tidy else self.columns
            wanted[0] = wanted[more] = wanted[staying] = True
            self.columns = self.matrix.sorted(np.flatnonzero(wanted))
            (block, self._table), self.coef = self._read(self.columns), coef[self.columns]
            self.subproblem.start(block)
        self._thresholds[more] = 0.0

    def _read(self, columns: Indices) -> tuple[Block, Floats]:
        """The columns, and six rows: their norms, cross products, costs and ridges at 1, and two bounds."""
        norms, penalty = self.matrix.unshifted_sizes[1, columns], self.penalty.take(columns)
        norms[norms == 0] = 1.0
        block, scale = Block.of(self.matrix, columns, self.weights, norms), penalty.scale.hi / norms
        with np.errstate(over="ignore"):
            rates = np.minimum([penalty.factor * scale / self.unit, penalty.factor * scale * scale], 1e308)
        return block, np.vstack(
            [norms, block.values @ self._target, rates, penalty.bounds * (norms / self.unit)]
        )

    def solve(self, lasso: float, ridge: float, tolerance: float = _CLOSE) -> bool:
        """Minimise over the working set alone. Says whether that converged."""
        found = self.subproblem.minimise(self.objective(lasso, ridge), self.coef, tolerance)
        if found is not None:
            self.coef, self.residuals = found, self._target - self.subproblem.block.combined(found)
        return found is not None
