"""Panels not yet drawn. A figure sets them in a grid; the page draws each alone, so that they reflow."""

import io
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lsqkit.report.plots.style import LITERAL, MUTED, dress, shortened
from lsqkit.report.printable import plain

_CAPTION_LETTERS_PER_INCH = 15


class Plot(Figure):
    """A notebook shows a plain Figure only after pyplot has been used. It shows this one regardless."""

    def png(self, dpi: int) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=dpi, metadata={"Software": None})
        return picture.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png(100)


@dataclass(frozen=True)
class Panel:
    """The size is in inches."""

    title: str
    draw: Callable[[Axes], None]
    width: float = 4.6
    height: float = 3.4


@dataclass(frozen=True)
class Sheet:
    rows: Sequence[Sequence[Panel]]
    captions: Sequence[str] = ()

    def figure(self) -> Plot:
        width = max(sum(panel.width for panel in row) for row in self.rows)
        heights = [max(panel.height for panel in row) for row in self.rows]
        caption = textwrap.wrap(plain(" ".join(self.captions)), int(width * _CAPTION_LETTERS_PER_INCH))
        figure = Plot((width, sum(heights) + 0.16 * len(caption)), layout="constrained", facecolor="white")
        columns = max(map(len, self.rows))
        grid = figure.add_gridspec(len(self.rows), columns, height_ratios=heights, hspace=0.04, wspace=0.04)
        for k, row in enumerate(self.rows):
            for column, panel in enumerate(row):
                axes = figure.add_subplot(grid[k, :] if len(row) == 1 else grid[k, column])
                axes.set_title(panel.title, loc="left", fontsize=10.5, fontweight="bold", **LITERAL)
                panel.draw(axes)
                dress(axes)
        if caption:
            figure.supxlabel("\n".join(caption), x=0.01, ha="left", fontsize=8, color=MUTED, **LITERAL)
        return figure


def in_rows(panels: Sequence[Panel], across: int) -> list[Sequence[Panel]]:
    return [panels[start : start + across] for start in range(0, len(panels), across)]


def titled(title: str, output: str, outputs: int) -> str:
    return title if outputs == 1 else f"{shortened(output)}\n{title}"
