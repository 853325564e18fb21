"""A whole fit, from top to bottom."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.absorbed import Removed, fit_within, without_leverages
from lsqkit.covariance import choose_covariance
from lsqkit.errors import OptionError, SolveError, listing
from lsqkit.estimators import choose_estimator
from lsqkit.model import Model, Unbiased, notes
from lsqkit.numerics.moments import NotFinite
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.learning import cell_weights, learned
from lsqkit.passes.scans import keep_batches
from lsqkit.spec import Spec

if TYPE_CHECKING:
    from lsqkit.covariance.sandwich import Meat


def fit_model(dataset: Dataset, spec: Spec) -> Model:
    return completed(*estimated(dataset, spec), spec)


def estimated(
    dataset: Dataset, spec: Spec, removed: Removed | None = None, is_learned: bool = False
) -> tuple[Model, Dataset]:
    """The model before its covariance, and its rows.

    From `fit_each`, the design `is_learned` already, and any effects have been `removed`.
    """
    # Options that do not go together are refused before any pass.
    estimator = choose_estimator(dataset, spec)
    if choose_covariance(dataset, spec):
        keep_batches(dataset.passes.scan)

    # Bases learn their centres and knots.
    dataset = dataset.sized_for_design()
    if not is_learned:
        dataset = dataset.encoded_by(learned(dataset.encoder, dataset.passes, estimator.centres_powers))

    # The estimator sums the rows and solves. On the way it finds each factor's levels.
    # It is given the rows without the effects of any absorbed factors.
    model, dataset = fit_within(estimator.fit, dataset, spec, removed)
    dataset.refuse_totals(model.row_counts)
    if np.isinf(model.solution.coef).any():
        raise NotFinite
    if getattr(model.encoder.design, "staggered", None):
        model = replace(model, cell_weights=tuple(cell_weights(dataset.encoded_by(model.encoder)).tolist()))
    return model, dataset


def completed(model: Model, dataset: Dataset, spec: Spec, meat: "Meat | None" = None) -> Model:
    """The covariance may take further passes, unless its `meat` is known. A penalised model has none."""
    if isinstance(model, Unbiased):
        sandwich, rows = choose_covariance(dataset, spec, meat), dataset.encoded_by(model.encoder)
        model = model.with_covariance(partial(sandwich, rows) if sandwich else None)
    return _with_notes(without_leverages(model, dataset), dataset)


def update_model(model: Model, arriving: Dataset) -> Model:
    """The fit of the old and the new rows, from the old rows' sums."""
    if cause := model.need_of_old_rows():
        raise OptionError(f"update() would need the old rows: {cause}. Fit all the rows afresh.")

    updated = model.update(arriving)
    if isinstance(updated, Unbiased):
        updated = updated.with_covariance()
    arriving.refuse_totals(updated.row_counts)
    if isinstance(model, Unbiased) and (updated.rank or 0) < model.rank:
        raise SolveError(
            "The old and the new rows differ too much in size or weight to add up. Fit them all afresh."
        )
    if bases := getattr(model.encoder.design, "learned", {}):
        note = f"The knots and centres of {listing(bases)} stay as they were learned from the first rows."
        updated = replace(updated, notes=(*updated.notes, note))
    return _with_notes(updated, arriving)


def _with_notes(model: Model, dataset: Dataset) -> Model:
    sentences = (*dataset.passes.scan.notes, *notes.about(model), *model.notes)
    return replace(model, notes=tuple(dict.fromkeys(sentences))) if sentences else model
