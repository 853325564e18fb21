"""A summary, or any table, as plain text that fits a terminal."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from lsqkit.report.printable import printable
from lsqkit.report.summary import Section, Summary

WIDTH = 80


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def wrapped(text: str, width: int = WIDTH, first: str = "") -> list[str]:
    lines = textwrap.wrap(
        printable(text), width, initial_indent=first, subsequent_indent="  ", break_on_hyphens=False
    )
    return lines or [""]


def table_lines(header: Sequence[str], rows: Sequence[Sequence[str]], width: int = WIDTH) -> Iterator[str]:
    """Names on the left and numbers on the right. A name too long for its column gets a line of its own."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    numbers = sum(widths[1:]) + 2 * len(widths[1:])
    names = min(widths[0], max(width - numbers, _width(cells[0][0])))
    for k, (name, *values) in enumerate(cells):
        if _width(name) > names:
            yield from wrapped(name, width)
            name = ""
        padded = (
            " " * (size - _width(value)) + value for value, size in zip(values, widths[1:], strict=True)
        )
        yield "  ".join([name + " " * (names - _width(name)), *padded]).rstrip()
        if k == 0:
            yield "─" * (names + numbers)


def _padded(cells: Sequence[str], widths: Sequence[int]) -> str:
    return "  ".join(
        printable(cell) + " " * (size - _width(printable(cell)))
        for cell, size in zip(cells, widths, strict=False)
    )


def section_lines(section: Section, width: int) -> Iterator[str]:
    if section.title:
        yield from wrapped(section.title, width)
    cells, names = [section.header, *section.rows], section.names
    widths = [max(_width(printable(row[k])) for row in cells) for k in range(names)]
    header, *rows = ((_padded(row, widths), *row[names:]) if names > 1 else row for row in cells)
    yield from table_lines(header, rows, width)
    if section.footer:
        yield ""
    for line in section.footer:
        yield from wrapped(line, width)


def note_lines(notes: Sequence[str], width: int = WIDTH) -> list[str]:
    return ["", "Notes", *(line for note in notes for line in wrapped(note, width, "- "))] if notes else []


def as_text(summary: Summary, width: int = WIDTH) -> str:
    body = (line for section in summary.sections for line in ("", *section_lines(section, width)))
    return "\n".join(
        [
            *wrapped(summary.title, width),
            *wrapped(summary.method, width),
            *body,
            *note_lines(summary.notes, width),
        ]
    )
