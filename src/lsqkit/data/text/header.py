"""Find the separator and the header from the first lines of a table, by the names that the formula uses."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from lsqkit.data.source import ReadOptions, folded
from lsqkit.data.text.blocks import UNSEPARATED, Layout, Record, is_rule, split_records
from lsqkit.errors import DataError

SEPARATORS = ",\t;| "
SAMPLE_LINES = 500
# This many rows show what is usual in a table.
GLANCE = 30
Splits = Iterable[tuple[str, list[Record]]]


@dataclass(frozen=True)
class Head:
    """The top of a table. `matches` counts the expected names in its header."""

    header: Record
    layout: Layout
    body_line: int
    sample: list[Record]
    matches: int

    @property
    def is_even(self) -> bool:
        """Whether most rows are as wide as the header."""
        rows = self.sample[:GLANCE]
        return 2 * sum(len(row.cells) == self.layout.width for row in rows) >= len(rows)


def splittings(lines: list[str], options: ReadOptions) -> Iterator[tuple[str, list[Record]]]:
    """Each possible separator, and the records that it would make of the first lines of a file."""
    separator = options.separator
    skip = options.skip_rows or 0
    lines = [line.removeprefix("\ufeff") for line in lines]
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        separator = separator or declared[1]
        skip = max(skip, 1)
    content = "".join(lines[skip:]).removesuffix("\n") + "\n"
    for mark in separator or [*(mark for mark in SEPARATORS if mark in content), UNSEPARATED]:
        records: list[Record] = []
        # The sample may end inside quotes. A real fault is reported when its block is read.
        with suppress(DataError):
            records.extend(split_records(content, mark, skip + 1, str))
        yield mark, records


def find_head(splits: Splits, options: ReadOptions, expected: Collection[str]) -> Head | None:
    """The most plausible reading of the first records, or None if they are all blank."""
    wanted = set(map(folded, expected))
    heads = []
    for separator, records in splits:
        if not all(record.is_blank for record in records):
            heads.append(head := _read_as(separator, records, options, wanted))
            on_top = head.header.line == 1 and head.layout.width > 1 and separator != " "
            if on_top and head.is_even and head.matches == len(wanted) > 0:
                return head
    return max(heads, key=_plausibility, default=None)


def _plausibility(head: Head) -> tuple[int, int, bool, bool, int]:
    """Ranks the readings. A title may hold the expected words too, but its rows split unevenly."""
    separator = head.layout.separator
    matches = head.matches
    splits = head.is_even and head.layout.width > 1
    likely = separator != " " if splits else separator == UNSEPARATED
    return matches if head.is_even else 0, matches, splits, likely, -head.header.line


def _read_as(separator: str, records: list[Record], options: ReadOptions, wanted: set[str]) -> Head:
    filled = [row for row in records if not row.is_blank]
    body = [row for row in filled if not row.is_comment] or filled
    widths = Counter(len(row.cells) for row in reversed(body) if len(row.cells) > 1)
    width = widths.most_common(1)[0][0] if widths else 1
    header = _find_header(filled, separator, width, wanted) if options.skip_rows is None else filled[0]
    names = _names(header, separator)
    below = filled[filled.index(header) :]
    underlined = len(below) > 1 and is_rule(below[1].cells, dashes=1)
    last_label, *sample = below[min(options.units_row or underlined, len(below) - 1) :]
    body_line = next((row.line for row in records if row.line > last_label.line), last_label.next_line)
    full = [row for row in sample[:GLANCE] if len(row.cells) == width]
    trailing = not any(row.filled(len(names)) for row in full)
    if len(names) == width - 1 and not trailing and _are_row_names(full, separator):
        names.insert(0, "")
    elif not (trailing and full and any(names) and not any(names[width:])):
        width = len(names)
    layout = Layout(separator, width, tuple(names[:width]))
    matches = len(wanted.intersection(map(folded, names)))
    return Head(header, layout, body_line, sample=sample, matches=matches)


def _find_header(filled: list[Record], separator: str, width: int, wanted: set[str]) -> Record:
    """Of the rows that are as wide as the table, the one that best names its columns."""

    def matches(row: Record) -> int:
        return len(wanted.intersection(map(folded, row.cells)))

    def rank(row: Record) -> tuple[int, bool, bool, int, bool]:
        return matches(row), not row.is_comment, not row.has_values, row.filled(1), row.next_line in starts

    def is_data(row: Record) -> bool:
        return not row.is_comment and row.filled() >= min(width, 3) and row.has_values

    rows = [
        row for row in filled if width - 1 <= len(row.cells) <= width or _is_padded(row, separator, width)
    ]
    # One row with values may be "Year, 2024" in a title, or name wavelengths. Two in succession are data.
    last = next((k for k, pair in enumerate(pairwise(rows)) if all(map(is_data, pair))), len(rows))
    starts = {row.line for row in filled}  # A blank line tends to follow a title, but not a header.
    best = max(rows[: last + 1] or filled[:1], key=rank)
    if (found := matches(best)) == len(wanted):
        return best
    return max(
        (row for row in rows[:-1] if matches(row) > found and not row.has_values), key=matches, default=best
    )


def _is_padded(row: Record, separator: str, width: int) -> bool:
    return len(row.cells) > width and not any(_names(row, separator)[width:])


def _names(header: Record, separator: str) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    if not header.is_comment:
        return names
    bare = names[0].lstrip("# ")
    return names[1:] if not bare and separator == " " else [bare or names[0], *names[1:]]


def _are_row_names(rows: list[Record], separator: str) -> bool:
    """R's write.table gives row names no header. With commas, an extra cell is as likely a decimal comma."""
    quoted = all(row.text.startswith('"') for row in rows)
    bare = separator in " \t" and len(rows[0].cells) > 2
    return (quoted or bare) and len({row.cells[0] for row in rows}) == len(rows)
