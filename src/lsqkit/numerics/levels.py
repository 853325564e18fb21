"""Sums over the rows that share a level, and each level's own orthogonal basis for its slopes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from lsqkit import _kernel
from lsqkit.batch.keys import Codes, example_rows
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask

# A slope's variable may be off by this share of its size, from the steps that made it.
_DATA_ROUNDING = 64 * ROUNDING


def level_sums(blocks: Sequence[Floats], codes: Codes, count: int, weights: Floats | None = None) -> Floats:
    """(count, columns): the weighted sums of vectors and matrices over the rows that have each code."""
    sums = np.zeros((count, sum(block.shape[1] if block.ndim == 2 else 1 for block in blocks)))
    weights = None if weights is None else np.ascontiguousarray(weights)
    _kernel.add_by_code([(block, None) for block in blocks], codes, weights, sums)
    return sums


def level_totals(values: Floats | None, codes: Codes, count: int) -> Floats:
    """(count,). Values of None are all 1."""
    return level_sums([np.ones(1)], codes, count, values)[:, 0]


def by_size(codes: Codes | Indices) -> list[Indices]:
    """The rows that have each code, as one (codes, size) array for each size."""
    starts, order = _kernel.group_by_code(codes.astype(np.int32, copy=False), int(codes.max(initial=0)) + 1)
    sizes = np.diff(starts)
    places = (starts[:-1][sizes == size, None] + np.arange(size) for size in np.unique(sizes[sizes > 0]))
    return [order.take(each) if len(order) else each for each in places]


def _is_whole(values: Extended) -> bool:
    """Whole numbers are taken to be exact, unless they are too large for float64 and have no low parts."""
    if (values.hi[:100] % 1).any() or (values.hi % 1).any():
        return False
    if values.lo is not None:
        return not (values.lo % 1).any()
    return bool(np.abs(values.hi).max(initial=0) < 2.0**53)


@dataclass(frozen=True)
class LevelBasis:
    """For each of L levels, a constant and k slopes that are orthogonal over the level's rows.

    Each slope has an offset u: its variable less the level's anchor. A slope that is a power of another has
    that power of the other's offset, and `powers` holds the other's place and the power. Orthogonal slope d
    is mix[level, d] @ [1, u]. `inverse` (L, 1 + k) holds 1 / the squared norms, and 0 for a slope that the
    level's rows do not determine.
    """

    anchors: Floats
    mix: Floats
    inverse: Floats
    powers: Sequence[tuple[int, int]]

    @staticmethod
    def of(
        codes: Codes,
        slopes: Sequence[Extended],
        weights: Floats | None,
        totals: Floats,
        powers: Sequence[tuple[int, int]],
    ) -> "LevelBasis":
        """By Gram-Schmidt, twice over (Parlett, 1980). `totals` are the levels' weights, none of them 0."""
        count, k = len(totals), len(slopes)
        basis = LevelBasis(
            np.zeros((count, k)), np.zeros((count, k, k + 1)), np.zeros((count, k + 1)), powers
        )
        basis.inverse[:, 0] = 1 / totals
        if not slopes:
            return basis

        def total(values: Floats) -> Floats:
            return level_sums([values], codes, count, weights)[:, 0]

        # Which slopes a level has is judged without the weights, as heavy rows would hide the others.
        even = None
        if weights is not None:
            even = LevelBasis.of(codes, slopes, None, level_totals(None, codes, count), powers)
        examples = example_rows(codes)
        basis.anchors[:] = np.column_stack([slopes[base].hi[examples] for base, _ in powers])
        # The level's mean, since a saved anchor must not be a row's own value.
        basis.anchors[:] += np.column_stack(
            [total(slopes[base].hi - basis.anchors[codes, d]) / totals for d, (base, _) in enumerate(powers)]
        )
        offsets = [offset.hi for offset in basis.offsets(codes, slopes)]
        # Rounding in arithmetic is relative to the offsets' sizes, and rounding in the data to the values'.
        sizes, stored = np.sqrt(np.column_stack([total(own**2) for own in offsets])), np.zeros((count, k))
        for d, (base, power) in enumerate(powers):
            if not _is_whole(slopes[base]):
                lower_norms = np.sqrt(total(offsets[base] ** (2 * power - 2)))
                stored[:, d] = power * np.abs(basis.anchors[:, d]) * lower_norms

        found: list[Floats] = []
        for d, offset in enumerate(offsets):
            own, mix = offset.copy(), basis.mix[:, d]
            mix[:, d + 1] = 1.0
            for _ in range(2):
                mean = total(own) / totals
                mix[:, 0] -= mean
                own -= mean.take(codes)
                for e, other in enumerate(found):
                    share = total(own * other) * basis.inverse[:, e + 1]
                    mix -= share[:, None] * basis.mix[:, e]
                    own -= share.take(codes) * other
            found.append(own)
            # A slope with low parts was computed exactly, so it follows any rounding in the other slopes.
            is_derived = slopes[d].lo is not None and slopes[d].low.any()
            terms = np.abs(mix[:, 1:]) * (sizes if is_derived else sizes + stored)
            noise, square = _DATA_ROUNDING * terms.sum(axis=1), total(own**2)
            if even:
                determined = even.inverse[:, d + 1] > 0
            else:
                determined = (square > noise**2) & (sizes[:, d] > _DATA_ROUNDING * stored[:, d])
            basis.inverse[determined, d + 1] = 1 / square[determined]
        return basis

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.inverse))

    def offsets(self, codes: Codes, slopes: Sequence[Extended]) -> list[Extended]:
        """u, in extended precision."""
        return [(slopes[base] - self.anchors[:, base].take(codes)) ** power for base, power in self.powers]

    def at(self, codes: Codes, slopes: Sequence[Extended]) -> list[Floats]:
        """The orthogonal slopes in each row."""
        offsets = [offset.hi for offset in self.offsets(codes, slopes)]
        slopes_at = [self.mix[:, d, 0].take(codes) + own for d, own in enumerate(offsets)]
        for earlier, d in combinations(range(len(offsets)), 2):
            slopes_at[d] += self.mix[codes, d, earlier + 1] * offsets[earlier]
        return slopes_at

    def cancellation(self, codes: Codes, slopes: Sequence[Extended], weights: Floats | None) -> float:
        """The most by which a slope is smaller than the terms that make it up, and so less exact."""
        if len(slopes) < (2 if weights is None else 1):
            return 1.0
        squares = [offset.hi**2 for offset in self.offsets(codes, slopes)]
        sizes = level_sums(squares, codes, len(self.inverse), weights)
        terms = np.einsum("lde,le->ld", self.mix[:, :, 1:] ** 2, sizes)
        return float(np.sqrt((terms * self.inverse[:, 1:]).max(initial=1.0)))

    def undetermined(self, codes: Codes, slopes: Sequence[Extended]) -> Mask:
        """The rows that need a slope which their level does not have."""
        needs, offsets = np.zeros(len(codes), bool), [np.abs(own.hi) for own in self.offsets(codes, slopes)]
        stored = [offsets[d] + np.abs(own.hi) * (not _is_whole(own)) for d, own in enumerate(slopes)]
        sizes = [stored[base] * offsets[base] ** (power - 1) for base, power in self.powers]
        for d, values in enumerate(self.at(codes, slopes)):
            size = sum(np.abs(self.mix[codes, d, e + 1]) * sizes[e] for e in range(d + 1))
            needs |= (self.inverse[codes, d + 1] == 0) & (np.abs(values) > 1e3 * _DATA_ROUNDING * size)
        return needs

    def along_offsets(self, effects: Floats) -> list[Extended]:
        """From (L, 1 + k, columns) along this basis, the effects of 1 and of each of u."""
        if not self.anchors.shape[1]:
            return [Extended(effects[:, 0])]
        tables = np.einsum("lde,ldc->elc", self.mix, effects[:, 1:], order="C")
        tables[0] += effects[:, 0]
        return list(map(Extended, tables))

    def along_variables(self, tables: Sequence[Extended]) -> list[Extended]:
        """From the effects of 1 and of each of u, those of 1 and of each slope's own variable."""
        found = list(tables)
        for table, (base, power) in zip(tables[1:], self.powers, strict=True):
            for lower in range(power):
                place = 1 + list(self.powers).index((base, lower)) if lower else 0
                anchors = Extended(-self.anchors[:, base, None]) ** (power - lower)
                found[place] = found[place] + table * anchors * math.comb(power, lower)
        return found
