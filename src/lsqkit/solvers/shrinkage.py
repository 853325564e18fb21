"""What follows from a ridge's A = Z'WZ + P²: its factor, degrees of freedom, errors and residuals."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Mask, column_norms
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import SUM_ERROR, Moments
from lsqkit.numerics.rounded import TooHard
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Residuals
from lsqkit.numerics.working_columns import Projection
from lsqkit.solvers.problem import Problem, Revisit, data_error
from lsqkit.solvers.rounded_solve import rounded_factorization

# The weighted sums of squares of some combinations of the columns, over all the rows.
SquaresAt: TypeAlias = Callable[[Projection], Floats]

# A variance that is less than this share of what it was subtracted from is found another way.
_CANCELLED = 1e-3
# A residual norm this far above its noise has 12 digits.
_AMPLE = 1e6
# A sum that is less than this share of its terms may lack 10 digits, in float64 and in extended precision.
_LOST, _LOST_IN_EXTENDED = 1e-5, 1e-18
_COLUMNS_AT_ONCE = 64


def factorization_of(problem: Problem) -> Factorization:
    """From the moments alone."""
    moments, roots, columns = problem.moments, problem.ridge_roots, problem.working_columns
    if moments.rounded and roots is not None:
        with suppress(TooHard):
            return rounded_factorization(problem, (roots**2).hi)
    moments = moments if roots is None else moments.with_ridge(roots)
    cholesky = factorize(moments, data_error(moments, columns), np.full(moments.width, roots is not None))
    return Factorization(columns, cholesky, moments.norms[: moments.width])


def rank_of(problem: Problem) -> int:
    """Of the design itself."""
    moments, p = problem.moments, problem.moments.width
    if not moments.rounded:
        moments = moments.select(np.arange(p), np.arange(1))
        return factorize(moments, data_error(moments, problem.working_columns)).rank
    from scipy.linalg.lapack import dpstrf

    norms = np.sqrt(np.where(moments.squares.hi[:p] > 0, moments.squares.hi[:p], 1.0))
    return int(dpstrf((moments.gram.hi[:p, :p] / norms / norms[:, None]).T, tol=p * moments.error)[2])


def design_root(moments: Moments) -> Extended:
    """R with R'R = Z'WZ. A dependence that the sums cannot tell from an exact one is exact in it."""
    p = moments.width
    return factorize(moments.select(np.arange(p), np.arange(1)), moments.error**0.5 * moments.norms[:p]).root


def _by_root(moments: Moments, combinations: Extended) -> tuple[Extended, Mask]:
    """R @ combinations, and which of them cancel so far that only the rows can vouch for their norms."""
    product = design_root(moments) @ combinations
    sizes = column_norms(combinations.hi * moments.norms[: moments.width, None])
    return product, column_norms(product.hi) < _LOST_IN_EXTENDED**0.5 * sizes


def unit_covariance(problem: Problem, factorization: Factorization, unit_errors: Floats | float) -> Floats:
    """A⁻¹ Z'WZ A⁻¹. It is NaN for a term whose `unit_errors` show a dependence that the sums cannot."""
    whole = factorization.sensitivity
    if problem.ridge_roots is None:
        return (whole @ whole.T).hi
    lengths = column_norms(whole.hi.T)
    shares, lost = _by_root(problem.moments, ((whole / lengths[:, None]) @ factorization.cholesky.whitener).T)
    loadings = shares * lengths
    unknown = lost & ~np.isclose(column_norms(loadings.hi), unit_errors, rtol=1e-6, atol=0)
    return np.where(unknown | unknown[:, None], np.nan, (loadings.T @ loadings).hi)


def df_and_errors(
    problem: Problem, factorization: Factorization, revisit: Revisit | None, squares_at: SquaresAt | None
) -> tuple[float, Floats]:
    """tr(I − A⁻¹P²), and in a column the roots of the diagonal of A⁻¹ − A⁻¹P²A⁻¹.

    A float64 factor is overwritten, since a large one is slow to copy.
    """
    roots, whitener = problem.ridge_roots, factorization.cholesky.whitener
    if roots is not None and whitener.lo is None:
        return _in_float64(problem, whitener.hi, roots.hi**2, revisit)
    lengths = column_norms(factorization.sensitivity.hi.T)[:, None]
    if roots is None:
        return factorization.cholesky.rank, lengths
    # Float64 serves unless the penalty takes nearly all of a variance.
    rounded = whitener.hi * roots.hi
    variance = 1 - column_norms(((factorization.sensitivity.hi / lengths) @ rounded).T) ** 2
    df = len(lengths) - float(np.vdot(rounded, rounded))
    if min(variance.min(), df / len(lengths)) > 0.1:
        return df, lengths * np.sqrt(variance)[:, None]
    return _in_extended_precision(problem, factorization, roots, lengths, squares_at)


def _in_extended_precision(
    problem: Problem,
    factorization: Factorization,
    roots: Extended,
    lengths: Floats,
    squares_at: SquaresAt | None,
) -> tuple[float, Floats]:
    whitener = factorization.cholesky.whitener
    penalty, unit = whitener * roots, factorization.sensitivity / lengths
    shrunk = unit @ penalty
    variance = ((unit * unit).T.sum() - (shrunk * shrunk).T.sum()).hi
    df = -((penalty * penalty).sum()[:, None].sum() - float(len(lengths))).hi[0]
    shares = np.sqrt(np.maximum(variance, 0.0))
    least = max(ROUNDING, _LOST_IN_EXTENDED * factorization.condition**2)
    if (again := np.flatnonzero(variance < least)).size:
        # The difference has cancelled, but ‖R A⁻¹‖ does not.
        rows = (unit[again] @ whitener).T
        product, lost = _by_root(problem.moments, rows)
        shares[again] = column_norms(product.hi)
        if squares_at and lost.any():
            shares[again[lost]] = np.sqrt(squares_at(problem.working_columns.projection(rows[:, lost])))
    return max(float(df), 0.0), lengths * shares[:, None]


def _in_float64(
    problem: Problem, whitener: Floats, penalty: Floats, revisit: Revisit | None
) -> tuple[float, Floats]:
    from scipy.linalg import blas, lapack

    p, columns = len(penalty), problem.working_columns
    inverse = lapack.dlauum(whitener, lower=True, overwrite_c=True)[0]  # its lower triangle
    whole = inverse.diagonal().copy()
    variance = whole.copy()
    for first in range(0, p, _COLUMNS_AT_ONCE):
        some = slice(first, first + _COLUMNS_AT_ONCE)
        squares = inverse[first:, some] ** 2
        variance[some] -= np.einsum("ij,i->j", squares, penalty[first:])
        np.fill_diagonal(squares, 0.0)
        variance[first:] -= np.einsum("ij,j->i", squares, penalty[some])

    # The intercept takes up the shifts. Where the difference has cancelled, A⁻¹ Z'WZ A⁻¹ does not.
    again = np.union1d(0, np.flatnonzero(variance < _CANCELLED * whole))
    terms = np.zeros((p, len(again)))
    terms[:, 0] = -columns.shift[columns.layout.positions]
    terms[again, np.arange(len(again))] = 1.0
    gram = problem.moments.gram.hi[:p].T
    if len(again) == 1:  # The matrix products would copy their large operand.
        rows = blas.dsymv(1.0, inverse, terms[:, 0], lower=True)[:, None]
        products = blas.dgemv(1.0, gram, rows[:, 0])[:p, None]
    else:
        rows = blas.dsymm(1.0, inverse, terms, lower=True)
        products = blas.dgemm(1.0, gram, rows)[:p]
    variance[again] = np.einsum("ij,ij->j", rows, products)
    # Among dependent columns that cancels too, and only the rows can tell.
    sizes = column_norms(rows * problem.moments.norms[:p, None]) ** 2
    if revisit and (lost := variance[again] < _LOST * sizes).any():
        project = columns.projection(Extended(rows[:, lost]))
        variance[again[lost]] = revisit(partial(squares_of, project, exact=False))
    return max(p - float(whole @ penalty), 0.0), np.sqrt(np.maximum(variance, 0.0))[:, None]


def squares_of(project: Projection, rows: Rows, exact: bool = True) -> Floats:
    """The weighted sum of squares of each combination of the columns."""
    total = np.zeros(project.matrix.shape[1])
    for _, piece in rows.pieces(len(total)):
        squares = project(piece, exact).hi ** 2
        total += squares.sum(axis=0) if piece.weights is None else piece.weights @ squares
    return total


def residuals_of(
    problem: Problem, working: Extended, penalty: Extended, ridges: Floats, revisit: Revisit | None
) -> Residuals:
    """At the solution, R'WR is Y'WY − B'(Z'WY + P²B). If that cancels, the rows tell, or it is NaN."""
    moments, p = problem.moments, problem.moments.width
    coef, exponent, cross = (
        moments.with_output_shift(working, sign=-1),
        moments.exponent,
        moments.gram[:p, p:],
    )
    # From the sums, a residual norm this small cannot be told from 0.
    noise = SUM_ERROR**0.5 * problem.size(coef)
    if not (moments.has_output_products or exponent.any()):
        # With so many outputs it pays to take the penalty's part in float64, where that is small enough.
        whole, shrunk = Residuals.left_by(moments, coef, cross).norm ** 2, penalty.hi @ coef.hi**2 * ridges
        if (whole - shrunk > np.maximum(_CANCELLED * shrunk, (_AMPLE * noise) ** 2)).all():
            return Residuals(np.sqrt(whole - shrunk), None)
    pull = coef * penalty[:, None] * ridges
    if exponent.any():
        coef = coef.ldexp(exponent[:p, None] - exponent[p:])
        pull = pull.ldexp(-exponent[:p, None] - exponent[p:])
    residuals = Residuals.left_by(moments, coef, cross + pull)
    if revisit is None:
        return replace(residuals, norm=np.where(residuals.norm < 10 * noise, np.nan, residuals.norm))
    if not (residuals.norm >= _AMPLE * noise).all():
        predict = problem.working_columns.projection(working)
        residuals = revisit(partial(Residuals.of_rows, predict, moments.has_output_products))
    return residuals
