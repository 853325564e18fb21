"""Type 3 hypotheses: that a term's coefficients would be 0 if its factors had sum contrasts."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from lsqkit.design.calls import factor_source
from lsqkit.design.coding import CodedTerm
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels
from lsqkit.design.syntax import Node
from lsqkit.numerics.extended import Extended, Indices
from lsqkit.passes.encoder import Encoder


def averaged_weights(encoder: Encoder) -> Iterator[tuple[int, Extended]]:
    """For each term that the coding affects, by its place, the weights that give its sum-coded coefficients.

    Terms with the same numeric variables add to it, each averaged over the factors that it lacks.
    """
    design = encoder.design
    listed = encoder.columns.terms
    if not isinstance(design, FormulaDesign):
        return
    alike = defaultdict(list)
    for place, term in enumerate(design.terms):
        alike[frozenset(v.node for v in term.variables if not v.is_factor)].append(place)
    for places in alike.values():
        keys = {place: _keys(design.terms[place]) for place in places}
        for place in places:
            term = design.terms[place]
            # A difference between a factor's levels takes nothing from a term without that factor.
            needed = {key for key, contrasted in zip(keys[place], term.contrasted, strict=True) if contrasted}
            adding = [other for other in places if needed.issubset(keys[other])]
            if listed[place].columns and any(set(keys[other]) - set(keys[place]) for other in adding):
                weights = Extended.zeros(len(listed[place].columns), len(encoder.columns.names))
                for other in adding:
                    weights[:, listed[other].columns] = _share(term, design.terms[other], encoder.levels)
                yield place, weights


def _keys(term: CodedTerm) -> list[tuple[Node, bool]]:
    """t, C(t) and C(t, ref=3) are one factor."""
    return [(factor_source(variable.node), variable.is_factor) for variable in term.variables]


def _share(term: CodedTerm, other: CodedTerm, levels: Levels) -> Extended:
    """(term's columns, other's columns). The other's baseline cells are 0, but they count in its means."""
    own = _places(term, levels)
    theirs = _places(other, levels)
    keys = _keys(term)
    share = np.ones((len(own[0]), len(theirs[0])))
    averaged = 1
    for key, variable, places in zip(_keys(other), other.variables, theirs, strict=True):
        if key not in keys:
            averaged *= variable.size(levels)
            continue
        k = keys.index(key)
        match = (own[k][:, None] == places).astype(float)
        if term.contrasted[k]:
            match -= places == term.variables[k].place(term.variables[k].reference, levels)
        share *= match
    return Extended(share) / averaged


def _places(term: CodedTerm, levels: Levels) -> tuple[Indices, ...]:
    """For each variable, which of its levels or columns each of the term's columns has."""
    sizes = [variable.size(levels) for variable in term.variables]
    return np.unravel_index(np.array(term.shown(levels)[1], np.intp), sizes, order="F")
