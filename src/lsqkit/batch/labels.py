"""A column of labels, with the codes that a file may store for them. Every feature reads labels through it.

A number meets a labelled column's code, and text its label.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch.keys import (
    FIRST_ROWS,
    Codes,
    KeyIndex,
    Keys,
    as_keys,
    combined_keys,
    example_rows,
    joint_codes,
    key_columns,
    keys_of,
    numbered,
    renumbering,
    spelt,
)
from lsqkit.batch.long_numbers import LongNumbers, is_long
from lsqkit.batch.spelling import BOOLEAN, Numeral, by_meaning, meaning, number_in
from lsqkit.errors import DataError

# How levels sort: as text, as the numbers that they spell, or as the column's type lists them.
# The levels of a "time" sort as text.
LevelOrder: TypeAlias = Literal["text", "number", "given", "time"]
_ORDERS: dict[str, LevelOrder] = {"i": "number", "u": "number", "f": "number", "M": "time"}


@dataclass(frozen=True)
class Codebook:
    """The value labels of a Stata or SPSS column, by the `level_name` of each code.

    The codes are `numeric`, or else text. It is `complete` if every code in use has a label.
    """

    labels: Mapping[str, str]
    numeric: bool
    complete: bool

    @cached_property
    def names(self) -> dict[str, str]:
        """The level of each code. Codes that share a label stay apart, as "other (8)" and "other (9)"."""
        uses = Counter(self.labels.values())
        return {
            code: label if uses[label] == 1 else f"{label} ({code})" for code, label in self.labels.items()
        }

    @cached_property
    def codes(self) -> dict[str, str]:
        return {name: code for code, name in self.names.items()}

    def name(self, code: str) -> str:
        """A code without a label is its own level, unless another code has that for its label."""
        return self.names.get(code) or (
            f"{code} ({code})" if code in self.codes and not self.complete else code
        )

    def code(self, name: str) -> str:
        first = name.partition(" ")[0]
        return self.codes.get(name, first if name == f"{first} ({first})" else name)

    def place(self, name: str) -> tuple[bool, float, str]:
        """Sorts levels by their codes, and last those that have none."""
        number = number_in(self.code(name)) if self.numeric else 0.0 if name in self.codes else np.nan
        return bool(np.isnan(number)), float(np.nan_to_num(number)), self.code(name)

    def agrees_with(self, other: "Codebook") -> bool:
        """Whether the two give no code two labels, and no label two unrelated codes."""
        shared = self.labels.keys() & other.labels.keys()
        kept = {self.labels[code] for code in shared}
        return (
            self.numeric == other.numeric
            and all(self.labels[code] == other.labels[code] for code in shared)
            and kept == {*self.labels.values()} & {*other.labels.values()}
        )

    @staticmethod
    def joint(books: "Sequence[Codebook]") -> "Codebook | None":
        """One for several files, unless theirs are at odds."""
        joint = books[0]
        for book in books[1:]:
            if not joint.agrees_with(book):
                return None
            joint = Codebook({**joint.labels, **book.labels}, joint.numeric, joint.complete and book.complete)
        return joint

    def applied(self, column: "Column", name: str, typed: bool = True) -> "Column":
        """A column of codes or of labels, with both. Unless it is `typed`, its numbers may be labels."""
        if isinstance(column, LabelledNumbers):
            return LabelledNumbers(column, self._with(column.codebook))
        if not isinstance(column, Labels):
            return LabelledNumbers(column, self) if self.numeric and column.dtype.kind in "iuf" else column
        if own := column.codebook:
            book = self._with(own)
            return book.labelled(column.codes, [book.name(own.code(level)) for level in column.levels])
        if column.order == "number" and self._are_codes(column, name, typed):
            return self.labelled(column.codes, list(map(self.name, column.levels)))
        levels = [level if level in self.codes else self.names.get(level, level) for level in column.levels]
        return self.labelled(column.codes, levels)

    def _with(self, own: "Codebook") -> "Codebook":
        """For a column that has its `own` labels. If they are at odds with these, they are what it means."""
        return replace(self, labels={**own.names, **self.labels}) if self.agrees_with(own) else own

    def _are_codes(self, numbers: "Labels", name: str, typed: bool) -> bool:
        """It matters only where labels are numbers too, as when 0, 1 and 2 children are coded 1, 2 and 3."""
        used = set(numbers.compact().levels)
        clashes = sorted(each for each in used & self.names.keys() if self.codes.get(each, each) != each)
        only_codes, only_labels = used - self.codes.keys(), (used & self.codes.keys()) - self.names.keys()
        if not clashes or not (only_labels if typed else bool(only_codes) == bool(only_labels)):
            return typed or not only_labels
        raise DataError(
            f"Column {name!r} has {clashes[0]}, which is both a code and the label of another code. "
            "Pass a table that holds only codes, as numbers, or only labels, as text."
        )

    def labelled(self, codes: Codes, levels: Sequence[str]) -> "Labels":
        """Rows with these levels. Every label is listed, in the order of the codes."""
        listed = sorted({*self.codes, *levels}, key=self.place)
        return replace(Labels.named(codes, levels, "given", listed), codebook=self)


class LabelledNumbers(np.ndarray):
    """A column that is used as numbers, although some or all of its values have labels."""

    codebook: Codebook

    def __new__(cls, numbers: NDArray[Any], codebook: Codebook) -> "LabelledNumbers":
        column = np.asarray(numbers).view(cls)
        column.codebook = codebook
        return column

    def __array_finalize__(self, source: Any) -> None:
        vars(self).update(getattr(source, "__dict__", {}))

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """The results of arithmetic are no longer codes."""
        return result[()] if return_scalar else np.asarray(result)

    def __reduce__(self) -> tuple[Any, ...]:
        return LabelledNumbers, (np.asarray(self), self.codebook)


@dataclass(frozen=True)
class Labels:
    """A categorical column. Each row's entry in `codes` is its place among the `values`, or −1 if missing.

    The values are distinct, and some may be unused. A `codebook` says what a file stored for each.
    """

    codes: Codes
    values: tuple[str, ...] | Keys
    order: LevelOrder = "text"
    codebook: Codebook | None = None

    @staticmethod
    def of(column: "Column") -> "Labels":
        """Label any column by its values."""
        if isinstance(column, Labels):
            return column
        if isinstance(column, LabelledNumbers):
            stored, book = Labels.of(np.asarray(column)), column.codebook
            return book.labelled(stored.codes, list(map(book.name, stored.levels)))
        if column.dtype.kind in "fMm" and (missing := np.isnan(column)).any():
            return Labels.of(column[~missing]).among(~missing)
        if isinstance(column, LongNumbers) and (whole := column.whole()) is not None:
            column = whole
        if column.dtype.kind == "f":
            # Keys are compared as bytes, so -0.0 must become 0.0, and a long double lose its padding.
            column = (column.astype(np.float64) if column.itemsize > 8 else column) + 0
        codes, distinct = numbered(column)
        return Labels(codes, as_keys(distinct), _ORDERS.get(column.dtype.kind, "text"))

    @staticmethod
    def named(
        codes: NDArray[Any], names: Sequence[str | None], order: LevelOrder, listed: Iterable[str] = ()
    ) -> "Labels":
        """Code i takes `names[i]`. Equal names become one level, and None a missing value.

        The `listed` levels come first, whether or not any row has them.
        """
        levels = {name: k for k, name in enumerate(dict.fromkeys(listed))}
        recoded = [-1 if name is None else levels.setdefault(name, len(levels)) for name in names]
        return Labels(np.array([*recoded, -1], np.int32)[codes], tuple(levels), order)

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
        values = tuple(spelt(index.keys)) if first.order == "given" else index.keys
        return Labels(codes, values, first.order, shared_codebook(parts))

    @cached_property
    def keys(self) -> Keys:
        return keys_of(self.values)

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The values as text, which is slow for a column of identifiers."""
        return self.values if isinstance(self.values, tuple) else tuple(spelt(self.values))

    @property
    def are_integers(self) -> bool:
        return not isinstance(self.values, tuple) and self.values.dtype.kind == "i"

    def numbers(self) -> Any:
        """Each row's code in the codebook, or else the number that its label spells, or else NaN."""
        if self.are_integers:
            return taken(self.keys, self.codes)
        names = map(self.codebook.code, self.levels) if self.codebook else self.levels
        return np.array([*map(number_in, names), np.nan])[self.codes]

    def meets(self, constants: Iterable[str]) -> NDArray[np.bool_]:
        """For each of the values, whether one of a condition's constants names it."""
        book, constants = self.codebook, list(constants)
        texts = {each for each in constants if not isinstance(each, Numeral)}
        if book:
            labels = {*book.labels.values(), *book.codes}
            named = [code for code, label in book.labels.items() if label in texts]
            constants = [
                *named,
                *(each for each in constants if isinstance(each, Numeral) or each not in labels),
            ]
        elif self.order not in ("number", "time") and not set(self.levels) <= set(BOOLEAN):
            constants = [each for each in constants if isinstance(each, Numeral)]
        meanings = set(map(meaning, constants))
        if self.are_integers:
            whole = (int(each) for each in meanings if isinstance(each, Decimal) and each == int(each))
            return np.isin(self.keys, np.array([each for each in whole if abs(each) < 2**63], np.int64))
        stored = map(book.code, self.levels) if book else self.levels
        pairs = zip(self.levels, stored, strict=True)
        return np.array(
            [name in texts or (meanings and meaning(code) in meanings) for name, code in pairs], bool
        )

    def among(self, present: NDArray[np.bool_]) -> "Labels":
        """These rows where `present` is true, and missing values between them."""
        codes = np.full(len(present), -1, np.int32)
        codes[present] = self.codes
        return replace(self, codes=codes)

    def compact(self) -> "Labels":
        """Without the unused values."""
        count = len(self.values)
        if count < FIRST_ROWS and np.bincount(self.codes[:FIRST_ROWS] + 1, minlength=count + 1)[1:].all():
            return self
        index = KeyIndex(np.array([-1]))
        codes = index.add(self.codes) - 1
        used = index.keys[1:]
        values = self.values
        kept = tuple(values[code] for code in used) if isinstance(values, tuple) else values[used]
        return Labels(codes, kept, self.order, self.codebook)

    def trimmed(self) -> "Labels":
        """A few rows of a column of identifiers, without the identifiers of all the other rows."""
        return self.compact() if self.order != "given" and len(self.values) > len(self) else self

    def __reduce__(self) -> tuple[Any, ...]:
        """The codes of a few levels are stored or sent as single bytes."""
        sent = self.trimmed()
        narrow = sent.codes.astype(np.min_scalar_type(-1 - len(sent.values)), copy=False)
        return self._from_narrow, (narrow, sent.values, sent.order, sent.codebook)

    @classmethod
    def _from_narrow(cls, codes: NDArray[Any], *others: Any) -> "Labels":
        return cls(codes.astype(np.int32, copy=False), *others)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Labels":
        return Labels(self.codes[rows], self.values, self.order, self.codebook)

    def __len__(self) -> int:
        return len(self.codes)


def codebook_of(column: "Column") -> Codebook | None:
    return column.codebook if isinstance(column, Labels | LabelledNumbers) else None


def shared_codebook(parts: "Sequence[Column]") -> Codebook | None:
    first = codebook_of(parts[0])
    return first if all(codebook_of(part) == first for part in parts) else None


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
        is_unchanged = self._renumbered is None and len(self) == len(self._values)
        return keys_of(self._values) if is_unchanged else self._index.keys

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

    @cached_property
    def columns(self) -> list["LabelIndex"]:
        """An index for each column of combined keys."""
        parts = key_columns(self.keys)
        return [LabelIndex(KeyIndex(part).keys) for part in parts] if len(parts) > 1 else [self]

    @cached_property
    def _by_meaning(self) -> dict[Hashable, str | None]:
        return by_meaning(spelt(self.keys))

    def respelt(self, labels: Labels) -> Labels:
        """New rows, in which an unknown label takes the spelling of the only known one with its meaning."""
        if labels.are_integers and self._index.dtype.kind == "i":
            return labels
        unknown = np.flatnonzero(self._index.find(labels.keys) < 0)
        others = [self._by_meaning.get(meaning(name)) for name in spelt(labels.keys[unknown])]
        if not any(others):
            return labels
        names = list(labels.levels)
        for place, other in zip(unknown, others, strict=True):
            names[place] = other or names[place]
        return replace(Labels.named(labels.codes, names, labels.order), codebook=labels.codebook)

    def decoded(self, labels: Labels) -> Labels:
        """A labelled column as its labels or its codes, whichever a fit without a codebook knows."""
        if not (book := labels.codebook):
            return labels
        stored = list(map(book.code, labels.levels))
        plain = [book.labels.get(code, code) for code in stored]
        # Formats 1 and 2 put the code after every label, if any two were the same.
        spellings = [labels.levels, plain, stored, list(map("{} ({})".format, plain, stored))]
        matches = [(self._index.find(keys_of(tuple({*names}))) >= 0).sum() for names in spellings]
        best = spellings[int(np.argmax(matches))]
        order: LevelOrder = "number" if best is stored and book.numeric else "given"
        return labels if best is labels.levels else Labels.named(labels.codes, best, order)


# Numbers keep their own dtype, with NaN for a missing value. Times are datetime64 or timedelta64, with NaT.
Column: TypeAlias = NDArray[Any] | Labels


def joined(parts: Sequence[Any]) -> Column:
    """One part's rows after another's, with all their digits and labels."""
    if isinstance(parts[0], Labels):
        return Labels.joined(parts)
    whole = np.asarray(np.concatenate(parts))
    if whole.dtype == np.float64 and any(map(is_long, parts)):
        return LongNumbers(whole, np.concatenate([LongNumbers.of(part).low for part in parts]))
    return LabelledNumbers(whole, book) if (book := shared_codebook(parts)) else whole


def taken(column: Any, rows: NDArray[Any]) -> Any:
    """Those rows of a column, with all their digits and labels. Row −1 is a missing value."""
    if isinstance(column, Labels):
        return replace(column, codes=np.append(column.codes, np.int32(-1)).take(rows))
    if rows.min(initial=0) >= 0:
        return column[rows]
    missing = np.array([None], column.dtype if column.dtype.kind in "fmM" else np.float64)
    book = codebook_of(column)
    return joined([column, LabelledNumbers(missing, book) if book else missing])[rows]
