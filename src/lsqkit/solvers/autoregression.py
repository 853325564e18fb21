"""Cross products under an AR(1) correlation, for any ρ, and the ρ of greatest restricted likelihood.

The correlation matrix V has a tridiagonal inverse (Prais and Winsten, 1954). Two successive rows a and b of
a unit, g steps apart, have the correlation r = ρᵍ. They add log(1 − r²) to log det V, and to Z'V⁻¹Z they add

    r/(1 − r²) (a − b)(a − b)' − r/(1 + r) (a a' + b b')

So two sums for each g serve for every ρ, and taking differences first keeps the digits where ρ is near 1.
REML (Patterson and Thompson, 1971) minimises (n − p) log RSS + log det X'V⁻¹X + log det V.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsqkit.errors import OptionError, SolveError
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

    @staticmethod
    def of(blocks: Iterable[Floats], gaps: NDArray[np.int64]) -> "Neighbours":
        """From blocks of the rows in order, and the gap before each row, which is 0 for a unit's first."""
        distinct, pairs = np.unique(gaps[gaps > 1], return_counts=True)
        distinct, pairs = np.append([0, 1], distinct), np.append([0, np.count_nonzero(gaps == 1)], pairs)
        if not pairs.any():
            raise OptionError('correlation="ar1" needs a unit with two rows or more, within reach.')
        start = 0
        for block in blocks:
            if not start:
                differences, members = np.zeros((2, len(distinct), block.shape[1], block.shape[1]))
                last = np.zeros(block.shape[1])
            own, changes = gaps[start : start + len(block)], np.empty_like(block)
            np.subtract(block[1:], block[:-1], out=changes[1:])
            changes[0] = block[0] - last
            others = np.flatnonzero(own != 1)
            others = others[np.argsort(own[others], kind="stable")]
            for rows in np.split(others, np.flatnonzero(np.diff(own[others])) + 1) if others.size else ():
                place, earlier = np.searchsorted(distinct, own[rows[0]]), block[rows - 1]
                earlier[rows == 0] = last
                differences[place] += (apart := changes[rows]).T @ apart
                members[place] += earlier.T @ earlier + (later := block[rows]).T @ later
            changes[others] = 0.0
            differences[1] += changes.T @ changes
            start, last = start + len(block), block[-1]
        # Each row but the last is a member of two pairs, and the products of all the rows sum to I.
        members[1] = 2 * np.eye(len(last)) - np.outer(last, last) - members.sum(axis=0)
        used = pairs > 0
        return Neighbours(len(gaps), distinct[used], pairs[used], differences[used], members[used])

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
        """The derivative in z of −2 times the restricted log-likelihood, with ρ = tanh z."""
        return self._measured(z)[0]

    def _measured(self, z: float) -> tuple[float, Floats, Floats, float]:
        """`slope`; (X'V⁻¹X)⁻¹; the derivative of X'V⁻¹e in z, at fixed coefficients; and RSS."""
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
        """ρ, and a bound on the error of `products` at ρ, given the rows' relative error.

        V⁻¹ magnifies that error by up to (1 + r)/(1 − r). The error in the slope, over the curvature, then
        bounds the error in z.
        """
        from scipy.optimize import brentq

        # The search starts from the correlation of the nearest pairs. Across a longer gap it starts above 0.
        first = np.clip(1 - self.differences[0, -1, -1] / max(self.members[0, -1, -1], 1e-300), -0.999, 0.999)
        size = max(abs(first), 0.01) ** (1 / self.gaps[0])
        z = float(np.arctanh(-size if first < 0 and self.gaps[0] == 1 else size))
        step = -np.copysign(0.05, self.slope(z))
        while self.slope(z + step) * step < 0:
            z, step = z + step, np.clip(2 * step, -1, 1)
            if (rho := np.tanh(z + step)) ** (2 * self.gaps[0]) > 1 - _EDGE:
                advice = " The residuals wander without returning: fit diff() of the columns."
                advice = advice if rho > 0 else ""
                raise SolveError(f"The AR(1) correlation has no estimate: it tends to {rho:.0f}.{advice}")
        # Where no rows are one step apart, the slope is so flat about ρ = 0 that the search may not end.
        z = brentq(self.slope, z, z + step, xtol=1e-15, disp=False)

        slope, inverse, moving, squares = self._measured(z)
        near = abs(np.tanh(z)) ** self.gaps[0]
        error = rounding * (1 + near) / (1 - near)
        curvature = abs(self.slope(z + 1e-3) - slope) / 1e-3 or np.inf
        drift = (abs(slope) + error * (self.n / squares + inverse.trace())) / curvature
        return float(np.tanh(z)), float(error + drift * np.linalg.norm(moving))
