import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
import xlsxwriter
from samples import close, table

import lsqkit
from lsqkit.cli import main

DATA = table()
FORMULA = "body_mass_g ~ flipper_length_mm + species + sex"
COMMAND = [sys.executable, "-m", "lsqkit"]


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    DATA.write_csv("data.csv")

    def run(*arguments, code=0):
        monkeypatch.setattr("sys.argv", ["lsqkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capfd.readouterr()
        assert ended.value.code == code, printed.err
        return printed

    return run


@pytest.mark.parametrize("flag", ["-o", "--effects"])
@pytest.mark.parametrize("name", ["table.tex", "table.docx", "table.html"])
def test_a_format_that_is_not_written_is_refused_before_the_fit(run, flag, name, tmp_path):
    printed = run("fit", "y ~ x | g", "data.csv", "--save", "model.json", flag, name, code=2)
    assert f"Cannot write {name}" in printed.err and [path.name for path in tmp_path.iterdir()] == [
        "data.csv"
    ]


def test_the_summary_of_the_penguins(run, penguins):
    peer = smf.ols(FORMULA, pl.read_csv(penguins).to_pandas()).fit()
    lines = run("fit", FORMULA, penguins).out.splitlines()
    (male,) = (line.split()[1:] for line in lines if line.startswith("sex[male]"))
    name = "sex[T.male]"
    close(
        male,
        [
            peer.params[name],
            peer.bse[name],
            peer.tvalues[name],
            peer.pvalues[name],
            *peer.conf_int().loc[name],
        ],
        0.02,
    )
    assert f"R² {peer.rsquared:.4f}" in "".join(lines) and "Dropped 11 rows" in "".join(lines)


def test_json_has_full_precision_and_nulls(run):
    found = json.loads(run("fit", "y ~ x + I(2 * x)", "data.csv", "--json").out)
    assert list(found) == ["coefficients", "statistics", "notes"]
    assert [row["estimate"] for row in found["coefficients"]] == [*lsqkit.fit("y ~ x", DATA).coef, None]


@pytest.mark.parametrize(
    "flags, options, words",
    [
        (
            "--weights w --counts c --se hc3 --workers 2",
            {"weights": "w", "counts": "c", "se": "hc3"},
            "precision weights from w; frequency counts",
        ),
        ("--sigma 0.5", {"sigma": 0.5}, "χ² ="),
        ("--cluster id --cluster g", {"cluster": ["id", "g"]}, "12 and 3 clusters"),
        ("--cluster id --aliased min_norm", {"cluster": "id", "aliased": "min_norm"}, "12 clusters"),
        ("--noise-cov 4,1;1,2", {"noise_cov": [[4, 1], [1, 2]]}, "known noise covariance"),
        (
            "--ridge 1,10 --penalize-intercept",
            {"ridge": [1, 10], "penalize_intercept": True},
            "Ridge penalty 10",
        ),
        ("--lasso auto --standardize", {"lasso": "auto", "standardize": True}, "cross-validation"),
    ],
)
def test_every_option_reaches_the_fit_and_the_summary(run, flags, options, words):
    arguments = ("fit", "y + y2 ~ x + g", "data.csv", *flags.split())
    assert (
        json.loads(run(*arguments, "--json").out)["coefficients"]
        == lsqkit.fit(arguments[1], DATA, **options).coefficients().to_dicts()
    )
    assert words in run(*arguments).out


def test_tables_on_request(run):
    arguments = (
        "fit",
        "y + y2 ~ x + g",
        "data.csv",
        "--anova",
        1,
        "--manova",
        "--vif",
        "--test",
        "g[b] = g[c]",
    )
    assert list(json.loads(run(*arguments, "--json").out))[3:] == ["anova", "manova", "vif", "test"]
    assert all(word in run(*arguments).out for word in ("Residuals", "pillai", "gvif", "df_den"))


def test_instruments_and_absorbed_effects(run):
    out = run(
        "fit", "y ~ 1 | g | x ~ z", "data.csv", "--instrument-tests", "--effects", "e.csv", "-o", "c.csv"
    ).out
    fit = lsqkit.fit("y ~ 1 | g | x ~ z", DATA)
    assert pl.read_csv("e.csv").equals(fit.effects()) and pl.read_csv("c.csv").equals(fit.coefficients())
    assert "wu_hausman" in out


def test_save_and_predict(run):
    run("fit", "y ~ x + g", "data.csv", "--weights", "w", "--save", "m.json")
    fit = lsqkit.fit("y ~ x + g", DATA, weights="w")
    assert (
        pl.read_csv(io.StringIO(run("predict", "m.json", "data.csv").out))["y"].to_list()
        == fit.predict(DATA).tolist()
    )
    run("predict", "m.json", "data.csv", "--intervals", "--level", 0.9, "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").equals(fit.intervals(DATA, 0.9))
    for data in ("data.csv", "d*.csv", "."):
        assert "overwritten" in run("predict", "m.json", data, "-o", "data.csv", code=2).err
    assert "same file" in run("fit", "y ~ x", "data.csv", "--save", "z", "--report", "z", code=2).err


def test_predict_and_invert_keep_the_inputs_columns(run, tmp_path):
    (tmp_path / "new.csv").write_text("id,x,y\n007,-1.50,3\n,2,\n=A1,2.5,4\n")
    run("fit", "log(y^2) ~ x", "data.csv", "--weights", "1/(1 + x^2)", "--save", "m.json")
    fit = lsqkit.load("m.json")
    kept = pl.read_csv(io.StringIO(run("predict", "m.json", "new.csv", "--keep").out), infer_schema=False)
    assert kept[:, :3].rows() == [("007", "-1.50", "3"), (None, "2", None), ("'=A1", "2.5", "4")]
    close(kept[:, 3].cast(float), fit.predict({"x": [-1.5, 2, 2.5]}))
    with pytest.warns(lsqkit.LsqkitWarning, match="x is null for 1 reading"):
        expected = fit.invert(np.log([9, np.nan, 16]), replicates=2)
    run("invert", "m.json", "new.csv", "--replicates", 2, "-o", "out.parquet")
    found = pl.read_parquet("out.parquet")
    assert found.columns == ["id", "x", "y", "x_fit", "conf_low", "conf_high"]
    close(found[[0, 2], 3:], expected[[0, 2], 1:])


def test_compare_and_bias_variance(run):
    formulas = ["y ~ x", "y ~ poly(x, 3)"]
    assert (
        json.loads(run("compare", "data.csv", *formulas, "--json").out)["models"]
        == lsqkit.compare(formulas, DATA).to_dicts()
    )
    assert "test_mse" in run("compare", "data.csv", *formulas, "--test", "data.csv").out
    rows = run("bias-variance", "data.csv", *formulas, "--truth", "x^2", "--sigma", 2).out.splitlines()[2:]
    close([float(row.split()[-3]) for row in rows], [4 * 2 / 120, 4 * 4 / 120], 1e-4)


def test_errors_name_flags_and_show_no_traceback(run):
    printed = run("fit", "y ~ x", "data.csv", "--weights", "z", code=2)
    assert printed.err.startswith("Error: --weights must be") and "line " in printed.err and not printed.out
    assert "Did you mean 'x'" in run("fit", "y ~ xx", "data.csv", code=2).err


@pytest.mark.parametrize("flags", ["--se hc1 --se hc3", "--weights w --weights=c", "--json --json"])
def test_a_repeated_flag_is_refused(run, flags):
    printed = run("fit", "y ~ x", "data.csv", *flags.split(), code=2)
    assert f"{flags.split()[0]} is given more than once" in printed.err


def test_help_and_version(run):
    assert run("--version").out == f"lsqkit {lsqkit.__version__}\n"
    for command in ([], ["fit"], ["predict"], ["invert"], ["compare"], ["bias-variance"]):
        assert "Examples:" in run(*command, "--help").out


def test_users_text_stays_text(run):
    names = {"a": "[/bold]", "b": "\x1b[31mred", "c": "<script>"}
    DATA.with_columns(pl.col("g").replace(names)).rename({"y": "=1+1"}).write_csv("odd.csv")
    out = run("fit", "`=1+1` ~ 0 + g", "odd.csv", "--save", "m.json").out
    assert "g[[/bold]]" in out and r"\x1b[31mred" in out and "\x1b" not in out
    assert run("predict", "m.json", "odd.csv").out.startswith("'=1+1")


@pytest.mark.parametrize("terms, outputs", [(200, 1), (3, 50), (3, 4)])
def test_a_large_summary_stays_readable(terms, outputs):
    rng = np.random.default_rng(0)
    X = pl.DataFrame(
        rng.standard_normal((300, terms)) * 1e-120,
        [f"a_column_with_a_rather_long_name_{k}" for k in range(terms)],
    )
    fit = lsqkit.fit_arrays(X, rng.standard_normal((300, outputs)))
    lines = str(fit).splitlines()
    assert len(lines) < 90 and max(map(len, lines)) <= 80
    assert fit.summary(full=True).count("long_name") == terms * outputs


def test_the_flags_of_inference(run, tmp_path):
    asked = "--pairwise", "C(c)", "--against", "1", "--trends", "g", "--degree", "1", "--residual-tests"
    asked += "--bootstrap", "x = 2", "--draws", "99", "--seed", "3", "--distribution", "webb"
    command = "fit", "y ~ x + g + C(c)", "data.csv", "--cluster", "id", "--se", "cr2", *asked
    found, fit = json.loads(run(*command, "--json").out), lsqkit.fit(command[1], DATA, cluster="id", se="cr2")
    for name, expected in {
        "coefficients": fit.coefficients(),
        "pairwise": fit.pairwise("c", against=1),
        "trends": fit.trends("g", 1),
        "residual_tests": fit.residual_tests(DATA),
        "bootstrap": fit.bootstrap("x = 2", DATA, draws=99, seed=3, distribution="webb"),
    }.items():
        close([row["p"] for row in found[name]], expected["p"])
    for text in run(*command, "--report", "r.html").out, (tmp_path / "r.html").read_text():
        assert all(words in text for words in ("CR2", "Dunnett", "Trends", "bootstrap", "breusch_pagan"))

    space = "--se", "conley", "--location", "x", "--location", "u", "--cutoff", "20"
    printed = run("fit", "y ~ g | y2 ~ z", "data.csv", *space, "--first-stage", "--anderson-rubin").out
    assert all(words in printed for words in ("Conley", "First stage", "Anderson-Rubin"))
    assert '--se "cr2"' in " ".join(run("fit", "y ~ x", "data.csv", "--cluster", "id").out.split())
    assert (
        "--draws has no meaning without --bootstrap"
        in run("fit", "y ~ x", "data.csv", "--draws", "9", code=2).err
    )


def test_a_real_process_reads_standard_input_and_warns_on_standard_error(tmp_path):
    def run(*arguments, text):
        return subprocess.run(
            [*COMMAND, *arguments], input=text, cwd=tmp_path, capture_output=True, text=True, check=True
        )

    run("fit", "y ~ poly(x, 1)", "-", "--se", "hc1", "--save", "m.json", text="x;y\n1;3,5\n2;5,5\n4;9,5\n")
    done = run("predict", "m.json", "-", text="x\n10\n")
    close(float(done.stdout.split()[1]), 21.5)
    assert done.stderr.startswith("Warning: Extrapolating")


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_leaves_no_partial_output(tmp_path):
    lsqkit.fit("y ~ x", DATA).save(tmp_path / "m.json")
    DATA.select("x").sample(100_000, with_replacement=True, seed=0).write_parquet(tmp_path / "part.parquet")
    arguments = ["predict", "m.json", *["part.parquet"] * 1000, "--intervals", "-o", "out.csv.gz"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(file.stat().st_size for file in tmp_path.glob(".lsqkit-*")):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.json", "part.parquet"]


def test_importing_loads_nothing_heavy():
    script = "import sys, lsqkit; print(*sys.modules)\n"
    script += "lsqkit.fit_arrays([1, 2, 4], [1, 3, 2]).coef; print(*sys.modules)"
    imported, fitted = (
        set(line.split())
        for line in subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    )
    assert "numpy" not in imported and not {"polars", "scipy", "matplotlib", "pandas"} & fitted
    assert not {"lsqkit.estimators.lasso", "lsqkit.solvers.dual", "lsqkit.covariance.serial"} & fitted


def test_the_command_loads_no_other_estimator_until_asked():
    script = "import sys, lsqkit.cli.fitting; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not {"lsqkit.solvers.dual", "lsqkit.solvers.two_stage", "lsqkit.questions.means"} & loaded


def test_bounds_constraints_and_penalty_factors(run):
    flags = ["--bounds", "z=0,", "--bounds", "u=-9,9", "--constraints", "x + z = 1"]
    run("fit", "y ~ x + z + u", "data.csv", *flags, "--save", "tied.json")
    tied = lsqkit.fit("y ~ x + z + u", DATA, bounds={"z": (0, None)}, constraints="x + z = 1")
    close(lsqkit.load("tied.json").coef, tied.coef)
    run("fit", "y ~ x + z", "data.csv", "--lasso", 1e9, "--penalty-factor", "x=0", "--save", "free.json")
    close(lsqkit.load("free.json").coef, [*lsqkit.fit("y ~ x", DATA).coef, 0])


def test_the_help_has_every_flag_in_the_manual_and_no_cut_lines(run):
    manual = (Path(__file__).parents[1] / "docs/reference/command.md").read_text()
    helps = [run(command, "--help").out for command in re.findall(r"^\| `lsqkit (\S+)", manual, re.MULTILINE)]
    overview = run("--help").out
    assert set(re.findall(r"--\w[\w-]+", manual)) <= set(
        re.findall(r"--\w[\w-]+", "".join([overview, *helps]))
    )
    assert "..." not in overview.partition("Commands:")[2]


def test_event_study(run):
    unit, year = np.divmod(np.arange(60), 6)
    cohort = np.array([2, 4, 99])[unit % 3]
    y = unit + year**2 + 3.0 * (year >= cohort) + 1e-9 * np.sin(unit * year)
    pl.DataFrame({"unit": unit, "year": year, "cohort": cohort, "y": y}).write_csv("panel.csv")
    command = "fit", "y ~ sunab(cohort, year) | unit + year", "panel.csv", "--event-study"
    found = json.loads(run(*command, "cohort", "--json").out)["event_study"]
    assert {row["cohort"]: row["estimate"] for row in found} == pytest.approx({2: 3, 4: 3})
    assert "Average effects" in run(*command, "all", "--report", "r.html").out


def test_update_equals_a_fit_of_all_the_rows(run):
    DATA[:50].write_csv("old.csv")
    DATA[50:80].write_csv("new.csv")
    DATA[80:].write_csv("newer.csv", separator=";")
    run("fit", "y ~ x + g", "old.csv", "--weights", "w", "--save", "m.json")
    assert "on 80 rows" in run("update", "m.json", "new.csv", "--save", "next.json").out
    printed = json.loads(run("update", "next.json", "newer.csv", "--save", "next.json", "--json").out)
    peer = smf.wls("y ~ g + x", DATA.to_pandas(), weights=DATA["w"].to_numpy()).fit()
    close(
        [printed["statistics"][0]["r2"], lsqkit.load("next.json").coef[1]], [peer.rsquared, peer.params["x"]]
    )
    assert lsqkit.load("m.json").n == 50


@pytest.mark.parametrize(
    ("flags", "arguments", "message"),
    [
        ([], ["data.csv"], "--save"),
        ([], ["bad.csv", "--save", "m.json"], "'oops'"),
        ([], ["data.csv", "--save", "data.csv"], "is an input"),
        ([], ["data.csv", "--save", "bad.csv"], "holds data"),
        (["--se", "hc1"], ["data.csv", "--save", "m.json"], "old rows"),
        (["--by", "g"], ["data.csv", "--save", "m.json"], "--by"),
    ],
)
def test_an_update_that_fails_changes_no_file(run, tmp_path, flags, arguments, message):
    run("fit", "y ~ x", "data.csv", "--save", "m.json", *flags)
    (tmp_path / "bad.csv").write_text("x,y\n1,2\n2,oops\n3,5\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run("update", "m.json", *arguments, code=2).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_level_sets_every_limit(run, tmp_path):
    fit = ["fit", "y ~ g", "data.csv", "--level", "0.9"]
    peer = smf.ols("y ~ g", DATA.to_pandas()).fit()
    low, high = peer.conf_int(0.1).to_numpy().T
    printed = json.loads(run(*fit, "--json", "--means", "g").out)
    close([row["conf_low"] for row in printed["coefficients"]], low)
    close(printed["means"][0]["conf_high"], high[0])
    run(*fit, "-o", "out.csv")
    close(pl.read_csv("out.csv")["conf_high"], high)

    lines = run(*fit, "--means", "g", "--report", "r.html").out.splitlines()
    assert lines[3].split()[-2:] == ["5%", "95%"]
    close(lines[5].split()[-2:], [low[0], high[0]], 1e-4)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.count(">5%<") == 2 and ">2.5%<" not in page

    grouped = json.loads(run(*fit, "--by", "h", "--json").out)["coefficients"][0]
    own = smf.ols("y ~ g", DATA.filter(h=grouped["h"]).to_pandas()).fit()
    close(grouped["conf_low"], own.conf_int(0.1).iloc[0, 0])


@pytest.mark.parametrize("level", ["0", "95", "nan", "high"])
def test_a_level_is_checked_before_anything_is_written(run, tmp_path, level):
    assert "--level" in run("fit", "y ~ x", "data.csv", "--save", "m.json", "--level", level, code=2).err
    assert not (tmp_path / "m.json").exists()


@pytest.mark.parametrize("sheet, slope", [("2024", 2024), ("1", 1), ("3", 2024)])
def test_a_sheet_named_by_a_number_is_found_by_its_name_first(run, sheet, slope):
    with xlsxwriter.Workbook("years.xlsx") as book:
        for name in 2, 1, 2024:
            page = book.add_worksheet(str(name))
            page.write_column(0, 0, ["x", 1, 2, 4, 5])
            page.write_column(0, 1, ["y", *(name * x for x in (1, 2, 4, 5))])
    printed = run("fit", "y ~ x", "years.xlsx", "--sheet", sheet, "--json")
    close(json.loads(printed.out)["coefficients"][1]["estimate"], slope)


@pytest.mark.parametrize("name", ["absent.npy", "absent.csv"])
def test_a_matrix_that_cannot_be_read_is_named(run, name):
    assert f"Cannot read {name}" in run("fit", "y ~ x", "data.csv", "--row-cov", name, code=2).err
