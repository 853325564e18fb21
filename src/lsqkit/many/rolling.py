"""`rolling`: a fit for the window that ends at each row.

Decay is not precision: an old row is as noisy as a new one. With the decay D and the weights W, write
A = X'DWX and B = X'D²WX. Then E[e'DWe] = σ² (tr D − tr A⁻¹B), which gives σ², and the coefficients have the
covariance σ² A⁻¹BA⁻¹.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from lsqkit import limits
from lsqkit.batch import Batch
from lsqkit.errors import OptionError, counted, listing, warn
from lsqkit.many import look_ahead
from lsqkit.many.problems import (
    beyond_stacks,
    grouped,
    prepared,
    resting_terms,
    stack_of,
    typical_sizes,
    within_memory,
)
from lsqkit.many.window_repairs import FADED, WindowRows, repair
from lsqkit.many.windows import Length, Windows, length_of, windows_of
from lsqkit.model import notes
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import cores
from lsqkit.options import ColumnOption, Rolling, with_options
from lsqkit.options.values import count
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.row_counts import RowCounts, no_rows
from lsqkit.predict.prediction import encodable
from lsqkit.solvers.stack import Solved, Stack, StackRows
from lsqkit.spec import Spec

# Windows are solved in runs of about this many, whose results stay in the cache.
_RUN = 1 << 15


@with_options
def rolling(
    formula: str,
    data: Any,
    window: Length,
    time: ColumnOption = None,
    by: str | Sequence[str] | None = None,
    min_rows: int | None = None,
    half_life: Length = None,
    **options: Unpack[Rolling],
) -> pl.DataFrame:
    """One row for each row in: n, sigma, r2, forecast, and the structs coef and std_error.

    `window` is a number of rows, a duration such as "30d" along `time`, or None for all the rows so far.
    It ends at its row, and stays within its group of `by`. `forecast` comes from the window before.
    Results are null until there are `min_rows` usable rows. `half_life`, in rows or time, fades the weights.
    """
    length, fading = length_of("window", window, time), length_of("half_life", half_life, time)
    least = None if min_rows is None else count("min_rows", min_rows, 1)
    if isinstance(length, int):
        least = length if least is None else least
        if least > length:
            raise OptionError(f"min_rows={least} is more than the window of {counted(length, 'row')}.")
    dataset, spec = grouped(formula, data, by, {**options, "time": time})
    if refusal := beyond_stacks(dataset, spec):
        raise refusal
    dataset = prepared(dataset, spec, limits.STACKED_COLUMNS)
    encoder = dataset.encoder
    look_ahead.check_formula(encoder)
    dataset.passes.check_order()

    batch = Batch.joined(list(dataset.passes.map(Batch.read, "Reading")))
    sample = encoder.sample(batch)
    row_counts = RowCounts.of(batch, sample, None)
    if not row_counts.n:
        raise no_rows(row_counts, encoder.row_options)
    dataset.refuse_totals(replace(row_counts, extent=encoder.design.extent(sample.batch)))
    look_ahead.check_lags(encoder, batch)
    sentences = [*dataset.passes.scan.notes, *notes.about_rows(row_counts, encoder.row_options)]
    encoder, moved = look_ahead.with_early_baselines(encoder, sample.batch, least)

    windows = windows_of(batch, encoder.row_options, length, fading)
    usable = sample if windows.order is None else encoder.sample(windows.batch)
    weight_ratio = row_counts.heaviest / row_counts.lightest
    with within_memory(encoder, "windows"):
        table, remarks = _fit_windows(encoder, spec, windows, usable, least, weight_ratio)
    if sentences := [*sentences, *moved, *remarks]:
        warn(" ".join(sentences))
    if windows.order is None:
        return table
    places = np.full(batch.size, np.nan)
    places[windows.order] = np.arange(len(windows.order))
    return table.rechunk()[pl.Series(places, nan_to_null=True).cast(pl.UInt32)]


@np.errstate(over="ignore", invalid="ignore")
def _fit_windows(
    encoder: Encoder, spec: Spec, windows: Windows, usable: Sample, min_rows: int | None, weight_ratio: float
) -> tuple[pl.DataFrame, Iterator[str]]:
    """The table in the windows' order, and notes on it. `usable` is the sample of the windows' batch."""
    batch, kept, summed = windows.batch, usable.kept, encoder.rows(usable)
    stack = replace(stack_of(encoder, spec, whole=False), typical=typical_sizes(encoder, batch))
    first, begin, end = (
        _among(kept, batch.size, each) for each in (windows.first, windows.begin, windows.end)
    )
    clock = now = windows.clock
    if clock is not None and kept is not None:
        # Only a penalty depends on the weights' scale. Otherwise the decay starts at the last usable row.
        clock = clock[kept]
        now = now if "ridge" in spec else clock[np.maximum(end - 1, 0)]
    blocks = stack.blocks(summed)
    if clock is not None and usable.precision is not None:
        # One more column, whose weighted square undoes the precision, sums the decay alone.
        blocks.insert(-1, (usable.precision**-0.5, None))
        stack = replace(stack, columns=np.append(stack.columns, 0), counter=len(stack.columns))
    spans = StackRows(blocks, summed.size, begin, end, None, summed.weights, clock, now)
    n = sizes = end - begin
    if usable.counts is not None:
        totals = np.append(0, usable.counts.astype(np.int64).cumsum())
        n = totals[end] - totals[begin]
    resting = resting_terms(encoder)
    only_baselines = min_rows is not None and "ridge" not in spec
    levels = _LevelRows.of(summed, np.asarray(resting[0].any(axis=1)) if only_baselines else None)
    enough = sizes >= max(min_rows, 1) if min_rows is not None else _outnumber_terms(encoder, levels, spans)

    # A row needs neither its output nor its weight to be forecast.
    targets = replace(batch, columns={name: batch.columns[name] for name in encoder.design.roles(False)})
    placed, places = encodable(encoder.without_options(), targets), None
    if len(placed.places) < batch.size:
        targets, places = targets.take(placed.places), placed.places
    ahead, beyond = (_among(places, batch.size, bounds) for bounds in (windows.end, windows.beyond))
    forecasts = StackRows(stack.blocks(placed.rows), targets.size, ahead, np.where(enough, beyond, ahead))

    fitted = np.full((targets.size, stack.outputs), np.nan)
    rows = WindowRows(encoder, spec, usable, targets, spans, forecasts, first, n, enough, fitted)
    # A run begins by summing its first windows whole, so it must be long beside them.
    step = max(min(32 * int(sizes.max()), -(-batch.size // cores())), _RUN)
    runs = [rows[start : start + step] for start in range(0, batch.size, step)]
    task = partial(_solve, weight_ratio, levels, resting)
    tables, aliased, baseless = zip(*stack.run(task, runs, batch.size * stack.terms**3), strict=True)

    if "ridge" in spec and placed.rows.sparse is not None:
        # A ridge would take a level that its window lacks for the mean of the others.
        target, column = _cells(placed.rows)
        window = np.searchsorted(beyond, target, "right").clip(max=batch.size - 1)
        fitted[target[levels.last(column, end[window]) < begin[window]]] = np.nan
    forecast = _column(rows, "forecast", placed.scattered(fitted + placed.offset.hi))
    remarks = _notes(encoder, np.vstack(aliased), np.vstack(baseless))
    return pl.concat(tables).insert_column(3, forecast), remarks


def _among(kept: Indices | None, size: int, bounds: Indices) -> Indices:
    """Bounds among all the rows, as bounds among those that are kept."""
    return bounds if kept is None else np.bincount(kept + 1, minlength=size + 1).cumsum()[bounds]


def _cells(rows: Rows) -> tuple[Indices, Indices]:
    """The row and the column of each entry of a term with a factor."""
    if rows.sparse is None:
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    row = np.arange(rows.size).repeat(np.diff(rows.sparse.starts))
    return row, rows.leading + rows.sparse.indices.astype(np.intp)


@dataclass(frozen=True)
class _LevelRows:
    """Where each factor's columns have entries, as the sorted numbers column · size + row."""

    cells: Indices
    size: int

    @staticmethod
    def of(rows: Rows, wanted: Mask | None) -> "_LevelRows":
        row, column = _cells(rows)
        if wanted is not None:
            kept = np.flatnonzero(wanted[column])
            row, column = row[kept], column[kept]
        order = np.argsort(column.astype(np.int16), kind="stable")
        return _LevelRows(np.append(-1, (column * rows.size + row)[order]), rows.size)

    def last(self, column: Indices | int, end: Indices) -> Indices:
        """The last row before `end` that has an entry in the column. Negative if there is none."""
        start = column * self.size
        return self.cells[np.searchsorted(self.cells, start + end) - 1] - start


def _outnumber_terms(encoder: Encoder, levels: _LevelRows, spans: StackRows) -> Mask:
    """The windows with more rows than terms, not counting those of the levels that they lack."""
    sizes, positions = spans.end - spans.begin, encoder.columns.layout.positions
    enough = sizes > len(positions)
    few = spans[np.flatnonzero(~enough)]
    of_factors = positions[positions >= encoder.formula_design.structure.dense_width]
    lacking = sum(levels.last(column, few.end) < few.begin for column in of_factors)
    enough[~enough] = sizes[~enough] > len(positions) - lacking
    return enough


@np.errstate(all="ignore")
def _solve(
    weight_ratio: float, levels: _LevelRows, resting: tuple[Mask, Mask], stack: Stack, rows: WindowRows
) -> tuple[pl.DataFrame, Mask, Mask]:
    """A run's table, and (windows, terms) masks of what is null by aliasing and for lack of a baseline."""
    solved, n, spans = Solved.empty(len(rows.n), stack), rows.n, rows.windows
    decay = {} if spans.clock is None else {"decay": np.empty((len(n), 2))}
    stack.solve_windows(spans, rows.forecasts, fitted=rows.fitted, **solved.arrays(), **decay)
    solved.settle(n)
    repair(rows, solved, stack, stack.unsound(solved, n, weight_ratio) & rows.enough)
    solved.blank(np.flatnonzero(~rows.enough))
    aliased = np.isnan(solved.coef[:, 0])

    rests, is_main = resting
    baseless = np.zeros_like(aliased)
    for column in np.flatnonzero(rests.any(axis=1)).tolist():
        last = levels.last(column, spans.end)
        lacks = last < spans.begin
        if spans.clock is not None and spans.now is not None:
            lacks |= spans.now.hi - spans.clock.hi[last.clip(0)] >= FADED
        # A combination of levels that has never occurred may be impossible, and is left to aliasing.
        lost = np.flatnonzero(lacks & rows.enough & (is_main[column] | (last >= rows.first)))
        baseless[lost] |= rests[column]
        for values in solved.coef, solved.unit_error:
            values[np.ix_(lost, np.arange(stack.outputs), rests[column])] = np.nan

    sigma, more = solved.sd(n), {}
    if decay:
        sigma, more["df_resid"] = _under_decay(n, solved, decay["decay"])
    if rows.encoder.row_options.sigma is None:
        np.multiply(solved.unit_error, sigma[..., None], out=solved.unit_error)
    results = {"sigma": sigma, "r2": solved.shares()[0], "coef": solved.coef, "std_error": solved.unit_error}
    columns = (_column(rows, name, each) for name, each in (results | more).items())
    aliased &= ~baseless
    return (
        pl.DataFrame([pl.Series("n", n), *columns]),
        aliased[aliased.any(axis=1) & rows.enough],
        baseless[baseless.any(axis=1)],
    )


def _under_decay(n: Indices, solved: Solved, decay: Floats) -> tuple[Floats, Floats]:
    """From tr D and tr D²: σ, and about the degrees of freedom that Satterthwaite's rule gives it."""
    total, squares = decay.T[..., None]
    left = total - solved.df
    # The decay has the rounding of float64, which must not be all that is left.
    has_sigma = (left > 1e-10 * total) & (n[:, None] > solved.rank)
    sigma = solved.residual / np.sqrt(np.where(has_sigma, left, np.nan))
    return sigma, np.where(np.isnan(sigma), np.nan, np.maximum(left * total / squares, 1))


def _notes(encoder: Encoder, aliased: Mask, baseless: Mask) -> Iterator[str]:
    for nulls, cause in (
        (aliased, "a constant or aliased term ({}) is null"),
        (baseless, "no row is at a baseline level, so the terms measured from it ({}) are null"),
    ):
        if len(nulls):
            terms = listing(np.array(encoder.columns.names)[nulls.any(axis=0)])
            yield f"In {counted(len(nulls), 'window')}, {cause.format(terms)}."


def _column(rows: WindowRows, name: str, values: Floats) -> pl.Series:
    """From (windows, outputs) or (windows, outputs, terms). Several outputs make a struct too."""
    fields = [rows.encoder.design.outputs, rows.encoder.columns.names][: values.ndim - 1]
    return _nested(name, values[:, 0], fields[1:]) if rows.spec.vector else _nested(name, values, fields)


def _nested(name: str, values: Floats, fields: Sequence[Sequence[str]]) -> pl.Series:
    if not fields:
        return pl.Series(name, values, nan_to_null=True)
    parts = [_nested(field, values[:, k], fields[1:]) for k, field in enumerate(fields[0])]
    return pl.DataFrame(parts).to_struct(name)
