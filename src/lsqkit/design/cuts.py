"""R's cut(): a factor whose levels are intervals of a number."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from lsqkit import limits
from lsqkit.batch import Labels
from lsqkit.design.arguments import Arguments, level_of
from lsqkit.design.bases import State, learn_extent
from lsqkit.design.summaries import Learner
from lsqkit.design.syntax import Node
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
        names = tuple(map(level_of, labels.children if labels.is_call("c") else [labels]))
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
