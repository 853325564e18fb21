"""Ridge with a different penalty for each output: solved by one spectrum, refined against the moments."""

import numpy as np

from lsqkit.linalg.extended import ROUNDING, Extended, Floats
from lsqkit.linalg.moments import SUM_ERROR
from lsqkit.linalg.problem import Problem
from lsqkit.linalg.refinement import refine
from lsqkit.linalg.spectrum import Spectrum


def solve_each(
    problem: Problem, spectrum: Spectrum, penalty: Extended, ridges: Floats
) -> tuple[Extended, Floats]:
    """The working coefficients of the shifted outputs, and a bound on their error, however large.

    The spectrum must have a component for every term, and the moments must need no scaling.
    """
    moments, p = problem.moments, problem.moments.width
    gram, cross, norms = moments.gram[:p, :p], moments.gram[:p, p:], moments.norms[:p]
    # (Z'WZ + λ penalty)⁻¹ is vectors diag(gains) vectors'.
    penalised = np.isfinite(spectrum.values)
    lengths = np.where(penalised, np.hypot(spectrum.values, spectrum.base**0.5), 1.0)
    vectors, gains = spectrum.combine(np.diag(1 / lengths)), spectrum.gains(ridges)

    def correct(gradient: Floats) -> Floats:
        return np.asarray(vectors @ (gains * (vectors.T @ gradient)))

    def measure(coef: Extended) -> Floats:
        return (cross - gram @ coef - coef * penalty[:, None] * ridges).hi

    start, deviations = Extended(correct(cross.hi)), np.sqrt(vectors**2 @ gains)
    condition = gains[penalised].max(initial=0.0) * lengths[penalised].max(initial=0.0) ** 2
    refined = refine(
        start,
        measure,
        correct,
        scale=1 / deviations.max(axis=1),
        rate=min(100 * ROUNDING * (1 + condition), 0.5),
    )
    reach = deviations * (norms @ deviations)
    return refined.solution, refined.error + reach * (SUM_ERROR * problem.size(refined.solution))
