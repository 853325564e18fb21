"""Which passes a model needs, in which order."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from lsqkit.engine.executors import Passes
from lsqkit.engine.gather import gather
from lsqkit.engine.learning import learned
from lsqkit.engine.recipe import Recipe
from lsqkit.engine.revisits import Training
from lsqkit.engine.tally import Summing, Tally, settled
from lsqkit.engine.threads import one_blas_thread
from lsqkit.engine.weighting import OPTIONS
from lsqkit.errors import FormulaError, OptionError, SolveError
from lsqkit.model import lasso, notes, ordinary, ridge, wide_ridge
from lsqkit.model.families import RidgeFamily, tall_family, wide_family
from lsqkit.model.inputs import Job
from lsqkit.model.settings import Auto, Settings
from lsqkit.model.state import Model

# Past this many columns, a minimum-norm fit of fewer rows goes through the dual too.
_WIDE_MIN_NORM = 1000


def train(job: Job, dual: bool = True) -> Model:
    settings = job.settings
    recipe = learned(job.recipe, job.passes, centre_powers=not settings.penalised)
    robust = ordinary.is_robust(recipe, settings)
    wide_min_norm = settings.min_norm and len(recipe.design.measured) > _WIDE_MIN_NORM and not robust
    by_rows = dual and settings.lasso is None and (settings.ridge is not None or wide_min_norm)
    if by_rows and (gathered := gather(recipe, job.passes)):
        model = wide_ridge.fit(wide_family(gathered, settings), settings)
    else:
        training, tally = summed(replace(job, recipe=recipe))
        with _blas_for(tally):
            model = _from_moments(training.recipe, tally, settings, training)
    return replace(model, notes=(*job.passes.scan.notes, *notes.about(model), *model.notes))


def summed(job: Job) -> tuple[Training, Tally]:
    """The main pass, for a recipe whose bases are learned."""
    folds = lasso.FOLDS if isinstance(job.settings.lasso, Auto) else 1
    tally = Summing(job.recipe, job.settings.output_products, folds).over(job.passes)
    recipe = settled(job.recipe, tally.census, tally.levels)
    if not recipe.columns.names:
        raise FormulaError("The model has no terms and no intercept.")
    if job.settings.penalize_intercept and not recipe.columns.layout.intercept:
        raise OptionError("penalize_intercept= has no meaning in a model without an intercept.")
    return Training(recipe, job.passes), tally


def ridge_family(job: Job) -> RidgeFamily:
    """Every ridge fit of the job's design, by whichever route suits its shape."""
    recipe = learned(job.recipe, job.passes, centre_powers=False)
    if gathered := gather(recipe, job.passes):
        return wide_family(gathered, job.settings)
    training, tally = summed(replace(job, recipe=recipe))
    with _blas_for(tally):
        return tall_family(training, tally, job.settings)


def _blas_for(tally: Tally) -> AbstractContextManager[None]:
    """Where the rows far outnumber the columns, the next pass matters more than the small problem."""
    width = next(iter(tally.folds.values())).width
    return one_blas_thread() if tally.census.read > max(100 * width, 10_000) else nullcontext()


def _from_moments(recipe: Recipe, tally: Tally, settings: Settings, training: Training | None) -> Model:
    if settings.lasso is not None:
        return lasso.fit(recipe, tally, settings)
    if settings.ridge is not None:
        return ridge.fit(recipe, tally, settings, training)
    return ordinary.fit(recipe, tally, settings, training)


def check_updatable(model: Model) -> None:
    needs_rows = {
        '"auto" chooses its penalty from them': model.settings.automatic,
        "robust and clustered errors are summed over them": model.sandwich is not None,
        "a fit with more columns than rows keeps no sums of them": model.moments is None,
    }
    for reason in (reason for reason, applies in needs_rows.items() if applies):
        raise OptionError(f"update() would need the old rows: {reason}. Fit all the rows afresh.")


def update(model: Model, arriving: Recipe, passes: Passes) -> Model:
    assert model.moments is not None
    earlier = Tally(model.census, model.recipe.levels, {0: model.moments})
    tally = Summing(arriving, model.settings.output_products).over(passes, earlier)
    first_used = {
        name: getattr(arriving.weighting, name)
        for name in OPTIONS
        if getattr(model.recipe.weighting, name) is None
    }
    recipe = replace(model.recipe, weighting=replace(model.recipe.weighting, **first_used))
    updated = _from_moments(settled(recipe, tally.census, tally.levels), tally, model.settings, None)
    if updated.span is not None and updated.rank < model.rank:
        raise SolveError(
            "The old and the new rows differ too much in size or weight to add up. Fit them all afresh."
        )
    return replace(
        updated, notes=(*passes.scan.notes, *notes.about(updated), *updated.notes, *notes.on_update(updated))
    )
