"""The fit with instruments, by `solvers/two_stage.py`, and the tests of those instruments."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import Columns
from lsqkit.errors import FormulaError, OptionError, SolveError, counted, listing
from lsqkit.estimators import base, ordinary
from lsqkit.model import Covariance, Oblique, Regression, Sandwich, Saved
from lsqkit.model.covariance import SandwichMethod
from lsqkit.model.saved import saved_as
from lsqkit.numerics.extended import Extended, Floats, Indices, column_norms, side_by_side
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Layout, WorkingColumns, working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.solvers.problem import Estimate, Problem, data_error
from lsqkit.solvers.two_stage import Stages
from lsqkit.spec import Spec

# Staiger and Stock's (1997) rule of thumb for the first stage's F.
_WEAK = 10
# From this condition number on, the second stage may lose a term in the rounding of its sums.
_STIFF = 1e12


@dataclass(frozen=True, kw_only=True)
class Instrumented(Oblique):
    """`tests` is (tests, 3, m): the statistic and the two degrees of freedom of each of `test_names`.

    `first_stage` is (3, columns, instrumented terms): the estimates, errors and degrees of freedom.
    Files from before version 3 have none. `stages` is held only until the covariance and the tests are known.
    """

    kind = "instrumented"

    instrumented: int = field(metadata=saved_as(dtype=int))
    tests: Floats = field(default_factory=lambda: np.empty(0))
    test_names: tuple[tuple[str, str | None], ...] = ()
    first_stage: Floats | None = None
    stages: Stages | None = None

    @property
    def title(self) -> str:
        return "Two-stage least squares"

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
            for (name, term), test in named
            if name == "first_stage" and not np.isnan(test[0, 0])
        }

    def with_covariance(self, sandwich: SandwichMethod | None = None) -> "Instrumented":
        covariance = sandwich(self.regression) if sandwich else self.own_covariance
        if self.stages is None:
            return replace(self, covariance=covariance)
        tests, terms = Tests(self, self.stages, sandwich), self.columns.names[-self.instrumented :]
        first, strengths, effective, reduced = tests.reduced_forms()
        found: dict[tuple[str, str | None], Floats | None] = {
            **{("first_stage", term): own for term, own in zip(terms, strengths, strict=True)},
            ("wu_hausman", None): tests.wu_hausman(),
            ("sargan", None): tests.sargan(),
            ("cragg_donald", None): tests.cragg_donald(),
            ("effective_f", terms[0]): effective if len(terms) == 1 else None,
            ("anderson_rubin", None): reduced,
        }
        made = {name: np.broadcast_to(own, reduced.shape) for name, own in found.items() if own is not None}
        model = replace(self, tests=np.array([*made.values()]), test_names=tuple(made), first_stage=first)
        return replace(model, covariance=covariance, notes=(*self.notes, *_weakness(model)), stages=None)

    def saved_fields(self) -> dict[str, Any]:
        names = "tests", "test_names", "first_stage"
        return super().saved_fields() | {name: getattr(self, name) for name in names}

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        own, fields, first_stage = super().restored_fields(saved), saved.fields, None
        if "test_names" in fields:
            names = tuple(map(tuple, fields["test_names"]))
            first_stage = saved.optional("first_stage", 3, -1, own["instrumented"])
        else:
            # Older files have only these tests, in this order.
            first = [("first_stage", term) for term in fields["terms"][-own["instrumented"] :]]
            names = (*first, ("wu_hausman", None), ("sargan", None))[: len(fields["tests"])]
        tests = saved.array("tests", len(names), 3, saved.m)
        return own | {"tests": tests, "test_names": names, "first_stage": first_stage}


def fit(dataset: Dataset, spec: Spec) -> Instrumented:
    if spec["se"] == "cr3":
        raise OptionError(
            "se='cr3' cannot be used with instruments, whose first stage it would not fit again."
        )
    dataset, sums = base.summed(dataset, spec)
    encoder, design, columns = dataset.encoder, dataset.encoder.formula_design, dataset.encoder.columns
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


def _weakness(model: Instrumented) -> Iterator[str]:
    caution = "so the estimates may be biased and their limits too narrow"
    strengths = list(zip(model.columns.names[-model.instrumented :], model.tests[:, 0, 0], strict=False))
    joint = model.tests[model.test_names.index(("cragg_donald", None)), 0, 0]
    if unknown := listing(term for term, f in strengths if np.isnan(f)):
        yield f"The first-stage F of {unknown} is null, so the instruments may be weak."
    if weak := listing(f"{term} ({f:.3g})" for term, f in strengths if f < _WEAK):
        yield f"The instruments are weak, {caution}: the first-stage F is under {_WEAK} for {weak}."
    elif model.instrumented > 1 and joint < _WEAK / 2:
        yield f"The instruments are too weak to tell the terms apart (Cragg-Donald F {joint:.3g}), {caution}."


@dataclass(frozen=True, kw_only=True)
class _Reduced(Influence):
    """Each residual is one of the `outputs`, or 0 where that is −1, less some of the design's columns."""

    outputs: Indices

    def residuals(self, rows: Rows) -> Floats:
        return (rows.observed[:, self.outputs] * (self.outputs >= 0) - self.predict(rows)).hi / self.unit


@dataclass(frozen=True)
class Tests:
    """Most are Wald's test in a small regression, under the fit's own kind of covariance."""

    model: Instrumented
    stages: Stages
    sandwich: SandwichMethod | None

    def on_instruments(self, outputs: Indices, weights: Floats) -> tuple[Estimate, Covariance]:
        """Regress sums on the exogenous terms and the instruments.

        Each sum has the instrumented terms times a column of `weights`, and one of the `outputs`, or none
        for −1.
        """
        stages, sources = self.stages, np.arange(self.stages.endogenous[0])
        user = stages.whole.factorization.working_columns.user_columns(stages.root)
        columns, terms = stages.root[:, sources], user[:, stages.endogenous] @ weights
        targets = stages.outputs[:, outputs] * (outputs >= 0) + terms
        fit = stages.regress(columns, targets, sources)
        fitted = columns @ fit.solution.working
        beyond = stages.whole.solution.residuals.norm[outputs] * (outputs >= 0)
        norm = np.hypot(beyond, column_norms((targets - fitted).hi))
        return fit, self._covariance(columns, fit, norm, fitted - terms, partial(_Reduced, outputs=outputs))

    def reduced_forms(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The `first_stage`, each term's F, the first term's effective F, and Anderson and Rubin's (1949) F.

        The effective F (Montiel Olea and Pflueger, 2013) is the instruments' squared effects over their
        variances.
        """
        stages, count, m = self.stages, self.stages.instrumented, len(self.model.outputs)
        fit, covariance = self.on_instruments(np.arange(-count, m).clip(-1), np.eye(count, count + m))
        tests, cholesky = self._f_test(fit, covariance, stages.exogenous), fit.factorization.cholesky
        own = slice(cholesky.rank - int(tests[1, 0]), None)
        errors = covariance.std_error(Extended(np.eye(cholesky.rank)[own]))
        with np.errstate(divide="ignore", invalid="ignore"):
            effective = (column_norms(cholesky.effects.hi[own]) / column_norms(errors))[0] ** 2

        whole, width = stages.whole.factorization.working_columns, stages.endogenous[0]
        layout = replace(
            whole.layout, positions=whole.layout.positions[:width], rounding=whole.layout.rounding[:width]
        )
        first = Factorization(replace(whole, layout=layout), cholesky, fit.factorization.norms)
        directions = first.sensitivity
        table = (
            first.resolve_aliasing(fit.solution.working)[1].hi,
            covariance.std_error(directions),
            covariance.df_along(directions),
        )
        return (
            np.where(cholesky.kept[:, None], np.array(table)[..., :count], np.nan),
            tests.T[:count, :, None],
            np.array([[effective], [tests[1, 0]], [np.nan]]),
            tests[:, count:],
        )

    def cragg_donald(self) -> Floats:
        """The classical first-stage F of the terms' worst-explained combination (Cragg and Donald, 1993)."""
        stages = self.stages
        terms = stages.root[:, stages.terms] @ stages.second.factorization.cholesky.whitener.T
        count = stages.explained - int(stages.kept[: stages.exogenous].sum())
        # The explained parts of these columns are orthonormal.
        unexplained = np.linalg.svd(terms.hi[stages.explained :], compute_uv=False).max(initial=0)
        df = self.model.df_resid[0] + self.model.rank - stages.explained
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.array([[df / count / unexplained**2], [count], [np.nan]])

    def wu_hausman(self) -> Floats:
        """Whether the first stage's residuals add anything to least squares (Wu, 1973; Hausman, 1978)."""
        stages = self.stages
        unexplained = stages.root[:, stages.endogenous].copy()
        unexplained[: stages.explained] = 0.0
        columns = side_by_side([stages.root[:, stages.terms], unexplained])
        fit = stages.regress(columns, stages.outputs, np.append(stages.terms, stages.endogenous))
        fitted = columns @ fit.solution.working
        return self._f_test(
            fit, self._covariance(columns, fit, stages.residuals(fitted).norm, fitted), len(stages.terms)
        )

    def sargan(self) -> Floats | None:
        """Whether spare instruments explain the residuals (Sargan, 1958), or Hansen's (1982) robust J."""
        model, stages = self.model, self.stages
        if not (spare := stages.explained - model.rank):
            return None
        columns = Extended(np.linalg.qr(stages.projected.hi, "complete")[0][:, model.rank :])
        fitted, norm = stages.root[:, stages.terms] @ model.solution.working, model.solution.residuals.norm
        fit = stages.regress(columns, (stages.outputs - fitted)[: stages.explained])
        # The statistic has no correction for leverage or for degrees of freedom.
        plain = model.spec.having(se="hc0") if model.spec["se"] in ("hc2", "hc3", "cr2") else model.spec
        covariance = replace(self, model=replace(model, spec=plain))._covariance(columns, fit, norm, fitted)
        scale = norm / (1 if isinstance(covariance, Sandwich) else np.sqrt(model.row_counts.n))
        return np.asarray(
            self._f_test(fit, replace(covariance, scale=scale, df=np.nan), 0) * [[spare], [1], [1]]
        )

    def _covariance(
        self,
        columns: Extended,
        fit: Estimate,
        norm: Floats,
        predicted: Extended,
        scores: Callable[..., Influence] = Influence,
    ) -> Covariance:
        cholesky, unit = fit.factorization.cholesky, np.where(norm > 0, norm, 1.0)
        df = max(self.model.row_counts.n - self.model.encoder.absorbed_rank - cholesky.rank, 0)
        if self.sandwich is None:
            return Covariance(norm / np.sqrt(df or np.nan), df, "")
        whiten = self.stages.whitening(columns @ cholesky.whitener.T)
        regression = Regression(
            spec=self.model.spec,
            n=self.model.row_counts.n,
            df_resid=df,
            norm=norm,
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
        f, df = np.full(values.shape[1], np.nan), np.full(values.shape[1], covariance.df)
        if len(values):
            f, df = covariance.f_test(np.eye(cholesky.rank)[tested], values)
        return np.array(np.broadcast_arrays(f, len(values), df))


ESTIMATOR = base.Estimator(
    accepts=frozenset({"weights", "counts", "se", "lags", "cluster", "location", "cutoff"}),
    fit=fit,
    models=(Instrumented,),
    label="instruments",
)
