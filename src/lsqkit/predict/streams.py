"""Row-by-row results for new data, streamed a batch at a time, with one warning at the end."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import LsqkitWarning, counted, listing
from lsqkit.estimators.ridge_path import wide_path
from lsqkit.inference.distributions import critical
from lsqkit.linalg.extended import Floats
from lsqkit.model import Model
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.gather import gather
from lsqkit.predict.prediction import Placed, Predictor, place

if TYPE_CHECKING:
    import polars as pl

INTERVAL_COLUMNS = ("fit", "se_fit", "conf_low", "conf_high", "pred_low", "pred_high")
DIAGNOSTIC_COLUMNS = ("fitted", "residual", "leverage", "cooks_distance", "rstudent", "loo_residual")


@dataclass(frozen=True)
class _Results:
    values: dict[str, Floats]
    unusable: int
    faults: Counter[str]
    extrapolated: int
    outside: tuple[str, ...]
    notes: tuple[str, ...]


def _results(
    model: Model, encoder: Encoder, task: Callable[[Placed], dict[str, Floats]], outputs: bool, batch: Batch
) -> _Results:
    placed = place(model, encoder, batch, outputs)
    values = {name: placed.scattered(found) for name, found in task(placed).items()}
    outside = {name: rows for name, rows in placed.outside.items() if rows.any()}
    extrapolated = int(np.logical_or.reduce(list(outside.values())).sum()) if outside else 0
    return _Results(
        values, placed.size - len(placed.places), placed.faults, extrapolated, tuple(outside), batch.notes
    )


def _warned(results: Iterator[_Results], ranges: bool) -> Iterator[dict[str, Floats]]:
    unusable, extrapolated, faults, outside = 0, 0, Counter[str](), dict[str, None]()
    notes: dict[str, None] = {}
    for part in results:
        notes |= dict.fromkeys(part.notes)
        unusable, extrapolated = unusable + part.unusable, extrapolated + part.extrapolated
        faults += part.faults
        outside |= dict.fromkeys(part.outside)
        yield part.values
    sentences = list(notes)
    if unusable:
        reasons = listing(f"{count:,} with {reason}" for reason, count in faults.most_common())
        sentences.append(f"The prediction is NaN for {counted(unusable, 'row')}: {reasons}.")
    if extrapolated and ranges:
        sentences.append(
            f"Extrapolating to {counted(extrapolated, 'row')} outside the fitted range of {listing(outside)}."
        )
    if sentences:
        warnings.warn(" ".join(sentences), LsqkitWarning, stacklevel=4)


def predictions(
    model: Model, encoder: Encoder, passes: Passes, ranges: bool = True
) -> Iterator[dict[str, Floats]]:
    task = partial(_results, model, encoder, Predictor(model).predictions, False)
    return _warned(passes.by_row(len(model.outputs)).map(task, "Predicting"), ranges)


def intervals(model: Model, encoder: Encoder, passes: Passes, level: float) -> Iterator[dict[str, Floats]]:
    critical(level, 1.0)
    task = partial(_results, model, encoder, partial(Predictor.with_leverage(model).intervals, level), False)
    return _warned(passes.by_row(6 * len(model.outputs)).map(task, "Predicting"), ranges=True)


def diagnostics(model: Model, encoder: Encoder, passes: Passes) -> Iterator[dict[str, Floats]]:
    task = partial(_results, model, encoder, Predictor.with_leverage(model).diagnostics, True)
    parts = (part.values for part in passes.map(task, "Diagnostics"))
    if model.moments is not None:
        return parts
    return iter([_with_dual_leverage(model, joined(model, parts, DIAGNOSTIC_COLUMNS), encoder, passes)])


def _with_dual_leverage(
    model: Model, values: dict[str, Floats], encoder: Encoder, passes: Passes
) -> dict[str, Floats]:
    """The dual keeps no factor, so its leverages are found again, if these are the training rows."""
    assert model.penalty is not None
    ridges, used = model.penalty.ridge, ~np.isnan(values["residual"][:, 0])
    gathered = gather(encoder, passes)
    if (
        gathered
        and gathered.row_counts.n == model.row_counts.n
        and sum(part.size for part in gathered.parts) == used.sum()
    ):
        path = wide_path(gathered, replace(model.spec, ridge=ridges))
        spectrum, rows, shares = path.spectrum, path.rows, path.spectrum.shares(ridges)
        assert rows is not None
        if np.allclose(
            np.sqrt(spectrum.rss(ridges).diagonal()), model.solution.residuals.norm, rtol=1e-6, atol=0
        ):
            remainder = rows.remainder[:, None] + rows.left**2 @ shares
            precision = np.concatenate(
                [np.ones(p.size) if p.precision is None else p.precision for p in gathered.parts]
            )
            residual = rows.left @ (shares * spectrum.effects) / np.sqrt(precision)[:, None]
            values["leverage"][used] = 1 - remainder
            values["loo_residual"][used] = residual / np.where(remainder > 0, remainder, np.nan)
    return values


def joined(model: Model, parts: Iterator[dict[str, Floats]], names: tuple[str, ...]) -> dict[str, Floats]:
    found = [dict.fromkeys(names, np.empty((0, len(model.outputs)))), *parts]
    return {name: np.concatenate([part[name] for part in found]) for name in names}


def as_table(model: Model, values: dict[str, Floats]) -> "pl.DataFrame":
    """A row for each output of each row. Cells that do not apply are null; undefined ones stay NaN."""
    import polars as pl

    first = next(iter(values.values()))
    outputs = pl.Series("output", model.outputs).gather(np.tile(np.arange(first.shape[1]), len(first)))
    unused = pl.Series(np.isnan(values.get("leverage", first)).ravel())
    absent = {"se_fit", "conf_low", "conf_high", "cooks_distance", "rstudent"} if model.penalty else set()
    if model.spec.lasso is not None:
        absent |= {"pred_low", "pred_high"}

    def column(name: str) -> pl.Series:
        series = pl.Series(name, values[name].ravel(), nan_to_null=name in (*absent, "fitted", "residual"))
        return series.set(unused, None) if name in DIAGNOSTIC_COLUMNS[2:] else series

    return pl.DataFrame([outputs, *map(column, values)])
