"""Columns as integer codes, each with its distinct values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import Labels, LevelOrder


def encode(values: pl.Series, order: LevelOrder = "text") -> Labels:
    """Label text or integers by their distinct values."""
    distinct = values.drop_nulls().unique().sort()
    if values.dtype == pl.String:
        codes = values.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    else:
        codes = distinct.search_sorted(values).cast(pl.Int32).to_numpy()
        codes = np.where(values.is_null().to_numpy(), np.int32(-1), codes)
    return Labels(codes, tuple(map(str, distinct.to_list())), order)


def relabel(codes: NDArray[Any], names: Sequence[str | None], order: LevelOrder) -> Labels:
    """Code i takes `names[i]`. Equal names become one level, and None a gap."""
    levels: dict[str, int] = {}
    recoded = [-1 if name is None else levels.setdefault(name, len(levels)) for name in names]
    return Labels(np.array([*recoded, -1], np.int32)[codes], tuple(levels), order)


def label_array(values: NDArray[Any]) -> Labels:
    if values.dtype.kind in "iu":
        return encode(pl.Series(values), "number")
    if values.dtype.kind == "f":
        return Labels.of(values + 0)  # -0.0 + 0 is 0.0
    labels = Labels.of(values.astype("m8[ns]") if values.dtype.kind == "m" else values)
    if values.dtype.kind == "m":
        return labels
    # The shortest spelling of a time does not depend on the column's resolution.
    shortest = np.datetime_as_string(np.array(labels.levels, values.dtype), unit="auto")
    return Labels(labels.codes, tuple(shortest.tolist()))
