"""Between numbers and factors, as in R: cut() makes intervals of numbers, and as.numeric() goes back."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from lsqkit import limits
from lsqkit.batch import Labels
from lsqkit.batch.spelling import number_in
from lsqkit.design.arguments import Arguments, level_of
from lsqkit.design.bases import learn_extent
from lsqkit.design.levels import LevelSet
from lsqkit.design.summaries import Learner, State
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Floats


@dataclass(frozen=True)
class Cut:
    """Without `breaks`, there are `count` intervals of equal width, learned from the rows."""

    call: Node
    input: Node
    breaks: list[float] | None
    count: int
    names: tuple[str, ...]
    closed_right: bool
    closed_ends: bool

    def learn(self) -> Learner[State]:
        extent = yield from learn_extent(self.call)
        breaks = np.linspace(extent.low, extent.high, self.count + 1)
        breaks[[0, -1]] += np.array([-1, 1]) * (extent.high - extent.low) / 1000
        return {"breaks": breaks.tolist()}

    def labels(self, x: Floats, states: list[State], float_type: np.dtype[Any] | None) -> Labels:
        """A value outside the breaks is missing."""
        breaks = self.breaks or states[0]["breaks"]
        edges = np.array(breaks, float_type)
        own = x.astype(float_type)
        codes = np.searchsorted(edges, own, side="left" if self.closed_right else "right") - 1
        if self.closed_ends:
            codes[own == edges[0]] = 0
            codes[own == edges[-1]] = self.count - 1
        codes[codes == self.count] = -1
        return Labels(codes.astype(np.int32), self.names or self._intervals(breaks), "given")

    def _intervals(self, breaks: list[float]) -> tuple[str, ...]:
        for digits in range(3, 18):
            shown = [f"{edge + 0.0:.{digits}g}" for edge in breaks]
            if len(set(shown)) == len(shown):
                break
        shown = [edge.replace("inf", "Inf") for edge in shown]
        names = [
            f"({low},{high}]" if self.closed_right else f"[{low},{high})" for low, high in pairwise(shown)
        ]
        if self.closed_ends:
            names[0] = "[" + names[0][1:]
            names[-1] = names[-1][:-1] + "]"
        return tuple(names)


@lru_cache(maxsize=256)
def cut_of(call: Node) -> Cut:
    arguments = Arguments.of(call, ("breaks", "labels", "include_lowest", "right"))
    breaks = arguments.numbers("breaks", finite=False)
    if breaks is None or len(breaks) == 1:
        breaks = None
        count = arguments.whole("breaks", None, limits.COLUMNS, least=2)
    elif len(set(breaks)) < len(breaks):
        raise arguments.given["breaks"].error("The breaks must all differ")
    else:
        count = len(breaks) - 1
    names: tuple[str, ...] = ()
    if (labels := arguments.given.get("labels")) is not None:
        names = tuple(str(level_of(each)) for each in (labels.children if labels.is_call("c") else [labels]))
        if not len(set(names)) == len(names) == count:
            raise labels.error(f"labels must be {count} different names, one for each interval")
    return Cut(
        call=call,
        input=arguments.inputs[0],
        breaks=breaks,
        count=count,
        names=names,
        closed_right=arguments.flag("right", default=True),
        closed_ends=arguments.flag("include_lowest"),
    )


def _levels_in(labels: Labels, counts: Floats) -> LevelSet:
    return LevelSet.of(labels)


def learn_positions(declared: bool, is_column: bool, first: str | int | None) -> Learner[State]:
    """The position of each level of a factor that the formula has `declared`, or of a categorical column.

    Nothing for plain text, or for categories that are all numbers. `first` is the level that ref= gives.
    """
    levels = yield _levels_in
    names = list(levels.names if declared else levels.listed)
    are_numbers = is_column and not np.isnan(list(map(number_in, names))).any()
    if not declared and (levels.order != "given" or are_numbers):
        return {}
    place = levels.named_by(first) if isinstance(first, str) else (first or 1) - 1
    if not 0 <= place < len(names):
        raise DataError(f"ref= is {first!r}, but the rows used have no such level.")
    names.insert(0, names.pop(place))
    return {name: [k + 1.0] for k, name in enumerate(names)}


def as_numbers(labels: Labels, positions: State) -> Any:
    """NaN for a level that has no position, or for text that is no number."""
    if not positions:
        return labels.numbers()
    return np.array([*(positions.get(level, [np.nan])[0] for level in labels.levels), np.nan])[labels.codes]
