"""Two ways to minimise ½ ‖Zθ‖² + ½ Σ ridges θ² − cross'θ + Σ costs |θ| within bounds, in float64."""

from dataclasses import dataclass

import numpy as np

from lsqkit import _kernel
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.solvers.lasso.active_set import Outcome, Root, minimise
from lsqkit.solvers.lasso.from_moments import room_to_move
from lsqkit.solvers.lasso.held import Block

# Working sets between these sizes try descent first.
_ALWAYS_FACTORED, _NEVER_FACTORED = 400, 8000
_SPARE = 200
_MOST_SWEEPS, _SWEEPS_PER_JUMP, _TRIES = 20_000, 8, 8


@dataclass(frozen=True)
class Objective:
    """`size` is the norm of what is being fitted: 1 in a search, and 0 for a small correction."""

    cross: Floats
    ridges: Floats
    costs: Floats
    bounds: Floats
    size: float


class Solver:
    """For a working set among `columns` columns. Descent is used until factoring would have been quicker."""

    def __init__(self, columns: int) -> None:
        self._columns, self._sweeps_used, self._has_stalled = columns, 0, False
        self._method: _Factored | _Descent | None = None

    @property
    def block(self) -> Block:
        assert self._method is not None
        return self._method.block

    @property
    def descends(self) -> bool:
        return isinstance(self._method, _Descent)

    def start(self, block: Block) -> None:
        """On a new working set."""
        width = len(block.overlaps)
        # Descent is quick to converge where the rows far outnumber the columns.
        least = _ALWAYS_FACTORED if len(block.constant) > 3 * width else 3 * _ALWAYS_FACTORED
        if width > _NEVER_FACTORED or (width > least and not self._has_stalled):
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
            worth = (width + width**3 // (method.block.values.size + width)) // 12 - self._sweeps_used
            most = _MOST_SWEEPS if width > _NEVER_FACTORED else min(worth, _MOST_SWEEPS)
            found, sweeps = method.minimise(objective, start, tolerance, most)
            self._sweeps_used += sweeps
            if sweeps < most or width > _NEVER_FACTORED:
                return found if sweeps < most else None
            self._has_stalled = True
            self.start(method.block)
        assert isinstance(self._method, _Factored)
        return self._method.minimise(objective, start)


class _Factored:
    """The active set, whose time hardly depends on the conditioning. It keeps its factor between calls."""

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
    """Coordinate descent, whose memory follows the non-zeros."""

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
                if (
                    _kernel.sweep(*self._columns, rng.permutation(len(coef)), *terms, coef, fitted)
                    <= tolerance
                ):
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
        from scipy.sparse.linalg import LinearOperator, cg

        def curvature(step: Floats) -> Floats:
            return np.asarray(self.block.values @ self.block.combined(step) + objective.ridges * step)

        signs, ends, room = room_to_move(Extended(coef), Extended(objective.costs), objective.bounds)
        free, steps = room.all(axis=0) & ((coef != 0) | (objective.costs == 0)), list[Floats]()
        pull = objective.cross - objective.costs * signs - curvature(coef)
        # Until the support is settled, dependent columns would take endless steps.
        damping, shape = objective.size * (2 / most) ** 2, (len(coef), len(coef))
        system = LinearOperator(shape, lambda step: free * (curvature(step) + damping * step), dtype=float)
        best, most_gained, start = coef, 0.0, coef
        for _ in range(_TRIES):
            left = free * (pull - curvature(start - coef))
            with np.errstate(all="ignore"):
                reached = (
                    start
                    + cg(system, left, rtol=1e-4, atol=tolerance / 10, maxiter=most, callback=steps.append)[0]
                )
                jumped = np.clip(reached, *ends)
                gained = (jumped - coef) @ (pull - curvature(jumped - coef) / 2)
            if gained > most_gained:
                best, most_gained = jumped, gained
            if not (stopped := (reached < ends[0]) | (reached > ends[1])).any():
                break
            start = np.where(stopped, jumped, start)
            free &= ~stopped
        return best, len(steps)
