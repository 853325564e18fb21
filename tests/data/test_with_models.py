"""Reading that depends on what a formula or a fitted model expects."""

import numpy as np
import polars as pl
import pytest

import lsqkit
from lsqkit.data import write_table
from lsqkit.design.levels import LevelSet

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# y = 0.5 + 2x
ROWS = "1,2.5\n2,4.5\n3,6.5\n4,8.5\n"
GAPPED = "x;g;y\n1,5;a;3,5\nNA;b;10,86\n2,5;a;5,5\n3,5;b;7,5\n4,5;a;9,5\n"
WIDE = "2.5,1,7\n4.5,2,3\n6.5,3,9\n8.5,4,1\n"


@pytest.mark.parametrize(
    ("content", "formula"),
    [
        *(
            (title + GAPPED.replace(";", mark).replace("NA", "NA" if mark == " " else ""), "y ~ x")
            for mark in ";\t "
            for title in ("Results\n", "# a, b\n")
        ),
        ("# run 1, lab 2, Bob\ny,400,410\n" + WIDE, "y ~ ."),
        ("# NIR spectra\ny 400 410\n" + WIDE.replace(",", " "), "y ~ ."),
        ("GDP\n\ncountry,2019,2020\n" + "".join(f"c,{row}\n" for row in ROWS.split()), "`2020` ~ `2019`"),
        ("Response,y\n\nx,y\n" + ROWS, "y ~ ."),
        ("x vs y\nx\ty\tz\n" + ROWS.replace(",", "\t").replace("\n", "\t1\n"), "y ~ x"),
        ("Calibration data\nx y\n" + ROWS.replace(",", " "), "y ~ x"),
        ("Plot of y against x\nx,y\n" + ROWS, "y ~ x"),
        ("Site,Farm A\nOperator,Bob\nx,y\n" + ROWS, "Y ~ x"),
        ("Table 1; final\nx;y\n" + ROWS.replace(",", ";"), "y ~ x"),
        ("x,y,,\n1,2.5,,\n2,4.5,slope,2\n3,6.5,,\n4,8.5,Total,22\n", "y ~ x"),
        ("x,y\n" + ROWS.replace("\n3", "\n,\n3"), "y ~ x"),
    ],
)
def test_the_formula_finds_the_header(content, formula, save):
    fit = lsqkit.fit(formula, save(content))
    assert fit.n == 4
    assert fit.coef[:2] == pytest.approx([0.5, 2])


def test_a_title_is_not_the_header_for_naming_a_missing_column(save):
    with pytest.raises(lsqkit.DataError, match="no column 'z'"):
        lsqkit.fit("y ~ z", save("y against z\nx,y\n" + ROWS))


@pytest.mark.parametrize(
    ("content", "x"),
    [
        ("x,z\n1,2\n,\n3,4\n", [1, np.nan, 3]),
        ("id,x\na,1\n,\nb,\n", [1, np.nan, np.nan]),
        ("id,x\n*a,1\n*b,\n", [1, np.nan]),
        ("name,x\nNote: a,1\nNote: b,2\n", [1, 2]),
        ("id,x\n1,1\n#2,2\n3,3\n", [1, 2, 3]),
        ("x,z\n1,1\n#2,2\n3,3\n\nSource: us,\n", [1, 3]),
        ("Site,Farm A\nOperator,Bob\nx,z\n1,1\n2,2\n", [1, 2]),
    ],
)
def test_one_prediction_for_each_row(content, x, save):
    fit = lsqkit.fit("y ~ x", {"x": [0, 1, 2], "y": [0, 2, 4]})
    assert fit.predict(save(content)) == pytest.approx(2 * np.array(x), nan_ok=True)


@pytest.mark.parametrize(
    "levels",
    [
        ["1.1", "1.10", "1.2"],
        ["true", "TRUE", "no"],
        ["true", "false"],
        ["1.0", "2.50", "+1"],
        ["a", "b ", "e\u0301"],
        ["10", "20", "None"],
    ],
)
def test_text_levels_match_their_own_csv(levels, save):
    fit = lsqkit.fit("y ~ C(g)", {"g": levels * 2, "y": list(range(len(levels))) * 2})
    for wanted in (range(len(levels)), range(2), [len(levels) - 1]):
        content = "g\n" + "".join(f"{levels[k]}\n" for k in wanted)
        assert fit.predict(save(content)) == pytest.approx(list(wanted))


def test_a_loose_match_must_be_the_only_one():
    levels = LevelSet(("1.1", "1.10", "2.50", "True", "b "), "text")
    assert levels.index(("1.10", "1.100", "2.5", "TRUE", "b", "B")).tolist() == [1, -1, 2, 3, 4, -1]


def test_clusters_are_read_as_written(save):
    table = {"v": ["1.1", "1.10", "1.2"] * 2, "x": [1, 2, 3, 4, 5, 6], "y": [1, 5, 9, 2, 4, 11]}
    save("v,x,y\n" + "".join(f"{v},{x},{y}\n" for v, x, y in zip(*table.values(), strict=True)))
    X, y = np.column_stack([np.ones(6), table["x"]]), np.array(table["y"])
    bread = np.linalg.inv(X.T @ X)
    scores = (X * (y - X @ bread @ X.T @ y)[:, None]).reshape(2, 3, 2).sum(axis=0)
    variances = np.diag(bread @ scores.T @ scores @ bread) * 3 / 2 * 5 / 4
    assert lsqkit.fit("y ~ x", "a.csv", cluster="v").std_error == pytest.approx(np.sqrt(variances))


def test_a_unit_in_every_cell_does_not_make_a_factor(save):
    with pytest.raises(lsqkit.DataError, match=r"line 2.*Move 'mm'"):
        lsqkit.fit("y ~ x", save("x,y\n" + "".join(f"{k / 2} mm,{k}\n" for k in range(8))))
    doses = save("x,y\n" + "".join(f"{k % 3 + 1}0 mg,{k}\n" for k in range(9)))
    assert lsqkit.fit("y ~ x", doses).terms[1:] == ["x[20 mg]", "x[30 mg]"]


@pytest.mark.parametrize("spelling", ["{}", "{}.0", '"{:,}"', "${}"])
@pytest.mark.parametrize("missing", ["", "NA,5\n", ",5\n"])
def test_whole_numbers_keep_every_digit(spelling, missing, save):
    rows = "".join(f"{spelling.format(17 * 10**17 + 1000 * i)},{2000 * i}\n" for i in range(50))
    fit = lsqkit.fit("y ~ t", save("t,y\n" + missing + rows))
    assert fit.coef[1] == pytest.approx(2, rel=1e-14)


def test_flagged_figures_in_memory_are_not_a_factor():
    with pytest.raises(lsqkit.DataError, match="'15 b' at row 1"):
        lsqkit.fit("y ~ x", {"x": ["12", "15 b", "19 e", "21 p"] * 5, "y": range(20)})


@pytest.mark.parametrize(("old", "new"), [("{}", "{}%"), ("{}%", "{}"), ("${}", "€{}")])
def test_a_unit_mark_is_part_of_a_column_in_files_and_in_a_saved_model(old, new, save):
    for name, spelling in ("old.csv", old), ("new.csv", new):
        save("x,y\n" + "".join(f"{spelling.format(k)},{k * k}\n" for k in range(5)), name)
    with pytest.raises(lsqkit.DataError, match=r"'x' holds .* in old\.csv but .* in new\.csv"):
        lsqkit.fit("y ~ x", ["old.csv", "new.csv"])
    lsqkit.fit("y ~ x", "old.csv").save("m.json")
    fit = lsqkit.load("m.json")
    for ask in fit.predict, fit.intervals, fit.update:
        with pytest.raises(lsqkit.DataError, match=r"'x' held .* when fitted"):
            ask("new.csv")
    assert fit.predict("old.csv") == pytest.approx([-2, 2, 6, 10, 14])


def test_percentages_and_numbers_in_memory(save):
    path = save("x,y\n10%,1\n20%,2\n30%,3\n")
    with pytest.warns(lsqkit.LsqkitWarning, match="10 for 10%"):
        assert lsqkit.fit("y ~ x", path).predict({"x": 40}) == pytest.approx([4])
    x, y = [0.1, 0.2, 0.3], [1, 2, 3]
    for fit in lsqkit.fit("y ~ x", {"x": x, "y": y}), lsqkit.fit_arrays(pl.DataFrame({"x": x}), y):
        with pytest.raises(lsqkit.DataError, match="plain numbers when fitted"):
            fit.predict(path)


@pytest.mark.parametrize("copy", ["a.csv.gz", "a.parquet"])
def test_two_copies_of_a_table_in_a_folder(tmp_path, copy):
    rows = pl.DataFrame({"x": [1, 2, 3], "y": [1, 3, 2]})
    for name in "a.csv", copy:
        write_table([rows], tmp_path / name)
    for both in tmp_path, tmp_path / "a.*":
        with pytest.raises(lsqkit.DataError, match="two copies of one table"):
            lsqkit.fit("y ~ x", both)
    assert lsqkit.fit("y ~ x", tmp_path / "*.csv").n == 3
    assert lsqkit.fit("y ~ x", [tmp_path / "a.csv", tmp_path / copy]).n == 6


@pytest.mark.parametrize(
    ("spelling", "slope"),
    [
        ("1700000000000001{:03}.5", 1),
        ("1.700000000000001{:03}5e18", 1),
        ("-1700000000000001{:03},5", -1),
        ("1700000000.{:03}000001", 1000),
    ],
)
def test_text_keeps_the_digits_that_a_decimal_does(tmp_path, spelling, slope):
    path = tmp_path / "long.csv"
    path.write_text("x;y\n;1\n" + "".join(f"{spelling.format(y)};{y}\n" for y in range(0, 999, 37)))
    assert lsqkit.fit("y ~ x", path).coef[1] == pytest.approx(slope, rel=1e-9)


def test_text_with_more_digits_than_can_be_kept(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("x,y\n" + "".join(f"17000000000000010000000000{y:03}.5,{y}\n" for y in range(20)))
    with pytest.raises(lsqkit.DataError, match="more digits than can be kept"):
        lsqkit.fit("y ~ x", path)
