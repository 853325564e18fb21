"""The penalties of several smooths, by restricted maximum likelihood (Wood, 2011), from the moments alone.

A smooth's coefficients are a part that its penalty ‖Dβ‖² leaves free, and a part u with the penalty ‖u‖².
Once every free column is taken out of the Cholesky factor, the effects f that are left follow

    f = Σ Z_j u_j + noise,    u_j ~ N(0, σ²/λ_j)

With A = Z'Z + Λ, and df rows beyond the free columns, REML minimises

    df log(‖f‖² − u'Au) + log|A| − log|Λ|

Given the other penalties, that is the evidence of `evidence.py` in λ_j, whose search is global. Sweeps of
those searches find the valley, and Newton's steps in log λ then converge. The root of the gradient is known
to the gradient's rounding over the curvature, and the fit moves by that times its sensitivity to log λ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Floats, Indices, Mask, column_norms
from lsqkit.numerics.solution import Residuals
from lsqkit.solvers.evidence import SPECTRUM_ERROR, maximised
from lsqkit.solvers.problem import UNRESOLVED, Problem

# The range of λ, in units where Z'Z is about 1 at most. The greatest leaves 1e-7 of an edf to bend with.
_LEAST, _GREATEST = 1e-20, 1e7
# In those units, a smaller singular value is the rounding of 0.
_VANISHING = 1e-11
# Columns with less than this share of the rows' weight may hold only rounding, and cannot set those units.
_LEAST_SHARE = 1e-4
_MOST_SWEEPS, _MOST_STEPS = 100, 30
# The search ends when a sweep lowers the criterion by less than this.
_SETTLED = 1e-6


@dataclass(frozen=True)
class Roughness:
    """The penalty λ ‖differences @ β[columns]‖². A `penalty` λ of None is to be chosen."""

    columns: Indices
    differences: Floats
    penalty: float | None


def chosen_penalties(
    problem: Problem, kept: Mask, smooths: Sequence[Roughness], *, weight: float, known_noise: bool
) -> Iterator[tuple[Floats, float]]:
    """For each output, every smooth's λ, and how many deviations the fit may be from that at the optimum.

    Only the `kept` columns are used. `weight` is the rows' total.
    """
    penalties = np.array([np.nan if each.penalty is None else each.penalty for each in smooths])
    if not np.isnan(penalties).any():
        yield from [(penalties, 0.0)] * problem.moments.outputs
        return
    shrunk = np.flatnonzero(penalties != 0).tolist()
    own = [smooths[j].columns[kept[smooths[j].columns]] for j in shrunk]
    plain = np.setdiff1d(np.flatnonzero(kept), np.concatenate(own))
    order = np.concatenate([plain, *own])
    moments = problem.moments.select(order)
    # Aliasing is settled, so rounding in the data must take no more columns out of this factor.
    cholesky = factorize(moments, np.zeros(len(order)), keep=np.isin(order, plain))
    floors = Residuals.beyond(moments, cholesky.effects).norm * (problem.n > cholesky.rank)

    root = np.zeros((cholesky.rank - len(plain), len(kept)))
    root[:, order] = cholesky.root.hi[len(plain) :]
    free, bent, units = [], [], np.empty(len(shrunk))
    for k, (j, columns) in enumerate(zip(shrunk, own, strict=True)):
        _, values, vectors = np.linalg.svd(smooths[j].differences[:, kept[smooths[j].columns]])
        squares = max(np.sum(problem.moments.norms[columns] ** 2), _LEAST_SHARE * weight)
        units[k] = np.sqrt(squares / len(vectors)) / values[-1]
        bent.append(root[:, columns] @ (vectors[: len(values)].T / values) / units[k])
        free.append(root[:, columns] @ vectors[len(values) :].T)
    lines, starts = sum(each.shape[1] for each in free), np.cumsum([0, *(each.shape[1] for each in bent)])

    given = penalties[shrunk] / units**2
    for output, floor, size in zip(
        cholesky.effects.hi.T, floors, moments.norms[moments.width :], strict=True
    ):
        rows = np.column_stack([*free, *bent, output[len(plain) :]])
        rows = _triangle(np.vstack([rows, np.append(np.zeros(rows.shape[1] - 1), floor)]))[lines:, lines:]
        left, ridges, doubt = column_norms(rows[:, -1:])[0], np.nan_to_num(given, nan=_GREATEST), 0.0
        if left > UNRESOLVED * size:
            rows[:, -1] /= 1.0 if known_noise else left
            search = _Search(rows, starts, np.isnan(given), problem.n - len(plain) - lines, known_noise)
            ridges, doubt = search.best(np.nan_to_num(given, nan=_GREATEST), size / left)
        found = penalties.copy()
        found[shrunk] = np.where(np.isnan(given), ridges * units**2, penalties[shrunk])
        yield found, doubt


def _triangle(rows: Floats) -> Floats:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _with_prior(rows: Floats, ridges: Floats) -> Floats:
    """The triangular factor, once the first columns have these penalties."""
    return _triangle(np.vstack([rows, np.eye(len(ridges), rows.shape[1]) * np.sqrt(ridges)[:, None]]))


@dataclass(frozen=True)
class _Search:
    """`rows` is [Z, f]. Smooth j has the columns from starts[j] on. The `unknown` λ are to be chosen."""

    rows: Floats
    starts: Indices
    unknown: Mask
    df: float
    known_noise: bool

    def best(self, ridges: Floats, cancelled: float) -> tuple[Floats, float]:
        """λ and the doubt. Taking out the free columns made the output `cancelled` times smaller."""
        least = np.inf
        for _ in range(_MOST_SWEEPS):
            self._sweep(self.rows, np.arange(len(ridges)), ridges)
            ridges, deviance, doubt = self._descended(ridges, cancelled)
            if self.unknown.sum() == 1 or deviance > least - _SETTLED:
                return ridges, doubt
            least = deviance
        raise SolveError("The search for the smooths' penalties did not converge. Give some a penalty=.")

    def _sweep(self, rows: Floats, smooths: Indices, ridges: Floats) -> None:
        """Give each smooth in turn its best λ. Taking out half the others at a time costs O(p³) in all."""
        if not self.unknown[smooths].any():
            return
        if len(smooths) == 1:
            ridges[smooths] = self._best_alone(rows)
            return
        sizes, halves = np.diff(self.starts), np.array_split(smooths, 2)
        for own, others in halves, halves[::-1]:
            is_other = np.append(np.isin(smooths, others).repeat(sizes[smooths]), False)
            prior = ridges[others].repeat(sizes[others])
            rest = _with_prior(np.hstack([rows[:, is_other], rows[:, ~is_other]]), prior)
            self._sweep(rest[len(prior) :, len(prior) :], own, ridges)

    def _best_alone(self, rows: Floats) -> float:
        left, values, _ = np.linalg.svd(rows[:, :-1])
        effects, rank = left.T @ rows[:, -1], np.count_nonzero(values > _VANISHING)
        if not rank:
            return _GREATEST
        floor, noise_sd = float(np.linalg.norm(effects[rank:])), 1.0 if self.known_noise else None
        found = maximised(values[:rank], effects[:rank], floor, df=self.df, noise_sd=noise_sd, prior_sd=None)
        if found is None or found.edge > 0:
            return _GREATEST
        return float(np.clip(found.ridge_root**2, _LEAST, _GREATEST))

    def _descended(self, ridges: Floats, cancelled: float) -> tuple[Floats, float, float]:
        """λ, the criterion and the doubt after Newton's steps. A λ at either end of its range stays there."""
        moving, radius = self.unknown & (ridges > _LEAST) & (ridges < _GREATEST), 1.0
        deviance, gradient, hessian, sensitivity = self._derivatives(ridges, moving)
        for _ in range(_MOST_STEPS):
            curvatures, vectors = np.linalg.eigh(hessian)
            inverse = vectors / np.maximum(np.abs(curvatures), SPECTRUM_ERROR) @ vectors.T
            terms = np.diff(self.starts)[moving] + sensitivity * self.df**0.5 * cancelled
            doubt = float(sensitivity @ np.abs(inverse) @ (np.abs(gradient) + SPECTRUM_ERROR * terms))
            if (np.abs(gradient) <= SPECTRUM_ERROR * terms).all():
                break
            step, trial = inverse @ gradient, ridges.copy()
            step /= max(np.abs(step).max() / radius, 1.0)
            trial[moving] = (ridges[moving] * np.exp(-step)).clip(_LEAST, _GREATEST)
            found = self._derivatives(trial, moving)
            if found[0] > deviance + 1e-12 * (self.df + abs(deviance)):
                radius = np.abs(step).max() / 4
            else:
                ridges, (deviance, gradient, hessian, sensitivity) = trial, found
        return ridges, deviance, doubt

    def _derivatives(self, ridges: Floats, moving: Mask) -> tuple[float, Floats, Floats, Floats]:
        """The criterion, its gradient and Hessian in log λ, and the fit's sensitivity to each log λ."""
        prior = ridges.repeat(np.diff(self.starts))
        factor, size = _with_prior(self.rows, prior), len(prior)
        misfit = factor[size, size] ** 2
        variance = 1.0 if self.known_noise else misfit / self.df
        volume = 2 * np.log(np.abs(factor.diagonal()[:size]) / np.sqrt(prior)).sum()

        # With E = Λ^½ A⁻¹ Λ^½ and v = Λ^½ u / σ, every derivative is a sum over the smooths' blocks.
        half = np.linalg.inv(factor[:size, :size] / np.sqrt(prior))
        shrinkage, v = half @ half.T, half @ factor[:size, size] / np.sqrt(variance)
        blocks = np.eye(len(ridges)).repeat(np.diff(self.starts), axis=1)[moving]
        squares, traces = blocks @ v**2, blocks @ shrinkage.diagonal()
        changes = (blocks * v) @ shrinkage @ (blocks * v).T
        hessian = np.diag(squares + traces) - blocks @ shrinkage**2 @ blocks.T - 2 * changes
        if not self.known_noise:
            hessian -= np.outer(squares, squares) / self.df
        deviance = volume + (misfit if self.known_noise else self.df * np.log(misfit))
        return deviance, squares + traces - blocks.sum(axis=1), hessian, np.sqrt(changes.diagonal().clip(0))
