"""On pure noise, a test that is not null rejects at about its level, where its assumptions hold.

Each output is one trial. A seed draws a new design.
"""

import os

import numpy as np
import pytest

import lsqkit

CASES = int(os.environ.get("LSQKIT_CASES", "1"))
UNITS, TIMES, LEVEL = 50, 40, 0.05
UNIT, TIME = np.divmod(np.arange(UNITS * TIMES), TIMES)
# Clustered and Driscoll-Kraay errors assume many clusters and many times, so they have 200 of each.
CLUSTER, PERIOD = np.arange(len(UNIT)) // 10, np.arange(len(UNIT)) % 200

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def independent(rng, data, count):
    return rng.standard_normal((count, len(UNIT)))


def weighted(rng, data, count):
    return independent(rng, data, count) / np.sqrt(data["w"])


def unequal(rng, data, count):
    return independent(rng, data, count) * (0.5 + np.abs(data["x"]))


def heavy_tailed(rng, data, count):
    return rng.standard_t(2, (count, len(UNIT)))


def by_cluster(rng, data, count):
    return independent(rng, data, count) + rng.standard_normal((count, 200))[:, CLUSTER] * data["x"]


def by_period(rng, data, count):
    return independent(rng, data, count) + rng.standard_normal((count, 200))[:, PERIOD] * data["x"]


def by_both(rng, data, count):
    return by_cluster(rng, data, count) + by_period(rng, data, count)


def autoregressive(rng, data, count):
    noise = independent(rng, data, count).reshape(count, UNITS, TIMES)
    for t in range(1, TIMES):
        noise[..., t] = 0.3 * noise[..., t - 1] + np.sqrt(1 - 0.3**2) * noise[..., t]
    return noise.reshape(count, -1)


IN_TIME = {"time": "t", "unit": "i"}
# The options, and noise that meets their assumptions.
ERRORS = {
    "classical": ({}, independent),
    "weights": ({"weights": "w"}, weighted),
    **{se: ({"se": se, "weights": "w"}, unequal) for se in ("hc0", "hc1", "hc2", "hc3")},
    "clusters": ({"cluster": "c"}, by_cluster),
    "cr2": ({"cluster": "c", "se": "cr2"}, by_cluster),
    "cr3": ({"cluster": "c", "se": "cr3"}, by_cluster),
    "conley": ({"se": "conley", "location": ["lat", "c"], "cutoff": 50}, by_cluster),
    "two ways": ({"cluster": ["c", "s"]}, by_both),
    "newey-west": ({"se": "hac", "lags": 4, **IN_TIME}, autoregressive),
    "driscoll-kraay": ({"se": "driscoll_kraay", "lags": 1, "time": "s"}, by_period),
}
MODELS = {
    "plain": ("x + z + g", {}),
    "absorbed": ("x + z + g | i + t", {}),
    "instruments": ("z + g | x ~ v", {}),
    "absorbed instruments": ("z + g | i | x ~ v", {}),
    "constraints": ("x + z + g + v", {"constraints": ["z = v"]}),
    "least norm": ("x + z + g + v + I(2 * v)", {"aliased": "min_norm"}),
}
OTHERS = {
    "known variances": ({"sigma": "sd"}, weighted),
    "slack bounds": ({"bounds": (-9, 9)}, independent),
    "huber": ({"loss": "huber"}, heavy_tailed),
    "ar1": ({"correlation": "ar1", **IN_TIME}, autoregressive),
    "flat prior": ({"prior_sd": 100}, independent),
}


def design(rng):
    v, own, z = rng.standard_normal((3, len(UNIT)))
    w = rng.uniform(0.5, 3, len(UNIT))
    columns = {"x": v + own / 2, "z": z + np.sin(UNIT), "v": v, "g": rng.choice(list("abc"), len(UNIT))}
    return columns | {
        "i": UNIT,
        "t": TIME,
        "c": CLUSTER,
        "s": PERIOD,
        "w": w,
        "sd": w**-0.5,
        "lat": TIME % 10 / 50,
    }


def fitted(terms, data, noise, **options):
    outputs = {f"y{k}": values for k, values in enumerate(noise)}
    return lsqkit.fit(f"{' + '.join(outputs)} ~ {terms}", data | outputs, **options)


def check_rates(fits):
    """Small samples may move a rate by two fifths, and chance by five deviations."""
    asked = [
        lambda fit: fit.coefficients().filter(term="x"),
        lambda fit: fit.test("x = 0", "g"),
        lambda fit: fit.estimate("x - z"),
        lambda fit: fit.pairwise("g").group_by("output").min(),
    ]
    for p in np.array([[ask(fit)["p"].to_numpy() for ask in asked] for fit in fits]).swapaxes(0, 1):
        assert not np.isnan(p).any()
        assert abs((p < LEVEL).mean() - LEVEL) < 0.4 * LEVEL + 5 * np.sqrt(LEVEL / p.size)


def trials(terms, options, noise, count):
    for seed in range(CASES):
        rng = np.random.default_rng([seed, len(terms), len(str(options))])
        data = design(rng)
        yield fitted(terms, data, noise(rng, data, count), **options)


@pytest.mark.parametrize(
    "model, errors",
    [
        (model, errors)
        for model in MODELS
        for errors in ERRORS
        if errors != "cr3" or "instruments" not in model
    ],
)
def test_each_kind_of_error(model, errors):
    (terms, own), (options, noise) = MODELS[model], ERRORS[errors]
    check_rates(trials(terms, own | options, noise, 190))


@pytest.mark.parametrize("name", OTHERS)
def test_the_other_estimators(name):
    check_rates(trials("x + z + g", *OTHERS[name], 100))


def test_plain_terms_beside_a_smooth():
    def bent(rng, data, count):
        return weighted(rng, data, count) + np.sin(2 * data["v"])

    check_rates(trials("x + z + g + s(v, k=12)", {"weights": "w"}, bent, 100))


@pytest.mark.parametrize("seed", range(CASES))
def test_the_remedies_for_twelve_unequal_clusters(seed):
    rng, found = np.random.default_rng(seed), {"hc1": [], "cr2": [], "cr3": [], "bootstrap": []}
    cluster = np.arange(12).repeat(np.geomspace(10, 200, 12).round().astype(int))
    for _ in range(8):
        data = {"c": cluster, "x": 1.0 * np.isin(cluster, rng.choice(12, 4, replace=False))}
        noise = rng.standard_normal((100, 12))[:, cluster] + 2 * rng.standard_normal((100, len(cluster)))
        for se in "cr3", "cr2", "hc1":
            fit = fitted("x", data, noise, cluster="c", se=se)
            found[se] += fit.test("x")["p"].to_list()
        rows = data | {f"y{k}": values for k, values in enumerate(noise)}
        found["bootstrap"] += fit.bootstrap("x = 0", rows, draws=399)["p"].to_list()
    default, *remedies = (np.mean(np.array(p) < LEVEL) for p in found.values())
    assert default > 0.1 and all(0.02 < rate < 0.1 for rate in remedies)


@pytest.mark.parametrize("seed", range(CASES))
def test_the_tests_of_residuals_of_instruments_and_against_a_control(seed):
    rng = np.random.default_rng(seed)
    data = design(rng)
    noise = weighted(rng, data, 190)
    fit, rows = (
        fitted("x + z + g", data, noise, weights="w"),
        data | {f"y{k}": own for k, own in enumerate(noise)},
    )
    weak = fitted("g | x ~ z", data, noise, se="hc1").instrument_tests().filter(test="anderson_rubin")
    against = fit.pairwise("g", against="a").group_by("output").min()
    for table in weak, against, *fit.residual_tests(rows).drop_nulls("p").partition_by("test"):
        assert 0 < (table["p"] < LEVEL).mean() < 0.12


def test_a_known_covariance_between_rows():
    def fit(seed):
        rng = np.random.default_rng(seed)
        data = {name: values[:60] for name, values in design(rng).items()}
        covariance = 0.8 ** np.abs(np.subtract.outer(range(60), range(60)))
        return fitted(
            "x + z + g", data, rng.multivariate_normal(np.zeros(60), covariance, 190), row_cov=covariance
        )

    check_rates(map(fit, range(CASES)))


@pytest.mark.parametrize("errors", ["hc0", "hc1", "clusters", "two ways", "driscoll-kraay"])
@pytest.mark.parametrize("absorbed", ["", "| i"])
@pytest.mark.parametrize("seed", range(CASES))
def test_terms_that_one_row_or_cluster_decides_are_null(errors, absorbed, seed):
    rng = np.random.default_rng(seed)
    data, row = design(rng), rng.integers(len(UNIT))
    ways = {"clusters": CLUSTER, "driscoll-kraay": PERIOD}.get(errors, np.arange(len(UNIT)))
    data["d"] = np.where(ways == ways[row], (-1.0) ** np.cumsum(ways == ways[row]), 0.0)
    fit = fitted(f"x + d {absorbed}", data, independent(rng, data, 5), **ERRORS[errors][0])
    found = fit.coefficients()
    assert found.filter(term="d")["p"].null_count() == 5 and not found.filter(term="x")["p"].null_count()
