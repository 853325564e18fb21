"""The rows fitted are the user's rows, with the user's values, whatever holds them."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import lsqkit
from lsqkit.data import open_source, store

pytestmark = pytest.mark.usefixtures("save")

LINE = {"x": [1.0, 2.0, 3.0, 4.0], "y": [3.0, 5.0, 7.0, 9.0]}  # y = 1 + 2x


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


def saved_by(write):
    return lambda table: write(table, "a.data") or "a.data"


ARROW = {
    "memory": lambda table: table,
    "reader": lambda table: table.to_reader(),
    "parquet": saved_by(pyarrow.parquet.write_table),
    "feather": saved_by(pyarrow.feather.write_feather),
    "stream": saved_by(write_stream),
}
by_arrow = pytest.mark.parametrize("hold", ARROW.values(), ids=ARROW)


def noisy(rows=600):
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=rows))
    return pl.DataFrame({"id": np.arange(rows), "x": x, "y": 3 * x + x**2 + rng.normal(size=rows)})


def same(fit, expected):
    assert (fit.terms, fit.n) == (expected.terms, expected.n)
    assert fit.coef == pytest.approx(expected.coef, rel=1e-12)
    assert fit.std_error == pytest.approx(expected.std_error, rel=1e-10)


UNORDERED = {
    "unique": lambda frame: pl.concat([frame, frame]).unique("id"),
    "join": lambda frame: frame.drop("y").join(frame.drop("x"), on="id"),
    "group_by": lambda frame: frame.group_by("id").mean(),
    "shuffle": lambda frame: frame.sort(pl.col("id").shuffle()),
}


@pytest.mark.parametrize("query", ["unique", "join", "group_by"])
@pytest.mark.parametrize("in_memory", [1, 1 << 20])
def test_a_lazy_frame_in_no_order(query, in_memory, small_batches, monkeypatch):
    monkeypatch.setattr(store, "_MOST_IN_MEMORY", in_memory)
    frame = noisy()
    same(lsqkit.fit("y ~ x", UNORDERED[query](frame.lazy()), se="hc1"), lsqkit.fit("y ~ x", frame, se="hc1"))


def test_a_random_query_runs_once(small_batches):
    drawn = []

    def draw(frame):
        drawn.append(frame.sample(300, seed=len(drawn)))
        return drawn[-1]

    query = noisy().lazy().map_batches(draw, projection_pushdown=False, slice_pushdown=False)
    fit = lsqkit.fit("y ~ poly(x, 2)", query, se="hc3")
    (rows,) = drawn
    same(fit, lsqkit.fit("y ~ poly(x, 2)", rows, se="hc3"))


@pytest.mark.parametrize("query", ["unique", "group_by", "shuffle"])
def test_a_query_knows_whether_it_keeps_its_order(query):
    frame = UNORDERED[query](noisy(20_000).lazy())
    assert not open_source(frame).keeps_order(["x", "y"])
    assert open_source(frame.sort("id")).keeps_order(["x", "y"])


def test_a_dask_frame_is_loaded_once():
    loads, frame = [], noisy().to_pandas()

    def load(number):
        loads.append(number)
        return frame[30 * number : 30 * number + 30]

    lazy = dd.from_map(load, range(20), meta=frame[:0])
    fit = lsqkit.fit("y ~ c", lazy.assign(c=lazy.x - lazy.x.mean()), se="hc3")
    assert len(loads) <= 40  # Dask may read x for its mean apart from the rest.
    same(fit, lsqkit.fit("y ~ c", frame.assign(c=frame.x - frame.x.mean()), se="hc3"))


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", "metadata/1-a.metadata.json", ".hoodie/hoodie.properties"]
)
@pytest.mark.parametrize("data", ["t", ".", "t/d", "t/**/*.parquet", ["t/d/old.parquet", "t/d/new.parquet"]])
def test_a_table_with_a_log_is_not_a_folder_of_files(log, data, save):
    save("{}", f"t/{log}")
    for name in ("old", "new"):
        pl.DataFrame(LINE).write_parquet(f"t/d/{name}.parquet", mkdir=True)
    with pytest.raises(lsqkit.DataError, match=r"(Delta|Iceberg|Hudi) table"):
        lsqkit.fit("y ~ x", data)
    assert lsqkit.fit("y ~ x", "t/d/new.parquet").n == 4


@pytest.mark.parametrize("write", ["write_csv", "write_parquet", "write_ipc", "write_ipc_stream"])
def test_a_file_rewritten_between_passes(write):
    getattr(pl.DataFrame(LINE), write)("a.data")
    (path,) = Path().iterdir()
    before = path.stat()

    class Rewriting(ThreadPoolExecutor):
        def submit(self, *task):
            future = super().submit(*task)
            future.result()
            path.write_bytes(path.read_bytes())
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 10**9))
            return future

    with Rewriting() as executor, pytest.raises(lsqkit.DataError, match="changed while it was being read"):
        lsqkit.fit("y ~ x", path, se="hc1", executor=executor)


@pytest.mark.parametrize("again", ["d/a.csv", "d/*.csv", "d", "d/../d/a.csv", "soft.csv", "hard.csv"])
def test_a_file_named_twice_counts_once(again, save):
    save(pl.DataFrame(LINE).write_csv(), "d/a.csv")
    os.link("d/a.csv", "hard.csv")
    Path("soft.csv").symlink_to("d/a.csv")
    fit = lsqkit.fit("y ~ x", ["d/a.csv", again])
    assert fit.n == 4 and "read once" in fit.notes[0]


def test_hard_links_in_one_folder_are_copies(save):
    save(pl.DataFrame(LINE).write_csv(), "d/a.csv")
    os.link("d/a.csv", "d/b.csv")
    Path("d/latest.csv").symlink_to("b.csv")
    assert lsqkit.fit("y ~ x", "d").n == 8


@by_arrow
@pytest.mark.parametrize("name", [None, "year"])
def test_a_stored_index_is_no_predictor(hold, name):
    table = pa.Table.from_pandas(pd.DataFrame(LINE, index=pd.Index([9, 4, 7, 1], name=name)))
    assert lsqkit.fit("y ~ .", hold(table)).terms == ["Intercept", "x"]
    if name:
        assert lsqkit.fit("y ~ year", hold(table)).terms == ["Intercept", "year"]


def test_the_index_that_dask_stores_is_no_predictor():
    dd.from_pandas(pd.DataFrame(LINE), 2).to_parquet("d")
    for data in ("d", pl.scan_parquet("d"), pl.read_parquet("d")):
        assert lsqkit.fit("y ~ .", data).terms == ["Intercept", "x"]


@pytest.mark.parametrize("hold", [lambda frame: frame, lambda frame: dd.from_pandas(frame, 2)])
def test_a_name_in_the_index_is_explained(hold):
    frame = hold(pd.DataFrame(LINE, index=pd.Index([1, 2, 4, 8], name="year")))
    for formula, options in ("y ~ year", {}), ("y ~ x", {"cluster": "year"}):
        with pytest.raises(lsqkit.DataError, match=r"'year' is in the index.*reset_index"):
            lsqkit.fit(formula, frame, **options)


TICKS = [1_700_000_000_000_000_000 + 1000 * i for i in range(50)]
LONG_NUMBERS = {
    "list": list,
    "Int64": lambda t: pl.Series(t, dtype=pl.Int64),
    "UInt64": lambda t: pl.Series(t, dtype=pl.UInt64),
    "Int128": lambda t: pl.Series(t, dtype=pl.Int128),
    "Decimal": lambda t: pl.Series(t).cast(pl.Decimal(38, 6)),
    "nullable": lambda t: pd.array(t, "Int64"),
    "objects": lambda t: pd.Series([each and Decimal(each) for each in t]),
    "decimal256": lambda t: pa.array([each and Decimal(each) for each in t], pa.decimal256(50, 2)),
}


@pytest.mark.parametrize("hold", LONG_NUMBERS.values(), ids=LONG_NUMBERS)
@pytest.mark.parametrize("last", [TICKS[-1], None])
def test_whole_numbers_past_2_to_the_53(hold, last):
    fit = lsqkit.fit("y ~ t", {"t": hold([*TICKS[:-1], last]), "y": 2000 * np.arange(50)})
    assert fit.coef[1] == pytest.approx(2, rel=1e-14)


@pytest.mark.parametrize("hold", [list, pl.Series])
def test_decimals_with_more_digits_than_a_float(hold):
    seconds = hold([Decimal(tick + 1).scaleb(-9) for tick in TICKS])
    fit = lsqkit.fit("y ~ t", {"t": seconds, "y": np.arange(50)})
    assert fit.coef[1] == pytest.approx(1e6, rel=1e-5)  # float64 is 1e-3 off


def test_short_decimals_are_the_floats_that_they_spell(read):
    column = pl.Series([Decimal("0.3"), Decimal("1000000.1")]).cast(pl.Decimal(38, 18))
    assert read({"p": column}).values["p"] == [0.3, 1000000.1]


def test_numbers_that_differ_only_past_the_digits_kept():
    y = 2000 * np.arange(50)
    with pytest.raises(lsqkit.DataError, match=r"'t' has more digits.*Subtract"):
        lsqkit.fit("y ~ t", {"t": [10**25 + int(each) for each in y], "y": y})
    fit = lsqkit.fit("y ~ t", {"t": [10**25 * int(each) + 1 for each in y], "y": y})
    assert fit.coef[1] == pytest.approx(1e-25, rel=1e-14, abs=0)


@by_arrow
@pytest.mark.parametrize(
    ("column", "terms"),
    [
        (pd.Categorical([10, 1, 2] * 2), ["g[2]", "g[10]"]),
        (pd.Categorical(["hi", "lo", "mid"] * 2, ["none", "lo", "mid", "hi"]), ["g[mid]", "g[hi]"]),
        (pa.array([10, 1, 2] * 2).dictionary_encode(), ["g[2]", "g[10]"]),
        (pa.array(["c", "a", "b"] * 2).dictionary_encode(), ["g[b]", "g[c]"]),
    ],
)
def test_a_dictionary_is_a_factor(hold, column, terms):
    columns = {"g": column, "y": [8, 1, 3] * 2}
    fit = lsqkit.fit("y ~ g", hold(pa.table(pd.DataFrame(columns) if hasattr(column, "codes") else columns)))
    assert fit.terms[1:] == terms
    assert fit.coef == pytest.approx([1, 2, 7])


@by_arrow
@pytest.mark.parametrize(
    "column",
    [
        pa.array([1000, 2000, 3000, 4000], pa.timestamp("ms", "+05:30")),
        pa.array(map(Decimal, "1234"), pa.decimal256(50, 2)),
        pa.array([86_400_000 * day for day in (1, 2, 3, 4)], pa.date64()),
        pa.array(np.arange(1, 5, dtype=np.float16)),
    ],
    ids=lambda column: str(column.type),
)
def test_rare_arrow_types_used_or_not(hold, column, capfd):
    for formula in ("y ~ x", "y ~ c"):
        assert lsqkit.fit(formula, hold(pa.table({**LINE, "c": column}))).coef == pytest.approx([1, 2])
    assert not capfd.readouterr().err


@pytest.mark.parametrize("hold", ["memory", "feather"])
@pytest.mark.parametrize(
    "column",
    [pa.array([(1, 2, 3)] * 4, pa.month_day_nano_interval()), pa.array([[1]] * 4)],
    ids=["interval", "list"],
)
def test_a_type_that_cannot_be_used_is_refused_by_column(hold, column):
    data = ARROW[hold](pa.table({**LINE, "c": column}))
    assert lsqkit.fit("y ~ x", data).coef == pytest.approx([1, 2])
    with pytest.raises(lsqkit.DataError, match=r"Column 'c' (has the type List|counts months)"):
        lsqkit.fit("y ~ c", data)


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc"])
def test_types_that_only_polars_has(write):
    frame = pl.DataFrame({"t": pl.Series(TICKS, dtype=pl.Int128), "y": 2000 * np.arange(50)})
    getattr(frame, write)("a.data")
    assert lsqkit.fit("y ~ t", "a.data").coef[1] == pytest.approx(2, rel=1e-14)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ({"x": 2.0, "g": "b"}, [15]),
        ({"x": np.float64(2), "g": "b", "note": None}, [15]),
        ({"x": [1, 2], "g": "b"}, [13, 15]),
        ([{"x": 1, "g": "a"}, {"g": "b", "x": 2.5}], [3, 16]),
        (pd.DataFrame({"x": [2.0], "g": ["b"]}).iloc[0], [15]),
        (np.array([(2.0, "b")], [("x", "f8"), ("g", "U1")])[0], [15]),
    ],
)
def test_single_values_records_and_rows(rows, expected):
    fit = lsqkit.fit("y ~ x + g", {"x": [1, 2, 3, 4], "g": ["a", "b"] * 2, "y": [3, 15, 7, 19]})
    assert fit.predict(rows) == pytest.approx(expected)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is the default only on Linux")
def test_a_forked_process_answers_or_says_to_spawn(save):
    """In a process of its own, so that a deadlock is a failure rather than a hang."""
    save(pl.DataFrame(LINE).write_csv())
    script = f"""
import multiprocessing, polars, lsqkit
def slope(data):
    try:
        return round(lsqkit.fit("y ~ .", data).coef[1])
    except lsqkit.LsqkitError as error:
        return "spawn" in str(error)
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map(slope, ["a.csv", {LINE}, dict({LINE}, g=list("abab"))]))
    slope("a.csv")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.stdout == "2 2 2\nTrue 2 True\n", done.stderr


@pytest.mark.parametrize("scalar", [pd.Timestamp, lambda tick: np.datetime64(tick, "ns")])
def test_a_list_of_times_keeps_its_nanoseconds(scalar):
    fit = lsqkit.fit("y ~ t", {"t": [scalar(1700 * k) for k in range(5)], "y": [1.7 * k for k in range(5)]})
    assert fit.coef[1] == pytest.approx(1e6)


def test_a_list_of_float32_is_compared_as_such():
    table = {"p": list(np.float32([0.3, 0.3, 0.5, 0.6])), "y": [0, 0, 1, 1]}
    assert lsqkit.fit("y ~ I(p > 0.3)", table).coef == pytest.approx([0, 1])


@pytest.mark.parametrize("data", ["d", "d/*", "d/**/*.parquet", "d/_temporary"])
def test_what_spark_had_not_finished_writing_is_left_out(data):
    for path in "d/a.parquet", "d/_temporary/0/a.parquet":
        pl.DataFrame(LINE).write_parquet(path, mkdir=True)
    assert lsqkit.fit("y ~ x", data).n == 4


@pytest.mark.parametrize("hold", ["pandas", "objects", *ARROW])
@pytest.mark.parametrize(
    ("freq", "starts"),
    [
        ("Q", ["2024-01-01", "2024-04-01"]),
        ("Q-JUN", ["2024-01-01", "2024-04-01"]),
        ("W", ["2024-01-01", "2024-01-08"]),
        ("h", ["2024-01-01", "2024-01-01T01:00:00"]),
    ],
)
def test_periods_are_their_starts(hold, freq, starts, read):
    frame = pd.DataFrame({"p": pd.period_range("2024-01-01", periods=2, freq=freq).insert(2, pd.NaT)})
    data = (
        ARROW[hold](pa.table(frame))
        if hold in ARROW
        else frame.astype(object)
        if hold == "objects"
        else frame
    )
    result = read(data)
    assert result.values == {"p": [*starts, None]}
    assert (result.batches[0].columns["p"].dtype == "M8[D]") == (freq != "h")


@by_arrow
def test_intervals_are_the_levels_that_pandas_shows(hold, read):
    frame = pd.DataFrame({"age": pd.IntervalIndex.from_breaks([0, 18, 65], closed="left")})
    assert read(hold(pa.table(frame))).values == read(frame).values == {"age": ["[0, 18)", "[18, 65)"]}


def test_sparse_columns_of_every_kind(read):
    dense = pd.DataFrame(
        {"t": pd.to_datetime(["2024-01-05", None]), "d": pd.to_timedelta([None, "1s"]), "g": ["a", None]}
    )
    sparse = pd.DataFrame({name: pd.arrays.SparseArray(column.to_numpy()) for name, column in dense.items()})
    assert read(sparse).values == {"t": ["2024-01-05", None], "d": [None, "1 seconds"], "g": ["a", None]}


@pytest.mark.parametrize("term", ["t", "I(t - 1700000000000000000)"])
def test_long_numbers_keep_their_digits_in_every_batch(term, small_batches):
    ticks = [None if k % 7 == 0 else 17 * 10**17 + k for k in range(100)]
    table = pl.DataFrame({"t": ticks, "y": 2 * np.arange(100), "k": np.arange(100) % 3})
    fit = lsqkit.fit(f"y ~ {term}", table, subset="k > 0 & t != 1700000000000000001")
    assert fit.coef[1] == pytest.approx(2, rel=1e-14) and fit.n == 55
