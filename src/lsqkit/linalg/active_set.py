"""Minimise ½ ‖target − matrix β‖² + Σ costs |β| for columns of length 1, by an active set."""

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.linalg.extended import ROUNDING, Floats, Indices

_STEPS_PER_COLUMN = 50


def not_converged() -> SolveError:
    return SolveError("The lasso did not converge: the columns are too nearly dependent. Add a little ridge.")


class ActiveSet:
    """Minimises with the signs held, drops what reaches 0, and admits the worst violator.

    It keeps a QR factor of the active columns, and each call starts from the last one's solution.
    """

    def __init__(self, matrix: Floats, target: Floats) -> None:
        self.matrix, self.target = matrix, target
        self.coef, self.signs = np.zeros((2, matrix.shape[1]))
        self.active: Indices = np.arange(0)
        self.basis: Floats = matrix[:, :0]
        self.triangle: Floats = matrix[:0, :0]

    def minimise(self, costs: Floats) -> Floats:
        noise = 16 * ROUNDING * np.abs(self.target).sum()
        for _ in range(_STEPS_PER_COLUMN * (len(costs) + 1)):
            active = self.active
            fitted = self.target @ self.basis - self._solve(costs[active] * self.signs[active], "T")
            if not self._move(self._solve(fitted) - self.coef[active], 1.0)[1]:
                continue
            gradient = (self.target - self.basis @ fitted) @ self.matrix
            excess = np.abs(gradient) - costs - noise
            excess[active] = 0.0
            if not (excess > 0).any():
                return self.coef
            column = int(excess.argmax())
            self._admit(column, np.sign(gradient[column]))
        raise not_converged()

    def _solve(self, values: Floats, trans: str = "N") -> Floats:
        from scipy.linalg import solve_triangular

        return solve_triangular(self.triangle, values, trans, check_finite=False) if values.size else values

    def _move(self, direction: Floats, most: float) -> tuple[float, bool]:
        """Step until a coefficient reaches 0 and leaves. Gives the step, and whether it reached `most`."""
        from scipy.linalg import qr_delete

        active = self.active
        shrinking = np.flatnonzero(direction * self.signs[active] < 0)
        steps = np.append(np.abs(self.coef[active[shrinking]] / direction[shrinking]), most)
        first = int(steps.argmin())
        if np.isinf(steps[first]):
            raise not_converged()
        self.coef[active] += steps[first] * direction
        if first < len(shrinking):
            place, size = shrinking[first], len(active) - 1
            basis, triangle = qr_delete(self.basis, self.triangle, place, which="col", check_finite=False)
            self.coef[active[place]] = 0.0
            self.active, self.basis, self.triangle = (
                np.delete(active, place),
                basis[:, :size],
                triangle[:size],
            )
        return steps[first], first == len(shrinking)

    def _admit(self, column: int, sign: float) -> None:
        self.signs[column] = sign
        overlap, rest = self._split(column)
        trade = self._solve(overlap)
        if np.linalg.norm(rest) <= 64 * ROUNDING * (1 + np.abs(trade).sum()):
            # Trading it for the columns that it depends on keeps the fit and lowers the penalty.
            self.coef[column] = sign * self._move(-sign * trade, np.inf)[0]
            overlap, rest = self._split(column)
        size, length = len(self.active), np.linalg.norm(rest)
        if not length:
            raise not_converged()
        triangle = np.zeros((size + 1, size + 1))
        triangle[:size, :size], triangle[:size, size], triangle[size, size] = self.triangle, overlap, length
        self.active, self.triangle = np.append(self.active, column), triangle
        self.basis = np.column_stack([self.basis, rest / length])

    def _split(self, column: int) -> tuple[Floats, Floats]:
        """A column's coordinates in the basis and what is left of it, by Gram-Schmidt twice over."""
        overlap = self.matrix[:, column] @ self.basis
        rest = self.matrix[:, column] - self.basis @ overlap
        more = rest @ self.basis
        return overlap + more, rest - self.basis @ more
