"""A model whose coefficients are a linear map of effects with a covariance, and so can be tested."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from lsqkit.errors import OptionError
from lsqkit.model.base import Model
from lsqkit.model.covariance import Covariance, Regression, Sandwich, SandwichMethod
from lsqkit.model.saved import Saved, factorization_fields, moments_fields, sandwich_fields
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask, column_norms
from lsqkit.numerics.factorization import Factorization, Whitening
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.moments import Moments
from lsqkit.numerics.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Unbiased(Model):
    """An estimator leaves `covariance` unset. It is the next step of the fit."""

    rank: int
    has_whole_df: ClassVar[bool] = True

    moments: Moments
    factorization: Factorization
    covariance: Covariance = field(default=Covariance(np.empty(0), np.nan, "no errors"))

    @staticmethod
    def of(model: Model, request: str) -> "Unbiased":
        """The model, if it can answer the request."""
        if not isinstance(model, Unbiased):
            raise OptionError(f"This fit ({model.title.lower()}) is biased, so it has no {request}.")
        if cause := model.refusal(request):
            raise OptionError(f"This fit ({model.title.lower()}) {cause}, so it has no {request}.")
        return model

    def refusal(self, request: str) -> str | None:
        """Why this kind cannot answer a request such as "anova()", if it cannot."""
        return None

    def with_covariance(self, sandwich: SandwichMethod | None = None) -> "Unbiased":
        return replace(self, covariance=sandwich(self.regression) if sandwich else self.own_covariance)

    @property
    def own_covariance(self) -> Covariance:
        """Unless a sandwich is known already: σ²I, for independent rows whose weights are right."""
        if isinstance(self.covariance, Sandwich):
            return self.covariance
        if not self.noise_is_known:
            return Covariance(self.effects_sd, float(self.df_resid.min()), "classical errors")
        label = (
            "errors from the known noise covariance" if "noise_cov" in self.spec else "errors not rescaled"
        )
        return Covariance(self.effects_sd, np.inf, label)

    @property
    def regression(self) -> Regression:
        return Regression(
            spec=self.spec,
            n=self.row_counts.n,
            df_resid=float(self.df_resid.min()),
            norm=self.solution.residuals.norm,
            factorization=self.factorization,
            influence=self.influence,
        )

    def need_of_old_rows(self) -> str | None:
        if isinstance(self.covariance, Sandwich) and not self.absorption:
            return f"its {self.covariance.label} are summed over them"
        return super().need_of_old_rows()

    @property
    def aliased(self) -> Mask:
        """The columns that have no coefficient."""
        return ~self.factorization.cholesky.kept & ("aliased" not in self.spec)

    @cached_property
    def coef(self) -> Floats:
        return np.where(self.aliased[:, None], np.nan, self.shown(self.solution.coef))

    @cached_property
    def std_error(self) -> Floats:
        errors = self.covariance.std_error(self.factorization.sensitivity)
        return np.where(self.aliased[:, None], np.nan, self.shown(errors))

    @cached_property
    def testable(self) -> Mask:
        return ~self.covariance.blind(self.factorization.sensitivity)

    def coef_cov(self) -> Floats:
        found = []
        for output, errors in enumerate(self.std_error.T):
            loadings = self.covariance.loadings(self.factorization.sensitivity, output)
            unknown = np.isnan(errors)
            found.append(np.where(unknown | unknown[:, None], np.nan, loadings @ loadings.T))
        return np.array(found)

    @property
    def df_limits(self) -> Floats | float:
        return self.covariance.df

    @property
    def df_differ(self) -> bool:
        return isinstance(self.covariance, Sandwich) and self.covariance.satterthwaite is not None

    @cached_property
    def coef_df(self) -> Floats:
        return self.covariance.df_along(self.factorization.sensitivity)

    def df_at(self, rows: Rows) -> Floats | float:
        if not (self.df_differ and rows.size):
            return self.df_limits
        whiten = self.factorization.whitening
        return np.vstack(
            [self.covariance.df_along(Extended(whiten(piece))) for _, piece in rows.pieces(whiten.rank)]
        )

    @property
    def effects_sd(self) -> Floats:
        """(m,): the standard deviation of each effect, if the rows are as the estimator assumes."""
        return self.noise_sd

    @property
    def influence(self) -> Influence:
        """What each row adds to a sandwich."""
        return Influence.of(self.factorization, self.solution)

    def shares(self) -> tuple[Floats, Floats]:
        explained = column_norms(self.factorization.cholesky.effects.hi[int(self.columns.layout.intercept) :])
        residual = self.solution.residuals.norm
        total = np.hypot(explained, residual)
        return (explained / total) ** 2, (residual / total) ** 2

    @property
    def whitenings(self) -> Sequence[tuple[Whitening, Indices]]:
        return [(self.factorization.whitening, np.arange(len(self.outputs)))]

    def undetermined(self, rows: Rows) -> Mask:
        return self.factorization.undetermined(rows, self.moments.norms[0])

    def errors_at(self, rows: Rows) -> tuple[Floats, Floats]:
        whiten = self.factorization.whitening
        of_mean = np.empty((rows.size, len(self.outputs)))
        for at, piece in rows.pieces(whiten.rank):
            of_mean[at] = self.covariance.std_error(Extended(whiten(piece)))
        return of_mean, np.hypot(of_mean, self.noise_sd * rows.relative_sd)

    def description(self) -> Iterator[str]:
        yield self.covariance.label

    def saved_fields(self) -> dict[str, Any]:
        fields = (
            super().saved_fields() | moments_fields(self.moments) | factorization_fields(self.factorization)
        )
        return fields | sandwich_fields(self.covariance) if isinstance(self.covariance, Sandwich) else fields

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        factorization = saved.factorization()
        fields = super().restored_fields(saved) | {"moments": saved.moments(), "factorization": factorization}
        if saved.fields["sandwich"] is not None:
            fields["covariance"] = saved.sandwich(factorization.cholesky.rank)
        return fields
