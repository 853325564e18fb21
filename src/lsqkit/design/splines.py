"""B-splines and natural cubic splines, column for column as R's `bs` and `ns`."""

from typing import TYPE_CHECKING

import numpy as np

from lsqkit.design.summaries import Extent, Learner, quantiles
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Floats

if TYPE_CHECKING:
    from scipy.interpolate import BSpline


def learn_knots(
    label: str, count: int, given: list[float] | None, boundary: list[float] | None
) -> Learner[dict[str, list[float]]]:
    """Interior knots at even quantiles unless given, and boundary knots at the data's ends unless given."""
    knots = np.array(given or [], float)
    if count and given is None:
        bounds = (boundary[0], boundary[1]) if boundary else (-np.inf, np.inf)
        found = yield from quantiles(np.arange(count + 2) / (count + 1), bounds)
        knots = found[1:-1]
        boundary = boundary or [float(found[0]), float(found[-1])]
        inner = knots[(knots > boundary[0]) & (knots < boundary[1])]
        # Tied values can put a quantile on the boundary, where it would give a column of zeros.
        nearest = (inner[0], inner[-1]) if inner.size else boundary[::-1]
        for end, neighbour in zip(boundary, nearest, strict=True):
            knots[knots == end] += (neighbour - end) / 8
    elif boundary is None:
        extent = yield Extent.of
        boundary = [extent.low, extent.high]
    if not boundary[0] < boundary[1] or np.isnan(knots).any():
        raise DataError(f"{label} needs at least 2 distinct values within its boundary.")
    if ((knots <= boundary[0]) | (knots >= boundary[1])).any():
        raise DataError(f"The knots of {label} must lie between {boundary[0]:g} and {boundary[1]:g}.")
    return {"knots": knots.tolist(), "boundary": boundary}


def _all_splines(degree: int, intercept: bool, state: dict[str, list[float]]) -> "BSpline":
    from scipy.interpolate import BSpline

    low, high = state["boundary"]
    knots = np.array([low] * (degree + 1) + state["knots"] + [high] * (degree + 1))
    return BSpline(knots, np.eye(len(knots) - degree - 1)[:, 0 if intercept else 1 :], degree)


def b_splines(degree: int, intercept: bool, x: Floats, state: dict[str, list[float]], slopes: bool) -> Floats:
    """Beyond the boundary, the end pieces carry on."""
    return np.asarray(_all_splines(degree, intercept, state)(x, int(slopes)))


def natural(intercept: bool, x: Floats, state: dict[str, list[float]], slopes: bool) -> Floats:
    """The cubic splines with no curvature at the boundary, straight beyond it."""
    splines = _all_splines(3, intercept, state)
    boundary = state["boundary"]
    inside = np.clip(x, boundary[0], boundary[1])
    if slopes:
        values = splines(inside, 1)
    else:
        values = splines(inside) + (x - inside)[:, None] * splines(boundary, 1)[(x > inside).astype(int)]
    # Adding 0 turns -0 into 0, so that each reflection takes the sign that R's does.
    rotation = np.linalg.qr(splines(boundary, 2).T + 0.0, mode="complete").Q
    return np.asarray(np.einsum("ij,jk->ik", values, rotation[:, 2:]))
