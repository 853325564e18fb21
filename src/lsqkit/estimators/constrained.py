"""Least squares within bounds and under linear constraints."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lsqkit.design.hypotheses import TermNames, read_constraint
from lsqkit.design.protocol import Columns
from lsqkit.errors import OptionError, counted, listing
from lsqkit.estimators import base, ordinary
from lsqkit.estimators.penalties import bounds_of
from lsqkit.model import Model, Unbiased
from lsqkit.model.saved import saved_as
from lsqkit.numerics.extended import Floats, Indices, Mask, column_norms
from lsqkit.numerics.factorization import Factorization, Whitening
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Solution
from lsqkit.numerics.working_columns import working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.sums import Sums
from lsqkit.solvers.constrained import Basis, Restricted, Restrictions
from lsqkit.solvers.problem import Problem, Revisit
from lsqkit.spec import Spec

# These ask what each term adds to the others.
_BY_TERM = ("anova()", "manova()", "vif()")


@dataclass(frozen=True, kw_only=True)
class Constrained(Unbiased):
    """Equalities determine the `replaced` terms from the others. `held` outputs have an active inequality.

    `free` counts each output's coefficients that neither kind of rule decides.
    """

    kind = "constrained"
    replaced: Mask = field(metadata=saved_as("p", dtype=bool))
    held: Mask = field(metadata=saved_as("m", dtype=bool))
    free: Floats = field(metadata=saved_as("m"))

    def __post_init__(self) -> None:
        # Whatever the covariance, it says nothing of an estimate that is pressed against a bound.
        if self.covariance.scale.size:
            scale = np.where(self.held, np.nan, self.covariance.scale)
            object.__setattr__(self, "covariance", replace(self.covariance, scale=scale))

    @property
    def title(self) -> str:
        return "Constrained least squares" if "constraints" in self.spec else "Bounded least squares"

    @property
    def df_model(self) -> Floats:
        return self.free

    def refusal(self, request: str) -> str | None:
        if self.held.any() and request in ("test()", "invert()", *_BY_TERM):
            return "has an active bound or inequality"
        return "has terms that equalities tie" if self.replaced.any() and request in _BY_TERM else None

    @property
    def aliased(self) -> Mask:
        return super().aliased & ~self.replaced & ~self.held.any()

    @cached_property
    def testable(self) -> Mask:
        estimated = self.factorization.sensitivity.hi.any(axis=1) | self.aliased
        return estimated[:, None] & ~self.held & ~self.covariance.blind(self.factorization.sensitivity)

    def shares(self) -> tuple[Floats, Floats]:
        total = self.moments.total_norms(self.columns.layout.intercept)
        unexplained = (self.solution.residuals.norm / total) ** 2
        return 1 - unexplained, unexplained

    @property
    def whitenings(self) -> Sequence[tuple[Whitening, Indices]]:
        return [(self.factorization.whitening, np.flatnonzero(~self.held))]

    def undetermined(self, rows: Rows) -> Mask:
        return super().undetermined(rows) & self.aliased.any()

    def update(self, arriving: Dataset) -> Model:
        return _from_sums(*base.summed_with(self, self.moments, arriving), self.spec, dataset=None)


@dataclass(frozen=True, kw_only=True)
class _Substituted(Dataset):
    """The rows in the coordinates that the equalities leave."""

    revisit: Revisit

    def total(self, task: Callable[[Rows], Any], doing: str = "") -> Any:
        return self.revisit(task)


def fit(dataset: Dataset, spec: Spec) -> Constrained:
    dataset, sums = base.summed(dataset, spec)
    return _from_sums(dataset.encoder, sums, spec, dataset=dataset)


def _from_sums(encoder: Encoder, sums: Sums, spec: Spec, *, dataset: Dataset | None) -> Constrained:
    restrictions = _restrictions(encoder.columns, spec)
    if restrictions.involve(0):
        # Only a free intercept can absorb the shifts.
        sums = replace(sums, folds={0: sums.moments.unshifted()})
    moments, columns = working_moments(sums.moments, encoder.columns.layout)
    problem = Restricted(moments, columns, dataset.total if dataset else None)
    basis = Basis.of_equalities(restrictions, moments.norms[: moments.width])
    if basis.fixed.any():
        solution, factorization = _under_equalities(problem, basis, encoder, sums, dataset)
        if dataset and (~factorization.cholesky.kept & ~basis.fixed).any():
            # Only the columns as they were stored can be checked row by row.
            free = ordinary.from_sums(encoder, sums, spec, dataset=dataset).factorization
            problem = replace(problem, columns=free.working_columns)
            keep = ~basis.fixed & free.cholesky.kept.all()
            solution, factorization = _under_equalities(problem, basis, encoder, sums, dataset, keep)
    else:
        plain = ordinary.from_sums(encoder, sums, spec, dataset=dataset)
        solution, factorization = plain.solution, plain.factorization

    active = np.zeros((len(restrictions.labels), moments.outputs), bool)
    if (outputs := _not_inside(restrictions, solution)).size:
        solution, active = problem.under_inequalities(basis, solution, outputs)
    held = np.isin(np.arange(moments.outputs), outputs)
    # Inequalities that choose among equal fits need not be active, but the covariance is not theirs either.
    held &= active.any(axis=0) | (~factorization.cholesky.kept & ~basis.fixed).any()
    return Constrained(
        encoder=encoder,
        spec=spec,
        row_counts=sums.row_counts,
        solution=solution,
        rank=factorization.cholesky.rank,
        notes=tuple(_notes(restrictions, active, held, encoder.design.outputs)),
        moments=sums.moments,
        factorization=factorization,
        replaced=basis.fixed,
        held=held,
        free=_free_terms(restrictions, active, factorization, basis.fixed),
    )


def _under_equalities(
    problem: Restricted,
    basis: Basis,
    encoder: Encoder,
    sums: Sums,
    dataset: Dataset | None,
    keep: Mask | None = None,
) -> tuple[Solution, Factorization]:
    new = problem.substituted(basis)
    rows = dataset and new.revisit and _Substituted(encoder, dataset.passes, revisit=new.revisit)
    substituted = Problem(new.moments, new.columns, sums.row_counts.n, keep=keep)
    return problem.restored(new, ordinary.unpenalised(substituted, sums.row_counts, rows))


def _free_terms(
    restrictions: Restrictions, active: Mask, factorization: Factorization, replaced: Mask
) -> Floats:
    """Each output's rank, less its independent active inequalities that aliased terms cannot make up for."""
    p, cholesky = len(replaced), factorization.cholesky
    bounded, rules = active[:p], restrictions.weights / factorization.user_norms
    rules /= column_norms(rules.T)[:, None]
    binding = active[p:] | np.isin(np.arange(p, len(active)), restrictions.equalities)[:, None]
    free: Floats = cholesky.rank + replaced.sum() - bounded.sum(axis=0, dtype=float)
    for k in np.flatnonzero(binding.any(axis=0)):
        free[k] -= _rank(rules[binding[:, k]][:, ~bounded[:, k]])
    if (relations := factorization.relation_shares[:, ~replaced[~cholesky.kept]]).size:
        relations = np.vstack([relations, rules @ relations])
        free += [_rank(relations[each]) for each in active.T]
    return free


def _rank(matrix: Floats) -> int:
    return int(np.linalg.matrix_rank(matrix, 1e-12)) if matrix.size else 0


def _restrictions(columns: Columns, spec: Spec) -> Restrictions:
    ends = list(bounds_of(columns, spec).T)
    labels = [_spelled(name, *pair) for name, pair in zip(columns.names, ends, strict=True)]
    weights, terms = [], TermNames(columns.names)
    for text in spec["constraints"] or ():
        for row, pair in read_constraint(text, terms):
            if not row.any():
                raise OptionError(f"The constraint {text!r} must involve a term in each comparison.")
            weights.append(row)
            ends.append(pair)
            labels.append(repr(text))
    return Restrictions(np.reshape(weights, (-1, len(columns.names))), np.transpose(ends), labels)


def _spelled(name: str, lower: float, upper: float) -> str:
    if upper == np.inf:
        return f"{name} ≥ {lower:g}"
    return f"{name} ≤ {upper:g}" if lower == -np.inf else f"{lower:g} ≤ {name} ≤ {upper:g}"


def _not_inside(restrictions: Restrictions, solution: Solution) -> Indices:
    """The outputs that are not clear of the ends of every inequality."""
    places, weights = restrictions.inequalities, restrictions.weights
    values = np.vstack([solution.coef, weights @ solution.coef])[places]
    errors = np.vstack([solution.error, len(solution.coef) * np.abs(weights) @ solution.error])[places]
    lower, upper = restrictions.ends[:, places, None]
    return np.flatnonzero(((values - errors <= lower) | (values + errors >= upper)).any(axis=0))


def _notes(restrictions: Restrictions, active: Mask, held: Mask, outputs: Sequence[str]) -> Iterator[str]:
    if not held.any():
        return
    labels = dict.fromkeys(restrictions.labels[place] for place in np.flatnonzero(active.any(axis=1)))
    cause = f"The fit is held by {listing(labels)}" if labels else "Inequalities decide some aliased terms"
    whose = ""
    if len(outputs) > 1:
        whose = f" for {counted(int(held.sum()), 'output')} ({listing(np.array(outputs)[held])})"
    yield f"{cause}. With an active bound or inequality, standard errors, t, p and limits are null{whose}."


_ACCEPTS = base.WEIGHTS | base.ERRORS | {"bounds", "updatable"}
ESTIMATOR = base.Estimator(accepts=_ACCEPTS, fit=fit, models=(Constrained,))
