"""The one grammar of formulas, expressions and hypotheses, with R's precedence. Text is never executed."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from lsqkit import habits, limits
from lsqkit.design.shorthand import written_out
from lsqkit.design.syntax import COMPARISONS, NAME, Node, NodeKind, Parts
from lsqkit.errors import FormulaError, LimitError, pointing

# R users name the package of some functions.
_PACKAGE = r"(?:(?:splines|stats|base)::)"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|{_PACKAGE}?(?P<name>{NAME})
    |`(?P<quoted>[^`]+)`|(?P<text>"[^"]*"|'[^']*')|
    (?P<symbol>\*\*|[<>=!]=|%in%|%/?%|[-+*/:^~(),.=<>&|!\[\]])|(?P<end>\Z)|(?P<stray>.))""",
    re.VERBOSE | re.DOTALL,
)
# From the loosest to the tightest. A ! binds just tighter than &, and signs and powers tightest of all.
_LEVELS = (("|",), ("&",), COMPARISONS, ("+", "-"), ("*", "/"), ("%in%",), ("%%", "%/%"), (":",))
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols}
# Given the text and a position, the name of the term that starts there and where it ends, if one does.
TermFinder: TypeAlias = Callable[[str, int], tuple[str, int] | None]


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


def _tokens(source: str, find_term: TermFinder | None) -> Iterator[_Token]:
    """Among terms, = is a comparison, and a number multiplies the term that follows it."""
    end = 0
    previous = ""
    while match := _TOKEN.match(source, end):
        kind = str(match.lastgroup)
        text = match[kind]
        at = match.start(kind)
        end = match.end()
        if find_term and (term := find_term(source, match.end() - len(match[0].lstrip()))):
            kind = "quoted"
            text, end = term
            if previous == "number":
                yield _Token("symbol", "*", at)
        elif kind == "symbol" and text == "**":
            text = "^"
        elif kind == "symbol" and text == "=" and find_term:
            text = "=="
        previous = kind
        yield _Token(kind, text, at)


class _Parser:
    def __init__(self, source: str, find_term: TermFinder | None = None) -> None:
        if len(source) > limits.FORMULA_LENGTH:
            raise LimitError(f"The formula is longer than the limit of {limits.FORMULA_LENGTH:,} characters.")
        self.source = source
        self.tokens = _tokens(source, find_term)
        self.token = next(self.tokens)
        self.depth = 0

    def advance(self) -> _Token:
        token = self.token
        self.token = next(self.tokens)
        return token

    def node(self, kind: NodeKind, text: str, at: int, *children: Node) -> Node:
        return Node(kind, text, children, at=at, source=self.source)

    def chain(self, operands: list[Node], operators: list[str]) -> Node:
        return Node("chain", "", tuple(operands), tuple(operators), at=operands[0].at, source=self.source)

    def sees(self, *symbols: str) -> bool:
        return self.token.kind == "symbol" and self.token.text in symbols

    def takes(self, symbol: str) -> bool:
        return self.sees(symbol) and bool(self.advance())

    def unexpected(self, wanted: str) -> FormulaError:
        kind, text, at = self.token
        message = f"Expected {wanted}, but found {text!r}"
        if kind == "end":
            message = f"Expected {wanted}, but the formula ends"
        elif kind == "stray" and text in "`'\"":
            message = f"This {text} is never closed"
        elif text in habits.SIGNS and (kind in ("name", "stray") or wanted in ("an operator", "')'")):
            message += f". {habits.SIGNS[text]}"
        elif kind in ("name", "number", "stray"):
            message += ". A column name with spaces or signs in it goes in `backticks`"
        return FormulaError(pointing(message, self.source, at))

    def finish(self) -> None:
        if self.token.kind != "end":
            raise self.unexpected("an operator")

    def formula(self) -> Parts:
        left = None if self.sees("~") else self.expression()
        if not self.takes("~"):
            raise self.unexpected("'~' between the output and the terms, as in y ~ x")
        tighter = _PRECEDENCE["|"] + 1
        parts = [self.expression(tighter)]
        while self.takes("|"):
            parts.append(self.expression(tighter))
        instrumented = instruments = None
        if len(parts) > 1 and self.takes("~"):
            instrumented = parts.pop()
            instruments = self.expression(tighter)
        if len(parts) > 2 or self.sees("|"):
            raise parts[-1].error(
                "The parts of a formula are y ~ terms | absorbed | instrumented ~ instruments"
            )
        self.finish()
        return Parts(left, parts[0], parts[1] if len(parts) > 1 else None, instrumented, instruments)

    def expression(self, loosest: int = 0) -> Node:
        node = self.signed()
        while self.token.kind == "symbol" and (level := _PRECEDENCE.get(self.token.text, -1)) >= loosest:
            operands = [node]
            operators = []
            while self.token.kind == "symbol" and _PRECEDENCE.get(self.token.text) == level:
                operators.append(self.advance().text)
                operands.append(self.expression(level + 1))
            node = self.chain(operands, operators)
        return node

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > limits.NESTING:
            message = f"The formula nests deeper than the limit of {limits.NESTING}"
            raise LimitError(pointing(message, self.source, self.token.at))
        if self.sees("+", "-", "!"):
            sign = self.advance()
            operand = self.expression(_PRECEDENCE["=="]) if sign.text == "!" else self.signed()
            node = self.node("sign", sign.text, sign.at, operand)
        else:
            node = self.atom()
            if self.takes("["):
                node = self.node("subscript", "", node.at, node, *self.arguments("]"))
            if self.takes("^"):
                node = self.chain([node, self.signed()], ["^"])
        self.depth -= 1
        return node

    def atom(self) -> Node:
        kind, text, at = self.token
        if kind in ("end", "stray", "symbol") and not self.sees("(", "[", "."):
            raise self.unexpected("a column, a number or a function")
        self.advance()
        if kind == "name" and self.takes("("):
            return self.node("call", text, at, *self.arguments(")"))
        if kind in ("name", "quoted"):
            return self.node("name", text, at)
        if kind == "number":
            return self.node("number", text, at)
        if kind == "text":
            return self.node("text", text[1:-1], at)
        if text == "[":
            return self.node("call", "c", at, *self.arguments("]"))
        if text == ".":
            return self.node("dot", text, at)
        inner = self.expression()
        if not self.takes(")"):
            raise self.unexpected("')'")
        return self.node("group", "", at, inner)

    def arguments(self, closing: str) -> list[Node]:
        found: list[Node] = []
        while not self.takes(closing):
            if found and not self.takes(","):
                raise self.unexpected(f"',' or {closing!r}")
            node = self.expression()
            if node.kind == "name" and self.takes("="):
                node = self.node("keyword", node.text, node.at, self.expression())
            found.append(node)
        return found


def parse_expression(source: str, find_term: TermFinder | None = None) -> Node:
    """With `find_term`, the names are a fit's terms, which hold spaces and signs of their own."""
    parser = _Parser(source, find_term)
    node = parser.expression()
    parser.finish()
    return node


def parse_formula(source: str) -> Parts:
    if not isinstance(source, str):
        raise FormulaError(f'A formula is text, such as "y ~ x", not {type(source).__name__}.')
    return _parts(source)


@lru_cache(maxsize=256)
def _parts(source: str) -> Parts:
    """A design is saved and sent to workers as its text, and all that hold one text share one tree."""
    return written_out(_Parser(source).formula())
