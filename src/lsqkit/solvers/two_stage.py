"""Two-stage least squares (Theil, 1953; Basmann, 1957).

    β = (X'PX)⁻¹ X'Py,    where P projects on the exogenous terms and the instruments.

One exact fit on [exogenous terms, instruments, instrumented terms] gives every column in a few orthonormal
coordinates. P keeps the first of those coordinates and drops the rest, so the second stage and each test is
a small regression.

The error bound. The coordinates miss being orthonormal by a `skew` η, which moves PX by η‖X‖. In the second
stage's effects that is at most η‖e‖/ρ twice over, for the residuals e and the least canonical correlation ρ
between X and PX. The errors of the whole fit and of the small regression add to it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask, column_norms
from lsqkit.numerics.factorization import Factorization, Whitening
from lsqkit.numerics.moments import accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Residuals, Solution
from lsqkit.numerics.working_columns import Layout, Projection, WorkingColumns, working_moments
from lsqkit.solvers.normal_equations import solve
from lsqkit.solvers.problem import Estimate, Problem


@dataclass(frozen=True)
class Stages:
    """The `whole` fit has `exogenous` columns, then the instruments, and then `instrumented` columns.

    `data_error` says how far rounding in the data may have moved each column.
    """

    whole: Estimate
    data_error: Floats
    exogenous: int
    instrumented: int

    @property
    def root(self) -> Extended:
        return self.whole.factorization.cholesky.root

    @property
    def outputs(self) -> Extended:
        return self.whole.factorization.cholesky.effects

    @property
    def kept(self) -> Mask:
        return self.whole.factorization.cholesky.kept

    @property
    def endogenous(self) -> Indices:
        return np.arange(len(self.data_error))[-self.instrumented :]

    @property
    def terms(self) -> Indices:
        return np.append(np.arange(self.exogenous), self.endogenous)

    @property
    def explained(self) -> int:
        """The number of coordinates that the exogenous terms and the instruments span."""
        return int(self.kept[: -self.instrumented].sum())

    def spanned_by(self, count: int) -> Mask:
        """Which instrumented columns lie in the span of the whole fit's first `count` columns."""
        beyond = self.root.hi[int(self.kept[:count].sum()) :, self.endogenous]
        tolerance = self.whole.factorization.cholesky.tolerance
        return (~self.kept[self.endogenous]) & (column_norms(beyond) <= tolerance[self.endogenous])

    def regress(self, columns: Extended, targets: Extended, sources: Indices | None = None) -> Estimate:
        """Each column may be off by the data error of its source among the whole fit's columns."""
        rows, count = Rows(len(columns), (columns,), None, targets), columns.shape[1]
        norms = column_norms(columns.hi)
        error = np.zeros(count) if sources is None else self.data_error[sources]
        rounding = np.divide(error, norms, out=np.full(count, 2.0), where=norms > error)
        moments = accumulate(rows, self.whole.solution.residuals.correlation is not None)[0]
        problem = Problem(
            *working_moments(moments, Layout(np.arange(1, count + 1), count + 1, rounding)), rows.size
        )
        return solve(problem, lambda task: task(rows))

    def on_rows(self, coordinates: Extended) -> Projection:
        """The map from design rows to the values of the columns that have these coordinates."""
        return self.whitening(coordinates).projection

    def whitening(self, coordinates: Extended) -> Whitening:
        factorization = self.whole.factorization
        return factorization.whitening_by(factorization.cholesky.whitener[: len(coordinates)].T @ coordinates)

    @cached_property
    def second(self) -> Estimate:
        first = slice(self.explained)
        return self.regress(self.root[first][:, self.terms], self.outputs[first], self.terms)

    @cached_property
    def projected(self) -> Extended:
        """Orthonormal coordinates of the terms as the first stage fits them."""
        return self.root[: self.explained][:, self.terms] @ self.second.factorization.cholesky.whitener.T

    def unidentified(self) -> Mask:
        """The terms that are distinct, but whose first-stage fits are not."""
        if not self.explained:
            return self.kept[self.terms]
        lost = ~self.second.factorization.cholesky.kept
        if not lost.any():
            return lost
        plain = self.regress(self.root[:, self.terms], self.outputs, self.terms)
        return lost & (plain.factorization.cholesky.kept | self.kept[self.terms])

    @cached_property
    def least_correlation(self) -> float:
        """The smallest canonical correlation between the terms and their first-stage fits."""
        terms = self.root[:, self.terms] @ self.second.factorization.cholesky.whitener.T
        return 1 / max(float(np.linalg.norm(terms.hi, 2)) if terms.hi.size else 1.0, 1.0)

    def residuals(self, fitted: Extended) -> Residuals:
        """The outputs' residuals, given the coordinates of their fits."""
        beyond = self.whole.solution.residuals
        return beyond + Residuals.of((self.outputs - fitted).hi, beyond.correlation is not None)

    def solution(self, working_columns: WorkingColumns) -> tuple[Solution, Factorization]:
        """The second stage, in the terms' own columns."""
        whole, second = self.whole.factorization, self.second
        factorization = Factorization(working_columns, second.factorization.cholesky, whole.norms[self.terms])
        working, user = factorization.resolve_aliasing(second.solution.working)
        residuals = self.residuals(self.root[:, self.terms] @ working)
        doubt = whole.whitening.skew * (
            2 * residuals.norm / self.least_correlation + self.whole.size / whole.condition
        )
        beyond_rounding = np.maximum(second.solution.error - ROUNDING * np.abs(second.solution.coef) * 2, 0.0)
        error = working_columns.magnified(beyond_rounding) + 2 * ROUNDING * np.abs(user.hi)
        error += factorization.unit_errors[:, None] * doubt
        kept = factorization.cholesky.kept[:, None]
        coef, method = user.hi * kept, second.solution.method
        return Solution(working_columns, working, coef, error * kept, residuals, method), factorization
