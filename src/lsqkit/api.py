"""The ways to get a `Fit`."""

import os
from typing import Any, Unpack

from lsqkit.fitting import train
from lsqkit.inputs.datasets import array_job, formula_jobs, opened
from lsqkit.options import Fitting, check_known
from lsqkit.result import Fit


def fit(formula: str, data: Any, **options: Unpack[Fitting]) -> Fit:
    """Minimise ½ Σ wᵢ rᵢ² + ½ ridge ‖β‖² + lasso ‖β‖₁ for a formula in R's notation.

    `data` is a path, glob or list of paths; a polars, pandas, Arrow or Dask table; or a dict of columns.

    Options that take a column take its name or an array:
        weights     relative precisions; row i has variance σ²/wᵢ, and σ is estimated
        sigma       each row's known standard deviation
        counts      how many times each row occurred
        cluster     groups for clustered errors, or for "auto" to hold out whole

    Others:
        se                  "classical", or "hc0" to "hc3"
        noise_cov           the known covariance between outputs
        residual_cov        True keeps the covariance of 200 or more outputs
        ridge, lasso        a number, one number for each output, or "auto"
        penalize_intercept, standardize     how a penalty acts; both are False by default
        aliased             "drop" (NaN, as in R) or "min_norm"
        executor            a Dask Client or any concurrent.futures.Executor

    For files: encoding, separator, decimal, skip_rows, skip_footer, units_row, sheet, date_format, na_values.
    """
    check_known(options, Fitting.__annotations__, "fit")
    return Fit(train(formula_jobs([formula], opened(data, options), options)[0]))


def fit_arrays(X: Any, y: Any, intercept: bool = True, **options: Unpack[Fitting]) -> Fit:
    """As `fit`, for a dense or sparse matrix X of any real type and layout, which is not copied.

    y is (n,) or (n, outputs). `intercept` puts a term named "Intercept" first.
    """
    check_known(options, Fitting.__annotations__, "fit_arrays")
    return Fit(train(array_job(X, y, intercept, options)))


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a model that `Fit.save` wrote. Nothing in the file is run."""
    from lsqkit import storage

    return Fit(storage.load(path))
