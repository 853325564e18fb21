"""Second passes, for what the moments cannot give: refinement, robust errors and leave-one-out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch import Batch
from lsqkit.engine.executors import Passes
from lsqkit.engine.recipe import Recipe
from lsqkit.errors import DataError
from lsqkit.linalg.extended import Extended, Floats, Indices
from lsqkit.linalg.factor import factorise
from lsqkit.linalg.fitted import Fitted
from lsqkit.linalg.holdout import cluster_errors, compressed
from lsqkit.linalg.rows import Rows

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
