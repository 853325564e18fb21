"""K = BB' in float64, for dense and sparse columns B, and apart from a `basis` of the free terms."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.linalg.extended import ROUNDING, Extended, Floats
from lsqkit.linalg.rounded import accumulate_rounded
from lsqkit.linalg.rows import Rows, Sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# An eigenvalue this small beside the largest is rounding.
NULL = 16 * ROUNDING


def projected_gram(
    basis: Floats, dense: Floats, sparse: "csr_array | None", sign: int
) -> tuple[Floats, float]:
    """The upper triangle of K with the free terms projected out, and a bound on its largest eigenvalue.

    The free terms' own eigenvalues are that bound times `sign`, and so are never mistaken for others.
    """
    from scipy.linalg import blas

    gram = _products(Rows(dense.shape[1], (Extended(dense.T),)), len(dense))
    if sparse is not None:
        gram += _products(Rows(sparse.shape[1], (), Sparse.of(sparse.T.tocsr())), len(dense))
    largest = float(blas.dnrm2(gram.ravel("F"))) or 1.0
    if basis.size:
        moved = blas.dgemm(1.0, gram, basis)
        moved -= basis @ (basis.T @ moved + sign * largest * np.eye(basis.shape[1])) / 2
        gram = blas.dsyr2k(-1.0, basis, moved, 1.0, gram, overwrite_c=True)
    return gram, largest


def _products(columns: Rows, n: int) -> Floats:
    """Of the n rows with each other. Here each of the design's columns is a row."""
    if not columns.size:
        return np.zeros((n, n), order="F")
    columns = replace(columns, outputs=Extended(np.zeros((columns.size, 1))))
    moments = accumulate_rounded(columns, np.zeros(columns.leading + 1), output_products=False)[0]
    return np.asfortranarray(moments.gram.hi[1:, 1:-1].T)


def eigen(basis: Floats, dense: Floats, sparse: "csr_array | None") -> tuple[Floats, Floats, float]:
    """The eigenvalues and vectors of the `projected_gram` but for the free terms', and its bound."""
    from scipy.linalg import eigh

    (gram, largest), free = projected_gram(basis, dense, sparse, sign=-1), basis.shape[1]
    squares, vectors = eigh(gram, lower=False, overwrite_a=True, check_finite=False, driver="evd")
    return np.where(squares > NULL * largest, squares, 0.0)[free:], vectors[:, free:], largest
