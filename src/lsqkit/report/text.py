"""A summary, or any table, laid out as plain text that fits a terminal, or as HTML."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from lsqkit.report.printable import printable
from lsqkit.report.summary import Section, Summary

WIDTH = 80
# The group is what follows a number's units: its decimals, its exponent, and any bracket or stars.
_NUMBER = re.compile(r"[(<]?-?[\d,]+((?:\.\d+)?(?:e[-+]?\d+)?\)?\**)")


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def wrapped(text: str, width: int = WIDTH, first: str = "") -> list[str]:
    lines = textwrap.wrap(
        printable(text), width, initial_indent=first, subsequent_indent="  ", break_on_hyphens=False
    )
    return lines or [""]


def _padded(text: str, width: int, before: int = 0) -> str:
    """With up to `before` of the spaces in front."""
    spaces = max(width - _width(text), 0)
    return " " * min(before, spaces) + text + " " * (spaces - min(before, spaces))


def _aligned(column: Sequence[str]) -> list[str]:
    """Spaces make the numbers equally long, with their points in line. Headings and words are centred."""
    numbers = {cell: len(found[1]) for cell in column[1:] if (found := _NUMBER.fullmatch(cell))}
    units = max((len(cell) - tail for cell, tail in numbers.items()), default=0)
    width = units + max(numbers.values(), default=0)
    starts = {cell: units - len(cell) + tail for cell, tail in numbers.items()}
    return [_padded(cell, width, starts.get(cell, max(width + 1 - _width(cell), 0) // 2)) for cell in column]


def _cells(section: Section, aligned: bool = True) -> list[Sequence[str]]:
    """The header and the rows."""
    columns = [list(map(printable, column)) for column in zip(section.header, *section.rows, strict=True)]
    if aligned:
        columns[section.names :] = map(_aligned, columns[section.names :])
    return list(zip(*columns, strict=True))


def table_lines(section: Section, width: int) -> Iterator[str]:
    """Names on the left and numbers on the right. A name too long for its column gets a line of its own."""
    # Lining up the points takes room, and is given up if the header would then overrun the line.
    for aligned in True, False:
        cells, count = _cells(section, aligned), section.names
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        names = ["  ".join(map(_padded, row[:count], widths)).rstrip() for row in cells]
        numbers = sum(size + 2 for size in widths[count:])
        if _width(names[0]) + numbers <= width:
            break
    room = min(max(map(_width, names)), max(width - numbers, _width(names[0])))
    for k, (name, row) in enumerate(zip(names, cells, strict=True)):
        if is_long := _width(name) > room:
            yield from wrapped(name, width)
        values = map(_padded, row[count:], widths[count:], widths[count:])
        yield "  ".join([_padded("" if is_long else name, room), *values]).rstrip()
        if k == 0:
            yield "─" * (room + numbers)


def section_lines(section: Section, width: int) -> Iterator[str]:
    if section.title:
        yield from wrapped(section.title, width)
    yield from table_lines(section, width)
    if section.footer:
        yield ""
    for line in section.footer:
        yield from wrapped(line, width)


def as_text(summary: Summary, width: int = WIDTH) -> str:
    lines = [*wrapped(summary.title, width), *wrapped(summary.method, width)]
    for section in summary.sections:
        lines += ["", *section_lines(section, width)]
    if summary.notes:
        lines += ["", "Notes", *(line for note in summary.notes for line in wrapped(note, width, "- "))]
    return "\n".join(lines)


@cache
def template(name: str, shown: Callable[[str], str]) -> Any:
    """All text that goes into it is escaped, after it has passed through `shown`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("lsqkit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: shown(value) if type(value) is str else value,
    ).get_template(name, globals={"cells": _cells})


def as_html(summary: Summary) -> str:
    """A fragment whose styles reach nothing outside it."""
    return str(template("summary.html", printable).render(summary=summary))
