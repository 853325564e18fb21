"""p-values and limits that allow for many comparisons."""

import numpy as np

from lsqkit.errors import OptionError, suggestion
from lsqkit.inference.distributions import check_level, critical, two_sided
from lsqkit.inference.studentized_range import tukey_critical, tukey_p
from lsqkit.numerics.extended import Floats

_ADJUSTMENTS = ("tukey", "holm", "bonferroni", "none")


def check_adjustment(adjust: str) -> None:
    if adjust not in _ADJUSTMENTS:
        raise OptionError(f"adjust= cannot be {adjust!r}. {suggestion(str(adjust), _ADJUSTMENTS)}")


def adjusted_tests(
    estimate: Floats, std_error: Floats, df: float, adjust: str, level: float
) -> dict[str, Floats]:
    """Each column is a family of differences between means. Those that are NaN do not count in its size."""
    check_level(level)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimate / std_error
    p, margin = np.full((2, *t.shape), np.nan)
    for output, known in enumerate(~np.isnan(estimate + std_error).T):
        if known.any():
            p[known, output], multiple = _family(t[known, output], df, adjust, level)
            margin[:, output] = multiple * std_error[:, output]
    return {"t": t, "p": p, "conf_low": estimate - margin, "conf_high": estimate + margin}


def _family(t: Floats, df: float, adjust: str, level: float) -> tuple[Floats, float]:
    """The p-values, and the limits' half-width in standard errors. Holm's limits are Bonferroni's."""
    if adjust == "none" or len(t) == 1:
        return two_sided(t, df), float(critical(level, df))
    if adjust == "tukey":
        means = (1 + np.sqrt(1 + 8 * len(t))) / 2
        return tukey_p(t, means, df), tukey_critical(level, means, df)
    p = two_sided(t, df)
    if adjust == "holm":
        order = np.argsort(p)
        p[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    else:
        p *= len(p)
    return np.minimum(p, 1.0), float(critical(1 - (1 - level) / len(t), df))
