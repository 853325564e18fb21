"""Which solver runs. Every threshold that trades one method's speed against another's is here.

Only the options, the limits and `Shape.has_few_rows` decide what a fit tells. The rest decides its time. A
scikit-learn estimator is the exception, as it leaves out the standard errors of sparse data. A solver may
still turn to a more careful method when its error bound calls for one, and `absorbed/schur.py` changes its
preconditioner when its steps are slow.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from lsqkit import limits
from lsqkit.spec import Spec

# From this many dense terms on, float64 sums save more than a second pass costs, or a second parse.
_FLOAT64_COLUMNS, _FLOAT64_COLUMNS_IN_TEXT = 256, 1500
# Refining one output against the rows costs as much as this many more columns in the sums.
_COLUMNS_PER_OUTPUT = 4
# Up to this many ridge penalties get a Cholesky factor each. More share one SVD.
_FACTORED_PENALTIES = 3
# A factor does this many of its p³ steps in the time that a conjugate-gradient step takes for each non-zero.
_FACTOR_SPEED = 80
# Even an easy problem takes about this many steps, and each step costs as much as this many non-zeros more.
_FEWEST_STEPS, _STEP_OVERHEAD = 25, 100_000
# A lasso's moments are quicker than its rows up to this many columns, or the second number for folds.
_SUMMED_COLUMNS, _SUMMED_COLUMNS_FOR_FOLDS = 200, 2000
# A lasso holds its rows only if they take no more room than this many copies of the moments would.
_MOST_MOMENTS = 10
# From this many columns on, a lasso's folds are quicker in float64, where that is sound.
_FLOAT64_FOLD_COLUMNS = 100
# A lasso's working set of more columns tries coordinate descent. Past the second number it has no factor.
_DESCENT_COLUMNS, _FACTORED_COLUMNS = 400, 8000
# BLAS's threads spin after each call, which costs our own more than they save on a factor under this size.
# A design of under the second number of cells starts no threads of either kind.
_THREADED_FACTOR, _UNTHREADED_CELLS = 900, 100_000
# From this many outputs on, predictions take longer than reading the rows does, and float64 pays.
FLOAT64_PREDICTIONS = 6
# From this many outputs on, two matrix products measure a gradient quicker than the kernel's single pass.
GRADIENT_BY_PRODUCTS = 6
# Up to this many columns, an error bound is quicker from the inverse itself than from its diagonal.
INVERTED_COLUMNS = 100
# Conjugate gradients copy the design without its empty columns, if those are at least this share.
EMPTY_SHARE = 1 / 3
# A held-out cluster is decomposed once, not solved at each penalty, if it has a row for every so many
# columns, and its cells times the penalties are over the second number.
_COLUMNS_PER_CLUSTER_ROW, _DECOMPOSED_CELLS = 4, 1 << 17
# A sweep of coordinate descent takes this many times as long for each cell as the active set does.
_SWEEP_COST = 12


class Method(Enum):
    """The first two work from the moments, and the others hold the rows in memory."""

    EXACT_SUMS = "exact sums"
    FLOAT64_SUMS = "float64 sums"
    DUAL = "dual"
    CONJUGATE_GRADIENTS = "conjugate gradients"
    WORKING_SET = "working set"

    @property
    def holds_rows(self) -> bool:
        return self not in (Method.EXACT_SUMS, Method.FLOAT64_SUMS)


@dataclass(frozen=True, kw_only=True)
class Shape:
    """A design's size. `n` counts each row as many times as its count, and `columns` omits the intercept.

    `dense` counts the columns of the sums that involve no factor, and `stored` the values to be held.
    `sparse` says that the user gave a sparse matrix, and `parsed` that each pass parses text again.
    """

    rows: float
    n: float
    columns: int
    outputs: int
    dense: int = 0
    stored: float = math.inf
    sparse: bool = False
    parsed: bool = False

    @property
    def has_few_rows(self) -> bool:
        """Whether the sums would give the rows away, and be larger than they are."""
        return bool(self.n <= self.columns)

    @property
    def is_wide(self) -> bool:
        """Whether a penalised fit does without the sums."""
        return self.has_few_rows or self.columns > limits.COLUMNS


@dataclass(frozen=True)
class Plan:
    """`fallback` takes over if the method raises `TooHard`, as conjugate gradients do past `most_steps`.

    A ridge shares one SVD among its penalties if `spectral`.
    Without `blas_threads`, BLAS is held to one thread while the solver runs.
    """

    method: Method
    fallback: Method | None = None
    blas_threads: bool = True
    most_steps: int = 20_000
    spectral: bool = False
    float64_folds: bool = False
    descent_columns: int = _DESCENT_COLUMNS
    factored_columns: int = _FACTORED_COLUMNS


def choose_solver(shape: Shape, spec: Spec) -> Plan:
    """For least squares, least norm, ridge or the lasso, whichever the options ask for."""
    plan = (_for_lasso if "lasso" in spec or "bounds" in spec else _for_squares)(shape, spec)
    is_tiny = shape.rows * (shape.columns + shape.outputs) < _UNTHREADED_CELLS
    is_large = plan.method is Method.WORKING_SET or min(shape.rows, shape.columns) >= _THREADED_FACTOR
    return plan if is_tiny or is_large else replace(plan, blas_threads=False)


def _for_squares(shape: Shape, spec: Spec) -> Plan:
    ridges = spec["ridge"] if "ridge" in spec else np.zeros(1)
    penalties = shape.outputs if spec.automatic else len(set(ridges.tolist()))
    plan = Plan(Method.EXACT_SUMS, spectral=penalties > _FACTORED_PENALTIES)

    if spec["updatable"]:
        # An update cannot refine float64 sums. Only the dual has a wide ridge's leave-one-out errors.
        by_dual = "ridge" in spec and shape.has_few_rows and shape.columns <= limits.COLUMNS
        return replace(plan, method=Method.DUAL) if by_dual else plan
    fewest = _FLOAT64_COLUMNS_IN_TEXT if shape.parsed else _FLOAT64_COLUMNS
    has_many_columns = shape.dense >= max(fewest, _COLUMNS_PER_OUTPUT * shape.outputs)
    if has_many_columns and penalties == 1 and not spec.automatic:
        plan = replace(plan, method=Method.FLOAT64_SUMS, fallback=Method.EXACT_SUMS)
    if not ("ridge" in spec or "aliased" in spec):
        return plan

    if shape.is_wide:
        if shape.rows > limits.WIDE_ROWS:
            return Plan(Method.CONJUGATE_GRADIENTS if "ridge" in spec else Method.EXACT_SUMS)
        plan = replace(plan, method=Method.DUAL, fallback=None)

    # Iterating gives no standard errors, so it competes with a factor only where none are wanted.
    if spec.coefficients_only and shape.sparse and not spec.automatic and ridges.all():
        step = (shape.stored + shape.columns + _STEP_OVERHEAD) * shape.outputs * _FACTOR_SPEED
        if (steps := min(shape.rows, shape.columns) ** 3 / step) >= _FEWEST_STEPS:
            fallback = Method.DUAL if plan.method is Method.DUAL else Method.EXACT_SUMS
            return replace(plan, method=Method.CONJUGATE_GRADIENTS, fallback=fallback, most_steps=int(steps))
    return plan


def _for_lasso(shape: Shape, spec: Spec) -> Plan:
    summed = _SUMMED_COLUMNS_FOR_FOLDS if spec.automatic and not shape.has_few_rows else _SUMMED_COLUMNS
    is_small = shape.stored <= 2 * _MOST_MOMENTS * shape.columns**2
    if shape.columns > limits.COLUMNS or (shape.columns >= summed and is_small):
        return Plan(Method.WORKING_SET)
    return Plan(Method.EXACT_SUMS, float64_folds=shape.columns >= _FLOAT64_FOLD_COLUMNS)


def decomposes_cluster(rows: int, columns: int, penalties: int) -> bool:
    """Whether one eigendecomposition gives a ridge's errors on a held-out cluster of this size."""
    return rows * _COLUMNS_PER_CLUSTER_ROW >= columns and rows * columns * penalties > _DECOMPOSED_CELLS


def sweeps_worth_trying(columns: int, stored: int) -> int:
    """How many sweeps of coordinate descent over a working set take as long as its active set would."""
    return (columns + columns**3 // (stored + columns)) // _SWEEP_COST
