"""Ridge on a sparse matrix that could be factored, but which conjugate gradients solve much sooner."""

from dataclasses import replace

import numpy as np

from lsqkit import limits
from lsqkit.errors import SolveError
from lsqkit.estimators import tall_ridge, wide_ridge
from lsqkit.estimators.postponed import Postponed
from lsqkit.estimators.ridge_model import Ridge
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import Gathered, Shape, gather
from lsqkit.passes.scans import ArrayScan
from lsqkit.spec import Spec

# Even an easy problem takes about this many iterations in each of its two runs.
_FEWEST_ITERATIONS = 25
# In the time of one non-zero in both runs, the factor does so many of its p³ steps. Each iteration
# costs `_OVERHEAD` non-zeros more.
_FACTOR_SPEED, _OVERHEAD = 80, 100_000
# Where standard errors will be wanted the factor comes anyway, so iterating must be this many times quicker.
_SLIGHT = 6
_WANTED_DIGITS = 14


def fit(dataset: Dataset, spec: Spec, wide: Gathered | None = None) -> Ridge | None:
    """None where iterating would take longer than the factor does, or give fewer digits."""

    def affordable(shape: Shape) -> int:
        steps = min(shape.rows, shape.columns) ** 3
        return int(steps / _FACTOR_SPEED / (shape.stored + shape.columns + _OVERHEAD) / len(spec["ridge"]))

    def worth(shape: Shape) -> bool:
        return (
            shape.sparse
            and 12 * shape.stored <= limits.HELD_BYTES
            and affordable(shape) >= _FEWEST_ITERATIONS * (1 if wide or spec.mainly_coefficients else _SLIGHT)
            and not (wide and wide_ridge.has_errors(shape))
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
    if wide:
        noted = replace(model, notes=(wide_ridge.NO_ERRORS,))
        return Postponed.of(noted, dataset, wide_ridge.fit, has_errors=False)
    return Postponed.of(replace(model, notes=()), dataset, tall_ridge.fit, has_errors=True)
