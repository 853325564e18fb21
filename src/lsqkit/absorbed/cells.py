"""The combinations of absorbed levels that occur. The factors' equations need no more of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit import _kernel
from lsqkit.batch import Batch, Labels
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.within import Position, combinations, labels_of
from lsqkit.errors import DataError
from lsqkit.keys import KeyIndex, LabelIndex, example_rows, renumbering
from lsqkit.linalg.extended import Extended, Floats, Indices, Mask
from lsqkit.linalg.levels import level_totals
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts, no_rows

# Fewer cells than this cost less to keep than to merge.
_FEW = 4096


@dataclass(frozen=True)
class Cells:
    """A cell stands for rows with the same dummies. Several cells may be alike, where few are.

    Each factor has a position for them, and a number of `levels`. `weights` and `copies` are their rows'
    totals, or None if those are all 1.
    """

    positions: Sequence[Position]
    levels: Sequence[int]
    weights: Floats | None
    copies: Floats | None

    def __len__(self) -> int:
        return len(self.positions[0].codes)

    def take(self, cells: Indices) -> "Cells":
        positions = [
            Position(at.codes[cells], [slope[cells] for slope in at.slopes]) for at in self.positions
        ]
        weights, copies = (None if each is None else each[cells] for each in (self.weights, self.copies))
        return Cells(positions, self.levels, weights, copies)

    def _keys(self) -> np.ndarray:
        if any(at.slopes for at in self.positions) or np.prod(self.levels, dtype=float) > 2**62:
            return combinations(self.positions)
        keys = np.zeros(len(self), np.int64)
        for at, levels in zip(self.positions, self.levels, strict=True):
            keys *= levels
            keys += at.codes
        return keys

    def merged(self) -> "Cells":
        """With one cell for each combination."""
        index = KeyIndex()
        codes = index.add(self._keys())
        weights, copies = (level_totals(each, codes, len(index)) for each in (self.weights, self.copies))
        return replace(self.take(example_rows(codes)), weights=weights, copies=copies)

    def compressed(self) -> "Cells":
        """Merged if that leaves at most two thirds, to judge by a sample of the largest factor's levels."""
        if len(self) < _FEW:
            return self
        codes = self.positions[int(np.argmax(self.levels))].codes
        sample = self.take(np.flatnonzero(codes & 63 == codes[len(codes) // 2] & 63))
        return self.merged() if 3 * len(KeyIndex(sample._keys())) <= 2 * len(sample) else self


def _joined(parts: Sequence[Cells]) -> Cells:
    def totals(values: list[Floats | None]) -> Floats | None:
        if all(each is None for each in values):
            return None
        pairs = zip(parts, values, strict=True)
        return np.concatenate([np.ones(len(part)) if each is None else each for part, each in pairs])

    def variable(pieces: Sequence[Extended]) -> Extended:
        hi = np.concatenate([piece.hi for piece in pieces])
        exact = all(piece.lo is None for piece in pieces)
        return Extended(hi, None if exact else np.concatenate([piece.low for piece in pieces]))

    if len(parts) == 1:
        return parts[0]
    positions = []
    for pieces in zip(*(part.positions for part in parts), strict=True):
        codes, slopes = zip(*pieces, strict=True)
        positions.append(Position(np.concatenate(codes), list(map(variable, zip(*slopes, strict=True)))))
    weights, copies = totals([part.weights for part in parts]), totals([part.copies for part in parts])
    return Cells(positions, parts[-1].levels, weights, copies).compressed()


def _of_batch(encoder: Encoder, batch: Batch) -> tuple[RowCounts, list[Labels], Cells]:
    design, sample = encoder.design, encoder.sample(batch)
    assert isinstance(design, FormulaDesign)
    values, terms = design.evaluator(sample.batch), design.formula.absorbed
    labels = [labels_of(term, values) for term in terms]
    positions = [
        Position(own.codes, list(map(values.number, term.slopes)))
        for own, term in zip(labels, terms, strict=True)
    ]
    weights = sample.counts if sample.precision is None else sample.precision * sample.copies
    cells = Cells(positions, [len(own.values) for own in labels], weights, sample.counts).compressed()
    labels = [replace(own, codes=at.codes) for own, at in zip(labels, cells.positions, strict=True)]
    return RowCounts.of(batch, sample, None), labels, cells


def read_cells(dataset: Dataset) -> tuple[list[LabelIndex], Cells, int]:
    """Each factor's levels, the cells, and the number of rows dropped for being alone in a level."""
    indexes: list[LabelIndex] = []
    parts: list[Cells] = []
    counts, joined_at = None, 0
    for own, labels, cells in dataset.passes.map(partial(_of_batch, dataset.encoder), "Finding the levels"):
        counts = own if counts is None else counts + own
        if not len(cells):
            continue
        indexes = indexes or [LabelIndex(each.values) for each in labels]
        each_factor = zip(indexes, labels, cells.positions, strict=True)
        positions = [Position(index.add(each), at.slopes) for index, each, at in each_factor]
        parts.append(replace(cells, positions=positions, levels=list(map(len, indexes))))
        # Joining whenever the cells have doubled keeps their number near that of the combinations.
        if sum(map(len, parts)) > 2 * joined_at:
            parts = [_joined(parts)]
            joined_at = len(parts[0])
    if not parts:
        raise no_rows(counts, dataset.encoder.weighting)
    return _without_singletons(indexes, _joined(parts))


def _rows_by_level(cells: Cells) -> list[Floats]:
    each_factor = zip(cells.positions, cells.levels, strict=True)
    return [level_totals(cells.copies, at.codes, count) for at, count in each_factor]


def _without_singletons(indexes: list[LabelIndex], cells: Cells) -> tuple[list[LabelIndex], Cells, int]:
    """Levels that are left without rows are forgotten."""
    alone: Mask = np.zeros(len(cells), bool)
    rows = _rows_by_level(cells)
    if any((each == 1).any() for each in rows):
        copies = None if cells.copies is None else np.ascontiguousarray(cells.copies)
        _kernel.mark_singletons([at.codes for at in cells.positions], list(cells.levels), copies, alone)
        cells = cells.take(np.flatnonzero(~alone))
        if not len(cells):
            raise DataError("No rows are left to fit: each is alone in a level of an absorbed factor.")
        rows = _rows_by_level(cells)

    positions = list(cells.positions)
    for k, used in enumerate(each > 0 for each in rows):
        if not used.all():
            indexes[k] = indexes[k].keeping(used)
            positions[k] = Position(renumbering(used).take(positions[k].codes), positions[k].slopes)
    return indexes, replace(cells, positions=positions, levels=list(map(len, indexes))), int(alone.sum())
