"""Moments that are summed only if they are asked for, where that would cost far more than the fit did."""

from copy import deepcopy
from typing import Any

from lsqkit.linalg.moments import Moments, accumulate
from lsqkit.linalg.rows import Rows

# Moments with this many entries are small enough to save, however few the rows were.
_SMALL = 1 << 22


class LaterMoments:
    """Until then it holds a copy of the rows, which had `stored` values. They never leave this process."""

    def __init__(self, rows: Rows, output_products: bool, stored: int) -> None:
        self._held: Rows | Moments = deepcopy(rows)
        self._output_products = output_products
        self._is_small = (rows.leading + (rows.sparse.width if rows.sparse else 0)) ** 2 <= max(
            _SMALL, stored
        )

    def summed(self) -> Moments:
        """The rows are let go."""
        held = self._held
        self._held = moments = accumulate(held, self._output_products)[0] if isinstance(held, Rows) else held
        return moments

    def portable(self) -> Moments | None:
        """What a saved file or a pickle gets: the moments, unless they dwarf the data."""
        return self.summed() if self._is_small else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self.portable(),)


def _itself(moments: Moments | None) -> Moments | None:
    return moments
