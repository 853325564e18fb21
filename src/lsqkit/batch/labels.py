"""Columns of labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch.keys import (
    Codes,
    KeyIndex,
    Keys,
    as_keys,
    combined_keys,
    example_rows,
    joint_codes,
    keys_of,
    numbered,
    renumbering,
    spelt,
)

# How levels sort: as text, as the numbers that they spell, or as the column's type lists them.
# Those of a "time" sort as text.
LevelOrder: TypeAlias = Literal["text", "number", "given", "time"]
_ORDERS: dict[str, LevelOrder] = {"i": "number", "u": "number", "f": "number", "M": "time"}


def level_name(value: object) -> str:
    """The one spelling of a level, so that 4 in one table is 4.0 or "4" in another."""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return str(value)


@dataclass(frozen=True)
class Labels:
    """A categorical column. Code -1 is a missing value. The values are distinct, and some may be unused."""

    codes: Codes
    values: tuple[str, ...] | Keys
    order: LevelOrder = "text"

    @staticmethod
    def of(column: "Column") -> "Labels":
        """Label any column by its values."""
        if isinstance(column, Labels):
            return column
        if column.dtype.kind in "fMm" and (missing := np.isnan(column)).any():
            return Labels.of(column[~missing]).among(~missing)
        if column.dtype.kind == "f":
            # Keys are compared as bytes, so -0.0 must become 0.0, and a long double lose its padding.
            column = (column.astype(np.float64) if column.itemsize > 8 else column) + 0
        codes, distinct = numbered(column)
        return Labels(codes, as_keys(distinct), _ORDERS.get(column.dtype.kind, "text"))

    @staticmethod
    def combined(columns: "Sequence[Column]") -> "Labels":
        """One label for each combination in use. It is missing if any part is."""
        parts = [Labels.of(column) for column in columns]
        if len(parts) == 1:
            return parts[0]
        if any(part.codes.min(initial=0) < 0 for part in parts):
            present = np.logical_and.reduce([part.codes >= 0 for part in parts])
            return Labels.combined([part[present] for part in parts]).among(present)
        codes = joint_codes([part.codes for part in parts])
        rows = example_rows(codes)
        return Labels(codes, combined_keys([part.keys[part.codes[rows]] for part in parts]))

    @staticmethod
    def joined(parts: "Sequence[Labels]") -> "Labels":
        """One part's rows after another's."""
        first = parts[0]
        if all(part.values is first.values for part in parts):
            return replace(first, codes=np.concatenate([part.codes for part in parts]))
        index = KeyIndex()
        codes = np.concatenate([np.append(index.add(part.keys), np.int32(-1))[part.codes] for part in parts])
        return Labels(codes, tuple(spelt(index.keys)) if first.order == "given" else index.keys, first.order)

    @cached_property
    def keys(self) -> Keys:
        return keys_of(self.values)

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The values as text, which is slow for a column of identifiers."""
        return self.values if isinstance(self.values, tuple) else tuple(spelt(self.values))

    def among(self, present: NDArray[np.bool_]) -> "Labels":
        """These rows where `present` is true, and missing values between them."""
        codes = np.full(len(present), -1, np.int32)
        codes[present] = self.codes
        return replace(self, codes=codes)

    def compact(self) -> "Labels":
        """Without the unused values."""
        index = KeyIndex(np.array([-1]))
        codes = index.add(self.codes) - 1
        used = index.keys[1:]
        values = self.values
        kept = tuple(values[code] for code in used) if isinstance(values, tuple) else values[used]
        return Labels(codes, kept, self.order)

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice of a column of identifiers would otherwise take them all to its worker.
        sent = self.compact() if self.order != "given" and len(self.values) > len(self) else self
        return type(self), (sent.codes, sent.values, sent.order)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Labels":
        return Labels(self.codes[rows], self.values, self.order)

    def __len__(self) -> int:
        return len(self.codes)


# Numbers keep their own dtype, with NaN for a missing value. Times are datetime64 or timedelta64, with NaT.
Column: TypeAlias = NDArray[Any] | Labels


def joined(parts: Sequence[Any]) -> Column:
    return Labels.joined(parts) if isinstance(parts[0], Labels) else np.concatenate(parts)


class LabelIndex:
    """Numbers the labels of many batches alike, starting from the `values` of one.

    The batches of a table in memory all share those values, and so need no look-up.
    """

    def __init__(self, values: tuple[str, ...] | Keys) -> None:
        self._values = values
        self._renumbered: Codes | None = None
        self._count = len(values)

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        return LabelIndex, (self.keys,)

    @cached_property
    def _index(self) -> KeyIndex:
        keys = keys_of(self._values)
        return KeyIndex(keys if self._renumbered is None else keys[self._renumbered >= 0])

    @property
    def keys(self) -> Keys:
        """Key i has the code i."""
        return self._index.keys

    def add(self, labels: Labels) -> Codes:
        """The code of each row. New labels take the next codes."""
        if labels.values is self._values:
            return labels.codes
        codes = self._index.add(labels.keys)
        self._count = len(self._index)
        return codes.take(labels.codes)

    def find(self, labels: Labels) -> Codes:
        """The code of each row, or −1."""
        if labels.values is not self._values:
            return self._index.find(labels.keys).take(labels.codes)
        return labels.codes if self._renumbered is None else self._renumbered.take(labels.codes)

    def keeping(self, kept: NDArray[np.bool_]) -> "LabelIndex":
        """With only these codes, in the same order. Nothing may be added to it."""
        index = LabelIndex(self._values if len(self) == len(self._values) else self.keys)
        index._count = int(kept.sum())
        index._renumbered = renumbering(kept)
        return index
