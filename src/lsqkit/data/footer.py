"""What stands under a table: blank lines, footnotes and totals."""

import re
from collections.abc import Iterable

import numpy as np

from lsqkit.data.blocks import Record, is_blank
from lsqkit.data.dates import looks_like_time
from lsqkit.data.spelling import is_number, read_number
from lsqkit.data.splitting import Grid
from lsqkit.data.subtotals import is_sum
from lsqkit.errors import DataError
from lsqkit.linalg.extended import Floats

_WORDS = r"(?:grand |sub-?)?totals?|summe|gesamt(?:ergebnis)?|totale|totaal|sum|mean|average|avg"
_TOTAL = re.compile(rf"(?:{_WORDS})\W*(?:\(.*\))?", re.IGNORECASE)
# "Total sales" may be a total and "Total Recall" a film, so the numbers decide.
_PERHAPS_TOTAL = re.compile(rf"(?:{_WORDS})\b.*", re.IGNORECASE)
# These count only beside a total or a mean.
_STATISTIC = re.compile(
    r"(?:n|count|median|min(?:imum)?|max(?:imum)?|range|var(?:iance)?|cv|s\.?[de]|sem"
    r"|(?:std?|standard)\W*(?:dev(?:iation)?|err(?:or)?)?)\W*",
    re.IGNORECASE,
)
# A total is looked for among this many of the last rows.
SUMMARY_ROWS = 12
_REMARK = re.compile(r"(?:sources?|notes?)\s*:|[*†©]", re.IGNORECASE)


def footer_start(rows: list[Record], grid: Grid, whole: bool) -> int:
    """How many of the last `rows` are data. Footnotes are left off, but totals need the user's word.

    `whole` says that there are no rows before these.
    """
    end = start = len(rows)
    while start and _may_be_footnote(rows[start - 1].cells, grid):
        start -= 1
    # A name followed by empty cells may be a row of gaps, unless something sets it apart.
    end = next((row for row in range(start, end) if _is_set_apart(rows[row].cells, grid.width)), end)
    filled = [row for row in rows[:start] if not is_blank(row.cells)]
    table = [[cell.strip() for cell in row.cells[: grid.needed]] for row in filled]
    if grid.width > 1 and (first := _first_summary(table, whole)) is not None:
        line = filled[first].line
        below = sum(row.line >= line and not is_blank(row.cells) for row in rows)
        raise totals_error(grid.text.place(line), below)
    return end


def totals_error(place: str, rows: int) -> DataError:
    return DataError(
        f"The row at {place} looks like a row of totals. "
        f"Pass skip_footer={rows} to leave it out, or skip_footer=0 if it is data."
    )


def ends_with_sums(columns: Iterable[Floats]) -> bool:
    """Whether the last row is the sum of those above, in too many numbers for that to be chance."""
    numbers = [column for column in columns if len(column) > 5 and np.isfinite(column[-1])]
    with np.errstate(all="ignore"):
        sums = (column[-1] != 0 and abs(np.nansum(column[:-1]) / column[-1] - 1) < 1e-6 for column in numbers)
        return len(numbers) > 1 and all(sums) and any(np.count_nonzero(column) > 5 for column in numbers)


def _may_be_footnote(cells: list[str], grid: Grid) -> bool:
    if is_blank(cells):
        return True
    first, width = cells[0].strip(), grid.width
    if width == 1 or (grid.keeps_rows and len(cells) == width) or is_number(first) or looks_like_time(first):
        return False
    return is_blank(cells[1:]) or bool(_REMARK.match(first) and (len(cells) != width or ":" in first))


def _is_set_apart(cells: list[str], width: int) -> bool:
    return is_blank(cells) or len(cells) != width or bool(_REMARK.match(cells[0]))


def _first_summary(table: list[list[str]], whole: bool) -> int | None:
    """Where the rows of totals and other statistics at the end begin."""
    first, at_end = None, True
    for row in reversed(range(len(table))[-SUMMARY_ROWS:]):
        cells, above = table[row], table[:row]
        if not any(map(is_number, cells)):
            at_end = at_end and first is None
        elif (at_end and _new_label(_TOTAL, cells, above)) or _adds_up(table, row, whole):
            first = row
        elif not (label := _new_label(_STATISTIC, cells, above)):
            at_end = False
        elif first == row + 1 and len(label) > 2:  # Over a total, N is more likely "no".
            first = row
    return first


def _new_label(pattern: re.Pattern[str], cells: list[str], others: list[list[str]]) -> str | None:
    """A label that other rows also have is an ordinary level."""
    labels = filter(pattern.fullmatch, cells)
    return next((label for label in labels if not any(label in row for row in others)), None)


def _adds_up(table: list[list[str]], at: int, whole: bool) -> bool:
    """Whether a row with a doubtful label, or with its label left out, holds the sums of those above."""
    cells, below = table[at], table[at + 1 :]
    labelled = _new_label(_PERHAPS_TOTAL, cells, below) is not None
    above = [row for row in table[:at] if len(row) == len(cells)]
    unlabelled = whole and any(not cell and all(row[k] for row in above) for k, cell in enumerate(cells))
    if len(above) < 3 or not (labelled or unlabelled):
        return False
    sums = [
        _spells_sum(cell, [row[k] for row in above], whole) for k, cell in enumerate(cells) if is_number(cell)
    ]
    return any(sums) if labelled else len(sums) > 1 and all(sums)


def _spells_sum(cell: str, column: list[str], whole: bool) -> bool:
    for mark in ".,":
        values = np.array([number[0] for each in column if (number := read_number(each, mark))])
        if (total := read_number(cell, mark)) and is_sum(total[0], values, 3, whole):
            return True
    return False
