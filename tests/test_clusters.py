"""Clusters in several ways, and their degrees of freedom under absorbed factors."""

import exact
import numpy as np
import pytest
from samples import close, noted, same_fit, table

import lsqkit
from lsqkit.errors import OptionError


def by_pairs(data, X, ways, used):
    """The covariance from every pair of rows that shares a cluster, where `used` parameters count."""
    truth, n = exact.solve(X, data["y"].to_numpy()), len(data)
    keys = [data[way].to_numpy() for way in ways]
    share = np.any([own[:, None] == own for own in keys], axis=0)
    influence = exact.floats(truth.inverse * truth.weighted.transpose()) * list(map(float, truth.residuals))
    fewest = min(len(set(own)) for own in keys)
    return influence @ share @ influence.T * fewest / (fewest - 1) * (n - 1) / (n - used)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("ways", [["id", "c"], ["id", "g", "k"]])
def test_several_ways(seed, ways, small_batches):
    data = table(seed)
    fit = lsqkit.fit("y ~ x + z + u", data, cluster=ways)
    values, vectors = np.linalg.eigh(by_pairs(data, exact.with_intercept(data["x", "z", "u"]), ways, 4))
    close(fit.coef_cov, vectors * values.clip(0) @ vectors.T, 1e-9, 1e-15)
    assert noted(fit, "negative eigenvalues") == (values[0] < 0)
    assert fit.test("x = 0")["df_den"][0] == min(data[way].n_unique() for way in ways) - 1


@pytest.mark.parametrize(("way", "used"), [("id", 1 + 3), ("third", 1 + 3), ("h", 1 + 12 + 2)])
def test_a_nested_factor_counts_once(way, used, small_batches):
    data = table(5)
    data = data.with_columns(third=data["id"] % 3)
    X = np.column_stack([data["x"], data["id"].to_dummies(), data["g"].to_dummies(drop_first=True)]) * 1.0
    close(lsqkit.fit("y ~ x | id + g", data, cluster=way).coef_cov, by_pairs(data, X, [way], used)[0, 0])


def test_the_slopes_of_a_nested_factor_count():
    data = table(7)
    ones = data["id"].to_dummies().to_numpy() * 1.0
    X = np.column_stack([data["x"], ones, ones * data["u"].to_numpy()[:, None]])
    close(lsqkit.fit("y ~ x | id[u]", data, cluster="id").coef_cov, by_pairs(data, X, ["id"], 2 + 12)[0, 0])


def test_ways_as_arrays_and_tables():
    data = table(6)
    named = lsqkit.fit("y ~ x", data, cluster=("id", "c"))
    for ways in ["id", data["c"]], data["id", "c"], data["id", "c"].to_numpy():
        same_fit(lsqkit.fit("y ~ x", data, cluster=ways), named)
    arrays = lsqkit.fit_arrays(data["x"], data["y"], cluster=[data["id"], data["c"]])
    close(arrays.std_error, named.std_error)
    same_fit(lsqkit.fit("y ~ x", data, cluster=["id"]), lsqkit.fit("y ~ x", data, cluster=list(data["id"])))


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_cross_validation_takes_one_way(penalty):
    with pytest.raises(OptionError, match="one column"):
        lsqkit.fit("y ~ x", table(), cluster=["id", "g"], **{penalty: "auto"})
