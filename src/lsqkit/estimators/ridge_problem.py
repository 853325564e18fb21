"""A ridge fit as the linear algebra takes it: from the sums, or from the rows themselves."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lsqkit import limits
from lsqkit.design.protocol import Columns
from lsqkit.errors import DataError, LimitError, OptionError, listing
from lsqkit.estimators.penalties import penalty_for, penalty_of
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.working_columns import WorkingColumns, working_moments
from lsqkit.passes.gather import Gathered
from lsqkit.solvers.penalty import Penalty
from lsqkit.solvers.problem import Problem, data_error
from lsqkit.solvers.row_problem import RowProblem, deviations
from lsqkit.spec import Spec

# Past this, the sum of the columns' squares could overflow.
_LARGEST_NORM = 1e150


@dataclass(frozen=True)
class SummedProblem:
    """The problem without a penalty, and how one falls on its terms."""

    plain: Problem
    form: Penalty

    @staticmethod
    def of(moments: Moments, n: int, columns: Columns, spec: Spec) -> "SummedProblem":
        """Refuses unpenalised terms that depend on each other."""
        working, working_columns = working_moments(moments, columns.layout, not spec["penalize_intercept"])
        form = penalty_for(moments, columns, spec)
        free = np.flatnonzero(form.factor == 0)
        if columns.layout.positions[free].any():
            _check_free(working.select(free), data_error(working, working_columns)[free], free, columns)
        return SummedProblem(Problem(working, working_columns, n), form)

    @property
    def penalty(self) -> Extended:
        """What multiplies each squared coefficient under a ridge of 1."""
        return self.form.ridge

    @cached_property
    def scale(self) -> Floats:
        """What multiplies each coefficient before it is squared."""
        return self.penalty.sqrt().hi

    def at(self, ridge: float, outputs: Indices | None = None) -> Problem:
        """For some or all outputs. Without a penalty, aliased terms take the least norm."""
        moments = self.plain.moments
        if outputs is not None and len(outputs) < moments.outputs:
            moments = moments.select(np.arange(moments.width), outputs)
        if not ridge:
            return replace(self.plain, moments=moments, norm_scale=self.scale)
        roots = Extended.of(ridge).sqrt() * self.penalty.sqrt()
        return replace(self.plain, moments=moments, ridge_roots=roots)


def row_problem(gathered: Gathered, spec: Spec) -> RowProblem:
    """Refuses unpenalised terms that depend on each other."""
    columns, rows = gathered.encoder.columns, gathered.rows
    penalty = penalty_of(columns, spec)
    if spec["standardize"]:
        penalty = penalty.standardized(deviations(rows)[columns.layout.positions])
    problem = RowProblem.of(rows, gathered.summary, columns.layout, penalty)
    if not ((problem.means_and_norms[1] < _LARGEST_NORM).all() and np.isfinite(problem.penalty.hi).all()):
        raise DataError("A column is too large for so wide a fit: its squares overflow. Rescale it.")

    free = problem.in_row_order(np.flatnonzero(problem.penalty.hi == 0))
    if len(free) > limits.COLUMNS:
        raise LimitError(
            f"penalty_factor= leaves {len(free):,} terms free, past the limit of {limits.COLUMNS:,}."
        )
    if problem.positions[free].any():
        dense, sparse = problem.columns(free, np.ones(len(free)))
        alone = Rows(
            rows.size, (Extended(dense),), None if sparse is None else Sparse.of(sparse), rows.outputs
        )
        moments = accumulate(alone, output_products=False)[0].unshifted().select(1 + np.arange(len(free)))
        _check_free(moments, _rounding(problem.working_columns, moments, free), free, columns)
    return problem


def _rounding(working_columns: WorkingColumns, moments: Moments, terms: Indices) -> Floats:
    layout, norms = working_columns.layout, moments.norms[: len(terms)]
    shift = np.abs(working_columns.shift[layout.positions[terms]])
    return np.asarray(layout.rounding[terms] * (norms + shift * norms[0]))


def _check_free(moments: Moments, rounding: Floats, free: Indices, columns: Columns) -> None:
    if not (kept := factorize(moments, rounding).kept).all():
        raise OptionError(
            f"penalty_factor= leaves {listing(columns.names[k] for k in free[~kept])} without a penalty, "
            "but the other free terms explain it, so nothing decides its coefficient. Penalise it."
        )
