"""The leverage that the absorbed factors give each row, which can be found while all but one are small."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.absorbed.cells import Cells
from lsqkit.batch.keys import KeyIndex
from lsqkit.design.within import AbsorbedFactor, Leverages, Position, combinations
from lsqkit.numerics.levels import LevelBasis

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_VALUES_AT_ONCE = 1 << 21
# Of the smaller factors' equations, whose eigenvalues are about 1 unless they are 0.
_ZERO = 1e-11


def smaller_levels(factors: Sequence[AbsorbedFactor]) -> int:
    """The intercepts and slopes of all factors but the largest."""
    return sum(sorted(factor.basis.inverse.size for factor in factors)[:-1])


def _dummies(basis: LevelBasis, at: Position) -> "csr_array":
    """With columns that are orthonormal under the weights."""
    from scipy.sparse import csr_array

    count, depth = len(at.codes), basis.inverse.shape[1]
    values = np.column_stack([np.ones(count), *basis.at(*at)]) * np.sqrt(basis.inverse)[at.codes]
    columns = at.codes[:, None] * depth + np.arange(depth)
    return csr_array(
        (values.ravel(), columns.ravel(), np.arange(count + 1) * depth), (count, basis.inverse.size)
    )


def leverages(factors: Sequence[AbsorbedFactor], cells: Cells) -> Leverages:
    """That of the largest factor, and of an orthonormal basis for what the others add to it."""
    from scipy import sparse

    cells = cells.merged()
    dummies = (_dummies(factor.basis, at) for factor, at in zip(factors, cells.positions, strict=True))
    *smaller, largest = sorted(dummies, key=lambda each: each.shape[1])
    leverage = (largest * largest).sum(axis=1)
    if smaller:
        others = sparse.hstack(smaller, format="csr")
        weighted = sparse.diags_array(cells.weights) @ others
        overlap = (largest.T @ weighted).tocsr()
        values, vectors = np.linalg.eigh((others.T @ weighted - overlap.T @ overlap).toarray())
        root = vectors[:, values > _ZERO] / np.sqrt(values[values > _ZERO])
        step = max(_VALUES_AT_ONCE // len(leverage), 1)
        for start in range(0, root.shape[1], step):
            part = root[:, start : start + step]
            left = others @ part - largest @ (overlap @ part)
            leverage += np.einsum("ij,ij->i", left, left)
    return Leverages(factors, KeyIndex(combinations(cells.positions)), np.append(leverage, np.nan))
