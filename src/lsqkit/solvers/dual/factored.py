"""The dual at one penalty, by a Cholesky factor of K + λI."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lsqkit import _kernel
from lsqkit.numerics.extended import ROUNDING, Floats, column_norms
from lsqkit.numerics.rounded import mirror
from lsqkit.numerics.threads import in_parallel
from lsqkit.solvers.dual.base import Dual, trusted_condition
from lsqkit.solvers.dual.columns import Wide
from lsqkit.solvers.dual.gram import NULL, apart_from, projected_gram
from lsqkit.solvers.dual.refactored import refactored

# A quadratic form that is less than this share of its terms is found another way.
_CANCELLED = 1e-5
# Up to this condition number, a float64 factor is near enough for a second one to mend.
_SOUND = 1e14
_TINY = 1e-280
_COLUMNS_AT_ONCE = 2048


@dataclass(frozen=True, kw_only=True)
class Factored(Dual):
    """For one penalty: `left` is the inverse of a Cholesky factor.

    The standard errors need the `inverse`, which is `left` `left`', and `along_free`, which is KQ.
    """

    inverse: Floats | None
    along_free: Floats

    def solve(self, matrix: Floats, ridges: Floats) -> Floats:
        return super().solve(matrix, ridges) if self.inverse is None else self.inverse @ matrix

    def unit_errors(self, ridges: Floats) -> Floats:
        # Column i of B' inverse holds the coefficients of an output that is 1 in row i and 0 in the others.
        wide, inverse = self.wide, self.inverse
        assert inverse is not None
        shift = wide.problem.working_columns.shift[wide.problem.positions]
        free = wide.inverse_triangle @ (wide.basis.T - np.einsum("ik,ij->kj", self.along_free, inverse))
        if shift.any():
            moved = shift[wide.places] / wide.scale[:, 0]
            shifted = np.einsum("ij,j->i", wide.dense, moved[: wide.dense.shape[1]])
            free[0] -= shift[wide.free] @ free + np.einsum("i,ij->j", shifted, inverse)
        errors = np.zeros(len(shift))
        errors[wide.places] = _column_norms_of(inverse, wide) / wide.scale[:, 0]
        errors[wide.free] = column_norms(np.asarray(free.T, np.float64))
        return np.broadcast_to(errors[:, None], (len(errors), len(ridges)))


def factored(wide: Wide, ridge: float, with_errors: bool) -> Dual | None:
    """None if no factor can be trusted."""
    from scipy.linalg import blas, lapack

    n, free = wide.basis.shape
    gram, largest, along_free = projected_gram(wide.basis, wide.gram, sign=1)
    root = gram.copy("F")
    root.flat[:: n + 1] += ridge
    root, failed = lapack.dpotrf(root, overwrite_a=True)
    if failed:
        return None
    first = lapack.dtrtri(root, overwrite_c=True)[0]
    left = apart_from(wide.basis, first)
    trace = float(blas.ddot(left.ravel("F"), left.ravel("F")))
    condition = (largest + ridge) * trace / max(1.0, ridge * trace)
    if not condition <= (trusted := trusted_condition(wide)):
        can_mend = wide.sparse is None and condition <= min(trusted**2, _SOUND)
        return refactored(wide, ridge, first, largest) if can_mend else None

    inverse = None
    if with_errors:
        inverse = lapack.dlauum(first)[0]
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


def _column_norms_of(matrix: Floats, wide: Wide) -> Floats:
    """Of matrix @ B, for a symmetric matrix. As b'M²b, a dense column's takes half the products."""
    from scipy.linalg import blas

    n, width = wide.dense.shape
    square, forms = blas.dsyrk(1.0, matrix).T, np.empty(width)
    in_parallel(partial(_kernel.quadratic_forms, [(wide.dense.T, None)], square, forms), n * n * width // 8)

    largest = square.diagonal().max()
    with np.errstate(all="ignore"):
        least = np.maximum(_CANCELLED * largest * wide.column_sizes[:width] ** 2, _TINY)
    doubtful = np.flatnonzero(~((least < forms) & (forms < np.inf) & (largest > _TINY)))
    norms = np.sqrt(np.abs(forms))
    for first in range(0, len(doubtful), _COLUMNS_AT_ONCE):
        some = doubtful[first : first + _COLUMNS_AT_ONCE]
        norms[some] = column_norms(blas.dgemm(1.0, matrix, wide.dense[:, some]))
    return norms if wide.sparse is None else np.append(norms, column_norms((wide.sparse.T @ matrix).T))
