"""Take the absorbed factors' effects out of every column.

By the Frisch-Waugh-Lovell theorem, least squares on the columns that are left has the same coefficients and
residuals as least squares with the dummies. The effects are found by iterative refinement. Each round sums,
by level, what the effects so far leave of the rows in extended precision, and solves for a correction in
float64. So a column's offset and units cost rounds, not digits.

The error bound. A column x that has lost its effects errs in two ways. The iteration leaves an error d that
lies in the span of the dummies, and so is orthogonal to every true column. The subtraction leaves a rounding
error f in any direction. With C = (X'WX)⁻¹, and with dₑ = d_y + Σ |β| d and fₑ likewise for the residuals e,

    |δβ_j| ≤ Σ_k |C_jk| (‖d_k‖ ‖dₑ‖ + ‖f_k‖ ‖e‖) + √C_jj ‖fₑ‖
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lsqkit import _kernel
from lsqkit.absorbed.cells import Cells, find_factors
from lsqkit.absorbed.schur import SchurComplement
from lsqkit.batch import Batch
from lsqkit.batch.keys import Codes, in_use
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import FLOAT64_ROUNDING
from lsqkit.design.within import AbsorbedFactor, Absorption, WithinDesign, design_of, taken
from lsqkit.errors import DataError, SolveError, listing
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import (
    PRODUCT_ERROR,
    ROUNDING,
    Extended,
    Floats,
    Indices,
    Mask,
    column_norms,
    side_by_side,
)
from lsqkit.numerics.levels import level_sums
from lsqkit.numerics.moments import Moments, NotFinite, accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import ENOUGH_DIGITS
from lsqkit.numerics.working_columns import working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.rank_check import Survey, balancing
from lsqkit.passes.row_options import array_key
from lsqkit.passes.scans import WithArrays
from lsqkit.solvers.problem import RESIDUAL_NOISE, data_error

T = TypeVar("T")
# For each factor, some of its levels, and their sums along its constant and along each of its slopes.
LevelSums = list[tuple[Codes, Sequence[Floats]]]

# The first tolerance is enough unless columns are nearly alike. The second is all that float64 can do.
CLOSE, CLOSEST, _ROUGH = 1e-13, 1e-15, 1e-7
_MOST_ROUNDS = 40
# A round may leave a column this many times smaller, beyond what the tolerance allows, and be the last.
_SLACK = 4
# The residuals may err by this share of their norm, whose own error is the square of that.
_RESIDUAL_ERROR = 1e-7
# The bound holds while each term's error is under this share of its distance from the other terms.
_FIRST_ORDER = 0.01


def changed(dataset: Dataset, **changes: Any) -> Dataset:
    """With these fields of its absorption changed."""
    design = design_of(dataset.encoder.design)
    design = WithinDesign.of(design, replace(design.absorption, **changes))
    return dataset.encoded_by(replace(dataset.encoder, design=design))


class Removal:
    """The rounds so far. Each array has an entry for each column of `Rows` but the constant, and each output.

    rounding   the relative error that a term's stored values may carry. Outputs are taken as they are.
    whole      the norm before the first round
    left       a bound on the norm after the last round
    error      a bound on ‖d‖
    allowance  how far rounding in the data may have moved the column, in norm
    floor      a norm below which only the subtraction's own rounding is left

    A column that is down to its floor is explained by the factors, and becomes 0. If `drops_rounded`, so does
    a column that is within its allowance.
    """

    def __init__(self, dataset: Dataset, cells: Cells, drops_rounded: bool = True) -> None:
        self._stored = self.rows = dataset
        self.schur = SchurComplement(cells, [factor.basis for factor in self.absorption.factors])
        self.drops_rounded = drops_rounded
        self.rounding = _rounding(dataset.encoder)
        self._sound: Mask | None = None
        self._lightest = 1.0
        self.whole = self.left = self.error = self.allowance = self.floor = np.empty(0)

    @property
    def rows(self) -> Dataset:
        return replace(self._rows, sound_columns=self.sound_columns)

    @rows.setter
    def rows(self, dataset: Dataset) -> None:
        # To hold the bound method would be a cycle, which keeps the rows and their temporary file alive.
        self._rows = replace(dataset, sound_columns=None)

    @property
    def absorption(self) -> Absorption:
        return design_of(self.rows.encoder.design).absorption

    def change(self, **changes: Any) -> None:
        self.rows = changed(self.rows, **changes)

    @property
    def _negligible(self) -> Floats:
        return self.floor + self.allowance * self.drops_rounded

    @property
    def explained(self) -> Mask:
        return self.left <= self._negligible

    @property
    def was_doubted(self) -> bool:
        return self._sound is not None

    @property
    def _subtraction_error(self) -> Floats:
        """A bound on ‖f‖. One effect cancels exactly against a value near it, but a sum of effects rounds."""
        is_one_effect = sum(basis.inverse.shape[1] for basis in self.schur.bases) == 1
        return np.minimum(PRODUCT_ERROR * self.whole, 4 * ROUNDING * self.left if is_one_effect else np.inf)

    def remove(self, tolerance: float) -> None:
        """Take the effects out of the `rows`, to a tolerance relative to what is left of each column."""
        self.refine(tolerance)
        self.judge(tolerance)

    def part(self, dataset: Dataset, columns: Indices) -> "Removal":
        """The rounds so far, for a dataset that has some of these `columns` and no effects yet."""
        part = copy(self)
        part._stored = part.rows = dataset
        chosen = partial(taken, places=columns)
        factors = [replace(each, effects=list(map(chosen, each.effects))) for each in self.absorption.factors]
        outputs = columns[-len(dataset.encoder.design.outputs) :] - len(self.whole)
        part.change(factors=factors, total=self.absorption.total[outputs])
        part.whole, part.left, part.error, part.floor = (
            each[columns] for each in (self.whole, self.left, self.error, self.floor)
        )
        part.rounding = _rounding(dataset.encoder)
        part.allowance = part.rounding * part.whole
        return part

    def judge(self, tolerance: float) -> None:
        """After the rounds, find the columns that the factors explain, and how far the others may be off."""
        if (explained := self.explained & (self.whole > 0)).any():
            self.sound_columns()
            if (explained & ~self.explained).any():
                self.refine(tolerance)
        if self.schur.unseen_weight:
            # The iteration cannot see the lightest rows, but fitting them could gain no more than they hold.
            light = self.rows.total(partial(_light_squares, self.schur.unseen_weight, self.left), "Absorbing")
            self.error = np.hypot(self.error, np.sqrt(light) * self.left)
        explained = self.explained
        self.error[explained] = 0.0
        unknown = self.allowance + self.error + self._subtraction_error
        noise = explained * 2 * self._negligible / np.sqrt(self._lightest)
        self.change(rounding=unknown / np.where(explained, np.inf, self.left), noise=noise)

    def refine(self, tolerance: float) -> None:
        self.change(noise=np.empty(0))
        # Rounding is relative to a column before the round, so a round that takes most of it is not the last.
        least_left, before = min(self.schur.rounding / tolerance, 1.0) / _SLACK, np.array(np.inf)
        for _ in range(_MOST_ROUNDS):
            absorption = self.absorption
            parts = self.rows.passes.map(partial(_batch_sums, self.rows.encoder.for_sums), "Absorbing")
            moments, sums = _totals(absorption.factors, parts)
            norms, total = moments.unshifted().norms[1:], absorption.total
            if not self.whole.size:
                self.whole, total = norms, moments.centred_norms()[moments.width :]
                self.allowance, self.floor = self.rounding * norms, RESIDUAL_NOISE * norms
            unit = np.where(norms > 0, norms, 1.0)
            fitted = self.schur.fit([np.divide(each, unit, out=each) for each in sums], tolerance)
            steps = (np.multiply(step, unit, out=step) for step in fitted.effects)
            self.change(factors=list(map(_added, absorption.factors, steps)), total=total)

            has_stalled = (norms <= RESIDUAL_NOISE * self.whole) & (norms > before / 10)
            self.left, self.error = np.where(has_stalled, norms, fitted.left * norms), fitted.error * norms
            if (has_stalled | self.explained | (fitted.left >= least_left)).all():
                return
            before = norms
        raise SolveError("The absorbed effects did not converge: the weights differ too much.")

    def sound_columns(self) -> Mask:
        """The columns that a check of each row shows not to be aliased, where their norms leave a doubt.

        Large whole numbers have no rounding, and a few rows that dwarf the rest can hide the others.
        """
        if self._sound is None:
            columns, terms = np.arange(len(self.whole)) + 1, slice(-len(self.rows.encoder.design.outputs))
            survey = self._stored.total(partial(_surveyed, columns), "Checking the rank")
            closer = survey.closer_rounding(self.rounding, constant=self.left <= self.allowance)
            doubted = survey.may_hide(self.whole) | ((closer == 0) & (self.rounding > 0))
            self.rounding, self.allowance, self._lightest = closer, closer * self.whole, survey.lightest
            self.floor = np.minimum(self.floor, ROUNDING * survey.smallest * np.sqrt(survey.lightest))
            self._sound = np.zeros(len(columns), bool)
            if self.drops_rounded and doubted[terms].any():
                weigh = partial(balancing, columns[terms], survey.typical[terms])
                self._sound = self._judged(_reweighted(self._stored, weigh))
        return self._sound

    def _judged(self, balanced: Dataset) -> Mask:
        """Weights cannot change the rank, so it is taken from rows that are weighted to be of one size."""
        factors, cells, _ = find_factors(balanced)
        other = Removal(changed(balanced, factors=factors), cells)
        other.rounding, other._sound = self.rounding, self._sound
        other.remove(CLOSEST)
        rows = other.rows
        design = design_of(rows.encoder.design)
        layout = design.columns(rows.encoder.levels, bool(design.formula.instruments)).layout
        moments, columns = working_moments(rows.total(_moments, "Checking the rank"), layout)
        cholesky, places = factorize(moments, data_error(moments, columns)), layout.positions - 1
        # An aliased column takes on the rounding of every column in its relation, and the others have none.
        self.allowance[places[~cholesky.kept]] = column_norms((cholesky.null.hi * self.allowance[places]).T)
        self.allowance[places[cholesky.kept]] = 0.0
        return np.isin(np.arange(len(self.whole)), places[cholesky.kept])

    def is_settled(self, model: Model) -> bool:
        """Whether closer effects could neither add digits that matter nor change what is aliased."""
        if not isinstance(model, Unbiased):
            return False
        factorization, solution = model.factorization, model.solution
        if factorization.norms[~factorization.cholesky.kept].any():
            self.sound_columns()
            return False
        if (_in_fit(self.error, model)[1] > _RESIDUAL_ERROR * solution.residuals.norm).any():
            return False
        errors = np.abs(factorization.sensitivity.hi).max(axis=1, initial=0.0)[:, None] * model.estimated_sd
        bounded = replace(solution, error=self._bound(model))
        return bounded.digits(errors) >= min(ENOUGH_DIGITS, solution.digits(errors))

    def with_error(self, model: Model) -> Model:
        """The model, whose `digits` now count the bound above. It is refused if there is no bound."""
        error = self._bound(model)
        lost = np.isinf(error).any(axis=1)
        if isinstance(model, Unbiased) and self._sound is not None:
            lost |= model.aliased & self._sound[model.columns.layout.positions - 1]
        if lost.any():
            names = listing(np.array(model.columns.names)[lost])
            raise SolveError(
                f"The weights or the rows' sizes differ too much to absorb the factors from {names}. "
                "Write the factors as terms, with C()."
            )
        return replace(model, solution=replace(model.solution, error=error))

    def _bound(self, model: Model) -> Floats:
        """(p, m). It is infinite for a term whose own error could change C."""
        solution, error = model.solution, model.solution.error.copy()
        d, d_e = _in_fit(self.error, model)
        f, f_e = _in_fit(self._subtraction_error * ~self.explained, model)
        for root, outputs in _inverse_roots(model, self.rows):
            user = solution.working_columns.to_user(Extended(root)).hi
            for of_terms, of_residuals in (d, d_e), (f, solution.residuals.norm):
                gain = np.abs(user @ (root.T * of_terms)).sum(axis=1)
                error[:, outputs] += np.outer(gain, of_residuals[outputs])
            error[:, outputs] += np.outer(column_norms(user.T), f_e[outputs])
            error[column_norms(root.T) * (d + f) > _FIRST_ORDER] = np.inf
        if any(option in model.spec for option in ("bounds", "constraints", "lasso")):
            # A coefficient that is held at 0 or at a bound is exactly there.
            error[(solution.error == 0) & np.isfinite(error)] = 0.0
        return error


def _rounding(encoder: Encoder) -> Floats:
    design, levels = design_of(encoder.design), encoder.levels
    rounding = np.repeat([FLOAT64_ROUNDING, 0.0], [design.width(levels) - 1, len(design.outputs)])
    layout = FormulaDesign.columns(design, levels, bool(design.formula.instruments)).layout
    rounding[layout.positions - 1] = layout.rounding
    return rounding


def _inverse_roots(model: Model, rows: Dataset) -> Iterator[tuple[Floats, Indices]]:
    """Each R with C = R R' in the working columns, and the outputs that have that C."""
    layout, every = model.columns.layout, np.arange(len(model.outputs))
    whitenings = model.whitenings
    if not whitenings and isinstance(model, Unbiased):
        whitenings = [(model.factorization.whitening, every)]
    for whiten, outputs in whitenings:
        yield whiten.projection.matrix.hi[layout.positions], outputs
    if not whitenings and (used := np.flatnonzero(model.coef.any(axis=1))).size:
        # A lasso keeps no C. That of all the terms which any output uses is no smaller than each one's own.
        moments = rows.total(_moments, "Absorbing").unshifted().select(layout.positions[used])
        if (ridge := model.penalty("ridge")) is not None and ridge.all():
            roots = np.full(len(used), np.sqrt(ridge.min()))
            if model.spec["standardize"]:
                roots *= moments.norms[: len(used)] / np.sqrt(model.row_counts.n)
            moments = moments.with_ridge(Extended(roots))
        root = np.zeros((len(layout.positions), len(used)))
        whitener = factorize(moments, keep=np.full(len(used), len(every) == 1)).whitener.hi
        root[used, : len(whitener)] = whitener.T
        yield root, every


def _in_fit(errors: Floats, model: Model) -> tuple[Floats, Floats]:
    """From a bound on each column's error, those of the model's terms and of its residuals."""
    of_terms = errors[model.columns.layout.positions - 1]
    return of_terms, errors[-len(model.outputs) :] + of_terms @ np.abs(model.solution.working.hi)


def _added(factor: AbsorbedFactor, step: Floats) -> AbsorbedFactor:
    tables = factor.basis.along_offsets(step)
    if factor.effects:
        tables = [old + new for old, new in zip(factor.effects, tables, strict=True)]
    return replace(factor, effects=tables)


def _light_squares(lightest: float, units: Floats, rows: Rows) -> Floats:
    """Each column's weighted squares in the rows that are lighter than that, in its unit."""
    assert rows.weights is not None
    values = side_by_side([*rows.dense, rows.observed]).hi / np.where(units > 0, units, 1.0)
    return column_norms(rows.weighted(values)[rows.weights < lightest]) ** 2


def _surveyed(positions: Indices, rows: Rows) -> Survey:
    return Survey.of(positions, replace(rows, dense=(*rows.dense, rows.observed)))


def _reweighted(dataset: Dataset, weigh: Callable[[Rows], Floats]) -> Dataset:
    encoder, name = dataset.encoder, array_key("weights")
    parts = list(dataset.passes.map(partial(_new_weights, encoder, weigh), "Checking the rank"))
    scan = WithArrays(dataset.passes.scan, {name: np.concatenate(parts)}, list(map(len, parts)))
    row_options = replace(encoder.row_options, weights=name, sigma=None)
    return Dataset(replace(encoder, row_options=row_options), replace(dataset.passes, scan=scan))


def _new_weights(encoder: Encoder, weigh: Callable[[Rows], Floats], batch: Batch) -> Floats:
    weights, sample = np.zeros(batch.size), encoder.sample(batch)
    if sample.batch.size:
        weights[sample.places] = weigh(encoder.rows(sample))
    return weights


class Absorber:
    """Finds the effects of a dataset's absorbed factors on other columns, to a few digits."""

    def __init__(self, dataset: Dataset) -> None:
        self.factors, cells, _ = find_factors(dataset)
        self.schur = SchurComplement(cells, [factor.basis for factor in self.factors])

    def effects_on(self, columns: Callable[[Sample], Floats], dataset: Dataset) -> Absorption:
        """The columns' weighted squares should be about 1 in each row."""
        task = partial(_other_sums, dataset.encoder, self.factors, columns)
        rows, sums = _totals(self.factors, dataset.passes.map(task, "Absorbing"))
        fitted = self.schur.fit([each / np.sqrt(rows) for each in sums], _ROUGH)
        steps = (step * np.sqrt(rows) for step in fitted.effects)
        return Absorption(factors=list(map(_added, self.factors, steps)))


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


def _moments(rows: Rows) -> Moments:
    return accumulate(rows, output_products=False)[0]


def _batch_sums(encoder: Encoder, batch: Batch) -> tuple[Moments, LevelSums] | None:
    sample = encoder.sample(batch)
    if not sample.batch.size:
        return None
    rows, factors = encoder.rows(sample), design_of(encoder.design).absorption.factors
    found = _level_sums(encoder, factors, sample, rows)
    try:
        return _moments(rows), found
    except NotFinite:
        raise DataError(
            f"A product of columns or weights is too large for float64, from {batch.locate(0)} on."
        ) from None


def _other_sums(
    encoder: Encoder, factors: Sequence[AbsorbedFactor], columns: Callable[[Sample], Floats], batch: Batch
) -> tuple[int, LevelSums] | None:
    sample = encoder.sample(batch)
    size = sample.batch.size
    if not size:
        return None
    return size, _level_sums(encoder, factors, sample, Rows(size, (), None, Extended(columns(sample))))


def _level_sums(encoder: Encoder, factors: Sequence[AbsorbedFactor], sample: Sample, rows: Rows) -> LevelSums:
    found, weights = LevelSums(), sample.weights
    for factor in factors:
        at = factor.locate(design_of(encoder.design).evaluator(sample.batch))
        if at.codes.min() < 0:
            raise DataError(f"The data changed between passes: it now has a new level of {factor.term.name}.")
        codes, levels = in_use(at.codes, len(factor.index))
        slopes = [slope if weights is None else slope * weights for slope in factor.basis.at(*at)]
        found.append((levels, [_sums(rows, codes, len(levels), each) for each in (weights, *slopes)]))
    return found


def _sums(rows: Rows, codes: Codes, count: int, weights: Floats | None) -> Floats:
    """(count, columns), without the constant and with the outputs."""
    dense = level_sums([part.hi for part in (*rows.dense, rows.observed)], codes, count, weights)
    if rows.sparse is None:
        return dense
    sparse = rows.sparse.sums_by(codes, count, (np.ones(rows.size) if weights is None else weights)[:, None])
    return np.hstack([dense[:, : rows.leading - 1], sparse[:, :, 0], dense[:, rows.leading - 1 :]])
