"""Which columns a term has: R's treatment coding, chosen from a column for every level.

The sums cover every combination of levels, so the baseline can be settled after the last batch,
and can change when `update` brings a new level.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from lsqkit.design.levels import Levels
from lsqkit.design.syntax import Node
from lsqkit.errors import suggestion
from lsqkit.linalg.extended import Indices


@dataclass(frozen=True)
class Variable:
    """`suffixes` name a numeric variable's columns, and are None for a factor."""

    node: Node
    name: str
    suffixes: Sequence[str] | None
    reference: str | None
    rounding: float

    def size(self, levels: Levels) -> int:
        return len(levels[self.name].names if self.suffixes is None else self.suffixes)

    def baseline(self, levels: Levels) -> int:
        names = levels[self.name].names
        if self.reference is not None and self.reference not in names:
            hint = suggestion(self.reference, names)
            raise self.node.error(f"The rows used have no level {self.reference!r}. {hint}")
        return 0 if self.reference is None else names.index(self.reference)


@dataclass(frozen=True)
class CodedTerm:
    """`contrasted` says, for each variable, whether it is a factor that leaves out its baseline."""

    indices: tuple[int, ...]
    variables: tuple[Variable, ...]
    contrasted: tuple[bool, ...]
    sparse: bool

    def width(self, levels: Levels) -> int:
        return math.prod(variable.size(levels) for variable in self.variables)

    def cells(self, chosen: Sequence[Sequence[int] | Indices], levels: Levels) -> Indices:
        """The place of each combination of the chosen columns, the first variable changing fastest."""
        cells, stride = np.zeros(1, np.intp), 1
        for variable, columns in zip(self.variables, chosen, strict=True):
            cells = np.add.outer(np.asarray(columns, np.intp) * stride, cells).ravel()
            stride *= variable.size(levels)
        return cells

    def shown(self, levels: Levels) -> tuple[list[str], Sequence[int] | Indices]:
        """The names and places of the columns that the user sees."""
        names, chosen = [], []
        for variable, contrasted in zip(self.variables, self.contrasted, strict=True):
            suffixes = variable.suffixes or [f"[{level}]" for level in levels[variable.name].names]
            baseline = variable.baseline(levels) if variable.suffixes is None else -1
            chosen.append([k for k in range(len(suffixes)) if not (contrasted and k == baseline)])
            names.append([variable.name + suffixes[k] for k in chosen[-1]])
        if len(names) == 1:
            return names[0], chosen[0]
        return [":".join(parts[::-1]) for parts in product(*names[::-1])], self.cells(chosen, levels)


def coded(
    terms: Sequence[tuple[int, ...]], variables: Sequence[Variable], intercept: bool
) -> Iterator[CodedTerm]:
    """A factor drops its baseline when an earlier term covers the rest of its term.

    R lets any earlier superset cover it, and so loses a column from x:z + x:g. Here the cover must
    have the same numeric variables.
    """
    earlier: dict[frozenset[int], list[frozenset[int]]] = defaultdict(list)
    known: set[frozenset[int]] = {frozenset()}
    first_keeps_baseline = not intercept
    for term in terms:
        factors = frozenset(index for index in term if variables[index].suffixes is None)
        whole = frozenset(term)
        covers = earlier[whole - factors]
        contrasted = [
            index in factors
            and (whole - {index} in known or any(factors - {index} <= cover for cover in covers))
            for index in term
        ]
        if factors and first_keeps_baseline:
            first = next(place for place, index in enumerate(term) if index in factors)
            contrasted[first], first_keeps_baseline = False, False
        covers.append(factors)
        known.add(whole)
        yield CodedTerm(term, tuple(variables[index] for index in term), tuple(contrasted), bool(factors))
