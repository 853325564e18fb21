"""lag, lead and diff. They pass through an expression to its columns: lag(log(x)) is log(x at t − 1).

So to the rest of the design a shifted column is a column like any other.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from lsqkit.design.arguments import Arguments, is_constant
from lsqkit.design.calls import SHIFTS, has_several_steps, inputs_of
from lsqkit.design.syntax import Node, Parts

_MOST_STEPS = 10**9
_SHIFTED = re.compile(r"(.+) at t ([−+]) ([0-9]+)", re.DOTALL)


def shifted_name(column: str, lag: int) -> str:
    return f"{column} at t {'−' if lag > 0 else '+'} {abs(lag)}" if lag else column


def unshifted(name: str) -> tuple[str, int]:
    """The stored column, and how many steps earlier it is read."""
    match = _SHIFTED.fullmatch(name)
    return (match[1], int(match[3]) * (1 if match[2] == "−" else -1)) if match else (name, 0)


def shifts_among(names: Iterable[str]) -> dict[str, tuple[str, int]]:
    """What is `unshifted` from each of the names that are shifted."""
    return {name: found for name in names if " at t " in name and (found := unshifted(name))[1]}


def with_shifted_columns(parts: Parts, columns: Collection[str]) -> Parts:
    """`columns` tells a column called pi from the constant."""
    if not any(shift in parts.right.source for shift in SHIFTS):
        return parts
    return Parts._make(side and _rewritten(side, 0, columns) for side in parts)


def _rewritten(node: Node, lag: int, columns: Collection[str]) -> Node:
    if node.is_call(*SHIFTS):
        return replace(_expression_of(node, lag, columns), shown="" if lag else node.label())
    if node.kind == "name":
        name = shifted_name(node.text, lag)
        is_column = not is_constant(node) or node.text in columns or name in columns
        return replace(node, text=name) if is_column else node
    if not any(part.is_call(*SHIFTS) for part in node.walk()) and not lag:
        return node
    inputs = inputs_of(node) if lag else ()
    children = (
        _rewritten(child, lag, columns) if not lag or child in inputs else child for child in node.children
    )
    return replace(node, children=tuple(children))


def _expression_of(call: Node, lag: int, columns: Collection[str]) -> Node:
    arguments = Arguments.of(call, ["k"])
    (inner,) = arguments.inputs
    if spare := next((part for part in inner.walk() if part.is_call("is.na")), None):
        raise spare.error("Here is.na() would take an absent row for a missing value. Write is.na(lag(x))")
    if has_several_steps(call):
        raise call.error(f"Several steps make several terms, so this {call.text}() must be outermost")
    steps = arguments.whole("k", 1, most=_MOST_STEPS, least=0)
    shifted = _rewritten(inner, lag + (-steps if call.text == "lead" else steps), columns)
    if call.text == "diff":
        sides = (
            replace(call, kind="group", text="", children=(each,))
            for each in (_rewritten(inner, lag, columns), shifted)
        )
        shifted = replace(call, kind="chain", text="", children=tuple(sides), operators=("-",))
    return shifted if shifted.kind in ("name", "call") else replace(call, text="I", children=(shifted,))
