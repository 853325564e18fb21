"""Gram-Schmidt in extended precision, by repeated Cholesky of the rows' products."""

import numpy as np

from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.moments import design_moments

# Each round takes up to 13 digits off the condition number.
_MOST_ROUNDS = 6
_SETTLED = 1e4


def orthonormalise(rows: Extended, width: int | None = None) -> tuple[Extended, Floats]:
    """Independent rows made orthonormal in order, and each one's distance from those before it.

    The inner product uses the first `width` entries; the others are carried along.
    """
    distances = np.ones(len(rows))
    for _ in range(_MOST_ROUNDS if len(rows) else 0):
        moments = design_moments(rows[:, :width].T)
        cholesky = factorize(moments, keep=np.ones(len(rows), bool))
        rows, distances = (rows.T @ cholesky.whitener.T).T, distances * cholesky.root.hi.diagonal()
        if np.abs(cholesky.whitener.hi * moments.norms[:-1]).max() < _SETTLED:
            break
    return rows, distances
