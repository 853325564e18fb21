"""What stands for the true function in a bias-variance analysis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Labels, Role
from lsqkit.data import Source
from lsqkit.design.expressions import Evaluator, kind_of
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels
from lsqkit.design.protocol import Encoded
from lsqkit.design.reading import resolved, roles_of
from lsqkit.design.syntax import Node, parse_expression
from lsqkit.engine.weighting import Weighting
from lsqkit.errors import DataError, OptionError
from lsqkit.linalg.extended import Extended, side_by_side
from lsqkit.model.prediction import place
from lsqkit.model.state import Model
from lsqkit.result import Fit


@dataclass(frozen=True)
class Truth:
    """`values` gives a batch's true values in its first column.

    If the truth is itself an estimate, further columns are the directions of its error, each with the
    standard deviation σ.
    """

    roles: Mapping[str, Role]
    values: Callable[[Batch], Extended]
    columns: int = 1
    takes_any_columns: bool = False


@dataclass(frozen=True)
class TrueDesign(FormulaDesign):
    """A formula's design, with the truth in place of its outputs."""

    truth: Truth = field(kw_only=True)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return ("the truth",) * self.truth.columns

    def encode(self, batch: Batch, levels: Levels, outputs: bool = True, strict: bool = True) -> Encoded:
        encoded, values = super().encode(batch, levels, False, strict), self.truth.values(batch).copy()
        if encoded.offset is not None:
            values[:, 0] = values[:, 0] - encoded.offset
        return replace(encoded, rows=replace(encoded.rows, outputs=values))


def truth_of(truth: Any, source: Source) -> Truth:
    if isinstance(truth, Fit):
        return fitted_truth(truth._model, with_errors=False)
    if isinstance(truth, str):
        node = Node("call", "I", (parse_expression(truth),))
        return Truth(
            roles_of([node], resolved([node], source.names, source.resolve)), partial(_expression, node)
        )
    if callable(truth):
        return Truth(dict.fromkeys(source.names, "any"), partial(_function, truth), takes_any_columns=True)
    raise OptionError('truth= must be an expression such as "x^3 - 2*x", a function of the table, or a Fit.')


def fitted_truth(model: Model, with_errors: bool) -> Truth:
    if len(model.outputs) != 1 or not isinstance(model.recipe.design, FormulaDesign):
        raise OptionError("A Fit that stands for the truth must come from a formula with one output.")
    roles = model.recipe.design.roles(outputs=False)
    return Truth(roles, partial(_prediction, model, with_errors), 1 + with_errors * model.rank)


def _expression(node: Node, batch: Batch) -> Extended:
    kinds = {name: kind_of(column) for name, column in batch.columns.items()}
    return Evaluator(batch, kinds, {}).number(node.children[0])[:, None]


def _function(truth: Callable[[pl.DataFrame], Any], batch: Batch) -> Extended:
    columns = {
        name: pl.Series(column.levels).gather(column.codes) if isinstance(column, Labels) else column
        for name, column in batch.columns.items()
    }
    table = pl.DataFrame(columns)
    result = truth(table)
    values = np.asarray(
        table.select(result).to_series() if isinstance(result, pl.Expr) else result, np.float64
    )
    if values.shape not in ((), (batch.size,), (batch.size, 1)) or not np.isfinite(values).all():
        raise DataError("truth= must return one finite number for each row of the table.")
    return Extended(np.broadcast_to(values.reshape(-1, 1), (batch.size, 1)))


def _prediction(model: Model, with_errors: bool, batch: Batch) -> Extended:
    placed = place(model, replace(model.recipe, weighting=Weighting()), batch)
    if placed.faults:
        raise DataError(
            f"The fit that stands for the truth cannot predict a row with {next(iter(placed.faults))}."
        )
    values = [model.solution.predict(placed.rows) + placed.offset]
    if with_errors:
        values.append(Extended(model.unbiased("errors").whitening(placed.rows)))
    return side_by_side(values)
