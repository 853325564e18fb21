"""Find the effects of the absorbed factors on every column, and so the rows without them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit import _kernel
from lsqkit.absorbed import rank
from lsqkit.absorbed.cells import Cells, read_cells
from lsqkit.absorbed.system import System
from lsqkit.batch import Batch
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels, united
from lsqkit.design.protocol import FLOAT64_ROUNDING
from lsqkit.design.within import AbsorbedFactor, Absorption, WithinDesign
from lsqkit.errors import DataError, SolveError
from lsqkit.keys import Codes, in_use
from lsqkit.linalg.extended import Floats
from lsqkit.linalg.levels import LevelBasis, level_sums
from lsqkit.linalg.moments import Moments, NotFinite, accumulate
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.sums import check_width
from lsqkit.passes.threads import thread_pool

_MOST_ROUNDS = 12


def design_of(dataset: Dataset) -> WithinDesign:
    assert isinstance(dataset.encoder.design, WithinDesign)
    return dataset.encoder.design


def changed(dataset: Dataset, **changes: object) -> Dataset:
    """With these fields of its absorption changed."""
    return replace(dataset, encoder=replace(dataset.encoder, design=design_of(dataset).having(**changes)))


def prepared(dataset: Dataset) -> tuple[Dataset, Cells]:
    """The rows without the singletons but still with their effects, and their cells."""
    design = dataset.encoder.design
    assert isinstance(design, FormulaDesign)
    indexes, cells, singletons = read_cells(dataset)
    factors = [
        AbsorbedFactor(term, index, LevelBasis.of(at.codes, len(index), at.slopes, cells.weights))
        for term, index, at in zip(design.formula.absorbed, indexes, cells.positions, strict=True)
    ]
    shared, split = rank.overlaps(factors, cells)
    whole, unknown = rank.rank_of(factors, shared, range(len(factors))), np.empty(0)
    absorption = Absorption(
        factors=factors,
        split=split,
        rank=whole,
        clustered_rank=whole,
        singletons=singletons,
        levels={},
        error=unknown,
        rounding=unknown,
        noise=unknown,
        total=unknown,
    )
    dataset = replace(dataset, encoder=replace(dataset.encoder, design=WithinDesign.of(design, absorption)))

    levels: Levels = {}
    if any(variable.suffixes is None for variable in design.structure.encoded_variables):
        levels = (
            dataset.passes.reduce(partial(_levels, design, dataset.encoder), "Finding levels", united) or {}
        )
    width = check_width(design, levels) + len(design.outputs)
    dataset = changed(
        dataset, levels=levels, clustered_rank=rank.rank_of(factors, shared, rank.unnested(dataset))
    )
    # The rows are made dense, so batches must shrink where a few columns become many.
    passes = dataset.passes.by_row(width // 8 + 1) if width > 3 * len(design.kinds) else dataset.passes
    return replace(dataset, encoder=replace(dataset.encoder, levels=levels), passes=passes), cells


def _levels(design: FormulaDesign, encoder: Encoder, batch: Batch) -> Levels | None:
    used = encoder.sample(batch).batch
    return design.levels_in(used) if used.size else None


def _batch_sums(encoder: Encoder, batch: Batch) -> tuple[Moments, list[tuple[Codes, Floats]]] | None:
    """The moments, and for each factor some of its levels with their (levels, depth × columns) sums."""
    design, sample = encoder.design, encoder.sample(batch)
    assert isinstance(design, WithinDesign)
    if not sample.batch.size:
        return None
    rows, found = encoder.rows(sample), []
    blocks, weights = [part.hi for part in (*rows.dense, rows.observed)], rows.weights
    for factor in design.absorption.factors:
        at = factor.locate(design.evaluator(sample.batch))
        if at.codes.min() < 0:
            raise DataError(f"The data changed between passes: it now has a new level of {factor.term.name}.")
        codes, levels = in_use(at.codes, len(factor.index))
        slopes = [slope if weights is None else slope * weights for slope in factor.basis.at(*at)]
        sums = [level_sums(blocks, codes, len(levels), each) for each in (weights, *slopes)]
        found.append((levels, np.hstack(sums) if slopes else sums[0]))
    try:
        return accumulate(rows, output_products=False)[0], found
    except NotFinite:
        raise DataError(
            f"A product of columns or weights is too large for float64, from {batch.locate(0)} on."
        ) from None


def _summed(dataset: Dataset) -> tuple[Moments, list[Floats]]:
    """The moments of what is left of the rows, and its (levels, depth, columns) sums for each factor."""
    design, moments = design_of(dataset), None
    width = design.width(dataset.encoder.levels) - 1 + len(design.outputs)
    totals = [np.zeros((*factor.basis.inverse.shape, width)) for factor in design.absorption.factors]
    for part in filter(None, dataset.passes.map(partial(_batch_sums, dataset.encoder), "Absorbing")):
        moments = part[0] if moments is None else moments + part[0]
        for total, (levels, sums) in zip(totals, part[1], strict=True):
            _kernel.add_by_code([(sums, None)], levels, None, total.reshape(len(total), -1))
    if moments is None:
        raise DataError("The data changed between passes: it now has no usable rows.")
    return moments, totals


def _added(factor: AbsorbedFactor, step: Floats) -> AbsorbedFactor:
    tables = factor.basis.plain(step)
    if factor.effects:
        tables = [old + new for old, new in zip(factor.effects, tables, strict=True)]
    return replace(factor, effects=tables)


def without_effects(dataset: Dataset, cells: Cells, tolerances: Sequence[float]) -> Iterator[Dataset]:
    """The rows with the effects removed to each tolerance in turn, relative to what is left of a column.

    Each round sums what the last one left, which is exact, so a column's offset or units cost no digits.
    """
    design = design_of(dataset)
    layout, m = FormulaDesign.columns(design, dataset.encoder.levels).layout, len(design.outputs)
    rounding = np.zeros(layout.width - 1 + m)
    rounding[layout.positions - 1] = layout.rounding
    lightest, weight = (
        (1.0, len(cells)) if cells.weights is None else (cells.weights.min(), cells.weights.sum())
    )
    whole = total = None
    with thread_pool() as threads:
        system = System(cells, [factor.basis for factor in design.absorption.factors], threads)
        for tolerance in tolerances:
            for _ in range(_MOST_ROUNDS):
                moments, sums = _summed(dataset)
                norms = moments.unshifted().norms[1:]
                if whole is None:
                    whole, total = norms, moments.centred_norms()[-m:]
                unit = np.where(norms > 0, norms, 1.0)
                solved = system.solve([np.divide(each, unit, out=each) for each in sums], tolerance)
                each_factor = zip(design_of(dataset).absorption.factors, solved.effects, strict=True)
                factors = [_added(factor, np.multiply(step, unit, out=step)) for factor, step in each_factor]
                dataset = changed(dataset, factors=factors, noise=np.zeros(len(unit)))

                left, negligible = solved.left * norms, rounding.clip(FLOAT64_ROUNDING) * whole
                explained = left <= negligible
                if (explained | (4 * solved.left * max(tolerance / system.rounding, 1) >= 1)).all():
                    break
            else:
                raise SolveError("The absorbed effects did not converge: the weights differ too much.")

            # A light link can hide an error from the residual, but the lighter it is, the less it matters.
            hidden = np.minimum(weight / lightest if system.places else 1.0, solved.left / solved.residual)
            error = np.where(explained, 0.0, solved.residual * norms * np.sqrt(hidden.clip(len(cells))))
            yield changed(
                dataset,
                error=error,
                rounding=np.where(
                    explained, 0.0, (rounding * whole + error) / np.where(explained, 1.0, left)
                ),
                noise=np.where(explained, 2 * negligible / np.sqrt(lightest), 0.0),
                total=total,
            )
