"""Two-stage least squares, and the tests of its instruments."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import FormulaError, counted, listing
from lsqkit.estimators import base, ordinary
from lsqkit.model import Covariance, Oblique, Regression, Sandwich, Saved
from lsqkit.model.covariance import SandwichMethod
from lsqkit.numerics.extended import Extended, Floats, side_by_side
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.solution import Residuals
from lsqkit.numerics.working_columns import Layout, WorkingColumns, working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.solvers.problem import Estimate, Problem, data_error
from lsqkit.solvers.two_stage import Stages
from lsqkit.spec import Spec

# Staiger and Stock's rule of thumb for the first stage's F.
_WEAK = 10


@dataclass(frozen=True, kw_only=True)
class Instrumented(Oblique):
    """`tests` is (tests, 3, m): the statistic and the two degrees of freedom of each of `test_names`.

    `stages` is held only until the covariance and the tests are known.
    """

    kind = "instrumented"

    instrumented: int
    tests: Floats = field(default_factory=lambda: np.empty(0))
    stages: Stages | None = None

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
        return {f"First-stage F of {term}": test[0] for (_, term), test in named if term}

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
    layout, wider = columns.layout, design.columns(encoder.levels, instruments=True).layout
    exogenous = columns.terms[-design.formula.instrumented].columns.start
    if exogenous == len(columns.names):
        raise FormulaError("The instrumented terms have no columns: each is a factor with one level.")
    order = np.r_[:exogenous, len(columns.names) : len(wider.positions), exogenous : len(columns.names)]
    whole = Layout(wider.positions[order], layout.width, wider.rounding[order])
    problem = Problem(*working_moments(sums.moments, whole), sums.row_counts.n)
    estimate = ordinary.unpenalised(problem, sums.row_counts, dataset)
    error = data_error(problem.moments, problem.working_columns)
    stages = Stages(estimate, error, exogenous, len(columns.names) - exogenous)
    if lacking := listing(np.array(columns.names)[stages.unidentified()]):
        distinct = counted(
            int(estimate.factorization.cholesky.kept[exogenous : -stages.instrumented].sum()),
            "instrument",
        )
        raise FormulaError(
            f"Too few instruments to identify {lacking}: {distinct} for "
            f"{counted(stages.instrumented, 'instrumented term')}. An instrument counts only if "
            "the other terms do not explain it, and helps only if it is related to an instrumented term."
        )
    solution, factorization = stages.solution(WorkingColumns(layout, problem.working_columns.shift))
    return Instrumented(
        encoder=encoder,
        spec=spec,
        row_counts=sums.row_counts,
        solution=solution,
        rank=factorization.cholesky.rank,
        moments=sums.moments,
        factorization=factorization,
        instrumented=stages.instrumented,
        stages=stages,
    )


def _weakness(model: Instrumented, stages: Stages) -> Iterator[str]:
    caution = "so the estimates may be biased and their limits too narrow"
    first = zip(model.columns.names[-model.instrumented :], model.tests[:, 0, 0], strict=False)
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
