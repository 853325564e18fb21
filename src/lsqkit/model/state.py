"""Everything that a fit keeps. None of it grows with the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsqkit.design.protocol import Columns
from lsqkit.engine.census import Census
from lsqkit.engine.recipe import Recipe
from lsqkit.errors import OptionError
from lsqkit.inference.uncertainty import Uncertainty
from lsqkit.linalg.extended import Extended, Floats, Mask
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.solution import Solution
from lsqkit.linalg.span import Span
from lsqkit.model.settings import Settings


@dataclass(frozen=True)
class Sandwich:
    """A robust covariance of the effects, as in `Uncertainty`. `clusters` is 0 if there are none."""

    scale: Floats
    roots: list[Extended]
    clusters: int


@dataclass(frozen=True)
class Penalty:
    """For each output: the penalties, the effective degrees of freedom, and the norm of y that R² refers to.

    The penalties act on scale · β. `spread` (p, m) is the standard errors per unit of σ. A new row has
    the prediction error `holdout_sd` · √(1/w + its leverage), where the leverage is known.
    """

    ridge: Floats
    lasso: Floats
    df: Floats
    total: Floats
    scale: Floats
    spread: Floats
    loo_rmse: Floats
    holdout_sd: Floats


@dataclass(frozen=True)
class Model:
    """An unpenalised model has a `span` and a penalised one a `penalty`. The dual has no `moments`."""

    recipe: Recipe
    settings: Settings
    census: Census
    moments: Moments | None
    solution: Solution
    rank: int
    span: Span | None = None
    sandwich: Sandwich | None = None
    penalty: Penalty | None = None
    notes: tuple[str, ...] = ()

    @property
    def columns(self) -> Columns:
        return self.recipe.columns

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.recipe.design.outputs

    @property
    def df_resid(self) -> Floats:
        used = np.full(len(self.outputs), float(self.rank)) if self.penalty is None else self.penalty.df
        return np.maximum(self.census.n - used, 0.0)

    @property
    def estimated_sd(self) -> Floats:
        df = self.df_resid
        return self.solution.residuals.norm / np.sqrt(np.where(df > 0, df, np.nan))

    @property
    def known_sd(self) -> Floats | None:
        """Of a row with precision 1. Under sigma= the precisions already hold the scale."""
        if self.settings.noise_cov is not None:
            return np.sqrt(self.settings.noise_cov.diagonal())
        return None if self.recipe.weighting.sigma is None else np.ones(len(self.outputs))

    @property
    def noise_sd(self) -> Floats:
        return self.estimated_sd if self.known_sd is None else self.known_sd

    @property
    def aliased(self) -> Mask:
        """The columns that have no coefficient."""
        if self.span is None or self.settings.min_norm:
            return np.zeros(len(self.solution.coef), bool)
        return ~self.span.factor.kept

    @cached_property
    def uncertainty(self) -> Uncertainty:
        df = float(self.census.n - self.rank) if self.known_sd is None else np.inf
        if (sandwich := self.sandwich) is None:
            return Uncertainty(self.noise_sd, df)
        if not sandwich.clusters:
            return Uncertainty(sandwich.scale, df, sandwich.roots)
        return Uncertainty(sandwich.scale, sandwich.clusters - 1, sandwich.roots, sandwich.clusters - 1)

    @cached_property
    def coef(self) -> Floats:
        return np.where(self.aliased[:, None], np.nan, self.solution.coef)

    @cached_property
    def std_error(self) -> Floats:
        if self.penalty is not None:
            return self.penalty.spread * self.noise_sd
        errors = self.uncertainty.std_error(self.unbiased("std_error").sensitivity)
        return np.where(self.aliased[:, None], np.nan, errors)

    def unbiased(self, request: str) -> Span:
        if self.span is None:
            kind = "A penalised fit is biased, so it" if self.settings.penalised else "A fit through the dual"
            raise OptionError(f"{kind} has no {request}.")
        return self.span

    def residual_correlation(self) -> Floats:
        correlation = self.solution.residuals.correlation
        if correlation is None:
            outputs = len(self.outputs)
            raise OptionError(
                f"The covariance of {outputs:,} outputs is kept only on request: fit with residual_cov=True."
            )
        return correlation
