"""The leverage that the absorbed factors give each row, which is exact only while all but one are small."""

import numpy as np

from lsqkit import limits
from lsqkit.absorbed.cells import Cells
from lsqkit.absorbed.removal import changed, design_of
from lsqkit.design.within import Leverages, Position, combinations
from lsqkit.errors import OptionError
from lsqkit.keys import KeyIndex
from lsqkit.linalg.levels import LevelBasis
from lsqkit.passes.dataset import Dataset

_CELLS_AT_ONCE = 1 << 21


def _dummies(basis: LevelBasis, at: Position) -> "object":
    """Sparse, with columns that are orthonormal under the weights."""
    from scipy.sparse import csr_array

    depth = basis.inverse.shape[1]
    values = np.column_stack([np.ones(len(at.codes)), *basis.at(*at)]) * np.sqrt(basis.inverse)[at.codes]
    columns = at.codes[:, None] * depth + np.arange(depth)
    starts = np.arange(len(at.codes) + 1) * depth
    return csr_array((values.ravel(), columns.ravel(), starts), shape=(len(at.codes), basis.inverse.size))


def with_leverage(dataset: Dataset, cells: Cells, request: str) -> Dataset:
    """The same rows, knowing that leverage. `request` names what needs it, for a refusal."""
    from scipy import sparse

    bases = [factor.basis for factor in design_of(dataset).absorption.factors]
    first, *rest = sorted(range(len(bases)), key=lambda k: -bases[k].inverse.size)
    count = sum(bases[k].inverse.size for k in rest)
    if count > limits.LEVERAGE_LEVELS:
        raise OptionError(
            f"{request} needs each row's leverage. That has an exact method only if the absorbed factors "
            f"beside the largest have at most {limits.LEVERAGE_LEVELS:,} levels, and these have {count:,}."
        )
    cells = cells.merged()
    largest = _dummies(bases[first], cells.positions[first])
    leverage = (largest * largest).sum(axis=1)
    if rest:
        others = sparse.hstack([_dummies(bases[k], cells.positions[k]) for k in rest], format="csr")
        weighted = sparse.diags_array(cells.weights) @ others
        overlap = (largest.T @ weighted).tocsr()
        values, vectors = np.linalg.eigh((others.T @ weighted - overlap.T @ overlap).toarray())
        root = vectors[:, values > 1e-11] / np.sqrt(values[values > 1e-11])
        step = max(_CELLS_AT_ONCE // max(len(leverage), largest.shape[1]), 1)
        for start in range(0, root.shape[1], step):
            part = root[:, start : start + step]
            left = others @ part - largest @ (overlap @ part)
            leverage += np.einsum("ij,ij->i", left, left)
    return changed(dataset, leverages=Leverages(KeyIndex(combinations(cells.positions)), leverage))
