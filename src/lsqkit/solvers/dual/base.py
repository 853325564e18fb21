"""What every way of solving the dual gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lsqkit.numerics.extended import ROUNDING, Floats, Indices, Mask
from lsqkit.solvers.dual.columns import Wide
from lsqkit.solvers.spectrum import DOUBTFUL

# Below _SMALL multiplications, the SVD costs little.
_TRUSTED, _TRUSTED_IF_SMALL, _SMALL = 1e8, 1e5, 1e8


@dataclass(frozen=True, kw_only=True)
class Dual(ABC):
    """Apart from the free terms, (K + λI)⁻¹ is `left` diag(gains) `left`'.

    `rank` is the design's, `least` is near the least positive eigenvalue of K, and `rate` bounds the
    relative error of a solution that this gives.
    """

    wide: Wide
    left: Floats
    rank: int
    least: float
    rate: float

    def gains(self, ridges: Floats) -> Floats:
        """(r, penalties). A factor serves one penalty, and needs none."""
        return np.ones((self.left.shape[1], len(ridges)))

    @abstractmethod
    def unit_errors(self, ridges: Floats) -> Floats:
        """(p, penalties): the standard errors over σ."""

    def doubtful(self, ridges: Floats, unit_errors: Floats) -> Mask:
        """The penalties at which rounding may have spoilt those."""
        return np.zeros(len(ridges), bool)

    def spoilt(self, columns: Indices, kept: Floats, ridges: Floats, unit_errors: Floats) -> Mask:
        """`doubtful` for some of B's columns, each of which would keep that share of a coefficient of 1.

        A column's rounding counts in so far as the others can stand in for it.
        """
        wide, spare = self.wide, np.abs(1 - kept) + ROUNDING
        moved = ROUNDING * wide.column_sizes[columns, None] * spare / (self.least + ridges)
        allowed = DOUBTFUL * unit_errors[wide.places[columns]] * wide.scale[columns]
        return ~np.asarray((moved <= allowed).all(axis=0))

    def shares(self, ridges: Floats) -> Floats:
        """(r, penalties): I − H is `left` diag(shares) `left`'."""
        gains = self.gains(ridges)
        return np.where(gains > 0, gains * ridges, 1.0)

    def df(self, ridges: Floats) -> Floats:
        """The effective degrees of freedom at each penalty."""
        return np.asarray(len(self.left) - np.einsum("ij,ij->j", self.left, self.left) @ self.shares(ridges))

    def solve(self, matrix: Floats, ridges: Floats) -> Floats:
        """(K + λI)⁻¹ @ matrix, with a penalty for each column."""
        return np.asarray(self.left @ (self.gains(ridges) * (self.left.T @ matrix)))

    def combine(self, amounts: Floats) -> Floats:
        """B' `left` @ amounts"""
        return self.wide.transposed_times(np.matmul(self.left, amounts))

    def project(self, coef: Floats) -> Floats:
        """`left`' B @ coef"""
        return np.asarray(np.matmul(self.left.T, self.wide.times(coef)))


def is_small(wide: Wide) -> bool:
    return len(wide.roots) ** 2 * len(wide.places) < _SMALL


def trusted_condition(wide: Wide) -> float:
    """Of K + λI. Past it, the rounding in K could cost digits."""
    return _TRUSTED_IF_SMALL if is_small(wide) else _TRUSTED
