"""Generalised least squares for errors that follow an AR(1) process within each unit, with ρ by REML."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lsqkit.errors import SolveError, listing
from lsqkit.estimators import ordinary
from lsqkit.estimators.base import Estimator
from lsqkit.estimators.generalised import Generalised, Products, solved
from lsqkit.model import Saved
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.passes.calendar import calendar_of
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.neighbours import summed_neighbours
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


def fit(dataset: Dataset, spec: Spec) -> Autoregressive:
    calendar, start = calendar_of(dataset), ordinary.fit(dataset, spec)
    if exact := listing(np.array(start.outputs)[(start.solution.residuals.norm == 0) | (start.df_resid < 2)]):
        raise SolveError(f"The fit of {exact} leaves no residuals from which to estimate a correlation.")
    influence, rank = start.influence, start.rank
    rho, products = np.empty(len(start.outputs)), []
    neighbours = summed_neighbours(
        replace(dataset, encoder=start.encoder), influence, calendar, start.row_counts.n
    )
    for output in range(len(rho)):
        own = neighbours.of_columns([*range(rank), rank + output])
        rho[output], error = own.most_likely(influence.rounding)
        matrix = Extended(own.products(rho[output]))
        products.append(Products(matrix, error, own.log_determinant(rho[output])))
    start = replace(start, notes=start.notes + (calendar.notes if calendar else ()))
    label = "AR(1) errors" if calendar else "AR(1) errors, in row order"
    return Autoregressive(**solved(start, products, label), rho=rho)


ESTIMATOR = Estimator(
    accepts=frozenset({"weights"}),
    fit=fit,
    absorbs=False,
    models=(Autoregressive,),
    centres_powers=True,
)
