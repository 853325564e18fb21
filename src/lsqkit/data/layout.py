"""Find the separator and the header from the first lines of a text file."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice, pairwise

from lsqkit.data.blocks import Record, Text, is_blank, records
from lsqkit.data.dates import looks_like_time
from lsqkit.data.options import ReadOptions
from lsqkit.data.source import folded
from lsqkit.data.spelling import GAP_WORDS, is_number
from lsqkit.errors import DataError

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", " ": "spaces"}
# One column has no separator, so it is given one that text never holds.
UNSEPARATED = "\x1f"
_PUNCTUATION = re.compile(r"[,;\t|]")
# Enough of a row to tell names from values.
GLANCE = 30


@dataclass(frozen=True)
class Layout:
    """`names` has "" for an unnamed column. Rows have `width` cells, counting any trailing empty ones."""

    separator: str
    names: tuple[str, ...]
    width: int
    header_line: int
    header_text: str
    body_line: int
    sample: list[Record]
    headless: bool
    matches: int  # how many of the expected names it has


def find_layout(
    lines: list[str], text: Text, options: ReadOptions, expected: Collection[str]
) -> tuple[Layout, list[str]]:
    """The layout and the notes on it. `lines` are the first of the file."""
    wanted = set(map(folded, expected))
    separator, skip = options.separator, options.skip_rows or 0
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):
        separator, skip = separator or declared[1], max(skip, 1)
    marks = [separator] if separator else _candidates(lines[skip:])
    layouts = [layout for mark in marks if (layout := _read_as(mark, lines, skip, text, options, wanted))]
    if not layouts:
        beyond = f" after the {skip} that skip_rows= skips" if options.skip_rows else ""
        raise DataError(f"{text.title} has no rows{beyond}.")
    layout = max(layouts, key=_plausibility) if len(layouts) > 1 else layouts[0]
    if layout.headless and all(_is_value(name) for name in layout.names if name):
        raise DataError(
            f"Found values instead of column names at {text.place(layout.header_line)}. Add a header, "
            f"or pass skip_rows={layout.header_line - 1} if these are the names."
        )
    notes = []
    if options.separator is None and layout.separator not in (",", UNSEPARATED):
        mark = SEPARATORS.get(layout.separator, repr(layout.separator))
        notes.append(f"Read {text.title} as separated by {mark}.")
    if options.skip_rows is None and layout.header_line > 1:
        notes.append(f"Skipped what is above the header at {text.place(layout.header_line)}.")
    for position, name in enumerate(layout.names):
        if not name and any("".join(row.cells[position : position + 1]).strip() for row in layout.sample):
            which = f"column {position + 1}" if position else "first column (an index)"
            notes.append(f"The unnamed {which} of {text.title} was left out.")
    return layout, notes


def is_comment(cells: list[str]) -> bool:
    """A line that starts with #, other than with a spreadsheet's error value such as #N/A or #DIV/0!."""
    return (
        bool(cells) and cells[0].startswith("#") and not re.fullmatch(r"#(N/?A|[A-Z/0]+[!?]|#+)\s*", cells[0])
    )


def _candidates(lines: list[str]) -> list[str]:
    filled = list(
        islice((line.strip(" \r\n") for line in lines if line.strip('" \r\n') and line[0] != "#"), 200)
    )
    # Under a header with no separator, lines such as 1,5 are one column of numbers.
    start = next((row for row, line in enumerate(filled) if is_number(line)), 0)
    alone = start and not _PUNCTUATION.search(filled[start - 1])
    if alone and all(_is_value(line) and not re.search(r"[ \t]", line) for line in filled[start:]):
        return [UNSEPARATED]
    found = [mark for mark in SEPARATORS if any(mark in line for line in filled)]
    return found if found == [","] else [*found, UNSEPARATED]


def _is_value(cell: str) -> bool:
    cell = cell.strip()
    return is_number(cell) or cell.lower() in GAP_WORDS or looks_like_time(cell)


def _values(cells: list[str]) -> list[bool]:
    return [_is_value(cell) for cell in cells[:GLANCE]]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _plausibility(layout: Layout) -> tuple[int, bool, bool, bool, float, bool, int]:
    """Splitting is right when it gives even rows under a header, and cells that are whole values."""
    rows = [row.cells for row in layout.sample[:GLANCE]]
    values = [value for cells in rows[:10] for value in _values(cells)]
    even = sum(len(cells) == layout.width for cells in rows)
    spaced, on_top = layout.separator == " ", layout.header_line == 1
    splits = layout.width > 1 and (2 * even >= len(rows) if rows else on_top)
    if spaced:
        # Words have spaces between them too, so spaces need better evidence than punctuation does.
        tidy = on_top and even == len(rows) > 1 and not _PUNCTUATION.search(layout.header_text)
        splits = splits and (tidy or any(values))
        likely = splits and tidy and any(values)
    else:
        likely = layout.width > 1 and (on_top or (splits and any(values)))
    share = sum(values) / max(len(values), 1) if splits else 0
    # A title may hold the expected words too, but the rows under it do not split as it does.
    matches = layout.matches if 2 * even >= len(rows) else 0
    return matches, splits and not layout.headless, likely, splits, share, not spaced, -layout.header_line


def _read_as(
    separator: str, lines: list[str], skip: int, text: Text, options: ReadOptions, wanted: set[str]
) -> Layout | None:
    rows: list[Record] = []
    # The sample may end inside quotes. A real fault is reported when its block is read.
    with suppress(DataError):
        rows.extend(records("".join(lines[skip:]), separator, skip + 1, text))
    filled = [row for row in rows if not is_blank(row.cells)]
    if not filled:
        return None
    body = [row for row in filled if not is_comment(row.cells)] or filled
    widths = Counter(len(row.cells) for row in reversed(body) if len(row.cells) > 1)
    width = widths.most_common(1)[0][0] if widths else 1
    header, headless = (
        (filled[0], False) if options.skip_rows is not None else _find_header(filled, body, width, lines)
    )
    names = _names(header, separator)
    if options.skip_rows is None and _matches(names, wanted) < len(wanted):
        rivals = _possible_headers(filled, separator, width)
        best = max([header, *rivals], key=lambda row: _matches(_names(row, separator), wanted))
        if best is not header:
            header, names = best, _names(best, separator)
            headless = all(_is_value(name) for name in names if name)
    sample = [row for row in filled if row.line > header.line]
    body_line = sample.pop(0).next_line if options.units_row and sample else header.next_line
    full = [row for row in sample if len(row.cells) == width]
    trailing = all(is_blank(row.cells[len(names) :]) for row in full)
    if len(names) == width - 1 and not trailing and _are_row_names(full, lines, separator):
        names.insert(0, "")
    elif not (trailing and full and any(names) and not any(names[width:])):
        width = len(names)
    return Layout(
        separator,
        tuple(names[:width]),
        width,
        header.line,
        lines[header.line - 1],
        body_line,
        sample,
        headless,
        _matches(names, wanted),
    )


def _names(header: Record, separator: str) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    if not is_comment(names):
        return names
    bare = names[0].lstrip("# ")
    return names[1:] if not bare and separator == " " else [bare or names[0], *names[1:]]


def _matches(names: list[str], wanted: set[str]) -> int:
    return len(wanted.intersection(map(folded, names))) if wanted else 0


def _possible_headers(filled: list[Record], separator: str, width: int) -> Iterator[Record]:
    """Rows as wide as the table. Of those with values in them, only the first can be its header."""
    seen_values = False
    for row in filled[:-1]:
        names = _names(row, separator)
        if len(names) >= width - 1 and is_blank(names[width:]):
            has_values = any(map(_is_value, names[:GLANCE]))
            if not (has_values and seen_values):
                yield row
            seen_values |= has_values and len(names) >= width and not is_comment(row.cells)


def _are_row_names(rows: list[Record], lines: list[str], separator: str) -> bool:
    """R's write.table gives row names no header. With commas, an extra cell is as likely a decimal comma."""
    quoted = all(lines[row.line - 1].startswith('"') for row in rows)
    bare = separator in " \t" and len(rows[0].cells) > 2
    return (quoted or bare) and len({row.cells[0] for row in rows}) == len(rows)


def _find_header(
    filled: list[Record], body: list[Record], width: int, lines: list[str]
) -> tuple[Record, bool]:
    """The row that best names the columns, and whether it looks like data itself. `body` omits comments."""
    usual = max(_filled(row.cells) for row in body[-GLANCE:] if len(row.cells) == width or row is body[-1])

    def is_data(cells: list[str]) -> bool:
        return _filled(cells) >= min(usual, 3) and len(cells) >= width - 1 and any(_values(cells))

    def could_name(cells: list[str]) -> bool:
        return len(cells) >= width - 1 and is_blank(cells[width:]) and 2 * _filled(cells[1:]) >= usual - 1

    # One row of values may be "Year, 2024" in a title, but two in succession are the table.
    pairs = (pair for pair in pairwise([*body, body[-1]]) if all(is_data(row.cells) for row in pair))
    data, following = next(pairs, (None, None))
    if data is None or following is None:
        return next((row for row in body if could_name(row.cells)), body[0]), False
    above = [row for row in body if row.line < data.line]
    if candidates := [row for row in above if could_name(row.cells)]:
        return _best_header(candidates, data, lines), False
    comments = [row for row in filled if row.line < data.line and is_comment(row.cells)]
    if comments and len(comments[-1].cells) in (width, width + (comments[-1].cells[0] == "#")):
        return comments[-1], False
    # Names may be numbers, such as wavelengths, provided that some word stands over values.
    over_values = compress(data.cells, _values(following.cells))
    if any(cell.strip() and not _is_value(cell) for cell in over_values):
        return data, False
    return (above[-1], False) if above and len(above[-1].cells) < width else (data, True)


def _best_header(candidates: list[Record], data: Record, lines: list[str]) -> Record:
    ends = {row.next_line for row in candidates}

    def rank(row: Record) -> tuple[bool, int, bool, int]:
        is_prose = ", " in lines[row.line - 1] and ", " not in lines[data.line - 1]
        # Of equals, the header opens the last run: titles are set apart from it, and units follow it.
        opens_run = row.line not in ends and bool(row.cells[0].strip())
        order = row.line if opens_run else -row.line
        return not any(_values(row.cells)), _filled(row.cells[1:]), not is_prose, order

    return max(candidates, key=rank)
