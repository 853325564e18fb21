"""Keys get the same codes whatever their type and batch, and clusters are summed by them."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import polars as pl
import pytest

import lsqkit
from lsqkit.batch import Labels
from lsqkit.batch.keys import KeyIndex, spelt
from lsqkit.data.labels import encode


def first_appearances(values):
    codes = {}
    return [codes.setdefault(value, len(codes)) for value in values]


@pytest.mark.parametrize("step", [1, -3, 1 << 20, 1 << 32, 10**15])
@pytest.mark.parametrize("dtype", [np.int64, "S21"])
def test_keys_are_numbered_as_they_first_appear(step, dtype):
    keys = (np.random.default_rng(0).integers(0, 5000, 20_000) * step + 7).astype(dtype)
    index = KeyIndex()
    codes = np.concatenate([index.add(part) for part in np.array_split(keys, 7)])
    assert codes.tolist() == first_appearances(keys.tolist())
    assert (index.keys[codes] == keys).all()
    assert pickle.loads(pickle.dumps(index)).find(
        np.append(keys, np.array([8 * 10**18], dtype))
    ).tolist() == [
        *codes,
        -1,
    ]


def test_a_key_is_the_same_in_every_type():
    index = KeyIndex(np.array([17, 2**63 - 1, 2**63 - 2]))
    columns = {
        (0,): Labels.of(np.array([17], np.uint8)),
        (0, 3): Labels.of(np.array([17.0, 0.5])),
        (2, 4): Labels.of(np.array([2**63 - 2, 2**63], np.uint64)),
        (5, 3, 1): encode(pl.Series(["017", "0.5", str(2**63 - 1)])),
        (6,): Labels.of(np.array(["2024-01-05"], "M8[ns]")),
        (7, 6): encode(pl.Series(["Zürich", "2024-01-05"])),
    }
    for expected, labels in columns.items():
        assert tuple(index.add(labels.keys)[labels.codes]) == expected
    assert index.find(np.array([17, 18])).tolist() == [0, -1]


def test_many_names_keep_their_spelling():
    names = pl.Series([None if k % 7 == 0 else f"é{k % 1500}" * (k % 3) for k in range(9000)])
    labels = encode(names)
    assert isinstance(labels.values, np.ndarray)
    assert [None if code < 0 else labels.levels[code] for code in labels.codes] == names.to_list()
    assert len(pickle.loads(pickle.dumps(labels[:5])).values) <= 5


def test_columns_combine_into_one_key():
    numbers = Labels.combined([np.array([1, 1, 11, 1]), np.array([11, 2, 1, 11])])
    text = Labels.combined([encode(pl.Series(["11", "a"])), np.array([1.0, 2.0])])
    index = KeyIndex()
    assert index.add(numbers.keys)[numbers.codes].tolist() == [0, 1, 2, 0]
    assert index.add(text.keys)[text.codes].tolist() == [2, 3]
    assert spelt(index.keys) == ["1:11", "1:2", "11:1", "a:2"]


def test_clusters_are_joined_across_files_and_formats(tmp_path):
    rng = np.random.default_rng(1)
    firm = np.concatenate([rng.permutation(300) for _ in range(3)])
    x, y = rng.normal(size=(2, 900))
    table = pl.DataFrame({"firm": firm + 2**62, "x": x, "y": y})
    paths = [tmp_path / name for name in ("a.csv", "b.csv", "c.parquet")]
    table[:300].write_csv(paths[0])
    table[300:600].write_csv(paths[1])
    table[600:].write_parquet(paths[2])

    X = np.column_stack([np.ones(900), x])
    bread, scores = np.linalg.inv(X.T @ X), np.zeros((300, 2))
    np.add.at(scores, firm, X * (y - X @ bread @ X.T @ y)[:, None])
    variances = np.diag(bread @ scores.T @ scores @ bread) * 300 / 299 * 899 / 898
    assert lsqkit.fit("y ~ x", paths, cluster="firm").std_error == pytest.approx(variances**0.5, rel=1e-12)


def test_a_dummy_for_each_cluster_takes_no_memory_for_each_row():
    rng = np.random.default_rng(2)
    data = {"id": rng.integers(0, 300, 60_000), "x": rng.normal(size=60_000), "y": rng.normal(size=60_000)}
    lsqkit.fit("y ~ x + C(id)", {name: column[:900] for name, column in data.items()}, cluster="id")
    tracemalloc.start()
    lsqkit.fit("y ~ x + C(id)", data, cluster="id")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60_000 * 300 * 8 / 5


def test_integer_clusters_do_not_load_polars():
    program = (
        "import sys, numpy as np, lsqkit; x = np.arange(9); "
        "lsqkit.fit_arrays(x, x**2, cluster=x % 3).std_error; sys.exit('polars' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(("dtype", "least", "step"), [("i2", -(2**15), 1), ("i4", 7, 3), ("i8", -(2**63), 2)])
def test_shuffled_identifiers_keep_their_values(dtype, least, step):
    keys = (least + step * np.random.default_rng(0).integers(5000, size=100_000)).astype(dtype)
    labels = Labels.of(keys)
    assert len(labels.values) == len(np.unique(keys)) and (labels.values[labels.codes] == keys).all()
