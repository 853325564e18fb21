"""Gram-Schmidt in extended precision, by repeated Cholesky of the rows' products."""

import numpy as np

from lsqkit.linalg.extended import Extended, Floats
from lsqkit.linalg.factor import factorise
from lsqkit.linalg.moments import design_moments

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
        factor = factorise(moments, keep=np.ones(len(rows), bool))
        rows, distances = (rows.T @ factor.whitener.T).T, distances * factor.root.hi.diagonal()
        if np.abs(factor.whitener.hi * moments.norms[:-1]).max() < _SETTLED:
            break
    return rows, distances
