"""Rows that the table itself sets apart from its data: footnotes, and rows labelled as totals.

A total that only its numbers give away is found while the rows are summed, in any kind of source.
"""

import re
from collections.abc import Iterable
from itertools import islice, pairwise
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.batch import Column, Labels
from lsqkit.data.text.records import Layout, Record
from lsqkit.data.text.spelling import MISSING, is_number, is_value
from lsqkit.errors import DataError, OptionError
from lsqkit.linalg.extended import Floats

if TYPE_CHECKING:
    from lsqkit.data.text.partition import Block

_TOTAL_WORDS = ("total", "totaal", "sum", "gesamt", "ergebnis")
_TOTAL = rf"(?:grand |sub-?|zwischen|gesamt)?(?:{'|'.join(_TOTAL_WORDS)})(?:s|e|me)?"
# Alone in one of the last rows, such a label is enough.
_SUMMARY = re.compile(rf"(?:{_TOTAL}|mean|average|avg)\W*(?:\(.*\))?", re.IGNORECASE)
# "Total sales" may be a total and "Total Recall" a film, so the numbers decide.
_MENTION = re.compile(rf"\b{_TOTAL}\b", re.IGNORECASE)
# These count only beside a total or a mean.
_STATISTIC = re.compile(
    r"(?:n|count|median|min(?:imum)?|max(?:imum)?|range|var(?:iance)?|cv|s\.?[de]|sem"
    r"|(?:std?|standard)\W*(?:dev(?:iation)?|err(?:or)?)?)\W*",
    re.IGNORECASE,
)
_REMARK = re.compile(r"(?:sources?|notes?)\s*:|[*†©]", re.IGNORECASE)
# Totals and other statistics under a table take at most this many rows.
SUMMARY_ROWS = 12
# Subtotals show within this many rows, or else stand out by their size.
EARLY_ROWS = 5000


def footer_line(block: "Block", skip: int | None, notes: list[str]) -> int | None:
    """Where the data of a table's last block ends, if anything follows. Totals need the user's word."""
    layout, rows = block.layout, list(block.records(tail=not skip))
    filled = [number for number, row in enumerate(rows) if not row.is_blank]
    if skip is None:
        end = _data_end(rows, block)
        if footnotes := [rows[number] for number in filled if number >= end]:
            notes.append(f"Skipped the text under the table, from {block.place(footnotes[0].line)}.")
    elif skip > len(filled):
        raise OptionError(f"skip_footer={skip} is more rows than can be left off {block.title}.")
    else:
        end = filled[-skip - 1] + 1 if skip < len(filled) else 0
    if layout.width == 1 and not skip:
        # A quoted empty cell is a missing value even at the end, where blank lines are only padding.
        end = max((number + 1 for number, row in enumerate(rows) if row.text.strip()), default=end)
    if not skip and any(len(row.cells) == layout.width and row.is_blank for row in rows[end:]):
        notes.append(f"Blank rows at the end of {block.title} were skipped.")
    return rows[end].line if end < len(rows) else None


def refuse_subtotals(body: "Block", columns: Iterable[Column], whole: "Block") -> None:
    """Raise if rows mention a total and hold the sums of the rows beside them. `whole` has the footer."""
    numbers = [each for each in columns if not isinstance(each, Labels) and each.dtype.kind == "f"][:100]
    if not numbers or not len(numbers[0]):
        return
    size = len(numbers[0])
    short = body.first and body.last and size <= 20
    with np.errstate(all="ignore"):
        outsize = any(np.fmax.reduce(np.abs(each)) > np.nansum(np.abs(each[:1000])) for each in numbers[:3])
        if not (short or ((body.first or outsize) and body.may_mention(_TOTAL_WORDS, everywhere=outsize))):
            return
        rows = list(
            islice(body.layout.rows(body.records(), body.place, set()), size if outsize else EARLY_ROWS)
        )
        labelled = [number for number, row in enumerate(rows) if _MENTION.search("\t".join(row.cells))][:50]
        # In a table too short for its sums to be proof, an empty cell at the end stands for the label.
        if short and not labelled and all(row.filled() > rows[-1].filled() for row in rows[:-1]):
            labelled = [size - 1] if len(numbers) > 1 else []
        found = _first_sum(labelled, numbers, body)
    if found is None:
        return
    if body.last and labelled == [found] and found >= max(size - SUMMARY_ROWS, size / 2):
        raise _totals_error(rows[found].line, whole.load())
    raise DataError(
        f"The row at {body.place(rows[found].line)} looks like a total of the rows beside it. "
        "Remove the totals from the table, or pass skip_footer=0 if every row is data."
    )


def _totals_error(line: int, block: "Block") -> DataError:
    below = sum(row.line >= line and not row.is_blank for row in block.records(tail=True))
    return DataError(
        f"The row at {block.place(line)} looks like a row of totals. "
        f"Pass skip_footer={below} to leave it out, or skip_footer=0 if it is data."
    )


def _data_end(rows: list[Record], block: "Block") -> int:
    """How many of a table's last `rows` are data."""
    width, start = block.layout.width, len(rows)
    while start and _may_be_footnote(rows[start - 1], block.layout):
        start -= 1
    filled = [row for row in rows[:start] if not row.is_blank]
    table = [[cell.strip() for cell in row.cells[: block.layout.needed]] for row in filled]
    if width > 1 and (first := _first_summary(table)) is not None:
        raise _totals_error(filled[first].line, block)
    # A name followed by empty cells may be a row of missing values, unless something sets it apart.
    for number, row in enumerate(rows[start:], start):
        if row.is_blank or len(row.cells) != width or _REMARK.match(row.cells[0].strip()):
            return number
    return len(rows)


def _may_be_footnote(row: Record, layout: Layout) -> bool:
    if row.is_blank:
        return True
    first, full = row.cells[0].strip(), len(row.cells) == layout.width
    if (
        layout.width == 1
        or (layout.keeps_rows and full)
        or (is_value(first) and first.lower() not in MISSING)
    ):
        return False
    return not row.filled(1) or bool(_REMARK.match(first) and (not full or ":" in first))


def _first_summary(table: list[list[str]]) -> int | None:
    """Where the rows of totals and other statistics at the end begin."""
    first = None
    for row in reversed(range(len(table))[-SUMMARY_ROWS:]):
        cells, above = table[row], table[:row]
        if not any(map(is_number, cells)):
            if first is not None:
                break
        elif _new_label(_SUMMARY, cells, above):
            first = row
        elif not (label := _new_label(_STATISTIC, cells, above)):
            break
        elif first == row + 1 and len(label) > 2:  # Over a total, N is more likely "no".
            first = row
    return first


def _new_label(pattern: re.Pattern[str], cells: list[str], others: list[list[str]]) -> str | None:
    """A label that other rows also have is an ordinary level."""
    labels = filter(pattern.fullmatch, cells)
    return next((label for label in labels if not any(label in row for row in others)), None)


def _first_sum(labelled: list[int], columns: list[Floats], block: "Block") -> int | None:
    """The first labelled row that is a sum, if at least half are: a "total loss" may be one by chance."""
    # A row with a missing value does no harm, since no fit uses it.
    used = {row for row in labelled if all(np.isfinite(column[row]) for column in columns)}
    # One match alone needs a longer run, or the third row of a column 1, 2, 3 would be a sum.
    least = 2 if len(used) > 2 else 3
    for column in columns if used else ():
        runs = [column[start + 1 : stop] for start, stop in pairwise([-1, *labelled, len(column)])]
        cut_short = [None if block.first else runs[0], None if block.last else runs[-1]]
        for beside in (runs[:-1], runs[1:]):
            sums = [
                row
                for row, run in zip(labelled, beside, strict=True)
                if row in used and _is_sum(column[row], run, least, any(run is each for each in cut_short))
            ]
            if 2 * len(sums) >= len(used):
                return sums[0]
    return None


def _is_sum(value: float, run: Floats, least: int, partly_seen: bool) -> bool:
    """Whether `value` is the total of `run`, which must have `least` numbers other than 0."""
    values = run[np.isfinite(run) & (run != 0)]
    # The cells may be rounded. With only part of a run in sight, a total merely exceeds it.
    exceeds = partly_seen and len(values) > 20 and abs(value) >= np.abs(values).sum()
    return bool(len(values) >= least and (exceeds or abs(values.sum() - value) < 1e-3 * abs(value)))
