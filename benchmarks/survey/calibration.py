"""A weighted calibration, and the report. No peer inverts a curve, so SciPy does it for statsmodels."""

import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import optimize, stats

import lsqkit
from survey import Job, about

QUADRATIC = "y ~ x + I(x**2)"


def _standards(rng: np.random.Generator, n: int) -> pl.DataFrame:
    x = rng.choice([1.0, 2, 5, 10, 25, 50, 100, 250], n)
    return pl.DataFrame({"x": x, "y": (0.3 + 2 * x - 0.001 * x**2) * (1 + 0.02 * rng.normal(size=n))})


def _peer_fit(data: pl.DataFrame):
    x = data["x"].to_numpy()
    return sm.WLS(data["y"].to_numpy(), np.vander(x, 3, increasing=True), x**-2).fit()


def _peer_invert(data: pl.DataFrame, readings: np.ndarray) -> list[tuple[float, ...]]:
    fit = _peer_fit(data)
    coef, cov, t = fit.params, fit.cov_params(), stats.t.ppf(0.975, fit.df_resid)

    def miss(x: float, y: float, side: int = 0, variance: float = 0) -> float:
        row = np.array([1, x, x * x])
        return row @ coef + side * t * np.sqrt(variance + row @ cov @ row) - y

    found = []
    for y in readings:
        x = optimize.brentq(miss, 0, 400, (y,))
        found.append((x, *(optimize.brentq(miss, 0, 400, (y, side, fit.scale * x * x)) for side in (1, -1))))
    return found


def _peer_lack_of_fit(data: pl.DataFrame) -> object:
    frame = data.to_pandas()
    curve, cells = (smf.wls(text, frame, weights=frame["x"] ** -2).fit() for text in (QUADRATIC, "y ~ C(x)"))
    return cells.compare_f_test(curve)


def _peer_report(path: Path) -> None:
    fit = _peer_fit(pl.read_csv(path))
    figure, standard = Figure(), fit.wresid / np.sqrt(fit.scale)
    first, second = figure.subplots(2)
    first.plot(fit.fittedvalues, standard, ".")
    sm.qqplot(standard, ax=second)
    figure.savefig(path.with_suffix(".png"))
    path.with_suffix(".peer.html").write_text(fit.summary().as_html())


def _fit(data: object) -> lsqkit.Fit:
    return lsqkit.fit(QUADRATIC, data, weights="1/x^2")


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    small, large = _standards(rng, about(rng, 24)), _standards(rng, about(rng, 2_000_000))
    for count in 1, 96, 10_000:
        readings = rng.uniform(5, 400, about(rng, count))
        yield Job(
            f"fit and invert {count:,} readings",
            "polars",
            lambda readings=readings: _fit(small).invert(readings),
            {"statsmodels, brentq": partial(_peer_invert, small, readings)},
        )
    for size, data in ("24", small), ("2M", large):
        yield Job(
            f"weights 1/x^2, {size} rows",
            "polars",
            partial(_fit, data),
            {"statsmodels": partial(_peer_fit, data)},
        )
        yield Job(
            f"fit and lack of fit, {size} rows",
            "polars",
            lambda data=data: _fit(data).lack_of_fit(data),
            {"statsmodels": partial(_peer_lack_of_fit, data)},
        )
    with tempfile.TemporaryDirectory() as folder:

        @cache
        def path() -> Path:
            large.write_csv(written := Path(folder, "standards.csv"))
            return written

        yield Job(
            "fit and report, 2M rows",
            "CSV",
            lambda: _fit(path()).report(path(), path().with_suffix(".html")),
            {"statsmodels, two plots": lambda: _peer_report(path())},
        )
