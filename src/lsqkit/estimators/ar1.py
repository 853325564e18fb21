"""Generalised least squares for errors that follow an AR(1) process within each unit, with ρ by REML."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lsqkit.errors import SolveError, listing
from lsqkit.estimators import ordinary
from lsqkit.estimators.base import Estimator
from lsqkit.estimators.generalised import Generalised, Products, generalised_fields
from lsqkit.model.saved import saved_as
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.threads import runs
from lsqkit.passes.calendar import FAR
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.scratch import scratch
from lsqkit.passes.timeline import Timeline, timeline_of
from lsqkit.solvers.autoregression import Neighbours
from lsqkit.spec import Spec

_PIECE_ROWS = 1 << 13


@dataclass(frozen=True, kw_only=True)
class Autoregressive(Generalised):
    """Each output has its own `rho`, for one step of time."""

    kind = "ar1"
    noise_parameters = 2

    rho: Floats = field(metadata=saved_as("m"))

    def statistics(self) -> dict[str, Floats]:
        return {"rho": self.rho}

    def figures(self) -> dict[str, Floats]:
        return {"Autocorrelation ρ": self.rho}


def fit(dataset: Dataset, spec: Spec) -> Autoregressive:
    start = ordinary.fit(dataset, spec)
    if exact := listing(np.array(start.outputs)[(start.solution.residuals.norm == 0) | (start.df_resid < 2)]):
        raise SolveError(f"The fit of {exact} leaves no residuals from which to estimate a correlation.")
    influence, rank = start.influence, start.rank
    rho, products = np.empty(len(start.outputs)), []
    dataset = dataset.encoded_by(start.encoder)
    timeline = timeline_of(dataset, start.row_counts.n)
    timeline.refuse_ties()
    gaps = np.diff(timeline.places, prepend=-FAR)
    neighbours = Neighbours.of(_in_order(dataset, influence, timeline), np.where(gaps < FAR, gaps, 0))
    for output in range(len(rho)):
        own = neighbours.of_columns([*range(rank), rank + output])
        rho[output], error = own.most_likely(influence.rounding)
        matrix = Extended(own.products(rho[output]))
        products.append(Products(matrix, error, own.log_determinant(rho[output])))
    start = replace(start, notes=start.notes + timeline.notes)
    label = "AR(1) errors" if dataset.encoder.row_options.time else "AR(1) errors, in row order"
    return Autoregressive(**generalised_fields(start, products, label), rho=rho)


def _in_order(dataset: Dataset, influence: Influence, timeline: Timeline) -> Iterator[Floats]:
    """The orthonormal columns and the residuals, in pieces. Rows that come in order need not be held."""
    parts = dataset.passes.map(partial(dataset.encoder.apply, influence.weighted_rows), "Pairing rows")
    blocks = (block for block in parts if block is not None)
    if timeline.is_sorted:
        return (block[some] for block in blocks for some in runs(len(block), _PIECE_ROWS))
    rows, end = timeline.rows, 0
    held = scratch(len(rows), influence.whiten.rank + len(influence.unit))
    for block in blocks:
        held[end : end + len(block)] = block
        end += len(block)
    return (held.take(rows[some], axis=0) for some in runs(len(rows), _PIECE_ROWS))


ESTIMATOR = Estimator(
    accepts=frozenset({"weights"}), fit=fit, absorbs=False, models=(Autoregressive,), centres_powers=True
)
