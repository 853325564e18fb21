import gzip
from pathlib import Path

import polars as pl
import pyarrow.feather
import pyarrow.parquet
import pytest

import lsqkit
from lsqkit.data.paths import check_not_input
from lsqkit.data.write import write_table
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


@pytest.mark.parametrize("name", ["a.xlsx", "a.json", "a.parquet.gz", "a.tex", "a.docx", "a.html", "a.md"])
def test_other_formats_are_refused(name, tmp_path):
    with pytest.raises(OptionError, match=r"Use \.csv"):
        write_table(FRAMES, tmp_path / name)


@pytest.fixture
def fitted(save):
    return lsqkit.fit("y ~ x", save("x,y\n1,3\n2,5\n4,8\n", "d/a.csv"))


@pytest.mark.parametrize("target", ["d/a.csv", "link.json", "records.json", "page.html"])
def test_a_model_replaces_only_a_model(target, fitted, save):
    Path("link.json").symlink_to("d/a.csv")
    save('[{"x": 1}]', "records.json")
    save("<!DOCTYPE html>", "page.html")
    before = Path(target).read_bytes()
    with pytest.raises(lsqkit.DataError, match="would be overwritten by a saved model"):
        fitted.save(target)
    assert Path(target).read_bytes() == before and not list(Path().rglob(".lsqkit*"))
    fitted.save(save("", "m.json"))
    fitted.save("m.json")
    with pytest.raises(lsqkit.DataError, match="holds a saved model"):
        write_table(FRAMES, Path("m.json").rename("model"))


@pytest.mark.parametrize("name", ["r.pdf", "r.docx", "r.tex", "r.html.gz"])
def test_a_page_takes_no_other_extension(fitted, name):
    with pytest.raises(lsqkit.OptionError, match=r"use \.html"):
        fitted.report("d/a.csv", name)
    assert not Path(name).exists()


def test_a_page_replaces_only_a_page(fitted, save):
    with pytest.raises(lsqkit.DataError, match="would be overwritten by a web page"):
        fitted.report("d/a.csv", save("x,y\n1,2\n", "data"))
    assert Path("data").read_text().startswith("x,y")
    fitted.report("d/a.csv", save("<!DOCTYPE html>", "page.html"))
    assert "Intercept" in Path("page.html").read_text()


@pytest.mark.parametrize("named", ["d/a.csv", "d", "*/*.csv", "link.csv"])
def test_a_table_never_replaces_an_input(named, fitted):
    Path("link.csv").symlink_to("d/a.csv")
    for target in ("d/a.csv", "link.csv"):
        with pytest.raises(OptionError, match="is an input"):
            check_not_input(Path(target), [named])
