import numpy as np
import polars as pl
import pytest

import lsqkit
from lsqkit.errors import DataError

# x sums to 210 and y to 441.
TABLE = "g,x,y\n" + "".join(f"a,{i},{2 * i + i % 3}\n" for i in range(1, 21))


@pytest.mark.parametrize(
    ("footer", "count"),
    [
        ("Total,210,441\nPrepared by Bob,,\n", 2),
        ("Total,210,441\nCount,20,20\n", 2),
        ("Total,210,441\nChecked,1,1\n", 2),
        ("Mean,10.5,22.05\nSD,5.92,11.9\n", 2),
        ("Count,20,20\nMean,10.5,22.05\n", 2),
        pytest.param("Total,10.5,441\n" + ",,\n" * 6000, 1, id="padded"),
        ("Total sales,10.5,441\n", 1),
    ],
)
def test_the_refusal_counts_the_rows_to_leave_off(footer, count, read, save):
    with pytest.raises(DataError, match=f"line 22 .*skip_footer={count} "):
        read(save(TABLE + footer))
    assert read("a.csv", skip_footer=count).values["x"] == list(range(1, 21))


@pytest.mark.parametrize(
    "content",
    [
        "id,g,x,y\n1,a,1,2\n2,b,2,4\n3,a,3,6\n4,b,4,8\n5,b,5,9\nNA,Total,10,20.3\n",
        "g,x,y\na,1,2\nb,2,4.1\nc,3,6\nd,4,8.1\ne,5,10\n,15,30.2\n",
        "g,x,y\na,1,2\nb,2,4.1\nc,3,6\nd,4,8.1\ne,5,10\n,15,30.21\n",
    ],
)
def test_totals_of_short_tables(content, save):
    with pytest.raises(DataError, match=r"line 7 .*skip_footer=1 "):
        lsqkit.fit("y ~ x", save(content))


def test_a_doubtful_label_under_a_long_table(read, save):
    with pytest.raises(DataError, match=r"line 9002 .*skip_footer=1 "):
        read(save("g,y\n" + "a,2\n" * 9000 + "Total sales,18000\n"))


@pytest.mark.parametrize(
    "rows",
    [
        "total loss,21,40\n",
        "Total Recall,21,40\n",
        "Total,21,40\nb,22,41\nTotal,23,45\n",
        "Average,21,40\nGood,22,41\n",
        "SD,21,40\n",
    ],
)
def test_last_rows_that_are_data(rows, read, save):
    assert read(save(TABLE + rows)).values["x"] == list(range(1, 21 + rows.count("\n")))


NORTH, SOUTH = "n,1,2.5\nn,2,4\nn,4,7\n", "s,5,9\ns,6,13\ns,8,15.5\n"


@pytest.mark.parametrize(
    ("rows", "line", "options"),
    [
        (f"Total,26,51\n{NORTH}{SOUTH}", 2, {}),
        (f"{NORTH}Subtotal,7,13.5\n{SOUTH}Subtotal,19,37.5\n", 5, {}),
        (f"{NORTH}n Total,7,13.5\n{SOUTH}s Total,19,37.5\nGrand Total,26,51\n", 5, {"skip_footer": 1}),
        (f"Summe Nord,2.3,13.5\n{NORTH}\nSumme Süd,6.3,37.5\n{SOUTH}", 2, {}),
        ("".join(f"f,{k},3\nm,{k},{k}\nTotal,{k},{k + 3}\n" for k in (5, 6, 7)), 4, {}),
    ],
)
def test_totals_at_the_top_and_inside(rows, line, options, read, save):
    with pytest.raises(DataError, match=f"line {line} .*total.*skip_footer=0"):
        read(save("g,x,y\n" + rows), **options)
    assert len(read("a.csv", skip_footer=0).values["x"]) == rows.count(",") // 2


def test_a_total_over_a_long_table(read, save, small_blocks):
    with pytest.raises(DataError, match=r"line 2 .*total"):
        read(save("g,y\nTotal,18000\n" + "a,2\n" * 9000))


@pytest.mark.parametrize(
    "rows",
    [
        f"Alien,1,8.5\nHeat,2,8.3\nTotal Recall,3,7.5\n{SOUTH}",
        f"{NORTH}n Total,,13.5\n{SOUTH}",
        "dent,1,1\ndent,2,1\ntotal loss,3,2\n" + "dent,1,1\ndent,1,4\ntotal loss,9,7\n" * 4 + NORTH,
    ],
)
def test_inner_rows_that_mention_a_total_and_do_no_harm(rows, read, save):
    assert len(read(save("g,x,y\n" + rows)).values["x"]) == rows.count("\n")


def with_totals(rows, where=-1, centre=5, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(centre, 1, rows).round(3)
    frame = pl.DataFrame({"x": x, "y": (2 * x + rng.normal(size=rows)).round(3)})
    at = where % (rows + 1)
    return pl.concat([frame[:at], frame.sum(), frame[at:]])


HOLDERS = {
    "csv": lambda frame: frame.write_csv("a.csv") or "a.csv",
    "gzip": lambda frame: frame.write_csv("a.csv.gz", compression="gzip") or "a.csv.gz",
    "parquet": lambda frame: frame.write_parquet("a.parquet") or "a.parquet",
    "pandas": pl.DataFrame.to_pandas,
    "lazy": pl.DataFrame.lazy,
}


@pytest.mark.usefixtures("save", "small_blocks", "small_batches")
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize(("where", "centre"), [(-1, 5), (0, -5), (333, 5), (-1, 0)])
def test_a_total_without_a_label_among_many_batches(hold, where, centre):
    data = hold(with_totals(600, where, centre))
    row = where % 601
    with pytest.raises(DataError, match=rf"(row {row}|line {row + 2})\b.*totals.*skip_footer=0"):
        lsqkit.fit("y ~ x", data)
    assert lsqkit.fit("y ~ x", data, skip_footer=0).n == 601


@pytest.mark.parametrize("options", [{}, {"ridge": 1}, {"lasso": 1}])
def test_each_file_has_its_own_total_and_missing_values(options, save):
    for seed in range(3):
        save(with_totals(50, seed=seed).write_csv().replace("y\n", "y\n,0\n"), f"d/{seed}.csv")
    with pytest.raises(DataError, match=r"line 53 of d.0\.csv"):
        lsqkit.fit("y ~ x", "d", **options)
    assert lsqkit.fit("y ~ x", "d", skip_footer=1, **options).n == 150


def test_a_total_among_the_rows_of_an_update():
    with pytest.raises(DataError, match="row 50 look like totals"):
        lsqkit.fit("y ~ x", with_totals(50)[:-1]).update(with_totals(50, seed=1))


@pytest.mark.parametrize("x", [2.0 ** np.arange(20), 3.0 ** np.arange(20), np.r_[np.arange(19.0), 1e6]])
def test_a_large_last_row_need_not_be_a_total(x):
    assert lsqkit.fit("y ~ x", {"x": x, "y": 2 * x}).n == 20


@pytest.mark.parametrize("value", [1, 1e9])
def test_a_rare_value_in_two_batches_is_not_a_total(value, small_batches):
    x = np.r_[value, np.zeros(198), value]
    assert lsqkit.fit("y ~ x", {"x": x, "y": 2 * x}).n == 200


@pytest.mark.parametrize("path", [lsqkit.ridge_path, lsqkit.lasso_path])
def test_a_path_refuses_a_total(path):
    with pytest.raises(DataError, match="row 50 look like totals"):
        path("y ~ x", with_totals(50))


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: lsqkit.fit_by("y ~ x", rows.with_columns(part=pl.row_index() % 2), "part"),
        lambda rows: lsqkit.rolling("y ~ x", rows, 10),
        lambda rows: lsqkit.compare(["y ~ x", "y ~ 1"], rows),
        lambda rows: lsqkit.bias_variance("y ~ x", rows),
        lambda rows: lsqkit.bias_variance("y ~ x", rows, truth="x", sigma=1, ridge=1),
    ],
)
def test_every_other_call_refuses_a_total(call):
    with pytest.raises(DataError, match="row 50 look like totals"):
        call(with_totals(50))


@pytest.mark.parametrize("z", [[0, 1, 0, 0, 0, 1], [1, 1, 0, 0, 0, 1], [3, 1, 2, 4, 2, 6]])
def test_a_dummy_or_another_share_confirms_no_total(z):
    assert lsqkit.fit("x ~ z", {"x": [1, 2, 2, 1, 3, 9], "z": z}).n == 6


def test_shares_that_sum_to_one_confirm_a_total():
    with pytest.raises(DataError, match="row 5 look like totals"):
        lsqkit.fit("x ~ z", {"x": [1, 2, 2, 1, 3, 9], "z": [0.1, 0.2, 0.3, 0.1, 0.3, 1]})
