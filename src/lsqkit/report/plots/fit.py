"""The plots of a fit against its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from lsqkit.inference import tables
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.predict.curve import sole_variable
from lsqkit.report.plots.clouds import clouds
from lsqkit.report.plots.curve import draw_curve
from lsqkit.report.plots.means import means_panels
from lsqkit.report.plots.points import SAMPLED, Cloud
from lsqkit.report.plots.residuals import residual_panels
from lsqkit.report.plots.sheet import Panel, Sheet, in_rows, titled
from lsqkit.report.plots.smooths import MOST_SPLINES, shown_splines, spline_panels

MOST_OUTPUTS = 4


def plot_fit(model: Model, dataset: Dataset, ids: Iterable[pl.Series] | None) -> Figure:
    """The curve or the means, above the plots of the residuals."""
    shape, residuals = fit_sheets(model, dataset, ids)
    return Sheet([*shape.rows, *residuals.rows], [*shape.captions, *residuals.captions]).figure()


def shown_outputs(model: Model) -> list[int]:
    """All of a few. Of many, those with the lowest, the median and the highest R²."""
    if len(model.outputs) <= MOST_OUTPUTS:
        return list(range(len(model.outputs)))
    order = np.argsort(np.nan_to_num(tables.statistics(model)["r2"].to_numpy(), nan=1.0), kind="stable")
    return [int(order[k]) for k in (0, len(order) // 2, -1)]


def fit_sheets(model: Model, dataset: Dataset, ids: Iterable[pl.Series] | None) -> tuple[Sheet, Sheet]:
    """What the model says, which may be no panels at all, and what it leaves."""
    outputs = shown_outputs(model)
    found = clouds(model, dataset, outputs, ids)
    shapes, captions = [means_panels(model, output) for output in outputs], []
    if any(shapes):
        captions.append(
            "Means weigh the levels of other factors equally, and hold other numbers at their means. "
            "Bars and bands are 95% intervals."
        )
    if splines := shown_splines(model):
        captions.append("Each smooth has a 95% band, and its dots are the smooth plus the residuals.")
        captions += [f"At most {MOST_SPLINES} smooths are drawn."] * (len(splines) == MOST_SPLINES)
    for panels, output, cloud in zip(shapes, outputs, found, strict=True):
        panels[:0] = spline_panels(model, output, cloud)
    if sole_variable(model) is not None:
        size = (9.2, 4.2) if len(outputs) == 1 else (4.6, 3.4)
        for panels, output, cloud in zip(shapes, outputs, found, strict=True):
            panels.insert(0, Panel("Data and fit", partial(draw_curve, model, output, cloud), *size))
    residuals = [residual_panels(model, cloud) for cloud in found]
    return (
        Sheet(_arranged(model, outputs, shapes), captions),
        Sheet(_arranged(model, outputs, residuals), list(_captions(model, found))),
    )


def _arranged(model: Model, outputs: list[int], panels: list[list[Panel]]) -> list[Sequence[Panel]]:
    """Two across for one output, and otherwise a column for each."""
    if len(outputs) == 1:
        return in_rows(panels[0], 2)
    columns = (
        [replace(panel, title=titled(panel.title, model.outputs[k], len(outputs))) for panel in own]
        for k, own in zip(outputs, panels, strict=True)
    )
    return list(zip(*columns, strict=False))


def _captions(model: Model, found: list[Cloud]) -> Iterator[str]:
    cloud = found[0]
    if len(found) < len(model.outputs):
        yield f"Of {len(model.outputs):,} outputs, these have the lowest, the median and the highest R²."
    if cloud.rows > SAMPLED:
        yield (
            f"Blue dots are a fixed random sample of {SAMPLED:,} of the {cloud.rows:,} rows, and amber dots "
            "the most extreme and influential of the rest. The normal quantiles are those of all the rows."
        )
    if not cloud.were_fitted:
        yield "These are not the rows that were fitted, so they have no leverages."
    if np.ptp(cloud.points.copies):
        yield "Larger dots stand for more copies."
    lone = np.isnan(cloud.points.standard)
    if lone.any() and not lone.all():
        yield "Rows of leverage 1 have no standardised residual, and are left out where one is needed."
    if np.isfinite(cloud.durbin_watson):
        yield "Durbin-Watson is near 2 for independent errors, and lower if each resembles the one before."
    yield cloud.naming
