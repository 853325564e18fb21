"""The plots of a fit against its rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from lsqkit.errors import counted
from lsqkit.inference import tables
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.predict.curve import sole_variable
from lsqkit.report.plots.curve import draw_curve
from lsqkit.report.plots.points import SAMPLED, Cloud, clouds
from lsqkit.report.plots.residuals import residual_panels
from lsqkit.report.plots.sheet import Panel, Sheet, in_rows, titled

MOST_OUTPUTS = 4


def plot_fit(model: Model, dataset: Dataset) -> Figure:
    """Residual plots and, for a model of one numeric variable, the curve with its bands."""
    return fit_sheet(model, dataset).figure()


def shown_outputs(model: Model) -> list[int]:
    """All of a few. Of many, those with the lowest, the median and the highest R²."""
    if len(model.outputs) <= MOST_OUTPUTS:
        return list(range(len(model.outputs)))
    order = np.argsort(np.nan_to_num(tables.statistics(model)["r2"].to_numpy(), nan=1.0), kind="stable")
    return [int(order[k]) for k in (0, len(order) // 2, -1)]


def fit_sheet(model: Model, dataset: Dataset) -> Sheet:
    outputs, rows = shown_outputs(model), []
    found = clouds(model, dataset, outputs)
    for output, cloud in zip(outputs, found, strict=True):
        panels = residual_panels(model, cloud)
        if sole_variable(model) is not None:
            panels.insert(0, Panel("Data and fit", partial(draw_curve, model, output, cloud)))
        name = model.outputs[output]
        rows.append([replace(p, title=titled(p.title, name, len(model.outputs))) for p in panels])
    captions = list(_captions(model, found))
    if len(rows) > 1:
        return Sheet(list(zip(*rows, strict=True)), captions)
    curve, residuals = rows[0][:-4], rows[0][-4:]
    return Sheet([*([replace(p, width=9.2, height=4.2)] for p in curve), *in_rows(residuals, 2)], captions)


def _captions(model: Model, found: list[Cloud]) -> Iterator[str]:
    cloud = found[0]
    if len(found) < len(model.outputs):
        yield f"Of {len(model.outputs):,} outputs, these have the lowest, the median and the highest R²."
    if cloud.rows > SAMPLED:
        yield (
            f"Blue dots are a fixed random sample of {SAMPLED:,} of the {cloud.rows:,} rows, and amber dots "
            "the most extreme and influential of the rest. The normal quantiles are those of all the rows."
        )
    if cloud.copies != model.row_counts.n:
        yield (
            f"The fit had {counted(model.row_counts.n, 'row')} and these are {cloud.copies:,}, but leverages "
            "and standardised residuals hold only for the rows fitted."
        )
    if np.ptp(cloud.points.copies):
        yield "Larger dots stand for more copies."
    lone = np.isnan(cloud.points.standard)
    if lone.any() and not lone.all():
        yield "Rows of leverage 1 have no standardised residual, and are left out where one is needed."
    yield "Numbers beside dots are rows of the data, counted from 0."
