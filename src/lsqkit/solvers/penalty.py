"""How the penalties and the bounds fall on each column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsqkit.numerics.extended import Extended, Floats, Indices, Mask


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
        is_plain = self.scale.lo is None and (self.scale.hi == 1).all()
        return Extended(self.factor) if is_plain else self.lasso * self.scale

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

    @cached_property
    def inverse_lasso(self) -> Floats:
        """1 / `lasso` in float64, or 0 for a column without a penalty."""
        return 1 / np.where(self.factor > 0, self.scale.hi * self.factor, np.inf)

    @cached_property
    def unavoidable(self) -> Mask:
        """The columns that no penalty can keep at 0."""
        return np.asarray((self.factor == 0) | (self.bounds[0] > 0) | (self.bounds[1] < 0))

    @cached_property
    def _has_signs(self) -> bool:
        return bool((self.bounds[0] >= 0).any() or (self.bounds[1] <= 0).any())

    def steepest(self, gradient: Floats, doubt: Floats | None = None) -> Floats:
        """How steeply the squared error can fall as a coefficient leaves 0, within its bounds."""
        if not self._has_signs:
            return np.abs(gradient) if doubt is None else np.abs(gradient) + doubt
        (lower, upper), margin = self.bounds, 0.0 if doubt is None else doubt
        return np.asarray(np.maximum((margin + gradient) * (upper > 0), (margin - gradient) * (lower < 0)))
