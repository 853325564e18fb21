"""What the passes need of a design, whether it comes from a formula or a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lsqkit.batch import Batch, Role
from lsqkit.design.levels import Levels
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Layout

INTERCEPT = "Intercept"
# The relative error that a column may carry from the steps that made it.
FLOAT64_ROUNDING = 64 * ROUNDING
FLOAT32_ROUNDING = 2.0**-22


@dataclass(frozen=True)
class Term:
    name: str
    columns: range
    variables: frozenset[int]


@dataclass(frozen=True)
class Columns:
    """The design's columns as the user sees them. The intercept is not among `terms`."""

    names: Sequence[str]
    layout: Layout
    terms: Sequence[Term]


@dataclass(frozen=True)
class Encoded:
    """The outputs in `rows` have lost the `offset` (rows,) and the absorbed `effects` (rows, outputs).

    `faults` maps a reason to unusable rows.
    """

    rows: Rows
    offset: Extended | None = None
    faults: dict[str, Mask] = field(default_factory=dict)
    effects: Extended | None = None


class Design(Protocol):
    @property
    def outputs(self) -> tuple[str, ...]: ...

    @property
    def intercept(self) -> bool: ...

    @property
    def is_plain(self) -> bool:
        """Whether the columns of `Rows` are just the constant and the `measured` numbers as they stand."""

    @property
    def measured(self) -> Sequence[str]:
        """The numeric predictors, whose range is recorded."""

    def roles(self, outputs: bool = True) -> dict[str, Role]:
        """The columns to read."""

    def levels_in(self, batch: Batch) -> Levels: ...

    def width(self, levels: Levels) -> int:
        """How many columns `Rows` has, with one for every level and one for the constant."""

    def relocate(self, old: Levels, new: Levels) -> Indices:
        """Where each column of `Rows` goes when levels are added."""

    def columns(self, levels: Levels) -> Columns: ...

    def encode(self, batch: Batch, levels: Levels, outputs: bool = True, strict: bool = True) -> Encoded:
        """The rows must be complete. Unless `strict`, a row that cannot be encoded is marked."""

    def derived_outputs(self, batch: Batch, rows: Rows | None = None) -> dict[str, Floats]:
        """The outputs that a formula works out from the columns."""

    def extent(self, batch: Batch, dense: Floats | None = None) -> Floats:
        """(2, measured) least and greatest values. `dense` has the same for the dense columns of `Rows`."""

    def outside(self, batch: Batch, extent: Floats) -> dict[str, Mask]:
        """For each predictor that leaves the extent, the rows where it does."""
