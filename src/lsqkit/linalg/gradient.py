"""What given coefficients leave of the normal equations, measured on the rows in extended precision."""

from dataclasses import dataclass

import numpy as np

from lsqkit import _kernel
from lsqkit.linalg.extended import Extended
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.working_columns import Projection

# The error of a residual or of a sum, relative to the sizes of its terms.
GRADIENT_ERROR = 1e-30
# The kernel keeps 128 bytes for each column and output, which should stay in the cache.
_OUTPUTS_AT_ONCE = 8


@dataclass(frozen=True)
class Gradient:
    """For residuals r: `cross` is Z'Wr, with a row for each column of `Rows`, and `squares` is Σwr²."""

    cross: Extended
    squares: Extended

    def __add__(self, other: "Gradient") -> "Gradient":
        return Gradient(self.cross + other.cross, self.squares + other.squares)


def gradient(predict: Projection, rows: Rows) -> Gradient:
    """Of the residuals y − predict(rows), reading the dense columns once. Nothing guards against overflow."""
    leading, targets = rows.leading, rows.observed
    outputs = targets.shape[1]
    if rows.sparse is not None:
        targets = targets.copy()
        rows.sparse.add_product(targets, -predict.matrix[leading:])

    cross, squares = np.zeros((2, len(predict.matrix), outputs)), np.zeros((2, outputs))
    weighted = np.empty((2, outputs, rows.size))
    weights = None if rows.weights is None else np.ascontiguousarray(rows.weights)
    for first in range(0, outputs, _OUTPUTS_AT_ONCE):
        some = slice(first, first + _OUTPUTS_AT_ONCE)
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
    return Gradient(total, Extended(*squares))
