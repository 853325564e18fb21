"""The dual at one penalty, where rounding in K has left its factor too few digits.

The columns are whitened by that factor, and factored again. The error then follows the root of the condition
number, as an SVD's does, but several times sooner.
"""

from dataclasses import dataclass

import numpy as np

from lsqkit.numerics.extended import Extended, Floats, Mask, column_norms
from lsqkit.solvers.dual.base import Dual
from lsqkit.solvers.dual.columns import Wide
from lsqkit.solvers.dual.gram import NULL, apart_from


@dataclass(frozen=True, kw_only=True)
class Refactored(Dual):
    """B' `left` is `whitened` @ `second`, the inverse of the second factor."""

    whitened: Floats
    second: Floats

    def combine(self, amounts: Floats) -> Floats:
        return np.asarray(np.matmul(self.whitened, np.matmul(self.second, amounts)))

    def project(self, coef: Floats) -> Floats:
        return np.asarray(np.matmul(self.second.T, np.matmul(self.whitened.T, coef)))

    def unit_errors(self, ridges: Floats) -> Floats:
        wide = self.wide
        working = Extended(wide.working(self.combine(self.left.T), wide.basis.T))
        errors = column_norms(wide.problem.working_columns.to_user(working).hi.T)
        return errors[:, None].repeat(len(ridges), axis=1)

    def doubtful(self, ridges: Floats, unit_errors: Floats) -> Mask:
        kept = column_norms(np.matmul(self.whitened, self.second).T)[:, None] ** 2
        return self.spoilt(np.arange(len(kept)), kept, ridges, unit_errors)


def refactored(wide: Wide, ridge: float, first: Floats, largest: float) -> Refactored | None:
    """For dense columns. `first` is the inverse of a factor of the `projected_gram` plus the ridge."""
    from scipy.linalg import blas, lapack

    (n, free), basis = wide.basis.shape, wide.basis
    columns = np.array(wide.dense.T, order="F")
    if free:
        columns = blas.dgemm(-1.0, wide.overlap.T, basis.T, 1.0, columns, overwrite_c=True)
    whitened = blas.dtrmm(1.0, first, columns, side=True, overwrite_b=True)
    products = blas.dsyrk(1.0, whitened, trans=True)
    others = np.vstack([ridge**0.5 * first, largest**0.5 * np.einsum("ik,ij->kj", basis, first)])
    root, failed = lapack.dpotrf(blas.dsyrk(1.0, others.T, 1.0, products), overwrite_a=True)
    if failed:
        return None
    second = lapack.dtrtri(root, overwrite_c=True)[0]
    left = apart_from(basis, blas.dtrmm(1.0, second, first, side=True))
    return Refactored(
        wide=wide,
        left=left,
        rank=min(free + lapack.dpstrf(products, NULL * n**0.5, overwrite_a=True)[2], n),
        least=max((n - free) / float(np.sum(left**2)) - ridge, 0.0),
        rate=0.5,
        whitened=whitened,
        second=second,
    )
