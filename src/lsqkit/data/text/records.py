"""The records of a text file or a sheet, and which of them are rows of the table."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lsqkit.data.text.spelling import is_value
from lsqkit.errors import DataError, counted

# Names a line for a message: "line 9 of a.csv".
Place = Callable[[int], str]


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
    def values(self) -> list[bool]:
        """Which cells are numbers, times or missing. The first 30 are enough to tell data from names."""
        return [is_value(cell) for cell in self.cells[:30]]

    def filled(self, start: int = 0) -> int:
        return sum(map(bool, map(str.strip, self.cells[start:])))


def record_pattern(separator: str) -> str:
    """A whole record. A quote counts only where it opens a cell, so 5" is plain text."""
    mark = r" \t" if separator == " " else re.escape(separator)
    cell = rf' *+(?:"(?:[^"]++|"")*+"|(?!"))[^{mark}\n]*+'
    return rf'(?:[^"\n]*+|{cell}(?:[{mark}]{cell})*+)\n'


def split_records(content: str, separator: str, line: int, place: Place) -> Iterator[Record]:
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
    """Rows have `width` cells, of which the header covers `named`. Those past `needed` may be absent.

    `skips_comments` says that a full row is skipped if it starts with #, and `keeps_rows` that it is data
    whatever it looks like.
    """

    separator: str
    width: int = 1
    named: int = 1
    needed: int = 1
    skips_comments: bool = False
    keeps_rows: bool = False

    def rows(self, records: Iterable[Record], place: Place, remarks: set[str]) -> Iterator[Record]:
        """The records that are data. What is skipped is added to `remarks`, with {} for the file's name."""
        for record in records:
            full = len(record.cells) == self.width
            if record.is_comment and (self.skips_comments or not full):
                remarks.add("Lines that start with # in {} were skipped.")
            elif not full and record.is_blank:  # With all its separators, it is a row of missing values.
                remarks.add("Blank rows in {} were skipped.")
            elif self.needed <= len(record.cells) <= self.width and not record.filled(self.named):
                if record.is_comment and not self.keeps_rows:
                    remarks.add("Full rows that start with # in {} were read as data.")
                yield record
            else:
                raise DataError(
                    f"Found {counted(len(record.cells), 'cell')} at {place(record.line)}, but the header "
                    f"has {self.named}. Correct the row, or see separator=, skip_rows= (for lines above the "
                    "header) and skip_footer= (for lines under the table)."
                )
