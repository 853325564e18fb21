"""Data given to a fitted model, matched to the columns and the weights that it was fitted with."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from lsqkit.absorbed import with_leverages
from lsqkit.batch import LabelIndex, Role, batches_of
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.matrix import MatrixDesign
from lsqkit.design.protocol import Design
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError, OptionError, warn
from lsqkit.inputs import arrays
from lsqkit.inputs.datasets import array_scan
from lsqkit.inputs.labels import FittedLabels
from lsqkit.inputs.lags import stored_roles, with_lags
from lsqkit.inputs.row_options import row_options_of, with_expressions
from lsqkit.inputs.tables import opened, table_passes
from lsqkit.model.base import Model
from lsqkit.options import READING
from lsqkit.options.values import is_number
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_options import OPTIONS, PRECISIONS, RowOptions, array_key

if TYPE_CHECKING:
    from lsqkit.data import Source


@dataclass(frozen=True)
class Needs:
    """What new rows must bring: the outputs or not, and which of the fit's options, surely or if they can."""

    outputs: bool
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


PREDICTING = Needs(outputs=False)
INTERVALS = Needs(outputs=False, optional=("weights", "sigma"))
DIAGNOSING = Needs(outputs=True, required=PRECISIONS, optional=OPTIONS)
REFITTING = Needs(outputs=True, required=OPTIONS)
# Each of the fit's rules applies if the rows have what it needs. So a missing output drops a row.
AS_FITTED = Needs(outputs=False, optional=OPTIONS)
UPDATING = Needs(outputs=True, required=("weights", "sigma", "counts", "subset"))
# A query or a stream has one of these.
_LAZY = ("collect", "npartitions", "expect", "to_batches", "__next__", "__arrow_c_stream__")


def new_rows(
    encoder: Encoder,
    data: Any,
    y: Any,
    options: Mapping[str, Any],
    needs: Needs,
    groups: LabelIndex | None = None,
) -> Dataset:
    """New data for a fitted encoder. An option is what the keyword says, or else what it was in the fit.

    `groups` has the keys of a fit by groups.
    """
    design, fitted, as_fitted = encoder.design, encoder.row_options, needs is AS_FITTED
    source = None if isinstance(design, MatrixDesign) else opened(data, options)
    if source is not None:
        roles = _roles(encoder, needs.outputs)
        if roles != (stored := stored_roles(roles)):
            if needs is UPDATING:
                raise OptionError("update() would need the old rows for their lags. Fit all the rows afresh.")
            needs = replace(needs, required=(*needs.required, "time", "unit"))
        source.expect(stored, every_row=not needs.outputs)
        if as_fitted:
            roles = _with_outputs(encoder, source, options) or roles
            stored = stored_roles(roles)
    check_weights_match(fitted, options)

    options = dict(options)
    for option in (*needs.required, *needs.optional):
        earlier = getattr(fitted, option)
        if options.get(option) is None and earlier is not None:
            if isinstance(earlier, float) or (source is not None and has_inputs(source, fitted, option)):
                options[option] = earlier
            elif option in needs.required:
                raise own_needed(fitted, option)

    if source is None:
        row_options, passes = _new_arrays(design, data, y, options, needs.outputs)
    else:
        if y is not None:
            raise OptionError("A formula finds its output in the data, so y cannot be given apart.")
        row_options, given = row_options_of(options, source.index)
        row_options = replace(
            with_expressions(row_options, source), by=fitted.by, step=row_options.step or fitted.step
        )
        labels = FittedLabels.of(encoder, needs.outputs or as_fitted, groups)
        passes = table_passes(
            source, stored, row_options, arrays=given, executor=options.get("executor"), fitted=labels
        )
        assert isinstance(design, FormulaDesign)
        if design.marks is not None:  # Version 1 did not save them.
            _check_marks({name: design.marks.get(name, "") for name in stored}, source.marks)
        passes, _ = with_lags(passes, roles, row_options)
    encoder = replace(encoder, row_options=row_options, trusting=False)
    dataset = Dataset(encoder, passes, may_have_totals=source is not None and options.get("skip_footer") != 0)
    dataset = dataset.sized_for_design()
    return with_leverages(dataset) if needs is DIAGNOSING else dataset


def rows_as_fitted(model: Model, data: Any, options: Mapping[str, Any], y: Any = None) -> Dataset:
    """The rows that the fit's own rules would use, with the weights that it would give them.

    One number as weights= or sigma= weighs those same rows equally.
    """
    fitted, options = model.encoder.row_options, dict(options)
    evenly = False
    for name in PRECISIONS:
        if is_number(value := options.get(name)) and value > 0:
            evenly, options[name] = True, None
    data = data if isinstance(model.encoder.design, MatrixDesign) else opened(data, options)
    dataset = new_rows(model.encoder, data, y, options, AS_FITTED)
    needed = ("counts", "subset") if evenly else (*PRECISIONS, "counts", "subset")
    # An option that was an array cannot be found in the data. That matters if these are the rows fitted.
    lost = [name for name in needed if getattr(fitted, name) == array_key(name) and options.get(name) is None]
    if (lost or model.spec.unclustered) and sum(
        dataset.passes.map(attrgetter("size"), "Counting")
    ) == model.row_counts.read:
        if lost:
            raise own_needed(fitted, lost[0])
        clusters = np.zeros(model.row_counts.read)
        clusters[list(model.spec.unclustered)] = np.nan
        dataset = new_rows(model.encoder, data, y, options | {"cluster": clusters}, AS_FITTED)
    return dataset.encoded_by(
        replace(dataset.encoder, row_options=replace(dataset.encoder.row_options, evenly=evenly))
    )


def _with_outputs(encoder: Encoder, source: "Source", options: Mapping[str, Any]) -> dict[str, Role] | None:
    """The roles of the outputs and the instruments too, if the source has them and can shift them."""
    roles = _roles(encoder, outputs=True)
    stored = stored_roles(roles)
    try:
        for name in stored:
            source.resolve(name)
    except DataError:
        return None
    has_time = options.get("time") is not None or has_inputs(source, encoder.row_options, "time")
    return roles if roles == stored or has_time else None


def _check_marks(fitted: Mapping[str, str], found: Mapping[str, str]) -> None:
    """10% is read as 10, so it cannot stand in for 0.1. A bare number can stand in for an amount of money."""
    for name, old in fitted.items():
        new = found.get(name)
        if new is None and old == "%":
            warn(f"Column {name!r} was fitted in %, so its new values are taken as percentages: 10 for 10%.")
        elif new is not None and new != old and ("%" in (old, new) or (old and new)):
            was, now = (f"numbers in {mark}" if mark else "plain numbers" for mark in (old, new))
            raise DataError(
                f"Column {name!r} held {was} when fitted, but holds {now} here. Write it as it was."
            )


def _roles(encoder: Encoder, outputs: bool) -> dict[str, Role]:
    """A factor whose levels are text is read as written, even where the new rows all look like numbers."""
    from lsqkit.data.text.spelling import is_value_level

    design = encoder.formula_design
    roles = design.roles(outputs)
    for variable in design.structure.encoded_variables:
        levels = encoder.levels.get(variable.name)
        if levels and levels.order != "number" and not all(map(is_value_level, levels.names)):
            names = (name for name in variable.node.names() if not design.codebook(Node("name", name)))
            roles |= {name: "verbatim" for name in names if roles.get(name) == "label"}
    return roles | {name: role for name, role in design.structure.predictors.items() if role == "key"}


def check_weights_match(fitted: RowOptions, options: Mapping[str, Any]) -> None:
    if options.get("sigma" if fitted.sigma is None else "weights") is not None:
        used, refused = ("did not use", "sigma") if fitted.sigma is None else ("used", "weights")
        raise OptionError(f"The fit {used} sigma=, so new rows cannot have {refused}=.")


def has_inputs(header: "Source", fitted: RowOptions, option: str) -> bool:
    try:
        fitted.inputs(header, [option])
    except DataError:
        return False
    return True


def own_needed(fitted: RowOptions, option: str) -> OptionError:
    names, text = fitted.stored_names(option), fitted.expression(option)
    columns = (
        f"the columns of {text}, or "
        if text
        else "".join(f"a column {name!r}, " for name in names) + "or " * bool(names)
    )
    return OptionError(f"The fit used {option}=, so new rows need their own: {columns}the keyword {option}=.")


def _new_arrays(
    design: Design, X: Any, y: Any, options: Mapping[str, Any], outputs: bool
) -> tuple[RowOptions, Passes]:
    assert isinstance(design, MatrixDesign)
    if outputs and y is None:
        if not (isinstance(X, tuple) and len(X) == 2):
            raise DataError("A fit of arrays needs both X and y here.")
        X, y = X
    lazy = any(hasattr(type(X), name) for name in _LAZY) and not hasattr(X, "to_numpy")
    is_columns = isinstance(X, Mapping) and not hasattr(X, "tocsr")
    if lazy or is_columns or _is_path(X) or (isinstance(X, list) and X and _is_path(X[0])):
        X = _read_matrix(opened(X, options), design.measured, every_row=not outputs)
        options = {name: value for name, value in options.items() if name not in READING}
    elif (names := arrays.column_names(X)) and (design.named or set(design.measured) <= set(names)):
        X = arrays.by_name(X, design.measured)
    elif len(design.measured) > 1 and np.ndim(X) == 1:
        X = np.asarray(X)[None]
    if set(arrays.column_names(y) or ()) >= set(design.outputs):
        y = arrays.by_name(y, design.outputs)
    row_options, scan = array_scan(X, y, options)
    for name, expected in ("X", design.measured), ("y", design.outputs):
        if name in scan.columns and (found := scan.columns[name].shape[1]) != len(expected):
            raise DataError(f"{name} has {found:,} columns, but the fit had {len(expected):,}.")
    return row_options, Passes(scan, options.get("executor"))


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _read_matrix(source: "Source", names: Sequence[str], every_row: bool) -> Any:
    source.expect(names, every_row)
    batches = batches_of(source.scan(dict.fromkeys(names, "number")))
    _check_marks(dict.fromkeys(names, ""), source.marks)
    parts = [np.column_stack([np.asarray(batch.columns[name]) for name in names]) for batch in batches]
    return np.concatenate(parts) if parts else np.empty((0, len(names)))
