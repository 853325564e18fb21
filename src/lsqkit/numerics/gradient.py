"""What given coefficients leave of the normal equations, measured on the rows in extended precision."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from lsqkit import _kernel
from lsqkit.numerics.extended import Extended, Floats, product
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import Share, in_parallel, part_of, runs
from lsqkit.numerics.working_columns import Projection

# The kernel keeps 128 bytes for each column and output, which should stay in the cache.
_OUTPUTS_AT_ONCE = 8
# Fewer rows than this are not worth sharing among threads.
_FEWEST_SHARED = 512


@dataclass(frozen=True)
class Gradient:
    """For residuals r: `cross` is Z'Wr, with a row for each column of `Rows`, and `squares` is Σwr².

    `products` is r'Wr between the outputs, in float64, if that was asked for.
    """

    cross: Extended
    squares: Extended
    products: Floats | float = 0.0

    def __add__(self, other: "Gradient") -> "Gradient":
        return Gradient(
            self.cross + other.cross, self.squares + other.squares, self.products + other.products
        )


def gradient(
    predict: Projection, rows: Rows, correlated: bool = False, norms: Floats | None = None
) -> Gradient:
    """Of the residuals y − predict(rows). Nothing guards against overflow.

    Given the positive `norms` of the unshifted columns, it takes two matrix products, whose error is that of
    the columns' moments. For many outputs that is less than half the time of the kernel's single pass.
    """
    outputs = rows.observed.shape[1]
    unshifted = None if norms is None else predict.unshifted()

    def of_share(share: Share) -> Gradient:
        part = rows if share[1] == 1 else rows.take(part_of(rows.size, share))
        weights = None if part.weights is None else part.weights[:, None]
        if unshifted is None:
            cross, squares, weighted = _in_one_pass(predict, part)
        else:
            residuals = part.observed - part.times(unshifted, None, units=norms)
            weighted = residuals if weights is None else residuals * weights
            cross = part.transposed_times(weighted, predict.shift, quick=True)
            squares = Extended(np.vecdot(residuals.hi.T, weighted.hi.T))
        if not correlated or outputs == 1:
            return Gradient(cross, squares)
        plain = Extended(weighted.hi if weights is None else weighted.hi / weights)
        return Gradient(cross, squares, product([(weighted.hi.T, None)], outputs, plain, exact=False).hi)

    stored = rows.size * rows.leading + (0 if rows.sparse is None else 4 * len(rows.sparse.indices))
    return reduce(add, in_parallel(of_share, stored * (outputs + 2) if rows.size > _FEWEST_SHARED else 0))


def _in_one_pass(predict: Projection, rows: Rows) -> tuple[Extended, Extended, Extended]:
    """Z'Wr, Σwr² and Wr, reading the dense columns once."""
    leading, targets = rows.leading, rows.observed
    outputs = targets.shape[1]
    if rows.sparse is not None:
        targets = (-targets).copy()
        rows.sparse.add_product(targets, predict.matrix[leading:])
        targets = -targets

    cross, squares = np.zeros((2, len(predict.matrix), outputs)), np.zeros((2, outputs))
    weighted = np.empty((2, outputs, rows.size))
    weights = None if rows.weights is None else np.ascontiguousarray(rows.weights)
    for some in runs(outputs, _OUTPUTS_AT_ONCE):
        coef, target = predict.matrix[:leading, some], targets[:, some]
        _kernel.gradient(
            [*rows.blocks(), (target.hi, target.lo)],
            shift=predict.shift,
            weights=weights,
            hi=coef.hi,
            lo=coef.lo,
            cross=cross[:, :leading, some],
            squares=squares[:, some],
            weighted=weighted[:, some],
        )

    total = Extended(*cross)
    if rows.sparse is not None:
        rows.sparse.add_transposed_product(total[leading:], Extended(*weighted).T)
    return total, Extended(*squares), Extended(*weighted).T
