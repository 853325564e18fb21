"""What a model says of its factors: adjusted means, and lines that show an interaction."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from lsqkit.design.calls import factor_source
from lsqkit.design.coding import Variable
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.syntax import Node
from lsqkit.errors import LsqkitError, LsqkitWarning
from lsqkit.model import Model, Unbiased
from lsqkit.predict.curve import sole_variable
from lsqkit.questions.means import means
from lsqkit.report.plots.clouds import Along
from lsqkit.report.plots.curves import View, as_times, grid_over
from lsqkit.report.plots.points import Cloud, dots
from lsqkit.report.plots.style import PALETTE, band, label, legend, name_ticks, placed_along, shortened

_MOST_VIEWS, _MOST_LINES, _MOST_LEVELS = 4, 20, 60
_HELD = "Means weigh the levels of other factors equally, and hold other numbers at their means."


def means_views(model: Model) -> list[View]:
    """One for each interaction with a factor, and for each factor that is in none."""
    design = model.encoder.design
    if not (isinstance(model, Unbiased) and isinstance(design, FormulaDesign)):
        return []
    views, drawn = list[View](), set[str]()
    for names, lines in _candidates(model, design):
        if len(views) < _MOST_VIEWS and ":".join(names) not in drawn:
            # A mean that the data cannot determine is simply not drawn.
            with suppress(LsqkitError):
                views.append(_view(model, names, lines))
                drawn |= {*names, ":".join(names)}
    return views


def _candidates(model: Model, design: FormulaDesign) -> Iterator[tuple[list[str], Variable | None]]:
    """The names of one or two predictors, interactions first. A number comes with the factor of its lines."""

    def size(variable: Variable) -> int:
        return variable.size(model.encoder.levels)

    for term in sorted(design.terms, key=lambda term: len(term.variables) == 1):
        factors = sorted((v for v in term.variables if v.is_factor), key=size, reverse=True)
        numbers = {name for v in term.variables if not v.is_factor for name in v.node.names()}
        names = [factor_source(factor.node).title() for factor in factors]
        if not factors or size(factors[0]) > _MOST_LEVELS or len(term.variables) > 2:
            continue
        if len(term.variables) == 1:
            yield names, None
            numbers = set() if _has_others(model) else {*design.measured}
        if len(factors) == 2 and size(factors[1]) <= len(PALETTE):
            yield names, None
        elif size(factors[0]) <= _MOST_LINES and not sole_variable(model):
            yield from (([name, *names], factors[0]) for name in design.measured if name in numbers)


def _means(model: Unbiased, names: list[str], at: dict[str, Any] | None) -> pl.DataFrame:
    with warnings.catch_warnings(action="ignore", category=LsqkitWarning):
        return means(model, names[0], names[1:], at, 0.95)


def _view(model: Unbiased, names: list[str], lines: Variable | None) -> View:
    name, title = ":".join(names), "Means by " + " and ".join(shortened(each, 18) for each in names)
    extent, at = model.row_counts.extent, None
    if lines and extent is not None:
        at = {names[0]: as_times(model, names[0], extent[:, model.encoder.design.measured.index(names[0])])}
    if not (table := _means(model, names, at))["estimate"].count():
        raise LsqkitError("The data determine none of these means.")
    if lines is None:
        captions = [_HELD, "Bars are 95% intervals."]
        return View(name, title, captions, [], partial(_levels, model, table, names))
    levels = enumerate(model.encoder.levels[lines.name].names)
    inputs = {level: Along(Node("name", names[0]), lines.name, k) for k, level in levels}
    captions = [_HELD, "Each dot is its line plus a residual."] * _has_others(model)
    captions.append("Bands are 95% intervals.")
    return View(name, title, captions, [*inputs.values()], partial(_lines, model, names, inputs))


def _has_others(model: Model) -> bool:
    """Whether the model has more predictors than a number and a factor, which one panel can show whole."""
    return len(model.encoder.design.roles(outputs=False)) > 2


def _levels(
    model: Model, table: pl.DataFrame, names: list[str], output: int, cloud: Cloud, axes: Axes
) -> None:
    table = table.filter(output=model.outputs[output])
    along, by = table.columns[1:3]
    lines = table.partition_by(by, maintain_order=True) if names[1:] else [table]
    entries: list[tuple[Artist, str]] = []
    for k, (own, colour) in enumerate(zip(lines, PALETTE, strict=False)):
        x, marks = np.arange(own.height) + 0.06 * (k - (len(lines) - 1) / 2), "o-" if names[1:] else "o"
        axes.vlines(x, own["conf_low"].to_numpy(), own["conf_high"].to_numpy(), colour, linewidth=1.5)
        (line,) = axes.plot(x, own["estimate"].to_numpy(), marks, color=colour, linewidth=1.3, markersize=5)
        entries.append((line, shortened(f"{names[-1]} = {own[by][0]}")))
    levels = [str(level) for level in lines[0][along]]
    name_ticks(axes.xaxis, levels, 12, slanted=sum(map(len, levels[:12])) > 40)
    axes.set_xlim(-0.5, len(levels) - 0.5)
    if names[1:]:
        legend(axes, entries, loc="best")
    label(axes, shortened(names[0]), shortened(model.outputs[output]))


def _lines(
    model: Unbiased, names: list[str], inputs: dict[str, Along], output: int, cloud: Cloud, axes: Axes
) -> None:
    """Each level's line spans its own rows only."""
    entries: list[tuple[Artist, str]] = []
    is_few = len(inputs) <= len(PALETTE)
    colours = (
        PALETTE if is_few else [to_hex(colormaps["tab20"](k)) for k in (*range(0, 20, 2), *range(1, 20, 2))]
    )
    for (level, variable), colour in zip(inputs.items(), colours, strict=False):
        if np.isnan(x := cloud.along(variable)).all():
            continue
        grid = grid_over(x)
        table = _means(model, names, {names[0]: as_times(model, names[0], grid), names[1]: [level]})
        own = table.filter(output=model.outputs[output])
        mean, low, high = own["estimate", "conf_low", "conf_high"].to_numpy().T
        y = np.interp(x, grid, mean) + cloud.points.residual
        x, grid = (placed_along(axes, as_times(model, names[0], values)) for values in (x, grid))
        dots(axes, cloud, x, y, colour)
        band(axes, grid, low, high, colour, 0.2)
        (line,) = axes.plot(grid, mean, color=colour, linewidth=1.6, zorder=3)
        entries.append((line, shortened(f"{names[1]} = {level}" if is_few else level)))
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "labelspacing": 0.2, "handlelength": 1}
    legend(axes, entries, **({"loc": "best"} if is_few else beside))
    label(axes, shortened(names[0]), shortened(model.outputs[output]) + ", adjusted" * _has_others(model))
