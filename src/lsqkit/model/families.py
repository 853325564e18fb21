"""All the ridge fits of one design: its spectrum, and its leave-one-out errors at any penalties."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lsqkit.engine.census import Census
from lsqkit.engine.gather import Gathered
from lsqkit.engine.recipe import Recipe
from lsqkit.engine.revisits import Training
from lsqkit.engine.tally import Tally
from lsqkit.errors import DataError, OptionError
from lsqkit.linalg.basis import Basis, working_moments
from lsqkit.linalg.dual import Dual, decompose
from lsqkit.linalg.extended import Extended, Floats, column_norms
from lsqkit.linalg.fitted import Fitted
from lsqkit.linalg.holdout import Components, cluster_errors, compressed, row_errors
from lsqkit.linalg.search import lowest
from lsqkit.linalg.solve import Problem
from lsqkit.linalg.spectrum import Spectrum, tall_spectrum
from lsqkit.linalg.wide import wide_problem
from lsqkit.model.ordinary import norm_scale, unpenalised
from lsqkit.model.settings import Auto, Settings


@dataclass(frozen=True)
class RidgeFamily:
    """`holdout(ridges)` gives the sums of `row_errors`, in squared `unit`s. Wide designs have a `dual`."""

    recipe: Recipe
    census: Census
    basis: Basis
    scale: Floats
    spectrum: Spectrum
    unit: Floats
    holdout: Callable[[Floats], Floats]
    dual: Dual | None = None
    rows: Components | None = None

    def loo_mse(self, ridges: Floats) -> Floats:
        """(penalties, m)"""
        return np.asarray(self.holdout(ridges)[0] * self.unit**2 / self.census.n)

    def coefficients(self, output: int, ridges: Floats) -> Floats:
        """(p, penalties), the user's."""
        return self.basis.to_user(Extended(self.spectrum.path(output, ridges))).hi

    def choose(self, auto: Auto) -> tuple[Floats, Floats, tuple[str, ...]]:
        """Each output's best penalty, (2, m) root mean holdout errors there, and any notes."""
        ridges = self.spectrum.grid() if auto.candidates is None else auto.candidates
        if auto.candidates is None:
            chosen, errors = lowest(ridges, self.holdout)
        else:
            errors = self.holdout(ridges)
            scores = np.nan_to_num(errors[0] * self.unit**2, nan=np.inf)
            best = (
                np.full(len(self.unit), scores.sum(axis=1).argmin()) if auto.shared else scores.argmin(axis=0)
            )
            chosen, errors = ridges[best], errors[:, best, np.arange(len(best))]
        if np.isnan(errors[0]).any():
            what = "clusters" if self.recipe.weighting.cluster else "rows"
            raise OptionError(f'ridge="auto" needs at least 2 {what} to hold out.')
        flat = auto.candidates is None and (chosen == ridges[-1]).any()
        notes = ("The largest penalty tried did best: the terms do not help to predict.",) if flat else ()
        return chosen, np.sqrt(errors / self.census.n) * self.unit, notes


def _unit(spectrum: Spectrum) -> Floats:
    norm = np.hypot(spectrum.floor, column_norms(spectrum.effects[np.isfinite(spectrum.values)]))
    return np.where(norm > 0, norm, 1.0)


def tall_family(training: Training, tally: Tally, settings: Settings) -> RidgeFamily:
    recipe, census, moments = training.recipe, tally.census, tally.moments
    scale = norm_scale(moments, recipe.columns.layout, settings)
    working, basis = working_moments(moments, recipe.columns.layout, not settings.penalize_intercept)
    solved = unpenalised(Problem(working, basis, census.n), census, training)
    spectrum, whitening = tall_spectrum(solved.span, scale, solved.solution.residuals.norm)
    fitted = Fitted(whitening, solved.solution.predict, _unit(spectrum))

    def holdout(ridges: Floats) -> Floats:
        return training.path_errors(fitted, spectrum.shares(ridges), spectrum.effects / fitted.unit)

    return RidgeFamily(recipe, census, basis, scale, spectrum, fitted.unit, holdout)


def wide_family(gathered: Gathered, settings: Settings) -> RidgeFamily:
    layout = gathered.recipe.columns.layout
    wide = wide_problem(gathered.parts, layout, not settings.penalize_intercept, settings.standardize)
    if not np.isfinite(wide.norms).all():
        raise DataError("A column is too large for the dual: its squares overflow. Rescale it.")
    ridges = settings.ridge.candidates if isinstance(settings.ridge, Auto) else settings.ridge
    dual = decompose(wide, 0.0 if ridges is None else float(ridges.min()))
    spectrum, left = dual.spectrum(), dual.left_with_constant
    unit = _unit(spectrum)

    counts = wide.counts
    copies = np.ones(len(left)) if counts is None else counts
    rows = Components(left / np.sqrt(copies)[:, None], np.zeros_like(wide.outputs), 1 - 1 / copies, counts)

    def holdout(ridges: Floats) -> Floats:
        shares, effects = spectrum.shares(ridges), spectrum.effects / unit
        if gathered.clusters is None:
            return row_errors(rows, shares, effects)
        return cluster_errors(
            *compressed(np.hstack([left, rows.residuals]), gathered.clusters), shares, effects
        )

    basis = Basis(layout, wide.shift)
    return RidgeFamily(
        gathered.recipe, gathered.census, basis, wide.scale, spectrum, unit, holdout, dual, rows
    )
