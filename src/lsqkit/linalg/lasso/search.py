"""The search for a lasso's support in float64, on a working set of columns that grows until none is missing.

Only the check of the other columns reads all the rows, and several searches share each such pass.
"""

from collections.abc import Generator, Sequence
from typing import TypeAlias

import numpy as np

from lsqkit.linalg.extended import Floats, Indices, column_norms
from lsqkit.linalg.lasso.held import Held
from lsqkit.linalg.lasso.solvers import Descent, Factored, Objective
from lsqkit.linalg.penalty import Penalty

# Yields weighted residuals, and is sent their products with all the columns.
Steps: TypeAlias = Generator[Floats, Floats, None]

_FEWEST_ADMITTED = 48
# Working sets between these sizes try descent first. Smaller ones are always factored, and larger never.
_ALWAYS_FACTORED, _NEVER_FACTORED = 400, 8000
_MOST_SWEEPS = 20_000
_ROUGH, _CLOSE = 1e-4, 1e-10


def run_together(held: Held, searches: Sequence[Steps]) -> None:
    """To their ends, with one product for all of them at each step."""
    waiting = {search: residuals for search in searches if (residuals := next(search, None)) is not None}
    while waiting:
        for search, gradient in zip(
            list(waiting), held.products(np.array(list(waiting.values()))), strict=True
        ):
            try:
                waiting[search] = search.send(gradient)
            except StopIteration:
                del waiting[search]


class Search:
    """For one output under one set of weights. The output and the columns are scaled to a norm of 1.

    `columns` is the working set, which always has column 0, and `coef` has its scaled coefficients.
    """

    def __init__(self, held: Held, penalty: Penalty, output: int, weights: Floats) -> None:
        self.held, self.penalty, self.output, self.weights = held, penalty, output, weights
        observed = held.rows.observed.hi[:, output]
        for _ in range(2 * held.centred):
            observed = observed - np.average(observed, weights=weights)
        self.roots = np.sqrt(weights)
        self.unit = float(column_norms((self.roots * observed)[:, None])[0]) or 1.0
        self.residuals = self._target = self.roots * observed / self.unit

        self.columns, self.coef = np.empty(0, np.intp), np.empty(0)
        self.gradient: Floats | None = None
        self.solver: Factored | Descent | None = None
        self._lasso, self._sweeps, self._descends = np.inf, 0, True

    @property
    def norms(self) -> Floats:
        """Of the working set, with 1 for a constant column."""
        return self._norms(self.columns)

    def _norms(self, columns: Indices) -> Floats:
        norms = self.held.summary[1, columns]
        return np.where(norms > 0, norms, 1.0)

    @property
    def user_coef(self) -> Floats:
        """Of the working set, with 0 for a free intercept."""
        return self.coef / self.norms * self.unit

    def objective(self, lasso: float, ridge: float) -> Objective:
        """Of the working set."""
        assert self.solver is not None
        penalty, norms = self.penalty, self.norms
        scale, factor = penalty.scale.hi[self.columns] / norms, penalty.factor[self.columns]
        with np.errstate(over="ignore"):
            return Objective(
                cross=self.solver.block.values @ self._target,
                ridges=np.minimum(ridge * factor * scale * scale, 1e200),
                costs=np.minimum(lasso * (factor * scale) / self.unit, 1e100),
                bounds=penalty.bounds[:, self.columns] * (norms / self.unit),
                size=1.0,
            )

    def thresholds(self, doubt: Floats | float = 0.0) -> Floats:
        """The lasso penalty under which each column would enter. It is 0 for the working set."""
        assert self.gradient is not None
        thresholds = self.penalty.pull(self.gradient, doubt)
        with np.errstate(over="ignore", invalid="ignore"):
            thresholds *= self.penalty.inverse_lasso
        thresholds[self.columns] = 0.0
        return thresholds

    def approach(self, lasso: float, ridge: float) -> Generator[Floats, Floats, bool]:
        """Go to the minimum at these penalties from the last one. Says whether it got there."""
        expected = np.empty(0, np.intp)
        if self.gradient is not None:
            expected = self.best(self.thresholds(), max(2 * lasso - self._lasso, 0.8 * lasso))
        self.admit(expected, tidy=True)
        self._lasso, tolerance = lasso, _ROUGH
        while self.solve(lasso, ridge, tolerance):
            self.gradient = yield self.roots * self.residuals
            thresholds = self.thresholds()
            if thresholds.max() * self.unit > lasso:
                self.admit(self.best(thresholds, 0.9 * lasso))
                tolerance = _ROUGH
            elif tolerance == _CLOSE or isinstance(self.solver, Factored):
                return True
            else:
                tolerance = _CLOSE
        return False

    def best(self, thresholds: Floats, least: float) -> Indices:
        """Of the columns that would enter at this penalty, at most about as many as are in use."""
        found = np.flatnonzero(thresholds > least / self.unit)
        count = _FEWEST_ADMITTED + np.count_nonzero(self.coef)
        return found if len(found) <= count else found[np.argpartition(-thresholds[found], count)[:count]]

    def admit(self, more: Indices, tidy: bool = False) -> None:
        """If the solver has to be built again, `tidy` lets columns that are not in use go."""
        solver, more = self.solver, self.held.sorted(more)
        if solver is not None and not more.size:
            return
        if isinstance(solver, Factored) and len(self.columns) + len(more) <= solver.capacity:
            solver.add(self.held.block(more, self.weights, self._norms(more)))
            self.columns, self.coef = np.append(self.columns, more), np.append(self.coef, np.zeros(len(more)))
            return
        del solver
        kept = (self.coef != 0) | (not tidy)
        self._rebuild(np.unique(np.concatenate([[0], self.penalty.unavoidable, self.columns[kept], more])))

    def _rebuild(self, columns: Indices) -> None:
        whole, self.solver = np.zeros(len(self.penalty.factor)), None
        whole[self.columns] = self.coef
        self.columns = self.held.sorted(columns)
        self.coef, width = whole[self.columns], len(columns)
        block = self.held.block(self.columns, self.weights, self.norms)
        if width > _NEVER_FACTORED:
            self.solver = Descent(block, _MOST_SWEEPS)
        elif width > _ALWAYS_FACTORED and self._descends:
            # Descent may take as long as factoring would.
            sweeps = min((width + width**3 // (block.values.size + width)) // 12, _MOST_SWEEPS)
            self.solver = Descent(block, sweeps - self._sweeps)
        else:
            self.solver = Factored(block, min(width * 3 // 2 + 4 * _FEWEST_ADMITTED, len(whole)))

    def minimise(self, objective: Objective, start: Floats, tolerance: float) -> Floats | None:
        """By the solver at hand."""
        assert self.solver is not None
        if isinstance(self.solver, Factored):
            return self.solver.minimise(objective, start, tolerance)
        before = self.solver.sweeps
        found = self.solver.minimise(objective, start, tolerance)
        self._sweeps += before - self.solver.sweeps
        if len(start) > _NEVER_FACTORED:
            self.solver.sweeps = _MOST_SWEEPS
        elif found is None:
            self._descends = False
            capacity = min(len(start) * 3 // 2, len(self.penalty.factor))
            self.solver = Factored(self.solver.block, capacity)
            return self.minimise(objective, start, tolerance)
        return found

    def solve(self, lasso: float, ridge: float, tolerance: float = _CLOSE) -> bool:
        """On the working set alone. Says whether it could."""
        found = self.minimise(self.objective(lasso, ridge), self.coef, tolerance)
        if found is None or self.solver is None:
            return False
        self.coef, self.residuals = found, self._target - self.solver.block.combined(found)
        return True
