"""The report's plots, as pictures to embed. Each panel is its own, so that a phone can stack them."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lsqkit.errors import LsqkitError
from lsqkit.model import Model, Penalised
from lsqkit.passes.dataset import Dataset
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


def galleries(model: Model, dataset: Dataset) -> Iterator[Gallery]:
    yield _gallery("Fit and residuals", fit_sheet(model, dataset))
    yield _gallery("Coefficients", coefficient_sheet(model))
    if isinstance(model, Penalised) and "aliased" not in model.spec:
        outputs, chosen = shown_outputs(model), model.lasso if "lasso" in model.spec else model.ridge
        try:
            traces = list(model.path(dataset).traces(outputs, None, also=chosen[outputs]))
        except LsqkitError as error:
            yield Gallery("Penalty", [], [f"The path cannot be drawn. {error}"])
        else:
            pairs = zip(traces, chosen[outputs], strict=True)
            yield _gallery("Penalty", Sheet([path_panels(*pair, len(model.outputs)) for pair in pairs]))
