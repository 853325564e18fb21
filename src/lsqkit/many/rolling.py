"""`rolling`: a fit for the window that ends at each row."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import polars as pl

from lsqkit.batch import Batch
from lsqkit.errors import OptionError, counted, listing, warn
from lsqkit.linalg.extended import Floats
from lsqkit.many.problems import counted_rows, prepared
from lsqkit.many.window_fits import WindowFits, fit_windows
from lsqkit.many.windows import Length, check_lengths, windows_of
from lsqkit.model import notes
from lsqkit.option_values import count, is_number
from lsqkit.options import ColumnOption, Comparing, with_options
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import no_rows


@with_options
def rolling(
    formula: str,
    data: Any,
    window: Length,
    time: ColumnOption = None,
    by: str | Sequence[str] | None = None,
    min_rows: int | None = None,
    half_life: Length = None,
    **options: Unpack[Comparing],
) -> pl.DataFrame:
    """One row for each row in: n, sigma, r2, forecast, and the structs coef and std_error.

    `window` is a number of rows, a duration such as "30d" along `time`, or None for all the rows so far.
    It ends at its row, and stays within its group of `by`. `forecast` comes from the window before.
    Results are null until there are `min_rows` usable rows. `half_life`, in rows or time, fades the weights.
    """
    check_lengths(window, half_life, time)
    dataset, spec = prepared("rolling", formula, data, by, {**options, "time": time})
    encoder = dataset.encoder
    if min_rows is None:
        min_rows = window if is_number(window) else len(encoder.columns.names) + 1
    elif is_number(window) and count("min_rows", min_rows, 1) > window:
        raise OptionError(f"min_rows={min_rows} is more than the window of {counted(window, 'row')}.")
    if time is None:
        dataset.passes.check_order("Without time=, the rows are taken in their own order")

    batch = Batch.joined(list(dataset.passes.map(_whole, "Reading")))
    row_counts = counted_rows(encoder, batch)
    if not row_counts.n:
        raise no_rows(row_counts, encoder.weighting)
    dataset.refuse_totals(row_counts)
    windows = windows_of(batch, encoder.weighting, window, half_life)
    ordered = batch if windows.order is None else batch.take(windows.order)
    fits = fit_windows(encoder, spec, ordered, windows, max(count("min_rows", min_rows, 1), 1), row_counts)

    if sentences := [
        *dataset.passes.scan.notes,
        *notes.about_rows(row_counts, encoder.weighting),
        *_notes(encoder, fits),
    ]:
        warn(" ".join(sentences))
    table = _table(encoder, spec.vector, fits)
    if windows.order is None:
        return table
    places = np.full(batch.size, -1)
    places[windows.order] = np.arange(len(table))
    return table.select(pl.all().gather(pl.Series(places).replace(-1, None)))


def _whole(batch: Batch) -> Batch:
    return batch


def _notes(encoder: Encoder, fits: WindowFits) -> list[str]:
    aliased = np.isnan(fits.coef[:, 0]) & fits.enough[:, None]
    if not aliased.any():
        return []
    terms = listing(np.array(encoder.columns.names)[aliased.any(axis=0)])
    return [
        f"In {counted(aliased.any(axis=1).sum(), 'window')}, a constant or aliased term ({terms}) is null."
    ]


def _table(encoder: Encoder, vector: bool, fits: WindowFits) -> pl.DataFrame:
    """With several outputs, each result is a struct with a field for each."""

    def column(name: str, values: Floats, fields: Sequence[Sequence[str]]) -> pl.Series:
        if not fields:
            return pl.Series(name, values, nan_to_null=True)
        parts = [column(field, values[:, k], fields[1:]) for k, field in enumerate(fields[0])]
        return pl.DataFrame(parts).to_struct(name)

    by_output = {"sigma": fits.sigma, "r2": fits.r2, "forecast": fits.forecast}
    columns = [pl.Series("n", fits.n.astype(np.int64))]
    for name, values in (by_output | {"coef": fits.coef, "std_error": fits.std_error}).items():
        fields = [] if name in by_output else [encoder.columns.names]
        columns.append(
            column(name, values[:, 0], fields)
            if vector
            else column(name, values, [encoder.design.outputs, *fields])
        )
    return pl.DataFrame(columns)
