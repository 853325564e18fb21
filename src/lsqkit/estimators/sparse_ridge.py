"""Ridge on a sparse matrix whose sums could be factored, but which conjugate gradients solve much sooner."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from lsqkit import limits
from lsqkit.errors import SolveError
from lsqkit.estimators import tall_ridge, wide_ridge
from lsqkit.estimators.ridge_model import Ridge
from lsqkit.linalg.extended import Floats
from lsqkit.linalg.rows import Rows
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.executors import Passes
from lsqkit.passes.gather import Shape, gather
from lsqkit.passes.scans import ArrayScan
from lsqkit.spec import Spec

# Even an easy problem takes about this many iterations in each of its two runs.
_FEWEST_ITERATIONS = 25
# In the time of one non-zero in both runs, the factor does so many of its p³ steps. Each iteration
# costs `_OVERHEAD` non-zeros more.
_FACTOR_SPEED, _OVERHEAD = 80, 100_000
_WANTED_DIGITS = 14


@dataclass(frozen=True, kw_only=True)
class SparseRidge(Ridge):
    """It keeps a copy of the rows, to sum them when more than the coefficients is asked for."""

    kind = tall_ridge.TallRidge.kind
    dataset: Dataset

    @cached_property
    def _summed(self) -> tall_ridge.TallRidge:
        return replace(tall_ridge.fit(self.dataset, self.spec), solution=self.solution, notes=self.notes)

    @property
    def df_model(self) -> Floats:
        return self._summed.df_model

    @property
    def std_error(self) -> Floats:
        return self._summed.std_error

    def known_rank(self) -> int:
        return self._summed.known_rank()

    def leverages(self, rows: Rows) -> tuple[Floats, Floats]:
        return self._summed.leverages(rows)

    def coef_cov(self) -> Floats:
        return self._summed.coef_cov()

    def update(self, arriving: Dataset) -> Model:
        return self._summed.update(arriving)

    def saved_fields(self) -> dict[str, Any]:
        return self._summed.saved_fields()

    def __reduce__(self) -> tuple[Callable[[Any], Model], tuple[Model]]:
        """A pickle holds the sums, and never the rows."""
        return replace, (self._summed,)


def fit(dataset: Dataset, spec: Spec) -> SparseRidge | None:
    """None where iterating would take longer than the factor does, or give fewer digits."""

    def affordable(shape: Shape) -> int:
        return int(shape.columns**3 / _FACTOR_SPEED / (shape.stored + _OVERHEAD) / len(spec["ridge"]))

    def worth(shape: Shape) -> bool:
        return (
            shape.sparse
            and 12 * shape.stored <= limits.HELD_BYTES
            and affordable(shape) >= _FEWEST_ITERATIONS
        )

    scan = dataset.passes.scan
    if spec.automatic or not (isinstance(scan, ArrayScan) and spec["ridge"].all()):
        return None
    if (gathered := gather(dataset.encoder, dataset.passes, worth)) is None:
        return None
    try:
        model = wide_ridge.by_iteration(gathered, spec, affordable(gathered.shape))
    except SolveError:
        return None
    if model.solution.digits(np.zeros(1)) < _WANTED_DIGITS:
        return None
    found = {field.name: getattr(model, field.name) for field in fields(model) if field.name != "notes"}
    return SparseRidge(**found, dataset=Dataset(dataset.encoder, Passes(deepcopy(scan))))
