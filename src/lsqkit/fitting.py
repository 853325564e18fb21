"""Which passes a model needs, in which order."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from lsqkit.errors import FormulaError, OptionError, SolveError
from lsqkit.estimators import lasso, notes, ordinary, ridge, wide_ridge
from lsqkit.estimators.ridge_path import RidgePath, tall_path, wide_path
from lsqkit.inputs.datasets import Job
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.gather import gather
from lsqkit.passes.learning import learned
from lsqkit.passes.sums import Summing, Sums, settled
from lsqkit.passes.threads import one_blas_thread
from lsqkit.passes.weighting import OPTIONS
from lsqkit.spec import Auto, Spec

# Past this many columns, a minimum-norm fit of fewer rows goes through the dual too.
_WIDE_MIN_NORM = 1000


def train(job: Job, dual: bool = True) -> Model:
    spec = job.spec
    encoder = learned(job.encoder, job.passes, centre_powers=not spec.penalised)
    robust = ordinary.is_robust(encoder, spec)
    wide_min_norm = spec.min_norm and len(encoder.design.measured) > _WIDE_MIN_NORM and not robust
    by_rows = dual and spec.lasso is None and (spec.ridge is not None or wide_min_norm)
    if by_rows and (gathered := gather(encoder, job.passes)):
        model = wide_ridge.fit(wide_path(gathered, spec), spec)
    else:
        dataset, sums = summed(replace(job, encoder=encoder))
        with _blas_for(sums):
            model = _from_moments(dataset.encoder, sums, spec, dataset)
    return replace(model, notes=(*job.passes.scan.notes, *notes.about(model), *model.notes))


def summed(job: Job) -> tuple[Dataset, Sums]:
    """The main pass, for a recipe whose bases are learned."""
    folds = lasso.FOLDS if isinstance(job.spec.lasso, Auto) else 1
    sums = Summing(job.encoder, job.spec.output_products, folds).over(job.passes)
    encoder = settled(job.encoder, sums.row_counts, sums.levels)
    if not encoder.columns.names:
        raise FormulaError("The model has no terms and no intercept.")
    if job.spec.penalize_intercept and not encoder.columns.layout.intercept:
        raise OptionError("penalize_intercept= has no meaning in a model without an intercept.")
    return Dataset(encoder, job.passes), sums


def ridge_fits(job: Job) -> RidgePath:
    """Every ridge fit of the job's design, by whichever route suits its shape."""
    encoder = learned(job.encoder, job.passes, centre_powers=False)
    if gathered := gather(encoder, job.passes):
        return wide_path(gathered, job.spec)
    dataset, sums = summed(replace(job, encoder=encoder))
    with _blas_for(sums):
        return tall_path(dataset, sums, job.spec)


def _blas_for(sums: Sums) -> AbstractContextManager[None]:
    """Where the rows far outnumber the columns, the next pass matters more than the small problem."""
    width = next(iter(sums.folds.values())).width
    return one_blas_thread() if sums.row_counts.read > max(100 * width, 10_000) else nullcontext()


def _from_moments(encoder: Encoder, sums: Sums, spec: Spec, dataset: Dataset | None) -> Model:
    if spec.lasso is not None:
        return lasso.fit(encoder, sums, spec)
    if spec.ridge is not None:
        return ridge.fit(encoder, sums, spec, dataset)
    return ordinary.fit(encoder, sums, spec, dataset)


def check_updatable(model: Model) -> None:
    needs_rows = {
        '"auto" chooses its penalty from them': model.spec.automatic,
        "robust and clustered errors are summed over them": model.sandwich is not None,
        "a fit with more columns than rows keeps no sums of them": model.moments is None,
    }
    for reason in (reason for reason, applies in needs_rows.items() if applies):
        raise OptionError(f"update() would need the old rows: {reason}. Fit all the rows afresh.")


def update(model: Model, arriving: Encoder, passes: Passes) -> Model:
    assert model.moments is not None
    earlier = Sums(model.row_counts, model.encoder.levels, {0: model.moments})
    sums = Summing(arriving, model.spec.output_products).over(passes, earlier)
    first_used = {
        name: getattr(arriving.weighting, name)
        for name in OPTIONS
        if getattr(model.encoder.weighting, name) is None
    }
    encoder = replace(model.encoder, weighting=replace(model.encoder.weighting, **first_used))
    updated = _from_moments(settled(encoder, sums.row_counts, sums.levels), sums, model.spec, None)
    if updated.factorization is not None and updated.rank < model.rank:
        raise SolveError(
            "The old and the new rows differ too much in size or weight to add up. Fit them all afresh."
        )
    return replace(
        updated, notes=(*passes.scan.notes, *notes.about(updated), *updated.notes, *notes.on_update(updated))
    )
