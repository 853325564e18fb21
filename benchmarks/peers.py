"""Each tool with its default settings, as a function from X and y to a call that gives the coefficients."""

import warnings
from collections.abc import Callable

import numpy as np
import polars as pl
import polars_ds
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, Ridge

import lsqkit

Call = Callable[[], np.ndarray]
warnings.simplefilter("ignore")


def ours(X: np.ndarray, y: np.ndarray) -> Call:
    def call() -> np.ndarray:
        fit = lsqkit.fit_arrays(X, y)
        assert fit.std_error.size
        return fit.coef

    return call


def lstsq(X: np.ndarray, y: np.ndarray) -> Call:
    design = np.c_[np.ones(len(y)), X]
    return lambda: np.linalg.lstsq(design, y)[0]


def statsmodels(X: np.ndarray, y: np.ndarray) -> Call:
    design = np.c_[np.ones(len(y)), X]
    return lambda: sm.OLS(y, design).fit().params


def scikit_learn(estimator: LinearRegression | Ridge) -> Callable[[np.ndarray, np.ndarray], Call]:
    return lambda X, y: lambda: np.r_[estimator.fit(X, y).intercept_, estimator.coef_]


def lin_reg(X: np.ndarray, y: np.ndarray) -> Call:
    frame = pl.DataFrame(X, orient="row").rechunk()
    query = polars_ds.lin_reg(*frame.columns, target="y", add_bias=True)
    frame = frame.with_columns(y=y)
    # It gives null for a problem that it takes to be singular.
    return lambda: np.roll(np.array(frame.select(query).to_series().to_list()[0], float), 1)


# Making a tool's preferred input is not timed. Ridge has no penalty, so that it solves the same problem.
TOOLS = {
    "lsqkit": ours,
    "polars-ds": lin_reg,
    "`Ridge(0)`": scikit_learn(Ridge(0.0)),
    "`LinearRegression`": scikit_learn(LinearRegression()),
    "`lstsq`": lstsq,
    "statsmodels": statsmodels,
}
