"""Ridge on a sparse matrix that could be factored, but which conjugate gradients solve much sooner."""

from abc import abstractmethod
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
from lsqkit.passes.gather import Gathered, Shape, gather
from lsqkit.passes.scans import ArrayScan
from lsqkit.spec import Spec

# Even an easy problem takes about this many iterations in each of its two runs.
_FEWEST_ITERATIONS = 25
# In the time of one non-zero in both runs, the factor does so many of its p³ steps. Each iteration
# costs `_OVERHEAD` non-zeros more.
_FACTOR_SPEED, _OVERHEAD = 80, 100_000
_WANTED_DIGITS = 14


@dataclass(frozen=True, kw_only=True)
class _Iterated(Ridge):
    """It keeps a copy of the rows, to factor them when more than the coefficients is asked for."""

    dataset: Dataset

    @abstractmethod
    def _fit_again(self) -> Ridge: ...

    @cached_property
    def _factored(self) -> Ridge:
        return replace(self._fit_again(), solution=self.solution, notes=self.notes)

    @property
    def df_model(self) -> Floats:
        return self._factored.df_model

    @property
    def prediction_sd(self) -> Floats:
        return self._factored.prediction_sd

    def known_rank(self) -> int | None:
        return self._factored.known_rank()

    def saved_fields(self) -> dict[str, Any]:
        return self._factored.saved_fields() | {"rank": self._factored.rank}

    def __reduce__(self) -> tuple[Callable[[Any], Model], tuple[Model]]:
        """A pickle never holds the rows."""
        return replace, (self._factored,)


class SparseRidge(_Iterated):
    """In place of a `TallRidge`."""

    kind = tall_ridge.TallRidge.kind

    def _fit_again(self) -> Ridge:
        return tall_ridge.fit(self.dataset, self.spec)

    @property
    def std_error(self) -> Floats:
        return self._factored.std_error

    def leverages(self, rows: Rows) -> tuple[Floats, Floats]:
        return self._factored.leverages(rows)

    def coef_cov(self) -> Floats:
        return self._factored.coef_cov()

    def update(self, arriving: Dataset) -> Model:
        return self._factored.update(arriving)


class SparseWideRidge(_Iterated, wide_ridge.WideRidge):
    """In place of a `WideRidge` that is too large for standard errors."""

    def _fit_again(self) -> Ridge:
        gathered = gather(self.dataset.encoder, self.dataset.passes)
        assert gathered is not None
        return wide_ridge.through_dual(gathered, self.spec)


def fit(dataset: Dataset, spec: Spec, wide: Gathered | None = None) -> Ridge | None:
    """None where iterating would take longer than the factor does, or give fewer digits."""

    def affordable(shape: Shape) -> int:
        steps = min(shape.rows, shape.columns) ** 3
        return int(steps / _FACTOR_SPEED / (shape.stored + shape.columns + _OVERHEAD) / len(spec["ridge"]))

    def worth(shape: Shape) -> bool:
        return (
            shape.sparse
            and 12 * shape.stored <= limits.HELD_BYTES
            and affordable(shape) >= _FEWEST_ITERATIONS
            and not (wide and shape.rows * shape.columns <= wide_ridge.DUAL_ERROR_CELLS)
        )

    scan = dataset.passes.scan
    if spec.automatic or not (isinstance(scan, ArrayScan) and spec["ridge"].all()):
        return None
    gathered = wide or gather(dataset.encoder, dataset.passes, worth)
    if gathered is None or not worth(gathered.shape):
        return None
    try:
        model = wide_ridge.by_iteration(gathered, spec, affordable(gathered.shape))
    except SolveError:
        return None
    if model.solution.digits(np.zeros(1)) < _WANTED_DIGITS:
        return None
    found = {field.name: getattr(model, field.name) for field in fields(model) if field.name != "notes"}
    found["dataset"] = Dataset(dataset.encoder, Passes(deepcopy(scan)))
    return SparseWideRidge(**found, notes=(wide_ridge.NO_ERRORS,)) if wide else SparseRidge(**found)
