"""p-values and limits for many comparisons: Tukey's (1953), Dunnett's (1955), Holm's (1979) and Bonferroni's.

Tukey's rests on the studentized range: that of k normal means over their estimated deviation. SciPy's takes
milliseconds for each value and has no digits in the far tail, while 100 levels make 4,950 comparisons. Both
integrands here are smooth and die away fast, so the trapezoid rule is all but exact.

Dunnett's rests on the greatest of k correlated |t|. The same rule serves if one common factor explains their
correlations, as for two comparisons or for independent means. What other correlations change is found by
sampling at fixed Sobol points (Genz and Bretz, 2009; Owen, Maximov and Chertkov, 2019), to 3 digits of any p.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from lsqkit.errors import OptionError, suggestion
from lsqkit.inference.distributions import check_level, critical, two_sided
from lsqkit.numerics.extended import Floats, column_norms

# The logarithm of the chance that the greatest √2 |t| exceeds w, if the deviation is known.
LogTail: TypeAlias = Callable[[Floats], Floats]
# No range of normal values reaches this with a probability that float64 can hold.
_WIDEST = 52.0
_LEAST_P = 1e-100
_INTERPOLATION_POINTS = 600
_WIDTHS = np.concatenate([np.linspace(0, 12, 240, endpoint=False), np.linspace(12, _WIDEST, 81)])
_SOBOL_POINTS = 1 << 16
_ADJUSTMENTS = ("tukey", "dunnett", "holm", "bonferroni", "none")


def checked_adjustment(adjust: str | None, has_control: bool) -> str:
    own, other = ("dunnett", "tukey") if has_control else ("tukey", "dunnett")
    if adjust == other:
        use = "all pairs, so it cannot be used with"
        if not has_control:
            use = "comparisons with one level, so it needs"
        raise OptionError(f"adjust={adjust!r} is for {use} against=.")
    if adjust not in (None, *_ADJUSTMENTS):
        raise OptionError(f"adjust= cannot be {adjust!r}. {suggestion(str(adjust), _ADJUSTMENTS)}")
    return adjust or own


def adjusted_tests(
    estimate: Floats,
    std_error: Floats,
    df: Floats,
    loadings: Callable[[int], Floats],
    adjust: str,
    level: float,
) -> dict[str, Floats]:
    """Each column is a family of differences between means. Those that are NaN do not count in its size.

    Only Dunnett's asks for the `loadings` of an output's differences.
    """
    check_level(level)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimate / std_error
    p, multiple = np.full((2, *t.shape), np.nan)
    for output, known in enumerate(~np.isnan(estimate + std_error).T):
        at, count = (known, output), int(known.sum())
        if count > 1 and adjust in ("tukey", "dunnett"):
            tail = (
                log_range_tail(_means(count)) if adjust == "tukey" else _dunnett_tail(loadings(output)[known])
            )
            for own in np.unique(df[at]):
                alike = known & (df[:, output] == own), output
                p[alike] = adjusted_p(t[alike], tail, count, own)
                multiple[alike] = half_width(level, tail, count, own)
        elif count:
            p[at], multiple[at] = _by_bonferroni(t[at], df[at], adjust, level)
    margin = multiple * std_error
    return {"t": t, "p": p, "conf_low": estimate - margin, "conf_high": estimate + margin}


def _by_bonferroni(t: Floats, df: Floats, adjust: str, level: float) -> tuple[Floats, Floats]:
    """The p-values, and the limits' half-widths in standard errors. Holm's limits are Bonferroni's."""
    p = two_sided(t, df)
    if adjust == "none" or len(t) == 1:
        return p, critical(level, df)
    if adjust == "holm":
        order = np.argsort(p)
        p[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    else:
        p *= len(p)
    return np.minimum(p, 1.0), critical(1 - (1 - level) / len(t), df)


def _means(pairs: int) -> float:
    """How many means have that many pairs."""
    return float(1 + np.sqrt(1 + 8 * pairs)) / 2


def _spline(x: Floats, y: Floats, degree: int = 7) -> Callable[[Floats], Floats]:
    from scipy.interpolate import PPoly, make_interp_spline

    spline: Callable[[Floats], Floats] = PPoly.from_spline(make_interp_spline(x, y, k=degree))
    return spline


@lru_cache(maxsize=8)
def log_range_tail(means: float) -> LogTail:
    """log P(range > w) with a known deviation: the greatest is at z, and another lies below z − w."""
    from scipy.special import ndtr

    w, step = _WIDTHS, 0.125
    z = w[:, None] / 2 + np.arange(-8, 9, step)
    with np.errstate(divide="ignore"):
        another_below = -np.expm1((means - 1) * np.log1p(-ndtr(z - w[:, None]) / ndtr(z)))
    greatest = means * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) * ndtr(z) ** (means - 1)
    return _spline(w, np.log((greatest * another_below).sum(axis=1) * step))


def _dunnett_tail(loadings: Floats) -> LogTail:
    """For differences whose covariance is L L'. Outputs and families often share their correlations."""
    norms = column_norms(loadings.T)[:, None]
    rows = loadings / np.where(norms > 0, norms, 1.0)
    return _log_greatest_tail((rows @ rows.T).round(13).tobytes(), len(rows))


@lru_cache(maxsize=8)
def _log_greatest_tail(correlations: bytes, count: int) -> LogTail:
    """Given the common factor at z, each t is independent, with the mean λz and the variance 1 − λ²."""
    from scipy.special import ndtr

    correlation = np.frombuffer(correlations).reshape(count, count).copy()
    np.fill_diagonal(correlation, 1.0)
    # Each round fits λ to the correlations off the diagonal, by least squares.
    off, factor = correlation - np.eye(count), np.full(count, 0.7)
    for _ in range(500):
        factor = (factor + (off @ factor / (factor @ factor - factor**2 + 1e-300)).clip(-0.999, 0.999)) / 2
    own_sd, reach = np.sqrt(1 - factor**2), _WIDTHS / np.sqrt(2)
    step = own_sd.min() / 4
    z = np.arange(step / 2, reach[-1] + 9, step)
    tail = np.empty(len(reach))
    for k, t in enumerate(reach):
        beyond = ndtr((np.outer(z, factor) - t) / own_sd) + ndtr((-np.outer(z, factor) - t) / own_sd)
        with np.errstate(divide="ignore"):
            tail[k] = -np.expm1(np.log1p(-beyond.clip(max=1)).sum(axis=1)) @ np.exp(-(z**2) / 2)
    logs = np.log(tail * step * np.sqrt(2 / np.pi))
    fitted = np.outer(factor, factor) + np.diag(own_sd**2)
    if np.abs(correlation - fitted).max() > 1e-9:
        coarse = np.append(np.linspace(0, 2.5, 26) ** 2, [7, 8, 10, 14, 20, reach[-1]])
        ratios = _sampled_tail(correlation, coarse) / _sampled_tail(fitted, coarse)
        logs += _spline(coarse, np.log(ratios), 3)(reach)
    return _spline(_WIDTHS, logs)


def _sampled_tail(correlation: Floats, reach: Floats) -> Floats:
    """P(some |z| > reach), for normal values.

    Where that is likely, only their direction is sampled, as their length is χ. Where it is rare, it is
    Bonferroni's bound times the mean of 1 / how many exceed the reach, given that a random one does.
    """
    from scipy.special import chdtrc, ndtr, ndtri
    from scipy.stats import qmc

    count = len(correlation)
    points = qmc.Sobol(count + 1, rng=0).random(_SOBOL_POINTS).clip(1e-9)
    values, vectors = np.linalg.eigh(correlation)
    independent = ndtri(points[:, 1:])
    z = independent @ (vectors * np.sqrt(values.clip(0)) @ vectors.T)
    # Directions that are nearly alike are pooled, for speed.
    greatest = np.abs(z).max(axis=1) / np.linalg.norm(independent, axis=1)
    greatest = np.sort(greatest).reshape(-1, 32).mean(axis=1)
    chosen, depth = np.divmod(points[:, :1] * count, 1)
    along = correlation[chosen[:, 0].astype(np.intp)]
    others = z - along * np.take_along_axis(z, chosen.astype(np.intp), 1)

    def at(t: float) -> float:
        if (bound := 2 * count * ndtr(-t)) > 0.5:
            return float(chdtrc(count, (t / greatest) ** 2).mean())
        beyond = np.abs(others - along * ndtri(depth.clip(1e-9) * ndtr(-t))) > t
        return float(bound * np.mean(1 / beyond.sum(axis=1).clip(1)))

    return np.array([at(t) for t in reach])


def _integrated(q: Floats, log_tail: LogTail, df: float) -> Floats:
    """The tail, averaged over u, the logarithm of the estimated deviation."""

    def tail(w: Floats) -> Floats:
        return np.where(w < _WIDEST, np.exp(log_tail(np.minimum(w, _WIDEST))), 0.0)

    if np.isinf(df):
        return tail(q)
    width = (2 * df) ** -0.5
    step = min(width / 2, 0.03)
    nodes = np.arange(-9 * width - 30 / df, 9 * width, step)

    def density(u: Floats) -> Floats:
        return np.exp(df * (u - np.expm1(2 * u) / 2))

    # A large q is reached mostly through a small deviation, so the nodes move down to meet it.
    peak = -np.log1p(q**2 / (2 * df)) / 2
    reach = min(-peak.min(initial=0), 2.5, 40 * width)
    u = peak[:, None] + np.arange(nodes[0], nodes[-1] + reach, step)
    return np.asarray((density(u) * tail(q[:, None] * np.exp(u))).sum(axis=1) / density(nodes).sum())


def adjusted_p(t: Floats, tail: LogTail, count: int, df: float) -> Floats:
    """The chance that one of so many true differences of 0 is estimated at over |t| standard errors."""
    from scipy.special import stdtrit

    # Bonferroni's bound serves where the chance is too small to integrate.
    p = np.empty_like(t)
    wanted = np.abs(t) < -stdtrit(min(df, 1e15), _LEAST_P)
    p[~wanted] = two_sided(t[~wanted], df) * count
    q = np.sqrt(2) * np.abs(t[wanted])
    if q.size <= _INTERPOLATION_POINTS:
        p[wanted] = _integrated(q, tail, df)
    else:
        grid = np.linspace(0, np.arcsinh(q.max() / 4 + 1), _INTERPOLATION_POINTS)
        within = np.log(np.maximum(_integrated(4 * np.sinh(grid), tail, df), 1e-320))
        kept = within > -680
        p[wanted] = np.exp(_spline(grid[kept], within[kept])(np.arcsinh(q / 4)))
    return np.asarray(np.minimum(p, 1.0))


def half_width(level: float, tail: LogTail, count: int, df: float) -> float:
    """The half-width in standard errors. It is less than Bonferroni's."""
    from scipy.optimize import brentq

    most = float(critical(1 - (1 - level) / (2 * count), df))
    return float(brentq(lambda t: adjusted_p(np.array([t]), tail, count, df)[0] - (1 - level), 0.0, most))
