import pytest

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
        "x,y\n1,2\n2,4.1\n3,6\n4,8.1\n5,10\n15,30.2\n",
    ],
)
def test_totals_of_short_tables(content, read, save):
    with pytest.raises(DataError, match=r"line 7 .*skip_footer=1 "):
        read(save(content))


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
