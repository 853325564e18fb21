"""A ridge fit that leaves its costly part until more than the coefficients is asked for."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from lsqkit.estimators.ridge_model import Ridge
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.executors import Passes
from lsqkit.passes.scans import ArrayScan
from lsqkit.spec import Spec


@dataclass(frozen=True, kw_only=True)
class Postponed(Ridge):
    """It keeps a copy of the rows, for `fit_again`. That gives standard errors if it `has_errors`."""

    dataset: Dataset
    fit_again: Callable[[Dataset, Spec], Ridge]
    has_errors: bool

    @staticmethod
    def of(
        model: Ridge, dataset: Dataset, fit_again: Callable[[Dataset, Spec], Ridge], *, has_errors: bool
    ) -> "Postponed":
        """From the model so far, whose rows are arrays."""
        found = {field.name: getattr(model, field.name) for field in fields(Ridge)}
        scan = dataset.passes.scan
        assert isinstance(scan, ArrayScan)
        copied = ArrayScan({name: deepcopy(each) for name, each in scan.columns.items()})
        own = Dataset(dataset.encoder, Passes(copied))
        return Postponed(**found, dataset=own, fit_again=fit_again, has_errors=has_errors)

    @cached_property
    def _whole(self) -> Ridge:
        model = self.fit_again(self.dataset, replace(self.spec, mainly_coefficients=False))
        return replace(model, solution=self.solution, notes=self.notes)

    def finished(self) -> Ridge:
        return self._whole

    @property
    def std_error(self) -> Floats:
        return self._whole.std_error if self.has_errors else super().std_error

    @property
    def df_model(self) -> Floats:
        return self._whole.df_model

    @property
    def df_limits(self) -> Floats | float:
        return self._whole.df_limits

    @property
    def prediction_sd(self) -> Floats:
        return self._whole.prediction_sd

    def known_rank(self) -> int | None:
        return self._whole.known_rank()

    def leverages(self, rows: Rows) -> tuple[Floats, Floats]:
        return self._whole.leverages(rows)

    def held_out(self, dataset: Dataset) -> tuple[Floats, Floats] | None:
        return self._whole.held_out(dataset)

    def coef_cov(self) -> Floats:
        return self._whole.coef_cov()

    def update(self, arriving: Dataset) -> Model:
        return self._whole.update(arriving)

    def __reduce__(self) -> tuple[Callable[[Any], Model], tuple[Model]]:
        """A pickle never holds the rows."""
        return replace, (self._whole,)
