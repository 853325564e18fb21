"""Totals inside a table or at its top: rows that say so, and hold the sums of the rows beside them."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

import numpy as np

from lsqkit.data.blocks import Record
from lsqkit.linalg.extended import Floats

_WORDS = ("total", "totale", "totaal", "sum", "summe", "gesamt", "ergebnis")
_LABEL = re.compile(rf"\b(?:sub|zwischen|gesamt)?(?:{'|'.join(_WORDS)})s?\b", re.IGNORECASE)
# A table with subtotals shows them early, so the search is bounded.
_HEAD_BYTES, _HEAD_ROWS, _MOST_LABELLED, _MOST_COLUMNS = 1 << 20, 5000, 50, 100


def labelled_rows(data: bytes, rows: Iterable[Record]) -> list[int]:
    """The early rows that mention a total. `rows` is consumed only if `data`, their bytes, does."""
    head = data[:_HEAD_BYTES].lower()
    if not any(word.encode() in head for word in _WORDS):
        return []
    labelled = (k for k, row in enumerate(islice(rows, _HEAD_ROWS)) if _LABEL.search("\t".join(row.cells)))
    return list(islice(labelled, _MOST_LABELLED))


def first_subtotal(labelled: Sequence[int], columns: Sequence[Floats], complete: bool) -> int | None:
    """The first labelled row that is a sum, if at least half are: a "total loss" may be one by chance.

    A row with a gap does not count, since no fit uses it. `complete` says that no rows follow these.
    """
    columns = columns[:_MOST_COLUMNS]
    used = {row for row in labelled if all(np.isfinite(column[row]) for column in columns)}
    for column in columns if used else ():
        runs = [column[start + 1 : stop] for start, stop in pairwise([-1, *labelled, len(column)])]
        # One match alone needs a longer run, or the third row of a column 1, 2, 3 would be a sum.
        least = 2 if len(used) > 2 else 3
        for beside in (runs[:-1], runs[1:]):
            sums = [
                row
                for row, run in zip(labelled, beside, strict=True)
                if row in used and is_sum(column[row], run, least, complete or run is not runs[-1])
            ]
            if 2 * len(sums) >= len(used):
                return sums[0]
    return None


def is_sum(value: float, run: Floats, least: int, complete: bool) -> bool:
    """Whether `value` is the total of `run`, which must have `least` numbers other than 0."""
    values = run[np.isfinite(run) & (run != 0)]
    if len(values) < least:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        # The cells may be rounded. With only part of a run in sight, a total merely exceeds it.
        exceeds = not complete and len(values) > 20 and abs(value) >= np.abs(values).sum()
        return bool(exceeds or abs(values.sum() - value) < 1e-3 * max(abs(values.sum()), abs(value)))
