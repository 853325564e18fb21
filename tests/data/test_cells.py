import math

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
