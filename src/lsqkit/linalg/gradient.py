"""What given coefficients leave of the normal equations, measured on the rows in extended precision."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from lsqkit import _kernel
from lsqkit.linalg.extended import Extended, Floats, product
from lsqkit.linalg.parallel import Share, in_parallel, part_of
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.working_columns import Projection

# The error of a residual or of a sum, relative to the sizes of its terms.
GRADIENT_ERROR = 1e-30
# The kernel keeps 128 bytes for each column and output, which should stay in the cache.
_OUTPUTS_AT_ONCE = 8
_FEWEST_TILED = 5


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


def gradient(predict: Projection, rows: Rows, correlated: bool = False, quick: bool = False) -> Gradient:
    """Of the residuals y − predict(rows), reading the dense columns once. Nothing guards against overflow.

    If `quick`, the error may be that of the moments, which for many outputs takes less than half the time.
    """
    tiled = quick and rows.observed.shape[1] >= _FEWEST_TILED and not predict.matrix.low.any()

    def of_share(share: Share) -> Gradient:
        return _gradient(
            predict, rows if share[1] == 1 else rows.take(part_of(rows.size, share)), correlated, tiled
        )

    stored = rows.size * rows.leading + (0 if rows.sparse is None else 4 * len(rows.sparse.indices))
    products = stored * (rows.observed.shape[1] + 2) * (rows.size > 512)
    return reduce(add, in_parallel(of_share, products))


def _gradient(predict: Projection, rows: Rows, correlated: bool, tiled: bool) -> Gradient:
    leading, targets = rows.leading, rows.observed
    outputs = targets.shape[1]
    if rows.sparse is not None:
        targets = targets.copy()
        rows.sparse.add_product(targets, -predict.matrix[leading:])

    cross, squares = np.zeros((2, len(predict.matrix), outputs)), np.zeros((2, outputs))
    weighted = np.empty((2, outputs, rows.size))
    weights = None if rows.weights is None else np.ascontiguousarray(rows.weights)
    step = outputs if tiled else _OUTPUTS_AT_ONCE
    for first in range(0, outputs, step):
        some = slice(first, first + step)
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
            tiled=tiled,
        )

    total = Extended(*cross)
    if rows.sparse is not None:
        rows.sparse.add_transposed_product(total[leading:], Extended(*weighted).T)
    if not correlated or outputs == 1:
        return Gradient(total, Extended(*squares))
    residuals = weighted[0] if weights is None else weighted[0] / weights
    products = product([(weighted[0], None)], outputs, Extended(residuals.T), exact=False)
    return Gradient(total, Extended(*squares), products.hi)
