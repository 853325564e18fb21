"""The exact lasso on held rows. The search finds the support, and exact gradients correct its coefficients.

Where the corrections do not shrink, the working set is solved from its exact moments instead. Either way,
every other column is then checked against the error of its own gradient.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from lsqkit import limits
from lsqkit.numerics.extended import ROUNDING, Floats, Indices
from lsqkit.numerics.moments import accumulate
from lsqkit.numerics.working_columns import working_moments
from lsqkit.solvers.lasso.correction import Correction, Found
from lsqkit.solvers.lasso.from_moments import Lasso, not_converged
from lsqkit.solvers.lasso.search import Search
from lsqkit.solvers.row_problem import deviations


@dataclass(frozen=True)
class Exact:
    """The other columns' coefficients are 0. The residuals are multiplied by the roots of the weights."""

    columns: Indices
    found: Found
    residuals: Floats


def solve(search: Search, lasso: float, ridge: float, standardize: bool) -> Generator[Floats, Floats, Exact]:
    """If `standardize`, the search's scale is an approximation to the deviations, which are found here."""
    _, norms, sizes = search.held.summary
    reached = yield from search.approach(lasso, ridge)
    while True:
        rows, layout = search.held.select(search.columns, search.output, search.weights)
        penalty = search.penalty.take(search.columns)
        if standardize:
            penalty = penalty.standardized(deviations(rows)[layout.positions])
        problem = Correction(search, rows, layout, penalty, lasso, ridge)
        found = (reached and problem.found()) or _from_moments(problem)
        residuals = (rows.observed - problem.predictor(found.coef[:, None])(rows)).hi[:, 0] * search.roots
        exact = Exact(search.columns, found, residuals)

        scaled = residuals / search.unit
        doubt = (rows.size + 8) * ROUNDING * np.linalg.norm(
            scaled
        ) * sizes + found.drift / search.unit * norms
        # The search's last gradient may already rule out every other column.
        moved = np.linalg.norm(scaled - search.residuals) * norms
        if reached and not search.best(search.thresholds(doubt + moved), lasso).size:
            return exact
        search.residuals, search.gradient = scaled, (yield search.roots * scaled)
        doubtful = search.best(search.thresholds(doubt), lasso)
        if not doubtful.size:
            return exact
        search.coef = found.coef.hi * (norms[search.columns] / search.unit)
        search.admit(doubtful)
        reached = search.solve(lasso, ridge)


def _from_moments(problem: Correction) -> Found:
    rows, search = problem.rows, problem.search
    if len(search.columns) > limits.COLUMNS + 1:
        raise not_converged()
    moments, columns = working_moments(accumulate(rows)[0], problem.layout, search.held.centred)
    solved = Lasso(moments, columns, problem.penalty, problem.ridge).solve(
        np.zeros(1, np.intp), np.array([problem.lasso]), lambda task: task(rows), search.user_coef
    )
    return Found(solved.coef[:, 0], solved.error[:, 0], solved.drift[0], solved.df[0])
