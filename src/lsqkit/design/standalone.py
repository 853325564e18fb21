"""An expression outside a formula, such as the weights 1/x^2. Each row's value depends on that row alone."""

from dataclasses import replace
from functools import reduce

import numpy as np

from lsqkit.batch import Batch, Labels, Role
from lsqkit.design.calls import data_nodes, is_logical, learner_of
from lsqkit.design.expressions import Evaluator, kind_of
from lsqkit.design.parser import parse_expression
from lsqkit.design.reading import Header, resolved, roles_of
from lsqkit.design.syntax import Node
from lsqkit.numerics.extended import Floats, Mask


def expression_roles(text: str, header: Header) -> dict[str, Role]:
    """The columns that an expression reads."""
    node = parse_expression(text)
    for part in data_nodes(node):
        if learner_of(part, {}):
            raise part.error(f"{part.text}() depends on the other rows, so it can be used only in a formula")
    whole = [Node("call", "I", (node,))]
    return roles_of(whole, resolved(whole, header))


def expression_values(text: str, batch: Batch, strict: bool) -> Floats:
    """NaN in a row that lacks an input. An undefined value is an error if `strict`, and otherwise NaN too."""
    return _values(parse_expression(text), batch, strict)


def holds(condition: str, batch: Batch) -> Mask:
    """As in R, a missing value leaves a condition undecided, and an undecided condition does not hold."""
    return np.asarray(_truth(parse_expression(condition), batch) == 1)


def _truth(node: Node, batch: Batch) -> Floats:
    """1, 0, or ½ if undecided. Then "and" is the least, and "or" the greatest."""
    if node.kind == "group":
        return _truth(node.children[0], batch)
    if node.kind == "sign" and node.text == "!":
        return 1 - _truth(node.children[0], batch)
    if node.operators[:1] in (("&",), ("|",)):
        combine = np.minimum if node.operators[0] == "&" else np.maximum
        return reduce(combine, (_truth(child, batch) for child in node.children))
    values = _values(node, batch, strict=False)
    if not is_logical(node) and not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise node.error("This is not true or false. Write a comparison, as in x > 0")
    return np.nan_to_num(values, nan=0.0 if node.operators == ("%in%",) else 0.5)


def _values(node: Node, batch: Batch, strict: bool) -> Floats:
    inputs = {name: batch.columns[name] for name in node.names() if name in batch.columns}
    known = np.ones(batch.size, bool)
    for column in inputs.values():
        known &= column.codes >= 0 if isinstance(column, Labels) else ~np.isnan(column)
    rows = replace(batch, columns=inputs)
    kinds = {name: kind_of(column) for name, column in inputs.items()}
    evaluator = Evaluator(rows if known.all() else rows.take(np.flatnonzero(known)), kinds, {}, strict)
    values = np.full(batch.size, np.nan)
    values[known] = (evaluator.number(node) if strict else evaluator.unchecked(node)).hi
    for undefined in evaluator.undefined.values():
        values[np.flatnonzero(known)[undefined]] = np.nan
    return np.where(np.isfinite(values), values, np.nan)
