"""What can be told of an expression without any rows: its inputs, whether it is a factor, what it learns."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial

from lsqkit import habits
from lsqkit.design import cohorts
from lsqkit.design.arguments import Arguments, constant, level_of, members_of
from lsqkit.design.bases import BASES, BasisFunction
from lsqkit.design.conversions import cut_of, learn_positions
from lsqkit.design.functions import FUNCTIONS
from lsqkit.design.summaries import Learner, State
from lsqkit.design.syntax import LOGICAL, Node
from lsqkit.errors import suggestion

FACTORS = ("C", "factor", "as.factor", "relevel", "i")
SHIFTS = ("lag", "lead", "diff")
_CONVERSIONS = ("I", "as.numeric", "as.character", "is.na")
_KNOWN = (*FUNCTIONS, *_CONVERSIONS, *FACTORS, "cut", "sunab", *BASES, *SHIFTS)


@lru_cache(maxsize=256)
def basis_of(call: Node) -> BasisFunction:
    return BASES[call.text](call)


def inputs_of(node: Node) -> tuple[Node, ...]:
    """The children that are data rather than constant arguments. Checks the node on the way."""
    if node.kind == "dot" or ":" in node.operators or node.kind == "keyword":
        raise node.error(f"{(node.text or ':')!r} has no meaning inside a function")
    if node.kind == "subscript":
        raise node.error("A slope for each level, as in firm[t], goes after the |")
    if node.operators == ("%in%",):
        members_of(node.children[1])
        return node.children[:1]
    if node.kind != "call":
        return node.children
    if node.text not in _KNOWN:
        name = node.text if node.text in habits.FUNCTIONS else node.text.split(".")[-1]
        hint = habits.FUNCTIONS.get(name) or suggestion(
            name, _KNOWN, otherwise="docs/formulas.md lists the functions"
        )
        raise node.error(f"There is no function {node.text}() here. {hint}")
    if node.text in BASES:
        return basis_of(node).inputs
    if node.text in FUNCTIONS:
        return FUNCTIONS[node.text].inputs(node)
    if node.text == "cut":
        return (cut_of(node).input,)
    if node.text == "sunab":
        return cohorts.arguments_of(node).inputs
    if node.text in SHIFTS:
        return Arguments.of(node, ["k"]).inputs
    return Arguments.of(node, ["ref"] if node.text in FACTORS else []).inputs


def data_nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in inputs_of(node):
        if child.is_call("i", "sunab"):
            raise child.error(f"{child.text}() makes terms, so it cannot go inside a function")
        yield from data_nodes(child)


def has_several_steps(shift: Node) -> bool:
    """Whether a lag, lead or diff is given a list, as in lag(x, 0:4)."""
    steps = Arguments.of(shift, ["k"]).given.get("k")
    return steps is not None and (steps.is_call("c") or ":" in steps.operators)


def is_logical(node: Node) -> bool:
    if node.kind == "group" or node.is_call("I"):
        return is_logical(node.children[0])
    if node.kind == "sign":
        return node.text == "!"
    return node.is_call("is.na") or (node.kind == "chain" and node.operators[0] in LOGICAL)


def is_factor(node: Node, kinds: Mapping[str, str], alone: bool = False) -> bool:
    """A labelled column is a factor where it stands `alone` as a variable, and elsewhere its codes."""
    if node.kind == "group" or node.is_call("I"):
        return is_factor(node.children[0], kinds, alone and node.kind == "group")
    if node.is_call("ifelse"):
        branches = inputs_of(node)[1:]
        return any(map(_is_text, branches)) or all(is_factor(branch, kinds, alone) for branch in branches)
    if node.kind == "name":
        return kinds.get(node.text) in (("label", "labelled") if alone else ("label",))
    return is_logical(node) or node.is_call(*FACTORS, "cut", "as.character", "sunab")


def _is_text(node: Node) -> bool:
    return node.kind == "text" or (node.is_call("ifelse") and any(map(_is_text, inputs_of(node)[1:])))


def factor_source(node: Node) -> Node:
    """What t, C(t) and relevel(factor(t), "3") have in common."""
    return factor_source(inputs_of(node)[0]) if node.is_call(*FACTORS, "as.character") else node


def reference_level(node: Node) -> str | int | None:
    """The level that ref= names. As in R, a number given to relevel() is a position, counted from 1."""
    if not node.is_call(*FACTORS):
        return None
    if omitted := omitted_levels(node):
        return omitted[0]
    arguments = Arguments.of(node, ["ref"])
    if "ref" not in arguments.given:
        return reference_level(arguments.inputs[0])
    if node.text == "relevel" and constant(arguments.given["ref"]) is not None:
        return arguments.whole("ref", None, most=2**53)
    ref = arguments.given["ref"]
    if ref.is_call("c"):
        raise ref.error(
            f"A factor has one baseline. To leave out several levels, write i(g, ref={ref.label()})"
        )
    if ref.kind == "call" or (ref.kind == "name" and ref.text in habits.CODINGS):
        raise ref.error(habits.CODINGS["Sum"])
    return level_of(ref)


def omitted_levels(node: Node) -> tuple[str, ...]:
    """The levels that have no term, whatever else the formula holds."""
    if node.is_call("sunab"):
        return (cohorts.REFERENCE,)
    ref = Arguments.of(node, ["ref"]).given.get("ref") if node.is_call("i") else None
    return () if ref is None else tuple(map(level_of, [ref] if ref.kind == "name" else members_of(ref)))


def learner_of(node: Node, kinds: Mapping[str, str]) -> Callable[[], Learner[State]] | None:
    """How a call learns from each of its inputs, if it needs to."""
    if node.is_call(*BASES):
        return basis_of(node).learn
    if node.is_call("sunab"):
        return partial(cohorts.learn, node)
    if node.is_call("cut") and cut_of(node).breaks is None:
        return cut_of(node).learn
    if node.is_call("as.numeric"):
        inner = inputs_of(node)[0]
        if is_factor(inner, kinds) and not is_logical(inner) and not inner.is_call("as.character"):
            return partial(
                learn_positions, inner.is_call(*FACTORS), inner.kind == "name", reference_level(inner)
            )
    return None
