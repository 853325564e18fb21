"""Each script runs from another directory, and shows what it says that it does."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import lsqkit
from lsqkit.cli.commands import app

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("error::lsqkit.LsqkitWarning")


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        variables = runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        assert {path.name for path in tmp_path.iterdir()} <= set(arguments)
        return variables

    return run


def test_calibration(run, capsys):
    shown = run("calibration.py")
    standards, samples = shown["standards"], shown["samples"]
    peer = np.polyfit(standards["concentration"], standards["signal"], 2, w=1 / standards["sd"])
    assert_allclose(shown["curve"].coef, peer[::-1])
    assert_allclose(np.polyval(peer, samples["x"].to_numpy()), samples["y"])
    assert ((samples["conf_low"] < samples["truth"]) & (samples["truth"] < samples["conf_high"])).all()
    assert shown["line"].statistics()["chi2_pvalue"][0] < 1e-6
    assert shown["curve"].statistics()["chi2_pvalue"][0] > 0.05
    assert "read off the curve" in capsys.readouterr().out


def test_assay_by_the_command_alone(tmp_path, monkeypatch, capsys):
    folder = ROOT / "examples" / "assay"
    monkeypatch.chdir(tmp_path)
    with pytest.warns(lsqkit.LsqkitWarning, match="blank"):
        for line in re.findall(
            r"^lsqkit (.*)", (folder / "run.sh").read_text("utf-8").replace("\\\n", ""), re.MULTILINE
        ):
            app([word.replace("$here", str(folder)) for word in shlex.split(line)], standalone_mode=False)
    results = pl.read_csv("results.csv", schema_overrides={"sample": pl.String})
    # The concentrations from which the samples were simulated.
    truth = pl.Series([3.2, 18, 74, 140, 210])
    assert results["sample"].to_list() == ["001", "002", "003", "004", "005"]
    assert_allclose(results["x"], truth, rtol=0.07)
    assert_allclose(results["conf_high"] / results["x"], 1.06, atol=0.01)
    for text in capsys.readouterr().out, Path("curve.html").read_text("utf-8"):
        assert "Lack of fit" in text and "Detection limits" in text


def test_spectra(run, capsys):
    errors = run("spectra.py")["errors"]
    assert "60 rows, 701 terms, 3 outputs" in capsys.readouterr().out
    assert (errors["train_rmse"] < errors["new_rmse"]).all()
    assert_allclose(errors["loo_rmse"], errors["new_rmse"], rtol=0.3)
    # The assays' own noise is 0.08, and guessing the mean would err by 0.3.
    assert errors["new_rmse"].is_between(0.07, 0.11).all()


def test_large_file(run):
    shown = run("large_file.py", "30000")
    fit = shown["fit"]
    assert fit.n == 30_000
    assert (np.abs(fit.coef - [3, 1.8, 0.4, 5, 2.5]) < 4 * fit.std_error).all()
    assert not shown["path"].exists()


def test_picture(run, tmp_path):
    run("picture.py", "fit.png")
    with Image.open(tmp_path / "fit.png") as made, Image.open(ROOT / "docs/images/fit.png") as kept:
        assert made.size == kept.size
    assert (ROOT / "docs/images/fit.png").stat().st_size < 150_000


def test_wages(run, tmp_path, capsys):
    answers = run("wages.py", "wages.html", "wages.tex")["answers"]
    # From the coefficients with which the script simulates its data.
    truth = np.array([0.08 + 0.015, 0.04 / (2 * 0.0007)])
    assert (np.abs(answers["estimate"].to_numpy() - truth) < 3 * answers["std_error"].to_numpy()).all()
    assert "educ:sex[woman]" in capsys.readouterr().out
    latex = (tmp_path / "wages.tex").read_text(encoding="utf-8")
    assert "Years of school" in latex and "exper^2" not in latex


def test_staggered(run, tmp_path):
    import statsmodels.formula.api as smf

    shown = run("staggered.py", "castle.tex", "event_study.png", "event_study.docx")
    states = shown["states"]
    peer = smf.wls("l_homicide ~ post + C(sid) + C(year)", states, weights=states["popwt"]).fit()
    assert f"{peer.params['post']:.3f}" in (tmp_path / "castle.tex").read_text(encoding="utf-8")
    assert shown["events"][0].n == 550 and len(list(tmp_path.iterdir())) == 3


def test_factorial(run, tmp_path):
    means = run("factorial.py", "factorial.html")["fit"].means("variety")
    # The means with which the script simulates its data.
    assert_allclose(means["estimate"], [5.5, 5.65, 6.15], atol=0.3)
    assert (tmp_path / "factorial.html").exists()
