"""The leverage that the absorbed factors give each row.

It is the leverage in the largest factor, plus ‖(I − P) F V Λ^(−½)‖² along the row, where V and Λ are the
eigenvectors and the positive eigenvalues of the Schur complement. So all factors but one must be small.
"""

from collections.abc import Sequence

import numpy as np

from lsqkit.absorbed.cells import Cells
from lsqkit.absorbed.schur import SchurComplement
from lsqkit.batch.keys import KeyIndex
from lsqkit.design.within import AbsorbedFactor, Leverages, combinations, less_effects
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.threads import each_in_parallel, runs

_COLUMNS_AT_ONCE, _CELLS_AT_ONCE = 32, 4096


def smaller_levels(factors: Sequence[AbsorbedFactor]) -> int:
    """The intercepts and slopes of all factors but the largest."""
    return sum(sorted(factor.basis.inverse.size for factor in factors)[:-1])


def leverages(factors: Sequence[AbsorbedFactor], cells: Cells) -> Leverages:
    cells = cells.merged()
    schur = SchurComplement(cells, [factor.basis for factor in factors])
    basis, at = factors[schur.largest].basis, cells.positions[schur.largest]
    leverage = np.vecdot(np.column_stack([np.ones(len(cells)), *basis.at(*at)]) ** 2, basis.inverse[at.codes])
    values, vectors = schur.spectrum() if schur.places else (np.empty(0), np.empty((0, 0)))
    root = vectors[:, values > 0] / np.sqrt(values[values > 0])
    pieces = [cells.take(some) for some in runs(len(cells), _CELLS_AT_ONCE)]
    for some in runs(root.shape[1], _COLUMNS_AT_ONCE):
        effects = schur.effects(root[:, some].copy())
        tables = [basis.along_offsets(own) for basis, own in zip(schur.bases, effects, strict=True)]

        def squares(piece: Cells, tables: list[list[Extended]] = tables) -> Floats:
            zeros = Extended(np.broadcast_to(0.0, (len(piece), tables[0][0].shape[1])))
            columns = less_effects([zeros], factors, tables, piece.positions).hi
            return np.asarray(np.einsum("ij,ij->i", columns, columns))

        leverage += np.concatenate(each_in_parallel(squares, pieces))
    return Leverages(factors, KeyIndex(combinations(cells.positions)), np.append(leverage, np.nan))
