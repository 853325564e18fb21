"""Read linear hypotheses and constraints, such as "a = b" or "2*x + species[Gentoo] = 1"."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from lsqkit.batch import Batch
from lsqkit.design.derivatives import gradient
from lsqkit.design.expressions import Evaluator
from lsqkit.design.functions import FUNCTIONS
from lsqkit.design.parser import parse_expression
from lsqkit.design.protocol import INTERCEPT
from lsqkit.design.syntax import COMPARISONS, Node
from lsqkit.errors import FormulaError, pointing, suggestion
from lsqkit.numerics.extended import Floats
from lsqkit.options.values import listed

_IGNORED = re.compile(r"[\s`]")
_GOES_ON = re.compile(r"[\w.\[:(]")
_COLON = re.compile(r":(?![^\[]*\])")
_FACTOR_CALL = re.compile(r"(?:C|i|factor|as\.factor|relevel)\((.*)\)")
_UNKNOWN = re.compile(r"(?=[^\W\d]|`)(?:\[[^\]]*\]|\([^)]*\)|`[^`]*`|[^-+*/=<>^(),])+")


def squeezed(name: str) -> str:
    """Without spaces and backticks."""
    return _IGNORED.sub("", name)


def _in_order(name: str) -> str:
    """One spelling for a:b and b:a."""
    return ":".join(sorted(_COLON.split(name)))


def whole_term(text: str, terms: Iterable[str]) -> str | None:
    """The factor, basis or interaction that a hypothesis such as "g" or "year:g = 0" names."""

    def bare(name: str) -> list[str]:
        return sorted(_FACTOR_CALL.sub(r"\1", part) for part in _COLON.split(squeezed(name)))

    wanted = bare(re.sub(r"==?\s*0\s*$", "", text))
    return next((term for term in terms if bare(term) == wanted), None)


class TermNames:
    """Finds a fit's terms in a hypothesis. Their names hold spaces and signs, so they are matched whole.

    Spacing, backticks and the order in an interaction do not matter, unless nothing else differs.
    Each of the `averages` is a further name, with its weight on every term.
    """

    def __init__(self, names: Sequence[str], averages: Mapping[str, Floats] | None = None) -> None:
        if not names:
            raise FormulaError("This fit has no terms. The effects of absorbed factors are not terms.")
        self.places = {name: place for place, name in enumerate(names)}
        self._averages = averages or {}
        self.names = dict.fromkeys([*self._averages, *names])
        self._squeezed = {"(Intercept)": INTERCEPT} if INTERCEPT in self.places else {}
        self._squeezed |= {_in_order(squeezed(name)): name for name in self.names}
        self._longest = max(map(len, self._squeezed))

    def weights(self, name: str) -> Floats:
        place = self.places.get(name)
        return self._averages[name] if place is None else np.eye(1, len(self.places), place)[0]

    def find(self, source: str, at: int) -> tuple[str, int] | None:
        """The longest name that starts at a position, and where it ends."""
        found = None
        bare = ""
        for end in range(at + 1, len(source) + 1):
            bare += squeezed(source[end - 1])
            if len(bare) > self._longest:
                break
            written = source[at:end]
            name = self._squeezed.get(_in_order(bare))
            if name is not None and not written.count("`") % 2 and not _GOES_ON.match(source, end):
                exact = written.strip().strip("`")
                found = (exact if exact in self.places else name, end)
                if written.endswith("`"):
                    break
        if found is None and (unknown := _UNKNOWN.match(source, at)):
            word = unknown[0].strip()
            if "(" in word and word.partition("(")[0].strip() in FUNCTIONS:
                return None
            raise FormulaError(
                pointing(f"There is no term {word!r}. {suggestion(word, self.names)}", source, at)
            )
        return found


def read_hypotheses(
    texts: Sequence[Any], terms: TermNames, wholes: Mapping[str, Sequence[int]] | None = None
) -> tuple[Floats, Floats]:
    """L and c of L β = c. "a = b = 0" is two equations, and one without = is set to 0.

    The name of one of `wholes` sets all its columns to 0.
    """
    texts = [text for item in texts for text in listed(item)]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError('Give one or more hypotheses as text, such as "a = b".')
    rows = []
    for text in texts:
        if wholes and (whole := whole_term(text, wholes)):
            rows += [np.eye(1, len(terms.places) + 1, column)[0] for column in wholes[whole]]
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
        row[:-1] += slope.hi[0] * terms.weights(name)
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
