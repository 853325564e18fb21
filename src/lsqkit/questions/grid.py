"""The rows behind adjusted means: every combination of levels, with numbers at their means.

The whole grid is never built. Each term is averaged over the combinations of its own predictors.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import methodcaller
from typing import Any

import numpy as np
import polars as pl

from lsqkit import limits
from lsqkit.batch import Batch, Column, Labels, level_name
from lsqkit.batch.spelling import Numeral
from lsqkit.design.calls import inputs_of
from lsqkit.design.syntax import Node
from lsqkit.errors import LimitError, OptionError, listing, suggestion
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.options.values import listed
from lsqkit.questions.predictors import Predictors
from lsqkit.questions.totals import Totals, design_rows

_VALUES_AT_ONCE = 1 << 20
# The distinct cells' places on each axis, their number, and which of them each cell is.
_Distinct = tuple[dict[Node, Indices], int, Indices]


@dataclass(frozen=True)
class Grid:
    """`axes` gives the values that each predictor takes. There is a cell for each combination of `shown`.

    The first of those changes fastest.
    """

    model: Unbiased
    predictors: Predictors
    axes: dict[Node, Column]
    shown: tuple[Node, ...]

    @staticmethod
    def of(model: Unbiased, request: str, shown: Sequence[Any], at: Mapping[str, Any] | None) -> "Grid":
        predictors = Predictors.of(model, request)
        if not isinstance(at, Mapping | None):
            raise OptionError('at= must map names to values, as in {"x": 10} or {"x": [10, 20]}.')
        given = {predictors.named(name): listed(values) for name, values in (at or {}).items()}
        nodes = [predictors.varied(name) for name in shown]
        nodes = [node if node in given else predictors.sole_use(node) for node in nodes]
        if len(set(nodes)) < len(nodes):
            raise OptionError(f"{request} was given one predictor twice: {listing(shown)}.")
        for node in nodes:
            if node not in given and node not in predictors.factors:
                name = node.title()
                raise OptionError(f'{name} is not a factor. Give its values, as in at={{"{name}": [1, 2]}}.')
        grid = Grid(model, predictors, {}, tuple(nodes))
        grid.axes.update({node: grid._chosen(node, values) for node, values in given.items()})
        kinds = predictors.design.kinds
        for node in predictors.factors.keys() - given.keys():
            # Of a text column that only a comparison uses, the fit knows no levels but the comparison's.
            has_text = any(part.kind == "text" for part in node.walk())
            as_text = ("label", "labelled") if has_text else ("label",)
            unknown = (
                kinds.get(name) in as_text and Node("name", name) not in {*predictors.factors, *given}
                for name in node.names()
            )
            if node.kind == "name" or node.is_call("sunab") or node in nodes or any(unknown):
                levels = predictors.levels_of(node).names
                grid.axes[node] = Labels(np.arange(len(levels), dtype=np.int32), levels)
        return grid

    def _chosen(self, node: Node, values: Sequence[Any]) -> Column:
        if not values or any(value is None or value != value for value in values):
            raise OptionError(f"at= needs a value for {node.title()}.")
        if node not in self.predictors.factors and self.predictors.design.kinds[node.text] != "label":
            return self.predictors.numbers(node.text, values)
        names = tuple(each if isinstance(each, str) else Numeral(level_name(each)) for each in values)
        if node in self.predictors.factors:
            known = self.predictors.levels_of(node)
            places = np.array(list(map(known.named_by, names)))
            if places.min() < 0:
                absent = names[places.argmin()]
                raise OptionError(
                    f"{node.title()} has no level {absent!r}. {suggestion(absent, known.names)}"
                )
            names = tuple(known.names[place] for place in places)
        names = tuple(dict.fromkeys(map(str, names)))
        return Labels(np.arange(len(names), dtype=np.int32), names)

    def place_of(self, nodes: Sequence[Node], levels: Sequence[Any]) -> int:
        """Of these levels, among the combinations of some shown predictors."""
        places = {}
        for node, level in zip(nodes, levels, strict=True):
            chosen, axis = (
                each.levels if isinstance(each, Labels) else list(np.asarray(each))
                for each in (self._chosen(node, [level]), self.axes[node])
            )
            if chosen[0] not in axis:
                raise OptionError(f"{level!r} is not among the values that at= gives {node.title()}.")
            places[node] = np.array([axis.index(chosen[0])])
        return int(self._cells(places, nodes, 1)[0])

    def scores(self, node: Node) -> Floats:
        """The numbers that a shown predictor's levels are, or else 1, 2, 3…"""
        axis = self.axes[node]
        numbers = np.asarray(axis.numbers() if isinstance(axis, Labels) else axis).astype(float)
        return numbers if np.isfinite(numbers).all() else np.arange(1.0, len(axis) + 1)

    def _axis(self, node: Node) -> Column:
        """A numeric column that was given no value stands at its mean."""
        if node in self.axes:
            return self.axes[node]
        name = node.text
        kind = self.predictors.design.kinds[node.text]
        mean = self.model.row_counts.means.get(name)
        if mean is None:
            cause = "keeps no levels of" if kind == "label" else "was saved without the mean of"
            raise OptionError(f'This model {cause} {name}. Give it a value, as in at={{"{name}": ...}}.')
        return self.predictors.from_seconds(name, np.array([mean]))

    def _needs(self, node: Node) -> Iterator[Node]:
        if node in self.axes or (node.kind == "name" and node.text in self.predictors.design.kinds):
            yield node
        else:
            for child in inputs_of(node):
                yield from self._needs(child)

    def size(self, nodes: Sequence[Node]) -> int:
        """The number of combinations of these predictors' values."""
        return math.prod(len(self._axis(node)) for node in nodes)

    def _checked_size(self, nodes: Sequence[Node]) -> int:
        if (size := self.size(nodes)) > limits.GRID_ROWS:
            names = listing(map(Node.title, nodes))
            raise LimitError(f"{names} have more than the limit of {limits.GRID_ROWS:,} combinations.")
        return size

    def _places(self, nodes: Sequence[Node], some: slice = slice(None)) -> dict[Node, Indices]:
        """For all or `some` combinations of the predictors' values, the place of each on its axis."""
        rows = np.arange(*some.indices(self._checked_size(nodes)))
        places = {}
        stride = 1
        for node in nodes:
            size = len(self._axis(node))
            places[node] = rows // stride % size
            stride *= size
        return places

    def _cells(self, places: Mapping[Node, Indices], shown: Sequence[Node], rows: int) -> Indices:
        cells = np.zeros(rows, np.intp)
        for node in reversed(shown):
            cells = cells * len(self.axes[node]) + places[node]
        return cells

    def labels(self) -> dict[str, pl.Series]:
        """The value of each shown predictor in each cell."""
        labels = {}
        for node, places in self._places(self.shown).items():
            axis = self.axes[node]
            labels[node.title()] = pl.Series(axis.levels if isinstance(axis, Labels) else axis)[places]
        return labels

    def blocks(self, family: int = 1) -> Iterator[Extended]:
        """The mean of each cell's `design_rows`, for a whole number of families of cells at a time."""
        design, size = self.predictors.design, self.size(self.shown)
        step = family * (_VALUES_AT_ONCE // (family * self.model.columns.layout.width) + 1)
        for first in range(0, size, step):
            count = min(step, size - first)
            places = self._places(self.shown, slice(first, first + step))
            mean = partial(self._mean, cache(partial(self._distinct, places, count)))
            cells = {
                place: mean([v.node for v in term.variables], methodcaller("of_term", term))
                for place, term in enumerate(design.terms)
            }
            offsets = (mean([node], methodcaller("of_expression", node)) for node in design.formula.offsets)
            yield design_rows(self.model.encoder, cells, sum(offsets, Extended.zeros(count, 1)), constant=1.0)

    def _distinct(self, cells: Mapping[Node, Indices], count: int, shown: Sequence[Node]) -> _Distinct:
        """Of `count` cells, those that differ in some `shown` predictors."""
        _, firsts, which = np.unique(self._cells(cells, shown, count), return_index=True, return_inverse=True)
        return {node: cells[node][firsts] for node in shown}, len(firsts), which

    def _mean(
        self,
        distinct: Callable[[Sequence[Node]], _Distinct],
        expressions: Sequence[Node],
        total: Callable[[Totals], Extended],
    ) -> Extended:
        """For each cell, over the combinations of the other predictors that the expressions need."""
        needed = list(dict.fromkeys(node for expression in expressions for node in self._needs(expression)))
        others = [node for node in needed if node not in self.shown]
        # Cells that differ only in predictors that the expressions do not need have one mean.
        cells, count, which = distinct(tuple(node for node in self.shown if node in needed))
        averaged = self._checked_size(needed) // self.size(list(cells))
        places = {node: at.repeat(averaged) for node, at in cells.items()}
        places |= {node: np.tile(at, count) for node, at in self._places(others).items()}
        batch = Batch({}, count * averaged, lambda row: "the values at which the means are taken")
        values = self.predictors.supposing(batch, {node: self._axis(node)[at] for node, at in places.items()})
        groups = np.arange(count).repeat(averaged)
        return (total(Totals(self.model.encoder.levels, values, groups, count)) / averaged)[which]
