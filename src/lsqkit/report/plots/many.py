"""Coefficients across groups, and over time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lsqkit.errors import OptionError
from lsqkit.inference.distributions import critical
from lsqkit.numerics.extended import Floats
from lsqkit.report.plots.sheet import Panel, Sheet, in_rows, titled
from lsqkit.report.plots.style import BLUE, PALETTE, date_axis, explain, label, legend, name_ticks, shortened

_MOST_PANELS, _MOST_NAMED, _MOST_BARS, _MOST_POINTS = 12, 40, 400, 2000


def _figure(panels: Sequence[Panel], across: int, captions: list[str]) -> Figure:
    if len(panels) > _MOST_PANELS:
        captions.append(f"These are the first {_MOST_PANELS} of {len(panels):,} coefficients.")
    return Sheet(in_rows(panels[:_MOST_PANELS], across), captions).figure()


def plot_groups(table: pl.DataFrame, keys: pl.DataFrame, level: float) -> Figure:
    """A panel for each term, from the table of every group's coefficients."""
    parts, outputs = table.partition_by("output", "term"), table["output"].n_unique()
    groups = len(keys)
    draw, height = (partial(_named, keys), 1.1 + 0.22 * groups) if groups <= _MOST_NAMED else (_ranked, 3.0)
    panels = [
        Panel(titled(shortened(part["term"][0]), part["output"][0], outputs), partial(draw, part), 4, height)
        for part in parts
    ]
    captions = (
        [f"Bars are {100 * level:g}% confidence intervals."] if table["conf_low"].is_finite().any() else []
    )
    if groups > _MOST_BARS:
        captions.append(f"Of the {groups:,} groups, {_MOST_BARS} are shown, evenly spaced in rank.")
    return _figure(panels, 3, captions)


def _estimates(part: pl.DataFrame) -> Floats:
    return part.select("estimate", "conf_low", "conf_high").to_numpy().T


def _named(keys: pl.DataFrame, part: pl.DataFrame, axes: Axes) -> None:
    (estimate, low, high), rows = _estimates(part), np.arange(len(part))
    axes.hlines(rows, low, high, BLUE, linewidth=1.8)
    axes.scatter(estimate, rows, 20, BLUE, zorder=3)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    name_ticks(axes.yaxis, [", ".join(map(str, key)) for key in keys.iter_rows()], _MOST_NAMED)
    axes.locator_params(axis="x", nbins=4)
    label(axes, "Estimate", "")


def _ranked(part: pl.DataFrame, axes: Axes) -> None:
    known = part.filter(pl.col("estimate").is_finite()).sort("estimate")
    if known.is_empty():
        return explain(axes, "No group has this coefficient.")
    ranks = np.linspace(0, len(known) - 1, min(len(known), _MOST_BARS)).round().astype(int)
    estimate, low, high = _estimates(known[ranks])
    axes.vlines(ranks + 1, low, high, BLUE, alpha=0.3, linewidth=0.8)
    axes.plot(ranks + 1, estimate, ".", color=BLUE, markersize=3)
    axes.locator_params(axis="x", nbins=4)
    return label(axes, "Groups, in order of the estimate", "Estimate")


def plot_rolling(table: pl.DataFrame, time: Any = None, by: Any = None, level: float = 0.95) -> Figure:
    """Each coefficient of a table from `rolling`, with its confidence band.

    `time` and `by` have a value for each row, or name a column that was added to the table.
    """
    if not (isinstance(table, pl.DataFrame) and {"n", "coef", "std_error"} <= set(table.columns)):
        raise OptionError("plot_rolling() takes the table that rolling() gives.")
    x = _column(table, "time", np.arange(len(table)) if time is None else time)
    keys = _column(table, "by", np.zeros(len(table)) if by is None else by)
    rows = pl.DataFrame({"x": x, "key": keys}).with_row_index().drop_nulls().sort("key", "x")
    series = rows.partition_by("key")

    coef, std_error = (table[name].struct.unnest() for name in ("coef", "std_error"))
    outputs = coef.columns if coef.dtypes[0] == pl.Struct else [""]
    panels = []
    for output in outputs:
        estimates, errors = (each[output].struct.unnest() if output else each for each in (coef, std_error))
        df = (
            table["n"].to_numpy()
            - estimates.select(pl.sum_horizontal(pl.all().is_not_null())).to_numpy()[:, 0]
        )
        if "df_resid" in table.columns:
            df = (table["df_resid"].struct[output] if output else table["df_resid"]).to_numpy()
        quantile = critical(level, df)
        for estimate, error in zip(estimates, errors, strict=True):
            draw = partial(
                _over_time,
                series[: len(PALETTE)],
                "Row" if time is None else x.name,
                estimate,
                error * quantile,
            )
            panels.append(Panel(titled(shortened(estimate.name), output, len(outputs)), draw, 6.4, 2.4))
    captions = [f"Bands are {100 * level:g}% confidence intervals for each window by itself."]
    if len(series) > len(PALETTE):
        captions.append(f"These are the first {len(PALETTE)} of {len(series):,} groups.")
    return _figure(panels, 1 if len(panels) <= 3 else 2, captions)


def _column(table: pl.DataFrame, option: str, values: Any) -> pl.Series:
    column = table.get_column(values, default=None) if isinstance(values, str) else pl.Series(values)
    if column is None or len(column) != len(table):
        raise OptionError(f"{option}= must have a value for each row of the table, such as data['date'].")
    return column


def _over_time(
    series: Sequence[pl.DataFrame], name: str, estimate: pl.Series, margin: pl.Series, axes: Axes
) -> None:
    entries = []
    for rows, colour in zip(series, PALETTE, strict=False):
        x, y = rows["x"].to_numpy(), estimate.gather(rows["index"]).to_numpy()
        reach = margin.gather(rows["index"]).to_numpy()
        # A long series is drawn by the extremes of each stretch, so that no spike is lost.
        starts = np.arange(0, len(x), len(x) // _MOST_POINTS + 1)
        line = np.column_stack([np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)]).ravel()
        band = np.fmin.reduceat(y - reach, starts), np.fmax.reduceat(y + reach, starts)
        axes.fill_between(x[starts], *band, color=colour, alpha=0.18, linewidth=0)
        entries.append(
            (
                axes.plot(x[starts].repeat(2), line, color=colour, linewidth=1.3)[0],
                shortened(str(rows["key"][0])),
            )
        )
    if series and series[0]["x"].dtype.is_temporal():
        date_axis(axes)
    if len(entries) > 1:
        legend(axes, entries, ncols=3)
    label(axes, shortened(name), "Estimate")
