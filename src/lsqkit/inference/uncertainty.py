"""The covariance of the effects z = Q'Wy. Every standard error and test follows from it."""

from dataclasses import dataclass

import numpy as np

from lsqkit.linalg.extended import Floats, column_norms

# A robust covariance is singular along a direction with less than this share of its largest deviation.
_SINGULAR = 1e-10


@dataclass(frozen=True)
class Uncertainty:
    """Output k's effects have covariance scale[k]² · root[k]' root[k], where no `root` means the identity.

    `df` is that of the t and F statistics; `most_restrictions` is the highest rank that `root` can have.
    """

    scale: Floats
    df: float
    root: Floats | None = None
    most_restrictions: float = np.inf

    def std_error(self, directions: Floats) -> Floats:
        """(k, m), for the k combinations directions @ z."""
        if self.root is None:
            return column_norms(directions.T)[:, None] * self.scale
        return np.column_stack([column_norms(root @ directions.T) for root in self.root]) * self.scale

    def f_statistic(self, directions: Floats, values: Floats, given: int = 0) -> Floats:
        """(m,): Wald's F that `values` (k, m), estimated along orthonormal directions, are 0.

        The first `given` of them are conditioned on rather than tested. NaN where the covariance is singular.
        """
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            standard = values / self.scale
            if self.root is not None:
                standard = np.column_stack(
                    [self._whitened(*pair, directions) for pair in zip(self.root, standard.T, strict=True)]
                )
            return (standard[given:] ** 2).mean(axis=0)  # type: ignore[no-any-return]

    def _whitened(self, root: Floats, values: Floats, directions: Floats) -> Floats:
        if len(values) <= self.most_restrictions and np.isfinite(root).all():
            triangle = np.linalg.qr(root @ directions.T, mode="r")
            if np.abs(triangle.diagonal()).min() > _SINGULAR * np.abs(root).max():
                return np.linalg.solve(triangle.T, values)  # type: ignore[return-value]
        return values * np.nan
