"""Three float64 factorizations of a ridge's dual matrix, from the quickest to the most careful.

Let F = QR be the weighted free columns, and B the weighted penalised ones, each over the root of its
penalty. By Frisch-Waugh-Lovell the free terms can be projected out, which leaves the n × n matrix

    K + λI,  with K = (I − QQ') BB' (I − QQ').

Forming K rounds it by about u‖BB'‖, so a solution from its Cholesky factor or its eigenvectors has the
relative error uκ, where κ = (‖BB'‖ + λ) ‖(K + λI)⁻¹‖. The `rate` allows 100 times that, for the constants
that first-order bounds leave out. Past `_TRUSTED`, the columns of B are used again:

- CholeskyQR2 (Yamamoto, Nakatsukasa, Yanagisawa and Fukaya, 2015) whitens them by the first factor, and
  factors their products. The error falls to u√κ, if uκ is well under 1. For many penalties, the first factor
  comes from the eigenvectors, and the SVD of the two factors' product is that of B.
- An SVD of B that is accurate for each column's own size (`graded_svd`) needs no such condition.

These two claim only a rate of ½, and so leave `refine` to show that they converge.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from lsqkit import limits
from lsqkit.errors import SolveError
from lsqkit.numerics.design_matrix import ColumnBlock, DesignMatrix
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask, column_norms
from lsqkit.numerics.threads import cross_products, matmul
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.ridge import constant_terms
from lsqkit.solvers.spectrum import DOUBTFUL, GRADED, are_alike, graded_svd, polished

# Up to this κ, standard errors keep 10 digits. Sparse columns too many to write out may leave only 8.
_TRUSTED, _TRUSTED_IF_SPARSE = 1e6, 1e8
# Up to this κ, a first factor is near enough for a second one to mend.
_MENDABLE = 1e14
# An eigenvalue this small beside the largest is rounding.
_NULL = 16 * ROUNDING
# A sparse column whose squares are this many times the median's is kept out of K.
_OUTSIZED = 1e4
# The rate of a factorization that leaves `refine` to show that it converges.
_SLOW_RATE = 0.5


@dataclass(frozen=True)
class DualProblem:
    """`columns` is B, for the `penalised` terms over their `scale`. Constant terms are left out.

    The weighted columns of the `free` terms are `basis` @ `triangle`, which are Q and R.
    """

    matrix: DesignMatrix
    penalised: Indices
    scale: Floats
    columns: ColumnBlock
    free: Indices
    basis: Floats
    triangle: Floats

    @staticmethod
    def of(matrix: DesignMatrix, penalty: Penalty) -> "DualProblem":
        scale, roots = np.sqrt(penalty.ridge.hi), np.sqrt(matrix.weights)
        penalised = matrix.sorted(np.flatnonzero((scale > 0) & ~constant_terms(matrix)))
        free = matrix.sorted(np.flatnonzero(scale == 0))
        basis, triangle = np.linalg.qr((matrix.columns(free).densely() * roots).T)
        columns = matrix.columns(penalised).scaled(scale[penalised], roots)
        return DualProblem(matrix, penalised, scale[penalised, None], columns, free, basis, triangle)

    @cached_property
    def inverse_triangle(self) -> Floats:
        return np.asarray(np.linalg.inv(self.triangle), np.float64)

    @cached_property
    def roots(self) -> Floats:
        """(n, 1): W^½"""
        return np.sqrt(self.matrix.weights)[:, None]

    @cached_property
    def overlap(self) -> Floats:
        """Q'B"""
        return self.columns.transposed_times(self.basis).T

    @cached_property
    def column_norms(self) -> Floats:
        """The norms of the columns of B."""
        means, norms = self.matrix.means_and_norms
        whole: Floats = np.hypot(norms, means * self.matrix.weights.sum() ** 0.5)
        return whole[self.penalised] / self.scale[:, 0]

    @property
    def can_be_dense(self) -> bool:
        sparse = self.columns.sparse
        return sparse is None or 8 * math.prod(sparse.shape) <= limits.HELD_BYTES

    @property
    def trusted_condition(self) -> float:
        return _TRUSTED if self.can_be_dense else _TRUSTED_IF_SPARSE

    def free_coefficients(self, slopes: Floats, effects: Floats) -> Floats:
        """Given the coefficients of B, and the part of the whole fit that lies along Q."""
        return np.asarray(self.inverse_triangle @ (effects - self.overlap @ slopes))

    def working(self, slopes: Floats, effects: Floats) -> Floats:
        """All the working coefficients, from the arguments of `free_coefficients`."""
        coef = np.zeros((len(self.matrix.layout.positions), slopes.shape[1]), order="F")
        coef.T[:, self.penalised] = slopes.T / self.scale.T
        coef[self.free] = self.free_coefficients(slopes, effects)
        return coef


@dataclass(frozen=True)
class DualFactor:
    """(K + λI)⁻¹ = L diag(gains) L' on the complement of Q, where L is `left`.

    In this base class, L is the inverse of a Cholesky factor, and serves one penalty.

    `rate` bounds the relative error of a solution, and `least` is near the least positive eigenvalue of K.
    """

    name: ClassVar[str] = "dual Cholesky"

    problem: DualProblem
    left: Floats
    rate: float
    least: float
    rank: int

    def gains(self, ridges: Floats) -> Floats:
        """(r, penalties)"""
        return np.ones((self.left.shape[1], len(ridges)))

    def shares(self, ridges: Floats) -> Floats:
        """(r, penalties): I − H = L diag(shares) L', for the hat matrix H."""
        gains = self.gains(ridges)
        return np.where(gains > 0, gains * ridges, 1.0)

    def combine(self, amounts: Floats) -> Floats:
        """B'L @ amounts"""
        return self.problem.columns.transposed_times(matmul(self.left, amounts))

    def project(self, slopes: Floats) -> Floats:
        """L'B @ slopes"""
        return matmul(self.left.T, self.problem.columns.times(slopes))

    def doubtful(self, ridges: Floats, unit_errors: Floats) -> Mask:
        """The penalties at which rounding may have spoilt these standard errors over σ."""
        return np.zeros(len(ridges), bool)

    def _spoilt(self, columns: Indices, kept: Floats, ridges: Floats, unit_errors: Floats) -> Mask:
        """`doubtful` for some columns b of B, where `kept` is b'(K + λI)⁻¹b.

        Rounding moves b by u‖b‖, and so moves (K + λI)⁻¹b by up to u‖b‖ (1 − kept) / (least + λ).
        """
        problem = self.problem
        moved = ROUNDING * problem.column_norms[columns, None] * (np.abs(1 - kept) + ROUNDING)
        allowed = DOUBTFUL * unit_errors[problem.penalised[columns]] * problem.scale[columns]
        return ~np.asarray((moved / (self.least + ridges) <= allowed).all(axis=0))


@dataclass(frozen=True)
class DualCholeskyQR2(DualFactor):
    """B'L is `whitened` @ `second`, the inverse of the second factor."""

    name = "dual CholeskyQR2"

    whitened: Floats
    second: Floats

    def combine(self, amounts: Floats) -> Floats:
        return matmul(self.whitened, matmul(self.second, amounts))

    def project(self, slopes: Floats) -> Floats:
        return matmul(self.second.T, matmul(self.whitened.T, slopes))

    def doubtful(self, ridges: Floats, unit_errors: Floats) -> Mask:
        kept = column_norms(matmul(self.whitened, self.second).T)[:, None] ** 2
        return self._spoilt(np.arange(len(kept)), kept, ridges, unit_errors)


@dataclass(frozen=True)
class DualSVD(DualFactor):
    """For any penalty: (I − QQ')B = U S V', and L is U. `right` has the rows of V for the `explicit` columns.

    The other columns entered only through their products.
    """

    name = "dual SVD"

    values: Floats
    explicit: Indices
    right: Floats

    @staticmethod
    def of(
        problem: DualProblem, left: Floats, rate: float, values: Floats, explicit: Indices, right: Floats
    ) -> "DualSVD":
        positive = values[values > 0]
        least = float(positive.min()) ** 2 if positive.size else 1.0
        return DualSVD(problem, left, rate, least, len(problem.free) + len(positive), values, explicit, right)

    def gains(self, ridges: Floats) -> Floats:
        total = self.values[:, None] ** 2 + ridges
        return np.divide(1, total, out=np.zeros_like(total), where=total > 0)

    def combine(self, amounts: Floats) -> Floats:
        slopes = super().combine(amounts)
        slopes[self.explicit] = self.right @ (amounts * self.values[:, None])
        return slopes

    def project(self, slopes: Floats) -> Floats:
        if not self.explicit.size:
            return super().project(slopes)
        others = slopes.copy()
        others[self.explicit] = 0.0
        explicit: Floats = self.values[:, None] * (self.right.T @ slopes[self.explicit])
        return explicit + super().project(others)

    def doubtful(self, ridges: Floats, unit_errors: Floats) -> Mask:
        kept, squares = self.right**2 @ (1 - self.shares(ridges)), self.values**2
        squared = np.sum(np.delete(self.problem.column_norms, self.explicit) ** 2)
        rounding = ROUNDING * min(squared, squares.max(initial=0.0))
        buried: Mask = rounding > DOUBTFUL * (squares.min(initial=np.inf) + ridges)
        return buried | self._spoilt(self.explicit, kept, ridges, unit_errors)


def factored(problem: DualProblem, ridge: float) -> DualFactor:
    """The quickest factorization that is accurate enough at one penalty."""
    from scipy.linalg import lapack

    n, free = problem.basis.shape
    gram, largest = _projected(problem.columns.row_products(), problem.basis, sign=1)
    root = gram.copy("F")
    root.flat[:: n + 1] += ridge
    root, failed = lapack.dpotrf(root, overwrite_a=True)
    if failed or n == free:
        return _by_svd(problem)
    first = lapack.dtrtri(root, overwrite_c=True)[0]
    left = _apart_from(problem.basis, first)
    trace = float(np.einsum("ij,ij->", left, left))
    norm, bound = _norm_of_inverse(left, trace)
    condition = (largest + ridge) * norm
    if not condition <= problem.trusted_condition:
        can_mend = problem.can_be_dense and condition <= _MENDABLE
        return (can_mend and _factored_again(problem, ridge, first, largest)) or _by_svd(problem)
    # An eigenvalue of 0 would make the inverse's norm 1 / λ.
    rank = n if ridge * bound < 0.5 else lapack.dpstrf(gram, _NULL * largest, overwrite_a=True)[2]
    rate, least = 100 * ROUNDING * (largest + ridge) * bound, max((n - free) / trace - ridge, 0.0)
    return DualFactor(problem, left, rate, least, rank)


def _factored_again(problem: DualProblem, ridge: float, first: Floats, largest: float) -> DualFactor | None:
    """`first` is the inverse of the first factor. None if the second factorization fails."""
    from scipy.linalg import blas, lapack

    (n, free), basis = problem.basis.shape, problem.basis
    columns = _apart_from(basis, problem.columns.densely().T).T
    whitened = blas.dtrmm(1.0, first, columns, side=True)
    products = blas.dsyrk(1.0, whitened, trans=True)
    added = np.vstack([ridge**0.5 * first, largest**0.5 * (basis.T @ first)])
    root, failed = lapack.dpotrf(blas.dsyrk(1.0, added.T, 1.0, products), overwrite_a=True)
    if failed:
        return None
    second = lapack.dtrtri(root, overwrite_c=True)[0]
    left = _apart_from(basis, blas.dtrmm(1.0, second, first, side=True))
    least = max((n - free) / float(np.sum(left**2)) - ridge, 0.0)
    rank = min(free + lapack.dpstrf(products, _NULL * n**0.5, overwrite_a=True)[2], n)
    return DualCholeskyQR2(problem, left, _SLOW_RATE, least, rank, whitened, second)


def decomposed(problem: DualProblem, least_ridge: float) -> DualSVD:
    """An SVD that is accurate enough at every penalty from `least_ridge` up."""
    squares, vectors, largest = _eigen(problem.columns, problem.basis)
    least = squares.min(initial=largest) + least_ridge
    if not (least and largest <= problem.trusted_condition * least):
        can_mend = problem.can_be_dense and largest <= _TRUSTED**2 * squares.min(initial=largest)
        return (can_mend and _decomposed_again(problem, np.sqrt(squares), vectors)) or _by_svd(problem)
    rate = 100 * ROUNDING * max(largest / least, 1.0)
    return DualSVD.of(problem, vectors, rate, np.sqrt(squares), np.arange(0), np.empty((0, len(squares))))


def _decomposed_again(problem: DualProblem, values: Floats, vectors: Floats) -> DualSVD | None:
    """CholeskyQR2 with the eigenvectors of K as its first step, and then an SVD of the small factor."""
    if _has_tiny_entries(vectors, values):
        return None
    whitened = problem.columns.transposed_times(vectors / values)
    root = np.linalg.cholesky(cross_products(whitened))
    turn, values, small_right = np.linalg.svd(values[:, None] * root)
    right = matmul(whitened, np.linalg.solve(root.T, small_right.T))
    return DualSVD.of(problem, vectors @ turn, _SLOW_RATE, values, np.arange(len(right)), right)


def _has_tiny_entries(left: Floats, values: Floats) -> bool:
    """Whether some row has so little part in the least components that its 1 − h needs `polished` vectors."""
    shares = np.divide(values.min(initial=np.inf), values, out=np.ones_like(values), where=values > 0) ** 2
    return bool((left**2 @ shares).min(initial=1.0) < GRADED**-2)


def _by_svd(problem: DualProblem) -> DualSVD:
    """Sparse columns that are not `_explicit` enter through a square root of their products."""
    (dense, sparse), basis, explicit = problem.columns, problem.basis, _explicit(problem)
    chosen, free = explicit[len(dense) :], len(problem.free)
    columns = ColumnBlock(dense, sparse[chosen] if chosen.any() else None).densely().T
    complement = np.linalg.qr(basis, mode="complete").Q[:, free:]
    matrix = complement.T @ columns
    if not explicit.all():
        squares, vectors, _ = _eigen(ColumnBlock(dense[:0], sparse[~chosen]), basis)
        matrix = np.hstack([matrix, complement.T @ vectors * np.sqrt(squares)])
    # Without the constant columns, there may be fewer columns than rows.
    matrix = np.pad(matrix, ((0, 0), (0, max(len(matrix) - matrix.shape[1], 0))))
    left, values, right = graded_svd(matrix)
    # A singular value within the rounding of the columns that make it is 0.
    norms = column_norms(matrix)
    sizes = values.max(initial=0.0) if are_alike(norms) else norms @ np.abs(right)
    values = np.where(values > 64 * ROUNDING * sizes, values, 0.0)
    left = complement @ left
    if explicit.all() and values.size and _has_tiny_entries(left, values):
        left = polished(np.hstack([basis, left]), Extended(columns), free).hi[:, free:]
    # Repeated rows give values of 0. Noise in their vectors would swamp the other rows' tiny residuals.
    null = values == 0
    left[np.ix_(column_norms(left[:, null].T) < 1e-11, null)] = 0.0
    return DualSVD.of(problem, left, _SLOW_RATE, values, np.flatnonzero(explicit), right[: explicit.sum()])


def _explicit(problem: DualProblem) -> Mask:
    """The columns that the SVD takes as they are: all, or else the dense and the outsized ones."""
    explicit, (dense, sparse) = np.ones(len(problem.penalised), bool), problem.columns
    if problem.can_be_dense:
        return explicit
    squares = sparse.power(2)
    by_column = squares.sum(axis=1)
    explicit[len(dense) :] = outsized = by_column > _OUTSIZED * np.median(by_column)
    by_row = ~outsized @ squares
    if by_row.max() > _TRUSTED_IF_SPARSE * by_row[by_row > 0].min(initial=np.inf):
        raise SolveError("The rows differ too much in size or weight for so wide a fit. Rescale the largest.")
    return explicit


def _projected(gram: Floats, basis: Floats, sign: int) -> tuple[Floats, float]:
    """The upper triangle of K + sign ‖BB'‖ QQ' in place of BB', and that norm, which bounds ‖K‖.

    The second part keeps the free terms' directions from being mistaken for K's own null space.
    """
    from scipy.linalg import blas

    largest = float(blas.dnrm2(gram.ravel("F"))) or 1.0
    if not basis.size:
        return gram, largest
    along = blas.dgemm(1.0, gram, basis)
    half = along - basis @ (basis.T @ along + sign * largest * np.eye(basis.shape[1])) / 2
    return blas.dsyr2k(-1.0, basis, half, 1.0, gram, overwrite_c=True), largest


def _eigen(columns: ColumnBlock, basis: Floats) -> tuple[Floats, Floats, float]:
    """The eigenvalues and eigenvectors of K on the complement of Q, and a bound on its norm."""
    (gram, largest), free = _projected(columns.row_products(), basis, sign=-1), basis.shape[1]
    squares, vectors = np.linalg.eigh(gram, "U")
    return np.where(squares > _NULL * largest, squares, 0.0)[free:], vectors[:, free:], largest


def _apart_from(basis: Floats, matrix: Floats) -> Floats:
    """(I − QQ') @ matrix"""
    from scipy.linalg.blas import dgemm

    if not basis.size:
        return matrix
    return np.asarray(dgemm(-1.0, basis, np.einsum("ik,ij->kj", basis, matrix), 1.0, matrix))


def _norm_of_inverse(root: Floats, trace: float) -> tuple[float, float]:
    """An estimate of the norm of M = root @ root', by the power method, and a bound on it, given its trace.

    For a normal vector g, the mean of ‖M²g‖² is at least ‖M‖⁴. Eight probes fall short of 1/81 of that about
    once in four million times (Dixon, 1983).
    """
    from scipy.linalg.blas import dgemm

    probes, squares = np.random.default_rng(0).standard_normal((8, len(root))).T, []
    for _ in range(2):
        probes = dgemm(1 / trace, root, dgemm(1.0, root, probes, trans_a=True))
        squares.append(float(np.sum(probes**2)))
    return trace * (squares[1] / squares[0]) ** 0.5, trace * min(3 * (squares[1] / 8) ** 0.25, 1.0)
