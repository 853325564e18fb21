"""One pass over the rows, which keeps a cloud of points for each output that is shown."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Labels
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError
from lsqkit.estimators.ridge import Ridge
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.passes.calendar import Step
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.times import times_of
from lsqkit.predict import streams
from lsqkit.predict.curve import sole_variable
from lsqkit.predict.prediction import diagnostics, place
from lsqkit.report.plots.labels import by_id, by_place
from lsqkit.report.plots.points import Cloud, Points
from lsqkit.report.plots.quantiles import Ranks
from lsqkit.report.plots.series import Series, time_column
from lsqkit.report.plots.smooths import spline_inputs

# Not a small number: data simulated from the same seed would be sampled by its own values.
_SEED = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class _Part:
    """The rows in use among a batch's `size`: their points for each output shown, and their units."""

    size: int
    points: list[Points]
    units: Labels | None
    signature: streams.Signature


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
    """With the size of each batch."""
    time = time_column(model, dataset.encoder.row_options)
    found: dict[int, Cloud] = {}
    series, sizes, signatures = Series(), [], []
    for part in _parts(model, dataset, outputs, time, leverages):
        sizes.append(part.size)
        signatures.append(part.signature)
        if time is not None:
            series.add(part.points, part.units)
        for output, points in zip(outputs, part.points, strict=True):
            spread = model.estimated_sd[output] / model.noise_sd[output] if model.noise_is_known else 1.0
            ranks = Ranks.of(points.standard, points.copies, spread if spread > 0 else 1.0)
            cloud = Cloud(points.thinned(), ranks, len(points.row), part.signature.copies, time)
            if found.setdefault(output, cloud) is not cloud:
                found[output].add(cloud)
    if not (found and found[outputs[0]].rows):
        raise DataError("There are no rows to plot: none is complete and usable by the fit.")
    for k, cloud in enumerate(found.values()):
        cloud.were_fitted = reduce(add, signatures).matches(model)
        if time is not None and cloud.copies == cloud.rows:
            cloud.durbin_watson = series.durbin_watson(
                k, dataset.encoder.row_options.step if time else Step("own")
            )
    return list(found.values()), sizes


def _parts(
    model: Model, dataset: Dataset, outputs: list[int], time: str | None, leverages: bool
) -> Iterator[_Part]:
    """With the rows numbered through the whole data, and their lots drawn."""
    # A wide ridge finds its leverages from all of its few rows at once.
    whole = None
    if leverages and isinstance(model, Ridge) and model.wide:
        whole = streams.diagnostics(model, replace(dataset, passes=replace(dataset.passes, keeps_order=None)))
    generator, start = np.random.default_rng(_SEED), 0
    for part in dataset.passes.map(partial(_measure, model, dataset.encoder, outputs, time), "Plotting"):
        row = start + part.points[0].row
        lot = generator.random(len(row))
        for k, points in enumerate(part.points):
            leverage = points.leverage if whole is None else whole["leverage"][row, outputs[k]]
            leverage = leverage if leverages else leverage * np.nan
            part.points[k] = replace(
                points, row=row, lot=lot, time=points.time if time else row, leverage=leverage
            )
        start += part.size
        yield part


def _measure(model: Model, encoder: Encoder, outputs: list[int], time: str | None, batch: Batch) -> _Part:
    placed = place(model, encoder, batch, outputs=True)
    found = diagnostics(model, placed)
    used = ~np.isnan(found["residual"][:, 0])
    if not used.all():
        found = {name: values[used] for name, values in found.items()}
    places = placed.places[used]
    with np.errstate(all="ignore"):
        scaled = found["residual"] * np.sqrt(found["precision"]) / model.noise_sd
    found["scaled"] = np.where(np.isinf(scaled), np.nan, scaled)
    shared: dict[str, Any] = {
        "row": places,
        "lot": np.zeros(len(places)),
        "x": _x(model, batch, places),
        "inputs": spline_inputs(model, batch, places),
        "time": times_of(batch.columns[time][places]) if time else places,
        "precision": found["precision"][:, 0],
        "copies": found["copies"][:, 0],
    }
    points = []
    for output in outputs:
        own: dict[str, Any] = {
            name: found[name][:, output] for name in ("fitted", "residual", "scaled", "leverage")
        }
        points.append(Points(**shared, **own))
    units = encoder.row_options.labels("unit", batch) if time is not None else []
    return _Part(
        batch.size, points, Labels.combined(units)[places] if units else None, streams.Signature.of(found)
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
