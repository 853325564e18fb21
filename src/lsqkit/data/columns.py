"""Turn a typed column (NumPy, polars, pandas, Arrow or a list) into what a role asks for."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import LABEL_ROLES, Column, Labels, Role, is_floats, level_name
from lsqkit.batch.keys import KeyIndex, example_rows
from lsqkit.batch.long_numbers import LongNumbers
from lsqkit.batch.spelling import number_in
from lsqkit.data import arrow
from lsqkit.data.containers import Strings, of_numpy, of_objects, of_polars
from lsqkit.data.labels import encode
from lsqkit.data.text.spelling import MISSING, flags, is_number, mostly_numbers
from lsqkit.errors import DataError

Locate = Callable[[int], str]
# Values that differ by less than this share of their size are beyond what a fit can tell apart.
_FINEST = 1e-19


def comes_from(value: object, package: str) -> bool:
    """Recognise an optional package's types, and their subclasses, without importing it."""
    return any(base.__module__.partition(".")[0] == package for base in type(value).__mro__)


def to_column(values: Any, role: Role, name: str, locate: Locate) -> Column:
    """The values as labels, or as an array of numbers or times, or else an error that names the row."""
    if is_floats(values) and role not in LABEL_ROLES:
        return np.asarray(values)  # A wide table meets this case thousands of times in each pass.
    held = _held(values, name)
    if isinstance(held, Labels):
        return _check_labels(held, role, name, locate)
    if isinstance(held, pl.Series):
        if held.dtype == pl.Boolean and role != "number":
            return Labels(held.cast(pl.Int32).fill_null(-1).to_numpy(), ("False", "True"))
        whole = held.dtype.is_integer() or (held.dtype.is_decimal() and (held % 1 == 0).all())
        if whole and role in LABEL_ROLES:
            return encode(held.cast(pl.Int128) if held.dtype.is_decimal() else held, "number")
        held = _to_array(held, name)
    return Labels.of(held) if role in LABEL_ROLES else held


def _to_array(values: pl.Series, name: str) -> NDArray[Any]:
    dtype = values.dtype
    if dtype.is_decimal() or dtype in (pl.Int128, pl.UInt128) or (dtype.is_integer() and values.has_nulls()):
        return _exact_numbers(values, name)
    if dtype == pl.Time:
        return values.cast(pl.Int64).cast(pl.Duration("ns")).to_numpy()
    return (values.cast(pl.Float64) if dtype in (pl.Boolean, pl.Null) else values).to_numpy()


def _exact_numbers(values: pl.Series, name: str) -> NDArray[Any]:
    """Integers or decimals as float64, with NaN for a missing value, or wider if they have more digits."""
    rounded = values.cast(pl.Float64).to_numpy()
    is_long = np.abs(rounded) >= 2**53
    if values.dtype.is_decimal():
        is_long |= (values.round_sig_figs(15) != values).fill_null(False).to_numpy()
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


def _held(values: Any, name: str) -> NDArray[Any] | pl.Series | Labels:
    """Reduce any container to an array of numbers or times, a Series of those or booleans, or labels."""
    if isinstance(values, Labels | LongNumbers):
        return values
    if isinstance(values, pl.Series) and isinstance(values.dtype, pl.Extension):
        return _of_extension(values, values.dtype.ext_name(), name)
    if isinstance(values, pl.Series):
        return of_polars(values, name)
    if isinstance(values, np.ndarray):
        return of_numpy(values, name)
    if comes_from(values, "pandas"):
        return _of_pandas(values, name)
    if comes_from(values, "pyarrow"):
        readable = arrow.readable(values, name)
        if not arrow.is_dictionary(values.type):
            return _held(readable, name)
        return to_factor(readable, arrow.listed_levels(values) if values.type.ordered else (), name)
    if hasattr(values, "__array__"):
        return of_numpy(np.asarray(values), name)
    values = list(values)
    # NumPy's scalars, and pandas' times by `asm8`, have a precision that Python's own types would lose.
    if len(set(map(type, values))) == 1 and (isinstance(values[0], np.generic) or hasattr(values[0], "asm8")):
        return of_numpy(np.array([getattr(value, "asm8", value) for value in values]), name)
    return of_objects(values, name)


def _of_extension(values: pl.Series, kind: str, name: str) -> NDArray[Any] | pl.Series | Labels:
    """A type that another library has added to Arrow's. Only pandas can say what its own mean."""
    stored = values.ext.storage()
    if kind not in ("pandas.period", "pandas.interval"):
        return _held(stored, name)
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise DataError(f"Column {name!r} has the type {kind}. To read it, run: pip install pandas") from None
    about = json.loads(values.dtype.ext_metadata())  # type: ignore[attr-defined]
    if kind == "pandas.period":
        ordinals = stored.fill_null(pandas.NaT.value).to_numpy()
        return _of_pandas(pandas.PeriodIndex.from_ordinals(ordinals, freq=about["freq"]), name)
    ends = [end.to_numpy() for end in stored.struct.unnest()]
    return _of_pandas(pandas.IntervalIndex.from_arrays(*ends, closed=about["closed"]), name)


def _of_pandas(values: Any, name: str) -> NDArray[Any] | pl.Series | Labels:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return of_numpy(values.to_numpy(), name)
    array = getattr(values, "array", values)
    if dtype.name == "category":
        return Labels.named(array.codes, [level_name(level) for level in dtype.categories], "given")
    if dtype.name.startswith("period"):
        starts = array.to_timestamp().to_numpy()
        is_daily = re.match(r"period\[\d*[YAQMWDB]", dtype.name)
        return starts.astype("M8[D]") if is_daily else of_numpy(starts, name)
    if hasattr(array, "to_dense"):
        return _held(array.to_dense(), name)
    if hasattr(array, "__arrow_array__") and not dtype.name.startswith("interval"):
        return _held(array.__arrow_array__(), name)
    if dtype.kind == "M":
        return of_numpy(array.tz_convert(None).to_numpy(), name)
    # Rows mostly share a few objects, and numbering their addresses is ten times as fast as hashing them.
    objects = np.asarray(array, object)
    shared = KeyIndex().add(np.frombuffer(objects.tobytes(), np.intp))
    try:
        codes, distinct = import_module("pandas").factorize(objects[example_rows(shared)])
    except TypeError as error:
        raise DataError(f"Column {name!r} must have one value per row: {error}.") from error
    held = of_objects(distinct.tolist(), name)
    if isinstance(held, Labels):
        return Strings(np.append(held.codes, np.int32(-1))[codes][shared], held.values)
    return held.extend_constant(None, 1).gather(codes[shared])
