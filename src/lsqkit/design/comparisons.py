"""Comparisons, made in the columns' own type: a float32 that prints as 0.3 equals 0.3."""

import operator
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.batch import Labels
from lsqkit.design.arguments import BOOLEAN, constant, level_of, members_of
from lsqkit.design.syntax import Node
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
    if symbol in ("==", "!=") and (_is_level(left, right, values) or _is_level(right, left, values)):
        return np.asarray(_same_level(left, right, values) == (symbol == "=="))
    return np.asarray(_ORDERINGS[symbol](_difference(left, right, values), 0))


def _is_among(node: Node, members: list[Node], values: "Evaluator") -> Mask:
    if values.is_factor(node):
        labels = values.labels(node)
        if not set(labels.levels) <= set(BOOLEAN):
            wanted = set(map(level_of, members))
            return np.array([level in wanted for level in labels.levels], bool)[labels.codes]
    numbers = [number for number in map(constant, members) if number is not None and abs(number) < 2**53]
    if len(numbers) == len(members):
        own = values.float_type(node)
        return np.isin(values.number(node).hi.astype(own), np.array(numbers, own))
    return reduce(operator.or_, (compare(node, "==", member, values) for member in members))


def _is_date(node: Node, values: "Evaluator") -> bool:
    return node.kind == "name" and values.kinds.get(node.text) in ("date", "datetime")


def _is_level(node: Node, other: Node, values: "Evaluator") -> bool:
    """Text beside a date is a date, and True and False count as 1 and 0."""
    if node.kind == "text":
        return not _is_date(other, values)
    return values.is_factor(node) and not set(values.labels(node).levels) <= set(BOOLEAN)


def _same_level(left: Node, right: Node, values: "Evaluator") -> Mask:
    if not values.columns_in(left):
        left, right = right, left
    labels = values.labels(left)
    if values.columns_in(right):
        other = values.labels(right)
    else:
        level = level_of(right).capitalize() if set(labels.levels) <= set(BOOLEAN) else level_of(right)
        other = Labels(np.zeros(1, np.int32), (level,))
    codes = {level: code for code, level in enumerate(labels.levels)}
    return np.asarray(labels.codes == np.array([codes.get(level, -1) for level in other.levels])[other.codes])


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
    if not values.columns_in(node) and node.kind != "text":
        return values.unchecked(node)
    if node.kind != "text" or not _is_date(other, values):
        return values.number(node)
    try:
        return values.in_units(np.array([node.text], "M8"), other.text)
    except (ValueError, TypeError):
        raise node.error("Write a date as 2024-01-31, or a time as 2024-01-31T12:00") from None
