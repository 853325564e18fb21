"""Residuals in order of time, and how much each resembles the one before."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import Labels
from lsqkit.design.formula import FormulaDesign
from lsqkit.linalg.extended import Floats
from lsqkit.model import Model
from lsqkit.passes.row_options import RowOptions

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


def durbin_watson(times: NDArray[Any], units: Labels | None, residuals: Floats) -> Floats:
    """For each column of residuals, within units. NaN if two rows share a time, which leaves no order."""
    ticks = times.view(np.int64) if times.dtype.kind in "mM" else times
    frame = pl.DataFrame({"unit": 0 if units is None else units.codes, "time": ticks})
    ordered = frame.with_row_index().sort("unit", "time")
    follows = np.diff(ordered["unit"]) == 0
    if not follows.any() or (np.diff(ordered["time"])[follows] == 0).any():
        return np.full(residuals.shape[1], np.nan)
    with np.errstate(all="ignore"):
        scaled = residuals[ordered["index"].to_numpy()] / np.abs(residuals).max(axis=0)
        return np.asarray((np.diff(scaled, axis=0)[follows] ** 2).sum(axis=0) / (scaled**2).sum(axis=0))
