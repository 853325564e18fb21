"""Bias², variance and their sum, over models or over penalties."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lsqkit.errors import DataError
from lsqkit.options import Texts
from lsqkit.report.plots import style
from lsqkit.report.plots.sheet import Panel, Sheet
from lsqkit.report.plots.style import BLUE, INK, MUTED, RED, label, legend, name_ticks

_COLUMNS = {"model", "ridge", "bias2", "variance", "noise"}


def plot_bias_variance(table: pl.DataFrame, *, which: Texts = None, ax: Axes | None = None) -> Figure:
    """Plot a table from `bias_variance`: over its models, or over the penalties for each model."""
    if not (isinstance(table, pl.DataFrame) and table.height and set(table.columns) >= _COLUMNS):
        raise DataError("plot_bias_variance() needs a table from bias_variance(), with at least one row.")
    captions = ["These are estimates, as a fit stood in for the truth or the noise."] * ("estimated" in table)
    models = table.partition_by("model", maintain_order=True, as_dict=True)
    if all(own["ridge"].n_unique() == 1 for own in models.values()):
        panels = [Panel("models", "Bias and variance", partial(_over_models, table), 7, 4.6)]
    else:
        size = (7, 4.2) if len(models) == 1 else (4.6, 3.4)
        panels = [
            Panel(name, name, partial(_over_penalties, own.sort("ridge"), table), *size)
            for (name,), own in models.items()
        ]
    return Sheet.of(panels, captions, 2 if len(panels) in (2, 4) else 3).shown(which, ax)


def _over_models(table: pl.DataFrame, axes: Axes) -> None:
    _curves(table, table, np.arange(table.height, dtype=float), axes)
    name_ticks(axes.xaxis, table["model"].to_list(), 25, slanted=True)
    label(axes, "", "Mean squared error")


def _over_penalties(own: pl.DataFrame, table: pl.DataFrame, axes: Axes) -> None:
    style.penalty_axis(axes, own["ridge"].to_numpy())
    _curves(own, table, own["ridge"].to_numpy(), axes)
    label(axes, "Ridge penalty", "Mean squared error")


def _curves(own: pl.DataFrame, table: pl.DataFrame, x: np.ndarray, axes: Axes) -> None:
    """The whole `table` sets the scale, so that its panels can be compared."""
    bias2, variance, noise = own["bias2"].to_numpy(), own["variance"].to_numpy(), own["noise"][0]
    total, entries = bias2 + variance, list[tuple[Artist, str]]()
    curves = (
        (bias2, "Bias²", BLUE, 1.5),
        (variance, "Variance", RED, 1.5),
        (total, "Bias² + variance", INK, 2.2),
    )
    for values, name, colour, width in curves:
        marker, layer = "o" if len(x) <= 25 else "", 2 if values is total else 3
        (line,) = axes.plot(
            x, values, color=colour, linewidth=width, marker=marker, ms=2.5 * width, zorder=layer
        )
        line.set_clip_on(False)
        entries.append((line, name))
    entries.append((axes.axhline(noise, color=MUTED, linewidth=1, linestyle=":"), "Noise"))
    best = int(np.nan_to_num(total, nan=np.inf).argmin())
    (ring,) = axes.plot(x[best], total[best], "o", ms=13, fillstyle="none", color=INK, clip_on=False)
    entries.append((ring, "Least sum"))

    totals = (table["bias2"] + table["variance"]).to_numpy()
    totals = totals[np.isfinite(totals) & (totals > 0)]
    top = max(totals.max(initial=0.0), noise) or 1.0
    # Far below the least sum nothing matters, and a bias² of 1e-30 is only the rounding of 0.
    least = max(totals.min(initial=top), top * 1e-20)
    if top > 20 * least:
        style.decades_from_zero(axes, "y", least / 10, top)
    axes.set_ylim(0, top * (2 if top > 20 * least else 1.08))
    legend(axes, entries, loc="best", markerscale=0.7)
