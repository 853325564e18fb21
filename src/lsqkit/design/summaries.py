"""Small mergeable summaries of a column, from which a basis learns its centres and knots."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from lsqkit.numerics.extended import Extended, Floats

Result = TypeVar("Result")
# Summarises one batch of values with their counts. Summaries merge by +.
Summarise: TypeAlias = Callable[[Any, Floats], Any]
# Yields what it wants of each pass over the rows, is sent the merged summary, and returns its result.
Learner: TypeAlias = Generator[Summarise, Any, Result]
# What one input of a basis has learned, as it is saved.
State: TypeAlias = dict[str, list[float]]

_BUCKETS = 1 << 16
_SIGN = np.uint64(1 << 63)


@dataclass(frozen=True)
class Quadrature:
    """A Gauss rule (Golub and Welsch): points origin + nodes, with the moments up to degree 2·size − 1."""

    origin: float
    nodes: Floats
    weights: Floats
    size: int

    @staticmethod
    def of(values: Extended, counts: Floats, size: int) -> "Quadrature":
        origin = float(values.hi @ (counts / counts.sum()))
        return Quadrature(origin, (values - origin).hi, counts, size).compressed()

    def recurrence(self) -> tuple[Floats, Floats]:
        """a and b of the orthonormal polynomials, b[k] p[k+1] = (x − a[k]) p[k] − b[k−1] p[k−1].

        By Lanczos with full reorthogonalisation. It stops early when the distinct values run out.
        """
        unit = np.abs(self.nodes).max() or 1.0
        x = self.nodes / unit
        basis = np.empty((self.size, len(self.nodes)))
        basis[0] = np.sqrt(self.weights / self.weights.sum())
        a, b = [], []
        for k in range(self.size):
            following = x * basis[k]
            a.append(following @ basis[k])
            if k + 1 == self.size:
                break
            # In exact arithmetic the last two vectors would do. The second sweep removes the rounding.
            for earlier in basis[max(k - 1, 0) : k + 1], basis[: k + 1]:
                following -= (earlier @ following) @ earlier
            length = np.linalg.norm(following)
            if length < 1e-13:
                break
            b.append(length)
            basis[k + 1] = following / length
        return np.array(a) * unit, np.array(b) * unit

    def compressed(self) -> "Quadrature":
        if len(self.nodes) <= 64 * self.size:
            return self
        a, b = self.recurrence()
        nodes, vectors = np.linalg.eigh(np.diag(a) + np.diag(b, -1))
        return Quadrature(self.origin, nodes, vectors[0] ** 2 * self.weights.sum(), self.size)

    def __add__(self, other: "Quadrature") -> "Quadrature":
        nodes = np.concatenate([self.nodes, other.nodes + (other.origin - self.origin)])
        return Quadrature(
            self.origin, nodes, np.concatenate([self.weights, other.weights]), self.size
        ).compressed()


@dataclass(frozen=True)
class Histogram:
    """Counts of values by their leading bits. It drops as few bits as keep it within `_BUCKETS`."""

    buckets: NDArray[np.uint64]
    counts: Floats
    dropped_bits: int

    @staticmethod
    def of(
        values: Extended, counts: Floats, bounds: tuple[float, float], within: "Histogram | None" = None
    ) -> "Histogram":
        bits = (values.hi + 0.0).view(np.uint64)
        keys = np.where(bits & _SIGN, ~bits, bits | _SIGN)  # integers in the order of the values
        inside = (values.hi >= bounds[0]) & (values.hi <= bounds[1])
        if within is not None:
            inside &= np.isin(keys >> np.uint64(within.dropped_bits), within.buckets)
        return Histogram._coarsened(keys[inside], counts[inside], 0)

    @staticmethod
    def _coarsened(keys: NDArray[np.uint64], counts: Floats, dropped_bits: int) -> "Histogram":
        order = np.argsort(keys)
        keys, counts = keys[order], counts[order]
        while keys.size:
            starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
            if len(starts) <= _BUCKETS:
                return Histogram(keys[starts], np.add.reduceat(counts, starts), dropped_bits)
            keys = keys >> np.uint64(4)
            dropped_bits = dropped_bits + 4
        return Histogram(keys, counts, dropped_bits)

    def __add__(self, other: "Histogram") -> "Histogram":
        bits = max(self.dropped_bits, other.dropped_bits)
        keys = np.concatenate([part.buckets >> np.uint64(bits - part.dropped_bits) for part in (self, other)])
        return Histogram._coarsened(keys, np.concatenate([self.counts, other.counts]), bits)

    def values(self) -> Floats:
        assert not self.dropped_bits
        return np.where(self.buckets & _SIGN, self.buckets ^ _SIGN, ~self.buckets).view(np.float64)


@dataclass(frozen=True)
class Extent:
    """The least and the greatest value, each with its low part."""

    least: tuple[float, float]
    greatest: tuple[float, float]

    @staticmethod
    def of(values: Extended, counts: Floats) -> "Extent":
        low, high, rest = float(values.hi.min()), float(values.hi.max()), values.lo
        if rest is None:
            return Extent((low, 0.0), (high, 0.0))
        return Extent(
            (low, float(rest[values.hi == low].min())), (high, float(rest[values.hi == high].max()))
        )

    @property
    def low(self) -> float:
        return self.least[0]

    @property
    def high(self) -> float:
        return self.greatest[0]

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(min(self.least, other.least), max(self.greatest, other.greatest))


def quantiles(probabilities: Floats, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Learner[Floats]:
    """R's default quantiles, exactly, of the values within bounds; NaN if there are none.

    Each pass looks only inside the buckets that hold the wanted ranks, so two are usually enough.
    """
    histogram = yield partial(Histogram.of, bounds=bounds)
    if not histogram.counts.size:
        return probabilities * np.nan
    place = (histogram.counts.sum() - 1) * probabilities
    ranks = np.concatenate([np.floor(place), np.ceil(place)])
    while True:
        ends = np.cumsum(histogram.counts)
        found = np.searchsorted(ends, ranks, side="right")
        if not histogram.dropped_bits:
            below, above = np.split(histogram.values()[found], 2)
            return np.asarray(below + (place - np.floor(place)) * (above - below))
        wanted, index = np.unique(found, return_inverse=True)
        narrowed = Histogram(histogram.buckets[wanted], histogram.counts[wanted], histogram.dropped_bits)
        ranks = ranks - ends[found] + np.cumsum(narrowed.counts)[index]
        histogram = yield partial(Histogram.of, bounds=bounds, within=narrowed)
