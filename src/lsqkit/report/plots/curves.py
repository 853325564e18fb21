"""What a model says along a variable, drawn through its rows: its curve, its smooths and its slopes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import NDArray

from lsqkit.design.formula import FormulaDesign
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError
from lsqkit.estimators.smooth import Smoothed
from lsqkit.inference.distributions import critical
from lsqkit.model import Model
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.predict.curve import Curve, sole_variable
from lsqkit.report.plots.clouds import Along, Input
from lsqkit.report.plots.points import Cloud, dots, name_rows
from lsqkit.report.plots.sheet import MOST_PANELS, Panel
from lsqkit.report.plots.style import BLUE, RED, band, label, legend, placed_along, shortened, zero_line

_MOST_ERROR_BARS = 100
# For each kind of time, the microseconds in its unit, and its type.
_TIMES = {"date": (86400e6, "M8[us]"), "datetime": (1e6, "M8[us]"), "duration": (1e6, "m8[us]")}


@dataclass(frozen=True)
class View:
    """A panel of any one output, once the rows have been read for its `inputs`."""

    name: str
    title: str
    captions: list[str]
    inputs: list[Input]
    draw: Callable[[int, Cloud, Axes], None]

    def panel(self, output: int, cloud: Cloud) -> Panel:
        return Panel(self.name, self.title, partial(self.draw, output, cloud), captions=self.captions)


def curve_views(model: Model) -> list[View]:
    """The curve of a model of one variable, and each smooth that this does not already show."""
    views, splines = [], model.splines if isinstance(model, Smoothed) else []
    if name := sole_variable(model):
        x = Along(Node("name", name))
        views.append(View("fit", "Data and fit", [], [x], partial(_curve, model, x)))
    if not isinstance(model, Smoothed) or (name and len(splines) == 1):
        return views
    captions = ["Each smooth has a 95% band, and its dots are the smooth plus the residuals."]
    captions += [f"Only the first {MOST_PANELS} smooths are drawn."] * (len(splines) > MOST_PANELS)
    inputs = [
        Along(spline.smooth.arguments.inputs[0], spline.by.name if spline.by else None, spline.level)
        for spline in splines[:MOST_PANELS]
    ]
    for place, (spline, x) in enumerate(zip(splines, inputs, strict=False)):
        views.append(View(spline.name, spline.name, captions, [x], partial(_smooth, model, place, inputs)))
    return views


def added_views(model: Model, terms: list[int]) -> list[View]:
    """The added-variable plots of Mosteller and Tukey (1977)."""
    caption = (
        "Both axes show what the other terms leave unexplained, so each line's slope is the coefficient."
    )
    names = model.columns.names
    return [View(names[k], names[k], [caption], [k], partial(_added, model, k)) for k in terms]


def grid_over(x: Floats, logarithmic: bool = False) -> Floats:
    """The quantiles add detail where the rows crowd, as they do under log(x)."""
    even = (np.geomspace if logarithmic else np.linspace)(np.nanmin(x), np.nanmax(x), 300)
    return np.union1d(even, np.nanquantile(x, np.linspace(0, 1, 101)))


def _kind(model: Model, name: str) -> str:
    design = model.encoder.design
    return design.kinds.get(name, "number") if isinstance(design, FormulaDesign) else "number"


def as_times(model: Model, name: str, x: Floats) -> NDArray[Any]:
    """Days or seconds become times again, if that is what the column held."""
    if (kind := _kind(model, name)) not in _TIMES:
        return x
    return np.rint(x * _TIMES[kind][0]).astype(_TIMES[kind][1])


def _curve(model: Model, variable: Along, output: int, cloud: Cloud, axes: Axes) -> None:
    name, points = variable.node.text, cloud.points
    x, observed, curve = cloud.along(variable), points.fitted + points.residual, Curve(model, output)
    logarithmic = model.encoder.row_options.weighs and _spans_decades(x) and _spans_decades(observed)
    grid = grid_over(x, logarithmic)
    precision, assumed = _new_precision(curve, grid)
    found = curve.bands(grid, precision)

    x, grid = (placed_along(axes, as_times(model, name, each)) for each in (x, grid))
    dots(axes, cloud, x, observed)
    if model.encoder.row_options.sigma is not None and len(x) <= _MOST_ERROR_BARS:
        sigma = model.noise_sd[output] / np.sqrt(points.precision)
        axes.vlines(x, observed - sigma, observed + sigma, BLUE, linewidth=0.9)
    entries: list[tuple[Artist, str]] = [(axes.plot(grid, found["fit"], color=RED, linewidth=1.5)[0], "Fit")]
    for prefix, meaning, alpha in ("conf", "confidence", 0.32), ("pred", "prediction" + assumed, 0.12):
        low, high = found[f"{prefix}_low"], found[f"{prefix}_high"]
        if np.isfinite(low).any():
            entries.append((band(axes, grid, low, high, RED, alpha), f"95% {meaning}"))
    legend(axes, entries, loc="best")
    kind = _kind(model, name)
    label(axes, shortened(name) + " (seconds)" * (kind == "duration"), shortened(model.outputs[output]))
    if logarithmic and kind not in _TIMES:
        axes.set(xscale="log", yscale="log", ylim=(observed.min() / 1.5, observed.max() * 1.5))


def _spans_decades(values: Floats) -> bool:
    """As the standards of a weighted calibration do. On even axes, most of them would share one corner."""
    return bool(0 < values.min() <= values.max() / 50 and np.median(values) < values.max() / 8)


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


def _smooth(model: Smoothed, place: int, inputs: list[Along], output: int, cloud: Cloud, axes: Axes) -> None:
    spline, design, x = model.splines[place], model.encoder.formula_design, cloud.along(inputs[place])
    smooth, (state,) = spline.smooth, design.learned[spline.call.label()]
    name, ends = inputs[place].node.title(), state["least"][0] + np.array([0, *state["range"]])
    if smooth.period and ends[1] - ends[0] > smooth.period:
        x, ends, name = x % smooth.period, np.array([0, smooth.period]), f"{name} within its period"
    elif spline.by and np.nanmax(x, initial=-np.inf) > np.nanmin(x, initial=np.inf):
        ends = x

    grid = grid_over(ends)
    basis, coef = smooth.matrix(Extended(grid), state), model.solution.coef[spline.columns, output]
    errors = model.covariance.std_error((model.factorization.sensitivity[spline.columns].T @ basis).T)
    curve, margin = coef @ basis, (critical(0.95, model.df_limits) * errors)[:, output]
    partial_residuals = {
        k: model.solution.coef[other.columns, output] @ smooth.matrix(Extended(cloud.along(inputs[k])), state)
        + cloud.points.residual
        for k, other in enumerate(model.splines[: len(inputs)])
        if other.call == spline.call
    }

    x, grid = (placed_along(axes, as_times(model, name, each)) for each in (x, grid))
    dots(axes, cloud, x, partial_residuals[place])
    # The curves of one smooth share a scale.
    heights = np.concatenate([*partial_residuals.values()])
    axes.update_datalim(np.column_stack([heights, heights]), updatex=False)
    zero_line(axes)
    band(axes, grid, curve - margin, curve + margin, RED, 0.32).set_zorder(3)
    axes.plot(grid, curve, color=RED, linewidth=1.5, zorder=3)
    label(axes, shortened(name), f"Effect, on {model.edf[place, output]:.1f} df")


def _added(model: Model, term: int, output: int, cloud: Cloud, axes: Axes) -> None:
    x, slope = cloud.along(term), model.solution.coef[term, output]
    y, ends = slope * x + cloud.points.residual, np.array([x.min(), x.max()])
    dots(axes, cloud, x, y)
    zero_line(axes)
    axes.plot(ends, slope * ends, color=RED, linewidth=1.5, zorder=3)
    name_rows(axes, cloud, x, y, cloud.points.influence)
    label(
        axes,
        *(f"{shortened(name, 24)} | others" for name in (model.columns.names[term], model.outputs[output])),
    )
