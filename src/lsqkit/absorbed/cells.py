"""The combinations of absorbed levels that occur. The factors' equations need no more of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.batch.keys import KeyIndex, Keys, example_rows
from lsqkit.design.within import Position, combinations
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.levels import level_totals
from lsqkit.numerics.threads import each_in_parallel

# Fewer cells than this cost less to keep than to merge.
_FEW = 1 << 14
_SAMPLED_LEVELS = 63  # a mask, which picks one level in 64


@dataclass(frozen=True)
class Cells:
    """A cell stands for rows with the same dummies. Where few cells are alike, those are left unmerged.

    Each factor has a position for them, and a number of `levels`. `weights` and `copies` are their rows'
    totals, or None if those are all 1.
    """

    positions: Sequence[Position]
    levels: Sequence[int]
    weights: Floats | None
    copies: Floats | None

    def __len__(self) -> int:
        return len(self.positions[0].codes)

    @staticmethod
    def joined(parts: "Sequence[Cells]") -> "Cells":
        """Parts whose codes mean the same. The last knows all the levels."""

        def together(arrays: Sequence[NDArray[Any] | None], default: float) -> Any:
            if all(each is None for each in arrays):
                return None
            pairs = zip(parts, arrays, strict=True)
            return np.concatenate(
                [np.full(len(part), default) if own is None else own for part, own in pairs]
            )

        def position(pieces: Sequence[Position]) -> Position:
            slopes = [
                Extended(together([own.hi for own in slope], 0.0), together([own.lo for own in slope], 0.0))
                for slope in zip(*(at.slopes for at in pieces), strict=True)
            ]
            return Position(np.concatenate([at.codes for at in pieces]), slopes)

        if len(parts) == 1:
            return parts[0]
        by_factor = list(zip(*(part.positions for part in parts), strict=True))
        positions = each_in_parallel(position, by_factor, sum(map(len, parts)))
        weights, copies = [part.weights for part in parts], [part.copies for part in parts]
        return Cells(positions, parts[-1].levels, together(weights, 1.0), together(copies, 1.0))

    def take(self, cells: Indices) -> "Cells":
        positions = [Position(at.codes[cells], [own[cells] for own in at.slopes]) for at in self.positions]
        weights, copies = (None if each is None else each[cells] for each in (self.weights, self.copies))
        return Cells(positions, self.levels, weights, copies)

    def keys(self) -> Keys:
        """Equal for cells that are alike."""
        if any(at.slopes for at in self.positions) or np.prod(self.levels, dtype=float) > 2**62:
            return combinations(self.positions)
        keys = np.zeros(len(self), np.int64)
        for at, levels in zip(self.positions, self.levels, strict=True):
            keys *= levels
            keys += at.codes
        return keys

    def merged(self) -> "Cells":
        """With one cell for each combination."""
        index = KeyIndex()
        codes = index.add(self.keys())
        copies = level_totals(self.copies, codes, len(index))
        weights = copies if self.weights is self.copies else level_totals(self.weights, codes, len(index))
        return replace(self.take(example_rows(codes)), weights=weights, copies=copies)

    def _by_level(self, values: Floats | None) -> list[Floats]:
        def total(k: int) -> Floats:
            return level_totals(values, self.positions[k].codes, self.levels[k])

        return each_in_parallel(total, range(len(self.levels)), 4 * len(self))

    @cached_property
    def level_rows(self) -> list[Floats]:
        return self._by_level(self.copies)

    @property
    def level_weights(self) -> list[Floats]:
        return self.level_rows if self.weights is self.copies else self._by_level(self.weights)

    def singletons(self) -> Mask:
        """The cells of one row that is alone in some level, or comes to be once others are dropped."""
        alone = np.zeros(len(self), bool)
        if any((rows == 1).any() for rows in self.level_rows):
            copies = None if self.copies is None else np.ascontiguousarray(self.copies)
            _kernel.mark_singletons([at.codes for at in self.positions], list(self.levels), copies, alone)
        return alone


def compressed(parts: list[Cells]) -> list[Cells]:
    """Merged into one part if that drops a third of the cells, to judge by some of the largest factor."""
    if sum(map(len, parts)) < _FEW:
        return parts
    largest = int(np.argmax(parts[-1].levels))
    chosen = parts[0].positions[largest].codes[0] & _SAMPLED_LEVELS
    sample = Cells.joined(
        [
            part.take(np.flatnonzero(part.positions[largest].codes & _SAMPLED_LEVELS == chosen))
            for part in parts
        ]
    )
    return [Cells.joined(parts).merged()] if 3 * len(KeyIndex(sample.keys())) <= 2 * len(sample) else parts
