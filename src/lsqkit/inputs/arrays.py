"""Check the matrices and vectors that users pass, without copying those that are already arrays."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lsqkit.errors import DataError, OptionError, suggestion

_SINGLE = re.compile(r"float(16|32)|(half)?float($|\[)")
_TIME = re.compile(r"date|time|duration|period")
_EXACT = re.compile(r"u?int(64|128)|decimal")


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


def _column_types(table: Any) -> list[str]:
    """The name of each column's type in a pandas, polars or Arrow table, and none for anything else."""
    if isinstance(table, np.ndarray):
        return []
    types = table.schema.types if hasattr(table, "column_names") else getattr(table, "dtypes", [])
    return [str(each).lower() for each in types] if np.ndim(types) else []


def single_precision(table: Any, matrix: Any) -> tuple[int, ...]:
    """The columns that were stored with fewer digits than float64 has."""
    if matrix.dtype.kind == "f" and matrix.dtype.itemsize < 8:
        return tuple(range(matrix.shape[1]))
    return tuple(k for k, name in enumerate(_column_types(table)) if _SINGLE.match(name))


def _check_conversion(name: str, table: Any, array: Any) -> None:
    """A table turns into one matrix without a word about what that does to its columns."""
    for k, kind in enumerate(_column_types(table)):
        if _TIME.match(kind):
            raise DataError(
                f"Column {k} of {name} holds dates or times, which have no one unit. Use a formula."
            )
        if _EXACT.match(kind) and array.dtype.kind == "f" and (np.abs(array[:, k]) >= 2.0**53).any():
            raise DataError(
                f"Column {k} of {name} has more digits than a matrix of floats holds. Use a formula."
            )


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
    _check_conversion(name, values, array)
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
