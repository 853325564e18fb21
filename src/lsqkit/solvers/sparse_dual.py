"""Sparse ridge equations solved through their dual, which for few rows takes fewer and cheaper iterations."""

from collections.abc import Callable

import numpy as np

from lsqkit.numerics.extended import Floats
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.summary import summary_of
from lsqkit.numerics.threads import Share, in_parallel, part_of

_MOST_ITERATIONS = 2000


def iterate(
    product: Callable[[Floats], Floats],
    inverse: Floats,
    solution: Floats,
    residual: Floats,
    done: Callable[[float], bool],
    most_iterations: int,
) -> bool:
    """Conjugate gradients in place, until `done` with Σ inverse residual². False if that never comes."""
    from scipy.linalg.blas import daxpy

    direction, spare = residual * inverse, np.empty_like(residual)
    squares = residual @ direction
    for _ in range(most_iterations):
        if done(float(squares)):
            return True
        image = product(direction)
        length = squares / (direction @ image)
        daxpy(direction, solution, a=length)
        daxpy(image, residual, a=-length)
        before, squares = squares, residual @ np.multiply(residual, inverse, out=spare)
        direction, spare = daxpy(direction, spare, a=squares / before), direction
    return False


class SparseDual:
    """(Z'Z + D⁻¹)⁻¹ as D − D Z'(I + Z D Z')⁻¹ Z D, where Z is weighted and perhaps centred."""

    def __init__(self, sparse: Sparse, weights: Floats, ridges: Floats, centred: bool) -> None:
        # The processor foresees where a column ends if its neighbours are as long. Runs keep the shares even.
        lengths, runs = sparse.column_lengths(), np.arange(sparse.width) * 256 // sparse.width
        self._order = np.argsort((256 * runs + lengths.clip(max=255)).astype(np.uint16), kind="stable")
        self._columns, self._freedom = sparse.transposed(lengths, self._order), 1 / ridges[self._order]
        assert self._columns.values is not None
        if (weights != 1).any():
            self._columns.values.hi *= np.sqrt(weights)[self._columns.indices]
        self._constant = np.sqrt(weights / weights.sum()) * centred
        diagonal = 1 + summary_of(Rows(sparse.width, (), self._columns, precision=self._freedom))[1, 1:]
        self._typical = diagonal.mean()
        self._inverse = self._typical / diagonal

    def solve(self, cross: Floats, goal: float) -> Floats:
        """Coefficients that leave about `goal` of the scaled gradient's squares, or as near as it came."""
        cross, dual = cross[self._order], np.zeros_like(self._inverse)
        residual = self._product(dual, cross.copy())
        iterate(self._product, self._inverse, dual, residual, lambda left: left <= goal, _MOST_ITERATIONS)
        self._product(-dual, cross)
        coef = np.empty_like(cross)
        coef[self._order] = cross
        return coef

    def _product(self, dual: Floats, cross: Floats | None = None) -> Floats:
        """dual + Z coef, for the coef D (cross + Z' dual), which takes the place of `cross`."""
        from scipy.linalg.blas import daxpy

        def of(share: Share) -> Floats:
            at = part_of(len(self._freedom), share)
            total = np.zeros_like(dual) if share[0] else centred.copy()
            fitted = None if cross is None else cross[at]
            self._columns.run(at).add_normal_product(total, centred, self._freedom[at], fitted=fitted)
            return total

        along = self._constant @ dual
        centred = daxpy(self._constant, dual.copy(), a=-along)
        total, *others = in_parallel(of, len(self._columns.indices))
        for other in others:
            total += other
        # Centring would leave the constant an eigenvalue of 0, along which rounding errors would grow.
        return np.asarray(daxpy(self._constant, total, a=self._typical * along - self._constant @ total))
