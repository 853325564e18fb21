"""The wild cluster bootstrap, against refitting under every pattern of signs."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from samples import close, on_dummies, same_table, table

import lsqkit

DATA = table(5).with_columns(few=pl.col("id") % 8)
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def by_refitting(X, y, clusters, weights, value, signs=(-1, 1)):
    """p for weights @ coef = value."""
    members = (clusters == np.unique(clusters)[:, None]).astype(float)
    inverse = np.linalg.pinv(X, 1e-11)
    row = weights @ inverse[: len(weights)]

    def t(outputs):
        return (outputs @ row - value) / np.linalg.norm(
            (outputs - outputs @ (X @ inverse)) * row @ members.T, axis=-1
        )

    restricted = X @ inverse @ y - row * (row @ y - value) / (row @ row)
    patterns = np.array(list(product(signs, repeat=len(members)))) @ members
    return np.mean(np.abs(t(restricted + patterns * (y - restricted))) >= abs(t(y)) * (1 - 1e-10))


@pytest.mark.parametrize("absorbed", ["", "id", "k", "id + k[u] + h"])
def test_every_pattern(absorbed):
    formula = "y + y2 ~ x + z + g" + (f" | {absorbed}" if absorbed else "")
    fit = lsqkit.fit(formula, DATA, cluster="few", weights="w", counts="c")
    found = fit.bootstrap(["z = 0.8", "x + 1 = g[b]"], DATA, level=0.9)
    assert found.columns == ["output", "hypothesis", "estimate", "t", "p", "conf_low", "conf_high", "draws"]
    assert set(found["draws"]) == {256}
    close(found["t"], fit.estimate("z - 0.8", "x + 1 - g[b]")["t"])
    X, rows = on_dummies(DATA, absorbed, weighted=True)
    for row, (weights, value) in zip(
        found.iter_rows(named=True), [([0, 1], 0.8), ([1, 0, -1], -1)] * 2, strict=True
    ):
        given = (
            X,
            rows[row["output"]].to_numpy() * np.sqrt(rows["w"].to_numpy()),
            rows["few"].to_numpy(),
            np.array(weights),
        )
        assert row["p"] == by_refitting(*given, value)
        for limit, outward in (row["conf_low"], -1e-7), (row["conf_high"], 1e-7):
            assert by_refitting(*given, limit + outward) <= 0.1 < by_refitting(*given, limit - outward)


def test_webb_s_signs_and_limits_that_few_patterns_cannot_give():
    data = DATA.with_columns(pl.col("few") % 5)
    fit = lsqkit.fit("y ~ x + z + g", data, cluster="few")
    given = on_dummies(data, "")[0], data["y"].to_numpy(), data["few"].to_numpy(), np.ones(1), 1.9
    exact = by_refitting(*given, np.outer([1, -1], np.sqrt([0.5, 1, 1.5])).ravel())
    assert fit.bootstrap("x = 1.9", data, distribution="webb")["p", "draws"].row(0) == (exact, 6**5)
    assert abs(fit.bootstrap("x = 1.9", data, distribution="webb", draws=7000)["p"][0] - exact) < 0.025
    assert fit.bootstrap("x = -1e6", data)["p", "conf_low", "conf_high"].row(0) == (2 / 32, -np.inf, np.inf)


def test_without_clusters_each_copy_of_a_row_is_its_own():
    data = DATA.head(9).with_columns(c=pl.Series([1, 2, 1, 1, 0, 3, 1, 1, 2]))
    X, rows = on_dummies(data, "", weighted=True)
    found = lsqkit.fit("y ~ x + z + g", data, weights="w", counts="c").bootstrap("x = 1.5", data)
    y = rows["y"].to_numpy() * np.sqrt(rows["w"].to_numpy())
    assert found["p"][0] == by_refitting(X, y, np.arange(12), np.ones(1), 1.5)
    close(found["t"], lsqkit.fit("y ~ x + z + g", rows, weights="w", se="hc1").estimate("x - 1.5")["t"])


def test_random_draws_come_near_every_pattern():
    data = DATA.with_columns(many=pl.int_range(120) % 15)
    fit = lsqkit.fit("y ~ x + z", data, cluster="many")
    exact = fit.bootstrap("z = -0.8", data, draws=2**15)["p"][0]
    drawn = [fit.bootstrap("z = -0.8", data, seed=seed)["p"][0] for seed in range(6)]
    assert len(set(drawn)) > 3 and abs(np.mean(drawn) - exact) < 4 * np.sqrt(exact / 60_000)


@pytest.mark.parametrize("cluster", ["many", None])
@pytest.mark.parametrize("terms", ["h", "h | k", "h | many + k", "h + C(many)"])
def test_no_order_batch_or_name_changes_the_draws(terms, cluster, request):
    """Whole numbers in a balanced design give many clusters the same part in the estimate."""
    row = pl.int_range(120)
    data = DATA.with_columns(y=pl.col("y2").gt(0).cast(float), many=row // 4, h=row % 2, k=row // 2 % 3)

    def drawn(rows):
        return lsqkit.fit(f"y ~ {terms}", rows, cluster=cluster).bootstrap("h = 0", rows, draws=499)

    first = drawn(data)
    request.getfixturevalue("small_batches")
    renamed = (
        data.with_columns(many=pl.format("c{}", pl.col("many") * 7 % 31))
        if cluster and "C(" not in terms
        else data
    )
    same_table(drawn(renamed.sample(fraction=1, shuffle=True, seed=1)), first, 1e-8)


def test_arrays_saved_models_and_other_errors(tmp_path):
    expected = lsqkit.fit("y ~ x + z", DATA, cluster="id").bootstrap("z = -1", DATA)
    X, y, clusters = DATA["x", "z"], DATA["y"], DATA["id"].to_numpy()
    fit = lsqkit.fit_arrays(X, y, cluster=clusters)
    same_table(fit.bootstrap("z = -1", X, y, cluster=clusters), expected)
    with pytest.raises(lsqkit.OptionError, match="cluster="):
        fit.bootstrap("z = -1", X, y)
    lsqkit.fit("y ~ x + z", DATA, cluster="id", se="cr2").save(tmp_path / "fit.json")
    same_table(lsqkit.load(tmp_path / "fit.json").bootstrap("z = -1", DATA), expected)


def test_what_one_cluster_decides_or_nothing_does_is_null():
    data = DATA.with_columns(d=pl.col("id").eq(3).cast(float), twice=2 * pl.col("x"))
    with pytest.warns(lsqkit.LsqkitWarning):
        found = lsqkit.fit("y ~ x + d + twice", data, cluster="id").bootstrap(["d", "twice", "x"], data)
    assert found["p"].is_null().to_list() == [True, True, False]


def test_refusals():
    fit = lsqkit.fit("y ~ x + g", DATA, cluster="id")
    others = [DATA.head(119), DATA.with_columns(pl.col("x").reverse()), DATA.with_columns(g=pl.lit("d"))]
    for data in *others, DATA.with_columns(id="few"), DATA.with_columns(pl.col("id").reverse()):
        with pytest.raises(lsqkit.DataError, match="rows that were fitted"):
            fit.bootstrap("x = 0", data)
    for options in (
        {"draws": 0},
        {"draws": 10**9},
        {"seed": -1},
        {"level": 95},
        {"distribution": "normal"},
        {"weights": "w"},
    ):
        with pytest.raises(lsqkit.LsqkitError, match=f"{next(iter(options))}="):
            fit.bootstrap("x = 0", DATA, **options)
    with pytest.raises(lsqkit.FormulaError, match="one equation"):
        fit.bootstrap("g[b] = g[c] = 0", DATA)
    for formula, options in [
        ("y ~ x | z ~ u", {}),
        ("y ~ x", {"cluster": ["id", "g"]}),
        ("y ~ x", {"se": "hac"}),
        ("y ~ x", {"ridge": 1.0}),
        ("y ~ x", {"loss": "huber"}),
        ("y ~ x", {"bounds": (0, 1)}),
    ]:
        with pytest.raises(lsqkit.OptionError, match="bootstrap"):
            lsqkit.fit(formula, DATA, **options).bootstrap("x = 0", DATA)


def test_p_claims_no_more_than_the_draws_can_show():
    data = DATA.with_columns(y=pl.col("y") + 100 * pl.col("x"))
    fit = lsqkit.fit("y ~ x", data, cluster="id")
    assert fit.bootstrap("x = 0", data, draws=99)["p"][0] == 1 / 99
    assert fit.bootstrap("x = 0", data, draws=9)["conf_low", "conf_high"].row(0) == (-np.inf, np.inf)
