"""The evidence for a normal prior, and the prior and noise that maximise it (MacKay, 1992).

With the prior deviation s and the noise deviation σ, the posterior mean is ridge at λ = σ²/s². Whichever of
the two is unknown follows from λ, so the search has one dimension. For the singular values d, the
effects c along them and the rest e of the output,

    −2 log evidence = n log 2πσ² + Σ log(1 + d²/λ) + (e² + Σ c² λ / (d² + λ)) / σ²

A root of its slope is known to the slope's rounding over its curvature, and the posterior mean moves by that
times its own sensitivity to log λ.
"""

from dataclasses import dataclass

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.extended import ROUNDING, Floats, column_norms

_PER_DECADE = 4
# Evidences whose logarithms are this close are equal.
_LEVEL = 1e-10
# The relative error of the singular values and of the effects along them.
SPECTRUM_ERROR = 1e-14


@dataclass(frozen=True)
class Maximum:
    """`df` counts the effective terms. The posterior mean is within `doubt` deviations of the true maximum's.

    `edge` is −1 or 1 if the evidence only levels off as λ falls or grows.
    """

    ridge_root: float
    noise_sd: float
    df: float
    log_evidence: float
    doubt: float
    edge: int


def maximised(
    values: Floats,
    effects: Floats,
    floor: float,
    *,
    df: float,
    noise_sd: float | None,
    prior_sd: float | None,
) -> Maximum | None:
    """For one output with `df` rows, less one for a flat intercept. A deviation of None is estimated.

    `values` are the design's singular values, `effects` the output along them, and `floor` the rest of it.
    There is no maximum if the rows are too few to tell the prior from the noise.
    """
    # In these units no square overflows.
    of_columns = float(values.max(initial=0.0)) or 1.0
    of_output = noise_sd or float(column_norms(np.append(effects, floor)[:, None])[0])
    evidence = _Evidence(
        squares=np.maximum(values / of_columns, 1e-125) ** 2,
        effects=effects / of_output,
        floor=floor / of_output,
        df=df,
        noise_sd=None if noise_sd is None else 1.0,
        prior_sd=None if prior_sd is None else prior_sd * of_columns / of_output,
    )
    if evidence.prior_sd is not None and not 1e-100 < evidence.prior_sd < 1e100:
        raise SolveError(
            f"prior_sd={prior_sd:g} is too far from the size of any coefficient. Rescale the columns."
        )
    if (best := evidence.best_ridge()) is None:
        return None
    ridge, doubt, edge = best
    at = np.array([ridge])
    return Maximum(
        ridge_root=ridge**0.5 * of_columns,
        noise_sd=float(evidence.noise_variance(at)[0] ** 0.5 * of_output),
        df=float((1 / (1 + ridge / evidence.squares)).sum()),
        log_evidence=float(evidence.logarithm(at)[0] - df * np.log(of_output)),
        doubt=doubt + 4 * ROUNDING * evidence.sensitivity(at),
        edge=edge,
    )


@dataclass(frozen=True)
class _Evidence:
    squares: Floats
    effects: Floats
    floor: float
    df: float
    noise_sd: float | None
    prior_sd: float | None

    def _misfit(self, ridge: Floats) -> Floats:
        """The penalised sum of squares at the posterior mean."""
        return np.asarray(self.floor**2 + (1 / (1 + self.squares / ridge[:, None])) @ self.effects**2)

    def noise_variance(self, ridge: Floats) -> Floats:
        if self.noise_sd is not None:
            return np.full(len(ridge), self.noise_sd**2)
        return self._misfit(ridge) / self.df if self.prior_sd is None else ridge * self.prior_sd**2

    def logarithm(self, ridge: Floats) -> Floats:
        variance = self.noise_variance(ridge)
        volume = np.log1p(self.squares / ridge[:, None]).sum(axis=1)
        deviance = self.df * np.log(2 * np.pi * variance) + volume + self._misfit(ridge) / variance
        return np.asarray(deviance / -2)

    def _slope(self, log_ridge: float) -> tuple[float, float]:
        """The slope in log λ of −2 times the `logarithm`, and the size of the terms that cancel in it."""
        ridge = np.exp([log_ridge])
        variance, kept = self.noise_variance(ridge)[0], 1 / (1 + ridge / self.squares)
        terms = [(kept / (1 + self.squares / ridge)) @ self.effects**2 / variance, -kept.sum()]
        if self.prior_sd is not None:
            terms += [self.df, -self._misfit(ridge)[0] / variance]
        return float(sum(terms)), float(np.abs(terms).sum())

    def best_ridge(self) -> tuple[float, float, int] | None:
        """λ, with the `doubt` and the `edge` of a `Maximum`."""
        from scipy.optimize import brentq

        if self.noise_sd is not None and self.prior_sd is not None:
            return (self.noise_sd / self.prior_sd) ** 2, 0.0, 0
        if self.prior_sd is not None:
            total = np.hypot(self.floor, np.linalg.norm(self.effects))
            low, high = 2 * np.log10(total / self.prior_sd) + np.array([-32 - np.log10(self.df), 1])
        else:
            low, high = np.log10([self.squares.min(), self.squares.max()]) + np.array([-32, 16])
        grid = np.logspace(low, high, int((high - low) * _PER_DECADE))
        values = self.logarithm(grid)
        best = np.flatnonzero(values >= values.max() - _LEVEL * (1 + 1e-4 * abs(values.max())))
        if len(best) == len(grid):
            return None
        if best[0] == 0:
            return grid[best[-1]], 0.0, -1
        if best[-1] == len(grid) - 1:
            return grid[best[0]], 0.0, 1

        ends = np.log(grid[[best[0] - 1, best[-1] + 1]])
        # Along a level stretch, the slopes are only rounding.
        at = np.log(grid[best[-1]])
        if self._slope(ends[0])[0] * self._slope(ends[1])[0] < 0:
            at = brentq(lambda at: self._slope(at)[0], *ends, xtol=1e-15)
        (slope, terms), ridge = self._slope(at), np.exp([at])
        curvature = max(abs(self._slope(at + 1e-3)[0] - slope) * 1e3, SPECTRUM_ERROR)
        drift = (abs(slope) + SPECTRUM_ERROR * terms) / curvature
        return float(ridge[0]), drift * self.sensitivity(ridge), 0

    def sensitivity(self, ridge: Floats) -> float:
        """How many posterior deviations the mean moves for each unit of log λ, at most."""
        moving = self.effects / (1 + self.squares / ridge) / np.sqrt(1 + ridge / self.squares)
        return float(np.linalg.norm(moving) / self.noise_variance(ridge)[0] ** 0.5)
