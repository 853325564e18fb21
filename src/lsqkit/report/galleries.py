"""The report's plots, as pictures to embed. Each panel is its own, so that a phone can stack them."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lsqkit.errors import LsqkitError
from lsqkit.model import Model
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.report.penalty_path import traces
from lsqkit.report.plots.coefficients import coefficient_sheet
from lsqkit.report.plots.fit import fit_sheet, shown_outputs
from lsqkit.report.plots.path import path_panels
from lsqkit.report.plots.sheet import Panel, Sheet

# Lettering stays legible on a phone up to this width, in inches.
_WIDEST, _DPI = 5.2, 150


@dataclass(frozen=True)
class Picture:
    title: str
    png_base64: str


@dataclass(frozen=True)
class Gallery:
    heading: str
    pictures: list[Picture]
    captions: Sequence[str]


def _picture(panel: Panel) -> Picture:
    figure = Sheet([[replace(panel, width=min(panel.width, _WIDEST))]]).figure()
    return Picture(panel.title, base64.b64encode(figure.png(_DPI)).decode("ascii"))


def _gallery(heading: str, sheet: Sheet) -> Gallery:
    return Gallery(heading, [_picture(panel) for row in sheet.rows for panel in row], sheet.captions)


def galleries(model: Model, encoder: Encoder, passes: Passes) -> Iterator[Gallery]:
    yield _gallery("Fit and residuals", fit_sheet(model, encoder, passes))
    yield _gallery("Coefficients", coefficient_sheet(model))
    if model.spec.penalised:
        try:
            found = list(traces(model, encoder, passes, shown_outputs(model)))
        except LsqkitError as error:
            yield Gallery("Penalty", [], [f"The path cannot be drawn. {error}"])
        else:
            yield _gallery("Penalty", Sheet([path_panels(trace, len(model.outputs)) for trace in found]))
