"""The evidence for a normal prior on the coefficients, and the prior and noise that maximise it.

With the prior deviation s and the noise deviation σ, the posterior mean is ridge at λ = σ²/s². Whichever of
the two is unknown follows from λ, so the search has one dimension.
"""

from dataclasses import dataclass

import numpy as np

from lsqkit.linalg.extended import Floats

_PER_DECADE = 4
# Evidences whose logarithms are this close are equal.
_LEVEL = 1e-10
# The relative error of the singular values and of the effects along them.
_SPECTRUM_ERROR = 1e-14


@dataclass(frozen=True)
class Maximum:
    """The coefficients are within `doubt` posterior deviations of those at the true maximum.

    `edge` is −1 or 1 if the evidence only levels off as λ falls or grows.
    """

    ridge: float
    doubt: float = 0.0
    edge: int = 0


@dataclass(frozen=True)
class Evidence:
    """Of one output with `df` rows, less one for a flat intercept.

    `squares` are the design's squared singular values, `effects` the output along them, and `floor` the
    norm of the rest of it. `noise_sd` and `prior_sd` are None if they are to be estimated.
    """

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

    def degrees_of_freedom(self, ridge: float) -> float:
        return float((1 / (1 + ridge / self.squares)).sum())

    def _slope(self, log_ridge: float) -> tuple[float, float]:
        """Of −2 times the logarithm, and the size of the terms that cancel in it."""
        ridge = np.exp([log_ridge])
        variance, kept = self.noise_variance(ridge)[0], 1 / (1 + ridge / self.squares)
        terms = [(kept / (1 + self.squares / ridge)) @ self.effects**2 / variance, -kept.sum()]
        if self.prior_sd is not None:
            terms += [self.df, -self._misfit(ridge)[0] / variance]
        return float(sum(terms)), float(np.abs(terms).sum())

    def maximum(self) -> Maximum:
        from scipy.optimize import brentq

        if self.noise_sd is not None and self.prior_sd is not None:
            return Maximum((self.noise_sd / self.prior_sd) ** 2)
        if self.prior_sd is not None:
            total = np.hypot(self.floor, np.linalg.norm(self.effects))
            low, high = 2 * np.log10(total / self.prior_sd) + np.array([-32 - np.log10(self.df), 1])
        else:
            low, high = np.log10([self.squares.min(), self.squares.max()]) + np.array([-32, 16])
        grid = np.logspace(low, high, int((high - low) * _PER_DECADE))
        values = self.logarithm(grid)
        best = np.flatnonzero(values >= values.max() - _LEVEL * (1 + 1e-4 * abs(values.max())))
        if best[0] == 0 or best[-1] == len(grid) - 1:
            return Maximum(grid[best[-1]], edge=-1) if best[0] == 0 else Maximum(grid[best[0]], edge=1)

        at = brentq(lambda at: self._slope(at)[0], *np.log(grid[[best[0] - 1, best[-1] + 1]]), xtol=1e-15)
        (slope, terms), ridge = self._slope(at), np.exp([at])
        drift = (abs(slope) + _SPECTRUM_ERROR * terms) / abs(self._slope(at + 1e-3)[0] - slope) * 1e-3
        moving = self.effects / (1 + self.squares / ridge) / np.sqrt(1 + ridge / self.squares)
        return Maximum(
            float(ridge[0]), float(drift * np.linalg.norm(moving) / self.noise_variance(ridge)[0] ** 0.5)
        )
