"""Least squares by Cholesky in float64, refined against the rows.

    R'R δβ = Z'W(y − Zβ) − P²β

The right side is measured in extended precision, and R is LAPACK's factor of the moments summed in float64
(Björck, 1996, §6.6). Those err by ε, `ROUNDED_ERROR`, so a step leaves at most εκ² of the error, where κ is
the condition number of the columns at unit length. That is the rate in the bound of `refine`. To it is added
the rounding η of the measurement, which moves β_j by at most ηκ (‖y‖ + Σ |β| ‖z‖ + κ ‖r‖) / ‖z_j‖.

Refinement does not mend the inverse, so a problem whose standard errors would keep fewer than 10 digits is
`TooHard`.
"""

from functools import partial

import numpy as np

from lsqkit.numerics.cholesky import RESOLUTION, Cholesky
from lsqkit.numerics.extended import PRODUCT_ERROR, ROUNDING, Extended, Floats, column_norms
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.gradient import Gradient, gradient
from lsqkit.numerics.moments import SUM_ERROR, TooHard, in_safe_range
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.solution import Residuals, cosines
from lsqkit.solvers.choice import GRADIENT_BY_PRODUCTS
from lsqkit.solvers.problem import Estimate, Iterate, Problem, Revisit, data_error, finish, squares_of

# The variance inflation, along the worst direction, that leaves the inverse 10 digits.
_MOST_INFLATION = 2e5
# If refinement moves the solution by more than this share, the inverse errs as much.
_MOST_MOVED = 5e-11
# The quick gradient works on unshifted columns, which may be this many times the shifted ones.
_MOST_CANCELLING = 1e3
# The tolerance for coefficients; and for those of a near-perfect fit, whose residuals need more.
_TOLERANCE, _PERFECT_TOLERANCE = ROUNDING / 100, 1e-26


def solve_in_float64(problem: Problem, revisit: Revisit) -> Estimate:
    """Raises TooHard unless the problem has full rank and is well conditioned."""
    moments, p = problem.moments, problem.moments.width
    penalty = Extended(np.zeros(p)) if problem.ridge_roots is None else problem.ridge_roots**2
    factorization = float64_factorization(problem, penalty.hi)
    cholesky, norms, condition = factorization.cholesky, factorization.norms, factorization.condition
    whitener, positions = cholesky.whitener.hi, problem.working_columns.layout.positions

    def measure(working: Extended) -> tuple[Gradient, Floats]:
        task = partial(
            gradient, problem.predictor(working), correlated=moments.has_output_products, norms=quick_norms
        )
        found: Gradient = revisit(task)
        return found, (found.cross[positions] - working * penalty[:, None]).hi

    def correct(measured: tuple[Gradient, Floats]) -> Floats:
        return _lower_times(whitener, _lower_times(whitener, measured[1]), transposed=True)

    start = Extended(_lower_times(whitener, cholesky.effects.hi, transposed=True))
    size, offset = problem.size(start), np.abs(moments.shift[p:]) * norms[0]
    left = moments.squares.hi[p:] - column_norms(cholesky.effects.hi) ** 2
    noisy = bool((left > moments.error * size**2).all())
    sigma = np.sqrt(left / problem.n) if noisy else 0.0
    quick_norms, product_error = _quick_norms(problem, norms) if noisy else (None, PRODUCT_ERROR)
    # About the least standard error. A column of zeros, which a ridge allows, needs no correction.
    negligible = (moments.norms[:p] / norms**2)[:, None] * sigma
    negligible[(moments.norms[:p] == 0) & ~start.hi.any(axis=1)] = np.inf
    perfect = max(_PERFECT_TOLERANCE, PRODUCT_ERROR * (condition * offset / size).max())
    rate, tolerance = moments.error * condition**2, _TOLERANCE if noisy else perfect
    refined = refine(
        start, measure, correct, scale=norms, rate=rate, negligible=negligible, tolerance=tolerance
    )

    # Long sums of one repeated value round further than others do, and the corrections show it.
    moved = column_norms((refined.solution.hi - start.hi) * norms[:, None])
    whole = column_norms(start.hi * norms[:, None]) + moments.norms[p:]
    if not (refined.converged and (moved <= _MOST_MOVED * whole).all()):
        raise TooHard

    # The last step was taken after the residuals were measured.
    working, found = refined.solution, refined.measured[0]
    explained = found.cross.hi[positions], penalty.hi[:, None] * working.hi
    norm = np.sqrt(
        np.maximum(found.squares.hi - np.vecdot(refined.step.T, (explained[0] + explained[1]).T), 0.0)
    )
    products = None
    if moments.has_output_products:
        products = found.products - explained[0].T @ refined.step - refined.step.T @ explained[1]

    # The gradient's rounding moves a coefficient by at most its column's own variance inflation times this.
    noise = product_error * condition * (size + offset + condition * norm) / norms[:, None]
    error = problem.working_columns.magnified(refined.error + noise)
    if problem.ridge_roots is None:
        cholesky.effects.hi[:] = _lower_times(cholesky.root.hi.T, working.hi, transposed=True)
    residuals = Residuals(norm, cosines(products, norm))
    factor_error, method = ROUNDING * _MOST_INFLATION, "float64 Cholesky, refined"
    iterate = Iterate(
        factorization, working, residuals, error, factor_error, method, improvable=False, measured=True
    )
    return finish(problem, iterate)


def _quick_norms(problem: Problem, norms: Floats) -> tuple[Floats | None, float]:
    """What lets the `gradient` of several outputs be quick, if anything does, and its relative error then."""
    moments, layout = problem.moments, problem.working_columns.layout
    unshifted = np.hypot(norms, moments.shift[: moments.width] * norms[0])
    if moments.outputs < GRADIENT_BY_PRODUCTS or (cancelling := (unshifted / norms).max()) > _MOST_CANCELLING:
        return None, PRODUCT_ERROR
    by_column = np.full(layout.width, np.inf)
    by_column[layout.positions] = unshifted
    return by_column, SUM_ERROR * cancelling


def float64_factorization(problem: Problem, penalty: Floats) -> Factorization:
    """By LAPACK, with `penalty` added to the diagonal. Raises TooHard if that keeps too few digits."""
    moments, p = problem.moments, problem.moments.width
    squares = moments.squares.hi + np.pad(penalty, (0, moments.outputs))
    if not in_safe_range(squares):
        raise TooHard
    root, whitener = _factor(moments.gram.hi[:p, :p], None if problem.ridge_roots is None else penalty)
    cholesky = Cholesky(
        kept=np.ones(p, bool),
        root=Extended(root),
        whitener=Extended(whitener),
        null=Extended.zeros(0, p),
        effects=Extended(_lower_times(whitener, moments.gram.hi[:p, p:])),
        tolerance=np.zeros(p),
    )
    norms = np.sqrt(squares[:p])
    factorization = Factorization(problem.working_columns, cholesky, norms, problem.norm_scale, moments.error)

    # The rank rule might alias a column for the rounding in its data.
    in_doubt = factorization.condition * (data_error(moments, problem.working_columns) / norms).max() > 0.5
    if in_doubt or not _is_mild(factorization):
        raise TooHard
    return factorization


def _is_mild(factorization: Factorization) -> bool:
    """Whether no direction's variance is inflated too much. A few steps of the power method tell."""
    if factorization.condition**2 <= _MOST_INFLATION:
        return True
    whitener, squares = factorization.cholesky.whitener.hi, factorization.norms[:, None] ** 2
    direction = factorization.inflation[:, None] / factorization.condition
    for _ in range(4):
        direction = _lower_times(whitener, squares * _lower_times(whitener, direction, transposed=True))
        inflation = np.linalg.norm(direction)
        direction /= inflation
    return bool(inflation <= _MOST_INFLATION)


def float64_rank(problem: Problem, revisit: Revisit | None) -> int:
    """By pivoted Cholesky. Raises `TooHard` unless the rows, if there are any, confirm the exact rule."""
    from scipy.linalg import lapack, solve_triangular

    moments, p = problem.moments, problem.moments.width
    used = np.flatnonzero(moments.norms[:p])
    norms = moments.norms[used]
    rounding = data_error(moments, problem.working_columns)[used] / norms
    scaled = moments.gram.hi[np.ix_(used, used)] / norms / norms[:, None]
    root, pivots, rank, _ = lapack.dpstrf(scaled.T, p * moments.error, overwrite_a=True)
    if revisit and root.diagonal()[:rank].min(initial=1.0) < 4 * np.linalg.norm(rounding):
        raise TooHard
    if revisit and rank < len(used):
        null = np.vstack(
            [solve_triangular(root[:rank, :rank], root[:rank, rank:]), -np.eye(len(used) - rank)]
        )
        relations = np.zeros((p, len(used) - rank))
        relations[used[pivots - 1]] = null / column_norms(null) / norms[pivots - 1, None]
        squares = revisit(partial(squares_of, problem.working_columns.projection(Extended(relations))))
        if (squares > (16 * RESOLUTION) ** 2).any():
            raise TooHard
    return int(rank)


def _factor(gram: Floats, ridge: Floats | None) -> tuple[Floats, Floats]:
    """The upper triangle R with R'R = gram + diag(ridge), and the inverse of R'.

    A ridge has no use for R, which then has no rows: the inverse takes its memory.
    """
    from scipy.linalg import lapack

    work = gram.copy()
    if ridge is not None:
        work.flat[:: len(work) + 1] += ridge
    lower, failed = lapack.dpotrf(work.T, lower=True, overwrite_a=True)
    if failed:
        raise TooHard
    root = lower.T.copy() if ridge is None else np.empty((0, len(work)))
    return root, lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]


def _lower_times(lower: Floats, matrix: Floats, transposed: bool = False) -> Floats:
    """lower @ matrix or lower.T @ matrix, by SciPy's BLAS: NumPy's has other threads, which would compete."""
    from scipy.linalg import blas

    if matrix.shape[1] == 1:
        return np.asarray(blas.dtrmv(lower, matrix[:, 0], lower=True, trans=transposed))[:, None]
    return np.asarray(blas.dtrmm(1.0, lower, matrix, lower=True, trans_a=transposed))
