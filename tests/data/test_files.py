import datetime as dt
import gc
import io
import os
import pickle
import sys
import tempfile
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from lsqkit import batch
from lsqkit.data import open_source
from lsqkit.errors import DataError, OptionError

pytestmark = pytest.mark.usefixtures("save")


@pytest.mark.parametrize(
    "data", ["run [1]", "run [1]/*.csv", "**/*.csv", ["run [1]/p2.csv", Path("run [1]/p10.csv")]]
)
def test_files_with_their_own_order_and_dialect(data, read, save):
    save("x,y\n1,2\n", "run [1]/p2.csv")
    save("Y;z;X\n4,5;a;3\n", "run [1]/p10.csv")
    save("", "run [1]/_SUCCESS")
    assert read(data).values == {"x": [1, 3], "y": [2, 4.5]}


def test_a_column_that_is_empty_in_one_file_takes_its_kind_from_another(read, save):
    pl.DataFrame({"x": [3], "g": [None], "t": [None]}).write_parquet("c.parquet")
    files = [save("x,g,t\n1,NA,\n"), save("x,g,t\n2,EU,2024-01-05\n", "b.csv"), "c.parquet"]
    result = read(files)
    assert result.values == {"x": [1, 2, 3], "g": ["NA", "EU", None], "t": [None, "2024-01-05", None]}
    assert {each.columns["t"].dtype.kind for each in result.batches} == {"M"}


@pytest.mark.parametrize(
    ("second", "message"),
    [("x,z\n1,2\n", "no column 'y' in b.csv"), ("x,y\n1,a\n", "numbers in a.csv but text in b.csv")],
)
def test_files_that_disagree(second, message, read, save):
    with pytest.raises(DataError, match=message):
        read([save("x,y\n1,2\n"), save(second, "b.csv")])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("absent.csv", "no file 'absent.csv'"),
        ("*.csv", "No file matches"),
        (".", "no data files"),
        ([], "list of files is empty"),
        ("https://example.invalid/a.csv", "only local files"),
        (42, "type int"),
        (pd.Series([1]), "type Series"),
    ],
)
def test_what_cannot_be_opened(data, message):
    with pytest.raises(DataError, match=message):
        open_source(data)


def test_standard_input_can_be_read_twice_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,y\n1,2\n")))
    scan = open_source("-").scan({"y": "any"})
    assert [each.read().locate(0) for _ in "12" for each in scan.partitions()] == [
        "line 2 of standard input"
    ] * 2
    del scan
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no /dev/fd")
def test_a_pipe(read):
    reader, writer = os.pipe()
    os.write(writer, b"x,y\n1,2\n")
    os.close(writer)
    assert read(f"/dev/fd/{reader}").values == {"x": [1], "y": [2]}
    os.close(reader)


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_columnar_files_in_ranges(write, read, monkeypatch):
    monkeypatch.setattr(batch, "BATCH_CELLS", 40)
    values = {"x": list(range(90)), "g": ["a", None] * 45}
    getattr(pl.DataFrame(values), write)("a [1].data")
    result = read("a [1].data")
    assert result.values == values
    assert result.batches[1].locate(3) == "row 23 of a [1].data"
    partitions = open_source("a [1].data").scan({}).partitions()
    assert [(each.size, pickle.loads(pickle.dumps(each)).read().size) for each in partitions] == [
        (40, 40),
        (40, 40),
        (10, 10),
    ]


def test_the_index_that_pandas_stores_is_not_a_column():
    pd.DataFrame({"x": [1, 2, 3]}, index=[7, 3, 4]).to_parquet("a.parquet")
    assert open_source("a.parquet").names == ("x",)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.xlsx"])
def test_damaged_files_are_named(name, read, save):
    with pytest.raises(DataError, match=f"Cannot read {name}"):
        read(save("x,y\n1,2\n", name))


def test_a_damaged_page_fails_its_partition(save):
    pl.DataFrame({"x": range(5000)}).write_parquet("a.parquet")
    content = Path("a.parquet").read_bytes()
    (partition,) = (
        open_source(save(content[:5] + b"\xff" * 200 + content[205:], "a.parquet"))
        .scan({"x": "any"})
        .partitions()
    )
    with pytest.raises(DataError, match=r"Cannot read a\.parquet"):
        partition.read()


def workbook(**sheets):
    with xlsxwriter.Workbook("a.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return "a.xlsx"


def test_a_sheet_with_a_title_keeps_every_digit(read):
    rows = [[], ["Trial"], [], ["x", "g", "t", "ok"], [0.123456789012345, "007", dt.date(2024, 1, 5), True]]
    rows += [[1.5e-14, "a", None, False], ["n/a", "b", dt.date(2024, 1, 6), True]]
    result = read(workbook(Data=rows))
    assert result.values == {
        "x": [0.123456789012345, 1.5e-14, None],
        "g": ["007", "a", "b"],
        "t": ["2024-01-05", None, "2024-01-06"],
        "ok": ["True", "False", "True"],
    }
    assert result.batches[0].locate(0) == "row 5 of a.xlsx"


def test_a_late_text_cell_in_a_sheet(read):
    with pytest.raises(DataError, match=r"'4\.o5' at row 1202 of a\.xlsx"):
        read(workbook(Data=[["x", "y"], *[[1, 2]] * 1200, [1, "4.o5"]]))


def test_stored_numbers_among_text_with_decimal_commas(read):
    with pytest.raises(DataError, match="decimal="):
        read(workbook(Data=[["x", "y"], [1, "1,5"], [2, "2,5"], [3, 2.125], [4, "1.250"]]))
    assert read("a.xlsx", decimal=",").values["y"] == [1.5, 2.5, 2.125, 1250]


def test_choosing_a_sheet(read):
    result = read(workbook(Empty=[], First=[["x"], [1]], Second=[["x"], [2]]))
    assert result.values == {"x": [1]}
    assert "sheet 'First'" in result.notes
    assert [read("a.xlsx", sheet=sheet).values["x"] for sheet in ("Second", 3, "3")] == [[2]] * 3
    with pytest.raises(OptionError, match="'Empty', 'First' and 'Second'"):
        read("a.xlsx", sheet="Third")
    with pytest.raises(DataError, match=r"'Empty' of a\.xlsx is empty"):
        read("a.xlsx", sheet=1)


@pytest.mark.parametrize("first", [2, 2.5])
def test_text_in_a_sheet_is_not_taken_for_thousands(first, read):
    with pytest.raises(DataError, match=r"'1,234' at row 4.*decimal="):
        read(workbook(Data=[["x", "y"], [0.5, first], [1.5, 10], [2.5, "1,234"]]))


def test_times_of_day_in_a_sheet(read):
    with xlsxwriter.Workbook("a.xlsx", {"default_date_format": "hh:mm"}) as book:
        book.add_worksheet().write_column(0, 0, ["t", dt.time(0, 0), dt.time(10, 30)])
    assert read("a.xlsx").values == {"t": ["0 seconds", "37800 seconds"]}


def test_text_in_a_sheet_whose_point_may_group_thousands(read):
    with pytest.raises(DataError, match=r"'1\.276' at row 2.*decimal="):
        read(workbook(Data=[["x", "y"], [0.5, "1.276"], [1.5, "980"]]))
    assert read("a.xlsx", decimal=",").values == {"x": [0.5, 1.5], "y": [1276, 980]}
    assert read(workbook(Data=[["x", "y"], [1.276, "1.276"], [2.125, "0.5"]])).values["y"] == [1.276, 0.5]
    assert read(workbook(Data=[["x"], [1.276], [2.125], ["NA"]])).values["x"] == [1.276, 2.125, None]


def test_a_no_break_space_in_a_level_is_a_space(read, save):
    path = save("g,y\nUS\xa0Steel,1\nUS Steel,2\n")
    for role in "any", "key":
        assert read(path, {"g": role}).values["g"] == ["US Steel"] * 2
