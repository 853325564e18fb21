"""The normal equations of the absorbed factors.

The largest factor is eliminated exactly, and conjugate gradients solve for the others, all columns at once.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lsqkit import _kernel
from lsqkit.absorbed.cells import Cells
from lsqkit.errors import SolveError
from lsqkit.linalg.extended import Floats
from lsqkit.linalg.levels import LevelBasis
from lsqkit.passes.threads import cores

# What float64 leaves in the equations of a column of norm 1.
_ROUNDING = 1e-15
_CELLS_FOR_A_THREAD = 50_000
# Scaling alone goes on if these steps cut the squared residual by that much, but not for ever.
_TRIAL_STEPS, _TRIAL_GAIN, _MOST_SCALED_STEPS = 3, 1e-2, 60
_MOST_STEPS = 20_000


@dataclass(frozen=True)
class Solved:
    """For columns of norm 1: each factor's (levels, depth, columns) effects, and two norms for each column.

    `left` bounds that of the column less its effects, and `residual` is what is left of the equations.
    """

    effects: list[Floats]
    left: Floats
    residual: Floats


class System:
    """The unknowns are the intercepts and slopes of all factors but the largest, one after another."""

    def __init__(self, cells: Cells, bases: Sequence[LevelBasis], threads: Executor) -> None:
        self.bases, self.threads = bases, threads
        each_factor = zip(bases, cells.positions, strict=True)
        self.rounding = _ROUNDING * max(basis.cancellation(*at, cells.weights) for basis, at in each_factor)
        self.largest = int(np.argmax([basis.inverse.size for basis in bases]))
        self.others = [k for k in range(len(bases)) if k != self.largest]
        self.firsts = np.cumsum([0, *(bases[k].inverse.size for k in self.others)]).tolist()
        self.scaling = np.concatenate([np.empty(0), *(bases[k].inverse.ravel() for k in self.others)])[
            :, None
        ]
        self.factorizations: list[_kernel.ApproximateCholesky] = []

        self.starts, order = _kernel.group_by_code(
            cells.positions[self.largest].codes, cells.levels[self.largest]
        )
        self.cells = cells = cells.take(order) if len(order) else cells
        self.weights = None if cells.weights is None else np.ascontiguousarray(cells.weights)
        slopes = [basis.at(*at) for basis, at in zip(bases, cells.positions, strict=True)]
        self.slopes = np.column_stack(slopes[self.largest]) if slopes[self.largest] else None
        self.unknowns = np.empty((len(cells), sum(1 + len(slopes[k]) for k in self.others)), np.int32)
        columns = iter(self.unknowns.T)
        for k, first in zip(self.others, self.firsts, strict=False):
            codes, depth = cells.positions[k].codes, 1 + len(slopes[k])
            for d in range(depth):
                np.add(codes * depth if slopes[k] else codes, first + d, out=next(columns))
        self.values = None
        if any(slopes[k] for k in self.others):
            self.values = np.column_stack(
                [each for k in self.others for each in (np.ones(len(cells)), *slopes[k])]
            )

    def reduce(self, vector: Floats, sums: Floats | None = None, own: Floats | None = None) -> Floats:
        """F'W(F vector + D own), where `own` is what the largest factor's `sums` then ask of it."""
        inverse = self.bases[self.largest].inverse

        def part(levels: tuple[int, int]) -> Floats:
            product = np.zeros_like(vector)
            cells = self.unknowns, self.values, self.weights, self.slopes
            wanted = product if own is None else None
            _kernel.reduce_levels(self.starts, *levels, *cells, inverse, vector, sums, own, wanted)
            return product

        count = min(cores(), len(self.cells) // _CELLS_FOR_A_THREAD)
        if count < 2:
            return part((0, len(inverse)))
        bounds = np.searchsorted(self.starts, np.linspace(0, len(self.cells), count + 1)).tolist()
        return sum(products := self.threads.map(part, pairwise(bounds)), next(products))

    def _scaled(self, residual: Floats) -> Floats:
        return residual * self.scaling

    def _factorize(self) -> None:
        """With the largest factor eliminated, each other one is a graph's Laplacian."""
        for k in self.others:
            codes, levels = self.cells.positions[k].codes, self.cells.levels[k]
            graph = _kernel.eliminate_levels(self.starts, codes, self.weights, levels)
            self.factorizations.append(_kernel.ApproximateCholesky(*graph))

    def _by_graphs(self, residual: Floats) -> Floats:
        step = self._scaled(residual)
        for k, factorization, ends in zip(
            self.others, self.factorizations, pairwise(self.firsts), strict=True
        ):
            intercepts = slice(*ends, self.bases[k].inverse.shape[1])
            values = residual[intercepts].copy()
            factorization.solve(values)
            step[intercepts] += values
        return step

    def solve(self, sums: Sequence[Floats], tolerance: float) -> Solved:
        """From each factor's (levels, depth, columns) sums. The tolerance is relative to what is left."""
        own_sums, inverse = sums[self.largest], self.bases[self.largest].inverse
        width = own_sums.shape[2]
        left = 1 - np.einsum("ldc,ldc,ld->c", own_sums, own_sums, inverse)
        right = np.concatenate([np.empty((0, width)), *(sums[k].reshape(-1, width) for k in self.others)])
        if self.others:
            right -= self.reduce(np.zeros_like(right), own_sums)

        search = _Search(right, left, tolerance, self.rounding)
        if not self.factorizations and not search.run(
            self.reduce, self._scaled, _MOST_SCALED_STEPS, trial=True
        ):
            self._factorize()
        if self.factorizations and not search.run(self.reduce, self._by_graphs, _MOST_STEPS, trial=False):
            raise SolveError(
                f"The absorbed effects did not converge in {_MOST_STEPS:,} steps: the factors are too weakly "
                "connected, or too nearly alike. Write the smallest of them as terms, with C()."
            )

        effects = [np.empty_like(each) for each in sums]
        self.reduce(search.best, own_sums, effects[self.largest])
        for k, ends in zip(self.others, pairwise(self.firsts), strict=True):
            effects[k] = search.best[slice(*ends)].reshape(sums[k].shape)
        return Solved(effects, np.sqrt(search.left), np.sqrt(np.maximum(search.least, search.goal)))


def _dots(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", first, second))


class _Search:
    """Conjugate gradients. For each column, `left` and `least` are the squares of those in `Solved`.

    The equations are singular, so once only rounding is left the residual grows again. Hence `best`.
    """

    def __init__(self, right: Floats, left: Floats, tolerance: float, rounding: float) -> None:
        self.solution, self.best, self.residual = np.zeros_like(right), np.zeros_like(right), right
        self.least, self.active = np.full(len(left), np.inf), np.ones(len(left), bool)
        self._left, self.tolerance, self.rounding = left, tolerance, rounding

    @property
    def left(self) -> Floats:
        """It is found by subtraction, so small values are not trusted."""
        return np.maximum(self._left, min(1e6 * self.rounding, 1e-2))

    @property
    def goal(self) -> Floats:
        return np.maximum(self.tolerance**2 * self.left, self.rounding**2)

    def run(
        self,
        multiply: Callable[[Floats], Floats],
        precondition: Callable[[Floats], Floats],
        steps: int,
        trial: bool,
    ) -> bool:
        """Whether every column is done. A `trial` gives up early if it is slow."""
        direction, before = np.zeros_like(self.solution), np.ones(len(self.least))
        self.least[self.active] = np.inf
        for count in range(steps):
            step = precondition(self.residual)
            size = _dots(self.residual, step)
            np.copyto(self.best, self.solution, where=self.active & (size < self.least))
            self.least = np.where(self.active, np.minimum(self.least, size), self.least)
            # The further the residual is from rounding, the more it must grow to show that it has ended.
            ended = size > self.least * np.maximum(100, self.least / self.rounding**2)
            self.active &= (self.least > self.goal) & ~ended
            if not self.active.any():
                return True
            if count == 1:
                first = size
            if trial and count == 1 + _TRIAL_STEPS and (size > _TRIAL_GAIN * first)[self.active].any():
                return False

            direction = step + direction * np.divide(size, before, out=np.zeros_like(size), where=self.active)
            product, before = multiply(direction), size
            curvature = _dots(direction, product)
            self.active &= curvature > 0
            length = np.divide(size, curvature, out=np.zeros_like(size), where=self.active)
            self.solution += direction * length
            self.residual -= product * length
            self._left -= np.where(size > 1e6 * self.rounding**2, length * size, 0.0)
        return False
