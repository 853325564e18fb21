"""Turn a typed column (NumPy, polars, pandas, Arrow or a list) into what a role asks for."""

import datetime as dt
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from importlib import import_module
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import LABEL_ROLES, Column, Labels, Role, level_name, taken
from lsqkit.batch.long_numbers import LongNumbers
from lsqkit.batch.spelling import number_in
from lsqkit.data.labels import encode
from lsqkit.data.text.spelling import MISSING, flags, is_number, mostly_numbers
from lsqkit.errors import DataError

Locate = Callable[[int], str]
# Every container becomes an array of numbers or times, a Series of those or of booleans, or labels.
Simple: TypeAlias = NDArray[Any] | pl.Series | Labels
# Values that differ by less than this share of their size are beyond what a fit can tell apart.
_FINEST = 1e-19


class Strings(Labels):
    """Strings, which may be numbers that were read badly, as opposed to declared categories."""


def comes_from(value: object, package: str) -> bool:
    """Recognise an optional package's types, and their subclasses, without importing it."""
    return any(base.__module__.partition(".")[0] == package for base in type(value).__mro__)


def to_column(values: Any, role: Role, name: str, locate: Locate) -> Column:
    """The values as labels, or as an array of numbers or times, or else an error that names the row."""
    if type(values) is np.ndarray and values.dtype == float and values.ndim == 1 and role not in LABEL_ROLES:
        return values  # A wide table meets this case thousands of times in each pass.
    column = _simplified(values, name)
    if isinstance(column, Labels):
        return _check_labels(column, role, name, locate)
    if isinstance(column, pl.Series):
        if column.dtype == pl.Boolean and role != "number":
            return Labels(column.cast(pl.Int32).fill_null(-1).to_numpy(), ("False", "True"))
        whole = column.dtype.is_integer() or (column.dtype.is_decimal() and (column % 1 == 0).all())
        if whole and role in LABEL_ROLES:
            return encode(column.cast(pl.Int128) if column.dtype.is_decimal() else column, "number")
        column = _to_array(column, name)
    return Labels.of(column) if role in LABEL_ROLES else column


def _to_array(values: pl.Series, name: str) -> NDArray[Any]:
    dtype = values.dtype
    if dtype.is_decimal() or dtype in (pl.Int128, pl.UInt128) or (dtype.is_integer() and values.has_nulls()):
        return _exact_numbers(values, name)
    if dtype == pl.Time:
        return values.cast(pl.Int64).cast(pl.Duration("ns")).to_numpy()
    return (values.cast(pl.Float64) if dtype in (pl.Boolean, pl.Null) else values).to_numpy()


def _exact_numbers(values: pl.Series, name: str) -> NDArray[Any]:
    """Integers or decimals as float64, with NaN for a missing value. Long ones keep all their digits."""
    rounded = values.cast(pl.Float64).to_numpy()
    is_long = np.abs(rounded) >= 2**53
    if values.dtype.is_decimal():
        roundable = values.set(values.to_physical().abs() > 9 * 10**37, None)  # The rest would overflow.
        is_long |= roundable.round_sig_figs(15).ne_missing(values).to_numpy()
    if not is_long.any():
        return rounded
    digits = values.to_physical().cast(pl.Int128, strict=False)
    unit = 10 ** getattr(values.dtype, "scale", 0)
    whole = digits // pl.Series([unit], dtype=pl.Int128)
    fraction = (digits % pl.Series([unit], dtype=pl.Int128)).cast(pl.Float64) / float(unit)
    if whole.cast(pl.Int64, strict=False).count() == len(values) and not fraction.sum():
        return np.asarray(whole.cast(pl.Int64))
    nearest = whole.cast(pl.Float64)
    low = (
        (whole - nearest.cast(pl.Int128, strict=False)).fill_null(0).cast(pl.Float64) + fraction
    ).to_numpy()
    high = nearest.to_numpy()
    offsets = high - np.nanmin(high) + low
    if 0 < np.nanmax(offsets) - np.nanmin(offsets) < _FINEST * np.nanmax(np.abs(high)):
        raise DataError(
            f"Column {name!r} has more digits than can be kept, and its values differ only in the last ones. "
            "Subtract a constant from it."
        )
    return LongNumbers(rounded, np.where(is_long & ~np.isnan(high), high - rounded + low, 0.0))


def to_factor(values: Any, listed: Sequence[object], name: str) -> Labels:
    """A column that its file or schema declares a factor, with the levels that it lists, if any, in order."""
    labels = to_column(values, "label", name, str)
    assert isinstance(labels, Labels)
    if not listed and labels.order == "given":
        return replace(labels, order="number" if all(map(is_number, labels.levels)) else "text")
    if not listed:
        return labels
    return Labels.named(labels.codes, labels.levels, "given", map(level_name, listed))


def _check_labels(labels: Labels, role: Role, name: str, locate: Locate) -> Column:
    """Refuse words where numbers are needed, and text that looks like numbers with a slip among them."""
    plain = Labels(labels.codes, labels.values, labels.order, labels.codebook)
    if role in LABEL_ROLES or (role == "any" and not isinstance(labels, Strings)):
        return plain
    cells = [level.strip() for level in labels.levels]
    if role == "number" and all(abs(number_in(cell)) < 2**53 for cell in cells):
        return np.asarray(plain.numbers())
    if role == "any" and not (any(map(is_number, cells)) or flags(cells)):
        return plain
    counts = np.bincount(labels.codes + 1, minlength=len(cells) + 1)[1:].tolist()
    values = {cell: count for cell, count in zip(cells, counts, strict=True) if cell.lower() not in MISSING}
    if role == "any" and not mostly_numbers(values):
        return plain
    present = labels.codes >= 0
    words = present & ~np.array([*map(is_number, cells), False])[labels.codes]
    # A few whole numbers that keep recurring, as in 1, 2 and 3+, are grades rather than measurements.
    recurring = len(values) == len(cells) <= min(12, len(labels) / 2)
    grades = recurring and all(map(str.isdecimal, filter(is_number, cells))) and not flags(cells)
    if role == "any" and (grades or not words.any()):
        return plain
    if not present.any():
        return np.full(len(labels), np.nan)
    row = int(np.argmax(words if words.any() else present))
    found = f"{labels.levels[labels.codes[row]]!r} at {locate(row)}"
    if role == "number":
        raise DataError(f"Column {name!r} must hold numbers or times, but it holds text: {found}.")
    raise DataError(
        f"Column {name!r} is text that mostly spells numbers, but it has {found}. "
        f"Convert it to numbers, or write {as_factor(name)} if it really is categorical."
    )


def as_factor(name: str) -> str:
    return f"C({name})" if name.isidentifier() else f"C(`{name}`)"


def _simplified(values: Any, name: str) -> Simple:
    if isinstance(values, Labels | LongNumbers):
        return values
    if isinstance(values, pl.Series):
        return _of_polars(values, name)
    if isinstance(values, np.ndarray):
        return _of_numpy(values, name)
    if comes_from(values, "pandas"):
        return _of_pandas(values, name)
    if comes_from(values, "pyarrow"):
        return _of_arrow(values, name)
    if hasattr(values, "__array__"):
        return _of_numpy(np.asarray(values), name)
    values = list(values)
    # NumPy's scalars, and pandas' times by `asm8`, have a precision that Python's own types would lose.
    if len(set(map(type, values))) == 1 and (isinstance(values[0], np.generic) or hasattr(values[0], "asm8")):
        return _of_numpy(np.array([getattr(value, "asm8", value) for value in values]), name)
    return _of_objects(values, name)


def _of_arrow(values: Any, name: str) -> Simple:
    """By way of polars, which lacks a few of Arrow's types, and forgets the order of a dictionary."""
    import pyarrow as pa

    if is_dictionary(values.type):
        return to_factor(from_codes(values, name), listed_levels(values) if values.type.ordered else (), name)
    if pa.types.is_decimal256(values.type):
        return _of_objects(values.to_pylist(), name)
    if pa.types.is_interval(values.type):
        return _durations(values.combine_chunks() if hasattr(values, "chunks") else values, name)
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))  # in UTC
    elif pa.types.is_date64(values.type):
        values = values.cast(pa.date32())
    try:
        series = pl.Series(values)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"Column {name!r} has the type {values.type}, which cannot be read.") from error
    return _of_polars(series, name)


def _durations(intervals: Any, name: str) -> NDArray[Any]:
    """From Arrow's months, days and nanoseconds, which is how DuckDB gives the difference of two times."""
    parts = np.frombuffer(intervals.buffers()[1] or b"", "i4, i4, i8", len(intervals), 16 * intervals.offset)
    missing = np.asarray(intervals.is_null())
    months, days, nanoseconds = (np.where(missing, 0, parts[field]) for field in ("f0", "f1", "f2"))
    if months.any():
        raise DataError(f"Column {name!r} counts months, whose length varies. Convert it to a number.")
    unit = "m8[ns]" if (nanoseconds % 1000).any() else "m8[us]"  # Nanoseconds overflow at 292 years.
    lengths = days.astype("m8[D]") + nanoseconds.astype("m8[ns]").astype(unit)
    return np.where(missing, np.timedelta64("NaT", "us"), lengths)


def from_codes(values: Any, name: str) -> Labels:
    """An Arrow column of dictionaries. Only their entries are read as labels."""
    import pyarrow as pa

    chunks = getattr(values, "chunks", [values])
    entries = pa.chunked_array([chunk.dictionary for chunk in chunks], values.type.value_type)
    labels: Any = to_column(entries, "label", name, str)
    places = pl.Series(pa.chunked_array([chunk.indices for chunk in chunks], values.type.index_type))
    if len(chunks) > 1:
        starts = np.cumsum([0, *map(len, entries.chunks)])[:-1]
        places = places + pl.Series(starts.repeat(list(map(len, chunks))))
    codes = places.cast(pl.Int32).fill_null(-1).to_numpy()
    is_in_order = np.array_equal(labels.codes, np.arange(len(labels)))
    found = (replace(labels, codes=codes) if is_in_order else taken(labels, codes)).compact()
    return Strings(found.codes, found.values, found.order)


def is_dictionary(arrow_type: Any) -> bool:
    """Whether this is Arrow's type for a factor."""
    return hasattr(arrow_type, "index_type")


def listed_levels(values: Any) -> Sequence[object]:
    """The entries of an Arrow column's dictionaries, in order."""
    chunks = [chunk for chunk in getattr(values, "chunks", [values]) if is_dictionary(chunk.type)]
    return [level for chunk in chunks for level in chunk.dictionary.to_pylist()]


def _of_extension(values: pl.Series, dtype: pl.Extension, name: str) -> Simple:
    """A type that another library has added to Arrow's. Only pandas can say what its own mean."""
    stored, kind = values.ext.storage(), dtype.ext_name()
    if kind not in ("pandas.period", "pandas.interval"):
        return _simplified(stored, name)
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise DataError(f"Column {name!r} has the type {kind}. To read it, run: pip install pandas") from None
    about = json.loads(dtype.ext_metadata() or "")
    if kind == "pandas.period":
        ordinals = stored.fill_null(pandas.NaT.value).to_numpy()
        return _of_pandas(pandas.PeriodIndex.from_ordinals(ordinals, freq=about["freq"]), name)
    ends = [end.to_numpy() for end in stored.struct.unnest()]
    return _of_pandas(pandas.IntervalIndex.from_arrays(*ends, closed=about["closed"]), name)


def _of_pandas(values: Any, name: str) -> Simple:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _of_numpy(values.to_numpy(), name)
    array = getattr(values, "array", values)
    if dtype.name == "category":
        return Labels.named(array.codes, [level_name(level) for level in dtype.categories], "given")
    if dtype.name.startswith("period"):
        starts = array.to_timestamp().to_numpy()
        is_daily = re.match(r"period\[\d*[YAQMWDB]", dtype.name)
        return starts.astype("M8[D]") if is_daily else _of_numpy(starts, name)
    if hasattr(array, "to_dense"):
        return _simplified(array.to_dense(), name)
    if hasattr(array, "__arrow_array__") and not dtype.name.startswith("interval"):
        return _simplified(array.__arrow_array__(), name)
    if dtype.kind == "M":
        return _of_numpy(array.tz_convert(None).to_numpy(), name)
    try:
        codes, distinct = import_module("pandas").factorize(np.asarray(array, object))
    except TypeError as error:
        raise DataError(f"Column {name!r} must have one value per row: {error}.") from error
    column = _of_objects(distinct.tolist(), name)
    if isinstance(column, Labels):
        return Strings(np.append(column.codes, np.int32(-1))[codes], column.values)
    return pl.Series(column).extend_constant(None, 1).gather(codes)


def _of_polars(values: pl.Series, name: str) -> Simple:
    dtype = values.dtype
    if dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Null):
        return values
    if isinstance(dtype, pl.Enum):
        codes = values.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Labels(codes, tuple(dtype.categories), "given")
    if dtype in (pl.String, pl.Categorical):
        labels = encode(values)
        return Strings(labels.codes, labels.values) if dtype == pl.String else labels
    if isinstance(dtype, pl.Extension):
        return _of_extension(values, dtype, name)
    if dtype in (pl.Object, pl.Binary):
        return _of_objects(values.to_list(), name)
    raise DataError(f"Column {name!r} has the type {dtype}, which is not numbers, times or labels.")


def _of_numpy(values: NDArray[Any], name: str) -> Simple:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise DataError(f"Column {name!r} must have one value per row, but its shape is {values.shape}.")
    if np.ma.is_masked(values) or values.dtype.kind in "OT":
        return _of_objects(values.tolist(), name)
    values = np.asarray(values, values.dtype.newbyteorder("="))
    if values.dtype.kind in "iufMm":
        return values
    if values.dtype.kind in "bUS":
        return _of_polars(pl.Series(values.astype(str) if values.dtype.kind == "S" else values), name)
    raise DataError(
        f"Column {name!r} has the type {values.dtype}, which is not real numbers, times or labels."
    )


def _of_objects(values: list[Any], name: str) -> Simple:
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
    return _of_polars(strings, name)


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
