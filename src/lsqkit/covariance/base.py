"""The covariance of the effects z = Q'Wy. Every standard error and test follows from it."""

from dataclasses import dataclass

import numpy as np

from lsqkit.linalg.extended import Extended, Floats, column_norms

# A robust covariance is singular along a direction with less than this share of its largest deviation.
_SINGULAR = 1e-10


@dataclass(frozen=True)
class Covariance:
    """Output k's effects have covariance scale[k]² · roots[k]' roots[k], where no `roots` means the identity.

    `df` is that of the t and F statistics; `most_restrictions` is the highest rank that a root can have.
    """

    scale: Floats
    df: float
    roots: list[Extended] | None = None
    most_restrictions: float = np.inf

    def std_error(self, directions: Extended) -> Floats:
        """(k, m), for the k combinations directions @ z."""
        if self.roots is None:
            return column_norms(directions.hi.T)[:, None] * self.scale
        # A root has low parts only if it needs them.
        spreads = (
            root.hi @ directions.hi.T if root.lo is None else (root @ directions.T).hi for root in self.roots
        )
        return np.column_stack(list(map(column_norms, spreads))) * self.scale

    def f_statistic(self, directions: Floats, values: Floats, given: int = 0) -> Floats:
        """(m,): Wald's F that `values` (k, m), estimated along orthonormal directions, are 0.

        The first `given` of them are conditioned on rather than tested. NaN where the covariance is singular.
        """
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            standard = values / self.scale
            for output, root in enumerate(self.roots or ()):
                standard[:, output] = self._whitened(root.hi, standard[:, output], directions)
            return np.asarray((standard[given:] ** 2).mean(axis=0))

    def _whitened(self, root: Floats, values: Floats, directions: Floats) -> Floats:
        if len(values) <= self.most_restrictions and np.isfinite(root).all():
            triangle = np.asarray(np.linalg.qr(root @ directions.T, mode="r"))
            if np.abs(triangle.diagonal()).min() > _SINGULAR * np.abs(root).max():
                return np.asarray(np.linalg.solve(triangle.T, values))
        return values * np.nan
