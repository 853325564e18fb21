"""An expression outside a formula, such as the weights 1/x^2. Each row's value depends on that row alone."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from lsqkit.batch import Batch, Labels, Role
from lsqkit.design.calls import data_nodes, learner_of
from lsqkit.design.expressions import Evaluator, kind_of
from lsqkit.design.reading import resolved, roles_of
from lsqkit.design.syntax import Node, parse_expression
from lsqkit.linalg.extended import Floats


def expression_roles(text: str, header: Collection[str], resolve: Callable[[str], str]) -> dict[str, Role]:
    """The columns that an expression reads."""
    node = parse_expression(text)
    for part in data_nodes(node):
        if learner_of(part, {}):
            raise part.error(f"{part.text}() depends on the other rows, so it can be used only in a formula")
    whole = [Node("call", "I", (node,))]
    return roles_of(whole, resolved(whole, header, resolve))


def expression_values(text: str, batch: Batch, strict: bool) -> Floats:
    """NaN in a row that lacks an input. An undefined value is an error if `strict`, and otherwise NaN too."""
    node = parse_expression(text)
    inputs = {name: batch.columns[name] for name in node.names() if name in batch.columns}
    known = np.ones(batch.size, bool)
    for column in inputs.values():
        known &= column.codes >= 0 if isinstance(column, Labels) else ~np.isnan(column)
    rows = replace(batch, columns=inputs)
    kinds = {name: kind_of(column) for name, column in inputs.items()}
    evaluator = Evaluator(rows if known.all() else rows.take(np.flatnonzero(known)), kinds, {}, strict)
    values = np.full(batch.size, np.nan)
    values[known] = (evaluator.number(node) if strict else evaluator.unchecked(node)).hi
    return np.where(np.isfinite(values), values, np.nan)
