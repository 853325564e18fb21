"""`fit_each`: formulas on the same rows share their work, and each is still fitted by `fitting.py`.

The columns of all the formulas make one joint design, which is never solved. The absorbed effects on a
column, and the sum of its products with another, do not depend on what else a formula holds. So they are
found once, and each formula is handed its own part. Any further pass, as for refinement, reads only that
formula's columns. Formulas with the same terms share the pass for their covariance, as outputs would.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Unpack, overload

import numpy as np

from lsqkit.absorbed import Removed, refined
from lsqkit.covariance import choose_meat
from lsqkit.covariance.sandwich import Meat, MeatMethod
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels
from lsqkit.design.structure import Structure
from lsqkit.design.syntax import Node
from lsqkit.errors import LsqkitError
from lsqkit.estimators import choose_estimator
from lsqkit.estimators.ordinary import Ordinary
from lsqkit.fitting import completed, estimated, fit_model
from lsqkit.inputs.datasets import formula_list
from lsqkit.inputs.sharing import Asked, grouped, narrowed, notes_without, on_own_rows
from lsqkit.inputs.tables import opened
from lsqkit.model import Model
from lsqkit.numerics.extended import Extended, Indices, side_by_side
from lsqkit.numerics.solution import Residuals
from lsqkit.options import Fitting, with_options
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.learning import learned
from lsqkit.passes.sums import SummedPasses, Summing, Sums
from lsqkit.result import Fit

# The sums cost the square of the columns, so a joint design has at most so many beyond its widest formula's.
_SPARE_COLUMNS = 64
# Each output holds its own scores for every cluster.
_OUTPUTS_AT_ONCE = 16


@overload
def fit_each(formulas: Mapping[Any, str], data: Any, **options: Unpack[Fitting]) -> dict[Any, Fit]: ...
@overload
def fit_each(formulas: str | Sequence[str], data: Any, **options: Unpack[Fitting]) -> list[Fit]: ...
@with_options
def fit_each(formulas: Any, data: Any, **options: Unpack[Fitting]) -> list[Fit] | dict[Any, Fit]:
    """A fit for each formula, which is that of `fit`, on its own complete rows. A dict gives a dict.

    They share the reading, and those on the same rows share the absorbing and the sums.
    """
    if isinstance(formulas, Mapping):
        return dict(zip(formulas, fit_each(list(formulas.values()), data, **options), strict=True))
    models: dict[int, Model] = {}
    for group in on_own_rows(formula_list(formulas), opened(data, options), options):
        models |= zip(group, fit_together(list(group.values())), strict=True)
    return [Fit(models[k]) for k in sorted(models)]


def fit_together(asked: Sequence[Asked]) -> list[Model]:
    """The models of formulas that have the same complete rows."""

    def kind(k: int) -> Hashable:
        formula, staggered = asked[k].design.formula, asked[k].design.staggered
        return formula.absorbed, formula.offsets, staggered and staggered.name

    models: dict[int, Model] = {}
    for places in grouped(range(len(asked)), kind):
        models |= zip(places, _models([asked[k] for k in places]), strict=True)
    return [models[k] for k in range(len(asked))]


@contextmanager
def _naming(asked: Asked) -> Iterator[None]:
    try:
        yield
    except LsqkitError as error:
        error.args = (f"In {asked.design.text}: {error}",)
        raise


def _models(asked: Sequence[Asked]) -> list[Model]:
    joint = None
    # If the joint design cannot be made, the formula at fault will say why when it is fitted by itself.
    with suppress(LsqkitError):
        joint = _Joint.of(asked) if len(asked) > 1 else None
    if joint is None and len(asked) > 1:
        return _models(asked[: len(asked) // 2]) + _models(asked[len(asked) // 2 :])
    if joint is None:
        with _naming(asked[0]):
            return [fit_model(asked[0].dataset, asked[0].spec)]

    found = []
    for own in asked:
        with _naming(own):
            found.append(joint.estimated(own))
    models = {}
    for k, meat in joint.meats(asked, found):
        with _naming(asked[k]):
            models[k] = completed(*found[k], asked[k].spec, meat)
    return [models[k] for k in range(len(asked))]


def _joined(asked: Sequence[Asked], repeats_outputs: bool = False) -> Dataset:
    """Rows with every column of the formulas. Instruments are terms like any other here."""
    designs, first = [own.design for own in asked], asked[0]
    variables: dict[Hashable, int] = {}
    nodes: list[Node] = []
    terms: dict[tuple[int, ...], None] = {}
    for design in designs:
        for term in design.structure.encoded_terms:
            for variable in term.variables:
                if (variable.node, variable.name) not in variables:
                    variables[variable.node, variable.name] = len(nodes)
                    nodes.append(variable.node)
            terms[tuple(variables[each.node, each.name] for each in term.variables)] = None
    outputs = [node for design in designs for node in design.formula.outputs]
    formula = replace(
        first.design.formula,
        outputs=tuple(outputs if repeats_outputs else dict.fromkeys(outputs)),
        variables=tuple(nodes),
        terms=tuple(terms),
        intercept=any(design.intercept for design in designs),
        instrumented=0,
        instruments=(),
        instrument_variables=(),
    )
    kinds = {name: kind for design in designs for name, kind in design.kinds.items()}
    design = replace(first.design, kinds=kinds, joint=Structure(formula, kinds, follows_ref=True))
    foreign = frozenset.intersection(*(own.foreign for own in asked))
    return Dataset(replace(first.dataset.encoder, design=design), narrowed(first.whole, foreign))


def _columns(design: FormulaDesign, levels: Levels) -> list[Hashable]:
    """What each column of `Rows` holds, from the constant to the outputs."""
    structure = design.structure
    centred = {rung for ladder in structure.ladders.values() for rung in ladder[1:] if design.centres}
    terms = sorted(enumerate(structure.encoded_terms), key=lambda pair: pair[1].sparse)
    cells = (
        (tuple((each.node, each.name) for each in term.variables), cell, (k, cell) in centred)
        for k, term in terms
        for cell in range(term.width(levels))
    )
    return [None, *cells, *design.formula.outputs]


@dataclass(frozen=True)
class _Joint:
    """The joint design's rows, which have lost any absorbed effects that were `removed`."""

    rows: Dataset
    removed: Removed | None

    @staticmethod
    def of(asked: Sequence[Asked]) -> "_Joint | None":
        """None if the formulas have too few columns in common."""
        centres = [choose_estimator(own.dataset, own.spec).centres_powers for own in asked]
        rows = _joined(asked)
        sizes = [
            len(each.structure.encoded_terms) + len(each.outputs)
            for each in (rows.encoder.formula_design, *(own.design for own in asked))
        ]
        if sizes[0] > _SPARE_COLUMNS + max(sizes[1:]) or not all(own.spec.output_products for own in asked):
            return None
        rows = rows.sized_for_design()
        rows = rows.encoded_by(learned(rows.encoder, rows.passes, any(centres)))
        design = rows.encoder.formula_design
        if design.structure.factors and (first := rows.passes.first()):
            levels = design.levels_in(rows.encoder.sample(first).batch)
            if design.width(levels) > _SPARE_COLUMNS + max(own.design.width(levels) for own in asked):
                return None
        removed = refined(rows, asked[0].spec) if design.formula.absorbed else None
        joint = _Joint(removed.removal.rows if removed else rows, removed)
        return joint if removed or joint.sums else None

    @cached_property
    def sums(self) -> Sums:
        return Summing(self.rows.encoder, output_products=True).over(self.rows.passes)

    @cached_property
    def _levels(self) -> Levels:
        return self.rows.encoder.levels if self.removed else self.sums.levels

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        columns = _columns(self.rows.encoder.formula_design, self._levels)
        return {key: place for place, key in enumerate(columns)}

    def _part(self, dataset: Dataset, centres_powers: bool) -> tuple[Dataset, Levels, Indices | None]:
        """A dataset with what the joint design has learned, its levels, and the places of its columns.

        It has no places if the two designs disagree on whether a power is taken about a centre.
        """
        design, whole = dataset.encoder.formula_design, self.rows.encoder.formula_design
        ladders = [base.label() for base in design.structure.ladders if centres_powers]
        has_centres = whole.centres.keys() >= {*ladders}
        centres = {base: whole.centres[base] for base in ladders if has_centres}
        states = {call.label(): whole.learned[call.label()] for call in design.structure.learners}
        design = replace(design, learned=states, centres=centres)
        levels = {variable.name: self._levels[variable.name] for variable in design.structure.factors}
        places = [self._places.get(key) for key in _columns(design, levels)]
        is_whole = has_centres and None not in places
        dataset = dataset.encoded_by(replace(dataset.encoder, design=design))
        return dataset, levels, np.array(places) if is_whole else None

    def estimated(self, asked: Asked) -> tuple[Model, Dataset]:
        estimator = choose_estimator(asked.dataset, asked.spec)
        dataset, levels, places = self._part(asked.dataset, estimator.centres_powers)
        if places is None:
            return estimated(dataset, asked.spec)

        def with_sums(rows: Dataset) -> Dataset:
            sums = partial(self._sums_of, asked, levels, places)
            return replace(rows, passes=SummedPasses(**vars(rows.passes), encoder=rows.encoder, sums=sums))

        if not self.removed:
            return estimated(with_sums(dataset), asked.spec, is_learned=True)
        removed = self.removed.part(dataset, levels, places[1:] - 1)
        # A column that the factors explain has become 0, or has had further rounds.
        if not removed.removal.was_doubted:
            removed.removal.rows = with_sums(removed.removal.rows)
        return estimated(dataset, asked.spec, removed, is_learned=True)

    def _sums_of(self, asked: Asked, levels: Levels, places: Indices) -> Sums:
        counts, whole, design = self.sums.row_counts, self.rows.encoder.formula_design, asked.design
        columns, outputs = np.split(places, [-len(design.outputs)])
        moments = self.sums.moments.select(columns, outputs - self.sums.moments.width)
        # Which cohorts are always treated was not known when the missing values were counted.
        late = {
            name: count
            for name, count in counts.missing.items()
            if design.staggered and name == design.staggered.node.label()
        }
        foreign = asked.foreign | {*whole.output_keys} - {*design.output_keys} - design.kinds.keys()
        assert counts.extent is not None
        counts = replace(
            counts,
            missing=counts.missing if asked.missing is None else {**asked.missing, **late},
            extent=counts.extent[:, list(map(whole.measured.index, design.measured))],
            notes=notes_without(counts.notes, asked.unread),
            means={name: mean for name, mean in counts.means.items() if name not in foreign},
            gaps={name: count for name, count in counts.gaps.items() if name not in foreign},
        )
        return Sums(counts, levels, {0: moments})

    def meats(
        self, asked: Sequence[Asked], found: Sequence[tuple[Model, Dataset]]
    ) -> Iterator[tuple[int, Meat | None]]:
        """Each model's place, with its meat if another model has the same orthonormal coordinates.

        A meat holds every cluster's scores, so each is made only when it is wanted.
        """

        def coordinates(k: int) -> Hashable:
            model, rows = found[k]
            is_shared = isinstance(rows.passes, SummedPasses) and rows.passes.encoder is rows.encoder
            if not (type(model) is Ordinary and is_shared and len(model.outputs) < _OUTPUTS_AT_ONCE):
                return k
            columns = _columns(rows.encoder.formula_design, model.encoder.levels)[: -len(model.outputs)]
            whiten = model.factorization.whitening.projection
            return tuple(columns), whiten.matrix.hi.tobytes(), model.solution.working_columns.shift.tobytes()

        meat_of = choose_meat(asked[0].dataset, asked[0].spec)
        for alike in grouped(range(len(found)), coordinates):
            for start in range(0, len(alike), _OUTPUTS_AT_ONCE):
                places = alike[start : start + _OUTPUTS_AT_ONCE]
                if len(places) == 1 or not meat_of:
                    yield from dict.fromkeys(places).items()
                    continue
                rows = _joined([asked[k] for k in places], repeats_outputs=True)
                rows, levels, columns = self._part(rows, centres_powers=True)
                assert columns is not None
                if self.removed:
                    rows = self.removed.part(rows, levels, columns[1:] - 1).removal.rows
                rows = rows.encoded_by(replace(rows.encoder, levels=levels))
                with _naming(asked[places[0]]):
                    yield from zip(places, _meats(meat_of, [found[k][0] for k in places], rows), strict=True)


def _meats(meat_of: MeatMethod, models: Sequence[Model], rows: Dataset) -> Iterator[Meat]:
    """The models differ only in their outputs, which the rows have side by side."""
    first, solutions = models[0], [model.solution for model in models]
    assert isinstance(first, Ordinary)
    residuals = Residuals(np.concatenate([own.residuals.norm for own in solutions]), None)
    solution = replace(
        first.solution, working=side_by_side([own.working for own in solutions]), residuals=residuals
    )
    meat = meat_of(replace(first, solution=solution).regression, rows)
    roots, end = meat.roots and cache(meat.roots), 0
    for model in models:
        own = slice(end, end := end + len(model.outputs))
        yield replace(meat, products=meat.products[own], roots=roots and partial(_some_roots, roots, own))


def _some_roots(roots: Callable[[], list[Extended]], outputs: slice) -> list[Extended]:
    return roots()[outputs]
