"""The rows that were fitted, given again for a test that their sums cannot answer."""

from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import DataError, OptionError
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.predict.new_data import own_needed

# Beside the columns' norms. It allows for sums that were rounded to float64.
_SAME_SUMS = 1e-11
# The count of some rows, and their moments.
_Sums = tuple[int, Moments]


def least_squares(model: Model, request: str) -> Unbiased:
    """The model, if its residuals are the projection of its noise."""
    model = Unbiased.of(model, request)
    cause = model.refusal("test()")
    if cause or model.kind not in ("ordinary", "constrained"):
        cause = cause or "is not plain least squares"
        raise OptionError(f"This fit ({model.title.lower()}) {cause}, so it has no {request}.")
    return model


def check_fitted(model: Unbiased, dataset: Dataset, request: str) -> None:
    """Refuse rows that lack one of the fit's options, or whose count and moments are not the fit's."""
    fitted, given = model.encoder.row_options, dataset.encoder.row_options.given()
    for option in fitted.given():
        if option not in given:
            raise own_needed(fitted, option)
    if extra := given.keys() - fitted.given().keys() - {"time", "unit"}:
        raise OptionError(f"The fit had no {min(extra)}=, so {request} cannot take it.")
    sums = dataset.passes.reduce(partial(_sums, dataset.encoder, request), "Checking the rows", _added)
    if sums is None or sums[0] != model.row_counts.n or not _are_same(sums[1], model.moments):
        raise other_rows(request)


def other_rows(request: str) -> DataError:
    return DataError(
        f"{request} needs the rows that were fitted, with their weights and clusters, and these are others."
    )


def _sums(encoder: Encoder, request: str, batch: Batch) -> _Sums | None:
    sample = encoder.sample(batch)
    if not sample.batch.size:
        return None
    try:
        moments = accumulate(encoder.rows(sample), output_products=False)[0]
    except DataError:  # A row has a level or a value that no fitted row had.
        raise other_rows(request) from None
    return int(sample.copies.sum()), moments


def _added(first: _Sums, second: _Sums) -> _Sums:
    return first[0] + second[0], first[1] + second[1]


def _are_same(found: Moments, fitted: Moments) -> bool:
    found = found.shifted_to(fitted.shift)
    units, width = np.where(fitted.norms > 0, fitted.norms, 1.0), fitted.width

    def scaled(moments: Moments) -> np.ndarray:
        scale = np.ldexp(1 / units, moments.exponent)
        return np.vstack([moments.gram.hi[:width] * scale[:width, None] * scale, moments.norms / units])

    return bool((np.abs(scaled(found) - scaled(fitted)) <= _SAME_SUMS).all())
