"""Robust and clustered errors are null where they would show under a tenth of the true variance.

The expected shares come from the n × n hat matrix.
"""

import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import pytest
from samples import close, noted

import lsqkit
from lsqkit.batch import Labels
from lsqkit.covariance.sandwich import Meat

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def panel(units=50, times=8, treated=1, seed=0):
    rng = np.random.default_rng(seed)
    i, t = np.divmod(np.arange(units * times), times)
    y, x, z = rng.standard_normal((3, len(i)))
    columns = {"y": y, "x": x, "z": z, "i": i, "t": t, "treated": 1.0 * (i < treated)}
    return pl.DataFrame(columns).with_columns(d=pl.col("treated") * (pl.col("t") >= times // 2))


def dummies(codes):
    return 1.0 * (np.asarray(codes)[:, None] == np.unique(codes))


def kernel(data, options):
    """Which rows' scores the sandwich multiplies, and its correction but for (n − 1) / df."""
    i, t, n = data["i"].to_numpy(), data["t"].to_numpy(), len(data)
    if "cluster" in options:
        ways = [data[name].to_numpy() for name in np.atleast_1d(options["cluster"])]
        count = min(len(set(way)) for way in ways)
        return np.any([way[:, None] == way for way in ways], axis=0), count / (count - 1)
    if options["se"] == "hc1":
        return np.eye(n), n / (n - 1)
    near = (1 - np.abs(t[:, None] - t) / (options["lags"] + 1)).clip(0)
    return near * (i[:, None] == i) if options["se"] == "hac" else near, len(set(t)) / (len(set(t)) - 1)


def shares(X, data, options, combinations, counted=None):
    """Of the combinations' true variances. `counted` is the number of parameters in the correction."""
    K, correction = kernel(data, options)
    X = X * np.sqrt(data[options["weights"]].to_numpy())[:, None] if "weights" in options else X
    inverse = np.linalg.pinv(X)
    a = combinations @ inverse[: combinations.shape[1]]
    shown = np.vecdot(a @ (K * (np.eye(len(X)) - X @ inverse)), a) / np.vecdot(a, a)
    return shown * correction * (len(X) - 1) / (len(X) - (counted or np.linalg.matrix_rank(X)))


def nulls(table):
    found = table["std_error"].is_null().to_numpy()
    for name in {"t", "p", "conf_low", "conf_high"} & set(table.columns):
        assert (table[name].is_null().to_numpy() == found).all()
    return found


KINDS = [
    {"se": "hc1"},
    {"cluster": "i"},
    {"cluster": "t"},
    {"cluster": ["i", "t"]},
    {"se": "hac", "lags": 6, "time": "t", "unit": "i"},
    {"se": "driscoll_kraay", "lags": 2, "time": "t"},
]


def uneven(seed):
    """Levels of one row to many, which lie within a unit or a time, and terms that few rows decide."""
    rng = np.random.default_rng(seed)
    data = panel(20, 12, seed=seed)
    i, t = data["i"].to_numpy(), data["t"].to_numpy()
    g = np.select([i + t == 0, i == 1, t == 3, (i == 4) & (t < 2), i > 15], list("bcdef"), "a")
    spikes = rng.standard_normal((3, len(i))) ** [[3], [7], [15]]
    return data.with_columns(
        pl.Series("g", g), *map(pl.Series, "abc", spikes), w=rng.lognormal(0, 1.5, len(i))
    )


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize("weights", [{}, {"weights": "w"}], ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_every_answer_follows_the_rule(options, weights, seed, tmp_path):
    data, options = uneven(seed), options | weights
    X = np.c_[dummies(data["g"]), data["a", "b", "c"]]
    X[:, 0] = 1
    fitted = lsqkit.fit("y ~ g + a + b + c", data, **options)
    fitted.save(tmp_path / "fit.json")

    def blind(combinations):
        return shares(X, data, options, combinations) < 0.1

    terms = blind(np.eye(9))
    assert terms.any() and not terms.all() and noted(fitted, "cannot estimate", fitted.terms[terms.argmax()])
    means = np.c_[np.ones(6), np.eye(6)[:, 1:], np.tile(X[:, 6:].mean(axis=0), (6, 1))]
    first, second = np.triu_indices(6, 1)
    for fit in fitted, lsqkit.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fitted)):
        assert (nulls(fit.coefficients()) == terms).all()
        assert (np.isnan(fit.coef_cov) == (terms | terms[:, None])).all()
        assert (nulls(fit.means("g")) == blind(means)).all()
        assert (nulls(fit.pairwise("g")) == blind(means[first] - means[second])).all()
        assert (nulls(fit.slopes(["a", "b", "c"], data)) == terms[6:]).all()
        assert nulls(fit.estimate("Intercept + g[c]")) == blind(np.eye(9)[[0]] + np.eye(9)[2])
        assert (fit.intervals(data)["se_fit"].is_null().to_numpy() == blind(X)).all()
        assert [fit.test(f"{term} = 0")["p"][0] is None for term in fit.terms] == terms.tolist()
        assert fit.statistics()["f_pvalue"][0] is None


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize("absorbed", ["i", "i + t", "i[t]"])
def test_absorbed_factors_count(options, absorbed):
    data, options = uneven(2), options | {"weights": "w"}
    data = data.with_columns(one=1.0 * (pl.col("g") == "b"), late=pl.col("treated") * (pl.col("t") > 5))
    others = {
        "i": np.empty((240, 0)),
        "i + t": dummies(data["t"]),
        "i[t]": dummies(data["i"]) * data[["t"]].to_numpy(),
    }
    X = np.c_[data["x", "a", "b", "c", "one", "late"], dummies(data["i"]), others[absorbed]]
    found = nulls(lsqkit.fit(f"y ~ x + a + b + c + one + late | {absorbed}", data, **options).coefficients())
    expected = shares(X, data, options, np.eye(6))
    assert found[expected < 0.07].all() and not found[expected > 0.15].any()


@pytest.mark.parametrize(
    ("options", "times"), [(KINDS[2], 3), (KINDS[2], 40), (KINDS[3], 40), (KINDS[5], 40)]
)
def test_an_event_study_has_no_errors_across_times(options, times):
    data = panel(40, times, treated=20)
    fit = lsqkit.fit("y ~ x + treated:C(t) | i + t", data, **options)
    found = fit.coefficients().filter(pl.col("estimate").is_not_nan())
    assert nulls(found).tolist() == [False] + [True] * (times - 1) and noted(fit, "cannot estimate")
    assert fit.anova()["p"].is_null().to_list() == [False, True, True]


@pytest.mark.parametrize("formula", ["y ~ d + x | i + t", "y ~ d + x + C(i) + C(t)", "y ~ d + x"])
@pytest.mark.parametrize("treated", [1, 2, 25])
def test_one_treated_cluster(formula, treated):
    # The other clusters are so noisy that the variance found is far above the classical one.
    data = panel(treated=treated).with_columns(y=pl.col("y") + 9 * pl.col("i").sin() * (pl.col("t") > 3))
    fit = lsqkit.fit(formula, data, cluster="i")
    assert np.isnan(fit.std_error[fit.terms.index("d")]) == (treated == 1)
    assert fit.std_error[fit.terms.index("x")] > 0
    assert (fit.test("d = 0", "x = 0")["p"][0] is None) == (treated == 1)


@pytest.mark.parametrize("formula", ["y ~ d + x | i + t", "y ~ d + x"])
def test_instruments_and_constraints(formula):
    data = panel().with_columns(e=3 * pl.col("d") + pl.col("z") / 9)
    tied = lsqkit.fit(formula.replace("x", "x + z"), data, cluster="i", constraints=["x + z = 1"])
    assert nulls(tied.coefficients()).tolist()[-3:] == [True, False, False]
    fit = lsqkit.fit(formula.replace("d + ", "") + " | e ~ d", data, cluster="i")
    assert nulls(fit.coefficients()).tolist()[-2:] == [False, True]
    assert fit.instrument_tests()["p"][0] is None


@pytest.mark.parametrize("options", [{"se": "hc0"}, {"cluster": "i"}], ids=str)
@pytest.mark.parametrize("absorbed", ["", "| i"])
def test_counts_are_copies_with_their_own_noise(options, absorbed):
    row = pl.int_range(400)
    data = panel().with_columns(b=1.0 * row.is_in([9, 10]), n=1 + 39 * (row == 9))
    fit = lsqkit.fit(f"y ~ x + b {absorbed}", data, counts="n", **options)
    assert nulls(fit.coefficients()).tolist()[-2:] == [False, "cluster" in options]


def test_very_many_columns():
    data = panel(150, 4)
    found = nulls(lsqkit.fit("y ~ x + C(i)", data, cluster="i").coefficients())
    assert found.tolist() == [True, False] + [True] * 149
    assert not nulls(lsqkit.fit("y ~ x + C(i)", data, se="hc1").coefficients()).any()


def test_the_verdict_does_not_depend_on_how_the_rows_arrive(monkeypatch, tmp_path):
    """Thirty terms lie about the limit, and most rows are alike."""
    data = panel(60, 6)
    leaks = np.linspace(0.19, 0.29, 30).tolist()
    i, late = pl.col("i"), pl.col("t") > 2
    terms = {f"v{k}": late * ((i == 2 * k) + (i == 2 * k + 1) * leak) for k, leak in enumerate(leaks)}
    data = pl.concat([data.with_columns(**terms)] * 3)
    formula = f"y ~ {' + '.join(terms)} | i"
    first = nulls(lsqkit.fit(formula, data, cluster="i").coefficients())
    assert 5 < first.sum() < 25
    shuffled = data.sample(fraction=1, shuffle=True, seed=1)
    shuffled[:300].write_csv(tmp_path / "a.csv")
    shuffled[300:].write_csv(tmp_path / "b.csv")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert (
            nulls(lsqkit.fit(formula, tmp_path / "*.csv", cluster="i", executor=pool).coefficients()) == first
        ).all()
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 5000)
    monkeypatch.setattr("lsqkit.limits.HELD_BYTES", 1 << 20)
    assert (nulls(lsqkit.fit(formula, shuffled, cluster="i").coefficients()) == first).all()


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_an_ordinary_fit_takes_no_probes(options, monkeypatch):
    data = panel(60, 60)
    fit = lsqkit.fit("y ~ x + z | i + t", data, **options)
    monkeypatch.delattr("lsqkit.covariance.guard._Probing.summed")
    close(lsqkit.fit("y ~ x + z | i + t", data, **options).std_error, fit.std_error)
    assert np.isfinite(lsqkit.fit("y ~ x + z", data, **options).std_error).all()


def test_a_blind_combination_of_sound_terms():
    data = panel().with_columns(
        pl.when(pl.int_range(400) == 0).then(200.0).otherwise(name).alias(name) for name in "xz"
    )
    fit = lsqkit.fit("y ~ x + z", data, se="hc1")
    assert not nulls(fit.coefficients()).any() and nulls(fit.estimate("x + z", "x - z")).tolist() == [
        True,
        False,
    ]
    assert fit.statistics()["f_statistic"][0] is None and noted(fit, "some combinations")
    assert fit.intervals(data).null_count().row(0)[2:] == (1,) * 5


def test_a_new_covariance_is_guarded_unasked(monkeypatch):
    def by_unit(regression, dataset):
        def scores(rows, batch):
            units = Labels.of(batch.columns["i"])
            return regression.influence.summed_scores(rows, units.codes, len(units.values))[0]

        (sums,) = dataset.each(scores, "Summing")
        return Meat(products=sums.mT @ sums, correction=1.0, df=49, label="errors by unit")

    monkeypatch.setattr("lsqkit.covariance.clustered.meat", by_unit)
    assert nulls(lsqkit.fit("y ~ d + x", panel(), cluster="i").coefficients()).tolist() == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("seed", range(12))
def test_no_joint_test_rests_on_an_eigenvalue_that_was_raised_to_zero(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((120, 6)) * 10.0 ** rng.integers(-3, 4, 6)
    y, ways = rng.standard_normal(120), np.column_stack([np.arange(120) // 15, np.arange(120) % 15])
    scores = X * (y - X @ np.linalg.lstsq(X, y)[0])[:, None] / X.std(axis=0)
    kernel = (ways[:, None] == ways).any(axis=2)
    is_definite = np.linalg.eigvalsh(scores.T @ kernel @ scores)[0] > 0
    fit = lsqkit.fit_arrays(X, y, intercept=False, cluster=list(ways.T))
    assert (fit.statistics()["f_statistic"][0] is not None) == is_definite
