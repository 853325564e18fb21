"""Second passes, for what the moments cannot give: refinement, robust errors and leave-one-out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Batch
from lsqkit.engine.executors import Passes
from lsqkit.engine.recipe import Recipe
from lsqkit.errors import DataError
from lsqkit.linalg.basis import Projection
from lsqkit.linalg.extended import Extended, Floats, Indices
from lsqkit.linalg.factor import factorise
from lsqkit.linalg.holdout import Components, cluster_errors, compressed, row_errors
from lsqkit.linalg.moments import design_moments
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.span import NEAR_ONE, Whitening

T = TypeVar("T")
# Products whose eigenvalues are within this ratio leave 10 digits in every variance.
_SAFE_TO_SQUARE = 1e-6


@dataclass(frozen=True)
class Grouped:
    """Rows of numbers, each belonging to a named cluster. `shrink` reduces the rows of each cluster."""

    names: NDArray[Any]
    groups: Indices
    values: Floats
    shrink: Callable[[Floats, Indices], tuple[Floats, Indices]]

    def __add__(self, other: "Grouped") -> "Grouped":
        names, index = np.unique(np.concatenate([self.names, other.names]), return_inverse=True)
        groups = np.concatenate([index[self.groups], index[len(self.names) + other.groups]])
        values, groups = self.shrink(np.concatenate([self.values, other.values]), groups)
        return Grouped(names, groups, values, self.shrink)


def _summed(values: Floats, groups: Indices) -> tuple[Floats, Indices]:
    from scipy.sparse import csc_array

    present, index = np.unique(groups, return_inverse=True)
    return csc_array((np.ones(len(index)), index, np.arange(len(index) + 1))) @ values, present


@dataclass(frozen=True)
class Fitted:
    """A linear fit as a second pass sees it. Residuals come in `unit`s, so that their squares are safe."""

    whiten: Whitening
    predict: Projection
    unit: Floats

    def residuals(self, rows: Rows) -> Floats:
        return (rows.observed - self.predict(rows)).hi / self.unit

    def _factors(self, power: int, rows: Rows, whitened: Floats) -> Floats:
        """(n, m): w e √(copies / (1 − h)^power), and NaN if that divides by 0."""
        factors = self.residuals(rows)
        if rows.precision is not None:
            factors *= rows.precision[:, None]
        if rows.counts is not None:
            factors *= np.sqrt(rows.counts)[:, None]
        if power:
            remainder = self.whiten.leverage(rows, whitened)[1]
            factors /= (np.where(remainder > 0, remainder, np.nan) ** (power / 2))[:, None]
        return factors

    def meat(self, power: int, rows: Rows) -> Floats:
        """(m, r, r): Σ factor² q q'."""
        total = np.zeros((len(self.unit), self.whiten.rank, self.whiten.rank))
        for _, piece in rows.pieces(self.whiten.rank):
            whitened = self.whiten(piece)
            for meat, factor in zip(total, self._factors(power, piece, whitened).T, strict=True):
                scores = np.multiply(whitened, factor[:, None], out=whitened if len(total) == 1 else None)
                meat += scores.T @ scores
        return total

    def precise_meat(self, power: int, rows: Rows) -> NDArray[np.object_]:
        """The same as `Moments`, one for each output."""

        def of(piece: Rows) -> NDArray[np.object_]:
            whitened = self.whiten.projection(piece)
            factors = self._factors(power, piece, whitened.hi).T
            return np.array([design_moments(whitened * factor[:, None]) for factor in factors])

        return reduce(add, (of(piece) for _, piece in rows.pieces(self.whiten.rank)))

    def scores(self, rows: Rows) -> Floats:
        """(n, m · r): each row's w e q, over all its copies."""
        weighted = self.residuals(rows) * (1.0 if rows.weights is None else rows.weights[:, None])
        return (weighted[:, :, None] * self.whiten(rows)[:, None, :]).reshape(rows.size, -1)

    def components(self, rows: Rows) -> Components:
        left, residuals = self.whiten(rows), self.residuals(rows)
        remainder = self.whiten.leverage(rows, left)[1]
        if (close := np.flatnonzero(remainder < NEAR_ONE)).size:
            left[close] = self.whiten.projection(rows.take(close)).hi
        if rows.precision is not None:
            left, residuals = (part * np.sqrt(rows.precision)[:, None] for part in (left, residuals))
        return Components(left, residuals, remainder, rows.counts)

    def weighted_rows(self, rows: Rows) -> Floats:
        both = np.hstack([self.whiten(rows), self.residuals(rows)])
        return both if rows.weights is None else both * np.sqrt(rows.weights)[:, None]

    def path_errors(self, shares: Floats, effects: Floats, rows: Rows) -> Floats:
        pieces = rows.pieces(max(shares.shape))
        return sum((row_errors(self.components(piece), shares, effects) for _, piece in pieces), np.zeros(1))

    def own_errors(self, outputs: Indices, rows: Rows) -> Floats:
        """(3, outputs): Σ r² / (1 − h)^k for k = 2, 1 and 0."""
        total = np.zeros((3, len(outputs)))
        for _, piece in replace(rows, outputs=rows.observed[:, outputs]).pieces(self.whiten.rank):
            found = self.components(piece)
            inverse = 1 / np.where(found.remainder > 0, found.remainder, np.nan)
            factors = np.array([inverse**2, inverse, np.ones(piece.size)])
            total += (factors if piece.counts is None else factors * piece.counts) @ found.residuals**2
        return total


@dataclass(frozen=True)
class Training:
    """The training rows, while they can still be passed over."""

    recipe: Recipe
    passes: Passes

    def total(self, task: Callable[[Rows], T], doing: str = "Refining") -> T:
        return _found(self.passes.reduce(partial(self.recipe.apply, task), doing))

    def robust_roots(self, fitted: Fitted, power: int) -> list[Extended]:
        """For each output, F with F'F = `meat`. If a few rows dominate that, it is summed again precisely."""
        meat, rank = self.total(partial(fitted.meat, power), "Robust errors"), fitted.whiten.rank
        if not rank or np.isnan(meat).any():
            return list(map(Extended, meat))
        variances = np.linalg.eigvalsh(meat)
        if (variances[:, 0] > _SAFE_TO_SQUARE * variances[:, -1]).all():
            return list(map(Extended, np.linalg.cholesky(meat).mT.copy()))
        roots = [Extended.zeros(rank, rank) for _ in meat]
        for root, moments in zip(
            roots, self.total(partial(fitted.precise_meat, power), "Robust errors"), strict=True
        ):
            factor = factorise(moments)
            root[: factor.rank] = factor.root
        return roots

    def cluster_scores(self, fitted: Fitted) -> Floats:
        """(clusters, m, r)"""
        grouped = self._by_cluster(fitted.scores, _summed, len(fitted.unit) * fitted.whiten.rank)
        return grouped.values.reshape(len(grouped.values), len(fitted.unit), fitted.whiten.rank)

    def path_errors(self, fitted: Fitted, shares: Floats, effects: Floats) -> Floats:
        """As `row_errors`, holding out rows or, if there are any, clusters."""
        if self.recipe.weighting.cluster is None:
            return self.total(partial(fitted.path_errors, shares, effects), "Cross-validating")
        grouped = self._by_cluster(fitted.weighted_rows, compressed, len(shares))
        return cluster_errors(grouped.values, grouped.groups, shares, effects)

    def _by_cluster(
        self,
        task: Callable[[Rows], Floats],
        shrink: Callable[[Floats, Indices], tuple[Floats, Indices]],
        width: int,
    ) -> Grouped:
        return _found(
            self.passes.reduce(partial(_grouped, self.recipe, task, shrink, width), "Summing clusters")
        )


def _grouped(
    recipe: Recipe,
    task: Callable[[Rows], Floats],
    shrink: Callable[[Floats, Indices], tuple[Floats, Indices]],
    width: int,
    batch: Batch,
) -> Grouped | None:
    sample = recipe.sample(batch)
    if not sample.batch.size:
        return None
    clusters = recipe.clusters(sample)
    used, groups = np.unique(clusters.codes, return_inverse=True)
    spelt = np.array([clusters.levels[code] for code in used], np.dtypes.StringDType())
    names, order = np.unique(spelt, return_inverse=True)
    groups = order[groups]
    parts = [shrink(task(piece), groups[at]) for at, piece in recipe.rows(sample).pieces(width, 1 << 20)]
    values, groups = shrink(
        np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    )
    return Grouped(names, groups, values, shrink)


def _found(result: T | None) -> T:
    if result is None:
        raise DataError("The data changed between passes: it now has no usable rows.")
    return result
