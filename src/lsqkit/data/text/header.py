"""Find the separator and the header from the first lines of a table."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, pairwise

from lsqkit.data.options import ReadOptions
from lsqkit.data.source import folded
from lsqkit.data.text.records import Record, is_rule, split_records
from lsqkit.data.text.spelling import is_number, is_value
from lsqkit.errors import DataError

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", " ": "spaces"}
# One column has no separator, and nor has a sheet, so they are given one that text never holds.
UNSEPARATED = "\x1f"
_PUNCTUATION = re.compile(r"[,;\t|]")
# Enough rows to show what is usual.
GLANCE = 30


@dataclass(frozen=True)
class Head:
    """The top of a table. `names` has "" for an unnamed column, and `width` counts trailing empty cells."""

    separator: str
    header: Record
    names: list[str]
    width: int
    body_line: int
    sample: list[Record]
    looks_like_data: bool  # said of the header
    matches: int  # how many of the expected names it has


def splittings(lines: list[str], options: ReadOptions) -> dict[str, list[Record]]:
    """The records that each possible separator would make of the first lines of a file."""
    separator, skip = options.separator, options.skip_rows or 0
    lines = [line.removeprefix("\ufeff") for line in lines]
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        separator, skip = separator or declared[1], max(skip, 1)
    content = "".join(lines[skip:]).removesuffix("\n") + "\n"
    found: dict[str, list[Record]] = {mark: [] for mark in separator or _possible_separators(content)}
    for mark, records in found.items():
        # The sample may end inside quotes. A real fault is reported when its block is read.
        with suppress(DataError):
            records.extend(split_records(content, mark, skip + 1, str))
    return found


def find_head(
    splits: Mapping[str, list[Record]], options: ReadOptions, expected: Collection[str]
) -> Head | None:
    """The most plausible reading of the first records, or None if they are all blank."""
    wanted = set(map(folded, expected))
    heads = [
        _read_as(separator, records, options, wanted)
        for separator, records in splits.items()
        if not all(record.is_blank for record in records)
    ]
    return heads[0] if len(heads) == 1 else max(heads, key=_plausibility, default=None)


def _possible_separators(content: str) -> list[str]:
    unbroken = re.sub(r'"[^"]*"', lambda quoted: quoted[0].replace("\n", " "), content)
    lines = [line.strip(" ") for line in unbroken.split("\n") if line.strip('" -') and line[0] != "#"][:200]
    # Under a header with no separator, lines such as 1,5 are one column of numbers.
    start = next((row for row, line in enumerate(lines) if is_number(line)), 0)
    alone = start and not _PUNCTUATION.search(lines[start - 1])
    if alone and all(is_value(line) and not re.search(r"[ \t]", line) for line in lines[start:]):
        return [UNSEPARATED]
    found = [mark for mark in SEPARATORS if any(mark in line for line in lines)]
    return found if found == [","] else [*found, UNSEPARATED]


def _plausibility(head: Head) -> tuple[int, bool, bool, bool, float, bool, int]:
    """Splitting is right when it gives even rows under a header, and cells that are whole values."""
    rows = head.sample[:GLANCE]
    values = [value for row in rows[:10] for value in row.values]
    even = sum(len(row.cells) == head.width for row in rows)
    spaced, on_top = head.separator == " ", head.header.line == 1
    splits = head.width > 1 and (2 * even >= len(rows) if rows else on_top)
    if spaced:
        # Words have spaces between them too, so spaces need better evidence than punctuation does.
        tidy = on_top and even == len(rows) > 1 and not _PUNCTUATION.search(head.header.text)
        splits = splits and (tidy or any(values))
        likely = splits and tidy and any(values)
    else:
        likely = head.width > 1 and (on_top or (splits and any(values)))
    share = sum(values) / max(len(values), 1) if splits else 0
    # A title may hold the expected words too, but the rows under it do not split as it does.
    matches = head.matches if 2 * even >= len(rows) else 0
    return matches, splits and not head.looks_like_data, likely, splits, share, not spaced, -head.header.line


def _read_as(separator: str, records: list[Record], options: ReadOptions, wanted: set[str]) -> Head:
    def matches(row: Record) -> int:
        return len(wanted.intersection(map(folded, _names(row, separator))))

    filled = [row for row in records if not row.is_blank]
    body = [row for row in filled if not row.is_comment] or filled
    widths = Counter(len(row.cells) for row in reversed(body) if len(row.cells) > 1)
    width = widths.most_common(1)[0][0] if widths else 1
    header, looks_like_data = filled[0], False
    if options.skip_rows is None:
        header, looks_like_data = _find_header(filled, body, width)
        if matches(header) < len(wanted):
            best = max([header, *_possible_headers(filled, separator, width)], key=matches)
            if best is not header:
                header, looks_like_data = best, all(map(is_value, filter(None, _names(best, separator))))
    names = _names(header, separator)
    below = filled[filled.index(header) :]
    underlined = len(below) > 1 and is_rule(below[1].cells, dashes=1)
    last_label, *sample = below[min(options.units_row or underlined, len(below) - 1) :]
    body_line = next((row.line for row in records if row.line > last_label.line), last_label.next_line)
    full = [row for row in sample if len(row.cells) == width]
    trailing = not any(row.filled(len(names)) for row in full)
    if len(names) == width - 1 and not trailing and _are_row_names(full, separator):
        names.insert(0, "")
    elif not (trailing and full and any(names) and not any(names[width:])):
        width = len(names)
    return Head(separator, header, names[:width], width, body_line, sample, looks_like_data, matches(header))


def _names(header: Record, separator: str) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    if not header.is_comment:
        return names
    bare = names[0].lstrip("# ")
    return names[1:] if not bare and separator == " " else [bare or names[0], *names[1:]]


def _possible_headers(filled: list[Record], separator: str, width: int) -> Iterator[Record]:
    """Rows as wide as the table. Of those with values in them, only the first can be its header."""
    seen_values = False
    for row in filled[:-1]:
        names = _names(row, separator)
        if len(names) >= width - 1 and not any(names[width:]):
            has_values = any(map(is_value, names[:GLANCE]))
            if not (has_values and seen_values):
                yield row
            seen_values |= has_values and len(names) >= width and not row.is_comment


def _are_row_names(rows: list[Record], separator: str) -> bool:
    """R's write.table gives row names no header. With commas, an extra cell is as likely a decimal comma."""
    quoted = all(row.text.startswith('"') for row in rows)
    bare = separator in " \t" and len(rows[0].cells) > 2
    return (quoted or bare) and len({row.cells[0] for row in rows}) == len(rows)


def _find_header(filled: list[Record], body: list[Record], width: int) -> tuple[Record, bool]:
    """The row that best names the columns, and whether it looks like data itself. `body` omits comments."""
    usual = max(row.filled() for row in body[-GLANCE:] if len(row.cells) == width or row is body[-1])

    def is_data(row: Record) -> bool:
        return row.filled() >= min(usual, 3) and len(row.cells) >= width - 1 and any(row.values)

    def could_name(row: Record) -> bool:
        return len(row.cells) >= width - 1 and not row.filled(width) and 2 * row.filled(1) >= usual - 1

    # One row of values may be "Year, 2024" in a title, but two in succession are the table.
    pair = next((pair for pair in pairwise([*body, body[-1]]) if all(map(is_data, pair))), None)
    if pair is None:
        return next(filter(could_name, body), body[0]), False
    data, following = pair
    above = [row for row in body if row.line < data.line]
    if candidates := list(filter(could_name, above)):
        return _best_header(candidates, data), False
    comments = [row for row in filled if row.line < data.line and row.is_comment]
    if comments and len(comments[-1].cells) in (width, width + (comments[-1].cells[0] == "#")):
        return comments[-1], False
    # Names may be numbers, such as wavelengths, provided that some word stands over values.
    if any(cell.strip() and not is_value(cell) for cell in compress(data.cells, following.values)):
        return data, False
    return (above[-1], False) if above and len(above[-1].cells) < width else (data, True)


def _best_header(candidates: list[Record], data: Record) -> Record:
    ends = {row.next_line for row in candidates}

    def rank(row: Record) -> tuple[bool, int, bool, int]:
        is_prose = ", " in row.text and ", " not in data.text
        # Of equals, the header opens the last run: titles are set apart from it, and units follow it.
        opens_run = row.line not in ends and bool(row.cells[0].strip())
        return not any(row.values), row.filled(1), not is_prose, row.line if opens_run else -row.line

    return max(candidates, key=rank)
