"""A finished table of fits, and a writer for each format. The writers decide nothing but the look."""

import csv
import html
import os
import re
import sys
import unicodedata
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from lsqkit.atomic import TABLE_MARK, replacing
from lsqkit.data.write import FORMULA_START, SIGNED_NUMBER
from lsqkit.errors import OptionError
from lsqkit.report import text
from lsqkit.report.printable import IN_LATEX, printable
from lsqkit.report.summary import Section, Summary


class Cell(NamedTuple):
    """Unless it `is_number`, its text may be a user's, and must be escaped."""

    text: str = ""
    stars: str = ""
    is_number: bool = False


Row: TypeAlias = list[Cell]
# The Greek letters that LaTeX's mathematics has, and signs that its text fonts lack.
_GREEK = {
    c: unicodedata.name(c).split()[-1].replace("MDA", "MBDA") for c in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_MATH = {c: "\\" + (name.capitalize() if c.isupper() else name.lower()) for c, name in _GREEK.items()}
_MATH |= {"×": r"\times", "≤": r"\le", "≥": r"\ge", "≠": r"\ne", "≈": r"\approx", "∞": r"\infty", "−": "-"}
_MATH |= {"²": "^2"} | {digit: f"_{k}" for k, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")}
_TO_LATEX = str.maketrans(
    IN_LATEX | {sign: f"${math}$" for sign, math in _MATH.items()} | {'"': r"\texttt{\char34}", "`": "{`}"}
)
# A table with more columns is turned on its side in Word.
_UPRIGHT_COLUMNS = 7
# A column in Word has room for at least so many.
_LETTERS = 8


@dataclass(frozen=True, repr=False)
class Table:
    """It prints as text, a notebook shows it as HTML, and `save` writes it to a file.

    Its parts are the headings, the coefficients and the statistics.
    """

    _parts: tuple[list[Row], list[Row], list[Row]]
    _legend: str
    _methods: list[str]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .tex, .docx, .html, .md or .csv, whole or not at all. It replaces only an earlier table."""
        write = writer_for(path)
        with replacing(path) as draft:
            write(self, draft)

    @property
    def _rows(self) -> list[Row]:
        return [row for part in self._parts for row in part]

    @property
    def _notes(self) -> list[str]:
        return [self._legend, *self._methods]

    @property
    def _section(self) -> Section:
        head, body, foot = self._parts
        gap = [[Cell()] * len(head[0])] if foot else []
        header, *rows = (tuple(cell.text + cell.stars for cell in row) for row in head + body + gap + foot)
        return Section("", header, rows, self._notes)

    def __repr__(self) -> str:
        lines = text.table_lines(self._section, width=sys.maxsize)
        return "\n".join([*lines, "", *(part for note in self._notes for part in text.wrapped(note))])

    def _repr_html_(self) -> str:
        return text.as_html(Summary("", "", [self._section], ()))


def _latex(table: Table, path: Path) -> None:
    def escaped(words: str) -> str:
        safe = re.sub("-(?=-)", "-{}", unicodedata.normalize("NFC", printable(words)).translate(_TO_LATEX))
        # The command that ends a row would take a [ or a * from the start of the next.
        return re.sub(r"^\s*[\[*]", r"{}\g<0>", safe)

    def shown(cell: Cell) -> str:
        if not (cell.is_number and cell.text):
            return escaped(cell.text)
        number = re.sub(r"e(-?\d+)", r"{\\times 10^{\1}}", cell.text.replace(",", "{,}"))
        return f"${number}^{{{cell.stars}}}$" if cell.stars else f"${number}$"

    parts = (
        "".join(" & ".join(map(shown, row)) + " \\\\\n" for row in part) for part in table._parts if part
    )
    lines = [
        f"% {TABLE_MARK}",
        r"\begingroup",
        *(rf"\providecommand{{\{rule}rule}}{{\hline}}%" for rule in ("top", "mid", "bottom")),
        r"\sbox0{\begin{tabular}{l" + "c" * (len(table._rows[0]) - 1) + "}",
        "\\toprule\n" + "\\midrule\n".join(parts) + r"\bottomrule",
        r"\end{tabular}}%",
        r"\parbox{\wd0}{\usebox0\par\smallskip\footnotesize\raggedright",
        *(escaped(note) + r"\par" for note in table._notes),
        r"}\endgroup",
    ]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _word(table: Table, path: Path) -> None:
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls
    from docx.shared import Length, Pt

    document, rows = docx.Document(), table._rows
    document.core_properties.author = document.core_properties.comments = ""
    style, page, count = document.styles["Normal"], document.sections[0], len(rows[0])
    style.font.size, style.paragraph_format.space_after = Pt(10), Pt(0)
    if count > _UPRIGHT_COLUMNS:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    grid = document.add_table(0, count)
    # Names may wrap, but a number must not. So each column has a share for its longest word.
    longest = [
        max(len(word) for cell in cells for word in cell.text.split(" ")) for cells in zip(*rows, strict=True)
    ]
    shares = [
        min(max(size, _LETTERS if k else 2 * _LETTERS), 3 * _LETTERS) + 3 for k, size in enumerate(longest)
    ]
    unit = grid.columns[0].width * count // sum(shares)
    for column, share in zip(grid.columns, shares, strict=True):
        column.width = Length(share * unit)
    for part in table._parts:
        for row in part:
            rules = "<w:top {0}/>" * (row is rows[0]) + "<w:bottom {0}/>" * (row is part[-1])
            borders = f"<w:tcBorders {nsdecls('w')}>{rules}</w:tcBorders>".format('w:val="single" w:sz="6"')
            for k, (place, cell) in enumerate(zip(grid.add_row().cells, row, strict=True)):
                place._tc.get_or_add_tcPr().append(parse_xml(borders))
                paragraph = place.paragraphs[0]
                paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER if k else WD_ALIGN_PARAGRAPH.LEFT
                paragraph.add_run(printable(cell.text))
                paragraph.add_run(cell.stars).font.superscript = True
    for note in table._notes:
        document.add_paragraph().add_run(printable(note)).font.size = Pt(9)
    document.save(str(path))
    # Word drops the archive's comment when it saves, so a table that someone has edited is not replaced.
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = TABLE_MARK.encode()


def _page(table: Table, path: Path) -> None:
    head = f'<!doctype html><!-- {TABLE_MARK} -->\n<meta charset="utf-8">\n<title>Table</title>\n'
    path.write_text(head + table._repr_html_(), encoding="utf-8")


def _markdown(table: Table, path: Path) -> None:
    def escaped(words: str) -> str:
        return html.escape(re.sub(r"[\\`*_\[\]|~$^@]", r"\\\g<0>", printable(words)), quote=False)

    header, *rows = ([escaped(cell.text) + cell.stars for cell in row] for row in table._rows)
    lines = [f"| {' | '.join(row)} |" for row in (header, [":--", *[":-:"] * (len(header) - 1)], *rows)]
    blocks = [
        f"<!-- {TABLE_MARK} -->",
        "\n".join(lines),
        escaped(" ".join(f"{note.rstrip('.')}." for note in table._notes)),
    ]
    path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _csv(table: Table, path: Path) -> None:
    def shown(cell: Cell) -> str:
        words = printable(cell.text)
        is_formula = re.match(FORMULA_START, words.lstrip()) and not re.match(SIGNED_NUMBER, words)
        return f"'{words}" if is_formula and not cell.is_number else words + cell.stars

    # The legend comes last, where it tells this file from data. Excel needs the byte order mark to read R².
    notes = [[Cell(note), *[Cell()] * (len(table._rows[0]) - 1)] for note in (*table._methods, table._legend)]
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows(map(shown, row) for row in table._rows + notes)


_WRITERS = {".tex": _latex, ".docx": _word, ".html": _page, ".md": _markdown, ".csv": _csv}


def writer_for(path: str | os.PathLike[str]) -> Callable[[Table, Path], None]:
    if (write := _WRITERS.get(Path(path).suffix.lower())) is None:
        raise OptionError(f"Cannot write a table to {os.fspath(path)}. Use .tex, .docx, .html, .md or .csv.")
    return write
