import datetime as dt
import zipfile
from pathlib import Path

import pytest
import xlsxwriter
from odf import table
from odf.opendocument import OpenDocumentSpreadsheet

from lsqkit.errors import DataError

pytestmark = pytest.mark.usefixtures("save")


@pytest.mark.parametrize(
    ("number_format", "hours"),
    [
        ("[h]:mm", [2, 10, 23, 30, 50]),
        ("[h]:mm:ss", [-6, 0, 24, 2000.5]),
        ("[mm]:ss", [0.25, -30.5]),
        ("hh:mm", [2, 24, 30]),
    ],
)
def test_elapsed_times_are_seconds(number_format, hours, read):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "t")
        sheet.write_column(
            1, 0, [each / 24 for each in hours], book.add_format({"num_format": number_format})
        )
    assert read("a.xlsx").values == {"t": [f"{round(3600 * each)} seconds" for each in hours]}


def test_a_series_that_starts_in_1900_is_dates(read):
    with xlsxwriter.Workbook("a.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        book.add_worksheet().write_column(0, 0, ["t", dt.date(1900, 1, 15), dt.date(1901, 1, 15)])
    assert read("a.xlsx").values == {"t": ["1900-01-15", "1901-01-15"]}


@pytest.mark.parametrize("error", ["#DIV/0!", "#SPILL!", "#CALC!"])
def test_an_error_cell_is_missing(error, read):
    with xlsxwriter.Workbook("draft.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 1, 2, 3])
        sheet.write_column(0, 1, ["y", 4, None, 6])
        sheet.write_formula(2, 1, "=1/0", None, "#DIV/0!")
    with zipfile.ZipFile("draft.xlsx") as draft, zipfile.ZipFile("a.xlsx", "w") as final:
        for name in draft.namelist():
            final.writestr(name, draft.read(name).replace(b"#DIV/0!", error.encode()))
    assert read("a.xlsx").values == {"x": [1, 2, 3], "y": [4, None, 6]}


def test_a_merged_cell_gives_its_value_to_each_row(read):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B1:D1", "Doses by site")
        for column, name in zip("BCD", ["dose", "site", "y"], strict=True):
            sheet.merge_range(f"{column}2:{column}3", name)
        sheet.merge_range("B4:B6", 0.5)
        sheet.merge_range("B7:B8", 10)
        sheet.merge_range("C4:C5", "north")
        sheet.merge_range("C6:C8", "south")
        sheet.write_column("D4", [1, 2, 4, 8, 9])
    assert read("a.xlsx").values == {
        "dose": [0.5, 0.5, 0.5, 10, 10],
        "site": ["north", "north", "south", "south", "south"],
        "y": [1, 2, 4, 8, 9],
    }


def test_a_sheet_with_labels_a_rule_and_a_total(read):
    rows = [
        ["g", "y"],
        ["Group", "Yield"],
        ["-----", "-----"],
        ["a", 1],
        ["b", 2],
        ["Total", 3],
        [],
        ["By us"],
    ]
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    with pytest.raises(DataError, match=r"row 6 of a\.xlsx.*skip_footer=2"):
        read("a.xlsx", units_row=True)
    assert read("a.xlsx", units_row=True, skip_footer=2).values == {"g": ["a", "b"], "y": [1, 2]}


def open_document(*rows):
    """A cell is a number, some text, or the attributes of an OpenDocument cell."""
    document, sheet = OpenDocumentSpreadsheet(), table.Table(name="Data")
    document.spreadsheet.addElement(sheet)
    for cells in rows:
        sheet.addElement(row := table.TableRow())
        for cell in cells:
            if isinstance(cell, int | float | str):
                cell = {"valuetype": "string", "stringvalue": cell} if isinstance(cell, str) else number(cell)
            row.addElement(table.TableCell(**cell) if cell else table.CoveredTableCell())
    document.save("d/a.ods")


def number(value, **more):
    return {"valuetype": "float", "value": value, **more}


@pytest.mark.parametrize("data", ["d/a.ods", "d"])
def test_an_open_document_workbook(data, read):
    Path("d").mkdir()
    times = [
        {"valuetype": "time", "timevalue": each} for each in ("PT02H00M00S", "PT30H00M00S", "-PT06H00M00S")
    ]
    open_document(
        ["Doses"],
        ["site", "t", "dose"],
        ["a", times[0], number(0.5, numberrowsspanned=2)],
        ["b", times[1], None],
        ["c", times[2], 10],
    )
    assert read(data).values == {
        "site": ["a", "b", "c"],
        "t": ["7200 seconds", "108000 seconds", "-21600 seconds"],
        "dose": [0.5, 0.5, 10],
    }


@pytest.mark.parametrize("hours", [[2, 24, 30], [25, 30], [-6, 0.5, 10]])
@pytest.mark.parametrize("number_format", ["hh:mm", "[h]:mm"])
def test_times_in_a_workbook_that_counts_from_1904(hours, number_format, read):
    with xlsxwriter.Workbook("a.xlsx", {"date_1904": True, "default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(1, 1, ["t", "day"])
        sheet.write_column(
            2, 1, [each / 24 for each in hours], book.add_format({"num_format": number_format})
        )
        sheet.write_column(2, 2, [dt.date(2024, 1, 5)] * len(hours))
    expected = {"t": [f"{round(3600 * each)} seconds" for each in hours], "day": ["2024-01-05"] * len(hours)}
    assert read("a.xlsx").values == expected
