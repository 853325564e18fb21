"""Comparisons, made in the columns' own type: a float32 that prints as 0.3 equals 0.3."""

import operator
from collections.abc import Container
from decimal import Decimal
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch.keys import KeyIndex
from lsqkit.batch.labels import codebook_of
from lsqkit.batch.spelling import meaning
from lsqkit.design.arguments import TRUTHS, constant, level_of, members_of
from lsqkit.design.calls import is_factor
from lsqkit.design.syntax import Node
from lsqkit.errors import suggestion
from lsqkit.numerics.extended import Extended, Floats, Mask

if TYPE_CHECKING:
    from lsqkit.design.expressions import Evaluator

_ORDERINGS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def compare(left: Node, symbol: str, right: Node, values: "Evaluator") -> Mask:
    if symbol == "%in%":
        return _is_among(left, members_of(right), values)
    if symbol in ("==", "!="):
        node, other = (left, right) if values.columns_in(left) else (right, left)
        if is_level(other, values.kinds) and _has_levels(node, values):
            return np.asarray(_is_among(node, [other], values) == (symbol == "=="))
        if (same := _same_level(node, other, values)) is not None:
            return np.asarray(same == (symbol == "=="))
    return np.asarray(_ORDERINGS[symbol](_difference(left, right, values), 0))


def is_level(node: Node, columns: Container[str]) -> bool:
    """Whether this is a constant that may name a level: text, a number, or True or False."""
    is_constant = node.kind == "text" or constant(node) is not None or node.label() in TRUTHS
    return is_constant and not any(name in columns for name in node.names())


def _has_levels(node: Node, values: "Evaluator") -> bool:
    return node.kind == "text" or is_factor(node, values.kinds, alone=True)


def _is_among(node: Node, members: list[Node], values: "Evaluator") -> Mask:
    if _has_levels(node, values):
        labels = values.labels(node)
        return labels.meets(map(level_of, members))[labels.codes]
    numbers = [number for number in map(constant, members) if number is not None and abs(number) < 2**53]
    if len(numbers) == len(members):
        own = values.float_type(node)
        return np.isin(values.number(node).hi.astype(own), np.array(numbers, own))
    return reduce(operator.or_, (compare(node, "==", member, values) for member in members))


def _is_date(node: Node, values: "Evaluator") -> bool:
    return node.kind == "name" and values.kinds.get(node.text) in ("date", "datetime")


def _same_level(left: Node, right: Node, values: "Evaluator") -> Mask | None:
    """For two columns. None if it is their numbers that must be compared."""
    if not (_has_levels(left, values) and _has_levels(right, values)):
        return None
    first, second = values.labels(left), values.labels(right)
    if "number" in (first.order, second.order) and (first.codebook or second.codebook):
        return None
    if first.codebook and second.codebook and not first.codebook.codes.keys() & second.codebook.codes.keys():
        return None
    return np.asarray(KeyIndex(first.keys).find(second.keys)[second.codes] == first.codes)


def _difference(left: Node, right: Node, values: "Evaluator") -> Floats:
    """It is 0 where the narrower of the two sides' types cannot tell them apart."""
    first, second = _side(left, right, values), _side(right, left, values)
    difference = np.where(first.hi == second.hi, first.low - second.low, first.hi - second.hi)
    types = [dtype for dtype in map(values.float_type, (left, right)) if dtype is not None]
    narrowest = min(types, default=np.dtype(float))
    equal = first.hi.astype(narrowest, copy=False) == second.hi.astype(narrowest, copy=False)
    if not types:
        # Long integers and times have more digits than float64. They step by 1, and by a nanosecond.
        timed = any(_is_date(part, values) for part in (*left.walk(), *right.walk()))
        equal &= np.abs(difference) < (0.5e-9 if timed else 0.5)
    return np.where(equal, 0.0, difference)


def _side(node: Node, other: Node, values: "Evaluator") -> Extended:
    if node.kind != "text":
        return values.number(node) if values.columns_in(node) else values.unchecked(node)
    if not _is_date(other, values):
        return Extended.of(_number_for(node, other, values))
    try:
        return values.in_units(np.array([node.text], "M8"), other.text)
    except (ValueError, TypeError):
        raise node.error("Write a date as 2024-01-31, or a time as 2024-01-31T12:00") from None


def _number_for(text: Node, other: Node, values: "Evaluator") -> NDArray[Any]:
    """Text beside numbers is the label of one of them, or else spells one."""
    is_column = other.kind == "name" and other.text in values.kinds
    codebook = codebook_of(values.batch.columns[other.text]) if is_column else None
    number = meaning(codebook.code(text.text) if codebook else text.text)
    if not isinstance(number, Decimal):
        hint = suggestion(text.text, codebook.codes) if codebook else ""
        raise text.error(
            f"{other.label()} is compared as numbers here, and {text.label()} is not one. {hint}".strip()
        )
    return np.array([int(number) if number == int(number) and abs(number) < 2**63 else float(number)])
