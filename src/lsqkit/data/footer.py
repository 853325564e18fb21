"""What stands under a table: blank lines, footnotes and totals."""

import re
from collections.abc import Iterable

import numpy as np

from lsqkit.batch import Column, Labels
from lsqkit.data.blocks import Record, Text, is_blank
from lsqkit.data.dates import looks_like_time
from lsqkit.data.spelling import is_number
from lsqkit.errors import DataError

_TOTAL = re.compile(r"(grand |sub-?)?totals?\b.*|(summe|gesamt|totale|totaal)\W*", re.IGNORECASE)
# These are also ordinary levels, so they count only if no earlier row has them.
_SUMMARY = re.compile(r"(sum|mean|average|avg)\W*", re.IGNORECASE)
_REMARK = re.compile(r"(?:sources?|notes?)\s*:|[*†©]", re.IGNORECASE)


def footer_start(rows: list[Record], width: int, text: Text) -> int:
    """How many of the last `rows` are data. Footnotes are left off, but totals need the user's word."""
    end = start = len(rows)
    while start and _may_be_footnote(rows[start - 1].cells, width):
        start -= 1
    # A name followed by empty cells may be a row of gaps, unless something sets it apart.
    end = next((row for row in range(start, end) if _is_set_apart(rows[row].cells, width)), end)
    filled = [row for row in rows[:end] if not is_blank(row.cells)]
    total = None
    while width > 1 and filled and _is_total(filled[-1].cells, filled[:-1]):
        total = filled.pop()
    if total:
        raise totals_error(
            text.place(total.line), sum(row.line >= total.line and not is_blank(row.cells) for row in rows)
        )
    return end


def totals_error(place: str, rows: int) -> DataError:
    return DataError(
        f"The row at {place} looks like a row of totals. "
        f"Pass skip_footer={rows} to leave it out, or skip_footer=0 if it is data."
    )


def ends_with_sums(columns: Iterable[Column]) -> bool:
    """Whether the last row is the sum of those above, in too many numbers for that to be chance."""
    numbers = [column for column in columns if not isinstance(column, Labels) and column.dtype.kind == "f"]
    numbers = [column for column in numbers if len(column) > 6 and np.isfinite(column[-1])]
    with np.errstate(all="ignore"):
        sums = (column[-1] != 0 and abs(np.nansum(column[:-1]) / column[-1] - 1) < 1e-6 for column in numbers)
        return len(numbers) > 1 and all(sums) and any(np.count_nonzero(column) > 6 for column in numbers)


def _may_be_footnote(cells: list[str], width: int) -> bool:
    if is_blank(cells):
        return True
    first = cells[0].strip()
    if width == 1 or is_number(first) or looks_like_time(first):
        return False
    return is_blank(cells[1:]) or bool(_REMARK.match(first) and (len(cells) != width or ":" in first))


def _is_set_apart(cells: list[str], width: int) -> bool:
    return is_blank(cells) or len(cells) != width or bool(_REMARK.match(cells[0]))


def _is_total(cells: list[str], above: list[Record]) -> bool:
    label = next((cell for cell in cells if cell.strip() and not is_number(cell.strip())), "")
    summary = _SUMMARY.fullmatch(label.strip()) and not any(label in row.cells for row in above)
    return bool(summary or _TOTAL.fullmatch(label.strip())) and any(map(is_number, map(str.strip, cells)))
