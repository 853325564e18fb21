"""The columns of a ridge problem with fewer rows than columns, weighted and scaled, in float64."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.solvers.dual.gram import ExactProducts, row_products
from lsqkit.solvers.row_problem import RowProblem

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Exact products pay from so many outputs on, if there is one for every so many rows.
_FEWEST_OUTPUTS, _ROWS_PER_OUTPUT = 4, 24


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
    def inverse_triangle(self) -> Floats:
        """R⁻¹"""
        return np.asarray(np.linalg.inv(self.triangle), np.float64)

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
        """Q'B, which for an intercept alone follows from the means."""
        if self.problem.centred and len(self.free) == 1:
            return np.asarray(self.triangle * (self.problem.means_and_norms[0][self.places] / self.scale.T))
        return self.transposed_times(self.basis).T

    @cached_property
    def column_sizes(self) -> Floats:
        """The norms of B's columns."""
        means, norms = self.problem.means_and_norms
        sizes: Floats = np.hypot(norms, means * self.problem.weights.sum() ** 0.5)
        return sizes[self.places] / self.scale[:, 0]

    @cached_property
    def exact(self) -> "ExactProducts | None":
        """Where the outputs are so many that these are quicker to refine against than the rows are."""
        rows, outputs = self.problem.rows, len(self.problem.unit)
        if rows.sparse is not None or outputs < max(_FEWEST_OUTPUTS, rows.size / _ROWS_PER_OUTPUT):
            return None
        return ExactProducts.of(self.problem, self.places, self.free)

    @property
    def gram(self) -> Floats:
        """K = BB', as a new matrix whose columns are contiguous."""
        if self.exact is None:
            return row_products(self.dense, self.sparse)
        return np.asfortranarray((self.exact.gram.hi * self.roots * self.roots.T).T)

    def with_outputs(self, outputs: Extended) -> "Wide":
        """For others, of a moderate size."""
        rows = replace(self.problem.rows, outputs=outputs)
        return replace(self, problem=replace(self.problem, rows=rows, unit=np.ones(outputs.shape[1])))

    def times(self, matrix: Floats) -> Floats:
        """B @ matrix"""
        width = self.dense.shape[1]
        product = np.matmul(self.dense, matrix[:width])
        return product if self.sparse is None else np.asarray(product + self.sparse @ matrix[width:])

    def transposed_times(self, matrix: Floats) -> Floats:
        """B' @ matrix"""
        product = np.matmul(self.dense.T, matrix)
        return product if self.sparse is None else np.vstack([product, self.sparse.T @ matrix])

    def working(self, penalised: Floats, effects: Floats) -> Floats:
        """Working coefficients, from those of B and from the part of the whole fit that lies along Q."""
        coef = np.zeros((len(self.problem.positions), penalised.shape[1]), order="F")
        coef.T[:, self.places] = penalised.T / self.scale.T
        coef[self.free] = self.inverse_triangle @ (effects - self.overlap @ penalised)
        return coef


def densely(dense: Floats, sparse: "csr_array | None") -> Floats:
    """As one dense matrix."""
    return dense if sparse is None else np.hstack([dense, sparse.toarray()])
