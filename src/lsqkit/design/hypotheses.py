"""Read linear hypotheses and constraints, such as "a = b" or "2*x + species[Gentoo] = 1"."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from lsqkit.batch import Batch
from lsqkit.design.derivatives import gradient
from lsqkit.design.expressions import Evaluator
from lsqkit.design.parser import parse_expression
from lsqkit.design.syntax import COMPARISONS, Node
from lsqkit.design.term_names import TermNames, whole_term
from lsqkit.errors import FormulaError
from lsqkit.numerics.extended import Floats
from lsqkit.option_values import listed


def read_hypotheses(
    texts: Sequence[Any], names: Sequence[str], wholes: Mapping[str, Sequence[int]] | None = None
) -> tuple[Floats, Floats]:
    """L and c of L β = c. "a = b = 0" is two equations, and one without = is set to 0.

    The name of one of `wholes` sets all its columns to 0.
    """
    texts = [text for item in texts for text in listed(item)]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError('test() takes one or more hypotheses as text, such as "a = b".')
    terms = TermNames(names)
    rows = []
    for text in texts:
        if wholes and (whole := whole_term(text, wholes)):
            rows += [np.eye(1, len(names) + 1, column)[0] for column in wholes[whole]]
            continue
        node = parse_expression(text, terms.find)
        if set(node.operators) == {"=="}:
            sides = [_linear(side, terms) for side in node.children]
            rows += [left - right for left, right in pairwise(sides)]
        else:
            rows.append(_linear(node, terms))
    equations = np.array(rows)
    return equations[:, :-1], -equations[:, -1]


def read_constraint(text: str, terms: TermNames) -> Iterator[tuple[Floats, Floats]]:
    """For each comparison: the terms' weights, and the least and greatest that their sum may be."""
    node = parse_expression(text, terms.find)
    compares = set(node.operators) & set(COMPARISONS)
    sides, symbols = (node.children, node.operators) if compares else ((node, Node("number", "0")), ("==",))
    if set(symbols) - {"==", "<=", ">="}:
        raise node.error("A constraint compares with =, <= or >=, since the best fit may lie on its edge")
    for symbol, (left, right) in zip(symbols, pairwise(_linear(side, terms) for side in sides), strict=True):
        target = right[-1] - left[-1]
        ends = [-np.inf if symbol == "<=" else target, np.inf if symbol == ">=" else target]
        yield (left - right)[:-1], np.array(ends)


def _linear(node: Node, terms: TermNames) -> Floats:
    """The weight of an expression on every term, then its constant."""
    _check_linear(node)
    zeros = {name: np.zeros(1) for name in node.names()}
    values = Evaluator(Batch(zeros, 1, str), dict.fromkeys(zeros, "number"), {}, strict=False)
    row = np.zeros(len(terms.places) + 1)
    row[-1] = values.number(node).hi[0]
    for name, slope in gradient(node, values).items():
        row[terms.places[name]] = slope.hi[0]
    if values.undefined:
        raise node.error("A number in the hypothesis is infinite")
    return row


def _check_linear(node: Node) -> None:
    if set(node.operators) - set("+-*/^") or node.text == "!":
        raise node.error('A hypothesis is an equation, such as "a = b"')
    allowed = node.kind in ("group", "sign", "chain")
    for symbol, child in zip(("+", *node.operators), node.children, strict=False):
        if child.names():
            if not allowed or symbol == "/" or "^" in node.operators:
                raise child.error("A hypothesis or constraint must be linear in the terms")
            allowed = "*" not in node.operators
            _check_linear(child)
