"""From a batch to the rows that count, encoded and weighted. Those that do not count are dropped."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from lsqkit.batch import Batch, Labels
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels
from lsqkit.design.parser import parse_expression
from lsqkit.design.protocol import Columns, Design
from lsqkit.design.syntax import Node
from lsqkit.design.within import WithinDesign
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.numerics.rows import Rows
from lsqkit.passes.row_options import PRECISIONS, SUBSET, RowOptions

T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    """The usable rows of a batch. `kept` is their places in it, and None if that is all of them."""

    batch: Batch
    kept: Indices | None
    precision: Floats | None
    counts: Floats | None
    missing: dict[str, Mask]
    incomplete: int
    singletons: int = 0
    excluded: int = 0

    def take(self, rows: Indices) -> "Sample":
        precision, counts = (None if each is None else each[rows] for each in (self.precision, self.counts))
        kept = rows if self.kept is None else self.kept[rows]
        return replace(self, batch=self.batch.take(rows), kept=kept, precision=precision, counts=counts)

    @property
    def places(self) -> Indices | slice:
        return slice(None) if self.kept is None else self.kept

    @property
    def weights(self) -> Floats | None:
        return self.counts if self.precision is None else self.precision * self.copies

    @property
    def copies(self) -> Floats:
        return np.ones(self.batch.size) if self.counts is None else self.counts


@dataclass(frozen=True)
class Encoder:
    """A row needs a value in every column of its batch, unless the formula has a way to do without.

    If `trusting`, matrices are not searched for missing values: that would cost a pass over them, and the
    sums reveal any.
    """

    design: Design
    row_options: RowOptions
    levels: Levels = field(default_factory=dict)
    trusting: bool = False

    @cached_property
    def columns(self) -> Columns:
        return self.design.columns(self.levels)

    @property
    def formula_design(self) -> FormulaDesign:
        """The design, for code that only a formula can reach."""
        assert isinstance(self.design, FormulaDesign)
        return self.design

    @property
    def absorbed_rank(self) -> int:
        return self.design.absorption.rank if isinstance(self.design, WithinDesign) else 0

    @property
    def has_smooths(self) -> bool:
        return isinstance(self.design, FormulaDesign) and bool(self.design.structure.smooths)

    @cached_property
    def for_sums(self) -> "Encoder":
        """For a task that only sums over the rows, and takes each batch's columns dense or sparse."""
        if not isinstance(self.design, WithinDesign):
            return self
        return replace(self, design=replace(self.design, keeps_sparse=True))

    def without_options(self) -> "Encoder":
        """For rows that need only be encoded, whatever weights or clusters the fit's own rows had."""
        return replace(self, row_options=RowOptions())

    def sample(self, batch: Batch, keep_weightless: bool = False) -> Sample:
        if SUBSET not in batch.columns:
            return self._complete(batch, keep_weightless)
        chosen = np.flatnonzero(np.asarray(batch.columns[SUBSET]))
        sample = self._complete(batch.having({}, without=[SUBSET]).take(chosen), keep_weightless)
        kept = chosen if sample.kept is None else chosen[sample.kept]
        return replace(sample, kept=kept, excluded=batch.size - len(chosen))

    def _complete(self, batch: Batch, keep_weightless: bool) -> Sample:
        missing: dict[str, Mask] = {}
        totals = batch.totals
        all_finite = len(totals) == len(batch.columns) and math.isfinite(sum(totals.values()))
        for name, column in () if all_finite else batch.columns.items():
            if name in totals and math.isfinite(totals[name]):
                continue
            if (rows := self._missing(name, column, batch)) is not None and rows.any():
                holds_outputs = name == "y" and not isinstance(self.design, FormulaDesign)
                missing |= self._by_output(column) if holds_outputs else {name: rows}
        missing = self.gaps(batch, missing)
        precision, counts = self.row_options.read(batch)
        unusable = list(missing.values())
        incomplete = int(np.logical_or.reduce(unusable).sum()) if missing else 0
        if not keep_weightless:
            unusable += [
                values == 0 for values in (precision, counts) if values is not None and not values.all()
            ]
        sample = Sample(
            batch, kept=None, precision=precision, counts=counts, missing=missing, incomplete=incomplete
        )
        if unusable:
            sample = sample.take(np.flatnonzero(~np.logical_or.reduce(unusable)))
        return sample if keep_weightless else self._without_singletons(sample)

    @cached_property
    def _option_nodes(self) -> list[Node]:
        options = self.row_options
        expressions = filter(None, map(options.expression, PRECISIONS))
        return [
            *(Node("name", name) for name in (*options.column_names(), *options.by)),
            *map(parse_expression, expressions),
        ]

    def gaps(self, batch: Batch, missing: dict[str, Mask]) -> dict[str, Mask]:
        """What makes rows incomplete, given where each column is `missing`."""
        if not isinstance(self.design, FormulaDesign):
            return missing
        return self.design.gaps(batch, missing, self._option_nodes if missing else ())

    def _by_output(self, outputs: Any) -> dict[str, Mask]:
        absent = np.isnan(outputs).reshape(len(outputs), -1)
        return {self.design.outputs[k]: absent[:, k] for k in np.flatnonzero(absent.any(axis=0)).tolist()}

    def _without_singletons(self, sample: Sample) -> Sample:
        if not (isinstance(self.design, WithinDesign) and self.design.absorption.singletons):
            return sample
        kept = np.flatnonzero(~self.design.singletons(sample.batch))
        dropped = sample.batch.size - len(kept)
        return replace(sample.take(kept), singletons=dropped) if dropped else sample

    @property
    def _cohorts(self) -> list[str]:
        """A cohort that is never treated may be infinite."""
        variable = self.design.staggered if isinstance(self.design, FormulaDesign) else None
        return variable.node.children[0].names() if variable else []

    def _missing(self, name: str, column: Any, batch: Batch) -> Mask | None:
        if isinstance(column, Labels):
            return column.codes < 0 if column.codes.min(initial=0) < 0 else None
        if column.dtype.kind not in "fmM" or (self.trusting and column.ndim == 2):
            return None
        if column.dtype.kind in "mM":
            # DuckDB stores an infinite date or time as the greatest integer of its type.
            greatest = np.iinfo(np.int32 if column.dtype == "M8[D]" else np.int64).max
            missing, infinite = np.isnat(column), np.nonzero(np.abs(column.view(np.int64)) == greatest)
        elif np.isfinite(column if isinstance(column, np.ndarray) else column.data).all():
            return None
        elif isinstance(column, np.ndarray):
            missing = np.isnan(column)
            infinite = np.nonzero(np.isinf(column))
        else:
            entries = column.tocoo()
            missing = np.isin(np.arange(batch.size), entries.row[np.isnan(entries.data)])
            infinite = tuple(axis[np.isinf(entries.data)] for axis in entries.coords)
        if infinite[0].size and name not in (*self.row_options.column_names(), *self._cohorts):
            if column.ndim == 2:
                name = (self.design.measured if name == "X" else self.design.outputs)[infinite[1][0]]
            raise DataError(f"Column {name!r} is infinite at {batch.locate(int(infinite[0][0]))}.")
        return np.asarray(missing if missing.ndim == 1 else missing.any(axis=1))

    def rows(self, sample: Sample, levels: Levels | None = None) -> Rows:
        encoded = self.design.encode(sample.batch, self.levels if levels is None else levels)
        if encoded.faults:
            raise DataError(f"The data changed between passes: it now has {next(iter(encoded.faults))}.")
        if sample.precision is None and sample.counts is None:
            return encoded.rows
        return replace(encoded.rows, precision=sample.precision, counts=sample.counts)

    def apply(self, task: Callable[[Rows], T], batch: Batch) -> T | None:
        sample = self.sample(batch)
        return task(self.rows(sample)) if sample.batch.size else None
