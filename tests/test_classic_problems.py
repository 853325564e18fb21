"""Problems of the kinds in NIST's reference datasets, read from CSV files and solved exactly."""

import exact
import numpy as np
import polars as pl
import pytest
from flint import fmpq

import lsqkit


@pytest.fixture
def fit_file(tmp_path):
    def fit(formula, **columns):
        pl.DataFrame(columns).write_csv(tmp_path / "data.csv")
        return lsqkit.fit(formula, tmp_path / "data.csv")

    return fit


def check(fit, design, y):
    truth = exact.solve(design, y)
    assert exact.digits(fit.coef, truth.coef) >= 14.5
    assert exact.digits(fit.std_error, truth.std_error) >= 14
    assert exact.digits(fit.statistics()["sigma"], exact.root(truth.variance)) >= 14


@pytest.mark.parametrize("noise", [0, 1e3, 1e5, 1e7, 1e9])
def test_a_quintic_under_growing_noise_like_wampler(fit_file, noise):
    x = np.arange(21.0)
    y = np.polyval(np.ones(6), x) + np.round(noise * np.random.default_rng(0).standard_normal(21))
    fit = fit_file("y ~ poly(x, 5, raw=True)", x=x, y=y)
    if noise:
        check(fit, exact.powers(x, 5), y)
    else:
        assert fit.coef.tolist() == [1] * 6 and not fit.std_error.any()


def test_a_quintic_whose_only_noise_is_rounding_like_wampler(fit_file):
    x = np.arange(21.0)
    y = np.polyval(10.0 ** np.arange(-5, 1), x).round(5)
    fit = fit_file("y ~ poly(x, 5, raw=True)", x=x, y=y)
    assert exact.digits(fit.coef, exact.solve(exact.powers(x, 5), y).coef) >= 14.5


def test_degree_10_away_from_zero_like_filip(fit_file):
    rng = np.random.default_rng(1)
    x = rng.uniform(-9, -3, 82).round(9)
    y = (0.85 + 0.07 * np.tanh(2 * (x + 6)) + rng.normal(0, 0.003, 82)).round(4)
    check(fit_file("y ~ poly(x, 10, raw=True)", x=x, y=y), exact.powers(x, 10), y)


def test_series_that_rise_together_like_longley(fit_file):
    rng, year = np.random.default_rng(2), np.arange(1950.0, 1966)
    units = np.array([2, 2e4, 100, 70, 1500])
    series = (units * ((year[:, None] - 1900) + rng.normal(0, [0.3, 0.3, 5, 5, 0.1], (16, 5)))).round(1)
    X = np.c_[series, year]
    y = (X @ [15, -0.03, -2, -1, -0.05, 1800] - 3e6 + rng.normal(0, 300, 16)).round()
    check(fit_file("y ~ .", y=y, **dict(zip("abcdef", X.T, strict=True))), exact.with_intercept(X), y)


def test_a_slight_curve_over_millions_like_pontius(fit_file):
    x = np.tile(np.arange(1, 21) * 150_000.0, 2)
    y = (7e-4 + 7e-7 * x - 3e-15 * x**2 + np.random.default_rng(3).normal(0, 2e-4, 40)).round(5)
    check(fit_file("y ~ x + x^2", x=x, y=y), exact.powers(x, 2), y)


@pytest.mark.parametrize("intercept", [0, 1])
def test_a_line_like_norris(fit_file, intercept):
    rng = np.random.default_rng(4)
    x = rng.uniform(0, 1000, 36).round(1)
    y = (1.002 * x + rng.standard_normal(36)).round(1)
    check(fit_file(f"y ~ {intercept} + x", x=x, y=y), exact.with_intercept(x) if intercept else x, y)


@pytest.mark.parametrize("leading_digits", [1, 7, 13])
@pytest.mark.parametrize("replicates", [21, 2001])
def test_anova_with_constant_leading_digits(fit_file, leading_digits, replicates):
    tenths = np.random.default_rng(5).integers(2, 5, (9, replicates)) + np.arange(9)[:, None] % 3
    y = 10.0 ** (leading_digits - 1) + tenths / 10
    fit = fit_file("y ~ C(group)", y=y.ravel(), group=np.repeat(np.arange(9), replicates))

    groups = [[exact.rational(value) for value in row] for row in y.tolist()]
    means = [sum(row) / replicates for row in groups]
    grand_mean = sum(means) / 9
    between = replicates * sum((mean - grand_mean) ** 2 for mean in means)
    within = sum((value - mean) ** 2 for row, mean in zip(groups, means, strict=True) for value in row)
    variance = within / (y.size - 9)
    f = float(between * fmpq(1, 8) / variance)
    found = fit.statistics().select("f_statistic", "r2", "sigma").row(0)
    assert exact.digits(found, [f, float(between / (between + within)), exact.root(variance)]) >= 14.5
    assert exact.digits(fit.anova()["sum_sq"], [float(between), float(within)]) >= 14.5
    assert exact.digits(fit.anova()["f"][0], f) >= 14.5
