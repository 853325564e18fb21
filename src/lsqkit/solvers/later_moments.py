"""Moments that are summed only if they are asked for, where that would cost far more than the fit did."""

from dataclasses import dataclass
from typing import Any

from lsqkit.numerics.extended import Extended
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.solvers.updating import moments_of_root, root_of_rows

# Moments with this many entries are small enough to save, however few the rows were.
_SMALL = 1 << 22


@dataclass(frozen=True)
class LaterMoments:
    """It holds a copy of the rows, which never leave this process, or else their `root_of_rows`.

    If `lean`, not even a root leaves.
    """

    held: Rows | Extended
    outputs: int
    output_products: bool
    lean: bool = False

    def summed(self) -> Moments:
        if isinstance(self.held, Rows):
            return accumulate(self.held, self.output_products)[0]
        return moments_of_root(self.held, self.outputs, self.output_products)

    def portable(self) -> Moments | Extended | None:
        """For a saved file or a pickle: the moments or their root, unless both dwarf the data."""
        if not isinstance(rows := self.held, Rows):
            return rows
        width, stored = rows.leading, rows.size * rows.leading
        if rows.sparse is not None:
            width, stored = width + rows.sparse.width, stored + len(rows.sparse.indices)
        if width**2 <= max(_SMALL, stored):
            return self.summed()
        return None if self.lean or rows.size * width > max(_SMALL, 2 * stored) else root_of_rows(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.portable(), self.outputs, self.output_products)


def _restored(
    kept: Moments | Extended | None, outputs: int, output_products: bool
) -> LaterMoments | Moments | None:
    return LaterMoments(kept, outputs, output_products) if isinstance(kept, Extended) else kept
