"""What every kind of model holds, and the questions that each kind answers in its own way."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import Columns
from lsqkit.design.within import Absorption, WithinDesign
from lsqkit.errors import OptionError
from lsqkit.model.saved import Saved
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.numerics.factorization import Whitening
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Solution
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts
from lsqkit.spec import Spec

# New rows from the same source often lie a little outside the fitted range. These margins are shares of it.
_MARGIN, _MARGIN_OF_A_CURVE = 0.5, 0.1


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """There are p terms and m outputs. `kind` names the class in a saved file, and never changes.

    `rank` is None where a penalised fit has not found it. A group of `fit_by` may have no row at a baseline
    level, and the terms that are measured from that level are then `baseless`, and null.
    """

    kind: ClassVar[str]
    # What the likelihood estimates besides the coefficients, unless the noise is known.
    noise_parameters: ClassVar[int] = 1
    # A fit that shrinks its terms uses a fraction of each one's degree of freedom.
    has_whole_df: ClassVar[bool] = False
    # Whether the residuals are oblique to the columns, so that sums of squares do not add up.
    is_oblique: ClassVar[bool] = False

    encoder: Encoder
    spec: Spec
    row_counts: RowCounts
    solution: Solution
    rank: int | None
    notes: tuple[str, ...] = ()
    baseless: tuple[int, ...] = ()
    cell_weights: tuple[float, ...] = ()  # the rows' total weight in each level of sunab()

    @property
    def columns(self) -> Columns:
        return self.encoder.columns

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.encoder.design.outputs

    def known_rank(self) -> int | None:
        """The rank to report, which some kinds work out only when they are asked."""
        return self.rank

    @property
    def df_model(self) -> Floats:
        """(m,): the degrees of freedom that the terms use up. NaN if they are unknown."""
        return np.full(len(self.outputs), self.rank, float)

    @property
    def absorption(self) -> Absorption | None:
        design = self.encoder.design
        return design.absorption if isinstance(design, WithinDesign) else None

    @property
    def absorbed_names(self) -> list[str]:
        return [factor.term.name for factor in self.absorption.factors] if self.absorption else []

    @property
    def is_centred(self) -> bool:
        """Whether an intercept or absorbed factors take up the mean."""
        return self.columns.layout.intercept or self.absorption is not None

    @property
    def df_used(self) -> Floats:
        """`df_model`, with the degrees of freedom of the absorbed factors."""
        return self.df_model + self.encoder.absorbed_rank

    @cached_property
    def df_resid(self) -> Floats:
        return np.maximum(self.row_counts.n - self.df_used, 0.0)

    @property
    def estimated_sd(self) -> Floats:
        df = self.df_resid
        return self.solution.residuals.norm / np.sqrt(np.where(df > 0, df, np.nan))

    @property
    def noise_is_known(self) -> bool:
        return "noise_cov" in self.spec or self.encoder.row_options.sigma is not None

    @property
    def noise_sd(self) -> Floats:
        """Of a row with precision 1. Under sigma= the precisions already hold the scale."""
        if "noise_cov" in self.spec:
            return np.asarray(np.sqrt(self.spec["noise_cov"].diagonal()))
        return np.ones(len(self.outputs)) if self.noise_is_known else self.estimated_sd

    @property
    def residual_correlation(self) -> Floats:
        correlation = self.solution.residuals.correlation
        if correlation is None:
            outputs = len(self.outputs)
            raise OptionError(
                f"The covariance of {outputs:,} outputs is kept only on request: fit with residual_cov=True."
            )
        return correlation

    @property
    def digits(self) -> float:
        return self.solution.digits(self.std_error)

    @property
    def coef(self) -> Floats:
        return self.shown(self.solution.coef)

    def shown(self, values: Floats) -> Floats:
        """(p, m) values, with NaN for the baseless terms."""
        if not self.baseless:
            return values
        return np.where(np.isin(np.arange(len(values)), self.baseless)[:, None], np.nan, values)

    @property
    def listed(self) -> Mask:
        """(p,): the terms whose coefficients mean something alone, as those of a smooth's basis do not."""
        return np.ones(len(self.columns.names), bool)

    @property
    def std_error(self) -> Floats:
        return np.full(self.coef.shape, np.nan)

    @property
    def testable(self) -> Mask:
        """(p, m): the coefficients that have t, p and confidence limits."""
        return np.zeros(self.coef.shape, bool)

    def coef_cov(self) -> Floats:
        """(m, p, p)"""
        raise OptionError(f"This fit ({self.title.lower()}) keeps no covariance of its coefficients.")

    @property
    def df_limits(self) -> Floats | float:
        """The degrees of freedom of t in tests and limits."""
        return self.df_resid

    @property
    def df_differ(self) -> bool:
        """Whether each estimate has its own degrees of freedom, which tables then show."""
        return False

    @property
    def coef_df(self) -> Floats:
        """(p, m): the degrees of freedom of each coefficient's t."""
        return np.broadcast_to(self.df_limits, self.coef.shape)

    def df_at(self, rows: Rows) -> Floats | float:
        """The same for the fitted means of these rows."""
        return self.df_limits

    @abstractmethod
    def shares(self) -> tuple[Floats, Floats]:
        """R² and 1 − R², each with all its digits. With absorbed factors, this is the within R²."""

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def overall_shares(self) -> tuple[Floats, Floats]:
        """As `shares`, but what the absorbed factors explain counts too."""
        if not self.absorption:
            return self.shares()
        unexplained = (self.solution.residuals.norm / self.absorption.total) ** 2
        return 1 - unexplained, unexplained

    def likelihood_terms(self) -> tuple[Floats, Floats | float]:
        """The norm of the residuals once they are independent, and the log-determinant of their precision."""
        return self.solution.residuals.norm, self.row_counts.log_precision

    def row_diagnostics(self, residuals: Floats) -> dict[str, Floats]:
        """Columns that this kind adds to `Fit.diagnostics`, from the weighted residuals."""
        return {}

    def statistics(self) -> dict[str, Floats]:
        """Columns that this kind adds to `Fit.statistics`."""
        return {}

    @property
    def whitenings(self) -> Sequence[tuple[Whitening, Indices]]:
        """The maps from rows to their leverages, each with the outputs that it serves."""
        return ()

    def leverages(self, rows: Rows) -> tuple[Floats, Floats]:
        """(rows, m) each: h for one copy of each row, and 1 − h. NaN where they are unknown."""
        leverage, remainder = np.full((2, rows.size, len(self.outputs)), np.nan)
        for whiten, outputs in self.whitenings:
            for at, piece in rows.pieces(whiten.rank):
                own, rest = whiten.leverage(piece, whiten(piece))
                leverage[at, outputs] = own[:, None]
                remainder[at, outputs] = rest[:, None]
        return leverage, remainder

    def held_out(self, dataset: Dataset) -> tuple[Floats, Floats] | None:
        """1 − h and the residuals of the training rows, for a kind that needs them all at once."""
        return None

    @cached_property
    def range_with_margins(self) -> Floats:
        """(2, measured): the values past which a prediction extrapolates. A constant has none."""
        assert self.row_counts.extent is not None
        low, high = self.row_counts.extent
        design, shares = self.encoder.design, np.full(len(low), _MARGIN)
        if isinstance(design, FormulaDesign) and not design.is_plain:
            shares[[name in design.structure.curved for name in design.measured]] = _MARGIN_OF_A_CURVE
        with np.errstate(over="ignore"):
            margins = np.where(low < high, shares * (high - low), np.inf)
            return np.array([low - margins, high + margins])

    def undetermined(self, rows: Rows) -> Mask:
        """The rows whose prediction the training rows do not decide."""
        return np.zeros(rows.size, bool)

    def errors_at(self, rows: Rows) -> tuple[Floats, Floats]:
        """(rows, m) each: the standard error of the fitted mean, and of a new row's distance from it."""
        unknown = np.full((rows.size, len(self.outputs)), np.nan)
        return unknown, unknown

    @property
    @abstractmethod
    def title(self) -> str:
        """The method's name, to head a summary."""

    def description(self) -> Iterator[str]:
        """Phrases on how the model was fitted."""
        return iter(())

    def figures(self) -> dict[str, Floats]:
        """Labelled numbers for a summary, one for each output."""
        return {}

    def penalty(self, name: str) -> Floats | None:
        """(m,): the "ridge" or the "lasso" penalty, if this kind has them."""
        return None

    def need_of_old_rows(self) -> str | None:
        """Why the sums would not be enough for `update`, if they would not."""
        if self.baseless:
            return "its group has no row at a baseline level"
        if self.cell_weights:
            return "sunab() learns the cohorts and the times from them"
        if self.absorption:
            return "new rows change the absorbed effects"
        return '"auto" chooses its penalty from them' if self.spec.automatic else None

    def update(self, arriving: Dataset) -> "Model":
        raise OptionError(
            f"update() would need the old rows: this fit ({self.title.lower()}) keeps no sums of them. "
            "Fit all the rows afresh."
        )

    def saved_fields(self) -> dict[str, Any]:
        """What this kind adds to a saved file. The names are part of the format."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.metadata}

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        """The arguments that this kind adds to the constructor, from those fields."""
        return {each.name: saved.value(each) for each in fields(cls) if each.metadata}
