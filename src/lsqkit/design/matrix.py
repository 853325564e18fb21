"""The design of `fit_arrays`: a dense or sparse matrix taken as it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lsqkit.batch import Batch, Role
from lsqkit.design.levels import Levels
from lsqkit.design.protocol import FLOAT32_ROUNDING, FLOAT64_ROUNDING, INTERCEPT, Columns, Encoded, Term
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.summary import summary_of
from lsqkit.numerics.working_columns import Layout


@dataclass(frozen=True, eq=False)
class Numbered(Sequence[str]):
    """The names `before`, then x0, x1 and so on. A million take longer to spell than many fits do."""

    size: int
    before: tuple[str, ...] = ()

    @cached_property
    def _spelt(self) -> tuple[str, ...]:
        return (*self.before, *[f"x{k}" for k in range(self.size)])

    def __len__(self) -> int:
        return len(self.before) + self.size

    def __getitem__(self, index: Any) -> Any:
        return self._spelt[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spelt)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._spelt == tuple(other)


@dataclass(frozen=True)
class _Terms(Sequence[Term]):
    """A term for each column from the `first` on. There may be millions, so each is made on request."""

    names: Sequence[str]
    first: int

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        k = range(len(self))[index]
        if isinstance(k, range):
            return [self[each] for each in k]
        return Term(self.names[k], range(self.first + k, self.first + k + 1), frozenset([k]))


def plain_columns(measured: Sequence[str], intercept: bool, float32: tuple[int, ...]) -> Columns:
    """The columns of a design that takes each as it stands. `float32` lists the single-precision ones."""
    width, first = 1 + len(measured), int(intercept)
    rounding = np.full(width, FLOAT64_ROUNDING)
    rounding[0] = 0.0
    if float32:
        rounding[1:][list(float32)] = FLOAT32_ROUNDING
    names = measured
    if intercept:
        names = (
            Numbered(measured.size, (INTERCEPT,))
            if isinstance(measured, Numbered)
            else (INTERCEPT, *measured)
        )
    return Columns(
        names, Layout(np.arange(1 - first, width), width, rounding[1 - first :]), _Terms(measured, first)
    )


@dataclass(frozen=True)
class MatrixDesign:
    """Batches hold the matrices "X" and "y". `named` says that the names came from a table."""

    measured: Sequence[str]
    outputs: tuple[str, ...]
    intercept: bool
    float32: tuple[int, ...]
    named: bool

    @property
    def is_plain(self) -> bool:
        return True

    def roles(self, outputs: bool = True) -> dict[str, Role]:
        return {"X": "number", "y": "number"} if outputs else {"X": "number"}

    def levels_in(self, batch: Batch) -> Levels:
        return {}

    def width(self, levels: Levels) -> int:
        return 1 + len(self.measured)

    def relocate(self, old: Levels, new: Levels) -> Indices:
        return np.arange(self.width(old))

    def columns(self, levels: Levels) -> Columns:
        return plain_columns(self.measured, self.intercept, self.float32)

    def encode(self, batch: Batch, levels: Levels, outputs: bool = True, strict: bool = True) -> Encoded:
        matrix: Any = batch.columns["X"]
        observed = Extended.of(np.asarray(batch.columns["y"])) if outputs else None
        if isinstance(matrix, np.ndarray):
            return Encoded(Rows(batch.size, (Extended.of(matrix),), None, observed))
        return Encoded(Rows(batch.size, (), Sparse.of(matrix), observed))

    def derived_outputs(self, batch: Batch, rows: Rows | None = None) -> dict[str, Floats]:
        return {}

    def extent(self, batch: Batch, dense: Floats | None = None) -> Floats:
        if dense is not None and dense.shape[1] == len(self.measured):
            return dense
        return summary_of(self.encode(batch, {}, outputs=False).rows)[2:, 1:].copy()

    def outside(self, batch: Batch, extent: Floats) -> dict[str, Mask]:
        matrix: Any = batch.columns["X"]
        if not isinstance(matrix, np.ndarray):
            return {}
        beyond = (matrix < extent[0]) | (matrix > extent[1])
        return {self.measured[k]: beyond[:, k] for k in np.flatnonzero(beyond.any(axis=0)).tolist()}
