"""One pass over the rows that keeps only as many of them as a plot can show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from lsqkit.batch import Batch
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError
from lsqkit.estimators.wide_ridge import WideRidge
from lsqkit.linalg.extended import Floats, Indices, Mask
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.predict import streams
from lsqkit.predict.curve import sole_variable
from lsqkit.predict.prediction import diagnostics, place, standardised
from lsqkit.report.plots.quantiles import Ranks

SAMPLED = 4000
# Not a small number: data simulated from the same seed would be sampled by its own values.
_SEED = 0x9E3779B97F4A7C15
_OUTLYING, _AT_EACH_EDGE = 100, 10


@dataclass(frozen=True)
class Points:
    """Rows of one output. `row` counts from 0 in the data, and what a model does not define is NaN.

    `standard` is √w e / (σ √(1 − h)), without the last factor where the leverage h is unknown.
    """

    row: Indices
    lot: Floats
    x: Floats
    precision: Floats
    copies: Floats
    fitted: Floats
    residual: Floats
    leverage: Floats
    standard: Floats

    def __getitem__(self, rows: Indices | Mask) -> "Points":
        return Points(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "Points") -> "Points":
        return Points(*(np.append(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)))

    @property
    def weighted(self) -> Floats:
        return self.residual * np.sqrt(self.precision)

    @property
    def influence(self) -> Floats:
        """Cook's distance times the rank."""
        with np.errstate(all="ignore"):
            return self.standard**2 * self.leverage / (1 - self.leverage)


@dataclass(frozen=True)
class Cloud:
    """`points` are the rows to draw, out of `rows`; those not `sampled` are there for being extreme."""

    points: Points
    sampled: Mask
    ranks: Ranks
    rows: int
    copies: int


def largest(values: Floats, count: int) -> Indices:
    """The places of the largest values that are not NaN, in no order."""
    known = np.flatnonzero(~np.isnan(values))
    return known if len(known) <= count else known[np.argpartition(values[known], -count)[-count:]]


def clouds(model: Model, dataset: Dataset, outputs: Sequence[int]) -> list[Cloud]:
    kept: dict[int, Points] = {}
    ranks, rows, copies = dict[int, Ranks](), 0, 0
    for batch in _points(model, dataset, outputs):
        rows, copies = rows + len(batch[0].row), copies + int(batch[0].copies.sum())
        for k, points in zip(outputs, batch, strict=True):
            with np.errstate(all="ignore"):
                spread = float(model.estimated_sd[k] / model.noise_sd[k])
            arrived = Ranks.of(points.standard, points.copies, spread if spread > 0 else 1.0)
            ranks[k] = ranks[k] + arrived if k in ranks else arrived
            kept[k] = _thinned(kept[k] + points if k in kept else points)
    if not rows:
        raise DataError("There are no rows to plot: none is complete and usable by the fit.")
    return [
        Cloud(points, points.lot >= points.lot[largest(points.lot, SAMPLED)].min(), ranks[k], rows, copies)
        for k, points in kept.items()
    ]


def _thinned(points: Points) -> Points:
    """Every rule keeps the largest of something, so the batches' sizes do not affect the outcome."""
    chosen = [largest(points.lot, SAMPLED)]
    chosen += [largest(size, _OUTLYING) for size in (np.abs(points.standard), points.influence)]
    chosen += [largest(size, _AT_EACH_EDGE) for size in (np.abs(points.residual), points.leverage)]
    chosen += [largest(sign * edge, _AT_EACH_EDGE) for edge in (points.fitted, points.x) for sign in (1, -1)]
    return points[np.unique(np.concatenate(chosen))]


def _points(model: Model, dataset: Dataset, outputs: Sequence[int]) -> Iterator[list[Points]]:
    # The dual finds its leverages from all of its few rows at once.
    dual = streams.diagnostics(model, dataset) if isinstance(model, WideRidge) else None
    generator, start = np.random.default_rng(_SEED), 0
    task = partial(_measure, model, dataset.encoder)
    for size, places, x, own in dataset.passes.by_row(8 * len(model.outputs)).map(task, "Plotting"):
        row, lot = start + places, generator.random(len(places))
        start += size
        if dual is not None:
            own |= {name: values[row] for name, values in dual.items()}
        residual, leverage = own["residual"], own["leverage"]
        with np.errstate(all="ignore"):
            held_out = np.where(np.isnan(leverage), residual, own["loo_residual"])
            standard = standardised(model, residual, held_out, own["precision"])
        standard[np.isinf(standard)] = np.nan
        shared = row, lot, x, own["precision"][:, 0], own["copies"][:, 0]
        yield [
            Points(*shared, own["fitted"][:, k], residual[:, k], leverage[:, k], standard[:, k])
            for k in outputs
        ]


def _measure(model: Model, encoder: Encoder, batch: Batch) -> tuple[int, Indices, Floats, dict[str, Floats]]:
    """The batch's size, and the places, x and diagnostics of its rows in use."""
    placed = place(model, encoder, batch, outputs=True)
    found = diagnostics(model, placed)
    used = ~np.isnan(found["residual"][:, 0])
    places = placed.places[used]
    return batch.size, places, _x(model, batch, places), {name: each[used] for name, each in found.items()}


def _x(model: Model, batch: Batch, places: Indices) -> Floats:
    design, name = model.encoder.design, sole_variable(model)
    if name is None:
        return np.full(len(places), np.nan)
    if isinstance(design, FormulaDesign):
        alone = replace(batch, columns={name: batch.columns[name]}).take(places)
        return design.evaluator(alone).number(Node("name", name)).hi
    matrix: Any = batch.columns["X"]
    return np.asarray((matrix if isinstance(matrix, np.ndarray) else matrix.toarray())[places, 0], float)
