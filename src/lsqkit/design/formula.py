"""The design that a formula describes, with what it has learned from the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from lsqkit.batch import Batch, Role
from lsqkit.design import powers
from lsqkit.design.bases import BASES, State
from lsqkit.design.calls import (
    FACTORS,
    basis_of,
    data_nodes,
    factor_source,
    inputs_of,
    is_factor,
    learner_of,
    reference_level,
)
from lsqkit.design.coding import CodedTerm, Variable, coded
from lsqkit.design.expressions import UNITS, Evaluator, Kind
from lsqkit.design.lags import with_shifted_columns
from lsqkit.design.levels import Levels, LevelSet
from lsqkit.design.protocol import FLOAT32_ROUNDING, FLOAT64_ROUNDING, INTERCEPT, Columns, Encoded, Term
from lsqkit.design.reading import roles_of
from lsqkit.design.syntax import Node, parse_formula
from lsqkit.design.terms import Formula, expand
from lsqkit.errors import listing
from lsqkit.linalg.extended import Extended, Floats, Indices, Mask, side_by_side
from lsqkit.linalg.rows import Rows, Sparse
from lsqkit.linalg.working_columns import Layout


@dataclass(frozen=True)
class FormulaDesign:
    """`learned` is keyed by the label of a basis, and `centres` by that of a ladder's base.

    `follows_ref` is False only in models saved in version 1, whose columns must keep their order.
    `time_gap` is the step of its lags. `marks` has the signs, such as %, on the numbers of a file.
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

    @cached_property
    def formula(self) -> Formula:
        factors = {name for name, kind in self.kinds.items() if kind == "label"}
        parts = with_shifted_columns(parse_formula(self.text), self.kinds)
        return expand(parts if self.has_outputs else parts._replace(left=None), self.dot, factors)

    @property
    def intercept(self) -> bool:
        return self.formula.intercept

    @cached_property
    def encoded_variables(self) -> tuple[Variable, ...]:
        """Those of the terms, and then those that only the instruments have."""
        units = {name: UNITS[kind] for name, kind in self.kinds.items() if kind in UNITS}
        nodes = (*self.formula.variables, *self.formula.instrument_variables)
        return tuple(self._variable(node, units) for node in nodes)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.encoded_variables[: len(self.formula.variables)]

    def _variable(self, node: Node, units: dict[str, str]) -> Variable:
        if is_factor(node, self.kinds):
            bare = replace(node, children=inputs_of(node)) if node.is_call(*FACTORS) else node
            return Variable(node, _name(bare), None, reference_level(node), FLOAT64_ROUNDING)
        single = any(self.kinds.get(name) == "float32" for name in node.names())
        suffixes = basis_of(node).suffixes if node.is_call(*BASES) else [""]
        # A basis is an exact function of the stored values, so their rounding says nothing of its rank.
        rounding = FLOAT32_ROUNDING if single and len(suffixes) == 1 else FLOAT64_ROUNDING
        return Variable(node, _name(node, units), suffixes, None, rounding)

    @cached_property
    def terms(self) -> tuple[CodedTerm, ...]:
        return tuple(coded(self.formula, self.variables, self.follows_ref))

    @cached_property
    def _encoded_terms(self) -> tuple[CodedTerm, ...]:
        """The instruments have columns in `Rows` too, coded as if they followed the exogenous terms."""
        formula = self.formula
        if not formula.instruments:
            return self.terms
        exogenous = formula.terms[: -formula.instrumented]
        first_stage = replace(formula, terms=exogenous + formula.instruments)
        return (*self.terms, *list(coded(first_stage, self.encoded_variables, True))[len(exogenous) :])

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(map(_name, self.formula.outputs))

    @cached_property
    def _predictors(self) -> dict[str, Role]:
        return roles_of(self.formula.inputs, self.kinds, self.formula.keys)

    @cached_property
    def measured(self) -> tuple[str, ...]:
        numeric = roles_of(
            [variable.node for variable in self.variables if variable.suffixes is not None], self.kinds
        )
        return tuple(name for name in numeric if self.kinds[name] != "label")

    @cached_property
    def is_plain(self) -> bool:
        bare = [tuple(v.node.kind == "name" and v.node.text for v in term.variables) for term in self.terms]
        numbers = all(self.kinds[name] in ("number", "float32") for name in self._predictors)
        more = self.formula.offsets or self.formula.absorbed or any((self.marks or {}).values())
        return numbers and not more and bare == [(name,) for name in self.measured]

    @cached_property
    def ladders(self) -> dict[Node, list[tuple[int, int]]]:
        return powers.ladders(self.terms) if self.formula.intercept or self.formula.absorbed else {}

    def unlearned(self) -> list[Node]:
        """The bases that have yet to learn, and whose inputs are ready."""

        def waiting(node: Node) -> list[Node]:
            calls = (part for part in data_nodes(node) if learner_of(part, self.kinds))
            return [call for call in calls if call.label() not in self.learned]

        formula = self.formula
        nodes = (
            node
            for node in (*formula.outputs, *formula.inputs, *formula.keys, *formula.instrument_variables)
            if node.children
        )
        return list(
            dict.fromkeys(call for node in nodes for call in waiting(node) if len(waiting(call)) == 1)
        )

    def evaluator(self, batch: Batch, strict: bool = True) -> Evaluator:
        return Evaluator(batch, self.kinds, self.learned, strict)

    @cached_property
    def _cuts(self) -> list[Node]:
        """The factors that cut() makes at given breaks, with nothing to learn first."""
        sources = (factor_source(variable.node) for variable in self.variables)
        cuts = (node for node in sources if node.is_call("cut"))
        return [node for node in cuts if not any(learner_of(part, self.kinds) for part in data_nodes(node))]

    def beyond_breaks(self, batch: Batch, missing: Mapping[str, Mask]) -> dict[str, Mask]:
        """As in R, a number in none of the intervals of cut() is a missing value."""
        found = {}
        for call in self._cuts:
            beyond = self.evaluator(batch, strict=False).intervals(call).codes < 0
            for name in missing.keys() & call.names():
                beyond &= ~missing[name]
            if beyond.any():
                found[call.label()] = beyond
        return found

    def centred_on(self, batch: Batch) -> "FormulaDesign":
        """Any centre near the data will do, so one batch settles it."""
        if not batch.size or not self.ladders:
            return self
        values = self.evaluator(batch)
        return replace(
            self, centres={base.label(): float(values.number(base).hi.mean()) for base in self.ladders}
        )

    def roles(self, outputs: bool = True) -> dict[str, Role]:
        names = self.kinds if outputs else self._predictors
        return {name: "label" if self.kinds[name] == "label" else "number" for name in names}

    def levels_in(self, batch: Batch) -> Levels:
        if self.fixed_levels is not None:
            return self.fixed_levels
        values = self.evaluator(batch)
        return {
            v.name: LevelSet.of(values.labels(v.node)) for v in self.encoded_variables if v.suffixes is None
        }

    def _starts(self, levels: Levels) -> tuple[list[int], int]:
        """Where each term begins in `Rows`, the dense ones first, and where they end."""
        starts, width = [0] * len(self._encoded_terms), 1
        for index, term in sorted(enumerate(self._encoded_terms), key=lambda pair: pair[1].sparse):
            starts[index], width = width, width + term.width(levels)
        return starts, width

    def width(self, levels: Levels) -> int:
        return 1 + sum(term.width(levels) for term in self._encoded_terms)

    def relocate(self, old: Levels, new: Levels) -> Indices:
        (starts, width), (new_starts, _) = self._starts(old), self._starts(new)
        positions = np.arange(width)
        for term, start, new_start in zip(self._encoded_terms, starts, new_starts, strict=True):
            if term.sparse:
                moved = [
                    new[v.name].index(old[v.name].names).tolist()
                    if v.suffixes is None
                    else range(v.size(old))
                    for v in term.variables
                ]
                positions[start : start + term.width(old)] = new_start + term.cells(moved, new)
        return positions

    def columns(self, levels: Levels, instruments: bool = False) -> Columns:
        """With `instruments`, theirs follow the terms'."""
        starts, width = self._starts(levels)
        names, positions, rounding = ([INTERCEPT], [0], [0.0]) if self.formula.intercept else ([], [], [])
        terms = []
        for term, start in zip(self._encoded_terms if instruments else self.terms, starts, strict=False):
            shown, cells = term.shown(levels)
            label = ":".join(variable.name for variable in term.variables)
            terms.append(Term(label, range(len(names), len(names) + len(shown)), frozenset(term.indices)))
            names += shown
            positions += [start + cell for cell in cells]
            rounding += [max(variable.rounding for variable in term.variables)] * len(shown)

        centring, errors = None, np.array(rounding)
        if self.centres:
            rungs = {
                base.label(): [terms[t].columns[k] for t, k in ladder]
                for base, ladder in self.ladders.items()
            }
            errors[[column for ladder in rungs.values() for column in ladder[1:]]] = 0.0
            centring = powers.centring(rungs, self.centres, self.formula.intercept)
        return Columns(tuple(names), Layout(np.array(positions, np.intp), width, errors, centring), terms)

    def encode(self, batch: Batch, levels: Levels, outputs: bool = True, strict: bool = True) -> Encoded:
        values, faults = self.evaluator(batch, strict), dict[str, Mask]()
        numbers, codes = {}, {}
        for k, variable in enumerate(self.encoded_variables):
            if not outputs and k >= len(self.formula.variables):
                # Predictions need no instruments.
                numbers |= (
                    {k: [Extended(np.zeros(batch.size))] * len(variable.suffixes)}
                    if variable.suffixes
                    else {}
                )
                codes |= {} if variable.suffixes else {k: np.zeros(batch.size, np.int32)}
            elif variable.suffixes is not None:
                numbers[k] = values.columns(variable.node)
            else:
                labels = values.labels(variable.node)
                codes[k] = levels[variable.name].index(labels.levels)[labels.codes]
                if (unseen := codes[k] < 0).any():
                    found = listing(
                        (repr(labels.levels[code]) for code in np.unique(labels.codes[unseen])), 3
                    )
                    faults[f"a level of {variable.name} that the fit has not seen ({found})"] = unseen
                    codes[k][unseen] = 0

        dense = {k: term.products(numbers) for k, term in enumerate(self._encoded_terms) if not term.sparse}
        for base, ladder in self.ladders.items() if self.centres else ():
            centred = power = values.number(base) - self.centres[base.label()]
            for term, column in ladder[1:]:
                dense[term][column] = power = power * centred
        columns = tuple(column for products in dense.values() for column in products)
        sparse = None
        if any(term.sparse and term.width(levels) for term in self._encoded_terms):
            sparse = self._sparse(levels, numbers, codes, 1 + len(columns), batch.size)

        offset = reduce(add, map(values.number, self.formula.offsets)) if self.formula.offsets else None
        observed = side_by_side([values.number(node) for node in self.formula.outputs]) if outputs else None
        if observed is not None and offset is not None:
            observed = observed - offset[:, None]
        encoded = self._absorb(Encoded(Rows(batch.size, columns, sparse, observed), offset, faults), values)
        encoded.faults.update({f"an undefined {label}": rows for label, rows in values.undefined.items()})
        return encoded

    def _absorb(self, encoded: Encoded, values: Evaluator) -> Encoded:
        """Only a `WithinDesign` knows the effects."""
        if self.formula.absorbed:
            raise self.formula.keys[0].error("Factors cannot be absorbed here. Write them as terms, with C()")
        return encoded

    def _sparse(
        self,
        levels: Levels,
        numbers: dict[int, list[Extended]],
        codes: dict[int, np.ndarray],
        leading: int,
        size: int,
    ) -> Sparse:
        """One non-zero a row for each numeric column of each term with a factor."""
        starts, width = self._starts(levels)
        indices, entries = [], []
        for term, start in zip(self._encoded_terms, starts, strict=True):
            if term.sparse and term.width(levels):
                cell = term.first_cell(codes, levels) + np.int32(start - leading)
                indices += [cell + np.int32(place) for place in term.numeric_cells(levels)]
                entries += term.products(numbers) or [Extended(np.broadcast_to(1.0, size))]
        values = None
        if any(term.sparse and not codes.keys() >= set(term.indices) for term in self._encoded_terms):
            joined = side_by_side(entries)
            values = Extended(joined.hi.ravel(), None if joined.lo is None else joined.lo.ravel())
        return Sparse(
            np.arange(size + 1) * len(indices), np.column_stack(indices).ravel(), values, width - leading
        )

    def _measurements(self, batch: Batch) -> list[Floats]:
        values = self.evaluator(batch)
        return [values.number(Node("name", name)).hi for name in self.measured]

    def extent(self, batch: Batch, dense: Floats | None = None) -> Floats:
        return (
            np.array([(column.min(), column.max()) for column in self._measurements(batch)]).reshape(-1, 2).T
        )

    def outside(self, batch: Batch, extent: Floats) -> dict[str, Mask]:
        bounded = zip(self.measured, self._measurements(batch), *extent, strict=True)
        return {name: rows for name, x, low, high in bounded if (rows := (x < low) | (x > high)).any()}


def _name(node: Node, units: dict[str, str] | None = None) -> str:
    """A bare column goes by its own name, without backticks."""
    if node.kind != "name" or node.shown:
        return node.label(units)
    return f"{node.text}[{units[node.text]}]" if units and node.text in units else node.text
