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
from lsqkit.batch.keys import Codes
from lsqkit.design.arguments import Arguments, constant
from lsqkit.design.summaries import Extent, Learner, State
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Extended, Floats

# The steps reach this share of the range past each end of it.
_MARGIN = 0.001
# The four pieces that are not 0 within a step, by the powers of the place in that step.
_PIECES = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_RISES = _PIECES[:, 1:] * [1, 2, 3]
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
        if (by := arguments.given.get("by")) and (by.kind == "text" or by.is_call("i", "sunab")):
            raise by.error("by= takes a factor with all its levels and no quotes, as in by=g or by=C(g)")
        k = arguments.whole("k", 20, limits.BASIS_COLUMNS, least=4)
        return Smooth(arguments, k, arguments.positive("period"), penalty, by)

    @property
    def differences(self) -> Floats:
        """D, such that the coefficients β have the roughness ‖Dβ‖²."""
        identity = np.eye(self.k)
        return np.diff(np.vstack([identity, identity[:2]]) if self.period else identity, 2, axis=0)[:, 1:]

    def learn(self) -> Learner[State]:
        extent: Extent = yield Extent.of
        if extent.least == extent.greatest:
            raise DataError(f"{self.arguments.call.label()} needs at least 2 distinct values, but has 1.")
        state = {
            "least": list(extent.least),
            "range": [sum(np.subtract(extent.greatest, extent.least).tolist())],
        }
        sums = yield partial(self._sums, state)
        return state | {"means": (sums[1:] / sums.sum()).tolist()}

    def _sums(self, state: State, x: Extended, counts: Floats) -> Floats:
        step, t, _ = self._located(x, state)
        sums, power = [], counts
        for _ in range(4):
            sums.append(np.bincount(step, power, self.k))
            power = power * t
        splines = np.add.outer(np.arange(4), np.arange(self.k)) % self.k
        return np.asarray(np.bincount(splines.ravel(), (_PIECES @ sums).ravel()), float)

    def _located(self, x: Extended, state: State) -> tuple[Codes, Floats, float]:
        """Each row's step, its place in it, from 0 to 1 unless past an end, and the steps in a unit of x."""
        if self.period:
            steps, rate = self.k, self.k / self.period
            position = np.mod(x.hi if x.lo is None else np.mod(x.hi, self.period) + x.lo, self.period) * rate
        else:
            (least, rest), (length,), steps = state["least"], state["range"], self.k - 3
            rate, position = steps / (1 + 2 * _MARGIN) / length, x.hi - least
            position += _MARGIN * length - rest if x.lo is None else x.lo - rest + _MARGIN * length
            position *= rate
        step = np.fmin(np.fmax(position, 0), steps - 1).astype(np.int32)
        position -= step
        return step, position, rate

    def matrix(self, x: Extended, state: State, slopes: bool = False) -> Floats:
        """(k − 1, rows): the columns that the user sees, or their slopes."""
        (step, place, rate), size = self._located(x, state), len(x)
        t, powers = place.clip(0, 1), np.ones((4, size))
        for k in range(1, 4):
            np.multiply(powers[k - 1], t, out=powers[k])
        values = _RISES @ powers[:3] * rate if slopes else _PIECES @ powers
        if not slopes and (beyond := np.flatnonzero(place != t)).size:
            values[:, beyond] += _RISES @ powers[:3, beyond] * (place - t)[beyond]

        splines, cells = np.zeros((self.k, size)), step * np.intp(size) + np.arange(size)
        for k, own in enumerate(values):
            splines.put(cells + k * size, own, mode="wrap")
        if not slopes:
            splines[1:] -= np.array(state["means"])[:, None]
        return splines[1:]
