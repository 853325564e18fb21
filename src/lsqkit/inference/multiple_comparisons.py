"""p-values and limits that allow for many comparisons: Tukey's (1953), Holm's (1979) and Bonferroni's.

Tukey's rests on the studentized range: that of k normal means over their estimated deviation. SciPy's takes
milliseconds for each value and has no digits in the far tail, while 100 levels make 4,950 comparisons. Both
integrands here are smooth and die away fast, so the trapezoid rule is all but exact.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from lsqkit.errors import OptionError, suggestion
from lsqkit.inference.distributions import check_level, critical, two_sided
from lsqkit.numerics.extended import Floats

# No range of normal values reaches this with a probability that float64 can hold.
_WIDEST = 52.0
_LEAST_P = 1e-100
_INTERPOLATION_POINTS = 600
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


def _spline(x: Floats, y: Floats) -> Callable[[Floats], Floats]:
    from scipy.interpolate import PPoly, make_interp_spline

    spline: Callable[[Floats], Floats] = PPoly.from_spline(make_interp_spline(x, y, k=7))
    return spline


@lru_cache(maxsize=8)
def _log_range_tail(means: float) -> Callable[[Floats], Floats]:
    """log P(range > w) with a known deviation: the greatest is at z, and another lies below z − w."""
    from scipy.special import ndtr

    w = np.concatenate([np.linspace(0, 12, 240, endpoint=False), np.linspace(12, _WIDEST, 81)])
    step = 0.125
    z = w[:, None] / 2 + np.arange(-8, 9, step)
    with np.errstate(divide="ignore"):
        another_below = -np.expm1((means - 1) * np.log1p(-ndtr(z - w[:, None]) / ndtr(z)))
    greatest = means * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) * ndtr(z) ** (means - 1)
    return _spline(w, np.log((greatest * another_below).sum(axis=1) * step))


def _range_tail(w: Floats, means: float) -> Floats:
    return np.where(w < _WIDEST, np.exp(_log_range_tail(means)(np.minimum(w, _WIDEST))), 0.0)


def _integrated(q: Floats, means: float, df: float) -> Floats:
    """The tail of the range, averaged over u, the logarithm of the estimated deviation."""
    if np.isinf(df):
        return _range_tail(q, means)
    width = (2 * df) ** -0.5
    step = min(width / 2, 0.03)
    nodes = np.arange(-9 * width - 30 / df, 9 * width, step)

    def density(u: Floats) -> Floats:
        return np.exp(df * (u - np.expm1(2 * u) / 2))

    # A large q is reached mostly through a small deviation, so the nodes move down to meet it.
    peak = -np.log1p(q**2 / (2 * df)) / 2
    reach = min(-peak.min(initial=0), 2.5, 40 * width)
    u = peak[:, None] + np.arange(nodes[0], nodes[-1] + reach, step)
    return np.asarray(
        (density(u) * _range_tail(q[:, None] * np.exp(u), means)).sum(axis=1) / density(nodes).sum()
    )


def tukey_p(t: Floats, means: float, df: float) -> Floats:
    """The chance that some pair of equal means differs by more than |t| standard errors."""
    from scipy.special import stdtrit

    # Bonferroni's bound serves where the chance is too small to integrate.
    p = np.empty_like(t)
    wanted = np.abs(t) < -stdtrit(min(df, 1e15), _LEAST_P)
    p[~wanted] = two_sided(t[~wanted], df) * means * (means - 1) / 2
    q = np.sqrt(2) * np.abs(t[wanted])
    if q.size <= _INTERPOLATION_POINTS:
        p[wanted] = _integrated(q, means, df)
    else:
        grid = np.linspace(0, np.arcsinh(q.max() / 4 + 1), _INTERPOLATION_POINTS)
        within = np.log(np.maximum(_integrated(4 * np.sinh(grid), means, df), 1e-320))
        kept = within > -680
        p[wanted] = np.exp(_spline(grid[kept], within[kept])(np.arcsinh(q / 4)))
    return np.asarray(np.minimum(p, 1.0))


def tukey_critical(level: float, means: float, df: float) -> float:
    """The half-width in standard errors. It lies between that of one comparison and Bonferroni's."""
    from scipy.optimize import brentq

    least = float(critical(level, df))
    if means <= 2 or np.isnan(least):
        return least
    most = float(critical(1 - (1 - level) / (means * (means - 1)), df))
    return float(brentq(lambda t: tukey_p(np.array([t]), means, df)[0] - (1 - level), least, most))
