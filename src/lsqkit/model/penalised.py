"""A model whose coefficients are shrunk by a penalty."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from lsqkit.model.base import Model
from lsqkit.model.saved import Saved, moments_fields, saved_as
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.numerics.moments import Moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_counts import RowCounts


@dataclass(frozen=True)
class Trace:
    """One output along a range of penalties.

    `columns` starts with the penalties, named "ridge" or "lasso", and `coef` is (terms, penalties).
    """

    output: str
    columns: Mapping[str, Floats | Indices]
    terms: Sequence[str]
    coef: Floats

    @property
    def kind(self) -> str:
        return next(iter(self.columns))

    @property
    def penalties(self) -> Floats:
        return np.asarray(self.columns[self.kind], float)

    @property
    def errors(self) -> Floats:
        """The held-out mean squared errors."""
        return np.asarray(self.columns["loo_mse" if "loo_mse" in self.columns else "cv_mse"], float)


class PenaltyPath(Protocol):
    @property
    def scale(self) -> Floats:
        """1 for each term, or under standardize= its standard deviation."""

    @property
    def row_counts(self) -> RowCounts: ...

    def traces(self, outputs: Sequence[int], given: Floats | None, also: Floats) -> Iterator[Trace]:
        """At the penalties `given`, or else on a grid that includes `also`."""


@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def cross_validated(model: Model, rmse: Floats | None, total: Floats) -> dict[str, Floats]:
    """An automatic fit's statistics, from its root mean held-out error and the norm that R² refers to."""
    if rmse is None or not model.spec.automatic:
        return {}
    total = model.absorption.total if model.absorption else total
    return {"cv_mse": rmse**2, "cv_r2": 1 - model.row_counts.n * (rmse / total) ** 2}


@dataclass(frozen=True, kw_only=True)
class Penalised(Model):
    """For each output: the penalties, the effective degrees of freedom, and the norm of y that R² refers to.

    The penalties act on scale · β. `df` is None past a limit, and `moments` if the fit cannot `update`.
    """

    ridge: Floats = field(metadata=saved_as("m"))
    lasso: Floats = field(metadata=saved_as("m"))
    df: Floats | None = field(default=None, metadata=saved_as("m"))
    total: Floats = field(metadata=saved_as("m"))
    scale: Floats = field(metadata=saved_as("p"))
    moments: Moments | None

    @property
    def df_model(self) -> Floats:
        return np.full(len(self.outputs), np.nan) if self.df is None else self.df

    def penalty(self, name: str) -> Floats:
        return self.ridge if name == "ridge" else self.lasso

    @abstractmethod
    def path(self, dataset: Dataset) -> PenaltyPath:
        """The same fit at any other penalty, from its rows."""

    def need_of_old_rows(self) -> str | None:
        if (cause := super().need_of_old_rows()) or self.moments is not None:
            return cause
        return f"this fit ({self.title.lower()}) keeps no sums of them without updatable=True"

    def shares(self) -> tuple[Floats, Floats]:
        unexplained = (self.solution.residuals.norm / self.total) ** 2
        return 1 - unexplained, unexplained

    def description(self) -> Iterator[str]:
        if self.spec["standardize"]:
            yield "standardized columns"
        if self.spec["penalize_intercept"]:
            yield "intercept penalised"

    def figures(self) -> dict[str, Floats]:
        penalties = {"Ridge penalty": self.ridge, "Lasso penalty": self.lasso}
        held_out = self.statistics().get("cv_mse", np.zeros(1))
        figures = penalties | {"Effective df": self.df_model, "Cross-validated MSE": held_out}
        return {name: each for name, each in figures.items() if (each > 0).any()}

    def saved_fields(self) -> dict[str, Any]:
        moments = {"moments": None} if self.moments is None else moments_fields(self.moments)
        return super().saved_fields() | moments

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        return super().restored_fields(saved) | {"moments": saved.fields["moments"] and saved.moments()}
