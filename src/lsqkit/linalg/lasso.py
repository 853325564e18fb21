"""The lasso and the elastic net on the moments."""

from dataclasses import dataclass

import numpy as np

from lsqkit.linalg.active_set import ActiveSet, not_converged
from lsqkit.linalg.cholesky import factorize
from lsqkit.linalg.extended import Extended, Floats, column_norms
from lsqkit.linalg.moments import SUM_ERROR, Moments


@dataclass(frozen=True)
class Lasso:
    """½ ‖target − matrix β‖² + lasso Σ costs |β| for one output, from the factor of its moments.

    The factor has the condition of the design, where the moments have its square. A free intercept has
    been eliminated, and the columns have length 1: working coefficients are β / unit.
    """

    moments: Moments
    scale: Floats
    ridge: float
    free: int
    matrix: Floats
    target: Floats
    unit: Floats

    @staticmethod
    def of(moments: Moments, scale: Floats, ridge: float) -> "Lasso":
        """The penalties act on scale · β. A scale of 0, for the first column only, leaves it free."""
        moments, free = moments.with_ridge(Extended.of(ridge).sqrt() * scale), int(scale[0] == 0)
        cholesky = factorize(moments)
        root = cholesky.root.hi[free:, free:]
        lengths = column_norms(root)
        unit = np.where(lengths > 1e-13 * moments.norms[free:-1], lengths, np.inf)
        return Lasso(moments, scale, ridge, free, root / unit, cholesky.effects.hi[free:, 0], unit)

    def largest(self) -> float:
        """The least penalty at which every penalised coefficient is 0."""
        usable = np.isfinite(self.unit)
        pull = (
            np.abs(self.target @ self.matrix[:, usable]) * self.unit[usable] / self.scale[self.free :][usable]
        )
        return float(pull.max(initial=0.0))

    def path(self, lassos: Floats) -> Floats:
        """(p, penalties) working coefficients of the shifted output, each solve starting from the last."""
        search = ActiveSet(self.matrix, self.target)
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
            cholesky = factorize(moments, keep=np.ones(len(active), bool))
            pull = Extended(np.sign(rough[active]) * self.scale[active])[:, None] * lasso
            solved = cholesky.whitener.T @ (cholesky.effects - cholesky.whitener @ pull)
            flipped = solved.hi[:, 0] * np.sign(rough[active]) * self.scale[active] < 0
            if not flipped.any():
                break
            support[active[flipped]] = False

        norms, whitener = moments.norms, cholesky.whitener.hi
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
            raise not_converged()
