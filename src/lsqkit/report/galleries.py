"""The report's plots, as pictures to embed. Each panel is its own, so that a phone can stack them."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from lsqkit.errors import LsqkitError
from lsqkit.model import Model, Penalised
from lsqkit.passes.dataset import Dataset
from lsqkit.predict.curve import sole_variable
from lsqkit.report.plots.coefficients import coefficient_sheet
from lsqkit.report.plots.fit import fit_sheets, shown_outputs
from lsqkit.report.plots.path import path_panels
from lsqkit.report.plots.sheet import Panel, Sheet
from lsqkit.report.summary import number

# Lettering stays legible on a phone up to this width, in inches.
_WIDEST, _DPI = 5.2, 150
_MOST_FOR_PATH = 500


@dataclass(frozen=True)
class Gallery:
    """Each picture is its title and its PNG in base 64."""

    heading: str
    pictures: list[tuple[str, str]]
    captions: Sequence[str]


def galleries(model: Model, dataset: Dataset, ids: Iterable[pl.Series] | None) -> Iterator[Gallery]:
    sheets = dict(zip(("The fit", "Residuals"), fit_sheets(model, dataset, ids), strict=True))
    if model.listed.sum() - model.columns.layout.intercept > 1 and sole_variable(model) is None:
        sheets["Coefficients"] = coefficient_sheet(model)
    if isinstance(model, Penalised) and "aliased" not in model.spec:
        sheets["Penalty"] = _path_sheet(model, dataset)
    for heading, sheet in sheets.items():
        if sheet.rows or sheet.captions:
            pictures = [(panel.title, _picture(panel)) for row in sheet.rows for panel in row]
            yield Gallery(heading, pictures, sheet.captions)


def _picture(panel: Panel) -> str:
    figure = Sheet([[replace(panel, width=min(panel.width, _WIDEST))]]).figure()
    return base64.b64encode(figure.png(_DPI)).decode("ascii")


def _path_sheet(model: Penalised, dataset: Dataset) -> Sheet:
    outputs = shown_outputs(model)
    chosen = (model.lasso if "lasso" in model.spec else model.ridge)[outputs]
    if not model.spec.automatic and min(model.row_counts.n, len(model.columns.names)) > _MOST_FOR_PATH:
        return Sheet([], ["The path is left out, as for so large a model it costs many times the fit."])
    try:
        traces = list(model.path(dataset).traces(outputs, None, also=chosen))
    except LsqkitError as error:
        return Sheet([], [f"The path cannot be drawn. {error}"])
    rows, captions, scale = [], [], model.scale if model.spec["standardize"] else None
    for trace, penalty in zip(traces, chosen, strict=True):
        rows.append(path_panels(trace, penalty, scale, len(model.outputs)))
        if np.isfinite(mse := trace.errors[np.abs(trace.penalties - penalty).argmin()]):
            captions.append(f"The cross-validated mean squared error of {trace.output} is {number(mse, 4)}.")
    return Sheet(rows, captions)
