"""Where a curve meets given heights: a grid brackets every root, and SciPy narrows them all at once."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from scipy.optimize.elementwise import find_root

from lsqkit.numerics.extended import Floats, Indices
from lsqkit.predict.curve import Curve

# Distances beyond the data, in units of its range.
_OUTSIDE = np.geomspace(1e-4, 1e6, 201)
_MOST_TURNS = 100


def search_grid(curve: Curve) -> Floats:
    """Points where the curve is defined, so close that it only rises or falls from one to the next."""
    low, high = curve.extent
    beyond = (high - low) * _OUTSIDE
    parts = [low - beyond, np.linspace(low, high, 1025), high + beyond]
    if low > 0:
        parts.append(np.geomspace(low * 1e-12, high, 400))  # For curves in log(x) or 1/x.
    grid = np.unique(np.concatenate(parts))
    heights = curve(grid)
    grid, slopes = grid[np.isfinite(heights)], np.sign(np.diff(heights[np.isfinite(heights)]))
    turns = np.flatnonzero(slopes[:-1] * slopes[1:] < 0)
    nearest = turns[np.argsort(np.abs(grid[turns] - (low + high) / 2))[:_MOST_TURNS]]
    return np.unique(np.concatenate([grid, *(np.linspace(grid[k], grid[k + 2], 201) for k in nearest)]))


def root(function: Callable[..., Floats], start: Floats, end: Floats, *arguments: Floats) -> Floats:
    """Of function(x, *arguments), between each start and end. NaN where its sign does not change."""
    if not len(start):
        return start
    tolerances = {"xatol": 1e-20 * np.abs(end - start).min()}
    bracket = np.minimum(start, end), np.maximum(start, end)
    found = find_root(function, bracket, args=arguments, tolerances=tolerances)
    return np.where(found.success, found.x, np.nan)


def crossings(curve: Curve, grid: Floats, y: Floats) -> tuple[Indices, Floats]:
    """Every x in the grid's range where the curve is one of the y, and the place of that y."""
    heights = curve(grid)
    brackets = list(_brackets(heights, y)) or [(np.empty(0, np.intp),) * 2]
    which, left = (np.concatenate(part) for part in zip(*brackets, strict=True))
    x = root(lambda x, y: curve(x) - y, grid[left], grid[left + 1], y[which])
    # Across a pole, as of 1/x, the sign changes but there is no root.
    real = np.abs(curve(x) - y[which]) <= np.abs(heights[left + 1] - heights[left])
    return which[real], x[real]


def _brackets(heights: Floats, y: Floats) -> Iterator[tuple[Indices, Indices]]:
    """For each stretch that only rises or falls: the y that it passes, and the grid point before each."""
    slopes = np.sign(np.diff(heights))
    for start, stop in pairwise([0, *(np.flatnonzero(slopes[1:] != slopes[:-1]) + 1), len(slopes)]):
        if stop > start and slopes[start]:
            rising, sought = heights[start : stop + 1] * slopes[start], y * slopes[start]
            which = np.flatnonzero((sought >= rising[0]) & (sought <= rising[-1]))
            yield which, start + np.searchsorted(rising[1:], sought[which])
