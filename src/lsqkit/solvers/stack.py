"""A stack is many small least-squares problems of one shape, which the kernel solves side by side.

Each problem's normal equations (X'WX + P) b = X'Wy are summed and solved by Cholesky, all in double-double.
A relative error ε in the sums gives about κ²ε in the solution, where κ is the condition number of X with its
columns scaled (Higham, Accuracy and Stability of Numerical Algorithms, chapter 20). A residual sum of squares
that is found from the sums has the error ε · size², where `size` is that of the terms that cancel in it.
Callers solve again from the rows each problem that these bounds leave with fewer than 12 digits.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lsqkit import _kernel
from lsqkit.batch.keys import Codes
from lsqkit.numerics.cholesky import RESOLUTION
from lsqkit.numerics.extended import PRODUCT_ERROR, Extended, Floats, Indices, Mask
from lsqkit.numerics.factorization import RELATION_SLACK
from lsqkit.numerics.moments import SUM_ERROR, Moments
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import as_worker, is_worker, one_blas_thread, pool
from lsqkit.solvers.problem import RESIDUAL_NOISE

S = TypeVar("S")
T = TypeVar("T")
Sizes: TypeAlias = Floats | Indices
# Sums leave 12 digits up to this condition number, and in residuals this much smaller than their terms.
_MOST_CANCELLING = (1e-12 / SUM_ERROR) ** 0.5
# Outsized rows, heavy rows and nearly dependent terms, together this extreme, can make a term look aliased.
_DWARFING = 1e6
# Weights this far apart make a problem stiff.
STIFF = 1e12
# This many products take long enough for a user to want to interrupt them.
_LONG_JOB = 1 << 26


@dataclass(frozen=True)
class StackRows:
    """Problem i has the rows order[begin[i]:end[i]]. Without `order`, they are in their own.

    A weight halves for each 1 that its row's `clock` is behind its problem's `now`.
    """

    blocks: Sequence[tuple[Floats, Floats | None]]
    size: int
    begin: Indices
    end: Indices
    order: Indices | None = None
    weights: Floats | None = None
    clock: Extended | None = None
    now: Extended | None = None

    def __getitem__(self, problems: slice | Indices) -> "StackRows":
        now = None if self.now is None else self.now[problems]
        return replace(self, begin=self.begin[problems], end=self.end[problems], now=now)

    def trimmed(self) -> tuple[Indices, "StackRows"]:
        """The run of rows that the problems cover, and the problems within it. It still needs its blocks."""
        first = self.begin.min()
        rows = np.arange(first, self.end.max())
        weights = None if self.weights is None else self.weights[rows]
        clock = None if self.clock is None else self.clock[rows]
        return rows, StackRows(
            [], len(rows), self.begin - first, self.end - first, None, weights, clock, self.now
        )


def sorted_by_code(codes: Codes, count: int) -> tuple[Indices, Indices, Indices]:
    """`begin`, `end` and `order` for one problem for each code."""
    bounds, order = np.zeros(count + 1, np.intp), np.empty(len(codes), np.intp)
    _kernel.sort_by_code(codes, bounds, order)
    return bounds[:-1], bounds[1:], order


@dataclass(frozen=True)
class Solved:
    """`coef` and `unit_error` are (problems, outputs, terms), and the rest (problems, outputs).

    src/kernel/stacks.h describes each.
    """

    coef: Floats
    unit_error: Floats
    residual: Floats
    explained: Floats
    rank: Floats
    df: Floats
    size: Floats
    condition: Floats
    outsized: Floats

    @staticmethod
    def empty(problems: int, stack: "Stack") -> "Solved":
        """With the problems side by side in memory, as the columns of a table are."""
        coef, unit_error = np.empty((2, stack.outputs, stack.terms, problems)).transpose(0, 3, 1, 2)
        return Solved(coef, unit_error, *np.empty((7, stack.outputs, problems)).mT)

    def __getitem__(self, index: Any) -> "Solved":
        return Solved(*(values[index] for values in self.arrays().values()))

    def arrays(self) -> dict[str, Floats]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def sd(self, n: Sizes) -> Floats:
        """The estimate of σ, for problems of n rows each."""
        df = n[:, None] - self.df
        return np.asarray(self.residual / np.sqrt(np.where(df > 0, df, np.nan)))

    @np.errstate(all="ignore")
    def shares(self) -> tuple[Floats, Floats]:
        """R² and 1 − R², each with all its digits."""
        ratio = self.explained / self.residual
        odds = ratio * np.abs(ratio)
        return 1 / (1 + 1 / odds), 1 / (1 + odds)

    def blank(self, problems: Any) -> None:
        """Leave these problems without a fit."""
        for values in self.coef, self.unit_error, self.residual, self.explained:
            values[problems] = np.nan

    @np.errstate(all="ignore")
    def settle(self, n: Sizes) -> None:
        """Where a fit is exact, make 0 of the results that are only rounding."""
        noise = self.size * np.maximum(RESIDUAL_NOISE, PRODUCT_ERROR * self.condition)
        exact = np.nonzero((self.residual <= noise) | (n[:, None] <= self.rank))
        coef, explained, noise = self.coef[exact], self.explained[exact], noise[exact]
        self.coef[exact] = np.where(np.abs(coef) <= noise[:, None] * self.unit_error[exact], 0.0, coef)
        self.explained[exact] = np.where(np.abs(explained) <= noise, 0.0, explained)
        self.residual[exact] = 0.0

    @np.errstate(all="ignore")
    def imprecise(self, n: Sizes) -> Mask:
        """The nearly exact fits with a coefficient that has under 12 digits, beside its size or its error."""
        found = np.zeros(len(n), bool)
        at = np.flatnonzero((self.residual * _MOST_CANCELLING < self.size).any(axis=1))
        close = self[at]
        scale = np.fmax(np.abs(close.coef) / close.unit_error, close.sd(n[at])[..., None])
        error = (PRODUCT_ERROR * close.condition * close.size)[..., None]
        found[at] = ((error > 1e-12 * scale) & (scale > 0)).any(axis=(1, 2))
        return found

    @np.errstate(all="ignore")
    def cancels(self, n: Sizes) -> Mask:
        """The problems, of n rows each, whose residuals are too small to be found from sums."""
        small = self.residual * _MOST_CANCELLING < self.size
        return np.asarray((small & (n[:, None] > self.rank)).any(axis=1))


@dataclass(frozen=True, kw_only=True)
class Stack:
    """`columns` are the places in `Rows` of what is summed: the ones, the terms, and then any others.

    A problem's sums are its *record*. src/kernel/stacks.h describes the other fields.
    """

    columns: Indices
    intercept: bool
    rounding: Floats
    typical: Floats
    outputs: int
    output_products: bool = False
    ridges: Floats | None = None
    penalize_intercept: bool = False
    standardize: bool = False
    to_user: Extended | None = None
    origin: Extended | None = None
    copies: int = 0
    counter: int = 0
    stop: Mask = field(default_factory=lambda: np.zeros(1, bool))

    resolution = RESOLUTION
    slack = RELATION_SLACK

    @staticmethod
    def plain(terms: int, intercept: bool, outputs: int) -> "Stack":
        """For columns that come in order and carry no rounding."""
        return Stack(
            columns=np.arange(terms + (not intercept)),
            intercept=intercept,
            rounding=np.zeros(terms),
            typical=np.ones(terms),
            outputs=outputs,
        )

    @property
    def terms(self) -> int:
        return len(self.rounding)

    @property
    def size(self) -> int:
        return len(self.columns) + self.outputs

    @property
    def full_rows(self) -> int:
        return self.size if self.output_products else len(self.columns)

    @property
    def shifted(self) -> bool:
        return self.intercept and not self.penalize_intercept

    @cached_property
    def _cells(self) -> tuple[Indices, ...]:
        """The row and the column of each product in a record."""
        wanted = np.eye(self.size, dtype=bool)
        wanted[: self.full_rows] = True
        return np.triu(wanted).nonzero()

    @property
    def record_size(self) -> int:
        return self.size + 2 * len(self._cells[0])

    def blocks(self, rows: Rows) -> list[tuple[Floats, Floats | None]]:
        """The columns that are summed, and the outputs if the rows have them."""
        columns = rows.columns(self.columns)
        return [(part.hi, part.lo) for part in (*columns, rows.outputs) if part is not None]

    def sum(self, groups: StackRows, records: Floats) -> None:
        """Add each problem's rows to its record."""
        _kernel.sum_groups(self, groups, records)

    def add(self, more: Floats, places: Indices, records: Floats) -> None:
        """Add each of `more` to the record at its place."""
        _kernel.add_records(self, more, places, records)

    def solve(
        self, records: Floats, places: Indices, targets: StackRows | None = None, /, **wanted: Any
    ) -> None:
        """For the records at these places, fill the arrays given for any results in src/kernel/stacks.h."""

        def task(stack: Stack, places: Indices) -> None:
            _kernel.solve_records(stack, records, places, _matrices(wanted), targets)

        self.run(task, [places], len(places) * self.terms**3)

    def run(self, task: Callable[["Stack", S], T], items: Sequence[S], products: int) -> list[T]:
        """Do a task for each item. A long job runs on other threads, so that this one can hear Ctrl-C."""
        if is_worker() or (products < _LONG_JOB and len(items) < 2):
            return [task(self, item) for item in items]
        stack = replace(self, stop=np.zeros(1, bool))
        futures = [pool().submit(as_worker, task, stack, item) for item in items]
        try:
            with one_blas_thread():
                # polars makes the system resume a wait that Ctrl-C interrupts, so each wait must be short.
                while wait(futures, timeout=0.1).not_done:
                    pass
            return [future.result() for future in futures]
        finally:
            stack.stop[0] = True
            for future in futures:
                future.cancel()

    def solved(self, records: Floats, places: Indices) -> Solved:
        """The usual results."""
        solved = Solved.empty(len(places), self)
        self.solve(records, places, **solved.arrays())
        return solved

    def solve_windows(self, windows: StackRows, targets: StackRows | None, **wanted: Any) -> None:
        """As `solve`, for windows. Their ends must never fall."""
        _kernel.solve_windows(self, windows, _matrices(wanted), targets)

    @np.errstate(all="ignore")
    def unsound(self, solved: Solved, n: Sizes, weight_ratio: Floats | float) -> Mask:
        """The problems, of n rows each, whose coefficients, errors or rank the sums cannot vouch for."""
        unsound = ~(solved.condition < _MOST_CANCELLING).all(axis=1)
        if np.any(stiff := weight_ratio > STIFF):
            # The heavy rows' rounding can hide what the light ones show of the rank, a term or the residuals.
            error = (PRODUCT_ERROR * solved.condition * solved.size)[..., None] * solved.unit_error
            hidden = ~((error > 0) & (error < 1e-12 * np.abs(solved.coef))).all(axis=2)
            unsound |= stiff & (hidden | (solved.residual * _DWARFING < solved.size)).any(axis=1)
        if self.ridges is not None:
            return np.asarray(unsound | np.isnan(solved.unit_error).any(axis=(1, 2)) | solved.cancels(n))
        short = np.flatnonzero(solved.rank[:, 0] < self.terms)
        outsized, aliased = solved.outsized[short, 0], np.isnan(solved.coef[short, 0])
        uneven = np.sqrt(np.broadcast_to(weight_ratio, len(n))[short])
        hidden = np.maximum(outsized, 1) * solved.condition[short, 0] * uneven > _DWARFING
        unsound[short] |= hidden & (outsized > 0) & (solved.rank[short, 0] < n[short])
        if self.to_user is not None:
            # A centred power lends to the lower ones, which an aliased term cannot take.
            unsound[short] |= (aliased @ (self.to_user.hi != 0) & ~aliased).any(axis=1)
        return np.asarray(unsound)

    def are_zero(self, records: Floats, columns: Indices) -> Mask:
        """(problems, columns): whether these of the summed columns are 0 in every row."""
        squares = self.size + np.flatnonzero(np.equal(*self._cells))[columns]
        return np.asarray((records[:, columns] == 0) & (records[:, squares] == 0))

    def moments(self, record: Floats) -> Moments:
        """Of one problem, with the columns in the order of `columns`."""
        size, (row, column) = self.size, self._cells
        gram = np.zeros((2, size, size))
        gram[:, row, column] = gram[:, column, row] = record[size:].reshape(2, -1)
        squares = Extended(*gram.diagonal(axis1=1, axis2=2).copy())
        products = Extended(*gram[:, : self.full_rows])
        return Moments(products, squares, record[:size], np.zeros(size, np.int64), self.outputs)


def _matrices(wanted: dict[str, Any]) -> dict[str, Extended]:
    """The same memory, with a row for each problem or target."""

    def flat(array: Floats) -> Floats:
        return array.reshape(len(array), math.prod(array.shape[1:]))

    return {
        name: each if isinstance(each, Extended) else Extended(flat(each)) for name, each in wanted.items()
    }
