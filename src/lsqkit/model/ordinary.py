"""The unpenalised fit, with robust errors if they are asked for."""

from dataclasses import replace

import numpy as np

from lsqkit.engine.census import Census
from lsqkit.engine.recipe import Recipe
from lsqkit.engine.revisits import Training
from lsqkit.engine.soundness import sound_columns
from lsqkit.engine.tally import Tally
from lsqkit.errors import OptionError, SolveError, listing
from lsqkit.linalg.basis import Layout, working_moments
from lsqkit.linalg.extended import Extended, Floats
from lsqkit.linalg.fitted import Fitted
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.solve import Problem, Solved, solve
from lsqkit.model.settings import Settings
from lsqkit.model.state import Model, Sandwich

# From this ratio of weights on, light rows can vanish beside heavy ones.
_STIFF = 1e12


def norm_scale(moments: Moments, layout: Layout, settings: Settings) -> Floats:
    """What multiplies each coefficient in a penalty: 1, its column's deviation, or 0 if it is free."""
    scale = np.ones(len(layout.positions))
    if settings.standardize:
        sd = moments.spread()[layout.positions] / moments.norms[0]
        scale = np.where(sd > 0, sd, 1.0)
    if layout.intercept:
        scale[0] = settings.penalize_intercept
    return scale


def unpenalised(problem: Problem, census: Census, training: Training | None) -> Solved:
    """Solve, and make sure that whatever looks aliased really is."""
    solved = solve(problem, training.total if training else None)
    kept, stiff = solved.span.factor.kept, census.heaviest > _STIFF * census.lightest
    if kept.all() or not (stiff or solved.span.norms[~kept].any()):
        return solved
    if training is None:
        if census.heaviest > _STIFF**2 * census.lightest:
            raise SolveError(
                "The weights differ too much to judge the rank from sums alone. Fit all the rows afresh."
            )
        return solved
    sound = sound_columns(training, kept, every_row=stiff)
    if not (sound & ~kept).any():
        return solved
    # A column after the first restored one may depend on it, so only the check can vouch for it.
    settled = kept & ~np.logical_or.accumulate(sound & ~kept)
    solved = solve(replace(problem, keep=sound | settled), training.total)
    if (lost := np.flatnonzero(sound & ~solved.span.factor.kept)).size:
        names = listing(training.recipe.columns.names[column] for column in lost)
        raise SolveError(
            f"The weights differ too much: the rows that determine {names} vanish beside the others."
        )
    return solved


def is_robust(recipe: Recipe, settings: Settings) -> bool:
    return settings.se != "classical" or recipe.weighting.cluster is not None


def fit(recipe: Recipe, tally: Tally, settings: Settings, training: Training | None) -> Model:
    moments, layout, census = tally.moments, recipe.columns.layout, tally.census
    scale = norm_scale(moments, layout, settings) if settings.min_norm else None
    solved = unpenalised(
        Problem(*working_moments(moments, layout), census.n, norm_scale=scale), census, training
    )
    model = Model(recipe, settings, census, moments, solved.solution, solved.span.factor.rank, solved.span)
    if solved.perfect.any() and census.n > model.rank:
        names = listing(np.array(model.outputs)[solved.perfect])
        note = f"The fit of {names} is perfect to rounding, so its standard errors and tests say little."
        model = replace(model, notes=(note,))
    if training and is_robust(recipe, settings):
        model = replace(model, sandwich=_sandwich(model, solved, training))
    return model


def _sandwich(model: Model, solved: Solved, training: Training) -> Sandwich:
    norm, n, se = solved.solution.residuals.norm, model.census.n, model.settings.se
    fitted = Fitted.of(solved.span, solved.solution)
    inverse_df = 1 / (n - model.rank) if n > model.rank else np.nan
    if model.recipe.weighting.cluster is None:
        roots = training.robust_roots(fitted, {"hc2": 1, "hc3": 2}.get(se, 0))
        return Sandwich(norm * np.sqrt(n * inverse_df if se == "hc1" or n == model.rank else 1.0), roots, 0)
    scores = training.cluster_scores(fitted).transpose(1, 0, 2)
    clusters = scores.shape[1]
    if clusters < 2:
        raise OptionError("cluster= needs at least 2 clusters, but the rows used have 1.")
    square = np.linalg.qr(np.pad(scores, ((0, 0), (0, model.rank), (0, 0))), mode="r")
    return Sandwich(
        norm * np.sqrt(clusters / (clusters - 1) * (n - 1) * inverse_df),
        list(map(Extended, square)),
        clusters,
    )
