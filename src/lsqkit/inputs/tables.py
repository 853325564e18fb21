"""Open a file or a table, and choose the columns that a fit and its options read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from lsqkit.batch import Batch, Column, Role, Scan
from lsqkit.design.reading import holds
from lsqkit.design.syntax import Parts
from lsqkit.errors import DataError, FormulaError, LsqkitError, OptionError
from lsqkit.options import READING
from lsqkit.passes.census import with_census
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_options import SUBSET, RowOptions
from lsqkit.passes.scans import Changed, Remembered, WithArrays

if TYPE_CHECKING:
    from lsqkit.data import Source
    from lsqkit.inputs.labels import FittedLabels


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
    formulas: Sequence[Parts] = (),
    fitted: "FittedLabels | None" = None,
) -> Passes:
    """Over the columns in `roles`, those that the row options need, and the options given as `arrays`.

    The labels that the `formulas` name are checked. Those of new rows are spelt as the `fitted` ones were.
    """
    roles, tested = columns_read(source, roles, row_options)
    read = tested | roles
    passes = Passes(source.scan(read), executor, keeps_order=cache(partial(source.keeps_order, read)))
    scan: Scan = passes.scan
    if fitted and fitted.codebooks:
        scan = Changed(scan, partial(fitted.with_codebooks, source.is_typed))
    if tested:
        scan = Changed(scan, partial(_with_subset, row_options.expression("subset")))
    if fitted and (fitted.known or source.codebooks):
        scan = Changed(scan, fitted.respelt)
    if arrays:
        passes.check_order(f"{next(iter(arrays))} is an array")
        scan = WithArrays(scan, arrays)
    passes = replace(passes, scan=Remembered(scan, source.is_in_memory) if executor is None else scan)
    if not fitted or fitted.subset != row_options.subset:
        passes = with_census(passes, formulas, row_options)
    # A row needs no value in a column that was read only to work out the subset.
    spent = partial(Batch.having, columns={}, without=tested.keys() - roles.keys())
    return replace(passes, scan=Changed(passes.scan, spent)) if tested else passes


def columns_read(
    source: "Source", roles: Mapping[str, Role], row_options: RowOptions
) -> tuple[dict[str, Role], dict[str, Role]]:
    """The `roles` with those of the row options, and apart from them those that subset= tests."""
    for name, option in row_options.stored_columns.items():
        try:
            source.resolve(name)
        except DataError as error:
            raise DataError(f"{option}= needs the column {name!r}. {error}") from None
    needed = {**row_options.expression_roles(source), **row_options.roles(), **roles}
    return needed, _subset_roles(row_options, source)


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


def _with_subset(condition: str, batch: Batch) -> Batch:
    """Rows outside the subset stay in their places, so that lags reach them and results by row line up."""
    try:
        return batch.having({SUBSET: holds(condition, batch)})
    except LsqkitError as error:
        raise OptionError(f"subset= cannot be worked out. {error}") from None
