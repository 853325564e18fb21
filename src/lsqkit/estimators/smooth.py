"""P-splines (Eilers and Marx, 1996): minimise Σ w r² + Σ λ ‖Dβ‖², with each λ given or chosen by REML.

As in mgcv, σ² is RSS / (n − edf), and the covariance is the posterior's, σ² (X'WX + Σ λ D'D)⁻¹.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lsqkit.design.calls import factor_source
from lsqkit.design.coding import Variable
from lsqkit.design.smooths import Smooth
from lsqkit.design.syntax import Node
from lsqkit.errors import SolveError
from lsqkit.estimators import base
from lsqkit.estimators.ordinary import unpenalised
from lsqkit.model import Oblique, Sandwich
from lsqkit.model.notes import about_perfect
from lsqkit.model.saved import saved_as
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask
from lsqkit.numerics.factorization import Whitening
from lsqkit.numerics.threads import one_blas_thread
from lsqkit.numerics.working_columns import working_moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.solvers.problem import Problem
from lsqkit.spec import Spec

# A curve that uses this share of its basis might have bent more with a larger one.
_STRAINED = 0.9
# At this penalty for each unit of the rows' weight, a curve is straight to every digit.
_RIGID = 1e27


@dataclass(frozen=True)
class Spline:
    """One curve of a smooth, with its `columns` of the design. It is for one `level` of `by`, if any."""

    name: str
    call: Node
    smooth: Smooth
    columns: Indices
    by: Variable | None = None
    level: int = 0


def splines_of(encoder: Encoder) -> list[Spline]:
    design, found = encoder.formula_design, []
    for place, (variable, smooth) in design.structure.smooths.items():
        term, columns = design.terms[place], np.array(encoder.columns.terms[place].columns)
        if smooth.by is None:
            found.append(Spline(variable.name, variable.node, smooth, columns))
            continue
        side, sizes = int(term.variables[1].is_factor), [each.size(encoder.levels) for each in term.variables]
        by, codes = term.variables[side], np.unravel_index(term.shown(encoder.levels)[1], sizes, "F")[side]
        for k, level in enumerate(encoder.levels[by.name].names):
            found.append(
                Spline(f"{variable.name}[{level}]", variable.node, smooth, columns[codes == k], by, k)
            )
    return found


@dataclass(frozen=True, kw_only=True)
class _Posterior(Sandwich):
    """Each output has its own degrees of freedom."""

    df_resid: Floats

    def df_along(self, directions: Extended) -> Floats:
        return np.tile(self.df_resid, (len(directions), 1))


@dataclass(frozen=True, kw_only=True)
class Smoothed(Oblique):
    """`edf` and `penalties` are (splines, m)."""

    kind = "smooth"
    has_whole_df = False

    edf: Floats = field(metadata=saved_as(-1, "m"))
    penalties: Floats = field(metadata=saved_as(-1, "m"))

    @property
    def title(self) -> str:
        return "Penalised splines"

    @cached_property
    def splines(self) -> list[Spline]:
        return splines_of(self.encoder)

    @cached_property
    def listed(self) -> Mask:
        return ~np.isin(np.arange(len(self.aliased)), np.concatenate([each.columns for each in self.splines]))

    @property
    def df_model(self) -> Floats:
        return np.asarray((self.listed & ~self.aliased).sum() + self.edf.sum(axis=0))

    @property
    def df_limits(self) -> Floats:
        return np.full(len(self.outputs), np.inf) if self.noise_is_known else self.df_resid

    @property
    def own_covariance(self) -> Sandwich:
        assert isinstance(self.covariance, Sandwich)
        df, roots = self.df_limits, self.covariance.roots
        return _Posterior(self.noise_sd, df.min(), self.covariance.label, roots=roots, noise=0.0, df_resid=df)

    @cached_property
    def testable(self) -> Mask:
        return np.repeat(self.listed[:, None], len(self.outputs), axis=1)

    @cached_property
    def whitenings(self) -> Sequence[tuple[Whitening, Indices]]:
        factorization, found = self.factorization, []
        for output, root in enumerate(self.own_covariance.roots):
            matrix = (root @ factorization.cholesky.whitener).T
            condition = float(np.linalg.norm(matrix.hi.T * factorization.norms))
            found.append(
                (replace(factorization.whitening_by(matrix), condition=condition), np.array([output]))
            )
        return found

    def refusal(self, request: str) -> str | None:
        if request in ("anova()", "vif()", "test of a smooth"):
            return "shrinks its smooths"
        return None if request == "leverage" else super().refusal(request)

    def need_of_old_rows(self) -> str:
        return "a smooth's knots and penalty are chosen from them"

    def description(self) -> Iterator[str]:
        if any(each.smooth.penalty is None for each in self.splines):
            yield "penalties chosen by REML"
        yield from super().description()


def fit(dataset: Dataset, spec: Spec) -> Smoothed:
    # Every summary imports `Smoothed`, and should not wait for the ridge's solvers.
    from lsqkit.estimators.bayesian import posteriors
    from lsqkit.solvers.reml import Roughness, chosen_penalties

    dataset, sums = base.summed(dataset, spec)
    if not 1e-140 < sums.moments.norms[0] < 1e140:
        raise SolveError(
            "A smooth's penalty at these weights is outside float64's range. Rescale the weights."
        )
    encoder, counts, weight = dataset.encoder, sums.row_counts, sums.moments.norms[0] ** 2
    problem = Problem(*working_moments(sums.moments, encoder.columns.layout), counts.n)
    splines = splines_of(encoder)

    # Which terms are aliased is the same at any positive penalty, and is clearest at a moderate one.
    moderate = [0.0 if each.smooth.penalty == 0 else weight / each.smooth.k for each in splines]
    start = unpenalised(replace(problem, ridge_roots=_root(splines, moderate, problem)), counts, dataset)
    kept = start.factorization.cholesky.kept
    problem = replace(problem, working_columns=start.solution.working_columns, keep=kept)

    smooths = [Roughness(each.columns, each.smooth.differences, each.smooth.penalty) for each in splines]
    within = replace(problem, n=counts.n - encoder.absorbed_rank)
    known = encoder.row_options.sigma is not None
    with one_blas_thread():
        chosen = list(chosen_penalties(within, kept, smooths, weight=weight, known_noise=known))
    penalties, doubts = zip(*chosen, strict=True)
    applied = np.minimum(penalties, _RIGID * float(weight))
    found = posteriors(
        dataset, problem, (_root(splines, each, problem) for each in applied), start.factorization
    )

    # A spline's edf is the number of its columns, less its part of the trace of (X'WX + Σ λ D'D)⁻¹ λ D'D.
    edf = np.empty((len(splines), len(penalties)))
    for j, output in np.ndindex(edf.shape):
        whitener = found.estimates[output].factorization.cholesky.whitener[:, splines[j].columns]
        lost = (whitener @ smooths[j].differences.T).hi * np.sqrt(applied[output, j])
        edf[j, output] = max(kept[splines[j].columns].sum() - np.vdot(lost, lost), 0.0)
    model = Smoothed(
        encoder=encoder,
        spec=spec,
        row_counts=counts,
        solution=found.solution,
        rank=int(kept.sum()),
        moments=sums.moments,
        factorization=found.factorization,
        covariance=Sandwich(np.empty(0), np.nan, "posterior errors", roots=found.roots, noise=0.0),
        edf=edf,
        penalties=np.transpose(penalties),
    )
    # The splines' own values are rounded to float64, which moves the fit as a change in y would.
    sizes = (problem.moments.norms[: len(kept)] * ~model.listed) @ np.abs(found.solution.coef)
    rounding = ROUNDING * max(each.smooth.k for each in splines) * (sizes + found.solution.residuals.norm)
    solution = found.with_doubt(np.nan_to_num(model.noise_sd) * doubts + rounding)
    method = solution.method + (
        ", with penalties by REML" if any(each.penalty is None for each in smooths) else ""
    )
    perfect = solution.residuals.norm <= 1e-12 * sums.moments.norms[sums.moments.width :]
    notes = (*_notes(model, perfect), *about_perfect(model.outputs, perfect))
    return replace(model, solution=replace(solution, method=method), notes=notes)


def _root(splines: Sequence[Spline], penalties: Sequence[float] | Floats, problem: Problem) -> Extended:
    """P, such that the whole penalty is ‖Pβ‖²."""
    blocks = [each.smooth.differences for each in splines]
    sizes = list(map(len, blocks))
    differences = np.zeros((sum(sizes), problem.moments.width))
    for spline, block, end in zip(splines, blocks, np.cumsum(sizes), strict=True):
        differences[end - len(block) : end, spline.columns] = block
    return Extended(np.repeat(penalties, sizes)[:, None]).sqrt() * differences


def _notes(model: Smoothed, perfect: Mask) -> Iterator[str]:
    design = model.encoder.formula_design
    alone = {factor_source(term.variables[0].node) for term in design.terms if len(term.variables) == 1}
    for variable, smooth in design.structure.smooths.values():
        if smooth.by and factor_source(smooth.by) not in alone and not model.absorption:
            yield f"Each curve of {variable.name} has a mean of 0. Add {smooth.by.label()} for their heights."
    for spline, edf in zip(model.splines, (model.edf * ~perfect).max(axis=1), strict=True):
        if spline.smooth.penalty is None and edf > _STRAINED * len(spline.columns):
            used = f"{edf:.1f} of its {len(spline.columns)} degrees of freedom"
            yield f"{spline.name} uses {used}. A larger k may fit better."


ESTIMATOR = base.Estimator(
    accepts=base.WEIGHTS, fit=fit, models=(Smoothed,), centres_powers=True, label="s()"
)
