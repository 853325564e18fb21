"""What an Arrow schema says that polars forgets or refuses: categories, a stored index and rare types."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from lsqkit.errors import DataError


def stored_index(schema: Any) -> list[str]:
    """The columns in which pandas or Dask saved a frame's index."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]


def is_dictionary(arrow_type: Any) -> bool:
    """Whether this is Arrow's type for a factor."""
    return hasattr(arrow_type, "index_type")


def has_level_order(schema: Any, position: int) -> bool:
    """Whether someone chose the order of a dictionary. Otherwise it follows the rows, and means nothing."""
    field = schema.field(position)
    described = (schema.pandas_metadata or {}).get("columns", ())
    categorical = [each.get("field_name") for each in described if each["pandas_type"] == "categorical"]
    return is_dictionary(field.type) and (field.type.ordered or field.name in categorical)


def listed_levels(values: Any) -> Sequence[object]:
    """The entries of a column's dictionaries, in order."""
    chunks = [chunk for chunk in getattr(values, "chunks", [values]) if is_dictionary(chunk.type)]
    return [level for chunk in chunks for level in chunk.dictionary.to_pylist()]


def polars_reads(schema: Any) -> bool:
    """Whether polars keeps the meaning of every column. One type that it lacks stops it opening a file."""
    import pyarrow as pa

    types = {str(each): each for each in schema.types}
    if any("decimal256" in name or "date64" in name for name in types):
        return False
    try:
        for each in types.values():
            pl.Series(pa.nulls(0, each))
    except pl.exceptions.PolarsError:
        return False
    return True


def readable(values: Any, name: str) -> pl.Series:
    """An Arrow column as a Series, with times in UTC."""
    import pyarrow as pa

    if pa.types.is_decimal256(values.type):
        return pl.Series(values.to_pylist(), dtype=pl.Object)
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    elif pa.types.is_date64(values.type):
        values = values.cast(pa.date32())
    try:
        return pl.Series(values)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"Column {name!r} has the type {values.type}, which cannot be read.") from error
