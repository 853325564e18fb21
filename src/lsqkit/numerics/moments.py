"""The cross products of the rows, in extended precision. They add, so any split gives one answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.errors import SolveError
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.rows import Repeated, Rows
from lsqkit.numerics.threads import in_parallel

# An entry's error relative to the product of its columns' norms, with a margin of about 25.
SUM_ERROR = 1e-27
# The error of an entry that was summed in float64.
ROUNDED_ERROR = 1e-14
# Norms within 2^±200 need no scaling: their squares and low parts fit in float64.
_SAFE_EXPONENT = 200
# Where the outputs' own products are not wanted, so many are summed at once, and stay in the cache.
_OUTPUTS_AT_ONCE = 512


class NotFinite(SolveError):
    """The rows hold NaN or infinity. Once the data has been checked, only an overflow can cause that."""

    def __str__(self) -> str:
        return "A coefficient or a residual is too large for float64. Put the columns in less extreme units."


class TooHard(SolveError):
    """A quick solver cannot vouch for its answer, so a more careful one should take over if there is any."""


@dataclass(frozen=True)
class Moments:
    """Z'WZ for Z = ([1, design, outputs] − shift) / 2^exponent.

    `gram` has a column for each column of Z, but no rows for the outputs when the products between
    them are not wanted. `squares` is the whole diagonal either way. If `rounded`, some rows were
    summed in float64 alone.
    """

    gram: Extended
    squares: Extended
    shift: Floats
    exponent: NDArray[np.int64]
    outputs: int
    rounded: bool = False

    @property
    def error(self) -> float:
        """Of an entry, relative to the product of its columns' norms."""
        return ROUNDED_ERROR if self.rounded else SUM_ERROR

    @property
    def width(self) -> int:
        """The number of columns before the outputs."""
        return len(self.shift) - self.outputs

    @property
    def has_output_products(self) -> bool:
        return len(self.gram) > self.width

    @cached_property
    def norms(self) -> Floats:
        """The weighted norms of the shifted columns, in the data's units."""
        return np.ldexp(np.sqrt(np.abs(self.squares.hi)), self.exponent)

    def _centred_squares(self) -> Extended:
        sums = self.gram[0]
        centred = self.squares - sums * sums / sums[:1]
        return centred * (centred.hi > self.error * self.squares.hi)

    def centred_norms(self) -> Floats:
        """The norms of the columns about their means."""
        return np.ldexp(np.sqrt(self._centred_squares().hi), self.exponent)

    def deviations(self) -> Extended:
        """The weighted standard deviations of the columns, over n."""
        return (self._centred_squares() / self.squares[:1]).sqrt().ldexp(self.exponent - self.exponent[0])

    def total_norms(self, intercept: bool) -> Floats:
        """Of the outputs, about their means if there is an intercept."""
        return (self.centred_norms() if intercept else self.unshifted().norms)[self.width :]

    def means(self) -> Extended:
        """The weighted means of the shifted columns."""
        return (self.gram[0] / self.gram[0, :1]).ldexp(self.exponent - self.exponent[0])

    def norms_of(self, combinations: Extended) -> Floats:
        """‖W^½ Z c‖ for each column c, where there is one output."""
        scaled = combinations.ldexp(self.exponent[:, None] - self.exponent[-1])
        design, output = scaled[:-1], scaled[-1]
        cross = self.gram[: self.width, -1:] * (output + output)
        squares = (design * (self.gram[: self.width, :-1] @ design + cross)).sum()
        squares += self.squares[-1:] * output * output
        return np.asarray(np.ldexp(np.sqrt(np.maximum(squares.hi, 0.0)), self.exponent[-1]))

    def gradient_at(self, coef: Extended, output: int) -> Floats:
        """Z'W(y − Zβ) for one output."""
        p, exponent = self.width, self.exponent
        scaled = coef.ldexp(exponent[:p] - exponent[p + output])[:, None]
        left = self.gram[:p, p + output] - (self.gram[:p, :p] @ scaled)[:, 0]
        return left.ldexp(exponent[:p] + exponent[p + output]).hi

    def select(self, columns: Indices, outputs: Indices | None = None) -> "Moments":
        """The moments of some design columns, in that order, and some or all outputs."""
        if outputs is None and len(columns) == self.width and (columns[1:] > columns[:-1]).all():
            return self
        chosen = self.width + (np.arange(self.outputs) if outputs is None else outputs)
        both = np.concatenate([columns, chosen])
        gram = self.gram[np.ix_(both if self.has_output_products else columns, both)]
        return Moments(
            gram, self.squares[both], self.shift[both], self.exponent[both], len(chosen), self.rounded
        )

    def of_outputs(self, outputs: Indices | Sequence[int]) -> "Moments":
        """The moments of every design column with some outputs, which may repeat."""
        if self.outputs == len(outputs) == 1:
            return self
        return self.select(np.arange(self.width), np.asarray(outputs))

    def widened(self, positions: Indices, width: int) -> "Moments":
        """Move the design columns to `positions` among `width`. The others are zero."""
        if width == self.width and (positions[1:] > positions[:-1]).all():
            return self
        both = np.concatenate([positions, width + np.arange(self.outputs)])
        size = width + self.outputs
        gram, squares = Extended.zeros(len(self.gram) + width - self.width, size), Extended.zeros(size)
        shift, exponent = np.zeros(size), np.zeros(size, np.int64)
        gram[np.ix_(both[: len(self.gram)], both)] = self.gram
        squares[both], shift[both], exponent[both] = self.squares, self.shift, self.exponent
        gram = Extended(gram.hi) if self.gram.lo is None else gram
        return Moments(gram, squares, shift, exponent, self.outputs, self.rounded)

    def shifted_to(self, shift: Floats) -> "Moments":
        """With z + d for z, the entry for a and b gains d_a Σz_b + d_b Σ(z_a + d_a)."""
        moved = np.flatnonzero(self.shift != shift)
        if not moved.size:
            return self
        step = Extended(self.shift[moved]) - shift[moved]
        magnitude = self.magnitude()
        magnitude[moved] = np.maximum(magnitude[moved], np.log2(np.abs(step.hi)) + magnitude[0])
        scaled = self.rescaled(magnitude)
        step = step.ldexp(scaled.exponent[0] - scaled.exponent[moved])

        gram, squares = scaled.gram.copy(), scaled.squares.copy()
        gram[:, moved] = gram[:, moved] + gram[:, :1] * step
        squares[moved] = squares[moved] + step * (scaled.gram[0, moved] + gram[0, moved])
        listed = moved < len(gram)
        gram[moved[listed]] = gram[moved[listed]] + step[listed, None] * gram[0]
        return replace(scaled, gram=gram, squares=squares, shift=shift)

    def unshifted(self) -> "Moments":
        return self.shifted_to(np.zeros_like(self.shift))

    def with_output_shift(self, coef: Extended, sign: float = 1.0) -> Extended:
        """Coefficients of the outputs, from those of the shifted outputs. The intercept takes the shift."""
        if not np.count_nonzero(self.shift[self.width :]):
            return coef
        moved = coef.copy()
        moved[0] = moved[0] + sign * self.shift[self.width :]
        return moved

    def with_ridge(self, roots: Extended) -> "Moments":
        """Add P'P to the design columns' products, for a root P that is a matrix or else its diagonal."""
        if roots.hi.ndim == 2:
            penalty = design_moments(roots).select(np.arange(self.width), np.zeros(self.outputs, np.intp))
            return self + replace(penalty, gram=penalty.gram[: len(self.gram)], shift=self.shift)
        at = roots.hi.nonzero()[0]
        magnitude = self.magnitude()
        magnitude[at] = np.maximum(magnitude[at], np.log2(roots.hi[at]))
        scaled = self.rescaled(magnitude)
        gram, squares = scaled.gram.copy(), scaled.squares.copy()
        gram[at, at] = squares[at] = squares[at] + roots[at].ldexp(-scaled.exponent[at]) ** 2
        return replace(scaled, gram=gram, squares=squares)

    def magnitude(self) -> Floats:
        """log₂ of the norms, which may themselves be out of range."""
        with np.errstate(divide="ignore"):
            return np.log2(np.abs(self.squares.hi)) / 2 + self.exponent

    def rescaled(self, magnitude: Floats) -> "Moments":
        """Scaled to hold columns whose norms are about 2^magnitude."""
        exponent = _exponent_for(magnitude)
        change = self.exponent - exponent
        if not change.any():
            return self
        gram = self.gram.ldexp(change[: len(self.gram), None] + change)
        return replace(self, gram=gram, squares=self.squares.ldexp(2 * change), exponent=exponent)

    def __add__(self, other: "Moments") -> "Moments":
        if self.rounded and other.rounded:  # and so made with one shift, and not scaled
            gram, squares = self.gram.hi + other.gram.hi, self.squares.hi + other.squares.hi
            return replace(self, gram=Extended(gram), squares=Extended(squares))
        # A shift survives only if both sides agree on it roughly, so no norm shrinks by cancelling.
        mine, theirs = self.magnitude(), other.magnitude()
        shift = self.shift if mine[0] >= theirs[0] else other.shift
        shift = np.where(np.abs(self.shift / 2 - other.shift / 2) <= np.abs(shift) / 4, shift, 0.0)
        a, b = self.shifted_to(shift), other.shifted_to(shift)
        magnitude = np.maximum(mine if a is self else a.magnitude(), theirs if b is other else b.magnitude())
        a, b = a.rescaled(magnitude), b.rescaled(magnitude)
        return replace(a, gram=a.gram + b.gram, squares=a.squares + b.squares, rounded=a.rounded or b.rounded)


def _exponent_for(magnitude: Floats) -> NDArray[np.int64]:
    extreme = np.isfinite(magnitude) & (np.abs(magnitude) > _SAFE_EXPONENT)
    return np.where(extreme, magnitude, 0).astype(np.int64)


def in_safe_range(squares: Floats) -> bool:
    """Whether columns with these sums of squares need no scaling."""
    safe = (squares > 4.0**-_SAFE_EXPONENT) & (squares < 4.0**_SAFE_EXPONENT)
    return int(np.count_nonzero(safe)) == len(squares)


def accumulate(rows: Rows, output_products: bool = True) -> tuple[Moments, Floats]:
    """The moments of at least one row, and the least and greatest of each dense design column."""
    leading, outputs = rows.leading, rows.observed.shape[1]
    sparse = rows.sparse
    width = leading + (sparse.width if sparse else 0)
    size = width + outputs

    weights, weight_exponent = rows.weights, 0
    if weights is not None:
        heaviest = int(np.frexp(weights.max())[1]) // 2
        weight_exponent = heaviest if abs(heaviest) > _SAFE_EXPONENT // 4 else 0
        weights = np.ascontiguousarray(
            np.ldexp(weights, -2 * weight_exponent) if weight_exponent else weights
        )

    extent = np.empty((2, leading + outputs))

    def summed(exponent: NDArray[np.int64]) -> Moments:
        gram = np.zeros((2, size if output_products else width, size))
        squares, shift, scale = np.zeros((2, size)), np.zeros(size), np.ldexp(1.0, -exponent)
        _add_up(rows, weights, scale, shift, gram, squares, extent)
        sums = Extended(gram[0], gram[1]), Extended(squares[0], squares[1])
        return Moments(*sums, shift, exponent + weight_exponent, outputs)

    # Extreme units are rare, so try without scaling first.
    moments = summed(np.zeros(size, np.int64))
    if not in_safe_range(moments.squares.hi):
        peaks = np.zeros(size)
        peaks[:leading], peaks[width:] = np.split(np.abs(extent).max(axis=0), [leading])
        if sparse and sparse.values is not None:
            np.fmax.at(peaks, leading + sparse.indices, np.abs(sparse.values.hi))
        exponent = _exponent_for(np.frexp(peaks)[1].clip(-1000, 1000).astype(np.float64))
        if exponent.any():
            moments = summed(exponent)
        if not np.isfinite(moments.squares.hi).all():
            raise NotFinite
    return moments, extent[:, 1:leading]


def _add_up(
    rows: Rows,
    weights: Floats | None,
    scale: Floats,
    shift: Floats,
    gram: Floats,
    squares: Floats,
    extent: Floats,
) -> None:
    """Have the kernel fill in the last three arrays, and the shift too if `gram` has room for low parts."""
    blocks = [*rows.blocks(), (rows.observed.hi, rows.observed.lo)]
    sparse, cells, leading = rows.sparse, None, rows.leading
    if isinstance(sparse, Repeated) and len(gram) == 2 and (scale == 1).all():
        cells = sparse.codes, sparse.sources, [(each.hi, each.lo) for each in sparse.numbers]
        sparse = sparse.cells
    arrays = None if sparse is None else sparse.arrays
    results = shift, gram, squares, extent
    task = partial(_kernel.accumulate, blocks, rows.size, leading, weights, scale, *results, arrays, cells)
    pairs = 0 if sparse is None or cells else len(sparse.indices) ** 2 // rows.size
    # Every share copies all the rows, so a few columns are not worth sharing.
    columns = max(leading + 2 * rows.observed.shape[1] - 32, 0)
    fewest = (gram.shape[2] - gram.shape[1]) // _OUTPUTS_AT_ONCE + 1
    in_parallel(task, pairs + rows.size * leading * columns // 8, fewest)


def design_moments(matrix: Extended) -> Moments:
    """Of a matrix's columns alone, unshifted, with an output of zeros."""
    moments = accumulate(Rows(len(matrix), (matrix,), None, Extended(np.zeros((len(matrix), 1)))))[0]
    return moments.unshifted().select(np.arange(1, moments.width))


def central_shift(rows: Rows) -> Floats:
    """For the dense columns and the outputs of a sample of rows: the mean, or 0 if that is near enough."""
    values = np.column_stack([np.zeros(rows.size), *(part.hi for part in rows.dense), rows.observed.hi])
    with np.errstate(all="ignore"):
        mean = values[0] + (values - values[0]).mean(axis=0)  # exact for a constant column
        return np.where(np.abs(mean) > values.std(axis=0) / 2, mean, 0.0)


def accumulate_rounded(rows: Rows, shift: Floats, output_products: bool) -> tuple[Moments, Floats]:
    """As `accumulate`, with a `central_shift`. The extent gains a third row: each column's greatest w z²."""
    leading, outputs, sparse = rows.leading, rows.observed.shape[1], rows.sparse
    shift = np.insert(shift, leading, np.zeros(sparse.width if sparse else 0))
    size, weights = len(shift), None if rows.weights is None else np.ascontiguousarray(rows.weights)
    gram, squares = np.zeros((1, size if output_products else size - outputs, size)), np.zeros((1, size))
    extent = np.empty((3, leading + outputs))
    _add_up(rows, weights, np.ones(size), shift, gram, squares, extent)
    if not np.isfinite(squares).all():
        raise NotFinite
    moments = Moments(
        Extended(*gram), Extended(*squares), shift, np.zeros(size, np.int64), outputs, rounded=True
    )
    return moments, extent[:, 1:leading]
