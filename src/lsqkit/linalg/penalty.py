"""How the penalties and the bounds fall on each column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsqkit.linalg.extended import Extended, Floats, Indices, Mask


@dataclass(frozen=True)
class Penalty:
    """Σ factor (½ ridge (scale β)² + lasso |scale β|), with β between the two rows of `bounds`."""

    scale: Extended
    factor: Floats
    bounds: Floats

    @cached_property
    def lasso(self) -> Extended:
        """What multiplies |β| under a lasso penalty of 1."""
        return self.scale * self.factor

    @cached_property
    def ridge(self) -> Extended:
        """What multiplies ½ β² under a ridge penalty of 1."""
        return self.lasso * self.scale

    @cached_property
    def free(self) -> Mask:
        """The columns that have neither a penalty nor a bound."""
        return np.asarray((self.factor == 0) & np.isinf(self.bounds).all(axis=0))

    def take(self, columns: Indices) -> "Penalty":
        """For some of the columns."""
        return Penalty(self.scale[columns], self.factor[columns], self.bounds[:, columns])

    def standardized(self, deviations: Extended) -> "Penalty":
        """With these standard deviations as the scale. A constant column keeps a scale of 1."""
        return Penalty(deviations + (deviations.hi == 0), self.factor, self.bounds)

    def pull(self, gradient: Floats) -> Floats:
        """The size of a gradient at 0, where the bounds let the coefficient follow it, and otherwise 0."""
        pull = np.abs(gradient)
        lower, upper = self.bounds
        if lower.max(initial=-1) >= 0 or upper.min(initial=1) <= 0:
            pull[np.where(gradient > 0, upper <= 0, lower >= 0)] = 0.0
        return pull
