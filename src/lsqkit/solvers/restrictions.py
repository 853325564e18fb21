"""Linear restrictions on the coefficients, and the coordinates in which they are plain bounds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lsqkit.errors import OptionError, listing
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask

# Restrictions are written in decimals, so 0.1 + 0.2 = 0.3 to within this share of the terms.
AS_WRITTEN = 8 * ROUNDING


@dataclass(frozen=True)
class Restrictions:
    """Each lies between the two rows of `ends`: first the p coefficients, then the rows of `weights` @ β."""

    weights: Floats
    ends: Floats
    labels: list[str]

    @cached_property
    def equalities(self) -> Indices:
        """Their places. A bound never counts as one."""
        p = self.weights.shape[1]
        return np.asarray(p + np.flatnonzero(self.ends[0, p:] == self.ends[1, p:]))

    @cached_property
    def inequalities(self) -> Indices:
        """Their places, with those of the bounds."""
        return np.setdiff1d(np.flatnonzero(np.isfinite(self.ends).any(axis=0)), self.equalities)

    def involve(self, column: int) -> bool:
        """Whether any of them has a say in this coefficient."""
        return bool(np.isfinite(self.ends[:, column]).any() or self.weights[:, column].any())

    def contradiction(self, places: Iterable[int]) -> OptionError:
        """Names those that cannot all hold."""
        labels = list(dict.fromkeys(self.labels[place] for place in sorted(places)))
        if len(labels) == 1:
            return OptionError(f"The constraint {labels[0]} contradicts itself.")
        return OptionError(f"No coefficients can meet {listing(labels)}: these contradict each other.")


@dataclass(frozen=True)
class Basis:
    """p independent restrictions, `chosen` to be the coordinates θ. All of them are `matrix` @ θ.

    `norms` estimates the size of each coordinate's column.
    """

    restrictions: Restrictions
    chosen: Indices
    matrix: Extended
    norms: Floats

    @staticmethod
    def of_equalities(restrictions: Restrictions, norms: Floats) -> "Basis":
        """Each equality that says something new takes the place of a coefficient."""
        p = len(norms)
        basis = Basis(
            restrictions, np.arange(p), Extended(np.vstack([np.eye(p), restrictions.weights])), norms
        )
        for place in restrictions.equalities:
            if (options := basis.ranked(place, ~basis.fixed)).size:
                basis = basis.exchanged(options[0], place)
                continue
            row, target = basis.matrix.hi[place], restrictions.ends[0, place]
            terms = np.append(row * basis.fixed_values, -target)
            if abs(terms.sum()) > AS_WRITTEN * np.abs(terms).sum():
                raise restrictions.contradiction([place, *basis.chosen[row != 0]])
        return basis

    def with_inequalities(self) -> "Basis":
        """As many of them as can take the place of a coordinate without bounds."""
        basis = self
        for place in np.setdiff1d(self.restrictions.inequalities, self.chosen):
            unbounded = np.isinf(basis.ends[0]) & np.isinf(basis.ends[1])
            if (options := basis.ranked(place, unbounded)).size:
                basis = basis.exchanged(options[0], place)
        return basis

    @cached_property
    def ends(self) -> Floats:
        """(2, p): the bounds of the coordinates."""
        return self.restrictions.ends[:, self.chosen]

    @cached_property
    def fixed(self) -> Mask:
        """The coordinates that are equalities."""
        return np.isin(self.chosen, self.restrictions.equalities)

    @cached_property
    def fixed_values(self) -> Floats:
        """Of those coordinates, with 0 for the others."""
        return np.where(self.fixed, self.ends[0], 0.0)

    def ranked(self, place: int, allowed: Mask) -> Indices:
        """The coordinates that a restriction could replace. The first swamps the other columns least."""
        row = np.abs(self.matrix.hi[place])
        options = np.flatnonzero(allowed & (row > 0))[::-1]
        return options[np.argsort(self.norms[options] / row[options], kind="stable")]

    def exchanged(self, coordinate: int, place: int) -> "Basis":
        """With the restriction at `place` as that coordinate."""
        row, matrix = self.matrix[place], self.matrix.copy()
        touched = np.flatnonzero(matrix.hi[:, coordinate])
        column = matrix[touched, coordinate] / row[coordinate]
        left = matrix[touched] - column[:, None] * row
        left[np.abs(left.hi) <= AS_WRITTEN * np.abs(matrix.hi[touched])] = 0.0
        left[:, coordinate] = column
        matrix[touched] = left

        chosen, norm = self.chosen.copy(), self.norms[coordinate] / abs(row.hi[coordinate])
        norms = np.maximum(self.norms, norm * np.abs(row.hi))
        chosen[coordinate], norms[coordinate] = place, norm
        return replace(self, chosen=chosen, matrix=matrix, norms=norms)
