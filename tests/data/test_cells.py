import datetime as dt
import math
import re

import pytest

from lsqkit.errors import DataError


@pytest.fixture
def column(read, save):
    """Read the given cells as column v of a file that has a second column."""

    def column(cells, role="any", mark="\t", **options):
        lines = [f"i{mark}v", *(f"{row}{mark}{cell}" for row, cell in enumerate(cells))]
        return read(save("\n".join(lines) + "\n"), {"v": role}, **options)

    return column


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (["1", "NA", "n/a", "#N/A", "", "NaN", "."], [1, *[None] * 6], ""),
        (["+1", "1E3", ".5", "5.", "-inf"], [1, 1000, 0.5, 5, -math.inf], ""),
        (["0.1", "9007199254740993", "2.2250738585072011e-308"], [0.1, 2.0**53, 2.2250738585072011e-308], ""),
        (["1,234.5", "2,000"], [1234.5, 2000], "thousands"),
        (["1.234,5", "2.000"], [1234.5, 2000], "thousands"),
        (["1,234", "1,234,567", "12,34,567"], [1234, 1234567, 1234567], "thousands"),
        (["1,234", "0,125"], [1.234, 0.125], "decimal mark"),
        (["1 234,5", "2\u00a0000", "3'000"], [1234.5, 2000, 3000], "decimal mark"),
        (["$1.50", "-$2", "$-3", "$1,000.00"], [1.5, -2, -3, 1000], "sign $"),
        (["1,50 €", "2 €"], [1.5, 2], "sign €"),
        (["12%", "7.5 %"], [12, 7.5], "sign %"),
        (["", "NA"], [None, None], ""),
        (["TRUE", "false", "NA"], ["True", "False", None], ""),
        ([" a ", "e\u0301", "é", ""], ["a", "é", "é", None], ""),
        (["ZA", "NA", ""], ["ZA", "NA", None], "na_values='NA'"),
        (['"ZA"', '"NA"', "NA"], ["ZA", "NA", None], "na_values='NA'"),
        (['"Korea, South"', "NA", "ZA"], ["Korea, South", "NA", "ZA"], "na_values='NA'"),
        (["2024-01-05", "NA"], ["2024-01-05", None], ""),
        (
            ["2024-01-05T10:00:00+02:00", "2024-01-05 10:00:00Z"],
            ["2024-01-05T08:00:00", "2024-01-05T10:00:00"],
            "",
        ),
        (["01/02/2024", "13/02/2024"], ["2024-02-01", "2024-02-13"], "%d/%m/%Y"),
        (["1/2/2024 3:04 PM", "2/13/2024"], ["2024-01-02T15:04:00", "2024-02-13"], "%m/%d/%Y"),
        (["5 Jan 2024", "6 March 2024"], ["2024-01-05", "2024-03-06"], "dates"),
        (["05-Jan-24"], ["2024-01-05"], "dates"),
        (["00:01:30", "1:00"], ["90 seconds", "3600 seconds"], ""),
    ],
)
def test_spellings(cells, expected, note, column):
    result = column(cells)
    assert result.values["v"] == expected
    assert note in result.notes


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "4.o5", "2"], r"'v' has '4.o5' at line 3 of a.csv.*na_values=.*C\(v\)"),
        (["<LOD"] * 5 + ["1.5", "2.5"], "'<LOD' at line 2"),
        (["1,234", "2"], r"'1,234' at line 2.*decimal='\.' for 1234 or decimal=',' for 1.234"),
        (["1,5", "2.5", "3.5"], "'1,5' at line 2.*decimal="),
        (["$1", "$2", "€3"], "'€3' at line 4"),
        (["12%", "13%", "0.14"], "'0.14' at line 4"),
        (["01/02/2024", "03/04/2024"], "line 2.*day-first or month-first.*date_format='%d/%m/%Y'"),
        (["13/02/2024", "02/13/2024"], "line 3.*date_format="),
        (["2024-02-28", "2024-02-30"], "'2024-02-30' at line 3"),
    ],
)
def test_faults(cells, message, column):
    with pytest.raises(DataError, match=message):
        column(cells)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234"], {"decimal": "."}, [1234]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["01/02/2024"], {"date_format": "%m/%d/%Y"}, ["2024-01-02"]),
        (["20240105"], {"date_format": "%Y%m%d"}, ["2024-01-05"]),
        (["5/1/24 10h30"], {"date_format": "%d/%m/%y %Hh%M"}, ["2024-01-05T10:30:00"]),
        (["-999", "-999.0", "?", "1"], {"na_values": [-999, "?"]}, [None, None, None, 1]),
        (["ZA", "NA"], {"na_values": "NA"}, ["ZA", None]),
    ],
)
def test_options_settle_cells(cells, options, expected, column):
    assert column(cells, **options).values["v"] == expected


def test_a_point_between_semicolons_needs_evidence(column, read, save):
    with pytest.raises(DataError, match="two ways"):
        column(["1.234", "2.500"], mark=";")
    assert read(save("v;w\n1.234;0,5\n")).values["v"] == [1234]
    assert read(save("v;w\n1.234;0.5\n")).values["v"] == [1.234]


def test_junk_in_unused_columns_does_not_matter(read, save):
    assert read(save(f"v,w\n1,{'a' * 200_000}\n"), {"v": "any"}).values == {"v": [1]}
    assert read(save('v,w\n1.234,"1,2"\n2.345,4.o5\n'), {"v": "any"}).values == {"v": [1.234, 2.345]}


@pytest.mark.parametrize(
    ("cells", "expected", "order"),
    [
        (["4", "4.0", "1e+05", "0.50", "NA"], ["4", "4", "100000", "0.5", None], "number"),
        (["4,0", "4", "2,5"], ["4", "4", "2.5"], "number"),
        (["9007199254740993", "9007199254740992"], ["9007199254740993", "9007199254740992"], "number"),
        (["007", "7"], ["007", "7"], "number"),
        (["1", "2", "3+"], ["1", "2", "3+"], "text"),
    ],
)
def test_labels(cells, expected, order, column):
    result = column(cells, "label")
    assert (result.values["v"], result.batches[0].columns["v"].order) == (expected, order)


def test_numbers_are_required_of_the_number_role(column):
    assert column(["TRUE", "false", ""], "number").values["v"] == [1, 0, None]
    with pytest.raises(DataError, match="'v' has 'a' at line 2"):
        column(["a", "b"], "number")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("plot;y\n1.1;2,125\n1.2;4,250\n", 2),
        ("month;y\n01.2024;2,125\n02.2024;4,250\n", 2),
        ("list\ty\n1,2\t2.125\n3,4\t4.250\n", 2),
        ("x;y\n1;2,5\n2;4.250\n3;6,1\n", 3),
        ('x,y\n1,2.5\n2,"4,250"\n3,6.1\n', 3),
    ],
)
def test_thousands_need_evidence(content, line, read, save):
    with pytest.raises(DataError, match=f"line {line} .*two ways.*decimal="):
        read(save(content), {"y": "any"})
    assert read("a.csv", {"y": "any"}, decimal="," if "4.250" in content else ".").values["y"][1] == 4250


def test_a_list_among_decimal_points_is_not_a_number(read, save):
    with pytest.raises(DataError, match=r"'20,22' at line 3.*C\(v\)"):
        read(save('v,y\n11,1.5\n"20,22",2.5\n'))


def test_two_digit_years(column):
    with pytest.raises(DataError, match=r"day-first or year-first.*date_format='%y/%m/%d'"):
        column(["23/12/05", "24/01/26"])
    assert column(["23/12/05", "24/01/98"]).values["v"] == ["2005-12-23", "1998-01-24"]
    assert column(["23/12/05", "98/01/24"]).values["v"] == ["2023-12-05", "1998-01-24"]


@pytest.mark.parametrize(
    ("cells", "role"),
    [
        (["3.1", "3.10", "beta", "rc", "true", "TRUE"], "any"),
        (["3.1", "3.10", "beta"], "label"),
        (["3.1", "3.10"], "verbatim"),
        (["10", "20", "None"], "label"),
    ],
)
def test_levels_kept_as_written(cells, role, column):
    assert column(cells, role).values["v"] == cells


def test_merged_spellings_are_noted(column):
    assert "'3.1' and '3.10' were read as one level" in column(["3.1", "3.10"], "label").notes


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["23:30", "24:00", "24:00:00"], [84600, 86400, 86400]),
        (["30:00:00", "-6:30:00", "2000:00:01"], [108000, -23400, 7200001]),
        (["1:30PM", "12:00 am"], [48600, 0]),
    ],
)
def test_midnight_and_elapsed_times(cells, seconds, column):
    assert column(cells).values["v"] == [f"{each} seconds" for each in seconds]


def test_minutes_and_seconds_are_not_taken_for_hours(column):
    with pytest.raises(DataError, match=r"'45:30' at line 3.*h:mm:ss"):
        column(["21:10", "45:30"])


@pytest.mark.parametrize("options", [{}, {"date_format": "%Y-%m-%d %H:%M"}])
def test_the_end_of_a_day(options, column):
    cells = ["2024-02-29 23:00", "2024-02-29 24:00"]
    assert column(cells, **options).values["v"] == ["2024-02-29T23:00:00", "2024-03-01"]


@pytest.mark.parametrize(
    ("date_format", "cells"),
    [
        ("%d-%b-%y", [f"15-Mar-{year}" for year in range(66, 75)]),
        ("%Y-%m-%d %H:%M:%S,%f", ["2024-01-05 10:00:01,250", "2024-01-05 10:00:01,5"]),
        ("%Y-%m-%d %H:%M:%S.%f", ["2024-01-05 10:00:01.250", "2024-01-05 10:00:01.000005"]),
        ("%y%m%d%H%M%S%f", ["690105100001250"]),
        ("%b %Y", ["Jan 2024", "Mar 2024"]),
        ("%Y-%j", ["2024-060"]),
        ("%Y-W%W-%w", ["2024-W05-1"]),
        ("%M:%S", ["45:30", "03:05"]),
    ],
)
def test_date_format_means_what_it_does_to_strptime(date_format, cells, column):
    times = column(cells, date_format=date_format).batches[0].columns["v"]
    assert times.astype("M8[us]").tolist() == [dt.datetime.strptime(cell, date_format) for cell in cells]


def test_a_century_is_named_or_asked_for(column):
    result = column(["15-Mar-69", "15-Mar-24"])
    assert result.values["v"] == ["1969-03-15", "2024-03-15"]
    assert "1969 to 2068" in result.notes
    with pytest.raises(DataError, match=r"'15-Mar-66' at line 2.*century.*date_format="):
        column(["15-Mar-66", "15-Mar-74"])


def test_nanoseconds_are_kept(column):
    times = column(["1970-01-01 00:00:01.000000001", "1970-01-01 00:00:02"]).batches[0].columns["v"]
    assert times.astype("M8[ns]").astype(int).tolist() == [1_000_000_001, 2_000_000_000]


@pytest.mark.parametrize(
    "cells",
    [
        ["12", "15 b", "19 e", "21 p"],
        ["12", "15 b", "19 e", "21 p"] * 10,
        ["12", *(f"{k}.5 b" for k in range(30)), "14"],
        ["12", "15*", "19*", "21(p)"],
    ],
)
def test_flagged_figures_are_refused_by_their_stray_text(cells, column):
    with pytest.raises(DataError, match=f"{re.escape(repr(cells[1]))} at line 3.*not a number"):
        column(cells)


def test_a_few_periods_with_a_unit_are_levels(column):
    assert column(["0", "7 d", "14 d"] * 3).values["v"] == ["0", "7 d", "14 d"] * 3


def test_keys_are_as_written_but_for_a_whole_number_with_a_point(column):
    assert column(["17", " 17.0", "NA", "-3"], "key").values["v"] == ["17", "17", None, "-3"]
    assert column(["007", "7", "3.1", "3.10", ""], "key").values["v"] == ["007", "7", "3.1", "3.10", None]
