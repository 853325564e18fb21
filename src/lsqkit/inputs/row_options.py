"""Check the options that say something of each row, which may be names, numbers, expressions or arrays."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lsqkit import limits
from lsqkit.batch import Column, Labels
from lsqkit.errors import DataError, FormulaError, OptionError
from lsqkit.inputs import arrays
from lsqkit.options.values import listed
from lsqkit.passes.calendar import Step
from lsqkit.passes.row_options import KEYS, OPTIONS, PRECISIONS, SUBSET, WEIGHTS, RowOptions, array_key

if TYPE_CHECKING:
    from lsqkit.data import Source


def row_options_of(options: Mapping[str, Any], index: Any) -> tuple[RowOptions, dict[str, Column]]:
    """With the columns that came as arrays. `index` is the data's, if it is a pandas frame."""
    sources: dict[str, Any] = {}
    given: dict[str, Column] = {}

    def column_name(option: str, value: Any, part: str = "") -> str:
        if isinstance(value, str):
            return value
        key = array_key(option + part)
        arrays.check_aligned(key, value, index)
        given[key] = _column(option, value)
        return key

    for option in OPTIONS:
        if (value := options.get(option)) is None:
            continue
        parts = _parts(value) if option in (*KEYS, "location") else [value]
        if option == "location":
            parts = _location(parts)
        if len(parts) > 1:
            sources[option] = tuple(column_name(option, part, f"[{k}]") for k, part in enumerate(parts))
        elif option == "subset" and isinstance(value, str):
            sources[option] = SUBSET + (value.removeprefix(SUBSET) or " ")
        elif option in WEIGHTS and isinstance(value, int | float | np.number):
            if isinstance(value, bool) or np.isnan(value):
                raise OptionError(f"{option}= must be a column's name, an array or a number, not {value}.")
            sources[option] = float(value)
        else:
            sources[option] = column_name(option, parts[0])
    if "weights" in sources and "sigma" in sources:
        raise OptionError(
            "Give weights= (relative precisions) or sigma= (known standard deviations), not both."
        )
    if options.get("step") is not None:
        if "time" not in sources:
            raise OptionError("step= has no meaning without time=.")
        sources["step"] = Step.of(options["step"])
    return RowOptions(**sources), given


def with_expressions(row_options: RowOptions, header: "Source") -> RowOptions:
    """Text given as weights, sigma or cluster is a column's name if it can be, or else an expression."""
    for option in PRECISIONS:
        for text in row_options.stored_names(option):
            try:
                header.resolve(text)
            except DataError as no_column:
                marked: dict[str, Any] = {option: array_key(option) + text}
                row_options = replace(row_options, **marked)
                try:
                    row_options.inputs(header, [option])
                except (DataError, FormulaError) as error:
                    detail = "" if text.isidentifier() else f" As an expression: {error}"
                    message = f"{option}= needs a column or an expression. {no_column}{detail}"
                    raise DataError(message) from None
    if not any(re.search("[~+,^:#]", name) for name in row_options.stored_names("cluster")):
        return row_options
    ways = [way for text in listed(row_options.cluster) for way in _ways_in(text, header)]
    return replace(row_options, cluster=ways[0] if len(ways) == 1 else tuple(ways))


def _ways_in(text: str, header: "Source") -> list[str]:
    """Unless it is a column's name, "a^b + c" is two ways of clustering, the first by combinations."""
    with suppress(DataError):
        header.resolve(text)
        return [text]
    if text.endswith("=") or text.startswith(array_key("cluster")):
        return [text]
    ways = ([name.strip("`~ ") for name in re.split("[:#^]", way)] for way in re.split("[+,]", text))
    return [array_key("cluster") + "^".join(way) if len(way) > 1 else way[0] for way in ways]


def _parts(value: Any) -> list[Any]:
    """Clusters or units may be a short list of distinct names or of arrays, or a narrow table."""
    if isinstance(value, list | tuple) and 0 < len(value) <= limits.KEY_COLUMNS:
        names = [each for each in value if isinstance(each, str)]
        if len(set(names)) == len(names) and all(isinstance(each, str) or np.ndim(each) for each in value):
            return list(value)
    elif len(getattr(value, "shape", ())) == 2 and 0 < value.shape[1] <= limits.KEY_COLUMNS:
        if isinstance(value, np.ndarray):
            return list(value.T)
        return [value[name] for name in getattr(value, "column_names", value.columns)]
    return [value]


def _location(parts: list[Any]) -> list[Any]:
    """Within 90° of Greenwich, only the columns' names can show that they are swapped."""
    if len(parts) == 1 and isinstance(parts[0], str):
        parts = [name.strip() for name in parts[0].split(",")]
    if len(parts) != 2:
        raise OptionError('location= takes two columns, the latitude and then the longitude: "lat,lon".')
    first, second = (part if isinstance(part, str) else str(getattr(part, "name", "")) for part in parts)
    if re.search("lon|lng", first.lower()) and "lat" not in first.lower() and "lat" in second.lower():
        raise OptionError(f"location= takes the latitude first, so put {second!r} before {first!r}.")
    return parts


def _column(option: str, values: Any) -> Column:
    if np.ndim(values) != 1:
        raise OptionError(f"{option}= must be a column's name, or an array with one value for each row.")
    if option in (*WEIGHTS, "location"):
        try:
            return np.asarray(arrays.numbers(f"{option}=", values))
        except DataError as error:
            raise OptionError(str(error)) from None
    array = np.asarray(values)
    column: Column = array
    if option == "subset":
        if array.dtype != bool or np.ma.is_masked(values):
            raise OptionError('subset= must be a condition such as "x > 0", or True or False for each row.')
    elif array.dtype.kind not in "iu" or np.ma.is_masked(values):
        from lsqkit.data.columns import to_column

        column = to_column(values, "key" if option in KEYS else "number", f"{option}=", str)
    return Labels.of(column) if option in KEYS else column
