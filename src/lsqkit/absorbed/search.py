"""Conjugate gradients for singular normal equations, on several columns at once."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from lsqkit.numerics.extended import Floats

Map: TypeAlias = Callable[[Floats], Floats]
# A step is quick if it leaves no more than this of the squared residual.
_QUICK = 0.05


def _dots(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", first, second))


class Search:
    """Each column had a square of 1, of which `left` is unexplained. `least` is its squared residual.

    Once only rounding is left, the residual of singular equations grows again, so the `best` is kept.
    """

    def __init__(self, right: Floats, left: Floats, tolerance: float, rounding: float) -> None:
        self.solution, self.best, self.residual = np.zeros_like(right), np.zeros_like(right), right
        self.least, self.active = np.full(len(left), np.inf), np.ones(len(left), bool)
        self._left, self.tolerance, self.rounding = left, tolerance, rounding

    @property
    def left(self) -> Floats:
        """It is found by subtraction, so small values are not trusted."""
        return np.maximum(self._left, min(1e6 * self.rounding, 1e-2))

    @property
    def goal(self) -> Floats:
        return np.maximum(self.tolerance**2 * self.left, self.rounding**2)

    def _share(self, part: Floats, whole: Floats) -> Floats:
        return np.divide(part, whole, out=np.zeros_like(part), where=self.active)

    def _record(self, size: Floats) -> None:
        better = self.active & (size < self.least)
        np.copyto(self.best, self.solution, where=better.all() or better)
        self.least[better] = size[better]
        # The further the residual is from rounding, the more it must grow to show that it has ended.
        ended = size > self.least * np.maximum(100, self.least / self.rounding**2)
        self.active &= (self.least > self.goal) & ~ended

    def run(self, multiply: Map, precondition: Map, steps: int, while_quick: bool = False) -> bool:
        """Whether every column is done. The preconditioner may itself be an iteration."""
        direction = product = np.zeros_like(self.solution)
        size = curvature = np.ones(len(self.least))
        self.least[self.active] = np.inf
        for count in range(steps):
            step = precondition(self.residual)
            size, before = _dots(self.residual, step), size
            self._record(size)
            if not self.active.any():
                return True
            # With little left to do, a slow step is no reason to give up.
            if (
                while_quick
                and count > 1
                and ((size > _QUICK * before) & (size > 1e6 * self.goal))[self.active].any()
            ):
                return False

            direction = step - direction * self._share(_dots(step, product), curvature)
            product = multiply(direction)
            curvature = _dots(direction, product)
            self.active &= curvature > 0
            length = self._share(size, curvature)
            self.solution += direction * length
            self.residual -= product * length
            self._left -= np.where(size > 1e6 * self.rounding**2, length * size, 0.0)
        return False
