"""What follows from a formula and the kinds of its columns, without any rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from lsqkit import limits
from lsqkit.batch import Role
from lsqkit.design.arguments import constant
from lsqkit.design.bases import BASES
from lsqkit.design.calls import (
    FACTORS,
    basis_of,
    data_nodes,
    factor_source,
    inputs_of,
    is_factor,
    learner_of,
    reference_level,
)
from lsqkit.design.coding import CodedTerm, Variable, coded
from lsqkit.design.expressions import UNITS, Kind
from lsqkit.design.lags import with_shifted_columns
from lsqkit.design.levels import Levels
from lsqkit.design.matrix import plain_columns
from lsqkit.design.parser import parse_formula
from lsqkit.design.protocol import FLOAT32_ROUNDING, FLOAT64_ROUNDING, INTERCEPT, Columns, Term
from lsqkit.design.reading import roles_of
from lsqkit.design.smooths import Smooth
from lsqkit.design.syntax import Node
from lsqkit.design.terms import Formula, expand
from lsqkit.numerics.extended import Extended
from lsqkit.numerics.working_columns import Centring, Layout


@lru_cache(maxsize=32)
def structure_of(
    text: str,
    dot: tuple[str, ...],
    kinds: tuple[tuple[str, Kind], ...],
    *,
    outputs: bool,
    follows_ref: bool,
    orders_smooths: bool,
) -> "Structure":
    """Fits of one formula share its structure, which takes as long to work out as a small fit to solve."""
    parts = with_shifted_columns(parse_formula(text), dict(kinds))
    factors = {name for name, kind in kinds if kind == "label"}
    formula = expand(parts if outputs else parts._replace(left=None), dot, factors, orders_smooths)
    return Structure(formula, dict(kinds), follows_ref)


@dataclass(frozen=True)
class Structure:
    """The `encoded` variables and terms are the model's own, followed by those of the instruments."""

    formula: Formula
    kinds: Mapping[str, Kind]
    follows_ref: bool

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(node.title() for node in self.formula.outputs)

    @cached_property
    def encoded_variables(self) -> tuple[Variable, ...]:
        units = {name: UNITS[kind] for name, kind in self.kinds.items() if kind in UNITS}
        nodes = (*self.formula.variables, *self.formula.instrument_variables)
        return tuple(self._variable(node, units) for node in nodes)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return self.encoded_variables[: len(self.formula.variables)]

    def _variable(self, node: Node, units: Mapping[str, str]) -> Variable:
        if is_factor(node, self.kinds, alone=True):
            bare = replace(node, children=inputs_of(node)) if node.is_call(*FACTORS) else node
            return Variable(node, bare.title(), reference=reference_level(node))
        single = any(self.kinds.get(name) == "float32" for name in node.names())
        suffixes = basis_of(node).suffixes if node.is_call(*BASES) else [""]
        # A basis is an exact function of the stored values, so their rounding says nothing of its rank.
        rounding = FLOAT32_ROUNDING if single and len(suffixes) == 1 else FLOAT64_ROUNDING
        return Variable(node, node.title(units), suffixes=suffixes, rounding=rounding)

    @cached_property
    def terms(self) -> tuple[CodedTerm, ...]:
        return tuple(coded(self.formula, self.variables, self.follows_ref))

    @cached_property
    def encoded_terms(self) -> tuple[CodedTerm, ...]:
        """The instruments are coded as if they followed the exogenous terms."""
        formula = self.formula
        if not formula.instruments:
            return self.terms
        exogenous = formula.terms[: -formula.instrumented]
        first_stage = replace(formula, terms=exogenous + formula.instruments)
        return (*self.terms, *list(coded(first_stage, self.encoded_variables, True))[len(exogenous) :])

    @cached_property
    def factors(self) -> tuple[Variable, ...]:
        return () if self.is_plain else tuple(each for each in self.encoded_variables if each.is_factor)

    @cached_property
    def smooths(self) -> dict[int, tuple[Variable, Smooth]]:
        """By the place of each one's term."""
        if not any(call.text == "s" for call in self.learners):
            return {}
        terms = enumerate(self.encoded_terms)
        found = {
            k: (v, Smooth.of(v.node)) for k, term in terms for v in term.variables if v.node.is_call("s")
        }
        for variable, smooth in found.values():
            if self.formula.instrumented:
                raise variable.node.error("s() cannot be used with instruments. Use ns()")
            if smooth.by and not is_factor(smooth.by, self.kinds, alone=True):
                raise smooth.by.error(f"by= takes a factor. Write by=C({smooth.by.label()})")
        return found

    @cached_property
    def sparse_terms(self) -> tuple[CodedTerm, ...]:
        return tuple(term for term in self.encoded_terms if term.sparse) if self.factors else ()

    @cached_property
    def dense_width(self) -> int:
        """The columns of `Rows` that involve no factor."""
        if self.is_plain:
            return 1 + len(self.formula.variables)
        return 1 + sum(term.width({}) for term in self.encoded_terms if not term.sparse)

    def starts(self, levels: Levels) -> tuple[list[int], int]:
        """Where each encoded term begins in `Rows`, the dense ones first, and where they end."""
        starts = [0] * len(self.encoded_terms)
        width = 1
        for index, term in sorted(enumerate(self.encoded_terms), key=lambda pair: pair[1].sparse):
            starts[index] = width
            width += term.width(levels)
        return starts, width

    def columns(self, levels: Levels, instruments: bool = False) -> Columns:
        """The columns that the user sees, before any ladder of powers is centred."""
        starts, width = self.starts(levels)
        names, positions, rounding = ([INTERCEPT], [0], [0.0]) if self.formula.intercept else ([], [], [])
        terms = []
        wanted = self.encoded_terms if instruments else self.terms
        for term, start in zip(wanted, starts, strict=False):
            shown, cells = term.shown(levels)
            label = ":".join([variable.name for variable in term.variables])
            terms.append(Term(label, range(len(names), len(names) + len(shown)), frozenset(term.indices)))
            names += shown
            positions += [start + cell for cell in cells]
            rounding += [max([variable.rounding for variable in term.variables])] * len(shown)
        return Columns(tuple(names), Layout(np.array(positions, np.intp), width, np.array(rounding)), terms)

    @cached_property
    def fixed_columns(self) -> Columns:
        """The columns of a formula with no factors, which no rows can change."""
        if not self.is_plain:
            return self.columns({})
        single = tuple(k for k, name in enumerate(self.measured) if self.kinds[name] == "float32")
        return plain_columns(
            tuple(node.title() for node in self.formula.variables), self.formula.intercept, single
        )

    @cached_property
    def predictors(self) -> dict[str, Role]:
        """The columns that a prediction needs."""
        return roles_of(self.formula.inputs, self.kinds, self.formula.keys)

    @cached_property
    def measured(self) -> tuple[str, ...]:
        if self.is_plain:
            return tuple(node.text for node in self.formula.variables)
        nodes = [variable.node for variable in self.variables if not variable.is_factor]
        return tuple(name for name in roles_of(nodes, self.kinds) if self.kinds[name] != "label")

    @cached_property
    def curved(self) -> set[str]:
        """The columns that go through a power, a spline or a radial basis."""
        parts = (part for node in self.formula.variables for part in node.walk())
        curves = (p for p in parts if p.is_call("poly", "bs", "ns", "s", "rbf") or "^" in p.operators)
        return {name for curve in curves for name in curve.names()}

    @cached_property
    def is_plain(self) -> bool:
        """Whether each term is a column of numbers as it stands. Such a fit need not code its terms."""
        formula = self.formula
        return (
            not (formula.offsets or formula.absorbed or formula.instruments)
            and all(
                node.kind == "name" and self.kinds.get(node.text) in ("number", "float32")
                for node in formula.variables
            )
            and formula.terms == tuple(zip(range(len(formula.variables))))
        )

    @cached_property
    def ladders(self) -> dict[Node, list[tuple[int, int]]]:
        can_centre = (self.formula.intercept or self.formula.absorbed) and not self.is_plain
        return _ladders(self.terms) if can_centre else {}

    @cached_property
    def learners(self) -> dict[Node, set[str]]:
        """The calls that learn from the rows, each with the labels of the calls that it needs first."""
        formula = self.formula
        nodes = (*formula.outputs, *formula.inputs, *formula.keys, *formula.instrument_variables)
        calls = (call for node in nodes if node.children for call in self._learning(node))
        return {call: {inner.label() for inner in self._learning(call)[1:]} for call in calls}

    @cached_property
    def fixed_cuts(self) -> list[Node]:
        """The factors that cut() makes at given breaks, with nothing to learn first."""
        sources = (factor_source(variable.node) for variable in (self.variables if self.factors else ()))
        return [node for node in sources if node.is_call("cut") and not self._learning(node)]

    def _learning(self, node: Node) -> list[Node]:
        return [part for part in data_nodes(node) if learner_of(part, self.kinds)]


def powers_in(node: Node) -> Iterator[tuple[Node, int]]:
    """The base and the power of each of a variable's columns, as far as they are plain powers."""
    if node.is_call("poly") and basis_of(node).plain_powers:
        yield from ((node.children[0], k + 1) for k in range(len(basis_of(node).suffixes)))
    elif node.is_call("I") and node.children[0].operators == ("^",):
        base, exponent = node.children[0].children
        if (power := constant(exponent)) in range(2, limits.DEGREE + 1):
            yield base, int(power or 0)
    else:
        yield node, 1


def _ladders(terms: Sequence[CodedTerm]) -> dict[Node, list[tuple[int, int]]]:
    """A ladder is x, x², x³… in that order. This gives the (term, column) of each power, by its base x.

    The powers are summed about a centre, which keeps their digits. That gives the same model only when
    the intercept and every lower power come first.
    """
    found: dict[Node, list[tuple[int, int]]] = {}
    for index, term in enumerate(terms):
        variable = term.variables[0]
        if len(term.variables) == 1 and not term.sparse:
            for column, (base, power) in enumerate(powers_in(variable.node)):
                if power == len(found.setdefault(base, [])) + 1:
                    found[base].append((index, column))
    return {base: rungs for base, rungs in found.items() if len(rungs) > 1}


def centring(columns: Mapping[str, list[int]], centres: Mapping[str, float], intercept: bool) -> Centring:
    """The binomial expansions between xᵏ and (x − c)ᵏ, given the design columns of each ladder.

    The first power is summed as it is, since the kernel shifts it. Without an intercept, absorbed factors
    take up the constants.
    """
    involved = [0, *(column for ladder in columns.values() for column in ladder)]
    forward, backward = (Extended(np.eye(len(involved))).copy() for _ in range(2))
    start = 1
    for base, ladder in columns.items():
        rungs = np.array([0, *range(start, start + len(ladder))])
        centre = Extended.of(centres[base])
        powers = Extended.zeros(len(rungs))
        for k in range(len(rungs)):
            powers[k] = centre**k
        for k in range(2, len(rungs)):
            exact = [math.comb(k, j) for j in range(k + 1)]
            binomials = Extended(np.array(exact, float), np.array([n - int(float(n)) for n in exact], float))
            terms = binomials * powers[k::-1]
            forward[rungs[: k + 1], rungs[k]] = terms * (-1.0) ** np.arange(k, -1, -1)
            terms[0] = terms[0] - terms[1] * centre
            backward[rungs[: k + 1], rungs[k]] = terms
        start += len(ladder)
    own = slice(0 if intercept else 1, None)
    return Centring(np.array(involved[own]), forward[own, own], backward[own, own])
