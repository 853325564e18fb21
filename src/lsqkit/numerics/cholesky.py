"""Cholesky of the moments in extended precision, the rule that decides the rank, and Gram-Schmidt by it.

Eliminating [Z'WZ | Z'Wy | I] in the columns' own order gives R, Q'Wy and the inverse of R' together.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lsqkit import _kernel
from lsqkit.numerics.extended import Extended, Floats, Mask
from lsqkit.numerics.moments import Moments, design_moments
from lsqkit.numerics.threads import in_parallel

# About the square root of the sums' error: no smaller distance between columns shows in their products.
RESOLUTION = 2.0**-44
# Rows of the factor that are reduced together on all cores, then finished on one.
_ROWS_AT_ONCE = 64
# Each round of `orthonormalise` takes up to 13 digits off the condition number.
_MOST_ROUNDS = 6
# A round that starts under this condition number leaves the rows orthonormal.
_SETTLED = 1e4


@dataclass(frozen=True)
class Cholesky:
    """Z = Q R for p columns of rank r, with Q'WQ = I. Q is never formed.

    root       (r, p)      R, with aliased columns in place; it has no rows for a ridge in float64
    whitener   (r, p)      Q = Z @ whitener.T; the inverse of R' on the kept columns, 0 on the others
    null       (p − r, p)  for each aliased column, the combination with it that vanishes
    effects    (r, m)      Q'Wy
    tolerance  (p,)        how far from the earlier columns each had to be in order to be kept
    """

    kept: Mask
    root: Extended
    whitener: Extended
    null: Extended
    effects: Extended
    tolerance: Floats

    @property
    def rank(self) -> int:
        return len(self.whitener)


def factorize(moments: Moments, data_error: Floats | None = None, keep: Mask | None = None) -> Cholesky:
    """Factor the design columns in order, so that of dependent columns the later is dropped.

    With c the coefficients of column j on the kept columns before it (c_j = 1), j is aliased when its
    distance from them is at most ‖c · data_error‖ + 2⁻⁴⁴ ‖c · norms‖. `keep` overrules that.
    """
    p, size = moments.width, len(moments.shift)
    identity_at = _padded(size)
    # The odd length keeps the rows from competing for the same lines of the cache.
    work = np.zeros((2, p, identity_at + _padded(p) + 8))
    work[0, :, :size], work[1, :, :size] = moments.gram.hi[:p], moments.gram.low[:p]
    work[0].flat[identity_at :: work.shape[2] + 1] = 1.0

    exponent = moments.exponent
    sum_error = RESOLUTION * np.sqrt(np.abs(moments.squares.hi[:p]))
    data_error = np.zeros(p) if data_error is None else np.ldexp(data_error, -exponent[:p])
    keep = np.zeros(p, bool) if keep is None else keep
    tolerance = np.empty(p)
    for first in range(0, p, _ROWS_AT_ONCE):
        last = min(p, first + _ROWS_AT_ONCE)
        if first:
            reduce = partial(_kernel.reduce, work, identity_at, first, last)
            in_parallel(reduce, first * (last - first) * (size - first // 2))
        _kernel.eliminate(work, identity_at, first, last, data_error, sum_error, keep, tolerance)

    kept = work[0].diagonal() > 0
    done = Extended(work[0], work[1])
    upper, lower = (done, done[:0]) if np.count_nonzero(kept) == p else (done[kept], done[~kept])
    inverse = slice(identity_at, identity_at + p)
    root, effects = upper[:, :p], upper[:, p:size]
    whitener, null = upper[:, inverse], lower[:, inverse]
    if np.count_nonzero(exponent):
        design = exponent[:p]
        root, effects, whitener = root.ldexp(design), effects.ldexp(exponent[p:]), whitener.ldexp(-design)
        null, tolerance = null.ldexp(design[~kept, None] - design), np.ldexp(tolerance, design)
    return Cholesky(kept, root, whitener, null, effects, tolerance)


def _padded(count: int) -> int:
    return -(-count // _kernel.PADDING) * _kernel.PADDING


def orthonormalise(rows: Extended, width: int | None = None) -> tuple[Extended, Floats]:
    """Independent rows made orthonormal in order, and each one's distance from those before it.

    This is CholeskyQR, repeated until the rows are orthonormal (Yamamoto and others, 2015).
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
