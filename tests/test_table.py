"""`lsqkit.table`: its cells, and the files that it writes."""

import csv
import html
import re
import shutil
import subprocess

import docx
import numpy as np
import polars as pl
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from samples import table

import lsqkit
from lsqkit.cli.commands import app

DATA = table()
FORMATS = ["tex", "docx", "html", "md", "csv"]
AWKWARD = ["50% & $5_{x}#", "=SUM(A1)", "[a]~^\\b", "*β ≥ <b>|</b>", '"größe" --', "@x\x1b[31m"]


def cells(shown):
    """Each row of the text, by its first cell."""
    rows = (re.split(r"\s{2,}", line) for line in str(shown).splitlines())
    return {row[0]: row[1:] for row in rows}


def read(path):
    """The cells of a saved table, as its format shows them."""
    if path.suffix == ".docx":
        return [[cell.text for cell in row.cells] for row in docx.Document(path).tables[0].rows]
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix == ".csv":
        return list(csv.reader(text.splitlines()))
    if path.suffix == ".html":
        rows = re.findall("<tr>(.*?)</tr>", text)
        return [list(map(html.unescape, re.findall("<t[hd][^>]*>([^<]*)</t[hd]>", row))) for row in rows]
    if path.suffix == ".md":
        rows = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("|")]
        return [[html.unescape(re.sub(r"\\(.)", r"\1", cell)) for cell in row] for row in rows]
    rows = [line[:-3].split(" & ") for line in text.splitlines() if line.endswith(r" \\")]
    return [[re.sub(r"[${}^]", "", cell) for cell in row] for row in rows]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_has_the_same_numbers_and_stars(tmp_path, format):
    peer = smf.ols("y ~ x + z + u", DATA.to_pandas()).fit()
    path = tmp_path / f"t.{format}"
    lsqkit.table([lsqkit.fit("y ~ x + z + u", DATA)], digits=2, stars=[0.01, 0.9, 1e-20]).save(path)
    found = read(path)
    for term, estimate in peer.params.items():
        at = [row[0] for row in found].index(term)
        stars = "*" * sum(peer.pvalues[term] < level for level in (0.9, 0.01, 1e-20))
        assert [found[at][1], found[at + 1][1]] == [f"{estimate:.2f}{stars}", f"({peer.bse[term]:.2f})"]
    assert ["Rows", "120"] in found


def awkward():
    data = DATA.with_columns(g=pl.Series(np.resize(["!", *AWKWARD], len(DATA))))
    fits = {name: lsqkit.fit("y ~ x + g", data) for name in AWKWARD[:2]}
    labels = {f"g[{name}]": name for name in AWKWARD}
    return lsqkit.table(fits, labels=labels, rows={"+1+1": ["-cmd|x", -1.5]})


@pytest.mark.parametrize("format", FORMATS[1:])
def test_users_text_stays_text(tmp_path, format):
    awkward().save(path := tmp_path / f"t.{format}")
    found = [cell for row in read(path) for cell in row]
    for name in *AWKWARD, "+1+1", "-cmd|x":
        guard = "'" if format == "csv" and name[0] in "=+-@" else ""
        assert guard + name.replace("\x1b", r"\x1b") in found
    assert "-1.500" in found


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("packages", ["", r"\usepackage{booktabs}"])
def test_latex_compiles(tmp_path, packages):
    awkward().save(tmp_path / "t.tex")
    paper = rf"\documentclass{{article}}{packages}\begin{{document}}\input{{t}}\end{{document}}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_latex_is_escaped(tmp_path):
    awkward().save(tmp_path / "t.tex")
    text = (tmp_path / "t.tex").read_text(encoding="utf-8")
    assert r"50\% \& \$5\_\{x\}\#" in text
    assert r"{}[a]\textasciitilde{}\textasciicircum{}\textbackslash{}b" in text


@pytest.mark.parametrize("format", FORMATS)
def test_a_table_replaces_only_a_table(tmp_path, format):
    path, fit = tmp_path / f"t.{format}", lsqkit.fit("y ~ x", DATA)
    lsqkit.table([fit]).save(path)
    lsqkit.table([fit, fit], stars=None).save(path)
    assert len(read(path)[0]) == 3

    if format == "docx":
        docx.Document(path).save(path)  # as after editing
    elif format == "html":
        path.write_text("<!doctype html><p>A paper")
    else:
        DATA.to_pandas().to_csv(path)
    before = path.read_bytes()
    with pytest.raises(lsqkit.DataError, match="would be overwritten by a table of fits"):
        lsqkit.table([fit]).save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_labels_and_shared_rows():
    fits = [lsqkit.fit("log(w) ~ x * g + C(c) | h", DATA), lsqkit.fit("y ~ g * x + I(x^2)", DATA)]
    labels = {"x": "Age", "g[b]": "North", "c": "Children", "w": "Wage", "h": "State", "Rows": "N"}
    found = cells(lsqkit.table(fits, labels=labels))
    assert len(found["Age × North"]) == len(found["Age × g[c]"]) == 2
    assert {"Children: 1", "I(Age^2)", "State absorbed", "N"} <= found.keys()
    assert "log(Wage)" in str(lsqkit.table(fits, labels=labels))
    assert "Both" in cells(lsqkit.table(fits, labels={"g[b]:x": "Both"}))
    assert not any(":" in name for name in list(cells(lsqkit.table(fits, drop="g:x")))[:-2])


def test_statistics_at_the_foot():
    fits = [lsqkit.fit("y ~ x | y2 ~ z", DATA), lsqkit.fit("y ~ x", DATA, cluster=["id", "c"])]
    found = cells(lsqkit.table(fits))
    first_stage = smf.ols("y2 ~ x + z", DATA.to_pandas()).fit().tvalues["z"] ** 2
    assert found["First-stage F"] == [f"{first_stage:.3f}"] and found["Clusters"] == ["12 and 4"]
    found = cells(lsqkit.table(fits, statistics=["aic", "Rows"], rows={"Controls": ["no", "yes"]}))
    assert [name for name in found if name in ("Controls", "AIC", "Rows", "R²")] == [
        "Controls",
        "AIC",
        "Rows",
    ]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"ridge": 1.0}, {"lasso": 1.0}])
@pytest.mark.parametrize("right", ["x", "x + offset(z) | g"])
def test_the_mean_of_each_output(tmp_path, small_batches, right, options):
    data = DATA.with_columns(x=pl.when(pl.col("u") > -0.5).then("x"))
    lsqkit.fit(f"y + log(w) ~ {right}", data, **options).save(tmp_path / "m.json")
    used = data.drop_nulls()
    found = cells(lsqkit.table(lsqkit.load(tmp_path / "m.json"), statistics="mean", digits=8))
    assert found["Output mean"] == [f"{used['y'].mean():.8f}", f"{used['w'].log().mean():.8f}"]


def test_the_mean_in_groups_and_of_arrays():
    fits = [lsqkit.fit_by("log(w) ~ x", DATA, "h"), lsqkit.fit_arrays(DATA["x", "z"], DATA["y"])]
    means = [*DATA.group_by("h").agg(pl.col("w").log().mean()).sort("h")["w"], DATA["y"].mean()]
    assert cells(lsqkit.table(fits, statistics="mean"))["Output mean"] == [f"{mean:.3f}" for mean in means]


@pytest.mark.parametrize("suffix, write", [("dta", pyreadstat.write_dta), ("sav", pyreadstat.write_sav)])
def test_a_files_variable_labels(tmp_path, suffix, write):
    path = tmp_path / f"d.{suffix}"
    write(DATA.to_pandas(), str(path), column_labels={"x": "Age in years", "y": "Wage", "z": "Unused"})
    lsqkit.fit("y ~ x + u", path).save(tmp_path / "m.json")
    fit = lsqkit.load(tmp_path / "m.json")
    assert {"Age in years", "u"} <= cells(lsqkit.table(fit)).keys() and "Wage" in str(lsqkit.table(fit))
    assert "Age" in cells(lsqkit.table(fit, labels={"x": "Age"}))
    assert "Unused" not in (tmp_path / "m.json").read_text()


def test_a_smooth_has_a_row_at_the_foot():
    fits = lsqkit.fit_each(["y ~ z", "y ~ z + s(x)"], DATA)
    found = cells(lsqkit.table(fits, labels={"x": "Age"}))
    assert found["s(Age), effective df"][-1] == f"{fits[1].smooths()['edf'][0]:.3f}"


def test_a_column_for_each_output_and_group():
    found = cells(lsqkit.table([lsqkit.fit("y + y2 ~ x", DATA), lsqkit.fit_by("y ~ x", DATA, ["h", "k"])]))
    assert found["Rows"][:2] == ["120", "120"] and sum(map(int, found["Rows"][2:])) == 120
    assert "(1)" in str(lsqkit.table(lsqkit.fit("y ~ x", DATA)))
    assert "p, r" in str(lsqkit.table(lsqkit.fit_by("y ~ x", DATA, ["h", "k"])))


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"digits": -1}, "digits="),
        ({"digits": 10**9}, "digits="),
        ({"stars": [5]}, "stars="),
        ({"labels": ["a"]}, "labels="),
        ({"rows": {"a": [1, 2]}}, "2 cells for 'a'"),
        ({"statistics": "r3"}, "cannot show 'r3'"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(lsqkit.OptionError, match=cause):
        lsqkit.table([lsqkit.fit("y ~ x", DATA)], **options)


def test_an_unknown_format(tmp_path):
    with pytest.raises(lsqkit.OptionError, match=r"Use \.tex"):
        lsqkit.table([lsqkit.fit("y ~ x", DATA)]).save(tmp_path / "t.pdf")


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DATA.write_csv("d.csv")
    formulas = ["y ~ x + g", "y2 ~ x + g | id"]
    command = ["table", "d.csv", *formulas, "--cluster", "id", "--drop", "Intercept", "--digits", "2"]
    command += [
        "--labels",
        "g[b]=B = b",
        "--stars",
        "0.2,0.1",
        "--statistics",
        "n,mean",
        "--rows",
        'Kind=a,"b, c"',
    ]
    fits = [lsqkit.fit(formula, DATA, cluster="id") for formula in formulas]
    looks = {"digits": 2, "stars": [0.2, 0.1], "statistics": ["n", "mean"], "rows": {"Kind": ["a", "b, c"]}}
    expected = lsqkit.table(fits, drop="Intercept", labels={"g[b]": "B = b"}, **looks)
    app(command, standalone_mode=False)
    assert capsys.readouterr().out == f"{expected}\n" and "B = b" in cells(expected)
    app([*command, "-o", "found.tex"], standalone_mode=False)
    expected.save("expected.tex")
    assert read(tmp_path / "found.tex") == read(tmp_path / "expected.tex")
    app(["table", "d.csv", "y ~ x", "--by", "h"], standalone_mode=False)
    assert capsys.readouterr().out == f"{lsqkit.table(lsqkit.fit_by('y ~ x', DATA, 'h'))}\n"


def test_groups_beside_the_whole():
    whole, groups = lsqkit.fit("y ~ x", DATA), lsqkit.fit_by("y ~ x", DATA, "h")
    expected = {"All": whole} | {f"By h: {key}": fit for key, fit in groups.items()}
    assert str(lsqkit.table({"All": whole, "By h": groups})) == str(lsqkit.table(expected))
    with pytest.raises(lsqkit.OptionError, match="in one list"):
        lsqkit.table(whole, whole)


def test_a_formula_in_the_place_of_the_data():
    with pytest.raises(lsqkit.DataError, match="a formula in the data's place"):
        lsqkit.fit_each("data.csv", "y ~ x * z")
