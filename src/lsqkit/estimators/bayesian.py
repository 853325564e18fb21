"""The Bayesian fit with a normal prior on each coefficient, and a flat one on the intercept."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lsqkit.errors import OptionError, SolveError, listing
from lsqkit.estimators import base
from lsqkit.estimators.penalties import penalty_for
from lsqkit.estimators.ridge_path import RidgePath, solver_for
from lsqkit.model import Oblique, Sandwich
from lsqkit.model.penalised import cross_validated
from lsqkit.model.saved import saved_as
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended, Floats, column_norms, side_by_side
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.solution import Residuals, Solution
from lsqkit.numerics.working_columns import working_moments
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.solvers.choice import Method, Plan
from lsqkit.solvers.evidence import Maximum, maximised
from lsqkit.solvers.normal_equations import solve
from lsqkit.solvers.problem import Estimate, Problem, of_outputs
from lsqkit.solvers.spectrum import graded_svd
from lsqkit.spec import Spec

_EDGES = {
    1: "The evidence for {} is greatest with no effect of the terms, so prior_sd is nearly 0.",
    -1: "The evidence for {} is greatest with no noise, so the fit passes through every row.",
}


@dataclass(frozen=True, kw_only=True)
class Bayesian(Oblique):
    """Its covariance is the posterior's. For each output, `sd` is the noise and `df` the effective terms."""

    kind = "bayesian"
    has_whole_df = False

    prior_sd: Floats = field(metadata=saved_as("m"))
    sd: Floats = field(metadata=saved_as("m"))
    df: Floats = field(metadata=saved_as("m"))
    log_evidence: Floats = field(metadata=saved_as("m"))
    loo_rmse: Floats | None = field(default=None, metadata=saved_as("m"))

    @property
    def title(self) -> str:
        return "Bayesian regression"

    @property
    def df_model(self) -> Floats:
        return self.df

    @property
    def estimated_sd(self) -> Floats:
        return super().estimated_sd if self.noise_is_known else self.sd

    def refusal(self, request: str) -> str | None:
        if request in ("anova()", "vif()"):
            return "is judged by its log_evidence"
        return super().refusal(request)

    def description(self) -> Iterator[str]:
        yield from super().description()
        if self.spec.automatic:
            yield "prior chosen by the evidence"

    def statistics(self) -> dict[str, Floats]:
        held_out = cross_validated(self, self.loo_rmse, self.moments.total_norms(self.is_centred))
        return {"prior_sd": self.prior_sd, "log_evidence": self.log_evidence} | held_out

    def figures(self) -> dict[str, Floats]:
        return {"Prior SD": self.prior_sd, "Log evidence": self.log_evidence}


def fit(dataset: Dataset, spec: Spec) -> Bayesian:
    dataset, sums = base.summed(dataset, spec)
    encoder, counts = dataset.encoder, sums.row_counts
    scale = penalty_for(sums.moments, encoder.columns, spec).ridge.sqrt().hi
    flat = int(scale[0] == 0)
    problem = Problem(*working_moments(sums.moments, encoder.columns.layout, bool(flat)), counts.n)

    maxima = list(_maxima(problem, scale, spec["prior_sd"], encoder.row_options.sigma is not None))
    found = posteriors(dataset, problem, (Extended(scale * each.ridge_root) for each in maxima))
    sd = np.array([each.noise_sd for each in maxima])
    constant = counts.log_precision / 2 - flat * np.log(sums.moments.norms[0])

    outputs, edges = np.array(encoder.design.outputs), np.array([each.edge for each in maxima])
    notes = tuple(
        note.format(listing(outputs[edges == edge])) for edge, note in _EDGES.items() if edge in edges
    )
    return Bayesian(
        encoder=encoder,
        spec=spec,
        row_counts=counts,
        solution=found.with_doubt(sd * [each.doubt for each in maxima]),
        rank=found.factorization.cholesky.rank,
        notes=notes,
        moments=sums.moments,
        factorization=found.factorization,
        covariance=Sandwich(
            sd, np.inf, "posterior deviations and credible limits", roots=found.roots, noise=0.0
        ),
        prior_sd=sd / [each.ridge_root for each in maxima] if spec.automatic else spec["prior_sd"],
        sd=sd,
        df=flat + np.array([each.df for each in maxima]),
        log_evidence=constant + np.array([each.log_evidence for each in maxima]),
        loo_rmse=_loo_rmse(base.Summed(dataset, sums), spec, maxima) if spec.automatic else None,
    )


def _loo_rmse(data: base.Summed, spec: Spec, maxima: list[Maximum]) -> Floats:
    """Of the ridge that the posterior mean is. NaN where the arithmetic cannot find it."""
    with suppress(SolveError), np.errstate(all="ignore"):
        ridges = np.square([each.ridge_root for each in maxima])
        if np.isfinite(ridges).all() and ridges.all():
            spec = spec.having(ridge=Auto(ridges))
            return RidgePath.of(data, solver_for(data, spec, Plan(Method.EXACT_SUMS)), spec).rmse(ridges)
    return np.full(len(maxima), np.nan)


def _maxima(problem: Problem, scale: Floats, prior_sd: Floats | Auto, known_noise: bool) -> Iterator[Maximum]:
    moments, flat = problem.moments, int(scale[0] == 0)
    cholesky = factorize(moments)
    floors = Residuals.beyond(moments, cholesky.effects).norm * (problem.n > cholesky.rank)
    values, effects = np.empty(0), cholesky.effects.hi[flat:]
    if len(effects):
        left, values, _ = graded_svd(cholesky.root.hi[flat:, flat:] / scale[flat:])
        effects = left.T @ effects
    elif isinstance(prior_sd, Auto):
        raise OptionError('prior_sd="auto" needs a term that varies, besides the intercept.')
    if not known_noise and (problem.n <= flat or not (floors + column_norms(effects)).all()):
        raise SolveError("An output does not vary, so its noise cannot be estimated. Give sigma=.")
    for k, floor in enumerate(floors):
        given = None if isinstance(prior_sd, Auto) else prior_sd[k]
        noise_sd = 1.0 if known_noise else None
        found = maximised(
            values, effects[:, k], floor, df=problem.n - flat, noise_sd=noise_sd, prior_sd=given
        )
        if found is None:
            raise SolveError(
                "There are too few rows to tell the prior from the noise. Give prior_sd= or sigma=."
            )
        yield found


@dataclass(frozen=True)
class Posteriors:
    """The `estimates` of outputs that each have their own penalty, and their joint `solution`.

    Among the effects of `factorization`, output k has the covariance σ² roots[k]' roots[k].
    """

    estimates: list[Estimate]
    solution: Solution
    factorization: Factorization
    roots: list[Extended]

    def with_doubt(self, doubt: Floats) -> Solution:
        """Each output's coefficients may be off by a further `doubt` times their deviations over σ."""
        deviations = [each.factorization.unit_errors for each in self.estimates]
        return replace(self.solution, error=self.solution.error + np.column_stack(deviations) * doubt)


def posteriors(
    dataset: Dataset, problem: Problem, ridge_roots: Iterable[Extended], common: Factorization | None = None
) -> Posteriors:
    """In the coordinates of `common`, or else in the first output's."""
    moments, estimates = problem.moments, []
    for output, roots in zip(np.arange(moments.outputs)[:, None], ridge_roots, strict=True):
        own = replace(problem, moments=moments.of_outputs(output), ridge_roots=roots)
        estimates.append(solve(own, of_outputs(dataset.total, output)))

    solutions, common = [each.solution for each in estimates], common or estimates[0].factorization
    working, root = side_by_side([each.working for each in solutions]), common.cholesky.root
    residuals = Residuals.at(moments, moments.with_output_shift(working, -1))
    if residuals.have_cancelled(problem.size(moments.with_output_shift(working, -1))).any():
        predict = problem.working_columns.projection(working)
        residuals = dataset.total(partial(Residuals.of_rows, predict, moments.has_output_products))
    coef, error = np.hstack([each.coef for each in solutions]), np.hstack([each.error for each in solutions])
    return Posteriors(
        estimates,
        replace(solutions[0], working=working, coef=coef, error=error, residuals=residuals),
        replace(common, cholesky=replace(common.cholesky, effects=root @ working)),
        [each.factorization.cholesky.whitener @ root.T for each in estimates],
    )


ESTIMATOR = base.Estimator(
    accepts=base.WEIGHTS | {"standardize", "penalize_intercept"},
    fit=fit,
    absorbs=False,
    models=(Bayesian,),
)
