"""Panels not yet drawn. A figure sets them in a grid; the page draws each alone, so that they reflow."""

import io
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lsqkit.errors import OptionError, listing, suggestion
from lsqkit.options import Texts
from lsqkit.options.values import listed
from lsqkit.report.plots.style import LITERAL, MUTED, dress, shortened
from lsqkit.report.printable import plain

MOST_OUTPUTS, MOST_PANELS = 4, 12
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
    """which= asks for it by `name`. The size is in inches, and `output` is empty if the fit has only one."""

    name: str
    title: str
    draw: Callable[[Axes], None]
    width: float = 4.6
    height: float = 3.4
    output: str = ""
    captions: Sequence[str] = ()

    def of(self, output: str, outputs: Sequence[str]) -> "Panel":
        return replace(self, output=output) if len(outputs) > 1 else self

    @property
    def full_name(self) -> str:
        return f"{self.output}: {self.name}" if self.output else self.name

    def draw_on(self, axes: Axes) -> None:
        lines = [shortened(self.output)] * bool(self.output) + [shortened(self.title, 48)]
        axes.set_title("\n".join(lines), loc="left", fontsize=10.5, fontweight="bold", **LITERAL)
        self.draw(axes)
        dress(axes)


@dataclass(frozen=True)
class Sheet:
    """`omitted` says what is left out. Of that, the `spare` panels are drawn if they are asked for."""

    rows: Sequence[Sequence[Panel]]
    captions: Sequence[str] = ()
    omitted: str = ""
    spare: Sequence[Panel] = ()

    @staticmethod
    def of(panels: Sequence[Panel], captions: Sequence[str], across: int = 2) -> "Sheet":
        """Of as many panels as can be read in one figure."""
        omitted = f"These are the first {MOST_PANELS} of {len(panels):,} panels." * (
            len(panels) > MOST_PANELS
        )
        return Sheet(in_rows(panels[:MOST_PANELS], across), captions, omitted, panels[MOST_PANELS:])

    @property
    def panels(self) -> list[Panel]:
        return [panel for row in self.rows for panel in row]

    @property
    def caption(self) -> str:
        own = (caption for panel in self.panels for caption in panel.captions)
        return " ".join(filter(None, dict.fromkeys([*own, *self.captions, self.omitted])))

    def shown(self, which: Texts, ax: Axes | None) -> Figure:
        """All the panels or those that `which` names, in a new figure or on the user's axes."""
        chosen = [panel for name in listed(which) for panel in self._named(name)]
        if ax is None:
            return (Sheet.of(chosen, self.captions) if chosen else self).figure()
        if not isinstance(ax, Axes):
            raise OptionError(f"ax= must be one matplotlib Axes, not {type(ax).__name__}.")
        if len(panels := chosen or self.panels) > 1:
            names = listing((repr(panel.full_name) for panel in panels), MOST_PANELS)
            raise OptionError(f"ax= holds one panel. Choose it with which=, from {names}.")
        panels[0].draw_on(ax)
        return ax.figure.figure

    def _named(self, name: str) -> list[Panel]:
        panels = [*self.panels, *self.spare]
        found = [panel for panel in panels if name in (panel.name, panel.full_name)]
        if not (found := found or [panel for panel in panels if panel.output and name == panel.output]):
            names = dict.fromkeys(panel.name for panel in panels)
            raise OptionError(f"This plot has no panel {name!r}. {suggestion(str(name), names)}")
        return found

    def figure(self) -> Plot:
        width = max(sum(panel.width for panel in row) for row in self.rows)
        heights = [max(panel.height for panel in row) for row in self.rows]
        caption = textwrap.wrap(plain(self.caption), int(width * _CAPTION_LETTERS_PER_INCH))
        figure = Plot((width, sum(heights) + 0.16 * len(caption)), layout="constrained", facecolor="white")
        columns = max(map(len, self.rows))
        grid = figure.add_gridspec(len(self.rows), columns, height_ratios=heights, hspace=0.04, wspace=0.04)
        for k, row in enumerate(self.rows):
            for column, panel in enumerate(row):
                panel.draw_on(figure.add_subplot(grid[k, :] if len(row) == 1 else grid[k, column]))
        if caption:
            figure.supxlabel("\n".join(caption), x=0.01, ha="left", fontsize=8, color=MUTED, **LITERAL)
        return figure


def in_rows(panels: Sequence[Panel], across: int) -> list[Sequence[Panel]]:
    return [panels[start : start + across] for start in range(0, len(panels), across)]
