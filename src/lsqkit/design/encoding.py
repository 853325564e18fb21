"""The rows of a formula's design: dense columns for terms of numbers, and sparse ones for the others."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from lsqkit.batch.keys import Codes
from lsqkit.design.expressions import Evaluator
from lsqkit.design.levels import Levels
from lsqkit.design.structure import Structure
from lsqkit.numerics.extended import Extended, Mask, side_by_side
from lsqkit.numerics.rows import Sparse

# The columns of each numeric variable, by its index.
Numbers: TypeAlias = dict[int, list[Extended]]


def variable_values(
    structure: Structure, values: Evaluator, levels: Levels, *, instruments: bool
) -> tuple[Numbers, dict[int, Codes], dict[str, Mask]]:
    """The numbers, the factors' codes and the rows of unseen levels. Instruments not asked for are 0."""
    numbers: Numbers = {}
    codes: dict[int, Codes] = {}
    faults: dict[str, Mask] = {}
    for k, variable in enumerate(structure.encoded_variables):
        needed = instruments or k < len(structure.variables)
        if needed and variable.is_factor:
            codes[k], unseen = variable.codes(values.labels(variable.node), levels)
            faults |= unseen
        elif needed:
            numbers[k] = values.columns(variable.node)
        elif variable.is_factor:
            codes[k] = np.zeros(values.batch.size, np.int32)
        else:
            numbers[k] = [Extended.zeros(values.batch.size)] * variable.size(levels)
    return numbers, codes, faults


def dense_columns(
    structure: Structure, values: Evaluator, numbers: Numbers, *, centres: Mapping[str, float]
) -> tuple[Extended, ...]:
    """With `centres`, the higher powers of a ladder are taken about its centre."""
    dense = {k: term.products(numbers) for k, term in enumerate(structure.encoded_terms) if not term.sparse}
    for base, ladder in structure.ladders.items() if centres else ():
        centred = power = values.number(base) - centres[base.label()]
        for term, column in ladder[1:]:
            dense[term][column] = power = power * centred
    return tuple(column for products in dense.values() for column in products)


def sparse_columns(
    structure: Structure, levels: Levels, *, numbers: Numbers, codes: dict[int, Codes], size: int
) -> Sparse | None:
    """One non-zero a row for each numeric column of each term with a factor."""
    if not codes:
        return None
    starts, width = structure.starts(levels)
    placed = zip(structure.encoded_terms, starts, strict=True)
    terms = [(term, start) for term, start in placed if term.sparse and term.width(levels)]
    if not terms:
        return None
    leading = terms[0][1]
    indices, entries = [], []
    for term, start in terms:
        cell = term.first_cell(codes, levels) + np.int32(start - leading)
        indices += [cell + np.int32(place) for place in term.numeric_cells(levels)]
        entries += term.products(numbers) or [Extended(np.broadcast_to(1.0, size))]
    values = None
    if any(index in numbers for term, _ in terms for index in term.indices):
        joined = side_by_side(entries)
        values = Extended(joined.hi.ravel(), None if joined.lo is None else joined.lo.ravel())
    row_starts = np.arange(size + 1) * len(indices)
    return Sparse(row_starts, np.column_stack(indices).ravel(), values, width - leading)
