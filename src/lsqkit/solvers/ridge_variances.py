"""The sampling variance of a ridge's coefficients, from its moments G = Z'WZ.

With A = G + P² for the diagonal penalty P², the covariance over σ² is A⁻¹GA⁻¹ (Hoerl and Kennard, 1970). For
the column a of A⁻¹ that gives one coefficient, the variance has three equal forms:

    a'Aa − ‖Pa‖²  =  a'Ga  =  ‖W^½ Z a‖²

Each costs more than the one before it, and is used only where that one cancels. The first cancels if the
penalty dwarfs the column, and the second if large columns depend on each other. The third reads the rows.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended, Floats, Indices, column_norms
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import SUM_ERROR, Moments
from lsqkit.numerics.working_columns import Projection
from lsqkit.solvers.problem import Problem

# The weighted sums of squares of some combinations of the columns, over all the rows.
SquaresAt: TypeAlias = Callable[[Projection], Floats]

# The first form has cancelled if it leaves less than this share of a'Aa.
_CANCELLED = 1e-2
# The second has cancelled if it is less than this many times the rounding of the sums.
_RESOLVED = 1e9


def shrinkage_and_errors(
    problem: Problem, factorization: Factorization, squares_at: SquaresAt
) -> tuple[float, Floats]:
    """p less the trace of the hat matrix, which is tr A⁻¹P², and in a column the standard errors over σ."""
    from scipy.linalg import blas, lapack

    if problem.ridge_roots is None:
        return problem.moments.width - factorization.cholesky.rank, factorization.unit_errors[:, None]
    # A is scaled to a diagonal of 1, so that no square leaves the range of float64.
    norms, columns = factorization.norms, problem.working_columns
    penalty = (problem.ridge_roots.hi / norms) ** 2
    whitener = np.multiply(factorization.cholesky.whitener.hi, norms, order="F")
    inverse = lapack.dlauum(whitener, lower=True, overwrite_c=True)[0]
    whole = inverse.diagonal().copy()
    variance = whole - blas.dsymv(1.0, np.square(inverse, out=inverse), penalty, lower=True)
    errors = np.sqrt(variance.clip(0)) / norms

    cancelled = variance < _CANCELLED * whole
    cancelled[0] |= columns.shift.any()  # The user's intercept is then a combination of the working terms.
    if (terms := np.flatnonzero(cancelled)).size:
        directions, sizes = _directions(problem, factorization, terms)
        squares = _quadratic_forms(problem.moments, directions)
        if (lost := (squares < _RESOLVED * problem.moments.error) & (sizes > 0)).any():
            squares[lost] = squares_at(columns.projection(directions[:, lost]))
        errors[terms] = sizes * np.sqrt(squares.clip(0))
    return min(float(whole @ penalty), len(norms)), errors[:, None]


def unit_covariance(problem: Problem, factorization: Factorization, unit_errors: Floats | float) -> Floats:
    """A⁻¹GA⁻¹. It is NaN for a term whose `unit_errors` show a dependence that the sums cannot."""
    if problem.ridge_roots is None:
        return (factorization.sensitivity @ factorization.sensitivity.T).hi
    directions, sizes = _directions(problem, factorization, np.arange(problem.moments.width))
    shares = design_root(problem.moments) @ directions
    lost, loadings = column_norms(shares.hi) ** 2 < _RESOLVED * SUM_ERROR, shares * sizes
    unknown = lost & ~np.isclose(column_norms(loadings.hi), unit_errors, rtol=1e-6, atol=0)
    return np.where(unknown | unknown[:, None], np.nan, (loadings.T @ loadings).hi)


def design_root(moments: Moments) -> Extended:
    """R with R'R = G. A dependence that the sums cannot tell from an exact one is exact in it."""
    p = moments.width
    return factorize(moments.of_outputs([0]), moments.error**0.5 * moments.norms[:p]).root


def _directions(problem: Problem, factorization: Factorization, terms: Indices) -> tuple[Extended, Floats]:
    """The a of each term over its size, and that size: the norm of the terms that add up in Za."""
    whitener, columns, p = factorization.cholesky.whitener, problem.working_columns, problem.moments.width
    loadings = whitener[:, terms].copy()
    if terms[0] == 0 and columns.shift.any():
        loadings[:, :1] = loadings[:, :1] - whitener @ columns.shift[columns.layout.positions, None]
    lengths = column_norms(loadings.hi)
    directions = _times(whitener.T, loadings / lengths)
    sizes = column_norms(directions.hi * problem.moments.norms[:p, None])
    return directions / np.where(sizes > 0, sizes, 1.0), sizes * lengths


def _quadratic_forms(moments: Moments, directions: Extended) -> Floats:
    """a'Ga for each column a."""
    p = moments.width
    scaled = directions.ldexp(moments.exponent[:p, None]) * (moments.norms[:p, None] > 0)
    return (scaled * _times(moments.gram[:p, :p], scaled)).sum().hi


def _times(matrix: Extended, other: Extended) -> Extended:
    """In the precision that the matrix has."""
    return Extended(matrix.hi @ other.hi) if matrix.lo is None else matrix @ other
