"""Files and tables in, batches of NumPy columns out."""

import io
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from lsqkit.data.columns import comes_from
from lsqkit.data.files import Files
from lsqkit.data.forks import check_polars_runs
from lsqkit.data.paths import find_files
from lsqkit.data.queries import DaskQuery, PolarsQuery
from lsqkit.data.source import ReadOptions, Source
from lsqkit.data.tables import Table, from_arrow, from_mapping, from_pandas, from_records
from lsqkit.data.write import write_table
from lsqkit.errors import DataError

__all__ = ["ReadOptions", "Source", "open_source", "write_table"]


def open_source(data: Any, options: ReadOptions = ReadOptions(), executor: Any = None) -> Source:  # noqa: B008
    """Open a path, glob, folder, list of paths, "-" for standard input, table, dict of columns or records."""
    paths = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        check_polars_runs()
        return Files(*find_files(paths), options)
    table = _open_table(data, executor)
    options.allow_only((), "a table in memory: it says how to read a file")
    return table


def _open_table(data: Any, executor: Any) -> Source:
    if isinstance(data, pl.DataFrame):
        return Table(data.columns, data.to_series, data.height)
    if isinstance(data, pl.LazyFrame):
        check_polars_runs()
        return PolarsQuery(data)
    if isinstance(data, Mapping):
        return from_mapping(data)
    if isinstance(data, list | tuple) and all(isinstance(record, Mapping) for record in data):
        return from_records(data)
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        return from_mapping({name: data[name] for name in data.dtype.names})
    if comes_from(data, "pandas") and getattr(data, "ndim", 0) == 2:
        return from_pandas(data)
    if comes_from(data, "pandas") and hasattr(data, "iloc") and data.index.inferred_type == "string":
        return from_pandas(data.to_frame().T)
    if comes_from(data, "dask") and getattr(data, "ndim", 0) == 2 and hasattr(data, "columns"):
        return DaskQuery(data, executor)
    if comes_from(data, "pyarrow") and hasattr(data, "column_names"):
        return from_arrow(data)
    if _is_stream(data):
        from lsqkit.data.streams import open_stream

        return open_stream(data)
    raise DataError(
        f"Cannot read data of type {type(data).__name__}. Pass a path, a list of paths, a polars, pandas, "
        "Arrow, DuckDB or Dask table, an iterator of tables, a dict of columns, or a list of dicts."
    )


def _is_stream(data: Any) -> bool:
    """Whether it gives tables one after another. A single column has Arrow's interface too."""
    kind = type(data)  # A DuckDB relation looks for an unknown attribute among its columns.
    if hasattr(kind, "__arrow_c_stream__"):
        return not hasattr(kind, "__array__") or hasattr(kind, "columns") or hasattr(kind, "schema")
    return hasattr(kind, "to_batches") or (isinstance(data, Iterator) and not isinstance(data, io.IOBase))
