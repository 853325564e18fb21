"""What a model says of its factors: adjusted means, and lines that show an interaction."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from lsqkit.design.calls import factor_source
from lsqkit.design.coding import Variable
from lsqkit.design.expressions import UNITS
from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import LsqkitError, LsqkitWarning
from lsqkit.model import Model, Unbiased
from lsqkit.questions.means import means
from lsqkit.report.plots.sheet import Panel
from lsqkit.report.plots.style import PALETTE, label, legend, name_ticks, shortened

_MOST_PANELS, _MOST_LEVELS = 4, 60


def means_panels(model: Model, output: int) -> list[Panel]:
    """One for each interaction with a factor, and for each factor that is in none."""
    design = model.encoder.design
    if not (isinstance(model, Unbiased) and isinstance(design, FormulaDesign)):
        return []
    # A mean that the data cannot determine is simply not drawn.
    with warnings.catch_warnings(action="ignore", category=LsqkitWarning):
        return list(islice(_panels(model, design, model.outputs[output]), _MOST_PANELS))


def _panels(model: Unbiased, design: FormulaDesign, output: str) -> Iterator[Panel]:
    drawn: set[str] = set()
    for along, by in dict.fromkeys(_views(model, design)):
        if by is None and along in drawn:
            continue
        at, extent = None, model.row_counts.extent
        if by is not None and along in design.measured and extent is not None:
            least, greatest = extent[:, design.measured.index(along)]
            at = {along: np.linspace(least, greatest, 40)}
        with suppress(LsqkitError):
            table = means(model, along, by, at, 0.95).filter(pl.col("output") == output)
            if table["estimate"].count():
                drawn |= {along, by or along}
                title = f"Means by {shortened(along, 18)}" + (f" and {shortened(by, 18)}" if by else "")
                yield Panel(title, partial(_draw, table, by is not None, at is not None))


def _views(model: Model, design: FormulaDesign) -> Iterator[tuple[str, str | None]]:
    """What goes along the axis, and the factor if any that gets a line for each level. Interactions first."""

    def size(variable: Variable) -> int:
        return variable.size(model.encoder.levels)

    for term in sorted(design.terms, key=lambda term: len(term.variables) == 1):
        factors = sorted((v for v in term.variables if v.is_factor), key=size, reverse=True)
        names = [factor_source(factor.node).title() for factor in factors]
        numbers = {name for v in term.variables if not v.is_factor for name in v.node.names()}
        numbers = {name for name in numbers & {*design.measured} if design.kinds[name] not in UNITS}
        if not factors or size(factors[0]) > _MOST_LEVELS:
            continue
        if len(term.variables) == 1:
            yield names[0], None
        elif len(term.variables) == 2 and size(factors[-1]) <= len(PALETTE):
            yield from ((along, names[-1]) for along in (*names[:-1], *sorted(numbers)))


def _draw(table: pl.DataFrame, has_lines: bool, numeric: bool, axes: Axes) -> None:
    along, by = table.columns[1:3]
    lines = table.partition_by(by, maintain_order=True) if has_lines else [table]
    entries: list[tuple[Artist, str]] = []
    for k, (own, colour) in enumerate(zip(lines, PALETTE, strict=False)):
        estimate, low, high = (own[name].to_numpy() for name in ("estimate", "conf_low", "conf_high"))
        if numeric:
            x = own[along].to_numpy()
            axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
        else:
            x = np.arange(own.height) + 0.06 * (k - (len(lines) - 1) / 2)
            axes.vlines(x, low, high, colour, linewidth=1.5)
        style = "-" if numeric else "o-" if has_lines else "o"
        (line,) = axes.plot(x, estimate, style, color=colour, linewidth=1.3, markersize=5)
        entries.append((line, shortened(f"{by} = {own[by][0]}")))
    if not numeric:
        levels = [str(level) for level in lines[0][along]]
        name_ticks(axes.xaxis, levels, 12, slanted=sum(map(len, levels[:12])) > 40)
        axes.set_xlim(-0.5, len(levels) - 0.5)
    if has_lines:
        legend(axes, entries, loc="best")
    label(axes, shortened(along), shortened(table["output"][0]))
