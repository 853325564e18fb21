"""One pass over the rows, which keeps a cloud of points for each output that is shown."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, TypeAlias

import numpy as np

from lsqkit.batch import Batch, Labels
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.syntax import Node
from lsqkit.errors import DataError, LsqkitWarning
from lsqkit.estimators.ridge import Ridge
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import Floats, Indices, column_norms
from lsqkit.numerics.rows import Rows
from lsqkit.passes.calendar import Step
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.timeline import Dated, Timeline
from lsqkit.passes.times import Times, times_of
from lsqkit.predict import streams
from lsqkit.predict.prediction import diagnostics, place
from lsqkit.predict.scores import ErrorSums
from lsqkit.questions.residual_tests import durbin_watson
from lsqkit.report.plots.labels import Ids, by_id, by_place
from lsqkit.report.plots.points import Cloud, Points, Ranks

# Not a small number: data simulated from the same seed would be sampled by its own values.
_SEED = 0x9E3779B97F4A7C15
_ROW_ORDER = ""
_KEPT = "fitted", "residual", "leverage", "loo_residual", "precision", "copies"


@dataclass(frozen=True)
class Along:
    """A numeric variable. Given the name of a `factor`, it is NaN in the rows of any other `level`."""

    node: Node
    factor: str | None = None
    level: int = 0


# What rows are drawn against. A term's place stands for the part of it that the other terms do not explain.
Input: TypeAlias = Along | int


@dataclass(frozen=True)
class _Part:
    """The rows in use among a batch's `size`. `found` has their diagnostics, for every output."""

    size: int
    row: Indices
    found: dict[str, Floats]
    signature: streams.Signature
    inputs: Floats
    time: Times
    units: Labels | None


def clouds(
    model: Model, dataset: Dataset, ids: Ids, outputs: list[int], inputs: list[Input]
) -> tuple[dict[int, Cloud], Floats]:
    """With every output's R² on rows that were held out: other rows, or else each fitted row in turn."""
    dataset = replace(dataset, passes=dataset.passes.by_row(8 * len(model.outputs) + len(inputs)))
    found, r2, sizes = _clouds(model, dataset, outputs, inputs, as_fitted=True)
    if not found[outputs[0]].were_fitted:
        found, r2, sizes = _clouds(model, dataset, outputs, inputs, as_fitted=False)
    rows = sorted({row for cloud in found.values() for row in cloud.points.notable()})
    names, naming = (
        by_place(rows, dataset.passes.scan, sizes) if ids is None else by_id(rows, ids, sum(sizes))
    )
    return {k: replace(cloud, names=names, naming=naming) for k, cloud in found.items()}, r2


def _clouds(
    model: Model, dataset: Dataset, outputs: list[int], inputs: list[Input], as_fitted: bool
) -> tuple[dict[int, Cloud], Floats, list[int]]:
    """With the size of each batch. Only rows that are taken `as_fitted` have leverages."""
    time, generator = _time_column(model, dataset.encoder), np.random.default_rng(_SEED)
    found: dict[int, Cloud] = {}
    sizes, signatures, errors, series = [], [], [], []
    for part in _parts(model, dataset, inputs, time):
        sizes.append(part.size)
        if not len(part.row):
            continue
        values, lot = part.found, generator.random(len(part.row))
        signatures.append(part.signature)
        y, error = values["fitted"] + values["residual"], values["loo_residual" if as_fitted else "residual"]
        errors.append(ErrorSums.of(values | {"y": y, "residual": error}))
        if time is not None:
            weighted = values["residual"][:, outputs] * np.sqrt(values["precision"])
            series.append((part.time, part.units, weighted))
        for output in outputs:
            points = _points(model, part, output, lot, as_fitted)
            spread = model.estimated_sd[output] / model.noise_sd[output] if model.noise_is_known else 1.0
            ranks = Ranks.of(points.standard, points.copies, spread if spread > 0 else 1.0)
            cloud = Cloud(points.thinned(), ranks, len(lot), part.signature.copies, time, list(inputs))
            if found.setdefault(output, cloud) is not cloud:
                found[output].add(cloud)
    if not found:
        raise DataError("There are no rows to plot: none is complete and usable by the fit.")
    for k, cloud in enumerate(found.values()):
        cloud.were_fitted = reduce(add, signatures).matches(model)
        if time is not None and cloud.copies == cloud.rows:
            step = dataset.encoder.row_options.step if time else Step("own")
            cloud.durbin_watson = _durbin_watson(series, k, step)
    return found, reduce(add, errors).r2, sizes


def _points(model: Model, part: _Part, output: int, lot: Floats, as_fitted: bool) -> Points:
    fitted, residual, leverage = (part.found[name][:, output] for name in ("fitted", "residual", "leverage"))
    precision, copies = part.found["precision"][:, 0], part.found["copies"][:, 0]
    with np.errstate(all="ignore"):
        scaled = residual * np.sqrt(precision) / model.noise_sd[output]
    scaled[np.isinf(scaled)] = np.nan
    leverage = leverage if as_fitted else leverage * np.nan
    return Points(
        part.row, lot, part.inputs, part.time, precision, copies, fitted, residual, scaled, leverage
    )


def _parts(model: Model, dataset: Dataset, inputs: list[Input], time: str | None) -> Iterator[_Part]:
    """With the rows numbered through the whole data."""
    # A wide ridge finds its leverages from all of its few rows at once.
    whole, start = {}, 0
    if isinstance(model, Ridge) and model.wide:
        any_order = replace(dataset, passes=replace(dataset.passes, keeps_order=None))
        with warnings.catch_warnings(action="ignore", category=LsqkitWarning):
            whole = streams.diagnostics(model, any_order)
    for part in dataset.passes.map(partial(_measure, model, dataset.encoder, inputs, time), "Plotting"):
        row = start + part.row
        held_out = {name: whole[name][row] for name in ("leverage", "loo_residual") if whole}
        yield replace(part, row=row, time=part.time if time else row, found=part.found | held_out)
        start += part.size


def _measure(model: Model, encoder: Encoder, inputs: list[Input], time: str | None, batch: Batch) -> _Part:
    placed = place(model, encoder, batch, outputs=True)
    found = diagnostics(model, placed)
    used = np.flatnonzero(~np.isnan(found["residual"][:, 0]))
    found = {name: found[name][used] if len(used) < placed.rows.size else found[name] for name in _KEPT}
    places, columns = placed.places[used], np.empty((len(used), len(inputs)), order="F")
    if terms := {k: each for k, each in enumerate(inputs) if isinstance(each, int)}:
        columns[:, list(terms)] = _unexplained(model, list(terms.values()), placed.rows)[used]
    if variables := {k: each for k, each in enumerate(inputs) if isinstance(each, Along)}:
        columns[:, list(variables)] = _values(model, list(variables.values()), batch.take(places))
    labels = encoder.row_options.labels("unit", batch) if time is not None else []
    units = Labels.combined(labels)[places] if labels else None
    times = times_of(batch.columns[time][places]) if time else places
    return _Part(batch.size, places, found, streams.Signature.of(found), columns, times, units)


def _values(model: Model, variables: list[Along], batch: Batch) -> Floats:
    design = model.encoder.design
    if not isinstance(design, FormulaDesign):
        # A matrix is drawn against its own values only if it has one column.
        matrix: Any = batch.columns["X"]
        return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), float)
    evaluator, wanted = design.evaluator(batch), {each.factor for each in variables}
    factors = (factor for factor in design.variables if factor.name in wanted)
    codes = {each.name: each.codes(evaluator.labels(each.node), model.encoder.levels)[0] for each in factors}
    values = np.array([evaluator.number(each.node).hi for each in variables])
    for own, each in zip(values, variables, strict=True):
        if each.factor is not None:
            own[codes[each.factor] != each.level] = np.nan
    return values.T


def _unexplained(model: Model, terms: list[int], rows: Rows) -> Floats:
    """Each term's residual on all the others: column j of X (X'WX)⁻¹, over entry jj of (X'WX)⁻¹."""
    assert isinstance(model, Unbiased)
    directions, whiten = model.factorization.sensitivity[terms].T, model.factorization.whitening
    lengths = column_norms(directions.hi)
    project = replace(whiten.projection, matrix=whiten.projection.matrix @ (directions / lengths))
    return np.asarray(project(rows, exact=not whiten.is_mild).hi / lengths)


def _time_column(model: Model, encoder: Encoder) -> str | None:
    """What orders the rows: `time`, their own order if the fit assumed it, or its one column of dates."""
    if encoder.row_options.time is not None:
        return encoder.row_options.time
    if model.spec["se"] == "hac" or "correlation" in model.spec:
        return _ROW_ORDER
    kinds = encoder.design.kinds if isinstance(encoder.design, FormulaDesign) else {}
    dates = [name for name, kind in kinds.items() if kind in ("date", "datetime")]
    return dates[0] if len(dates) == 1 else None


def _durbin_watson(series: Sequence[tuple[Times, Any, Floats]], output: int, step: Step | None) -> float:
    """From each batch's times, units and weighted residuals."""
    times, units, residuals = zip(*series, strict=True)
    unit = None if units[0] is None else Labels.joined(units)
    timeline = Timeline.of(Dated(sum(map(len, times)), unit, np.concatenate(times)), step)
    return durbin_watson(timeline, np.concatenate([batch[:, output] for batch in residuals]))
