"""Read a curve backwards: the x that gives y, and the x whose prediction intervals hold y."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import DataError, OptionError, listing, warn
from lsqkit.inference.tables import table
from lsqkit.inputs import arrays
from lsqkit.linalg.extended import Floats
from lsqkit.model import Model, Unbiased
from lsqkit.predict import prediction
from lsqkit.predict.new_data import INTERVALS, new_rows

_INSIDE_POINTS = 4097
# Beyond the data, in units of its range.
_OUTSIDE = np.geomspace(1e-4, 1e6, 1000)


def invert(model: Model, y: Any, level: float, options: Mapping[str, Any]) -> pl.DataFrame:
    design, extent = model.encoder.design, model.row_counts.extent
    Unbiased.of(model, "invert()")
    if prediction.sole_variable(model) is None or model.encoder.levels or len(model.outputs) != 1:
        raise OptionError("invert() needs a model of one output on one numeric variable.")
    readings = np.atleast_1d(arrays.numbers("y", y)).astype(np.float64)
    if readings.ndim != 1 or not np.isfinite(readings).all():
        raise DataError("y must be a finite number, or a list of them.")
    given = {name: arrays.numbers(f"{name}=", value) for name, value in options.items() if value is not None}
    for name, value in given.items():
        if value.size not in (1, len(readings)):
            raise OptionError(f"{name}= must be one number, or one for each y.")

    assert extent is not None
    (low,), (high,) = extent
    reach = (high - low) * _OUTSIDE
    grid = np.concatenate([low - reach[::-1], np.linspace(low, high, _INSIDE_POINTS), high + reach])
    found = np.empty((len(readings), 3))
    for k, reading in enumerate(readings):
        own = {name: float(np.broadcast_to(value, readings.shape)[k]) for name, value in given.items()}
        found[k] = _solve(_curve(model, level, own), reading, grid, (low, high))
    if ((found[:, 0] < low) | (found[:, 0] > high)).any():
        warn(f"Extrapolating outside the fitted range of {design.measured[0]}.")
    return table({"y": readings, "x": found[:, 0], "conf_low": found[:, 1], "conf_high": found[:, 2]})


def _curve(model: Model, level: float, options: Mapping[str, float]) -> Callable[[Floats], Floats]:
    """From x to the fit and the half-width of its prediction interval."""
    design = model.encoder.design
    probe = (
        {name: np.zeros(1) for name in design.measured}
        if isinstance(design, FormulaDesign)
        else np.zeros((1, 1))
    )
    weighting = new_rows(model.encoder, probe, None, options, INTERVALS).encoder.weighting

    def curve(x: Floats) -> Floats:
        found = prediction.curve(model, weighting, level, x)
        return np.hstack([found["fit"], found["pred_high"] - found["fit"]]).T

    return curve


def _solve(
    curve: Callable[[Floats], Floats], y: float, grid: Floats, fitted: tuple[float, float]
) -> tuple[float, ...]:
    grid = _with_turning_points(curve, grid, fitted)
    fit, margin = curve(grid)
    brackets = np.flatnonzero(np.sign(fit[:-1] - y) * np.sign(fit[1:] - y) < 0)
    roots = [*grid[fit == y], *(_bisect(lambda x: curve(x)[0] - y, *grid[k : k + 2]) for k in brackets)]
    span = fitted[1] - fitted[0]
    inside = [x for x in roots if fitted[0] <= x <= fitted[1]]
    roots = sorted(inside or [x for x in roots if fitted[0] - span <= x <= fitted[1] + span] or roots)
    if not roots:
        raise OptionError(f"The fitted curve never reaches y = {y:g}.")
    if len(roots) > 1:
        raise OptionError(
            f"y = {y:g} is ambiguous: the curve reaches it at {listing(f'{x:.6g}' for x in roots)}."
        )

    def excess(x: Floats) -> Floats:
        fit, margin = curve(x)
        return np.asarray(np.abs(fit - y) - margin)

    root, rejected = roots[0], np.abs(fit - y) > margin
    if np.isnan(curve(np.array([root]))[1, 0]):
        return root, np.nan, np.nan
    below, above = grid[rejected & (grid < root)], grid[rejected & (grid > root)]
    return (
        root,
        _bisect(excess, below[-1], root) if below.size else -np.inf,
        _bisect(excess, above[0], root) if above.size else np.inf,
    )


def _with_turning_points(
    curve: Callable[[Floats], Floats], grid: Floats, fitted: tuple[float, float]
) -> Floats:
    """A finer grid around each peak and trough, where two roots can hide between neighbouring points."""
    slopes = np.sign(np.diff(curve(grid)[0]))
    turns = np.flatnonzero(
        (slopes[:-1] * slopes[1:] < 0) & (grid[1:-1] > fitted[0]) & (grid[1:-1] < fitted[1])
    )
    return np.unique(np.concatenate([grid, *(np.linspace(grid[k], grid[k + 2], 1001) for k in turns[:100])]))


def _bisect(function: Callable[[Floats], Floats], start: float, end: float) -> float:
    """Where the function first leaves the sign that it has at `start`, narrowed 256 times a round."""
    for _ in range(8):
        x = np.linspace(start, end, 257)
        signs = np.sign(function(x))
        changed = int(np.append(signs[1:-1] != signs[0], True).argmax())
        start, end = x[changed], x[changed + 1]
    return float(end)
