"""The columns of a ridge problem with fewer rows than columns, weighted and scaled, in float64."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.linalg.extended import Floats, Indices
from lsqkit.linalg.row_problem import RowProblem

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Wide:
    """The penalised terms, at `places`, are B = [dense, sparse] = W^½ Z / scale. Constant ones are left out.

    The `free` terms, times W^½, are Q R. Q is kept as LAPACK's reflectors, which also give its complement.
    """

    problem: RowProblem
    places: Indices
    scale: Floats
    dense: Floats
    sparse: "csr_array | None"
    free: Indices
    reflectors: tuple[Floats, Floats]
    triangle: Floats

    @staticmethod
    def of(problem: RowProblem) -> "Wide":
        """The dense columns are copied only if something must be done to them."""
        from scipy.linalg import qr

        scale = np.sqrt(problem.penalty.hi)
        places = problem.in_row_order(np.flatnonzero((scale > 0) & (problem.means_and_norms[1] > 0)))
        free = problem.in_row_order(np.flatnonzero(scale == 0))
        reflectors, triangle = qr(densely(*problem.columns(free, np.ones(len(free)))), mode="raw")
        columns = problem.columns(places, scale[places])
        return Wide(problem, places, scale[places, None], *columns, free, reflectors, triangle)

    @cached_property
    def roots(self) -> Floats:
        """(n, 1): W^½"""
        return np.sqrt(self.problem.weights)[:, None]

    @cached_property
    def outputs(self) -> Floats:
        """Weighted, and without the offset that `RowProblem.start` takes."""
        return np.asarray((self.problem.rows.observed - self.problem.start()[:1]).hi * self.roots)

    @cached_property
    def basis(self) -> Floats:
        """Q"""
        return self._reflected(np.eye(len(self.roots), len(self.free)), "N")

    @cached_property
    def overlap(self) -> Floats:
        """Q'B"""
        return self.transposed_times(self.basis).T

    def deflate(self, matrix: Floats) -> Floats:
        """Coordinates in a basis of what is orthogonal to the free terms."""
        return self._reflected(matrix, "T")[len(self.free) :]

    def inflate(self, matrix: Floats) -> Floats:
        """From those coordinates back to rows."""
        padded = np.zeros((len(self.roots), matrix.shape[1]), order="F")
        padded[len(self.free) :] = matrix
        return self._reflected(padded, "N")

    def _reflected(self, matrix: Floats, transposed: str) -> Floats:
        from scipy.linalg.lapack import dormqr

        if not (self.free.size and matrix.size):
            return matrix
        return np.asarray(dormqr("L", transposed, *self.reflectors, matrix, 64 * (matrix.shape[1] + 65))[0])

    def times(self, matrix: Floats) -> Floats:
        """B @ matrix"""
        width = self.dense.shape[1]
        product = self.dense @ matrix[:width]
        return product if self.sparse is None else np.asarray(product + self.sparse @ matrix[width:])

    def transposed_times(self, matrix: Floats) -> Floats:
        """B' @ matrix"""
        product = (matrix.T @ self.dense).T
        return product if self.sparse is None else np.vstack([product, self.sparse.T @ matrix])

    def working(self, penalised: Floats, effects: Floats) -> Floats:
        """Working coefficients, from those of B and from the part of the whole fit that lies along Q."""
        coef = np.zeros((len(self.problem.positions), penalised.shape[1]), order="F")
        coef[self.places] = penalised / self.scale
        coef[self.free] = np.linalg.solve(self.triangle, effects - self.overlap @ penalised)
        return coef


def densely(dense: Floats, sparse: "csr_array | None") -> Floats:
    """As one dense matrix."""
    return dense if sparse is None else np.hstack([dense, sparse.toarray()])
