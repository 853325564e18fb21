"""Exact sums of design rows, term by term. Means and slopes are such sums, times the coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from lsqkit.batch import Labels
from lsqkit.design.coding import CodedTerm
from lsqkit.design.expressions import Evaluator
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels
from lsqkit.design.syntax import Node
from lsqkit.errors import OptionError, listing
from lsqkit.inference.combinations import Combinations
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.passes.encoder import Encoder


@dataclass
class Supposing(Evaluator):
    """Evaluates as if the factors in `supposed` had those levels, whatever their columns hold."""

    supposed: Mapping[Node, Labels] = field(default_factory=dict)

    def labels(self, node: Node) -> Labels:
        return self.supposed[node] if node in self.supposed else super().labels(node)


@dataclass(frozen=True)
class Totals:
    """Sums over the rows of `values`, within each of `count` groups. Each row has the weight `copies`."""

    levels: Levels
    values: Evaluator
    groups: Indices
    count: int
    copies: Floats | None = None

    def of_term(self, term: CodedTerm, instead: Mapping[int, list[Extended]] | None = None) -> Extended:
        """(count, cells). `instead` stands in for the columns of numeric variables, by their index."""
        width = term.width(self.levels)
        numbers = dict(instead or {})
        codes = {}
        for index, variable in zip(term.indices, term.variables, strict=True):
            if variable.is_factor:
                codes[index], unseen = variable.codes(self.values.labels(variable.node), self.levels)
                if unseen:
                    raise OptionError(f"The question needs {listing(unseen)}.")
            elif index not in numbers:
                numbers[index] = self.values.columns(variable.node)
        if not width:
            return Extended.zeros(self.count, 0)
        columns = term.products(numbers) or [Extended(np.ones(len(self.groups)))]
        first = self.groups * width + term.first_cell(codes, self.levels)
        places = zip(term.numeric_cells(self.levels), columns, strict=True)
        parts = [self._summed(column, first + place, width) for place, column in places]
        return sum(parts[1:], parts[0])

    def of_expression(self, node: Node) -> Extended:
        return self.of_column(self.values.number(node))

    def of_column(self, column: Extended) -> Extended:
        """(count, 1)"""
        return self._summed(column, self.groups, 1)

    def _summed(self, column: Extended, cells: Indices, width: int) -> Extended:
        """Each value is split into a multiple of a step so coarse that its sums are exact, and the rest."""
        column = column if self.copies is None else column * self.copies
        coarse = np.ldexp(2.0, np.frexp(np.abs(column.hi).max() * len(column))[1])
        whole = (column.hi + coarse) - coarse
        rest = column.hi - whole if column.lo is None else column.hi - whole + column.lo
        sums = [np.bincount(cells, part, self.count * width).reshape(-1, width) for part in (whole, rest)]
        return Extended.of(sums[0]) + sums[1]


def design_rows(
    encoder: Encoder, cells: Mapping[int, Extended], offset: Extended, constant: float
) -> Extended:
    """The design's columns, then the offset, from the cells of each term by its place in the formula.

    A term that is left out is 0, and the intercept's column is `constant`.
    """
    assert isinstance(encoder.design, FormulaDesign)
    rows = Extended.zeros(len(offset), len(encoder.columns.names) + 1)
    rows[:, -1:] = offset
    if encoder.columns.layout.intercept:
        rows[:, 0] = constant
    for place, found in cells.items():
        shown = encoder.design.terms[place].shown(encoder.levels)[1]
        rows[:, encoder.columns.terms[place].columns] = found[:, shown]
    return rows


def combined(model: Unbiased, rows: Extended) -> Combinations:
    """What the fit gives for `design_rows`."""
    found = Combinations.of(model, rows[:, :-1])
    return replace(found, values=found.values + rows[:, -1:])
