"""Decide from a sample of its cells what a text column holds and how it is written."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from lsqkit.batch import LABEL_ROLES, Role
from lsqkit.data import dates
from lsqkit.data.options import ReadOptions
from lsqkit.data.spelling import (
    GAPS,
    TRUTHS,
    decimal_mark,
    is_number,
    mostly_numbers,
    read_number,
    shows_grouping,
)

_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]++(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]++)?+\n)++")


@dataclass(frozen=True)
class Style:
    """`decimal` is None while no cell has shown it. Several `formats` leave the order of a date open."""

    holds: Literal["nothing", "numbers", "truths", "times", "text"]
    role: Role
    decimal: str | None = None
    unit: str = ""
    formats: tuple[str, ...] = ()
    bare_na_is_gap: bool = False
    grouped: bool = False  # the mark that is not `decimal` is known to group thousands
    has_words: bool = False  # among numbers

    @property
    def verbatim(self) -> bool:
        """Whether 3.1 and 3.10 are different levels."""
        return self.role == "verbatim" or self.holds == "text" or self.has_words

    @property
    def undecided(self) -> bool:
        return self.holds == "nothing" or len(self.formats) > 1

    @property
    def kind(self) -> str | None:
        """What a batch will hold, in the words of `columns.kind_of`."""
        if self.role in LABEL_ROLES or (self.role == "any" and self.holds in ("truths", "text")):
            return "text"
        if self.holds == "times":
            return "durations" if self.formats == (dates.TIME_OF_DAY,) else "dates"
        return None if self.holds == "nothing" else "numbers"

    def borrowing(self, kind: str | None) -> "Style":
        """A column with no values in this file takes the kind that it has in the others."""
        if self.kind is not None:
            return self
        if kind in ("dates", "durations"):
            return replace(
                self, holds="times", formats=("%Y-%m-%d" if kind == "dates" else dates.TIME_OF_DAY,)
            )
        return replace(self, holds="text" if kind == "text" else "numbers")


def infer_style(cells: Sequence[str], role: Role, options: ReadOptions) -> Style:
    if not (options.date_format or options.na_values) and _PLAIN_NUMBERS.fullmatch("\n".join(cells) + "\n"):
        return Style("numbers", role, options.decimal or decimal_mark(cells))
    counts = Counter(map(str.strip, cells))
    extra = options.na_values or ()
    values = {cell: count for cell, count in counts.items() if cell.lower() not in GAPS and cell not in extra}
    if not values:
        return Style("nothing", role, options.decimal)
    if options.date_format and role not in LABEL_ROLES:
        parsed = dates.parse_times(pl.Series(list(values)), options.date_format)
        if 2 * parsed.null_count() < len(values):
            return Style("times", role, formats=(options.date_format,))
    if all(cell.lower() in TRUTHS for cell in values):
        return Style("truths", role)
    if 2 * sum(map(dates.looks_like_time, values)) > len(values):
        return Style(
            "times", role, formats=dates.possible_formats(values)[: 1 if role in LABEL_ROLES else None]
        )
    if not mostly_numbers(values) and role != "number":
        return Style("text", role, options.decimal)
    numbers = [cell for cell in values if is_number(cell)]
    # A vote, so that one slip in the first row is blamed rather than all the rows after it.
    marks = Counter(filter(None, (decimal_mark([cell]) for cell in numbers[:50])))
    decimal = options.decimal or (marks.most_common(1)[0][0] if marks else decimal_mark(numbers))
    units = Counter(number[1] for cell in numbers[:50] if (number := read_number(cell, decimal or ".")))
    unit = units.most_common(1)[0][0] if units else ""
    grouped = decimal is not None and shows_grouping(numbers, decimal)
    return Style("numbers", role, decimal, unit, grouped=grouped, has_words=len(numbers) < len(values))
