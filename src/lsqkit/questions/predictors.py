"""The predictors that a question can name, and columns that hold them at chosen values."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lsqkit.batch import Batch, Column, Labels
from lsqkit.design.calls import data_nodes, factor_source
from lsqkit.design.coding import Variable
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.hypotheses import squeezed
from lsqkit.design.levels import LevelSet
from lsqkit.design.syntax import Node
from lsqkit.errors import OptionError, suggestion
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.passes.encoder import Encoder
from lsqkit.questions.totals import Supposing

_TIME_TYPES = {"date": "M8", "datetime": "M8", "duration": "m8"}


@dataclass(frozen=True)
class Predictors:
    """A predictor is a column, or a factor made from columns, such as cut(x, 3)."""

    encoder: Encoder
    design: FormulaDesign

    @staticmethod
    def of(model: Model, request: str) -> "Predictors":
        if not isinstance(model.encoder.design, FormulaDesign):
            raise OptionError(f"{request} needs a formula, and this fit was made from arrays.")
        return Predictors(model.encoder, model.encoder.design)

    @cached_property
    def factors(self) -> dict[Node, Variable]:
        """By what each is made from."""
        found = [variable for variable in self.design.variables if variable.is_factor]
        return {factor_source(variable.node): variable for variable in reversed(found)}

    def levels_of(self, factor: Node) -> LevelSet:
        return self.encoder.levels[self.factors[factor].name]

    @cached_property
    def _by_name(self) -> dict[str, Node]:
        found = {name: Node("name", name) for name in self.design.roles(outputs=False)}
        for variable in self.design.variables:
            # A shifted column goes by the call that made it, such as lag(x).
            found |= {node.shown: node for node in variable.node.walk() if node.kind == "name" and node.shown}
            if variable.is_factor:
                found |= dict.fromkeys((variable.name, variable.node.label()), factor_source(variable.node))
        return found

    def named(self, name: Any) -> Node:
        if not isinstance(name, str):
            raise OptionError(f"A predictor is named by text, not by {name!r}.")
        if name in self._by_name:
            return self._by_name[name]
        for known, predictor in self._by_name.items():
            if squeezed(known) == squeezed(name):
                return predictor
        raise OptionError(f"The fit has no predictor {name!r}. {suggestion(name, self._by_name)}")

    def varied(self, name: Any) -> Node:
        """A predictor whose effect is asked for, which must then lie in the terms alone."""
        predictor = self.named(name)
        for factor in self.design.formula.absorbed:
            if any(set(node.names()) & set(predictor.names()) for node in (*factor.keys, *factor.slopes)):
                raise OptionError(
                    f"The effect of {name} is absorbed, in {factor.name}. See effects(), or fit it as a term."
                )
        return predictor

    def sole_use(self, predictor: Node) -> Node:
        """The factor through which alone a column enters, as age does in cut(age, 3), or else the column."""
        nodes = [factor_source(variable.node) for variable in self.design.variables]
        uses = {node for node in (*nodes, *self.design.formula.offsets) if predictor in data_nodes(node)}
        return uses.pop() if len(uses) == 1 and uses <= self.factors.keys() else predictor

    def numbers(self, name: str, values: Iterable[Any]) -> Column:
        """Numbers, dates or the levels that spell them, as a column of the kind that was fitted."""
        kind = self.design.kinds[name]
        listed = list(values)
        if codebook := self.design.codebook(Node("name", name)):
            listed = [codebook.code(value) if isinstance(value, str) else value for value in listed]
        try:
            time_type = _TIME_TYPES.get(kind)
            given = np.array(listed).dtype
            # NumPy would cast one kind of time to another, or to a number, without a word.
            if given.kind in "mM" and f"{given.kind}8" != time_type:
                raise TypeError
            if kind == "duration" and given.kind in "if":
                return self.from_seconds(name, np.array(listed, float))
            if time_type:
                times = np.array(listed, time_type)
                # polars takes days, or else milliseconds and finer.
                return times if times.dtype == "M8[D]" else times + np.timedelta64(0, "us")
            is_whole = all(str(value).lstrip("-").isdecimal() and len(str(value)) < 20 for value in listed)
            return np.array(listed, np.int64 if is_whole else np.float64)
        except (TypeError, ValueError, OverflowError):
            raise OptionError(
                f"{name} held a {kind} when fitted, so it cannot be set to {listed!r}."
            ) from None

    def from_seconds(self, name: str, values: Floats) -> Column:
        """Numbers as they are, or as times if that is what the column held."""
        time_type = _TIME_TYPES.get(self.design.kinds[name])
        return values if time_type is None else np.round(values * 1e6).astype(f"{time_type}[us]")

    def supposing(self, batch: Batch, settings: dict[Node, Column]) -> Supposing:
        """Evaluates the rows of a batch with some predictors set to other values."""
        columns = dict(batch.columns)
        for predictor, values in settings.items():
            if predictor.kind == "name":
                name = predictor.text
                is_numeric = self.design.kinds.get(name, "label") not in ("label", "labelled")
                if isinstance(values, Labels) and is_numeric:
                    values = self.numbers(name, values.levels)[values.codes]
                codebook = self.design.codebook(predictor)
                columns[name] = codebook.applied(values, name) if codebook else values
        supposed = {
            node: each
            for node, each in settings.items()
            if isinstance(each, Labels) and not self.design.codebook(node)
        }
        changed = replace(batch, columns=columns)
        return Supposing(changed, self.design.kinds, self.design.learned, supposed=supposed)
