"""The penalty with the least held-out error, from a grid that is even in log λ.

The errors are usually so smooth that a spline finds the minimum between points. A row of extreme
leverage can make a narrow dip instead, and only then is a finer grid tried, at the cost of a pass.
"""

from collections.abc import Callable, Iterator

import numpy as np

from lsqkit.linalg.extended import Floats

_MOST_ZOOMS, _MOST_WINDOWS, _WINDOW_POINTS = 4, 16, 25
# A fourth difference this small, relative to the error, leaves the spline within about 1e-4 of it.
_SMOOTH = 5e-3


def lowest(ridges: Floats, holdout: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Each output's penalty that minimises `holdout(ridges)[0]`, and the (2, m) errors there."""
    grids, errors = [ridges], holdout(ridges)
    chosen, least = np.full(errors.shape[2], ridges[0]), np.full((2, errors.shape[2]), np.inf)
    for zooms_left in range(_MOST_ZOOMS, -1, -1):
        rough: dict[tuple[float, float], None] = {}
        for output in range(len(chosen)):
            for grid, curve in zip(grids, np.split(errors[:, :, output], len(grids), axis=1), strict=True):
                for ridge, found, window in _minima(grid, curve):
                    if found[0] < least[0, output]:
                        chosen[output], least[:, output] = ridge, found
                    if window:
                        rough[window] = None
        if not (rough and zooms_left):
            break
        grids = [np.geomspace(low, high, _WINDOW_POINTS) for low, high in list(rough)[:_MOST_WINDOWS]]
        errors = holdout(np.concatenate(grids))
    return chosen, np.where(np.isinf(least), np.nan, least)


def _minima(grid: Floats, curve: Floats) -> Iterator[tuple[float, Floats, tuple[float, float] | None]]:
    """Candidates, each with its errors and, if a lower point may hide beside it, the window to search."""
    from scipy.interpolate import CubicSpline

    error = np.nan_to_num(curve[0], nan=np.inf, posinf=np.inf)
    best = int(error.argmin())
    yield grid[best], curve[:, best], None
    for k in map(int, 1 + np.flatnonzero((error[1:-1] < error[:-2]) & (error[1:-1] <= error[2:]))):
        start = min(max(k - 2, 0), len(grid) - 5)
        near, wider = error[start : start + 5], slice(max(k - 4, 0), k + 5)
        if (
            not np.isfinite(curve[:, wider]).all()
            or error[k] - np.diff(error[k - 1 : k + 2], 2)[0] > error[best]
        ):
            continue
        if abs(np.diff(near, 4)[0]) > _SMOOTH * error[k]:
            yield grid[k], curve[:, k], (grid[k - 1], grid[k + 1])
        else:
            spline = CubicSpline(np.log(grid[wider]), curve[:, wider], axis=1)
            between = np.linspace(np.log(grid[k - 1]), np.log(grid[k + 1]), 2001)
            at = between[spline(between)[0].argmin()]
            yield np.exp(at), spline(at), None
