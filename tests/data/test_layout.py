import csv
import gzip
import pickle
import sqlite3
from contextlib import closing

import pytest

from lsqkit.data import ReadOptions, open_source
from lsqkit.errors import DataError, OptionError

CLEAN = "x,y,g\n1,2.5,a\n2,-3.25,b\n3,4,a\n"
VALUES = {"x": [1, 2, 3], "y": [2.5, -3.25, 4], "g": ["a", "b", "a"]}
SEMICOLONS = CLEAN.replace(",", ";")

FORMS = {
    "clean": (CLEAN, ""),
    "no final newline": (CLEAN.rstrip(), ""),
    "crlf": (CLEAN.replace("\n", "\r\n"), ""),
    "cr": (CLEAN.replace("\n", "\r"), ""),
    "doubled cr": (CLEAN.replace("\n", "\r\r\n"), "Blank rows"),
    "mixed line ends": ("x,y,g\r\n1,2.5,a\r2,-3.25,b\n3,4,a\n", ""),
    "byte-order mark": ("\ufeff" + CLEAN, ""),
    "gzip": (gzip.compress(CLEAN.encode()), ""),
    "semicolons": (SEMICOLONS, ""),
    "decimal commas": (SEMICOLONS.replace(".", ","), "comma as the decimal mark"),
    "quoted decimal commas": ('x,y,g\n1,"2,5",a\n2,"-3,25",b\n3,4,a\n', "comma as the decimal mark"),
    "tabs": (CLEAN.replace(",", "\t"), ""),
    "bars": (CLEAN.replace(",", "|"), ""),
    "aligned": ("  x      y  g\n  1    2.5  a\n  2  -3.25\tb \n  3      4  a\n", ""),
    "spaces and decimal commas": (CLEAN.replace(",", " ").replace(".", ","), "decimal mark"),
    "sep line": ("sep=;\n" + SEMICOLONS, "header at line 2"),
    "title": ("Trial results\n\n" + CLEAN, "header at line 3"),
    "padded title": ("Trial results,,\nRun,7,\n,,\n" + CLEAN, "header at line 4"),
    "title with commas": ("Mass, by site, in spring\n" + CLEAN, "header at line 2"),
    "title with commas over semicolons": ("Mass, by site\n" + SEMICOLONS.replace(".", ","), "line 2"),
    "comments": ("# made by a, b, c\n# today\n" + CLEAN, "header at line 3"),
    "many comments": ("# remark\n" * 9000 + CLEAN, "header at line 9001"),
    "header in a comment": ("# made today\n# " + CLEAN, "header at line 2"),
    "savetxt": ("# " + CLEAN.replace(",", " "), ""),
    "row commented out": (CLEAN.replace("\n2", "\n#9,9,z\n2"), "start with #"),
    "line of dashes": (CLEAN.replace("g\n", "g\n----------\n"), ""),
    "dashes under each name": (CLEAN.replace("g\n", "g\n-,-,-\n"), ""),
    "ruled": ("=======\n" + CLEAN.replace("\n2", "\n---,---,---\n2") + "=======\n", "header at line 2"),
    "psql": (" x | y | g\n---+---+---\n" + CLEAN[6:].replace(",", " | ") + "(3 rows)\n", "under the table"),
    "blank rows": (CLEAN.replace("\n", "\n\n"), "Blank rows"),
    "bare separators": (CLEAN.replace("\n2", "\n,\n2") + ",,\n", "Blank rows"),
    "trailing separators": (CLEAN.replace("\n", ",\n"), ""),
    "trailing separators in rows only": ("x,y,g\n1,2.5,a,\n2,-3.25,b,\n3,4,a,\n", ""),
    "trailing separator in header only": (CLEAN.replace("g\n", "g,\n"), ""),
    "spaces around": (CLEAN.replace(",", " , ").replace("\n", " \n"), ""),
    "space before quotes": ('x, y, "g"\n1, 2.5, "a"\n2, -3.25, "b"\n3, 4, "a"\n', ""),
    "unicode minus": (CLEAN.replace("-", "−"), ""),
    "write.csv": ('"","x","y","g"\n"1",1,2.5,"a"\n"2",2,-3.25,"b"\n"3",3,4,"a"\n', ""),
    "to_csv": (",x,y,g\n0,1,2.5,a\n1,2,-3.25,b\n2,3,4,a\n", ""),
    "write.table": ('"x" "y" "g"\n"1" 1 2.5 "a"\n"2" 2 -3.25 "b"\n"3" 3 4 "a"\n', ""),
    "footnotes": (CLEAN + "\nMeasured twice\nSource: census, 2020\n", "from line 6"),
    "padded footnote": (CLEAN + ",,\nMeasured twice,,\n", "from line 6"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(form, read, save):
    content, note = FORMS[form]
    result = read(save(content), expected=["y"])
    assert result.values == VALUES
    assert note in result.notes if note else not result.notes


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.replace("g\n", "g\ns,kg,\n"), "'s' at line 2 of a.csv.*units_row=", {"units_row": True}),
        (CLEAN.replace("g\n", "g\nAge?,Mass?,Site?\n{a},{b},{c}\n"), "units_row=2", {"units_row": 2}),
        (CLEAN + "6,3.25,Total\n", "line 5 of a.csv.*totals.*skip_footer=1", {"skip_footer": 1}),
        (CLEAN + "\nSum,3.25,\nMean,1.08,\nSource: us\n", "line 6.*skip_footer=3", {"skip_footer": 3}),
        (CLEAN + "made by us, today\n", "2 cells at line 5.*skip_footer=", {"skip_footer": 1}),
        ("p,q,r\n" + CLEAN, "'x' at line 2", {"skip_rows": 1}),
        (CLEAN.encode("utf-16"), "not UTF-8.*encoding=", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "not UTF-8.*encoding=", {"encoding": "utf-16-le"}),
        (("Größe\n" + CLEAN).encode("cp1252"), "a.csv.*UTF-8 near 'Gr.*encoding=", {"encoding": "cp1252"}),
    ],
)
def test_an_option_settles_the_refusal(content, message, options, read, save):
    with pytest.raises(DataError, match=message):
        read(save(content))
    assert read("a.csv", **options).values == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-3.25,b", "-3.25"), "2 cells at line 3 of a.csv, but the header has 3"),
        (CLEAN.replace("-3.25", "-3,25"), "4 cells at line 3"),
        ("x,y,g\n1,2,a\n1,2,5,a\n2,b\n3,4,c\n", "4 cells at line 3"),
        ("x,y\n1,2,5\n2,3,5\n", "3 cells at line 2"),
        (CLEAN.replace(",b", ',"b'), "quote opens at line 3"),
        ("1,2.5\n2,3.5\n3,4\n", "instead of column names at line 1.*skip_rows=0"),
        ("", "a.csv is empty"),
        ("\n\n", "a.csv has no rows"),
    ],
)
def test_malformed_files_are_refused_whichever_columns_are_used(content, message, read, save):
    with pytest.raises(DataError, match=message):
        read(save(content), {"x": "any"})


def test_a_row_called_total_can_be_data(read, save):
    assert read(save(CLEAN + "6,1,Total\n"), skip_footer=0).values["g"] == ["a", "b", "a", "Total"]


def test_average_as_an_ordinary_level_is_not_a_summary(read, save):
    assert read(save("g,y\nAverage,1\nGood,2\nAverage,3\n")).values["y"] == [1, 2, 3]


def test_a_quoted_line_break_under_the_header(read, save):
    result = read(save('y,g\n1,"one\ntwo"\n3,4\n5,6\n7,8\n9,4'), {"y": "any", "g": "label"})
    assert result.values == {"y": [1, 3, 5, 7, 9], "g": ["one\ntwo", "4", "6", "8", "4"]}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (pickle.dumps(VALUES), "a.pkl"),
        (gzip.compress(b"X\n\0\0\0\3"), "a.rds"),
        (b"\x89HDF\r\n\x1a\n\0", "a"),
    ],
)
def test_a_binary_file_is_called_one(content, name, read, save):
    with pytest.raises(DataError, match="binary file"):
        read(save(content, name))


def test_the_csv_module_is_left_as_it_was(read, save):
    limit = csv.field_size_limit()
    assert read(save(f'x,g\n1, "{"a" * 200_000}"\n')).values["g"] == ["a" * 200_000]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1\n\n3\n\n", {"x": [1, None, 3]}),
        ('x\n\n1\n""\n', {"x": [None, 1, None]}),
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("body mass\n1.5\n2\n", {"body mass": [1.5, 2]}),
        ("site\nNew York\nSan Jose\n", {"site": ["New York", "San Jose"]}),
        ("site\nPlot 1\nLot 2\n", {"site": ["Plot 1", "Lot 2"]}),
        ("t\n2024-01-05 10:00\n2024-01-06 11:00\n", {"t": ["2024-01-05T10:00:00", "2024-01-06T11:00:00"]}),
        ("g\na\nb;c\n", {"g": ["a", "b;c"]}),
        ("g h\na b\nc d\n", {"g": ["a", "c"], "h": ["b", "d"]}),
        ("g,1999,2000\na,1,2\n", {"g": ["a"], "1999": [1], "2000": [2]}),
        ('x\n1,5\n""\n2,5\n', {"x": [1.5, None, 2.5]}),
        (
            'y,g\n1,"one\ntwo"\n3,a\n5,a',
            {"y": [1, 3, 5], "g": ["one\ntwo", "a", "a"]},
        ),
        ('"body\nmass",g\n1,a\n2,b\n', {"body\nmass": [1, 2], "g": ["a", "b"]}),
        ("x,y\n", {"x": [], "y": []}),
        ("g,h\na,b\n\nc,d\n", {"g": ["a", "c"], "h": ["b", "d"]}),
        ("y,400,402\n1,2,3\n4,5,6\n", {"y": [1, 4], "400": [2, 5], "402": [3, 6]}),
        ("#,y\n1,2\n2,3\n", {"#": [1, 2], "y": [2, 3]}),
        ("c,y\n#ff0000,1\n#00ff00,2\n", {"c": ["#ff0000", "#00ff00"], "y": [1, 2]}),
        ("x,y\n#N/A,1\n2,3\n", {"x": [None, 2], "y": [1, 3]}),
        ("x,g\n1,a;b\n2,c;d\n", {"x": [1, 2], "g": ["a;b", "c;d"]}),
        ('x,g\n1,5" pipe\n2,6" pipe\n', {"x": [1, 2], "g": ['5" pipe', '6" pipe']}),
        ("Author,Me\n\nx,y\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ("x\ty\tz\n1\t\t3\n4\t5\t\n", {"x": [1, 4], "y": [None, 5], "z": [3, None]}),
        ("x,y,z\n1,,\n2,,\n3,4,5\n", {"x": [1, 2, 3], "y": [None, None, 4], "z": [None, None, 5]}),
        ("g,y\na,1\nb,\n", {"g": ["a", "b"], "y": [1, None]}),
    ],
)
def test_shapes_that_could_mislead(content, expected, read, save):
    assert read(save(content), expected=list(expected)[:1]).values == expected


def test_options_override_and_are_not_noted(read, save):
    result = read(save("1:2\n3:4,5\n"), separator=":", decimal=",", skip_rows=0)
    assert (result.values, result.notes) == ({"1": [3], "2": [4.5]}, "")


def test_names_resolve_exactly_and_then_loosely(read, save):
    source = open_source(save("Mass,mass, Café ,d,d\n1,2,3,4,5\n"))
    assert [source.resolve(name) for name in ("Mass", "mass", "cafe\u0301")] == ["Mass", "mass", "Café"]
    assert read("a.csv", {"CAFÉ": "any"}).values == {"CAFÉ": [3]}
    for name, message in {
        "MASS": "'Mass' and 'mass'",
        "cafe": "Did you mean 'Café'",
        "d": "2 columns",
    }.items():
        with pytest.raises(DataError, match=message):
            source.scan({name: "any"})


@pytest.mark.parametrize(
    "option",
    [
        {"encoding": "klingon"},
        {"separator": ";;"},
        {"decimal": ";"},
        {"skip_rows": -1},
        {"skip_footer": 1.5},
        {"sheet": 0},
        {"date_format": "dd/mm/yyyy"},
        {"units_row": "yes"},
    ],
)
def test_bad_options(option):
    with pytest.raises(OptionError, match=f"{next(iter(option))}= must be"):
        ReadOptions(**option)


def test_options_that_cannot_apply(read, save):
    with pytest.raises(OptionError, match="sheet= does not apply"):
        read(save(CLEAN), sheet=1)
    with pytest.raises(OptionError, match="separator= does not apply"):
        read(VALUES, separator=";")
    with pytest.raises(OptionError, match="skip_footer=9"):
        read("a.csv", skip_footer=9)
    with pytest.raises(OptionError, match="date_format='%d/%m/%Y' fits no column"):
        read("a.csv", date_format="%d/%m/%Y")


def test_a_full_row_that_starts_with_a_hash(read, save):
    dated = read(save("d,y\n2024-01-08,1\n#2024-01-09,100\n2024-01-10,2\n"))
    assert dated.values["y"] == [1, 2]
    assert "start with # in a.csv were skipped" in dated.notes
    named = read(save("g,y\na,1\n#a,100\nb,2\n"))
    assert named.values["y"] == [1, 100, 2]
    assert "start with # in a.csv were read as data" in named.notes


@pytest.mark.parametrize("header", ["x,y", "x,y,z", "x,y,z,w"])
@pytest.mark.parametrize(
    "footnote",
    [
        "Figures are provisional, and may be revised",
        "In 2024, some were revised\n\nA, b and c are not, yet, known",
    ],
)
def test_sentences_with_commas_under_a_blank_line(header, footnote, read, save):
    row = ",".join("1" * len(header.split(",")))
    result = read(save(f"{header}\n{row}\n{row}\n\n{footnote}\n"))
    assert result.values["y"] == [1, 1] and "under the table, from line 5" in result.notes


def test_a_short_row_of_data_under_a_blank_line_is_still_refused(read, save):
    with pytest.raises(DataError, match="2 cells at line 5"):
        read(save("g,x,y\na,1,2\nb,2,3\n\nc,4\n"))


def test_a_short_row_of_units(read, save):
    with pytest.raises(DataError, match=r"line 2.*units_row="):
        read(save("x,y,g\nmm,kg\n1,2,a\n3,4,b\n"))
    assert read("a.csv", units_row=1).values["y"] == [2, 4]


def test_a_date_format_must_fit_some_column_of_some_file(read, save):
    dotted, plain = save("d,x\n05.01.24 10h00,1\n"), save("d,x\n2024-01-06,2\n", "b.csv")
    with pytest.raises(OptionError, match="fits no column"):
        read(dotted, date_format="%d/%m/%y %Hh%M")
    options = {"date_format": "%d.%m.%y %Hh%M"}
    assert read([dotted, plain], **options).values["d"] == ["2024-01-05T10:00:00", "2024-01-06"]
    assert read(dotted, {"x": "any"}, **options).values == {"x": [1]}


def test_a_database_is_called_one(read, save):
    save("")
    with closing(sqlite3.connect("a.db")) as database:
        database.execute("create table t (x, y)")
    with pytest.raises(DataError, match="a SQLite database") as error:
        read("a.db")
    assert "encoding" not in str(error.value)


def test_a_zero_byte_is_refused_at_its_line(read, save):
    with pytest.raises(DataError, match="line 3 holds a zero byte"):
        read(save("g,y\na,1\nb\0,2\n"))
