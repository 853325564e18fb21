"""Exact order statistics of a stream, in bounded memory."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from lsqkit.numerics.extended import Floats

_BINS, _REACH = 8192, 16.0


@dataclass(frozen=True)
class Ranks:
    """A histogram that also keeps each bin's least and greatest value, whose ranks are then exact.

    The bins are far narrower than a marker, and in the tails each row has one to itself.
    """

    counts: Floats
    least: Floats
    greatest: Floats

    @staticmethod
    def of(values: Floats, copies: Floats, spread: float) -> "Ranks":
        """`spread` is the values' typical size. NaN is left out."""
        known = ~np.isnan(values)
        values, copies = values[known], copies[known]
        position = (np.arcsinh(values / spread) / _REACH + 1) * (_BINS / 2)
        bins = np.clip(position, 0, _BINS - 1).astype(np.intp)
        least, greatest = np.full(_BINS, np.inf), np.full(_BINS, -np.inf)
        np.minimum.at(least, bins, values)
        np.maximum.at(greatest, bins, values)
        return Ranks(np.bincount(bins, copies, _BINS).astype(float), least, greatest)

    def __add__(self, other: "Ranks") -> "Ranks":
        least, greatest = np.minimum(self.least, other.least), np.maximum(self.greatest, other.greatest)
        return Ranks(self.counts + other.counts, least, greatest)

    def known(self) -> tuple[Floats, Floats]:
        """Ranks from 1, the last being the number of values, and the value at each."""
        filled = self.counts > 0
        last = np.cumsum(self.counts)[filled]
        ranks, first = np.unique(np.append(last - self.counts[filled] + 1, last), return_index=True)
        return ranks, np.append(self.least[filled], self.greatest[filled])[first]


def normal_scores(ranks: Floats) -> Floats:
    """With the plotting positions of R's `ppoints`."""
    n = ranks[-1]
    shift = 3 / 8 if n <= 10 else 1 / 2
    return np.asarray(ndtri((ranks - shift) / (n + 1 - 2 * shift)))
