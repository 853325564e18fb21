"""Ridge with fewer rows than columns, through K = BB'. Time and memory follow the rows.

One penalty takes a Cholesky factor of K + λI, and several take the eigenvectors of K. But rounding in K
buries small columns under large ones. Where that could cost digits, the columns go through `graded_svd`
instead: all of them if they are dense, and only the outsized ones if they are sparse.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lsqkit import limits
from lsqkit.errors import SolveError
from lsqkit.linalg.dual_gram import NULL, eigen, projected_gram, row_products
from lsqkit.linalg.extended import ROUNDING, Extended, Floats, Indices, Mask, column_norms
from lsqkit.linalg.parallel import matmul
from lsqkit.linalg.rounded import mirror
from lsqkit.linalg.spectrum import GRADED, Spectrum, graded_svd, polished
from lsqkit.linalg.wide import Wide, densely

# The condition of K + λI up to which K is trusted. Below _SMALL multiplications, the SVD costs little.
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

    @abstractmethod
    def gains(self, ridges: Floats) -> Floats:
        """(r, penalties)"""

    @abstractmethod
    def unit_errors(self, ridges: Floats) -> Floats:
        """(p, penalties): the standard errors over σ."""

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
        return self.wide.transposed_times(matmul(self.left, amounts))

    def project(self, coef: Floats) -> Floats:
        """`left`' B @ coef"""
        return matmul(self.left.T, self.wide.times(coef))


@dataclass(frozen=True, kw_only=True)
class Factored(Dual):
    """For one penalty: `left` is the inverse of a Cholesky factor.

    The standard errors need the `inverse`, which is `left` `left`', and `along_free`, which is KQ.
    """

    inverse: Floats | None
    along_free: Floats

    def gains(self, ridges: Floats) -> Floats:
        return np.ones((self.left.shape[1], len(ridges)))

    def unit_errors(self, ridges: Floats) -> Floats:
        # Column i of B' inverse holds the coefficients of an output that is 1 in row i and 0 in the others.
        wide, inverse = self.wide, self.inverse
        assert inverse is not None
        shift = wide.problem.working_columns.shift[wide.problem.positions]
        free = wide.untangle @ (wide.basis.T - np.einsum("ik,ij->kj", self.along_free, inverse))
        if shift.any():
            moved = shift[wide.places] / wide.scale[:, 0]
            shifted = np.einsum("ij,j->i", wide.dense, moved[: wide.dense.shape[1]])
            free[0] -= shift[wide.free] @ free + np.einsum("i,ij->j", shifted, inverse)
        errors = np.zeros(len(shift))
        errors[wide.places] = wide.column_norms_of(inverse) / wide.scale[:, 0]
        errors[wide.free] = column_norms(np.asarray(free.T, np.float64))
        return np.broadcast_to(errors[:, None], (len(errors), len(ridges)))


@dataclass(frozen=True, kw_only=True)
class Decomposed(Dual):
    """For any penalty: B = U S V', and `left` is U. `right` has V for the `explicit` columns."""

    values: Floats
    explicit: Indices
    right: Floats

    def spectrum(self) -> Spectrum:
        """With the free terms as its first components."""
        wide, free = self.wide, len(self.wide.free)
        effects = np.vstack([wide.basis.T @ wide.outputs, self.left.T @ wide.outputs])
        effects[:free] += wide.triangle[:, :1] * wide.problem.start().hi[:1] if free else 0.0
        return Spectrum(
            values=np.pad(self.values, (free, 0), constant_values=np.inf),
            effects=effects * wide.problem.unit,
            combine=lambda amounts: wide.working(self.combine(amounts[free:]), amounts[:free]),
            floor=np.zeros(effects.shape[1]),
        )

    def gains(self, ridges: Floats) -> Floats:
        total = self.values[:, None] ** 2 + ridges
        return np.divide(1, total, out=np.zeros_like(total), where=total > 0)

    def unit_errors(self, ridges: Floats) -> Floats:
        return self.spectrum().unit_errors(self.wide.problem.working_columns, ridges)

    def combine(self, amounts: Floats) -> Floats:
        coef = super().combine(amounts)
        coef[self.explicit] = self.right @ (amounts * self.values[:, None])
        return coef

    def project(self, coef: Floats) -> Floats:
        if not self.explicit.size:
            return super().project(coef)
        others = coef.copy()
        others[self.explicit] = 0.0
        explicit: Floats = self.values[:, None] * (self.right.T @ coef[self.explicit])
        return explicit + super().project(others)


def dual_at(wide: Wide, ridges: Floats, with_errors: bool = False) -> Dual:
    """The quickest that serves these penalties."""
    ridge, (n, free) = float(ridges.min()), wide.basis.shape
    if ridge < ridges.max() or n == free:
        return decompose(wide, ridge)
    return _factored(wide, ridge, with_errors) or _careful(wide)


def _factored(wide: Wide, ridge: float, with_errors: bool) -> Factored | None:
    """None if the factor cannot be trusted."""
    from scipy.linalg import blas, lapack

    n, free = wide.basis.shape
    gram, largest, along_free = projected_gram(wide.basis, wide.gram, sign=1)
    root = gram.copy("F")
    root.flat[:: n + 1] += ridge
    root, failed = lapack.dpotrf(root, overwrite_a=True)
    if failed:
        return None
    left = lapack.dtrtri(root, overwrite_c=True)[0]
    inverse = lapack.dlauum(left)[0] if with_errors else None
    if free:
        overlap = np.einsum("ik,ij->kj", wide.basis, left)
        left = blas.dgemm(-1.0, wide.basis, overlap, 1.0, left, overwrite_c=True)
    trace = float(blas.ddot(left.ravel("F"), left.ravel("F")))
    condition = (largest + ridge) * trace / max(1.0, ridge * trace)
    if not condition <= _trusted(wide):
        return None

    if inverse is not None:
        if free:
            inverse = blas.dsyrk(-1 / (largest + ridge), wide.basis, 1.0, inverse, overwrite_c=True)
        mirror(inverse)
    # An eigenvalue of 0 would make the inverse's norm 1 / λ.
    norm = _norm_bound(left, trace)
    return Factored(
        wide=wide,
        left=left,
        rank=n if ridge * norm < 0.5 else lapack.dpstrf(gram, NULL * largest, overwrite_a=True)[2],
        least=max((n - free) / trace - ridge, 0.0),
        rate=100 * ROUNDING * min(condition, (largest + ridge) * norm),
        inverse=inverse,
        along_free=along_free,
    )


def _norm_bound(root: Floats, trace: float) -> float:
    """On the norm of root @ root', given its trace. Eight random probes fail about once in ten million."""
    from scipy.linalg.blas import dgemm

    if len(root) < 100:
        return trace
    probes = np.random.default_rng(0).standard_normal((8, len(root))).T
    for _ in range(2):
        probes = dgemm(1 / trace, root, dgemm(1.0, root, probes, trans_a=True))
    return trace * min(3 * float(np.sum(probes**2) / 8) ** 0.25, 1.0)


def decompose(wide: Wide, least_ridge: float) -> Decomposed:
    """Accurate for penalties from `least_ridge` up."""
    squares, vectors, largest = eigen(wide.basis, wide.gram)
    least = squares.min(initial=largest) + least_ridge
    if not (least and largest <= _trusted(wide) * least):
        return _careful(wide)
    rate, right = 100 * ROUNDING * max(largest / least, 1.0), np.empty((0, len(squares)))
    return _decomposed(wide, vectors, np.sqrt(squares), np.arange(0), right, rate=rate)


def _is_small(wide: Wide) -> bool:
    return len(wide.roots) ** 2 * len(wide.places) < _SMALL


def _trusted(wide: Wide) -> float:
    return _TRUSTED_IF_SMALL if _is_small(wide) else _TRUSTED


def _explicit(wide: Wide) -> Mask:
    """The columns that are made dense. K can take the other sparse ones, unless a few rows dwarf the rest."""
    chosen, sparse = np.ones(len(wide.places), bool), wide.sparse
    if sparse is None or _is_small(wide):
        return chosen
    squares = sparse.power(2)
    by_column = squares.sum(axis=0)
    outsized = by_column > 1e4 * np.median(by_column)
    by_row = squares @ ~outsized
    if by_row.max() <= _TRUSTED * by_row[by_row > 0].min(initial=np.inf):
        chosen[wide.dense.shape[1] :] = outsized
    elif 8 * len(by_row) * len(chosen) > limits.HELD_BYTES:
        raise SolveError("The rows differ too much in size or weight for so wide a fit. Rescale the largest.")
    return chosen


def _careful(wide: Wide) -> Decomposed:
    dense_width, sparse, chosen = wide.dense.shape[1], wide.sparse, _explicit(wide)
    whole = densely(wide.dense, None if sparse is None else sparse[:, chosen[dense_width:]])
    free = len(wide.free)
    others = np.linalg.qr(wide.basis, mode="complete").Q[:, free:]
    matrix = others.T @ whole
    if sparse is not None and not chosen.all():
        squares, vectors, _ = eigen(
            wide.basis, row_products(wide.dense[:, :0], sparse[:, ~chosen[dense_width:]])
        )
        matrix = np.hstack([matrix, others.T @ vectors * np.sqrt(squares)])
    # Without the constant columns, there may be fewer columns than rows.
    matrix = np.pad(matrix, ((0, 0), (0, max(len(matrix) - matrix.shape[1], 0))))
    left, values, right = graded_svd(matrix)
    # A singular value within the rounding of the columns that make it is 0.
    values = np.where(values > 64 * ROUNDING * (column_norms(matrix) @ np.abs(right)), values, 0.0)
    left = others @ left
    if chosen.all() and values.size and values[0] > GRADED * values[-1]:
        left = polished(np.hstack([wide.basis, left]), Extended(whole), free).hi[:, free:]
    # Repeated rows give values of 0. Noise in their vectors would swamp the other rows' tiny residuals.
    null = values == 0
    left[np.ix_(column_norms(left[:, null].T) < 1e-11, null)] = 0.0
    return _decomposed(wide, left, values, np.flatnonzero(chosen), right[: chosen.sum()], rate=0.5)


def _decomposed(
    wide: Wide, left: Floats, values: Floats, explicit: Indices, right: Floats, *, rate: float
) -> Decomposed:
    positive = values[values > 0]
    return Decomposed(
        wide=wide,
        left=left,
        rank=len(wide.free) + len(positive),
        least=float(positive.min()) ** 2 if positive.size else 1.0,
        rate=rate,
        values=values,
        explicit=explicit,
        right=right,
    )
