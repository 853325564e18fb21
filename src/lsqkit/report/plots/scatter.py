"""Rows as dots, with their trend and the names of those that stand out."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lsqkit.numerics.extended import Floats
from lsqkit.report.plots.points import LABELLED, Cloud, largest
from lsqkit.report.plots.style import BLUE, INK, LITERAL, RED, shortened

_FEWEST_FOR_TREND = 20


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
    for k in sorted(largest(size, LABELLED), key=lambda k: -size[k]):
        across, up = (x[k] - left) / (right - left), (y[k] - bottom) / (top - bottom)
        name = shortened(cloud.names.get(cloud.points.row[k], ""), 24)
        if all(abs(across - a) > 0.04 * len(name) or abs(up - b) > 0.05 for a, b in taken):
            taken.append((across, up))
            shift, side = (-4, "right") if across > 0.9 - 0.02 * len(name) else (4, "left")
            placing: dict[str, Any] = {"textcoords": "offset points", "ha": side, "va": "center"}
            axes.annotate(name, (x[k], y[k]), (shift, 0), fontsize=7.5, color=INK, **placing, **LITERAL)


def trend(axes: Axes, cloud: Cloud, x: Floats, y: Floats) -> None:
    """Local lines with tricube weights over the nearest two thirds of the sample, as in lowess."""
    usable = cloud.sampled & ~np.isnan(y)
    x, y, copies = x[usable], y[usable], cloud.points.copies[usable]
    if len(x) < _FEWEST_FOR_TREND or not np.ptp(x):
        return
    grid = np.unique(np.quantile(x, np.linspace(0.01, 0.99, 50), method="nearest"))
    gap = (x - grid[:, None]) / np.ptp(x)
    gap /= np.maximum(np.quantile(np.abs(gap), 2 / 3, axis=1, keepdims=True), 1e-9)
    weights = copies * np.maximum(1 - np.abs(gap) ** 3, 0) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * gap).sum(axis=1)
    gap -= centre[:, None]
    slope = (weights * gap) @ y / np.maximum((weights * gap**2).sum(axis=1), 1e-9)
    axes.plot(grid, weights @ y - slope * centre, color=RED, linewidth=1.4, zorder=3)
