"""A formula or an expression as a tree, whose nodes can point at their place in the text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from lsqkit.errors import FormulaError, LimitError, pointing

NAME = r"(?:[^\W\d]|\.(?=[^\W\d]))[\w.\u0300-\u0dff]*"
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# The operators whose result is True or False.
LOGICAL = (*COMPARISONS, "%in%", "&", "|")

NodeKind: TypeAlias = Literal[
    "name", "number", "text", "dot", "call", "keyword", "sign", "chain", "group", "subscript"
]


@dataclass(frozen=True)
class Node:
    """A chain is a run of operators of one precedence, so a long sum is wide rather than deep.

    `shown` is the label of what the user wrote, where that has been rewritten.
    """

    kind: NodeKind
    text: str = ""
    children: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()
    at: int = field(default=0, compare=False)
    source: str = field(default="", compare=False, repr=False)
    shown: str = field(default="", compare=False)

    def __hash__(self) -> int:
        return hash((self.text, self.children)) if self.children else hash(self.text)

    def error(self, message: str) -> FormulaError:
        return FormulaError(pointing(message, self.source, self.at))

    def past_limit(self, message: str) -> LimitError:
        return LimitError(pointing(message, self.source, self.at))

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def names(self) -> list[str]:
        return [part.text for part in self.walk() if part.kind == "name"]

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.text in functions

    def title(self, units: Mapping[str, str] | None = None) -> str:
        """The `label`, except that a bare column goes by its own name, without backticks."""
        if self.kind != "name" or self.shown:
            return self.label(units)
        return f"{self.text}[{units[self.text]}]" if units and self.text in units else self.text

    def label(self, units: Mapping[str, str] | None = None) -> str:
        """One spelling for every way to type it. `units` adds a unit to some names."""
        if self.shown:
            return self.shown
        if self.kind == "name":
            name = self.text if re.fullmatch(NAME, self.text) else f"`{self.text}`"
            return f"{name}[{units[self.text]}]" if units and self.text in units else name
        parts = [child.label(units) for child in self.children]
        match self.kind:
            case "text":
                return f'"{self.text}"'
            case "call" | "group":
                return f"{self.text}({', '.join(parts)})"
            case "keyword":
                return f"{self.text}={parts[0]}"
            case "subscript":
                return f"{parts[0]}[{', '.join(parts[1:])}]"
            case "chain":
                joints = (symbol if symbol in "^:" else f" {symbol} " for symbol in self.operators)
                return parts[0] + "".join(joint + part for joint, part in zip(joints, parts[1:], strict=True))
        return self.text + "".join(parts)


class Parts(NamedTuple):
    """left ~ right | absorbed | instrumented ~ instruments"""

    left: Node | None
    right: Node
    absorbed: Node | None = None
    instrumented: Node | None = None
    instruments: Node | None = None
