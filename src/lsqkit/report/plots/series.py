"""Residuals in order of time, and how much each resembles the one before."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Labels
from lsqkit.design.formula import FormulaDesign
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.passes.calendar import FAR, Step
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.timeline import Dated, Timeline
from lsqkit.report.plots.points import Points

ROW_ORDER = ""


def time_column(model: Model, row_options: RowOptions) -> str | None:
    """What orders the rows: `time`, their own order if the fit assumed it, or its one column of dates."""
    if row_options.time is not None:
        return row_options.time
    if model.spec["se"] == "hac" or "correlation" in model.spec:
        return ROW_ORDER
    design = model.encoder.design
    kinds = design.kinds if isinstance(design, FormulaDesign) else {}
    dates = [name for name, kind in kinds.items() if kind in ("date", "datetime")]
    return dates[0] if len(dates) == 1 else None


class Series:
    """Every row's time, unit and weighted residuals, which must all be held to be sorted."""

    def __init__(self) -> None:
        self._times: list[NDArray[Any]] = []
        self._units: list[Labels] = []
        self._residuals: list[list[Floats]] = []

    def add(self, outputs: list[Points], units: Labels | None) -> None:
        self._times.append(outputs[0].time)
        self._units += [] if units is None else [units]
        self._residuals.append([points.weighted for points in outputs])

    def durbin_watson(self, output: int, step: Step | None) -> float:
        """From each unit's rows that are one step apart. NaN if there are none, or two rows share a time."""
        units, times = Labels.joined(self._units) if self._units else None, np.concatenate(self._times)
        timeline = Timeline.of(Dated(len(times), units, times), step)
        gaps = np.diff(timeline.places)
        if not ((gaps == 1).any() and gaps.all()):
            return np.nan
        residuals = np.concatenate([batch[output] for batch in self._residuals])[timeline.rows]
        with np.errstate(all="ignore"):
            scaled = residuals / np.abs(residuals).max()
            # The pairs across a hole count as the mean of the others.
            squares = (np.diff(scaled)[gaps == 1] ** 2).mean() * np.count_nonzero(gaps < FAR)
            return float(squares / (scaled**2).sum())
