"""Open a file or a table, and choose the columns that a fit and its options read."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from lsqkit.batch import Column, Role, Scan
from lsqkit.errors import DataError, FormulaError, OptionError
from lsqkit.options import READING
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.scans import Remembered, WithArrays
from lsqkit.passes.subset import Chosen

if TYPE_CHECKING:
    from lsqkit.data import Source


def opened(data: Any, options: Mapping[str, Any]) -> "Source":
    # Imported here so that fit_arrays never waits for polars.
    from lsqkit.data import ReadOptions, Source, open_source

    if isinstance(data, Source):
        return data
    reading = ReadOptions(**{name: options.get(name) for name in READING})
    return open_source(data, reading, options.get("executor"))


def table_passes(
    source: "Source",
    roles: Mapping[str, Role],
    row_options: RowOptions,
    *,
    arrays: Mapping[str, Column],
    executor: Any,
) -> Passes:
    """Over the columns in `roles`, those that the row options need, and the options given as `arrays`."""
    for name, option in row_options.stored_columns.items():
        try:
            source.resolve(name)
        except DataError as error:
            raise DataError(f"{option}= needs the column {name!r}. {error}") from None
    roles = {**row_options.expression_roles(source), **row_options.roles(), **roles}
    tested = _subset_roles(row_options, source)
    # A column of labels keeps its own type if the condition needs it, since that may compare it as a number.
    read = tested | {
        name: "any" if name in tested and role in ("label", "key") else role for name, role in roles.items()
    }
    passes = Passes(source.scan(read), executor, keeps_order=cache(partial(source.keeps_order, read)))
    scan: Scan = passes.scan
    if tested:
        scan = Chosen(scan, row_options.expression("subset"), spent=tested.keys() - roles.keys())
    if arrays:
        passes.check_order(f"{next(iter(arrays))} is an array")
        scan = WithArrays(scan, arrays)
    return replace(passes, scan=Remembered(scan) if executor is None else scan)


def _subset_roles(row_options: RowOptions, source: "Source") -> dict[str, Role]:
    if not row_options.expression("subset"):
        return {}
    try:
        roles = row_options.inputs(source, ["subset"])
    except (DataError, FormulaError) as error:
        raise type(error)(f"subset= takes a condition, such as x > 0 & g == 'a'. {error}") from None
    if not roles:
        raise OptionError('subset= must name a column, as in "x > 0".')
    return roles
