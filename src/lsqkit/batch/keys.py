"""Identifiers by the million, such as clusters and absorbed levels, without a Python object for each.

A key is an int64 or UTF-8 bytes, or a record of those for several columns. Where integers meet
text they are spelt out, so 17 in one file is "17" in another.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel

Codes: TypeAlias = NDArray[np.int32]
Keys: TypeAlias = NDArray[Any]
# Working by cell pays once there are this many rows for each entry of each cell.
_ROWS_FOR_AN_ENTRY = 3
# So many rows usually show every level of a factor, which spares a search of the others.
FIRST_ROWS = 1 << 13
# NumPy drops the zero bytes at the end of a string, so keys hold them as a byte that UTF-8 never uses.
_NUL = b"\xff"


class KeyIndex:
    """Numbers keys 0, 1, 2… in the order they first appear. Threads may `find` at once, but not `add`."""

    def __init__(self, keys: Keys | None = None) -> None:
        self.dtype = np.dtype(np.int64) if keys is None else keys.dtype
        self._table = _kernel.Numbering(-(-self.dtype.itemsize // 8))
        if keys is not None:
            self.add(keys)

    def __len__(self) -> int:
        return len(self._table)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyIndex, (self.keys,)

    @property
    def keys(self) -> Keys:
        """Key i has the code i."""
        padded = np.frombuffer(self._table.keys(), f"V{8 * self._table.words}")
        if self.dtype.kind in "iu":
            return padded.view(np.int64).astype(self.dtype, copy=False)
        return padded.astype(f"V{self.dtype.itemsize}", copy=False).view(self.dtype)

    def add(self, keys: Keys) -> Codes:
        """The code of each key. New keys take the next codes."""
        wide = self._holding(keys)
        self.dtype, self._table = wide.dtype, wide._table
        codes = np.empty(len(keys), np.int32)
        self._table.add(self._words(keys), codes)
        return codes

    def find(self, keys: Keys) -> Codes:
        """The code of each key, or −1 if it was never added."""
        wide = self._holding(keys)
        codes = np.empty(len(keys), np.int32)
        wide._table.find(wide._words(keys), codes)
        return codes

    def _holding(self, keys: Keys) -> "KeyIndex":
        """This index, or a copy whose type can hold these keys too."""
        dtype = np.promote_types(self.dtype, keys.dtype) if len(self) else keys.dtype
        if dtype == self.dtype:
            return self
        return KeyIndex(self.keys.astype(dtype) if len(self) else keys[:0])

    def _words(self, keys: Keys) -> NDArray[np.uint64]:
        if self.dtype.kind in "iu":
            return np.ascontiguousarray(keys, np.int64).view(np.uint64)
        raw = np.ascontiguousarray(keys, self.dtype).view(f"V{self.dtype.itemsize}")
        return raw.astype(f"V{8 * self._table.words}", copy=False).view(np.uint64)


def numbered(keys: Keys) -> tuple[Codes, Keys]:
    """The code of each key, and the distinct keys in the order that they first appear."""
    index = KeyIndex()
    return index.add(keys), index.keys


def joint_codes(parts: Sequence[Codes]) -> Codes:
    """A code for each combination in use. A single part is left as it is."""
    codes = parts[0]
    for part in parts[1:]:
        codes = KeyIndex().add(codes * (np.int64(1) + part.max(initial=0)) + part)
    return codes


def in_cells(
    parts: Sequence[Codes], counts: Sequence[int], entries: int
) -> tuple[Codes | None, Sequence[Codes]]:
    """Each row's combination of codes, called its cell, and the parts by cell. Some cells may have no rows.

    A part's codes are below its count. Unless the cells are few, given the `entries` that each will hold,
    this gives None and the parts as they are.
    """
    total, most = math.prod(counts), len(parts[0]) // (_ROWS_FOR_AN_ENTRY * entries)
    if not 0 < max(counts) <= most or total >= 2**63:
        return None, parts

    def joint(rows: slice) -> NDArray[Any]:
        codes: Any = parts[0][rows].astype(np.int32 if total <= most else np.int64)
        for part, count in zip(parts[1:], counts[1:], strict=True):
            codes *= count
            codes += part[rows]
        return np.asarray(codes)

    if total <= most:
        codes, cells = joint(slice(None)), np.arange(total)
    else:
        # Few combinations may be in use, as when factors are nested. The first rows then repeat them.
        first = joint(slice(FIRST_ROWS))
        if len(KeyIndex(first)) > -most * math.expm1(-len(first) / most):
            return None, parts
        codes, cells = numbered(joint(slice(None)))
        if len(cells) > most:
            return None, parts
    return codes, [own.astype(np.int32) for own in np.unravel_index(cells, counts)]


def renumbering(kept: NDArray[np.bool_]) -> Codes:
    """The new code of each old one when only some are kept, or −1."""
    return np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, np.int32(-1))


def in_use(codes: Codes, count: int) -> tuple[Codes, Codes]:
    """Codes that are no more than the rows, so that a table of them is small, and the old code of each."""
    if count <= len(codes):
        return codes, np.arange(count, dtype=np.int32)
    return numbered(codes)


def as_keys(values: NDArray[Any]) -> Keys:
    """Numbers, times or text as keys, spelt as `level_name` would. None of them may be missing."""
    kind = values.dtype.kind
    if kind in "iuf":
        whole = (np.floor(values) == values) & (abs(values) < 2.0**63) if kind == "f" else values < 2**63
        if whole.all():
            return values.astype(np.int64, copy=False)
        values = np.where(whole, np.where(whole, values, 0).astype(np.int64).astype(str), values.astype(str))
    elif kind == "M":
        values = np.datetime_as_string(values, unit="auto")  # the same at any resolution
    elif kind == "m":
        values = np.array(list(map(str, values.astype("m8[ns]"))), str)
    return np.strings.encode(values.astype(str), "utf-8")


def keys_of(values: tuple[str, ...] | Keys) -> Keys:
    """The values of a column of labels, in the form that a `KeyIndex` takes."""
    if not isinstance(values, tuple):
        return values
    return np.array([value.encode().replace(b"\0", _NUL) for value in values], "S")


def combined_keys(columns: Sequence[Keys]) -> Keys:
    """A record for each row. A single column is left as it is."""
    return columns[0] if len(columns) == 1 else np.asarray(np.rec.fromarrays(list(columns)))


def key_columns(keys: Keys) -> list[Keys]:
    """The parts of combined keys, or else the keys themselves."""
    return [keys[name] for name in keys.dtype.names] if keys.dtype.names else [keys]


def spelt(keys: Keys) -> list[str]:
    """Keys as text. The parts of a combined key are joined by a colon."""
    if keys.dtype.names:
        return list(map(":".join, zip(*map(spelt, key_columns(keys)), strict=True)))
    if keys.dtype.kind != "S":
        return list(map(str, keys.tolist()))
    return [key.replace(_NUL, b"\0").decode() for key in keys.tolist()]


def example_rows(codes: Codes) -> NDArray[np.intp]:
    """A row that has each code, where all of 0, 1, 2… are in use."""
    rows = np.full(codes.max(initial=-1) + 1, -1)
    for some in codes[:FIRST_ROWS], codes:
        if rows.min(initial=0) < 0:
            rows[some] = np.arange(len(some))
    return rows


def checksums(keys: Keys) -> NDArray[np.uint32]:
    """A number for each key that is the same in any batch, file or process."""
    if keys.dtype.names:
        keys = keys_of(tuple(spelt(keys)))
    return np.fromiter(map(zlib.crc32, keys.astype("S", copy=False)), np.uint32, len(keys))
