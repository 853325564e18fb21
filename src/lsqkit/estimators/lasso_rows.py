"""The lasso on rows in memory, for many columns. Its time and memory follow the support."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import TypeAlias

import numpy as np

from lsqkit.batch.keys import checksums
from lsqkit.errors import SolveError
from lsqkit.estimators.lasso_path import FOLDS, Fold, LassoPath
from lsqkit.estimators.penalties import design_matrix
from lsqkit.numerics.design_matrix import DesignMatrix, output_norms
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.numerics.solution import Residuals
from lsqkit.numerics.threads import cores
from lsqkit.passes.gather import Gathered
from lsqkit.passes.sums import fold_shares
from lsqkit.solvers.choice import Plan
from lsqkit.solvers.lasso.active_set import LassoSolution
from lsqkit.solvers.lasso.refinement import solve_exactly
from lsqkit.solvers.lasso.subproblem import Block
from lsqkit.solvers.lasso.working_set import Search, Steps, run_together
from lsqkit.spec import Spec

# For each penalty, the columns in use and their coefficients.
_Fits: TypeAlias = list[tuple[Indices, Floats]]

# Float64 serves a fold while each penalty is this large beside the terms that cancel in the gradient.
_RESOLVED = 1e-10


@dataclass(frozen=True, kw_only=True)
class RowsPath(LassoPath):
    method = "active set on a working set of columns, refined"

    matrix: DesignMatrix
    gathered: Gathered

    @staticmethod
    def of(gathered: Gathered, spec: Spec, plan: Plan) -> "RowsPath":
        matrix, penalty = design_matrix(gathered, spec.having(standardize=None))
        if spec["standardize"]:
            # Float64 will do for the search. The exact deviations are found for the working set alone.
            norms = (matrix if matrix.centred else replace(matrix, centred=True)).means_and_norms[1]
            penalty = penalty.standardized(Extended(norms / np.sqrt(matrix.weights.sum())))
        return RowsPath(
            encoder=gathered.encoder,
            spec=spec,
            plan=plan,
            row_counts=gathered.row_counts,
            penalty=penalty,
            total=output_norms(matrix.rows, matrix.layout.intercept),
            matrix=matrix,
            gathered=gathered,
        )

    def _search(self, output: int, weights: Floats | None = None) -> Search:
        return Search(
            self.matrix, self.penalty, self.plan, output, self.matrix.weights if weights is None else weights
        )

    def _groups(self, count: int) -> list[Indices]:
        """The searches that run together. Their working sets should take less room than the rows."""
        shape = self.gathered.shape
        size = max(
            int(shape.stored) // (2 * cores() * (2 * min(int(shape.rows), shape.columns) + 200) ** 2), 1
        )
        return np.array_split(np.arange(count), min(max(-(-count // size), cores(), 2), count))

    def solve(self, outputs: Indices, lassos: Floats, ridges: Floats, with_df: bool) -> LassoSolution:
        p, count = len(self.penalty.factor), len(outputs)
        coef, error, (drift, df) = Extended.zeros(p, count), np.zeros((p, count)), np.empty((2, count))
        residuals = np.empty((self.matrix.rows.size, count))

        def steps(problems: Sequence[int]) -> Steps:
            search = self._search(outputs[problems[0]])
            for k in problems:
                exact = yield from solve_exactly(search, lassos[k], ridges[k], self.spec["standardize"])
                coef[exact.columns, k], error[exact.columns, k] = exact.solution.coef, exact.solution.error
                residuals[:, k] = exact.residuals
                drift[k] = exact.solution.drift
                df[k] = exact.solution.df() if with_df else np.nan

        runs = [steps(list(run)) for _, run in groupby(range(count), outputs.__getitem__)]
        for group in self._groups(len(runs)):
            run_together(self.matrix, [runs[k] for k in group])
        return LassoSolution(coef, error, Residuals.of(residuals, self.spec.output_products), df, drift)

    @cached_property
    def _weakest(self) -> tuple[float, float]:
        """The least that penalties of 1 put on a column of norm 1."""
        norms, penalty = self.lengths(), self.penalty
        usable = (norms > 0) & (penalty.factor > 0)
        scale, factor = penalty.scale.hi[usable] / norms[usable], penalty.factor[usable]
        with np.errstate(over="ignore"):
            return float((factor * scale).min(initial=1e150)), float((factor * scale**2).min(initial=1e150))

    def _along(self, search: Search, lassos: Floats, ridges: Floats, found: _Fits) -> Steps:
        """Adds the fit at each penalty to those found, without any free intercept."""
        least_cost, least_ridge = self._weakest
        for lasso, ridge in zip(lassos, ridges, strict=True):
            reached = yield from search.approach(lasso, ridge)
            coef, force = search.user_coef, max(float(lasso) * least_cost / search.unit, ridge * least_ridge)
            if not reached or 0 < force < _RESOLVED * (1 + np.abs(search.coef).sum()):
                coef = (yield from solve_exactly(search, lasso, ridge, standardize=False)).solution.coef.hi
            used = np.flatnonzero(coef[int(self.matrix.centred) :]) + self.matrix.centred
            found.append((search.columns[used], coef[used]))
        search.subproblem.release()

    def approximate(self, output: int, lassos: Floats, ridges: Floats) -> Floats:
        found: _Fits = []
        run_together(self.matrix, [self._along(self._search(output), lassos, ridges, found)])
        coef = _as_matrix(found, np.arange(len(self.penalty.factor)), len(lassos))
        if self.matrix.centred:
            mean = np.average(self.matrix.rows.observed.hi[:, output], weights=self.matrix.weights)
            coef[0] = mean - self.matrix.unshifted_sizes[0] @ coef
        return coef

    def largest(self, output: int) -> float:
        search = self._search(output)
        run_together(self.matrix, [self._along(search, np.array([1e300]), self.ridges[[output]], [])])
        search.columns = np.flatnonzero(self.penalty.factor == 0)
        return float(search.thresholds().max()) * search.unit * (1 + 1e-12)

    def moments(self) -> Moments:
        return accumulate(self.matrix.rows, self.spec.output_products)[0]

    def residual_norms(self, output: int, lassos: Floats) -> Floats:
        outputs = np.full(len(lassos), output)
        try:
            return self.solve(outputs, *self.pairs(outputs, lassos), with_df=False).residuals.norm
        except SolveError:
            return np.full(len(lassos), np.nan)

    def lengths(self) -> Floats:
        return np.asarray(self.matrix.unshifted_sizes[1])

    def folds(self, output: int) -> tuple[list[Fold], Floats]:
        rows = self.matrix.rows
        copies = np.ones(rows.size) if rows.counts is None else rows.counts
        clusters = self.gathered.clusters
        hashes = None if clusters is None else checksums(self.gathered.cluster_keys)[clusters]
        shares = [share for share in fold_shares(copies, hashes, FOLDS) if share.any()]
        if len(shares) < 2:
            return [], np.empty(0)
        precision = 1.0 if rows.precision is None else rows.precision
        searches = [self._search(output, (copies - share) * precision) for share in shares]
        groups = ([searches[k] for k in group] for group in self._groups(len(searches)))
        weights = (np.array(shares) * precision).sum(axis=1)
        return [partial(self._errors_of, group) for group in groups], weights

    def _errors_of(self, searches: Sequence[Search], lassos: Floats, ridges: Floats) -> Floats:
        """The squared errors on what each search's weights leave out."""
        matrix, total, output = self.matrix, np.empty((len(searches), len(lassos))), searches[0].output
        paths: list[_Fits] = [[] for _ in searches]
        shares = [search.weights.sum() / matrix.weights.sum() for search in searches]
        each = zip(searches, shares, paths, strict=True)
        with suppress(SolveError):
            run_together(
                matrix, [self._along(one, lassos * share, ridges * share, path) for one, share, path in each]
            )
        for search, path, own in zip(searches, paths, total, strict=True):
            used = matrix.sorted(np.unique(np.concatenate([[0], *(columns for columns, _ in path)])))
            coef = _as_matrix(path, used, len(lassos))
            fitted = Block.of(matrix, used, np.ones(matrix.rows.size), np.ones(len(used))).combined(coef)
            errors = (matrix.rows.observed.hi[:, [output]] - fitted) / self.unit(output)
            errors -= np.average(errors, axis=0, weights=search.weights) * matrix.centred
            own[:] = (matrix.weights - search.weights) @ errors**2
            own[len(path) :] = np.nan
        return total


def _as_matrix(found: _Fits, columns: Indices, count: int) -> Floats:
    """(columns, count), where those include every column in use."""
    places, coef = np.zeros(columns.max() + 1, np.intp), np.zeros((len(columns), count))
    places[columns] = np.arange(len(columns))
    for k, (used, values) in enumerate(found):
        coef[places[used], k] = values
    return coef
