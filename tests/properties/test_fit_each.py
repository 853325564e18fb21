"""Each result of `fit_each` is that of `fit`, however the work is shared."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from samples import close, same_table, table

import lsqkit
from lsqkit.model.saved import unpacked
from lsqkit.passes.executors import Passes

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
OUTPUTS = ["y", "y2", "y3", "log(w)", "y + y3"]
TERMS = [
    "x",
    "z",
    "g",
    "x:g",
    "h:x",
    "k:g",
    "x + x^2",
    "x^2",
    "poly(u, 2)",
    "ns(x, 3)",
    "lag(z)",
    "i(k, u, ref='s')",
]
TERMS += [
    "is.na(z) + ifelse(is.na(z), 0, z)",
    "cut(u, c(-0.9, 0, 1))",
    "I(h == 'r')",
    "fixed",
    "offset(u)",
    "C(id)",
    "0",
]
LATER = ["", "| id", "| firm + h", "| id[u]", "| id | d ~ v", "| d ~ v + v:h"]
OPTIONS = [
    {},
    {"cluster": "id"},
    {"cluster": "firm", "weights": "w"},
    {"cluster": ["firm", "t"], "subset": "v > -1.5"},
    {"se": "hc1", "counts": "c"},
    {"se": "hc3", "weights": "1 / x"},
    {"se": "driscoll_kraay"},
    {"se": "cr2", "cluster": "id"},
    {"se": "cr3", "cluster": "id"},
    {"ridge": 2.0},
    {"ridge": "auto"},
    {"lasso": 3.0},
    {"loss": "huber"},
]
PACKED = ("hi", "expected", "shown", "links", "own_links")


def panel(rng):
    data = table(int(rng.integers(100)), 240)
    v = rng.standard_normal(240)
    gaps = [pl.when(pl.Series(rng.random(240) > 0.05)).then(name) for name in ("y2", "z", "g")]
    rows = pl.int_range(240)
    more = {"v": v, "d": v + rng.standard_normal(240), "firm": rng.integers(70, size=240)}
    return data.with_columns(*gaps, **more, unit=rows // 12, t=rows % 12, fixed=pl.col("id") ** 2)


def shapes(content):
    """A saved file without its floating-point numbers, whose last digits may differ."""
    if isinstance(content, dict):
        return {key: None if key in PACKED else shapes(each) for key, each in content.items() if key != "lo"}
    if isinstance(content, list):
        return list(map(shapes, content))
    return "number" if isinstance(content, float) else content


def same(found, expected, data, folder):
    assert (found.terms, found.notes) == (expected.terms, expected.notes)
    close(found.coef, expected.coef, 1e-9, 1e-12)
    close(found.std_error, expected.std_error, 1e-8)
    same_table(found.coefficients(), expected.coefficients(), 1e-6)
    same_table(found.statistics(), expected.statistics(), 1e-7)
    saved = []
    for fit in found, expected:
        fit.save(folder / "m.json")
        saved.append((json.loads((folder / "m.json").read_text())["model"], lsqkit.load(folder / "m.json")))
    assert shapes(saved[0][0]) == shapes(saved[1][0])
    close(list(saved[0][0]["means"].values()), list(saved[1][0]["means"].values()), atol=1e-14)
    close(saved[0][1].predict(data), saved[1][1].predict(data), 1e-8, 1e-10)


@pytest.mark.parametrize("seed", range(26))
def test_each_is_its_own_fit(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    data, options = panel(rng), OPTIONS[seed % len(OPTIONS)] | {"unit": "unit", "time": "t"}
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", [1 << 22, 1 << 22, 1000][seed % 3])
    terms, later, expected = rng.choice(TERMS, 3, replace=False), rng.choice(LATER, 2), {}
    for count in 1, 2, 3:
        for output in rng.choice(OUTPUTS, 3, replace=False):
            formula = f"{output} ~ {' + '.join(terms[:count][:: rng.choice([1, 1, -1])])} {later[count // 3]}"
            try:
                expected[formula] = lsqkit.fit(formula, data, **options)
            except lsqkit.LsqkitError as error:
                with pytest.raises(type(error)):
                    lsqkit.fit_each([*expected, formula], data, **options)
    for found, own in zip(
        expected and lsqkit.fit_each([*expected], data, **options), expected.values(), strict=True
    ):
        same(found, own, data, tmp_path)


def test_a_fit_holds_nothing_of_the_other_formulas(tmp_path):
    data = table().with_columns(secret=pl.col("u").round(2).cast(str) + "%", hidden=pl.col("y2").round(3))
    data.write_csv(path := tmp_path / "d.csv", separator=";")
    formulas = ["y ~ x + g | id", "log(hidden + 9) ~ x + g + secret + scale(secret) | id"]
    fits = lsqkit.fit_each(formulas, path, cluster="k")
    for fit, formula in zip(fits, formulas, strict=True):
        same(fit, lsqkit.fit(formula, path, cluster="k"), path, tmp_path)
    fits[0].save(tmp_path / "first.json")
    for kept in (tmp_path / "first.json").read_bytes(), pickle.dumps(fits[0]):
        assert b"secret" not in kept and b"hidden" not in kept
    effects = json.loads((tmp_path / "first.json").read_text())["model"]["absorbed"]["factors"][0]["effects"]
    assert unpacked(effects[0]["hi"], (12, 5)).any()


def test_a_column_that_is_read_in_two_ways(tmp_path):
    table().with_columns(pl.col("c").cast(str) + pl.Series(["", ".0"] * 60)).write_csv(
        path := tmp_path / "d.csv"
    )
    formulas = ["y ~ c", "y ~ C(c)", "y ~ x | c", "c ~ x", "y ~ ."]
    for fit, formula in zip(lsqkit.fit_each(formulas, path), formulas, strict=True):
        same(fit, lsqkit.fit(formula, path), path, tmp_path)


def test_the_passes_do_not_grow_with_the_outputs(monkeypatch):
    passes, mapped = [], Passes.map
    monkeypatch.setattr(Passes, "map", lambda *each: passes.append(each[2]) or mapped(*each))
    data, counts = table(rows=2000).with_columns(firm=pl.int_range(2000) // 10), []
    for outputs in ["y", "y2"], ["y", "y2", "y3", "w", "c"]:
        lsqkit.fit_each(
            [f"{y} ~ {x} | firm + k" for y in outputs for x in ("x", "x + z")], data, cluster="firm"
        )
        counts.append(len(passes))
    assert counts[1] == 2 * counts[0] and passes.count("Summing") == 2


@pytest.mark.parametrize("held", [0, 1 << 29])
def test_a_stream_is_read_once(monkeypatch, held):
    monkeypatch.setattr("lsqkit.limits.HELD_BYTES", held)
    data, formulas = panel(np.random.default_rng(0)), ["y ~ x", "y2 ~ C(c) | id", "c ~ z"]
    for fit, formula in zip(lsqkit.fit_each(formulas, data.iter_slices(50)), formulas, strict=True):
        close(fit.coef, lsqkit.fit(formula, data).coef)


def test_many_formulas_with_little_in_common():
    X = np.random.default_rng(0).standard_normal((50, 201))
    fits = lsqkit.fit_each([f"x0 ~ x{k}" for k in range(1, 201)], {f"x{k}": X[:, k] for k in range(201)})
    close([fit.coef[1] for fit in fits], np.cov(X.T)[0, 1:] / X[:, 1:].var(axis=0, ddof=1))


def test_an_error_names_its_formula():
    with pytest.raises(lsqkit.DataError, match=r"In y ~ log\(z\): log\(z\) is undefined"):
        lsqkit.fit_each(["y ~ x", "y ~ log(z)", "y ~ u"], table())
    with pytest.raises(lsqkit.OptionError, match="at least one"):
        lsqkit.fit_each([], table())


def test_a_dict_of_formulas_gives_a_dict_of_fits():
    data, formulas = table(), {"Short": "y ~ x", "Long": "y ~ x + g"}
    fits = lsqkit.fit_each(formulas, data, se="hc1")
    expected = {name: lsqkit.fit(formula, data, se="hc1") for name, formula in formulas.items()}
    assert str(lsqkit.table(fits)) == str(lsqkit.table(expected))
    with pytest.raises(lsqkit.OptionError, match="not a dict"):
        lsqkit.compare(formulas, data)


def test_the_fits_hold_no_more_than_they_would_alone():
    rng = np.random.default_rng(0)
    data = {name: rng.standard_normal(8000) for name in ("x", "y", "z")} | {"firm": np.arange(8000) // 4}
    formulas = ["y ~ x | firm", "z ~ x | firm"]
    for formula, fit in zip(formulas, lsqkit.fit_each(formulas, data, cluster="firm"), strict=True):
        assert len(pickle.dumps(fit)) < 1.05 * len(pickle.dumps(lsqkit.fit(formula, data, cluster="firm")))
