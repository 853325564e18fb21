import gzip

import polars as pl
import pyarrow.feather
import pyarrow.parquet
import pytest

from lsqkit.data import write_table
from lsqkit.errors import OptionError

FRAMES = [pl.DataFrame({"x": [0.1 + 0.2], "g": ["é"]}), pl.DataFrame({"x": [-1.5], "g": ["=1+1"]})]
TEXT = "x,g\n0.30000000000000004,é\n-1.5,'=1+1\n"


def test_standard_output(capsys):
    write_table(iter(FRAMES), None)
    assert capsys.readouterr().out == TEXT


def test_text_files(tmp_path):
    for name in ("a.csv", "a.tsv", "a.csv.gz"):
        write_table(iter(FRAMES), tmp_path / name)
    assert (tmp_path / "a.csv").read_bytes() == TEXT.encode()
    assert (tmp_path / "a.tsv").read_bytes() == TEXT.replace(",", "\t").encode()
    assert gzip.decompress((tmp_path / "a.csv.gz").read_bytes()) == TEXT.encode()


@pytest.mark.parametrize(("name", "reader"), [("a.parquet", pyarrow.parquet), ("a.arrow", pyarrow.feather)])
def test_columnar_files_keep_text_as_it_is(name, reader, tmp_path):
    write_table(iter(FRAMES), tmp_path / name)
    assert reader.read_table(tmp_path / name).to_pydict() == {"x": [0.1 + 0.2, -1.5], "g": ["é", "=1+1"]}


def test_names_and_categories_cannot_run_as_formulas(capsys):
    write_table([pl.DataFrame({"@a": pl.Series(["+b", "-c", "\td", "e-f"], dtype=pl.Categorical)})], None)
    assert capsys.readouterr().out == "'@a\n'+b\n'-c\n'\td\ne-f\n"


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.arrow"])
def test_an_interruption_leaves_the_old_file(name, tmp_path):
    def interrupted():
        yield FRAMES[0]
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(interrupted(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["a.xlsx", "a.json", "a.parquet.gz"])
def test_other_formats_are_refused(name, tmp_path):
    with pytest.raises(OptionError, match=r"Use \.csv"):
        write_table(FRAMES, tmp_path / name)
