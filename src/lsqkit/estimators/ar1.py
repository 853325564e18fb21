"""Generalised least squares for errors that follow an AR(1) process within each unit, with ρ by REML.

A batch sums the neighbours that it holds. Only the ends of its runs of consecutive times are kept, to be
joined with the other batches' runs, so rows that come in order need no memory.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import OptionError, SolveError, listing
from lsqkit.estimators import ordinary
from lsqkit.estimators.base import Estimator, blas_threads_for
from lsqkit.estimators.generalised import Generalised, Products, solved
from lsqkit.linalg.autoregression import Neighbours
from lsqkit.linalg.extended import Extended, Floats, Indices
from lsqkit.linalg.influence import Influence
from lsqkit.linalg.rows import Rows
from lsqkit.model import Saved
from lsqkit.passes.calendar import Calendar, calendar_of
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.time_order import Dated
from lsqkit.spec import Spec


@dataclass(frozen=True, kw_only=True)
class Autoregressive(Generalised):
    """Each output has its own `rho`, for one step of time."""

    kind = "ar1"
    noise_parameters = 2

    rho: Floats

    def statistics(self) -> dict[str, Floats]:
        return {"rho": self.rho}

    def figures(self) -> dict[str, Floats]:
        return {"Autocorrelation ρ": self.rho}

    def saved_fields(self) -> dict[str, Any]:
        return super().saved_fields() | {"rho": self.rho}

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        return super().restored_fields(saved) | {"rho": saved.array("rho", saved.m)}


@dataclass(frozen=True)
class _Runs:
    """Runs of consecutive times: where each starts, its length, and its first and last rows.

    `differences` holds the cross products of the differences within runs.
    """

    starts: Dated
    lengths: Indices
    first: Floats
    last: Floats
    differences: Floats


def fit(dataset: Dataset, spec: Spec) -> Autoregressive:
    calendar, start = calendar_of(dataset), ordinary.fit(dataset, spec)
    if exact := listing(np.array(start.outputs)[(start.solution.residuals.norm == 0) | (start.df_resid < 2)]):
        raise SolveError(f"The fit of {exact} leaves no residuals from which to estimate a correlation.")
    influence, rank = start.influence, start.rank
    task = partial(_runs, influence, start.encoder.row_options, calendar)
    rho, products = np.empty(len(start.outputs)), []
    with blas_threads_for(start.row_counts, rank):
        neighbours = _joined(
            list(replace(dataset, encoder=start.encoder).each(task, "Pairing rows")), calendar
        )
        for output in range(len(rho)):
            own = neighbours.of_columns([*range(rank), rank + output])
            rho[output], error = own.most_likely(influence.rounding)
            products.append(
                Products(Extended(own.products(rho[output])), error, own.log_determinant(rho[output]))
            )
    start = replace(start, notes=start.notes + (calendar.notes if calendar else ()))
    return Autoregressive(
        **solved(start, products, f"AR(1) errors{'' if calendar else ', in row order'}"), rho=rho
    )


def _runs(
    influence: Influence, row_options: RowOptions, calendar: Calendar | None, rows: Rows, batch: Batch
) -> _Runs:
    dated, width = Dated.of(batch, row_options), influence.whiten.rank + len(influence.unit)
    order, places = dated.in_order(calendar, apart=1)
    rows = rows if order is None else rows.take(order)
    starts = np.flatnonzero(np.diff(places, prepend=places[0] - 2) > 1)
    ends = np.append(starts[1:], rows.size) - 1

    differences = np.zeros((width, width))
    first, last = np.empty((2, len(starts), width))
    before = np.zeros(width)
    for at, piece in rows.pieces(2 * width):
        own = influence.weighted_rows(piece)
        starting, ending = (slice(*np.searchsorted(each, [at.start, at.stop])) for each in (starts, ends))
        first[starting], last[ending] = own[starts[starting] - at.start], own[ends[ending] - at.start]
        change = np.empty_like(own)
        np.subtract(own[1:], own[:-1], out=change[1:])
        change[0], before = own[0] - before, own[-1]
        change[starts[starting] - at.start] = 0.0
        differences += change.T @ change
    return _Runs(
        dated.take(starts if order is None else order[starts]),
        ends - starts + 1,
        first,
        last,
        differences,
    )


def _joined(parts: list[_Runs], calendar: Calendar | None) -> Neighbours:
    starts, lengths = (
        Dated.joined([part.starts for part in parts]),
        np.concatenate([part.lengths for part in parts]),
    )
    first, last = np.vstack([part.first for part in parts]), np.vstack([part.last for part in parts])
    span = int(calendar.steps[-1]) if calendar else 1
    order, places = starts.in_order(calendar, apart=2 * span)
    order = np.arange(starts.size) if order is None else order
    gaps = np.diff(places) - (lengths[order[:-1]] - 1 if calendar else 0)
    if (gaps < 1).any():
        raise starts.repeated(int(order[1:][gaps < 1][0]))

    # The pairs within runs have a gap of 1. The columns are orthonormal, so all the rows' products are I.
    n, linked = int(lengths.sum()), np.flatnonzero(gaps <= span)
    distinct, pairs = np.unique(np.append(1, gaps[linked]), return_counts=True)
    pairs[0] -= 1
    differences, members = np.zeros((2, len(distinct), first.shape[1], first.shape[1]))
    for k, some in enumerate(np.split(linked[np.argsort(gaps[linked], kind="stable")], pairs.cumsum()[:-1])):
        a, b = last[order[some]], first[order[some + 1]]
        change = a - b
        differences[k], members[k] = change.T @ change, a.T @ a + b.T @ b
    pairs[0] += n - len(lengths)
    differences[0] += sum(part.differences for part in parts)
    members[0] += 2 * np.eye(first.shape[1]) - first.T @ first - last.T @ last
    if not pairs.any():
        raise OptionError('correlation="ar1" needs a unit with two rows or more.')
    used = pairs > 0
    return Neighbours(n, distinct[used], pairs[used], differences[used], members[used])


ESTIMATOR = Estimator(
    option="correlation",
    accepts=frozenset({"weights"}),
    fit=fit,
    absorbs=False,
    models=(Autoregressive,),
    centres_powers=True,
)
