import json
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from samples import close, table
from saved_answers import SAVED, answers

import lsqkit
from lsqkit.storage import document as storage
from lsqkit.storage.document import VERSION

DATA = table()
MODELS = {
    "bases": ("y ~ ns(x, 3) * g + poly(z, 2) + rbf(u, 3) + fourier(w, 1) + offset(log(w))", DATA, {}),
    "powers": (
        "y + y2 ~ x + x^2 + x^3 + C(c)",
        DATA.with_columns(pl.col("x") + 2000),
        {"weights": "w", "se": "hc3"},
    ),
    "refined": ("y ~ x + I(x + z / 1e11) + I(2 * x)", DATA, {"cluster": "id"}),
    "known": ("y + y2 ~ g:h", DATA, {"noise_cov": [[2, 1], [1, 3]], "aliased": "min_norm", "counts": "c"}),
    "ridge": ("y + y2 ~ x + g", DATA, {"ridge": "auto", "standardize": True}),
    "lasso": ("y ~ x + z + u", DATA, {"lasso": 5.0, "ridge": 1.0}),
    "dual": ("y ~ x * z * g", DATA.head(9), {"ridge": 1.0}),
}
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def test_a_loaded_model_is_bit_identical_in_a_new_process(tmp_path):
    fits = {name: lsqkit.fit(formula, data, **options) for name, (formula, data, options) in MODELS.items()}
    for name, fit in fits.items():
        fit.save(tmp_path / f"{name}.json")
        MODELS[name][1].write_parquet(tmp_path / f"{name}.parquet")
    script = (
        "import sys, lsqkit\n"
        "for name in sys.argv[1:]:\n"
        "    lsqkit.load(name + '.json').intervals(name + '.parquet').write_parquet(name + '.out')"
    )
    subprocess.run([sys.executable, "-c", script, *MODELS], cwd=tmp_path, check=True)
    for name, fit in fits.items():
        assert pl.read_parquet(tmp_path / f"{name}.out").equals(fit.intervals(MODELS[name][1])), name
        loaded = lsqkit.load(tmp_path / f"{name}.json")
        assert str(loaded) == str(fit) and loaded.coefficients().equals(fit.coefficients())


def test_an_array_fit_saves_and_updates(tmp_path):
    X, y = DATA["x", "z"].to_numpy(), DATA["y"].to_numpy()
    lsqkit.fit_arrays(X[:50], y[:50]).save(tmp_path / "m.json")
    close(
        lsqkit.load(tmp_path / "m.json").update(X[50:], y[50:]).coef,
        np.linalg.lstsq(np.c_[np.ones(120), X], y)[0],
    )


def test_the_file_holds_no_rows_and_no_unused_column(tmp_path):
    sizes = []
    for rows in (100, 20_000):
        data = table(rows=rows).with_columns(
            secret=pl.lit("confidential"), g=pl.col("g").cast(pl.Enum([*"abc", "hidden"]))
        )
        lsqkit.fit("y ~ ns(x, 3) + g", data, cluster="id", weights=data["w"]).save(tmp_path / "m.json")
        text = (tmp_path / "m.json").read_text()
        assert not any(word in text for word in ("secret", "confidential", "hidden", repr(data["y"][0])))
        sizes.append(len(text))
    assert sizes[1] < 1.1 * sizes[0]


def forged(text):
    document = json.loads(text)
    document["model"]["shift"].pop()
    return json.dumps(document | {"sha256": storage._checksum(document["model"])})


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "not valid JSON"),
        (lambda text: "[1, 2]", "not a model"),
        (lambda text: text.replace('"rank": 2', '"rank": 1'), "edited"),
        (lambda text: text.replace('"version": 3', '"version": 99'), "Upgrade"),
        (forged, "valid model"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(tmp_path, damage, words):
    path = tmp_path / "m.json"
    lsqkit.fit("y ~ x", DATA).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(lsqkit.ModelFileError, match=words):
        lsqkit.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "m.json"
    path.write_text("old")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(lsqkit.DataError, match="No space"):
        lsqkit.fit("y ~ x", DATA).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("v*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_models_of_every_released_format_give_their_stored_answers(path):
    """The answers came from the release that wrote the files. Neither is ever rewritten."""
    found, stored = answers(path), json.loads((SAVED / "answers" / path.parent.name / path.name).read_text())
    assert found.keys() >= stored.keys()
    for question, columns in stored.items():
        for name, values in columns.items():
            if all(isinstance(value, str | None) for value in values):
                assert found[question][name] == values
            else:
                assert [value is None for value in found[question][name]] == [
                    value is None for value in values
                ]
                close(found[question][name], values, 1e-11)


def test_the_current_format_has_a_file_of_every_kind():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "src/lsqkit/estimators").glob("*.py"))
    saved = {json.loads(path.read_text())["model"]["kind"] for path in SAVED.glob(f"v{VERSION}/*.json")}
    assert saved >= set(re.findall(r'^    kind = "(.*)"', sources, re.MULTILINE)) > {"ordinary"}
