"""A calibration, the unmixing of spectra, and a fit that resists outliers."""

from functools import partial

import numpy as np
import polars as pl
import statsmodels.api as sm
from scipy import optimize, stats

import lsqkit
from survey import Job, about


def _standards(rng, n):
    x = rng.choice([1.0, 2, 5, 10, 25, 50, 100, 250], n)
    return pl.DataFrame({"x": x, "y": (0.3 + 2 * x - 0.001 * x**2) * (1 + 0.02 * rng.normal(size=n))})


def _peer_invert(data, readings):
    """No peer inverts a curve, so SciPy does it for statsmodels."""
    known = data["x"].to_numpy()
    fit = sm.WLS(data["y"].to_numpy(), np.vander(known, 3, increasing=True), known**-2).fit()
    coef, cov, t = fit.params, fit.cov_params(), stats.t.ppf(0.975, fit.df_resid)

    def miss(x, y, side=0, variance=0):
        row = np.array([1, x, x * x])
        return row @ coef + side * t * np.sqrt(variance + row @ cov @ row) - y

    found = []
    for y in readings:
        x = optimize.brentq(miss, 0, 400, (y,))
        found.append((x, *(optimize.brentq(miss, 0, 400, (y, side, fit.scale * x * x)) for side in (1, -1))))
    return found


def calibration(rng, count):
    data, readings = _standards(rng, about(rng, 24)), rng.uniform(5, 400, count)

    def ours():
        return lsqkit.fit("y ~ x + I(x**2)", data, weights="1/x^2").invert(readings)

    peers = {"statsmodels, SciPy": partial(_peer_invert, data, readings)}
    return Job("A calibration curve and its unknowns", f"{count:,} readings", ours, peers)


def unmixing(rng, count):
    """About half of the 20 substances are absent from each sample."""
    pure = rng.uniform(size=(about(rng, 200), 20))
    spectra = pure @ rng.standard_normal((20, count)).clip(0) + 0.1 * rng.standard_normal((len(pure), count))

    def ours():
        return lsqkit.fit_arrays(pure, spectra, intercept=False, bounds=(0, None)).coef

    peers = {"SciPy `nnls`": lambda: np.transpose([optimize.nnls(pure, each)[0] for each in spectra.T])}
    return Job("Non-negative unmixing", f"{count:,} spectra", ours, peers, 1e-9)


def outliers(rng, rows, columns):
    X = rng.standard_normal((rows, columns)) + 0.5 * rng.standard_normal((rows, 1))
    y = X @ rng.standard_normal(columns) + rng.standard_t(3, rows)
    peers = {"statsmodels": lambda: sm.RLM(y, sm.add_constant(X)).fit().bse}
    return Job(
        "Huber's fit",
        f"{rows:,} × {columns}",
        lambda: lsqkit.fit_arrays(X, y, loss="huber").std_error,
        peers,
        1e-2,
    )


def jobs(rng):
    for job in calibration, unmixing:
        for count in 20, 10_000:
            yield job(rng, about(rng, count))
    for rows, columns in (200, 4), (300_000, 15):
        yield outliers(rng, about(rng, rows), columns)
