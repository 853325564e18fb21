"""The usual statistics of coefficients and of fits, on arrays of any shape."""

import numpy as np
from numpy.typing import ArrayLike

from lsqkit.inference.distributions import critical, two_sided
from lsqkit.numerics.extended import Floats


def t_tests(estimate: Floats, std_error: Floats, df: ArrayLike, level: float) -> dict[str, Floats]:
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimate / std_error
        margin = critical(level, df) * std_error
    return {"t": t, "p": two_sided(t, df), "conf_low": estimate - margin, "conf_high": estimate + margin}


def adjusted_r2(unexplained: Floats, df_total: ArrayLike, df_resid: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(1 - unexplained * np.asarray(df_total) / df_resid)


def information_criteria(loglik: Floats, parameters: Floats, n: ArrayLike) -> dict[str, Floats]:
    return {"loglik": loglik, "aic": 2 * parameters - 2 * loglik, "bic": np.log(n) * parameters - 2 * loglik}
