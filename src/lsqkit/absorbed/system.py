"""The normal equations of the absorbed factors.

The largest factor is eliminated exactly, and conjugate gradients solve for the others, all columns at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import TypeVar

import numpy as np

from lsqkit import _kernel
from lsqkit.absorbed.cells import Cells
from lsqkit.absorbed.graphs import graph_solver
from lsqkit.absorbed.search import Map, Search
from lsqkit.batch.keys import KeyIndex
from lsqkit.errors import SolveError
from lsqkit.numerics.extended import ROUNDING, Floats
from lsqkit.numerics.levels import LevelBasis, level_totals
from lsqkit.numerics.threads import Share, in_parallel, part_of

T = TypeVar("T")
# What float64 leaves in the equations of a column of norm 1.
_ROUNDING = 1e-15
# An eigenvalue below this may be rounding alone.
_ZERO = 1e-10
# Up to this many unknowns are solved directly, and a factor with up to that many levels needs no graph.
_FEW_UNKNOWNS, _FEW_LEVELS = 200, 32
_PATIENT_STEPS, _MOST_STEPS = 100, 20_000


@dataclass(frozen=True)
class Solved:
    """For columns of norm 1: each factor's (levels, depth, columns) effects, and two norms for each column.

    `left` bounds that of the column less its effects, and `residual` is what is left of the equations.
    """

    effects: list[Floats]
    left: Floats
    residual: Floats


class System:
    """The unknowns are the intercepts and slopes of all factors but the largest, one after another.

    The cells are kept in order of the largest factor, as the kernel's `Reduction` describes them.
    """

    def __init__(self, cells: Cells, bases: Sequence[LevelBasis]) -> None:
        self.bases = bases
        each_factor = list(zip(bases, cells.positions, strict=True))
        cancellation = max(basis.cancellation(*at, cells.weights) for basis, at in each_factor)
        self.rounding = max(_ROUNDING, 2 * ROUNDING * cancellation)
        self.largest = largest = int(np.argmax([basis.inverse.size for basis in bases]))
        others = [k for k in range(len(bases)) if k != largest]
        firsts = np.cumsum([0, *(bases[k].inverse.size for k in others)]).tolist()
        self.places = {k: slice(*ends) for k, ends in zip(others, pairwise(firsts), strict=True)}
        self.scaling = np.concatenate([np.empty(0), *(bases[k].inverse.ravel() for k in others)])[:, None]
        self.precondition: Map | None = None

        slopes = [basis.at(*at) for basis, at in each_factor]
        self.columns = [(k, d) for k in others for d in range(1 + len(slopes[k]))]
        unknowns = np.empty((len(cells), len(self.columns)), np.int32)
        for column, (k, d) in zip(unknowns.T, self.columns, strict=True):
            codes = cells.positions[k].codes
            np.add(codes * (1 + len(slopes[k])) if slopes[k] else codes, self.places[k].start + d, out=column)
        values = None
        if len(self.columns) > len(others):
            values = np.column_stack(
                [slopes[k][d - 1] if d else np.ones(len(cells)) for k, d in self.columns]
            )
        own_slopes = np.column_stack(slopes[largest]) if slopes[largest] else None

        self.starts, order = _kernel.group_by_code(cells.positions[largest].codes, cells.levels[largest])

        def in_order(array: np.ndarray) -> np.ndarray:
            return array.take(order, axis=0) if len(order) else np.ascontiguousarray(array)

        self.unknowns = in_order(unknowns)
        self.values, self.weights, self.slopes = (
            None if each is None else in_order(each) for each in (values, cells.weights, own_slopes)
        )

    def _shared(self, task: Callable[[int, int], T], width: int) -> list[T]:
        """The task on runs of the largest factor's levels, one for each thread."""
        cells = int(self.starts[-1])

        def part(share: Share) -> T:
            own = part_of(cells, share)
            first, last = self.starts.searchsorted([own.start, own.stop])
            return task(int(first), int(last))

        return in_parallel(part, 4 * cells * width * (1 + len(self.columns)))

    def reduce(self, vector: Floats, sums: Floats | None = None, own: Floats | None = None) -> Floats:
        """F'W(F vector + D own), where `own` is what the largest factor's `sums` then ask of it."""
        cells = self.unknowns, self.values, self.weights, self.slopes, self.bases[self.largest].inverse

        def part(first: int, last: int) -> Floats:
            product = np.zeros_like(vector)
            _kernel.reduce_levels(
                self.starts, first, last, *cells, vector, sums, own, product if own is None else None
            )
            return product

        return reduce(add, self._shared(part, vector.shape[1]))

    def _spectrum(self) -> tuple[Floats, Floats]:
        """Of the scaled equations. The eigenvalues are about 1 unless a link is weak."""
        root = np.sqrt(self.scaling)
        values, vectors = np.linalg.eigh(self.reduce(np.diagflat(root)) * root)
        return values, vectors * root

    def rank(self) -> int:
        return self.bases[self.largest].rank + int((self._spectrum()[0] > _ZERO).sum())

    def _by_inverse(self) -> Map:
        values, vectors = self._spectrum()
        return partial(np.matmul, vectors / np.where(values > _ZERO, values, 1.0) @ vectors.T)

    def _by_graphs(self, most_edges: int) -> Map | None:
        """With the largest factor eliminated, each other one is a graph. None if they are too large."""
        scaling, found = self.scaling.copy(), [(np.empty(0, np.uint64), np.empty(0))]

        def edges(column: int, first: int, last: int) -> tuple[np.ndarray, Floats]:
            starts = self.starts[first : last + 1]
            return _kernel.eliminate_levels(
                starts, self.unknowns, column, self.weights, len(scaling), most_edges
            )

        for k, place in self.places.items():
            levels, depth = self.bases[k].inverse.shape
            if levels > _FEW_LEVELS:
                found += self._shared(partial(edges, self.columns.index((k, 0))), width=4)
                scaling[place][::depth] = 0.0
        if any(len(keys) > most_edges for keys, _ in found):
            return None
        index, (keys, weights) = KeyIndex(), map(np.concatenate, zip(*found, strict=True))
        codes = index.add(keys)
        totals = level_totals(weights, codes, len(index))
        solve = graph_solver(index.keys, totals, len(scaling), int(self.starts[-1]))
        return lambda residual: solve(residual) + residual * scaling

    def _finish(self, search: Search) -> None:
        """Scaling does for a well-connected graph, and a graph with few edges is worth factoring at once."""
        scaled, count = partial(np.multiply, self.scaling), int(self.starts[-1])
        if self.precondition is None:
            if search.run(self.reduce, scaled, _PATIENT_STEPS, while_quick=True):
                return
            few = len(self.scaling) <= _FEW_UNKNOWNS
            self.precondition = self._by_inverse() if few else self._by_graphs(count // 4 + 10_000)
        if self.precondition is None and search.run(self.reduce, scaled, _PATIENT_STEPS):
            return
        self.precondition = self.precondition or self._by_graphs(32 * count)
        if not (self.precondition and search.run(self.reduce, self.precondition, _MOST_STEPS)):
            raise SolveError(
                f"The absorbed effects did not converge in {_MOST_STEPS:,} steps: the factors are too weakly "
                "connected, or the weights differ too much. Write the smallest of them as terms, with C()."
            )

    def solve(self, sums: Sequence[Floats], tolerance: float) -> Solved:
        """From each factor's (levels, depth, columns) sums. The tolerance is relative to what is left."""
        own_sums, width = sums[self.largest], sums[0].shape[2]
        left = 1 - np.einsum("ld,ldc->c", self.bases[self.largest].inverse, np.square(own_sums))
        right = np.concatenate([np.empty((0, width)), *(sums[k].reshape(-1, width) for k in self.places)])
        if self.places:
            right -= self.reduce(np.zeros_like(right), own_sums)
        search = Search(right, left, tolerance, self.rounding)
        self._finish(search)

        effects = [np.empty_like(each) for each in sums]
        self.reduce(search.best, own_sums, effects[self.largest])
        for k, place in self.places.items():
            effects[k] = search.best[place].reshape(sums[k].shape)
        return Solved(effects, np.sqrt(search.left), np.sqrt(np.maximum(search.least, search.goal)))
