"""Generalised least squares against its closed form, and ρ against the restricted likelihood itself."""

import exact
import numpy as np
import polars as pl
import pytest
from samples import close, same_fit
from scipy.optimize import minimize_scalar

import lsqkit


def series(seed=0, firms=3, years=14, keep=0.8, offset=0.0):
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((2, firms, years))
    for year in range(1, years):
        noise[..., year] += [[0.7], [-0.4]] * noise[..., year - 1]
    rows = rng.permutation(firms * years)[: round(keep * firms * years)]
    (firm, year), (x, z) = np.divmod(rows, years), rng.standard_normal((2, len(rows)))
    y, y2 = 1 + 2 * x + noise.reshape(2, -1)[:, rows]
    columns = {"firm": firm, "year": 1990 + year, "x": x + offset, "z": z, "y": y, "y2": y2}
    return pl.DataFrame(columns | {"w": rng.choice([0.25, 1.0, 4.0], len(rows))})


def ar1_covariance(data, rho):
    firm, year, sd = data["firm"].to_numpy(), data["year"].to_numpy(), data["w"].to_numpy() ** -0.5
    return (firm[:, None] == firm) * rho ** np.abs(year[:, None] - year) * np.outer(sd, sd)


def exact_gls(data, output, covariance):
    """Coefficients, their standard errors and σ."""
    X, y = (
        exact.matrix(exact.with_intercept(data["x", "z"].to_numpy())),
        exact.matrix(data[[output]].to_numpy()),
    )
    weighted = exact.matrix(covariance).solve(X)
    inverse = (X.transpose() * weighted).inv()
    coef = inverse * weighted.transpose() * y
    residuals = y - X * coef
    variance = (residuals.transpose() * exact.matrix(covariance).solve(residuals))[0, 0] / (len(data) - 3)
    return (
        exact.floats(coef)[:, 0],
        np.sqrt(exact.floats(inverse * variance).diagonal()),
        exact.root(variance),
    )


def restricted_deviance(data, output, rho):
    X, y = np.column_stack([np.ones(len(data)), data["x"], data["z"]]), data[output].to_numpy()
    root = np.linalg.cholesky(ar1_covariance(data, rho))
    triangle = np.linalg.qr(np.linalg.solve(root, np.column_stack([X, y])), mode="r")
    logs = np.log(np.abs(triangle.diagonal()))
    return (len(y) - 3) * logs[-1] + logs[:-1].sum() + np.log(root.diagonal()).sum()


@pytest.mark.parametrize("seed", range(3))
def test_ar1_is_the_closed_form_at_the_most_likely_rho(seed, small_batches, monkeypatch):
    data, options = series(seed), {"correlation": "ar1", "time": "year", "unit": "firm", "weights": "w"}
    fit = lsqkit.fit("y + y2 ~ x + z", data, **options)
    for k, (output, rho, sigma) in enumerate(fit.statistics().select("output", "rho", "sigma").rows()):
        best = minimize_scalar(
            lambda rho, output=output: restricted_deviance(data, output, rho),
            bounds=(-0.99, 0.99),
            options={"xatol": 1e-10},
        )
        close(rho, best.x, 0, 1e-6)
        coef, errors, sd = exact_gls(data, output, ar1_covariance(data, rho))
        assert 11 <= fit.digits <= exact.digits(fit.coef[:, k], coef, errors) + 0.1
        close(fit.std_error[:, k], errors, 1e-12)
        close(sigma, sd, 1e-12)
    same_fit(lsqkit.fit("y + y2 ~ x + z", data.sort("firm", "year"), **options), fit)
    del options["time"]
    whole = series(seed, keep=1).sort("year")
    same_fit(
        lsqkit.fit("y ~ x + z", whole, **options),
        lsqkit.fit("y ~ x + z", whole[::-1], time="year", **options),
    )


def test_ar1_in_one_long_batch_is_as_in_many(monkeypatch):
    data = series(firms=2, years=9_000, keep=0.97).sort("firm", "year")
    options = {"correlation": "ar1", "time": "year", "unit": "firm"}
    whole = lsqkit.fit("y ~ x", data, **options)
    close(whole.statistics()["rho"], 0.7, 0.03)
    monkeypatch.setattr(lsqkit.batch, "BATCH_CELLS", 5_000)
    same_fit(lsqkit.fit("y ~ x", data.sample(fraction=1, shuffle=True, seed=0), **options), whole)


@pytest.mark.parametrize("condition", [1e1, 1e6, 1e11])
def test_a_known_covariance_gives_the_closed_form(condition, small_batches):
    rng, data = np.random.default_rng(1), series(offset=1e9)
    root = exact.conditioned(rng, len(data), len(data), condition**0.5)
    covariance = root @ root.T
    covariance = (covariance + covariance.T) / 2
    gappy = data.with_columns(z=pl.when(pl.int_range(pl.len()) != 4).then("z"))
    fit = lsqkit.fit("y + y2 ~ x + z", gappy, row_cov=covariance, weights="w")
    used, sd = np.arange(len(data)) != 4, data["w"].to_numpy() ** -0.5
    for k, output in enumerate(fit.outputs):
        coef, errors, _ = exact_gls(data.filter(used), output, (covariance * np.outer(sd, sd))[used][:, used])
        assert 13 <= fit.digits <= exact.digits(fit.coef[:, k], coef, errors) + 0.1
        close(fit.std_error[:, k], errors, 1e-13)


def test_a_diagonal_covariance_is_weighted_least_squares():
    data = series()
    fit = lsqkit.fit_arrays(data["x", "z"], data["y"], row_cov=np.diag(1 / data["w"].to_numpy()))
    weighted = lsqkit.fit_arrays(data["x", "z"], data["y"], weights=data["w"])
    close(fit.coef_cov, weighted.coef_cov)
    close(fit.loglik, weighted.loglik)
    close(fit.anova(1)["f"][:2], weighted.anova(1)["f"][:2])
    assert fit.intervals(data["x", "z"])["pred_low"].is_null().all()


@pytest.mark.parametrize("options", [{"correlation": "ar1", "unit": "firm"}, {"row_cov": 2 * np.eye(34)}])
def test_saving_and_the_report(options, tmp_path):
    data = series()
    fit = lsqkit.fit("y + y2 ~ x + z", data, time="year", **options)
    fit.save(tmp_path / "fit.json")
    loaded = lsqkit.load(tmp_path / "fit.json")
    same_fit(loaded, fit)
    assert loaded.summary() == fit.summary()
    close(loaded.intervals(data)["pred_low"], fit.intervals(data)["pred_low"])
    residuals = fit.diagnostics(data)["residual"].to_numpy().reshape(-1, 2)
    close(fit.statistics()["rss"], (residuals**2).sum(axis=0))
    fit.report(data, tmp_path / "page.html")
    assert "Generalised least squares" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_cov": np.ones((34, 34))}, "positive definite"),
        ({"row_cov": np.eye(34) - 2 * np.eye(34, k=1) - 2 * np.eye(34, k=-1)}, "positive definite"),
        ({"row_cov": np.eye(34) + np.eye(34, k=1)}, "not symmetric"),
        ({"row_cov": np.eye(3)}, "3 rows, but the data has 34"),
        ({"correlation": "ar1", "time": "year"}, "Two rows have the time"),
        ({"correlation": "ar1", "unit": "x"}, "two rows or more"),
        ({"correlation": "ar2"}, "'ar1'"),
        ({"correlation": "ar1", "se": "hc1"}, "se= cannot be used with correlation="),
    ],
)
def test_refusals(options, message, small_batches):
    with pytest.raises(lsqkit.LsqkitError, match=message):
        lsqkit.fit("y ~ x", series(), **options)


def test_a_correlation_that_tends_to_one_is_an_error():
    t = np.arange(60.0)
    with pytest.raises(lsqkit.SolveError, match="tends to 1"):
        lsqkit.fit("y ~ 1", {"y": t**2}, correlation="ar1")


def test_ar1_without_weights_is_as_with_equal_ones():
    data, options = series(years=40, offset=1e6), {"correlation": "ar1", "time": "year", "unit": "firm"}
    plain = lsqkit.fit("y + y2 ~ x + z", data, **options)
    same_fit(plain, lsqkit.fit("y + y2 ~ x + z", data, weights=1, **options))
