"""The design that a formula describes, with what it has learned from the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from lsqkit.batch import Batch, Role
from lsqkit.batch.labels import Codebook
from lsqkit.design import encoding, powers
from lsqkit.design.bases import State
from lsqkit.design.calls import FACTORS, inputs_of
from lsqkit.design.coding import CodedTerm, Variable
from lsqkit.design.expressions import Evaluator, Kind
from lsqkit.design.lags import unshifted
from lsqkit.design.levels import Levels, LevelSet
from lsqkit.design.protocol import Columns, Encoded
from lsqkit.design.structure import Structure, structure_of
from lsqkit.design.syntax import Node
from lsqkit.design.terms import Formula
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask, side_by_side
from lsqkit.numerics.rows import Rows


@dataclass(frozen=True)
class FormulaDesign:
    """`learned` is keyed by the label of a basis, and `centres` by that of a ladder's base.

    `follows_ref` is False only in models saved in version 1, whose columns must keep their order.
    `time_gap` is the step of its lags. `marks` has the signs, such as %, on the numbers of a file,
    and `codebooks` the labels of its codes.
    """

    text: str
    dot: tuple[str, ...]
    kinds: dict[str, Kind]
    learned: dict[str, list[State]] = field(default_factory=dict)
    centres: dict[str, float] = field(default_factory=dict)
    has_outputs: bool = True
    follows_ref: bool = True
    fixed_levels: Levels | None = None  # for a fit of some rows that has the terms of all
    time_gap: float | None = None
    marks: dict[str, str] | None = None
    codebooks: dict[str, Codebook] = field(default_factory=dict)

    @cached_property
    def structure(self) -> Structure:
        kinds = tuple(self.kinds.items())
        return structure_of(
            self.text, self.dot, kinds, outputs=self.has_outputs, follows_ref=self.follows_ref
        )

    @property
    def formula(self) -> Formula:
        return self.structure.formula

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.structure.variables

    @property
    def terms(self) -> tuple[CodedTerm, ...]:
        return self.structure.terms

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.structure.outputs

    @property
    def measured(self) -> tuple[str, ...]:
        return self.structure.measured

    @property
    def intercept(self) -> bool:
        return self.formula.intercept

    @property
    def is_plain(self) -> bool:
        return self.structure.is_plain and not any((self.marks or {}).values())

    def codebook(self, node: Node) -> Codebook | None:
        """Of a labelled column, or of the factor that C() makes of one."""
        while node.is_call(*FACTORS):
            node = inputs_of(node)[0]
        return self.codebooks.get(unshifted(node.text)[0]) if node.kind == "name" else None

    def unlearned(self) -> list[Node]:
        """The bases that have yet to learn, and whose inputs are ready."""
        learners = self.structure.learners
        done = self.learned.keys()
        return [call for call, inner in learners.items() if call.label() not in done and inner <= done]

    def evaluator(self, batch: Batch, strict: bool = True) -> Evaluator:
        return Evaluator(batch, self.kinds, self.learned, strict)

    def beyond_breaks(self, batch: Batch, missing: Mapping[str, Mask]) -> dict[str, Mask]:
        """As in R, a number in none of the intervals of cut() is a missing value."""
        found = {}
        for call in self.structure.fixed_cuts:
            beyond = self.evaluator(batch, strict=False).intervals(call).codes < 0
            for name in missing.keys() & call.names():
                beyond &= ~missing[name]
            if beyond.any():
                found[call.label()] = beyond
        return found

    def centred_on(self, batch: Batch) -> "FormulaDesign":
        """Any centre near the data will do, so one batch settles it."""
        if not batch.size or not self.structure.ladders:
            return self
        values = self.evaluator(batch)
        return replace(
            self,
            centres={base.label(): float(values.number(base).hi.mean()) for base in self.structure.ladders},
        )

    def roles(self, outputs: bool = True) -> dict[str, Role]:
        names = self.kinds if outputs else self.structure.predictors
        return {name: "label" if self.kinds[name] in ("label", "labelled") else "number" for name in names}

    def levels_in(self, batch: Batch) -> Levels:
        if self.fixed_levels is not None:
            return self.fixed_levels
        values = self.evaluator(batch)
        return {v.name: LevelSet.of(values.labels(v.node)) for v in self.structure.factors}

    def width(self, levels: Levels) -> int:
        return self.structure.dense_width + sum(term.width(levels) for term in self.structure.sparse_terms)

    def relocate(self, old: Levels, new: Levels) -> Indices:
        if not self.structure.factors:
            return np.arange(self.structure.dense_width)
        starts, width = self.structure.starts(old)
        new_starts, _ = self.structure.starts(new)
        positions = np.arange(width)
        for term, start, new_start in zip(self.structure.encoded_terms, starts, new_starts, strict=True):
            if term.sparse:
                moved = [
                    new[v.name].index(old[v.name].names).tolist() if v.is_factor else range(v.size(old))
                    for v in term.variables
                ]
                positions[start : start + term.width(old)] = new_start + term.cells(moved, new)
        return positions

    def columns(self, levels: Levels, instruments: bool = False) -> Columns:
        """With `instruments`, theirs follow the terms'."""
        structure = self.structure
        columns = (
            structure.columns(levels, instruments)
            if structure.factors or instruments
            else structure.fixed_columns
        )
        if not self.centres:
            return columns
        rungs = {
            base.label(): [columns.terms[t].columns[k] for t, k in ladder]
            for base, ladder in structure.ladders.items()
        }
        rounding = columns.layout.rounding.copy()
        rounding[[column for ladder in rungs.values() for column in ladder[1:]]] = 0.0
        centring = powers.centring(rungs, self.centres, self.formula.intercept)
        return replace(columns, layout=replace(columns.layout, rounding=rounding, centring=centring))

    def encode(self, batch: Batch, levels: Levels, outputs: bool = True, strict: bool = True) -> Encoded:
        values = self.evaluator(batch, strict)
        faults: dict[str, Mask] = {}
        if self.structure.is_plain:
            matrix, sparse = batch.matrix(self.measured), None
            columns = tuple(map(values.column, self.measured)) if matrix is None else (Extended(matrix),)
        else:
            # Predictions need neither the outputs nor the instruments.
            numbers, codes, faults = encoding.variable_values(
                self.structure, values, levels, instruments=outputs
            )
            columns = encoding.dense_columns(self.structure, values, numbers, centres=self.centres)
            sparse = encoding.sparse_columns(
                self.structure, levels, numbers=numbers, codes=codes, size=batch.size
            )

        offset = reduce(add, map(values.number, self.formula.offsets)) if self.formula.offsets else None
        observed = side_by_side([values.number(node) for node in self.formula.outputs]) if outputs else None
        if observed is not None and offset is not None:
            observed = observed - offset[:, None]
        rows = Rows(batch.size, columns, sparse, observed)
        encoded = self.without_effects(Encoded(rows, offset, faults), values)
        encoded.faults.update({f"an undefined {label}": rows for label, rows in values.undefined.items()})
        return encoded

    def without_effects(self, encoded: Encoded, values: Evaluator) -> Encoded:
        """Only a `WithinDesign` knows the effects."""
        if self.formula.absorbed:
            raise self.formula.keys[0].error("Factors cannot be absorbed here. Write them as terms, with C()")
        return encoded

    def _measurements(self, batch: Batch) -> list[Floats]:
        values = self.evaluator(batch)
        return [values.column(name).hi for name in self.measured]

    def extent(self, batch: Batch, dense: Floats | None = None) -> Floats:
        if dense is not None and self.is_plain:
            return dense
        ends = [(column.min(), column.max()) for column in self._measurements(batch)]
        return np.array(ends).reshape(-1, 2).T

    def outside(self, batch: Batch, extent: Floats) -> dict[str, Mask]:
        bounded = zip(self.measured, self._measurements(batch), *extent, strict=True)
        return {name: rows for name, x, low, high in bounded if (rows := (x < low) | (x > high)).any()}
