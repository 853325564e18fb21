"""Row-by-row results for new data, streamed a batch at a time, with one warning at the end."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import OptionError, counted, listing, warn
from lsqkit.inference.distributions import check_level
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import Floats, Mask, column_norms
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_options import SUBSET
from lsqkit.predict import prediction
from lsqkit.predict.prediction import Placed, place

if TYPE_CHECKING:
    import polars as pl

INTERVAL_COLUMNS = ("fit", "se_fit", "conf_low", "conf_high", "pred_low", "pred_high")
_OF_FITTED_ROWS = ("leverage", "cooks_distance", "rstudent", "loo_residual")
DIAGNOSTIC_COLUMNS = ("fitted", "residual", *_OF_FITTED_ROWS)


@dataclass(frozen=True)
class Results:
    """A batch's values, and what the warning needs to know of the batch.

    `faults` counts the rows that have no values, by cause. `extrapolated` counts the rows that are well
    outside the fitted range, and `outside` names the predictors that put them there.
    """

    values: dict[str, Floats]
    faults: Counter[str]
    notes: tuple[str, ...]
    extrapolated: int = 0
    outside: tuple[str, ...] = ()


Task = Callable[[Placed], dict[str, Floats]]


def _results(
    model: Model, encoder: Encoder, task: Task, batch: Batch, *, outputs: bool = False, ranges: bool = False
) -> Results:
    """`outputs` says that the task needs those of the rows, and `ranges` to look for extrapolation."""
    placed = place(model, encoder, batch, outputs)
    values = {name: placed.scattered(found) for name, found in task(placed).items()}
    outside: dict[str, Mask] = {}
    if ranges and placed.rows.size:
        usable = batch if placed.rows.size == batch.size else batch.take(placed.places)
        outside = encoder.design.outside(usable, model.range_with_margins)
    extrapolated = int(np.logical_or.reduce(list(outside.values())).sum())
    return Results(values, placed.faults, batch.notes, extrapolated, tuple(outside))


def warned(results: Iterator[Results]) -> Iterator[dict[str, Floats]]:
    """The values of each batch, and after the last batch one warning for them all."""
    faults = Counter[str]()
    extrapolated = 0
    notes: dict[str, None] = {}
    outside: dict[str, None] = {}
    for part in results:
        faults += part.faults
        extrapolated += part.extrapolated
        notes |= dict.fromkeys(part.notes)
        outside |= dict.fromkeys(part.outside)
        yield part.values
    sentences = list(notes)
    if faults:
        reasons = listing(f"{count:,} with {reason}" for reason, count in faults.most_common())
        sentences.append(f"The prediction is NaN for {counted(faults.total(), 'row')}: {reasons}.")
    if extrapolated:
        sentences.append(extrapolating(extrapolated, outside))
    if sentences:
        warn(" ".join(sentences))


def extrapolating(rows: int, names: Iterable[str]) -> str:
    return f"Extrapolating to {counted(rows, 'row')} well outside the fitted range of {listing(names)}."


def by_row(
    model: Model, dataset: Dataset, task: Task, *, outputs: bool = False, ranges: bool = False
) -> Iterator[dict[str, Floats]]:
    each = partial(_results, model, dataset.encoder, task, outputs=outputs, ranges=ranges)
    return warned(dataset.passes.by_row(len(model.outputs)).map(each, "Predicting"))


def predictions(model: Model, dataset: Dataset, ranges: bool = True) -> Iterator[dict[str, Floats]]:
    dataset.passes.check_order()
    return by_row(model, dataset, partial(prediction.predictions, model), ranges=ranges)


def residuals(model: Model, dataset: Dataset) -> Floats:
    dataset.passes.check_order()
    parts = by_row(model, dataset, partial(prediction.residuals, model), outputs=True)
    return joined(model, parts, ("residual",))["residual"]


def used(model: Model, dataset: Dataset) -> Mask:
    """The rows must come from `rows_as_fitted`."""
    dataset.passes.check_order()
    copies = np.concatenate([np.zeros(0), *dataset.passes.map(partial(_copies, dataset.encoder), "Sampling")])
    if (found := int(copies.sum())) != model.row_counts.n:
        warn(
            f"These are not the rows that were fitted: the fit's rules keep {found:,} of them, "
            f"but it used {model.row_counts.n:,}."
        )
    return copies > 0


def _copies(encoder: Encoder, batch: Batch) -> Floats:
    copies, sample = np.zeros(batch.size), encoder.sample(batch)
    copies[sample.places] = sample.copies
    return copies


def intervals(model: Model, dataset: Dataset, level: float) -> Iterator[dict[str, Floats]]:
    check_level(level)
    dataset.passes.check_order()
    if model.absorption:
        raise OptionError("intervals() needs the errors of the absorbed effects, which are not estimated.")
    task = partial(_intervals, model, dataset.encoder, level)
    return warned(dataset.passes.by_row(6 * len(model.outputs)).map(task, "Predicting"))


def _intervals(model: Model, encoder: Encoder, level: float, batch: Batch) -> Results:
    """A row whose weight is unknown still has limits for its mean."""
    precision = encoder.row_options.precision(batch, strict=False)
    if precision is None and model.encoder.row_options.weighs:
        precision = np.full(batch.size, np.nan)
    needed = {*encoder.design.roles(outputs=False), SUBSET}
    predictors = replace(
        batch, columns={name: each for name, each in batch.columns.items() if name in needed}
    )

    def task(placed: Placed) -> dict[str, Floats]:
        return prediction.intervals(model, level, placed.weighted(precision))

    found = _results(model, encoder.without_options(), task, predictors, ranges=True)
    if precision is None or not (np.isnan(precision) & ~np.isnan(found.values["se_fit"][:, 0])).any():
        return found
    option = "weights" if model.encoder.row_options.sigma is None else "sigma"
    return replace(
        found, notes=(*found.notes, f"The prediction limits are null for rows without their own {option}=.")
    )


def diagnostics(model: Model, dataset: Dataset) -> dict[str, Floats]:
    """Leverages, and all that follows from them, exist only for the rows that were fitted."""
    dataset.passes.check_order()
    task = partial(_results, model, dataset.encoder, partial(prediction.diagnostics, model), outputs=True)
    parts = (part.values for part in dataset.passes.map(task, "Diagnostics"))
    values = joined(model, parts, DIAGNOSTIC_COLUMNS)
    if len(values["fitted"]) == model.row_counts.read:
        for column in values.values():
            column[list(model.spec.unclustered)] = np.nan
    used = ~np.isnan(values["residual"][:, 0])
    if not (used.any() and Signature.of({name: each[used] for name, each in values.items()}).matches(model)):
        warn("These are not the rows that were fitted, so they have fitted values and residuals only.")
        for name in _OF_FITTED_ROWS:
            values[name][:] = np.nan
    elif (found := model.held_out(dataset)) and len(found[0]) == used.sum():
        remainder, residuals = found
        values["leverage"][used] = 1 - remainder
        values["loo_residual"][used] = residuals / np.where(remainder > 0, remainder, np.nan)
    return {name: column for name, column in values.items() if name not in ("precision", "copies")}


@dataclass(frozen=True)
class Signature:
    """What tells the rows that were fitted, in any order: their count, norms and sum of leverages."""

    copies: int
    residual: Floats
    fitted: Floats
    leverage: Floats

    @staticmethod
    def of(values: dict[str, Floats]) -> "Signature":
        """From the diagnostics of rows in use."""
        copies = values["copies"]
        roots = np.sqrt(values["precision"] * copies)
        residual, fitted = (column_norms(roots * values[name]) for name in ("residual", "fitted"))
        return Signature(int(copies.sum()), residual, fitted, (copies * values["leverage"]).sum(axis=0))

    def __add__(self, other: "Signature") -> "Signature":
        norms = np.hypot(self.residual, other.residual), np.hypot(self.fitted, other.fitted)
        return Signature(self.copies + other.copies, *norms, self.leverage + other.leverage)

    def matches(self, model: Model) -> bool:
        norm = model.solution.residuals.norm
        other_norm = np.abs(self.residual - norm) > 1e-7 * norm + 1e-10 * self.fitted
        other_leverage = np.abs(self.leverage - model.df_used) > 1e-5
        return self.copies == model.row_counts.n and not (other_norm | other_leverage).any()


def joined(model: Model, parts: Iterator[dict[str, Floats]], names: tuple[str, ...]) -> dict[str, Floats]:
    found = list(parts) or [dict.fromkeys(names, np.empty((0, len(model.outputs))))]
    return {name: np.concatenate([part[name] for part in found]) for name in found[0]}


def as_table(model: Model, values: dict[str, Floats]) -> "pl.DataFrame":
    """A row for each output of each row. Cells that do not apply are null; undefined ones stay NaN."""
    import polars as pl

    first = next(iter(values.values()))
    outputs = pl.Series("output", model.outputs).gather(np.tile(np.arange(first.shape[1]), len(first)))
    unused = pl.Series(np.isnan(values.get("leverage", first)).ravel())
    nullable = _nullable(model)

    def column(name: str) -> pl.Series:
        series = pl.Series(name, values[name].ravel(), nan_to_null=name in nullable)
        return series.set(unused, None) if name in _OF_FITTED_ROWS else series

    return pl.DataFrame([outputs, *map(column, values)])


def _nullable(model: Model) -> set[str]:
    """The columns in which NaN means that the fit has no such number, rather than that it is undefined."""
    names = {"fitted", "residual", "robust_weight"}
    if not isinstance(model, Unbiased):
        names |= {"cooks_distance", "rstudent"}
    is_blind = isinstance(model, Unbiased) and model.covariance.is_ever_blind
    if is_blind or not model.testable.all():
        names |= {"se_fit", "conf_low", "conf_high"}
    needs_weights = model.encoder.row_options.weighs or model.is_oblique
    if needs_weights or is_blind or not model.testable.any(axis=0).all():
        names |= {"pred_low", "pred_high"}
    return names
