"""What a pass counts beside the sums: rows used and dropped, weights and ranges."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch, Labels
from lsqkit.errors import DataError, OptionError, listing
from lsqkit.numerics.extended import Floats
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.totals import ends_stand_out


@dataclass(frozen=True)
class RowCounts:
    """`n` counts copies; `read`, `incomplete`, `weightless` and `excluded` count rows.

    `extent` is `Design.extent`.
    `means` are those of the numeric columns as they were read, with times in seconds, and of the
    outputs. `gaps` counts the copies that a mean leaves out, where is.na() lets a column have missing values.
    """

    n: int
    read: int
    incomplete: int
    weightless: int
    missing: dict[str, int]
    log_precision: float
    lightest: float
    heaviest: float
    extent: Floats | None
    notes: tuple[str, ...]
    means: dict[str, float] = field(default_factory=dict)
    gaps: dict[str, float] = field(default_factory=dict)
    excluded: int = 0
    ends_stand_out: bool = False

    @staticmethod
    def of(
        batch: Batch, sample: Sample, extent: Floats | None, outputs: Mapping[str, Floats] | None = None
    ) -> "RowCounts":
        """`outputs` has the values of those that are not columns."""
        size = sample.batch.size
        means, gaps = _means(sample, outputs or {}) if size else ({}, {})
        precision = sample.precision
        counts = sample.counts
        log_precision = 0.0
        lightest, heaviest = (1.0, 1.0) if size else (np.inf, 0.0)
        if precision is not None and size:
            logs = np.log(precision)
            log_precision = float((logs if counts is None else logs * counts).sum())
            lightest, heaviest = float(precision.min()), float(precision.max())
        return RowCounts(
            n=size if counts is None else int(counts.sum()),
            read=batch.size,
            incomplete=sample.incomplete,
            weightless=batch.size - size - sample.incomplete - sample.singletons - sample.excluded,
            missing={name: int(rows.sum()) for name, rows in sample.missing.items()},
            log_precision=log_precision,
            lightest=lightest,
            heaviest=heaviest,
            extent=extent,
            notes=batch.notes,
            means=means,
            gaps=gaps,
            excluded=sample.excluded,
            ends_stand_out=ends_stand_out(sample.batch),
        )

    def __add__(self, other: "RowCounts") -> "RowCounts":
        extent = other.extent if self.extent is None else self.extent
        if self.extent is not None and other.extent is not None:
            extent = np.array(
                [np.fmin(self.extent[0], other.extent[0]), np.fmax(self.extent[1], other.extent[1])]
            )
        return RowCounts(
            n=self.n + other.n,
            read=self.read + other.read,
            incomplete=self.incomplete + other.incomplete,
            weightless=self.weightless + other.weightless,
            missing=dict(Counter(self.missing) + Counter(other.missing)),
            log_precision=self.log_precision + other.log_precision,
            lightest=min(self.lightest, other.lightest),
            heaviest=max(self.heaviest, other.heaviest),
            extent=extent,
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
            means=self._means_with(other),
            gaps=dict(Counter(self.gaps) + Counter(other.gaps)),
            excluded=self.excluded + other.excluded,
            ends_stand_out=self.ends_stand_out or other.ends_stand_out,
        )

    def _means_with(self, other: "RowCounts") -> dict[str, float]:
        if not (self.n and other.n):
            return self.means or other.means
        means = {}
        for name in self.means.keys() & other.means.keys():
            mine, theirs = self.n - self.gaps.get(name, 0), other.n - other.gaps.get(name, 0)
            share = theirs / max(mine + theirs, 1)
            means[name] = self.means[name] + share * (other.means[name] - self.means[name])
        return means

    def with_rough_extent(self) -> "RowCounts":
        """Rounded outwards. A sparse column's extreme is one row's value, whose coefficient shows the row."""
        if self.extent is None:
            return self
        low, high = self.extent
        step = np.ldexp(0.5, np.frexp(high / 2 - low / 2)[1])
        with np.errstate(over="ignore"):
            rough = np.array([np.floor(low / step), np.ceil(high / step)]) * step
        return replace(self, extent=np.where((low < high) & np.isfinite(rough), rough, self.extent))

    def missing_list(self) -> str:
        worst_first = sorted(self.missing.items(), key=lambda item: (-item[1], item[0]))
        return listing(f"{name.removesuffix('=')} ({count:,})" for name, count in worst_first)


def _means(sample: Sample, outputs: Mapping[str, Floats]) -> tuple[dict[str, float], dict[str, float]]:
    """The `means` and the `gaps` of `RowCounts`."""
    batch, counts = sample.batch, sample.counts
    n = batch.size if counts is None else float(counts.sum())
    totals = {name: total for name, total in batch.totals.items() if counts is None and not math.isnan(total)}
    columns, gaps = dict(outputs), {}
    if len(totals) < len(batch.columns):
        columns |= {name: column for name, column in batch.vectors("biufmM") if name not in totals}
        columns |= {
            name: own.numbers()
            for name, own in batch.columns.items()
            if isinstance(own, Labels) and own.codebook
        }
    for name, column in columns.items():
        totals[name] = _total(column, counts)
        if math.isnan(totals[name]):
            known = ~np.isnan(column)
            totals[name] = _total(column[known], sample.copies[known])
            gaps[name] = float(sample.copies[~known].sum())
    means = {
        name: total / max(n - gaps.get(name, 0), 1) for name, total in totals.items() if math.isfinite(total)
    }
    return means, gaps


@np.errstate(all="ignore")
def _total(column: np.ndarray, counts: Floats | None) -> float:
    if column.dtype.kind in "mM":
        column = column.astype(f"{column.dtype.kind}8[us]").view("m8[us]") / np.timedelta64(1, "s")
    return float((column if counts is None else column * counts).sum(dtype=float))


def why_no_rows(encoder: Encoder, passes: Passes) -> DataError | OptionError:
    """`no_rows`, after a pass that found none but did not count what it dropped."""
    return no_rows(passes.reduce(partial(_counted, encoder), "Counting"), encoder.row_options)


def _counted(encoder: Encoder, batch: Batch) -> RowCounts:
    return RowCounts.of(batch, encoder.sample(batch), None)


def no_rows(row_counts: RowCounts | None, row_options: RowOptions) -> DataError | OptionError:
    if row_counts is None or not row_counts.read:
        return DataError("The data has no rows.")
    if row_counts.excluded == row_counts.read:
        return OptionError("No rows are left to fit: subset= holds in none of them.")
    if row_counts.weightless:
        options = " or ".join(
            f"{name}=" for name in ("weights", "counts") if getattr(row_options, name) is not None
        )
        return OptionError(f"No rows are left to fit: {options} is zero in every complete row.")
    return DataError(
        f"No rows are left to fit: every row has a missing value, in {row_counts.missing_list()}."
    )
