"""The lasso on rows held in memory, for many columns. Its time and memory follow the support."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import TypeAlias

import numpy as np

from lsqkit import limits
from lsqkit.batch.keys import checksums
from lsqkit.errors import SolveError
from lsqkit.estimators.lasso_path import FOLDS, Fold, LassoPath
from lsqkit.estimators.penalties import penalty_of
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.solution import Residuals
from lsqkit.numerics.threads import cores
from lsqkit.passes.gather import Gathered, Shape
from lsqkit.passes.sums import fold_shares
from lsqkit.solvers.lasso import from_rows
from lsqkit.solvers.lasso.from_moments import Solved
from lsqkit.solvers.lasso.held import Held
from lsqkit.solvers.lasso.search import Search, Steps, run_together
from lsqkit.solvers.later_moments import LaterMoments
from lsqkit.solvers.row_problem import total_norms
from lsqkit.spec import Spec

# For each penalty, the columns in use and their coefficients.
_Fits: TypeAlias = list[tuple[Indices, Floats]]

# The moments are quicker up to this many columns, or up to the second number if they serve every fold.
_FEW_COLUMNS, _FEW_FOR_FOLDS = 200, 2000
# Rows are held only if they take no more room than this many moments would.
_MOST_MOMENTS = 10
# Float64 serves a fold while each penalty is this large beside the terms that cancel in the gradient.
_RESOLVED = 1e-10


def suits(spec: Spec, shape: Shape) -> bool:
    """Whether the rows are a better way than their moments."""
    if shape.columns > limits.COLUMNS + 1:
        return True
    few = _FEW_FOR_FOLDS if spec.automatic and shape.rows > shape.columns else _FEW_COLUMNS
    return shape.columns > few and shape.stored <= 2 * _MOST_MOMENTS * shape.columns**2


@dataclass(frozen=True, kw_only=True)
class HeldPath(LassoPath):
    held: Held
    gathered: Gathered

    @staticmethod
    def of(gathered: Gathered, spec: Spec) -> "HeldPath":
        columns = gathered.encoder.columns
        penalty, layout = penalty_of(columns, spec), columns.layout
        held = Held(
            gathered.rows, gathered.summary, layout, centred=bool(layout.intercept and penalty.free[0])
        )
        if spec["standardize"]:
            about_means = held if held.centred else replace(held, centred=True)
            penalty = penalty.standardized(Extended(about_means.summary[1] / np.sqrt(held.weights.sum())))
        return HeldPath(
            encoder=gathered.encoder,
            row_counts=gathered.row_counts,
            penalty=penalty,
            total=total_norms(held.rows, layout.intercept),
            held=held,
            gathered=gathered,
            spec=spec,
        )

    def _search(self, output: int, weights: Floats | None = None) -> Search:
        return Search(self.held, self.penalty, output, self.held.weights if weights is None else weights)

    def _groups(self, count: int) -> list[Indices]:
        """The searches that run together. Their working sets should take less room than the rows."""
        shape = self.gathered.shape
        size = max(shape.stored // (2 * cores() * (2 * min(shape.rows, shape.columns) + 200) ** 2), 1)
        return np.array_split(np.arange(count), min(max(-(-count // size), cores(), 2), count))

    def solve(self, outputs: Indices, lassos: Floats, ridges: Floats) -> Solved:
        p, count = len(self.penalty.factor), len(outputs)
        coef, error, (drift, df) = Extended.zeros(p, count), np.zeros((p, count)), np.empty((2, count))
        residuals = np.empty((self.held.rows.size, count))

        def steps(problems: Sequence[int]) -> Steps:
            search = self._search(outputs[problems[0]])
            for k in problems:
                exact = yield from from_rows.solve(search, lassos[k], ridges[k], self.spec["standardize"])
                coef[exact.columns, k], error[exact.columns, k] = exact.found.coef, exact.found.error
                residuals[:, k], drift[k], df[k] = exact.residuals, exact.found.drift, exact.found.df

        runs = [steps(list(run)) for _, run in groupby(range(count), outputs.__getitem__)]
        for group in self._groups(len(runs)):
            run_together(self.held, [runs[k] for k in group])
        return Solved(coef, error, Residuals.of(residuals, self.spec.output_products), df, drift)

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
                coef = (yield from from_rows.solve(search, lasso, ridge, standardize=False)).found.coef.hi
            used = np.flatnonzero(coef[int(self.held.centred) :]) + self.held.centred
            found.append((search.columns[used], coef[used]))
        search.solver.release()

    def approximate(self, output: int, lassos: Floats, ridges: Floats) -> Floats:
        found: _Fits = []
        run_together(self.held, [self._along(self._search(output), lassos, ridges, found)])
        coef = _as_matrix(found, np.arange(len(self.penalty.factor)), len(lassos))
        if self.held.centred:
            mean = np.average(self.held.rows.observed.hi[:, output], weights=self.held.weights)
            coef[0] = mean - self.held.summary[0] @ coef
        return coef

    def largest(self, output: int) -> float:
        search = self._search(output)
        run_together(self.held, [self._along(search, np.array([1e300]), self.ridges[[output]], [])])
        search.columns = np.flatnonzero(self.penalty.factor == 0)
        return float(search.thresholds().max()) * search.unit * (1 + 1e-12)

    def kept_sums(self) -> LaterMoments | None:
        if self.spec.automatic or len(self.penalty.factor) > limits.COLUMNS + 1:
            return None
        return LaterMoments(
            deepcopy(self.held.rows),
            len(self.total),
            self.spec.output_products,
            lean=self.spec.mainly_coefficients,
        )

    def lengths(self) -> Floats:
        return np.asarray(self.held.summary[1])

    def folds(self, output: int) -> list[Fold]:
        rows = self.held.rows
        copies = np.ones(rows.size) if rows.counts is None else rows.counts
        clusters = self.gathered.clusters
        hashes = None if clusters is None else checksums(self.gathered.cluster_keys)[clusters]
        shares = [share for share in fold_shares(copies, hashes, FOLDS) if share.any()]
        if len(shares) < 2:
            return []
        precision = 1.0 if rows.precision is None else rows.precision
        searches = [self._search(output, (copies - share) * precision) for share in shares]
        return [
            partial(self._errors_of, [searches[k] for k in group]) for group in self._groups(len(searches))
        ]

    def _errors_of(self, searches: Sequence[Search], lassos: Floats, ridges: Floats) -> Floats:
        """The squared errors on what each search's weights leave out."""
        held, total, output = self.held, np.zeros(len(lassos)), searches[0].output
        paths: list[_Fits] = [[] for _ in searches]
        shares = [search.weights.sum() / held.weights.sum() for search in searches]
        each = zip(searches, shares, paths, strict=True)
        with suppress(SolveError):
            run_together(
                held, [self._along(one, lassos * share, ridges * share, path) for one, share, path in each]
            )
        for search, path in zip(searches, paths, strict=True):
            used = held.sorted(np.unique(np.concatenate([[0], *(columns for columns, _ in path)])))
            coef = _as_matrix(path, used, len(lassos))
            fitted = held.block(used, np.ones(held.rows.size), np.ones(len(used))).combined(coef)
            errors = (held.rows.observed.hi[:, [output]] - fitted) / self.unit(output)
            errors -= np.average(errors, axis=0, weights=search.weights) * held.centred
            total += (held.weights - search.weights) @ errors**2
            total[len(path) :] = np.nan
        return total


def _as_matrix(found: _Fits, columns: Indices, count: int) -> Floats:
    """(columns, count), where those include every column in use."""
    places, coef = np.zeros(columns.max() + 1, np.intp), np.zeros((len(columns), count))
    places[columns] = np.arange(len(columns))
    for k, (used, values) in enumerate(found):
        coef[places[used], k] = values
    return coef
