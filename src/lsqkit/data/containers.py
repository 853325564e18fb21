"""Reduce a polars Series, a NumPy array or a list of Python objects to numbers, times or labels."""

import datetime as dt
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import Labels, level_name
from lsqkit.data.labels import encode
from lsqkit.errors import DataError


class Strings(Labels):
    """Strings, which may be numbers that were read badly, as opposed to declared categories."""


def of_polars(values: pl.Series, name: str) -> pl.Series | Labels:
    dtype = values.dtype
    if dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Null):
        return values
    if isinstance(dtype, pl.Enum):
        codes = values.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Labels(codes, tuple(dtype.categories), "given")
    if dtype in (pl.String, pl.Categorical):
        labels = encode(values.cast(pl.String))
        return Strings(labels.codes, labels.values) if dtype == pl.String else labels
    if dtype in (pl.Object, pl.Binary):
        return of_objects(values.to_list(), name)
    raise DataError(f"Column {name!r} has the type {dtype}, which is not numbers, times or labels.")


def of_numpy(values: NDArray[Any], name: str) -> NDArray[Any] | pl.Series | Labels:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise DataError(f"Column {name!r} must have one value per row, but its shape is {values.shape}.")
    if np.ma.is_masked(values) or values.dtype.kind in "OT":
        return of_objects(values.tolist(), name)
    values = np.asarray(values, values.dtype.newbyteorder("="))
    if values.dtype.kind in "iufMm":
        return values
    if values.dtype.kind in "bUS":
        return of_polars(pl.Series(values.astype(str) if values.dtype.kind == "S" else values), name)
    raise DataError(
        f"Column {name!r} has the type {values.dtype}, which is not real numbers, times or labels."
    )


def of_objects(values: list[Any], name: str) -> pl.Series | Labels:
    types = set(map(type, values))
    if types != {str} and not types <= {float, type(None)}:
        values = [_plain(value, name) for value in values]
        types = set(map(type, values))
    types -= {type(None)}
    if types == {float} or (types <= {int, bool} and all(abs(value or 0) < 2**127 for value in values)):
        return pl.Series(values, strict=False)
    if types <= {int, Decimal} or all(issubclass(each, dt.date | dt.time | dt.timedelta) for each in types):
        series = pl.Series(values, strict=False)
        is_typed = series.dtype.is_decimal() or series.dtype.is_temporal()
        if is_typed and series.null_count() == values.count(None):
            return series
    if types <= {int, bool, float, Decimal}:  # Through Decimal, an integer too big for a float is infinite.
        return pl.Series([None if value is None else float(Decimal(value)) for value in values])
    spelt = values if types == {str} else [None if value is None else level_name(value) for value in values]
    strings = pl.Series(spelt, dtype=pl.String)
    if types & {int, float, Decimal}:
        # Numbers among which some are stored as text, as spreadsheets leave them, are still numbers.
        for dtype in (pl.Int64, pl.Float64):
            if (numbers := strings.cast(dtype, strict=False)).null_count() == strings.null_count():
                return numbers
    return of_polars(strings, name)


def _plain(value: Any, name: str) -> Any:
    """A value of a built-in type, or None for any library's missing value."""
    if isinstance(value, complex | list | tuple | dict | set | np.ndarray):
        raise DataError(f"Column {name!r} must have one real number, time or label per row, not {value!r}.")
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    if type(value).__name__ == "Period":
        return (
            value.start_time.date()
            if value.freqstr.lstrip("0123456789")[0] in "YAQMWDB"
            else value.start_time
        )
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Decimal) and value.is_finite():
        return int(value) if value == value.to_integral_value() else value
    if isinstance(value, Real | Decimal):
        return float(value)
    return value if isinstance(value, dt.date | dt.time | dt.timedelta) else str(value)
