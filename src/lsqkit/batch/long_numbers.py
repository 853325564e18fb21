"""Columns with more digits than float64 holds: decimals, and long integers of which some are missing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class LongNumbers(np.ndarray):
    """Each number is the float that is stored, plus its `low` part. NumPy's functions see only the floats."""

    low: NDArray[np.float64]

    def __new__(cls, high: NDArray[np.float64], low: NDArray[np.float64]) -> "LongNumbers":
        column = np.asarray(high).view(cls)
        column.low = low
        return column

    @staticmethod
    def of(numbers: NDArray[Any]) -> "LongNumbers":
        if isinstance(numbers, LongNumbers):
            return numbers
        high = numbers.astype(np.float64)
        if numbers.dtype.kind not in "iu":
            return LongNumbers(high, np.zeros(len(high)))
        # Without its last 11 bits, a 64-bit integer is exactly a float.
        bits = numbers.astype(np.uint64) % np.uint64(2048)
        return LongNumbers(high, (numbers - bits.astype(numbers.dtype)).astype(np.float64) - high + bits)

    def whole(self) -> NDArray[np.int64] | None:
        """As 64-bit integers, if that is what they all are. A missing value becomes 0."""
        high = np.nan_to_num(np.asarray(self))
        fits = (np.abs(high) < 2.0**63) & (np.floor(high) == high) & (np.floor(self.low) == self.low)
        return high.astype(np.int64) + self.low.astype(np.int64) if fits.all() else None

    def __array_finalize__(self, source: Any) -> None:
        self.low = np.broadcast_to(0.0, self.shape)

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return result[()] if return_scalar else np.asarray(result)

    def __getitem__(self, rows: Any) -> Any:
        high = np.asarray(self)[rows]
        return LongNumbers(high, self.low[rows]) if np.ndim(high) == 1 else high

    def __reduce__(self) -> tuple[Any, ...]:
        return LongNumbers, (np.asarray(self), self.low)


def is_long(numbers: NDArray[Any]) -> bool:
    """Whether float64 alone would lose digits."""
    if numbers.dtype.kind in "iu":
        return max(int(numbers.max(initial=0)), -int(numbers.min(initial=0))) > 2**53
    return isinstance(numbers, LongNumbers)
