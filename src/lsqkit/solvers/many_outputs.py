"""Ridge for many outputs at once, from exact moments that need no scaling.

Each function gives the working coefficients of the shifted outputs, and a bound on their error.
"""

import numpy as np

from lsqkit.numerics.extended import CACHED_CELLS, ROUNDING, Extended, Floats, product
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.moments import SUM_ERROR, Moments
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.threads import each_in_parallel
from lsqkit.solvers.spectrum import Spectrum


def solve_alike(moments: Moments, factorization: Factorization) -> tuple[Extended, Floats]:
    """Where the outputs share the factor's penalty: one product with the inverse."""
    p, whitener = moments.width, factorization.cholesky.whitener
    inverse, norms = whitener.T @ whitener, moments.norms
    cross, units = moments.gram[:p, p:].T, np.maximum(norms[:p], 1e-150)
    coef = product([(cross.hi, cross.lo)], len(cross), inverse, units=units).T
    return coef, np.outer(
        np.abs(inverse.hi) @ norms[:p], SUM_ERROR * (norms[p:] + norms[:p] @ np.abs(coef.hi))
    )


def solve_each(
    moments: Moments, spectrum: Spectrum, penalty: Extended, ridges: Floats
) -> tuple[Extended, Floats]:
    """With a penalty for each: solved by a spectrum that has a component for every term, and refined."""
    p, m = moments.width, moments.outputs
    gram, norms, output_norms = moments.gram[:p, :p], *np.split(moments.norms, [p])
    # A column of zeros has a coefficient of exactly 0.
    zero, step = (norms == 0)[:, None], max(CACHED_CELLS // p, 16)

    # For output k, (Z'WZ + λ penalty)⁻¹ is nearly vectors diag(gains[:, k]) vectors'.
    penalised, gains = np.isfinite(spectrum.values), spectrum.gains(ridges)
    vectors = np.where(zero, 0.0, spectrum.directions)
    largest = spectrum.values[penalised].max(initial=0.0) ** 2 + spectrum.base
    condition = max(gains[penalised].max(initial=0.0) * largest, 1.0)
    squares, coef, error = vectors**2, Extended.zeros(p, m), np.empty((p, m))

    def solve(outputs: slice) -> None:
        cross, pull = moments.gram[:p, p:][:, outputs].copy(), penalty[:, None] * ridges[outputs]
        # Off its diagonal, the inverse has |C_jk| ≤ sizes_j deviations_k. A dwarfed term's size is small.
        deviations = np.sqrt(squares @ gains[:, outputs])
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            sizes = np.fmin(deviations, norms[:, None] / pull.hi)

        def correct(gradient: Floats) -> Floats:
            return np.asarray(vectors @ (gains[:, outputs] * (vectors.T @ gradient)))

        found = refine(
            Extended(correct(cross.hi)),
            lambda coef: (cross - (coef.T @ gram).T - coef * pull).hi,
            correct,
            scale=1 / np.where(sizes > 0, sizes, 1.0),
            rate=min(100 * ROUNDING * p * condition, 0.5),
            negligible=np.where(zero, np.inf, 0.0),
        )
        size = output_norms[outputs] + norms @ np.abs(found.solution.hi)
        reach = sizes * (1 + norms @ deviations)
        coef[:, outputs] = found.solution
        error[:, outputs] = np.where(zero, 0.0, found.error + reach * (SUM_ERROR * size))

    each_in_parallel(solve, [slice(first, first + step) for first in range(0, m, step)], p * p * step)
    return coef, error
