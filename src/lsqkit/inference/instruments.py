"""The table of the tests that a fit with instruments has made of them."""

import numpy as np
import polars as pl

from lsqkit.errors import OptionError
from lsqkit.estimators.instrumented import Instrumented
from lsqkit.inference.distributions import f_tail
from lsqkit.inference.tables import by_output, table
from lsqkit.model import Model


def instrument_tests(model: Model) -> pl.DataFrame:
    if not isinstance(model, Instrumented):
        raise OptionError("This fit has no instruments. They are written as in y ~ x | d ~ z.")
    tests, names = zip(*model.test_names, strict=True)
    statistic, df_num, df_den = model.tests.swapaxes(0, 1)
    # Sargan's statistic is χ², which has no second degrees of freedom.
    chi2 = np.isnan(df_den)
    p = f_tail(statistic / np.where(chi2, df_num, 1), df_num, np.where(chi2, np.inf, df_den))
    columns = by_output(model, tests, statistic=statistic, df_num=df_num.astype(np.int64), df_den=df_den, p=p)
    labels = {
        "output": columns.pop("output"),
        "test": columns.pop("term"),
        "term": names * len(model.outputs),
    }
    return table(labels | columns, ["statistic", "df_den", "p"])
