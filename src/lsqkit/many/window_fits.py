"""Solve every window, and forecast the rows after it."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lsqkit.batch import Batch
from lsqkit.linalg.extended import Floats, Indices, Mask
from lsqkit.linalg.stack import Solved, StackRows
from lsqkit.many.problems import stack_of, typical_sizes
from lsqkit.many.window_repairs import Repair
from lsqkit.many.windows import Windows
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.threads import cores, thread_pool
from lsqkit.passes.weighting import Weighting
from lsqkit.predict.prediction import encodable
from lsqkit.spec import Spec

# Fewer windows than this are not worth a thread.
_LEAST_SHARE = 5000


@dataclass(frozen=True)
class WindowFits:
    """Shaped as in `Solved`. All but `n` are NaN for a window that has not `enough` rows."""

    n: Floats
    enough: Mask
    sigma: Floats
    r2: Floats
    forecast: Floats
    coef: Floats
    std_error: Floats


def fit_windows(
    encoder: Encoder, spec: Spec, batch: Batch, windows: Windows, min_rows: int, row_counts: RowCounts
) -> WindowFits:
    """The batch is in the windows' order."""
    stack = replace(stack_of(encoder, spec, whole=False), typical=typical_sizes(encoder, batch))
    usable = encoder.sample(batch)
    rows, kept = encoder.rows(usable), usable.kept
    begin, end = _among(kept, windows.begin, batch.size), _among(kept, windows.end, batch.size)
    clock = windows.clock if kept is None or windows.clock is None else windows.clock[kept]
    summed = StackRows(stack.blocks(rows), rows.size, begin, end, None, rows.weights, clock, windows.clock)
    totals = np.append(0.0, usable.copies.cumsum())
    n, enough = totals[end] - totals[begin], end - begin >= min_rows

    # A row needs neither its output nor its weight to be forecast.
    predictors = replace(
        batch, columns={name: batch.columns[name] for name in encoder.design.roles(outputs=False)}
    )
    placed = encodable(replace(encoder, weighting=Weighting()), predictors)
    places = None if len(placed.places) == batch.size else placed.places
    ahead, beyond = _among(places, windows.ahead, batch.size), _among(places, windows.beyond, batch.size)
    forecasts = StackRows(stack.blocks(placed.rows), placed.rows.size, ahead, np.where(enough, beyond, ahead))

    solved, fitted = Solved.empty(batch.size, stack), np.full((placed.rows.size, stack.outputs), np.nan)
    weight_ratio = row_counts.heaviest / row_counts.lightest

    def solve(at: slice) -> Indices:
        part = solved[at]
        stack.solve_windows(summed[at], forecasts[at], part, fitted)
        part.settle(n[at])
        return (
            np.flatnonzero((stack.unsound(part, n[at], weight_ratio) | part.cancels(n[at])) & enough[at])
            + at.start
        )

    edges = np.linspace(0, batch.size, min(cores(), batch.size // _LEAST_SHARE + 1) + 1).astype(int)
    with thread_pool() as pool:
        unsound = np.concatenate(list(pool.map(solve, (slice(*pair) for pair in pairwise(edges)))))
    if unsound.size:
        targets = predictors if places is None else predictors.take(places)
        Repair(encoder, spec, usable, targets, summed, forecasts, n, solved, fitted).run(unsound)

    solved.blank(np.flatnonzero(~enough))
    sigma = solved.sd(n)
    if encoder.weighting.sigma is None:
        np.multiply(solved.spread, sigma[..., None], out=solved.spread)
    forecast = placed.scattered(fitted + placed.offset.hi)
    return WindowFits(n, enough, sigma, solved.r2, forecast, solved.coef, solved.spread)


def _among(kept: Indices | None, bounds: Indices, size: int) -> Indices:
    """Bounds among all the rows, as bounds among those that are kept."""
    return bounds if kept is None else np.bincount(kept + 1, minlength=size + 1).cumsum()[bounds]
