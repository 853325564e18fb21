"""CR2 against its definition on the n × n hat matrix, and CR3 against fits without each cluster."""

import numpy as np
import polars as pl
import pytest
from samples import close, noted, on_dummies, same_table, table
from scipy import stats

import lsqkit

DATA = table(3).with_columns(near=pl.col("id") * 2 + pl.col("z").gt(0), pair=pl.int_range(120) // 3)
# The absorbed factors, and the clusters: none, nested, crossed, both, two nested, slopes, and small clusters.
DESIGNS = [
    ("", "id"),
    ("id", "id"),
    ("k", "id"),
    ("id + k + h", "id"),
    ("near + id^h + k", "id"),
    ("id[u] + k[u]", "id"),
    ("", "pair"),
    ("k + h", "pair"),
]
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def fitted(absorbed, data, terms="y + y2 ~ x + z + g", **options):
    return lsqkit.fit(terms + (f" | {absorbed}" if absorbed else ""), data, **options)


class Definition:
    """Pustejovsky and Tipton (2018), for the first columns of X."""

    def __init__(self, X, y, clusters):
        inverse = np.linalg.pinv(X, 1e-11)
        left = np.eye(len(X)) - X @ inverse
        self.coef, self.noise, self.parts = inverse @ y, y, []
        for rows in (clusters == each for each in np.unique(clusters)):
            values, vectors = np.linalg.eigh(left[np.ix_(rows, rows)])
            root = vectors * np.where(values > 1e-11, np.abs(values) + 1e-300, np.inf) ** -0.5 @ vectors.T
            self.parts.append(inverse[:, rows] @ root @ left[rows])

    def test(self, weights):
        """The covariance of the combinations, then F and its second degrees of freedom."""
        parts, k = weights @ np.array(self.parts)[:, : weights.shape[1]], len(weights)
        covariance = (parts @ self.noise).T @ (parts @ self.noise)
        parts = np.linalg.solve(np.linalg.cholesky(np.einsum("gsi,gti->st", parts, parts)), parts)
        M = np.einsum("gsi,hti->ghst", parts, parts)
        eta = k * (k + 1) / (np.einsum("ghst,ghts", M, M) + np.einsum("ghss,ghtt", M, M))
        values = weights @ self.coef[: weights.shape[1]]
        return (
            covariance,
            values @ np.linalg.solve(covariance, values) * (eta - k + 1) / (eta * k),
            eta - k + 1,
        )


@pytest.mark.parametrize("absorbed, cluster", DESIGNS)
def test_cr2_and_its_degrees_of_freedom(absorbed, cluster):
    fit = fitted(absorbed, DATA, cluster=cluster, se="cr2", weights="w", counts="c")
    X, rows = on_dummies(DATA, absorbed, weighted=True)
    for output in "y", "y2":
        truth = Definition(
            X, rows[output].to_numpy() * np.sqrt(rows["w"].to_numpy()), rows[cluster].to_numpy()
        )
        found = fit.coefficients().filter(pl.col("term") != "Intercept", output=output)
        expected = [truth.test(row[None]) for row in np.eye(4)]
        close(found["std_error"] ** 2, [each[0][0, 0] for each in expected], 1e-9)
        close(found["df"], [each[2] for each in expected], 1e-9)
        close(found["p"], [stats.f.sf(f, 1, df) for _, f, df in expected], 1e-8)
        close(
            fit.test("x = 0", "g").filter(output=output)["f", "df_den"].row(0),
            truth.test(np.eye(4)[[0, 2, 3]])[1:],
            1e-8,
        )
        close(
            fit.anova().filter(output=output, term="g")["f", "df_den"].row(0),
            truth.test(np.eye(4)[2:])[1:],
            1e-8,
        )
        _, f, df = truth.test(np.eye(4))
        close(fit.statistics().filter(output=output)["f_pvalue"], stats.f.sf(f, 4, df), 1e-7)


@pytest.mark.parametrize("absorbed, cluster", DESIGNS)
def test_cr3_is_the_jackknife(absorbed, cluster):
    fit = fitted(absorbed, DATA, cluster=cluster, se="cr3", weights="w", counts="c")
    X, rows = on_dummies(DATA, absorbed, weighted=True)
    y, clusters = rows["y2"].to_numpy() * np.sqrt(rows["w"].to_numpy()), rows[cluster].to_numpy()
    without = [np.linalg.lstsq(X[clusters != each], y[clusters != each], 1e-11)[0] for each in set(clusters)]
    steps, count = (without - np.linalg.lstsq(X, y, 1e-11)[0])[:, :4], len(without)
    close(fit.coef_cov[1, -4:, -4:], steps.T @ steps * (count - 1) / count, 1e-8)
    assert fit.test("x")["df_den"][0] == count - 1 and "df" not in fit.coefficients().columns


def test_every_answer_has_its_own_degrees_of_freedom(tmp_path):
    fitted("", DATA, "y ~ x + z + g", cluster="id", se="cr2").save(tmp_path / "fit.json")
    fit, X = lsqkit.load(tmp_path / "fit.json"), on_dummies(DATA, "")[0]
    truth, mean = Definition(X, DATA["y"].to_numpy(), DATA["id"].to_numpy()), X.mean(axis=0)

    def df(*weights):
        return truth.test(np.array([weights]))[2]

    close(fit.estimate("x - 2 * z")["df"], df(1, -2), 1e-9)
    close(fit.slopes("z", DATA)["df"], df(0, 1), 1e-9)
    close(fit.means("g")["df"][1], df(*mean[:2], 1, 0, 1), 1e-9)
    close(fit.trends("g", 1)["df"], df(0, 0, 0, 1), 1e-9)
    close(fit.pairwise("g", against="b")["df"], [df(0, 0, 1), df(0, 0, -1, 1)], 1e-9)
    pairs = fit.pairwise("g")
    close(pairs["df"], [df(0, 0, 1), df(0, 0, 0, 1), df(0, 0, 1, -1)], 1e-9)
    close(pairs["p"], stats.studentized_range.sf(np.abs(pairs["t"]) * 2**0.5, 3, pairs["df"]), 1e-6)
    bands = fit.intervals(DATA.head(3))
    close(
        (bands["conf_high"] - bands["fit"]) / bands["se_fit"],
        [stats.t.ppf(0.975, df(*row)) for row in X[:3]],
        1e-9,
    )
    small = fitted("", DATA, "y ~ x + z", cluster="id", se="cr2")
    close(lsqkit.anova([small, fit])["p"][-1], fit.test("g")["p"][0])
    assert f"{df(1):.1f}" in str(fit) and f"F(4, {truth.test(np.eye(4))[2]:.2f})" in str(fit)


@pytest.mark.parametrize("size", [1e2, 1e4, 1e5])
def test_a_cluster_that_dwarfs_the_rest_leaves_the_degrees_of_freedom_their_digits(size):
    data = DATA.with_columns(z=pl.when(pl.col("id") == 3).then(pl.col("z") * size).otherwise("z"))
    fit = fitted("", data, "y ~ x + z + g", cluster="id", se="cr2")
    truth = Definition(on_dummies(data, "")[0], data["y"].to_numpy(), data["id"].to_numpy())
    close(fit.coefficients()["df"][1:], [truth.test(row[None])[2] for row in np.eye(4)], 1e-5)
    close(fit.test("x", "z")["df_den"], truth.test(np.eye(2))[2], 1e-5)


@pytest.mark.parametrize("se", ["cr2", "cr3"])
def test_what_one_cluster_decides_is_null_and_dummies_equal_absorbing(se):
    dummies, absorbed = (
        lsqkit.fit(f"y ~ x {part}", DATA, cluster="id", se=se) for part in ("+ C(id)", "| id")
    )
    same_table(dummies.coefficients().filter(term="x"), absorbed.coefficients())
    fit = lsqkit.fit("y ~ x + I(pair == 3)", DATA.head(120 if se == "cr2" else 15), cluster="pair", se=se)
    assert np.isnan(fit.std_error).tolist() == [False, False, True] and noted(fit, "cannot estimate")


@pytest.mark.parametrize("se", ["cr2", "cr3"])
@pytest.mark.parametrize("absorbed, cluster", DESIGNS[3::2])
def test_batches_and_order_change_nothing(se, absorbed, cluster, request, monkeypatch):
    whole = fitted(absorbed, DATA, cluster=cluster, se=se)
    request.getfixturevalue("small_batches")
    monkeypatch.setattr("lsqkit.covariance.cluster_sums._CELLS_AT_ONCE", 8)
    pieces = fitted(absorbed, DATA.sample(fraction=1, shuffle=True, seed=0), cluster=cluster, se=se)
    same_table(pieces.coefficients(), whole.coefficients(), 1e-9)


def test_a_saved_file_does_not_grow_with_the_clusters(tmp_path):
    sizes = []
    for rows in 600, 30_000:
        fit = lsqkit.fit("y ~ x + z + u", table(0, rows), cluster=np.arange(rows) // 3, se="cr2")
        fit.save(tmp_path / "fit.json")
        sizes.append((tmp_path / "fit.json").stat().st_size)
        assert lsqkit.load(tmp_path / "fit.json").coefficients().equals(fit.coefficients())
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 1 | x ~ z"])
def test_the_note_names_a_remedy_that_the_fit_takes(formula):
    fit = lsqkit.fit(formula, DATA, cluster="id")
    assert noted(fit, 'se="cr2"') and not noted(fit, "cr3") and not noted(fit, "bootstrap")
    assert not noted(lsqkit.fit(formula, DATA, cluster="id", se="cr2"), "few clusters")
    assert not lsqkit.fit("y ~ x", DATA, cluster="id", se="cr2").notes


def test_refusals(monkeypatch):
    for formula, options, words in [
        ("y ~ x", {"se": "cr2"}, "needs cluster="),
        ("y ~ x", {"se": "cr3", "cluster": ["id", "k"]}, "one way"),
        ("y ~ x", {"se": "cr2", "cluster": "id", "subset": "id == 1"}, "at least 2 clusters"),
        ("y ~ x | z ~ u", {"se": "cr3", "cluster": "id"}, "instruments"),
    ]:
        with pytest.raises(lsqkit.OptionError, match=words):
            lsqkit.fit(formula, DATA, **options)
    with pytest.raises(lsqkit.OptionError, match="cr2"):
        lsqkit.fit("y ~ x", DATA, cluster="id", se="cr2").invert(5)
    monkeypatch.setattr("lsqkit.limits.LEVERAGE_LEVELS", 2)
    with pytest.raises(lsqkit.LimitError, match="not nested"):
        lsqkit.fit("y ~ x | k", DATA, cluster="id", se="cr3")
    monkeypatch.setattr("lsqkit.limits.CR2_CELLS", 8)
    with pytest.raises(lsqkit.LimitError, match="cr3"):
        lsqkit.fit("y ~ x", DATA, cluster="id", se="cr2")
