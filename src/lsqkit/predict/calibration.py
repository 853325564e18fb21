"""Read a curve backwards: the x that gives y, and the x whose prediction intervals hold y."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Column
from lsqkit.data import Source
from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import DataError, OptionError, counted, listing, warn
from lsqkit.inference.distributions import critical
from lsqkit.inference.tables import table
from lsqkit.inputs import arrays
from lsqkit.inputs.row_options import row_options_of, with_expressions
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import Floats, Mask
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_options import PRECISIONS, RowOptions
from lsqkit.predict.curve import Curve, sole_variable
from lsqkit.predict.new_data import check_weights_match, has_inputs, own_needed
from lsqkit.predict.roots import crossings, root, search_grid

_UNREACHED, _AMBIGUOUS = "that the curve never reaches", "that the curve reaches more than once"


def check_calibration(model: Model, request: str) -> None:
    if Unbiased.of(model, request).df_differ:
        raise OptionError(
            f"{request} needs one number of degrees of freedom, so it cannot be used with se='cr2'."
        )
    if sole_variable(model) is None or model.encoder.levels:
        raise OptionError(f"{request} needs a model of one numeric variable.")


def reading_weights(
    model: Model, options: Mapping[str, Any], names: Iterable[str] = ()
) -> tuple[RowOptions, dict[str, Column]]:
    """The weights or sigma of new readings that come with the columns `names`, and any arrays of them."""
    check_weights_match(model.encoder.row_options, options)
    given, columns = row_options_of({name: options.get(name) for name in PRECISIONS}, None)
    header = Source([*names, *model.outputs, *model.encoder.design.measured], "the readings")
    if given.weighs:
        return with_expressions(given, header), columns
    fitted = RowOptions(model.encoder.row_options.weights, model.encoder.row_options.sigma)
    for option in PRECISIONS:
        if not has_inputs(header, fitted, option):
            raise own_needed(fitted, option)
    return fitted, {}


def checked_replicates(replicates: Any) -> Floats:
    counts = np.asarray(arrays.numbers("replicates=", replicates), float)
    if not ((counts >= 1) & (counts < np.inf) & (counts == np.floor(counts))).all():
        raise OptionError("replicates= must be a whole number, 1 or more.")
    return counts


@dataclass
class Inverse:
    """Turns readings into x. For its one warning it counts the readings that it cannot answer in full.

    `faults` counts those that have no x, by cause.
    """

    curve: Curve
    quantile: float
    faults: Counter[str] = field(default_factory=Counter)
    outside: int = 0
    unweighted: int = 0

    @staticmethod
    def of(model: Model, level: float) -> "Inverse":
        check_calibration(model, "invert()")
        if len(model.outputs) != 1:
            raise OptionError("invert() needs a model of one output.")
        return Inverse(Curve(model), float(np.max(critical(level, model.df_limits))))

    @cached_property
    def grid(self) -> Floats:
        return search_grid(self.curve)

    def table(
        self, y: Floats, row_options: RowOptions, columns: Mapping[str, Column], replicates: Floats
    ) -> pl.DataFrame:
        x = self.solve(y)
        with np.errstate(divide="ignore"):
            precision = self.curve.precision(row_options, x, columns) * replicates
            noise = self.curve.noise_sd / np.sqrt(precision)
        low, high = self.curve.extent
        self.outside += int(((x < low) | (x > high)).sum())
        self.unweighted += int((~np.isnan(x) & np.isnan(precision)).sum())
        on_grid = self.curve.bands(self.grid)
        limits = {
            name: self._limit(on_grid, x, y, noise, step)
            for name, step in (("conf_low", -1), ("conf_high", 1))
        }
        return table({"y": y, "x": x, **limits}, ("y", "x", *limits))

    def solve(self, y: Floats) -> Floats:
        """The one root in the fitted range, or failing that near it, or failing that anywhere."""
        low, high = self.curve.extent
        x, pending = np.full(len(y), np.nan), np.flatnonzero(np.isfinite(y))
        self.faults["with no finite y"] += len(y) - len(pending)
        for reach in 0, high - low, np.inf:
            if pending.size:
                within = self.grid[(self.grid >= low - reach) & (self.grid <= high + reach)]
                which, roots = crossings(self.curve, within, y[pending])
                count = np.bincount(which, minlength=len(pending))
                x[pending[which]] = np.where(count[which] == 1, roots, np.nan)
                self.faults[_AMBIGUOUS] += int((count > 1).sum())
                pending = pending[count == 0]
        self.faults[_UNREACHED] += len(pending)
        return x

    def _excess(self, bands: Mapping[str, Floats], y: Floats, noise: Floats) -> Floats:
        """How far y lies outside the prediction interval."""
        return np.asarray(np.abs(bands["fit"] - y) - self.quantile * np.hypot(bands["se_fit"], noise))

    def _limit(self, on_grid: Mapping[str, Floats], x: Floats, y: Floats, noise: Floats, step: int) -> Floats:
        """Walk along the grid from each x until the prediction interval no longer holds y."""
        at_x = self._excess(self.curve.bands(x), y, noise)
        # Without noise, only rounding keeps y out of its own interval.
        limit = np.where(at_x < 0, step * np.inf, np.where(np.isnan(at_x), np.nan, x))
        place, walking = np.searchsorted(self.grid, x) - (step < 0), np.flatnonzero(at_x < 0)
        ended: Mask = np.zeros(len(x), bool)
        while (walking := walking[(place[walking] >= 0) & (place[walking] < len(self.grid))]).size:
            there = {name: on_grid[name][place[walking]] for name in ("fit", "se_fit")}
            ended[walking] = self._excess(there, y[walking], noise[walking]) > 0
            walking = walking[~ended[walking]]
            place[walking] += step
        outer = self.grid[place[ended]]
        inner = self.grid[np.clip(place[ended] - step, 0, len(self.grid) - 1)]
        inner = np.where((inner - x[ended]) * step > 0, inner, x[ended])
        limit[ended] = root(
            lambda x, y, noise: self._excess(self.curve.bands(x), y, noise),
            inner,
            outer,
            y[ended],
            noise[ended],
        )
        return limit

    def warn(self) -> None:
        """Once, for all the readings so far."""
        sentences = []
        if faults := +self.faults:
            reasons = listing(f"{count:,} {reason}" for reason, count in faults.items())
            sentences.append(f"x is null for {counted(faults.total(), 'reading')}: {reasons}.")
        if self.unweighted:
            readings = counted(self.unweighted, "reading")
            sentences.append(f"The limits are null for {readings} of unknown weight.")
        if self.outside:
            readings = counted(self.outside, "reading")
            sentences.append(
                f"Extrapolating to {readings} outside the fitted range of {self.curve.variable}."
            )
        if sentences:
            warn(" ".join(sentences))


def invert(model: Model, y: Any, level: float, options: Mapping[str, Any]) -> pl.DataFrame:
    inverse, replicates = Inverse.of(model, level), checked_replicates(options["replicates"])
    readings = np.atleast_1d(arrays.numbers("y", y)).astype(np.float64)
    if readings.ndim != 1:
        raise DataError("y must be a number, or a list of them.")
    row_options, columns = reading_weights(model, options)
    given: dict[str, Any] = {**columns, "replicates=": replicates}
    for name, values in given.items():
        if np.shape(values) not in ((), (1,), readings.shape):
            raise OptionError(f"{name} must be one number, or one for each y.")
    columns = {name: np.broadcast_to(np.asarray(values), readings.shape) for name, values in columns.items()}
    found = inverse.table(readings, row_options, columns, replicates)
    if np.ndim(y) == 0 and inverse.faults[_AMBIGUOUS]:
        places = listing(f"{x:.6g}" for x in crossings(inverse.curve, inverse.grid, readings)[1])
        raise OptionError(f"y = {readings[0]:g} is ambiguous: the curve reaches it at {places}.")
    inverse.warn()
    return found


def invert_rows(
    model: Model, source: Source, level: float, options: Mapping[str, Any]
) -> Iterator[pl.DataFrame]:
    """The readings are the source's column of the output, as it was before any transformation."""
    inverse, replicates = Inverse.of(model, level), checked_replicates(options["replicates"])
    design = model.encoder.design
    node = design.formula.outputs[0] if isinstance(design, FormulaDesign) else None
    names = model.outputs if node is None else [name for name in node.names() if name in design.roles()]
    source.expect(names, every_row=True)
    row_options, _ = reading_weights(model, options, source.names)
    header = Source([*source.names, inverse.curve.variable])
    roles = row_options.inputs(header)
    roles = {name: role for name, role in roles.items() if header.resolve(name) != inverse.curve.variable}

    def readings(batch: Batch) -> Floats:
        if not isinstance(design, FormulaDesign):
            return np.asarray(batch.columns[names[0]], float)
        return design.evaluator(batch, strict=False).unchecked(design.formula.outputs[0]).hi

    scan = source.scan(roles | dict.fromkeys(names, "number"))
    for batch in Passes(scan).by_row(8).map(lambda batch: batch, "Inverting"):
        yield inverse.table(readings(batch), row_options, batch.columns, replicates).drop("y")
    inverse.warn()
