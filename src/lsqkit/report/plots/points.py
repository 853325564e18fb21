"""The few rows that a plot can show: how they are chosen, and how they are drawn."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.report.plots.style import BLUE, INK, LITERAL, shortened

SAMPLED, _LABELLED = 4000, 3
_OUTLYING, _AT_EACH_EDGE = 100, 5
# The bins are even in arcsinh of the value, up to this reach on each side.
_BINS, _REACH = 8192, 16.0


def largest(values: Floats, count: int) -> Indices:
    """The places of the largest values that are not NaN, in no order."""
    known = np.flatnonzero(~np.isnan(values))
    return known if len(known) <= count else known[np.argpartition(values[known], -count)[-count:]]


@dataclass(frozen=True)
class Points:
    """Rows of one output. What a model does not define is NaN.

    row     the row's place in the data, from 0
    lot     a random number: the rows with the greatest are the sample
    inputs  a column for each variable that a panel draws the rows against
    scaled  the weighted residual over σ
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
            yield from self.row[largest(size, _LABELLED)].tolist()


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


def dots(axes: Axes, cloud: Cloud, x: Floats, y: Floats, colour: str = BLUE) -> None:
    """A row that stands for more copies gets a larger dot, and one that is not of the sample gets a ring."""
    copies, crowding, known = cloud.points.copies, max(len(y) / 100, 1.0), ~np.isnan(x)
    area = 20 * crowding**-0.35 * np.clip(copies / np.median(copies), 0.3, 8)
    rows = known & cloud.sampled
    axes.scatter(x[rows], y[rows], area[rows], colour, alpha=0.8 * crowding**-0.25, linewidths=0, zorder=2)
    if (rows := known & ~cloud.sampled).any():
        axes.scatter(x[rows], y[rows], 2 * area[rows], "none", edgecolors=colour, linewidths=0.5, zorder=2)


def name_rows(axes: Axes, cloud: Cloud, x: Floats, y: Floats, size: Floats) -> None:
    """Those of greatest size, less any whose name would be printed over another."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    taken: list[tuple[float, float]] = []
    for k in sorted(largest(size, _LABELLED), key=lambda k: -size[k]):
        across, up = (x[k] - left) / (right - left), (y[k] - bottom) / (top - bottom)
        name = shortened(cloud.names.get(cloud.points.row[k], ""), 24)
        if all(abs(across - a) > 0.04 * len(name) or abs(up - b) > 0.05 for a, b in taken):
            taken.append((across, up))
            shift, side = (-4, "right") if across > 0.9 - 0.02 * len(name) else (4, "left")
            placing: dict[str, Any] = {"textcoords": "offset points", "ha": side, "va": "center"}
            axes.annotate(name, (x[k], y[k]), (shift, 0), fontsize=7.5, color=INK, **placing, **LITERAL)
