"""Ladders of powers, x, x², x³..., which are summed about a centre and converted back exactly."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lsqkit import limits
from lsqkit.design.arguments import constant
from lsqkit.design.calls import basis_of
from lsqkit.design.coding import CodedTerm
from lsqkit.design.syntax import Node
from lsqkit.numerics.extended import Extended
from lsqkit.numerics.working_columns import Centring


def _powers(node: Node) -> Iterator[tuple[Node, int]]:
    """The base and the power of each of a variable's columns, as far as they are plain powers."""
    if node.is_call("poly") and basis_of(node).plain_powers:
        yield from ((node.children[0], k + 1) for k in range(len(basis_of(node).suffixes)))
    elif node.is_call("I") and node.children[0].operators == ("^",):
        base, exponent = node.children[0].children
        if (power := constant(exponent)) in range(2, limits.DEGREE + 1):
            yield base, int(power or 0)
    else:
        yield node, 1


def ladders(terms: Sequence[CodedTerm]) -> dict[Node, list[tuple[int, int]]]:
    """For each base with a square, the (term, column) of its powers 1, 2, 3... where they come in order.

    Centring gives the same model only when the intercept and every lower power come first.
    """
    found: dict[Node, list[tuple[int, int]]] = {}
    for index, term in enumerate(terms):
        variable = term.variables[0]
        if len(term.variables) == 1 and not term.sparse:
            for column, (base, power) in enumerate(_powers(variable.node)):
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
