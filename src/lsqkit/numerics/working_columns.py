"""How the columns that are summed relate to the columns that the user asked for.

The arithmetic runs on *working* columns Z, shifted and with powers centred. They span the same
space as the user's X, with Z = X M for a unit upper triangular M, so coefficients are β = M β_working.
"""

from dataclasses import dataclass

import numpy as np

from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.moments import Moments
from lsqkit.numerics.rows import Rows


@dataclass(frozen=True)
class Centring:
    """The block of M, and of its inverse, for the design columns that centred powers involve."""

    columns: Indices
    forward: Extended
    backward: Extended


@dataclass(frozen=True)
class Layout:
    """The design's columns, in the formula's order.

    `positions` finds each among the `width` columns of `Rows`; position 0, if used, comes first and is
    the intercept. `rounding` is the relative error that each column's data may carry.
    """

    positions: Indices
    width: int
    rounding: Floats
    centring: Centring | None = None

    @property
    def intercept(self) -> bool:
        return bool(len(self.positions) and self.positions[0] == 0)

    def spread(self, values: Floats) -> Floats:
        """From a number for each term to one for each column of `Rows`."""
        spread = np.zeros(self.width)
        spread[self.positions] = values
        return spread


@dataclass(frozen=True)
class WorkingColumns:
    """A layout and a shift for each of its `width` columns. Shifts need an intercept to absorb them."""

    layout: Layout
    shift: Floats

    def to_user(self, working: Extended) -> Extended:
        """M @ working, for coefficients in columns."""
        centring = self.layout.centring
        if centring is None and not np.count_nonzero(self.shift):
            return working
        user, shift = working.copy(), self.shift[self.layout.positions]
        user[0] = user[0] - (working.T @ shift[:, None])[:, 0]
        if centring is not None:
            user[centring.columns] = centring.forward @ user[centring.columns]
        return user

    def magnified(self, size: Floats) -> Floats:
        """|M| @ size: how large the terms that `to_user` adds up can be."""
        total, centring = size.copy(), self.layout.centring
        total[:1] += np.abs(self.shift[self.layout.positions]) @ size
        if centring is not None:
            total[centring.columns] = np.abs(centring.forward.hi) @ total[centring.columns]
        return total

    def user_columns(self, working: Extended) -> Extended:
        """working @ M⁻¹, which turns working columns into the user's."""
        user = working + working[:, :1] * self.shift[self.layout.positions]
        if (centring := self.layout.centring) is not None:
            user[:, centring.columns] = user[:, centring.columns] @ centring.backward
        return user

    def projection(self, matrix: Extended) -> "Projection":
        """The linear map Z @ matrix, ready to apply to batches."""
        spread = Extended.zeros(self.layout.width, matrix.shape[1])
        spread[self.layout.positions] = matrix
        return Projection(spread, self.shift)


def working_moments(
    moments: Moments, layout: Layout, free_intercept: bool = True
) -> tuple[Moments, WorkingColumns]:
    """The moments of the layout's columns, still shifted if a free intercept can absorb that."""
    if not (layout.intercept and free_intercept):
        moments = moments.unshifted()
    return moments.select(layout.positions), WorkingColumns(layout, moments.shift[: layout.width])


@dataclass(frozen=True)
class Projection:
    """The linear map (z − shift) @ matrix, for rows z that are laid out as in `Rows`."""

    matrix: Extended
    shift: Floats

    def unshifted(self) -> Extended:
        """The matrix for the columns of `Rows` as they stand, which are quicker to multiply."""
        matrix = self.matrix.copy()
        matrix[0] = matrix[0] - (matrix.T @ self.shift[:, None])[:, 0]
        return matrix

    def __call__(self, rows: Rows, exact: bool = True) -> Extended:
        return rows.times(self.matrix, self.shift, exact)
