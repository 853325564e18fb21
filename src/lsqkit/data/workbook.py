"""A worksheet, rewritten as CSV so that titles, gaps, typos and totals are treated as in any text file."""

from collections.abc import Collection
from dataclasses import replace

import fastexcel
import polars as pl

from lsqkit.data.blocks import Text
from lsqkit.data.options import ReadOptions
from lsqkit.data.paths import File
from lsqkit.data.text_file import TextFile
from lsqkit.errors import DataError, OptionError, listing


def open_sheet(file: File, options: ReadOptions, expected: Collection[str]) -> TextFile:
    try:
        with file.reading():
            book = fastexcel.read_excel(file.path.read_bytes())
        name = _choose(book, options.sheet, file.title)
        cells = _cells(book, name, options.decimal)
    except fastexcel.FastExcelError as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"Cannot read {file.title} as a workbook: {cause}.") from error
    content = pl.DataFrame(cells).write_csv(include_header=False).encode() if cells else b""
    notes = []
    title = f"sheet {name!r} of {file.title}" if len(book.sheet_names) > 1 else file.title
    if options.sheet is None and (others := [repr(each) for each in book.sheet_names if each != name]):
        notes.append(f"Read {title}. Pass sheet= for {listing(others)}.")
    text = Text(file, title, content=content, unit="row")
    return TextFile(text, replace(options, separator=",", encoding=None), expected, tuple(notes))


def _choose(book: fastexcel.ExcelReader, sheet: str | int | None, title: str) -> str:
    names = book.sheet_names
    if sheet is None:
        sheets = (book.load_sheet(name, header_row=None) for name in names if len(names) > 1)
        return next((each.name for each in sheets if each.visible == "visible" and each.height), names[0])
    # A number typed on the command line arrives as text, so names are tried first.
    choices = {str(number): name for number, name in enumerate(names, 1)}
    if isinstance(sheet, str):
        choices |= {name.casefold(): name for name in names}
    if str(sheet).casefold() not in choices:
        raise OptionError(f"sheet={sheet!r} is not in {title}, which has {listing(map(repr, names))}.")
    return choices[str(sheet).casefold()]


def _cells(book: fastexcel.ExcelReader, sheet: str, decimal: str | None) -> list[pl.Series]:
    def read_as(dtype: fastexcel.DType) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()

    # Read as text, numbers lose digits. Read as numbers, text is lost. So the sheet is read both ways.
    cells = [_spell(*both) for both in zip(read_as("string"), read_as("float"), strict=True)]
    if decimal != "," and not any(column.str.contains(r"\d,\d").any() for column in cells):
        return cells
    # Among text such as 1,5, the number 2.125 must not pass for 2125. Only text has no truth value.
    return [
        column.str.replace(r"\.(\d{3})$", ".${1}0")
        .str.replace(".", decimal or ".", literal=True)
        .zip_with(truths.is_not_null(), column)
        for column, truths in zip(cells, read_as("boolean"), strict=True)
    ]


def _spell(words: pl.Series, numbers: pl.Series) -> pl.Series:
    rounded = words.cast(pl.Float64, strict=False)
    exact = numbers.cast(pl.String).zip_with((rounded != numbers).fill_null(False), words).alias(words.name)
    # A time of day comes with the date of day zero. Times that run past 24 hours need their dates.
    if not exact.str.starts_with("1900-").any():
        exact = exact.str.replace(r"^1899-12-3[01] (\d\d:\d\d:[\d.]+)$", "$1")
    # A cell with only a date comes with a time of midnight.
    exact = exact.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    # Line breaks would put the row numbers out.
    return exact.str.replace_all(r"[\r\n]+", " ")
