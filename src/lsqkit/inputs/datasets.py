"""From what the user passed to a dataset and a spec."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from lsqkit.batch import Column, Labels, Role, joint_roles
from lsqkit.design.expressions import kind_of
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.matrix import MatrixDesign, Numbered
from lsqkit.design.parser import parse_formula
from lsqkit.design.reading import read_formula
from lsqkit.errors import DataError, OptionError
from lsqkit.inputs import arrays
from lsqkit.inputs.lags import stored_roles, with_lags
from lsqkit.inputs.row_options import row_options_of, with_expressions
from lsqkit.inputs.tables import table_passes
from lsqkit.options import READING
from lsqkit.options.values import listed
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_counts import no_rows
from lsqkit.passes.row_options import OPTIONS, RowOptions, array_key
from lsqkit.passes.scans import ArrayScan, check_lengths
from lsqkit.spec import Spec

if TYPE_CHECKING:
    from lsqkit.data import Source


def formula_list(formulas: str | Sequence[str]) -> list[str]:
    if isinstance(formulas, Mapping):
        raise OptionError("Give the formulas as a list, not a dict.")
    if not (texts := listed(formulas)):
        raise OptionError("Give at least one formula.")
    return texts


def from_formulas(
    formulas: Sequence[str],
    source: "Source",
    options: Mapping[str, Any],
    *,
    outputs: bool = True,
    also: Mapping[str, Role] | None = None,
    instruments: bool = False,
    by: tuple[str, ...] = (),
) -> list[tuple[Dataset, Spec]]:
    """One dataset for each formula. They share a scan, and so the rows that all of them can use.

    `also` names more columns to read, and `by` those whose groups are fitted apart.
    """
    row_options, given = row_options_of(options, source.index)
    parsed = [parse_formula(text) for text in formulas]
    for parts in parsed:
        if parts.instrumented and not instruments:
            raise parts.instrumented.error("Only fit() takes instruments")
    sides = (side for parts in parsed for side in parts if side)
    source.expect(node.text for side in sides for node in side.walk() if node.kind == "name")
    row_options = with_expressions(replace(row_options, by=by) if by else row_options, source)

    reserved = [*row_options.roles(), *{array_key("truth")} & set(also or ())]
    read = [read_formula(text, source, reserved, outputs=outputs) for text in formulas]
    roles = {**row_options.expression_roles(source), **(also or {})}
    roles = joint_roles(chain(roles.items(), *(own.items() for _, own in read)))
    passes = table_passes(
        source,
        stored_roles(roles),
        row_options,
        arrays=given,
        executor=options.get("executor"),
        formulas=parsed,
    )
    passes, row_options = with_lags(passes, roles, row_options)
    first = passes.first()
    if first is None:
        raise no_rows(None, row_options)

    # The labels of clusters and units are not saved.
    kept = {*row_options.by, *row_options.inputs(source, [*filter(row_options.expression, OPTIONS)])}

    designs = []
    for text, (dot, own) in zip(formulas, read, strict=True):
        kinds = {name: kind_of(first.columns[name]) for name in own}
        used = {*kept, *stored_roles(own)}
        codebooks = {name: book for name, book in source.codebooks.items() if name in used}
        described = stored_roles(own) if source.variable_labels else ()
        labels = {
            name: label for name in described if (label := source.variable_labels.get(source.resolve(name)))
        }
        design = FormulaDesign(
            text,
            dot,
            kinds,
            has_outputs=outputs,
            marks=dict(source.marks),
            codebooks=codebooks,
            variable_labels=labels,
        )
        designs.append(design)

    found, peers = [], tuple(designs)
    for design in [replace(each, peers=peers) for each in designs] if len(designs) > 1 else designs:
        vector = len(design.outputs) == 1 and not design.formula.bound_outputs
        spec = _spec(options, given, outputs=max(len(design.outputs), 1), vector=vector)
        may_have_totals = options.get("skip_footer") != 0
        found.append((Dataset(Encoder(design, row_options), passes, may_have_totals), spec))
    return found


def _spec(options: Mapping[str, Any], given: Mapping[str, Column], *, outputs: int, vector: bool) -> Spec:
    spec = Spec.of(options, outputs, vector)
    missing = [Labels.of(column).codes < 0 for key, column in given.items() if key.startswith("cluster")]
    missing += [np.isnan(np.asarray(column)) for key, column in given.items() if key.startswith("location")]
    if not missing:
        return spec
    return replace(spec, unclustered=tuple(np.flatnonzero(np.logical_or.reduce(missing)).tolist()))


def array_scan(X: Any, y: Any, options: Mapping[str, Any]) -> tuple[RowOptions, ArrayScan]:
    for name in READING:
        if options.get(name) is not None:
            raise OptionError(f"{name}= does not apply to arrays.")
    index = arrays.pandas_index(X)
    arrays.check_aligned("y", y, index)
    row_options, given = row_options_of(options, arrays.pandas_index(y) if index is None else index)
    for option in row_options.given():
        if row_options.stored_names(option) or row_options.expression(option):
            raise OptionError(f"With arrays, {option}= takes an array rather than a column's name.")
    design = arrays.matrix("X", X)
    if y is not None:
        given["y"] = arrays.matrix("y", y.toarray() if hasattr(y, "toarray") else y)
        if len(given["y"]) != design.shape[0]:
            raise DataError(
                f"X has {design.shape[0]:,} rows, but y has {len(given['y']):,}. Their lengths must match."
            )
    check_lengths(given, design.shape[0])
    return row_options, ArrayScan({"X": design, **given})


def from_arrays(
    X: Any, y: Any, intercept: bool, options: Mapping[str, Any], names: Any = None
) -> tuple[Dataset, Spec]:
    if not isinstance(intercept, int | np.bool_):
        raise OptionError(f"intercept= must be True or False, not {intercept!r}.")
    if y is None:
        raise DataError("y is None, but there must be an output to fit.")
    row_options, scan = array_scan(X, y, options)
    matrix = scan.columns["X"]
    outputs = scan.columns["y"].shape[1]
    vector = np.ndim(y) == 1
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
        measured=names or Numbered(matrix.shape[1]),
        outputs=tuple(output_names or (["y"] if vector else [f"y{k}" for k in range(outputs)])),
        intercept=bool(intercept),
        float32=arrays.single_precision(X, matrix),
        named=names is not None,
    )
    dataset = Dataset(Encoder(design, row_options), Passes(scan, options.get("executor")))
    return dataset, _spec(options, scan.columns, outputs=outputs, vector=vector)
