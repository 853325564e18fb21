"""The lasso and the elastic net on the moments, by an active set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit.errors import SolveError
from lsqkit.linalg.extended import ROUNDING, Extended, Floats, Indices
from lsqkit.linalg.factor import factorise
from lsqkit.linalg.moments import SUM_ERROR, Moments

_STEPS_PER_COLUMN = 50
# A unit column whose squared distance from the active ones is below this depends on them.
_DEPENDENT = 1e-13


@dataclass(frozen=True)
class Lasso:
    """½ β'Gβ − β'b + lasso Σ costs |β|, for one output, in units where the penalised columns have length 1.

    A free intercept has been eliminated. `unit` converts: working coefficients are β / unit.
    """

    moments: Moments
    scale: Floats
    ridge: float
    free: int
    gram: Floats
    cross: Floats
    unit: Floats

    @staticmethod
    def of(moments: Moments, scale: Floats, ridge: float) -> "Lasso":
        """The penalties act on scale · β. A scale of 0, for the first column only, leaves it free."""
        moments = moments.with_ridge(Extended.of(ridge).sqrt() * scale)
        p, free = moments.width, int(scale[0] == 0)
        products = moments.gram[free:p, free:]
        if free:
            sums = moments.gram[0]
            products = products - (sums[1:p] / sums[:1])[:, None] * sums[1:]
        squares = products.hi.diagonal()
        lengths = np.sqrt(np.where(squares > SUM_ERROR * moments.squares.hi[free:p], squares, np.inf))
        gram = products.hi[:, : p - free] / lengths / lengths[:, None]
        cross = np.ldexp(products.hi[:, -1] / lengths, moments.exponent[-1])
        return Lasso(moments, scale, ridge, free, gram, cross, np.ldexp(lengths, moments.exponent[free:p]))

    def largest(self) -> float:
        """The least penalty at which every penalised coefficient is 0."""
        usable = np.isfinite(self.unit)
        pull = np.abs(self.cross[usable]) * self.unit[usable] / self.scale[self.free :][usable]
        return float(pull.max(initial=0.0))

    def path(self, lassos: Floats) -> Floats:
        """(p, penalties) working coefficients of the shifted output, each solve starting from the last."""
        search = _ActiveSet(self.gram, self.cross)
        coef = np.zeros((len(self.scale), len(lassos)))
        for k in np.argsort(-lassos):
            coef[self.free :, k] = (
                search.minimise(lassos[k] * self.scale[self.free :] / self.unit) / self.unit
            )
        if self.free:
            means = self.moments.means().hi
            coef[0] = means[-1] - means[1:-1] @ coef[1:]
        return coef

    def exact(self, lasso: float) -> tuple[Extended, Floats, float]:
        """The solution in extended precision on the support that float64 finds, its error bound and df."""
        start = max(self.largest(), lasso, 1e-300)
        rough = self.path(np.append(np.geomspace(start, max(lasso, start * 1e-8), 8), lasso))[:, -1]
        support = (rough != 0) | (self.scale == 0)
        while True:
            active = np.flatnonzero(support)
            moments = self.moments.select(active)
            factor = factorise(moments, keep=np.ones(len(active), bool))
            pull = Extended(np.sign(rough[active]) * self.scale[active])[:, None] * lasso
            solved = factor.whitener.T @ (factor.effects - factor.whitener @ pull)
            flipped = solved.hi[:, 0] * np.sign(rough[active]) * self.scale[active] < 0
            if not flipped.any():
                break
            support[active[flipped]] = False

        norms, whitener = moments.norms, factor.whitener.hi
        reach = np.abs(whitener.T @ (whitener * norms[:-1])).sum(axis=1)
        working, error = Extended.zeros(len(rough)), np.zeros(len(rough))
        working[active] = solved[:, 0]
        error[active] = SUM_ERROR * reach * (norms[-1] + norms[:-1] @ np.abs(solved.hi[:, 0]))
        self._check(lasso, working)
        return working, error, len(active) - self.ridge * float(np.sum((whitener * self.scale[active]) ** 2))

    def _check(self, lasso: float, working: Extended) -> None:
        """The optimality conditions of the columns left at 0, in extended precision."""
        moments, exponent, p = self.moments, self.moments.exponent, len(working)
        fitted = moments.gram[:p, :p] @ working.ldexp(exponent[:p] - exponent[p])[:, None]
        pull = np.abs(np.ldexp((moments.gram[:p, p] - fitted[:, 0]).hi, exponent[:p] + exponent[p]))
        slack = 1e-10 * moments.norms[:p] * moments.norms[p]
        if (pull > lasso * self.scale * (1 + 1e-8) + slack).any():
            raise _not_converged()


def _not_converged() -> SolveError:
    return SolveError("The lasso did not converge: the columns are too nearly dependent. Add a little ridge.")


class _ActiveSet:
    """Minimises with the signs held, drops what reaches 0, and admits the worst violator."""

    def __init__(self, gram: Floats, cross: Floats) -> None:
        self.gram, self.cross = gram, cross
        self.coef, self.signs = np.zeros((2, len(cross)))
        self.active: Indices = np.arange(0)
        self.root: NDArray[Any] = np.empty((0, 0))

    def minimise(self, costs: Floats) -> Floats:
        from scipy.linalg import cho_solve

        for _ in range(_STEPS_PER_COLUMN * (len(costs) + 1)):
            active = self.active
            pull = self.cross[active] - costs[active] * self.signs[active]
            target = cho_solve((self.root, True), pull, check_finite=False) if active.size else pull
            if self._move(target - self.coef[active], 1.0) < 1:
                continue
            gradient = self.cross - self.gram @ self.coef
            noise = 16 * ROUNDING * (np.abs(self.cross).max(initial=0.0) + np.abs(self.coef).sum())
            excess = np.abs(gradient) - costs - noise
            excess[active] = 0.0
            if not (excess > 0).any():
                return self.coef
            column = int(excess.argmax())
            self._admit(column, np.sign(gradient[column]))
        raise _not_converged()

    def _move(self, direction: Floats, most: float) -> float:
        """Step along the direction until a coefficient reaches 0, if one does before `most`."""
        active = self.active
        shrinking = direction * self.signs[active] < 0
        steps = np.append(np.abs(self.coef[active][shrinking] / direction[shrinking]), most)
        first = int(steps.argmin())
        if np.isinf(steps[first]):
            raise _not_converged()
        self.coef[active] += steps[first] * direction
        if first == len(steps) - 1:
            return most
        leaving = active[shrinking][first]
        self.coef[leaving] = 0.0
        self._refactor(active[active != leaving])
        return float(min(steps[first], np.nextafter(most, 0)))

    def _admit(self, column: int, sign: float) -> None:
        from scipy.linalg import solve_triangular

        size, self.signs[column] = len(self.active), sign
        overlap = self.gram[self.active, column]
        row = solve_triangular(self.root, overlap, lower=True, check_finite=False) if size else overlap
        pivot = self.gram[column, column] - row @ row
        if pivot > _DEPENDENT:
            root = np.zeros((size + 1, size + 1))
            root[:size, :size], root[size, :size], root[size, size] = self.root, row, np.sqrt(pivot)
            self.active, self.root = np.append(self.active, column), root
        else:
            # Trading it for the columns that it depends on keeps the fit and lowers the penalty.
            trade = solve_triangular(self.root, row, lower=True, trans="T", check_finite=False)
            self.coef[column] = sign * self._move(-sign * trade, np.inf)
            self._refactor(np.append(self.active, column))

    def _refactor(self, active: Indices) -> None:
        try:
            self.active, self.root = active, np.linalg.cholesky(self.gram[np.ix_(active, active)])
        except np.linalg.LinAlgError:
            raise _not_converged() from None
