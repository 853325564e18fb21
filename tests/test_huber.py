"""Huber's estimate against its defining equations, solved exactly, and against statsmodels."""

import exact
import numpy as np
import polars as pl
import pytest
from flint import fmpq
from samples import close, noted, same_fit, table

import lsqkit
from lsqkit.estimators import huber

# The tuning constant and the MAD's divisor, as in MASS::rlm.
K, QUARTILE = 1.345, 0.6745


def exact_estimate(X, y, residuals):
    """The equations are linear once `residuals` show which rows are outliers and which are the median."""
    n = len(residuals)
    middles = np.argsort(np.abs(residuals))[[(n - 1) // 2, n // 2]]
    signs, share = np.sign(residuals), np.bincount(middles, minlength=n) / 2
    inside = np.abs(residuals) <= K * (share @ np.abs(residuals)) / QUARTILE
    # The clipped residuals are this matrix times the residuals.
    clip = exact.matrix(np.diag(inside * 1.0)) + exact.matrix(np.outer(signs * ~inside, share * signs)) * (
        fmpq(1345, 1000) / fmpq(6745, 10000)
    )
    left = X.transpose() * clip
    return exact.floats((left * X).solve(left * y))[:, 0]


@pytest.mark.parametrize("seed", range(24))
def test_the_estimating_equations_hold(seed):
    rng = np.random.default_rng(seed)
    n, p = int(rng.integers(15, 80)), int(rng.integers(1, 5))
    X = exact.conditioned(rng, n, p, 10.0 ** rng.integers(0, 7)) + rng.choice([0, 1e3])
    y = X @ rng.standard_normal(p) + rng.standard_t(2, n)
    y[: n // 10] += 10.0 ** rng.integers(0, 14)
    fit = lsqkit.fit_arrays(X, y, loss="huber")
    expected = exact_estimate(exact.matrix(exact.with_intercept(X)), exact.matrix(y), fit.residuals(X, y))
    assert 11 <= fit.digits <= exact.digits(fit.coef, expected, fit.std_error) + 0.1


def test_agrees_with_statsmodels():
    from statsmodels.api import RLM

    data = table()
    fit, X = lsqkit.fit("y ~ x + z", data, loss="huber"), exact.with_intercept(data["x", "z"].to_numpy())
    peer = RLM(data["y"].to_numpy(), X).fit(
        scale_est=lambda model, r: np.median(np.abs(r)) / QUARTILE, conv="coefs", tol=1e-14, maxiter=500
    )
    close(fit.coef, peer.params, 1e-9)
    close(fit.diagnostics(data)["robust_weight"], peer.weights, 1e-9)
    # statsmodels divides the variance of ψ' by n, and R by n − 1.
    close(fit.std_error, peer.bse, 1e-3)


def test_counts_weights_and_outputs(small_batches, tmp_path):
    data = table()
    repeated = data[np.repeat(np.arange(len(data)), data["c"])]
    fit = lsqkit.fit("y + y2 ~ x + g", data, loss="huber", counts="c", weights="w")
    same_fit(fit, lsqkit.fit("y + y2 ~ x + g", repeated, loss="huber", weights="w"))
    root = repeated["w"].sqrt().to_numpy()[:, None]
    X = np.column_stack([np.ones(len(root)), repeated["x"], repeated["g"] == "b", repeated["g"] == "c"])
    scaled = lsqkit.fit_arrays(X * root, repeated["y2"].to_numpy() * root[:, 0], False, loss="huber")
    close(fit.coef[:, 1], scaled.coef)
    close(fit.std_error[:, 1], scaled.std_error)

    fit.save(tmp_path / "fit.json")
    same_fit(lsqkit.load(tmp_path / "fit.json"), fit)
    fit.report(data, tmp_path / "page.html")
    assert "Huber" in (tmp_path / "page.html").read_text()


def test_rows_that_fit_exactly_outvote_an_outlier():
    x = np.arange(20.0)
    fit = lsqkit.fit("y ~ x", {"x": x, "y": np.where(x == 7, 1e6, 1 + 2 * x)}, loss="huber")
    close(fit.coef, [1, 2], 1e-15)
    assert noted(fit, "scale is 0")
    close(lsqkit.fit("y ~ x", {"x": x, "y": 1 + 2 * x}, loss="huber").coef, [1, 2], 1e-15)
    level = lsqkit.fit("y ~ x", {"x": x, "y": np.where(x == 7, 1e6, 3.0)}, loss="huber")
    assert (level.coef.tolist(), level.digits) == ([3, 0], 15)


def test_no_convergence_is_an_error(monkeypatch):
    monkeypatch.setattr(huber, "_MOST_STEPS", 2)
    with pytest.raises(lsqkit.SolveError, match="did not converge"):
        lsqkit.fit("y ~ x", table(), loss="huber")


def test_an_aliased_term_changes_nothing():
    data = table().with_columns(twice=2 * pl.col("x"))
    fit = lsqkit.fit("y ~ x + twice", data, loss="huber")
    close(fit.coef, [*lsqkit.fit("y ~ x", data, loss="huber").coef, np.nan])


@pytest.mark.parametrize("size", [1e22, 1e30, 9.97e36, -1e100, 1e300])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}], ids=str)
def test_the_size_of_an_outlier_does_not_matter(size, options):
    def fitted(value):
        data = table().with_columns(y=pl.when(pl.int_range(120) % 50 == 7).then(value).otherwise("y"))
        return lsqkit.fit("y ~ x + g", data, loss="huber", **options)

    fit, mild = fitted(size), fitted(np.sign(size) * 1e4)
    assert exact.digits(fit.coef, mild.coef, mild.std_error) >= fit.digits >= 12
    close(fit.std_error, mild.std_error)
    close(fit.anova()["f"][:2], mild.anova()["f"][:2])


def test_digits_allow_for_a_scale_that_feeds_back():
    """With few rows and many outliers, an error in the scale comes back almost whole in the median."""
    for seed in range(400):
        rng = np.random.default_rng(seed)
        n, p = int(rng.integers(8, 50)), int(rng.integers(1, 5))
        X, y = rng.standard_normal((n, p)), rng.standard_t(2, n)
        y[: int(n * rng.uniform(0, 0.3))] += 10.0 ** rng.integers(0, 5)
        fit = lsqkit.fit_arrays(X, y, loss="huber")
        if not noted(fit, "scale is 0"):
            expected = exact_estimate(
                exact.matrix(exact.with_intercept(X)), exact.matrix(y), fit.residuals(X, y)
            )
            assert fit.digits <= exact.digits(fit.coef, expected, fit.std_error) + 0.1
