"""The table of the absorbed effects."""

import numpy as np
import polars as pl

from lsqkit.batch.keys import Codes, spelt
from lsqkit.design.within import Absorption
from lsqkit.errors import OptionError
from lsqkit.model import Model
from lsqkit.numerics.extended import Extended, Indices, side_by_side


def _components(absorption: Absorption, own: int, other: int) -> tuple[Codes, Codes]:
    for pair in absorption.split:
        if set(pair.factors) == {own, other}:
            return pair.labels[pair.factors.index(own)], pair.labels[pair.factors.index(other)]
    first, second = (np.zeros(len(absorption.factors[k].index), np.int32) for k in (own, other))
    return first, second


def _set_baselines(absorption: Absorption, intercepts: list[Extended], orders: list[Indices]) -> None:
    """In each later factor, the first level of a connected set becomes 0, and an earlier factor makes up."""
    for k in range(len(intercepts) - 1, 0, -1):
        pairs = [_components(absorption, k, other) for other in range(k)]
        other = int(np.argmax([own.max() for own, _ in pairs]))
        own, theirs = pairs[other]
        baselines = intercepts[k][orders[k][np.unique(own[orders[k]], return_index=True)[1]]]
        intercepts[k], intercepts[other] = (
            intercepts[k] - baselines[own],
            intercepts[other] + baselines[theirs],
        )


def effects(model: Model) -> pl.DataFrame:
    absorption, m = model.absorption, len(model.outputs)
    if absorption is None:
        raise OptionError("effects() needs absorbed factors, as in y ~ x | firm.")
    residual = side_by_side([-model.solution.predict.matrix[1:].T, Extended(np.eye(m))]).T
    tables = [[table @ residual for table in factor.effects] for factor in absorption.factors]
    keys = [factor.index.keys for factor in absorption.factors]
    intercepts, orders = [own[0] for own in tables], [np.argsort(own) for own in keys]
    for k, factor in enumerate(absorption.factors):
        for slope, anchors in zip(tables[k][1:], factor.basis.anchors.T, strict=True):
            intercepts[k] -= slope * anchors[:, None]
    _set_baselines(absorption, intercepts, orders)

    parts = []
    for k, factor in enumerate(absorption.factors):
        term, levels = factor.term, pl.Series(spelt(keys[k][orders[k]]), dtype=pl.String)
        estimates = [table.hi for table in (intercepts[k], *tables[k][1:])]
        names = [term.name, *(f"{term.name}[{slope.label()}]" for slope in term.slopes)]
        parts += [(name, levels, values[orders[k]]) for name, values in zip(names, estimates, strict=True)]
    return pl.concat(
        pl.select(output=pl.lit(output), factor=pl.lit(name), level=levels, estimate=pl.Series(values[:, j]))
        for j, output in enumerate(model.outputs)
        for name, levels, values in parts
    )
