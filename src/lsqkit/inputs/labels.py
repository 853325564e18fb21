"""New rows, with their labels and codes spelt as a fit knows them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from lsqkit.batch import Batch, Column, LabelIndex, Labels
from lsqkit.batch.labels import Codebook, LabelledNumbers
from lsqkit.design.calls import factor_source
from lsqkit.design.lags import unshifted
from lsqkit.design.within import WithinDesign
from lsqkit.passes.encoder import Encoder


@dataclass(frozen=True)
class FittedLabels:
    """By column: its codebook, and the levels that are `known` of a factor, absorbed or not, or of groups.

    The `exact` columns may hold levels that are not known, such as dropped singletons, and are not respelt.
    `subset` is the fit's own condition.
    """

    codebooks: Mapping[str, Codebook]
    known: Mapping[str, LabelIndex]
    exact: Collection[str]
    subset: str | None

    @staticmethod
    def of(encoder: Encoder, own_rows: bool, groups: LabelIndex | None = None) -> "FittedLabels":
        design = encoder.formula_design
        nodes = [
            (factor_source(v.node), LabelIndex(encoder.levels[v.name].names))
            for v in design.structure.factors
        ]
        for factor in design.absorption.factors if isinstance(design, WithinDesign) else ():
            nodes += zip(map(factor_source, factor.term.keys), factor.index.columns, strict=True)
        known = {unshifted(node.text)[0]: index for node, index in nodes if node.kind == "name"}
        if groups is not None:
            known |= zip(encoder.row_options.by, groups.columns, strict=True)
        dropped = own_rows and isinstance(design, WithinDesign) and design.absorption.singletons
        exact = [name for key in design.formula.keys for name in key.names()] if dropped else []
        # A column inside ifelse() or as.numeric() is known only by the levels that it gave there.
        inner = {name for name, kind in design.kinds.items() if kind == "label"} - known.keys()
        states = (state for each in design.learned.values() for state in each)
        given = chain(*(levels.names for levels in encoder.levels.values()), *states) if inner else ()
        known |= dict.fromkeys(inner, LabelIndex(tuple(dict.fromkeys(given))))
        return FittedLabels(design.codebooks, known, [*exact, *inner], encoder.row_options.subset)

    def with_codebooks(self, typed: bool, batch: Batch) -> Batch:
        names = self.codebooks.keys() & batch.columns.keys()
        return batch.having(
            {name: self.codebooks[name].applied(batch.columns[name], name, typed) for name in names}
        )

    def respelt(self, batch: Batch) -> Batch:
        return batch.having({name: self._respelt(name, column) for name, column in batch.columns.items()})

    def _respelt(self, name: str, column: Column) -> Column:
        if name not in self.codebooks and isinstance(column, LabelledNumbers):
            return np.asarray(column)
        if name not in self.known or not isinstance(column, Labels):
            return column
        labels = column if name in self.codebooks else self.known[name].decoded(column)
        return labels if name in self.exact else self.known[name].respelt(labels)
