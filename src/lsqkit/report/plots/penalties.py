"""Plots over a range of penalties or of models: a ridge or lasso path, and the bias and the variance."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator
from numpy.typing import ArrayLike

from lsqkit.design.protocol import INTERCEPT
from lsqkit.errors import DataError, OptionError, counted
from lsqkit.model.penalised import Trace
from lsqkit.numerics.extended import Floats
from lsqkit.options import Texts
from lsqkit.options.values import penalties
from lsqkit.report.plots.sheet import MOST_OUTPUTS, Panel, Sheet
from lsqkit.report.plots.style import BLUE, INK, MUTED, PALETTE, RED, label, legend, name_ticks, shortened

_LEADING = {
    "ridge": ["output", "ridge", "df", "loo_mse", "gcv"],
    "lasso": ["output", "lasso", "df", "cv_mse"],
}
_PARTS = {"model", "ridge", "bias2", "variance", "noise"}
_MOST_LINES = 200


def plot_path(
    table: pl.DataFrame, chosen: ArrayLike | None = None, *, which: Texts = None, ax: Axes | None = None
) -> Figure:
    """Plot a table from `ridge_path` or `lasso_path`.

    `chosen` is the penalty to mark, or one for each output. By default it has the least held-out error.
    """
    columns = table.columns if isinstance(table, pl.DataFrame) and table.height else []
    kind = next((kind for kind, leading in _LEADING.items() if columns[: len(leading)] == leading), None)
    if kind is None:
        raise DataError("plot_path() needs a table from ridge_path() or lasso_path(), with at least one row.")
    outputs = table["output"].unique(maintain_order=True).to_list()
    marks = None if chosen is None else penalties(chosen, "chosen")
    if marks is not None and len(marks) not in (1, len(outputs)):
        raise OptionError(
            f"chosen= has {len(marks)} values, but the path has {counted(len(outputs), 'output')}."
        )

    leading, rows = _LEADING[kind], []
    for k, output in enumerate(outputs[:MOST_OUTPUTS]):
        own = table.filter(pl.col("output") == output).sort(kind)
        figures = {name: own[name].to_numpy() for name in leading[1:]}
        trace = Trace(output, figures, columns[len(leading) :], own[:, len(leading) :].to_numpy().T)
        best = None if np.isnan(trace.errors).all() else float(trace.penalties[np.nanargmin(trace.errors)])
        mark = best if marks is None else marks[k % len(marks)]
        rows.append(path_panels(trace, mark, getattr(table, "scale", None), outputs))
    rest = f"These are the first {len(rows)} of {len(outputs):,} outputs. Filter the table to see others."
    return Sheet(rows, omitted=rest * (len(rows) < len(outputs))).shown(which, ax)


def path_panels(
    trace: Trace, chosen: float | None, scale: Floats | None, outputs: Sequence[str]
) -> list[Panel]:
    """`scale` is each column's standard deviation, if the penalty was on standardised columns."""
    panels = [
        Panel("coefficients", "Coefficients along the path", partial(_coefficients, trace, chosen, scale), 5)
    ]
    if np.isfinite(trace.errors).any():
        panels.append(Panel("error", "Held-out error", partial(_errors, trace, chosen), 5))
    return [panel.of(trace.output, outputs) for panel in panels]


def _frame(trace: Trace, chosen: float | None, axes: Axes, quantity: str) -> list[tuple[Artist, str]]:
    """Set up the axes, and return the legend's entry for the chosen penalty."""
    _penalty_axis(axes, np.append(trace.penalties, [] if chosen is None else chosen))
    label(axes, f"{trace.kind.capitalize()} penalty", quantity)
    if chosen is None:
        return []
    return [(axes.axvline(chosen, color=INK, linewidth=1, linestyle="--"), f"Chosen: {chosen:.3g}")]


def _coefficients(trace: Trace, chosen: float | None, scale: Floats | None, axes: Axes) -> None:
    """The terms that are largest at the chosen penalty get a colour and a name."""
    _frame(trace, chosen, axes, "Coefficient" if scale is None else "Standardised coefficient")
    coef = trace.coef if scale is None else trace.coef * scale[:, None]
    sizes, at = np.abs(coef), np.abs(trace.penalties - (chosen or 0.0)).argmin()
    order = np.lexsort((-sizes.max(axis=1), -sizes[:, at]))
    order = np.array([k for k in order if trace.terms[k] != INTERCEPT] or order)
    named, others = order[: len(PALETTE)], order[len(PALETTE) : _MOST_LINES]
    marker, entries = "o" if len(trace.penalties) == 1 else "", list[tuple[Artist, str]]()
    for term, colour in zip(named, PALETTE, strict=False):
        (line,) = axes.plot(trace.penalties, coef[term], color=colour, marker=marker, zorder=3)
        entries.append((line, shortened(trace.terms[term], 24)))
    if others.size:
        lines = axes.plot(trace.penalties, coef[others].T, color=MUTED, alpha=0.3, linewidth=0.7)
        left_out = f" of {len(order) - len(named):,}" if len(order) > _MOST_LINES else ""
        entries.append((lines[0], f"{len(others)}{left_out} more"))
    legend(axes, entries, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.2, borderaxespad=0.2)


def _errors(trace: Trace, chosen: float | None, axes: Axes) -> None:
    entries = _frame(trace, chosen, axes, "Held-out mean squared error")
    axes.plot(trace.penalties, trace.errors, color=BLUE, marker="o" if len(trace.penalties) < 30 else "")
    known = trace.errors[np.isfinite(trace.errors)]
    if known.size and known.max() > 30 * known.min() > 0:
        axes.set_yscale("log")
    if entries:
        legend(axes, entries, loc="best")


def plot_bias_variance(table: pl.DataFrame, *, which: Texts = None, ax: Axes | None = None) -> Figure:
    """Plot a table from `bias_variance`: over its models, or over the penalties for each model."""
    if not (isinstance(table, pl.DataFrame) and table.height and set(table.columns) >= _PARTS):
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
    _penalty_axis(axes, own["ridge"].to_numpy())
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
        _decades_from_zero(axes, "y", least / 10, top)
    axes.set_ylim(0, top * (2 if top > 20 * least else 1.08))
    legend(axes, entries, loc="best", markerscale=0.7)


def _decades_from_zero(axes: Axes, which: str, least: float, most: float) -> None:
    """A logarithmic axis from about `least` up to `most`, with a short linear stretch down to 0."""
    low, high = int(np.floor(np.log10(least))), int(np.ceil(np.log10(most)))
    step = (high - low) // 7 + 1
    axis, set_scale = (axes.xaxis, axes.set_xscale) if which == "x" else (axes.yaxis, axes.set_yscale)
    set_scale("symlog", linthresh=10.0**low, linscale=0.7 * step)
    axis.set_major_locator(FixedLocator([0.0, *(10.0**power for power in range(low, high + 1, step))]))
    axis.set_minor_locator(NullLocator())


def _penalty_axis(axes: Axes, penalties: Floats) -> None:
    positive = penalties[penalties > 0]
    if len(positive) == len(penalties):
        axes.set_xscale("log")
    elif positive.size:
        _decades_from_zero(axes, "x", positive.min(), positive.max())
