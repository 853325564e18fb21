import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import close, noted, same_fit, same_table, table
from scipy import stats

import lsqkit

DATA = table()
seeds = st.integers(0, 2**32 - 1)


@given(seeds)
def test_weighted_coefficients_are_exact(seed):
    rng = np.random.default_rng(seed)
    X, y, w = (
        rng.standard_normal((40, 4)) + np.array([0, 0, 1e3, 1e9]),
        rng.standard_normal(40),
        10 ** rng.uniform(-6, 6, 40),
    )
    fit, truth = lsqkit.fit_arrays(X, y, weights=w), exact.solve(exact.with_intercept(X), y, w)
    assert exact.digits(fit.coef, truth.coef) >= 14
    assert exact.digits(fit.std_error, truth.std_error) >= 14


@pytest.mark.parametrize("unit", [1e-250, 1e250])
def test_the_scale_of_the_weights_changes_no_coefficient(unit, small_batches):
    plain, scaled = (
        lsqkit.fit("y ~ x * g", DATA, weights=DATA["w"] * size, se="hc3") for size in (1.0, unit)
    )
    close(scaled.coefficients().drop("output", "term"), plain.coefficients().drop("output", "term"))


@given(seeds)
def test_known_sigma(seed):
    data = table(seed, 30)
    X, y, s = np.c_[np.ones(30), data["x"]], data["y"].to_numpy(), data["w"].to_numpy()
    fit = lsqkit.fit("y ~ x", data, sigma="w")
    close(fit.coef, lsqkit.fit("y ~ x", data, weights=1 / s**2).coef, 1e-15)
    close(fit.std_error, np.sqrt(np.linalg.inv(X.T / s**2 @ X).diagonal()))
    close(fit.coefficients()["conf_high"], fit.coef + stats.norm.ppf(0.975) * fit.std_error)
    chi2, row = (((y - X @ fit.coef) / s) ** 2).sum(), fit.statistics().row(0, named=True)
    close([row["chi2"], row["chi2_pvalue"]], [chi2, stats.chi2.sf(chi2, 28)])
    close([fit.loglik, row["aic"]], np.array([1, -2]) * stats.norm.logpdf(y, X @ fit.coef, s).sum() + [0, 4])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w"},
        {"sigma": "w"},
        {"se": "hc1"},
        {"se": "hc3", "weights": "w"},
        {"cluster": "id"},
        {"ridge": "auto"},
        {"ridge": 2.0},
        {"lasso": "auto"},
    ],
    ids=str,
)
@settings(max_examples=2)
@given(seed=seeds)
def test_counts_equal_repeated_rows_in_every_table(options, seed):
    data = table(seed)
    repeated, used = data[np.repeat(np.arange(120), data["c"])], data.filter(pl.col("c") > 0)
    formula = "y + y2 ~ ns(x, 3) + poly(z, 2) + scale(u) * g"
    counted, copied = (
        lsqkit.fit(formula, data, counts="c", **options),
        lsqkit.fit(formula, repeated, **options),
    )
    first_copies = 2 * (used["c"].cum_sum() - used["c"]).to_numpy()[:, None] + np.arange(2)
    same_table(counted.diagnostics(used), copied.diagnostics(repeated)[first_copies.ravel()], 1e-8)
    tables = [
        lambda fit: fit.coefficients(),
        lambda fit: fit.statistics(),
        lambda fit: fit.intervals(used),
    ]
    if not {"ridge", "lasso"} & options.keys():
        tables += [
            lambda fit: fit.anova(1),
            lambda fit: fit.anova(2),
            lambda fit: fit.vif(),
            lambda fit: fit.test("g[b] = g[c]"),
        ]
    for made in tables:
        same_table(made(counted), made(copied), 1e-8)
    close(counted.loglik, copied.loglik)


@given(seeds)
@settings(max_examples=10)
def test_several_outputs_equal_separate_fits_and_the_whitened_fit(seed):
    data, rng = table(seed, 40), np.random.default_rng(seed)
    X, Y, w = data["x", "z"].to_numpy(), data["y", "y2", "y3"].to_numpy(), data["w"].to_numpy()
    joint = lsqkit.fit_arrays(X, Y, weights=w)
    for k in range(3):
        alone = lsqkit.fit_arrays(X, Y[:, k], weights=w)
        close([joint.coef[:, k], joint.std_error[:, k]], [alone.coef, alone.std_error], 1e-14)
    residuals = Y - joint.predict(X)
    products = residuals.T * w @ residuals
    close(joint.residual_cov, products / 37)

    root = np.linalg.cholesky(np.cov(rng.standard_normal((3, 9))))
    known = lsqkit.fit_arrays(X, Y, weights=w, noise_cov=root @ root.T)
    whitened = lsqkit.fit_arrays(X, np.linalg.solve(root, Y.T).T, sigma=w**-0.5)
    close(known.coef, whitened.coef @ root.T)
    close(known.std_error**2, whitened.std_error**2 @ root.T**2)
    close(known.manova()["statistic"], ((whitened.coef / whitened.std_error)[1:] ** 2).sum(axis=1))
    for fit, covariance in (joint, products / 40), (known, root @ root.T):
        close(
            fit.loglik,
            sum(
                stats.multivariate_normal.logpdf(e, cov=covariance / p)
                for e, p in zip(residuals, w, strict=True)
            ),
        )


def test_hundreds_of_outputs_keep_no_square_matrix_unless_asked(small_batches):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((50, 3)), rng.standard_normal((50, 300)) + 1e6
    lean, full = lsqkit.fit_arrays(X, Y), lsqkit.fit_arrays(X, Y, residual_cov=True)
    same_fit(lean, full)
    assert lean._model.moments.gram.shape == (4, 304)
    with pytest.raises(lsqkit.OptionError, match="residual_cov=True"):
        _ = lean.residual_cov
    close(full.residual_cov, np.cov((Y - full.predict(X)).T, ddof=4), atol=1e-9)


@pytest.mark.parametrize("kind", ["weights", "sigma"])
def test_95_percent_intervals_cover(kind):
    """Each of 4,000 outputs is one repetition of the experiment."""
    rng = np.random.default_rng(0)
    x, w = np.linspace(0, 1, 8), rng.uniform(1, 9, 8)
    Y = 1 + 2 * x[:, None] + 3 / w[:, None] ** 0.5 * rng.standard_normal((8, 4000))
    fitted, new = {"weights": (w, 4.0), "sigma": (3 / w**0.5, 1.5)}[kind]
    fit = lsqkit.fit_arrays(x, Y, **{kind: fitted})
    slopes, rows = fit.coefficients().filter(term="x0"), fit.intervals([0.5], **{kind: new})
    reading = 2 + 1.5 * rng.standard_normal(4000)
    for limits, prefix, truth in (slopes, "conf", 2), (rows, "conf", 2), (rows, "pred", reading):
        low, high = limits[f"{prefix}_low", f"{prefix}_high"].to_numpy().T
        assert abs(np.mean((low < truth) & (truth < high)) - 0.95) < 0.012


def test_95_percent_intervals_cover_with_counts():
    """Each repetition draws 60 rows from 40 possible ones, and tallies them."""
    rng = np.random.default_rng(0)
    x = np.repeat(np.linspace(0, 1, 8), 5)
    y, covered = 1 + 2 * x + np.tile([-3, -1, 0, 1, 3], 8), []
    for counts in rng.multinomial(60, np.full(40, 1 / 40), 1000):
        low, high = lsqkit.fit_arrays(x, y, counts=counts).coefficients().row(1)[-2:]
        covered.append(low < 2 < high)
    assert abs(np.mean(covered) - 0.95) < 0.02


def test_an_interval_uses_the_new_rows_own_weight():
    heavy = DATA.with_columns(pl.col("w") * 10_000)
    fit = lsqkit.fit("y ~ x", heavy, weights="w")
    same_table(fit.intervals(heavy), lsqkit.fit("y ~ x", DATA, weights="w").intervals(DATA))
    same_table(fit.intervals(heavy.drop("w"), weights=heavy["w"]), fit.intervals(heavy))
    for made in (fit, lsqkit.fit("y ~ x", heavy, weights=heavy["w"])):
        with pytest.raises(lsqkit.OptionError, match="need their own"):
            made.diagnostics(heavy.drop("w"))


def test_degrees_of_freedom():
    assert lsqkit.fit("y ~ x", {"x": [1, 2, 3], "y": [1, 3, 2]}, counts=[10, 10, 10]).df_resid == 28
    fit = lsqkit.fit("y ~ x", DATA.head(10), weights=[0] * 4 + [1] * 6)
    assert fit.df_resid == 4 and noted(fit, "4 rows", "0")


def test_weighted_leverages_sum_to_the_rank():
    close(lsqkit.fit("y ~ x * g", DATA, weights="w").diagnostics(DATA)["leverage"].sum(), 6)


def test_weights_and_clusters_follow_the_dropped_rows(small_batches, tmp_path):
    holed = DATA.with_columns(pl.when(pl.col("c") > 0).then("x"))
    holed.write_csv(tmp_path / "holed.csv")
    expected = lsqkit.fit("y ~ x", holed.drop_nulls(), weights="w", cluster="id")
    for data in (holed, tmp_path / "holed.csv"):
        same_fit(
            lsqkit.fit("y ~ x", data, weights=DATA["w"].to_list(), cluster=DATA["id"].cast(str)), expected
        )


def at_row_3(value):
    return np.where(np.arange(120) == 3, value, 1.0)


@pytest.mark.parametrize(
    "options, words",
    [
        ({"weights": at_row_3(-1)}, "weights=.*row 3"),
        ({"weights": at_row_3(np.inf)}, "weights=.*row 3"),
        ({"weights": "z"}, "weights=.*column 'z'"),
        ({"weights": "g"}, "'g'"),
        ({"weights": np.zeros(120)}, "weights= is zero"),
        ({"weights": np.ones(119)}, "weights= has 119 values"),
        ({"weights": np.ones(121)}, "weights= has 121 values"),
        ({"weights": pd.Series(np.ones(120))[::-1]}, "weights=.*index"),
        ({"sigma": at_row_3(0)}, "sigma=.*row 3"),
        ({"counts": at_row_3(1.5)}, "counts=.*row 3"),
        ({"weights": "w", "sigma": "w"}, "not both"),
        ({"noise_cov": [[1, 0.5], [0, 1]]}, "noise_cov=.*not symmetric"),
        ({"noise_cov": [[1, 2], [2, 1]]}, "noise_cov=.*not positive definite"),
        ({"noise_cov": np.eye(3)}, "noise_cov=.*2 × 2"),
        ({"noise_cov": np.eye(2), "se": "hc1"}, "noise_cov="),
        ({"cluster": "id", "se": "hc3"}, "cluster="),
        ({"cluster": np.ones(120)}, "at least 2 clusters"),
        ({"se": "robust"}, "se="),
        ({"standardize": True}, "standardize="),
        ({"executor": 4}, "executor="),
        ({"separator": ";"}, "separator="),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(lsqkit.LsqkitError, match=words):
        lsqkit.fit("y + y2 ~ x", DATA.to_pandas(), **options)


def test_series_in_a_dict_have_an_index_too():
    frame = DATA.to_pandas()
    with pytest.raises(lsqkit.OptionError, match="index"):
        lsqkit.fit("y ~ x", {"y": frame.y, "x": frame.x}, weights=frame.w[::-1])
