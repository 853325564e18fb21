"""The value of an expression on a batch. Arithmetic keeps its low parts, so powers lose nothing."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit import limits
from lsqkit.batch import Batch, Column, Labels
from lsqkit.design.arguments import ARITHMETIC, BOOLEAN, TRUTHS, Arguments, constant, level_of
from lsqkit.design.bases import BASES, BasisFunction, State
from lsqkit.design.comparisons import compare
from lsqkit.design.syntax import COMPARISONS, Node
from lsqkit.errors import DataError, suggestion
from lsqkit.linalg.extended import Extended, Mask

Kind: TypeAlias = Literal["number", "float32", "label", "date", "datetime", "duration"]
UNITS = {"date": "days", "datetime": "seconds", "duration": "seconds"}
FACTORS = ("C", "factor")

FUNCTIONS = {
    name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "abs", "sin", "cos")
}
_KNOWN = (*FUNCTIONS, "sqrt", "I", *FACTORS, *BASES)
_DTYPE_KINDS = {"date": "M", "datetime": "M", "duration": "m"}


def kind_of(column: Column) -> Kind:
    if isinstance(column, Labels):
        return "label"
    if column.dtype.kind == "M":
        return "date" if np.datetime_data(column.dtype)[0] in ("Y", "M", "W", "D") else "datetime"
    if column.dtype.kind == "m":
        return "duration"
    return "float32" if column.dtype.kind == "f" and column.itemsize < 8 else "number"


@lru_cache(maxsize=256)
def basis_of(call: Node) -> BasisFunction:
    return BASES[call.text](call)


def inputs_of(node: Node) -> tuple[Node, ...]:
    """The children that are data rather than constant arguments. Checks the node on the way."""
    if node.kind == "dot" or ":" in node.operators or node.kind == "keyword":
        raise node.error(f"{(node.text or ':')!r} has no meaning inside a function")
    if node.kind == "subscript":
        raise node.error("A slope for each level, as in firm[t], goes after the |")
    if node.kind != "call":
        return node.children
    if node.text not in _KNOWN:
        hint = suggestion(node.text.split(".")[-1], _KNOWN, most=len(_KNOWN))
        raise node.error(f"There is no function {node.text}() here. {hint}")
    if node.text in BASES:
        return basis_of(node).inputs
    return Arguments.of(node, ["ref"] if node.text in FACTORS else []).inputs


def data_nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in inputs_of(node):
        yield from data_nodes(child)


def is_factor(node: Node, kinds: Mapping[str, Kind]) -> bool:
    if node.kind == "group" or node.is_call("I"):
        return is_factor(node.children[0], kinds)
    if node.kind == "chain":
        return node.operators[0] in (*COMPARISONS, "&", "|")
    return node.is_call(*FACTORS) or (node.kind == "name" and kinds.get(node.text) == "label")


def reference_level(node: Node) -> str | None:
    ref = Arguments.of(node, ["ref"]).given.get("ref") if node.is_call(*FACTORS) else None
    return None if ref is None else level_of(ref)


class Evaluator:
    """If `strict`, an undefined value such as log(−1) is an error; otherwise `undefined` marks its rows."""

    def __init__(
        self, batch: Batch, kinds: Mapping[str, Kind], learned: Mapping[str, list[State]], strict: bool = True
    ) -> None:
        self.batch = batch
        self.kinds = kinds
        self.learned = learned
        self.strict = strict
        self.undefined: dict[str, Mask] = {}

    def columns(self, node: Node) -> list[Extended]:
        if not node.is_call(*BASES):
            return [self.number(node)]
        basis = basis_of(node)
        inputs = [self.number(child) for child in basis.inputs]
        with np.errstate(all="ignore"):
            columns = basis.evaluate(inputs, self.learned.get(node.label(), []))
        return [self._finite(column, node) for column in columns]

    def number(self, node: Node) -> Extended:
        if node.kind == "name" and node.text in self.kinds:
            return self._column(node)
        kinds = {self.kinds.get(name) for name in node.names()}
        if "date" in kinds and kinds & {"datetime", "duration"}:
            raise node.error("This mixes dates, which count days, with times, which count seconds")
        with np.errstate(all="ignore"):
            value = self._value(node)
        return self._finite(value if value.shape else value + np.zeros(self.batch.size), node)

    def labels(self, node: Node) -> Labels:
        if node.kind == "group" or node.is_call("I", *FACTORS):
            return self.labels(inputs_of(node)[0])
        if node.kind == "name" and node.text in self.kinds:
            column = self.batch.columns[node.text]
            return column if isinstance(column, Labels) else Labels.of(column)
        values = self.number(node)
        if self.is_factor(node):
            return Labels(values.hi.astype(np.int32), BOOLEAN)
        float_type = self.float_type(node)
        if float_type is None and 2**53 <= np.abs(values.hi).max(initial=0) < 2**63:
            whole = values.hi.astype(np.int64)
            if (whole == values.hi).all():
                return Labels.of(whole + values.low.astype(np.int64))
        return Labels.of(values.hi.astype(float_type))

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
            elif not isinstance(column, Labels):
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

    def _finite(self, value: Extended, node: Node) -> Extended:
        bad = ~np.isfinite(value.hi)
        if not bad.any():
            return value
        if self.strict:
            raise DataError(
                f"{node.label()} is undefined or infinite at {self.batch.locate(int(bad.argmax()))}."
            )
        self.undefined[node.label()] = self.undefined.get(node.label(), False) | bad
        return Extended(np.where(bad, 0.0, value.hi), np.where(bad, 0.0, value.low))

    def _column(self, node: Node) -> Extended:
        column, kind = self.batch.columns[node.text], self.kinds[node.text]
        if isinstance(column, Labels):
            if not set(column.levels) <= set(BOOLEAN):
                example = column.levels[column.codes[0] if len(column) else 0]
                raise DataError(
                    f"Column {node.text!r} holds text, such as {example!r}, where numbers are needed."
                )
            return Extended(np.array([level == "True" for level in column.levels], float)[column.codes])
        if not column.size:
            return Extended(np.empty(0))
        if column.dtype.kind not in _DTYPE_KINDS.get(kind, "biuf"):
            raise DataError(
                f"Column {node.text!r} held a {kind} when fitted, but holds a {kind_of(column)} here."
            )
        if kind not in UNITS:
            return Extended.of(column)
        return self.in_units(column, node.text)

    def _value(self, node: Node) -> Extended:
        match node.kind:
            case "name" if node.text in self.kinds:
                return self._column(node)
            case "number" if node.text.isdecimal() and 2**53 <= float(node.text) < 2**63:
                return Extended.of(np.array([int(node.text)]))[0]
            case "number" | "name":
                return Extended.of(float(constant(node) or TRUTHS.get(node.text, 0)))
            case "group" | "sign":
                return -self._value(node.children[0]) if node.text == "-" else self._value(node.children[0])
            case "chain" if node.operators[0] in COMPARISONS:
                if len(node.children) > 2:
                    raise node.children[2].error("Join comparisons with &")
                return Extended.of(compare(node.children[0], node.operators[0], node.children[1], self))
            case "chain" if node.operators[0] == "^":
                return self._power(*node.children)
            case "chain":
                return self._arithmetic(node)
            case "call" if node.text == "I":
                return self._value(node.children[0])
            case "call" if node.text == "sqrt":
                return self._value(node.children[0]).sqrt()
            case "call" if node.text in FUNCTIONS:
                return Extended.of(FUNCTIONS[node.text](self._value(node.children[0]).hi))
            case "call" if node.text in BASES and len(basis_of(node).suffixes) == 1:
                return self.columns(node)[0]
        raise node.error(f"{node.label()} is not a single number")

    def _arithmetic(self, node: Node) -> Extended:
        value = self._value(node.children[0])
        for symbol, child in zip(node.operators, node.children[1:], strict=True):
            if symbol in "&|":
                join: Callable[..., Any] = np.logical_and if symbol == "&" else np.logical_or
                value = Extended.of(join(value.hi, self._value(child).hi))
            else:
                value = ARITHMETIC[symbol](value, self._value(child))
        return value

    def _power(self, base: Node, exponent: Node) -> Extended:
        power = constant(exponent)
        if power is not None and abs(power) > limits.DEGREE:
            raise exponent.past_limit(f"A power is past the limit of {limits.DEGREE}")
        if power is not None and power.is_integer():
            return self._value(base) ** int(power)
        return Extended.of(self._value(base).hi ** self._value(exponent).hi)
