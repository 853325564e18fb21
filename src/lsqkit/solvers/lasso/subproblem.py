"""The lasso on a working set of columns Z, in float64.

    minimise ½ ‖Zθ‖² + ½ Σ ridges θ² − cross'θ + Σ costs |θ|,  within bounds

The active set of `active_set.py` takes a time that hardly depends on the conditioning, but needs the products
of the columns. A large set first tries coordinate descent (Friedman, Hastie and Tibshirani, 2010), whose
memory follows the non-zeros. Neither vouches for any digits: `refinement.py` does.
"""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from lsqkit import _kernel, limits
from lsqkit.numerics.conjugate_gradients import conjugate_gradients
from lsqkit.numerics.design_matrix import DesignMatrix
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.solvers.choice import Plan, sweeps_worth_trying
from lsqkit.solvers.lasso.active_set import Outcome, Root, minimise, room_to_move

# A Cholesky factor has room for the working set to grow by half, and by this many columns more.
_SPARE = 200
_MOST_SWEEPS, _SWEEPS_PER_JUMP, _TRIES = 20_000, 8, 8


@dataclass(frozen=True)
class Block:
    """Weighted columns in float64, as the rows of a dense or sparse matrix.

    They stand for `values` less `overlaps` times the unit vector `constant`, which centres them.
    """

    values: Any
    overlaps: Floats
    constant: Floats

    @staticmethod
    def of(matrix: DesignMatrix, terms: Indices, weights: Floats, units: Floats) -> "Block":
        """Some `sorted` terms over their `units`, centred under these weights and times their roots."""
        (dense, sparse), roots, shares = matrix.columns(terms), np.sqrt(weights), weights / weights.sum()
        constant = np.sqrt(shares) * matrix.centred
        means, norms = (each[terms] for each in matrix.means_and_norms)
        factors = np.where(norms == 0, 0.0, 1 / units)
        if matrix.rows.sparse is None:
            values = np.subtract(dense, means[:, None], order="C")
            values -= (values @ shares * matrix.centred)[:, None]
            values *= factors[:, None]
            values *= roots
            return Block(values, np.zeros(len(terms)), constant)
        from scipy.sparse import csr_array, vstack

        stacked = vstack([csr_array(dense), *([] if sparse is None else [sparse])], "csr")
        # Only a column without zeros can have a mean that dwarfs its deviation.
        lengths = np.diff(stacked.indptr)
        stacked.data -= np.repeat(means * (lengths == len(weights)), lengths)
        stacked.data *= np.repeat(factors, lengths) * roots[stacked.indices]
        return Block(stacked, stacked @ constant, constant)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.values, np.ndarray)

    def combined(self, coef: Floats) -> Floats:
        """The columns times a vector or a matrix."""
        return np.asarray(self.values.T @ coef - np.multiply.outer(self.constant, self.overlaps @ coef))

    def products(self, other: "Block") -> Floats:
        """The product of each column with each column of the other block."""
        products = self.values @ other.values.T
        return np.asarray(
            products if self.is_dense else products.toarray() - np.outer(self.overlaps, other.overlaps)
        )

    def df(self, columns: Indices, ridges: Floats) -> float:
        """The trace of the hat matrix of some of the columns, or NaN past the limit."""
        from scipy.linalg import lapack

        if not ridges[columns].any():
            return len(columns)
        if min(len(columns), len(self.constant)) > limits.COLUMNS:
            return np.nan
        factors = np.maximum(ridges[columns], 1e-10) ** -0.5
        values, constant = self.values[columns] * factors[:, None], self.constant
        if len(columns) <= len(constant):
            scaled = Block(values, self.overlaps[columns] * factors, constant)
            products = scaled.products(scaled)
        else:
            # The products of the rows have the same eigenvalues, and are fewer.
            products = values.T @ values if self.is_dense else (values.T @ values).toarray()
            products -= np.outer(products @ constant, constant)
            products -= np.outer(constant, constant @ products)
        products.flat[:: len(products) + 1] += 1
        inverse_root = lapack.dtrtri(lapack.dpotrf(products.T, overwrite_a=True)[0], overwrite_c=True)[0]
        return float(len(products) - np.einsum("ij,ij->", inverse_root, inverse_root))

    def with_room(self, capacity: int) -> "Block":
        """A dense block is copied to where it can grow to that many columns."""
        if not self.is_dense:
            return self
        values = np.empty((capacity, len(self.constant)))[: len(self.overlaps)]
        values[:] = self.values
        return replace(self, values=values)

    def extended(self, more: "Block") -> "Block":
        """With more columns. A dense block must have been given the room."""
        overlaps = np.append(self.overlaps, more.overlaps)
        if not self.is_dense:
            from scipy.sparse import vstack

            return Block(vstack([self.values, more.values], "csr"), overlaps, self.constant)
        values = self.values.base[: len(overlaps)]
        values[len(self.overlaps) :] = more.values
        return Block(values, overlaps, self.constant)


@dataclass(frozen=True)
class Objective:
    """`size` is the norm of what is being fitted: 1 in a search, and 0 for a small correction."""

    cross: Floats
    ridges: Floats
    costs: Floats
    bounds: Floats
    size: float


class Subproblem:
    """For a working set among `columns` columns. Descent is used until factoring would have been quicker."""

    def __init__(self, columns: int, plan: Plan) -> None:
        self._columns, self._plan, self._sweeps_used, self._has_stalled = columns, plan, 0, False
        self._method: _Factored | _Descent | None = None

    @property
    def block(self) -> Block:
        assert self._method is not None
        return self._method.block

    @property
    def descends(self) -> bool:
        return isinstance(self._method, _Descent)

    def start(self, block: Block) -> None:
        """Begin again, on a new working set."""
        width = len(block.overlaps)
        if width > self._plan.factored_columns or (
            width > self._plan.descent_columns and not self._has_stalled
        ):
            self._method = _Descent(block)
        else:
            self._method = _Factored(block, min(width * 3 // 2 + _SPARE, self._columns))

    def release(self) -> None:
        """Free the memory. It must `start` again."""
        self._method = None

    def has_room_for(self, count: int) -> bool:
        return self._method is not None and len(self.block.overlaps) + count <= self._method.capacity

    def add(self, more: Block) -> None:
        assert isinstance(self._method, _Factored)
        self._method.add(more)

    def minimise(self, objective: Objective, start: Floats, tolerance: float) -> Floats | None:
        """None if it fails. Descent ends when a sweep moves the fit by no more than the tolerance."""
        method, width = self._method, len(start)
        if isinstance(method, _Descent):
            worth = sweeps_worth_trying(width, method.block.values.size) - self._sweeps_used
            most = _MOST_SWEEPS if width > self._plan.factored_columns else min(worth, _MOST_SWEEPS)
            found, sweeps = method.minimise(objective, start, tolerance, most)
            self._sweeps_used += sweeps
            if sweeps < most or width > self._plan.factored_columns:
                return found if sweeps < most else None
            self._has_stalled = True
            self.start(method.block)
        assert isinstance(self._method, _Factored)
        return self._method.minimise(objective, start)


class _Factored:
    """The active set. It keeps its factor between calls."""

    def __init__(self, block: Block, capacity: int) -> None:
        width = len(block.overlaps)
        self.block, self.capacity = block.with_room(capacity), capacity
        self._gram, self._root = np.empty((capacity, capacity)), Root(capacity)
        self._gram[:width, :width] = block.products(block)
        self._squares, self._ridges = self._gram.diagonal()[:width].copy(), np.zeros(0)

    def add(self, more: Block) -> None:
        old, self.block = len(self._squares), self.block.extended(more)
        products = self.block.products(more)
        new = len(products)
        self._gram[:new, old:new], self._gram[old:new, :old] = products, products[:old].T
        self._squares = np.append(self._squares, products.diagonal(-old))

    def minimise(self, objective: Objective, start: Floats) -> Floats | None:
        if (objective.ridges[: len(self._ridges)] != self._ridges).any():
            self._root = Root(self.capacity)
        gram, self._ridges = self._gram[: len(start), : len(start)], objective.ridges
        np.fill_diagonal(gram, self._squares + objective.ridges)
        found = minimise(
            Extended(gram),
            Extended(objective.cross[None]),
            np.array([objective.size]),
            Extended(objective.costs[None]),
            bounds=objective.bounds,
            start=start,
            checked=False,
            root=self._root,
        )
        return found.coef.hi[0] if found.outcomes[0] == Outcome.SOLVED else None


class _Descent:
    """Coordinate descent, with a jump by conjugate gradients after every few sweeps."""

    def __init__(self, block: Block) -> None:
        self.block, self.capacity, values = block, len(block.overlaps), block.values
        if block.is_dense:
            self._columns = np.arange(len(values) + 1) * values.shape[1], None, values.ravel()
            self._squares = np.einsum("ij,ij->i", values, values)
        else:
            self._columns = values.indptr.astype(np.int64), values.indices.astype(np.int32), values.data
            self._squares = np.maximum(values.power(2).sum(axis=1) - block.overlaps**2, 0.0)

    def minimise(
        self, objective: Objective, start: Floats, tolerance: float, most: int
    ) -> tuple[Floats, int]:
        """With the number of sweeps, which is at least `most` if they were too few."""
        block, bounds = self.block, np.ascontiguousarray(objective.bounds)
        terms = block.overlaps, self._squares, objective.cross, objective.ridges, objective.costs, bounds
        coef, rng, sweeps = np.clip(start, *bounds), np.random.default_rng(0), 0
        while sweeps < most:
            fitted = block.combined(coef)
            for _ in range(_SWEEPS_PER_JUMP):
                # In a fixed order, descent crawls if the columns have much in common.
                order = rng.permutation(len(coef))
                if _kernel.sweep(*self._columns, order, *terms, coef, fitted) <= tolerance:
                    return coef, sweeps
                fitted -= block.constant * (block.constant @ fitted)
                sweeps += 1
            coef, steps = self._jump(objective, coef, tolerance, _SWEEPS_PER_JUMP + sweeps // 4)
            sweeps += steps
        return coef, sweeps

    def _jump(self, objective: Objective, coef: Floats, tolerance: float, most: int) -> tuple[Floats, int]:
        """Conjugate gradients on the coefficients that are free to move, and again without those that stop.

        That settles nearly parallel columns, between which descent only drifts. The best try is taken.
        """

        def curvature(step: Floats) -> Floats:
            return np.asarray(self.block.values @ self.block.combined(step) + objective.ridges * step)

        signs, ends, room = room_to_move(Extended(coef), Extended(objective.costs), objective.bounds)
        free, steps = room.all(axis=0) & ((coef != 0) | (objective.costs == 0)), 0
        gradient = objective.cross - objective.costs * signs - curvature(coef)
        # Until the support is settled, dependent columns would take endless steps.
        damping = objective.size * (2 / most) ** 2

        def damped(step: Floats) -> Floats:
            return np.asarray(free * (curvature(step) + damping * step))

        best, most_gained, start = coef, 0.0, coef
        for _ in range(_TRIES):
            left, reached = free * (gradient - curvature(start - coef)), start.copy()
            goal = max(1e-8 * (left @ left), (tolerance / 10) ** 2)
            with np.errstate(all="ignore"):
                iteration = conjugate_gradients(damped, np.copy, reached, left, flexible=False)
                for progress in islice(iteration, most + 1):
                    if progress.squares <= goal:
                        break
                    steps += 1
                jumped = np.clip(reached, *ends)
                gained = (jumped - coef) @ (gradient - curvature(jumped - coef) / 2)
            if gained > most_gained:
                best, most_gained = jumped, float(gained)
            if not (stopped := (reached < ends[0]) | (reached > ends[1])).any():
                break
            start = np.where(stopped, jumped, start)
            free &= ~stopped
        return best, steps
