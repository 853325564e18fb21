"""Double-double arrays (Dekker, 1971): each number is hi + lo, good to about 32 digits."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.numerics.threads import in_parallel

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Operand: TypeAlias = "Extended | NDArray[Any] | float"

ROUNDING = 2.0**-53
# The error of a product in extended precision, relative to the sizes of its terms.
PRODUCT_ERROR = 1e-30
# So many numbers stay in the cache between the steps of a calculation.
CACHED_CELLS = 1 << 16
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _SQRT = range(5)


class Extended:
    """An array of at most two dimensions. `hi` is the value rounded to float64; a `lo` of None is 0."""

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None

    def __init__(self, hi: Floats, lo: Floats | None = None) -> None:
        self.hi = hi
        self.lo = lo

    @staticmethod
    def of(values: Operand) -> "Extended":
        """The exact value of any real array, without a copy if it is float64."""
        if isinstance(values, Extended):
            return values
        array = np.asarray(values)
        if array.dtype == np.float64 and array.flags.aligned:
            return Extended(array)
        hi = array.astype(np.float64)
        if array.dtype.kind == "f" and array.itemsize > 8:
            with np.errstate(invalid="ignore"):
                return Extended(hi, (array - hi).astype(np.float64))
        if array.dtype.kind in "iu" and array.size and max(hi.max(), -hi.min()) >= 2.0**53:
            low_bits = array % 2048
            high = Extended((array - low_bits).astype(np.float64))
            return high + Extended(low_bits.astype(np.float64))
        return Extended(hi)

    @staticmethod
    def zeros(*shape: int) -> "Extended":
        return Extended(*np.zeros((2, *shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hi.shape

    @property
    def low(self) -> Floats:
        return np.zeros_like(self.hi) if self.lo is None else self.lo

    @property
    def T(self) -> "Extended":
        return Extended(self.hi.T, None if self.lo is None else self.lo.T)

    def copy(self) -> "Extended":
        return Extended(self.hi.copy(), np.zeros(self.shape) if self.lo is None else self.lo.copy())

    def ldexp(self, exponent: NDArray[Any] | int) -> "Extended":
        return Extended(np.ldexp(self.hi, exponent), np.ldexp(self.low, exponent))

    def sqrt(self) -> "Extended":
        return _elementwise(_SQRT, self, self)

    def sum(self) -> "Extended":
        """Add up the rows of a matrix."""
        return (self.T @ np.ones((len(self), 1)))[:, 0]

    def __len__(self) -> int:
        return len(self.hi)

    def __getitem__(self, index: Any) -> "Extended":
        return Extended(np.asarray(self.hi[index]), None if self.lo is None else np.asarray(self.lo[index]))

    def __setitem__(self, index: Any, value: Operand) -> None:
        value = Extended.of(value)
        if self.lo is None:
            self.lo = self.low
        self.hi[index] = value.hi
        self.lo[index] = 0.0 if value.lo is None else value.lo

    def __neg__(self) -> "Extended":
        return Extended(-self.hi, None if self.lo is None else -self.lo)

    def __add__(self, other: Operand) -> "Extended":
        return _elementwise(_ADD, self, Extended.of(other))

    def __sub__(self, other: Operand) -> "Extended":
        return _elementwise(_SUBTRACT, self, Extended.of(other))

    def __mul__(self, other: Operand) -> "Extended":
        return _elementwise(_MULTIPLY, self, Extended.of(other))

    def __truediv__(self, other: Operand) -> "Extended":
        return _elementwise(_DIVIDE, self, Extended.of(other))

    def __pow__(self, power: int) -> "Extended":
        if power < 0:
            return Extended.of(1.0) / self**-power
        if power <= 1:
            return self if power else Extended(np.ones_like(self.hi))
        half = self ** (power // 2)
        return half * half * self if power % 2 else half * half

    def __matmul__(self, other: Operand) -> "Extended":
        return product([(self.hi, self.lo)], len(self), Extended.of(other))


def product(
    blocks: "_kernel.Blocks",
    rows: int,
    matrix: Extended,
    shift: Floats | None = None,
    exact: bool = True,
    units: Floats | None = None,
) -> Extended:
    """(blocks side by side − shift) @ matrix. Inexact means float64.

    `units` are positive sizes of the blocks' columns. They halve the time for a wide matrix, but an entry
    then errs by about 1e-29 of max(|row| / units) · Σ units |column|, however small its own terms are.
    A column that is multiplied by 0 throughout may have an infinite size.
    """
    out = np.empty((2 if exact else 1, matrix.shape[1], rows))
    multiply = partial(_kernel.multiply, blocks, shift, matrix.hi, matrix.lo, exact, out, units=units)
    in_parallel(multiply, rows * len(matrix) * (matrix.shape[1] + 3))
    return Extended(out[0].T, out[1].T if exact else None)


def _elementwise(operation: int, a: Extended, b: Extended) -> Extended:
    result = np.empty((2, *np.broadcast(a.hi, b.hi).shape))
    _kernel.elementwise(operation, a.hi, a.lo, b.hi, b.lo, result)
    return Extended(result[0, ...], result[1, ...])


def side_by_side(parts: Sequence[Extended]) -> Extended:
    """Join vectors and matrices of equal length into one matrix."""
    if len(parts) == 1:
        return parts[0] if parts[0].hi.ndim == 2 else parts[0][:, None]
    # Stacking the transposes leaves each column contiguous, and hi and lo laid out alike.
    hi = np.ascontiguousarray(np.vstack([part.hi.T for part in parts])).T
    if all(part.lo is None for part in parts):
        return Extended(hi)
    return Extended(hi, np.ascontiguousarray(np.vstack([part.low.T for part in parts])).T)


def stacked(parts: Sequence[Extended]) -> Extended:
    """Join vectors end to end, or matrices one under another."""
    hi = np.concatenate([part.hi for part in parts])
    if all(part.lo is None for part in parts):
        return Extended(hi)
    return Extended(hi, np.concatenate([part.low for part in parts], out=np.empty_like(hi)))


def column_norms(matrix: Floats) -> Floats:
    """The 2-norm of each column, without overflow or underflow in the squares."""
    with np.errstate(over="ignore", under="ignore"):
        # vecdot is quicker if the columns are contiguous, and einsum if the rows are.
        by_column = matrix.flags.f_contiguous
        squares = np.vecdot(matrix.T, matrix.T) if by_column else np.einsum("ij,ij->j", matrix, matrix)
    norms: Floats = np.sqrt(squares)
    extreme = (norms < 1e-140) | (norms == np.inf)
    if extreme.any():
        unit = np.ldexp(0.5, np.frexp(np.abs(matrix[:, extreme]).max(axis=0, initial=0.0))[1])
        norms[extreme] = np.linalg.norm(matrix[:, extreme] / unit, axis=0) * unit
    return norms
