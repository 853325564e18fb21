"""Times as whole steps, in which lags and dependent errors are counted."""

from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Batch, Column, Labels
from lsqkit.errors import DataError, OptionError
from lsqkit.passes.dataset import Dataset

Steps: TypeAlias = NDArray[np.int64]
Times: TypeAlias = NDArray[Any]
# How far times such as 2001.083 may stray from a whole number of gaps.
_SLACK = 0.05


@dataclass(frozen=True)
class Calendar:
    """The distinct times in order, and the step of each. `gap` is one step, where they have a common one."""

    times: Times
    steps: Steps
    gap: float | None

    @staticmethod
    def of(times: Times, gap: float | None = None) -> "Calendar":
        """From distinct times in order. New rows are given the `gap` of the fit."""
        is_run = times.dtype.kind == "i" and len(times) > 1 and int(times[-1]) - int(times[0]) < len(times)
        if is_run and gap in (None, 1):
            return Calendar(times, np.arange(len(times)), 1.0)
        apart = np.diff(times)
        if times.dtype.kind in "iuf" and apart.size:
            whole = times.dtype.kind != "f" or ((np.floor(apart) == apart) & (apart < 2**62)).all()
            common = gap or (_divisor(apart.astype(np.int64)) if whole else _least_gap(apart))
            multiples = apart / common
            steps = multiples.round()
            if np.abs(multiples - steps).max() <= (0 if whole and common % 1 == 0 else _SLACK):
                return Calendar(times, np.append(0, steps.astype(np.int64).cumsum()), float(common))
            if gap:
                raise DataError(f"The times of the fit step by {gap:g}, but these do not.")
        return Calendar(times, np.arange(len(times)), gap)

    def steps_of(self, times: Times) -> Steps:
        if self.gap == 1 and times.dtype.kind == self.times.dtype.kind == "i":
            return np.asarray(np.subtract(times, self.times[0], dtype=np.int64))
        return self.steps[np.searchsorted(self.times, times)]

    @property
    def notes(self) -> tuple[str, ...]:
        if self.gap is not None or len(self.times) < 2:
            return ()
        kind = "dates" if self.times.dtype.kind == "M" else "times"
        return (f"Time steps along the {len(self.times):,} distinct {kind} in the data, however far apart.",)


def _divisor(apart: Steps) -> int:
    return 1 if apart.min() == 1 else int(np.gcd.reduce(apart))


def _least_gap(apart: Times) -> float:
    """Averaged over its rounded forms."""
    return float(apart[apart < apart.min() * (1 + 2 * _SLACK)].mean())


def times_of(column: Column) -> Times:
    """Numbers or dates, with NaN or NaT where one is missing. The formula may have read them as labels."""
    if not isinstance(column, Labels):
        return column
    for dtype, missing in (("f8", b"nan"), ("M8", b"NaT")):
        try:
            return np.append(column.keys.astype("S"), missing).astype(dtype)[column.codes]
        except ValueError:
            continue
    raise OptionError(f"time= must be numbers or dates, not text such as {column.levels[0]!r}.")


def distinct_times(*parts: Times) -> Times:
    import polars as pl

    times = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if len(times) > 1 and (times[1:] > times[:-1]).all():
        return times
    if times.dtype.kind == "i" and times.size:
        first = int(times.min())
        if int(times.max()) - first < 8 * times.size:
            return np.asarray(np.flatnonzero(np.bincount(np.subtract(times, first, dtype=np.int64))) + first)
    times = times[~np.isnan(times)]
    if times.dtype.kind in "mM":
        return distinct_times(times.view(np.int64)).view(times.dtype)
    return pl.Series(times).unique().sort().to_numpy() if times.itemsize <= 8 else np.unique(times)


def calendar_of(dataset: Dataset) -> Calendar | None:
    """Rows that the fit drops still mark their time. Without time=, the rows' own order stands for it."""
    if (name := dataset.encoder.row_options.time) is None:
        dataset.passes.check_order("Without time=, the rows are taken in their own order")
        return None
    return Calendar.of(distinct_times(*dataset.passes.map(partial(_times_in, name), "Reading the times")))


def _times_in(name: str, batch: Batch) -> Times:
    return distinct_times(times_of(batch.columns[name]))
