"""The value of an expression on a batch. Arithmetic keeps its low parts, so powers lose nothing."""

import operator
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit import limits
from lsqkit.batch import Batch, Column, Labels
from lsqkit.batch.keys import KeyIndex
from lsqkit.batch.labels import codebook_of
from lsqkit.batch.long_numbers import LongNumbers
from lsqkit.batch.spelling import BOOLEAN, meaning
from lsqkit.design import cohorts
from lsqkit.design.arguments import ARITHMETIC, TRUTHS, constant, level_of, members_of
from lsqkit.design.bases import BASES
from lsqkit.design.calls import FACTORS, basis_of, data_nodes, inputs_of, is_factor, is_logical, learner_of
from lsqkit.design.conversions import as_numbers, cut_of
from lsqkit.design.functions import FUNCTIONS
from lsqkit.design.summaries import State
from lsqkit.design.syntax import COMPARISONS, Node
from lsqkit.errors import DataError, suggestion
from lsqkit.numerics.extended import Extended, Floats, Mask

Kind: TypeAlias = Literal["number", "float32", "label", "labelled", "date", "datetime", "duration"]
UNITS = {"date": "days", "datetime": "seconds", "duration": "seconds"}
OPERATORS = ARITHMETIC | {
    "&": lambda a, b: Extended.of(np.logical_and(a.hi, b.hi)),
    "|": lambda a, b: Extended.of(np.logical_or(a.hi, b.hi)),
    "%/%": lambda a, b: _floor(a / b),
    "%%": lambda a, b: a - b * _floor(a / b),
}
_ORDERINGS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_DTYPE_KINDS = {"date": "M", "datetime": "M", "duration": "m"}


def kind_of(column: Column) -> Kind:
    if isinstance(column, Labels):
        return "labelled" if column.codebook and column.codebook.numeric else "label"
    kind = column.dtype.kind
    if kind == "f":
        return "float32" if column.itemsize < 8 else "number"
    if kind == "M":
        return "date" if np.datetime_data(column.dtype)[0] in ("Y", "M", "W", "D") else "datetime"
    return "duration" if kind == "m" else "number"


def is_missing(column: Column) -> Mask:
    return column.codes < 0 if isinstance(column, Labels) else np.asarray(np.isnan(column))


def _floor(x: Extended) -> Extended:
    whole = np.floor(x.hi)
    return Extended.of(whole) + np.where(whole == x.hi, np.floor(x.low), 0.0)


@dataclass
class Evaluator:
    """If `strict`, an undefined value such as log(−1) is an error; otherwise `undefined` marks its rows."""

    batch: Batch
    kinds: Mapping[str, Kind]
    learned: Mapping[str, list[State]]
    strict: bool = True
    undefined: dict[str, Mask] = field(default_factory=dict)

    def columns(self, node: Node) -> list[Extended]:
        if not node.is_call(*BASES):
            return [self.number(node)]
        basis = basis_of(node)
        inputs = [self.number(child) for child in basis.inputs]
        with np.errstate(all="ignore"):
            columns = basis.evaluate(inputs, self.learned.get(node.label(), []))
            is_finite = np.isfinite(sum(column.hi.sum() for column in columns))
        return columns if is_finite else [self._finite(column, node) for column in columns]

    def number(self, node: Node) -> Extended:
        if node.kind == "name" and node.text in self.kinds:
            return self.column(node.text)
        return self._finite(self.unchecked(node), node)

    def unchecked(self, node: Node) -> Extended:
        """The value in each row, which may be NaN or infinite."""
        kinds = {self.kinds.get(name) for name in node.names()}
        if "date" in kinds and kinds & {"datetime", "duration"}:
            raise node.error("This mixes dates, which count days, with times, which count seconds")
        with np.errstate(all="ignore"):
            value = self._value(node)
        if value.shape:
            return value
        return Extended(np.full(self.batch.size, value.hi), np.full(self.batch.size, value.low))

    def labels(self, node: Node) -> Labels:
        if node.kind == "group" or node.is_call("I", *FACTORS):
            return self.labels(inputs_of(node)[0])
        if node.is_call("as.character"):
            labels = self.labels(inputs_of(node)[0])
            return Labels(labels.codes, labels.levels, "text")
        if node.kind == "text":
            return Labels(np.zeros(self.batch.size, np.int32), (node.text,))
        if node.is_call("ifelse") and is_factor(node, self.kinds, alone=True):
            return self._chosen_labels(*inputs_of(node))
        if node.is_call("cut", "sunab"):
            labels = self.intervals(node) if node.text == "cut" else self._cells(node)
            self._refuse(labels.codes < 0, node)
            return Labels(np.maximum(labels.codes, 0), labels.levels, labels.order)
        if node.kind == "name" and node.text in self.kinds:
            return Labels.of(self.batch.columns[node.text])
        values = self.number(node)
        if is_logical(node):
            return Labels(values.hi.astype(np.int32), BOOLEAN)
        float_type = self.float_type(node)
        if float_type is None and np.abs(values.hi).max(initial=0) >= 2**53:
            return Labels.of(LongNumbers(values.hi, values.low))
        return Labels.of(values.hi.astype(float_type))

    def intervals(self, call: Node) -> Labels:
        """The intervals of a call of cut(). A number in none of them is missing."""
        cut = cut_of(call)
        states = self.learned.get(call.label(), [])
        return cut.labels(self.number(cut.input).hi, states, self.float_type(cut.input))

    def _cells(self, call: Node) -> Labels:
        cohort, time = (self.unchecked(node).hi for node in inputs_of(call))
        return cohorts.cells(
            call, self.learned[call.label()][0], cohort, time, cohorts.time_kind(call, self.kinds)
        )

    def gaps(self, node: Node) -> dict[str, Mask]:
        """For each column, the rows in which the expression has no value because that column has none.

        As in R, is.na() always has a value, ifelse() needs only the branch that it takes, and one side of
        & or | may decide. A cohort that is missing is never treated.
        """
        if node.kind == "name":
            return {node.text: is_missing(self.batch.columns[node.text])} if node.text in self.kinds else {}
        children = () if node.is_call("is.na") else inputs_of(node)[node.is_call("sunab") :]
        parts = list(map(self.gaps, children))
        needed: list[Mask | bool] = [True] * len(parts)
        if node.is_call("ifelse"):
            needed[1:] = (~self._is_surely(children[0], truth) for truth in (False, True))
        elif node.operators[:1] in (("&",), ("|",)):
            decided = reduce(
                operator.or_, (self._is_surely(each, "|" in node.operators) for each in children)
            )
            needed = [~decided] * len(parts)
        found: dict[str, Mask] = {}
        for part, rows in zip(parts, needed, strict=True):
            found |= {name: found.get(name, False) | (own & rows) for name, own in part.items()}
        return found

    def is_missing(self, node: Node) -> Mask:
        return reduce(operator.or_, self.gaps(node).values(), np.zeros(self.batch.size, bool))

    def _is_surely(self, test: Node, truth: bool) -> Mask:
        """A test that learns from the rows cannot also choose them, so it decides nothing."""
        if any(learner_of(part, self.kinds) for part in data_nodes(test)):
            return np.zeros(self.batch.size, bool)
        values = replace(self, strict=False, undefined={}).unchecked(test).hi
        return np.asarray(((values != 0) == truth) & ~np.isnan(values) & ~self.is_missing(test))

    def is_factor(self, node: Node) -> bool:
        return is_factor(node, self.kinds)

    def columns_in(self, node: Node) -> list[str]:
        return [name for name in node.names() if name in self.kinds]

    def float_type(self, node: Node) -> np.dtype[Any] | None:
        """The type in which NumPy would hold an expression, or None if it has no column of floats."""
        types: list[np.dtype[Any]] = []
        for name in self.columns_in(node):
            column = self.batch.columns[name]
            if self.kinds[name] == "float32" and kind_of(column) == "number":
                types.append(np.dtype(np.float32))
            elif not isinstance(column, Labels | LongNumbers):
                types.append(np.dtype(np.int64) if self.kinds[name] in UNITS else column.dtype)
        has_floats = any(dtype.kind == "f" and dtype.itemsize <= 8 for dtype in types)
        return np.result_type(*types) if has_floats else None

    def in_units(self, times: NDArray[Any], column: str) -> Extended:
        """Times as the days or seconds in which a column is counted."""
        times = times.astype("M8[D]") if kind_of(times) == "date" else times
        unit = np.timedelta64(1, "D" if self.kinds[column] == "date" else "s")
        tick = np.ones((), times.dtype.str.replace("M", "m", 1))
        ticks = Extended.of(times.view(np.int64))
        return ticks / float(unit / tick) if tick < unit else ticks * float(tick / unit)

    def _chosen_labels(self, test: Node, yes: Node, no: Node) -> Labels:
        both, size = Labels.joined([self.labels(yes), self.labels(no)]), self.batch.size
        return Labels(np.where(self.number(test).hi != 0, both.codes[:size], both.codes[size:]), both.levels)

    def _refuse(self, rows: Mask, node: Node) -> None:
        """A value that is missing has got here only because nothing needs it."""
        if not rows.any() or not (rows := rows & ~self.is_missing(node)).any():
            return
        if self.strict:
            where = self.batch.locate(int(rows.argmax()))
            raise DataError(f"{node.label()} is undefined or infinite at {where}.")
        self.undefined[node.label()] = self.undefined.get(node.label(), False) | rows

    def _finite(self, value: Extended, node: Node) -> Extended:
        bad = ~np.isfinite(value.hi)
        if not bad.any():
            return value
        self._refuse(bad, node)
        return Extended(np.where(bad, 0.0, value.hi), np.where(bad, 0.0, value.low))

    def column(self, name: str) -> Extended:
        column = self.batch.columns[name]
        kind = self.kinds[name]
        if isinstance(column, Labels):
            numbers = column.numbers()
            if (words := np.isnan(numbers) & (column.codes >= 0)).any():
                example = column.levels[column.codes[words.argmax()]]
                raise DataError(f"Column {name!r} holds text, such as {example!r}, where numbers are needed.")
            column = numbers
        if not column.size:
            return Extended(np.empty(0))
        if column.dtype.kind not in _DTYPE_KINDS.get(kind, "biuf"):
            raise DataError(f"Column {name!r} held a {kind} when fitted, but holds a {kind_of(column)} here.")
        if isinstance(column, LongNumbers):
            return Extended(np.asarray(column), column.low)
        if kind not in UNITS:
            return Extended.of(column)
        values, missing = self.in_units(column, name), np.isnat(column)
        return values * np.where(missing, np.nan, 1.0) if missing.any() else values

    def _value(self, node: Node) -> Extended:
        match node.kind:
            case "name" if node.text in self.kinds:
                return self.column(node.text)
            case "number" if node.text.isdecimal() and 2**53 <= float(node.text) < 2**63:
                return Extended.of(np.array([int(node.text)]))[0]
            case "number" | "name":
                return Extended.of(float(constant(node) or TRUTHS.get(node.text, 0)))
            case "sign" if node.text == "!":
                return Extended.of(self._value(node.children[0]).hi == 0)
            case "group" | "sign":
                return -self._value(node.children[0]) if node.text == "-" else self._value(node.children[0])
            case "chain" if node.operators[0] in (*COMPARISONS, "%in%"):
                if len(node.children) > 2:
                    raise node.children[2].error("Join comparisons with &")
                return Extended.of(_compare(node.children[0], node.operators[0], node.children[1], self))
            case "chain" if node.operators[0] == "^":
                return self._power(*node.children)
            case "chain":
                return self._arithmetic(node)
            case "call" if node.text == "is.na":
                (inner,) = inputs_of(node)
                is_number = bool(inner.children) and not self.is_factor(inner)
                return Extended.of(self.is_missing(inner) | (is_number and np.isnan(self._value(inner).hi)))
            case "call" if node.text == "as.numeric" and self.is_factor(node.children[0]):
                learned = self.learned.get(node.label(), [{}])[0]
                return Extended.of(as_numbers(self.labels(node.children[0]), learned))
            case "call" if node.text in ("I", "as.numeric"):
                return self._value(node.children[0])
            case "call" if node.text in FUNCTIONS:
                return self._call(node)
            case "call" if node.text in BASES and len(basis_of(node).suffixes) == 1:
                return self.columns(node)[0]
        raise node.error(f"{node.label()} is not a single number")

    def _call(self, node: Node) -> Extended:
        function = FUNCTIONS[node.text]
        inputs = [self._value(child) for child in inputs_of(node)]
        if function.jumps:
            inputs[0] = Extended.of(inputs[0].hi.astype(self.float_type(node)))
        return function.value(*inputs)

    def _arithmetic(self, node: Node) -> Extended:
        value = self._value(node.children[0])
        for symbol, child in zip(node.operators, node.children[1:], strict=True):
            value = OPERATORS[symbol](value, self._value(child))
        return value

    def _power(self, base: Node, exponent: Node) -> Extended:
        power = constant(exponent)
        if power is not None and abs(power) > limits.DEGREE:
            raise exponent.past_limit(f"A power is past the limit of {limits.DEGREE}")
        if power is not None and power.is_integer():
            return self._value(base) ** int(power)
        return Extended.of(self._value(base).hi ** self._value(exponent).hi)


def _compare(left: Node, symbol: str, right: Node, values: Evaluator) -> Mask:
    """In the columns' own type, so that a float32 that prints as 0.3 equals 0.3."""
    if symbol == "%in%":
        return _is_among(left, members_of(right), values)
    if symbol in ("==", "!="):
        node, other = (left, right) if values.columns_in(left) else (right, left)
        if is_level(other, values.kinds) and _has_levels(node, values):
            return np.asarray(_is_among(node, [other], values) == (symbol == "=="))
        if (same := _same_level(node, other, values)) is not None:
            return np.asarray(same == (symbol == "=="))
    return np.asarray(_ORDERINGS[symbol](_difference(left, right, values), 0))


def is_level(node: Node, columns: Container[str]) -> bool:
    """Whether this is a constant that may name a level: text, a number, or True or False."""
    is_constant = node.kind == "text" or constant(node) is not None or node.label() in TRUTHS
    return is_constant and not any(name in columns for name in node.names())


def _has_levels(node: Node, values: Evaluator) -> bool:
    return node.kind == "text" or is_factor(node, values.kinds, alone=True)


def _is_among(node: Node, members: list[Node], values: Evaluator) -> Mask:
    numbers = [number for number in map(constant, members) if number is not None and abs(number) < 2**53]
    # A labelled column meets numbers by its codes.
    if values.is_factor(node) or (_has_levels(node, values) and len(numbers) < len(members)):
        labels = values.labels(node)
        return np.append(labels.meets(map(level_of, members)), False)[labels.codes]
    if len(numbers) == len(members):
        own = values.float_type(node)
        return np.isin(values.number(node).hi.astype(own), np.array(numbers, own))
    return reduce(operator.or_, (_compare(node, "==", member, values) for member in members))


def _is_date(node: Node, values: Evaluator) -> bool:
    return node.kind == "name" and values.kinds.get(node.text) in ("date", "datetime")


def _same_level(left: Node, right: Node, values: Evaluator) -> Mask | None:
    """Where two factors have the same level. None if their numbers must be compared instead."""
    if not (_has_levels(left, values) and _has_levels(right, values)):
        return None
    first, second = values.labels(left), values.labels(right)
    if "number" in (first.order, second.order) and (first.codebook or second.codebook):
        return None
    if first.codebook and second.codebook and not first.codebook.codes.keys() & second.codebook.codes.keys():
        return None
    return np.asarray(np.append(KeyIndex(first.keys).find(second.keys), -1)[second.codes] == first.codes)


def _difference(left: Node, right: Node, values: Evaluator) -> Floats:
    """Left less right, or 0 where the narrower of the two sides' types cannot tell them apart."""
    first, second = _side(left, right, values), _side(right, left, values)
    difference = np.where(first.hi == second.hi, first.low - second.low, first.hi - second.hi)
    types = [dtype for dtype in map(values.float_type, (left, right)) if dtype is not None]
    narrowest = min(types, default=np.dtype(float))
    equal = first.hi.astype(narrowest, copy=False) == second.hi.astype(narrowest, copy=False)
    if not types:
        # Long integers and times have more digits than float64. They step by 1, and by a nanosecond.
        timed = any(_is_date(part, values) for part in (*left.walk(), *right.walk()))
        equal &= np.abs(difference) < (0.5e-9 if timed else 0.5)
    return np.where(equal, 0.0, difference)


def _side(node: Node, other: Node, values: Evaluator) -> Extended:
    if node.kind != "text":
        return values.number(node) if values.columns_in(node) else values.unchecked(node)
    if not _is_date(other, values):
        return Extended.of(_number_for(node, other, values))
    try:
        return values.in_units(np.array([node.text], "M8"), other.text)
    except (ValueError, TypeError):
        raise node.error("Write a date as 2024-01-31, or a time as 2024-01-31T12:00") from None


def _number_for(text: Node, other: Node, values: Evaluator) -> NDArray[Any]:
    """Text beside numbers is the label of one of them, or else spells one."""
    is_column = other.kind == "name" and other.text in values.kinds
    codebook = codebook_of(values.batch.columns[other.text]) if is_column else None
    number = meaning(codebook.code(text.text) if codebook else text.text)
    if not isinstance(number, Decimal):
        hint = suggestion(text.text, codebook.codes) if codebook else ""
        raise text.error(
            f"{other.label()} is compared as numbers here, and {text.label()} is not one. {hint}".strip()
        )
    return np.array([int(number) if number == int(number) and abs(number) < 2**63 else float(number)])
