"""Text set against a table: which columns a formula reads, and the value of weights= or subset=."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Protocol

import numpy as np

from lsqkit import habits
from lsqkit.batch import Batch, Labels, Role, taken
from lsqkit.design.arguments import is_constant, members_of
from lsqkit.design.calls import FACTORS, data_nodes, factor_source, inputs_of, is_logical, learner_of
from lsqkit.design.expressions import Evaluator, is_level, kind_of
from lsqkit.design.lags import shifted_name, unshifted, with_shifted_columns
from lsqkit.design.parser import parse_expression, parse_formula
from lsqkit.design.smooths import Smooth
from lsqkit.design.syntax import Node
from lsqkit.design.terms import absorbed_factors, expand, is_over_dot
from lsqkit.errors import DataError, pointing
from lsqkit.numerics.extended import Floats, Mask


class Header(Protocol):
    """The names of a table's columns."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def resolve(self, name: str) -> str:
        """The header's own spelling of a name. A `DataError` if there is no such column."""


def _mentioned(node: Node) -> Iterable[Node]:
    """The names in one side of a formula, including those of terms that it removes."""
    if node.is_call("c"):
        return []
    if node.is_call("s") and (by := Smooth.of(node).by):
        return [*_mentioned(inputs_of(node)[0]), *_mentioned(by)]
    if node.kind in ("call", "subscript") and not (node.is_call("offset", "cbind") or is_over_dot(node)):
        return (part for part in data_nodes(node) if part.kind == "name")
    return [node] if node.kind == "name" else (name for child in node.children for name in _mentioned(child))


def resolved(nodes: Iterable[Node], header: Header) -> dict[str, str]:
    """The header's spelling of each name. pi and the like are constants, unless they are columns."""
    found = {}
    for node in nodes:
        for name in _mentioned(node):
            if not is_constant(name) or name.text in header.names:
                try:
                    column, lag = unshifted(name.text)
                    found[name.text] = shifted_name(header.resolve(column), lag)
                except DataError as error:
                    message = _translation(name.text, header) or str(error)
                    raise DataError(pointing(message, name.source, name.at)) from None
    return found


def _translation(name: str, header: Header) -> str | None:
    """For a name such as i.south, if there is such a column behind its prefix."""
    column, spelling = habits.translated_name(name) or (None, "")
    if column is None or column.casefold() not in map(str.casefold, header.names):
        return None
    return f"There is no column {name!r}. Stata's {name} is written {spelling} here"


def roles_of(nodes: Iterable[Node], columns: Collection[str], keys: Sequence[Node] = ()) -> dict[str, Role]:
    """A column that appears only as C(column), or among absorbed `keys`, is read as labels."""
    roles: dict[str, Role] = {}
    for node in (*nodes, *(key for key in keys if key.kind != "name")):
        if node.kind == "name":
            roles[node.text] = "any"
        elif node.is_call(*FACTORS) and (inner := factor_source(node)).kind == "name":
            roles.setdefault(inner.text, "label")
        else:
            roles |= {part.text: "any" for part in data_nodes(node) if part.kind == "name"}
    roles |= {key.text: "key" for key in keys if key.kind == "name" and key.text not in roles}
    return {name: role for name, role in roles.items() if name in columns}


def read_formula(
    text: str, header: Header, reserved: Iterable[str], *, outputs: bool
) -> tuple[tuple[str, ...], dict[str, Role]]:
    """The columns of `.`, which leaves out the outputs and `reserved`, and the role of each column used."""
    parts = with_shifted_columns(parse_formula(text), set(header.names))
    if parts.left is None and outputs:
        raise parts.right.error("The formula needs an output before the ~")
    absorbed = [
        node for factor in absorbed_factors(parts.absorbed) for node in (*factor.keys, *factor.slopes)
    ]
    later = [*absorbed, *filter(None, (parts.instrumented, parts.instruments))]
    on_right = resolved([parts.right, *later], header)
    if outputs and parts.left:
        on_left = resolved([parts.left], header)
    else:
        on_left = {name: name for name in parts.left.names()} if parts.left else {}

    dot: tuple[str, ...] = ()
    if any(node.kind == "dot" for node in parts.right.walk()):
        taken = {*on_left.values(), *map(header.resolve, reserved), *resolved(later, header).values()}
        spelling = {column: written for written, column in on_right.items()}
        dot = tuple([spelling.get(name, name) for name in header.names if name not in taken])
    return dot, dict(_roles(text, dot, frozenset({*on_left, *on_right, *dot}), outputs))


@lru_cache(maxsize=32)
def _roles(text: str, dot: tuple[str, ...], columns: frozenset[str], outputs: bool) -> dict[str, Role]:
    parts = with_shifted_columns(parse_formula(text), columns)
    formula = expand(parts if outputs else parts._replace(left=None), dot)
    roles = roles_of([*formula.inputs, *formula.instrument_variables], columns, formula.keys)
    for name in roles_of(formula.outputs, columns):
        is_plain_output = name not in roles and Node("name", name) in formula.outputs
        roles[name] = "number" if is_plain_output else "any"
    return roles


def expression_roles(text: str, header: Header) -> dict[str, Role]:
    """The columns that an expression reads."""
    node = parse_expression(text)
    for part in data_nodes(node):
        if learner_of(part, {}):
            raise part.error(f"{part.text}() depends on the other rows, so it can be used only in a formula")
    whole = [Node("call", "I", (node,))]
    return roles_of(whole, resolved(whole, header))


def named_levels(nodes: Iterable[Node], columns: Collection[str]) -> Iterator[tuple[str, Node]]:
    """Each constant that a column is tested for, as by ==, != or %in%, after the column's name."""
    for test in (part for node in nodes for part in node.walk()):
        if test.operators in (("==",), ("!=",), ("%in%",)):
            for side, other in test.children, test.children[::-1]:
                column = factor_source(side)
                while column.is_call("lag", "lead") or column.kind == "group":
                    column = column.children[0]
                if column.kind == "name" and column.text in columns:
                    is_list = other.is_call("c") or (test.operators == ("%in%",) and not other.names())
                    members = members_of(other) if is_list else [other]
                    yield from ((column.text, each) for each in members if is_level(each, columns))


def expression_values(text: str, batch: Batch, strict: bool) -> Floats:
    """NaN where it needs a missing value. An undefined value is an error if `strict`, and else NaN too."""
    return _values(parse_expression(text), batch, strict)


def holds(condition: str, batch: Batch) -> Mask:
    """As in R, a missing value leaves a condition undecided, and an undecided condition does not hold."""
    return np.asarray(_truth(parse_expression(condition), batch) == 1)


def _truth(node: Node, batch: Batch) -> Floats:
    """1, 0, or ½ if undecided. Then "and" is the least, and "or" the greatest."""
    if node.kind == "group":
        return _truth(node.children[0], batch)
    if node.kind == "sign" and node.text == "!":
        return 1 - _truth(node.children[0], batch)
    if node.operators[:1] in (("&",), ("|",)):
        combine = np.minimum if node.operators[0] == "&" else np.maximum
        return reduce(combine, (_truth(child, batch) for child in node.children))
    values = _values(node, batch, strict=False)
    if not is_logical(node) and not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise node.error("This is not true or false. Write a comparison, as in x > 0")
    return np.nan_to_num(values, nan=0.0 if node.operators == ("%in%",) else 0.5)


def _values(node: Node, batch: Batch, strict: bool) -> Floats:
    inputs = {name: batch.columns[name] for name in node.names() if name in batch.columns}
    for name, column in inputs.items():
        if isinstance(column, Labels) and column.order == "time":  # The formula takes these dates as levels.
            inputs[name] = taken(column.keys.astype("M8"), column.codes)
    kinds = {name: kind_of(column) for name, column in inputs.items()}
    evaluator = Evaluator(replace(batch, columns=inputs), kinds, {}, strict)
    values = (evaluator.number(node) if strict else evaluator.unchecked(node)).hi
    unknown = reduce(np.logical_or, evaluator.undefined.values(), evaluator.is_missing(node))
    return np.where(np.isfinite(values) & ~unknown, values, np.nan)
