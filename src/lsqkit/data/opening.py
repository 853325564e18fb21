"""Choose the source for whatever was passed as `data`."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from lsqkit.data.columns import comes_from
from lsqkit.data.files import Files
from lsqkit.data.options import ReadOptions
from lsqkit.data.paths import find_files
from lsqkit.data.source import Source
from lsqkit.data.tables import DaskTable, LazyTable, Table, from_mapping, from_pandas
from lsqkit.errors import DataError


def open_source(data: Any, options: ReadOptions = ReadOptions()) -> Source:  # noqa: B008
    """Open a path, glob, folder, list of paths, "-" for standard input, table or dict of columns."""
    paths = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return Files(*find_files(paths), options)
    table = _open_table(data)
    options.allow_only((), "a table in memory: it says how to read a file")
    return table


def _open_table(data: Any) -> Source:
    if isinstance(data, pl.DataFrame):
        return Table(data.columns, data.to_series, data.height)
    if isinstance(data, pl.LazyFrame):
        return LazyTable(data)
    if isinstance(data, Mapping):
        return from_mapping(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return from_mapping({name: data[name] for name in data.dtype.names})
    if comes_from(data, "pyarrow") and hasattr(data, "column_names"):
        return Table(data.column_names, data.column, data.num_rows)
    if hasattr(data, "columns"):
        if comes_from(data, "pandas"):
            return from_pandas(data)
        if comes_from(data, "dask"):
            return DaskTable(data)
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        return _open_table(pl.DataFrame(data))
    raise DataError(
        f"Cannot read data of type {type(data).__name__}. Pass a path, a list of paths, "
        "a polars, pandas, Arrow or Dask table, or a dict of columns."
    )
