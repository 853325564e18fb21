"""DuckDB relations, pyarrow datasets, Arrow streams and iterators of tables."""

import io
import subprocess
import sys
from itertools import chain

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from polars.testing import assert_frame_equal
from samples import OnlyArrow, close, same_fit, table

import lsqkit
from lsqkit.data import store

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")

FRAME = table(rows=300).with_columns(id=np.arange(300))
FORMULA = "y ~ poly(x, 2) + g"
ONE_SHOT = {
    "reader": lambda frame: frame.to_arrow().to_reader(70),
    "generator": lambda frame: frame.iter_slices(70),
    "list": lambda frame: iter(frame.to_arrow().to_batches(70)),
    "dicts": lambda frame: (part.to_dict(as_series=False) for part in frame.iter_slices(70)),
    "chunks": lambda frame: pd.read_csv(io.StringIO(frame.write_csv()), chunksize=70),
}
STREAMS = ONE_SHOT | {
    "duckdb": lambda frame: duckdb.connect().from_arrow(frame.to_arrow()),
    "dataset": lambda frame: pyarrow.dataset.dataset(frame.to_arrow()),
    "c stream": OnlyArrow,
    "scanner": lambda frame: pyarrow.dataset.dataset(frame.to_arrow()).scanner(),
}
FIT = lsqkit.fit(FORMULA, FRAME)
USES = {
    "robust errors": lambda data: lsqkit.fit(FORMULA, data(), se="hc3").coefficients(),
    "absorbed": lambda data: lsqkit.fit("y ~ x | g + h", data(), cluster="k").coefficients(),
    "intervals": lambda data: FIT.intervals(data()),
    "diagnostics": lambda data: FIT.diagnostics(data()),
    "slopes": lambda data: FIT.slopes("x", data()),
    "update": lambda data: FIT.update(data()).coefficients(),
    "fit_by": lambda data: lsqkit.fit_by("y ~ x + h", data(), "g").coefficients(),
    "rolling": lambda data: lsqkit.rolling("y ~ x", data(), 20),
    "compare": lambda data: lsqkit.compare(["y ~ x", "y ~ z + g"], data(), test=data()),
    "truth": lambda data: lsqkit.bias_variance(["y ~ x"], data(), truth="x + u"),
    "function": lambda data: lsqkit.bias_variance(["y ~ x"], data(), truth=lambda rows: rows["u"]),
    "arrays": lambda data: pl.DataFrame(lsqkit.fit_arrays(FRAME["x", "z"], FRAME["y"]).predict(data())),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_serves_wherever_a_table_does(stream, use, monkeypatch):
    expected = USES[use](lambda: FRAME)
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 400)
    monkeypatch.setattr(store, "_MOST_IN_MEMORY", 500)
    assert_frame_equal(USES[use](lambda: STREAMS[stream](FRAME)), expected, rel_tol=1e-9, abs_tol=1e-11)


def test_a_report_names_the_rows_of_a_stream(tmp_path):
    FIT.report(FRAME, tmp_path / "table.html", label="id")
    FIT.report(FRAME.iter_slices(70), tmp_path / "stream.html", label="id")
    assert (tmp_path / "stream.html").read_text() == (tmp_path / "table.html").read_text()


def test_a_relation_runs_once_for_only_the_columns_needed():
    seen, connection = [], duckdb.connect()
    connection.create_function("spy", lambda x: seen.append(x) or x, ["DOUBLE"], "DOUBLE")
    relation = connection.from_arrow(FRAME.to_arrow()).project("y, spy(x) AS x, g, error(h) AS unused")
    same_fit(lsqkit.fit(FORMULA, relation, se="hc3"), lsqkit.fit(FORMULA, FRAME, se="hc3"))
    assert len(seen) == len(FRAME)


def test_the_types_and_names_of_duckdb():
    relation = duckdb.sql("""
        SELECT y::DECIMAL(9, 2) AS "y, ""net"" ", g::ENUM('none', 'lo', 'hi') AS "select", 1 AS a, 2 AS a
        FROM (VALUES (4, 'hi'), (1, 'lo'), (2, 'lo'), (6, 'hi'), (NULL, 'lo')) t(y, g)""")
    fit = lsqkit.fit('`y, "net"` ~ select', relation)
    assert fit.terms == ["Intercept", "select[hi]"] and fit.coef == pytest.approx([1.5, 3.5])
    assert fit.predict(relation.limit(0)).shape == (0,)


def with_column(expression):
    return duckdb.connect().from_arrow(FRAME.to_arrow()).project(f"y, id, {expression} AS v")


@pytest.mark.parametrize(
    ("expression", "number"),
    [
        ("if(id % 7 = 0, NULL, to_hours(id * 5 - 99))", "if(id % 7 = 0, NULL, (id * 5 - 99) * 3600)"),
        ("make_timestamp(id * id * 10_000_001) - make_timestamp(0)", "id * id * 10.000001"),
        ("to_days(id::INT * 1000)", "id * 1000 * 86400"),
        ("id::BIGNUM", "id"),
        ("id::HUGEINT * (1::HUGEINT << 118) + (1::HUGEINT << 126) // 3", "(id + 256 / 3) * 2 ** 118"),
    ],
)
def test_intervals_and_long_integers_of_duckdb(expression, number, monkeypatch):
    expected = lsqkit.fit("y ~ v", with_column(number).pl()).coef
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 100)
    close(lsqkit.fit("y ~ v", with_column(expression)).coef, expected)


def test_a_slice_of_intervals():
    rows = pa.table({"v": pa.array([(9, 9, 9), (0, 0, 1), None, (0, 1, 0)], pa.month_day_nano_interval())})
    line = lsqkit.fit("y ~ 0 + v", {"y": [1, 2], "v": np.array([1, 2], "m8[s]")})
    assert line.predict(rows[1:]) == pytest.approx([1e-9, np.nan, 86400], nan_ok=True, abs=0, rel=1e-12)


@pytest.mark.parametrize("sign", ["", "-"])
@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_S", "TIMESTAMP_NS"])
def test_an_infinite_date_is_refused(kind, sign, tmp_path):
    relation = with_column(f"if(id = 5, '{sign}infinity', (DATE '2024-01-01' + id::INT)::VARCHAR)::{kind}")
    relation.write_parquet(str(tmp_path / "rows.parquet"))
    for data in relation, tmp_path / "rows.parquet":
        with pytest.raises(lsqkit.DataError, match="'v' is infinite at row 5"):
            lsqkit.fit("y ~ v", data)
        assert lsqkit.fit("y ~ v", data, subset="id != 5").n == len(FRAME) - 1


def test_an_interval_does_not_spoil_the_other_columns_of_a_parquet_file(tmp_path):
    with_column("to_days(id::INT)").write_parquet(str(path := tmp_path / "rows.parquet"))
    same_fit(lsqkit.fit("y ~ id", path), lsqkit.fit("y ~ id", FRAME))
    with pytest.raises(lsqkit.DataError, match=r"'v' .* is an INTERVAL"):
        lsqkit.fit("y ~ v", path)


def test_a_closed_connection():
    with duckdb.connect() as connection:
        relation = connection.sql("SELECT 1 AS x, 2 AS y")
    with pytest.raises(lsqkit.DataError, match="closed"):
        lsqkit.fit("y ~ x", relation)


def test_frames_of_no_records_are_passed_over():
    pages = [pd.DataFrame([]), FRAME[:100], pl.DataFrame([]), FRAME[100:]]
    same_fit(lsqkit.fit(FORMULA, iter(pages)), FIT)


@pytest.mark.parametrize("stream", ONE_SHOT)
def test_a_second_use_is_explained(stream):
    data = ONE_SHOT[stream](FRAME)
    fit = lsqkit.fit(FORMULA, data)
    with pytest.raises(lsqkit.DataError, match="read only once"):
        fit.predict(data)


@pytest.mark.parametrize("stream", ONE_SHOT)
def test_no_rows_are_lost_to_a_mistyped_formula(stream):
    data = ONE_SHOT[stream](FRAME)
    with pytest.raises(lsqkit.DataError, match="no column 'xx'"):
        lsqkit.fit("y ~ xx", data)
    if stream == "reader":
        assert lsqkit.fit("y ~ x", data).n == len(FRAME)
    else:
        with pytest.raises(lsqkit.DataError, match="read only once"):
            lsqkit.fit("y ~ x", data)


def failing():
    yield from FRAME.to_arrow().to_batches(70)
    raise OSError("the line dropped")


def broken_dataset(folder):
    for name in "ab":
        FRAME.write_parquet(folder / f"{name}.parquet")
    dataset = pyarrow.dataset.dataset(folder)
    (folder / "b.parquet").write_text("the line dropped")
    return dataset


@pytest.mark.parametrize(
    "source",
    [
        lambda folder: failing(),
        lambda folder: pa.RecordBatchReader.from_batches(FRAME.to_arrow().schema, failing()),
        lambda folder: duckdb.sql(
            "SELECT if(range < 900000, range, error('the line dropped')) AS x, 1 AS y FROM range(1000000)"
        ),
        broken_dataset,
        lambda folder: broken_dataset(folder).scanner(),
    ],
)
def test_a_source_that_fails_half_way(source, tmp_path):
    with pytest.raises(
        lsqkit.DataError, match=r"Cannot compute the .*(the line dropped|b\.parquet)"
    ) as caught:
        lsqkit.fit("y ~ x", source(tmp_path))
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize(
    ("query", "ordered"),
    [
        ("FROM t WHERE x > 0", True),
        ("SELECT x, y AS sample, g AS joined FROM t LIMIT 50", True),
        ("SELECT id, avg(x) AS x FROM t GROUP BY id ORDER BY id", True),
        ("SELECT id, avg(x) AS x FROM t GROUP BY id", False),
        ("SELECT a.x, b.y FROM t a JOIN t b USING (id)", False),
        ("SELECT DISTINCT x FROM t", False),
        ("SELECT x, rank() OVER (PARTITION BY g ORDER BY y) FROM t", False),
        ("FROM t USING SAMPLE 50%", False),
        ("FROM t ORDER BY random()", False),
        ("SET preserve_insertion_order = false; FROM t", False),
    ],
)
def test_a_result_by_row_needs_an_order(query, ordered):
    connection, fit = duckdb.connect(), lsqkit.fit("y ~ x", FRAME)
    connection.from_arrow(FRAME.to_arrow()).create("t")
    relation = connection.sql(query)
    if ordered:
        close(fit.predict(relation), fit.predict(relation.pl()), 1e-14)
    else:
        with pytest.raises(lsqkit.OptionError, match="promises no order"):
            fit.predict(relation)


def test_tables_whose_types_differ():
    text = "y,x,g,day\n1,1,,\n2,2,,\n4,3,a,2024-01-01\n3,4.5,b,2024-01-03\n" + "".join(
        f"{k * k % 7},{k},{'ab'[k % 2]},2024-01-{1 + k % 5:02}\n" for k in range(9)
    )
    whole = pd.read_csv(io.StringIO(text), parse_dates=["day"])
    chunks = pd.read_csv(io.StringIO(text), chunksize=2, parse_dates=["day"])
    same_fit(lsqkit.fit("y ~ x + g + day", chunks), lsqkit.fit("y ~ x + g + day", whole))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"y": [1.0], "x": ["n/a"]}, "'x' holds numbers in table 0 of the stream but text in table 1"),
        ({"y": [1.0]}, "no column 'x' in table 1 of the stream"),
        ((1.0, 2.0), r"must give tables .* one item is \(1.0, 2.0\)"),
        ("part.csv", "Put paths or single rows in a list"),
        ({"y": 1.0, "x": 2.0}, "Put paths or single rows in a list"),
        ({"y": [1.0, 2.0], "x": "ab"}, "whole columns"),
    ],
)
def test_a_table_that_does_not_fit_the_others(last, message):
    with pytest.raises(lsqkit.DataError, match=message):
        lsqkit.fit("y ~ x", chain([FRAME], [last]))


def test_a_generator_may_fill_one_array_again_and_again():
    def refilled():
        x, y = np.empty(100), np.empty(100)
        for part in FRAME.iter_slices(100):
            x[:], y[:] = part["x"], part["y"]
            yield {"x": x, "y": y}

    same_fit(lsqkit.fit("y ~ x", refilled()), lsqkit.fit("y ~ x", FRAME))


def test_a_url_is_refused_with_advice():
    with pytest.raises(lsqkit.DataError, match=r"polars\.scan_parquet\(url\)"):
        lsqkit.fit("y ~ x", "s3://bucket/a.parquet")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_follow_the_rows_of_a_relation():
    script = """
import duckdb, lsqkit, os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
duckdb.sql("SET enable_progress_bar = false")  # A slow query would draw it among the figures.
for rows in 2_000_000, 20_000_000:
    relation = duckdb.sql(f"SELECT range % 7 AS y, range % 11 AS x, range / 3 AS z FROM range({rows})")
    assert lsqkit.fit("y ~ x + z", relation).n == rows
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    small, large = map(int, subprocess.check_output([sys.executable, "-c", script], timeout=120).split())
    assert large < 1.5 * small
