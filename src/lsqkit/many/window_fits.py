"""Solve every window, and forecast the rows after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from lsqkit.many.problems import stack_of, typical_sizes
from lsqkit.many.window_repairs import WindowRows, repair
from lsqkit.many.windows import Windows
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.numerics.threads import cores, each_in_parallel
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.predict.prediction import encodable
from lsqkit.solvers.stack import Solved, Stack, StackRows
from lsqkit.spec import Spec

# Windows are solved in runs of about this many, whose results stay in the cache.
_RUN = 1 << 15


@dataclass(frozen=True)
class WindowFits:
    """`aliased` is (windows, terms), for those that lack a coefficient although they have the rows."""

    table: pl.DataFrame
    aliased: Mask


def fit_windows(
    encoder: Encoder, spec: Spec, windows: Windows, usable: Sample, min_rows: int, weight_ratio: float
) -> WindowFits:
    """`usable` is the sample of the windows' batch."""
    batch, kept, summed = windows.batch, usable.kept, encoder.rows(usable)
    stack = replace(stack_of(encoder, spec, whole=False), typical=typical_sizes(encoder, batch))
    begin, end = (_among(kept, batch.size, bounds) for bounds in (windows.begin, windows.end))
    clock = windows.clock if kept is None or windows.clock is None else windows.clock[kept]
    n = sizes = end - begin
    if usable.counts is not None:
        totals = np.append(0, usable.counts.astype(np.int64).cumsum())
        n = totals[end] - totals[begin]
    enough = sizes >= min_rows

    # A row needs neither its output nor its weight to be forecast.
    targets = replace(batch, columns={name: batch.columns[name] for name in encoder.design.roles(False)})
    placed, places = encodable(encoder.without_options(), targets), None
    if len(placed.places) < batch.size:
        targets, places = targets.take(placed.places), placed.places
    ahead, beyond = (_among(places, batch.size, bounds) for bounds in (windows.end, windows.beyond))

    rows = WindowRows(
        encoder=encoder,
        spec=spec,
        usable=usable,
        targets=targets,
        windows=StackRows(
            stack.blocks(summed), summed.size, begin, end, None, summed.weights, clock, windows.clock
        ),
        forecasts=StackRows(stack.blocks(placed.rows), targets.size, ahead, np.where(enough, beyond, ahead)),
        n=n,
        enough=enough,
        fitted=np.full((targets.size, stack.outputs), np.nan),
    )
    # A run begins by summing its first windows whole, so it must be long beside them.
    step = max(min(32 * int(sizes.max()), -(-batch.size // cores())), _RUN)
    runs = range(0, batch.size, step)
    parts = each_in_parallel(lambda start: _solve(stack, weight_ratio, rows[start : start + step]), runs)
    forecast = _column(rows, "forecast", placed.scattered(rows.fitted + placed.offset.hi))
    table = pl.concat(part.table for part in parts).insert_column(3, forecast)
    return WindowFits(table, np.concatenate([part.aliased for part in parts]))


def _among(kept: Indices | None, size: int, bounds: Indices) -> Indices:
    """Bounds among all the rows, as bounds among those that are kept."""
    return bounds if kept is None else np.bincount(kept + 1, minlength=size + 1).cumsum()[bounds]


def _solve(stack: Stack, weight_ratio: float, rows: WindowRows) -> WindowFits:
    solved, n = Solved.empty(len(rows.n), stack), rows.n
    stack.solve_windows(rows.windows, rows.forecasts, fitted=rows.fitted, **solved.arrays())
    solved.settle(n)
    repair(rows, solved, stack, stack.unsound(solved, n, weight_ratio) & rows.enough)
    solved.blank(np.flatnonzero(~rows.enough))

    sigma = solved.sd(n)
    if rows.encoder.row_options.sigma is None:
        np.multiply(solved.spread, sigma[..., None], out=solved.spread)
    results = {"sigma": sigma, "r2": solved.shares()[0], "coef": solved.coef, "std_error": solved.spread}
    table = pl.DataFrame([pl.Series("n", n), *(_column(rows, name, each) for name, each in results.items())])
    aliased = np.isnan(solved.coef[:, 0])
    return WindowFits(table, aliased[np.flatnonzero(aliased.any(axis=1) & rows.enough)])


def _column(rows: WindowRows, name: str, values: Floats) -> pl.Series:
    """From (windows, outputs) or (windows, outputs, terms). Several outputs make a struct too."""
    fields = [rows.encoder.design.outputs, rows.encoder.columns.names][: values.ndim - 1]
    return _nested(name, values[:, 0], fields[1:]) if rows.spec.vector else _nested(name, values, fields)


def _nested(name: str, values: Floats, fields: Sequence[Sequence[str]]) -> pl.Series:
    if not fields:
        return pl.Series(name, values, nan_to_null=True)
    return pl.DataFrame(
        [_nested(field, values[:, k], fields[1:]) for k, field in enumerate(fields[0])]
    ).to_struct(name)
