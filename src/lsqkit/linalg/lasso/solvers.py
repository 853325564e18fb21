"""Two ways to minimise ½ ‖Zθ‖² + ½ Σ ridges θ² − cross'θ + Σ costs |θ| within bounds, in float64."""

from dataclasses import dataclass

import numpy as np

from lsqkit import _kernel
from lsqkit.linalg.extended import Extended, Floats
from lsqkit.linalg.lasso.active_set import Outcome, Root, minimise
from lsqkit.linalg.lasso.held import Block

_SWEEPS_PER_JUMP = 5


@dataclass(frozen=True)
class Objective:
    """`size` is the norm of what is being fitted, and so sets the rounding that is tolerated."""

    cross: Floats
    ridges: Floats
    costs: Floats
    bounds: Floats
    size: float


class Factored:
    """The active set, whose time hardly depends on the conditioning. It keeps its factor between calls."""

    def __init__(self, block: Block, capacity: int) -> None:
        width = len(block.overlaps)
        self.block, self.capacity = block, capacity
        self._gram, self._root = np.empty((capacity, capacity)), Root(capacity)
        self._gram[:width, :width] = block.products(block)
        self._squares, self._ridges = self._gram.diagonal()[:width].copy(), np.zeros(width)

    def add(self, more: Block) -> None:
        """They must fit within the capacity."""
        old, self.block = len(self._squares), self.block + more
        products = more.products(self.block)
        new = products.shape[1]
        self._gram[old:new, :new], self._gram[:old, old:new] = products, products[:, :old].T
        self._squares = np.append(self._squares, products.diagonal(old))

    def minimise(self, objective: Objective, start: Floats, tolerance: float) -> Floats | None:
        """None if it fails. The answer is as close as rounding allows, whatever the tolerance."""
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


class Descent:
    """Coordinate descent, whose memory follows the non-zeros. It gives up when it has used its `sweeps`."""

    def __init__(self, block: Block, sweeps: int) -> None:
        self.block, self.sweeps, values = block, sweeps, block.values
        if block.is_dense:
            self._columns = np.arange(len(values) + 1) * values.shape[1], None, values.ravel()
            self._squares = np.einsum("ij,ij->i", values, values)
        else:
            self._columns = values.indptr.astype(np.int64), values.indices.astype(np.int32), values.data
            self._squares = np.maximum(values.power(2).sum(axis=1) - block.overlaps**2, 0.0)

    def minimise(self, objective: Objective, start: Floats, tolerance: float) -> Floats | None:
        """Until a sweep moves the fit by no more than the tolerance, or None if none does."""
        block, coef = self.block, np.clip(start, *objective.bounds)
        terms = objective.cross, objective.ridges, objective.costs, np.ascontiguousarray(objective.bounds)
        fitted, history = block.combined(coef), [coef.copy()]
        while self.sweeps > 0:
            self.sweeps -= 1
            if (
                _kernel.sweep(*self._columns, block.overlaps, self._squares, *terms, coef, fitted)
                <= tolerance
            ):
                return coef
            fitted -= block.constant * (block.constant @ fitted)
            history.append(coef.copy())
            if len(history) > _SWEEPS_PER_JUMP:
                step = np.clip(_extrapolated(np.array(history)), *objective.bounds) - coef
                moved = block.combined(step)
                rise = moved @ (fitted + moved / 2) + step @ (
                    objective.ridges * (coef + step / 2) - objective.cross
                )
                if rise + objective.costs @ (np.abs(coef + step) - np.abs(coef)) < 0:
                    coef, fitted = coef + step, fitted + moved
                history = [coef.copy()]
        return None


def _extrapolated(history: Floats) -> Floats:
    """Anderson's guess at the limit: the mixture of the iterates whose steps come nearest to cancelling."""
    steps = np.diff(history, axis=0)
    products = steps @ steps.T
    shares = np.linalg.solve(products / products.max() + 1e-14 * np.eye(len(steps)), np.ones(len(steps)))
    return np.asarray(history[-1] + shares / shares.sum() @ (history[1:] - history[-1]))
