"""A fit that takes several passes decodes its text and its labels once."""

import gc
import tempfile
from collections import Counter

import polars as pl
import pytest
from samples import same_fit, table

import lsqkit
from lsqkit import limits
from lsqkit.data import store
from lsqkit.data.text.blocks import Block

pytestmark = pytest.mark.usefixtures("small_blocks")
FRAME = table(rows=300)
FITS = [("y ~ x + g", {"se": "hc3"}), ("y ~ x | g + h", {}), ("y ~ poly(x, 2)", {})]


@pytest.fixture
def loads(monkeypatch):
    """How often each block past the first was loaded."""
    counts, load = Counter(), Block.load

    def counting(block, *arguments):
        if not (block.first or block.last):
            counts[block.start, block.line] += 1
        return load(block, *arguments)

    monkeypatch.setattr(Block, "load", counting)
    monkeypatch.setattr(store, "_MOST_IN_MEMORY", 200)
    return counts


@pytest.mark.parametrize(("formula", "options"), FITS)
@pytest.mark.parametrize("compression", ["uncompressed", "gzip"])
def test_each_block_is_parsed_once(formula, options, compression, loads, tmp_path):
    path = tmp_path / ("a.csv.gz" if compression == "gzip" else "a.csv")
    FRAME.write_csv(path, compression=compression)
    same_fit(lsqkit.fit(formula, path, **options), lsqkit.fit(formula, FRAME, **options))
    assert len(loads) > 10 and set(loads.values()) == {1}


@pytest.mark.parametrize(("formula", "options"), FITS)
def test_what_has_no_room_is_parsed_again(formula, options, loads, save, monkeypatch):
    expected = lsqkit.fit(formula, FRAME, **options)
    monkeypatch.setattr(limits, "HELD_BYTES", 3000)
    same_fit(lsqkit.fit(formula, save(FRAME.write_csv()), **options), expected)
    assert min(loads.values()) == 1 < max(loads.values())


def test_outliers_are_not_looked_up_in_the_file(loads, save):
    """The first row starts a search for totals, in which each block has a row that stands out."""
    rare = pl.when(pl.int_range(pl.len()) % 20 == 0).then(pl.col("x") + 1000).otherwise("x")
    frame = FRAME.with_columns(x=rare)
    same_fit(lsqkit.fit("y ~ x", save(frame.write_csv()), se="hc1"), lsqkit.fit("y ~ x", frame, se="hc1"))
    assert set(loads.values()) == {1}


def test_a_temporary_folder_is_not_needed(loads, save, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "no such folder")
    same_fit(lsqkit.fit("y ~ x", save(FRAME.write_csv()), se="hc1"), lsqkit.fit("y ~ x", FRAME, se="hc1"))


@pytest.mark.parametrize(("formula", "options"), FITS)
def test_the_temporary_file_ends_with_the_call(formula, options, loads, save, monkeypatch, request):
    files, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **named: files.append(make(**named)) or files[-1])
    request.addfinalizer(gc.enable)
    gc.disable()
    fit = lsqkit.fit(formula, save(FRAME.write_csv()), **options)
    assert fit.n and [file.closed for file in files] == [True]


def test_a_plain_fit_keeps_nothing(loads, save, monkeypatch):
    monkeypatch.delattr(store.Store, "add")
    assert lsqkit.fit("y ~ x + g", save(FRAME.write_csv())).n == len(FRAME)


@pytest.mark.parametrize(
    ("formula", "is_file", "is_kept"),
    [("y ~ x + g", True, True), ("y ~ x", True, False), ("y ~ x + g", False, False)],
)
def test_typed_rows_are_kept_only_for_the_labels_of_a_file(formula, is_file, is_kept, tmp_path, monkeypatch):
    """x has more digits than a float, which must come back from the temporary file."""
    frame = FRAME.with_columns(x=2**60 + (pl.col("x") * 1e7).cast(pl.Int64))
    frame[7, "x"] = None
    frame.write_parquet(path := tmp_path / "a.parquet", row_group_size=40)
    expected, added, add = lsqkit.fit(formula, frame, se="hc3"), [], store.Store.add
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 120)
    monkeypatch.setattr(store, "_MOST_IN_MEMORY", 0)
    monkeypatch.setattr(store.Store, "add", lambda *arguments: added.append(1) or add(*arguments))
    same_fit(lsqkit.fit(formula, path if is_file else frame, se="hc3"), expected)
    assert bool(added) == is_kept


def test_a_later_pass_still_names_the_line(loads, save):
    frame = FRAME.with_columns(x=pl.when(pl.int_range(pl.len()) == 200).then(-1).otherwise(pl.col("x").abs()))
    with pytest.raises(lsqkit.DataError, match=r"line 202 of a\.csv"):
        lsqkit.fit("y ~ log(x) | g", save(frame.write_csv()))
