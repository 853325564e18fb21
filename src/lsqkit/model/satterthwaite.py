"""The degrees of freedom of CR2 errors, from how much the sandwich would vary under independent noise.

Take k directions U whose expected sandwich is the identity. With the matrices C_g and T_g of each cluster,
from `covariance/adjusted.py`, the variances of that sandwich's k² entries add up to

    v = Σ_gh tr(M_gh²) + (tr M_gh)²,    M_gg = U C_g U',    M_gh = −U T_g' T_h U'

A Wishart matrix with η = k (k + 1) / v degrees of freedom varies as much (Pustejovsky and Tipton, 2018).
For one direction, η is Satterthwaite's (Bell and McCaffrey, 2002).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsqkit.numerics.extended import Floats
from lsqkit.numerics.threads import one_blas_thread

_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Satterthwaite:
    """`shown`, `links` and `own_links` are stacks of C_g, T_g and T_g'T_g, each as its lower trapezoid.

    v does not change if a stack is mixed by an orthogonal matrix. So each is kept mixed, with no more members
    than a member has entries, however many clusters there are. Only the first `apart` links are single
    clusters', which would cancel against their `own_links` and so have none. `expected` is Σ C_g.
    """

    expected: Floats
    shown: Floats
    links: Floats
    own_links: Floats
    apart: int

    @cached_property
    def _stacks(self) -> list[Floats]:
        return [_unfolded(each, len(self.expected)) for each in (self.shown, self.links, self.own_links)]

    @one_blas_thread()
    def df(self, directions: Floats) -> Floats:
        """η for each of n tests, from their (n, k, r) directions. NaN where the sandwich shows nothing."""
        step = _CELLS_AT_ONCE // (directions.shape[1] * max(each[..., :1].size for each in self._stacks) + 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled = directions / np.abs(directions).max(axis=2, keepdims=True, initial=0)
            values, vectors = np.linalg.eigh(np.nan_to_num(scaled @ self.expected @ scaled.mT))
            standard = (vectors / np.sqrt(values[:, None])).mT @ scaled
            parts = np.split(standard, range(step + 1, len(standard), step + 1))
            k = directions.shape[1]
            return np.asarray(k * (k + 1) / np.concatenate([self._variance(part) for part in parts]))

    def _variance(self, directions: Floats) -> Floats:
        # Each is (n, members, rows, k).
        shown, links, own = (
            np.tensordot(directions, each, (2, 2)).transpose(0, 2, 3, 1) for each in self._stacks
        )
        total = _spread(directions[:, None] @ shown) - _spread(directions[:, None] @ own)
        for g in range(self.apart):
            total += 2 * _spread(links[:, g, None].mT @ links[:, g + 1 :])
        return np.asarray(total + _spread_of_pairs(links[:, self.apart :]))


def folded(stack: Floats) -> Floats:
    """The lower trapezoid of each matrix, as a row. The square at the top of each must be symmetric."""
    return stack[:, np.tri(stack.shape[1], stack.shape[2], dtype=bool)]


def _unfolded(rows: Floats, rank: int) -> Floats:
    height = (rows.shape[1] + rank * (rank - 1) // 2) // max(rank, 1)
    stack = np.zeros((len(rows), height, rank))
    stack[:, np.tri(height, rank, dtype=bool)] = rows
    stack[:, :rank] += np.tril(stack[:, :rank], -1).mT
    return stack


def _spread(stack: Floats) -> Floats:
    """(n,): Σ tr(M²) + (tr M)² over each of n stacks of matrices M."""
    return np.asarray(
        (stack * stack.mT).sum(axis=(1, 2, 3)) + (np.einsum("ngss->ng", stack) ** 2).sum(axis=1)
    )


def _spread_of_pairs(links: Floats) -> Floats:
    """The `_spread` of B_g'B_h over all g and h. Both of its sums may run over either of two axes."""
    n, members, rows, k = links.shape
    flat = links.reshape(n, members, rows * k)
    traces = ((flat @ flat.mT if members < rows * k else flat.mT @ flat) ** 2).sum(axis=(1, 2))
    if k == 1:
        return np.asarray(2 * traces)
    links = np.ascontiguousarray(links if members < rows else links.swapaxes(1, 2))
    products = (links[:, g, None].mT @ links for g in range(links.shape[1]))
    return np.asarray(traces + sum((each * each.mT).sum(axis=(1, 2, 3)) for each in products))
