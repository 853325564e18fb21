"""Moments and their factor in float64 alone, from BLAS and LAPACK: a start for refinement."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from lsqkit import _kernel
from lsqkit.linalg.extended import Extended, Floats
from lsqkit.linalg.moments import Moments, NotFinite
from lsqkit.linalg.rows import Rows

# Rows that are copied for each call of BLAS; a multiple of the kernel's padding.
_ROWS_AT_ONCE = 768
_MIRRORED_AT_ONCE = 64


class TooHard(ArithmeticError):
    """The problem needs exact moments."""


def central_shift(rows: Rows) -> Floats:
    """For the dense columns and the outputs of a sample of rows: the mean, or 0 if that is near enough."""
    values = np.column_stack([np.zeros(rows.size), *(part.hi for part in rows.dense), rows.observed.hi])
    with np.errstate(all="ignore"):
        mean = values.mean(axis=0)
        return np.where(np.abs(mean) > values.std(axis=0) / 2, mean, 0.0)


def accumulate_rounded(rows: Rows, shift: Floats, output_products: bool) -> tuple[Moments, Floats]:
    """As `accumulate`, with a `central_shift`. The extent gains a third row: each column's greatest w z²."""
    leading, outputs, blocks = rows.leading, rows.observed.shape[1], rows.blocks()
    if rows.sparse is not None:
        blocks.append((rows.sparse.rounded().toarray(), None))
        shift = np.insert(shift, leading, np.zeros(rows.sparse.width))
    blocks.append((rows.observed.hi, rows.observed.lo))
    weights = None if rows.weights is None else np.ascontiguousarray(rows.weights)

    size = len(shift)
    # An odd stride between columns keeps them from competing for the same lines of the cache.
    gram, packed = np.zeros((size, size)), np.empty((size, _ROWS_AT_ONCE + 8))
    extent = np.repeat([[np.inf], [-np.inf], [0.0]], size, axis=1)
    for first in range(0, rows.size, _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, rows.size)
        _kernel.pack(blocks, rows.size, (first, last), weights, shift, packed, extent)
        _add_products(packed, last - first, gram)
    squares = gram.diagonal().copy()
    if not np.isfinite(squares).all():
        raise NotFinite

    for first in range(0, size, _MIRRORED_AT_ONCE):
        block, last = slice(first, first + _MIRRORED_AT_ONCE), first + _MIRRORED_AT_ONCE
        gram[last:, block] = gram[block, last:].T
        gram[block, block] += np.triu(gram[block, block], 1).T
    wanted = Extended(gram if output_products else gram[:-outputs])
    moments = Moments(wanted, Extended(squares), shift, np.zeros(size, np.int64), outputs, rounded=True)
    return moments, extent[:, 1:leading]


def _add_products(packed: Floats, rows: int, gram: Floats) -> None:
    """The upper triangle of gram += packed[:, :rows] @ packed[:, :rows].T"""
    size, depth, stride = (ctypes.byref(ctypes.c_int(n)) for n in (len(gram), rows, packed.shape[1]))
    one = ctypes.byref(ctypes.c_double(1.0))
    _dsyrk()(b"L", b"T", size, depth, one, packed.ctypes.data, stride, one, gram.ctypes.data, size)


@cache
def _dsyrk() -> Callable[..., None]:
    """SciPy's Python wrapper of this holds the GIL, and NumPy's product cannot add to its output."""
    from scipy.linalg import cython_blas

    capsule, api = cython_blas.__pyx_capi__["dsyrk"], ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", api))(capsule, name(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address)


def rounded_factor(gram: Floats, ridge: Floats | float = 0.0) -> tuple[Floats, Floats]:
    """The upper triangle R with R'R = gram + diag(ridge), and the inverse of R'."""
    from scipy.linalg import lapack

    work = np.array(gram, order="C")
    work.flat[:: len(work) + 1] += ridge
    lower, failed = lapack.dpotrf(work.T, lower=True, clean=True, overwrite_a=True)
    if failed:
        raise TooHard
    return lower.T, lapack.dtrtri(lower, lower=True)[0]
