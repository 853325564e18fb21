"""The ways to get a `Fit`."""

import os
from typing import TYPE_CHECKING, Any, Unpack

from lsqkit.fitting import fit_model
from lsqkit.inputs.datasets import from_arrays, from_formulas
from lsqkit.inputs.tables import opened
from lsqkit.model import Model
from lsqkit.options import Fitting, with_options
from lsqkit.result import Fit

if TYPE_CHECKING:
    from lsqkit.many.fits import GroupFits
    from lsqkit.many.group_model import Groups


@with_options
def fit(formula: str, data: Any, **options: Unpack[Fitting]) -> Fit:
    """Minimise ½ Σ wᵢ rᵢ² + ½ ridge ‖β‖² + lasso ‖β‖₁ for a formula in R's notation.

    `data` is a path, glob or list of paths; a polars, pandas, Arrow or Dask table; or a dict of columns.
    An option that takes a column takes its name or an array.
    """
    ((dataset, spec),) = from_formulas([formula], opened(data, options), options, instruments=True)
    return Fit(fit_model(dataset, spec))


@with_options
def fit_arrays(X: Any, y: Any, intercept: bool = True, **options: Unpack[Fitting]) -> Fit:
    """As `fit`, for a dense or sparse matrix X of any real type and layout, which is not copied.

    y is (n,) or (n, outputs). `intercept` puts a term named "Intercept" first.
    """
    return Fit(fit_model(*from_arrays(X, y, intercept, options)))


def load(path: str | os.PathLike[str]) -> "Fit | GroupFits":
    """Open what `save` wrote: one fit, or one for each group. Nothing in the file is run."""
    model = saved_model(path)
    if isinstance(model, Model):
        return Fit(model)
    from lsqkit.many.fits import GroupFits

    return GroupFits(model)


def saved_model(path: str | os.PathLike[str]) -> "Model | Groups":
    from lsqkit.storage import document

    return document.read(path, _restored)


def _restored(content: dict[str, Any]) -> "Model | Groups":
    from lsqkit.storage import fields

    if content["kind"] != "groups":
        return fields.model_of(content)
    from lsqkit.many import group_model

    return group_model.model_of(content)
