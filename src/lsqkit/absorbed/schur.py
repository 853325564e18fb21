"""The normal equations of the absorbed factors, for many columns at once.

Let D hold the dummies and slopes of the largest factor, and F those of the others. Each level's basis is
orthogonal, so D'WD is diagonal and D is eliminated exactly. That leaves the Schur complement:

    S a = F'W (I − P) x,    S = F'W (I − P) F,    P = D (D'WD)⁻¹ D'W

S is singular, and is applied without being formed. Conjugate gradients solve with it, preconditioned by the
diagonal of F'WF. If that is slow, the levels are weakly connected. The block of S for each factor is then a
graph's Laplacian, and its approximate Cholesky factor (Kyng and Sachdeva, 2016) becomes the preconditioner.

The error bound. If a leaves the residual r, the fitted values err by √(r'S⁺r) in norm. The iteration measures
r'M⁻¹r for the preconditioner M, which is smaller by at most the least positive eigenvalue of M⁻¹S. That
eigenvalue is taken to be no less than the lightest cell's share of all the weight, as for one weak link.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice, pairwise
from operator import add
from typing import TypeVar

import numpy as np

from lsqkit import _kernel
from lsqkit.absorbed.cells import Cells
from lsqkit.batch.keys import KeyIndex
from lsqkit.errors import SolveError
from lsqkit.numerics.conjugate_gradients import Operator, conjugate_gradients
from lsqkit.numerics.extended import ROUNDING, Floats
from lsqkit.numerics.levels import LevelBasis, level_totals
from lsqkit.numerics.threads import Share, in_parallel, part_of

T = TypeVar("T")
# What float64 leaves in the equations of a column of norm 1.
_ROUNDING = 1e-15
# A link with less than this share of the weight is lost in rounding.
_LIGHTEST_LINK = 1e-15
# Past this, the rows are taken to be counted copies, which are not summed one by one.
_MOST_ROWS = 1e9
# A factor with up to this many levels needs no graph.
_FEW_LEVELS = 32
_PATIENT_STEPS, _MOST_STEPS, _MOST_GRAPH_STEPS = 100, 20_000, 12
# A step is quick if it leaves no more than this share of the squared residual.
_QUICK = 0.05


@dataclass(frozen=True)
class Fitted:
    """For columns of norm 1: each factor's (levels, depth, columns) effects, and two bounds for each column.

    `left` bounds the norm of the column less its effects, and `error` that of the fitted values' error.
    """

    effects: list[Floats]
    left: Floats
    error: Floats


class SchurComplement:
    """The unknowns are the intercepts and slopes of all factors but the `largest`, each at its `places`.

    `scaling` is the inverse diagonal of F'WF. `rounding` is what float64 leaves in the equations of a column
    of norm 1. If some cells are too light for the bound, `unseen_weight` is the weight that they are under.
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
        self.probe: Floats | None = None
        self._preconditioner: Operator | None = None

        # The squared error is at most this many times the squared residual: it may hide across a light link,
        # and the rounding in a level's sum grows with its rows.
        weights = np.ones(1) if cells.weights is None else cells.weights
        link = len(cells) * weights.mean() / weights.min() if others else 1.0
        rows = len(cells) if cells.copies is None else min(cells.copies.sum(), _MOST_ROWS)
        self._amplification = min(max(link, rows), 1 / _LIGHTEST_LINK)
        self.unseen_weight = float(weights.sum() * _LIGHTEST_LINK) if link > 1 / _LIGHTEST_LINK else 0.0

        slopes = [basis.at(*at) for basis, at in each_factor]
        self._columns = [(k, d) for k in others for d in range(1 + len(slopes[k]))]
        unknowns = np.empty((len(cells), len(self._columns)), np.int32)
        for column, (k, d) in zip(unknowns.T, self._columns, strict=True):
            codes = cells.positions[k].codes
            np.add(codes * (1 + len(slopes[k])) if slopes[k] else codes, self.places[k].start + d, out=column)
        values = None
        if len(self._columns) > len(others):
            values = np.column_stack(
                [slopes[k][d - 1] if d else np.ones(len(cells)) for k, d in self._columns]
            )
        own_slopes = np.column_stack(slopes[largest]) if slopes[largest] else None

        self._starts, order = _kernel.group_by_code(cells.positions[largest].codes, cells.levels[largest])

        def in_order(array: np.ndarray) -> np.ndarray:
            return array.take(order, axis=0) if len(order) else np.ascontiguousarray(array)

        self._unknowns = in_order(unknowns)
        self._values, self._weights, self._slopes = (
            None if each is None else in_order(each) for each in (values, cells.weights, own_slopes)
        )

    def _shared(self, task: Callable[[int, int], T], width: int) -> list[T]:
        """The task on runs of the largest factor's levels, one for each thread."""
        cells = int(self._starts[-1])

        def part(share: Share) -> T:
            own = part_of(cells, share)
            first, last = self._starts.searchsorted([own.start, own.stop])
            return task(int(first), int(last))

        return in_parallel(part, 4 * cells * width * (1 + len(self._columns)))

    def product(self, vector: Floats, sums: Floats | None = None, own: Floats | None = None) -> Floats:
        """F'W(F vector + D b), where D'W(F vector + D b) = sums. Without sums, that is S vector.

        Given `own`, it only stores b there.
        """
        cells = self._unknowns, self._values, self._weights, self._slopes, self.bases[self.largest].inverse

        def part(first: int, last: int) -> Floats:
            total = np.zeros_like(vector)
            _kernel.reduce_levels(
                self._starts, first, last, *cells, vector, sums, own, total if own is None else None
            )
            return total

        return reduce(add, self._shared(part, vector.shape[1]))

    def effects(self, vector: Floats, sums: Floats | None = None) -> list[Floats]:
        """Every factor's (levels, depth, columns) effects, given the unknowns and the largest one's sums."""
        shapes = [(*basis.inverse.shape, vector.shape[1]) for basis in self.bases]
        found = {k: vector[place].reshape(shapes[k]) for k, place in self.places.items()}
        found[self.largest] = np.empty(shapes[self.largest])
        self.product(vector, sums, found[self.largest])
        return [found[k] for k in range(len(shapes))]

    def spectrum(self) -> tuple[Floats, Floats]:
        """Λ and V with V'SV = Λ and V' diag(F'WF) V = I. Eigenvalues within rounding of 0 are made 0."""
        root = np.sqrt(self.scaling)
        values, vectors = np.linalg.eigh(self.product(np.diagflat(root)) * root)
        return np.where(values > max(1e-11, 100 * self.rounding), values, 0.0), vectors * root

    def fit(self, sums: Sequence[Floats], tolerance: float) -> Fitted:
        """From each factor's (levels, depth, columns) sums. The tolerance is relative to what is left."""
        own_sums, width = sums[self.largest], sums[0].shape[2]
        left = 1 - np.einsum("ld,ldc->c", self.bases[self.largest].inverse, np.square(own_sums))
        right = np.concatenate([np.empty((0, width)), *(sums[k].reshape(-1, width) for k in self.places)])
        if self.places:
            right -= self.product(np.zeros_like(right), own_sums)
        if self.probe is None and self.places and sum(own.shape[1] for own in sums) > 2:
            # The rank of three factors, or of slopes, needs a probe. One more column here costs little.
            solution, left, squares, self.probe = self._with_probes(right, left, 1, tolerance)
        else:
            solution, left, squares = self._solve(right, left, tolerance)
        return Fitted(self.effects(solution, own_sums), np.sqrt(left), np.sqrt(squares * self._amplification))

    def probes(self, count: int, tolerance: float) -> Floats:
        """(unknowns, count): random null vectors. For a random a, solving S x = S a leaves a − x as one.

        Over √scaling, each has a size near 1 along every null vector.
        """
        return self._with_probes(np.empty((len(self.scaling), 0)), np.empty(0), count, tolerance)[3]

    def _with_probes(self, right: Floats, left: Floats, count: int, tolerance: float) -> tuple[Floats, ...]:
        size = np.sqrt(len(right))
        start = np.random.default_rng(0).standard_normal((len(right), count)) * np.sqrt(self.scaling)
        both = np.hstack([right, self.product(start / size)]), np.append(left, np.ones(count))
        found = self._solve(*both, tolerance)
        return *(each[..., :-count].copy() for each in found), start - size * found[0][:, -count:]

    def _solve(self, residual: Floats, left: Floats, tolerance: float) -> tuple[Floats, Floats, Floats]:
        """The solution for right-hand sides, each from a column of norm 1 that has a square of `left` to fit.

        With it come bounds on the squares that stay unfitted, and on the squared residuals r'M⁻¹r.
        """
        solution, best = np.zeros_like(residual), np.zeros_like(residual)
        least, active, noise = np.full(len(left), np.inf), np.ones(len(left), bool), self.rounding**2
        for precondition, steps, only_if_quick in self._preconditioners():
            least[active] = np.inf
            before = least.copy()
            iteration = conjugate_gradients(self.product, precondition, solution, residual, active)
            for count, (squares, gained) in enumerate(islice(iteration, steps)):
                # `left` is found by subtraction, so small values are not trusted.
                left = np.maximum(left - gained * (before > 1e6 * noise), min(1e6 * self.rounding, 1e-2))
                goal = np.maximum(tolerance**2 * left, noise)
                # Once only rounding is left, the residual of singular equations grows again.
                better = active & (squares < least)
                np.copyto(best, solution, where=True if better.all() else better)  # quicker without a mask
                least[better] = squares[better]
                active &= (least > goal) & (squares <= least * np.maximum(100, least / noise))
                slow = (squares > _QUICK * before) & (squares > 1e6 * goal)
                if not active.any() or (only_if_quick and count > 1 and slow[active].any()):
                    break
                before = squares
            if not active.any():
                return best, left, np.maximum(least, goal)
        raise SolveError(
            f"The absorbed effects did not converge in {_MOST_STEPS:,} steps: the factors are too weakly "
            "connected, or the weights differ too much. Write the smallest of them as terms, with C()."
        )

    def _preconditioners(self) -> Iterator[tuple[Operator, int, bool]]:
        """Ever more costly ones, each with its most steps, and whether to give it up at a slow step."""
        diagonal, cells = partial(np.multiply, self.scaling), int(self._starts[-1])
        if self._preconditioner is None:
            yield diagonal, _PATIENT_STEPS, True
            self._preconditioner = self._by_graphs(cells // 4 + 10_000)
        if self._preconditioner is None:
            yield diagonal, _PATIENT_STEPS, False
            self._preconditioner = self._by_graphs(32 * cells)
        yield self._preconditioner or diagonal, _MOST_STEPS, False

    def _by_graphs(self, most_edges: int) -> Operator | None:
        """None if the graphs have too many edges. Slopes and small factors keep the diagonal."""
        scaling, found = self.scaling.copy(), [(np.empty(0, np.uint64), np.empty(0))]

        def edges(column: int, first: int, last: int) -> tuple[np.ndarray, Floats]:
            starts = self._starts[first : last + 1]
            return _kernel.eliminate_levels(
                starts, self._unknowns, column, self._weights, len(scaling), most_edges
            )

        for k, place in self.places.items():
            levels, depth = self.bases[k].inverse.shape
            if levels > _FEW_LEVELS:
                found += self._shared(partial(edges, self._columns.index((k, 0))), width=4)
                scaling[place][::depth] = 0.0
        if any(len(keys) > most_edges for keys, _ in found):
            return None
        index, (keys, weights) = KeyIndex(), map(np.concatenate, zip(*found, strict=True))
        codes = index.add(keys)
        graph = _kernel.Laplacian(index.keys, level_totals(weights, codes, len(index)), len(scaling))
        # The graph is solved by an iteration of its own, which may cost about one pass over the cells.
        steps = int(np.clip(self._starts[-1] // (3 * (len(index) + len(scaling))), 1, _MOST_GRAPH_STEPS))

        def precondition(residual: Floats) -> Floats:
            values = residual.copy()
            graph.solve(values, steps)
            return values + residual * scaling

        return precondition
