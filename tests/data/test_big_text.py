import csv
import gzip
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lsqkit.data import open_source
from lsqkit.errors import DataError

pytestmark = pytest.mark.usefixtures("small_blocks")
ROWS = 400


def late(cell, usual="7", mark=","):
    """A file whose column v has `cell` at line 402, with rows before and after."""
    cells = [usual] * ROWS + [cell] + [usual] * 100
    return f"i{mark}v\n" + "".join(f"{row}{mark}{each}\n" for row, each in enumerate(cells))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (late("1.7"), 1.7),
        (late("1,7", mark=";"), 1.7),
        (late("1.7", mark=";"), 1.7),
        (late("n/a"), None),
        (late("1.7", usual=""), 1.7),
        (late("word", usual=""), "word"),
        (late("13/02/2024", usual="01/02/2024"), "2024-02-13"),
        (late('5" pipe', usual='"a\nb"'), '5" pipe'),
    ],
    ids=range(8),
)
def test_late_values(content, expected, read, save):
    result = read(save(content))
    assert result.values["v"][ROWS] == expected
    assert result.values["i"] == list(range(ROWS + 101))
    assert len(result.batches) > 3
    assert len({type(batch.columns["v"]) for batch in result.batches}) == 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (b"4.o5", "'4.o5' at line 402 of a.csv"),
        (b'"1,234"', "line 402.*decimal="),
        (b"1,2", "3 cells at line 402"),
        (b"\xe9", "not UTF-8 near .*400,\ufffd"),
        (b'"open', "quote opens at line 402"),
    ],
)
def test_late_faults(cell, message, pack, read, save):
    with pytest.raises(DataError, match=message):
        read(save(pack(late("@").encode().replace(b"@", cell))))


def test_numbers_after_many_words_do_not_become_a_factor(read, save):
    with pytest.raises(DataError, match="many more numbers"):
        read(save("i,v\n" + "1,pending\n" * 50 + "".join(f"1,{row}.5\n" for row in range(ROWS))))


def test_totals_under_a_long_table(read, save):
    with pytest.raises(DataError, match=r"line 503.*skip_footer=1"):
        read(save(late("7") + "Total,3507\n"))
    assert read("a.csv", skip_footer=1).values["v"] == [7] * 501


def test_lines_count_titles_blank_rows_and_quoted_newlines(read, save):
    last = read(save("Title\n\ni,v\n" + '1,"a\nb"\n\n' * 100 + "2,c\n")).batches[-1]
    assert last.locate(last.size - 1) == "line 304 of a.csv"


def test_partitions_are_small_and_read_from_anywhere(save, monkeypatch):
    scan = open_source(save(late("7"))).scan({"i": "number"})
    pickles = [pickle.dumps(partition) for partition in scan.partitions()]
    assert pickles == [pickle.dumps(partition) for partition in scan.partitions()]
    assert max(map(len, pickles)) < 2000
    monkeypatch.chdir("..")
    with ThreadPoolExecutor(3) as pool:
        columns = pool.map(lambda each: pickle.loads(each).read().columns["i"], pickles)
    assert [value for column in columns for value in column] == list(range(501))


def test_no_columns_still_counts_rows(read, save):
    assert sum(batch.size for batch in read(save(late("7\n\n,")), {}).batches) == 502


def test_truncated_gzip(read, save):
    with pytest.raises(DataError, match=r"Cannot read a\.csv\.gz"):
        read(save(gzip.compress(late("7").encode())[:-20], "a.csv.gz"))


def test_a_file_that_changes_between_passes(save):
    partitions = list(open_source(save(late("7"))).scan({"i": "any"}).partitions())
    Path("a.csv").write_text("i,v\n1,2\n")
    with pytest.raises(DataError, match=r"a\.csv changed"):
        partitions[0].read()


@settings(max_examples=30, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(st.tuples(st.floats(allow_nan=False), st.text('ab ,;\t"\n#é', max_size=12)), min_size=1),
    mark=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_whatever_the_csv_module_writes(rows, mark, ending, quoting, read, save):
    rows = [(number, f"<{word}>") for number, word in rows] * 12
    text = io.StringIO()
    csv.writer(text, delimiter=mark, lineterminator=ending, quoting=quoting).writerows([("x", "g"), *rows])
    values = read(save(text.getvalue()), decimal=".").values
    assert list(zip(values["x"], values["g"], strict=True)) == rows


def test_a_quoted_line_break_far_from_other_quotes_is_never_split_silently(read, save, monkeypatch):
    monkeypatch.setattr("lsqkit.data.text.delimited.QUOTE_REACH", 16)
    path = save("x,remark\n" + "1,a\n" * 300 + '2,"' + "3,b\n" * 600 + '"\n' + "1,a\n" * 300)
    with pytest.raises(DataError, match="quote opens at line 302"):
        read(path)
