"""A model of one variable: its rows, its curve and the bands around it."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import NDArray

from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import DataError
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.predict.curve import Curve
from lsqkit.report.plots.points import Cloud
from lsqkit.report.plots.scatter import dots
from lsqkit.report.plots.style import BLUE, RED, date_axis, label, legend, shortened

_LEVEL, _MOST_ERROR_BARS = 0.95, 100
SECONDS = {"date": 86400, "datetime": 1}


def draw_curve(model: Model, output: int, cloud: Cloud, axes: Axes) -> None:
    design, points = model.encoder.design, cloud.points
    name, observed = design.measured[0], points.fitted + points.residual
    kind = design.kinds[name] if isinstance(design, FormulaDesign) else "number"
    # The quantiles add detail where the rows crowd, as they do under log(x).
    logarithmic = model.encoder.row_options.weighs and _spans_decades(points.x) and _spans_decades(observed)
    even = (np.geomspace if logarithmic else np.linspace)(points.x.min(), points.x.max(), 400)
    grid = np.union1d(even, np.quantile(points.x, np.linspace(0, 1, 101)))
    curve = Curve(model, output)
    precision, assumed = _new_precision(curve, grid)
    found = curve.bands(grid, precision)

    x, along = as_kind(points.x, kind), as_kind(grid, kind)
    dots(axes, cloud, x, observed)
    if model.encoder.row_options.sigma is not None and len(x) <= _MOST_ERROR_BARS:
        sigma = model.noise_sd[output] / np.sqrt(points.precision)
        axes.vlines(x, observed - sigma, observed + sigma, BLUE, linewidth=0.9)
    entries: list[tuple[Artist, str]] = [(axes.plot(along, found["fit"], color=RED, linewidth=1.5)[0], "Fit")]
    bands = ("conf", "confidence", 0.32), ("pred", "prediction" + assumed, 0.12)
    for prefix, meaning, alpha in bands:
        low, high = found[f"{prefix}_low"], found[f"{prefix}_high"]
        if np.isfinite(low).any():
            band = axes.fill_between(along, low, high, color=RED, alpha=alpha, linewidth=0, zorder=1)
            entries.append((band, f"{_LEVEL:.0%} {meaning}"))
    legend(axes, entries, loc="best")
    label(axes, shortened(name) + " (seconds)" * (kind == "duration"), shortened(model.outputs[output]))
    if kind in SECONDS:
        date_axis(axes)
    elif logarithmic:
        axes.set(xscale="log", yscale="log", ylim=(observed.min() / 1.5, observed.max() * 1.5))


def _spans_decades(values: Floats) -> bool:
    """As the standards of a weighted calibration do. On even axes, most of them would share one corner."""
    return bool(0 < values.min() <= values.max() / 50 and np.median(values) < values.max() / 8)


def as_kind(x: Floats, kind: str) -> NDArray[Any]:
    return np.rint(x * SECONDS[kind] * 1e6).astype("M8[us]") if kind in SECONDS else x


def _new_precision(curve: Curve, grid: Floats) -> tuple[Floats, str]:
    """The precision of a new row at each x, NaN if that is unknown, and words on any that is assumed."""
    row_options, counts = curve.model.encoder.row_options, curve.model.row_counts
    if counts.lightest == counts.heaviest:
        each = counts.lightest
        words = f" at weight {each:.3g}" if row_options.sigma is None else f" at sigma {each**-0.5:.3g}"
        return np.full(len(grid), each), words if row_options.weighs else ""
    try:
        return curve.precision(row_options, grid), ""
    except DataError:
        return np.full(len(grid), np.nan), ""
