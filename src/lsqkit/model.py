"""Everything that a fit keeps. None of it grows with the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lsqkit.covariance.base import Covariance
from lsqkit.design.protocol import Columns
from lsqkit.errors import OptionError
from lsqkit.linalg.extended import Extended, Floats, Mask
from lsqkit.linalg.factorization import Factorization
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.solution import Solution
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts
from lsqkit.spec import Spec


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

    encoder: Encoder
    spec: Spec
    row_counts: RowCounts
    moments: Moments | None
    solution: Solution
    rank: int
    factorization: Factorization | None = None
    sandwich: Sandwich | None = None
    penalty: Penalty | None = None
    notes: tuple[str, ...] = ()

    @property
    def columns(self) -> Columns:
        return self.encoder.columns

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.encoder.design.outputs

    @property
    def df_resid(self) -> Floats:
        used = np.full(len(self.outputs), float(self.rank)) if self.penalty is None else self.penalty.df
        return np.maximum(self.row_counts.n - used, 0.0)

    @property
    def estimated_sd(self) -> Floats:
        df = self.df_resid
        return self.solution.residuals.norm / np.sqrt(np.where(df > 0, df, np.nan))

    @property
    def known_sd(self) -> Floats | None:
        """Of a row with precision 1. Under sigma= the precisions already hold the scale."""
        if self.spec.noise_cov is not None:
            return np.sqrt(self.spec.noise_cov.diagonal())
        return None if self.encoder.weighting.sigma is None else np.ones(len(self.outputs))

    @property
    def noise_sd(self) -> Floats:
        return self.estimated_sd if self.known_sd is None else self.known_sd

    @property
    def aliased(self) -> Mask:
        """The columns that have no coefficient."""
        if self.factorization is None or self.spec.min_norm:
            return np.zeros(len(self.solution.coef), bool)
        return ~self.factorization.cholesky.kept

    @cached_property
    def covariance(self) -> Covariance:
        df = float(self.row_counts.n - self.rank) if self.known_sd is None else np.inf
        if (sandwich := self.sandwich) is None:
            return Covariance(self.noise_sd, df)
        if not sandwich.clusters:
            return Covariance(sandwich.scale, df, sandwich.roots)
        return Covariance(sandwich.scale, sandwich.clusters - 1, sandwich.roots, sandwich.clusters - 1)

    @cached_property
    def coef(self) -> Floats:
        return np.where(self.aliased[:, None], np.nan, self.solution.coef)

    @cached_property
    def std_error(self) -> Floats:
        if self.penalty is not None:
            return self.penalty.spread * self.noise_sd
        errors = self.covariance.std_error(self.unbiased("std_error").sensitivity)
        return np.where(self.aliased[:, None], np.nan, errors)

    def unbiased(self, request: str) -> Factorization:
        if self.factorization is None:
            kind = "A penalised fit is biased, so it" if self.spec.penalised else "A fit through the dual"
            raise OptionError(f"{kind} has no {request}.")
        return self.factorization

    def residual_correlation(self) -> Floats:
        correlation = self.solution.residuals.correlation
        if correlation is None:
            outputs = len(self.outputs)
            raise OptionError(
                f"The covariance of {outputs:,} outputs is kept only on request: fit with residual_cov=True."
            )
        return correlation
