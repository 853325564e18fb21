"""Which columns a term has: R's treatment coding, chosen from a column for every level.

The sums cover every combination of levels, so the baseline can be settled after the last batch,
and can change when `update` brings a new level.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Labels
from lsqkit.design.calls import factor_source, omitted_levels
from lsqkit.design.levels import Levels
from lsqkit.design.protocol import FLOAT64_ROUNDING
from lsqkit.design.syntax import Node
from lsqkit.design.terms import Formula
from lsqkit.errors import listing, suggestion
from lsqkit.numerics.extended import Extended, Indices, Mask


@dataclass(frozen=True)
class Variable:
    """`suffixes` name a numeric variable's columns, and are None for a factor."""

    node: Node
    name: str
    suffixes: Sequence[str] | None = None
    reference: str | int | None = None
    rounding: float = FLOAT64_ROUNDING

    @property
    def is_factor(self) -> bool:
        return self.suffixes is None

    @property
    def omitted(self) -> tuple[str, ...]:
        return omitted_levels(self.node)

    def size(self, levels: Levels) -> int:
        return len(levels[self.name].names if self.suffixes is None else self.suffixes)

    def codes(self, labels: Labels, levels: Levels) -> tuple[NDArray[np.int32], dict[str, Mask]]:
        """Each row's place among the levels. Rows of another level get 0, and are marked under a reason."""
        codes = levels[self.name].index(labels.levels)[labels.codes]
        if not (unseen := codes < 0).any():
            return codes, {}
        found = listing((repr(labels.levels[code]) for code in np.unique(labels.codes[unseen])), 3)
        return codes.clip(0), {f"a level of {self.name} that the fit has not seen ({found})": unseen}

    def place(self, level: str | int | None, levels: Levels) -> int:
        """Where a level that ref= names or counts is among the factor's levels. None names the first."""
        if isinstance(level, int):
            if level > self.size(levels):
                raise self.node.error(
                    f'A number in relevel() is a position. For a level, write ref="{level}"'
                )
            return level - 1
        place = 0 if level is None else levels[self.name].named_by(level)
        if place < 0:
            hint = suggestion(str(level), levels[self.name].names)
            raise self.node.error(f"The rows used have no level {level!r}. {hint}")
        return place


@dataclass(frozen=True)
class CodedTerm:
    """For each variable, `contrasted` says whether it is a factor that leaves out its baseline.

    `last` is the level, if any, that it moves to the end, since of dependent columns the last is aliased.
    """

    indices: tuple[int, ...]
    variables: tuple[Variable, ...]
    contrasted: tuple[bool, ...]
    last: tuple[str | int | None, ...]
    sparse: bool

    def width(self, levels: Levels) -> int:
        return math.prod(variable.size(levels) for variable in self.variables)

    def cells(self, chosen: Sequence[Sequence[int] | Indices], levels: Levels) -> Indices:
        """The place of each combination of the chosen columns, the first variable changing fastest."""
        cells = np.zeros(1, np.intp)
        stride = 1
        for variable, columns in zip(self.variables, chosen, strict=True):
            cells = np.add.outer(np.asarray(columns, np.intp) * stride, cells).ravel()
            stride *= variable.size(levels)
        return cells

    def first_cell(self, codes: Mapping[int, NDArray[np.int32]], levels: Levels) -> NDArray[np.int32]:
        """For each row, the first place that its levels select. `codes` are by the index of the factor."""
        cell = np.zeros(1, np.int32)
        stride = 1
        for index, variable in zip(self.indices, self.variables, strict=True):
            if variable.is_factor:
                cell = cell + codes[index] * stride
            stride *= variable.size(levels)
        return cell

    def numeric_cells(self, levels: Levels) -> Indices:
        """How far each of the `products` lies from the `first_cell`."""
        return self.cells([range(len(variable.suffixes or [""])) for variable in self.variables], levels)

    def products(self, numbers: Mapping[int, list[Extended]]) -> list[Extended]:
        """Every product of the numeric variables' columns, the first variable's changing fastest."""
        parts = [numbers[index] for index in self.indices if index in numbers]
        if not parts:
            return []
        return list(reduce(lambda first, second: [a * b for b in second for a in first], parts))

    def chosen(self, levels: Levels) -> Iterator[dict[int, str]]:
        """For each variable, the suffix of each of its columns or levels that the user sees, in order."""
        for variable, contrasted, last in zip(self.variables, self.contrasted, self.last, strict=True):
            if variable.suffixes is not None:
                yield dict(enumerate(variable.suffixes))
                continue
            suffixes = {k: f"[{level}]" for k, level in enumerate(levels[variable.name].names)}
            baseline = variable.place(variable.reference, levels)
            if variable.omitted:
                for place in {variable.place(level, levels) for level in variable.omitted}:
                    del suffixes[place]
            elif contrasted:
                del suffixes[baseline]
            elif last is not None:
                place = variable.place(last, levels)
                suffixes[place] = suffixes.pop(place)
            yield suffixes

    def shown(self, levels: Levels) -> tuple[list[str], Sequence[int] | Indices]:
        """The names and places of the columns that the user sees."""
        chosen = list(self.chosen(levels))
        names = [
            [v.name + each for each in own.values()] for v, own in zip(self.variables, chosen, strict=True)
        ]
        if len(names) == 1:
            return names[0], list(chosen[0])
        cells = self.cells(list(map(list, chosen)), levels)
        return [":".join(parts[::-1]) for parts in product(*names[::-1])], cells


def coded(formula: Formula, variables: Sequence[Variable], follows_ref: bool) -> Iterator[CodedTerm]:
    """A factor drops its baseline when an earlier term covers the rest of its term.

    R lets any earlier superset cover it, and so loses a column from x:z + x:g. Here the cover must
    have the same numeric variables. With `follows_ref`, C(t) and C(t, ref=3) are one factor, and where
    it keeps every level but the data may alias one, that one is 3.

    A factor with `omitted` levels drops just those, and counts here as numeric columns. Beside a numeric
    variable, i() drops no other level.
    """
    keys = [
        (factor_source(v.node) if follows_ref and not v.omitted else v.node, v.is_factor) for v in variables
    ]
    numbering = {key: index for index, key in enumerate(keys)}
    ids = [numbering[key] for key in keys]
    references = {ids[k]: v.reference for k, v in enumerate(variables) if v.reference and follows_ref}
    earlier: dict[frozenset[int], list[frozenset[int]]] = defaultdict(list)
    known: set[frozenset[int]] = {frozenset()}
    seen: set[int] = set()
    first_keeps_baseline = not (formula.intercept or formula.absorbed)
    for term in formula.terms:
        own = [ids[index] for index in term]
        whole = frozenset(own)
        factors = frozenset(
            index for index in own if variables[index].is_factor and not variables[index].omitted
        )
        covers = earlier[whole - factors]
        contrasted = [
            index in factors
            and (whole == factors or not variables[index].node.is_call("i"))
            and (whole - {index} in known or any(factors - {index} <= cover for cover in covers))
            for index in own
        ]
        if factors and first_keeps_baseline:
            contrasted[min(map(own.index, factors))] = False
            first_keeps_baseline = False
        if len(term) == len(variables[term[0]].omitted) == 1:
            contrasted = [formula.intercept or bool(formula.absorbed)]
        may_be_aliased = not seen <= whole or len(factors) > 1 or bool(formula.absorbed)
        last = [variables[k].reference or references.get(ids[k]) for k in term]
        yield CodedTerm(
            indices=term,
            variables=tuple(variables[index] for index in term),
            contrasted=tuple(contrasted),
            last=tuple(level if follows_ref and may_be_aliased else None for level in last),
            sparse=any(variables[index].is_factor for index in term),
        )
        covers.append(factors)
        known.add(whole)
        seen |= whole
