import datetime as dt
import pickle
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lsqkit import batch
from lsqkit.data import open_source
from lsqkit.errors import DataError

VALUES = {"x": [1.5, None, 3.0] * 20, "n": list(range(60)), "g": ["b", "a", None] * 20}
TABLES = {
    "dict": dict,
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "pandas": pd.DataFrame,
    "objects": lambda values: pd.DataFrame(values, dtype=object),
    "nullable": lambda values: pd.DataFrame(values).convert_dtypes(),
    "arrow-backed": lambda values: pd.DataFrame(values).convert_dtypes(dtype_backend="pyarrow"),
    "arrow": pa.table,
    "dask": lambda values: dd.from_pandas(pd.DataFrame(values), npartitions=3),
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table(kind, read, monkeypatch):
    monkeypatch.setattr(batch, "BATCH_CELLS", 1)
    result = read(TABLES[kind](VALUES))
    assert result.values == VALUES and len(result.batches) >= 3
    assert result.batches[0].columns["n"].dtype == np.int64
    third = "row 2 of partition 1" if kind == "dask" else f"row {result.batches[0].size + 2}"
    assert result.batches[1].locate(2) == third
    assert sum(each.size for each in read(TABLES[kind](VALUES), {}).batches) == 60


@pytest.mark.parametrize("kind", TABLES)
def test_a_typo_among_numbers(kind, read):
    table = TABLES[kind]({"v": ["1.5", "4.o5", "2"] * 3})
    with pytest.raises(DataError, match=r"'4\.o5' at row 1.*C\(v\)"):
        read(table)
    assert read(table, {"v": "label"}).values["v"][:2] == ["1.5", "4.o5"]


@pytest.mark.parametrize(
    ("values", "role", "expected"),
    [
        (["1", "2"], "any", ["1", "2"]),
        ([1.5, "2.5"], "any", [1.5, 2.5]),
        ([1, 2.0, "3+"], "label", ["1", "2", "3+"]),
        ([True, None, False], "any", ["True", None, "False"]),
        ([True, None, False], "number", [1, None, 0]),
        (np.array([True, False]), "any", ["True", "False"]),
        (pd.array([True, None]), "any", ["True", None]),
        (np.array(["a", "b"]), "any", ["a", "b"]),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "any", [1, None]),
        (["a", np.nan, pd.NA], "any", ["a", None, None]),
        ([Decimal("0.1"), None], "any", [0.1, None]),
        (pl.Series([Decimal("0.1"), None]), "any", [0.1, None]),
        (pl.Series([Decimal(2**60 + 1)]), "label", [str(2**60 + 1)]),
        ([2**60 + 1, None], "label", [str(2**60 + 1), None]),
        (pd.array([2**60 + 1, None]), "label", [str(2**60 + 1), None]),
        ([4.0, -0.0, 0.5, np.nan], "label", ["4", "0", "0.5", None]),
        ([np.inf, 1], "number", [np.inf, 1]),
        (pl.Series([None], dtype=pl.String), "number", [None]),
        (pd.Series([None, None]), "number", [None, None]),
        (range(2), "any", [0, 1]),
        ([dt.date(2024, 1, 5), None], "any", ["2024-01-05", None]),
        (pd.Series([dt.date(2024, 1, 5), None]), "any", ["2024-01-05", None]),
        (pd.to_datetime(["2024-01-01", None]), "label", ["2024-01-01", None]),
        (pd.Series(pd.to_datetime(["2024-01-05 10:00+02:00"])), "any", ["2024-01-05T08:00:00"]),
        (
            pl.Series([dt.datetime(2024, 1, 5, 10)]).dt.replace_time_zone("CET"),
            "any",
            ["2024-01-05T09:00:00"],
        ),
        ([dt.time(0, 1)], "number", ["60 seconds"]),
        ([dt.timedelta(minutes=1)], "number", ["60 seconds"]),
    ],
)
def test_column_types(values, role, expected, read):
    assert read({"v": values}, {"v": role}).values["v"] == expected


@pytest.mark.parametrize(
    "values",
    [
        pl.Series(["hi", None], dtype=pl.Enum(["lo", "mid", "hi"])),
        pd.Series(pd.Categorical(["hi", None], ["lo", "mid", "hi"])),
        pa.DictionaryArray.from_arrays([2, None], ["lo", "mid", "hi"], ordered=True),
    ],
)
def test_a_type_gives_the_order_of_levels(values, read):
    labels = read({"g": values}).batches[0].columns["g"]
    assert (labels.codes.tolist(), labels.levels, labels.order) == ([2, -1], ("lo", "mid", "hi"), "given")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"v": [1, 2], "w": [1]}, "2 values in 'v'; 1 value in 'w'"),
        ({"v": pd.Series([1, 2]), "w": pd.Series([1, 2], index=[1, 0])}, "different indexes"),
        ({"v": {3}}, "must be a list"),
        ({"v": np.ones((2, 2))}, "one value per row"),
        ({"v": np.array([1j])}, "complex"),
        (pl.DataFrame({"v": [[1]]}), "List"),
        ({"v": [None, "a"]}, "'v' must hold numbers.*'a' at row 1"),
        (pd.DataFrame([[1, 2]], columns=["v", "v"]), "2 columns"),
        (pl.LazyFrame({"v": ["a"]}).cast(pl.Int64), "lazy frame"),
    ],
)
def test_refusals(table, message, read):
    with pytest.raises(DataError, match=message):
        read(table, {"v": "number"})


@pytest.mark.parametrize("make", [dict, pl.DataFrame, lambda values: pd.DataFrame(values, copy=False)])
def test_slices_share_memory_but_pickle_alone(make, monkeypatch):
    monkeypatch.setattr(batch, "BATCH_CELLS", 100)
    x = np.arange(20_000, dtype=np.float32)
    scan = open_source(make({"x": x, "id": [f"p{row}" for row in range(len(x))]})).scan(
        {"x": "any", "id": "any"}
    )
    first = next(scan.partitions())
    assert first.read().columns["x"].dtype == np.float32
    assert np.shares_memory(first.read().columns["x"], x)
    assert len(pickle.dumps(first)) < 3000


def test_a_pandas_frame_keeps_its_index():
    source = open_source(pd.DataFrame({0: [1, 2]}, index=["a", "b"]))
    assert (source.names, list(source.index)) == (("0",), ["a", "b"])


@pytest.mark.parametrize("dtype", [float, object])
def test_a_dask_partition_that_fails_is_named(dtype, read):
    def load(number):
        if number:
            raise OSError("bad page")
        return pd.DataFrame({"x": [None]}, dtype=dtype)

    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(load, [0, 1], meta=load(0))
        with pytest.raises(DataError, match=r"partition 1 .*bad page"):
            read(frame)
