"""Exact derivatives of an expression, by the chain rule."""

from collections.abc import Callable, Sequence

import numpy as np

from lsqkit.design.arguments import constant
from lsqkit.design.bases import BASES
from lsqkit.design.calls import basis_of, inputs_of
from lsqkit.design.expressions import OPERATORS, Evaluator
from lsqkit.design.functions import FUNCTIONS
from lsqkit.design.syntax import Node
from lsqkit.numerics.extended import Extended, Operand

_ZERO, _ONE = Extended.of(0.0), Extended.of(1.0)
# The derivatives of a ∘ b with respect to a and to b.
_OF_TWO: dict[str, Callable[[Extended, Extended], tuple[Extended, Extended]]] = {
    "*": lambda a, b: (b, a),
    "/": lambda a, b: (_ONE / b, -a / b / b),
    "%/%": lambda a, b: (_ZERO, _ZERO),
    "%%": lambda a, b: (_ONE, -OPERATORS["%/%"](a, b)),
}


def gradient(node: Node, values: Evaluator) -> dict[str, Extended]:
    """The derivative in each row with respect to each numeric column that the expression names.

    A step, such as a comparison or floor(), is flat.
    """
    slopes: dict[str, Extended] = {}
    pending = [(node, Extended(np.ones(values.batch.size)))]
    with np.errstate(all="ignore"):
        while pending:
            node, weight = pending.pop()
            if values.is_factor(node) or not values.columns_in(node):
                continue
            if node.kind == "name":
                slopes[node.text] = slopes[node.text] + weight if node.text in slopes else weight
                continue
            for child, partial in zip(inputs_of(node), _partials(node, values), strict=True):
                pending.append((child, _chained(weight, partial)))
    return slopes


def column_slopes(node: Node, column: str, values: Evaluator) -> list[Extended]:
    """The derivative of each of a numeric variable's columns with respect to one column of the data."""
    zero = Extended(np.zeros(values.batch.size))
    if not node.is_call(*BASES):
        return [gradient(node, values).get(column, zero)]
    slopes = [zero for _ in basis_of(node).suffixes]
    for place, child in enumerate(inputs_of(node)):
        if (inner := gradient(child, values).get(column)) is not None:
            outer = _basis_slopes(node, place, values)
            slopes = [total + inner * part for total, part in zip(slopes, outer, strict=True)]
    return slopes


def _basis_slopes(call: Node, place: int, values: Evaluator) -> list[Extended]:
    inputs = [values.number(child) for child in inputs_of(call)]
    return basis_of(call).slopes(inputs, values.learned.get(call.label(), []), place)


def _chained(weight: Extended, partial: Operand) -> Extended:
    """A weight of 0 stays 0, since the branch that ifelse() does not take may be undefined."""
    product = weight * partial
    return Extended(np.where(weight.hi == 0, 0.0, product.hi), np.where(weight.hi == 0, 0.0, product.low))


def _partials(node: Node, values: Evaluator) -> Sequence[Operand]:
    """The derivative of one operation with respect to each of its inputs."""
    if node.is_call(*BASES):
        return [_basis_slopes(node, place, values)[0] for place in range(len(inputs_of(node)))]
    if node.is_call(*FUNCTIONS):
        return FUNCTIONS[node.text].partials(*(values.unchecked(child).hi for child in inputs_of(node)))
    if node.kind != "chain" or node.operators[0] in ("+", "-"):
        return [-1.0 if symbol == "-" else 1.0 for symbol in (node.text, *node.operators)]
    inputs = [values.unchecked(child) for child in node.children]
    if node.operators == ("^",):
        return _power_partials(inputs[0], inputs[1], constant(node.children[1]))
    value = inputs[0]
    partials = [_ONE]
    for symbol, other in zip(node.operators, inputs[1:], strict=True):
        of_left, of_right = _OF_TWO[symbol](value, other)
        partials = [*(partial * of_left for partial in partials), of_right]
        value = OPERATORS[symbol](value, other)
    return partials


def _power_partials(base: Extended, exponent: Extended, power: float | None) -> list[Operand]:
    if power is not None and power.is_integer():
        return [base ** (int(power) - 1) * power if power else 0.0, 0.0]
    return [exponent.hi * base.hi ** (exponent.hi - 1), base.hi**exponent.hi * np.log(base.hi)]
