"""Returns on three factors: one long series, a fit for each stock, and a fit for each window."""

import numpy as np
import polars as pl
import polars_ds
import statsmodels.formula.api as smf
from polars_ols import RollingKwargs, compute_rolling_least_squares

import lsqkit
from survey import Job, about

TERMS = ["market", "size", "value"]
FORMULA = "y ~ market + size + value"


def returns(rng, rows):
    X = rng.standard_normal((rows, len(TERMS)))
    return pl.DataFrame(X, TERMS).with_columns(y=X.sum(axis=1) + rng.standard_normal(rows), t=np.arange(rows))


def newey_west(rng, rows):
    data = returns(rng, rows).to_pandas()

    def ours():
        return lsqkit.fit(FORMULA, data, se="hac", lags=8, time="t").std_error

    peers = {"statsmodels": lambda: smf.ols(FORMULA, data).fit(cov_type="HAC", cov_kwds={"maxlags": 8}).bse}
    return Job("Newey-West errors", f"{rows:,} rows", ours, peers, 1e-2)


def by_stock(rng, stocks):
    months = about(rng, 60)
    data = returns(rng, stocks * months).with_columns(stock=pl.col("t") % stocks)
    report = polars_ds.lin_reg_report(*TERMS, target="y", add_bias=True)
    return Job(
        "A fit for each group, with errors",
        f"{stocks:,} groups of {months}",
        lambda: lsqkit.fit_by(FORMULA, data, "stock").coefficients(),
        {"polars-ds": lambda: data.group_by("stock").agg(report)},
    )


def windows(rng, rows):
    data, window = returns(rng, rows), about(rng, 250)
    queries = {
        "polars-ds": polars_ds.rolling_lin_reg(*TERMS, target="y", window_size=window, add_bias=True),
        "polars-ols": compute_rolling_least_squares(
            "y",
            *TERMS,
            add_intercept=True,
            mode="coefficients",
            rolling_kwargs=RollingKwargs(window_size=window),
        ),
    }
    peers = {name: lambda query=query: data.select(query) for name, query in queries.items()}
    return Job(
        "A fit for each window", f"{rows:,} rows", lambda: lsqkit.rolling(FORMULA, data, window), peers
    )


def jobs(rng):
    for job, *sizes in (newey_west, 600, 2_000_000), (by_stock, 100, 50_000), (windows, 5_000, 2_000_000):
        for size in sizes:
            yield job(rng, about(rng, size))
