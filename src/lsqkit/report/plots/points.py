"""One pass over the rows that keeps only as many of them as a plot can show."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lsqkit.batch import Batch, Labels
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError
from lsqkit.estimators.wide_ridge import WideRidge
from lsqkit.linalg.extended import Floats, Indices, Mask
from lsqkit.model import Model
from lsqkit.passes.calendar import times_of
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.predict import streams
from lsqkit.predict.curve import sole_variable
from lsqkit.predict.prediction import diagnostics, place, standardised
from lsqkit.report.plots.labels import by_id, by_place
from lsqkit.report.plots.quantiles import Ranks
from lsqkit.report.plots.series import durbin_watson, time_column

SAMPLED, LABELLED = 4000, 3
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
    time: NDArray[Any]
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

    def notable(self) -> Iterator[int]:
        """The rows that some plot labels."""
        for size in np.abs(self.weighted), np.abs(self.standard), self.influence:
            yield from self.row[largest(size, LABELLED)].tolist()


@dataclass(frozen=True)
class Cloud:
    """`points` are the rows to draw, out of `rows`; those not `sampled` are there for being extreme.

    `names` label the notable rows, as `naming` explains. `time` names what orders the rows, if anything.
    """

    points: Points
    ranks: Ranks
    rows: int
    copies: int
    were_fitted: bool
    time: str | None
    durbin_watson: float
    names: dict[int, str] = field(default_factory=dict)
    naming: str = ""

    @property
    def sampled(self) -> Mask:
        lot = self.points.lot
        return np.asarray(lot >= lot[largest(lot, SAMPLED)].min())


@dataclass(frozen=True)
class _Measured:
    """A batch's rows in use, at `places` among `size`. `values` are the diagnostics of the outputs shown."""

    size: int
    places: Indices
    x: Floats
    times: NDArray[Any] | None
    units: Labels | None
    values: dict[str, Floats]
    signature: streams.Signature


def largest(values: Floats, count: int) -> Indices:
    """The places of the largest values that are not NaN, in no order."""
    known = np.flatnonzero(~np.isnan(values))
    return known if len(known) <= count else known[np.argpartition(values[known], -count)[-count:]]


def clouds(
    model: Model, dataset: Dataset, outputs: list[int], ids: Iterable[pl.Series] | None
) -> list[Cloud]:
    if len(outputs) < len(model.outputs):
        dataset = replace(dataset, passes=dataset.passes.by_row(8 * len(model.outputs)))
    found, sizes = _clouds(model, dataset, outputs, leverages=True)
    if not found[0].were_fitted:
        found, sizes = _clouds(model, dataset, outputs, leverages=False)
    rows = sorted({row for cloud in found for row in cloud.points.notable()})
    names, naming = (
        by_place(rows, dataset.passes.scan, sizes) if ids is None else by_id(rows, ids, sum(sizes))
    )
    return [replace(cloud, names=names, naming=naming) for cloud in found]


def _clouds(
    model: Model, dataset: Dataset, outputs: list[int], leverages: bool
) -> tuple[list[Cloud], list[int]]:
    """With the size of each batch. Only rows in order of time are all held, to be sorted."""
    time, generator = time_column(model, dataset.encoder.row_options), np.random.default_rng(_SEED)
    # The dual finds its leverages from all of its few rows at once.
    dual = streams.diagnostics(model, dataset) if leverages and isinstance(model, WideRidge) else {}
    kept: dict[int, Points] = {}
    ranks: dict[int, Ranks] = {}
    sizes: list[int] = []
    signatures, used = [], 0
    times, units, residuals = [], [], []
    for part in dataset.passes.map(partial(_measure, model, dataset.encoder, outputs, time), "Plotting"):
        row, values = sum(sizes) + part.places, part.values
        values |= {name: column[row][:, outputs] for name, column in dual.items()}
        shared = row, generator.random(len(row)), part.x, row if part.times is None else part.times
        for k, points in enumerate(_points(model, outputs, shared, values, leverages)):
            with np.errstate(all="ignore"):
                spread = float((model.estimated_sd / model.noise_sd)[outputs[k]])
            arrived = Ranks.of(points.standard, points.copies, spread if spread > 0 else 1.0)
            ranks[k] = ranks[k] + arrived if k in ranks else arrived
            kept[k] = _thinned(kept[k] + _thinned(points)) if k in kept else _thinned(points)
        if time is not None:
            times.append(shared[-1])
            units += [] if part.units is None else [part.units]
            residuals.append(values["residual"] * np.sqrt(values["precision"]))
        signatures.append(part.signature)
        sizes.append(part.size)
        used += len(row)
    if not used:
        raise DataError("There are no rows to plot: none is complete and usable by the fit.")
    whole, serial = sum(signatures[1:], signatures[0]), np.full(len(outputs), np.nan)
    if time is not None and whole.copies == used:
        serial = durbin_watson(
            np.concatenate(times), Labels.joined(units) if units else None, np.vstack(residuals)
        )
    were_fitted = whole.matches(model)
    return [Cloud(kept[k], ranks[k], used, whole.copies, were_fitted, time, serial[k]) for k in kept], sizes


def _thinned(points: Points) -> Points:
    """Every rule keeps the largest of something, so the batches' sizes do not affect the outcome."""
    chosen = [largest(points.lot, SAMPLED)]
    chosen += [largest(size, _OUTLYING) for size in (np.abs(points.standard), points.influence)]
    chosen += [largest(size, _AT_EACH_EDGE) for size in (np.abs(points.weighted), points.leverage)]
    chosen += [largest(sign * edge, _AT_EACH_EDGE) for edge in (points.fitted, points.x) for sign in (1, -1)]
    return points[np.unique(np.concatenate(chosen))]


def _points(
    model: Model, outputs: list[int], shared: Sequence[Any], values: dict[str, Floats], leverages: bool
) -> Iterator[Points]:
    precision, copies = values["precision"][:, 0], values["copies"][:, 0]
    for k, output in enumerate(outputs):
        fitted, residual, leverage, held_out = (
            values[name][:, k] for name in ("fitted", "residual", "leverage", "loo_residual")
        )
        leverage = leverage if leverages else leverage * np.nan
        with np.errstate(all="ignore"):
            held_out = np.where(np.isnan(leverage), residual, held_out)
            standard = standardised(residual, held_out, precision, model.noise_sd[output])
        standard[np.isinf(standard)] = np.nan
        yield Points(*shared, precision, copies, fitted, residual, leverage, standard)  # type: ignore[call-arg]


def _measure(model: Model, encoder: Encoder, outputs: list[int], time: str | None, batch: Batch) -> _Measured:
    placed = place(model, encoder, batch, outputs=True)
    found = diagnostics(model, placed)
    units = encoder.row_options.labels("unit", batch) if time else []
    used = ~np.isnan(found["residual"][:, 0])
    if not used.all():
        found = {name: values[used] for name, values in found.items()}
    places = placed.places[used]
    return _Measured(
        size=batch.size,
        places=places,
        x=_x(model, batch, places),
        times=times_of(batch.columns[time][places]) if time else None,
        units=Labels.combined(units)[places] if units else None,
        values={
            name: each[:, outputs] if each.shape[1] > len(outputs) else each for name, each in found.items()
        },
        signature=streams.Signature.of(found),
    )


def _x(model: Model, batch: Batch, places: Indices) -> Floats:
    design, name = model.encoder.design, sole_variable(model)
    if name is None:
        return np.full(len(places), np.nan)
    if isinstance(design, FormulaDesign):
        alone = replace(batch, columns={name: batch.columns[name]}).take(places)
        return design.evaluator(alone).number(Node("name", name)).hi
    matrix: Any = batch.columns["X"]
    return np.asarray((matrix if isinstance(matrix, np.ndarray) else matrix.toarray())[places, 0], float)
