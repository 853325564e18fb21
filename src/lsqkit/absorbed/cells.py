"""The first pass finds the absorbed factors' levels, and the combinations of levels that occur, called cells.

The factors' equations need no more of the rows than the cells and their weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.batch import Batch, LabelIndex, Labels
from lsqkit.batch.keys import KeyIndex, Keys, example_rows, renumbering
from lsqkit.design.levels import Levels, united
from lsqkit.design.structure import powers_in
from lsqkit.design.syntax import Node
from lsqkit.design.terms import Absorbed
from lsqkit.design.within import AbsorbedFactor, Position, combinations, labels_of, powers_of
from lsqkit.errors import DataError, SolveError
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.levels import LevelBasis, level_totals
from lsqkit.numerics.threads import each_in_parallel
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import why_no_rows

# Fewer cells than this cost less to keep than to merge.
_FEW = 1 << 14
_SAMPLED_LEVELS = 63  # a mask, which picks one level in 64
# In standard deviations. Past this, a power loses digits beside other powers in another factor.
_MOST_OFFSET = 3000


@dataclass(frozen=True)
class Cells:
    """A cell stands for rows with the same dummies. Where few cells are alike, those are left unmerged.

    Each factor has a position for them, and a number of `levels`. `weights` and `copies` are their rows'
    totals, or None if those are all 1.
    """

    positions: Sequence[Position]
    levels: Sequence[int]
    weights: Floats | None
    copies: Floats | None

    def __len__(self) -> int:
        return len(self.positions[0].codes)

    @staticmethod
    def joined(parts: "Sequence[Cells]") -> "Cells":
        """Parts whose codes mean the same. The last knows all the levels."""

        def together(arrays: Sequence[NDArray[Any] | None], default: float) -> Any:
            if all(each is None for each in arrays):
                return None
            pairs = zip(parts, arrays, strict=True)
            return np.concatenate(
                [np.full(len(part), default) if own is None else own for part, own in pairs]
            )

        def position(pieces: Sequence[Position]) -> Position:
            slopes = [
                Extended(together([own.hi for own in slope], 0.0), together([own.lo for own in slope], 0.0))
                for slope in zip(*(at.slopes for at in pieces), strict=True)
            ]
            return Position(np.concatenate([at.codes for at in pieces]), slopes)

        if len(parts) == 1:
            return parts[0]
        by_factor = list(zip(*(part.positions for part in parts), strict=True))
        positions = each_in_parallel(position, by_factor, sum(map(len, parts)))
        weights, copies = [part.weights for part in parts], [part.copies for part in parts]
        return Cells(positions, parts[-1].levels, together(weights, 1.0), together(copies, 1.0))

    def take(self, cells: Indices | slice) -> "Cells":
        positions = [Position(at.codes[cells], [own[cells] for own in at.slopes]) for at in self.positions]
        weights, copies = (None if each is None else each[cells] for each in (self.weights, self.copies))
        return Cells(positions, self.levels, weights, copies)

    def of_factors(self, factors: Sequence[int]) -> "Cells":
        return replace(
            self, positions=[self.positions[k] for k in factors], levels=[self.levels[k] for k in factors]
        )

    def keys(self) -> Keys:
        """Equal for cells that are alike."""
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
        codes = index.add(self.keys())
        copies = level_totals(self.copies, codes, len(index))
        weights = copies if self.weights is self.copies else level_totals(self.weights, codes, len(index))
        return replace(self.take(example_rows(codes)), weights=weights, copies=copies)

    @cached_property
    def level_rows(self) -> list[Floats]:
        def total(k: int) -> Floats:
            return level_totals(self.copies, self.positions[k].codes, self.levels[k])

        return each_in_parallel(total, range(len(self.levels)), 4 * len(self))

    def basis(self, factor: int, term: Absorbed) -> LevelBasis:
        at = self.positions[factor]
        totals = self.level_rows[factor]
        if self.weights is not self.copies:
            totals = level_totals(self.weights, at.codes, self.levels[factor])
        return LevelBasis.of(*at, self.weights, totals, powers_of(term))

    def singletons(self) -> Mask:
        """The cells of one row that is alone in some level, or comes to be once others go (Correia, 2015)."""
        alone = np.zeros(len(self), bool)
        if any((rows == 1).any() for rows in self.level_rows):
            copies = None if self.copies is None else np.ascontiguousarray(self.copies)
            _kernel.mark_singletons([at.codes for at in self.positions], list(self.levels), copies, alone)
        return alone


def _compressed(parts: list[Cells]) -> list[Cells]:
    """One merged part, if a sample of the largest factor's levels shows that a third of the cells go."""
    if sum(map(len, parts)) < _FEW:
        return parts
    largest = int(np.argmax(parts[-1].levels))
    chosen = parts[0].positions[largest].codes[0] & _SAMPLED_LEVELS
    low_bits = (part.positions[largest].codes & _SAMPLED_LEVELS for part in parts)
    sample = Cells.joined(
        [part.take(np.flatnonzero(own == chosen)) for part, own in zip(parts, low_bits, strict=True)]
    )
    return [Cells.joined(parts).merged()] if 3 * len(KeyIndex(sample.keys())) <= 2 * len(sample) else parts


def find_factors(dataset: Dataset) -> tuple[list[AbsorbedFactor], Cells, int]:
    """The factors, as yet without effects, their cells, and the number of singletons that were dropped."""
    return factors_of(dataset, *read_cells(dataset)[:2])


def factors_of(
    dataset: Dataset, indexes: list[LabelIndex], cells: Cells
) -> tuple[list[AbsorbedFactor], Cells, int]:
    design = dataset.encoder.formula_design
    alone = cells.singletons()
    if alone.all():
        raise DataError("No rows are left to fit: each is alone in a level of an absorbed factor.")
    if alone.any():
        cells = cells.take(np.flatnonzero(~alone))

    # Levels that are left without rows are forgotten.
    if not all(rows.all() for rows in cells.level_rows):
        used = [rows > 0 for rows in cells.level_rows]
        indexes = [
            index if own.all() else index.keeping(own) for index, own in zip(indexes, used, strict=True)
        ]
        each_factor = zip(cells.positions, used, strict=True)
        positions = [Position(renumbering(own).take(at.codes), at.slopes) for at, own in each_factor]
        cells = replace(cells, positions=positions, levels=list(map(len, indexes)))
    terms = joined_slopes(design.formula.absorbed)
    factors = [AbsorbedFactor(term, indexes[k], cells.basis(k, term)) for k, term in enumerate(terms)]
    _check_powers(factors)
    return factors, cells, int(np.count_nonzero(alone))


def joined_slopes(terms: Sequence[Absorbed]) -> list[Absorbed]:
    """a[t] + a[u] is a[t, u]. Only within one factor are the slopes made orthogonal."""
    found: dict[frozenset[Node], Absorbed] = {}
    for term in terms:
        first = found.get(keys := frozenset(term.keys), term)
        found[keys] = replace(
            first, slopes=first.slopes + tuple(s for s in term.slopes if s not in first.slopes)
        )
    return list(found.values())


def _check_powers(factors: Sequence[AbsorbedFactor]) -> None:
    """Far from 0, t² is nearly linear in t. The iteration would take a[t] + b[I(t^2)] to overlap."""
    for own, other in permutations(factors, 2):
        bases = {next(powers_in(s))[0] for s in other.term.slopes if s not in own.term.slopes}
        for d, slope in enumerate(own.term.slopes):
            (base, power), inverse = next(powers_in(slope)), own.basis.inverse
            if base in bases and power > own.basis.powers[d][1] and slope not in other.term.slopes:
                offsets = np.abs(own.basis.anchors[:, d]) * np.sqrt(inverse[:, d + 1] / inverse[:, 0])
                if np.median(offsets) > _MOST_OFFSET:
                    raise SolveError(
                        f"{base.label()} is too far from 0 to tell {own.term.name}[{slope.label()}] from "
                        f"the slopes of {other.term.name}. Give {own.term.name} every lower power too, "
                        "or move the origin."
                    )


def read_cells(dataset: Dataset) -> tuple[list[LabelIndex], Cells, Levels]:
    """The absorbed factors' levels and cells, and the levels of the terms' own factors."""
    levels: Levels = {}
    indexes: list[LabelIndex] = []
    parts: list[Cells] = []
    compressed_at = 0
    batches = dataset.passes.map(partial(_of_batch, dataset.encoder), "Finding levels")
    for labels, cells, own in filter(None, batches):
        levels = united(levels or own, own)
        indexes = indexes or [LabelIndex(each.values) for each in labels]
        each_factor = zip(indexes, labels, cells.positions, strict=True)
        positions = [Position(index.add(each), at.slopes) for index, each, at in each_factor]
        parts.append(replace(cells, positions=positions, levels=list(map(len, indexes))))
        # Compressing whenever the cells have doubled keeps their number near that of the combinations.
        if sum(map(len, parts)) >= 2 * compressed_at:
            parts = _compressed(parts) if compressed_at else parts
            compressed_at = sum(map(len, parts))
    if not parts:
        raise why_no_rows(dataset.encoder, dataset.passes)
    return indexes, Cells.joined(parts), levels


def _of_batch(encoder: Encoder, batch: Batch) -> tuple[list[Labels], Cells, Levels] | None:
    """The cells have this batch's own codes, which the labels explain."""
    design, sample = encoder.formula_design, encoder.sample(batch)
    if not sample.batch.size:
        return None
    values, terms = design.evaluator(sample.batch), joined_slopes(design.formula.absorbed)
    labels = [labels_of(term, values) for term in terms]
    slopes = [list(map(values.number, term.slopes)) for term in terms]
    positions = [Position(own.codes, variables) for own, variables in zip(labels, slopes, strict=True)]
    (cells,) = _compressed(
        [Cells(positions, [len(own.values) for own in labels], sample.weights, sample.counts)]
    )
    labels = [replace(own, codes=at.codes) for own, at in zip(labels, cells.positions, strict=True)]
    return labels, cells, design.levels_in(sample.batch)
