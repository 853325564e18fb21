"""Huber's estimate with the MAD scale, for orthonormal columns, in float64.

Reweighting comes near it, as it does in R, and Newton's method finishes. Each step takes the scale that the
last two predict, so that the scale converges as fast as the coefficients.
"""

from dataclasses import dataclass

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.extended import ROUNDING, Floats

K = 1.345
_MAD_TO_SD = 1 / 0.6745
_MOST_STEPS = 2_000
# A step that moves the fit by less than this share of the scale is near enough for Newton.
_NEAR = 0.02
# Newton's method gives an outlier no curvature. This share of its weight keeps the system definite.
_DAMPING = 1e-4
# Predicting the scale can cycle among the kinks of the median, and plain steps cannot.
_MOST_PREDICTIONS = 20
_PIECE_ROWS = 4096


@dataclass(frozen=True)
class HuberFit:
    """The coefficients are within `doubt` @ u of the estimate, for some u of length 1."""

    coef: Floats
    residuals: Floats
    scale: float
    doubt: Floats


def robust_weights(residuals: Floats, scale: Floats | float) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(residuals) <= K * scale, 1.0, K * scale / np.abs(residuals))


def huber_fit(columns: Floats, y: Floats, counts: Floats | None, least_scale: float) -> HuberFit:
    """`columns` is (r, n). A scale that would fall below `least_scale` stays there."""
    n = len(y) if counts is None else counts.sum()
    coef, residuals, near, rate = np.zeros(len(columns)), y.copy(), False, 0.0
    history: list[tuple[float, float]] = []
    scale = mad = max(_mad(residuals, counts), least_scale)
    for _ in range(_MOST_STEPS):
        curvature, pull = _normal_equations(columns, residuals, counts, scale, _DAMPING if near else 1.0)
        inverse = np.linalg.pinv(curvature, rcond=0, hermitian=True)
        step = inverse @ pull
        change = step @ columns
        share = _step_share(residuals, change, counts, scale, float(step @ pull)) if near else 1.0
        coef += share * step
        residuals -= share * change
        mad = max(_mad(residuals, counts), least_scale)

        noise = 8 * ROUNDING * (scale * np.sqrt(n) + np.linalg.norm(coef))
        left = np.linalg.norm(pull) + abs(mad - scale) * np.sqrt(n) / (1 - rate)
        if near and left <= 2 * noise:
            return HuberFit(coef, residuals, mad, inverse * (left + noise))
        history = [*history, (scale, mad)] if near else []
        near = bool(np.linalg.norm(step) <= _NEAR * scale * np.sqrt(n) + noise) or (near and share < 1)
        scale, rate = (
            _next_scale(history, least_scale) if 2 <= len(history) <= _MOST_PREDICTIONS else (mad, 0.0)
        )
    raise SolveError(
        f"Huber's estimate did not converge in {_MOST_STEPS:,} steps. "
        "There may be too many outliers, or too few rows for the terms."
    )


def _mad(residuals: Floats, counts: Floats | None) -> float:
    sizes = np.abs(residuals)
    if counts is None:
        middle = len(sizes) // 2
        sizes.partition(middle)
        return float(sizes[middle] + sizes[: len(sizes) - middle].max()) / 2 * _MAD_TO_SD
    order = np.argsort(sizes)
    ends = np.cumsum(counts[order])
    middles = order[np.searchsorted(ends, [(ends[-1] + 1) // 2, ends[-1] // 2 + 1])]
    return float(sizes[middles].mean()) * _MAD_TO_SD


def _normal_equations(
    columns: Floats, residuals: Floats, counts: Floats | None, scale: float, damping: float
) -> tuple[Floats, Floats]:
    curvature, pulls = np.zeros((len(columns), len(columns))), []
    for start in range(0, len(residuals), _PIECE_ROWS):
        at = slice(start, start + _PIECE_ROWS)
        weights = K * scale / np.maximum(np.abs(residuals[at]), K * scale)
        copies = 1.0 if counts is None else counts[at]
        pulls.append(columns[:, at] @ (weights * copies * residuals[at]))
        rows = columns[:, at] * np.sqrt(np.where(weights < 1, damping * weights, 1.0) * copies)
        curvature += rows @ rows.T
    return curvature, np.transpose(pulls).sum(axis=1)


def _step_share(
    residuals: Floats, change: Floats, counts: Floats | None, scale: float, descent: float
) -> float:
    """Halve a step until the objective's slope at its end shows that it has not overshot by much."""
    weighted, share = change if counts is None else change * counts, 1.0
    while (
        share > 1e-9 and (residuals - share * change).clip(-K * scale, K * scale) @ weighted < -descent / 10
    ):
        share /= 2
    return share


def _next_scale(history: list[tuple[float, float]], least: float) -> tuple[float, float]:
    """Where the line through the last two (scale, MAD) pairs has them equal, and that line's slope."""
    (earlier, earlier_mad), (last, mad) = history[-2:]
    rate = (mad - earlier_mad) / (last - earlier) if abs(last - earlier) > 1e-13 * last else 0.0
    if not -2 < rate < 0.95:
        return mad, 0.0
    return max(mad + rate / (1 - rate) * (mad - last), mad / 2, least), max(rate, 0.0)
