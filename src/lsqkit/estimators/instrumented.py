"""Two-stage least squares (Theil, 1953; Basmann, 1957), and the tests of its instruments.

    β = (X'PX)⁻¹ X'Py,    where P projects on the exogenous terms and the instruments.

One exact fit on [exogenous terms, instruments, instrumented terms] gives every column in a few orthonormal
coordinates. P keeps the first of those coordinates and drops the rest, so the second stage and each test is
a small regression.

The error bound. The coordinates miss being orthonormal by a `skew` η, which moves PX by η‖X‖. In the second
stage's effects that is at most η‖e‖/ρ twice over, for the residuals e and the least canonical correlation ρ
between X and PX. The errors of the whole fit and of the small regression add to it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import Columns
from lsqkit.errors import FormulaError, SolveError, counted, listing
from lsqkit.estimators import base, ordinary
from lsqkit.model import Covariance, Oblique, Regression, Sandwich, Saved
from lsqkit.model.covariance import SandwichMethod
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask, column_norms, side_by_side
from lsqkit.numerics.factorization import Factorization, Whitening
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.moments import accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Residuals, Solution
from lsqkit.numerics.working_columns import Layout, Projection, WorkingColumns, working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.solvers.normal_equations import solve
from lsqkit.solvers.problem import Estimate, Problem, data_error
from lsqkit.spec import Spec

# Staiger and Stock's rule of thumb for the first stage's F.
_WEAK = 10
# From this condition number on, the second stage may lose a term in the rounding of its sums.
_STIFF = 1e12


@dataclass(frozen=True, kw_only=True)
class Instrumented(Oblique):
    """`tests` is (tests, 3, m): the statistic and the two degrees of freedom of each of `test_names`.

    `stages` is held only until the covariance and the tests are known.
    """

    kind = "instrumented"

    instrumented: int
    tests: Floats = field(default_factory=lambda: np.empty(0))
    stages: "Stages | None" = None

    @property
    def title(self) -> str:
        return "Two-stage least squares"

    @property
    def test_names(self) -> list[tuple[str, str | None]]:
        first = [("first_stage", term) for term in self.columns.names[-self.instrumented :]]
        return [*first, ("wu_hausman", None), ("sargan", None)][: len(self.tests)]

    @property
    def influence(self) -> Influence:
        """The projected terms, with the structural residuals."""
        assert self.stages is not None
        return Influence.of(self.factorization, self.solution, self.stages.whitening(self.stages.projected))

    def likelihood_terms(self) -> tuple[Floats, Floats | float]:
        return np.full(len(self.outputs), np.nan), 0.0

    def figures(self) -> dict[str, Floats]:
        named = zip(self.test_names, self.tests, strict=True)
        return {
            f"First-stage F of {term}": test[0]
            for (_, term), test in named
            if term and not np.isnan(test[0, 0])
        }

    def with_covariance(self, sandwich: SandwichMethod | None = None) -> "Instrumented":
        covariance = sandwich(self.regression) if sandwich else self.own_covariance
        if self.stages is None:
            return replace(self, covariance=covariance)
        tests = _Tests(self, self.stages, sandwich)
        found = np.array([*tests.first_stage(), tests.wu_hausman(), *tests.sargan()])
        model = replace(self, covariance=covariance, tests=found)
        return replace(model, notes=(*self.notes, *_weakness(model, self.stages)), stages=None)

    def saved_fields(self) -> dict[str, Any]:
        return super().saved_fields() | {"instrumented": self.instrumented, "tests": self.tests}

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        own = {
            "instrumented": int(saved.fields["instrumented"]),
            "tests": saved.array("tests", -1, 3, saved.m),
        }
        return super().restored_fields(saved) | own


def fit(dataset: Dataset, spec: Spec) -> Instrumented:
    dataset, sums = base.summed(dataset, spec)
    encoder, design, columns = dataset.encoder, dataset.encoder.design, dataset.encoder.columns
    assert isinstance(design, FormulaDesign)
    layout, every = columns.layout, design.columns(encoder.levels, instruments=True)
    exogenous = columns.terms[-design.formula.instrumented].columns.start
    if exogenous == len(columns.names):
        raise FormulaError("The instrumented terms have no columns: each is a factor with one level.")
    order = np.r_[:exogenous, len(columns.names) : len(every.names), exogenous : len(columns.names)]
    whole = Layout(every.layout.positions[order], layout.width, every.layout.rounding[order])
    problem = Problem(*working_moments(sums.moments, whole), sums.row_counts.n)
    estimate = ordinary.unpenalised(problem, sums.row_counts, dataset)
    error = data_error(problem.moments, estimate.factorization.working_columns)
    cholesky = estimate.factorization.cholesky
    if restored := (cholesky.root.hi[:, cholesky.kept].diagonal() <= cholesky.tolerance[cholesky.kept]).any():
        # A check of each row has kept columns that their rounding in norm would alias.
        error = np.where(cholesky.kept, 0.0, cholesky.tolerance)
    stages = Stages(estimate, error, exogenous, len(columns.names) - exogenous)
    if (restored or estimate.factorization.condition > _STIFF) and stages.unidentified().any():
        raise SolveError(
            "The weights or the rows' sizes differ too much for the instruments to tell the terms apart."
        )
    _check_identified(stages, columns, design)
    solution, factorization = stages.solution(WorkingColumns(layout, problem.working_columns.shift))
    return Instrumented(
        encoder=encoder,
        spec=spec,
        row_counts=sums.row_counts,
        solution=solution,
        rank=factorization.cholesky.rank,
        notes=tuple(_about_instruments(stages, np.array(every.names)[order])),
        moments=sums.moments,
        factorization=factorization,
        instrumented=stages.instrumented,
        stages=stages,
    )


@dataclass(frozen=True)
class Stages:
    """The `whole` fit has `exogenous` columns, then the instruments, and then `instrumented` columns.

    `data_error` says how far rounding in the data may have moved each column.
    """

    whole: Estimate
    data_error: Floats
    exogenous: int
    instrumented: int

    @property
    def root(self) -> Extended:
        return self.whole.factorization.cholesky.root

    @property
    def outputs(self) -> Extended:
        return self.whole.factorization.cholesky.effects

    @property
    def kept(self) -> Mask:
        return self.whole.factorization.cholesky.kept

    @property
    def endogenous(self) -> Indices:
        return np.arange(len(self.data_error))[-self.instrumented :]

    @property
    def terms(self) -> Indices:
        return np.append(np.arange(self.exogenous), self.endogenous)

    @property
    def explained(self) -> int:
        """The number of coordinates that the exogenous terms and the instruments span."""
        return int(self.kept[: -self.instrumented].sum())

    def spanned_by(self, count: int) -> Mask:
        """Which instrumented columns lie in the span of the whole fit's first `count` columns."""
        beyond = self.root.hi[int(self.kept[:count].sum()) :, self.endogenous]
        tolerance = self.whole.factorization.cholesky.tolerance
        return (~self.kept[self.endogenous]) & (column_norms(beyond) <= tolerance[self.endogenous])

    def regress(self, columns: Extended, targets: Extended, sources: Indices | None = None) -> Estimate:
        """Each column may be off by the data error of its source among the whole fit's columns."""
        rows, count = Rows(len(columns), (columns,), None, targets), columns.shape[1]
        norms = column_norms(columns.hi)
        error = np.zeros(count) if sources is None else self.data_error[sources]
        rounding = np.divide(error, norms, out=np.full(count, 2.0), where=norms > error)
        moments = accumulate(rows, self.whole.solution.residuals.correlation is not None)[0]
        problem = Problem(
            *working_moments(moments, Layout(np.arange(1, count + 1), count + 1, rounding)), rows.size
        )
        return solve(problem, lambda task: task(rows))

    def on_rows(self, coordinates: Extended) -> Projection:
        """The map from design rows to the values of the columns that have these coordinates."""
        return self.whitening(coordinates).projection

    def whitening(self, coordinates: Extended) -> Whitening:
        factorization = self.whole.factorization
        return factorization.whitening_by(factorization.cholesky.whitener[: len(coordinates)].T @ coordinates)

    @cached_property
    def second(self) -> Estimate:
        first = slice(self.explained)
        return self.regress(self.root[first][:, self.terms], self.outputs[first], self.terms)

    @cached_property
    def projected(self) -> Extended:
        """Orthonormal coordinates of the terms as the first stage fits them."""
        return self.root[: self.explained][:, self.terms] @ self.second.factorization.cholesky.whitener.T

    def unidentified(self) -> Mask:
        """The terms that are distinct, but whose first-stage fits are not."""
        if not self.explained:
            return self.kept[self.terms]
        lost = ~self.second.factorization.cholesky.kept
        if not lost.any():
            return lost
        plain = self.regress(self.root[:, self.terms], self.outputs, self.terms)
        return lost & (plain.factorization.cholesky.kept | self.kept[self.terms])

    @cached_property
    def least_correlation(self) -> float:
        """The smallest canonical correlation between the terms and their first-stage fits."""
        terms = self.root[:, self.terms] @ self.second.factorization.cholesky.whitener.T
        return 1 / max(float(np.linalg.norm(terms.hi, 2)) if terms.hi.size else 1.0, 1.0)

    def residuals(self, fitted: Extended) -> Residuals:
        """Of the outputs, given the coordinates of their fits."""
        beyond = self.whole.solution.residuals
        return beyond + Residuals.of((self.outputs - fitted).hi, beyond.correlation is not None)

    def solution(self, working_columns: WorkingColumns) -> tuple[Solution, Factorization]:
        """In the terms' own columns."""
        whole, second = self.whole.factorization, self.second
        factorization = Factorization(working_columns, second.factorization.cholesky, whole.norms[self.terms])
        working, user = factorization.settle(second.solution.working)
        residuals = self.residuals(self.root[:, self.terms] @ working)
        doubt = whole.whitening.skew * (
            2 * residuals.norm / self.least_correlation + self.whole.size / whole.condition
        )
        beyond_rounding = np.maximum(second.solution.error - ROUNDING * np.abs(second.solution.coef) * 2, 0.0)
        error = working_columns.magnified(beyond_rounding) + 2 * ROUNDING * np.abs(user.hi)
        error += column_norms(factorization.sensitivity.hi.T)[:, None] * doubt
        kept = factorization.cholesky.kept[:, None]
        return replace(
            second.solution,
            working_columns=working_columns,
            working=working,
            coef=user.hi * kept,
            error=error * kept,
            residuals=residuals,
        ), factorization


def _check_identified(stages: Stages, columns: Columns, design: FormulaDesign) -> None:
    spanned = stages.spanned_by(stages.exogenous)
    for term in columns.terms[-design.formula.instrumented :]:
        if term.columns and spanned[np.array(term.columns) - stages.exogenous].all():
            others = "terms and the absorbed factors" if design.formula.absorbed else "terms"
            raise FormulaError(
                f"{term.name} cannot be instrumented, since the exogenous {others} already span it. "
                "Instrument every term that involves it, as in y ~ g | e:g ~ z:g."
            )
    if lacking := listing(np.array(columns.names)[stages.unidentified()]):
        distinct = counted(int(stages.kept[stages.exogenous : -stages.instrumented].sum()), "instrument")
        raise FormulaError(
            f"Too few instruments to identify {lacking}: {distinct} for "
            f"{counted(stages.instrumented, 'instrumented term')}. An instrument counts only if "
            "the other terms do not explain it, and helps only if it is related to an instrumented term."
        )


def _about_instruments(stages: Stages, names: np.ndarray) -> Iterator[str]:
    """`names` are those of the whole fit's columns."""
    first, last = stages.exogenous, stages.endogenous[0]
    if unused := listing(names[first:last][~stages.kept[first:last]]):
        yield f"Left out of the instruments, since the other columns explain them: {unused}."
    if exact := listing(names[last:][stages.spanned_by(last) & ~stages.spanned_by(first)]):
        yield f"The instruments explain {exact} exactly, so instrumenting changes nothing there."


def _weakness(model: Instrumented, stages: Stages) -> Iterator[str]:
    caution = "so the estimates may be biased and their limits too narrow"
    first = zip(model.columns.names[-model.instrumented :], model.tests[:, 0, 0], strict=False)
    if unknown := listing(
        compress(model.columns.names[-model.instrumented :], np.isnan(model.tests[:, 0, 0]))
    ):
        yield f"The first-stage F of {unknown} is null, so the instruments may be weak."
    if weak := listing(f"{term} ({f:.3g})" for term, f in first if f < _WEAK):
        yield f"The instruments are weak, {caution}: the first-stage F is under {_WEAK} for {weak}."
    elif model.instrumented > 1 and stages.least_correlation < 1:
        square, df = stages.least_correlation**2, model.df_resid[0] + model.rank - stages.explained
        if (f := square / (1 - square) * df / model.tests[0, 1, 0]) < _WEAK / 2:
            yield f"The instruments are too weak to tell the terms apart (Cragg-Donald F {f:.3g}), {caution}."


class _FirstStage(Influence):
    """Its residuals are a combination of the design's own columns."""

    def residuals(self, rows: Rows) -> Floats:
        return self.predict(rows).hi / self.unit


@dataclass(frozen=True)
class _Tests:
    """Each is Wald's test in a small regression, under the fit's own kind of covariance."""

    model: Instrumented
    stages: Stages
    sandwich: SandwichMethod | None

    def first_stage(self) -> Floats:
        stages, sources = self.stages, np.arange(self.stages.endogenous[0])
        columns, targets = stages.root[:, sources], stages.root[:, stages.endogenous]
        fit = stages.regress(columns, targets, sources)
        left = targets - columns @ fit.solution.working
        covariance = self._covariance(columns, fit, Residuals.of(left.hi, False), left, _FirstStage)
        return np.repeat(
            self._f_test(fit, covariance, stages.exogenous).T[:, :, None], len(self.model.outputs), 2
        )

    def wu_hausman(self) -> Floats:
        """Whether the first stage's residuals add anything to least squares."""
        stages = self.stages
        unexplained = stages.root[:, stages.endogenous].copy()
        unexplained[: stages.explained] = 0.0
        columns = side_by_side([stages.root[:, stages.terms], unexplained])
        fit = stages.regress(columns, stages.outputs, np.append(stages.terms, stages.endogenous))
        fitted = columns @ fit.solution.working
        return self._f_test(
            fit, self._covariance(columns, fit, stages.residuals(fitted), fitted), len(stages.terms)
        )

    def sargan(self) -> Iterator[Floats]:
        """Whether the spare instruments explain the residuals. Under robust errors this is Hansen's J."""
        model, stages = self.model, self.stages
        if spare := stages.explained - model.rank:
            columns = Extended(np.linalg.qr(stages.projected.hi, "complete")[0][:, model.rank :])
            fitted = stages.root[:, stages.terms] @ model.solution.working
            fit, residuals = (
                stages.regress(columns, (stages.outputs - fitted)[: stages.explained]),
                model.solution.residuals,
            )
            # The statistic has no correction for leverage or for degrees of freedom.
            plain = model.spec.having(se="hc0") if model.spec["se"] in ("hc2", "hc3") else model.spec
            covariance = replace(self, model=replace(model, spec=plain))._covariance(
                columns, fit, residuals, fitted
            )
            scale = residuals.norm / (1 if isinstance(covariance, Sandwich) else np.sqrt(model.row_counts.n))
            yield self._f_test(fit, replace(covariance, scale=scale, df=np.nan), 0) * [[spare], [1], [1]]

    def _covariance(
        self,
        columns: Extended,
        fit: Estimate,
        residuals: Residuals,
        predicted: Extended,
        scores: type[Influence] = Influence,
    ) -> Covariance:
        cholesky, unit = fit.factorization.cholesky, np.where(residuals.norm > 0, residuals.norm, 1.0)
        df = max(self.model.row_counts.n - self.model.encoder.absorbed_rank - cholesky.rank, 0)
        if self.sandwich is None:
            return Covariance(residuals.norm / np.sqrt(df or np.nan), df, "")
        whiten = self.stages.whitening(columns @ cholesky.whitener.T)
        regression = Regression(
            spec=self.model.spec,
            n=self.model.row_counts.n,
            df_resid=df,
            norm=residuals.norm,
            factorization=fit.factorization,
            influence=scores(whiten, self.stages.on_rows(predicted), unit),
        )
        return self.sandwich(regression)

    @staticmethod
    def _f_test(fit: Estimate, covariance: Covariance, given: int) -> Floats:
        """(3, outputs): F for the columns after the first `given`, and its degrees of freedom."""
        cholesky = fit.factorization.cholesky
        tested = slice(int(cholesky.kept[:given].sum()), None)
        values = cholesky.effects.hi[tested]
        f = covariance.f_statistic(np.eye(cholesky.rank)[tested], values) if len(values) else np.nan
        return np.array(np.broadcast_arrays(f, len(values), np.full(values.shape[1], covariance.df)))


ESTIMATOR = base.Estimator(
    accepts=frozenset({"weights", "counts", "se", "lags", "cluster"}),
    fit=fit,
    models=(Instrumented,),
    label="instruments",
)
