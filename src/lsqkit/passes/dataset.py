"""Second passes, for what the moments cannot give: refinement, robust errors and leave-one-out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import DataError
from lsqkit.linalg.cholesky import factorize
from lsqkit.linalg.extended import Extended
from lsqkit.linalg.influence import Influence
from lsqkit.linalg.rows import Rows
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes

T = TypeVar("T")
# Products whose eigenvalues are within this ratio leave 10 digits in every variance.
_SAFE_TO_SQUARE = 1e-6


@dataclass(frozen=True)
class Dataset:
    """The training rows, while they can still be passed over."""

    encoder: Encoder
    passes: Passes

    def total(self, task: Callable[[Rows], T], doing: str = "Refining") -> T:
        """The sum, over the batches, of what a task makes of their design rows."""
        return self.reduce(partial(self.encoder.apply, task), doing)

    def reduce(self, task: Callable[[Batch], T | None], doing: str) -> T:
        result = self.passes.reduce(task, doing)
        if result is None:
            raise DataError("The data changed between passes: it now has no usable rows.")
        return result

    def robust_roots(self, fitted: Influence, power: int) -> list[Extended]:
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
            cholesky = factorize(moments)
            root[: cholesky.rank] = cholesky.root
        return roots
