"""The lasso and the elastic net on the moments."""

from dataclasses import dataclass

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.linalg.active_set import Outcome, minimise
from lsqkit.linalg.extended import Extended, Floats
from lsqkit.linalg.moments import Moments

# An answer is refused if the errors in the sums could change it by this share.
_UNSOUND = 1e-3
# A coefficient is tied with 0 if its error is worth no more than this share of its penalty.
_TIE = 1e-12


def not_converged() -> SolveError:
    return SolveError(
        "The lasso did not converge: the columns are too nearly dependent for so small a penalty, or the "
        "weights or the rows' sizes differ too much. Raise the penalty, or add a little ridge."
    )


@dataclass(frozen=True)
class Lasso:
    """½ ‖y − Zβ‖² + lasso Σ scale |β| for one output, from moments that hold any ridge."""

    moments: Moments
    scale: Floats
    ridge: float
    free: int
    unit: Floats

    @staticmethod
    def of(moments: Moments, scale: Floats, ridge: float) -> "Lasso":
        """The penalties act on scale · β. A scale of 0, for the first column only, leaves it free."""
        free = int(scale[0] == 0)
        if ridge:
            moments = moments.with_ridge(Extended.of(ridge).sqrt() * scale)
        lengths = (moments.centred_norms() if free else moments.norms)[free:-1]
        return Lasso(moments, scale, ridge, free, np.where(lengths > 0, lengths, np.inf))

    def largest(self) -> float:
        """The least penalty at which every penalised coefficient is 0."""
        gram, exponent = self.moments.gram[: len(self.scale)], self.moments.exponent
        cross = gram[:, -1] - gram[:, 0] * (gram[0, -1:] / gram[0, :1]) if self.free else gram[:, -1]
        pull = np.ldexp(np.abs(cross.hi), exponent[:-1] + exponent[-1])[self.free :] / self.scale[self.free :]
        return float(pull[np.isfinite(self.unit)].max(initial=0.0)) * (1 + 1e-15)

    def path(self, lassos: Floats) -> Floats:
        """(p, penalties) working coefficients of the shifted output."""
        order = np.argsort(-lassos)
        return self._solve(lassos[order])[0].hi[np.argsort(order)].T

    def exact(self, lasso: float) -> tuple[Extended, Floats, float]:
        """The working coefficients, a bound on their error, and the degrees of freedom."""
        coefs, errors, variances = self._solve(np.array([lasso]))
        coef, error, variance = coefs[0], errors[0], variances[0]
        active = (coef.hi != 0) | (self.scale == 0)
        shrinkage = self.ridge * float(variance[active] @ self.scale[active] ** 2) if self.ridge else 0.0
        return coef, error, active.sum() - shrinkage

    def _solve(self, lassos: Floats) -> tuple[Extended, Floats, Floats]:
        moments, p = self.moments, len(self.scale)
        design, output = moments.exponent[:p], moments.exponent[p]
        costs = (Extended(lassos[:, None]) * self.scale).ldexp(-design - output)
        norms = np.sqrt(np.abs(moments.squares.hi))
        gram = Extended(moments.gram.hi[:p, :p], moments.gram.low[:p, :p])
        found = minimise(gram, moments.gram[:p, p][None], norms[p], costs, path=True)

        coef, error = found.coef, found.error
        dependent = np.isinf(found.variance)
        if (dependent & (costs.hi > 0) & (error > 1e-18 * costs.hi)).any():
            raise not_converged()
        error[dependent] = 0.0
        sizes = np.abs(coef.hi)
        tied = (sizes <= error) & (error * norms[:p] ** 2 <= _TIE * costs.hi)
        coef[tied] = error[tied] = 0.0
        unsound = error @ norms[:p] > _UNSOUND * (norms[p] + sizes @ norms[:p])
        if (found.outcomes != Outcome.SOLVED).any() or unsound.any():
            raise not_converged()
        shift = output - design
        return coef.ldexp(shift), np.ldexp(error, shift), np.ldexp(found.variance, -2 * design)
