"""Moments and their factor in float64 alone: a start for refinement."""

import numpy as np

from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.moments import Moments, NotFinite, add_up
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import each_in_parallel

_BAND = 128
_IS_UPPER = np.tri(_BAND, dtype=bool).T.copy()


class TooHard(ArithmeticError):
    """The problem needs exact moments."""


def central_shift(rows: Rows) -> Floats:
    """For the dense columns and the outputs of a sample of rows: the mean, or 0 if that is near enough."""
    values = np.column_stack([np.zeros(rows.size), *(part.hi for part in rows.dense), rows.observed.hi])
    with np.errstate(all="ignore"):
        mean = values[0] + (values - values[0]).mean(axis=0)  # exact for a constant column
        return np.where(np.abs(mean) > values.std(axis=0) / 2, mean, 0.0)


def accumulate_rounded(rows: Rows, shift: Floats, output_products: bool) -> tuple[Moments, Floats]:
    """As `accumulate`, with a `central_shift`. The extent gains a third row: each column's greatest w z²."""
    leading, outputs, sparse = rows.leading, rows.observed.shape[1], rows.sparse
    shift = np.insert(shift, leading, np.zeros(sparse.width if sparse else 0))
    size, weights = len(shift), None if rows.weights is None else np.ascontiguousarray(rows.weights)
    gram, squares = np.zeros((1, size if output_products else size - outputs, size)), np.zeros((1, size))
    extent = np.empty((3, leading + outputs))
    add_up(rows, weights, np.ones(size), shift, gram, squares, extent)
    if not np.isfinite(squares).all():
        raise NotFinite
    moments = Moments(
        Extended(*gram), Extended(*squares), shift, np.zeros(size, np.int64), outputs, rounded=True
    )
    return moments, extent[:, 1:leading]


def rounded_factor(gram: Floats, ridge: Floats | None) -> tuple[Floats, Floats]:
    """The upper triangle R with R'R = gram + diag(ridge), and the inverse of R'.

    A ridge has no use for R, which then has no rows: the inverse takes its memory.
    """
    from scipy.linalg import lapack

    work = _upper(gram)
    if ridge is not None:
        work.flat[:: len(work) + 1] += ridge
    lower, failed = lapack.dpotrf(work.T, lower=True, clean=False, overwrite_a=True)
    if failed:
        raise TooHard
    root = _upper(lower.T) if ridge is None else np.empty((0, len(work)))
    return root, lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]


def _upper(matrix: Floats) -> Floats:
    """As np.triu, several times as fast."""
    upper = np.zeros(matrix.shape)

    def copy(first: int) -> None:
        band, rest = slice(first, first + _BAND), slice(first + _BAND, None)
        size = len(upper[band])
        np.copyto(upper[band, band], matrix[band, band], where=_IS_UPPER[:size, :size])
        upper[band, rest] = matrix[band, rest]

    each_in_parallel(copy, range(0, len(matrix), _BAND), matrix.size // 2)
    return upper


def mirror(matrix: Floats) -> None:
    """Copy the upper triangle to a lower one of zeros, in bands that stay in the cache."""
    for first in range(0, len(matrix), _BAND):
        band = slice(first, first + _BAND)
        matrix[band, :first] = matrix[:first, band].T
        corner = matrix[band, band]
        corner += corner.T
        corner.flat[:: len(corner) + 1] /= 2


def lower_times(lower: Floats, matrix: Floats, transposed: bool = False) -> Floats:
    """lower @ matrix or lower.T @ matrix, by SciPy's BLAS: NumPy's has other threads, which would compete."""
    from scipy.linalg import blas

    if matrix.shape[1] == 1:
        return np.asarray(blas.dtrmv(lower, matrix[:, 0], lower=True, trans=transposed))[:, None]
    return np.asarray(blas.dtrmm(1.0, lower, matrix, lower=True, trans_a=transposed))
