"""All the lasso fits of one design, and their cross-validated errors, by whichever route."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lsqkit.errors import OptionError, SolveError
from lsqkit.linalg.extended import Floats, Indices
from lsqkit.linalg.lasso import Solved, not_converged
from lsqkit.linalg.penalty import Penalty
from lsqkit.model.penalised import Trace
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.threads import thread_pool

# Gives a fold's squared errors at falling penalties, or NaN where it cannot be solved. Each call goes on
# from where the last one ended.
Fold: TypeAlias = Callable[[Floats], Floats]

FOLDS = 10
_PER_DECADE, _FEWEST_PENALTIES, _MOST_PENALTIES, _MOST_DECADES = 15, 50, 200, 40
# The error has stopped falling once half a decade of penalties lowers it by less than this share.
_LEVEL = 1e-3
# Threads pay from this many columns on.
_THREADED_COLUMNS = 50


@dataclass(frozen=True, kw_only=True)
class LassoPath(ABC):
    """`ridges` has a penalty for each output. Errors are in units of `total`, the outputs' norms."""

    encoder: Encoder
    row_counts: RowCounts
    penalty: Penalty
    ridges: Floats
    total: Floats

    @abstractmethod
    def solve(self, outputs: Indices, lassos: Floats) -> Solved:
        """The exact fit of each output at its penalty. Those of one output are best in falling order."""

    @abstractmethod
    def largest(self, output: int) -> float:
        """The least penalty at which every penalised coefficient is 0."""

    @abstractmethod
    def lengths(self) -> Floats:
        """The norms of the columns, about their means if the intercept is free."""

    @abstractmethod
    def folds(self, output: int) -> list[Fold]:
        """Each training set's penalties shrink with its share of the weight, as its squared errors do."""

    def still_shrinks(self, output: int, lasso: float) -> bool:
        """Whether this penalty is known to leave the fit far from that of least squares."""
        return False

    def unit(self, output: int) -> float:
        """What the folds measure their errors in, so that no square overflows."""
        return float(self.total[output]) or 1.0

    def _grid(self, output: int) -> Floats:
        """Down from the penalty that leaves nothing, far enough for the smallest column to enter."""
        lengths, scale = self.lengths(), self.penalty.lasso.hi
        usable = (lengths > 0) & (scale > 0)
        sizes = np.log10(lengths[usable] / scale[usable])
        decades = (np.ptp(sizes) if sizes.size else 0.0) + (4 if self.row_counts.n > len(scale) else 2)
        decades = min(decades, _MOST_DECADES)
        count = int(np.clip(_PER_DECADE * decades, _FEWEST_PENALTIES, _MOST_PENALTIES))
        return (self.largest(output) or 1.0) * np.logspace(0, -decades, count)

    def _errors(self, folds: Sequence[Fold], lassos: Floats) -> Floats:
        if len(folds) < 2:
            raise OptionError(
                "Cross-validating the lasso needs at least 2 rows, or clusters in at least 2 folds."
            )
        if len(self.penalty.factor) < _THREADED_COLUMNS:
            return np.asarray(np.sum([fold(lassos) for fold in folds], axis=0))
        with thread_pool() as pool:
            return np.asarray(np.sum(list(pool.map(lambda fold: fold(lassos), folds)), axis=0))

    def cross_validated(self, output: int) -> tuple[Floats, Floats]:
        """Falling penalties, which go on while the error falls, and their errors."""
        folds, lassos = self.folds(output), self._grid(output)
        errors = self._errors(folds, lassos)
        while lassos[-1] > lassos[0] * 10.0**-_MOST_DECADES and not np.isnan(errors[-1]):
            recent = lassos < lassos[-1] * 10**0.5
            falling = errors[recent].min() < (1 - _LEVEL) * errors[~recent].min() and errors[-1] > 1e-24
            if not (falling or self.still_shrinks(output, lassos[-1])):
                break
            more = lassos[-1] * np.logspace(0, -0.5, _PER_DECADE // 2 + 2)[1:]
            lassos, errors = np.append(lassos, more), np.append(errors, self._errors(folds, more))
        solved = ~np.isnan(errors)
        if not solved[0]:
            raise not_converged()
        return lassos[solved], errors[solved]

    def _mse(self, output: int, errors: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray((np.sqrt(errors / self.row_counts.n) * self.unit(output)) ** 2)

    def choose(self, output: int) -> tuple[float, float]:
        """The penalty with the least cross-validated error, and that mean squared error."""
        lassos, errors = self.cross_validated(output)
        return float(lassos[errors.argmin()]), float(self._mse(output, errors).min())

    def traces(self, outputs: Sequence[int], given: Floats | None, also: Floats) -> Iterator[Trace]:
        """At the penalties `given`, or else on the grid of "auto" and at `also`."""
        for output in outputs:
            if given is None:
                lassos, errors = self.cross_validated(output)
                more = np.setdiff1d(also, lassos)[::-1]
            else:
                lassos, errors, more = np.empty(0), np.empty(0), np.unique(given)[::-1]
            if more.size:
                lassos = np.append(lassos, more)
                errors = np.append(errors, self._errors(self.folds(output), more))
            falling = np.argsort(-lassos)
            lassos, errors = lassos[falling], errors[falling]
            coef = self._coefficients(output, lassos, shorten=given is None)
            shown = np.arange(coef.shape[1]) if given is None else np.searchsorted(-lassos, -given)
            columns = {
                "lasso": lassos[shown],
                "df": ((coef != 0) | self.penalty.free[:, None]).sum(axis=0)[shown],
                "cv_mse": self._mse(output, errors[shown]),
            }
            yield Trace(
                self.encoder.design.outputs[output], columns, self.encoder.columns.names, coef[:, shown]
            )

    def _coefficients(self, output: int, lassos: Floats, shorten: bool) -> Floats:
        """(p, penalties). If `shorten`, the path may end where the arithmetic can no longer follow it."""
        try:
            return self.solve(np.full(len(lassos), output), lassos).coef.hi
        except SolveError:
            if not shorten or len(lassos) <= _PER_DECADE:
                raise
            return self._coefficients(output, lassos[: -_PER_DECADE // 2], shorten)
