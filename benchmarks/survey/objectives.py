"""Huber's estimate, correlated rows and the Bayesian fit."""

from functools import partial

import numpy as np
import polars as pl

import lsqkit
from survey import Job, about


def _table(rng, rows, columns):
    """Correlated columns, and noise that is both heavy-tailed and autocorrelated."""
    from scipy.signal import lfilter

    X = rng.standard_normal((rows, columns)) + 0.5 * rng.standard_normal((rows, 1))
    y = X @ rng.standard_normal(columns) + lfilter([1], [1, -0.6], rng.standard_t(3, rows))
    frame = pl.from_numpy(X, [f"x{k}" for k in range(columns)])
    return X, y, frame.with_columns(y=y, t=np.arange(rows)), "y ~ " + " + ".join(frame.columns)


def jobs(rng):
    import statsmodels.api as sm
    from sklearn.linear_model import BayesianRidge

    for rows, columns in (about(rng, 500_000), 15), (about(rng, 200), 4):
        X, y, frame, formula = _table(rng, rows, columns)
        size, large = f"{rows:,} × {columns}", rows > 1_000
        peer = {"statsmodels": lambda X=X, y=y: sm.RLM(y, sm.add_constant(X)).fit().bse}
        limits = {"must": 0.1, "goal": 0.05} if large else {}
        yield Job(f"Huber, {size}", "arrays", partial(lsqkit.fit_arrays, X, y, loss="huber"), peer, **limits)

        plain = {"a plain fit": partial(lsqkit.fit, formula, frame)}
        ar1 = partial(lsqkit.fit, formula, correlation="ar1", time="t")
        yield Job(f"AR(1), {size}", "formula", partial(ar1, frame), plain, must=3, goal=3)
        shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
        yield Job(f"AR(1), shuffled, {size}", "formula", partial(ar1, shuffled), plain, goal=3)

        hac = sm.OLS(y, sm.add_constant(X)).fit
        peer = {"statsmodels": lambda hac=hac: hac(cov_type="HAC", cov_kwds={"maxlags": 8}).bse}
        ours = partial(lsqkit.fit, formula, frame, se="hac", lags=8, time="t")
        yield Job(f"Newey-West, {size}", "formula", ours, peer)

        peer = {"scikit-learn": partial(BayesianRidge().fit, X, y)}
        yield Job(f"Bayesian, {size}", "arrays", partial(lsqkit.fit_arrays, X, y, prior_sd="auto"), peer)

    X, y, *_ = _table(rng, about(rng, 2_000), 5)
    covariance = 0.6 ** np.abs(np.arange(len(y))[:, None] - np.arange(len(y)))
    peer = {"statsmodels": lambda: sm.GLS(y, sm.add_constant(X), sigma=covariance).fit().bse}
    yield Job(
        f"row_cov, {len(y):,} rows", "arrays", partial(lsqkit.fit_arrays, X, y, row_cov=covariance), peer
    )
