"""Huber's M-estimate: squares for small residuals and absolute values for large ones, which pull less."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import SolveError, listing
from lsqkit.estimators import ordinary
from lsqkit.estimators.base import Estimator
from lsqkit.model import Oblique, Saved, Unbiased
from lsqkit.model.oblique import Correction, corrected
from lsqkit.numerics.extended import Extended, Floats, column_norms
from lsqkit.numerics.factorization import Whitening
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Projection
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.scratch import scratch
from lsqkit.solvers.huber import HuberFit, K, huber_fit, robust_weights
from lsqkit.spec import Spec

_MOST_ROUNDS = 40
# Up to this condition number, whitening in float64 costs about a digit.
_MILD = 50
# A scale this small beside the typical output is that of rows which fit exactly.
_EXACT = 1e-20


@dataclass(frozen=True, kw_only=True)
class Huber(Oblique):
    """For each output, `scale` is the MAD of the residuals, and `spread` the deviation of an effect."""

    kind = "huber"

    scale: Floats
    spread: Floats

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
        return {"robust_weight": robust_weights(residuals, self.scale)}

    def saved_fields(self) -> dict[str, Any]:
        return super().saved_fields() | {"scale": self.scale, "spread": self.spread}

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        return super().restored_fields(saved) | {
            name: saved.array(name, saved.m) for name in ("scale", "spread")
        }


def fit(dataset: Dataset, spec: Spec) -> Huber:
    start = ordinary.fit(dataset, spec)
    dataset, whiten = replace(dataset, encoder=start.encoder), start.factorization.whitening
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
    return replace(model, solution=replace(model.solution, coef=coef * nonzero + 0.0, error=error * nonzero))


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
    factorization, n = start.factorization, start.row_counts.n
    step, whiten = Extended.zeros(start.rank), factorization.whitening
    for _ in range(_MOST_ROUNDS):
        working = (
            start.solution.working[:, output : output + 1] + factorization.cholesky.whitener.T @ step[:, None]
        )
        task = partial(_residuals, factorization.working_columns.projection(working), output)
        residuals, observed = np.hstack(list(dataset.each(task, "Reweighting")))
        least = _EXACT * np.abs(observed[observed != 0]).min(initial=1e300)
        unit = max(float(column_norms(residuals[:, None])[0]), least)
        found = huber_fit(columns, residuals / unit, counts, max(least / unit, 1e-150))
        step += found.coef * unit
        if np.linalg.norm(found.coef) <= 2 * found.scale * np.sqrt(n):
            doubt = found.doubt * unit * (max(whiten.condition / 4, 1) if whiten.condition <= _MILD else 1)
            if found.scale * unit <= 2 * least:
                return (
                    Correction(step, doubt + least * np.sqrt(n) * np.eye(start.rank)),
                    0.0,
                    0.0 if n > start.rank else np.nan,
                )
            return Correction(step, doubt), found.scale * unit, _spread(found, counts, n, start.rank) * unit
    raise SolveError("Huber's estimate did not converge: the outliers are too large beside the other rows.")


def _spread(found: HuberFit, counts: Floats | None, n: int, rank: int) -> float:
    """Huber's (1981) asymptotic deviation with his correction for few rows, as R's summary.rlm has it."""
    limit = K * found.scale
    squares = np.average((found.residuals.clip(-limit, limit) / limit) ** 2, weights=counts) * n
    inside = np.average(np.abs(found.residuals) <= limit, weights=counts)
    correction = 1 + rank * (1 - inside) / (inside * (n - 1))
    return float(limit * np.sqrt(squares / (n - rank)) * correction / inside)


ESTIMATOR = Estimator(
    accepts=frozenset({"weights", "counts"}),
    fit=fit,
    absorbs=False,
    models=(Huber,),
    centres_powers=True,
)
