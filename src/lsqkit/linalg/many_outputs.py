"""Ridge for many outputs or many penalties: solved in float64, and refined against the exact moments."""

from dataclasses import dataclass

import numpy as np

from lsqkit.linalg.extended import ROUNDING, Extended, Floats
from lsqkit.linalg.factorization import Factorization
from lsqkit.linalg.moments import SUM_ERROR, Moments
from lsqkit.linalg.parallel import each_in_parallel
from lsqkit.linalg.refinement import refine
from lsqkit.linalg.spectrum import Spectrum

# The coefficients that are refined together, and stay in the cache meanwhile.
_CELLS = 1 << 16


@dataclass(frozen=True)
class Inverse:
    """For output k, (Z'WZ + λ penalty)⁻¹ is nearly `vectors` diag(gains[:, k]) `vectors`'."""

    vectors: Floats
    gains: Floats
    condition: float

    @staticmethod
    def factored(factorization: Factorization, outputs: int) -> "Inverse":
        """For outputs that share the factor's penalty."""
        vectors = factorization.cholesky.whitener.hi.T
        return Inverse(vectors, np.broadcast_to(1.0, (len(vectors), outputs)), factorization.condition**2)

    @staticmethod
    def spectral(spectrum: Spectrum, ridges: Floats) -> "Inverse":
        """The spectrum must have a component for every term."""
        penalised, gains = np.isfinite(spectrum.values), spectrum.gains(ridges)
        lengths = np.where(penalised, np.hypot(spectrum.values, spectrum.base**0.5), 1.0)
        condition = gains[penalised].max(initial=0.0) * lengths[penalised].max(initial=0.0) ** 2
        return Inverse(spectrum.combine(np.diag(1 / lengths)), gains, len(gains) * max(condition, 1.0))


def solve_each(
    moments: Moments, inverse: Inverse, penalty: Extended, ridges: Floats
) -> tuple[Extended, Floats]:
    """The working coefficients of the shifted outputs, and a bound on their error, however large.

    The moments must need no scaling.
    """
    p, m = moments.width, moments.outputs
    gram, norms, output_norms = moments.gram[:p, :p], *np.split(moments.norms, [p])
    # A column of zeros has a coefficient of exactly 0.
    zero = (norms == 0)[:, None]
    vectors, step = np.where(zero, 0.0, inverse.vectors), max(_CELLS // p, 16)
    deviations = np.sqrt(vectors**2 @ inverse.gains.max(axis=1))
    units, reach = 1 / np.where(norms > 0, deviations, 1.0), deviations * (norms @ deviations)
    coef, error = Extended.zeros(p, m), np.empty((p, m))

    def solve(outputs: slice) -> None:
        cross, pull = moments.gram[:p, p:][:, outputs].copy(), penalty[:, None] * ridges[outputs]

        def correct(gradient: Floats) -> Floats:
            return np.asarray(vectors @ (inverse.gains[:, outputs] * (vectors.T @ gradient)))

        found = refine(
            Extended(correct(cross.hi)),
            lambda coef: (cross - (coef.T @ gram).T - coef * pull).hi,
            correct,
            scale=units,
            rate=min(100 * ROUNDING * inverse.condition, 0.5),
            negligible=np.where(zero, np.inf, 0.0),
        )
        size = output_norms[outputs] + norms @ np.abs(found.solution.hi)
        coef[:, outputs] = found.solution
        error[:, outputs] = np.where(zero, 0.0, found.error + np.outer(reach, SUM_ERROR * size))

    each_in_parallel(solve, [slice(first, first + step) for first in range(0, m, step)], p * p * step)
    return coef, error
