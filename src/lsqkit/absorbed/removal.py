"""Find the effects of the absorbed factors on every column, and so the rows without them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lsqkit import _kernel
from lsqkit.absorbed.cells import Cells
from lsqkit.absorbed.system import Solved, System
from lsqkit.batch import Batch
from lsqkit.batch.keys import Codes, in_use
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import FLOAT64_ROUNDING
from lsqkit.design.within import AbsorbedFactor, WithinDesign
from lsqkit.errors import DataError, SolveError
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.levels import level_sums
from lsqkit.numerics.moments import Moments, NotFinite, accumulate
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder

_MOST_ROUNDS = 12
# A link with less than this share of the weight adds nothing to the moments.
_LIGHTEST_LINK = 1e-15
# Past this, the rows are taken to be counted copies, which are not summed one by one.
_MOST_ROWS = 1e9
# A round may leave a column this many times smaller, beyond what the tolerance allows, and be the last.
_SLACK = 4


def design_of(dataset: Dataset) -> WithinDesign:
    assert isinstance(dataset.encoder.design, WithinDesign)
    return dataset.encoder.design


def changed(dataset: Dataset, **changes: Any) -> Dataset:
    """With these fields of its absorption changed."""
    design = design_of(dataset)
    design = WithinDesign.of(design, replace(design.absorption, **changes))
    return replace(dataset, encoder=replace(dataset.encoder, design=design))


class Removal:
    """Each round sums what the last one left, which is exact. So a column's offset and units cost no digits.

    `whole` holds the columns' norms before the first round, and `rounding` their relative errors then.
    """

    def __init__(self, dataset: Dataset, cells: Cells) -> None:
        design = design_of(dataset)
        self.dataset = dataset
        self.system = System(cells, [factor.basis for factor in design.absorption.factors])
        weights = np.ones(1) if cells.weights is None else cells.weights
        self.lightest = weights.min()
        # An error across a light link shows in the squared residual this many times smaller. Rounding in
        # a level's sum grows with its rows.
        link = len(cells) * weights.mean() / self.lightest if self.system.places else 1.0
        rows = len(cells) if cells.copies is None else min(cells.copies.sum(), _MOST_ROWS)
        self.hidden = min(max(link, rows), 1 / _LIGHTEST_LINK)
        levels = dataset.encoder.levels
        self.rounding = np.full(design.width(levels) - 1 + len(design.outputs), FLOAT64_ROUNDING)
        for instruments in {False, bool(design.formula.instruments)}:
            layout = FormulaDesign.columns(design, levels, instruments).layout
            self.rounding[layout.positions - 1] = layout.rounding
        self.whole = np.empty(0)

    def _round(self, tolerance: float) -> tuple[Floats, Solved]:
        """The norms of the columns before it, and its solution relative to those."""
        design = design_of(self.dataset)
        moments, sums = _summed(self.dataset, len(self.rounding))
        norms, total = moments.unshifted().norms[1:], design.absorption.total
        if not self.whole.size:
            self.whole, total = norms, moments.centred_norms()[moments.width :]
        unit = np.where(norms > 0, norms, 1.0)
        solved = self.system.solve([np.divide(each, unit, out=each) for each in sums], tolerance)
        each_factor = zip(design.absorption.factors, solved.effects, strict=True)
        factors = [_added(factor, np.multiply(step, unit, out=step)) for factor, step in each_factor]
        self.dataset = changed(self.dataset, factors=factors, total=total)
        return norms, solved

    def rows(self, tolerance: float) -> Dataset:
        """With the effects removed to a tolerance, relative to what is left of each column."""
        least_left = min(self.system.rounding / tolerance, 1.0) / _SLACK
        for _ in range(_MOST_ROUNDS):
            norms, solved = self._round(tolerance)
            left, negligible = solved.left * norms, self.rounding.clip(FLOAT64_ROUNDING) * self.whole
            explained = left <= negligible
            if (explained | (solved.left >= least_left)).all():
                break
        else:
            raise SolveError("The absorbed effects did not converge: the weights differ too much.")

        error = solved.residual * norms * np.sqrt(self.hidden)
        rounding = (self.rounding * self.whole + error) / np.where(explained, np.inf, left)
        noise = explained * 2 * negligible / np.sqrt(self.lightest)
        return changed(self.dataset, error=np.where(explained, 0.0, error), rounding=rounding, noise=noise)


def _added(factor: AbsorbedFactor, step: Floats) -> AbsorbedFactor:
    tables = factor.basis.along_offsets(step)
    if factor.effects:
        tables = [old + new for old, new in zip(factor.effects, tables, strict=True)]
    return replace(factor, effects=tables)


def _summed(dataset: Dataset, width: int) -> tuple[Moments, list[Floats]]:
    """The moments of what is left of the rows, and its (levels, depth, width) sums for each factor."""
    totals = [np.zeros((*each.basis.inverse.shape, width)) for each in design_of(dataset).absorption.factors]
    moments = None
    for own, found in filter(None, dataset.passes.map(partial(_batch_sums, dataset.encoder), "Absorbing")):
        moments = own if moments is None else moments + own
        for total, (levels, sums) in zip(totals, found, strict=True):
            _kernel.add_by_code([(each, None) for each in sums], levels, None, total.reshape(len(total), -1))
    if moments is None:
        raise DataError("The data changed between passes: it now has no usable rows.")
    return moments, totals


def _batch_sums(
    encoder: Encoder, batch: Batch
) -> tuple[Moments, list[tuple[Codes, Sequence[Floats]]]] | None:
    """The moments, and for each factor some of its levels, with their sums along each of its columns."""
    design, sample = encoder.design, encoder.sample(batch)
    assert isinstance(design, WithinDesign)
    if not sample.batch.size:
        return None
    rows, found = encoder.rows(sample), list[tuple[Codes, Sequence[Floats]]]()
    blocks, weights = [part.hi for part in (*rows.dense, rows.observed)], rows.weights
    for factor in design.absorption.factors:
        at = factor.locate(design.evaluator(sample.batch))
        if at.codes.min() < 0:
            raise DataError(f"The data changed between passes: it now has a new level of {factor.term.name}.")
        codes, levels = in_use(at.codes, len(factor.index))
        slopes = [slope if weights is None else slope * weights for slope in factor.basis.at(*at)]
        found.append((levels, [level_sums(blocks, codes, len(levels), each) for each in (weights, *slopes)]))
    try:
        return accumulate(rows, output_products=False)[0], found
    except NotFinite:
        raise DataError(
            f"A product of columns or weights is too large for float64, from {batch.locate(0)} on."
        ) from None
