"""A design whose rows have lost the effects of the absorbed factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from lsqkit import _kernel
from lsqkit.batch import Batch, LabelIndex, Labels
from lsqkit.batch.keys import Codes, KeyIndex, Keys, combined_keys, in_cells
from lsqkit.design.expressions import Evaluator
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels
from lsqkit.design.protocol import Columns, Design, Encoded
from lsqkit.design.structure import powers_in
from lsqkit.design.terms import Absorbed
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.levels import LevelBasis
from lsqkit.numerics.rows import Repeated, Rows, Sparse

_unknown = partial(np.empty, 0)
# For each factor, the (levels, columns) effects of its constant and of each of its slopes.
EffectTables: TypeAlias = Sequence[Sequence[Extended]]
# A null vector of the factors sums to less than this share of its size in a row that they determine.
_NULL_SLACK = 1e-7


class Position(NamedTuple):
    """Where rows stand in one factor: the code of each one's level, and the variables of its slopes."""

    codes: Codes
    slopes: Sequence[Extended]


def labels_of(term: Absorbed, values: Evaluator) -> Labels:
    return Labels.combined([values.labels(key) for key in term.keys])


def powers_of(term: Absorbed) -> list[tuple[int, int]]:
    """For each slope, the place of the slope that it is a power of, and that power.

    A power counts as one only if every lower power is a slope too, so that centring changes no span.
    """
    found = [next(powers_in(node), (node, 1)) for node in term.slopes]
    return [
        (found.index((base, 1)), power) if all((base, k) in found for k in range(1, power)) else (place, 1)
        for place, (base, power) in enumerate(found)
    ]


@dataclass(frozen=True)
class AbsorbedFactor:
    """`effects` holds the levels' values at their anchors and then each slope, as (levels, columns)."""

    term: Absorbed
    index: LabelIndex
    basis: LevelBasis
    effects: Sequence[Extended] = ()

    def locate(self, values: Evaluator) -> Position:
        """A level that the fit has not seen has the code −1."""
        codes = self.index.find(labels_of(self.term, values))
        return Position(codes, [values.number(slope) for slope in self.term.slopes])


@dataclass(frozen=True)
class ConnectedSets:
    """A label for each level of two factors. Chains of rows connect the levels that have the same one."""

    factors: tuple[int, int]
    labels: tuple[Codes, Codes]


def sets_between(
    split: Sequence[ConnectedSets], levels: Sequence[int], a: int, b: int
) -> tuple[Codes, Codes]:
    """The connected set of each level of factor a, and of factor b. Pairs that are not `split` have one."""
    for pair in split:
        if set(pair.factors) == {a, b}:
            return pair.labels[pair.factors.index(a)], pair.labels[pair.factors.index(b)]
    return np.zeros(levels[a], np.int32), np.zeros(levels[b], np.int32)


@dataclass(frozen=True)
class Leverages:
    """What the factors give a row of weight 1: for each combination in `index`, and lastly NaN."""

    factors: Sequence[AbsorbedFactor]
    index: KeyIndex
    values: Floats

    def of(self, values: Evaluator) -> Floats:
        return self.values[self.index.find(combinations([each.locate(values) for each in self.factors]))]


def combinations(positions: Sequence[Position]) -> Keys:
    """A key for each row, which is the same for rows that have the same dummies."""
    slopes = (part for at in positions for slope in at.slopes for part in (slope.hi, slope.low))
    return combined_keys([*(at.codes for at in positions), *slopes])


@dataclass(frozen=True, kw_only=True)
class Absorption:
    """What the absorbed factors take out of the columns of `Rows`, its constant apart, and of the outputs.

    rank            that of the factors' dummies and slopes
    clustered_rank  the same, without the factors that are nested in clusters
    split           the pairs of factors that have several connected sets
    null            random effects that add up to 0 in every fitted row, unless the sets explain all such
    levels          those of the terms' own factors
    rounding        for each column, how far its data may be off, relative to the norm that is left
    noise           for each column that the factors explain, the size below which what is left becomes 0
    total           the outputs' norms about their means
    scales_cook     whether `rank` counts in Cook's distance. It does not in a model saved as version 2.
    """

    factors: Sequence[AbsorbedFactor]
    rank: int = 0
    clustered_rank: int = 0
    singletons: int = 0
    split: Sequence[ConnectedSets] = ()
    null: EffectTables = ()
    levels: Levels = field(default_factory=dict)
    rounding: Floats = field(default_factory=_unknown)
    noise: Floats = field(default_factory=_unknown)
    total: Floats = field(default_factory=_unknown)
    scales_cook: bool = True
    leverages: Leverages | None = None

    def locate(self, values: Evaluator) -> list[Position]:
        return [factor.locate(values) for factor in self.factors]

    def faults(self, positions: Sequence[Position]) -> Iterator[tuple[str, Mask]]:
        """Why the effects of some new rows are not known."""
        for factor, at in zip(self.factors, positions, strict=True):
            name = factor.term.name
            yield f"a level of {name} that the fit has not seen", at.codes < 0
            yield f"a slope for {name} that the fit cannot determine", factor.basis.undetermined(*at)
        for pair in self.split:
            names = " and ".join(self.factors[k].term.name for k in pair.factors)
            first, second = (pair.labels[side][positions[k].codes] for side, k in enumerate(pair.factors))
            yield f"levels of {names} that no chain of rows connects", first != second
        if self.null:
            zeros = Extended(np.zeros(len(positions[0].codes)))
            seen = [Position(at.codes.clip(0), at.slopes) for at in positions]
            missed = np.abs(less_effects([zeros], self.factors, self.null, seen).hi[:, 0])
            size = max(np.abs(tables[0].hi).max() for tables in self.null)
            yield "a combination of levels that the fit cannot determine", missed > _NULL_SLACK * size

    def subtracted(self, columns: Sequence[Extended], positions: Sequence[Position]) -> Extended:
        left = less_effects(columns, self.factors, [factor.effects for factor in self.factors], positions)
        for column in np.flatnonzero(self.noise):
            left[np.abs(left.hi[:, column]) <= self.noise[column], column] = 0.0
        return left


def less_effects(
    columns: Sequence[Extended],
    factors: Sequence[AbsorbedFactor],
    effects: EffectTables,
    positions: Sequence[Position],
) -> Extended:
    """The columns side by side, less their effects, to about 30 digits."""
    parts = [
        (at.codes, table.hi, table.lo, *_parts(slope))
        for factor, tables, at in zip(factors, effects, positions, strict=True)
        for table, slope in zip(tables, [None, *factor.basis.offsets(*at)], strict=True)
    ]
    left = np.empty((2, len(positions[0].codes), effects[0][0].shape[1]))
    _kernel.subtract_effects([(column.hi, column.lo) for column in columns], parts, left)
    return Extended(*left)


def taken(table: Extended, places: Indices | Codes) -> Extended:
    """Some columns, laid out by row as the kernel needs."""
    return Extended(
        table.hi.take(places, axis=1), None if table.lo is None else table.lo.take(places, axis=1)
    )


def _parts(values: Extended | None) -> tuple[Floats | None, Floats | None]:
    return (None, None) if values is None else (values.hi, values.lo)


@dataclass(frozen=True, kw_only=True)
class WithinDesign(FormulaDesign):
    """Its rows have the formula's columns in the same places, all dense.

    If it `keeps_sparse`, the factors' columns stay sparse where they can, which may differ between batches.
    """

    absorption: Absorption
    keeps_sparse: bool = False

    @staticmethod
    def of(design: FormulaDesign, absorption: Absorption) -> "WithinDesign":
        own = {each.name: getattr(design, each.name) for each in fields(FormulaDesign)}
        return WithinDesign(**own, absorption=absorption)

    def singletons(self, batch: Batch) -> Mask:
        """The rows that were dropped for being alone in a level. The batch must have no missing values."""
        positions = self.absorption.locate(self.evaluator(batch))
        return np.asarray(np.logical_or.reduce([at.codes < 0 for at in positions]))

    def levels_in(self, batch: Batch) -> Levels:
        return self.absorption.levels

    def columns(self, levels: Levels, instruments: bool = False) -> Columns:
        columns = super().columns(levels, instruments)
        rounding = self.absorption.rounding[columns.layout.positions - 1]
        return replace(columns, layout=replace(columns.layout, rounding=rounding))

    def without_effects(self, encoded: Encoded, values: Evaluator) -> Encoded:
        absorption = self.absorption
        rows = encoded.rows
        if not absorption.factors[0].effects:
            return encoded if self.keeps_sparse else replace(encoded, rows=_dense(rows))

        faults, m = dict(encoded.faults), len(self.outputs)
        observed = rows.outputs if rows.outputs is not None else Extended(np.zeros((rows.size, m)))
        sparse: Sparse | None
        if both := self._by_cell(rows, values):
            left, sparse = both
        else:
            positions = absorption.locate(values)
            if not values.strict or any(at.codes.min(initial=0) < 0 for at in positions):
                faults |= {reason: found for reason, found in absorption.faults(positions) if found.any()}
                positions = [Position(at.codes.clip(0), at.slopes) for at in positions]
            left, sparse = absorption.subtracted([*_dense(rows).dense, observed], positions), None
        known = absorption.leverages
        leverage = known.of(values) if known else np.broadcast_to(np.nan, rows.size)
        within = Rows(rows.size, (left[:, :-m],), sparse, left[:, -m:], absorbed=leverage)
        # Only predictions need the effects themselves.
        return Encoded(within, encoded.offset, faults, None if values.strict else observed - within.observed)

    def _by_cell(self, rows: Rows, values: Evaluator) -> tuple[Extended, Repeated] | None:
        """The dense columns and the outputs, and then the dummies, less their effects.

        The dummies are then alike in rows that share every level, absorbed or not.
        """
        sparse, factors, noise = rows.sparse, self.absorption.factors, self.absorption.noise
        if not (self.keeps_sparse and isinstance(sparse, Repeated)):
            return None
        if sparse.numbers or noise.any() or any(factor.term.slopes for factor in factors):
            return None
        labels, dummies = (
            [labels_of(factor.term, values).compact() for factor in factors],
            sparse.cells.densely(),
        )
        counts, width = [len(dummies), *(len(own.values) for own in labels)], sparse.width
        cells, (own, *parts) = in_cells([sparse.codes, *(own.codes for own in labels)], counts, width)
        if cells is None:
            return None
        each = zip(factors, labels, parts, strict=True)
        positions = [Position(factor.index.find(replace(own, codes=part)), ()) for factor, own, part in each]
        if any(at.codes.min() < 0 for at in positions):
            return None
        before, after = (Extended(np.zeros((len(own), k))) for k in (rows.leading - 1, len(self.outputs)))
        table = self.absorption.subtracted([before, dummies[own], after], positions)
        effects = -taken(table, np.r_[: rows.leading - 1, -len(self.outputs) : 0])
        left = np.empty((2, rows.size, effects.shape[1]))
        blocks = [(each.hi, each.lo) for each in (*rows.dense, rows.observed)]
        _kernel.subtract_effects(blocks, [(cells, effects.hi, effects.lo, None, None)], left)
        columns = np.arange(width, dtype=np.int32)
        by_cell = Sparse.of_table(
            np.tile(columns, (len(own), 1)), taken(table, columns + rows.leading - 1), width
        )
        return Extended(*left), Repeated(by_cell, cells, np.zeros_like(columns))


def _dense(rows: Rows) -> Rows:
    return (
        rows
        if rows.sparse is None
        else replace(rows, dense=(*rows.dense, rows.sparse.densely()), sparse=None)
    )


def design_of(design: Design) -> WithinDesign:
    """For code that is only reached with absorbed factors."""
    assert isinstance(design, WithinDesign)
    return design
