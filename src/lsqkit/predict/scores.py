"""How well a model predicts rows whose outputs are known."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from lsqkit.errors import DataError
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats, Mask, column_norms
from lsqkit.passes.dataset import Dataset
from lsqkit.predict import prediction, streams
from lsqkit.predict.new_data import Needs
from lsqkit.predict.prediction import Placed

SCORING = Needs(outputs=True, optional=("weights", "sigma", "counts"))


@dataclass(frozen=True)
class ErrorSums:
    """For each output: the norm of √w e, Σ √w |e|, and the weighted mean of y with the norm about it."""

    n: int
    weight: float
    norm: Floats
    absolute: Floats
    mean: Floats
    total: Floats

    @staticmethod
    def of(values: dict[str, Floats], used: Mask | slice = slice(None)) -> "ErrorSums":
        e, y, precision, copies = (values[name][used] for name in ("residual", "y", "precision", "copies"))
        w = (precision * copies)[:, 0]
        mean = w @ y / w.sum()
        absolute = copies[:, 0] @ np.abs(np.sqrt(precision) * e)
        norm, total = (column_norms(np.sqrt(w)[:, None] * each) for each in (e, y - mean))
        return ErrorSums(int(copies.sum()), w.sum(), norm, absolute, mean, total)

    @property
    def r2(self) -> Floats:
        return np.asarray(1 - (self.norm / np.where(self.total > 0, self.total, np.nan)) ** 2)

    def __add__(self, other: "ErrorSums") -> "ErrorSums":
        step, share = other.mean - self.mean, other.weight / (self.weight + other.weight)
        return ErrorSums(
            n=self.n + other.n,
            weight=self.weight + other.weight,
            norm=np.hypot(self.norm, other.norm),
            absolute=self.absolute + other.absolute,
            mean=self.mean + share * step,
            total=np.hypot(np.hypot(self.total, other.total), np.sqrt(self.weight * share) * step),
        )


def errors(model: Model, dataset: Dataset) -> Iterator[dict[str, Floats]]:
    """For each batch, the rows' residual, y, precision and copies."""
    return streams.by_row(model, dataset, partial(_errors, model), outputs=True)


def score(model: Model, found: Iterable[dict[str, Floats]]) -> pl.DataFrame:
    parts = [ErrorSums.of(part, used) for part in found if (used := _counting(part)).any()]
    if not parts:
        raise DataError("There is nothing to score: no row has both an output and a prediction.")
    sums = reduce(add, parts)
    rmse = sums.norm / np.sqrt(sums.n)
    columns = {"mse": rmse**2, "rmse": rmse, "mae": sums.absolute / sums.n, "r2": sums.r2}
    return pl.DataFrame({"output": model.outputs, "n": sums.n, **columns}, nan_to_null=True)


def _counting(part: dict[str, Floats]) -> Mask:
    """The rows that have a prediction and a weight. With no rows at all, the part may have only y."""
    return (part["precision"] * part["copies"])[:, 0] > 0 if len(part["y"]) else np.zeros(0, bool)


def _errors(model: Model, placed: Placed) -> dict[str, Floats]:
    y = (placed.rows.observed + placed.offset).hi
    return prediction.residuals(model, placed) | {"y": y} | placed.weights
