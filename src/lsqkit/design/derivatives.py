"""Exact derivatives of an expression, by the chain rule."""

from collections import defaultdict

import numpy as np

from lsqkit.design.expressions import Evaluator, inputs_of
from lsqkit.design.syntax import Node
from lsqkit.linalg.extended import Floats


def gradient(node: Node, values: Evaluator) -> dict[str, Floats]:
    """The derivative in each row with respect to each column that the expression names."""
    slopes: dict[str, Floats] = defaultdict(lambda: np.zeros(values.batch.size))
    pending = [(node, np.ones(values.batch.size))]
    with np.errstate(all="ignore"):
        while pending:
            node, weight = pending.pop()
            if node.kind == "name" and node.text in values.kinds:
                slopes[node.text] += weight
            elif values.columns_in(node):
                pending += zip(inputs_of(node), weight * _partials(node, values), strict=True)
    return slopes


def _partials(node: Node, values: Evaluator) -> Floats:
    """(inputs, rows): the derivative of one operation with respect to each of its inputs."""
    symbols = np.array([node.text, *node.operators])[:, None]
    if node.kind != "chain" or node.operators[0] in "+-":
        return np.where(symbols == "-", -1.0, 1.0)
    inputs = np.array([values.number(child).hi for child in node.children])
    factors = np.where(symbols == "/", 1 / inputs, inputs)
    ones = np.ones_like(factors[:1])
    before = np.cumprod(np.vstack([ones, factors[:-1]]), axis=0)
    after = np.cumprod(np.vstack([ones, factors[:0:-1]]), axis=0)[::-1]
    return np.asarray(before * after * np.where(symbols == "/", -(factors**2), 1.0))
