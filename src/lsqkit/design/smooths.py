"""The basis and the penalty of s(): P-splines (Eilers and Marx, 1996), laid out as in mgcv.

There are k cubic B-splines on equal steps, and the penalty is on their coefficients' second differences.
Each loses its mean over the rows, so that the smooth sums to 0. They then add up to 0 in every row, so the
first is left out.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from lsqkit import limits
from lsqkit.design.arguments import Arguments, constant
from lsqkit.design.summaries import Extent, Learner, State
from lsqkit.design.syntax import Node
from lsqkit.numerics.extended import Extended, Floats, Indices

# The steps reach this share of the range past each end of it.
_MARGIN = 0.001
# The four pieces that are not 0 within a step, by the powers of the place in that step.
_PIECES = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_HABITS = {"bs": "It is always a P-spline, and period= makes it cyclic", "sp": "Write penalty="}


@dataclass(frozen=True)
class Smooth:
    """A `penalty` of None is chosen by REML. There is a curve for each level of `by`."""

    arguments: Arguments
    k: int
    period: float | None
    penalty: float | None
    by: Node | None

    @staticmethod
    def of(call: Node) -> "Smooth":
        for child in call.children[1:]:
            if child.kind == "keyword" and child.text in _HABITS:
                raise child.error(f"s() has no {child.text}=. {_HABITS[child.text]}")
            if child.kind != "keyword" and constant(child) is None:
                raise child.error("s() takes one column. Write s(x) + s(z), s(x, by=g) or rbf(x, z)")
        arguments = Arguments.of(call, ("k", "by", "period", "penalty"))
        penalty = None
        if node := arguments.given.get("penalty"):
            penalty = constant(node)
            if penalty is None or not 0 <= penalty < math.inf:
                raise node.error("penalty must be a finite number, 0 or more")
        k = arguments.whole("k", 20, limits.BASIS_COLUMNS, least=4)
        return Smooth(arguments, k, arguments.positive("period"), penalty, arguments.given.get("by"))

    @property
    def differences(self) -> Floats:
        """D, such that the coefficients β have the roughness ‖Dβ‖²."""
        identity = np.eye(self.k)
        return np.diff(np.vstack([identity, identity[:2]]) if self.period else identity, 2, axis=0)[:, 1:]

    def learn(self, extent: Extent) -> Learner[State]:
        state = {"boundary": [extent.low, extent.high]}
        sums = yield partial(self._sums, state)
        return state | {"means": (sums[1:] / sums.sum()).tolist()}

    def _sums(self, state: State, x: Extended, counts: Floats) -> Floats:
        places, values = self._band(x.hi, state, slopes=False)
        return np.asarray(np.bincount(places.ravel(), (values * counts).ravel(), self.k), float)

    def _band(self, x: Floats, state: State, slopes: bool) -> tuple[Indices, Floats]:
        """(4, rows) each: the splines that are not 0, and their values or slopes. The ends go straight."""
        if self.period:
            steps, rate = self.k, self.k / self.period
            position = np.mod(x, self.period) * rate
        else:
            (low, high), steps = state["boundary"], self.k - 3
            rate = steps / (1 + 2 * _MARGIN) / (high - low)
            position = (x - low + _MARGIN * (high - low)) * rate
        step = np.nan_to_num(position).clip(0, steps - 1).astype(np.intp)
        t = (position - step).clip(0, 1)
        rises = _PIECES @ [0 * t, t**0, 2 * t, 3 * t * t]
        values = (
            rises * rate if slopes else _PIECES @ [t**0, t, t * t, t * t * t] + rises * (position - step - t)
        )
        return (step + np.arange(4)[:, None]) % self.k, values

    def matrix(self, x: Floats, state: State, slopes: bool) -> Floats:
        splines = np.zeros((self.k, len(x)))
        np.put_along_axis(splines, *self._band(x, state, slopes), axis=0)
        return splines[1:].T if slopes else splines[1:].T - state["means"]
