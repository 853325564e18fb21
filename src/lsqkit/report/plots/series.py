"""Residuals in order of time, and how much each resembles the one before."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import Labels
from lsqkit.design.formula import FormulaDesign
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.passes.row_options import RowOptions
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

    def durbin_watson(self, output: int) -> float:
        """Within units. NaN if two rows share a time, which leaves them no order."""
        times = np.concatenate(self._times)
        rows = pl.DataFrame(
            {
                "unit": Labels.joined(self._units).codes if self._units else 0,
                "time": times.view(np.int64) if times.dtype.kind in "mM" else times,
                "residual": np.concatenate([batch[output] for batch in self._residuals]),
            }
        ).sort("unit", "time")
        follows = np.diff(rows["unit"]) == 0
        if not follows.any() or (np.diff(rows["time"])[follows] == 0).any():
            return np.nan
        with np.errstate(all="ignore"):
            scaled = rows["residual"].to_numpy() / np.abs(rows["residual"].to_numpy()).max()
            return float((np.diff(scaled)[follows] ** 2).sum() / (scaled**2).sum())
