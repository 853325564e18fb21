"""K = BB', for dense and sparse columns B, and apart from a `basis` of the free terms."""

from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices
from lsqkit.numerics.moments import design_moments
from lsqkit.numerics.rounded import accumulate_rounded
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.threads import Share, in_parallel, part_of
from lsqkit.solvers.row_problem import RowProblem

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# An eigenvalue this small beside the largest is rounding.
NULL = 16 * ROUNDING
# Up to so many multiplications, BLAS is quicker than the kernel, and wakes no thread.
_SMALL = 4e6


def row_products(dense: Floats, sparse: "csr_array | None") -> Floats:
    """BB' for B = [dense, sparse], with its columns contiguous."""
    n, width = dense.shape
    if n * n * width < _SMALL:
        products = (dense @ dense.T).T
    else:
        # Shares of the products would each read all the columns, which tells if they are short.
        work = n * n * width // 64 if width > 8 * n else 0
        products = reduce(add, in_parallel(partial(_share_of, dense), work))
    if sparse is not None:
        products += _summed(Rows(sparse.shape[1], (), Sparse.of(sparse.T.tocsr())))
    return np.asfortranarray(products)


def _share_of(dense: Floats, share: Share) -> Floats:
    columns = dense[:, part_of(dense.shape[1], share)].T
    return _summed(Rows(len(columns), (Extended(columns),)))


def _summed(columns: Rows) -> Floats:
    """Here each of the design's columns is a row."""
    columns = replace(columns, outputs=Extended(np.zeros((columns.size, 1))))
    moments = accumulate_rounded(columns, np.zeros(columns.leading + 1), output_products=False)[0]
    return moments.gram.hi[1:, 1:-1].T


class ExactProducts(NamedTuple):
    """The `penalised` columns over their `scale`, the `gram` of their rows, and the `free` columns.

    All are in extended precision, and without weights. A scale of None is 1.
    """

    penalised: Extended
    scale: Extended | None
    gram: Extended
    free: Extended

    @staticmethod
    def of(problem: RowProblem, places: Indices, free: Indices) -> "ExactProducts | None":
        """For dense rows. None if their products would need scaling."""
        penalty, n = problem.penalty[places], problem.rows.size
        scale = None if (penalty.hi == 1).all() and not penalty.low.any() else penalty.sqrt()
        columns = problem.exact_columns(places)
        columns = columns if scale is None else columns / scale
        if not places.size or (moments := design_moments(columns.T)).exponent.any():
            return None
        return ExactProducts(columns, scale, moments.gram[:n, :n], problem.exact_columns(free))


class Projected(NamedTuple):
    """The upper triangle of K with the free terms projected out, and a bound on its `largest` eigenvalue.

    `along_free` is K @ basis before that.
    """

    gram: Floats
    largest: float
    along_free: Floats


def projected_gram(basis: Floats, gram: Floats, sign: int) -> Projected:
    """The free terms' own eigenvalues are the bound times `sign`, and so are never mistaken for others.

    `gram` is overwritten.
    """
    from scipy.linalg import blas

    largest = float(blas.dnrm2(gram.ravel("F"))) or 1.0
    if not basis.size:
        return Projected(gram, largest, basis)
    along_free = blas.dgemm(1.0, gram, basis)
    moved = along_free - basis @ (basis.T @ along_free + sign * largest * np.eye(basis.shape[1])) / 2
    return Projected(blas.dsyr2k(-1.0, basis, moved, 1.0, gram, overwrite_c=True), largest, along_free)


def apart_from(basis: Floats, matrix: Floats) -> Floats:
    """The matrix less its projection on the basis. It is not copied if the basis is empty."""
    from scipy.linalg.blas import dgemm

    if not basis.size:
        return matrix
    return np.asarray(dgemm(-1.0, basis, np.einsum("ik,ij->kj", basis, matrix), 1.0, matrix))


def eigen(basis: Floats, gram: Floats) -> tuple[Floats, Floats, float]:
    """The eigenvalues and vectors of the `projected_gram` but for the free terms', and its bound."""
    from scipy.linalg import eigh

    (gram, largest, _), free = projected_gram(basis, gram, sign=-1), basis.shape[1]
    squares, vectors = eigh(gram, lower=False, overwrite_a=True, check_finite=False, driver="evd")
    return np.where(squares > NULL * largest, squares, 0.0)[free:], vectors[:, free:], largest
