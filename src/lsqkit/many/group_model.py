"""What `fit_by` keeps: each group's sums and solution, from which its whole model can be made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lsqkit.covariance import classical
from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import SolveError
from lsqkit.estimators import ordinary, ridge
from lsqkit.many.group_keys import GroupKeys
from lsqkit.many.problems import stack_of
from lsqkit.model import Model, Sandwich, notes
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.moments import Moments
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import Sums
from lsqkit.solvers.stack import Solved, Stack
from lsqkit.spec import Spec


@dataclass(frozen=True)
class Sandwiches:
    """The fields of each group's `Sandwich`.

    `roots` has a row for each output of each group, which holds a (terms, terms) matrix. `scale` is
    (groups, outputs), and the others are (groups, 1).
    """

    roots: Extended
    scale: Floats
    df: Floats
    noise: Floats
    most_restrictions: Floats


@dataclass(frozen=True, kw_only=True)
class GroupModel:
    """Group i has `n[i]` rows, and its sums are `records[places[i]]`.

    `alone` has the models of the groups that were fitted by themselves, which replace what `solved` says.
    `extent` is that of all the rows.
    """

    encoder: Encoder
    spec: Spec
    keys: GroupKeys
    records: Floats
    places: Indices
    n: Floats
    log_precision: Floats
    extent: Floats | None
    solved: Solved
    sandwiches: Sandwiches | None = None
    alone: Mapping[int, Model] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @cached_property
    def stack(self) -> Stack:
        return stack_of(self.encoder, self.spec, whole=True)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.encoder.design.outputs

    @property
    def noise_is_known(self) -> bool:
        return self.encoder.row_options.sigma is not None

    @property
    def df_resid(self) -> Floats:
        """(groups, outputs)"""
        return np.maximum(self.n[:, None] - self.solved.df, 0.0)

    def member(self, group: int) -> Model:
        """One group's model."""
        if group in self.alone:
            return self.alone[group]
        if not self.records[self.places[group]].any():
            raise SolveError("This group has no fit: it has no usable rows, or they could not be solved.")
        encoder = replace(self.encoder, row_options=replace(self.encoder.row_options, by=()))
        estimator = ridge if "ridge" in self.spec else ordinary
        model: Model = estimator.from_sums(encoder, self._sums(group), self.spec)
        residuals = replace(model.solution.residuals, norm=self.solved.residual[group].copy())
        model = replace(model, solution=replace(model.solution, residuals=residuals))
        if isinstance(model, ordinary.Ordinary):
            covariance = self._sandwich(group, model) if self.sandwiches else classical.estimate(model)
            model = replace(model, covariance=covariance)
        return replace(model, notes=(*notes.about(model), *model.notes))

    def _sums(self, group: int) -> Sums:
        stack, layout, n = self.stack, self.encoder.columns.layout, int(self.n[group])
        moments = stack.moments(self.records[self.places[group]]).widened(stack.columns, layout.width)
        means = {} if self.encoder.row_options.given().keys() & {"weights", "sigma"} else self._means(moments)
        row_counts = RowCounts(n, n, 0, 0, {}, float(self.log_precision[group]), 1, 1, self.extent, (), means)
        # A factor's columns are never shifted in a single fit.
        assert isinstance(self.encoder.design, FormulaDesign)
        sparse = sum(term.width(self.encoder.levels) for term in self.encoder.design.terms if term.sparse)
        shift = moments.shift.copy()
        shift[layout.width - sparse : layout.width] = 0
        return Sums(row_counts, self.encoder.levels, {0: moments.shifted_to(shift)})

    def _means(self, moments: Moments) -> dict[str, float]:
        """Of the columns that are terms as they stand."""
        columns = self.encoder.columns
        means = (moments.means() + moments.shift).hi[columns.layout.positions].tolist()
        by_term = dict(zip(columns.names, means, strict=True))
        return {name: by_term[name] for name in self.encoder.design.measured if name in by_term}

    def _sandwich(self, group: int, model: ordinary.Ordinary) -> Sandwich:
        assert self.sandwiches is not None
        found, m = self.sandwiches, self.stack.outputs
        kept = np.flatnonzero(model.factorization.cholesky.kept)
        cells = kept[:, None] * self.stack.terms + kept
        most = float(found.most_restrictions[group, 0])
        label = f"robust {self.spec['se'].upper()} errors"
        if self.encoder.row_options.cluster is not None:
            label = f"clustered errors{self.encoder.row_options.origin('cluster')} ({most + 1:,.0f} clusters)"
        return Sandwich(
            scale=found.scale[group],
            df=float(found.df[group, 0]),
            label=label,
            roots=[found.roots[group * m + output][cells] for output in range(m)],
            noise=float(found.noise[group, 0]),
            most_restrictions=most,
        )
