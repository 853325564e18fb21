"""Cross products under an AR(1) correlation, for any ρ, and the ρ of greatest restricted likelihood.

Two neighbouring rows a and b, g steps apart, have the correlation r = ρᵍ. They add
r/(1 − r²) (a − b)² − r/(1 + r) (a² + b²) to the plain cross products, so a few sums serve for every ρ.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsqkit.errors import SolveError
from lsqkit.numerics.extended import Floats, Indices

# A correlation between neighbours this near to 1 or −1 cannot be told from it.
_EDGE = 1e-7


@dataclass(frozen=True)
class Neighbours:
    """For each gap among `n` rows, the cross products of its pairs' differences and of their members.

    The columns are orthonormal, and the last is the output.
    """

    n: int
    gaps: NDArray[np.int64]
    pairs: Indices
    differences: Floats
    members: Floats

    def of_columns(self, columns: list[int]) -> "Neighbours":
        differences, members = (each[:, columns][:, :, columns] for each in (self.differences, self.members))
        return Neighbours(self.n, self.gaps, self.pairs, differences, members)

    def _weighted(self, of_differences: Floats, of_members: Floats) -> Floats:
        return np.asarray(self.differences.T @ of_differences - self.members.T @ of_members)

    def products(self, rho: float) -> Floats:
        r = rho**self.gaps
        return np.eye(self.members.shape[1]) + self._weighted(r / ((1 - r) * (1 + r)), r / (1 + r))

    def log_determinant(self, rho: float) -> float:
        return float(self.pairs @ np.log1p(-(rho ** (2 * self.gaps))))

    def slope(self, z: float) -> float:
        """Of −2 times the restricted log-likelihood, with ρ = tanh z."""
        return self._measured(z)[0]

    def _measured(self, z: float) -> tuple[float, Floats, Floats, float]:
        """That slope, the inverse for the terms, how fast their equations move, and the residual sum."""
        rho = float(np.tanh(z))
        r, growth = rho**self.gaps, self.gaps * rho ** (self.gaps - 1) / np.cosh(z) ** 2
        remainder, products = (1 - r) * (1 + r), self.products(rho)
        change = self._weighted(growth * (1 + r * r) / remainder**2, growth / (1 + r) ** 2)
        inverse = np.asarray(np.linalg.inv(products[:-1, :-1]), np.float64)
        residual = np.append(-inverse @ products[:-1, -1], 1.0)
        squares, moving = residual @ products @ residual, change @ residual
        slope = (self.n - len(inverse)) * (residual @ moving) / squares + (inverse * change[:-1, :-1]).sum()
        return float(slope - self.pairs @ (2 * r * growth / remainder)), inverse, moving[:-1], float(squares)

    def most_likely(self, rounding: float) -> tuple[float, float]:
        """ρ, and a bound on the error of `products` there, if the rows have that relative error."""
        from scipy.optimize import brentq

        first = np.clip(1 - self.differences[0, -1, -1] / max(self.members[0, -1, -1], 1e-300), -0.999, 0.999)
        z = float(
            np.arctanh(np.copysign(max(abs(first), 0.01) ** (1 / self.gaps[0]), first + (self.gaps[0] > 1)))
        )
        step = -np.copysign(0.05, self.slope(z))
        while self.slope(z + step) * step < 0:
            z, step = z + step, np.clip(2 * step, -1, 1)
            if (rho := np.tanh(z + step)) ** (2 * self.gaps[0]) > 1 - _EDGE:
                advice = (
                    " The residuals wander without returning: fit diff() of the columns." if rho > 0 else ""
                )
                raise SolveError(f"The AR(1) correlation has no estimate: it tends to {rho:.0f}.{advice}")
        z = brentq(self.slope, z, z + step, xtol=1e-15)

        slope, inverse, moving, squares = self._measured(z)
        near = abs(np.tanh(z)) ** self.gaps[0]
        error = rounding * (1 + near) / (1 - near)
        curvature = abs(self.slope(z + 1e-3) - slope) / 1e-3
        drift = (abs(slope) + error * (self.n / squares + inverse.trace())) / curvature
        return float(np.tanh(z)), float(error + drift * np.linalg.norm(moving))
