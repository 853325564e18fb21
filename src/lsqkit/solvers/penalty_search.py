"""The penalty with the least held-out error, from a grid that is even in log λ.

The errors are usually so smooth that a polynomial finds the minimum between points. A row of extreme
leverage can make a narrow dip instead, and only then is a finer grid tried, at the cost of a pass.
"""

import numpy as np
from numpy.polynomial import polynomial

from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.solvers.ridge import Holdout

_MOST_ZOOMS, _ZOOMED_POINTS = 4, 25
_WINDOW = np.arange(-3, 4)
# A fourth difference this small, relative to the error, leaves the polynomial within about 1e-4 of it.
_SMOOTH = 5e-3


def _errors_at(grids: Floats, outputs: Indices, holdout: Holdout) -> Floats:
    """For a column of penalties for each of the outputs, which may repeat."""
    ridges, rows = np.unique(grids, return_inverse=True)
    distinct, columns = np.unique(outputs, return_inverse=True)
    return np.asarray(holdout(ridges, distinct)[rows, columns])


def lowest(ridges: Floats, errors: Floats, holdout: Holdout) -> tuple[Floats, Floats]:
    """Each output's best penalty and the error there, given its `errors` on the grid."""
    owners, found = np.arange(errors.shape[1]), []
    grids = np.broadcast_to(ridges[:, None], errors.shape)
    for zooms_left in range(_MOST_ZOOMS, -1, -1):
        errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
        best = errors.argmin(axis=0), np.arange(len(owners))
        found.append((grids[best], errors[best], owners))

        points, curves, starts, windows = _promising(errors)
        smooth = np.abs(np.diff(windows[1:-1], 4, axis=0)[0]) <= _SMOOTH * errors[points, curves]
        offsets, least = _between_points(windows[:, smooth], (points - starts)[smooth])
        low, middle, high = (grids[points + side, curves] for side in (-1, 0, 1))
        found.append((middle[smooth] * (high / middle)[smooth] ** offsets, least, owners[curves[smooth]]))
        if smooth.all() or not zooms_left:
            break
        grids, owners = np.geomspace(low[~smooth], high[~smooth], _ZOOMED_POINTS), owners[curves[~smooth]]
        errors = _errors_at(grids, owners, holdout)

    chosen, least, owners = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((least, owners))
    firsts = order[np.unique(owners[order], return_index=True)[1]]
    return chosen[firsts], np.where(np.isinf(least), np.nan, least)[firsts]


def _dips(errors: Floats) -> Mask:
    padded = np.pad(errors, ((1, 1), (0, 0)), constant_values=np.inf)
    return (errors < padded[:-2]) & (errors <= padded[2:])


def _promising(errors: Floats) -> tuple[Indices, Indices, Indices, Floats]:
    """The inner dips that may hide a new least: point, curve, and the middle and errors of a window."""
    points, curves = _dips(errors)[1:-1].nonzero()
    points += 1
    middles = np.clip(points, _WINDOW[-1], len(errors) - 1 - _WINDOW[-1])
    windows = errors[middles + _WINDOW[:, None], curves]
    bottom = 3 * errors[points, curves] - errors[points - 1, curves] - errors[points + 1, curves]
    kept = np.isfinite(windows).all(axis=0) & (bottom <= errors.min(axis=0)[curves])
    return points[kept], curves[kept], middles[kept], windows[:, kept]


def _between_points(windows: Floats, dips: Indices) -> tuple[Floats, Floats]:
    """How many steps from its dip each window's polynomial is least, and its value there."""
    offsets = np.linspace(-1, 1, 401)
    coefficients = np.linalg.solve(polynomial.polyvander(_WINDOW, len(_WINDOW) - 1), windows)
    values = polynomial.polyval(dips + offsets[:, None], coefficients, tensor=False)
    return offsets[values.argmin(axis=0)], values.min(axis=0)
