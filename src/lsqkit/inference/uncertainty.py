"""The covariance of the effects z = Q'Wy. Every standard error and test follows from it."""

from dataclasses import dataclass

import numpy as np

from lsqkit.linalg.extended import Floats, column_norms

# A robust covariance is singular along a direction with less than this share of its largest variance.
_SINGULAR = 1e-13


@dataclass(frozen=True)
class Uncertainty:
    """Output k's effects have covariance scale[k]² · meat[k], where no `meat` means the identity.

    `df` is that of the t and F statistics; `most_restrictions` is the highest rank that `meat` can have.
    """

    scale: Floats
    df: float
    meat: Floats | None = None
    most_restrictions: float = np.inf

    def std_error(self, directions: Floats) -> Floats:
        """(k, m), for the k combinations directions @ z."""
        length = column_norms(directions.T)[:, None]
        if self.meat is None:
            return length * self.scale
        unit = directions / np.where(length > 0, length, 1.0)
        variance = np.array([((unit @ meat) * unit).sum(axis=1) for meat in self.meat]).T
        return length * np.sqrt(np.maximum(variance, 0.0)) * self.scale  # type: ignore[no-any-return]

    def f_statistic(self, directions: Floats, values: Floats, given: int = 0) -> Floats:
        """(m,): Wald's F that `values` (k, m), estimated along orthonormal directions, are 0.

        The first `given` of them are conditioned on rather than tested. NaN where the covariance is singular.
        """
        tested = len(values) - given
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            standard = values / self.scale
            if self.meat is not None and tested:
                blocks = directions @ self.meat @ directions.T
                standard = np.array(
                    [self._whitened(*pair) for pair in zip(blocks, standard.T, strict=True)]
                ).T
            return (standard[given:] ** 2).sum(axis=0) / tested  # type: ignore[no-any-return]

    def _whitened(self, covariance: Floats, values: Floats) -> Floats:
        if len(values) <= self.most_restrictions and np.isfinite(covariance).all():
            variances = np.linalg.eigvalsh(covariance)
            if variances[0] > _SINGULAR * variances[-1]:
                return np.linalg.solve(np.linalg.cholesky(covariance), values)  # type: ignore[return-value]
        return values * np.nan
