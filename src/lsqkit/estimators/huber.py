"""Huber's (1964) M-estimate, with the scale s from the median absolute residual, as in R's rlm.

    Σᵢ ψ(eᵢ / s) qᵢ = 0,    ψ(u) = u clipped to ±K,    s = median |e| / 0.6745

The columns q are the orthonormal ones of a least-squares fit, in which float64 is enough. Iteratively
reweighted least squares comes near the solution, and Newton's method finishes. Each round solves for a
correction to residuals that were measured in extended precision, so a far start costs rounds, not digits.

The error bound. For fixed signs and median rows the equations are linear, with the curvature A = Σ q q' over
the rows within ±K s. If a gradient g is left, and the scale is still off by δ, the coefficients are within
A⁻¹ u (‖g‖ + δ √n) / (1 − ρ) of the solution, for some u of length 1. Here ρ is the share of an error in the
scale that comes back in the median residual. Rounding in the sums adds to ‖g‖.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import SolveError, listing
from lsqkit.estimators import ordinary
from lsqkit.estimators.base import Estimator
from lsqkit.model import Oblique, Unbiased
from lsqkit.model.oblique import Correction, corrected
from lsqkit.model.saved import saved_as
from lsqkit.numerics.extended import PRODUCT_ERROR, ROUNDING, Floats
from lsqkit.numerics.factorization import Whitening
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import runs
from lsqkit.numerics.working_columns import Projection
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.scratch import scratch
from lsqkit.spec import Spec

K = 1.345
_MAD_TO_SD = 1 / 0.6745
_MOST_ROUNDS, _MOST_STEPS = 60, 2_000
# A step that moves the fit by less than this share of the scale is near enough for Newton.
_NEAR = 0.02
# Newton's method gives an outlier no curvature. This share of its weight keeps the system definite.
_DAMPING = 1e-4
# Predicting the scale can cycle among the kinks of the median, and plain steps cannot.
_MOST_PREDICTIONS = 20
_PIECE_ROWS = 4096
# A relative change in the scale that is far above rounding, but seldom changes which row is the median.
_NUDGE = 1e-8
# Past so many scales only a residual's sign matters, and its square might overflow.
_FARTHEST = 1e30
# Up to this condition number, whitening in float64 costs about a digit.
_MILD = 50
# A scale this small beside the typical output is that of rows which fit exactly.
_EXACT = 1e-20


@dataclass(frozen=True, kw_only=True)
class Huber(Oblique):
    """For each output, `scale` is the MAD of the residuals, and `spread` the deviation of an effect."""

    kind = "huber"

    scale: Floats = field(metadata=saved_as("m"))
    spread: Floats = field(metadata=saved_as("m"))

    @property
    def title(self) -> str:
        return "Robust regression by Huber's loss"

    @property
    def estimated_sd(self) -> Floats:
        return self.scale

    @property
    def effects_sd(self) -> Floats:
        return self.spread

    def likelihood_terms(self) -> tuple[Floats, Floats | float]:
        return np.full(len(self.scale), np.nan), 0.0

    def row_diagnostics(self, residuals: Floats) -> dict[str, Floats]:
        sizes, limit = np.abs(residuals), K * self.scale
        return {"robust_weight": np.divide(limit, sizes, out=np.ones_like(sizes), where=~(sizes <= limit))}


def fit(dataset: Dataset, spec: Spec) -> Huber:
    start = ordinary.fit(dataset, spec)
    dataset, whiten = dataset.encoded_by(start.encoder), start.factorization.whitening
    columns, counts = _whitened_rows(dataset, whiten, min(start.row_counts.n, start.row_counts.read))
    found = [_fit_output(dataset, start, output, columns, counts) for output in range(len(start.outputs))]
    corrections, scale, spread = zip(*found, strict=True)
    exact = listing(name for name, each in zip(start.outputs, scale, strict=True) if not each)
    note = f"Half the rows or more fit {exact} exactly, so its scale is 0 and its tests say little."
    fields = corrected(replace(start, notes=(note,) if exact else ()), corrections)
    model = Huber(**fields, scale=np.array(scale), spread=np.array(spread))
    # With no noise to compare them with, exact zeros would otherwise read 1e-21, with no digits.
    coef, error = model.solution.coef, model.solution.error
    nonzero = (model.scale > 0) | (np.abs(coef) > error)
    coef, error = np.where(nonzero, [coef, error], 0.0)
    return replace(model, solution=replace(model.solution, coef=coef, error=error))


def _whitened_rows(dataset: Dataset, whiten: Whitening, most: int) -> tuple[Floats, Floats | None]:
    """(r, rows), and the rows' counts."""
    columns, counts, end = scratch(whiten.rank, most), [], 0
    for whitened, copies in dataset.each(partial(_whitened, whiten), "Reweighting"):
        columns[:, end : end + len(whitened)] = whitened.T
        end += len(whitened)
        counts += [] if copies is None else [copies]
    return columns[:, :end], np.concatenate(counts) if counts else None


def _whitened(whiten: Whitening, rows: Rows, batch: Batch) -> tuple[Floats, Floats | None]:
    whitened = whiten.projection(rows, exact=whiten.condition > _MILD).hi
    return whitened if rows.precision is None else whitened / rows.relative_sd, rows.counts


def _residuals(predict: Projection, output: int, rows: Rows, batch: Batch) -> Floats:
    """(2, rows): the weighted residuals, and the weighted outputs."""
    observed = rows.observed[:, output]
    return np.stack([(observed - predict(rows)[:, 0]).hi, observed.hi]) / rows.relative_sd.T


def _fit_output(
    dataset: Dataset, start: Unbiased, output: int, columns: Floats, counts: Floats | None
) -> tuple[Correction, float, float]:
    """A large outlier carries least squares far off, so the residuals are measured afresh on the way back."""
    factorization, n, rank = start.factorization, start.row_counts.n, start.rank
    working, condition = start.solution.working[:, output], factorization.condition
    for _ in range(_MOST_ROUNDS):
        task = partial(_residuals, factorization.working_columns.projection(working[:, None]), output)
        residuals, observed = np.hstack(list(dataset.each(task, "Reweighting")))
        least = _EXACT * np.abs(observed[observed != 0]).min(initial=1e300)
        unit = max(_mad(residuals, counts), least, 1e-300)
        farthest = _FARTHEST * unit
        found = _iterated(
            columns, residuals.clip(-farthest, farthest) / unit, counts, max(least / unit, ROUNDING**2)
        )
        working = working + (factorization.cholesky.whitener.T @ (found.coef * unit)[:, None])[:, 0]
        if np.linalg.norm(found.coef) > 2 * found.scale * np.sqrt(n):
            continue
        doubt = found.doubt * unit * (max(condition / 4, 1) if condition <= _MILD else 1)
        doubt += PRODUCT_ERROR * (factorization.norms @ np.abs(working.hi)) * np.eye(rank)
        if found.scale * unit <= 2 * least:
            doubt += least * np.sqrt(n) * np.eye(rank)
            return Correction(working, doubt), 0.0, 0.0 if n > rank else np.nan
        return Correction(working, doubt), found.scale * unit, _effects_sd(found, counts, n, rank) * unit
    raise SolveError("Huber's estimate did not converge: the outliers are too large beside the other rows.")


@dataclass(frozen=True)
class _Iterate:
    """The coefficients are within `doubt` @ u of the estimate, for some u of length 1."""

    coef: Floats
    residuals: Floats
    scale: float
    doubt: Floats


def _iterated(columns: Floats, y: Floats, counts: Floats | None, least_scale: float) -> _Iterate:
    """`columns` is (r, n). A scale that would fall below `least_scale` stays there.

    Each step takes the scale that the last two predict by the secant method, which keeps up with Newton's.
    """
    n = len(y) if counts is None else counts.sum()
    coef, residuals, near, rate = np.zeros(len(columns)), y.copy(), False, 0.0
    history: list[tuple[float, float]] = []
    scale = mad = max(_mad(residuals, counts), least_scale)
    for _ in range(_MOST_STEPS):
        curvature, gradient = _normal_equations(columns, residuals, counts, scale, _DAMPING if near else 1.0)
        inverse = np.linalg.pinv(curvature, rcond=0, hermitian=True)
        step = inverse @ gradient
        change = step @ columns
        share = _step_share(residuals, change, counts, scale, float(step @ gradient)) if near else 1.0
        coef += share * step
        residuals -= share * change
        mad = max(_mad(residuals, counts), least_scale)

        noise = 8 * ROUNDING * (scale * np.sqrt(n) + np.linalg.norm(coef))
        left = np.linalg.norm(gradient) + abs(mad - scale) * np.sqrt(n) / (1 - rate)
        if near and left <= 2 * noise:
            feedback = _feedback(columns, residuals, counts, mad, inverse)
            return _Iterate(coef, residuals, mad, inverse * (left + noise) * feedback)
        history = [*history, (scale, mad)] if near else []
        near = bool(np.linalg.norm(step) <= _NEAR * scale * np.sqrt(n) + noise) or (near and share < 1)
        scale, rate = (
            _next_scale(history, least_scale) if 2 <= len(history) <= _MOST_PREDICTIONS else (mad, 0.0)
        )
    raise SolveError(
        f"Huber's estimate did not converge in {_MOST_STEPS:,} steps. There may be too many outliers, or too "
        "few rows for the terms, or half the rows may fit exactly, as when the output is mostly 0."
    )


def _feedback(
    columns: Floats, residuals: Floats, counts: Floats | None, scale: float, inverse: np.ndarray
) -> float:
    """1 / (1 − ρ), where a change in the scale moves the fit, and so changes the MAD by ρ times as much."""
    signs = np.sign(residuals) * (np.abs(residuals) > K * scale) * (1.0 if counts is None else counts)
    moved = residuals - _NUDGE * scale * (inverse @ (K * (columns @ signs))) @ columns
    rate = (_mad(moved, counts) - _mad(residuals, counts)) / (_NUDGE * scale)
    return 1 / float(np.clip(abs(1 - rate), _NUDGE, 1.0))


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
    curvature, parts = np.zeros((len(columns), len(columns))), []
    for at in runs(len(residuals), _PIECE_ROWS):
        weights = K * scale / np.maximum(np.abs(residuals[at]), K * scale)
        copies = 1.0 if counts is None else counts[at]
        parts.append(columns[:, at] @ (weights * copies * residuals[at]))
        rows = columns[:, at] * np.sqrt(np.where(weights < 1, damping * weights, 1.0) * copies)
        curvature += rows @ rows.T
    return curvature, np.transpose(parts).sum(axis=1)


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


def _effects_sd(found: _Iterate, counts: Floats | None, n: int, rank: int) -> float:
    """Huber's (1981) asymptotic deviation with his correction for few rows, as R's summary.rlm has it."""
    limit = K * found.scale
    squares = np.average((found.residuals.clip(-limit, limit) / limit) ** 2, weights=counts) * n
    inside = np.average(np.abs(found.residuals) <= limit, weights=counts)
    correction = 1 + rank * (1 - inside) / (inside * (n - 1))
    return float(limit * np.sqrt(squares / (n - rank)) * correction / inside)


ESTIMATOR = Estimator(
    accepts=frozenset({"weights", "counts"}), fit=fit, absorbs=False, models=(Huber,), centres_powers=True
)
