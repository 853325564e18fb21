"""The absorbed factors of a saved model. The names written here are part of the format."""

from typing import Any

import numpy as np

from lsqkit.absorbed.cells import joined_slopes
from lsqkit.batch import LabelIndex
from lsqkit.batch.keys import KeyIndex, Keys, combined_keys, key_columns, keys_of, spelt
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels
from lsqkit.design.terms import Absorbed
from lsqkit.design.within import AbsorbedFactor, Absorption, ConnectedSets, WithinDesign, powers_of
from lsqkit.model.saved import packed, unpacked, unpacked_extended
from lsqkit.numerics.extended import Extended
from lsqkit.numerics.levels import LevelBasis

_COUNTS = ("rank", "clustered_rank", "singletons")
_BY_COLUMN = ("rounding", "noise")


def absorption_fields(absorption: Absorption) -> dict[str, Any]:
    return {
        "factors": list(map(_factor_fields, absorption.factors)),
        "split": [
            {"factors": pair.factors, "labels": list(map(packed, pair.labels))} for pair in absorption.split
        ],
        "null": absorption.null,
        **{name: getattr(absorption, name) for name in (*_COUNTS, *_BY_COLUMN, "total", "scales_cook")},
    }


def _factor_fields(factor: AbsorbedFactor) -> dict[str, Any]:
    columns = key_columns(factor.index.keys)
    return {
        "keys": [spelt(column) if column.dtype.kind == "S" else column.tolist() for column in columns],
        "effects": list(factor.effects),
        "centres_powers": any(power > 1 for _, power in factor.basis.powers),
        **{name: packed(getattr(factor.basis, name)) for name in ("anchors", "mix", "inverse")},
    }


def _keys(values: list[Any]) -> Keys:
    if isinstance(values[0], str):
        return keys_of(tuple(values))
    return np.array(values, np.int64)


def _factor(term: Absorbed, fields: dict[str, Any], width: int) -> AbsorbedFactor:
    keys = combined_keys([_keys(values) for _, values in zip(term.keys, fields["keys"], strict=True)])
    count = len(KeyIndex(keys))
    k = len(term.slopes)
    shapes = {"anchors": (count, k), "mix": (count, k, k + 1), "inverse": (count, k + 1)}
    anchors, mix, inverse = (unpacked(fields[name], shape) for name, shape in shapes.items())
    powers = powers_of(term) if fields.get("centres_powers") else [(d, 1) for d in range(k)]
    basis = LevelBasis(anchors, mix, inverse, powers)
    return AbsorbedFactor(term, LabelIndex(keys), basis, _tables(fields["effects"], basis, width))


def _tables(fields: list[Any], basis: LevelBasis, width: int) -> list[Extended]:
    count, depth = basis.inverse.shape
    return [unpacked_extended(fields[d], (count, width)) for d in range(depth)]


def within_design(design: FormulaDesign, levels: Levels, fields: dict[str, Any]) -> WithinDesign:
    m = len(design.outputs)
    width = design.width(levels) - 1 + m
    # Version 2 kept a[t] + a[u] as two factors.
    written = design.formula.absorbed
    terms = written if len(written) == len(fields["factors"]) else joined_slopes(written)
    factors = [_factor(*each, width) for each in zip(terms, fields["factors"], strict=True)]
    split = []
    for pair in fields["split"]:
        each_factor = zip(pair["factors"], pair["labels"], strict=True)
        first, second = (unpacked(text, (len(factors[k].index),)).astype(np.int32) for k, text in each_factor)
        split.append(ConnectedSets(tuple(pair["factors"]), (first, second)))
    numbers: dict[str, Any] = {name: int(fields[name]) for name in _COUNTS}
    numbers |= {name: np.array(fields[name], float).reshape(width) for name in _BY_COLUMN}
    numbers["scales_cook"] = bool(fields.get("scales_cook"))
    total = np.array(fields["total"], float).reshape(m)
    null = [_tables(own, factors[k].basis, 1) for k, own in enumerate(fields.get("null", ()))]
    absorption = Absorption(factors=factors, split=split, null=null, levels=levels, total=total, **numbers)
    return WithinDesign.of(design, absorption)
