"""Coefficients and held-out error along a ridge or lasso path."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from lsqkit.design.protocol import INTERCEPT
from lsqkit.errors import DataError, OptionError, counted
from lsqkit.model.penalised import Trace
from lsqkit.numerics.extended import Floats
from lsqkit.options import Texts
from lsqkit.options.values import penalties
from lsqkit.report.plots.sheet import MOST_OUTPUTS, Panel, Sheet
from lsqkit.report.plots.style import BLUE, INK, MUTED, PALETTE, label, legend, penalty_axis, shortened

_LEADING = {
    "ridge": ["output", "ridge", "df", "loo_mse", "gcv"],
    "lasso": ["output", "lasso", "df", "cv_mse"],
}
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
    penalty_axis(axes, np.append(trace.penalties, [] if chosen is None else chosen))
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
