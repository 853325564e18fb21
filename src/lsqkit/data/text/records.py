"""The records of a text file or a sheet."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lsqkit.data.text.spelling import is_value
from lsqkit.errors import DataError

# One column has no separator, and nor has a sheet, so they are given one that text never holds.
UNSEPARATED = "\x1f"


class Record(NamedTuple):
    """`text` is the record as a text file writes it, which may take several lines from `line` on."""

    line: int
    cells: list[str]
    text: str = ""

    @property
    def next_line(self) -> int:
        return self.line + max(self.text.count("\n"), 1)

    @property
    def is_blank(self) -> bool:
        return not self.filled()

    @property
    def is_comment(self) -> bool:
        """Whether it starts with #, other than with a spreadsheet's error value such as #N/A or #DIV/0!."""
        first = self.cells[0].strip()
        return first.startswith("#") and not re.fullmatch(r"#(N/?A|[A-Z/0]+[!?]|#+)", first)

    @property
    def has_values(self) -> bool:
        """Whether it has numbers, times or missing values. 30 cells are enough to tell data from names."""
        return any(map(is_value, self.cells[:30]))

    def filled(self, start: int = 0) -> int:
        return sum(map(bool, map(str.strip, self.cells[start:])))


def record_pattern(separator: str) -> str:
    """A whole record. A quote counts only where it opens a cell, so 5" is plain text."""
    mark = r" \t" if separator == " " else re.escape(separator)
    cell = rf' *+(?:"(?:[^"]++|"")*+"|(?!"))[^{mark}\n]*+'
    return rf'(?:[^"\n]*+|{cell}(?:[{mark}]{cell})*+)\n'


def split_records(content: str, separator: str, line: int, place: Callable[[int], str]) -> Iterator[Record]:
    """The slow reader, for any spacing and quoting. The csv module would refuse a cell of over 128 KB."""
    whole = re.compile(record_pattern(separator))
    mark, padding = (r" \t", " \t\n") if separator == " " else (re.escape(separator), "\n")
    cell = re.compile(rf'[{padding[:-1]} ]*+(?:"((?:[^"]++|"")*+)")?([^{mark}\n]*+)[{mark}\n]')
    at = 0
    while at < len(content):
        match = whole.match(content, at)
        if match is None:
            raise DataError(f"A quote opens at {place(line)} and never closes.")
        text = match[0].strip(padding)
        if '"' in text or separator == " ":
            cells = [quoted.replace('""', '"') + rest for quoted, rest in cell.findall(text + "\n")]
        else:
            cells = text.split(separator)
        if not is_rule(cells):
            yield Record(line, cells, match[0])
        at = match.end()
        line += match[0].count("\n")


def is_rule(cells: list[str], dashes: int = 3) -> bool:
    """Whether this is a line drawn across the table."""
    text = "".join(cells)
    return not text.strip("-=+|: \t") and ("-" * dashes in text or "===" in text)


@dataclass(frozen=True)
class Layout:
    """Rows have `width` cells, counting trailing empty ones. `names` has "" for an unnamed column.

    `skips_comments` says that a full row is skipped if it starts with #, and `keeps_rows` that it is data
    whatever it looks like.
    """

    separator: str
    width: int
    names: tuple[str, ...]
    skips_comments: bool = False
    keeps_rows: bool = False

    @cached_property
    def needed(self) -> int:
        """How many cells a row must have."""
        return max((position + 1 for position, name in enumerate(self.names) if name), default=1)
