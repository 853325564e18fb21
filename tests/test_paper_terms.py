"""i(), several lags, combined clusters, and a fit's rows and effects, against columns made by hand."""

import numpy as np
import polars as pl
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from samples import close, noted, same_fit, same_table, table

import lsqkit

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")
DATA = table().with_columns(t=pl.int_range(120) % 10, firm=pl.int_range(120) // 10, on=pl.col("u") > 0)
NEW = table(seed=1).with_columns(DATA["t", "firm", "on"])
GAPS = DATA.with_columns(
    pl.when(pl.int_range(120) % 7 != k).then(name) for k, name in enumerate(["x", "g", "y", "id"])
)


def agree(fit, expected, new=NEW):
    close(fit.coef, expected.coef)
    close(fit.std_error, expected.std_error)
    close(fit.predict(new), expected.predict(new))


@pytest.mark.parametrize("rest", ["", "+ z | k", "+ 0"])
@pytest.mark.parametrize(
    "term, by_hand",
    [
        ("i(c, ref=2)", ["c == 0", "c == 1", "c == 3"]),
        ("i(c, ref=c(0, 2))", ["c == 1", "c == 3"]),
        ("i(c, ref=1:3)", ["c == 0"]),
        ("i(g, x)", [f"(g == '{level}') * x" for level in "abc"]),
        ("i(g, log(x), ref='b')", [f"(g == '{level}') * log(x)" for level in "ac"]),
        ("i(g, on, 'a')", [f"(g == '{level}') * (u2 > 0)" for level in "bc"]),
        ("i(g, z > 0, ref='a')", [f"(g == '{level}') * (z > 0)" for level in "bc"]),
    ],
)
def test_i_has_a_term_for_each_level_but_those_named(term, by_hand, rest):
    data, new = (each.with_columns(u2=DATA["u"]) for each in (DATA, NEW))
    fit = lsqkit.fit(f"y ~ {term} {rest}", data)
    expected = lsqkit.fit(f"y ~ {' + '.join(f'I(1 * ({each}))' for each in by_hand)} {rest}", data)
    close(np.sort(fit.coef), np.sort(expected.coef))
    close(fit.predict(new), expected.predict(new))


def test_i_beside_other_terms():
    assert lsqkit.fit("y ~ i(g)", DATA).terms == ["Intercept", "i(g)[b]", "i(g)[c]"]
    assert lsqkit.fit("y ~ 0 + i(g, ref='a') + h", DATA).terms == ["i(g)[b]", "i(g)[c]", "h[p]", "h[q]"]
    fit = lsqkit.fit("y ~ x + i(g, x)", DATA)
    assert fit.terms[2:] == [f"i(g)[{level}]:x" for level in "abc"] and np.isnan(fit.coef[-1])


def test_slopes_and_means_of_i():
    fit, same = (lsqkit.fit(f"y ~ {terms}", DATA) for terms in ("i(g, ref='b') + i(g, x)", "g + g:x"))
    same_table(fit.slopes("x", DATA), same.slopes("x", DATA))
    same_table(fit.means("g"), same.means("g"))
    close(fit.slopes("g", DATA)["estimate"][0], -same.slopes("g", DATA)["estimate"][0])


def test_i_of_labelled_columns(tmp_path):
    path, data = str(tmp_path / "d.dta"), DATA.with_columns(pl.col("on").cast(int))
    labels = {"c": dict(enumerate(["none", "one", "two", "more"])), "on": {0: "off", 1: "on"}}
    pyreadstat.write_dta(data.to_pandas(), path, variable_value_labels=labels)
    fit = lsqkit.fit("y ~ i(c, on, ref=c(0, 'two')) | k", path)
    assert fit.terms == ["i(c)[one]:on", "i(c)[more]:on"]
    agree(fit, lsqkit.fit("y ~ i(c, on, ref=c(0, 2)) | k", data), data)


def test_several_lags():
    panel = {"unit": "firm", "time": "t"}
    fit = lsqkit.fit("y ~ lag(log(x), -1:2) * h", DATA, **panel)
    terms = "lead(log(x), 1) + lag(log(x), 0) + lag(log(x), 1) + lag(log(x), 2)"
    same_fit(fit, lsqkit.fit(f"y ~ ({terms}) * h", DATA, **panel))
    fit = lsqkit.fit("lead(y, c(1, 3)) ~ x", DATA, **panel)
    same_fit(fit, lsqkit.fit("lead(y, 1) + lead(y, 3) ~ x", DATA, **panel))


@pytest.mark.parametrize(
    "terms, cause",
    [
        ("I(lag(x, 0:2))", "must be outermost"),
        ("lag(x, 0:2)^2", "must be outermost"),
        ("lag(x, 0:5000)", "1,000 steps"),
        ("lag(is.na(x))", r"is\.na\(lag\(x\)\)"),
        ("I(i(g, x))", "inside a function"),
        ("x | i(g, x)", "before the"),
        ("i(c, 2)", "ref=2"),
        ("i(c, ref=c(1, 9))", "no level '9'"),
        ("i(c, g)", "holds text"),
        ("x + (z = u)", "instruments as"),
        ("x | g | (z ~ u)", "without brackets"),
        ("I(x > 0 and z > 0)", "& for and"),
    ],
)
def test_refusals(terms, cause):
    with pytest.raises(lsqkit.LsqkitError, match=cause):
        lsqkit.fit(f"y ~ {terms}", DATA, unit="firm", time="t")


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g^c", "y ~ x | g + c"])
@pytest.mark.parametrize(
    "cluster, by_hand",
    [("g^c", "both"), (["g:c", "t"], ["both", "t"]), ("~g^c + t", ["both", "t"]), ("g#c,t", ["both", "t"])],
)
def test_combined_clusters(tmp_path, small_batches, formula, cluster, by_hand):
    data = GAPS.with_columns(both=pl.col("g") + pl.col("c").cast(str))
    lsqkit.fit(formula, data, cluster=cluster).save(tmp_path / "m.json")
    fit, expected = lsqkit.load(tmp_path / "m.json"), lsqkit.fit(formula, data, cluster=by_hand)
    same_fit(fit, expected)
    assert "errors from g^c" in " ".join(str(fit).split()) and (fit.used(data) == expected.used(data)).all()


@pytest.mark.parametrize(
    "formula, options", [("y ~ x + g | id + k", {}), ("y ~ x + z + u", {"lasso": "auto"})]
)
def test_combined_clusters_in_random_checks_and_folds(formula, options):
    data = DATA.with_columns(both=pl.format("{}:{}", "h", "c"))
    found, expected = (lsqkit.fit(formula, data, cluster=name, **options) for name in ("h^c", "both"))
    close(found.coef, expected.coef)
    close(found.std_error, expected.std_error)


def test_combined_clusters_in_groups_and_held_out():
    data = DATA.with_columns(both=pl.col("g") + pl.col("c").cast(str))
    for call in (
        lambda **o: lsqkit.fit_by("y ~ x", data, "h", **o)["p"],
        lambda **o: lsqkit.fit("y ~ x + u", data, ridge="auto", **o),
    ):
        same_fit(call(cluster="g^c"), call(cluster="both"), 1e-8)
    same_fit(
        lsqkit.fit("y ~ x", data.rename({"both": "g^h"}), cluster="g^h"),
        lsqkit.fit("y ~ x", data, cluster="both"),
    )


def test_used_rows(tmp_path, small_batches):
    data = GAPS.with_columns(
        lone=pl.when(pl.int_range(120) % 25 == 0).then(pl.int_range(120) + 99).otherwise("firm")
    )
    data.write_csv(path := tmp_path / "d.csv")
    fit = lsqkit.fit(
        "y ~ lag(x) | lone", path, cluster="id", counts="c", subset="u < 0.8", unit="firm", time="t"
    )
    complete = pl.all_horizontal(
        pl.col("y", "id").is_not_null(), pl.col("x").shift().over("firm").is_not_null()
    )
    marked, usable = data.with_columns(ok=complete & (pl.col("c") > 0) & (pl.col("u") < 0.8)), pl.col("ok")
    expected = marked.select(usable & ((pl.col("c") * usable).sum().over("lone") > 1)).to_series()
    assert fit.used(path).tolist() == expected.to_list()
    assert fit.used(data.reverse()).tolist() == expected.reverse().to_list()


def test_used_rows_of_arrays_and_of_other_rows():
    X, y, clusters = GAPS["x", "z"].to_numpy(), GAPS["y"].to_numpy(), GAPS["id"].to_numpy()
    expected = ~np.isnan(X[:, 0] + y + clusters)
    assert (lsqkit.fit_arrays(X, y, cluster=clusters).used(X, y) == expected).all()
    fit = lsqkit.fit("y ~ x", GAPS, cluster=clusters)
    assert (fit.used(GAPS) == expected).all()
    with pytest.warns(lsqkit.LsqkitWarning, match="not the rows that were fitted"):
        fit.used(GAPS.drop("y"))


@pytest.mark.parametrize("factors", ["firm + t", "firm[u] + g^h", "firm + firm[u, u^2]"])
def test_each_rows_effects_add_up_to_its_prediction(small_batches, factors):
    fit = lsqkit.fit(f"y + y2 ~ z | {factors}", DATA)
    effects = fit.effects(NEW)
    assert effects["output"].to_list() == ["y", "y2"] * 120
    close(
        effects.drop("output").sum_horizontal(),
        (fit.predict(NEW) - NEW["z"].to_numpy()[:, None] * fit.coef).ravel(),
    )


def test_each_rows_effects_are_those_of_its_levels():
    fit = lsqkit.fit("y ~ x | g + h", GAPS)
    peer = smf.ols("y ~ 0 + g + h + x", GAPS.to_pandas()).fit().params
    new = {"x": [1, None, 1, 1], "g": ["b", "c", None, "new"], "h": ["q", "p", "q", "q"]}
    effects = fit.effects(new)
    assert effects["g"].null_count() == 2
    close(
        effects["g", "h"],
        [[peer["g[b]"], peer["h[T.q]"]], [peer["g[c]"], 0], *[[np.nan, peer["h[T.q]"]]] * 2],
    )


def test_taking_away_a_term_that_is_not_there():
    assert noted(lsqkit.fit("y ~ x-u", DATA), "takes away u", "b1-b5")
    assert noted(lsqkit.fit_by("y ~ -u + x", DATA, "h"), "takes away u")
    for formula in "y ~ x * z - x:z - 1", "y ~ . - w":
        assert not noted(lsqkit.fit(formula, DATA["x", "y", "z", "w"], weights="w"), "takes away")


def test_i_is_tested_whole_by_its_columns():
    fit = lsqkit.fit("y ~ x + i(c, z, ref=1)", DATA)
    expected = lsqkit.anova([lsqkit.fit("y ~ x", DATA), fit])["f"][1]
    close(fit.test("c:z")["f"], [expected])
