"""The unpenalised fit, with robust errors if they are asked for."""

from dataclasses import replace

import numpy as np

from lsqkit.errors import OptionError, SolveError, listing
from lsqkit.linalg.extended import Extended, Floats
from lsqkit.linalg.influence import Influence
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.solve import Estimate, Problem, solve
from lsqkit.linalg.working_columns import Layout, working_moments
from lsqkit.model import Model, Sandwich
from lsqkit.passes.clusters import cluster_scores
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.rank_check import sound_columns
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import Sums
from lsqkit.spec import Spec

# From this ratio of weights on, light rows can vanish beside heavy ones.
_STIFF = 1e12


def norm_scale(moments: Moments, layout: Layout, spec: Spec) -> Floats:
    """What multiplies each coefficient in a penalty: 1, its column's deviation, or 0 if it is free."""
    scale = np.ones(len(layout.positions))
    if spec.standardize:
        sd = moments.centred_norms()[layout.positions] / moments.norms[0]
        scale = np.where(sd > 0, sd, 1.0)
    if layout.intercept:
        scale[0] = spec.penalize_intercept
    return scale


def unpenalised(problem: Problem, row_counts: RowCounts, dataset: Dataset | None) -> Estimate:
    """Solve, and make sure that whatever looks aliased really is."""
    estimate = solve(problem, dataset.total if dataset else None)
    kept, stiff = estimate.factorization.cholesky.kept, row_counts.heaviest > _STIFF * row_counts.lightest
    if kept.all() or not (stiff or estimate.factorization.norms[~kept].any()):
        return estimate
    if dataset is None:
        if row_counts.heaviest > _STIFF**2 * row_counts.lightest:
            raise SolveError(
                "The weights differ too much to judge the rank from sums alone. Fit all the rows afresh."
            )
        return estimate
    sound = sound_columns(dataset, kept, every_row=stiff)
    if not (sound & ~kept).any():
        return estimate
    # A column after the first restored one may depend on it, so only the check can vouch for it.
    settled = kept & ~np.logical_or.accumulate(sound & ~kept)
    estimate = solve(replace(problem, keep=sound | settled), dataset.total)
    if (lost := np.flatnonzero(sound & ~estimate.factorization.cholesky.kept)).size:
        names = listing(dataset.encoder.columns.names[column] for column in lost)
        raise SolveError(
            f"The weights differ too much: the rows that determine {names} vanish beside the others."
        )
    return estimate


def is_robust(encoder: Encoder, spec: Spec) -> bool:
    return spec.se != "classical" or encoder.weighting.cluster is not None


def fit(encoder: Encoder, sums: Sums, spec: Spec, dataset: Dataset | None) -> Model:
    moments, layout, row_counts = sums.moments, encoder.columns.layout, sums.row_counts
    scale = norm_scale(moments, layout, spec) if spec.min_norm else None
    estimate = unpenalised(
        Problem(*working_moments(moments, layout), row_counts.n, norm_scale=scale), row_counts, dataset
    )
    model = Model(
        encoder,
        spec,
        row_counts,
        moments,
        estimate.solution,
        estimate.factorization.cholesky.rank,
        estimate.factorization,
    )
    if estimate.perfect.any() and row_counts.n > model.rank:
        names = listing(np.array(model.outputs)[estimate.perfect])
        note = f"The fit of {names} is perfect to rounding, so its standard errors and tests say little."
        model = replace(model, notes=(note,))
    if dataset and is_robust(encoder, spec):
        model = replace(model, sandwich=_sandwich(model, estimate, dataset))
    return model


def _sandwich(model: Model, estimate: Estimate, dataset: Dataset) -> Sandwich:
    norm, n, se = estimate.solution.residuals.norm, model.row_counts.n, model.spec.se
    influence = Influence.of(estimate.factorization, estimate.solution)
    inverse_df = 1 / (n - model.rank) if n > model.rank else np.nan
    if model.encoder.weighting.cluster is None:
        roots = dataset.robust_roots(influence, {"hc2": 1, "hc3": 2}.get(se, 0))
        return Sandwich(norm * np.sqrt(n * inverse_df if se == "hc1" or n == model.rank else 1.0), roots, 0)
    scores = cluster_scores(dataset, influence).transpose(1, 0, 2)
    clusters = scores.shape[1]
    if clusters < 2:
        raise OptionError("cluster= needs at least 2 clusters, but the rows used have 1.")
    square = np.linalg.qr(np.pad(scores, ((0, 0), (0, model.rank), (0, 0))), mode="r")
    return Sandwich(
        norm * np.sqrt(clusters / (clusters - 1) * (n - 1) * inverse_df),
        list(map(Extended, square)),
        clusters,
    )
