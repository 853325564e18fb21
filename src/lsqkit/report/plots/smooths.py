"""Each curve of a smooth, with its band and the partial residuals: the curve plus what the fit leaves."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from lsqkit.batch import Batch
from lsqkit.design.formula import FormulaDesign
from lsqkit.estimators.smooth import Smoothed, Spline
from lsqkit.inference.distributions import critical
from lsqkit.model import Model
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.predict.curve import sole_variable
from lsqkit.report.plots.curve import SECONDS, as_kind
from lsqkit.report.plots.points import Cloud
from lsqkit.report.plots.scatter import dots
from lsqkit.report.plots.sheet import Panel
from lsqkit.report.plots.style import RED, date_axis, label, shortened, zero_line

MOST_SPLINES = 12


def shown_splines(model: Model) -> list[Spline]:
    """None where the plot of the data and the fit already shows the only one."""
    if not isinstance(model, Smoothed) or (len(model.splines) == 1 and sole_variable(model)):
        return []
    return model.splines[:MOST_SPLINES]


def spline_inputs(model: Model, batch: Batch, rows: Indices) -> Floats:
    """(rows, shown splines): the variable of each, or NaN in a row of another level."""
    splines, design = shown_splines(model), model.encoder.design
    inputs = np.empty((len(rows), len(splines)))
    for k, spline in enumerate(splines):
        assert isinstance(design, FormulaDesign)
        values = design.evaluator(batch.take(rows))
        inputs[:, k] = values.number(spline.smooth.arguments.inputs[0]).hi
        if spline.by:
            codes = spline.by.codes(values.labels(spline.by.node), model.encoder.levels)[0]
            inputs[codes != spline.level, k] = np.nan
    return inputs


def spline_panels(model: Model, output: int, cloud: Cloud) -> list[Panel]:
    if not isinstance(model, Smoothed):
        return []
    splines = enumerate(shown_splines(model))
    return [
        Panel(shortened(spline.name, 48), partial(_draw, model, k, output, cloud)) for k, spline in splines
    ]


def _draw(model: Smoothed, place: int, output: int, cloud: Cloud, axes: Axes) -> None:
    spline, design, x = model.splines[place], model.encoder.design, cloud.points.inputs[:, place]
    assert isinstance(design, FormulaDesign)
    smooth, (state,) = spline.smooth, design.learned[spline.call.label()]
    name, ends = smooth.arguments.inputs[0].title(), state["least"][0] + np.array([0, *state["range"]])
    kind = design.kinds.get(name, "number")
    if smooth.period and ends[1] - ends[0] > smooth.period:
        x, ends, kind, name = (
            x % smooth.period,
            np.array([0, smooth.period]),
            "number",
            f"{name} within its period",
        )
    elif spline.by and np.nanmax(x, initial=-np.inf) > np.nanmin(x, initial=np.inf):
        ends = np.array([np.nanmin(x), np.nanmax(x)])

    grid = np.linspace(ends[0], ends[1], 300)
    basis, coef = smooth.matrix(Extended(grid), state), model.solution.coef[spline.columns, output]
    errors = model.covariance.std_error((model.factorization.sensitivity[spline.columns].T @ basis).T)
    curve, margin = coef @ basis, (critical(0.95, model.df_limits) * errors)[:, output]
    partial_residuals = coef @ smooth.matrix(Extended(x), state) + cloud.points.residual

    dots(axes, cloud, as_kind(np.nan_to_num(x, nan=ends[0]), kind), partial_residuals)
    zero_line(axes)
    along = as_kind(grid, kind)
    axes.fill_between(along, curve - margin, curve + margin, color=RED, alpha=0.32, linewidth=0, zorder=3)
    axes.plot(along, curve, color=RED, linewidth=1.5, zorder=3)
    label(axes, shortened(name), f"Effect, on {model.edf[place, output]:.1f} df")
    if kind in SECONDS:
        date_axis(axes)
