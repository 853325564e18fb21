"""All the lasso fits of one design, and their cross-validated errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from lsqkit.errors import OptionError, SolveError
from lsqkit.model.penalised import Trace
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.numerics.moments import Moments
from lsqkit.numerics.threads import each_in_parallel
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts
from lsqkit.solvers.choice import Plan
from lsqkit.solvers.lasso.active_set import LassoSolution, not_converged
from lsqkit.solvers.penalty import Penalty
from lsqkit.spec import Spec

# Gives some folds' (folds, penalties) squared errors at falling lasso and ridge penalties, or NaN where a
# fold cannot be solved. Each call goes on from where the last one ended.
Fold: TypeAlias = Callable[[Floats, Floats], Floats]

FOLDS = 10
_PER_DECADE, _FEWEST_PENALTIES, _MOST_PENALTIES, _MOST_DECADES = 15, 50, 200, 40
# The error has stopped falling once half a decade of penalties lowers it by less than this share.
_LEVEL = 1e-3


@dataclass(frozen=True, kw_only=True)
class LassoPath(ABC):
    """The penalty that varies is the lasso's or, if there is none, the ridge's.

    `total` has the outputs' norms.
    """

    method: ClassVar[str]

    encoder: Encoder
    spec: Spec
    plan: Plan
    row_counts: RowCounts
    penalty: Penalty
    total: Floats

    @property
    def scale(self) -> Floats:
        return self.penalty.scale.hi

    @abstractmethod
    def solve(self, outputs: Indices, lassos: Floats, ridges: Floats, with_df: bool) -> LassoSolution:
        """The exact fit of each output at its penalties. Those of one output are best in falling order."""

    @abstractmethod
    def approximate(self, output: int, lassos: Floats, ridges: Floats) -> Floats:
        """(p, penalties): the coefficients without a bound on their error, each found from the last."""

    @abstractmethod
    def largest(self, output: int) -> float:
        """The least lasso penalty at which every penalised coefficient is 0."""

    @abstractmethod
    def lengths(self) -> Floats:
        """The norms of the columns, about their means if the intercept is free."""

    @abstractmethod
    def folds(self, output: int) -> tuple[list[Fold], Floats]:
        """With each fold's weight. A training set's penalties shrink with its weight, as its squares do."""

    @abstractmethod
    def moments(self) -> Moments:
        """What a model needs in order to take more rows."""

    @abstractmethod
    def residual_norms(self, output: int, lassos: Floats) -> Floats:
        """At falling penalties. NaN where the fit cannot be solved."""

    def _still_shrinks(self, output: int, lasso: float) -> bool:
        """Whether this penalty leaves the fit far from that of least squares.

        An outsized row leaves the held-out error level for many decades, before the other rows count.
        """
        if np.isfinite(self.penalty.bounds).any() or self.row_counts.n < 2 * len(self.penalty.factor):
            return False
        here, further = self.residual_norms(output, np.array([lasso, lasso * 1e-12]))
        return bool(here > 1.05 * further and here > 1e-12 * self.total[output])

    def unit(self, output: int) -> float:
        """What the folds measure their errors in, so that no square overflows."""
        return float(self.total[output]) or 1.0

    @property
    def varied(self) -> str:
        return "lasso" if "lasso" in self.spec else "ridge"

    @property
    def ridges(self) -> Floats:
        """For each output, beside a lasso penalty."""
        return self.spec["ridge"] if "ridge" in self.spec else np.zeros(len(self.total))

    def pairs(self, outputs: Indices | int, varied: Floats) -> tuple[Floats, Floats]:
        """The lasso and the ridge penalties, from the ones that vary."""
        if self.varied == "ridge":
            return np.zeros(len(varied)), varied
        return varied, np.full(len(varied), self.ridges[outputs])

    def _grid(self, output: int) -> Floats:
        """Down from the penalty that leaves next to nothing, far enough for the smallest column to enter."""
        lengths, scale = self.lengths(), self.penalty.lasso.hi
        usable = (lengths > 0) & (scale > 0)
        sizes = np.log10(lengths[usable] / scale[usable]) if usable.any() else np.zeros(1)
        decades = np.ptp(sizes) + (4 if self.row_counts.n > len(scale) else 2)
        count = int(np.clip(_PER_DECADE * decades, _FEWEST_PENALTIES, _MOST_PENALTIES))
        if self.varied == "ridge":
            return 100 * np.sum(100**sizes) * np.logspace(0, -min(2 * decades + 2, _MOST_DECADES), count)
        return (self.largest(output) or 1.0) * np.logspace(0, -min(decades, _MOST_DECADES), count)

    def _errors(self, output: int, folds: Sequence[Fold], varied: Floats) -> Floats:
        if len(folds) < 2:
            raise OptionError("Cross-validation needs at least 2 rows, or clusters in at least 2 folds.")
        pairs = self.pairs(output, varied)
        products = 4 * len(self.penalty.factor) ** 3
        return np.vstack(each_in_parallel(lambda fold: fold(*pairs), folds, products))

    def cross_validated(self, output: int) -> tuple[Floats, Floats, Floats]:
        """Falling penalties, which go on while the error falls, with the errors and their standard errors.

        As in glmnet, a standard error is that of the weighted mean of the folds' own mean errors.
        """
        (folds, weights), varied = self.folds(output), self._grid(output)
        by_fold = self._errors(output, folds, varied)
        errors, smallest = by_fold.sum(axis=0), varied[0] * 10.0**-_MOST_DECADES
        while varied[-1] > smallest and not np.isnan(errors[-1]):
            recent = varied < varied[-1] * 10**0.5
            falling = errors[recent].min() < (1 - _LEVEL) * errors[~recent].min() and errors[-1] > 1e-24
            if not (falling or self._still_shrinks(output, varied[-1])):
                break
            more = varied[-1] * np.logspace(0, -0.5, _PER_DECADE // 2 + 2)[1:]
            varied, by_fold = np.append(varied, more), np.hstack([by_fold, self._errors(output, folds, more)])
            errors = by_fold.sum(axis=0)
        solved, shares = ~np.isnan(errors), weights[:, None] / weights.sum()
        if not solved[0]:
            raise not_converged()
        with np.errstate(all="ignore"):
            std_errors = np.sqrt(
                np.nansum((by_fold - shares * errors) ** 2 / shares, axis=0) / (len(shares) - 1)
            )
        return varied[solved], errors[solved], std_errors[solved]

    def _rmse(self, output: int, errors: Floats) -> Floats:
        return np.asarray(np.sqrt(errors / self.row_counts.n) * self.unit(output))

    def choose(self, output: int) -> tuple[float, float]:
        """The penalty that cross-validation chooses, and the root mean squared error there.

        "1se" is the one-standard-error rule (Breiman, Friedman, Olshen and Stone, 1984).
        """
        varied, errors, std_errors = self.cross_validated(output)
        best = errors.argmin()
        if self.spec[self.varied].one_se:
            best = (errors <= errors[best] + std_errors[best]).argmax()
        return float(varied[best]), float(self._rmse(output, errors)[best])

    def traces(self, outputs: Sequence[int], given: Floats | None, also: Floats) -> Iterator[Trace]:
        """At the penalties `given`, or else on the grid of "auto" and at `also`."""
        for output in outputs:
            if given is None:
                varied, errors, _ = self.cross_validated(output)
                more = np.setdiff1d(also, varied)[::-1]
            else:
                varied, errors, more = np.empty(0), np.empty(0), np.unique(given)[::-1]
            if more.size:
                varied = np.append(varied, more)
                errors = np.append(errors, self._errors(output, self.folds(output)[0], more).sum(axis=0))
            falling = np.argsort(-varied)
            varied, errors = varied[falling], errors[falling]
            solved = self._solved(output, varied, shorten=given is None)
            coef = solved.coef.hi
            in_use = ((coef != 0) | self.penalty.free[:, None]).sum(axis=0)
            df = solved.df if self.varied == "ridge" else in_use
            shown = np.arange(coef.shape[1]) if given is None else np.searchsorted(-varied, -given)
            with np.errstate(over="ignore"):
                mse = self._rmse(output, errors[shown]) ** 2
            columns = {self.varied: varied[shown], "df": df[shown], "cv_mse": mse}
            yield Trace(
                self.encoder.design.outputs[output], columns, self.encoder.columns.names, coef[:, shown]
            )

    def _solved(self, output: int, varied: Floats, shorten: bool) -> LassoSolution:
        """If `shorten`, the path may end where the arithmetic can no longer follow it."""
        try:
            return self.solve(
                np.full(len(varied), output), *self.pairs(output, varied), with_df=self.varied == "ridge"
            )
        except SolveError:
            if not shorten or len(varied) <= _PER_DECADE:
                raise
            return self._solved(output, varied[: -_PER_DECADE // 2], shorten)
