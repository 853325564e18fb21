"""What a model says of each row: predictions, intervals and diagnostics."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from lsqkit.batch import Batch
from lsqkit.design.formula import FormulaDesign
from lsqkit.estimators import ridge
from lsqkit.inference.distributions import critical
from lsqkit.linalg.extended import Extended, Floats, Indices, Mask, column_norms
from lsqkit.linalg.factorization import Whitening
from lsqkit.linalg.rows import Rows
from lsqkit.model import Model
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.weighting import Weighting


@dataclass(frozen=True)
class Placed:
    """The rows of a batch that the model can speak for, their `places` in it, and why others are left out."""

    size: int
    places: Indices
    rows: Rows
    offset: Extended
    faults: Counter[str]
    outside: dict[str, Mask]

    def scattered(self, values: Floats) -> Floats:
        if len(self.places) == self.size:
            return values
        full = np.full((self.size, values.shape[1]), np.nan)
        full[self.places] = values
        return full


def place(model: Model, encoder: Encoder, batch: Batch, outputs: bool = False) -> Placed:
    sample = encoder.sample(batch, keep_weightless=True)
    encoded = encoder.design.encode(sample.batch, encoder.levels, outputs, strict=False)
    rows = replace(encoded.rows, precision=sample.precision, counts=sample.counts)
    faults = Counter(
        {
            "a missing value in " + name.removesuffix("="): int(gaps.sum())
            for name, gaps in sample.gaps.items()
        }
    )
    reasons, usable = dict(encoded.faults), np.ones(rows.size, bool)
    if model.factorization is not None and model.moments is not None:
        reasons["values that the aliased fit cannot determine"] = model.factorization.undetermined(
            rows, model.moments.norms[0]
        )
    for reason, unusable in reasons.items():
        faults[reason] += int((unusable & usable).sum())
        usable &= ~unusable

    places = np.arange(batch.size) if sample.kept is None else sample.kept
    offset = Extended(np.zeros(rows.size)) if encoded.offset is None else encoded.offset
    assert model.row_counts.extent is not None
    outside = {} if outputs else encoder.design.outside(sample.batch, model.row_counts.extent)
    outside = {name: beyond & usable for name, beyond in outside.items()}
    if not usable.all():
        places, rows, offset = places[usable], rows.take(np.flatnonzero(usable)), offset[usable]
    return Placed(batch.size, places, rows, offset[:, None], +faults, outside)


@dataclass(frozen=True)
class Predictor:
    """`groups` pairs a whitening with the outputs whose leverages it gives. Results are (rows, outputs)."""

    model: Model
    groups: tuple[tuple[Whitening, Indices], ...] = ()

    @staticmethod
    def with_leverage(model: Model) -> "Predictor":
        factorizations = (
            [(model.factorization, np.arange(len(model.outputs)))]
            if model.factorization
            else ridge.factorizations(model)
        )
        return Predictor(
            model, tuple((factorization.whitening, outputs) for factorization, outputs in factorizations)
        )

    def predictions(self, placed: Placed) -> dict[str, Floats]:
        return {"fit": (self.model.solution.predict(placed.rows) + placed.offset).hi}

    def intervals(self, level: float, placed: Placed) -> dict[str, Floats]:
        model, rows, fit = self.model, placed.rows, self.predictions(placed)["fit"]
        distance = np.zeros_like(fit)
        for whiten, outputs in self.groups:
            for at, piece in rows.pieces(whiten.rank):
                whitened = whiten(piece)
                own = (
                    column_norms(whitened.T)[:, None]
                    if model.penalty
                    else model.covariance.std_error(Extended(whitened))
                )
                distance[at, outputs] = own
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = 1.0 if rows.precision is None else rows.precision[:, None] ** -0.5
            if model.penalty is None:
                se_fit, scale = distance, critical(level, model.covariance.df)
                margin = scale * np.hypot(se_fit, model.noise_sd * noise)
            else:
                # The dual has n leave-one-out errors to go on, however little freedom its own fit leaves.
                se_fit = fit * np.nan
                scale = critical(level, model.row_counts.n - 1 if model.moments is None else model.df_resid)
                margin = scale * model.penalty.holdout_sd * np.hypot(distance, noise)
        confidence = {"conf_low": fit - scale * se_fit, "conf_high": fit + scale * se_fit}
        return {
            "fit": fit,
            "se_fit": se_fit,
            **confidence,
            "pred_low": fit - margin,
            "pred_high": fit + margin,
        }

    def diagnostics(self, placed: Placed) -> dict[str, Floats]:
        model, rows = self.model, placed.rows
        predicted = model.solution.predict(rows)
        fitted, residual = (predicted + placed.offset).hi, (rows.observed - predicted).hi
        leverage, remainder = np.full((2, *fitted.shape), np.nan)
        for whiten, outputs in self.groups:
            for at, piece in rows.pieces(whiten.rank):
                own = whiten.leverage(piece, whiten(piece))
                leverage[at, outputs], remainder[at, outputs] = own[0][:, None], own[1][:, None]
        remainder[remainder <= 0] = np.nan

        sd, df = model.noise_sd * (np.nan if model.penalty else 1.0), model.df_resid
        with np.errstate(divide="ignore", invalid="ignore"):
            standard = (
                residual
                * (1.0 if rows.precision is None else np.sqrt(rows.precision)[:, None])
                / sd
                / np.sqrt(remainder)
            )
            without_row = (
                1.0
                if model.known_sd is not None
                else np.sqrt(np.maximum(df - standard**2, 0) / np.where(df > 1, df - 1, np.nan))
            )
            results = {
                "fitted": fitted,
                "residual": residual,
                "leverage": leverage,
                "cooks_distance": standard**2 * leverage / remainder / model.rank,
                "rstudent": standard / without_row,
                "loo_residual": residual / remainder,
            }
        # As in R, a row of weight 0 still has a fitted value, and one that occurs 0 times has none.
        for name, values in results.items():
            for weights in (rows.counts, None if name == "fitted" else rows.precision):
                if weights is not None:
                    values[weights == 0] = np.nan
        return results


def sole_variable(model: Model) -> str | None:
    design = model.encoder.design
    return design.measured[0] if len(design.measured) == len(design.roles(outputs=False)) == 1 else None


def curve(model: Model, weighting: Weighting, level: float, x: Floats) -> dict[str, Floats]:
    """The intervals of a model of one variable along x, with a time as its number of days or seconds."""
    design = model.encoder.design
    (name,), column = design.roles(outputs=False), x[:, None]
    if isinstance(design, FormulaDesign):
        design, column = replace(design, kinds=design.kinds | {name: "number"}), x
    encoder = Encoder(design, weighting, model.encoder.levels)
    placed = place(model, encoder, Batch({name: column}, len(x), lambda row: "a point of the curve"))
    with np.errstate(all="ignore"):
        found = Predictor.with_leverage(model).intervals(level, placed)
    return {name: placed.scattered(values) for name, values in found.items()}
