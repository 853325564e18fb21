"""The grammar of formulas, with R's precedence. Text becomes a tree and is never executed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lsqkit import limits
from lsqkit.errors import FormulaError, LimitError, pointing

_NAME = r"(?:[^\W\d]|\.(?=[^\W\d]))[\w.\u0300-\u0dff]*"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{_NAME})
    |`(?P<quoted>[^`]+)`|(?P<text>"[^"]*"|'[^']*')|(?P<symbol>\*\*|[<>=!]=|[-+*/:^~(),.=<>&|\[\]])
    |(?P<end>\Z)|(?P<stray>.))""",
    re.VERBOSE | re.DOTALL,
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# From the loosest to the tightest; signs and powers bind tighter still.
_PRECEDENCE = {"|": 0, "&": 1, **dict.fromkeys(COMPARISONS, 2), "+": 3, "-": 3, "*": 4, "/": 4, ":": 5}


@dataclass(frozen=True)
class Node:
    """A chain is a run of operators of one precedence, so a long sum is wide rather than deep."""

    kind: Literal["name", "number", "text", "dot", "call", "keyword", "sign", "chain", "group"]
    text: str = ""
    children: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()
    at: int = field(default=0, compare=False)
    source: str = field(default="", compare=False, repr=False)

    def error(self, message: str) -> FormulaError:
        return FormulaError(pointing(message, self.source, self.at))

    def past_limit(self, message: str) -> LimitError:
        return LimitError(pointing(message, self.source, self.at))

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.text in functions

    def label(self, units: Mapping[str, str] | None = None) -> str:
        """One spelling for every way to type it. `units` adds a unit to some names."""
        if self.kind == "name":
            name = self.text if re.fullmatch(_NAME, self.text) else f"`{self.text}`"
            return f"{name}[{units[self.text]}]" if units and self.text in units else name
        parts = [child.label(units) for child in self.children]
        match self.kind:
            case "text":
                return f'"{self.text}"'
            case "call" | "group":
                return f"{self.text}({', '.join(parts)})"
            case "keyword":
                return f"{self.text}={parts[0]}"
            case "chain":
                joints = (symbol if symbol in "^:" else f" {symbol} " for symbol in self.operators)
                return parts[0] + "".join(joint + part for joint, part in zip(joints, parts[1:], strict=True))
        return self.text + "".join(parts)


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


class _Parser:
    def __init__(self, source: str) -> None:
        if not isinstance(source, str):
            raise FormulaError(f'A formula is text, such as "y ~ x", not {type(source).__name__}.')
        if len(source) > limits.FORMULA_LENGTH:
            raise LimitError(f"The formula is longer than the limit of {limits.FORMULA_LENGTH:,} characters.")
        self.source, self.matches, self.depth = source, _TOKEN.finditer(source), 0
        self.token = _Token("start", "", 0)
        self.advance()

    def advance(self) -> _Token:
        token, match = self.token, next(self.matches, None)
        if match and match.lastgroup:
            kind = match.lastgroup
            self.token = _Token(kind, "^" if match[kind] == "**" else match[kind], match.start(kind))
        return token

    def sees(self, *symbols: str) -> bool:
        return self.token.kind == "symbol" and self.token.text in symbols

    def unexpected(self, wanted: str) -> FormulaError:
        kind, text, at = self.token
        if kind == "stray" and text in "`'\"":
            message = f"This {text} is never closed"
        else:
            message = f"Expected {wanted}, but " + (
                "the formula ends" if kind == "end" else f"found {text!r}"
            )
            if kind in ("name", "number", "stray"):
                message += ". A column name with spaces or signs in it goes in `backticks`"
        return FormulaError(pointing(message, self.source, at))

    def expect(self, symbol: str) -> None:
        if not self.sees(symbol):
            raise self.unexpected(repr(symbol))
        self.advance()

    def whole(self) -> Node:
        node = self.expression()
        if self.token.kind != "end":
            raise self.unexpected("an operator")
        return node

    def expression(self, loosest: int = 0) -> Node:
        node = self.signed()
        while self.token.kind == "symbol" and (level := _PRECEDENCE.get(self.token.text, -1)) >= loosest:
            operands, operators = [node], []
            while self.token.kind == "symbol" and _PRECEDENCE.get(self.token.text) == level:
                operators.append(self.advance().text)
                operands.append(self.expression(level + 1))
            node = Node("chain", "", tuple(operands), tuple(operators), node.at, self.source)
        return node

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > limits.NESTING:
            message = f"The formula nests deeper than the limit of {limits.NESTING}"
            raise LimitError(pointing(message, self.source, self.token.at))
        if self.sees("+", "-"):
            sign = self.advance()
            node = Node("sign", sign.text, (self.signed(),), (), sign.at, self.source)
        else:
            node = self.atom()
            if self.sees("^"):
                self.advance()
                node = Node("chain", "", (node, self.signed()), ("^",), node.at, self.source)
        self.depth -= 1
        return node

    def atom(self) -> Node:
        if self.token.kind in ("end", "stray") or (
            self.token.kind == "symbol" and not self.sees("(", "[", ".")
        ):
            raise self.unexpected("a column, a number or a function")
        kind, text, at = self.advance()
        if kind == "name" and self.sees("("):
            self.advance()
            return Node("call", text, self.arguments(")"), (), at, self.source)
        if kind in ("name", "quoted"):
            return Node("name", text, at=at, source=self.source)
        if kind == "number":
            return Node("number", text, at=at, source=self.source)
        if kind == "text":
            return Node("text", text[1:-1], at=at, source=self.source)
        if text == "[":
            return Node("call", "c", self.arguments("]"), (), at, self.source)
        if text == ".":
            return Node("dot", text, at=at, source=self.source)
        inner = self.expression()
        self.expect(")")
        return Node("group", "", (inner,), (), at, self.source)

    def arguments(self, closing: str) -> tuple[Node, ...]:
        found: list[Node] = []
        while not self.sees(closing):
            if found and not self.sees(","):
                raise self.unexpected(f"',' or {closing!r}")
            if found:
                self.advance()
            node = self.expression()
            if node.kind == "name" and self.sees("="):
                self.advance()
                node = Node("keyword", node.text, (self.expression(),), (), node.at, self.source)
            found.append(node)
        self.advance()
        return tuple(found)


def parse_expression(source: str) -> Node:
    return _Parser(source).whole()


def parse_formula(source: str) -> tuple[Node | None, Node]:
    """The two sides of the ~. The left may be empty."""
    parser = _Parser(source)
    left = None if parser.sees("~") else parser.expression()
    if not parser.sees("~"):
        raise parser.unexpected("'~' between the output and the terms, as in y ~ x")
    parser.advance()
    return left, parser.whole()
