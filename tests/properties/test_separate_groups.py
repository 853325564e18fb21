"""`fit_by` with what the stacks cannot do tells what `fit` tells of each group's rows."""

import pickle

import numpy as np
import polars as pl
import pytest
from samples import close, noted, same_fit, same_table, table

import lsqkit

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
MODELS = [
    ("y ~ x + g | id", {"weights": "w", "cluster": "id"}),
    ("y + y2 ~ x | id + firm", {"counts": "c", "subset": "u > -0.8"}),
    ("y ~ x | firm | y2 ~ z + k", {"se": "hc1"}),
    ("y ~ x + g | y2 ~ z", {"weights": "1 / x"}),
    ("y ~ 1 | id[x]", {}),
    ("y ~ x", {"cluster": ["id", "k^g"]}),
    ("y ~ lag(x)", {"time": "t", "se": "hac"}),
    ("y ~ x", {"time": "t", "correlation": "ar1"}),
    ("y ~ x + z + g", {"ridge": "auto"}),
    ("y ~ x + z + u", {"lasso": 5.0}),
    ("y ~ x + z", {"loss": "huber"}),
    ("y ~ x + z", {"constraints": "x + z = 1"}),
    ("y ~ x + z", {"prior_sd": 1.0}),
]


def panel(seed):
    rng, data = np.random.default_rng(seed), table(seed, 300)
    gaps = [pl.when(pl.Series(rng.random(300) > 0.05)).then(name) for name in ("y", "x", "g", "id")]
    return data.with_columns(*gaps, firm=rng.integers(50, size=300), t=pl.int_range(pl.len()).over("h"))


@pytest.mark.parametrize("seed, model", list(enumerate(MODELS)), ids=str)
def test_each_group_is_its_own_fit(tmp_path, monkeypatch, seed, model):
    (formula, options), data = model, panel(seed)
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", [1 << 22, 2000, 100][seed % 3])
    fits = lsqkit.fit_by(formula, data, "h", **options)
    fits.save(tmp_path / "m.json")
    for key, rows in data.group_by("h"):
        alone = lsqkit.fit(formula, rows, **options)
        assert fits[key].notes == alone.notes
        for found in fits, lsqkit.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fits)):
            same_fit(found[key], alone, 1e-9)
            same_table(found.coefficients().filter(h=key[0]).drop("h"), alone.coefficients(), 1e-8)
            same_table(found.statistics().filter(h=key[0]).drop("h"), alone.statistics(), 1e-8)
            close(found.predict(data)[data["h"] == key[0]], alone.predict(rows), 1e-9)
            close(found.residuals(data)[data["h"] == key[0]], alone.residuals(rows), 1e-8, 1e-12)
    assert "in each of 2 groups" in str(fits) and "Rows" in str(lsqkit.table(fits))


def test_a_covariance_between_rows_is_cut_to_each_group():
    data, rows = table(), np.arange(120)
    covariance = 0.5 ** abs(rows[:, None] - rows)
    own = (data["h"] == "q").to_numpy()
    alone = lsqkit.fit("y ~ x", data.filter(own), row_cov=covariance[np.ix_(own, own)])
    same_fit(lsqkit.fit_by("y ~ x", data, "h", row_cov=covariance)["q"], alone)


def test_a_group_that_cannot_be_fitted():
    data = pl.concat([table(), table(rows=1).with_columns(h=pl.lit("lone"))])
    fits = lsqkit.fit_by("y ~ x | id", data, "h")
    assert noted(fits, "1 with no fit") and noted(fits, "In 1 group, lone", "alone in a level")
    assert fits.statistics()["n"].to_list() == [0, 60, 60] and np.isnan(fits.coefficients()["estimate"][0])
    assert np.isnan(fits.predict(data)).sum() == 1
    with pytest.warns(lsqkit.LsqkitWarning, match="lone has no fit"):
        lsqkit.table(fits)
    with pytest.raises(lsqkit.DataError, match="alone in a level"):
        lsqkit.fit_by("y ~ x | u", data, "h")


def test_a_fault_in_the_data_names_its_row():
    data = table().with_columns(x=pl.when(pl.int_range(120) == 77).then(0).otherwise("x"))
    with pytest.raises(lsqkit.DataError, match=r"log\(x\) is undefined .* row 77"):
        lsqkit.fit_by("y ~ log(x) | id", data, "h")


def test_terms_measured_from_an_absent_baseline_are_null():
    data = table().filter((pl.col("h") == "p") | (pl.col("g") != "a"))
    fits = lsqkit.fit_by("y ~ x + g | k", data, "h")
    assert np.isnan(fits["q"].coef).tolist() == [False, True, True] and noted(fits, "baseline")
    close(fits["q"].coef[0], lsqkit.fit("y ~ x + g | k", data.filter(h="q")).coef[0])


def test_more_columns_than_a_stack_holds():
    data = table(rows=2000).with_columns(many=pl.int_range(2000) // 5 % 310, h=pl.int_range(2000) % 2)
    alone = lsqkit.fit("y ~ C(many)", data.filter(h=1))
    same_fit(lsqkit.fit_by("y ~ C(many)", data, "h")[1], alone, 1e-9)
