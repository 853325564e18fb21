"""The covariance of the effects z = Q'Wy. Every standard error and test follows from it."""

from dataclasses import dataclass

import numpy as np

from lsqkit.numerics.extended import Extended, Floats, Mask, column_norms

# A sandwich is singular along a direction with less than this share of its largest deviation.
SINGULAR = 1e-10


@dataclass(frozen=True)
class Covariance:
    """Output k's effects are independent, with the deviation scale[k]. t and F have `df` degrees of freedom.

    `label` describes it in a summary. Directions are (k, r), for the k combinations directions @ z.
    """

    scale: Floats
    df: float
    label: str
    notes: tuple[str, ...] = ()

    def loadings(self, directions: Extended, output: int) -> Floats:
        """(k, r): L such that the combinations have the covariance L L'."""
        return np.asarray(directions.hi * self.scale[output])

    def std_error(self, directions: Extended) -> Floats:
        """(k, m)"""
        return column_norms(directions.hi.T)[:, None] * self.scale

    def blind(self, directions: Extended) -> Mask:
        """(k, m): the combinations whose variance the residuals say nothing of."""
        return np.zeros((len(directions), len(self.scale)), bool)

    def f_statistic(self, directions: Floats, values: Floats, given: int = 0) -> Floats:
        """(m,): Wald's F that `values` (k, m), estimated along orthonormal directions, are 0.

        The first `given` of them are conditioned on rather than tested. NaN where the covariance is singular.
        """
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.asarray((self._whitened(directions, values / self.scale)[given:] ** 2).mean(axis=0))

    def _whitened(self, directions: Floats, values: Floats) -> Floats:
        return values


@dataclass(frozen=True, kw_only=True)
class Sandwich(Covariance):
    """Output k's effects have the covariance scale[k]² · roots[k]' roots[k].

    No root has a rank above `most_restrictions`, and entries below `noise` may be rounding alone.
    """

    roots: list[Extended]
    noise: float
    most_restrictions: float = np.inf

    def _loadings(self, directions: Extended, output: int) -> Floats:
        # A root has low parts only if it needs them.
        root = self.roots[output]
        return directions.hi @ root.hi.T if root.lo is None else (directions @ root.T).hi

    def _deviations(self, directions: Extended) -> tuple[Floats, Mask]:
        each = [column_norms(self._loadings(directions, output).T) for output in range(len(self.roots))]
        deviations = np.column_stack(each)
        is_noise = deviations < self.noise * column_norms(directions.hi.T)[:, None]
        return deviations, is_noise & (self.scale > 0)

    def loadings(self, directions: Extended, output: int) -> Floats:
        return np.asarray(self._loadings(directions, output) * self.scale[output])

    def std_error(self, directions: Extended) -> Floats:
        deviations, blind = self._deviations(directions)
        return np.where(blind, np.nan, deviations * self.scale)

    def blind(self, directions: Extended) -> Mask:
        return self._deviations(directions)[1]

    def _whitened(self, directions: Floats, values: Floats) -> Floats:
        whitened = np.full_like(values, np.nan)
        for output, root in enumerate(self.roots):
            if len(values) <= self.most_restrictions and np.isfinite(root.hi).all():
                triangle = np.asarray(np.linalg.qr(root.hi @ directions.T, mode="r"))
                if np.abs(triangle.diagonal()).min() > max(SINGULAR * np.abs(root.hi).max(), self.noise):
                    whitened[:, output] = np.linalg.solve(triangle.T, values[:, output])
        return whitened
