"""The tables of what a fit with instruments has found out about them."""

import numpy as np
import polars as pl

from lsqkit.errors import OptionError
from lsqkit.estimators.instrumented import Instrumented
from lsqkit.inference.distributions import f_tail
from lsqkit.inference.tables import by_output, table, tested
from lsqkit.model import Model


def instrumented(model: Model) -> Instrumented:
    if not isinstance(model, Instrumented):
        raise OptionError("This fit has no instruments. They are written as in y ~ x | d ~ z.")
    return model


def instrument_tests(model: Model) -> pl.DataFrame:
    model = instrumented(model)
    tests, names = zip(*model.test_names, strict=True)
    statistic, df_num, df_den = model.tests.swapaxes(0, 1)
    # Sargan's statistic is χ². The others without second degrees of freedom are read against tables.
    chi2 = np.array(tests)[:, None] == "sargan"
    p = f_tail(statistic / np.where(chi2, df_num, 1), df_num, np.where(chi2, np.inf, df_den))
    columns = by_output(model, tests, statistic=statistic, df_num=df_num.astype(np.int64), df_den=df_den, p=p)
    labels = {
        "output": columns.pop("output"),
        "test": columns.pop("term"),
        "term": pl.Series(names * len(model.outputs), dtype=pl.String),
    }
    return table(labels | columns, ["statistic", "df_den", "p"])


def first_stage(model: Model, level: float) -> pl.DataFrame:
    model = instrumented(model)
    if model.first_stage is None:
        raise OptionError("This model was saved without its first stage. Fit it again.")
    own = model.columns.names
    every = model.encoder.formula_design.columns(model.encoder.levels, instruments=True).names
    outputs, terms = own[-model.instrumented :], [*own[: -model.instrumented], *every[len(own) :]]
    estimate, std_error, df = model.first_stage.mT
    testable = np.isnan(estimate) | ~np.isnan(std_error)
    numbers = tested(estimate, std_error, df, testable, level, shows_df=model.df_differ)
    return table({"output": np.repeat(outputs, len(terms)), "term": terms * len(outputs)}).hstack(numbers)
