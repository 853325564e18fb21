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
from lsqkit.linalg.extended import Floats, Indices, Mask
from lsqkit.model import Model
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.predict import streams
from lsqkit.predict.prediction import Predictor, place, sole_variable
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


def clouds(model: Model, encoder: Encoder, passes: Passes, outputs: Sequence[int]) -> list[Cloud]:
    kept: dict[int, Points] = {}
    ranks, rows, copies = dict[int, Ranks](), 0, 0
    for batch in _points(model, encoder, passes, outputs):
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


def _points(model: Model, encoder: Encoder, passes: Passes, outputs: Sequence[int]) -> Iterator[list[Points]]:
    # The dual finds its leverages from all of its few rows at once.
    dual = None if model.moments is not None else next(streams.diagnostics(model, encoder, passes))
    generator, start = np.random.default_rng(_SEED), 0
    task = partial(_measure, Predictor.with_leverage(model), encoder, list(outputs))
    for size, places, shared, own in passes.by_row(6 * len(model.outputs)).map(task, "Plotting"):
        row, lot = start + places, generator.random(len(places))
        start += size
        if dual is not None:
            own = {name: dual[name][row][:, outputs] for name in own}
        with np.errstate(all="ignore"):
            # The leave-one-out residual is e / (1 − h), and stays accurate where h is nearly 1.
            residual, leverage = own["residual"], own["leverage"]
            held_out = np.where(np.isnan(leverage), residual, own["loo_residual"])
            adjusted = np.copysign(np.sqrt(np.abs(residual)) * np.sqrt(np.abs(held_out)), residual)
            standard = adjusted * np.sqrt(shared[1])[:, None] / model.noise_sd[list(outputs)]
        standard[np.isinf(standard)] = np.nan
        columns = zip(own["fitted"].T, residual.T, leverage.T, standard.T, strict=True)
        yield [Points(row, lot, *shared, *column) for column in columns]


def _measure(
    predictor: Predictor, encoder: Encoder, outputs: list[int], batch: Batch
) -> tuple[int, Indices, tuple[Floats, Floats, Floats], dict[str, Floats]]:
    """The batch's size; the places of its rows in use; their x, precisions and copies; their diagnostics."""
    placed = place(predictor.model, encoder, batch, outputs=True)
    ones = np.ones(placed.rows.size)
    precision, copies = (ones if w is None else w for w in (placed.rows.precision, placed.rows.counts))
    used = np.flatnonzero((precision > 0) & (copies > 0))
    found, places = predictor.diagnostics(placed), placed.places[used]
    own = {name: found[name][:, outputs][used] for name in ("fitted", "residual", "leverage", "loo_residual")}
    return batch.size, places, (_x(predictor.model, batch, places), precision[used], copies[used]), own


def _x(model: Model, batch: Batch, places: Indices) -> Floats:
    design, name = model.encoder.design, sole_variable(model)
    if name is None:
        return np.full(len(places), np.nan)
    if isinstance(design, FormulaDesign):
        alone = replace(batch, columns={name: batch.columns[name]}).take(places)
        return design.evaluator(alone).number(Node("name", name)).hi
    matrix: Any = batch.columns["X"]
    return np.asarray((matrix if isinstance(matrix, np.ndarray) else matrix.toarray())[places, 0], float)
