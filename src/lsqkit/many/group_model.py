"""What `fit_by` keeps and saves: each group's model, or the sums from which that can be made."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lsqkit.batch.keys import spelt
from lsqkit.covariance import clustered, robust
from lsqkit.covariance.sandwich import assembled
from lsqkit.errors import SolveError, listing
from lsqkit.estimators import ordinary, ridge
from lsqkit.many.group_keys import GroupKeys
from lsqkit.many.problems import stack_of
from lsqkit.many.tallies import Tallies
from lsqkit.model import Model, Regression, Sandwich, notes
from lsqkit.model.saved import packed, unpacked
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.sums import Sums
from lsqkit.solvers.stack import Solved, Stack
from lsqkit.spec import Spec
from lsqkit.storage import fields

_NO_FIT = "This group has no fit: it has no usable rows, or they could not be solved."


@dataclass(frozen=True)
class Meats:
    """`roots` has a row for each output of each group, which holds the (terms, terms) root of its meat.

    `clusters` counts each group's. The groups in `blind` have the `expected` sandwiches of the guard.
    """

    roots: Extended
    clusters: Floats | None
    blind: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    expected: Floats = field(default_factory=lambda: np.zeros(0))

    def undefined(self, groups: int) -> Mask:
        """The groups in which a row's 1 − h was too small to divide by."""
        return np.asarray(np.isnan(self.roots.hi).reshape(groups, -1).any(axis=1))


@dataclass(frozen=True, kw_only=True)
class Groups:
    """`alone` has the models of the groups that were fitted by themselves. Here the others have no fit."""

    encoder: Encoder
    spec: Spec
    keys: GroupKeys
    alone: Mapping[int, Model] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def n(self) -> Floats:
        groups = range(len(self.keys))
        return np.array([self.alone[group].row_counts.n if group in self.alone else 0.0 for group in groups])

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.encoder.design.outputs

    @property
    def title(self) -> str:
        return next(iter(self.alone.values())).title

    def member(self, group: int) -> Model:
        """One group's model."""
        if group not in self.alone:
            raise SolveError(_NO_FIT)
        return self.alone[group]


def with_baseless(model: Model, baseless: Mask) -> Model:
    if not (columns := np.flatnonzero(baseless).tolist()):
        return model
    terms = listing(model.columns.names[term] for term in columns)
    note = f"No row is at a baseline level, so the terms measured from it ({terms}) are null."
    return replace(model, baseless=tuple(columns), notes=(*model.notes, note))


@dataclass(frozen=True, kw_only=True)
class StackedGroups(Groups):
    """Groups that were solved together, as a stack.

    Group i has the sums `records[places[i]]`, and its `RowCounts` are at place i of the `tallies`.
    The models in `alone` replace what `solved` says.
    `baseless` marks each group's terms that are null for lack of a baseline level.
    """

    records: Floats
    places: Indices
    tallies: Tallies
    solved: Solved
    baseless: Mask
    meats: Meats | None = None

    @property
    def n(self) -> Floats:
        return self.tallies.sums["n"]

    @cached_property
    def has_fit(self) -> Mask:
        found: Mask = ~np.isnan(self.solved.residual[:, 0])
        found[list(self.alone)] = True
        return found

    @cached_property
    def stack(self) -> Stack:
        return stack_of(self.encoder, self.spec, whole=True)

    @property
    def title(self) -> str:
        return "Ridge" if "ridge" in self.spec else "Least squares"

    @property
    def noise_is_known(self) -> bool:
        return self.encoder.row_options.sigma is not None

    @property
    def df_resid(self) -> Floats:
        """(groups, outputs)"""
        return np.maximum(self.n[:, None] - self.solved.df, 0.0)

    def member(self, group: int) -> Model:
        model = self.alone[group] if group in self.alone else self._from_sums(group)
        return with_baseless(model, self.baseless[group])

    def _from_sums(self, group: int) -> Model:
        if not self.records[self.places[group]].any():
            raise SolveError(_NO_FIT)
        encoder = replace(self.encoder, row_options=replace(self.encoder.row_options, by=()))
        estimator = ridge if "ridge" in self.spec else ordinary
        model: Model = estimator.from_sums(encoder, self._sums(group), self.spec)
        residuals = replace(model.solution.residuals, norm=self.solved.residual[group].copy())
        model = replace(model, solution=replace(model.solution, residuals=residuals))
        if isinstance(model, ordinary.Ordinary):
            model = model.with_covariance(partial(self._sandwich, self.meats, group) if self.meats else None)
        elif isinstance(model, ridge.Ridge):
            # The stack has vouched for these errors, where a fit would read the rows again.
            model = replace(model, unit_errors=self.solved.unit_error[group].T.copy())
        return replace(model, notes=(*notes.about(model), *model.notes))

    def _sums(self, group: int) -> Sums:
        stack, layout = self.stack, self.encoder.columns.layout
        moments = stack.moments(self.records[self.places[group]]).widened(stack.columns, layout.width)
        # A factor's columns are never shifted in a single fit.
        shift = moments.shift.copy()
        shift[self.encoder.formula_design.structure.dense_width : layout.width] = 0
        row_counts = self.tallies.row_counts(group, self.encoder.formula_design)
        return Sums(row_counts, self.encoder.levels, {0: moments.shifted_to(shift)})

    def _sandwich(self, meats: Meats, group: int, regression: Regression) -> Sandwich:
        p, m, row_options = self.stack.terms, self.stack.outputs, self.encoder.row_options
        kept = np.flatnonzero(regression.factorization.cholesky.kept)
        cells = kept[:, None] * p + kept
        roots = [meats.roots[group * m + output][cells] for output in range(m)]
        products = np.array([root.hi.T @ root.hi for root in roots])
        if meats.clusters is None:
            meat = robust.described(products, regression, row_options)
        else:
            meat = clustered.described(products, regression, row_options, [int(meats.clusters[group])])
        expected = meats.expected.reshape(-1, p * p)[meats.blind == group]
        return replace(
            assembled(meat, roots, regression), expected=expected[0][cells] if len(expected) else None
        )


def content_of(model: Groups) -> dict[str, Any]:
    """Every group's fit, for one saved file. The names written here are part of the format."""
    columns = zip(model.keys.kinds.items(), model.keys.parts, strict=True)
    return {
        "kind": "groups",
        **fields.encoder_fields(model.encoder),
        "options": model.spec.options,
        "vector": model.spec.vector,
        "by": [
            {"name": name, "kind": kind, "keys": keys.tolist() if keys.dtype.kind == "i" else spelt(keys)}
            for (name, kind), keys in columns
        ],
        "alone": [[group, fields.content_of(own)] for group, own in model.alone.items()],
        "notes": model.notes,
        **(_stack_fields(model) if isinstance(model, StackedGroups) else {"arrays": None}),
    }


def _stack_fields(model: StackedGroups) -> dict[str, Any]:
    arrays = {"records": model.records[model.places], "baseless": model.baseless.astype(float)}
    arrays |= {name: getattr(model.solved, name) for name in ("coef", "residual")}
    if meats := model.meats:
        arrays |= {"roots": np.array([meats.roots.hi, meats.roots.low]), "expected": meats.expected}
        arrays |= {} if meats.clusters is None else {"clusters": meats.clusters}
    return {
        "arrays": {name: packed(values) for name, values in arrays.items()},
        "tallies": [{name: packed(each) for name, each in part.items()} for part in astuple(model.tallies)],
        "blind": model.meats and model.meats.blind,
    }


def model_of(content: dict[str, Any]) -> Groups:
    keys = GroupKeys.of({column["name"]: (column["kind"], column["keys"]) for column in content["by"]})
    encoder = fields.encoder_of(content, has_effects=False)
    encoder = replace(encoder, row_options=replace(encoder.row_options, by=tuple(keys.kinds)))
    spec = Spec.of(content["options"], len(encoder.design.outputs), content["vector"])
    alone = {range(len(keys))[group]: fields.model_of(own) for group, own in content["alone"]}
    if content["arrays"] is None:
        return Groups(encoder=encoder, spec=spec, keys=keys, alone=alone, notes=tuple(content["notes"]))
    stack, count = stack_of(encoder, spec, whole=True), len(keys)

    def array(name: str, *shape: int) -> Floats:
        return unpacked(content["arrays"][name], shape)

    tallies = Tallies(
        *({name: unpacked(each, (count,)) for name, each in part.items()} for part in content["tallies"])
    )
    records, n, places = array("records", count, stack.record_size), tallies.sums["n"], np.arange(count)
    coef, residual = array("coef", count, stack.outputs, stack.terms), array("residual", count, stack.outputs)
    solved = replace(stack.solved(records, places), coef=coef, residual=residual)
    solved.settle(n)
    solved.blank(np.isnan(residual))
    meats = None
    if "roots" in content["arrays"]:
        roots = Extended(*array("roots", 2, count * stack.outputs, stack.terms**2))
        clusters = None if encoder.row_options.cluster is None else array("clusters", count)
        blind = places[content["blind"]]
        meats = Meats(roots, clusters, blind, array("expected", len(blind), stack.terms, stack.terms))
    return StackedGroups(
        encoder=encoder,
        spec=spec,
        keys=keys,
        records=records,
        places=places,
        tallies=tallies,
        solved=solved,
        baseless=array("baseless", count, stack.terms) > 0,
        meats=meats,
        alone=alone,
        notes=tuple(content["notes"]),
    )
