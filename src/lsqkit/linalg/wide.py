"""The columns of a ridge problem with fewer rows than columns, weighted and scaled, in float64."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.linalg.extended import Floats, Indices, column_norms
from lsqkit.linalg.parallel import each_in_parallel, matmul
from lsqkit.linalg.row_problem import RowProblem

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COLUMNS_AT_ONCE = 512


@dataclass(frozen=True)
class Wide:
    """The penalised terms, at `places`, are B = [dense, sparse] = W^½ Z / scale. Constant ones are left out.

    The `free` terms, times W^½, are Q R: `basis` @ `triangle`.
    """

    problem: RowProblem
    places: Indices
    scale: Floats
    dense: Floats
    sparse: "csr_array | None"
    free: Indices
    basis: Floats
    triangle: Floats

    @staticmethod
    def of(problem: RowProblem) -> "Wide":
        """The dense columns are copied only if something must be done to them."""
        scale = np.sqrt(problem.penalty.hi)
        places = problem.in_row_order(np.flatnonzero((scale > 0) & (problem.means_and_norms[1] > 0)))
        free = problem.in_row_order(np.flatnonzero(scale == 0))
        basis, triangle = np.linalg.qr(densely(*problem.columns(free, np.ones(len(free)))))
        columns = problem.columns(places, scale[places])
        return Wide(problem, places, scale[places, None], *columns, free, basis, triangle)

    @cached_property
    def roots(self) -> Floats:
        """(n, 1): W^½"""
        return np.sqrt(self.problem.weights)[:, None]

    @cached_property
    def outputs(self) -> Floats:
        """Weighted, and without the offset that `RowProblem.start` takes."""
        return np.asarray((self.problem.rows.observed - self.problem.start()[:1]).hi * self.roots)

    @cached_property
    def overlap(self) -> Floats:
        """Q'B"""
        return self.transposed_times(self.basis).T

    def times(self, matrix: Floats) -> Floats:
        """B @ matrix"""
        width = self.dense.shape[1]
        product = matmul(self.dense, matrix[:width])
        return product if self.sparse is None else np.asarray(product + self.sparse @ matrix[width:])

    def transposed_times(self, matrix: Floats) -> Floats:
        """B' @ matrix"""
        product = matmul(self.dense.T, matrix)
        return product if self.sparse is None else np.vstack([product, self.sparse.T @ matrix])

    def column_norms_of(self, matrix: Floats) -> Floats:
        """Of matrix @ B, a few columns at a time."""
        parts = [
            self.dense[:, at : at + _COLUMNS_AT_ONCE]
            for at in range(0, self.dense.shape[1], _COLUMNS_AT_ONCE)
        ]
        norms = each_in_parallel(
            lambda part: column_norms(matrix @ part), parts, matrix.size * _COLUMNS_AT_ONCE // 8
        )
        if self.sparse is not None:
            norms.append(column_norms((self.sparse.T @ matrix.T).T))
        return np.concatenate([np.empty(0), *norms])

    def working(self, penalised: Floats, effects: Floats) -> Floats:
        """Working coefficients, from those of B and from the part of the whole fit that lies along Q."""
        coef = np.zeros((len(self.problem.positions), penalised.shape[1]), order="F")
        coef.T[:, self.places] = penalised.T / self.scale.T
        coef[self.free] = np.linalg.solve(self.triangle, effects - self.overlap @ penalised)
        return coef


def densely(dense: Floats, sparse: "csr_array | None") -> Floats:
    """As one dense matrix."""
    return dense if sparse is None else np.hstack([dense, sparse.toarray()])
