"""What a model says of each row: predictions, intervals and diagnostics."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from lsqkit.batch import Batch
from lsqkit.inference.distributions import critical
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.rows import Rows
from lsqkit.passes.encoder import Encoder

UNDETERMINED = "values that the aliased fit cannot determine"


@dataclass(frozen=True)
class Placed:
    """The rows of a batch that the model can speak for, their `places` in it, and why others are left out."""

    size: int
    places: Indices
    rows: Rows
    offset: Extended
    faults: Counter[str]

    def weighted(self, precision: Floats | None) -> "Placed":
        """With a precision for each row of the batch."""
        return (
            self
            if precision is None
            else replace(self, rows=replace(self.rows, precision=precision[self.places]))
        )

    def without(self, reasons: Mapping[str, Mask]) -> "Placed":
        """Less the rows to which any reason applies. Each is counted under its first."""
        faults, usable = self.faults.copy(), np.ones(self.rows.size, bool)
        for reason, unusable in reasons.items():
            faults[reason] += int((unusable & usable).sum())
            usable &= ~unusable
        if usable.all():
            return self
        rows = self.rows.take(np.flatnonzero(usable))
        return replace(
            self, places=self.places[usable], rows=rows, offset=self.offset[usable], faults=+faults
        )

    @property
    def weights(self) -> dict[str, Floats]:
        """(rows, 1) each: the `precision` and the `copies`, which are 1 unless the rows have their own."""
        given = {"precision": self.rows.precision, "copies": self.rows.counts}
        return {
            name: (np.ones(self.rows.size) if own is None else own)[:, None] for name, own in given.items()
        }

    def scattered(self, values: Floats) -> Floats:
        if len(self.places) == self.size:
            return values
        full = np.full((self.size, values.shape[1]), np.nan)
        full[self.places] = values
        return full


def place(model: Model, encoder: Encoder, batch: Batch, outputs: bool = False) -> Placed:
    placed = encodable(encoder, batch, outputs)
    return placed.without({UNDETERMINED: model.undetermined(placed.rows)})


def encodable(encoder: Encoder, batch: Batch, outputs: bool = False) -> Placed:
    """The rows that have every value, and only levels that the fit has seen."""
    sample = encoder.sample(batch, keep_weightless=True)
    encoded = encoder.design.encode(sample.batch, encoder.levels, outputs, strict=False)
    rows = replace(encoded.rows, precision=sample.precision, counts=sample.counts)
    places = np.arange(batch.size) if sample.kept is None else sample.kept
    offset = Extended(np.zeros((rows.size, 1))) if encoded.offset is None else encoded.offset[:, None]
    offset = offset if encoded.effects is None else offset + encoded.effects
    faults = Counter({"no place in the subset": sample.excluded})
    counted: Mask = np.zeros(1, bool)  # Each row counts once, under the first value that it lacks.
    for name, missing in sample.missing.items():
        faults[f"a missing value in {name.removesuffix('=')}"] = int((missing & ~counted).sum())
        counted = counted | missing
    return Placed(batch.size, places, rows, offset, +faults).without(encoded.faults)


def predictions(model: Model, placed: Placed) -> dict[str, Floats]:
    """Like the other results, (rows, outputs) for each name."""
    return {"fit": (model.solution.predict(placed.rows) + placed.offset).hi}


def residuals(model: Model, placed: Placed) -> dict[str, Floats]:
    return {"residual": (placed.rows.observed - model.solution.predict(placed.rows)).hi}


def intervals(model: Model, level: float, placed: Placed) -> dict[str, Floats]:
    fit, df = predictions(model, placed)["fit"], model.df_at(placed.rows)
    of_mean = of_row = critical(level, df)
    with np.errstate(divide="ignore", invalid="ignore"):
        se_fit, se_row = model.errors_at(placed.rows)
        if model.df_differ:
            # By Satterthwaite's rule, the degrees of freedom grow as the mean's part in the variance falls.
            of_row = critical(level, np.minimum(df * (se_row / se_fit) ** 4, model.df_limits))
    return {
        "fit": fit,
        "se_fit": se_fit,
        "conf_low": fit - of_mean * se_fit,
        "conf_high": fit + of_mean * se_fit,
        "pred_low": fit - of_row * se_row,
        "pred_high": fit + of_row * se_row,
    }


def diagnostics(model: Model, placed: Placed) -> dict[str, Floats]:
    """With them come each row's `precision` and `copies`."""
    rows = placed.rows
    predicted = model.solution.predict(rows)
    fitted, residual = (predicted + placed.offset).hi, (rows.observed - predicted).hi
    leverage, remainder = model.leverages(rows)
    remainder[remainder <= 0] = np.nan

    precision, copies = placed.weights.values()
    rank = model.df_used if model.absorption and model.absorption.scales_cook else model.df_model
    with np.errstate(divide="ignore", invalid="ignore"):
        loo_residual = residual / remainder
        standard = standardised(residual, loo_residual, precision, model.noise_sd)
        if not isinstance(model, Unbiased):
            standard *= np.nan
        df = model.df_resid
        without_row = np.sqrt(np.maximum(df - standard**2, 0) / np.where(df > 1, df - 1, np.nan))
        results = {
            "residual": residual,
            "leverage": leverage,
            "cooks_distance": standard**2 * leverage / remainder / rank,
            "rstudent": standard if model.noise_is_known else standard / without_row,
            "loo_residual": loo_residual,
            **model.row_diagnostics(residual * np.sqrt(precision)),
        }
    # As in R, a row of weight 0 still has a fitted value, and one that occurs 0 times has none.
    results = {name: np.where(precision * copies > 0, values, np.nan) for name, values in results.items()}
    return {
        "fitted": np.where(copies > 0, fitted, np.nan),
        **results,
        "precision": precision,
        "copies": copies,
    }


def standardised(residual: Floats, loo_residual: Floats, precision: Floats, sd: Floats) -> Floats:
    """√w e / (σ √(1 − h)), by way of e / (1 − h), which stays accurate where h is nearly 1."""
    adjusted = np.copysign(np.sqrt(np.abs(residual)) * np.sqrt(np.abs(loo_residual)), residual)
    return np.asarray(adjusted * np.sqrt(precision) / sd)
