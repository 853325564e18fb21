"""The constant arguments of a function in a formula, checked and with errors that point at them."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from lsqkit import limits
from lsqkit.batch.spelling import Numeral, level_name
from lsqkit.design.syntax import Node
from lsqkit.errors import suggestion

TRUTHS = {"True": True, "TRUE": True, "T": True, "False": False, "FALSE": False, "F": False}
_CONSTANTS = {"pi": math.pi, "Inf": math.inf}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def constant(node: Node) -> float | None:
    """The value of arithmetic on numbers and pi, or None if it is anything else."""
    if node.kind == "number":
        return float(node.text)
    if node.kind == "name":
        return _CONSTANTS.get(node.text)
    parts = [value for child in node.children if (value := constant(child)) is not None]
    if node.kind not in ("group", "sign", "chain") or node.text == "!" or len(parts) < len(node.children):
        return None
    value = -parts[0] if node.text == "-" else parts[0]
    for symbol, part in zip(node.operators, parts[1:], strict=True):
        if symbol not in ARITHMETIC or (symbol == "/" and not part):
            return None
        value = ARITHMETIC[symbol](value, part)
    return value


def is_constant(name: Node) -> bool:
    """Whether a name such as pi or TRUE has a value of its own, if it is not a column's. T and F have not."""
    return name.text in _CONSTANTS or (name.text in TRUTHS and len(name.text) > 1)


def level_of(node: Node) -> str:
    """The level that a number, a truth value or some text names."""
    number = constant(node)
    if number is None:
        return Numeral(TRUTHS[node.text]) if node.label() in TRUTHS else node.text
    is_long_integer = abs(number) >= 2**53 and node.label().lstrip("-").isdecimal()
    return Numeral(node.label() if is_long_integer else level_name(number))


def members_of(node: Node) -> list[Node]:
    """The constants of a list, written as c(1, "a"), as [1, "a"], as the range 1:3, or alone."""
    if node.kind == "group" or node.is_call("c"):
        return [member for child in node.children for member in members_of(child)]
    if node.operators == (":",):
        first, last = map(constant, node.children)
        if first is not None and last is not None and abs(last - first) <= limits.TERMS:
            steps = (first + math.copysign(k, last - first) for k in range(int(abs(last - first)) + 1))
            return [Node("number", level_name(step), at=node.at, source=node.source) for step in steps]
    if node.kind != "text" and constant(node) is None and node.label() not in TRUTHS:
        raise node.error('Expected a list of constants, as in c(1, 2.5) or c("a", "b")')
    return [node]


@dataclass(frozen=True)
class Arguments:
    call: Node
    inputs: tuple[Node, ...]
    given: dict[str, Node]

    @staticmethod
    def of(call: Node, names: Sequence[str], inputs: int = 1) -> "Arguments":
        """The first `inputs` arguments are data. The rest are `names`, in that order or by keyword."""
        positional = [child for child in call.children if child.kind != "keyword"]
        if not 1 <= inputs <= len(positional):
            raise call.error(f"{call.text}() needs a column")
        if len(positional) > inputs + len(names):
            raise positional[inputs + len(names)].error(f"{call.text}() has too many arguments")
        given = dict(zip(names, positional[inputs:], strict=False))
        for child in call.children:
            if child.kind == "keyword":
                name = child.text.lower().replace(".", "_")
                if name not in names:
                    hint = suggestion(name, names) if names else ""
                    raise child.error(f"{call.text}() has no argument {child.text!r}. {hint}".strip())
                if name in given:
                    raise child.error(f"{name} is given twice")
                given[name] = child.children[0]
        return Arguments(call, tuple(positional[:inputs]), given)

    def whole(self, name: str, default: int | None, most: int, least: int = 1) -> int:
        if name not in self.given:
            if default is None:
                raise self.call.error(f"{self.call.text}() needs {name}, as in {self.call.text}(x, {name}=4)")
            return default
        node = self.given[name]
        value = constant(node)
        if value is not None and value > most:
            raise node.past_limit(f"{name} is past the limit of {most:,}")
        if value is None or not value.is_integer() or value < least:
            raise node.error(f"{name} must be a whole number, at least {least}")
        return int(value)

    def positive(self, name: str) -> float | None:
        if name not in self.given:
            return None
        value = constant(self.given[name])
        if value is None or not 0 < value < math.inf:
            raise self.given[name].error(f"{name} must be a positive number")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        node = self.given.get(name)
        if node is not None and (node.kind != "name" or node.text not in TRUTHS):
            raise node.error(f"{name} must be True or False")
        return default if node is None else TRUTHS[node.text]

    def numbers(self, name: str, finite: bool = True) -> list[float] | None:
        """A list of numbers, sorted."""
        if name not in self.given:
            return None
        members = members_of(self.given[name])
        values = [value for value in map(constant, members) if value is not None and not math.isnan(value)]
        if not values or len(values) < len(members) or (finite and any(map(math.isinf, values))):
            raise self.given[name].error(f"{name} must be numbers, as in c(1, 2.5)")
        return sorted(values)

    def one_of(self, *names: str) -> None:
        if all(name in self.given for name in names):
            raise self.given[names[-1]].error(f"Give {' or '.join(names)}, not both")
