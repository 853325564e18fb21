"""Second passes, for what the moments cannot give: refinement, robust errors and leave-one-out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Batch
from lsqkit.engine.executors import Passes
from lsqkit.engine.recipe import Recipe
from lsqkit.errors import DataError
from lsqkit.linalg.basis import Projection
from lsqkit.linalg.extended import Floats, Indices
from lsqkit.linalg.holdout import Components, cluster_errors, compressed, row_errors
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.span import Whitening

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


def stacked_root(first: Floats, second: Floats) -> Floats:
    return np.linalg.qr(np.concatenate([first, second], axis=-2), mode="r")


@dataclass(frozen=True)
class Fitted:
    """A linear fit as a second pass sees it. Residuals come in `unit`s, so that their squares are safe."""

    whiten: Whitening
    predict: Projection
    unit: Floats

    def residuals(self, rows: Rows) -> Floats:
        return (rows.observed - self.predict(rows)).hi / self.unit

    def _scaled_scores(self, power: int, rows: Rows) -> Iterator[tuple[int, Floats]]:
        """For each piece and output, the rows w e q √(copies / (1 − h)^power). NaN if that divides by 0."""
        for _, piece in rows.pieces(self.whiten.rank):
            whitened, scores = self.whiten(piece), self.residuals(piece)
            if piece.precision is not None:
                scores *= piece.precision[:, None]
            if piece.counts is not None:
                scores *= np.sqrt(piece.counts)[:, None]
            if power:
                remainder = self.whiten.leverage(piece, whitened)[1]
                scores /= (np.where(remainder > 0, remainder, np.nan) ** (power / 2))[:, None]
            for output, score in enumerate(scores.T):
                yield (
                    output,
                    np.multiply(whitened, score[:, None], out=whitened if len(self.unit) == 1 else None),
                )

    def meat(self, power: int, rows: Rows) -> Floats:
        """(m, r, r): the products of the scaled scores."""
        total = np.zeros((len(self.unit), self.whiten.rank, self.whiten.rank))
        for output, scores in self._scaled_scores(power, rows):
            total[output] += scores.T @ scores
        return total

    def meat_root(self, power: int, rows: Rows) -> Floats:
        """(m, r, r): their QR factor, which is slower but does not square their condition."""
        root = np.zeros((len(self.unit), self.whiten.rank, self.whiten.rank))
        for output, scores in self._scaled_scores(power, rows):
            root[output] = stacked_root(root[output], scores)
        return root

    def scores(self, rows: Rows) -> Floats:
        """(n, m · r): each row's w e q, over all its copies."""
        weighted = self.residuals(rows) * (1.0 if rows.weights is None else rows.weights[:, None])
        return (weighted[:, :, None] * self.whiten(rows)[:, None, :]).reshape(rows.size, -1)

    def components(self, rows: Rows) -> Components:
        left, residuals = self.whiten(rows), self.residuals(rows)
        remainder = self.whiten.leverage(rows, left)[1]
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

    def robust_root(self, fitted: Fitted, power: int) -> Floats:
        """(m, r, r): F with F'F = Σ (w e)² q q' / (1 − h)^power. A second try is needed if a few rows dominate."""
        meat = self.total(partial(fitted.meat, power), "Robust errors")
        if not meat.size or np.isnan(meat).any():
            return meat
        variances = np.linalg.eigvalsh(meat)
        if (variances[:, 0] > _SAFE_TO_SQUARE * variances[:, -1]).all():
            return np.linalg.cholesky(meat).mT.copy()
        task = partial(self.recipe.apply, partial(fitted.meat_root, power))
        return _found(self.passes.reduce(task, "Robust errors", stacked_root))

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
    parts = [shrink(task(piece), groups[at]) for at, piece in recipe.rows(sample).pieces(width, 1 << 20)]
    values, groups = shrink(
        np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    )
    return Grouped(
        np.array([clusters.levels[code] for code in used], np.dtypes.StringDType()), groups, values, shrink
    )


def _found(result: T | None) -> T:
    if result is None:
        raise DataError("The data changed between passes: it now has no usable rows.")
    return result
