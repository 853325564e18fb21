"""`rolling`: a fit for the window that ends at each row."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Unpack

import numpy as np
import polars as pl

from lsqkit.batch import Batch
from lsqkit.errors import OptionError, counted, listing, warn
from lsqkit.many.problems import prepared
from lsqkit.many.window_fits import fit_windows
from lsqkit.many.windows import Length, check_length, windows_of
from lsqkit.model import notes
from lsqkit.options import ColumnOption, Rolling, with_options
from lsqkit.options.values import count
from lsqkit.passes.row_counts import RowCounts, no_rows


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
    check_length("window", window, time)
    check_length("half_life", half_life, time)
    dataset, spec = prepared("rolling", formula, data, by, {**options, "time": time})
    encoder = dataset.encoder
    if min_rows is None:
        min_rows = int(window) if isinstance(window, Real) else len(encoder.columns.names) + 1
    least = count("min_rows", min_rows, 1)
    if isinstance(window, Real) and least > int(window):
        raise OptionError(f"min_rows={least} is more than the window of {counted(int(window), 'row')}.")
    if time is None:
        dataset.passes.check_order("Without time=, the rows are taken in their own order")

    batch = Batch.joined(list(dataset.passes.map(_whole, "Reading")))
    sample = encoder.sample(batch)
    row_counts = RowCounts.of(batch, sample, None)
    if not row_counts.n:
        raise no_rows(row_counts, encoder.row_options)
    dataset.refuse_totals(replace(row_counts, extent=encoder.design.extent(sample.batch)))
    windows = windows_of(batch, encoder.row_options, window, half_life)
    usable = sample if windows.order is None else encoder.sample(windows.batch)
    fits = fit_windows(
        encoder, spec, windows, usable, max(least, 1), row_counts.heaviest / row_counts.lightest
    )

    sentences = [*dataset.passes.scan.notes, *notes.about_rows(row_counts, encoder.row_options)]
    if len(fits.aliased):
        terms = listing(np.array(encoder.columns.names)[fits.aliased.any(axis=0)])
        sentences.append(
            f"In {counted(len(fits.aliased), 'window')}, a constant or aliased term ({terms}) is null."
        )
    if sentences:
        warn(" ".join(sentences))
    if windows.order is None:
        return fits.table
    places = np.full(batch.size, np.nan)
    places[windows.order] = np.arange(len(windows.order))
    return fits.table.rechunk()[pl.Series(places, nan_to_null=True).cast(pl.UInt32)]


def _whole(batch: Batch) -> Batch:
    return batch
