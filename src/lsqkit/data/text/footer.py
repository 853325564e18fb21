"""Rows that the table itself sets apart from its data: footnotes, and rows labelled as totals.

A total that only its numbers give away is found while the rows are summed, in any kind of source.
"""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np

from lsqkit.batch import Column, Labels
from lsqkit.data.text.blocks import Block, Layout, Record
from lsqkit.data.text.spelling import MISSING, is_number, is_value
from lsqkit.errors import DataError, OptionError
from lsqkit.numerics.extended import Floats

_TOTAL_WORDS = ("total", "totaal", "sum", "gesamt", "ergebnis")
_TOTAL = rf"(?:grand |sub-?|zwischen|gesamt)?(?:{'|'.join(_TOTAL_WORDS)})(?:s|e|me)?"
# A label that, alone in a cell of one of the last rows, marks a summary.
_SUMMARY = re.compile(rf"(?i)(?:{_TOTAL}|mean|average|avg)\W*(?:\(.*\))?")
# A mention of a total. "Total Recall" is a film, so the row's numbers must confirm it.
_MENTION = re.compile(rf"(?i)\b{_TOTAL}\b")
# Labels that mark a summary only in a row next to a total or a mean.
_STATISTIC = re.compile(
    r"(?i)(?:n|count|median|min(?:imum)?|max(?:imum)?|range|var(?:iance)?|cv|s\.?[de]|sem"
    r"|(?:std?|standard)\W*(?:dev(?:iation)?|err(?:or)?)?)\W*"
)
_REMARK = re.compile(r"(?i)(?:sources?|notes?)\s*:|[*†©]")
# Totals and other statistics under a table take at most this many rows.
SUMMARY_ROWS = 12
# Subtotals show within this many rows, or else stand out by their size.
EARLY_ROWS = 2000


def without_footer(block: Block, skip: int | None, notes: list[str]) -> Block:
    """The last block of a table, up to where its data ends. Totals need the user's word."""
    rows = list(block.records(tail=not skip))
    filled = [number for number, row in enumerate(rows) if not row.is_blank]
    if skip is None:
        end = _data_end(rows, block)
        if footnotes := [rows[number] for number in filled if number >= end]:
            notes.append(f"Skipped the text under the table, from {block.place(footnotes[0].line)}.")
    elif skip > len(filled):
        raise OptionError(f"skip_footer={skip} is more rows than can be left off {block.file.title}.")
    else:
        end = filled[-skip - 1] + 1 if skip < len(filled) else 0
    if block.layout.width == 1 and not skip:
        # A quoted empty cell is a missing value even at the end, where blank lines are only padding.
        end = max((number + 1 for number, row in enumerate(rows) if row.text.strip()), default=end)
    if not skip and any(len(row.cells) == block.layout.width and row.is_blank for row in rows[end:]):
        notes.append(f"Blank rows at the end of {block.file.title} were skipped.")
    return block.before(rows[end].line) if end < len(rows) else block


def _data_end(rows: list[Record], block: Block) -> int:
    """How many of a table's last `rows` are data."""
    width = block.layout.width
    start = _prose_start(rows, block.layout)
    while start and _may_be_footnote(rows[start - 1], block.layout):
        start -= 1
    table = [row for row in rows[:start] if not row.is_blank]
    if width > 1 and (summary := _first_summary(table, block.layout.needed)):
        raise _totals_error(summary.line, block)
    # A name followed by empty cells may be a row of missing values, unless something sets it apart.
    for number, row in enumerate(rows[start:], start):
        if row.is_blank or len(row.cells) != width or _REMARK.match(row.cells[0].strip()):
            return number
    return len(rows)


def _prose_start(rows: list[Record], layout: Layout) -> int:
    """Where sentences under a blank line end the table. Their commas make them look like rows."""

    def is_prose(row: Record) -> bool:
        if len(row.cells) == layout.width and (layout.keeps_rows or row.has_values):
            return False
        return row.is_comment or any(len(cell.split()) > 2 and not is_value(cell) for cell in row.cells[:2])

    start = end = len(rows)
    while start and (rows[start - 1].is_blank or is_prose(rows[start - 1])):
        start -= 1
        end = start if rows[start].is_blank else end
    return end if layout.width > 1 and start and rows[start - 1].has_values else len(rows)


def _may_be_footnote(row: Record, layout: Layout) -> bool:
    first = row.cells[0].strip()
    full = len(row.cells) == layout.width
    starts_with_value = is_value(first) and first.lower() not in MISSING
    if layout.width == 1 or (layout.keeps_rows and full) or starts_with_value:
        return row.is_blank
    return not row.filled(1) or bool(_REMARK.match(first) and (not full or ":" in first))


def _first_summary(table: list[Record], width: int) -> Record | None:
    """Where the rows of totals and other statistics at the end begin."""
    first = None
    for number in reversed(range(len(table))[-SUMMARY_ROWS:]):
        cells = [cell.strip() for cell in table[number].cells[:width]]
        labels = [cell for cell in cells if _SUMMARY.fullmatch(cell) or _STATISTIC.fullmatch(cell)]
        # A label that earlier rows also have is an ordinary level.
        new = [
            label for label in labels if all(label not in map(str.strip, row.cells) for row in table[:number])
        ]
        has_numbers = any(map(is_number, cells))
        if not new and (has_numbers or first):
            break
        # Over a total, N is more likely "no".
        if has_numbers and (any(map(_SUMMARY.fullmatch, new)) or (first and len(new[0]) > 2)):
            first = table[number]
    return first


def _totals_error(line: int, block: Block) -> DataError:
    below = sum(row.line >= line and not row.is_blank for row in block.records(tail=True))
    return DataError(
        f"The values at {block.place(line)} look like a row of totals. "
        f"Pass skip_footer={below} to leave it out, or skip_footer=0 if it is data."
    )


def refuse_subtotals(body: Block, columns: Iterable[Column], whole: Block) -> None:
    """Raise if rows mention a total and hold the sums of the rows beside them. `whole` has the footer."""
    numbers = [each for each in columns if not isinstance(each, Labels) and each.dtype.kind == "f"][:100]
    size = len(numbers[0]) if numbers else 0
    with np.errstate(all="ignore"):
        sizes = map(np.abs, numbers[:3])
        outsize = any(np.fmax.reduce(each, initial=0) > np.nansum(each[:1000]) for each in sizes)
        if not (size and (body.first or outsize)):
            return
        searched = size if outsize else EARLY_ROWS
        text = body.data[: len(body.data) * searched // size].lower()
        if text and not any(word.encode() in text for word in _TOTAL_WORDS):
            return
        rows = list(islice(body.rows([]), searched))
        labelled = [number for number, row in enumerate(rows) if _MENTION.search("\t".join(row.cells))]
        # A row with a missing value does no harm, since no fit uses it.
        labelled = [row for row in labelled[:50] if all(np.isfinite(column[row]) for column in numbers)]
        if not (labelled and any(_are_sums(labelled, column) for column in numbers)):
            return
    if body.last and labelled[0] >= max(size - SUMMARY_ROWS, size / 2) and len(labelled) == 1:
        raise _totals_error(rows[labelled[0]].line, whole.load())
    raise DataError(
        f"The values at {body.place(rows[labelled[0]].line)} look like totals of the rows beside them. "
        "Remove the totals from the table, or pass skip_footer=0 if every row is data."
    )


def _are_sums(labelled: list[int], column: Floats) -> bool:
    """Whether half of the `labelled` rows sum the runs above them, or below. One may do so by chance."""
    runs = np.split(column, labelled)
    runs = [run[np.isfinite(run) & (run != 0)] for run in (runs[0], *(run[1:] for run in runs[1:]))]
    # One match alone needs a longer run, or the third row of a column 1, 2, 3 would be a sum.
    least = 2 if len(labelled) > 2 else 3

    def is_sum(value: float, run: Floats) -> bool:
        # The cells may be rounded. If the block holds only part of a run, a total merely exceeds it.
        exceeds = len(run) > 20 and abs(value) >= np.abs(run).sum()
        return bool(exceeds or (len(run) >= least and abs(run.sum() - value) < 1e-3 * abs(value)))

    return any(2 * sum(map(is_sum, column[labelled], beside)) >= len(labelled) for beside in (runs, runs[1:]))
