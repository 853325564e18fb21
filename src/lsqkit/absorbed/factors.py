"""The first pass, which finds the absorbed factors' levels and their cells."""

from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.absorbed.cells import Cells, compressed
from lsqkit.batch import Batch, LabelIndex, Labels
from lsqkit.batch.keys import renumbering
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.within import AbsorbedFactor, Position, labels_of
from lsqkit.errors import DataError
from lsqkit.numerics.levels import LevelBasis
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import why_no_rows


def find_factors(dataset: Dataset) -> tuple[list[AbsorbedFactor], Cells, int]:
    """The factors, as yet without effects, their cells, and the number of singletons that were dropped."""
    design = dataset.encoder.design
    assert isinstance(design, FormulaDesign)
    indexes, cells = _read(dataset)
    alone = cells.singletons()
    if alone.all():
        raise DataError("No rows are left to fit: each is alone in a level of an absorbed factor.")
    if alone.any():
        cells = cells.take(np.flatnonzero(~alone))

    # Levels that are left without rows are forgotten.
    positions, weights, factors = [], cells.level_weights, []
    for term, index, at, totals in zip(
        design.formula.absorbed, indexes, cells.positions, weights, strict=True
    ):
        if not (used := totals > 0).all():
            index, at = index.keeping(used), Position(renumbering(used).take(at.codes), at.slopes)
        positions.append(at)
        factors.append(AbsorbedFactor(term, index, LevelBasis.of(*at, cells.weights, totals[used])))
    levels = [len(factor.index) for factor in factors]
    return factors, replace(cells, positions=positions, levels=levels), int(np.count_nonzero(alone))


def _read(dataset: Dataset) -> tuple[list[LabelIndex], Cells]:
    indexes: list[LabelIndex] = []
    parts: list[Cells] = []
    compressed_at = 0
    for labels, cells in filter(
        None, dataset.passes.map(partial(_of_batch, dataset.encoder), "Finding levels")
    ):
        indexes = indexes or [LabelIndex(each.values) for each in labels]
        each_factor = zip(indexes, labels, cells.positions, strict=True)
        positions = [Position(index.add(each), at.slopes) for index, each, at in each_factor]
        parts.append(replace(cells, positions=positions, levels=list(map(len, indexes))))
        # Compressing whenever the cells have doubled keeps their number near that of the combinations.
        if sum(map(len, parts)) >= 2 * compressed_at:
            parts = compressed(parts) if compressed_at else parts
            compressed_at = sum(map(len, parts))
    if not parts:
        raise why_no_rows(dataset.encoder, dataset.passes)
    return indexes, Cells.joined(parts)


def _of_batch(encoder: Encoder, batch: Batch) -> tuple[list[Labels], Cells] | None:
    """The cells have this batch's own codes, which the labels explain."""
    design, sample = encoder.design, encoder.sample(batch)
    assert isinstance(design, FormulaDesign)
    if not sample.batch.size:
        return None
    values, terms = design.evaluator(sample.batch), design.formula.absorbed
    labels = [labels_of(term, values) for term in terms]
    slopes = [list(map(values.number, term.slopes)) for term in terms]
    positions = [Position(own.codes, variables) for own, variables in zip(labels, slopes, strict=True)]
    (cells,) = compressed(
        [Cells(positions, [len(own.values) for own in labels], sample.weights, sample.counts)]
    )
    return [replace(own, codes=at.codes) for own, at in zip(labels, cells.positions, strict=True)], cells
