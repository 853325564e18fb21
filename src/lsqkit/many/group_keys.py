"""The keys that name the groups: as codes for the passes, and in their own types for the user."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Column, LabelIndex, Labels
from lsqkit.batch.keys import Codes, Keys, as_keys, combined_keys, key_columns, keys_of, spelt
from lsqkit.batch.labels import Codebook
from lsqkit.data.columns import to_column
from lsqkit.numerics.extended import Indices
from lsqkit.passes.row_options import SUBSET

# What a key column holds: "number", "text", "boolean" or "time", or else its levels in order.
Kind: TypeAlias = str | list[str]


def labels_of(batch: Batch, by: Sequence[str]) -> Labels:
    """Each row's key, which is missing outside the subset. Without columns there is one key."""
    columns = [batch.columns[name] for name in by] or [np.zeros(batch.size, np.int64)]
    labels = Labels.combined(columns)
    if SUBSET not in batch.columns:
        return labels
    return replace(labels, codes=np.where(np.asarray(batch.columns[SUBSET]), labels.codes, np.int32(-1)))


def kind_of(column: Column) -> Kind:
    labels = Labels.of(column)
    if labels.order == "given":
        return list(labels.levels)
    is_boolean = isinstance(labels.values, tuple) and labels.values == ("False", "True")
    return "boolean" if is_boolean else labels.order


@dataclass(frozen=True)
class GroupKeys:
    """Group i has the key `keys[i]`. `kinds` is by the name of the column."""

    keys: Keys
    kinds: Mapping[str, Kind]

    @staticmethod
    def of(columns: Mapping[str, tuple[Kind, Sequence[int | str]]]) -> "GroupKeys":
        """From each column's kind and keys, which are integers or text."""
        parts = [
            as_keys(np.array(keys)) if isinstance(keys[0], int) else keys_of(tuple(map(str, keys)))
            for _, keys in columns.values()
        ]
        return GroupKeys(combined_keys(parts), {name: kind for name, (kind, _) in columns.items()})

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def parts(self) -> list[Keys]:
        """One for each column."""
        return key_columns(self.keys)

    @cached_property
    def table(self) -> pl.DataFrame:
        return pl.DataFrame(
            _typed(pl.Series(name, spelt(part) if part.dtype.kind == "S" else part.copy()), kind)
            for (name, kind), part in zip(self.kinds.items(), self.parts, strict=True)
        )

    @cached_property
    def index(self) -> LabelIndex:
        return LabelIndex(self.keys)

    def values(self) -> Iterator[Any]:
        """Each group's key, or tuple of keys. Python's times hold no nanoseconds, so those are NumPy's."""
        columns = [
            each.to_numpy() if getattr(each.dtype, "time_unit", "") == "ns" else each for each in self.table
        ]
        return zip(*columns, strict=True) if len(columns) > 1 else iter(columns[0])

    def order(self) -> Indices:
        """The groups, sorted by key."""
        order = self.table.select(pl.arg_sort_by(map(pl.lit, self.table)))
        return order.to_series().to_numpy().astype(np.intp)

    def groups_of(self, batch: Batch) -> Codes:
        """The group of each row, or −1."""
        labels = labels_of(batch, list(self.kinds))
        if not len(labels.values):
            return labels.codes
        return np.where(labels.codes < 0, np.int32(-1), self.index.find(labels))

    def find(self, key: Any, codebooks: Mapping[str, Codebook]) -> int:
        """The group with this value, or this tuple of values, or −1. A labelled key may be its code."""
        values = key if isinstance(key, tuple) else (key,)
        if len(values) != len(self.kinds):
            return -1
        columns = {
            name: to_column([value], "key", name, str) for name, value in zip(self.kinds, values, strict=True)
        }
        columns |= {name: codebooks[name].applied(columns[name], name) for name in columns.keys() & codebooks}
        return int(self.groups_of(Batch(columns, 1, str))[0])


def _typed(keys: pl.Series, kind: Kind) -> pl.Series:
    if kind == "number" and keys.dtype == pl.Int64:
        return keys
    text = keys.cast(pl.String)
    if isinstance(kind, list):
        return text.cast(pl.Enum(list(dict.fromkeys([*kind, *text.unique().sort()]))))
    if kind == "number":
        whole = text.cast(pl.Int128, strict=False)
        numbers = text.cast(pl.Float64, strict=False) if whole.has_nulls() else whole
        return text if numbers.has_nulls() else numbers
    if kind == "time":
        times = text.to_numpy().astype(str).astype("M8")
        return pl.Series(keys.name, times if times.dtype in ("M8[D]", "M8[ns]") else times.astype("M8[us]"))
    if kind == "text" and text.str.contains("^-?[0-9]+ nanoseconds$").all():
        ticks = text.str.strip_suffix(" nanoseconds").cast(pl.Int64)
        return ticks.cast(pl.Duration("ns")).cast(pl.Duration("ns" if (ticks % 1000 != 0).any() else "us"))
    return text == "True" if kind == "boolean" else text
