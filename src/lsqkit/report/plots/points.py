"""Rows as the plots need them, and the few of them that a plot can show."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit.numerics.extended import Floats, Indices, Mask

SAMPLED, LABELLED = 4000, 3
_OUTLYING, _AT_EACH_EDGE = 100, 5
_BINS, _REACH = 8192, 16.0


def largest(values: Floats, count: int) -> Indices:
    """The places of the largest values that are not NaN, in no order."""
    known = np.flatnonzero(~np.isnan(values))
    return known if len(known) <= count else known[np.argpartition(values[known], -count)[-count:]]


@dataclass(frozen=True)
class Points:
    """Rows of one output. `row` counts from 0 in the data, and those of greatest `lot` are the sample.

    `scaled` is the weighted residual over σ. `inputs` has a column for each variable that a panel draws them
    against. What a model does not define is NaN.
    """

    row: Indices
    lot: Floats
    inputs: Floats
    time: NDArray[Any]
    precision: Floats
    copies: Floats
    fitted: Floats
    residual: Floats
    scaled: Floats
    leverage: Floats

    def __add__(self, other: "Points") -> "Points":
        return Points(*(np.append(getattr(self, f.name), getattr(other, f.name), 0) for f in fields(self)))

    @property
    def weighted(self) -> Floats:
        return self.residual * np.sqrt(self.precision)

    @cached_property
    def standard(self) -> Floats:
        """√w e / (σ √(1 − h)), without the last factor where the leverage h is unknown."""
        remainder = 1 - np.nan_to_num(self.leverage)
        return np.asarray(self.scaled / np.sqrt(np.where(remainder > 1e-13, remainder, np.nan)))

    @property
    def influence(self) -> Floats:
        """Cook's distance times the rank."""
        with np.errstate(all="ignore"):
            return self.standard**2 * self.leverage / (1 - self.leverage)

    def thinned(self) -> "Points":
        """Every rule keeps the largest of something, so the batches' sizes do not affect the outcome."""
        chosen = [largest(self.lot, SAMPLED)]
        chosen += [largest(size, _OUTLYING) for size in (np.abs(self.standard), self.influence)]
        edges = (
            np.abs(self.weighted),
            self.leverage,
            self.fitted,
            -self.fitted,
            *self.inputs.T,
            *-self.inputs.T,
        )
        rows = np.unique(np.concatenate([*chosen, *(largest(edge, _AT_EACH_EDGE) for edge in edges)]))
        return Points(*(getattr(self, f.name)[rows] for f in fields(self)))

    def notable(self) -> Iterator[int]:
        """The rows that some plot labels."""
        for size in np.abs(self.weighted), np.abs(self.standard), self.influence:
            yield from self.row[largest(size, LABELLED)].tolist()


@dataclass(frozen=True)
class Ranks:
    """Exact order statistics in bounded memory: a histogram that keeps each bin's least and greatest value.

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


@dataclass
class Cloud:
    """`points` are the rows to draw, out of `rows` that stand for `copies`.

    `time` names what orders the rows, if anything. `names` label the notable rows, as `naming` explains.
    """

    points: Points
    ranks: Ranks
    rows: int
    copies: int
    time: str | None
    inputs: list[Hashable]
    were_fitted: bool = True
    durbin_watson: float = np.nan
    names: dict[int, str] = field(default_factory=dict)
    naming: str = ""

    def add(self, other: "Cloud") -> None:
        self.points = (self.points + other.points).thinned()
        self.ranks += other.ranks
        self.rows += other.rows
        self.copies += other.copies

    def along(self, variable: Hashable) -> Floats:
        """The points' values of one of the `inputs`."""
        return self.points.inputs[:, self.inputs.index(variable)]

    @property
    def sampled(self) -> Mask:
        """The other points are there for being extreme."""
        lot = self.points.lot
        return np.asarray(lot >= lot[largest(lot, SAMPLED)].min())
