"""Upper tails, quantiles and t tests. Infinite degrees of freedom give the normal and χ² limits."""

import numpy as np
from numpy.typing import ArrayLike

from lsqkit.errors import OptionError
from lsqkit.numerics.extended import Floats


def f_tail(f: ArrayLike, df_num: ArrayLike, df_den: ArrayLike) -> Floats:
    from scipy import special

    f, df_num, df_den = (np.asarray(value, float) for value in (f, df_num, df_den))
    return np.asarray(
        np.where(np.isinf(df_den), special.chdtrc(df_num, f * df_num), special.fdtrc(df_num, df_den, f))
    )


def two_sided(t: Floats, df: ArrayLike) -> Floats:
    from scipy import special

    return np.asarray(2 * special.stdtr(df, -np.abs(t)))


def check_level(level: float) -> None:
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise OptionError(f"level= must lie between 0 and 1, as in 0.95, but is {level!r}.")


def critical(level: float, df: ArrayLike) -> Floats:
    """The half-width, in standard errors, of a central interval."""
    from scipy import special

    check_level(level)
    df, places = np.unique(np.asarray(df, float), return_inverse=True)
    tail = (1 - float(level)) / 2
    return np.asarray(-np.where(np.isinf(df), special.ndtri(tail), special.stdtrit(df, tail))[places])


def t_tests(estimate: Floats, std_error: Floats, df: ArrayLike, level: float) -> dict[str, Floats]:
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimate / std_error
        margin = critical(level, df) * std_error
    return {"t": t, "p": two_sided(t, df), "conf_low": estimate - margin, "conf_high": estimate + margin}
