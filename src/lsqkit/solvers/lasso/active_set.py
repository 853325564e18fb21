"""Minimise ½ β'Gβ − c'β + Σ costs |β| within bounds, by the kernel's active set."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.numerics.extended import ROUNDING, Extended, Floats
from lsqkit.numerics.moments import SUM_ERROR
from lsqkit.numerics.threads import Share, in_parallel, part_of

_ROUNDS_PER_COLUMN = 50


class Outcome(IntEnum):
    """`UNRESOLVED` means that the errors in G decide the answer."""

    UNRESOLVED = 0
    SOLVED = 1
    UNBOUNDED = 2


@dataclass(frozen=True)
class Minima:
    """A row for each problem.

    `error` bounds what the errors in G and c can do to `coef`. `variance` is the diagonal of the inverse
    of G on the active columns. It is 0 for the others, or infinite if they tie with active columns that
    they depend on, so that the answer is one of many; `error` is then the doubt in their gradient.
    """

    coef: Extended
    error: Floats
    variance: Floats
    outcomes: NDArray[np.int8]


class Root:
    """The Cholesky factor of the active columns, for a search that goes on from where the last one ended."""

    def __init__(self, capacity: int, parts: int = 1) -> None:
        # Rows of an odd number of cache lines do not compete for places in the cache.
        self.values = np.zeros((parts, capacity + 2, (capacity // 16 + 1) * 16 + 8))
        self.order = np.full(capacity + 1, -1)


def minimise(
    gram: Extended,
    cross: Extended,
    output_norms: Floats,
    costs: Extended,
    *,
    bounds: Floats | None = None,
    start: Floats | None = None,
    path: bool = False,
    checked: bool = True,
    root: Root | None = None,
) -> Minima:
    """`cross` and `costs` have a row for each problem, or one for all. `bounds` is (2, p).

    The rows of `gram` are contiguous, and without low parts the arithmetic is float64. On a `path`, each
    problem starts from the last one's answer, and the first failure is the end. Unless `checked`, `error`
    and `variance` are left at 0.
    """
    count, width = np.broadcast_shapes(cross.shape, costs.shape)
    if bounds is None:
        bounds = np.full((2, width), [[-np.inf], [np.inf]])
    parts = 1 if gram.lo is None else 2
    coef = np.zeros((parts, count, width))
    coef[0] = np.clip(0.0 if start is None else start, *bounds)
    error, variance = np.zeros((2, count, width))
    outcomes = np.zeros(count, np.int8)
    norms, bounds = np.full(count, output_norms), np.ascontiguousarray(bounds)

    def of_share(share: Share) -> None:
        some = part_of(count, share)
        own_cross, own_costs = (each if len(each) == 1 else each[some] for each in (cross, costs))
        factor = root or Root(width, parts)
        _kernel.minimise(
            gram_hi=gram.hi,
            gram_lo=gram.lo,
            cross_hi=own_cross.hi,
            cross_lo=own_cross.lo,
            costs_hi=own_costs.hi,
            costs_lo=own_costs.lo,
            output_norms=norms[some],
            bounds=bounds,
            sum_error=8 * ROUNDING if gram.lo is None else SUM_ERROR,
            most_rounds=_ROUNDS_PER_COLUMN * (width + 1),
            path=path,
            root=factor.values,
            order=factor.order,
            coef=coef[:, some],
            error=error[some] if checked else None,
            variance=variance[some],
            outcomes=outcomes[some],
        )

    in_parallel(of_share, 0 if path else (count - 1) * (width + 20) * width**2)
    outcomes[~np.isfinite(coef[0]).all(axis=1)] = Outcome.UNRESOLVED
    return Minima(Extended(*coef), error, variance, outcomes)
