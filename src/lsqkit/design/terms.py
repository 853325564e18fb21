"""Expand a formula's operators into outputs, terms and offsets, in R's order."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import filterfalse
from typing import TypeAlias

from lsqkit import limits
from lsqkit.design.calls import FACTORS
from lsqkit.design.smooths import Smooth
from lsqkit.design.syntax import Node, Parts

# Ordered sets of terms, each a set of indices of variables. The empty term is the intercept.
_Terms: TypeAlias = dict[frozenset[int], None]


@dataclass(frozen=True)
class Absorbed:
    """A factor after the |, with a level for each combination of `keys`, and for each level its `slopes`."""

    keys: tuple[Node, ...]
    slopes: tuple[Node, ...]

    @property
    def name(self) -> str:
        return ":".join(key.title() for key in self.keys)


@dataclass(frozen=True)
class Formula:
    """A term is the ascending indices of the variables that it multiplies.

    `bound_outputs` says that the outputs came in cbind(), and so are a matrix even if there is one.
    The last `instrumented` terms have `instruments`, whose own variables are numbered on from the terms'.
    """

    outputs: tuple[Node, ...]
    variables: tuple[Node, ...]
    terms: tuple[tuple[int, ...], ...]
    offsets: tuple[Node, ...]
    intercept: bool
    bound_outputs: bool
    absorbed: tuple[Absorbed, ...]
    instrumented: int
    instruments: tuple[tuple[int, ...], ...]
    instrument_variables: tuple[Node, ...]
    absent: tuple[str, ...] = ()  # the terms that it takes away although they are not there

    @property
    def keys(self) -> list[Node]:
        return [key for factor in self.absorbed for key in factor.keys]

    @property
    def inputs(self) -> list[Node]:
        """Every expression that is needed to predict, apart from the keys of the absorbed factors."""
        slopes = (slope for factor in self.absorbed for slope in factor.slopes)
        return [*self.variables, *self.offsets, *slopes]


def output_nodes(left: Node | None) -> tuple[Node, ...]:
    if left is None:
        return ()
    outputs: tuple[Node, ...] = (left,)
    if left.is_call("cbind"):
        outputs = left.children
    elif "+" in left.operators:
        if "-" in left.operators:
            raise left.error("A + on the left separates outputs. Put arithmetic in I()")
        outputs = left.children
    if not outputs or len(set(outputs)) < len(outputs):
        raise left.error("Name each output once")
    return outputs


def absorbed_factors(node: Node | None) -> list[Absorbed]:
    """The factors after the |, as in firm + firm:year + firm^year + firm[t]. A 0 stands for none."""
    if node is None or node.label() == "0":
        return []
    if set(node.operators) == {"+"}:
        return list(dict.fromkeys(factor for child in node.children for factor in absorbed_factors(child)))
    return [_absorbed(node)]


def _absorbed(node: Node) -> Absorbed:
    if node.is_call("i", "sunab"):
        raise node.error(
            f"{node.text}() makes terms, so it goes before the |. Absorb f, or f[x] for its slopes"
        )
    if node.kind in ("name", "call"):
        return Absorbed((node,), ())
    if node.kind in ("group", "subscript") and not any(child.is_call("c") for child in node.children):
        inner = _absorbed(node.children[0])
        return Absorbed(inner.keys, inner.slopes + node.children[1:])
    if node.kind == "chain" and node.operators[0] in (":", "^"):
        parts = [_absorbed(child) for child in node.children]
        return Absorbed(sum((part.keys for part in parts), ()), sum((part.slopes for part in parts), ()))
    raise node.error("After the |, write factors as firm + year, firm:year or firm[t]")


def expand(
    parts: Parts, dot: Iterable[str], factors: Collection[str] = (), orders_smooths: bool = True
) -> Formula:
    """`dot` is the columns that `.` stands for. A power of one of `factors` is the factor itself."""
    expansion = _Expansion(tuple(dot), factors)
    right = expansion.terms(parts.right)
    exogenous = expansion.ordered(right) if orders_smooths else sorted(right, key=len)
    intercept = expansion.intercept
    offsets = tuple(dict.fromkeys(expansion.offsets))
    instrumented, instruments = (
        sorted(expansion.terms(part), key=len) if part else []
        for part in (parts.instrumented, parts.instruments)
    )
    if parts.instrumented and (not instrumented or len(set(expansion.offsets)) > len(offsets)):
        raise parts.instrumented.error("Between the | and the second ~, write the terms to instrument")
    terms = exogenous + instrumented
    variables = list(expansion.variables)
    used = sorted({index for term in terms for index in term})
    if orders_smooths:
        # A smooth comes before its factor, so that each curve's columns are together.
        used.sort(key=lambda index: not variables[index].is_call("s"))
    spare = sorted({index for term in instruments for index in term}.difference(used))
    renumbered = {old: new for new, old in enumerate(used + spare)}
    outputs = output_nodes(parts.left)
    absorbed = tuple(absorbed_factors(parts.absorbed))
    for output in outputs:
        if frozenset([expansion.variables.get(output, -1)]) in terms + instruments:
            raise variables[expansion.variables[output]].error(f"{output.label()} is on both sides of the ~")
    for term in instrumented:
        if term in exogenous + instruments:
            name = ":".join(variables[index].label() for index in sorted(term))
            raise variables[min(term)].error(f"{name} is instrumented, so it cannot also be exogenous")

    def indices(terms: list[frozenset[int]]) -> tuple[tuple[int, ...], ...]:
        return tuple([tuple(sorted(map(renumbered.__getitem__, term))) for term in terms])

    return Formula(
        outputs=outputs,
        variables=tuple(variables[index] for index in used),
        terms=indices(terms),
        offsets=offsets,
        intercept=intercept and not absorbed,
        instrumented=len(instrumented),
        instruments=indices([term for term in instruments if term not in exogenous]),
        instrument_variables=tuple(variables[index] for index in spare),
        absorbed=absorbed,
        bound_outputs=parts.left is not None and parts.left.is_call("cbind"),
        absent=tuple(dict.fromkeys(expansion.absent)),
    )


@lru_cache(maxsize=1)
def _names(dot: tuple[str, ...], at: int, source: str) -> list[Node]:
    """Cached, since a formula is expanded once to choose the columns and again when their kinds are known."""
    return [Node("name", name, at=at, source=source) for name in dot]


def _is_list(node: Node) -> bool:
    """g %in% c("a", "b") is a comparison, but h %in% g nests h within g."""
    return node.is_call("c") or not node.names()


def is_over_dot(node: Node) -> bool:
    """Whether this is a basis of all the columns, as in poly(., degree=2) or rbf(. - id)."""
    return node.is_call("poly", "rbf") and any(
        part.kind == "dot" for each in node.children[:1] for part in each.walk()
    )


class _Expansion:
    def __init__(self, dot: tuple[str, ...], factors: Collection[str]) -> None:
        self.dot = dot
        self.factors = factors
        self.variables: dict[Node, int] = {}
        self.offsets: list[Node] = []
        self.absent: list[str] = []
        self.smooths: dict[frozenset[int], Smooth] = {}
        self.intercept = True

    def ordered(self, terms: _Terms) -> list[frozenset[int]]:
        """Main effects before interactions, and then the smooths as they were written.

        s(x) holds the straight line in x. The terms in x go last, so that they are the ones aliased.
        """
        smooths = {term: self.smooths[term] for term in terms if term in self.smooths}
        lines = {self.variables.get(each.arguments.inputs[0]) for each in smooths.values() if not each.period}
        plain = sorted((term for term in terms if term not in smooths), key=len)
        return [*filter(lines.isdisjoint, plain), *smooths, *filterfalse(lines.isdisjoint, plain)]

    def variable(self, node: Node) -> frozenset[int]:
        return frozenset([self.variables.setdefault(node, len(self.variables))])

    def terms(self, node: Node, adding: bool = True, crossed: bool = False) -> _Terms:
        match node.kind:
            case "group":
                return self.terms(node.children[0], adding, crossed)
            case "dot":
                self.check(len(self.dot), node)
                return dict.fromkeys(map(self.variable, _names(self.dot, node.at, node.source)))
            case "number" if float(node.text) in (0, 1) and not crossed:
                self.intercept = adding == bool(float(node.text))
                return {}
            case "number" | "text":
                hint = (
                    "Arithmetic goes in I()" if node.kind == "number" else "Quote a column with `backticks`"
                )
                raise node.error(f"{node.label()} cannot be a term. {hint}")
            case "sign" if node.text != "!" and not crossed:
                terms = self.terms(node.children[0], adding == (node.text == "+"))
                return terms if node.text == "+" else self.without({}, terms)
            case "call" if node.text == "offset":
                if crossed or not adding or len(node.children) != 1:
                    raise node.error("An offset takes one expression, and can only be added")
                self.offsets.append(node.children[0])
                return {}
            case "call" if is_over_dot(node):
                inner = _Expansion(self.dot, self.factors)
                chosen = inner.terms(node.children[0], crossed=True)
                inputs = [each for each, index in inner.variables.items() if frozenset([index]) in chosen]
                node = replace(node, children=(*inputs, *node.children[1:]), shown=node.label())
            case "call" if node.text == "s":
                if crossed:
                    raise node.error("A smooth cannot be in an interaction. For each level, write s(x, by=g)")
                smooth = Smooth.of(node)
                term = self.variable(node) | (self.variable(smooth.by) if smooth.by else frozenset())
                self.smooths[term] = smooth
                return {term: None}
            case "chain" if node.operators[0] in "+-":
                return self.sum(node, adding, crossed)
            case "chain" if node.operators[0] == "%in%" and _is_list(node.children[-1]):
                pass
            case "chain" if node.operators[0] in ("*", "/", ":", "%in%"):
                return self.product(node)
            case "chain" if node.operators[0] == "^":
                return self.power(node)
            case "chain" if node.operators[0] == "|":
                raise node.error("There are no random effects. To absorb a factor, write y ~ x | g")
            case "chain" | "sign":
                raise node.error(
                    f"{(node.text or node.operators[0])!r} has no meaning between terms. Use I()"
                )
        return {self.variable(node): None}

    def sum(self, node: Node, adding: bool, crossed: bool) -> _Terms:
        terms: _Terms = {}
        for operator, child in zip(("+", *node.operators), node.children, strict=True):
            more = self.terms(child, adding == (operator == "+"), crossed)
            if operator == "+":
                terms |= more
            else:
                self.without(terms, more)
            self.check(len(terms), child)
        return terms

    def without(self, terms: _Terms, removed: _Terms) -> _Terms:
        """A column that `.` leaves out by itself may well be taken away too."""
        for term in removed:
            if terms.pop(term, True) and not (self.dot and len(term) == 1):
                self.absent.append(":".join(node.title() for node, k in self.variables.items() if k in term))
        return terms

    def product(self, node: Node) -> _Terms:
        terms = self.terms(node.children[0], crossed=True)
        for operator, child in zip(node.operators, node.children[1:], strict=True):
            more = self.terms(child, crossed=True)
            if operator == "/":
                terms |= self.cross({frozenset[int]().union(*terms): None}, more, child)
            else:
                crossed = self.cross(terms, more, child)
                terms = terms | more | crossed if operator == "*" else crossed
            self.check(len(terms), child)
        return terms

    def power(self, node: Node) -> _Terms:
        base, exponent = node.children
        inner = base
        while inner.kind == "group":
            inner = inner.children[0]
        is_factor = inner.is_call(*FACTORS, "cut") or (inner.kind == "name" and inner.text in self.factors)
        if inner.kind in ("name", "call") and not is_factor:
            power = replace(node, children=(inner, exponent))
            return {
                self.variable(replace(node, kind="call", text="I", children=(power,), operators=())): None
            }
        if not exponent.text.isdecimal() or exponent.kind != "number" or float(exponent.text) < 1:
            raise exponent.error("Terms can be crossed only to a whole power. Arithmetic goes in I()")
        terms = single = self.terms(base, crossed=True)
        for _ in range(int(min(float(exponent.text), len(single))) - 1):
            terms = self.cross(single, terms, exponent)
        return terms

    def cross(self, first: _Terms, second: _Terms, node: Node) -> _Terms:
        self.check(len(first) * len(second) // 4, node)
        terms = {a | b: None for a in first for b in second}
        self.check(len(terms), node)
        return terms

    def check(self, count: int, node: Node) -> None:
        if count > limits.TERMS:
            raise node.past_limit(f"The formula expands past the limit of {limits.TERMS:,} terms")
