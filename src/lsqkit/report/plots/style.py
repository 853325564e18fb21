"""Colours, axes and legends, set on each artist because matplotlib's own settings are global."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from lsqkit.numerics.extended import Floats
from lsqkit.report.printable import plain

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, RED, AMBER = "#0072b2", "#d55e00", "#e69f00"
PALETTE = BLUE, RED, "#009e73", AMBER, "#cc79a7", "#56b4e9"
INK, MUTED, FAINT = "#1f2933", "#66707a", "#e6e9ec"

# For any text that may hold a user's name: without it, "$5 to $_10" is parsed as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def shortened(name: str, most: int = 36) -> str:
    """Cut in the middle, since the levels of one factor differ only at the end."""
    name = plain(name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def dress(axes: Axes) -> None:
    axes.set_facecolor("white")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(which="both", labelsize=8.5, color=MUTED, labelcolor=INK)
    if not axes.images:
        axes.grid(color=FAINT, linewidth=0.6)
    for axis in axes.xaxis, axes.yaxis:
        axis.get_offset_text().set_fontsize(8.5)


def label(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, fontsize=9.5, color=INK, **LITERAL)
    axes.set_ylabel(y, fontsize=9.5, color=INK, **LITERAL)


def name_ticks(axis: Axis, names: Sequence[str], most: int, slanted: bool = False) -> None:
    """At 0, 1, 2 and so on, skipping evenly if there are more than `most`."""
    step = -(-len(names) // most)
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axis.set_ticks(
        range(0, len(names), step), [shortened(name) for name in names[::step]], **LITERAL, **slant
    )


def placed_along(axes: Axes, values: NDArray[Any]) -> Floats:
    """Give the horizontal axis ticks that suit these numbers or times, and return their places on it."""
    if values.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        return np.asarray(date2num(values))  # type: ignore[no-untyped-call]
    numbers = values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values.astype(float)
    if not (numbers % 1 > 0).any():
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return np.asarray(numbers)


def band(axes: Axes, x: Floats, low: Floats, high: Floats, colour: str, alpha: float) -> Artist:
    return axes.fill_between(x, low, high, color=colour, alpha=alpha, linewidth=0, zorder=1)


def forest(axes: Axes, names: Sequence[str], estimate: Floats, low: Floats, high: Floats) -> None:
    """A row for each name, from the top down, with a dot for its estimate and a bar for its interval."""
    rows = np.arange(len(names))
    axes.hlines(rows, low, high, BLUE, linewidth=1.8)
    axes.scatter(estimate, rows, 24, BLUE, zorder=3)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    name_ticks(axes.yaxis, names, len(names))
    axes.locator_params(axis="x", nbins=4)


def zero_line(axes: Axes) -> None:
    axes.axhline(0, color=MUTED, linewidth=0.8, zorder=1)


def legend(axes: Axes, entries: Sequence[tuple[Artist, str]], **placing: Any) -> None:
    # The names go in afterwards, as matplotlib drops any that starts with an underscore.
    handles, blanks = [artist for artist, _ in entries], ["-"] * len(entries)
    box = axes.legend(handles, blanks, fontsize=8, framealpha=0.85, edgecolor="none", **placing)
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=name, **LITERAL)


def explain(axes: Axes, reason: str) -> None:
    """In place of a plot that would have nothing on it."""
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, reason, transform=axes.transAxes, ha="center", va="center", fontsize=9, color=MUTED)
