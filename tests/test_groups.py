"""Each group's numbers are those of `fit` on its rows."""

import datetime as dt
import json
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from samples import close, noted, same_fit, table

import lsqkit
from lsqkit import DataError, FormulaError, LimitError, LsqkitWarning, OptionError
from lsqkit.cli.commands import app


def same_tables(found, expected, rtol=1e-12):
    """p magnifies the error in t, and R² near 0 is a difference."""
    for name in expected.columns:
        loose = name in ("p", "f_pvalue", "chi2_pvalue", "conf_low", "conf_high", "adj_r2")
        assert_frame_equal(
            found.select(name), expected.select(name), rel_tol=rtol * (300 if loose else 1), abs_tol=0
        )


def check(formula, data, by="k", rtol=1e-12, **options):
    fits = lsqkit.fit_by(formula, data, by, **options)
    coefficients, statistics = fits.coefficients(), fits.statistics()
    assert list(fits) == sorted(data[by].unique())
    for key in fits:
        rows = data.filter(pl.col(by) == key)
        alone = lsqkit.fit(formula, rows, **options)
        same_tables(coefficients.filter(pl.col(by) == key).drop(by), alone.coefficients(), rtol)
        same_tables(statistics.filter(pl.col(by) == key).drop(by), alone.statistics(), rtol)
        same_fit(fits[key], alone, 10 * rtol)
        close(fits.predict(rows), alone.predict(rows), rtol)
    return fits


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ 0 + x + z", {}),
        ("y ~ 1", {}),
        ("y ~ x * g + offset(z)", {"weights": "w"}),
        ("y + y2 ~ x + I(x^2) + I(x^3) + h", {"sigma": "w"}),
        ("y ~ x + z", {"counts": "c", "weights": "w"}),
        ("y ~ x + g", {"se": "hc0", "sigma": "w"}),
        ("y + y2 ~ x + I(x^2)", {"se": "hc1", "counts": "c"}),
        ("y ~ 0 + x + z", {"se": "hc2", "weights": "w"}),
        ("y ~ x + g", {"se": "hc3", "weights": "w", "counts": "c"}),
        ("y + y3 ~ x + h", {"cluster": "id", "weights": "w"}),
        ("y ~ x + g", {"ridge": 3.0}),
        ("y + y2 ~ x + z", {"ridge": [0.5, 20.0], "standardize": True, "weights": "w"}),
        ("y ~ x + z", {"ridge": 2.0, "penalize_intercept": True, "sigma": "w"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_each_option_equals_the_single_fit(formula, options):
    check(formula, table(rows=200), rtol=1e-11, **options)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    offset=st.sampled_from([0.0, 1e9]),
    outlier=st.sampled_from(["", "x", "y", "xy", "xzy"]),
    formula=st.sampled_from(["y ~ x + z", "y ~ x + I(x^2)", "y ~ x * z", "y ~ 0 + x + z"]),
)
def test_twelve_digits_with_offsets_and_outliers(seed, offset, outlier, formula):
    rng = np.random.default_rng(seed)
    k = rng.permutation(np.repeat(range(4), [7, 12, 30, 300]))
    x, z, noise = rng.standard_normal((3, len(k)))
    columns = {"x": x + offset * (1 + k), "z": z - offset, "y": 1 + 2 * x - z + noise + offset}
    for name in outlier:
        columns[name][np.flatnonzero(k == 2)[0]] = 1e13
    fits = lsqkit.fit_by(formula, {"k": k, **columns}, "k")
    found, sigma = fits.coefficients(), fits.statistics()["sigma"]
    for key in range(4):
        alone = lsqkit.fit(formula, {name: values[k == key] for name, values in columns.items()})
        own = found.filter(k=key)
        assert not (
            np.abs(own["estimate"].to_numpy() - alone.coef)
            > 1e-12 * np.fmax(np.abs(alone.coef), alone.std_error)
        ).any()
        close(own["std_error"], alone.std_error, 1e-12)
        close(sigma[key], alone.statistics()["sigma"][0], 1e-12)


def test_every_build_of_the_kernel(variant):
    check("y ~ x + z", table(rows=900), weights="w", se="hc3")


@pytest.mark.parametrize("options", [{}, {"se": "hc3"}, {"cluster": "id"}])
def test_many_batches(small_batches, options):
    check("y ~ x + g", table(rows=150).with_columns(x=pl.col("x") + 1e9), rtol=1e-10, **options)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_units(scale):
    data = table().with_columns(pl.when(k="r").then(pl.col("x") * scale).otherwise("x"))
    check("y ~ x + z", data)


def test_a_large_group_that_needs_its_rows_is_streamed(small_batches):
    check("y ~ x + z", table(rows=450).with_columns(x=pl.col("x") * 1e200))


def test_exact_and_nearly_exact_fits():
    data = table().with_columns(exact=2 * pl.col("id"), close=1 + 2 * pl.col("x") + 1e-11 * pl.col("u"))
    check("close ~ x", data, se="hc1", rtol=1e-11)
    fits = lsqkit.fit_by("exact ~ id + z", data, "k")
    assert fits.coefficients()["estimate"].to_list() == [0, 2, 0] * 3
    assert fits.statistics()["sigma"].to_list() == [0] * 3


def test_poor_groups_get_nulls_and_one_note():
    data = pl.DataFrame(
        {
            "k": ["fine"] * 4 + ["constant"] * 3 + ["short"] * 2 + ["empty", None],
            "x": [1, 2, 3, 4, 5, 5, 5, 1, 2, 1, 1],
            "y": [1, 3, 2, 5, 1, 2, 6, 1, 4, None, 1],
        }
    )
    fits = lsqkit.fit_by("y ~ x", data, "k")
    assert list(fits) == ["constant", "empty", "fine", "short"]
    nan = np.nan
    # By hand: "fine" has Sxx = 5, Sxy = 5.5 and Syy = 8.75, and "constant" has the mean 3 and Syy = 14.
    close(fits.coefficients()["estimate"], [3, nan, nan, nan, 0, 1.1, -2, 3], atol=1e-15)
    assert fits.statistics()["n"].to_list() == [3, 0, 4, 2]
    close(fits.statistics()["sigma"], [7**0.5, nan, 1.35**0.5, nan])
    assert len(fits.notes) == 2
    assert noted(fits, "Dropped 2 rows", "k (1)") and noted(fits, "3 of 4 groups", "term (x)")
    with pytest.warns(
        LsqkitWarning, match="2 with a group that has no fit and 1 with values that the aliased"
    ):
        found = fits.predict({"k": ["constant", "constant", "empty", "new", "short"], "x": [5, 6, 1, 1, 3]})
    close(found, [3, nan, nan, nan, 7])
    with pytest.raises(lsqkit.SolveError, match="no usable rows"):
        fits["empty"]
    with pytest.raises(KeyError):
        fits["new"]


@pytest.mark.parametrize("options", [{}, {"se": "hc1"}, {"se": "hc3"}, {"cluster": "id"}])
def test_aliased_terms_and_lone_rows(options):
    data = table().with_columns(total=pl.col("x") + pl.col("z"), lone=pl.int_range(pl.len()).over("k") == 0)
    check("y ~ x + z + total + lone", data, rtol=1e-10, **options)
    check("y ~ 0 + lone", data, rtol=1e-10, **options)


def test_a_group_with_one_cluster_has_no_errors():
    data = table().with_columns(id=pl.when(k="r").then(0).otherwise("id"))
    found = lsqkit.fit_by("y ~ x", data, "k", cluster="id").coefficients()
    assert found["std_error"].fill_nan(None).is_null().to_list() == [True] * 2 + [False] * 4
    assert found["estimate"].is_finite().all()


def test_levels_and_bases_come_from_all_rows():
    data = table().filter((pl.col("k") != "r") | (pl.col("g") != "b"))
    fits = lsqkit.fit_by("y ~ scale(x) + g", data, "k")
    scaled = data.with_columns(x=(pl.col("x") - pl.col("x").mean()) / pl.col("x").std())
    close(np.delete(fits["r"].coef, 2), lsqkit.fit("y ~ x + g", scaled.filter(k="r")).coef)
    assert fits["r"].terms[2] == "g[b]" and np.isnan(fits["r"].coef[2])


def test_one_groups_fit_can_be_updated_with_a_new_level():
    data = table()
    old, new = data.filter(pl.col("g") != "a"), data.filter(g="a", k="r")
    same_fit(
        lsqkit.fit_by("y ~ x + g", old, "k")["r"].update(new),
        lsqkit.fit("y ~ x + g", data.filter(k="r").cast({"g": pl.Enum([*"bac"])})),
    )


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series([10, 9, -1]),
        pl.Series([10.0, 9.5, 0.1]),
        pl.Series(["10", "9", "é"]),
        pl.Series([True, False, True]),
        pl.Series(["low", "high", "mid"], dtype=pl.Enum(["low", "mid", "unused", "high"])),
        pl.Series([dt.date(2024, 5, 1), dt.date(2023, 1, 1), dt.date(2024, 1, 9)]),
        pl.Series(
            [dt.datetime(2024, 5, 1, 12, 30), dt.datetime(2023, 1, 1), dt.datetime(2024, 5, 1, 1, 2, 3, 4)]
        ),
    ],
)
@pytest.mark.parametrize("by", [["key"], ["h", "key"]])
def test_keys_keep_their_type_and_order(keys, by, tmp_path):
    data = table().with_columns(key=keys.gather(np.arange(120) % 3))
    expected = data.group_by(by).agg(pl.col("y").mean()).sort(by)
    fits = lsqkit.fit_by("y ~ 1", data, by)
    fits.save(tmp_path / "m.json")
    for each in fits, lsqkit.load(tmp_path / "m.json"):
        assert_frame_equal(each.coefficients().select(*by, y="estimate"), expected)
        close([fit.coef[0] for fit in each.values()], expected["y"])


@pytest.mark.parametrize("options", [{"se": "hc2"}, {"cluster": "id"}, {"ridge": 1.0}])
def test_saved_and_pickled_fits_give_the_same_answers(options, tmp_path):
    data = table().with_columns(pl.when(k="r").then(pl.col("z") * 1e100).otherwise("z"))
    fits = lsqkit.fit_by("y + y2 ~ poly(x, 2) + z + g", data, "k", **options)
    fits.save(tmp_path / "m.json")
    for again in lsqkit.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fits)):
        assert again.coefficients().equals(fits.coefficients()) and again.statistics().equals(
            fits.statistics()
        )
        assert np.array_equal(again.predict(data), fits.predict(data))
        assert again["s"].coefficients().equals(fits["s"].coefficients())


def test_residuals_and_the_dot():
    data = table().select("y", "x", "z", "id")
    fits = lsqkit.fit_by("y ~ .", data, "id")
    assert fits.terms == ["Intercept", "x", "z"]
    close(fits.residuals(data), data["y"].to_numpy() - fits.predict(data), atol=1e-14)
    assert "12 groups of id" in repr(fits)


def test_lags_stay_within_each_group():
    data = table().with_columns(t=pl.int_range(pl.len()).over("k")).sample(fraction=1, shuffle=True, seed=0)
    with pytest.warns(LsqkitWarning, match="NaN for 1 row"):
        check("y ~ x + lag(y)", data, time="t")


def test_files_in_other_processes(tmp_path):
    data = table(rows=300)
    for k, part in enumerate(data.iter_slices(100)):
        part.write_csv(tmp_path / f"{k}.csv")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        fits = lsqkit.fit_by("y ~ x + g", tmp_path / "*.csv", ["k", "h"], se="hc1", executor=pool)
    same_tables(fits.coefficients(), lsqkit.fit_by("y ~ x + g", data, ["k", "h"], se="hc1").coefficients())


@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        ("y ~ x", {"ridge": 1, "se": "hc1"}, OptionError, "se="),
        ("y ~ x | g", {"correlation": "ar1"}, OptionError, "absorbed"),
        ("y ~ x | z + u ~ w", {}, FormulaError, "Too few instruments"),
        ("y ~ C(x):C(z)", {}, LimitError, "limit of 10,000"),
        ("y ~ x", {"by": "nope"}, DataError, "by= needs the column 'nope'"),
        ("y ~ x", {"by": []}, OptionError, "by="),
        ("y ~ x", {"by": 3}, OptionError, "by="),
    ],
)
def test_refusals(formula, options, error, words):
    with pytest.raises(error, match=words):
        lsqkit.fit_by(formula, table(rows=400), **{"by": "k", **options})


@pytest.mark.parametrize("groups", [3, 500])
def test_the_plot_has_a_panel_for_each_term(groups):
    data = table(rows=2000).with_columns(k=pl.int_range(2000) % groups)
    figure = lsqkit.fit_by("y ~ x", data, "k").plot(ranked=True)
    assert [axes.get_title("left") for axes in figure.axes] == ["Intercept", "x"]
    assert len(figure.axes[1].collections[0].get_segments()) == min(groups, 400)


def test_the_command_writes_saves_and_predicts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = table().with_columns(k=pl.col("k").replace({"r": "01", "s": "1"}))
    data.write_csv("d.csv")
    data.filter(k="01").write_csv("new.csv")
    fits = lsqkit.fit_by("y ~ x", data, ["k", "h"], se="hc1")
    fit = ["fit", "y ~ x", "d.csv", "--by", "k", "--by", "h", "--se", "hc1"]
    app([*fit, "-o", "c.parquet", "--save", "m.json"], standalone_mode=False)
    assert_frame_equal(pl.read_parquet("c.parquet"), fits.coefficients())
    app(["predict", "m.json", "new.csv", "-o", "p.csv"], standalone_mode=False)
    close(pl.read_csv("p.csv")["y"], fits.predict(data.filter(k="01")))
    app([*fit, "--json"], standalone_mode=False)
    assert len(json.loads(capsys.readouterr().out)["statistics"]) == 6
    with pytest.raises(OptionError, match="is an input"):
        app([*fit, "-o", "d.csv"], standalone_mode=False)


def test_a_subset_leaves_out_whole_groups():
    data = table()
    fits = lsqkit.fit_by("y ~ x", data, "k", subset="k != 's' & z > 0", se="hc1")
    expected = lsqkit.fit_by("y ~ x", data.filter(pl.col("k") != "s", pl.col("z") > 0), "k", se="hc1")
    same_tables(fits.coefficients(), expected.coefficients())


def test_a_key_keeps_its_name_beside_a_result_of_that_name():
    found = lsqkit.fit_by("y ~ x", table().rename({"k": "t"}), "t").coefficients()
    assert found.columns[:6] == ["t", "output", "term", "estimate", "std_error", "t_fit"]


@pytest.mark.parametrize("formula", ["y ~ c + I(c^2) + I(c^3) + I(c^4)", "y ~ twice + c + I(c^2)"])
def test_aliased_powers(formula):
    check(formula, table().with_columns(twice=2 * pl.col("c")), rtol=1e-10)


def without(data, **levels):
    return data.filter(
        ~pl.all_horizontal(pl.col(name) == level for name, level in {"k": "r", **levels}.items())
    )


@pytest.mark.parametrize("options", [{}, {"se": "hc1"}, {"ridge": 1.0}])
@pytest.mark.parametrize(
    ("formula", "absent", "null"),
    [
        ("y ~ x + g", {"g": "a"}, ["Intercept", "g[b]", "g[c]"]),
        ("y ~ x * h + z", {"h": "p"}, ["Intercept", "x", "h[q]", "x:h[q]"]),
        ("y ~ x + C(g, ref='b') + h", {"g": "b"}, ["Intercept", "C(g)[a]", "C(g)[c]"]),
        ("y ~ 0 + h + x + g", {"g": "a"}, ["h[p]", "h[q]", "g[b]", "g[c]"]),
        ("y ~ g * h", {"g": "a", "h": "q"}, ["h[q]", "g[b]:h[q]", "g[c]:h[q]"]),
        ("y ~ g * h", {"g": "b", "h": "p"}, ["g[b]", "g[b]:h[q]"]),
    ],
)
@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_a_term_is_null_where_its_baseline_has_no_rows(formula, absent, null, options, tmp_path):
    data = without(table(rows=300), **absent)
    lsqkit.fit_by(formula, data, "k", **options).save(tmp_path / "fits.json")
    fits, rows = lsqkit.load(tmp_path / "fits.json"), data.filter(k="r")
    fits["r"].save(tmp_path / "fit.json")
    for found in fits.coefficients().filter(k="r"), lsqkit.load(tmp_path / "fit.json").coefficients():
        assert found.filter(pl.col("estimate").is_nan())["term"].to_list() == null
        assert not found.filter(pl.col("term").is_in(null))["std_error"].is_finite().any()
    assert fits.coefficients().filter(pl.col("k") != "r")["estimate"].is_finite().all()
    assert noted(fits, "1 with no row at a baseline") and noted(fits["r"], "baseline", null[-1])
    if "ridge" not in options:
        close(fits.predict(rows), lsqkit.fit(formula.replace(", ref='b'", ""), rows).predict(rows))


def test_a_group_without_a_baseline_still_compares_its_own_levels():
    data = without(table(), g="a")
    own, alone = lsqkit.fit_by("y ~ x + g", data, "k")["r"], lsqkit.fit("y ~ x + g", data.filter(k="r"))
    close(own.test("g[c] = g[b]")["f"], alone.test("g[c] = 0")["f"])
    with pytest.raises(OptionError):
        own.test("g[b] = 0")


@pytest.mark.parametrize("dtype", [pl.Datetime("ns"), pl.Duration("ns")])
@pytest.mark.parametrize("by", [["key"], ["h", "key"]])
def test_keys_that_differ_by_nanoseconds(dtype, by):
    data = table().with_columns(key=(1_700_000_000 * 10**9 + 500 * (pl.int_range(120) % 3)).cast(dtype))
    fits, expected = lsqkit.fit_by("y ~ 1", data, by), data.group_by(by).agg(pl.col("y").mean()).sort(by)
    assert_frame_equal(fits.coefficients().select(*by, y="estimate"), expected)
    close([fits[key].coef[0] for key in fits], expected["y"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_too_little_memory_is_a_limit():
    script = """if True:
        import resource, numpy as np, lsqkit
        rows = np.arange(100_000)
        resource.setrlimit(resource.RLIMIT_DATA, (3_500_000_000,) * 2)
        try:
            lsqkit.fit_by("y ~ C(g)", {"y": np.cos(rows), "g": rows % 250, "k": rows // 5}, "k")
        except lsqkit.LimitError as error:
            print(error)
    """
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "memory for so many groups, each with 250 columns" in printed


@pytest.mark.parametrize(
    "query",
    [
        lambda lazy: lazy.group_by("id", "k").agg(pl.col("x", "y").mean()),
        lambda lazy: lazy.unique("id").with_columns(pl.col("x") + 1),
        lambda lazy: lazy.head(2).group_by("id", "k").agg(pl.col("x", "y").mean()),
    ],
)
@pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
def test_results_by_row_refuse_a_query_that_promises_no_order(query):
    lazy = query(table(rows=3000).with_columns(id=pl.int_range(3000) // 2).lazy())
    fit, fits = lsqkit.fit("y ~ x", table()), lsqkit.fit_by("y ~ x", table(), "k")
    by_row = [fit.predict, fit.residuals, fit.intervals, fit.diagnostics, fits.predict, fits.residuals]
    for ask in *by_row, lambda rows: lsqkit.rolling("y ~ x", rows, 5, time="id", by="k"):
        with pytest.raises(OptionError, match="no order: collect it"):
            ask(lazy)
        assert len(ask(lazy.sort("id", "k"))) == len(lazy.collect())
    close(fit.score(lazy)["rmse"], fit.score(lazy.collect())["rmse"])
