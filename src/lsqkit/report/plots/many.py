"""Coefficients across groups, and over time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lsqkit.data.columns import to_column
from lsqkit.errors import OptionError
from lsqkit.inference.distributions import critical
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.options import Texts
from lsqkit.passes.calendar import Calendar
from lsqkit.passes.times import Times, instants, times_of
from lsqkit.report.plots import style
from lsqkit.report.plots.sheet import Panel, Sheet
from lsqkit.report.plots.style import BLUE, PALETTE, explain, label, legend, shortened

_MOST_NAMED, _MOST_BARS, _MOST_POINTS = 40, 400, 2000


def group_sheet(table: pl.DataFrame, keys: pl.DataFrame, level: float, ranked: bool) -> Sheet:
    """A panel for each term, from the table of every group's coefficients."""
    captions = [f"Each estimate has its {100 * level:g}% confidence interval."] * bool(
        table["conf_low"].is_finite().any()
    )
    series = None if ranked else _Series.of_groups(keys)
    draw: Callable[[Floats, Axes], None]
    if series and (series.count <= len(PALETTE) or len(keys) > _MOST_NAMED):
        draw, size, across = series.draw, (6.4, 2.4), 1 if len(table) <= 3 * len(keys) else 2
        captions += series.captions
    elif len(keys) <= _MOST_NAMED:
        draw, size, across = partial(_named, keys, ranked), (4, 1.1 + 0.22 * len(keys)), 3
    else:
        draw, size, across = _ranked, (4, 3), 3
        if len(keys) > _MOST_BARS:
            captions.append(f"Of the {len(keys):,} groups, {_MOST_BARS} are shown, evenly spaced in rank.")
    outputs, panels = table["output"].unique().to_list(), []
    for (output, term), part in table.partition_by("output", "term", as_dict=True).items():
        estimates = part.select("estimate", "conf_low", "conf_high").to_numpy()
        panels.append(Panel(term, term, partial(draw, estimates), *size).of(output, outputs))
    return Sheet.of(panels, captions, across)


def _named(keys: pl.DataFrame, ranked: bool, estimates: Floats, axes: Axes) -> None:
    """Here and below, `estimates` has a row for each group: its estimate and its two limits."""
    order = np.argsort(estimates[:, 0]) if ranked else np.arange(len(keys))
    style.forest(axes, [", ".join(map(str, key)) for key in keys[order].iter_rows()], *estimates[order].T)
    label(axes, "Estimate", "")


def _ranked(estimates: Floats, axes: Axes) -> None:
    if not (known := int(np.isfinite(estimates[:, 0]).sum())):
        return explain(axes, "No group has this coefficient.")
    ranks = np.linspace(0, known - 1, min(known, _MOST_BARS)).round().astype(int)
    _bars(axes, ranks + 1.0, estimates[np.argsort(estimates[:, 0])[ranks]], BLUE)
    axes.locator_params(axis="x", nbins=4)
    return label(axes, "Groups, in order of the estimate", "Estimate")


def _bars(axes: Axes, x: Floats, estimates: Floats, colour: str) -> Artist:
    alpha, width, size = (0.8, 1.6, 8) if len(x) <= _MOST_NAMED else (0.3, 0.8, 3)
    axes.vlines(x, estimates[:, 1], estimates[:, 2], colour, alpha=alpha, linewidth=width)
    return axes.plot(x, estimates[:, 0], ".", color=colour, markersize=size)[0]


def _line(axes: Axes, x: Floats, estimates: Floats, colour: str) -> Artist:
    """A long series is drawn by the extremes of each stretch, so that no spike is lost."""
    starts = np.arange(0, len(x), len(x) // _MOST_POINTS + 1)
    least, greatest = np.fmin.reduceat(estimates, starts), np.fmax.reduceat(estimates, starts)
    style.band(axes, x[starts], least[:, 1], greatest[:, 2], colour, 0.18)
    y = np.column_stack([least[:, 0], greatest[:, 0]]).ravel()
    return axes.plot(x[starts].repeat(2), y, color=colour, linewidth=1.3)[0]


@dataclass(frozen=True)
class _Series:
    """The `rows` of the first few of `count` groups, each in order of time. Windows are `joined` by lines."""

    name: str
    times: Times
    rows: dict[str, Indices]
    count: int
    joined: bool

    @staticmethod
    def of(name: str, times: Times, keys: pl.DataFrame, joined: bool) -> "_Series":
        """Each row has a time, and the keys of its group."""
        names = pl.concat_str(pl.all().cast(pl.String), separator=", ")
        rows = keys.select(key=pl.struct(pl.all()).rank("dense"), name=names).with_row_index()
        rows = rows.filter(~np.isnan(times), pl.col("name").is_not_null())
        groups = rows["key"].unique().sort()
        each = (rows.filter(key=key) for key in groups[: len(PALETTE)])
        found = {own["name"][0]: own["index"].to_numpy() for own in each}
        ordered = {key: own[np.argsort(times[own], kind="stable")] for key, own in found.items()}
        return _Series(name + " (seconds)" * (times.dtype.kind == "m"), times, ordered, len(groups), joined)

    @staticmethod
    def of_groups(keys: pl.DataFrame) -> "_Series | None":
        """Along a key of dates, or else of years, or else the last key that has more than two numbers."""
        each = ((key, times) for key in keys if (times := _times(key)) is not None)
        # Long IDs would share their places on an axis of floats.
        found = {key.name: t for key, t in each if 2 < len(np.unique(t.astype(float))) == key.n_unique()}
        if not found:
            return None
        name = max(
            reversed(found), key=lambda name: (found[name].dtype.kind in "mM", _are_years(found[name]))
        )
        others = keys.drop(name) if keys.width > 1 else pl.DataFrame({"all": np.zeros(len(keys))})
        return _Series.of(name, found[name], others, joined=False)

    @property
    def captions(self) -> list[str]:
        return [f"These are the first {len(self.rows)} of {self.count:,} series."] * (
            self.count > len(self.rows)
        )

    def draw(self, estimates: Floats, axes: Axes) -> None:
        x, entries = style.placed_along(axes, self.times), []
        for k, ((key, rows), colour) in enumerate(zip(self.rows.items(), PALETTE, strict=False)):
            if self.joined or len(rows) * len(self.rows) > _MOST_BARS:
                artist = _line(axes, x[rows], estimates[rows], colour)
            else:
                # Bars of the same time stand side by side.
                step = min(np.diff(np.unique(x)), default=0) * 0.5 / len(self.rows)
                artist = _bars(axes, x[rows] + step * (k - (len(self.rows) - 1) / 2), estimates[rows], colour)
            entries.append((artist, shortened(key)))
        if len(entries) > 1:
            legend(axes, entries, ncols=3)
        label(axes, shortened(self.name), "Estimate")


def _are_years(times: Times) -> bool:
    return times.dtype.kind in "iuf" and bool(((times > 1600) & (times < 2200)).all())


def _times(values: pl.Series) -> Times | None:
    """Numbers or dates, also from text such as 1990q1 and codes such as 199001. None for other labels."""
    is_text = not (values.dtype.is_numeric() or values.dtype.is_temporal())
    try:
        times = times_of(to_column(values, "label" if is_text else "number", values.name, str))
    except OptionError:
        return None
    if times.dtype.kind in "mM":
        return instants(times) if times.dtype.kind == "M" else times
    if is_text:
        return None
    distinct, places = np.unique(times, return_inverse=True)
    calendar = Calendar.of(distinct)
    read = calendar.read_as(calendar.code()) if np.isfinite(distinct).all() else None
    return instants(read.times)[places] if read and read.times.dtype.kind == "M" else times


def plot_rolling(
    table: pl.DataFrame,
    time: Any = None,
    by: Any = None,
    level: float = 0.95,
    *,
    which: Texts = None,
    ax: Axes | None = None,
) -> Figure:
    """Each coefficient of a table from `rolling`, with its confidence band.

    `time` and `by` have a value for each row, or name a column that was added to the table.
    """
    if not (isinstance(table, pl.DataFrame) and {"n", "coef", "std_error"} <= set(table.columns)):
        raise OptionError("plot_rolling() takes the table that rolling() gives.")
    x = _column(table, "time", pl.Series("Row", np.arange(len(table))) if time is None else time)
    if (times := _times(x)) is None:
        raise OptionError("time= must be numbers or dates.")
    keys = _column(table, "by", np.zeros(len(table)) if by is None else by)
    series = _Series.of(x.name, times, keys.to_frame("key"), joined=True)

    def draw(estimate: pl.Series, margin: pl.Series, axes: Axes) -> None:
        series.draw(np.column_stack([estimate, estimate - margin, estimate + margin]), axes)
        # The first windows may have a row or two to spare, and their bands would flatten all the others.
        if len(margins := margin.fill_nan(None).drop_nulls().to_numpy()) and np.median(margins) > 0:
            (low, high), reach = axes.get_ylim(), 5 * np.median(margins)
            values = estimate.drop_nulls().to_numpy()
            axes.set_ylim(max(low, values.min() - reach), min(high, values.max() + reach))

    coef, std_error = (table[name].struct.unnest() for name in ("coef", "std_error"))
    outputs, panels = coef.columns if coef.dtypes[0] == pl.Struct else [""], []
    for output in outputs:
        estimates, errors = (each[output].struct.unnest() if output else each for each in (coef, std_error))
        if "df_resid" in table.columns:
            df = table["df_resid"].struct[output] if output else table["df_resid"]
        else:
            df = table["n"].cast(float) - estimates.select(pl.all().is_not_null()).sum_horizontal()
        quantile = critical(level, df.to_numpy())
        for each, error in zip(estimates, errors, strict=True):
            panel = Panel(each.name, each.name, partial(draw, each, error * quantile), 6.4, 2.4)
            panels.append(panel.of(output, outputs))
    captions = [
        f"Bands are {100 * level:g}% confidence intervals for each window by itself.",
        *series.captions,
    ]
    return Sheet.of(panels, captions, 1 if len(panels) <= 3 else 2).shown(which, ax)


def _column(table: pl.DataFrame, option: str, values: Any) -> pl.Series:
    column = table.get_column(values, default=None) if isinstance(values, str) else pl.Series(values)
    if column is None or len(column) != len(table):
        raise OptionError(f"{option}= must have a value for each row of the table, such as data['date'].")
    return column
