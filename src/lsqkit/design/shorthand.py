"""Calls that stand for several terms, written out: i(f, x) and lag(x, 0:4)."""

from dataclasses import replace

from lsqkit import limits
from lsqkit.design.arguments import Arguments, constant, members_of
from lsqkit.design.bases import BASES
from lsqkit.design.calls import FACTORS, SHIFTS, has_several_steps
from lsqkit.design.syntax import Node, Parts

_OPPOSITES = {"lag": "lead", "lead": "lag"}


def written_out(parts: Parts) -> Parts:
    left, source = parts.left, parts.right.source
    if not any(name in source.replace(" ", "") for name in ("i(", *SHIFTS)):
        return parts
    if left is not None:
        given = left.children if left.is_call("cbind") or set(left.operators) == {"+"} else (left,)
        outputs = tuple(each for node in given for each in _shifts(node))
        left = left if outputs == given else Node("call", "cbind", outputs, at=left.at, source=source)
    instrumented, instruments = (part and _terms(part) for part in (parts.instrumented, parts.instruments))
    return Parts(left, _terms(parts.right), parts.absorbed, instrumented, instruments)


def _terms(node: Node) -> Node:
    if node.is_call("i"):
        return _interaction(node)
    if node.is_call(*SHIFTS):
        return _joined(node, _shifts(node), "+")
    is_power = node.operators == ("^",) and node.children[0].kind != "group"
    if node.kind not in ("group", "sign", "chain") or is_power:
        return node
    return replace(node, children=tuple(map(_terms, node.children)))


def _joined(call: Node, parts: list[Node], operator: str) -> Node:
    chain = Node("chain", "", tuple(parts), (operator,) * (len(parts) - 1), call.at, call.source)
    return replace(call, kind="group", text="", children=(chain,)) if len(parts) > 1 else parts[0]


def _shifts(call: Node) -> list[Node]:
    """A call for each step. A negative lag among them is a lead."""
    if not (call.is_call(*SHIFTS) and has_several_steps(call)):
        return [call]
    arguments = Arguments.of(call, ["k"])
    steps = arguments.given["k"]
    if not 0 < len(members := members_of(steps)) <= limits.BASIS_COLUMNS:
        raise steps.past_limit(f"{call.text}() takes from 1 to {limits.BASIS_COLUMNS:,} steps")
    found = []
    for step in members:
        name = call.text
        if name in _OPPOSITES and (value := constant(step) or 0) < 0:
            name, step = _OPPOSITES[name], Node("number", f"{-value:.17g}", at=step.at, source=step.source)
        found.append(replace(call, text=name, children=(*arguments.inputs, step)))
    return found


def _interaction(call: Node) -> Node:
    """i(f, x, ref=b) is i(f, ref=b):x, with x taken as numbers even if it is logical or labelled."""
    arguments = Arguments.of(call, ["var", "ref"])
    if (x := arguments.given.get("var")) is None:
        return call
    if x.kind == "text" or x.is_call("c") or constant(x) is not None:
        raise x.error(f"The second argument of i() is a column. For a level, write ref={x.label()}")
    if not x.is_call(*FACTORS, *BASES):
        number = Node("sign", "+", (x,), at=x.at, source=x.source)
        x = Node("call", "I", (number,), at=x.at, source=x.source, shown=x.title())
    ref = [Node("keyword", "ref", (arguments.given["ref"],))] if "ref" in arguments.given else []
    return _joined(call, [replace(call, children=(*arguments.inputs, *ref)), x], ":")
