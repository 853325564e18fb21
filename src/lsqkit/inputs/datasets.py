"""From what the user passed to a dataset and a spec."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lsqkit.batch import Column, Labels, Role, Scan
from lsqkit.design.matrix import MatrixDesign
from lsqkit.errors import DataError, FormulaError, OptionError
from lsqkit.inputs import arrays
from lsqkit.options import READING
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import no_rows
from lsqkit.passes.scans import ArrayScan, Remembered, WithArrays, check_lengths
from lsqkit.passes.subset import Chosen
from lsqkit.passes.weighting import (
    KEYS,
    OPTIONS,
    PRECISIONS,
    SUBSET,
    WEIGHTS,
    Weighting,
    array_key,
    by_part,
    option_of,
)
from lsqkit.spec import Spec

if TYPE_CHECKING:
    from lsqkit.data import Source


def opened(data: Any, options: Mapping[str, Any]) -> "Source":
    # Imported here so that fit_arrays never waits for polars.
    from lsqkit.data import ReadOptions, Source, open_source

    if isinstance(data, Source):
        return data
    return open_source(
        data, ReadOptions(**{name: options.get(name) for name in READING}), options.get("executor")
    )


def weighting_of(options: Mapping[str, Any], index: Any) -> tuple[Weighting, dict[str, Column]]:
    """The weighting, and the columns of it that came as arrays."""
    if options.keys().isdisjoint(OPTIONS):
        return Weighting(), {}
    sources: dict[str, Any] = {}
    given: dict[str, Column] = {}
    asked = {option: options.get(option) for option in OPTIONS}
    asked = by_part(asked | {option: arrays.key_columns(asked[option]) for option in KEYS})
    for option, value in asked.items():
        if option == "subset" and isinstance(value, str):
            sources[option] = SUBSET + (value.removeprefix(SUBSET) or " ")
        elif value is None or isinstance(value, str):
            sources[option] = value
        elif option in WEIGHTS and isinstance(value, int | float | np.number):
            if isinstance(value, bool) or np.isnan(value):
                raise OptionError(f"{option}= must be a column's name, an array or a number, not {value}.")
            sources[option] = float(value)
        else:
            key = sources[option] = array_key(option)
            arrays.check_aligned(key, value, index)
            given[key] = arrays.option_column(option_of(option), value)
    for option in KEYS:
        if option not in sources:
            sources[option] = tuple(sources.pop(part) for part in asked if option_of(part) == option)
    if sources["weights"] is not None and sources["sigma"] is not None:
        raise OptionError(
            "Give weights= (relative precisions) or sigma= (known standard deviations), not both."
        )
    return Weighting(**sources), given


def with_expressions(weighting: Weighting, header: "Source") -> Weighting:
    """Text given as weights or sigma is a column's name if it can be, and otherwise an expression."""
    for option in PRECISIONS:
        text = weighting.columns().get(option, array_key(option))
        try:
            if text != array_key(option):
                header.resolve(text)
        except DataError as no_column:
            weighting = replace(weighting, **{option: array_key(option) + text})  # type: ignore[arg-type]
            try:
                weighting.inputs(header, [option])
            except (DataError, FormulaError) as error:
                detail = "" if text.isidentifier() else f" As an expression: {error}"
                raise DataError(f"{option}= needs a column or an expression. {no_column}{detail}") from None
    return weighting


def table_passes(
    source: "Source",
    roles: Mapping[str, Role],
    weighting: Weighting,
    given: Mapping[str, Column],
    executor: Any,
) -> Passes:
    for option, name in [*weighting.columns().items(), *(("by", name) for name in weighting.by)]:
        if name not in given:
            try:
                source.resolve(name)
            except DataError as error:
                raise DataError(f"{option}= needs the column {name!r}. {error}") from None
    roles = {**_expression_roles(weighting, source), **weighting.roles(), **roles}
    tested = _subset_roles(weighting, source)
    # A column of labels keeps its own type if the condition needs it, since that may compare it as a number.
    read = tested | {
        name: "any" if name in tested and role in ("label", "key") else role for name, role in roles.items()
    }
    passes = Passes(source.scan(read), executor, keeps_order=cache(partial(source.keeps_order, read)))
    scan: Scan = passes.scan
    if tested:
        scan = Chosen(scan, weighting.expression("subset"), spent=tested.keys() - roles.keys())
    if given:
        passes.check_order(f"{next(iter(given))} is an array")
        scan = WithArrays(scan, given)
    return replace(passes, scan=Remembered(scan) if executor is None else scan)


def _expression_roles(weighting: Weighting, source: "Source") -> dict[str, Role]:
    options = list(filter(weighting.expression, PRECISIONS))
    return weighting.inputs(source, options) if options else {}


def _subset_roles(weighting: Weighting, source: "Source") -> dict[str, Role]:
    if not weighting.expression("subset"):
        return {}
    try:
        roles = weighting.inputs(source, ["subset"])
    except (DataError, FormulaError) as error:
        raise type(error)(f"subset= takes a condition, such as x > 0 & g == 'a'. {error}") from None
    if not roles:
        raise OptionError('subset= must name a column, as in "x > 0".')
    return roles


def formula_list(formulas: str | Sequence[str]) -> list[str]:
    listed = [formulas] if isinstance(formulas, str) else list(formulas)
    if not listed:
        raise OptionError("Give at least one formula.")
    return listed


def from_formulas(
    formulas: Sequence[str],
    source: "Source",
    options: Mapping[str, Any],
    outputs: bool = True,
    also: Mapping[str, Role] | None = None,
    instruments: bool = False,
    by: tuple[str, ...] = (),
) -> list[tuple[Dataset, Spec]]:
    """One dataset for each formula. They share a scan, and so the rows that all of them can use."""
    from lsqkit.design.expressions import kind_of
    from lsqkit.design.formula import FormulaDesign
    from lsqkit.design.reading import read_formula
    from lsqkit.design.syntax import parse_formula
    from lsqkit.inputs.lags import stored_roles, with_lags

    weighting, given = weighting_of(options, source.index)
    for text in formulas:
        if not instruments and (instrumented := parse_formula(text).instrumented):
            raise instrumented.error("Only fit() takes instruments")
    weighting = replace(weighting, by=by)
    sides = (side for text in formulas for side in parse_formula(text) if side)
    source.expect(node.text for side in sides for node in side.walk() if node.kind == "name")
    weighting = with_expressions(weighting, source)
    reserved = [*weighting.roles(), *{array_key("truth")} & set(also or ())]
    read = [read_formula(text, source.names, source.resolve, reserved, outputs) for text in formulas]
    roles = {**_expression_roles(weighting, source), **(also or {})}
    for _, own in read:
        roles |= {name: role if roles.get(name, role) == role else "any" for name, role in own.items()}
    passes = table_passes(source, stored_roles(roles), weighting, given, options.get("executor"))
    passes, time_gap = with_lags(passes, roles, weighting)
    first = passes.first()
    if first is None:
        raise no_rows(None, weighting)

    found = []
    for text, (dot, own) in zip(formulas, read, strict=True):
        kinds = {name: kind_of(first.columns[name]) for name in own}
        design = FormulaDesign(
            text, dot, kinds, has_outputs=outputs, time_gap=time_gap, marks=dict(source.marks)
        )
        vector = len(design.outputs) == 1 and not design.formula.bound_outputs
        spec = _spec(options, given, max(len(design.outputs), 1), vector)
        dataset = Dataset(Encoder(design, weighting), passes, may_have_totals=options.get("skip_footer") != 0)
        found.append((dataset, spec))
    return found


def _spec(options: Mapping[str, Any], arrays_given: Mapping[str, Column], outputs: int, vector: bool) -> Spec:
    missing = [
        own.codes < 0
        for key, own in arrays_given.items()
        if key.startswith("cluster") and isinstance(own, Labels)
    ]
    spec = Spec.of(options, outputs, vector)
    if not missing:
        return spec
    return replace(spec, unclustered=tuple(np.flatnonzero(np.logical_or.reduce(missing)).tolist()))


def array_scan(X: Any, y: Any, options: Mapping[str, Any]) -> tuple[Weighting, ArrayScan]:
    for name in READING:
        if options.get(name) is not None:
            raise OptionError(f"{name}= does not apply to arrays.")
    index = arrays.pandas_index(X)
    arrays.check_aligned("y", y, index)
    weighting, given = weighting_of(options, arrays.pandas_index(y) if index is None else index)
    for option, name in weighting.given().items():
        if isinstance(name, str) and name not in given:
            raise OptionError(f"With arrays, {option}= takes an array rather than a column's name.")
    design = arrays.matrix("X", X)
    if y is not None:
        given["y"] = arrays.matrix("y", y.toarray() if hasattr(y, "toarray") else y)
        if len(given["y"]) != design.shape[0]:
            raise DataError(
                f"X has {design.shape[0]:,} rows, but y has {len(given['y']):,}. Their lengths must match."
            )
    check_lengths(given, design.shape[0])
    return weighting, ArrayScan({"X": design, **given})


def from_arrays(
    X: Any, y: Any, intercept: bool, options: Mapping[str, Any], names: Any = None
) -> tuple[Dataset, Spec]:
    if not isinstance(intercept, int | np.bool_):
        raise OptionError(f"intercept= must be True or False, not {intercept!r}.")
    if y is None:
        raise DataError("y is None, but there must be an output to fit.")
    weighting, scan = array_scan(X, y, options)
    matrix, outputs, vector = scan.columns["X"], scan.columns["y"].shape[1], np.ndim(y) == 1
    if not outputs:
        raise DataError("y has no columns.")
    own = arrays.column_names(X)
    if own and len(set(own)) < len(own):
        raise DataError("Several columns of X have one name. Rename them.")
    names = own if names is None else tuple(names)
    output_names = (
        [y.name] if isinstance(getattr(y, "name", None), str) and y.name else arrays.column_names(y)
    )
    design = MatrixDesign(
        measured=names or tuple([f"x{k}" for k in range(matrix.shape[1])]),
        outputs=tuple(output_names or (["y"] if vector else [f"y{k}" for k in range(outputs)])),
        intercept=bool(intercept),
        float32=arrays.single_precision(X, matrix),
        named=names is not None,
    )
    dataset = Dataset(Encoder(design, weighting), Passes(scan, options.get("executor")))
    return dataset, _spec(options, scan.columns, outputs, vector)
