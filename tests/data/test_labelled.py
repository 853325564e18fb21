"""Stata, SPSS and SAS files, and folders whose names are columns."""

import datetime as dt
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from polars_readstat import write_readstat

import lsqkit

pytestmark = pytest.mark.usefixtures("save")

# y = 1 + 2x, and 10 or 20 more for codes 2 and 10
FRAME = pl.DataFrame({"g": [10, 1, 2] * 20, "x": np.arange(60.0)}).with_columns(
    y=1 + 2 * pl.col("x") + pl.col("g").replace_strict({1: 0, 2: 10, 10: 20})
)
GRADES = {1: "low", 2: "mid", 10: "high", 99: "refused"}
by_format = pytest.mark.parametrize("path", ["a.dta", "a.sav"])


@by_format
def test_labelled_values_are_a_factor_in_the_order_of_their_codes(path, small_batches):
    write_readstat(FRAME, path, value_labels={"g": GRADES})
    fit = lsqkit.fit("y ~ .", path, se="hc1")
    assert fit.terms == ["Intercept", "g[mid]", "g[high]", "x"]
    assert fit.coef == pytest.approx([1, 10, 20, 2])
    assert fit.predict(path) == pytest.approx(FRAME["y"].to_numpy())
    assert lsqkit.fit("g ~ 1", path).coef == pytest.approx([13 / 3])


@by_format
def test_codes_without_a_label_of_their_own(path):
    write_readstat(FRAME, path, value_labels={"g": {10: "top"}})
    fit = lsqkit.fit("y ~ g", path)
    assert fit.terms == ["Intercept", "g"] and "read as numbers" in fit.notes[0]
    assert lsqkit.fit("y ~ C(g)", path).terms[1:] == ["C(g)[2]", "C(g)[top]"]
    write_readstat(FRAME, path, value_labels={"g": {1: "low", 2: "other", 10: "other"}})
    assert lsqkit.fit("y ~ g", path).terms[1:] == ["g[other (2)]", "g[other (10)]"]


def test_declared_missing_values(read):
    frame = pl.DataFrame({"g": [1, 99, 2], "x": [-9.0, 1.5, 998.0], "s": ["a", "", "b"]})
    missing = {"g": [99], "x": [-9, {"lo": 990, "hi": 999}]}
    write_readstat(frame, "a.sav", value_labels={"g": GRADES}, missing_ranges=missing)
    assert read("a.sav").values == {"g": ["low", None, "mid"], "x": [None, 1.5, None], "s": ["a", None, "b"]}


def test_stata_periods_are_its_own_counts_since_1960(read):
    units = ["td", "tm", "tq", "th", "ty"]
    frame = pd.DataFrame({unit: [dt.datetime(2024, 7, 1)] for unit in units})
    frame.to_stata("a.dta", convert_dates={unit: unit for unit in units}, write_index=False)
    expected = [["2024-07-01"], [64 * 12 + 6], [64 * 4 + 2], [64 * 2 + 1], [2024]]
    assert list(read("a.dta").values.values()) == expected


@pytest.mark.parametrize("path", ["a.dta", "a.sav", "a.sas7bdat"])
def test_a_damaged_file_and_a_missing_extra(path, save, monkeypatch):
    with pytest.raises(lsqkit.DataError, match=f"Cannot read {path}"):
        lsqkit.fit("y ~ x", save("x,y\n1,2\n", path))
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(lsqkit.DataError, match="pip install pyreadstat"):
        lsqkit.fit("y ~ x", path)


@pytest.mark.parametrize("data", ["run=1", "run=1/**/*.parquet", "run=1/*"])
@pytest.mark.parametrize("write", ["polars", "pandas"])
def test_folder_names_are_columns(data, write, read):
    days = [dt.date(2024, 1, 5), dt.date(2024, 1, 6), dt.date(2024, 1, 7)]
    values = {"x": [1, 2, 3], "year": [9, 10, 2024], "site": ["a/b=c d", None, "é"], "day": days}
    if write == "polars":  # It also keeps the columns in the files.
        pl.DataFrame(values).write_parquet("run=1", partition_by=["year", "site", "day"])
    else:
        pd.DataFrame(values).to_parquet("run=1", partition_cols=["year", "site", "day"], index=False)
    assert read(data).values == {**values, "day": list(map(str, days))}
    assert read(data, {"run": "any", "year": "label"}).values == {"run": [1] * 3, "year": ["9", "10", "2024"]}


def test_a_fit_on_folders_of_text_files(save):
    for (code,), part in FRAME.group_by("g"):
        save(part.drop("g").write_csv(), f"d/g={code}/part.csv")
    fit = lsqkit.fit("y ~ C(g) + x", "d")
    assert fit.terms[1:3] == ["C(g)[2]", "C(g)[10]"] and fit.coef == pytest.approx([1, 10, 20, 2])
    assert fit.predict("d/g=2/part.csv") == pytest.approx(FRAME.filter(g=2)["y"].to_numpy())


@pytest.mark.parametrize(
    ("version", "long"), [(114, None), (117, None), (117, ["s"]), (118, ["s"]), (119, ["s"])]
)
def test_text_in_every_stata_format(version, long, read):
    towns = [f"São Paulo {k}" for k in range(4)]
    pd.DataFrame({"s": towns}).to_stata("a.dta", version=version, convert_strl=long, write_index=False)
    if version == 117 and long:  # pandas writes these in UTF-8, which that format does not declare.
        assert read("a.dta", encoding="utf-8").values == {"s": towns}
    else:
        assert read("a.dta").values == {"s": towns}


DAY = 86_400
SPSS_2024 = (dt.date(2024, 1, 1) - dt.date(1582, 10, 14)).days * DAY
DAYS_2024 = (dt.date(2024, 1, 1) - dt.date(1960, 1, 1)).days
LATE = ["2024-01-01T23:00:00", "2024-01-02T01:00:00"]


@pytest.mark.parametrize(
    ("path", "shown", "stored", "expected"),
    [
        ("a.dta", "%tcHH:MM", [1000 * (DAYS_2024 * DAY + hours * 3600) for hours in (23, 25)], LATE),
        ("a.dta", "%tdMon_CCYY", [DAYS_2024 + 4, DAYS_2024 + 5], ["2024-01-05", "2024-01-06"]),
        ("a.dta", "%td", [DAYS_2024 + hours / 24 for hours in (23, 25)], LATE),
        ("a.sav", "TIME8", [3600, 30 * 3600], ["3600 seconds", "108000 seconds"]),
        ("a.sav", "DTIME11", [-60, 3 * DAY], ["-60 seconds", "259200 seconds"]),
        ("a.sav", "DATE11", [SPSS_2024 + hours * 3600 for hours in (23, 25)], LATE),
        ("a.sav", "MOYR8", [SPSS_2024, SPSS_2024 + DAY], ["2024-01-01", "2024-01-02"]),
        ("a.xpt", "YYMMDD10", [DAYS_2024, DAYS_2024 + 1], ["2024-01-01", "2024-01-02"]),
        ("a.xpt", "DATETIME20", [DAYS_2024 * DAY + hours * 3600 for hours in (23, 25)], LATE),
        ("a.xpt", "TIME8", [3600, 30 * 3600], ["3600 seconds", "108000 seconds"]),
    ],
)
def test_a_display_format_changes_no_value(path, shown, stored, expected, read):
    write = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}[
        path[2:]
    ]
    write(pd.DataFrame({"t": [*stored, None], "x": 1.0}), path, variable_format={"t": shown})
    assert read(path).values["t"] == [*expected, None]


@pytest.mark.parametrize("version", [5, 8])
def test_a_sas_transport_file(version, small_batches):
    pyreadstat.write_xport(FRAME.to_pandas(), "a.xpt", file_format_version=version)
    assert lsqkit.fit("y ~ x + C(g)", "a.xpt").coef == pytest.approx([1, 2, 10, 20])


@pytest.mark.parametrize("version", [114, 118])
def test_a_link_to_a_file_without_an_extension(version):
    FRAME.to_pandas().to_stata("0f3a", version=version, write_index=False)
    Path("a.dta").symlink_to("0f3a")
    assert lsqkit.fit("y ~ x + C(g)", "a.dta").coef == pytest.approx([1, 2, 10, 20])


@pytest.mark.parametrize(
    ("cells", "role", "options"),
    [
        (["01", "001", "1"], "label", {}),
        (["01", "001", "1"], "key", {}),
        (["1.0", "2.5", "NA"], "any", {}),
        (["NA", "US", "DE"], "any", {}),
        (["true", "FALSE", "True"], "any", {}),
        (["01-02-2024", "02-13-2024", "03-01-2024"], "any", {}),
        (["01-02-2024", "02-02-2024", "03-01-2024"], "any", {"date_format": "%m-%d-%Y"}),
        (["10mg", "20mg", "30mg"], "any", {}),
        (["1", "2", "-999"], "any", {"na_values": "-999"}),
    ],
)
def test_a_folder_name_is_read_as_the_same_text_in_a_file_is(cells, role, options, read, save):
    files = [f"d/k={cell}/a.parquet" for cell in cells]
    for file in files:
        pl.DataFrame({"x": range(10)}).write_parquet(file, mkdir=True)
    text = save("k,x\n" + "".join(f"{cell},0\n" * 10 for cell in cells))
    assert read(files, {"k": role}, **options).values == read(text, {"k": role}, **options).values


def test_a_folder_whose_date_could_be_either(read, save):
    with pytest.raises(lsqkit.DataError, match=r"d=01-02-2024.*day-first or month-first"):
        read(save("x,y\n1,2\n", "d=01-02-2024/a.csv"), {"d": "any"})
