"""Check the matrices and vectors that users pass, without copying those that are already arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lsqkit.batch import Column, Labels, level_name
from lsqkit.errors import DataError, OptionError, suggestion


def pandas_index(values: Any) -> Any:
    return values.index if hasattr(values, "iloc") else None


def check_aligned(name: str, values: Any, index: Any) -> None:
    own = pandas_index(values)
    if own is not None and index is not None and len(own) == len(index) and not own.equals(index):
        raise OptionError(
            f"{name} has another index than the data, so its rows may be in another order. "
            "Reindex it, or pass its .to_numpy() to match by position."
        )


def column_names(table: Any) -> tuple[str, ...] | None:
    """Of a data frame whose columns have names of their own."""
    names = getattr(table, "column_names", getattr(table, "columns", None))
    return tuple(names) if names is not None and all(isinstance(name, str) for name in names) else None


def numbers(name: str, values: Any) -> Any:
    """A real array, or compressed sparse rows. Masked and missing entries become NaN."""
    if hasattr(values, "tocsr"):
        from scipy.sparse import csr_array

        array = csr_array(values)
        if not array.has_canonical_format:
            array = array.copy()
            array.sum_duplicates()
    else:
        try:
            if isinstance(values, np.ma.MaskedArray):
                values = np.ma.filled(values.astype(np.float64), np.nan)
            array = np.asarray(values)
            if array.dtype == object:
                array = (
                    values.to_numpy(float, na_value=np.nan)
                    if hasattr(values, "iloc")
                    else array.astype(float)
                )
        except (TypeError, ValueError) as error:
            raise DataError(f"{name} must be a rectangular array of real numbers: {error}.") from None
    if array.dtype.kind not in "biuf":
        raise DataError(
            f"{name} must hold real numbers, not {array.dtype}. For text and dates, use a formula."
        )
    return array


def matrix(name: str, values: Any) -> Any:
    array = numbers(name, values)
    if array.ndim not in (1, 2):
        raise DataError(f"{name} must have one or two dimensions, not {array.ndim}.")
    return array if array.ndim == 2 else array.reshape(-1, 1)


def by_name(table: Any, wanted: Sequence[str]) -> Any:
    """A frame's columns in the order of the fit."""
    names = set(column_names(table) or ())
    for name in wanted:
        if name not in names:
            raise DataError(f"There is no column {name!r} in the data. {suggestion(name, sorted(names))}")
    return table.select(list(wanted)) if hasattr(table, "column_names") else table[list(wanted)]


def option_column(option: str, values: Any) -> Column:
    if np.ndim(values) != 1:
        raise OptionError(f"{option}= must be a column's name, or an array with one value for each row.")
    if option != "cluster":
        try:
            return np.asarray(numbers(f"{option}=", values))
        except DataError as error:
            raise OptionError(str(error)) from None
    array = np.asarray(
        values.astype(object).where(values.notna(), None) if hasattr(values, "iloc") else values
    )
    if array.dtype != object:
        return Labels.of(array)
    levels: dict[str, int] = {}
    codes = [
        -1 if item is None or item != item else levels.setdefault(level_name(item), len(levels))
        for item in array
    ]
    return Labels(np.array(codes, np.int32), tuple(levels))
