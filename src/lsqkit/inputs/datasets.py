"""From what the user passed to a recipe and the passes over its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lsqkit.batch import Column, Role, Scan
from lsqkit.design.matrix import MatrixDesign
from lsqkit.errors import DataError, OptionError
from lsqkit.inputs import arrays
from lsqkit.options import READING
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import no_rows
from lsqkit.passes.scans import ArrayScan, Remembered, WithArrays, check_lengths
from lsqkit.passes.weighting import OPTIONS, Weighting, array_key
from lsqkit.spec import Spec

if TYPE_CHECKING:
    from lsqkit.data import Source


@dataclass(frozen=True)
class Job:
    encoder: Encoder
    passes: Passes
    spec: Spec


def opened(data: Any, options: Mapping[str, Any]) -> "Source":
    # Imported here so that fit_arrays never waits for polars.
    from lsqkit.data import ReadOptions, open_source

    return open_source(data, ReadOptions(**{name: options.get(name) for name in READING}))


def weighting_of(options: Mapping[str, Any], index: Any) -> tuple[Weighting, dict[str, Column]]:
    """The weighting, and the columns of it that came as arrays."""
    sources: dict[str, Any] = {}
    given: dict[str, Column] = {}
    for option in OPTIONS:
        value = options.get(option)
        if value is None or isinstance(value, str):
            sources[option] = value
        elif option != "cluster" and isinstance(value, int | float | np.number):
            if isinstance(value, bool) or np.isnan(value):
                raise OptionError(f"{option}= must be a column's name, an array or a number, not {value}.")
            sources[option] = float(value)
        else:
            key = sources[option] = array_key(option)
            arrays.check_aligned(key, value, index)
            given[key] = arrays.option_column(option, value)
    if sources["weights"] is not None and sources["sigma"] is not None:
        raise OptionError(
            "Give weights= (relative precisions) or sigma= (known standard deviations), not both."
        )
    return Weighting(**sources), given


def table_passes(
    source: "Source",
    roles: Mapping[str, Role],
    weighting: Weighting,
    given: Mapping[str, Column],
    executor: Any,
) -> Passes:
    for option, name in weighting.columns().items():
        if name not in given:
            try:
                source.resolve(name)
            except DataError as error:
                raise DataError(f"{option}= needs the column {name!r}. {error}") from None
    scan: Scan = source.scan({**weighting.roles(), **roles})
    if given:
        scan = WithArrays(scan, given)
    return Passes(Remembered(scan) if executor is None else scan, executor)


def formula_list(formulas: str | Sequence[str]) -> list[str]:
    listed = [formulas] if isinstance(formulas, str) else list(formulas)
    if not listed:
        raise OptionError("Give at least one formula.")
    return listed


def formula_jobs(
    formulas: Sequence[str],
    source: "Source",
    options: Mapping[str, Any],
    outputs: bool = True,
    also: Mapping[str, Role] | None = None,
) -> list[Job]:
    """One job for each formula. They share a scan, and so the rows that all of them can use."""
    from lsqkit.design.expressions import kind_of
    from lsqkit.design.formula import FormulaDesign
    from lsqkit.design.reading import read_formula
    from lsqkit.design.syntax import parse_formula

    weighting, given = weighting_of(options, source.index)
    sides = (side for text in formulas for side in parse_formula(text) if side)
    source.expect(node.text for side in sides for node in side.walk() if node.kind == "name")
    reserved = [*weighting.roles(), *{array_key("truth")} & set(also or ())]
    read = [read_formula(text, source.names, source.resolve, reserved, outputs) for text in formulas]
    roles = dict(also or {})
    for _, own in read:
        roles |= {name: role if roles.get(name, role) == role else "any" for name, role in own.items()}
    passes = table_passes(source, roles, weighting, given, options.get("executor"))
    first = passes.first()
    if first is None:
        raise no_rows(None, weighting)

    jobs = []
    for text, (dot, own) in zip(formulas, read, strict=True):
        design = FormulaDesign(
            text, dot, {name: kind_of(first.columns[name]) for name in own}, has_outputs=outputs
        )
        vector = len(design.outputs) == 1 and not design.formula.bound_outputs
        spec = Spec.of(options, weighting, max(len(design.outputs), 1), vector)
        jobs.append(Job(Encoder(design, weighting), passes, spec))
    return jobs


def array_scan(X: Any, y: Any, options: Mapping[str, Any]) -> tuple[Weighting, ArrayScan]:
    for name in READING:
        if options.get(name) is not None:
            raise OptionError(f"{name}= does not apply to arrays.")
    index = arrays.pandas_index(X)
    arrays.check_aligned("y", y, index)
    weighting, given = weighting_of(options, arrays.pandas_index(y) if index is None else index)
    for option, name in weighting.columns().items():
        if name not in given:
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


def array_job(X: Any, y: Any, intercept: bool, options: Mapping[str, Any], names: Any = None) -> Job:
    if not isinstance(intercept, int | np.bool_):
        raise OptionError(f"intercept= must be True or False, not {intercept!r}.")
    if y is None:
        raise DataError("y is None, but there must be an output to fit.")
    weighting, scan = array_scan(X, y, options)
    design, outputs, vector = scan.columns["X"], scan.columns["y"].shape[1], np.ndim(y) == 1
    if not outputs:
        raise DataError("y has no columns.")
    if (own := arrays.column_names(X)) is None:
        types = [design.dtype] * design.shape[1] if design.dtype.itemsize < 8 else []
    elif len(set(own)) < len(own):
        raise DataError("Several columns of X have one name. Rename them.")
    else:
        types = [np.asarray(X[name][:1]).dtype for name in own]
    names = own if names is None else tuple(names)
    output_names = (
        [name] if isinstance(name := getattr(y, "name", None), str) and name else arrays.column_names(y)
    )
    encoder = Encoder(
        MatrixDesign(
            names or tuple([f"x{k}" for k in range(design.shape[1])]),
            tuple(output_names or (["y"] if vector else [f"y{k}" for k in range(outputs)])),
            bool(intercept),
            tuple([k for k, dtype in enumerate(types) if dtype.kind == "f" and dtype.itemsize < 8]),
            named=names is not None,
        ),
        weighting,
    )
    return Job(encoder, Passes(scan, options.get("executor")), Spec.of(options, weighting, outputs, vector))
