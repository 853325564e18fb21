"""Find the effects of the absorbed factors on every column, and so the rows without them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lsqkit import _kernel
from lsqkit.absorbed.cells import Cells
from lsqkit.absorbed.factors import find_factors
from lsqkit.absorbed.system import Solved, System
from lsqkit.batch import Batch
from lsqkit.batch.keys import Codes, in_use
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import FLOAT64_ROUNDING
from lsqkit.design.within import AbsorbedFactor, Absorption, WithinDesign
from lsqkit.errors import DataError, SolveError
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.levels import level_sums
from lsqkit.numerics.moments import Moments, NotFinite, accumulate
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder, Sample

T = TypeVar("T")
# For each factor, some of its levels, and their sums along its constant and along each of its slopes.
LevelSums = list[tuple[Codes, Sequence[Floats]]]

_MOST_ROUNDS = 12
_FEW_DIGITS = 1e-7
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
        parts = self.dataset.passes.map(partial(_batch_sums, self.dataset.encoder), "Absorbing")
        moments, sums = _totals(design.absorption.factors, parts)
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


class Absorber:
    """Finds the effects of a dataset's absorbed factors on other columns, to a few digits."""

    def __init__(self, dataset: Dataset) -> None:
        factors, cells, _ = find_factors(dataset)
        self.absorption = Absorption(factors=factors, split=(), rank=0, singletons=0)
        self.system = System(cells, [factor.basis for factor in factors])

    def effects_on(self, columns: Callable[[Sample], Floats], dataset: Dataset) -> Absorption:
        """The columns' weighted squares should be about 1 in each row."""
        factors = self.absorption.factors
        task = partial(_other_sums, dataset.encoder, factors, columns)
        rows, sums = _totals(factors, dataset.passes.map(task, "Absorbing"))
        solved = self.system.solve([each / np.sqrt(rows) for each in sums], _FEW_DIGITS)
        steps = (step * np.sqrt(rows) for step in solved.effects)
        return replace(self.absorption, factors=list(map(_added, factors, steps)))


def _other_sums(
    encoder: Encoder, factors: Sequence[AbsorbedFactor], columns: Callable[[Sample], Floats], batch: Batch
) -> tuple[int, LevelSums] | None:
    sample = encoder.sample(batch)
    size = sample.batch.size
    return (size, _level_sums(encoder, factors, sample, [columns(sample)])) if size else None


def _totals(
    factors: Sequence[AbsorbedFactor], parts: Iterable[tuple[T, LevelSums] | None]
) -> tuple[T, list[Floats]]:
    """The sum of each part's first item, and the (levels, depth, columns) sums of each factor."""
    first: Any = None
    totals: list[Floats] = []
    for own, found in filter(None, parts):
        first = own if first is None else first + own
        width = found[0][1][0].shape[1]
        totals = totals or [np.zeros((*factor.basis.inverse.shape, width)) for factor in factors]
        for total, (levels, sums) in zip(totals, found, strict=True):
            _kernel.add_by_code([(each, None) for each in sums], levels, None, total.reshape(len(total), -1))
    if first is None:
        raise DataError("The data changed between passes: it now has no usable rows.")
    return first, totals


def _batch_sums(encoder: Encoder, batch: Batch) -> tuple[Moments, LevelSums] | None:
    design, sample = encoder.design, encoder.sample(batch)
    assert isinstance(design, WithinDesign)
    if not sample.batch.size:
        return None
    rows = encoder.rows(sample)
    blocks = [part.hi for part in (*rows.dense, rows.observed)]
    found = _level_sums(encoder, design.absorption.factors, sample, blocks)
    try:
        return accumulate(rows, output_products=False)[0], found
    except NotFinite:
        raise DataError(
            f"A product of columns or weights is too large for float64, from {batch.locate(0)} on."
        ) from None


def _level_sums(
    encoder: Encoder, factors: Sequence[AbsorbedFactor], sample: Sample, blocks: Sequence[Floats]
) -> LevelSums:
    assert isinstance(encoder.design, WithinDesign)
    found, weights = LevelSums(), sample.weights
    for factor in factors:
        at = factor.locate(encoder.design.evaluator(sample.batch))
        if at.codes.min() < 0:
            raise DataError(f"The data changed between passes: it now has a new level of {factor.term.name}.")
        codes, levels = in_use(at.codes, len(factor.index))
        slopes = [slope if weights is None else slope * weights for slope in factor.basis.at(*at)]
        found.append((levels, [level_sums(blocks, codes, len(levels), each) for each in (weights, *slopes)]))
    return found
