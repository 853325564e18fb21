"""Means, comparisons, slopes and type 3 tests, against direct computation."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from samples import close, same_table, table
from scipy import stats

import lsqkit
from lsqkit.inference.multiple_comparisons import adjusted_p, half_width, log_range_tail

DATA = table()
EMPTY_CELL = DATA.filter((pl.col("g") != "c") | (pl.col("h") != "q"))


def grid(data, **values):
    """Every combination of the levels, with numbers at their means."""
    axes = {name: sorted(set(data[name])) for name in "ghk"} | {name: [data[name].mean()] for name in "xzu"}
    axes |= values
    return pl.DataFrame(list(itertools.product(*axes.values())), list(axes), orient="row")


def linear(fit, formula, function, data=DATA, **options):
    """A linear function of a fit's predictions, and its standard error.

    Fitting the identity matrix gives its weight on each row, and those give its weights on the coefficients.
    """
    names = [f"e{k}" for k in range(len(data))]
    wide = data.hstack(pl.DataFrame(np.eye(len(data)), names))
    hat = lsqkit.fit(f"cbind({', '.join(names)}) ~ {formula}", wide, **options)
    weights = np.linalg.lstsq(hat.coef.T, np.transpose(function(hat.predict)))[0].T
    return function(fit.predict), np.sqrt(np.diag(weights @ fit.coef_cov @ weights.T))


def agrees(found, expected, rtol=1e-9):
    close(found["estimate"], expected[0], rtol)
    close(found["std_error"], expected[1], rtol)


@pytest.mark.parametrize("options", [{}, {"se": "hc3"}, {"cluster": "id", "weights": "w"}])
@pytest.mark.parametrize(
    "formula",
    ["g * h + k + log(x)", "0 + g + g:ns(x, 3) + z + I(z^2)", "C(g, ref='b') / h + k:x:z + I(u > 0.5)"],
)
def test_means_and_their_differences(formula, options):
    fit, rows = lsqkit.fit(f"y ~ {formula}", DATA, **options), grid(DATA)

    def means(predict):
        return np.array([predict(rows.filter(g=level)).mean(axis=0) for level in "abc"])

    def differences(predict):
        return means(predict)[[0, 0, 1]] - means(predict)[[1, 2, 2]]

    assert fit.means("g").columns == ["output", "g", "estimate", "std_error", "conf_low", "conf_high"]
    agrees(fit.means("g"), linear(fit, formula, means))
    agrees(fit.pairwise("g"), linear(fit, formula, differences))
    assert fit.pairwise("g")["contrast"].to_list() == ["a - b", "a - c", "b - c"]


def test_means_by_a_factor_at_chosen_values_with_an_offset():
    fit = lsqkit.fit("y + y2 ~ g * h * x + k + offset(2 * z)", DATA)
    found = fit.means("g", by=["h", "x"], at={"x": [2, 3.5], "k": ["r", "t"]})
    assert found.row(4)[:4] == ("y", "b", "q", 2.0) and len(found) == 24
    for output, g, h, x, estimate, *_ in found.rows():
        rows = grid(DATA, g=[g], h=[h], x=[x], k=["r", "t"])
        close(estimate, fit.predict(rows).mean(axis=0)[fit.outputs.index(output)])
    pairs = fit.pairwise("h", by="g").filter(output="y2")
    close(pairs["estimate"], -np.diff(fit.means("h", by="g")["estimate"][6:].to_numpy().reshape(3, 2))[:, 0])
    assert pairs["g"].to_list() == ["a", "b", "c"]


def test_column_means_follow_counts_updates_and_saving(tmp_path):
    days = DATA.with_columns(day=pl.date(2024, 1, 1) + pl.duration(days=pl.col("id")))
    formula, copies = "y ~ g + log(x) + day", days[np.repeat(np.arange(len(days)), days["c"])]
    expected = lsqkit.fit(formula, copies)
    at_mean = expected.coef @ [1, 0, 0, np.log(copies["x"].mean()), copies["day"].to_physical().mean()]
    close(expected.means("g")["estimate"][0], at_mean)
    lsqkit.fit(formula, days[:50], counts="c").update(days[50:]).save(tmp_path / "m.json")
    same_table(lsqkit.load(tmp_path / "m.json").means("g"), expected.means("g"))


def test_a_version_1_model_asks_for_the_means_that_it_lacks():
    for path in sorted((ROOT / "tests" / "saved").rglob("*.json")):
        saved = json.loads(path.read_text())
        if saved.get("version") == 1 and saved["model"]["levels"] and saved["model"]["factor"]:
            break
    fit, (factor, *_) = lsqkit.load(path), saved["model"]["levels"]
    with pytest.raises(lsqkit.OptionError, match=r"saved without the mean of .*at=\{"):
        fit.means(factor)
    numbers = [name for name, kind in saved["model"]["formula"]["kinds"].items() if kind == "number"]
    assert (
        fit.means(factor, at=dict.fromkeys(set(numbers) - set(fit.outputs), 2))["std_error"].is_finite().all()
    )


@pytest.mark.parametrize("options", [{}, {"aliased": "min_norm"}])
def test_an_empty_cell_leaves_null(options):
    fit = lsqkit.fit("y ~ g * h", EMPTY_CELL, **options)
    cells = EMPTY_CELL.group_by("g", "h").agg(pl.col("y").mean()).sort("g", "h")["y"]
    with pytest.warns(lsqkit.LsqkitWarning, match="cannot determine 'c'"):
        means = fit.means("g")
    close(means["estimate"][:2], [cells[:2].mean(), cells[2:4].mean()])
    assert means.row(2)[2:] == (None,) * 4
    with pytest.warns(lsqkit.LsqkitWarning, match="'a - c' and 'b - c'"):
        pairs = fit.pairwise("g")
    close(pairs["p"][0], 2 * stats.t.sf(abs(pairs["t"][0]), fit.df_resid))
    with pytest.warns(lsqkit.LsqkitWarning, match="type 3 test of g and h"):
        assert fit.anova(3)["f"].to_list()[:2] == [None, None]


def test_a_difference_may_be_determined_where_the_means_are_not():
    fit = lsqkit.fit("y ~ k + g * h + x + z + I(x + z)", EMPTY_CELL)
    with pytest.warns(lsqkit.LsqkitWarning):
        assert fit.means("k")["estimate"].null_count() == 3
    agrees(fit.pairwise("k")[:2], (-fit.coef[1:3], fit.std_error[1:3]))
    assert not fit.means("k", at={"h": "p"})["estimate"].null_count()


def test_means_keep_their_digits_far_from_zero():
    near = DATA.with_columns(t=pl.col("id") * 1.0)
    fits = [lsqkit.fit("y ~ g * (t + I(t^2))", near.with_columns(pl.col("t") + k)) for k in (0, 1e5)]
    same_table(fits[1].pairwise("g", at={"t": 1e5 + 4}), fits[0].pairwise("g", at={"t": 4}))


def test_clusters_that_cannot_estimate_an_error():
    with pytest.warns(lsqkit.LsqkitWarning, match="cannot give the standard error"):
        assert lsqkit.fit("y ~ g", DATA, cluster="g").pairwise("g")["p"].null_count() == 3


def test_adjustments():
    from statsmodels.stats.multitest import multipletests

    data = DATA.with_columns(pl.col("id") % 5)
    fit = lsqkit.fit("y2 ~ C(id)", data)
    tukey = stats.tukey_hsd(*(data.filter(id=k)["y2"] for k in range(5)))
    close(fit.pairwise("id")["p"], tukey.pvalue[np.triu_indices(5, 1)], 1e-7)
    plain = fit.pairwise("id", adjust="none")
    close(plain["p"][:4], fit.coefficients()["p"][1:])
    for adjust in ("holm", "bonferroni"):
        found = fit.pairwise("id", adjust=adjust, level=0.9)
        close(found["p"], multipletests(plain["p"], method=adjust)[1])
        close(found["conf_low"], fit.pairwise("id", adjust="none", level=0.99)["conf_low"])


@pytest.mark.parametrize("means, df", [(3, 1), (4, 7), (30, 200), (500, 5000), (6, np.inf)])
def test_the_studentized_range(means, df):
    t = np.linspace(0.01, 5.5, 700)
    expected = stats.studentized_range.sf(np.sqrt(2) * t[::233], means, df)
    family = log_range_tail(means), means * (means - 1) / 2, df
    close(adjusted_p(t[::233], *family), expected, 1e-6, atol=1e-11)
    close(adjusted_p(t, *family)[::233], expected, 1e-6, atol=1e-11)
    close(stats.studentized_range.sf(np.sqrt(2) * half_width(0.95, *family), means, df), 0.05, 1e-7)


@pytest.mark.parametrize(
    "formula",
    [
        "x * g + I(x^2):z + log(x)",
        "poly(x, z, degree=2) + bs(u * x, 5):h + sqrt(x / (1 + u^2))",
        "ns(log(x), 3) + scale(x):z + rbf(x, 2) + fourier(x, 1, 7) + pmax(x, 3)",
        "ifelse(z > 0, 2^x, atan(x)) + I(x %% 2)",
    ],
)
@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_the_slope_of_a_number(formula):
    def slope(predict):
        up, down = (predict(DATA.with_columns(pl.col("x") + step)) for step in (1e-5, -1e-5))
        return [(up - down).mean(axis=0) / 2e-5]

    fit = lsqkit.fit(f"y ~ {formula}", DATA, se="hc1")
    agrees(fit.slopes("x", DATA), linear(fit, formula, slope), 1e-6)


@pytest.mark.parametrize("formula", ["x * h * g", "g + I((g == 'b') * x) + z:k:g"])
def test_the_slope_of_a_factor(formula):
    def steps(predict):
        means = np.array([predict(DATA.with_columns(g=pl.lit(level))).mean(axis=0) for level in "abc"])
        return means[1:] - means[0]

    fit = lsqkit.fit(f"y ~ {formula}", DATA)
    agrees(fit.slopes("g", DATA), linear(fit, formula, steps))
    assert fit.slopes(["x", "g"], DATA)["term"].to_list() == ["x", "g[b]", "g[c]"]


def test_slopes_count_copies_and_offsets_across_files(tmp_path):
    fit = lsqkit.fit("y ~ x * z + offset(x^2)", DATA, counts="c")
    DATA[:70].write_csv(tmp_path / "a.csv")
    DATA[70:].write_csv(tmp_path / "b.csv")
    each = fit.coef[1] + fit.coef[3] * DATA["z"] + 2 * DATA["x"]
    close(fit.slopes("x", tmp_path / "*.csv")["estimate"], np.average(each, weights=DATA["c"]))


def test_the_delta_method():
    fit = lsqkit.fit("y + y3 ~ x + z + g:u", DATA, cluster="id")
    found = fit.estimate("x / z", "exp(u:g[b]) - 2 * x + 1", level=0.9)
    for k, (b, cov) in enumerate(zip(fit.coef.T, fit.coef_cov, strict=True)):
        jacobian = np.array([[0, 1 / b[2], -b[1] / b[2] ** 2, 0, 0, 0], [0, -2, 0, 0, np.exp(b[4]), 0]])
        errors = np.sqrt(np.diag(jacobian @ cov @ jacobian.T))
        agrees(found[2 * k : 2 * k + 2], ([b[1] / b[2], np.exp(b[4]) - 2 * b[1] + 1], errors))
    close(found["conf_high"], found["estimate"] + stats.t.ppf(0.95, 11) * found["std_error"])


def test_an_estimate_with_an_aliased_term():
    fit = lsqkit.fit("y ~ x + z + I(x + z)", DATA)
    with pytest.warns(lsqkit.LsqkitWarning, match="cannot determine"):
        found = fit.estimate("x + I(x + z)", "x", "I(x + z)", "x / I(x + z)")
    agrees(found[:2], (fit.coef[[1, 1]], fit.std_error[[1, 1]]))
    assert found["estimate"][2:].null_count() == 2


@pytest.mark.parametrize("se", ["classical", "hc1"])
@pytest.mark.parametrize("formula", ["G * H * K", "G / H + x", "x * G + x:H + K", "0 + G * H", "G * H * x"])
def test_type_3_is_that_of_sum_contrasts(formula, se):
    import statsmodels.formula.api as smf

    def written(pattern):
        return "y ~ " + "".join(pattern.format(c.lower()) if c.isupper() else c for c in formula)

    theirs = smf.ols(written("C({}, Sum)"), DATA.to_pandas()).fit(
        cov_type="HC1" if se == "hc1" else "nonrobust"
    )
    tests = theirs.wald_test_terms(scalar=True).table
    f = tests["statistic"] / (tests["df_constraint"] if se == "hc1" else 1)
    expected = {name.replace("C(", "").replace(", Sum)", ""): value for name, value in f.items()}
    for fit in (lsqkit.fit(text, DATA, se=se) for text in (written("{}"), written("relevel({}, 2)"))):
        found = fit.anova(3)[:-1]
        close(found["f"], [expected[name.replace("relevel(", "").replace(")", "")] for name in found["term"]])


def test_a_whole_term_in_either_order():
    fit = lsqkit.fit("y ~ g * h + C(id)", DATA)
    same_table(fit.test("g"), fit.test("g[b] = g[c] = 0"))
    for written in ("g:h", "h : g = 0", "h[q]:g[b] = h[q]:g[c] = 0"):
        close(fit.test(written)["f"], fit.anova(2).filter(term="g:h")["f"])
    assert fit.test("id", "g[b] = 1")["df_num"][0] == 12
    aliased = lsqkit.fit("y ~ g * h", EMPTY_CELL)
    close(aliased.test("g:h")["f"], aliased.anova(2)["f"][2])


@pytest.mark.parametrize(
    "ask, message",
    [
        (lambda fit: fit.means("x"), "not a factor"),
        (lambda fit: fit.means("gg"), "Did you mean 'g'"),
        (lambda fit: fit.means("g", by="g"), "twice"),
        (lambda fit: fit.means("g", at={"g": "d"}), "no level 'd'"),
        (lambda fit: fit.means("g", at={"x": "high"}), "cannot be set"),
        (lambda fit: fit.means("g", at={"x": -1}), "undefined"),
        (lambda fit: fit.pairwise("g", adjust="sidak"), "'dunnett', 'holm'"),
        (lambda fit: fit.estimate("g[b] = g[c]"), "goes in test"),
        (lambda fit: fit.estimate("log(-log(x))"), "undefined"),
        (lambda fit: fit.slopes("x", DATA.clear()), "at least one row"),
        (lambda fit: lsqkit.fit("y ~ g", DATA, ridge=1).means("g"), "biased"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(lsqkit.LsqkitError, match=message):
        ask(lsqkit.fit("y ~ g + log(x)", DATA))


def test_slopes_leave_out_the_rows_that_have_no_prediction():
    fit = lsqkit.fit("y ~ g + log(x)", DATA)
    with pytest.warns(lsqkit.LsqkitWarning, match="not seen.* and 1 row with an undefined log"):
        found = fit.slopes("x", {"x": [4, 1, -1], "g": ["a", "new", "a"]})
    close(found["estimate"], fit.coef[-1] / 4)


def test_a_term_without_columns_tests_nothing():
    data = DATA.with_columns(one=pl.lit("only"))
    assert lsqkit.fit("y ~ one + one:C(id):x", data).anova(2)["df"].to_list() == [0, 12, 107]
    found = lsqkit.fit("y ~ 0 + g + poly(x, 0)", data).anova(2)
    close(found["f"][0], lsqkit.fit("y ~ 0 + g", data).test("g")["f"][0])


def test_means_in_several_blocks():
    rng = np.random.default_rng(0)
    data = {"a": rng.integers(0, 60, 3000), "y": rng.standard_normal(3000), "x": rng.standard_normal(3000)}
    fit, x = lsqkit.fit("y ~ C(a) + x", data), np.linspace(0, 1, 900)
    found = fit.means("a", by="x", at={"x": x})
    expected = fit.intervals({"a": np.tile(np.arange(60), 900), "x": x.repeat(60)})
    close(found["estimate", "std_error"], expected["fit", "se_fit"], 1e-9)


def test_a_time_is_set_only_to_its_own_kind_or_a_duration_to_seconds():
    hours = np.arange(12) ** 2
    data = {"y": np.cos(hours), "g": ["a", "b"] * 6, "k": hours * 3600}
    data |= {"spent": hours.astype("timedelta64[h]").astype("timedelta64[us]")}
    data |= {"day": hours.astype("datetime64[D]")}
    expected = lsqkit.fit("y ~ g + k", data).means("g", by="k", at={"k": [1800, 7200]})
    found = lsqkit.fit("y ~ g + spent", data).means("g", by="spent", at={"spent": [1800, 7200]})
    np.testing.assert_allclose(found["estimate"], expected["estimate"], 1e-12)
    day, hour = np.datetime64("2020-02-01"), np.timedelta64(1, "h")
    for name, value in ("spent", day), ("k", day), ("k", hour), ("day", hour):
        with pytest.raises(lsqkit.OptionError, match="cannot be set to"):
            lsqkit.fit(f"y ~ g + {name}", data).means("g", at={name: value})
