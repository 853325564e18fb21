"""The design that a formula describes, with what it has learned from the training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add, or_
from typing import TypeAlias

import numpy as np

from lsqkit.batch import Batch, Labels, Role
from lsqkit.batch.keys import in_cells
from lsqkit.batch.labels import Codebook
from lsqkit.design.calls import FACTORS, inputs_of
from lsqkit.design.coding import CodedTerm, Variable
from lsqkit.design.expressions import Evaluator, Kind, kind_of
from lsqkit.design.lags import unshifted
from lsqkit.design.levels import Levels, LevelSet
from lsqkit.design.protocol import Columns, Encoded
from lsqkit.design.structure import Structure, centring, structure_of
from lsqkit.design.summaries import State
from lsqkit.design.syntax import Node
from lsqkit.design.terms import Formula
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask, side_by_side
from lsqkit.numerics.rows import Repeated, Rows, Sparse

# The columns of each numeric variable, by its index.
Numbers: TypeAlias = dict[int, list[Extended]]
# The values of a term that has only factors.
_ONES: list[Extended | None] = [None]


@dataclass(frozen=True)
class FormulaDesign:
    """`learned` is keyed by the label of a basis, and `centres` by that of a ladder's base.

    `follows_ref` and `orders_smooths` are False only in older saved models, whose columns keep their order.
    `marks` has the signs, such as %, on the numbers of a file,
    `codebooks` the labels of its codes, and `variable_labels` those of its columns.
    """

    text: str
    dot: tuple[str, ...]
    kinds: dict[str, Kind]
    learned: dict[str, list[State]] = field(default_factory=dict)
    centres: dict[str, float] = field(default_factory=dict)
    has_outputs: bool = True
    follows_ref: bool = True
    orders_smooths: bool = True
    fixed_levels: Levels | None = None  # for a fit of some rows that has the terms of all
    marks: dict[str, str] | None = None
    codebooks: dict[str, Codebook] = field(default_factory=dict)
    variable_labels: dict[str, str] = field(default_factory=dict)
    peers: tuple["FormulaDesign", ...] = ()  # whose incomplete rows are dropped too
    joint: Structure | None = None  # stands in for the text, in a design with several formulas' columns

    @cached_property
    def structure(self) -> Structure:
        kinds = tuple(self.kinds.items())
        return self.joint or structure_of(
            self.text,
            self.dot,
            kinds,
            outputs=self.has_outputs,
            follows_ref=self.follows_ref,
            orders_smooths=self.orders_smooths,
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
        """The codebook of a labelled column, or of the factor that C() makes of one."""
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

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        formula = self.formula
        return (*formula.outputs, *formula.inputs, *formula.keys, *formula.instrument_variables)

    @cached_property
    def staggered(self) -> Variable | None:
        """The variable that sunab() makes."""
        found = [variable for variable in self.structure.factors if variable.node.is_call("sunab")]
        uses = [term for term in self.structure.sparse_terms if any(v in found for v in term.variables)]
        if found and (len(uses) > 1 or len(uses[0].variables) > 1 or uses[0] not in self.terms):
            raise found[-1].node.error("A formula takes one sunab(), as a term by itself")
        return found[0] if found else None

    def gaps(self, batch: Batch, missing: Mapping[str, Mask], also: Sequence[Node]) -> dict[str, Mask]:
        """Of the columns' `missing` values, those that leave a term or one of `also` without a value.

        As in R, a number in no interval of cut() is missing too. So is a cohort that is always treated.
        """
        found, designs = dict(missing), (self, *self.peers)
        nodes = [*also, *(node for design in designs for node in design.nodes)] if missing else []
        spared = {name for node in nodes if node.children and _may_spare(node) for name in node.names()}
        if spared := spared & missing.keys():
            kinds = {name: self.kinds.get(name) or kind_of(column) for name, column in batch.columns.items()}
            values, known = Evaluator(batch, kinds, {}), {name for design in designs for name in design.kinds}
            # New rows may come without the outputs and the instruments.
            gaps = [
                values.gaps(node)
                for node in nodes
                if spared & (names := {*node.names()}) and known & names <= kinds.keys()
            ]
            for name in spared:
                found[name] = np.zeros(batch.size, bool) | reduce(
                    or_, (own.get(name, False) for own in gaps), False
                )
        for design in designs:
            for call in design.structure.fixed_cuts:
                values = design.evaluator(batch, strict=False)
                found[call.label()] = (values.intervals(call).codes < 0) & ~values.is_missing(call)
        if self.staggered and (states := self.learned.get(label := self.staggered.node.label())):
            cohort = self.evaluator(batch, strict=False).unchecked(inputs_of(self.staggered.node)[0])
            found[label] = np.isin(cohort.hi, states[0]["always"])
        return {name: rows for name, rows in found.items() if rows.any()}

    def centred_on(self, batch: Batch) -> "FormulaDesign":
        """With a centre for each ladder of powers. Any near the data will do, so one batch settles it."""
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
        """With `instruments`, the instruments' columns follow the terms'."""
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
        expansions = centring(rungs, self.centres, self.formula.intercept)
        return replace(columns, layout=replace(columns.layout, rounding=rounding, centring=expansions))

    def encode(self, batch: Batch, levels: Levels, outputs: bool = True, strict: bool = True) -> Encoded:
        values = self.evaluator(batch, strict)
        faults: dict[str, Mask] = {}
        if self.structure.is_plain:
            columns, sparse = tuple(map(values.column, self.measured)), None
        else:
            # Predictions need neither the outputs nor the instruments.
            numbers, labels = self._variable_values(values, levels, instruments=outputs)
            columns = self._dense_columns(values, numbers)
            sparse = self._sparse_columns(levels, numbers, labels, faults) if labels else None

        offset = reduce(add, map(values.number, self.formula.offsets)) if self.formula.offsets else None
        observed = side_by_side([values.number(node) for node in self.formula.outputs]) if outputs else None
        if observed is not None and offset is not None:
            observed = observed - offset[:, None]
        rows = Rows(batch.size, columns, sparse, observed)
        encoded = self.without_effects(Encoded(rows, offset, faults), values)
        encoded.faults.update({f"an undefined {label}": rows for label, rows in values.undefined.items()})
        return encoded

    def _variable_values(
        self, values: Evaluator, levels: Levels, instruments: bool
    ) -> tuple[Numbers, dict[int, Labels]]:
        """The numbers and the factors' labels, by variable."""
        numbers: Numbers = {}
        labels: dict[int, Labels] = {}
        for k, variable in enumerate(self.structure.encoded_variables):
            needed = instruments or k < len(self.variables)
            if needed and variable.is_factor:
                labels[k] = values.labels(variable.node).compact()
            elif needed:
                numbers[k] = values.columns(variable.node)
            elif variable.is_factor:
                labels[k] = Labels(np.zeros(values.batch.size, np.int32), levels[variable.name].names[:1])
            else:
                numbers[k] = [Extended.zeros(values.batch.size)] * variable.size(levels)
        return numbers, labels

    def _dense_columns(self, values: Evaluator, numbers: Numbers) -> tuple[Extended, ...]:
        """The terms without a factor. The higher powers of a ladder are taken about its centre."""
        terms = enumerate(self.structure.encoded_terms)
        dense = {k: term.products(numbers) for k, term in terms if not term.sparse}
        for base, ladder in self.structure.ladders.items() if self.centres else ():
            centred = power = values.number(base) - self.centres[base.label()]
            for term, column in ladder[1:]:
                dense[term][column] = power = power * centred
        return tuple(column for products in dense.values() for column in products)

    def _sparse_columns(
        self, levels: Levels, numbers: Numbers, labels: dict[int, Labels], faults: dict[str, Mask]
    ) -> Sparse | None:
        """The terms with a factor. Each of their numeric columns has one non-zero in a row.

        Rows that share all their levels are encoded once. Rows with an unseen level go in `faults`.
        """
        starts, width = self.structure.starts(levels)
        placed = zip(self.structure.encoded_terms, starts, strict=True)
        terms = [(term, start) for term, start in placed if term.sparse and term.width(levels)]
        entries = [each for term, _ in terms for each in term.products(numbers) or _ONES]
        counts = [len(own.values) for own in labels.values()]
        cells, parts = in_cells([own.codes for own in labels.values()], counts, max(len(entries), 1))
        codes = {}
        for (k, own), part in zip(labels.items(), parts, strict=True):
            variable = self.structure.encoded_variables[k]
            codes[k], unseen = variable.codes(Labels(part, own.values, own.order), levels)
            faults |= {reason: found if cells is None else found[cells] for reason, found in unseen.items()}
        if not terms:
            return None
        leading, indices = terms[0][1], []
        for term, start in terms:
            cell = term.first_cell(codes, levels) + np.int32(start - leading)
            indices += [cell + np.int32(place) for place in term.numeric_cells(levels)]
        return Repeated.of_entries(np.column_stack(indices), entries, width - leading, cells)

    def without_effects(self, encoded: Encoded, values: Evaluator) -> Encoded:
        """A `WithinDesign` takes the absorbed effects out of the rows here."""
        if self.formula.absorbed:
            raise self.formula.keys[0].error("Factors cannot be absorbed here. Write them as terms, with C()")
        return encoded

    @property
    def output_keys(self) -> list[str]:
        """The name under which each output's mean is kept."""
        return [node.text if node.kind == "name" else node.title() for node in self.formula.outputs]

    def derived_outputs(self, batch: Batch, rows: Rows | None = None) -> dict[str, Floats]:
        """The outputs that are not columns. The batch's `rows` spare working them out again."""
        derived = [(k, node) for k, node in enumerate(self.formula.outputs) if node.kind != "name"]
        if rows is None or self.formula.offsets or self.formula.absorbed:
            return {node.title(): self.evaluator(batch).number(node).hi for _, node in derived}
        return {node.title(): rows.observed.hi[:, k] for k, node in derived}

    def _measurements(self, batch: Batch) -> list[Floats]:
        values = self.evaluator(batch)
        return [values.column(name).hi for name in self.measured]

    def extent(self, batch: Batch, dense: Floats | None = None) -> Floats:
        if dense is not None and self.is_plain:
            return dense
        ends = [(np.fmin.reduce(column), np.fmax.reduce(column)) for column in self._measurements(batch)]
        return np.array(ends).reshape(-1, 2).T

    def outside(self, batch: Batch, extent: Floats) -> dict[str, Mask]:
        bounded = zip(self.measured, self._measurements(batch), *extent, strict=True)
        return {name: rows for name, x, low, high in bounded if (rows := (x < low) | (x > high)).any()}


def _may_spare(node: Node) -> bool:
    """Whether an expression can have a value although one of its columns has none."""
    return any(
        part.is_call("is.na", "ifelse", "sunab") or {"&", "|"} & {*part.operators} for part in node.walk()
    )
