"""What stands for the true function in a bias-variance analysis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Column, Labels, Role, batches_of
from lsqkit.data import Source
from lsqkit.design.bases import BASES
from lsqkit.design.expressions import Evaluator, kind_of
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels
from lsqkit.design.parser import parse_expression
from lsqkit.design.protocol import Encoded
from lsqkit.design.reading import resolved, roles_of
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError, OptionError
from lsqkit.inputs.tables import opened
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import Extended, Floats, side_by_side
from lsqkit.numerics.rows import Rows
from lsqkit.passes.row_options import array_key
from lsqkit.predict.prediction import place
from lsqkit.result import Fit, model_of

# From design rows to their coordinates, with a row for each.
Load: TypeAlias = Callable[[Rows], Floats]
_VALUES = array_key("truth")


@dataclass(frozen=True)
class Truth:
    """`values` gives a batch's true values in its first column.

    If the truth is itself an estimate, further columns are the directions of its error, each with the
    standard deviation σ.
    """

    roles: Mapping[str, Role]
    values: Callable[[Batch], Extended]
    columns: int = 1


@dataclass(frozen=True)
class TrueDesign(FormulaDesign):
    """A formula's design, with the truth in place of its outputs."""

    truth: Truth = field(kw_only=True)
    needed: tuple[str, ...] = ()

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return ("the truth",) * self.truth.columns

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The columns of the truth and the noise are `needed`, even if is.na() would do without them."""
        return (*super().nodes, *(Node("name", name) for name in self.needed))

    def encode(self, batch: Batch, levels: Levels, outputs: bool = True, strict: bool = True) -> Encoded:
        encoded = super().encode(batch, levels, outputs=False, strict=strict)
        values = self.truth.values(batch).copy()
        if encoded.offset is not None:
            values[:, 0] = values[:, 0] - encoded.offset
        return replace(encoded, rows=replace(encoded.rows, outputs=values))


def truth_of(truth: Any, source: Source) -> Truth:
    """A function's values are already a column of the source, from `source_for`."""
    if isinstance(truth, Fit):
        return fitted_truth(model_of(truth))
    if not (isinstance(truth, str) or callable(truth)):
        raise OptionError(
            'truth= must be an expression such as "x^3 - 2*x", a function of the table, or a Fit.'
        )
    node = parse_expression(truth) if isinstance(truth, str) else Node("name", _VALUES)
    if call := next((part for part in node.walk() if part.is_call(*BASES)), None):
        raise call.error(f"truth= and sigma= cannot use {call.text}(), which depends on the rows")
    whole = [Node("call", "I", (node,))]
    return Truth(roles_of(whole, resolved(whole, source)), partial(_expression, node))


def source_for(truth: Any, data: Any, reading: Mapping[str, Any]) -> Source:
    """A function is called once, on the whole table: a pandas frame as it is, and anything else as polars."""
    source = opened(data, reading)
    if not callable(truth):
        return source
    is_frame = isinstance(data, pl.DataFrame) or (source.index is not None and hasattr(data, "iloc"))
    table = data if is_frame else _whole(source)
    result = truth(table)
    values = np.asarray(table.select(result) if isinstance(result, pl.Expr) else result, np.float64)
    if values.shape not in ((), (len(table),), (len(table), 1)):
        raise DataError("truth= must return one number for each row of the table.")
    column = {_VALUES: np.broadcast_to(values.ravel(), len(table)).copy()}
    return opened(
        table.with_columns(**column) if isinstance(table, pl.DataFrame) else table.assign(**column), {}
    )


def _whole(source: Source) -> pl.DataFrame:
    def series(column: Column) -> pl.Series:
        if not isinstance(column, Labels):
            return pl.Series(column)
        labels = pl.Series([*column.levels, None], dtype=pl.String).gather(column.codes)
        return labels == "True" if set(column.levels) <= {"False", "True"} else labels

    batches = batches_of(source.scan(dict.fromkeys(source.names, "any")))
    frames = [
        pl.DataFrame({name: series(column) for name, column in batch.columns.items()}) for batch in batches
    ]
    return pl.concat(frames, how="vertical_relaxed")


def fitted_truth(model: Model, deviations: Load | None = None) -> Truth:
    """`deviations` gives the directions of the model's own error, of which there are as many as its rank."""
    if len(model.outputs) != 1 or not isinstance(model.encoder.design, FormulaDesign):
        raise OptionError("A Fit that stands for the truth must come from a formula with one output.")
    roles = model.encoder.design.roles(outputs=False)
    directions = Unbiased.of(model, "errors").rank if deviations else 0
    return Truth(roles, partial(_prediction, model, deviations), 1 + directions)


def _expression(node: Node, batch: Batch) -> Extended:
    kinds = {name: kind_of(column) for name, column in batch.columns.items()}
    return Evaluator(batch, kinds, {}).number(node)[:, None]


def _prediction(model: Model, deviations: Load | None, batch: Batch) -> Extended:
    placed = place(model, model.encoder.without_options(), batch)
    if placed.faults:
        raise DataError(
            f"The fit that stands for the truth cannot predict a row with {next(iter(placed.faults))}."
        )
    values = [model.solution.predict(placed.rows) + placed.offset]
    if deviations:
        values.append(Extended(deviations(placed.rows)))
    return side_by_side(values)
