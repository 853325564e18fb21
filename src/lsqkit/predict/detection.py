"""The least amounts that a calibration can tell from a blank, and can measure."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from lsqkit.errors import OptionError, warn
from lsqkit.inference.tables import table
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.options.values import is_number
from lsqkit.passes.row_options import RowOptions
from lsqkit.predict.calibration import check_calibration, checked_replicates, reading_weights
from lsqkit.predict.curve import Curve
from lsqkit.predict.roots import root

_NAMES = ("decision", "detection", "quantification")
# DIN 32645's k: an amount is quantified once it is three times the half-width of its interval.
_K = 3
# In units of the greatest x. The first stands for a blank, where a weight such as 1/x² is undefined.
_GRID = np.append(1e-30, np.geomspace(1e-15, 10, 1000))


def detection_limits(model: Model, alpha: float, beta: float, options: Mapping[str, Any]) -> pl.DataFrame:
    check_calibration(model, "detection_limits()")
    for name, risk in ("alpha", alpha), ("beta", beta):
        if not (is_number(risk) and 0 < risk <= 0.5):
            raise OptionError(f"{name}= must be above 0 and at most 0.5, as in 0.05, but is {risk!r}.")
    replicates = checked_replicates(options.get("replicates", 1))
    row_options, columns = reading_weights(model, options)
    if columns or replicates.ndim:
        raise OptionError("Detection limits take one number of replicates, and no array of weights or sigma.")
    quantiles = stats.t.isf([alpha, beta, alpha / 2], np.max(model.df_limits))
    curves = (Curve(model, output) for output in range(len(model.outputs)))
    limits = np.array([_limits(curve, row_options, float(replicates), quantiles) for curve in curves])
    if np.isnan(limits).any():
        warn("A limit is null, because no amount up to 10 times the greatest standard is clear of the noise.")
    return table({"output": model.outputs, **dict(zip(_NAMES, limits.T, strict=True))}, _NAMES)


def _limits(curve: Curve, row_options: RowOptions, replicates: float, quantiles: Floats) -> list[float]:
    t_alpha, t_beta, t_two_sided = quantiles
    top, at_zero = curve.extent[1], curve.bands(np.zeros(1))
    blank, blank_error, grid = at_zero["fit"], at_zero["se_fit"], top * _GRID
    if np.isnan(blank[0]) or top <= 0:
        raise OptionError(f"Detection limits need a curve that runs up from {curve.variable} = 0, the blank.")
    direction = np.sign(curve(np.array([top])) - blank)

    def noise(x: Floats) -> Floats:
        return np.asarray(curve.noise_sd / np.sqrt(curve.precision(row_options, x) * replicates))

    blank_noise, top_noise = noise(np.array([grid[0], top]))
    if blank_noise < 1e-7 * top_noise:
        warn(
            "The weights give a blank no noise, so the limits may be too low. "
            f"Weights with a floor, such as 1/(a + {curve.variable})^2, allow for it."
        )
    threshold = t_alpha * np.hypot(blank_error, blank_noise)

    def decided(x: Floats) -> Floats:
        return np.asarray(direction * (curve(x) - blank) - threshold)

    def detected(x: Floats) -> Floats:
        return np.asarray(decided(x) - t_beta * np.hypot(blank_error, noise(x)))

    def quantified(x: Floats) -> Floats:
        rise = direction * (curve(x + x / (2 * _K)) - curve(x - x / (2 * _K)))
        return np.asarray(rise - t_two_sided * np.hypot(curve.bands(x)["se_fit"], noise(x)))

    return [_least(margin, grid) for margin in (decided, detected, quantified)]


def _least(margin: Callable[[Floats], Floats], grid: Floats) -> float:
    """The least x at which the margin is no longer negative."""
    met = np.flatnonzero(margin(grid) >= 0)[:1]
    if not met.size:
        return np.nan
    return float(root(margin, grid[met - 1], grid[met])[0]) if met[0] > 1 else 0.0
